"""Random-access sources over a host file, a byte range, and a concatenation."""

import os
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from cachetools import FIFOCache

from sensiscan.evidence.container_types import (
    TRUNCATED_REASON,
    ByteRange,
    ContainerError,
    ContainerInput,
    ReadMonitor,
)
from sensiscan.evidence.host_files import open_host_file, stat_host_file
from sensiscan.formats.container_signatures import RandomAccessSource

# A disk image can have more segments than a process may have open files.
_MAX_OPEN_FILES = 8


class _OpenFileCache(FIFOCache[str, BinaryIO]):
    """Opens a file on first use, and closes it on eviction."""

    def __missing__(self, path: str) -> BinaryIO:
        file = self[path] = open_host_file(path)
        return file

    def popitem(self) -> tuple[str, BinaryIO]:
        path, file = super().popitem()
        file.close()
        return path, file

    def close(self) -> None:
        while self:
            self.popitem()


class HostFileSet:
    """Opens the host files of one container as sources."""

    def __init__(self, monitor: ReadMonitor | None = None) -> None:
        self.monitor = monitor or ReadMonitor()
        self.open_files = _OpenFileCache(_MAX_OPEN_FILES)
        weakref.finalize(self, self.open_files.close)

    def open_input(self, path: str) -> ContainerInput:
        return ContainerInput(_HostFileSource(self, path), path, self.open_sibling, self.monitor)

    def open_sibling(self, path: str) -> RandomAccessSource | None:
        is_regular = Path(path).is_file() and not Path(path).is_symlink()
        return _HostFileSource(self, path) if is_regular else None


class _HostFileSource:
    def __init__(self, file_set: HostFileSet, path: str) -> None:
        self._file_set = file_set
        self._path = path
        self.size = stat_host_file(path).st_size

    def read_at(self, offset: int, length: int) -> bytes:
        self._file_set.monitor.heartbeat()
        length = min(length, self.size - offset)
        if length <= 0:
            return b""
        return os.pread(self._file_set.open_files[self._path].fileno(), length, offset)


def read_exactly(source: RandomAccessSource, offset: int, length: int) -> bytes:
    """Read `length` bytes at `offset`, or raise `ContainerError` if the source ends first."""
    data = source.read_at(offset, length)
    if len(data) < length:
        raise ContainerError(TRUNCATED_REASON)
    return data


class SourceSlice:
    """A byte range that a container declares. Reading past the source's end is an error."""

    def __init__(self, source: RandomAccessSource, start: int, size: int) -> None:
        self.source = source
        self._start = start
        self.size = size

    def read_at(self, offset: int, length: int) -> bytes:
        length = min(length, self.size - offset)
        return read_exactly(self.source, self._start + offset, length) if length > 0 else b""


class ConcatenatedSource:
    def __init__(self, sources: Sequence[RandomAccessSource]) -> None:
        self._sources = sources
        self._starts = list(accumulate((source.size for source in sources), initial=0))
        self.size = self._starts.pop()

    def read_at(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        fragments = []
        while offset < end:
            index = bisect_right(self._starts, offset) - 1
            fragment = self._sources[index].read_at(offset - self._starts[index], end - offset)
            if not fragment:
                raise ContainerError(TRUNCATED_REASON)
            fragments.append(fragment)
            offset += len(fragment)
        return b"".join(fragments)


class ExtentSource:
    """The concatenation of ranges of one source. There may be a million of them."""

    def __init__(self, source: RandomAccessSource, extents: Sequence[ByteRange]) -> None:
        self.source, self._extents = source, extents
        self._starts = list(accumulate((end - start for start, end in extents), initial=0))
        self.size = self._starts.pop()

    def map_range(self, start: int, end: int) -> Iterator[ByteRange]:
        """Yield the ranges of `source` that hold the bytes from `start` to `end`."""
        end, index = min(end, self.size), bisect_right(self._starts, start) - 1
        while start < end:
            extent_start, extent_end = self._extents[index]
            source_start = extent_start + start - self._starts[index]
            length = min(end - start, extent_end - source_start)
            yield source_start, source_start + length
            start, index = start + length, index + 1

    def read_at(self, offset: int, length: int) -> bytes:
        ranges = self.map_range(offset, offset + length)
        return b"".join(read_exactly(self.source, start, end - start) for start, end in ranges)


EMPTY_SOURCE: RandomAccessSource = ConcatenatedSource([])
