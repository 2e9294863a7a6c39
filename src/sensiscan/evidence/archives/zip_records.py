"""The records of a zip archive. Field names follow PKWARE's APPNOTE.TXT."""

import stat
import struct
import zlib
from typing import NamedTuple

from sensiscan.evidence.archives.members import MAX_LINK_TARGET_BYTES
from sensiscan.evidence.archives.zip_methods import find_method_problem
from sensiscan.evidence.container_types import (
    LINK_PROBLEM,
    ContainerEntry,
    ContainerProblem,
    decode_name,
)
from sensiscan.evidence.file_metadata import (
    LOCAL_ZONE,
    NO_METADATA,
    FileMetadata,
    parse_dos_time,
    parse_filetime,
)
from sensiscan.evidence.registry import describe_missing_password
from sensiscan.reasons import Reason
from sensiscan.types import Status

LOCAL_MAGIC, CENTRAL_MAGIC = b"PK\3\4", b"PK\1\2"
# Both headers start with the fields of `ZipRecord` from `flags` to `size`.
LOCAL_HEADER = struct.Struct("<6x4H3I2H")
CENTRAL_HEADER = struct.Struct("<8x4H3I4H2x2I")
FLAG_ENCRYPTED, FLAG_HAS_DESCRIPTOR = 1, 8
_ZIP64_MARKER = 0xFFFFFFFF
_EXTRA_HEADER = struct.Struct("<2H")
_EXTRA_ZIP64, _EXTRA_TIMESTAMP = 0x0001, 0x5455
_TIMESTAMP = struct.Struct("<BI")
_TIMESTAMP_HAS_MTIME = 1
_EXTRA_NTFS, _NTFS_TIMES, _NTFS_TIMES_TAG = 0x000A, struct.Struct("<4xH2x3Q"), 1
_EXTRA_UNICODE_PATH, _UNICODE_PATH_PREFIX = 0x7075, struct.Struct("<BI")  # version, name's CRC
_FLAG_UTF8_NAME = 0x800
_LOCAL_METADATA = FileMetadata(time_zone=LOCAL_ZONE)


class ZipRecord(NamedTuple):
    offset: int
    flags: int
    method: int
    dos_time: int
    dos_date: int
    crc: int
    compressed_size: int
    size: int
    name: bytes
    extra: bytes
    unix_mode: int = 0


def build_zip_entry(record: ZipRecord, caveat: Reason | None = None) -> ContainerEntry | None:
    """Return None for a directory."""
    if record.name.endswith((b"/", b"\\")) and not record.size:
        return None
    problem: ContainerProblem | None
    is_link = stat.S_ISLNK(record.unix_mode) and record.size <= MAX_LINK_TARGET_BYTES
    if is_link:
        problem = LINK_PROBLEM
    elif record.flags & FLAG_ENCRYPTED:
        problem = ContainerProblem(Status.UNREADABLE, describe_missing_password("zip"))
    else:
        problem = find_method_problem(record.method)
    key = f"{record.offset}:{record.method}:{record.compressed_size}:{record.size}:{record.crc}"
    name = _decode_member_name(record).lstrip("/") or "unnamed"
    mtime, metadata = _parse_times(record)
    return ContainerEntry(
        key, name, record.size, mtime, problem=problem, caveat=caveat, metadata=metadata
    )


def find_extra_field(extra: bytes, expected_id: int) -> bytes:
    position = 0
    while position + _EXTRA_HEADER.size <= len(extra):
        field_id, length = _EXTRA_HEADER.unpack_from(extra, position)
        position += _EXTRA_HEADER.size + length
        if field_id == expected_id:
            return extra[position - length : position]
    return b""


def resolve_zip64(extra: bytes, *values: int) -> tuple[int, ...]:
    """Replace each `_ZIP64_MARKER` in `values` with the next 64-bit value of the Zip64 field."""
    if _ZIP64_MARKER not in values:
        return values
    field = find_extra_field(extra, _EXTRA_ZIP64)
    wide_values = iter(struct.unpack_from(f"<{len(field) // 8}Q", field))
    return tuple(next(wide_values, value) if value == _ZIP64_MARKER else value for value in values)


def _decode_member_name(record: ZipRecord) -> str:
    field = find_extra_field(record.extra, _EXTRA_UNICODE_PATH)
    # The checksum differs if a tool renamed the member without updating the field.
    prefix = _UNICODE_PATH_PREFIX.pack(1, zlib.crc32(record.name))
    if field.startswith(prefix) and field != prefix:
        return decode_name(field.removeprefix(prefix))
    if record.flags & _FLAG_UTF8_NAME:
        return decode_name(record.name)
    try:
        return record.name.decode()  # macOS and Info-ZIP write UTF-8 without the flag.
    except UnicodeDecodeError:
        return record.name.decode("cp437")


def _parse_times(record: ZipRecord) -> tuple[float | None, FileMetadata]:
    """Return the modification time and the other times. Only extra fields record UTC."""
    if len(field := find_extra_field(record.extra, _EXTRA_NTFS)) >= _NTFS_TIMES.size:
        tag, *ticks = _NTFS_TIMES.unpack_from(field)
        modified, accessed, created = map(parse_filetime, ticks)
        if tag == _NTFS_TIMES_TAG and modified is not None:
            return modified, FileMetadata(created, accessed)
    if len(field := find_extra_field(record.extra, _EXTRA_TIMESTAMP)) >= _TIMESTAMP.size:
        flags, mtime = _TIMESTAMP.unpack_from(field)
        if flags & _TIMESTAMP_HAS_MTIME:
            return int(mtime), NO_METADATA
    return parse_dos_time(record.dos_date, record.dos_time), _LOCAL_METADATA
