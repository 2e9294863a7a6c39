"""Pools a stream of descriptors into one Fisher vector for each snippet."""

import math
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensiscan.channels.base import Features
from sensiscan.kernels.mean_pooling import Pooler
from sensiscan.kernels.native import FloatArray
from sensiscan.timeline.snippets import SnippetLayout

_MAX_PENDING_ROWS = 4096
IndexedVectors = Iterator[tuple[int, FloatArray]]


def find_encodable_snippets(
    times: NDArray[np.float64], snippets: SnippetLayout, duration: float, min_descriptors: int
) -> NDArray[np.bool_]:
    """Return a mask of the snippets for which `SnippetEncoder` yields a vector."""
    starts, stops = snippets.find_row_ranges(times, np.arange(snippets.count_snippets(duration))).T
    return np.asarray(stops - starts >= min_descriptors)


class EncoderState(NamedTuple):
    """The statistics of the snippets that extend beyond an encoder's time range."""

    first_snippet: int
    next_snippet: int
    current_bin: int
    counts: dict[int, int]
    sums: dict[int, list[FloatArray]]


class SnippetEncoder:
    """Yields (snippet index, vector), in memory that does not grow with the video's length.

    The statistics are additive, so they are computed once for each time bin (the greatest common
    divisor of the snippet length and step) and summed over the bins of each snippet.
    Snippets that start before `start_seconds` are left to the encoder that merges this one's state.
    """

    def __init__(
        self,
        codebooks: Sequence[Pooler],
        snippets: SnippetLayout,
        min_descriptors: int,
        snippet_indices: Container[int] | None = None,
        start_seconds: float = 0.0,
    ) -> None:
        self._codebooks, self._snippets = codebooks, snippets
        self._min_descriptors, self._snippet_indices = min_descriptors, snippet_indices
        self._column_splits = np.cumsum([len(codebook.centre) for codebook in codebooks])[:-1]
        if snippets.length is None:
            self._bin_seconds, self._length_bins, self._step_bins = math.inf, 1, 1
            self._first_snippet = int(start_seconds > 0)
        else:
            self._bin_seconds = math.gcd(int(2 * snippets.length), int(2 * snippets.step)) / 2
            self._length_bins = round(snippets.length / self._bin_seconds)
            self._step_bins = round(snippets.step / self._bin_seconds)
            self._first_snippet = math.ceil(start_seconds / snippets.step)
        self._current_bin = int(start_seconds // self._bin_seconds)
        self._next_snippet = self._first_snippet
        self._pending: list[NDArray[Any]] = []
        self._counts: dict[int, int] = {}
        self._sums: dict[int, list[FloatArray]] = {}

    def add_features(self, features: Features) -> IndexedVectors:
        bins = (features.times // self._bin_seconds).astype(int)
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
        for start, stop in zip(starts, [*starts[1:], len(bins)], strict=False):
            if bins[start] > self._current_bin:
                self._flush_pending()
                self._current_bin = int(bins[start])
                yield from self._emit_vectors(self._count_finished_snippets())
            for row in range(start, stop, _MAX_PENDING_ROWS):
                self._pending.append(features.values[row : min(row + _MAX_PENDING_ROWS, stop)])
                if sum(map(len, self._pending)) >= _MAX_PENDING_ROWS:
                    self._flush_pending()

    def finish(self, duration: float) -> IndexedVectors:
        self._flush_pending()
        return self._emit_vectors(self._snippets.count_snippets(duration))

    def export_state(self) -> EncoderState:
        self._flush_pending()
        return EncoderState(
            self._first_snippet, self._next_snippet, self._current_bin, self._counts, self._sums
        )

    def merge_state(self, state: EncoderState) -> IndexedVectors:
        """Append the next encoder's `state`, and yield the snippets that span the boundary."""
        self._flush_pending()
        # A descriptor's timestamp may be slightly later than its last frame.
        self._discard_bins(state.first_snippet * self._step_bins, math.inf)
        for bin_index, sums in state.sums.items():
            self._add_sums(bin_index, [array.copy() for array in sums], state.counts[bin_index])
        self._current_bin = state.current_bin
        yield from self._emit_vectors(min(state.first_snippet, self._count_finished_snippets()))
        if state.next_snippet > state.first_snippet:
            self._advance_to_snippet(state.next_snippet)

    def _count_finished_snippets(self) -> int:
        return (self._current_bin - self._length_bins) // self._step_bins + 1

    def _flush_pending(self) -> None:
        if self._pending:
            rows, self._pending = np.concatenate(self._pending, dtype=np.float32), []
            groups = zip(self._codebooks, np.hsplit(rows, self._column_splits), strict=True)
            sums = [codebook.compute_statistics(columns) for codebook, columns in groups]
            self._add_sums(self._current_bin, sums, len(rows))

    def _add_sums(self, bin_index: int, sums: list[FloatArray], row_count: int) -> None:
        for total, previous in zip(sums, self._sums.get(bin_index, ()), strict=False):
            total += previous
        self._sums[bin_index] = sums
        self._counts[bin_index] = self._counts.get(bin_index, 0) + row_count

    def _emit_vectors(self, stop_index: int) -> IndexedVectors:
        for index in range(self._next_snippet, stop_index):
            start = index * self._step_bins
            bins = sorted(b for b in self._sums if start <= b < start + self._length_bins)
            is_requested = self._snippet_indices is None or index in self._snippet_indices
            if is_requested and sum(self._counts[b] for b in bins) >= self._min_descriptors:
                yield index, self._compute_vector(bins)
            self._advance_to_snippet(index + 1)

    def _advance_to_snippet(self, index: int) -> None:
        self._next_snippet = index
        # The previous encoder needs the bins before this one for its last snippets.
        first_unshared_bin = (self._first_snippet - 1) * self._step_bins + self._length_bins
        self._discard_bins(first_unshared_bin, index * self._step_bins)

    def _discard_bins(self, start: int, stop: float) -> None:
        for bin_index in [b for b in self._sums if start <= b < stop]:
            del self._sums[bin_index], self._counts[bin_index]

    def _compute_vector(self, bins: list[int]) -> FloatArray:
        groups = zip(self._codebooks, *(self._sums[b] for b in bins), strict=True)
        vectors = [codebook.compute_vector(sum(sums)) for codebook, *sums in groups]
        return np.asarray(np.concatenate(vectors) / np.float32(math.sqrt(len(vectors))))
