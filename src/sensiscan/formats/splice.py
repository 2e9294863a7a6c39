"""A file that exists only in memory, as a list of byte ranges of other files."""

from array import array
from bisect import bisect_right
from typing import Self

from sensiscan.formats.integrity import ReadAt


class Splice:
    """Concatenates ranges without copying them. Each `add_` method returns the splice itself."""

    def __init__(self) -> None:
        self._readers: list[ReadAt] = []
        self._source_offsets, self._starts = array("q"), array("q", [0])

    @property
    def size(self) -> int:
        return self._starts[-1]

    def add_range(self, read_at: ReadAt, start: int, end: int) -> Self:
        if end > start:
            self._readers.append(read_at)
            self._source_offsets.append(start)
            self._starts.append(self.size + end - start)
        return self

    def add_bytes(self, data: bytes) -> Self:
        return self.add_range(lambda offset, count: data[offset : offset + count], 0, len(data))

    def read_at(self, offset: int, count: int) -> bytes:
        """Return fewer than `count` bytes only at the end, or where a source is too short."""
        blocks, end = [], min(self.size, offset + count)
        index = bisect_right(self._starts, offset) - 1
        while offset < end:
            size = min(end, self._starts[index + 1]) - offset
            source_offset = self._source_offsets[index] + offset - self._starts[index]
            blocks.append(self._readers[index](source_offset, size))
            if len(blocks[-1]) < size:
                break
            offset, index = offset + size, index + 1
        return b"".join(blocks)
