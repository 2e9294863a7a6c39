"""Fits a channel's PCA and Gaussian mixture on a class-balanced sample of descriptors."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from sklearn.decomposition import PCA

from sensiscan.channels.base import ColumnGroup, DescriptorSettings
from sensiscan.errors import DatasetError
from sensiscan.kernels.fisher import Codebook, DiagonalMixture
from sensiscan.kernels.mean_pooling import Pooler
from sensiscan.kernels.native import FloatArray
from sensiscan.training.embedding_basis import fit_embedding_basis
from sensiscan.training.feature_cache import TrainingSample
from sensiscan.training.folds import Indices, compute_balanced_weights

_DESCRIPTORS_PER_GAUSSIAN = 400
_MIN_DESCRIPTORS_PER_GAUSSIAN = 20
_EMBEDDING_SAMPLE_SIZE = 4000
_EM_ITERATIONS = 12
_MIN_VARIANCE_FRACTION = 0.01
"""Of the total variance. It keeps a Gaussian from collapsing onto duplicate descriptors."""


def fit_codebooks(
    samples: Sequence[TrainingSample],
    channel: DescriptorSettings,
    hint_direction: FloatArray | None = None,
) -> list[Pooler]:
    """Fit one codebook per column group, or a basis if the channel has no Gaussians."""
    rng, groups = np.random.default_rng(0), channel.column_groups
    size = _DESCRIPTORS_PER_GAUSSIAN * max(group.gaussian_count for group in groups)
    descriptors = _sample_descriptors(samples, channel, size or _EMBEDDING_SAMPLE_SIZE, rng)
    if not size:
        clip_count = len({sample.clip for sample in samples})
        return [fit_embedding_basis(descriptors, clip_count, hint_direction)]
    if len(descriptors) < 2 * max(group.width for group in groups):
        raise DatasetError(f"channel {channel.name} has too few descriptors ({len(descriptors)})")
    blocks = np.hsplit(descriptors, np.cumsum([group.width for group in groups])[:-1])
    return [_fit_codebook(block, group, rng) for block, group in zip(blocks, groups, strict=True)]


def fit_mixture(points: FloatArray, gaussian_count: int, rng: Generator) -> DiagonalMixture:
    """Run expectation-maximisation, with the Fisher statistics as its sufficient statistics."""
    total_variance = points.var(axis=0) + np.float32(1e-9)
    min_variance = np.float32(_MIN_VARIANCE_FRACTION) * total_variance
    mixture = DiagonalMixture(
        np.full(gaussian_count, 1 / gaussian_count, np.float32),
        points[rng.choice(len(points), gaussian_count, replace=False)],
        np.tile(total_variance / 3, (gaussian_count, 1)),
    )
    for _ in range(_EM_ITERATIONS):
        counts, sums, square_sums = mixture.split_statistics(mixture.compute_statistics(points))
        # A pseudo-count of 1 for the previous parameters keeps an empty component defined.
        counts = counts + 1
        means = (sums + mixture.means) / counts
        variances = (square_sums + mixture.variances + mixture.means**2) / counts - means**2
        weights = counts[:, 0] / counts.sum()
        mixture = DiagonalMixture(weights, means, np.maximum(variances, min_variance))
    return mixture


def _fit_codebook(descriptors: FloatArray, group: ColumnGroup, rng: Generator) -> Codebook:
    pca = PCA(group.pca_dimensions, svd_solver="covariance_eigh")
    pca.fit(descriptors.astype(np.float64))
    # Whitening makes float32 sufficient, and a diagonal mixture is invariant to the scale.
    scales = np.sqrt(np.maximum(pca.explained_variance_, 1e-6))
    mean, basis = pca.mean_.astype(np.float32), (pca.components_.T / scales).astype(np.float32)
    count = max(1, min(group.gaussian_count, len(descriptors) // _MIN_DESCRIPTORS_PER_GAUSSIAN))
    return Codebook(mean, basis, fit_mixture((descriptors - mean) @ basis, count, rng))


def _sample_descriptors(
    samples: Sequence[TrainingSample], channel: DescriptorSettings, size: int, rng: Generator
) -> FloatArray:
    strata = [
        (sample, label)
        for sample in samples
        # Augmented copies have no audio, and would waste their part of the quota.
        if sample.is_original or not channel.is_audio
        for label in (True, False)
        if (sample.clip.is_positive if label else sample.clip.has_negative_time)
    ]
    labels = np.array([label for _, label in strata])
    fractions = compute_balanced_weights(labels, [sample.clip.dataset for sample, _ in strata])
    rows = []
    for (sample, label), fraction in zip(strata, fractions, strict=True):
        features = sample.load_features(channel)
        bounds = np.ravel(sample.clip.spans)
        bounds = bounds if label else np.concatenate([[-np.inf], bounds, [np.inf]])
        ranges = np.searchsorted(features.times, bounds).reshape(-1, 2)
        rows.append(features.values[_sample_indices(ranges, int(fraction * size) + 1, rng)])
    return np.concatenate(rows, dtype=np.float32)


def _sample_indices(ranges: Indices, max_count: int, rng: Generator) -> Indices:
    """Sample sorted indices from `ranges` without enumerating them: there can be millions."""
    ends = np.cumsum(ranges[:, 1] - ranges[:, 0])
    offsets = np.sort(rng.choice(ends[-1], min(ends[-1], max_count), replace=False))
    return np.asarray(offsets + (ranges[:, 1] - ends)[np.searchsorted(ends, offsets, "right")])
