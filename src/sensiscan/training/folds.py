"""Assigns groups to cross-validation folds, and balances the weights of classes and data sets."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensiscan.errors import DatasetError
from sensiscan.training.dataset import Clip

Indices = NDArray[np.intp]
BoolArray = NDArray[np.bool_]


def count_minority_groups(clips: Collection[Clip], *, per_second: bool = False) -> int:
    """Return the lower group count of the two classes. Raise if it is too low to cross-validate.

    With `per_second`, the time outside a positive clip's spans counts as negative.
    """
    negatives = [c for c in clips if (c.has_negative_time if per_second else not c.is_positive)]
    counts = {
        "positive": len({clip.group for clip in clips if clip.is_positive}),
        "negative": len({clip.group for clip in negatives}),
    }
    for name, count in counts.items():
        if count < 2:
            raise DatasetError(f"training needs {name} videos from 2 or more groups; got {count}")
    return min(counts.values())


def assign_folds(clips: Sequence[Clip], fold_count: int, seed: int = 0) -> dict[str, int]:
    """Map each group to a fold, stratified by data set and class."""
    strata = sorted({(clip.dataset, clip.is_positive) for clip in clips})
    counts: dict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros(len(strata) + 2))
    for clip in clips:
        counts[clip.group][strata.index((clip.dataset, clip.is_positive))] += 1
        counts[clip.group][-2:] += clip.is_positive, clip.has_negative_time
    totals = np.maximum(sum(counts.values()), 1)
    groups = list(counts)
    np.random.default_rng(seed).shuffle(groups)
    fold_loads, folds = np.zeros((fold_count, len(strata) + 2)), {}
    # Large groups go first; sizes within a factor of two keep their shuffled order.
    for group in sorted(groups, key=lambda group: -int(counts[group].sum()).bit_length()):
        folds[group] = int(np.argmin(fold_loads @ (counts[group] / totals)))
        fold_loads[folds[group]] += counts[group] / totals
    return folds


def compute_balanced_weights(
    labels: BoolArray, datasets: ArrayLike, weights: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """Rescale `weights` so that each class sums to 1/2, split equally among its data sets."""
    weights = np.ones(len(labels)) if weights is None else weights
    strata = np.unique(datasets, return_inverse=True)[1] * 2 + labels
    strata_per_class = Counter(np.unique(strata) % 2)
    stratum_counts = np.array([strata_per_class[0], strata_per_class[1]])[labels.astype(int)]
    return np.asarray(weights / np.bincount(strata, weights)[strata] / stratum_counts / 2)
