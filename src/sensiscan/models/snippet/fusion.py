"""Fuses snippet scores into one score per second, and smooths the result (Moreira 6.1).

A fusion vector holds the scores of all snippets that overlap one second. NaN marks a missing
score, which must be neutral.
"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sensiscan.timeline.snippets import Scores

FusionMethod = Literal["threshold", "logistic", "bayes", "svm"]
FusionParameters = Mapping[str, NDArray[Any]]

_BATCH_ROWS = 1024
_MIN_PROBABILITY = 1e-4


def sigmoid(margins: NDArray[Any]) -> Scores:
    return np.asarray(0.5 + 0.5 * np.tanh(margins / 2), np.float64)


def compute_logits(scores: Scores) -> Scores:
    """Return the log odds of `scores`, with 0 for a missing score."""
    clipped = np.nan_to_num(scores, nan=0.5).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return np.asarray(np.log(clipped / (1 - clipped)))


def impute_missing(vectors: Scores) -> Scores:
    """Replace each NaN with the mean of its row. A row that is all NaN stays NaN."""
    is_missing = np.isnan(vectors)
    with np.errstate(invalid="ignore"):
        means = np.nansum(vectors, axis=1) / (~is_missing).sum(axis=1)
    return np.where(is_missing, means[:, None], vectors)


def fuse_scores(method: FusionMethod, parameters: FusionParameters, vectors: Scores) -> Scores:
    imputed = impute_missing(vectors)
    if method == "threshold":
        fused = imputed.mean(axis=1)
    elif method == "logistic":
        fused = sigmoid(compute_logits(vectors) @ parameters["weights"] + parameters["bias"])
    elif method == "bayes":
        log_odds = parameters["log_odds"]
        fused = sigmoid((vectors < 0.5) @ log_odds[0] + (vectors >= 0.5) @ log_odds[1])
    else:
        fused = sigmoid(compute_rbf_margins(parameters, imputed))
    # Without motion every classifier scores exactly 0. A trained bias must not flag such seconds.
    return np.select([np.isnan(imputed[:, 0]), ~imputed.any(axis=1)], [np.nan, 0.0], fused)


def compute_rbf_margins(svm: FusionParameters, vectors: Scores) -> Scores:
    support, margins = svm["support"], []
    for start in range(0, len(vectors), _BATCH_ROWS):
        rows = vectors[start : start + _BATCH_ROWS]
        distances = (rows**2).sum(axis=1)[:, None] - 2 * rows @ support.T + (support**2).sum(axis=1)
        margins.append(np.exp(-svm["gamma"] * distances) @ svm["weights"] + svm["bias"])
    return np.concatenate(margins)


def smooth_scores(scores: Scores, sigma: float) -> Scores:
    """Apply a Gaussian filter that ignores missing scores and leaves them missing."""
    if not sigma:
        return scores
    radius = int(np.ceil(3 * sigma))
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    is_present = ~np.isnan(scores)
    sums = np.convolve(np.nan_to_num(scores), kernel)[radius:-radius]
    weights = np.convolve(is_present, kernel)[radius:-radius]
    return np.asarray(sums / np.where(is_present, weights, np.nan))
