"""Walks the directory trees of ISO 9660 (ECMA-119), with Joliet and Rock Ridge names.

The Sleuth Kit is unsuitable: it reads one session, omits the entries that follow an empty file
whose extent is out of range, and does not terminate on ISO 9660:1999.
"""

import calendar
import re
import struct
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from sensiscan.evidence.container_types import (
    ByteRange,
    ContainerError,
    decode_name,
    describe_corruption,
)
from sensiscan.evidence.containers.sources import read_exactly
from sensiscan.formats.container_signatures import RandomAccessSource

BLOCK_BYTES = 2048
SYSTEM_AREA_BYTES = 16 * BLOCK_BYTES
PRIMARY_DESCRIPTOR_MAGIC, _SUPPLEMENTARY_DESCRIPTOR_MAGIC = b"\x01CD001\x01", b"\x02CD001"
_MAX_DESCRIPTOR_COUNT = 32
# Volume size in blocks, Joliet escape sequence, root directory record.
_DESCRIPTOR = struct.Struct("<80xI4x3s65x34s")
_JOLIET_ESCAPES = (b"%/@", b"%/C", b"%/E")
# Length, extended attribute blocks, first block, size, time, flags, name length.
_RECORD = struct.Struct("<BBI4xI4x7sB6xB")
_TIME = struct.Struct("<6Bb")
_ZONE_UNIT_SECONDS = 15 * 60
_FLAG_DIRECTORY, _FLAG_MULTI_EXTENT = 0x02, 0x80
_SELF_NAME, _PARENT_NAME = b"\0", b"\1"
_VERSION_SUFFIX = re.compile(r"\.?;\d+$")
_FIELD_HEADER_BYTES = 4
_CONTINUATION_FIELD = struct.Struct("<I4xI4xI4x")
_MAX_SYSTEM_USE_FIELDS = 64
_MAX_ROOT_DISTANCE_BYTES = 1 << 21
_MAX_PATH_LENGTH = 1 << 15
_INVALID_RECORD_REASON = describe_corruption("an ISO 9660 directory has an invalid record")


class _DirectoryRecord(NamedTuple):
    offset: int
    size: int
    flags: int
    mtime: int | None
    name: bytes
    system_use: bytes


class IsoFile(NamedTuple):
    path: str
    extents: tuple[ByteRange, ...]
    """As recorded: add the session's `shift`."""
    mtime: int | None
    is_link: bool
    is_compressed: bool
    """With zisofs."""


class IsoSession:
    """One set of volume descriptors. Each has its own directory tree for the same file data."""

    def __init__(self, source: RandomAccessSource, start: int) -> None:
        self._source = source
        self.start = start
        self.metadata_extents: list[ByteRange] = []
        self.error: ContainerError | None = None
        """The first reason why files may be missing from the trees."""
        self._visited_offsets: set[int] = set()
        self._descriptors = list(self._read_descriptors())
        volume_blocks, _, root = self._descriptors[0]
        self.volume_bytes = volume_blocks * BLOCK_BYTES
        self.shift, self._has_rock_ridge = self._locate_root(root)
        """Nonzero if the image omits earlier sessions or the gaps between them."""

    def walk_trees(self) -> Iterator[Iterator[IsoFile]]:
        """Yield the files of each tree, starting with the tree that has the fullest names."""
        descriptors = self._descriptors if self._has_rock_ridge else self._descriptors[::-1]
        for _, is_joliet, root in descriptors:
            yield self._walk_tree(root, is_joliet)

    def _read_descriptors(self) -> Iterator[tuple[int, bool, _DirectoryRecord]]:
        start = self.start + SYSTEM_AREA_BYTES
        data = self._source.read_at(start, _MAX_DESCRIPTOR_COUNT * BLOCK_BYTES)
        magics, is_found = (PRIMARY_DESCRIPTOR_MAGIC, _SUPPLEMENTARY_DESCRIPTOR_MAGIC), False
        for offset in range(0, len(data) - _DESCRIPTOR.size, BLOCK_BYTES):
            if not data.startswith(b"CD001", offset + 1):
                break
            self.metadata_extents.append((start + offset, start + offset + BLOCK_BYTES))
            volume_blocks, escape, root_bytes = _DESCRIPTOR.unpack_from(data, offset)
            if data.startswith(magics, offset) and (root := _parse_record(root_bytes, 0)):
                is_found = True
                yield volume_blocks, escape in _JOLIET_ESCAPES, root
        if not is_found:
            raise ContainerError(describe_corruption("an ISO 9660 descriptor is corrupt"))

    def _locate_root(self, root: _DirectoryRecord) -> tuple[int, bool]:
        """Find the root directory by its first record, which holds the directory's address."""
        nearby = range(self.start, self.start + _MAX_ROOT_DISTANCE_BYTES, BLOCK_BYTES)
        for offset in (root.offset, *nearby) if root.offset > self.start else nearby:
            record = _parse_record(self._source.read_at(offset, BLOCK_BYTES), 0)
            if record and record.name == _SELF_NAME and record.offset == root.offset:
                return offset - root.offset, record.system_use.startswith(b"SP")
        return 0, False

    def _walk_tree(self, root: _DirectoryRecord, is_joliet: bool) -> Iterator[IsoFile]:
        pending_directories = [("", root)]
        while pending_directories:
            prefix, directory = pending_directories.pop()
            extents: list[ByteRange] = []
            for record in self._read_directory(directory):
                extents.append((record.offset, record.offset + record.size))
                if record.flags & _FLAG_MULTI_EXTENT:
                    continue
                fields = list(islice(self._read_fields(record), _MAX_SYSTEM_USE_FIELDS))
                path = prefix + _decode_record_name(record, fields, is_joliet)
                tags = {tag for tag, _ in fields}
                if len(path) > _MAX_PATH_LENGTH:
                    self.error = self.error or ContainerError(_INVALID_RECORD_REASON)
                elif record.flags & _FLAG_DIRECTORY:
                    pending_directories.append((path + "/", record))
                elif b"CL" not in tags:  # CL stands for a relocated directory.
                    data_extents = tuple(extent for extent in extents if extent[0] < extent[1])
                    yield IsoFile(path, data_extents, record.mtime, b"SL" in tags, b"ZF" in tags)
                extents = []

    def _read_directory(self, directory: _DirectoryRecord) -> Iterator[_DirectoryRecord]:
        start = directory.offset + self.shift
        for offset in range(start, start + directory.size, BLOCK_BYTES):
            if offset in self._visited_offsets:
                return
            self._visited_offsets.add(offset)
            try:
                if not 0 <= offset < self._source.size:
                    raise ContainerError(_INVALID_RECORD_REASON)
                block, position = read_exactly(self._source, offset, BLOCK_BYTES), 0
                while record := _parse_record(block, position):
                    if offset == start and not position and record.name != _SELF_NAME:
                        self.error = self.error or ContainerError(_INVALID_RECORD_REASON)
                        return
                    if record.name not in (_SELF_NAME, _PARENT_NAME):
                        yield record
                    position += block[position]
                if any(block[position:]) or (offset == start and not position):
                    raise ContainerError(_INVALID_RECORD_REASON)
                self.metadata_extents.append((offset, offset + BLOCK_BYTES))
            except ContainerError as error:
                self.error = self.error or error
                if not 0 <= offset < self._source.size:
                    return

    def _read_fields(self, record: _DirectoryRecord) -> Iterator[tuple[bytes, bytes]]:
        """Yield the tag and data of each Rock Ridge field, following continuation areas."""
        areas = [record.system_use] if self._has_rock_ridge else []
        for area in areas:
            while len(area) >= _FIELD_HEADER_BYTES and (length := area[2]) >= _FIELD_HEADER_BYTES:
                tag, data, area = area[:2], area[_FIELD_HEADER_BYTES:length], area[length:]
                yield tag, data
                if tag == b"CE" and len(data) == _CONTINUATION_FIELD.size:
                    block, offset, size = _CONTINUATION_FIELD.unpack(data)
                    start = max(0, block * BLOCK_BYTES + offset + self.shift)
                    areas.append(self._source.read_at(start, min(size, BLOCK_BYTES)))


def _parse_record(block: bytes, position: int) -> _DirectoryRecord | None:
    name_start = position + _RECORD.size
    if name_start >= len(block):
        return None
    length, attribute_blocks, first_block, size, time, flags, name_length = _RECORD.unpack_from(
        block, position
    )
    name_end, end = name_start + name_length, position + length
    if not name_start < name_end <= end <= len(block):
        return None
    offset = (first_block + attribute_blocks) * BLOCK_BYTES
    system_use = block[name_end + (1 - name_length % 2) : end]
    return _DirectoryRecord(
        offset, size, flags, _parse_time(time), block[name_start:name_end], system_use
    )


def _parse_time(field: bytes) -> int | None:
    year, month, day, hour, minute, second, zone = _TIME.unpack(field)
    if not 1 <= month <= 12:
        return None
    wall_clock = calendar.timegm((1900 + year, month, day, hour, minute, second))
    return int(wall_clock - zone * _ZONE_UNIT_SECONDS)


def _decode_record_name(
    record: _DirectoryRecord, fields: list[tuple[bytes, bytes]], is_joliet: bool
) -> str:
    # An NM field starts with a flag byte.
    if rock_ridge_name := b"".join(data[1:] for tag, data in fields if tag == b"NM"):
        return decode_name(rock_ridge_name)
    name = record.name.decode("utf-16-be", "replace") if is_joliet else decode_name(record.name)
    return _VERSION_SUFFIX.sub("", name) or "unnamed"
