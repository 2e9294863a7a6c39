"""Finds the blocks that several files claim, and those that none does."""

from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from sensiscan.evidence.container_types import ByteRange

Extent = tuple[int, int]
"""A half-open range of block numbers."""


class ExtentTable:
    """(start, end, inode) triples in a flat array, since it holds every extent of a file system."""

    def __init__(self) -> None:
        self._triples = array("Q")

    def add_extents(self, inode: int, extents: Iterable[Extent]) -> None:
        for start, end in extents:
            self._triples.extend((start, end, inode))

    def find_overlaps_with(self, other: "ExtentTable") -> set[int]:
        """Return the inodes of this table that share a block with an extent of `other`."""
        starts, ends, inodes = self._sort_columns()
        other_starts, other_ends, _ = other._sort_columns()
        max_ends = _accumulate_max(other_ends)[np.searchsorted(other_starts, ends)]
        return set(inodes[max_ends > starts].tolist())

    def find_internal_overlaps(self) -> set[int]:
        """Return the inodes that share a block with another extent of this table."""
        starts, ends, inodes = self._sort_columns()
        is_shared = _accumulate_max(ends)[:-1] > starts
        is_shared[:-1] |= starts[1:] < ends[:-1]
        return set(inodes[is_shared].tolist())

    def count_blocks(self) -> int:
        """Count the blocks that lie in at least one extent."""
        starts, ends, _ = self._sort_columns()
        max_ends = _accumulate_max(ends)
        return int((max_ends[1:] - np.maximum(starts, max_ends[:-1])).sum())

    def find_gaps(self, block_bytes: int, size: int) -> list[ByteRange]:
        """Return the byte ranges below `size` that lie in no extent."""
        starts, ends, _ = np.minimum(self._sort_columns(), size // block_bytes + 1) * block_bytes
        gap_starts = _accumulate_max(ends)
        gap_ends = np.minimum(np.append(starts, np.uint64(size)), size)
        gaps = np.column_stack((gap_starts, gap_ends))[gap_starts < gap_ends]
        return list(map(tuple, gaps.tolist()))

    def list_byte_extents(self, block_bytes: int) -> list[tuple[int, int, int]]:
        """Return (start, end, inode) triples, with byte offsets."""
        rows = self._sort_columns().T.tolist()
        return [(start * block_bytes, end * block_bytes, inode) for start, end, inode in rows]

    def _sort_columns(self) -> NDArray[np.uint64]:
        rows = np.array(self._triples, np.uint64).reshape(-1, 3)
        return rows[np.argsort(rows[:, 0])].T


def _accumulate_max(ends: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return the maximum of the first 0, 1, 2, ... elements of `ends`."""
    return np.maximum.accumulate(np.insert(ends, 0, 0))
