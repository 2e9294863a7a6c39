"""Fits the linear transform that is applied to embeddings before the SVM."""

from collections.abc import Sequence

import numpy as np

from sensiscan.errors import UsageError
from sensiscan.kernels.mean_pooling import MeanPooler
from sensiscan.kernels.native import FloatArray
from sensiscan.models.text import TextDetector, build_text_manifest

_MIN_REGULARIZATION = 0.001
_HINT_VARIANCE = 0.3
"""The variance along the hint direction, where all other directions sum to 1."""
_DEFAULT_COUNTER_HINT = "a photo"


def compute_hint_direction(hints: Sequence[str], counter_hints: Sequence[str]) -> FloatArray | None:
    """Return the mean embedding of `hints` minus that of `counter_hints`."""
    if not hints:
        return None
    hint_mean, counter_hint_mean = (
        np.mean([TextDetector(build_text_manifest(text)).embedding for text in texts], axis=0)
        for texts in (hints, counter_hints or [_DEFAULT_COUNTER_HINT])
    )
    if np.allclose(hint_mean, counter_hint_mean):
        raise UsageError("--hint and --counter-hint have the same embedding; use different texts")
    return np.asarray(hint_mean - counter_hint_mean)


def fit_embedding_basis(
    embeddings: FloatArray, clip_count: int, hint_direction: FloatArray | None
) -> MeanPooler:
    """Fit a regularized whitening transform, with an extra column for `hint_direction`.

    The high-variance directions separate kinds of footage rather than actions, so they are scaled
    down. Few clips estimate them poorly, so the regularization grows as `clip_count` falls.
    """
    covariance = np.cov(embeddings.T, bias=True) + 1e-9 * np.eye(embeddings.shape[1])
    variances, directions = np.linalg.eigh(covariance)
    regularized = variances + _MIN_REGULARIZATION + variances.sum() / clip_count
    basis = directions / np.sqrt(regularized * (variances / regularized).sum())
    if hint_direction is not None:
        scale = np.sqrt(_HINT_VARIANCE / (hint_direction @ covariance @ hint_direction))
        basis = np.column_stack([basis, hint_direction * scale])
    return MeanPooler(embeddings.mean(axis=0), basis.astype(np.float32))
