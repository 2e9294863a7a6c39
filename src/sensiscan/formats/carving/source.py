"""The reader that the carver's parsers share. It counts their work, so that it can be bounded."""

import re
from collections.abc import Callable

from sensiscan.formats.carving.items import ByteRange
from sensiscan.formats.integrity import BLOCK_BYTES, BlockReader, ReadAt

_BYTES_PER_COST_UNIT = 2048
_FIRST_SEARCH_BYTES, _SEARCH_OVERLAP_BYTES = 2048, 32
_MAX_OPAQUE_RANGE_COUNT = 1 << 16
MIN_OPAQUE_BYTES = 128
"""A smaller payload cannot hold media."""


class CarvingSource(BlockReader):
    def __init__(self, read_at: ReadAt, size: int, heartbeat: Callable[[], None]) -> None:
        super().__init__(self.read_uncached, size, heartbeat)
        self.heartbeat = heartbeat
        self.cost = 0
        """One unit for each read and each few kilobytes, which is about a microsecond."""
        self.floor = 0
        """The lowest offset at which a stream that is entered midway may start."""
        self.can_bridge = True
        self.collects_opaque_ranges = False
        self.search_block: tuple[int, bytes] = 0, b""
        """The offset and bytes of the block being searched, which need no second read."""
        self.find_next_file: Callable[[int, int], int | None] = lambda start, end: None
        """Returns the offset of the first file with a header in a range, where a stream ends."""
        self._read_source = read_at

    def read_at(self, offset: int, count: int) -> bytes:
        self.cost += 1 + count // _BYTES_PER_COST_UNIT
        return super().read_at(offset, max(0, min(count, self.size - offset)))

    def read_uncached(self, offset: int, count: int) -> bytes:
        count = min(count, self.size - offset)
        if count <= 0 or offset < 0:
            return b""
        self.cost += count // _BYTES_PER_COST_UNIT // 8
        block_offset, block = self.search_block
        if 0 <= (index := offset - block_offset) <= len(block) - count:
            return block[index : index + count]
        return self._read_source(offset, count)

    def read_integer(self, offset: int, count: int, *, is_little_endian: bool = False) -> int:
        data = self.read_padded(offset, count)
        return int.from_bytes(data, "little" if is_little_endian else "big")

    def find_pattern(self, pattern: re.Pattern[bytes], start: int, end: int) -> int | None:
        """Return the offset of the first match that starts in [start, end). It must be short."""
        count, end = _FIRST_SEARCH_BYTES, min(end, self.size)
        while start < end:
            count = min(count, end - start)
            match = pattern.search(self.read_at(start, count + _SEARCH_OVERLAP_BYTES))
            if match and match.start() < count:
                return start + match.start()
            start, count = start + count, min(4 * count, BLOCK_BYTES)
        return None

    def add_opaque_range(self, ranges: list[ByteRange], start: int, end: int) -> None:
        """Record a payload that the format skips. Past a limit, the last range grows instead."""
        if not self.collects_opaque_ranges or end - start < MIN_OPAQUE_BYTES:
            return
        if len(ranges) >= _MAX_OPAQUE_RANGE_COUNT:
            start = min(start, ranges.pop()[0])
        ranges.append((start, end))


class SourceWindow(BlockReader):
    """Presents `prefix` and then the source from `start` as a file, for the integrity parsers."""

    def __init__(self, source: CarvingSource, start: int, prefix: bytes = b"") -> None:
        super().__init__(source.read_at, len(prefix) + source.size - start, source.heartbeat)
        self.base = start - len(prefix)
        self._source, self._prefix = source, prefix

    def read_at(self, offset: int, count: int) -> bytes:
        if offset >= len(self._prefix):
            return self._source.read_at(self.base + offset, count)
        data = self._prefix[offset : offset + count]
        return data + self._source.read_at(self.base + len(self._prefix), count - len(data))
