"""Finds the threshold with the best balanced accuracy, and the lower one that keeps recall."""

import numpy as np

from sensiscan.timeline.snippets import Scores
from sensiscan.training.folds import BoolArray

_CANDIDATES = np.linspace(0.01, 0.99, 197)
_WINDOW = np.hanning(23)
"""Smooths the accuracy curve: a narrow peak is noise, while a plateau's centre generalises."""
_MAX_THRESHOLD = 1 - 1e-6
MAX_CLEARED_FRACTION = 0.05
"""The fraction of the positives that may score below the lower threshold."""
_LOWER_THRESHOLD_RANGE = (0.02, 0.8)
"""In multiples of the threshold. A sample that separates perfectly still needs a margin."""


def find_best_threshold(
    scores: Scores, labels: BoolArray, weights: Scores, min_threshold: float = 0.0
) -> tuple[float, float]:
    """Return the threshold and its smoothed accuracy. `weights` sum to 1; NaN is never flagged."""
    scores = np.nan_to_num(scores)
    order = np.argsort(scores)
    gains = np.concatenate([[0], np.cumsum(np.where(labels, -weights, weights)[order])])
    candidates = np.maximum(_CANDIDATES, min(min_threshold, _MAX_THRESHOLD))
    accuracies = weights[labels].sum() + gains[np.searchsorted(scores[order], candidates)]
    smoothed = np.convolve(np.pad(accuracies, len(_WINDOW) // 2, "edge"), _WINDOW, "valid")
    plateau = np.flatnonzero(smoothed >= smoothed.max() - 1e-9)
    centre = plateau[len(plateau) // 2]
    return float(candidates[centre]), float(smoothed[centre] / _WINDOW.sum())


def find_min_threshold(negative_scores: Scores, max_fraction: float) -> float:
    """Return the lowest threshold that flags at most `max_fraction` of `negative_scores`."""
    max_count = int(max_fraction * len(negative_scores))
    if max_count >= len(negative_scores):
        return 0.0
    return float(np.sort(np.nan_to_num(negative_scores))[-1 - max_count]) + 1e-6


def find_lower_threshold(positive_scores: Scores, weights: Scores, threshold: float) -> float:
    """Return the score that all but `MAX_CLEARED_FRACTION` of the positives reach, by weight.

    NaN counts as reaching it, because a file without a score is never cleared.
    """
    scores = np.nan_to_num(positive_scores, nan=1)
    score = np.quantile(scores, MAX_CLEARED_FRACTION, weights=weights, method="inverted_cdf")
    return float(np.clip(score, *np.multiply(_LOWER_THRESHOLD_RANGE, threshold)))
