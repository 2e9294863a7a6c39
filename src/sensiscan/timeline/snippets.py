"""Divides a video into snippets: overlapping time windows (Moreira 6.2)."""

import math
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

Seconds = Annotated[float, msgspec.Meta(ge=0.5, le=600, multiple_of=0.5)]
Scores = NDArray[np.float64]
"""In 0..1; NaN marks a missing score."""

_MIN_REMAINDER_SECONDS = 0.1
"""A shorter remainder at the end is a rounding error and starts no snippet."""


class SnippetLayout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A snippet of `length` seconds starts every `step` seconds. None means the whole video."""

    length: Seconds | None = 2.0
    step: Seconds = 1.0

    def __post_init__(self) -> None:
        if self.length is not None and self.step > self.length:
            raise ValueError(f"step {self.step:g} > length {self.length:g} leaves video unexamined")

    @property
    def overlap(self) -> int:
        """The most snippets that contain one instant (equation 6.1) or fit in one second."""
        return 1 if self.length is None else math.ceil(max(self.length, 1) / self.step)

    def count_snippets(self, duration: float) -> int:
        """Return the number of snippets that cover `duration`, at least 1."""
        if self.length is None:
            return 1
        return 1 + max(0, math.ceil((duration - _MIN_REMAINDER_SECONDS - self.length) / self.step))

    def compute_spans(self, duration: float) -> NDArray[np.float64]:
        starts = np.arange(self.count_snippets(duration)) * self.step
        return np.column_stack([starts, np.minimum(starts + (self.length or duration), duration)])

    def find_row_ranges(
        self, times: NDArray[np.float64], indices: NDArray[np.intp]
    ) -> NDArray[np.intp]:
        """Return the index range of the sorted `times` inside each snippet of `indices`."""
        starts = indices[:, None] * self.step
        return np.asarray(np.searchsorted(times, starts + np.array([0, self.length or math.inf])))

    def align_to_seconds(self, scores: Scores, second_count: int) -> Scores:
        """Return the scores of the snippets that contain each second's midpoint, latest first.

        Near both ends, where fewer snippets overlap, the nearest snippet is repeated.
        """
        midpoints = np.arange(second_count)[:, None] + 0.5
        indices = (midpoints // self.step).astype(int) - np.arange(self.overlap)
        is_inside = midpoints < indices * self.step + max(self.length or math.inf, 1)
        nearest = np.where(is_inside, indices, indices + 1).clip(0, len(scores) - 1)
        return np.asarray(scores[nearest])


def compute_overlap_fractions(spans: NDArray[np.float64], within: NDArray[np.float64]) -> Scores:
    """Return the fraction of each span that lies in the sorted, disjoint spans `within`."""
    if not len(within):
        return np.zeros(len(spans))
    lengths = within[:, 1] - within[:, 0]
    cumulative = np.column_stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)])
    overlaps = np.diff(np.interp(spans, within.ravel(), cumulative.ravel()), axis=1)[:, 0]
    return np.asarray(overlaps / np.maximum(spans[:, 1] - spans[:, 0], 1e-9))


def compute_second_spans(duration: float) -> NDArray[np.float64]:
    return SnippetLayout(1.0, 1.0).compute_spans(duration)
