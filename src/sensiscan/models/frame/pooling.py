"""Combines frame scores into a file score with Zhao's pooling, noise rules and ensembles."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sensiscan.timeline.frame_sampling import KEY_FRAME_ROLE, NoiseRule, is_isolated_hit
from sensiscan.timeline.snippets import Scores

FramePooling = Literal["max", "mean", "median", "min"]
EnsembleMethod = Literal["average", "concatenate"]

_EXTENSION_MARGIN = 0.4
"""The `extension` rule raises the threshold by this fraction of its distance to 1: 0.5 to 0.7."""


def pool_scores(
    scores: Scores,
    roles: NDArray[np.float64],
    pooling: FramePooling,
    noise_rule: NoiseRule,
    threshold: float,
) -> float:
    """Return the file score (Zhao 3.1). `noise_rule` applies to an isolated hit (Zhao 3.3.2)."""
    key_scores = scores[roles == KEY_FRAME_ROLE]
    if noise_rule == "none" or not is_isolated_hit(key_scores, threshold):
        return float(getattr(np, pooling)(key_scores))
    if noise_rule == "extension":
        raised_threshold = threshold + _EXTENSION_MARGIN * (1 - threshold)
        hit_mean = scores[scores >= threshold].mean()
        return float(np.interp(hit_mean, [0, raised_threshold, 1], [0, threshold, 1]))
    if noise_rule == "neighbours":
        near_mean = np.append(scores[roles == 5], key_scores.max()).mean()
        wide_mean = np.append(scores[np.isin(roles, (5, 10))], key_scores.max()).mean()
        if near_mean >= threshold and wide_mean >= threshold:
            return float((near_mean + wide_mean) / 2)
        closest_scores = scores[np.isin(roles, (2, 5))]
        if near_mean >= threshold and closest_scores.mean() >= threshold:
            return float(closest_scores.mean())
    return float(key_scores[key_scores < threshold].mean())


def scale_to_peak(scores: Scores, peak: Scores | float) -> Scores:
    """Scale each row of `scores` so that its maximum equals `peak`."""
    maxima = scores.max(axis=-1, keepdims=True)
    return np.asarray(np.divide(scores, maxima, out=np.ones(scores.shape), where=maxima > 0) * peak)


def make_sliding_windows(scores: Scores, length: int) -> Scores:
    """Return every window of `length` along the last axis; one shorter window if none fits."""
    return sliding_window_view(scores, min(length, scores.shape[-1]), axis=-1)


def compute_ensemble_features(
    member_scores: Sequence[Scores], method: EnsembleMethod, window_length: int
) -> Scores:
    """Return the max, min, median and mean of the combined scores per window (Zhao 3.3.1)."""
    windows = make_sliding_windows(np.array(member_scores), window_length)
    scores = windows.mean(axis=0) if method == "average" else np.hstack(list(windows))
    return np.column_stack([pool(scores, axis=1) for pool in (np.max, np.min, np.median, np.mean)])
