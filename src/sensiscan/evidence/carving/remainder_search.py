"""Carves one chunk of a container's remainder, whose extents are read as one stream."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from sensiscan.evidence.carving.carved_files import (
    CarvedFile,
    build_carved_file,
    is_icon,
)
from sensiscan.evidence.container_types import ByteRange, Remainder, RemainderOrigin
from sensiscan.evidence.containers.remainders import find_gaps
from sensiscan.evidence.containers.sources import ExtentSource
from sensiscan.evidence.containers.streams import FileObjectSource, MemberStream
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.intervals import merge_intervals
from sensiscan.reasons import Reason

if TYPE_CHECKING:
    from sensiscan.formats.carving import CarvedItem

# The length and the stride of the ranges that are tested for high entropy. Unpartitioned space is
# only sampled, because boot loaders lie in it. Free space always holds fragments, and an
# unrecognised volume is reported anyway.
_ENTROPY_WINDOWS = {
    RemainderOrigin.UNLISTED: (1 << 20, 1 << 20),
    RemainderOrigin.UNPARTITIONED: (1 << 16, 4 << 20),
}


class CarvedChunk(NamedTuple):
    """All offsets but those of a `CarvedFile` are in the remainder's stream."""

    items: Sequence[tuple["CarvedItem", CarvedFile | None]] = ()
    """An icon, and a deleted file that has a row already, have no `CarvedFile`."""
    dense_ranges: Sequence[ByteRange] = ()
    """Ranges of high entropy that no item of this chunk explains."""
    damage: Reason | None = None
    """Why some of the bytes could not be read."""


class RemainderSearcher:
    def __init__(self, source: RandomAccessSource, remainder: Remainder) -> None:
        self._origin = remainder.origin
        self._view = ExtentSource(source, remainder.extents)
        self._listed = sorted(remainder.listed_extents)
        self._max_listed_ends = list(accumulate((end for _, end, _ in self._listed), max))

    def carve_chunk(self, start: int, end: int, heartbeat: Callable[[], None]) -> CarvedChunk:
        """Find the items that start in the chunk."""
        from sensiscan.formats import carving

        stream = MemberStream(self._view)
        read_at = FileObjectSource(stream, self._view.size).read_at
        items = list(
            carving.carve_range(
                read_at, self._view.size, start, end, heartbeat, is_continuation=start > 0
            )
        )
        gaps = find_gaps([(0, start), *(each for item in items for each in item.ranges)], end)
        dense_ranges = [
            window
            for window in self._list_entropy_windows(gaps)
            if carving.classify_remainder(read_at, *window, heartbeat) == "dense"
        ]
        return CarvedChunk([(i, self._build_file(i)) for i in items], dense_ranges, stream.damage)

    def _list_entropy_windows(self, gaps: Iterable[ByteRange]) -> Iterator[ByteRange]:
        if self._origin in _ENTROPY_WINDOWS:
            length, stride = _ENTROPY_WINDOWS[self._origin]
            for start, end in gaps:
                yield from ((at, min(at + length, end)) for at in range(start, end, stride))

    def _build_file(self, item: "CarvedItem") -> CarvedFile | None:
        extents = [e for span in item.ranges for e in self._view.map_range(*span)]
        if not extents or is_icon(item) or self._is_listed(extents, item.has_certain_end):
            return None
        return build_carved_file(item, extents)

    def _is_listed(self, extents: Sequence[ByteRange], has_certain_end: bool) -> bool:
        """Return whether the rows of deleted files already hold all of `extents`.

        A whole file that spans several of them overwrote them, and is carved. A stream has no
        stated end, so it may run from one deleted file into the next.
        """
        by_file: dict[int, list[ByteRange]] = {}
        for start, end in extents:
            index = bisect_right(self._max_listed_ends, start)
            while index < len(self._listed) and self._listed[index][0] < end:
                listed_start, listed_end, number = self._listed[index]
                key = number if has_certain_end else 0
                by_file.setdefault(key, []).append((listed_start, listed_end))
                index += 1
        return any(_covers_extents(merge_intervals(each), extents) for each in by_file.values())


def _covers_extents(ranges: Sequence[ByteRange], extents: Sequence[ByteRange]) -> bool:
    for start, end in extents:
        index = bisect_right(ranges, start, key=lambda each: each[0]) - 1
        if index < 0 or ranges[index][1] < end:
            return False
    return True
