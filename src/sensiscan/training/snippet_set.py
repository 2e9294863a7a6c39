"""Labels the snippets of training samples, and encodes them on demand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensiscan.channels.base import Features
from sensiscan.channels.registry import AnyDescriptorSettings
from sensiscan.kernels.mean_pooling import Pooler
from sensiscan.kernels.native import FloatArray
from sensiscan.models.snippet.encoder import SnippetEncoder, find_encodable_snippets
from sensiscan.timeline.snippets import SnippetLayout
from sensiscan.training.feature_cache import TrainingSample
from sensiscan.training.folds import BoolArray, Indices
from sensiscan.training.progress import Progress
from sensiscan.training.recipe import ClassifierSpec, Recipe

_SNIPPETS_PER_TASK = 64


@dataclass(frozen=True)
class ChannelEncoding:
    """Computes one channel's slice of the SVM's input vectors."""

    channel: AnyDescriptorSettings
    codebooks: Sequence[Pooler]
    scale: float

    @property
    def vector_length(self) -> int:
        return sum(codebook.vector_length for codebook in self.codebooks)

    def encode_snippets(
        self, sample: TrainingSample, layout: SnippetLayout, indices: Indices
    ) -> FloatArray:
        """Return one row for each snippet index; zeros if it has too few descriptors."""
        rows = {index: row for row, index in enumerate(indices.tolist())}
        features = sample.load_features(self.channel)
        encoder = SnippetEncoder(self.codebooks, layout, self.channel.min_descriptor_count, rows)
        encoded: list[tuple[int, FloatArray]] = []
        consumed = 0
        for start, stop in layout.find_row_ranges(features.times, indices):
            unread, consumed = slice(max(start, consumed), stop), stop
            batch = Features(features.times[unread], features.values[unread])
            encoded += encoder.add_features(batch)
        vectors = np.zeros((len(indices), self.vector_length), np.float32)
        for index, vector in (*encoded, *encoder.finish(sample.coverage.duration)):
            vectors[rows[index]] = vector * self.scale
        return vectors


class SnippetSet:
    """All encodable snippets. Row i is snippet `snippet_indices[i]` of `sample_indices[i]`."""

    def __init__(
        self,
        samples: Sequence[TrainingSample],
        spec: ClassifierSpec,
        encodings: Sequence[ChannelEncoding],
        recipe: Recipe,
    ) -> None:
        self.samples, self._spec, self._encodings = samples, spec, encodings
        self.vector_length = sum(encoding.vector_length for encoding in encodings)
        layout, channel = spec.layout, spec.channels[0]
        indices, fractions = [], []
        for sample in samples:
            times, duration = sample.load_features(channel).times, sample.coverage.duration
            mask = find_encodable_snippets(times, layout, duration, channel.min_descriptor_count)
            indices.append(np.flatnonzero(mask))
            fraction = sample.clip.compute_positive_fractions(layout.compute_spans(duration))
            # A single vector for the whole video has the file's label.
            fractions.append((np.ceil(fraction) if layout.length is None else fraction)[mask])
        self.sample_indices = np.repeat(np.arange(len(samples)), list(map(len, indices)))
        self.snippet_indices = np.concatenate(indices)
        positive_fractions = np.concatenate(fractions).round(6)
        # Moreira 6.2.2. A snippet in neither class is scored, but not trained on.
        self.is_positive: BoolArray = positive_fractions >= recipe.positive_share
        self.is_negative: BoolArray = 1 - positive_fractions >= recipe.negative_share

    def sample_rows(self, mask: BoolArray, max_count: int) -> Indices:
        """Draw rows of `mask` round-robin across samples, so that long videos do not dominate."""
        rng = np.random.default_rng(0)
        rows = rng.permutation(np.flatnonzero(mask))
        rows = rows[np.argsort(self.sample_indices[rows], kind="stable")]
        sample_indices = self.sample_indices[rows]
        rounds = np.arange(len(rows)) - np.searchsorted(sample_indices, sample_indices)
        return rows[np.argsort(rounds + rng.random(len(rows)))[:max_count]]

    def encode_rows(self, rows: Indices, progress: Progress) -> Iterator[NDArray[np.float16]]:
        """Yield the vectors of the sorted `rows` in batches."""
        tasks = list(self._iter_tasks(rows, None))
        return progress.run_tasks(f"Encoding {self._spec.name}", _encode_batch, tasks)

    def project_rows(self, rows: Indices, weights: FloatArray, progress: Progress) -> FloatArray:
        """Return `vectors @ weights` for the sorted `rows`, without storing the vectors."""
        tasks = list(self._iter_tasks(rows, weights))
        results = progress.run_tasks(f"Scoring {self._spec.name}", _encode_batch, tasks)
        return np.concatenate([np.empty((0, weights.shape[1]), np.float32), *results])

    def _iter_tasks(self, rows: Indices, weights: FloatArray | None) -> Iterator[tuple[Any, ...]]:
        for start in range(0, len(rows), _SNIPPETS_PER_TASK):
            batch = rows[start : start + _SNIPPETS_PER_TASK]
            sample_indices = self.sample_indices[batch]
            snippets = [
                (self.samples[index], self.snippet_indices[batch[sample_indices == index]])
                for index in np.unique(sample_indices)
            ]
            yield snippets, self._encodings, self._spec.layout, weights


def _encode_batch(
    snippets: list[tuple[TrainingSample, Indices]],
    encodings: Sequence[ChannelEncoding],
    layout: SnippetLayout,
    weights: FloatArray | None,
) -> NDArray[Any]:
    blocks = [
        [encoding.encode_snippets(sample, layout, indices) for encoding in encodings]
        for sample, indices in snippets
    ]
    return np.block(blocks).astype(np.float16) if weights is None else np.block(blocks) @ weights
