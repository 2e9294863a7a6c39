"""Verifies the index's candidates, and yields the pairs of contents that are copies."""

from collections.abc import Callable, Iterator
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from sensiscan.similarity.frames import FrameRecords
from sensiscan.similarity.index import KeyTable
from sensiscan.similarity.keys import orient_grids
from sensiscan.similarity.pictures import are_same_pictures
from sensiscan.similarity.videos import compare_videos

FrameReader = Callable[[int], FrameRecords]
"""Returns the frames of a content id."""

_MIN_PICTURE_SIMILARITY, _MIN_VIDEO_SIMILARITY = 0.6, 0.6
_MAX_CANDIDATES_PER_CONTENT = 12
_BATCH_PAIRS = 256
_STRONG_SIMILARITY = 0.88
_MAX_VIDEO_FAILURES, _MAX_PICTURE_FAILURES = (15_000, 4_000), (120_000, 20_000)
"""Candidates come best first, and the search ends once this many have proved to be no copies.

The first number counts all candidates, and the second those below `_STRONG_SIMILARITY`.
"""


class _FailureBudget:
    def __init__(self, limits: tuple[int, int]) -> None:
        self._total, self._weak = limits

    def charge_failures(self, count: int, similarity: float) -> bool:
        """Return whether the budget is exhausted."""
        self._total -= count
        self._weak -= count if similarity < _STRONG_SIMILARITY else 0
        return min(self._total, self._weak) < 0


class Link(NamedTuple):
    first_id: int
    second_id: int
    overlap_seconds: float | None


class DisjointSets:
    def __init__(self) -> None:
        self.parents: dict[int, int] = {}

    def find_root(self, item: int) -> int:
        parents = self.parents
        while (parent := parents.get(item, item)) != item:
            parents[item], item = parents.get(parent, parent), parent
        return item

    def are_joined(self, first: int, second: int) -> bool:
        return self.find_root(first) == self.find_root(second)

    def join_sets(self, first: int, second: int) -> None:
        self.parents[self.find_root(first)] = self.find_root(second)


def iter_video_links(table: KeyTable, read_frames: FrameReader) -> Iterator[Link]:
    sets = DisjointSets()
    budget = _FailureBudget(_MAX_VIDEO_FAILURES)
    for pair in table.find_candidates(_MIN_VIDEO_SIMILARITY, _MAX_CANDIDATES_PER_CONTENT):
        first_id, second_id, similarity, *alignment = pair.item()
        if sets.are_joined(first_id, second_id):
            continue
        if overlap := compare_videos(read_frames(first_id), read_frames(second_id), *alignment):
            sets.join_sets(first_id, second_id)
            yield Link(first_id, second_id, round(overlap.seconds, 2))
        elif budget.charge_failures(1, similarity):
            return


def iter_picture_links(table: KeyTable, read_frames: FrameReader) -> Iterator[Link]:
    sets = DisjointSets()
    budget = _FailureBudget(_MAX_PICTURE_FAILURES)
    candidates = table.find_candidates(_MIN_PICTURE_SIMILARITY, _MAX_CANDIDATES_PER_CONTENT)
    for start in range(0, len(candidates), _BATCH_PAIRS):
        batch = candidates[start : start + _BATCH_PAIRS]
        pairs = batch[["first_id", "second_id"]].tolist()
        is_open = [not sets.are_joined(*pair) for pair in pairs]
        if not (pairs := list(compress(pairs, is_open))):
            continue
        is_copy = _verify_pictures(pairs, batch["orientation"][is_open].tolist(), read_frames)
        for first_id, second_id in compress(pairs, is_copy):
            sets.join_sets(first_id, second_id)
            yield Link(first_id, second_id, None)
        if budget.charge_failures(int(np.count_nonzero(~is_copy)), batch["similarity"][0]):
            return


def _verify_pictures(
    pairs: list[tuple[int, int]], orientations: list[int], read_frames: FrameReader
) -> np.ndarray:
    """Return, for each pair, whether any crop of one picture is the same as any of the other."""
    grids, pair_indices = [], []
    for index, ((first_id, second_id), orientation) in enumerate(
        zip(pairs, orientations, strict=True)
    ):
        oriented = orient_grids(read_frames(second_id)["grid"], orientation)
        for crops in product(read_frames(first_id)["grid"], oriented):
            grids.append(crops)
            pair_indices.append(index)
    is_same = are_same_pictures(*np.array(grids).swapaxes(0, 1))
    return np.asarray(np.bincount(pair_indices, is_same) > 0)
