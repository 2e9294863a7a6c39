"""Finds the members of a zip by their local headers, without its central directory."""

import struct
from collections.abc import Callable, Iterator

from sensiscan.evidence.archives.zip_records import (
    FLAG_HAS_DESCRIPTOR,
    LOCAL_HEADER,
    LOCAL_MAGIC,
    ZipRecord,
    resolve_zip64,
)
from sensiscan.formats.container_signatures import RandomAccessSource

_DESCRIPTOR_MAGIC = b"PK\7\x08"
_DESCRIPTOR, _ZIP64_DESCRIPTOR = struct.Struct("<4x3I"), struct.Struct("<4xI2Q")
MAX_DESCRIPTOR_BYTES = _ZIP64_DESCRIPTOR.size
_FIRST_SEARCH_BYTES, _SEARCH_BYTES = 256, 1 << 16
_MAX_METHOD, _MAX_NAME_BYTES = 99, 4096

SizeMeter = Callable[[int, int, int], int]
"""Takes a member's data offset, compressed size and method, and returns its decompressed size."""


def scan_local_headers(
    source: RandomAccessSource, start: int, measure_size: SizeMeter
) -> Iterator[tuple[ZipRecord, int]]:
    """Yield each member from `start` on with its end offset, which may exceed `source.size`."""
    while (offset := find_magic(source, LOCAL_MAGIC, start)) is not None:
        header = source.read_at(offset, LOCAL_HEADER.size)
        if len(header) < LOCAL_HEADER.size:
            return
        *fields, name_length, extra_length = LOCAL_HEADER.unpack(header)
        flags, method, time, date, crc, compressed_size, size = fields
        if method > _MAX_METHOD or name_length > _MAX_NAME_BYTES:
            start = offset + len(LOCAL_MAGIC)  # The magic number occurred by chance.
            continue
        name = source.read_at(offset + len(header), name_length)
        extra = source.read_at(offset + len(header) + name_length, extra_length)
        data_offset = offset + len(header) + name_length + extra_length
        size, compressed_size = resolve_zip64(extra, size, compressed_size)
        if flags & FLAG_HAS_DESCRIPTOR:
            if descriptor := _find_descriptor(source, data_offset):
                crc, compressed_size, size = descriptor
            else:
                # The data runs to the end of the source. One extra byte marks it as truncated.
                remaining_bytes = max(0, source.size - data_offset)
                crc, compressed_size = 0, remaining_bytes + 1
                size = measure_size(data_offset, remaining_bytes, method)
        start = data_offset + compressed_size
        record = ZipRecord(
            offset, flags, method, time, date, crc, compressed_size, size, name, extra
        )
        yield record, start


def find_magic(source: RandomAccessSource, magic: bytes, offset: int) -> int | None:
    length = _FIRST_SEARCH_BYTES
    while len(data := source.read_at(offset, length)) >= len(magic):
        if (position := data.find(magic)) >= 0:
            return offset + position
        offset += len(data) - len(magic) + 1
        length = _SEARCH_BYTES
    return None


def _find_descriptor(source: RandomAccessSource, data_offset: int) -> tuple[int, int, int] | None:
    """Return the CRC, compressed size and size that a streaming writer put after the data."""
    # A descriptor is in Zip64 format if the next record's "PK" follows that length.
    length = _ZIP64_DESCRIPTOR.size + len(b"PK")
    search_start = data_offset
    while (offset := find_magic(source, _DESCRIPTOR_MAGIC, search_start)) is not None:
        data = source.read_at(offset, length)
        is_zip64 = data[_ZIP64_DESCRIPTOR.size :] == b"PK" or len(data) == _ZIP64_DESCRIPTOR.size
        layout = _ZIP64_DESCRIPTOR if is_zip64 else _DESCRIPTOR
        crc, compressed_size, size = layout.unpack_from(data.ljust(length, b"\0"))
        if compressed_size == offset - data_offset:
            return crc, compressed_size, size
        search_start = offset + 1
    return None
