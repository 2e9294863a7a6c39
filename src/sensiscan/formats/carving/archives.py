"""Finds the end of an embedded zip, 7z, RAR or tar archive. Nothing is unpacked."""

import re
import struct
import zlib

from sensiscan.formats.carving.items import CarvedItem, CarvedKind, create_item
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.formats.container_signatures import SECTOR_BYTES, TAR_SIGNATURE, ZIP_END_MAGIC

_MIN_DAMAGED_BYTES = 4096
_MAX_LOST_BYTES = 1 << 20
"""The assumed length of a part whose end cannot be found."""


def create_archive(
    source: CarvingSource, start: int, end: int, format_name: str, verified_end: int | None
) -> CarvedItem:
    """`verified_end` is None if the archive is complete."""
    return create_item(
        start,
        min(end, source.size),
        format_name,
        CarvedKind.CONTAINER,
        is_certain=verified_end is None and end <= source.size,
        verified_end=verified_end,
    )


_ZIP_MEMBER_MAGIC, _ZIP_DIRECTORY_MAGIC = b"PK\3\4", b"PK\1\2"
_ZIP64_END_MAGIC, _ZIP64_LOCATOR_MAGIC = b"PK\6\6", b"PK\6\7"
_ZIP_MEMBER = struct.Struct("<6xH10xI4xHH")  # Flags, compressed size, name and extra lengths.
# For each record after the members: its fixed size, and the fields that add to it.
_ZIP_TRAILER_RECORDS = {
    _ZIP_DIRECTORY_MAGIC: (46, struct.Struct("<28xHHH")),
    _ZIP64_END_MAGIC: (12, struct.Struct("<4xQ")),
    _ZIP64_LOCATOR_MAGIC: (20, struct.Struct("")),
    ZIP_END_MAGIC: (22, struct.Struct("<20xH")),
}
_ZIP_HAS_DESCRIPTOR, _ZIP64_SIZE, _MAX_ZIP_NAME_BYTES = 0x08, 0xFFFFFFFF, 4096
_ZIP64_EXTRA = re.compile(rb"\x01\0[\x10\x18\x1c]\0.{8}(.{8})", re.DOTALL)
_ZIP_RECORD = re.compile(rb"PK(?:\x03\x04|\x01\x02)")
# The size of a data descriptor, and how far before its end the compressed size is.
_ZIP_DESCRIPTORS = ((16, 8), (12, 8), (24, 16), (20, 16))
_MAX_STREAMED_MEMBER_BYTES, _MAX_NESTED_GAP_BYTES = 1 << 32, 1 << 26
_APK_SIGNING_MAGIC = b"APK Sig Block 42"


def _find_streamed_member_end(source: CarvingSource, body: int) -> int | None:
    """Find the record that follows a data descriptor with the right compressed size."""
    offset, limit = body, body + _MAX_STREAMED_MEMBER_BYTES
    while (found := source.find_pattern(_ZIP_RECORD, offset, limit)) is not None:
        for length, distance in _ZIP_DESCRIPTORS:
            size = source.read_integer(found - distance, 4, is_little_endian=True)
            if size == found - length - body:
                return found
        offset = found + 1
        limit = min(limit, found + _MAX_NESTED_GAP_BYTES)
    return None


def parse_zip(source: CarvingSource, start: int) -> CarvedItem | None:
    offset = last_body = start
    while source.read_at(offset, 4) == _ZIP_MEMBER_MAGIC:
        header = source.read_padded(offset, _ZIP_MEMBER.size)
        flags, size, name_length, extra_length = _ZIP_MEMBER.unpack(header)
        name = source.read_at(offset + len(header), min(name_length, _MAX_ZIP_NAME_BYTES))
        if not name or len(name) != name_length or b"\0" in name:
            break
        last_body = offset + len(header) + name_length + extra_length
        if flags & _ZIP_HAS_DESCRIPTOR:
            offset = _find_streamed_member_end(source, last_body) or last_body + _MAX_LOST_BYTES
            continue
        if size == _ZIP64_SIZE:
            extra = _ZIP64_EXTRA.search(source.read_at(last_body - extra_length, extra_length))
            size = int.from_bytes(extra[1], "little") if extra else 0
        offset = last_body + size
    members_end = offset
    # An Android package has a block of signatures here, which starts with its size.
    signing_end = offset + 8 + source.read_integer(offset, 8, is_little_endian=True)
    if source.read_at(signing_end - len(_APK_SIGNING_MAGIC), 16) == _APK_SIGNING_MAGIC:
        offset = signing_end
    while record := _ZIP_TRAILER_RECORDS.get(magic := source.read_at(offset, 4)):
        fixed_bytes, fields = record
        offset += fixed_bytes + sum(fields.unpack(source.read_padded(offset, fields.size)))
        if magic == ZIP_END_MAGIC:
            return create_archive(source, start, offset, "zip", None)
    if last_body == start or min(members_end, source.size) - start < _MIN_DAMAGED_BYTES:
        return None
    return create_archive(source, start, members_end, "zip", last_body)


_SEVEN_ZIP_HEADER = struct.Struct("<8xIQQI")  # CRC of the rest, the index's offset, size and CRC.
_SEVEN_ZIP_CHECKED_OFFSET, _MAX_SEVEN_ZIP_INDEX_BYTES = 12, 1 << 24


def parse_seven_zip(source: CarvingSource, start: int) -> CarvedItem | None:
    header = source.read_padded(start, _SEVEN_ZIP_HEADER.size)
    header_crc, index_offset, index_size, index_crc = _SEVEN_ZIP_HEADER.unpack(header)
    if header_crc != zlib.crc32(header[_SEVEN_ZIP_CHECKED_OFFSET:]) or not index_size:
        return None
    body = start + len(header)
    index = source.read_at(body + index_offset, min(index_size, _MAX_SEVEN_ZIP_INDEX_BYTES))
    verified_end = None if zlib.crc32(index) == index_crc else body
    return create_archive(source, start, body + index_offset + index_size, "7z", verified_end)


_RAR4_MAGIC, _RAR5_MAGIC = b"Rar!\x1a\x07\0", b"Rar!\x1a\x07\x01\0"
_RAR4_HEADER = struct.Struct("<HBHHI21xI")  # CRC, type, flags, size, data size and its high half.
_RAR4_MAIN, _RAR4_FILE, _RAR4_END, _MIN_RAR4_HEADER_BYTES = 0x73, 0x74, 0x7B, 7
_RAR4_HAS_DATA, _RAR4_IS_LARGE, _RAR4_HAS_ENCRYPTED_HEADERS = 0x8000, 0x100, 0x80
_RAR5_ENCRYPTION, _RAR5_END, _RAR5_HAS_EXTRA, _RAR5_HAS_DATA = 4, 5, 1, 2
_MAX_RAR5_HEADER_BYTES, _MAX_RAR5_INTEGER_BYTES = 2 << 20, 10
_RarBlock = tuple[int, bool, bool]
"""A block's end, whether it is the last, and whether the later headers are encrypted."""


def _read_rar4_block(source: CarvingSource, offset: int) -> _RarBlock | None:
    header = source.read_padded(offset, _RAR4_HEADER.size)
    crc, block_type, flags, size, data_size, high_size = _RAR4_HEADER.unpack(header)
    if (
        size < _MIN_RAR4_HEADER_BYTES
        or zlib.crc32(source.read_at(offset + 2, size - 2)) & 0xFFFF != crc
    ):
        return None
    if block_type == _RAR4_FILE and flags & _RAR4_IS_LARGE:
        data_size += high_size << 32
    is_encrypted = block_type == _RAR4_MAIN and bool(flags & _RAR4_HAS_ENCRYPTED_HEADERS)
    end = offset + size + (data_size if flags & _RAR4_HAS_DATA else 0)
    return end, block_type == _RAR4_END, is_encrypted


def _read_rar5_block(source: CarvingSource, offset: int) -> _RarBlock | None:
    position = checked_start = offset + 4

    def read_variable_integer() -> int:
        nonlocal position
        value = 0
        for index, byte in enumerate(source.read_at(position, _MAX_RAR5_INTEGER_BYTES)):
            value, position = value | (byte & 0x7F) << 7 * index, position + 1
            if byte < 0x80:
                break
        return value

    size = read_variable_integer()
    end, crc = position + size, source.read_integer(offset, 4, is_little_endian=True)
    if not 0 < size <= _MAX_RAR5_HEADER_BYTES:
        return None
    if zlib.crc32(source.read_at(checked_start, end - checked_start)) != crc:
        return None
    block_type, flags = read_variable_integer(), read_variable_integer()
    if flags & _RAR5_HAS_EXTRA:
        read_variable_integer()
    end += read_variable_integer() if flags & _RAR5_HAS_DATA else 0
    return end, block_type == _RAR5_END, block_type == _RAR5_ENCRYPTION


def parse_rar(source: CarvingSource, start: int) -> CarvedItem | None:
    is_rar5 = source.read_at(start, len(_RAR5_MAGIC)) == _RAR5_MAGIC
    read_block = _read_rar5_block if is_rar5 else _read_rar4_block
    offset, last_header = start + len(_RAR5_MAGIC if is_rar5 else _RAR4_MAGIC), None
    while block := read_block(source, offset):
        last_header, (offset, is_last, is_encrypted) = offset, block
        if is_last:
            return create_archive(source, start, offset, "rar", None)
        if is_encrypted:
            return create_archive(source, start, offset + _MAX_LOST_BYTES, "rar", offset)
    return (
        None if last_header is None else create_archive(source, start, offset, "rar", last_header)
    )


TAR_MAGIC_OFFSET = 257
_TAR_SIZE_FIELD, _TAR_BINARY_SIZE_FLAG, _TAR_END = slice(124, 136), 0x80, bytes(2 * SECTOR_BYTES)
_OCTAL_NUMBER = re.compile(rb" *([0-7]*)")


def parse_tar(source: CarvingSource, start: int) -> CarvedItem | None:
    offset = last_header = start
    has_checksum = TAR_SIGNATURE.check_header
    while has_checksum and has_checksum(header := source.read_at(offset, SECTOR_BYTES)):
        field = header[_TAR_SIZE_FIELD]
        digits = _OCTAL_NUMBER.findall(field)[0] or b"0"
        size = int.from_bytes(field[1:]) if field[0] & _TAR_BINARY_SIZE_FLAG else int(digits, 8)
        last_header, offset = offset, offset + SECTOR_BYTES + size + -size % SECTOR_BYTES
    if offset == start:
        return None
    if source.read_at(offset, len(_TAR_END)) == _TAR_END:
        return create_archive(source, start, offset + len(_TAR_END), "tar", None)
    return create_archive(source, start, offset, "tar", last_header + SECTOR_BYTES)
