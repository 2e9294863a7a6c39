"""Reads the large values that lie whole in an SQLite write-ahead log, without its database.

SQLite cannot open a log by itself. The layout is that of https://www.sqlite.org/fileformat.html.
"""

import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from sensiscan.evidence.container_types import CHANGED_REASON, ByteRange, ContainerError
from sensiscan.evidence.containers.sources import ExtentSource
from sensiscan.evidence.documents.base import Document, EmbeddedFile, MediaTest
from sensiscan.formats.container_signatures import RandomAccessSource

_LOG_HEADER_BYTES, _PAGE_SIZE_OFFSET, _POINTER_BYTES = 32, 8, 4
_PAGE_SIZES = {1 << shift for shift in range(9, 17)}
_FRAME_HEADER = struct.Struct(">II8s8xB")  # Page number, size after a commit, salts, page type.
_FRAME_HEADER_BYTES = 24
_TABLE_LEAF_TYPE, _CELL_COUNT_FIELD, _LEAF_HEADER_BYTES = 13, slice(3, 5), 8
_MAX_VARINT_BYTES, _MAX_RECORD_HEADER_BYTES = 9, 1 << 15
_FIXED_VALUE_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)  # By serial type.
_MIN_VALUE_BYTES = 1024


class _Frame(NamedTuple):
    page_offset: int
    salts: bytes
    """They change when the log is reused from its start."""
    is_table_leaf: bool


class _LogIndex(NamedTuple):
    frames: list[_Frame]
    versions: dict[tuple[bytes, int], list[int]]
    """The indexes of the frames that hold a page, by salts and page number."""
    commits: list[int]


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the value and the offset after it."""
    value = 0
    for index, byte in enumerate(data[offset : offset + _MAX_VARINT_BYTES - 1], offset + 1):
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            return value, index
    return value, offset + _MAX_VARINT_BYTES  # So large that its last byte does not matter.


class SqliteLog(Document):
    def list_files(self, has_media: MediaTest) -> Iterator[EmbeddedFile]:
        seen_chains: set[ByteRange] = set()
        for frame_index in range(len(self._index.frames)):
            for cell_offset, rowid, extents in self._list_records(frame_index, seen_chains):
                for column, ranges in self._list_values(extents):
                    value = ExtentSource(self._source, ranges)
                    if has_media(value, ""):
                        self.consumed += ranges
                        key = f"{frame_index}:{cell_offset}:{column}"
                        name = f"frame {frame_index + 1}/row {rowid}/column {column + 1}"
                        yield EmbeddedFile(key, name, ranges[0][0], value.size)

    def open(self, key: str) -> RandomAccessSource:
        frame_index, cell_offset, column = map(int, key.split(":"))
        for offset, _, extents in self._list_records(frame_index, set()):
            if offset == cell_offset and (ranges := dict(self._list_values(extents)).get(column)):
                return ExtentSource(self._source, ranges)
        raise ContainerError(CHANGED_REASON)

    @cached_property
    def _page_bytes(self) -> int:
        return int.from_bytes(self._source.read_at(_PAGE_SIZE_OFFSET, 4))

    @cached_property
    def _index(self) -> _LogIndex:
        index, stride = _LogIndex([], defaultdict(list), []), _FRAME_HEADER_BYTES + self._page_bytes
        end = self._source.size - stride + 1 if self._page_bytes in _PAGE_SIZES else 0
        for offset in range(_LOG_HEADER_BYTES, end, stride):
            self._monitor.heartbeat()
            header = self._source.read_at(offset, _FRAME_HEADER.size)
            if len(header) < _FRAME_HEADER.size:
                break
            page, commit_size, salts, page_type = _FRAME_HEADER.unpack(header)
            index.versions[salts, page].append(len(index.frames))
            if commit_size:
                index.commits.append(len(index.frames))
            is_leaf = page_type == _TABLE_LEAF_TYPE
            index.frames.append(_Frame(offset + _FRAME_HEADER_BYTES, salts, is_leaf))
        index.commits.append(len(index.frames))
        return index

    def _list_records(
        self, frame_index: int, seen_chains: set[ByteRange]
    ) -> Iterator[tuple[int, int, list[ByteRange]]]:
        """Yield the offset, the rowid and the extents of each cell that has overflow pages.

        A leaf is logged again whenever it changes, so chains in `seen_chains` are left out.
        """
        frame, page_bytes = self._index.frames[frame_index], self._page_bytes
        page = self._source.read_at(frame.page_offset, page_bytes) if frame.is_table_leaf else b""
        pointers = page[_LEAF_HEADER_BYTES:][: 2 * int.from_bytes(page[_CELL_COUNT_FIELD])]
        max_local_bytes, min_local_bytes = page_bytes - 35, (page_bytes - 12) * 32 // 255 - 23
        for (cell_offset,) in struct.iter_unpack(">H", pointers[: len(pointers) // 2 * 2]):
            size, offset = _read_varint(page, cell_offset)
            if not max_local_bytes < size <= self._source.size:
                continue
            rowid, offset = _read_varint(page, offset)
            local_bytes = min_local_bytes + (size - min_local_bytes) % (page_bytes - _POINTER_BYTES)
            end = offset + (local_bytes if local_bytes <= max_local_bytes else min_local_bytes)
            local = frame.page_offset + offset, frame.page_offset + end
            chain = self._follow_chain(frame_index, local[1], size - (end - offset), seen_chains)
            if chain:
                yield cell_offset, rowid, [local, *chain]

    def _follow_chain(
        self, frame_index: int, pointer_offset: int, size: int, seen_chains: set[ByteRange]
    ) -> list[ByteRange]:
        """Return the overflow pages as of the frame's commit; none if one is not in the log."""
        frames, versions, commits = self._index
        commit = commits[bisect_right(commits, frame_index - 1)]
        extents: list[ByteRange] = []
        while size:
            self._monitor.heartbeat()
            page = int.from_bytes(self._source.read_at(pointer_offset, _POINTER_BYTES))
            indexes = versions.get((frames[frame_index].salts, page), [])
            if not (count := bisect_right(indexes, commit)):
                return []
            pointer_offset = frames[indexes[count - 1]].page_offset
            start, length = pointer_offset + _POINTER_BYTES, self._page_bytes - _POINTER_BYTES
            extent = start, start + min(size, length)
            if extent in seen_chains:
                return []
            seen_chains.add(extent)
            extents.append(extent)
            size -= min(size, length)
        return extents

    def _list_values(self, extents: list[ByteRange]) -> Iterator[tuple[int, list[ByteRange]]]:
        """Yield the column index and the extents of each large value of a record."""
        record = ExtentSource(self._source, extents)
        header_bytes, offset = _read_varint(record.read_at(0, _MAX_VARINT_BYTES), 0)
        header = record.read_at(0, min(header_bytes, _MAX_RECORD_HEADER_BYTES))
        position, column = header_bytes, 0
        while offset < len(header):
            serial_type, offset = _read_varint(header, offset)
            size = (serial_type - len(_FIXED_VALUE_BYTES)) // 2
            size = _FIXED_VALUE_BYTES[serial_type] if size < 0 else size
            if _MIN_VALUE_BYTES <= size <= record.size - position:
                yield column, list(record.map_range(position, position + size))
            position, column = position + size, column + 1
