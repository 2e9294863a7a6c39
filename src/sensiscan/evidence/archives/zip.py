"""Reads zip archives. Field names follow PKWARE's APPNOTE.TXT.

`zipfile` is unsuitable: it loads the whole central directory, recovers nothing from a truncated
archive, and decompresses a member from its start on each backward seek.
"""

import struct
from array import array
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from sensiscan.evidence.archives.members import create_unbudgeted_monitor, raise_for_unopened
from sensiscan.evidence.archives.zip_methods import STORED, decompress_member, find_method_problem
from sensiscan.evidence.archives.zip_records import (
    CENTRAL_HEADER,
    CENTRAL_MAGIC,
    FLAG_ENCRYPTED,
    LOCAL_HEADER,
    LOCAL_MAGIC,
    ZipRecord,
    build_zip_entry,
    resolve_zip64,
)
from sensiscan.evidence.archives.zip_recovery import (
    MAX_DESCRIPTOR_BYTES,
    find_magic,
    scan_local_headers,
)
from sensiscan.evidence.container_types import (
    TRUNCATED_REASON,
    ByteRange,
    ContainerEntry,
    ContainerError,
    ContainerInput,
    RemainderOrigin,
    describe_corruption,
)
from sensiscan.evidence.containers.remainders import build_remainder_entry, find_gaps
from sensiscan.evidence.containers.sources import SourceSlice, read_exactly
from sensiscan.evidence.containers.streams import ChecksummedSource
from sensiscan.evidence.containers.volumes import VolumeSet
from sensiscan.evidence.registry import AFF4_REASON
from sensiscan.formats.container_signatures import (
    MAX_ZIP_TRAILER_BYTES,
    ZIP_END_MAGIC,
    RandomAccessSource,
)
from sensiscan.passwords import get_passwords
from sensiscan.reasons import ReasonCode

if TYPE_CHECKING:
    from sensiscan.evidence.archives.zip_encryption import ZipDecryptor

_ZIP64_END_MAGIC = b"PK\6\6"
_MAX_CENTRAL_RECORD_BYTES = CENTRAL_HEADER.size + 3 * 0xFFFF  # name, extra field and comment
_END_RECORD = struct.Struct("<4x2H4x2I2x")
_ZIP64_END_RECORD = struct.Struct("<4s12x2I16x2Q")
_ZIP64_LOCATOR_BYTES = 20
_AFF4_MEMBER_NAMES = ("container.description", "information.turtle")
_DIRECTORY_BUFFER_BYTES = 1 << 22
_MAX_OVERHEAD_BYTES = 128
"""A smaller gap between two members is a local extra field and a descriptor."""
_MIN_HIDDEN_BYTES = 4096
"""A member whose compressed size exceeds its size by this much is decompressed to find its end."""
_INVALID_RECORD_REASON = describe_corruption("its central directory has an invalid record")


class _CentralDirectory(NamedTuple):
    start: int
    end: int
    prefix_bytes: int
    """Added to each offset that it declares. Negative if a prefix that they count is absent."""
    archive_end: int


class ZipArchive:
    def __init__(self, file: ContainerInput) -> None:
        self._source = file.source
        self._monitor = create_unbudgeted_monitor(file.monitor)
        volumes = file.source.volumes if isinstance(file.source, VolumeSet) else []
        self._volume_starts = list(accumulate((volume.size for volume in volumes[:-1]), initial=0))

    def list_entries(self) -> Iterator[ContainerEntry]:
        is_aff4 = False
        for entry in raise_for_unopened(map(self._try_passwords, self._read_entries())):
            is_aff4 = is_aff4 or entry.name in _AFF4_MEMBER_NAMES
            yield entry
        if is_aff4:
            raise ContainerError(AFF4_REASON)

    def open(self, key: str) -> RandomAccessSource:
        offset, method, compressed_size, size, crc = map(int, key.split(":"))
        header = read_exactly(self._source, offset, LOCAL_HEADER.size)
        if not header.startswith(LOCAL_MAGIC):
            raise ContainerError(describe_corruption(f"the zip has no header at byte {offset:,}"))
        flags, _, time, date, *_, name_length, extra_length = LOCAL_HEADER.unpack(header)
        extra_offset = offset + len(header) + name_length
        data = SourceSlice(self._source, extra_offset + extra_length, compressed_size)
        if not flags & FLAG_ENCRYPTED:
            return ChecksummedSource(decompress_member(self._monitor, data, method), size, crc)
        extra = self._source.read_at(extra_offset, extra_length)
        record = ZipRecord(offset, flags, method, time, date, crc, data.size, size, b"", extra)
        return self._decryptor.open_member(record, data)

    @cached_property
    def _decryptor(self) -> "ZipDecryptor":
        from sensiscan.evidence.archives.zip_encryption import ZipDecryptor

        return ZipDecryptor(partial(decompress_member, self._monitor), self._monitor.heartbeat)

    def _try_passwords(self, entry: ContainerEntry) -> ContainerEntry:
        if entry.problem and ReasonCode.ENCRYPTED in entry.problem.reason.codes and get_passwords():
            try:
                self.open(entry.key)
            except ContainerError as error:
                return entry._replace(problem=error.problem)
            return entry._replace(problem=None)
        return entry

    def _measure_size(self, offset: int, compressed_size: int, method: int) -> int:
        data = SourceSlice(self._source, offset, compressed_size)
        if find_method_problem(method):
            return data.size
        return decompress_member(self._monitor, data, method).size

    def _measure_used_bytes(self, record: ZipRecord) -> int:
        """A member can declare more data than its content needs."""
        excess_bytes = record.compressed_size - record.size
        if excess_bytes <= 0 or record.flags & FLAG_ENCRYPTED:
            return record.compressed_size
        if record.method == STORED:
            return record.size
        if excess_bytes < _MIN_HIDDEN_BYTES or find_method_problem(record.method):
            return record.compressed_size
        header = self._source.read_at(record.offset, LOCAL_HEADER.size)
        *_, name_length, extra_length = LOCAL_HEADER.unpack(header.ljust(LOCAL_HEADER.size, b"\0"))
        start = record.offset + LOCAL_HEADER.size + name_length + extra_length
        data = SourceSlice(self._source, start, record.compressed_size)
        content = decompress_member(self._monitor, data, record.method)
        content.read_at(record.size, 1)  # Reaching the end of the stream sets `input_end`.
        return getattr(content, "input_end", None) or record.compressed_size

    def _get_volume_start(self, disk_number: int) -> int:
        if disk_number >= len(self._volume_starts):
            message = "it is the last of several volumes, and the others (.z01, .z02) are missing"
            raise ContainerError(ReasonCode.SEGMENT_MISSING.describe(message))
        return self._volume_starts[disk_number]

    def _read_entries(self) -> Iterator[ContainerEntry]:
        offsets, lengths = array("Q"), array("Q")
        try:
            directory = self._locate_central_directory()
            total_compressed_size = 0
            for record in self._read_central_directory(*directory[:3]):
                total_compressed_size += record.compressed_size
                if total_compressed_size > directory.start:
                    raise ContainerError(describe_corruption("its members overlap"))
                offsets.append(record.offset)
                used_bytes = self._measure_used_bytes(record)
                lengths.append(LOCAL_HEADER.size + len(record.name) + used_bytes)
                if entry := build_zip_entry(record):
                    yield entry
        except ContainerError as error:
            yield from self._recover_members(offsets, lengths)
            suffix = ". Members were recovered from their local headers; some may be lost"
            raise error.add_context("a corrupt zip", suffix) from error
        offsets.append(directory.start)
        lengths.append(directory.archive_end - directory.start)
        yield from self._list_omitted_members(offsets, lengths)

    def _recover_members(
        self, offsets: "array[int]", lengths: "array[int]"
    ) -> Iterator[ContainerEntry]:
        """Yield the members that are not at `offsets`, then the remainder."""
        listed_offsets = set(offsets)
        consumed = [(start, start + n) for start, n in zip(offsets, lengths, strict=True)]
        for record, end in scan_local_headers(self._source, 0, self._measure_size):
            consumed.append((record.offset, end + MAX_DESCRIPTOR_BYTES))
            caveat = TRUNCATED_REASON if end > self._source.size else None
            if record.offset not in listed_offsets and (entry := build_zip_entry(record, caveat)):
                yield entry
        gaps = find_gaps(consumed, self._source.size)
        yield build_remainder_entry(RemainderOrigin.UNLISTED, gaps)

    def _list_omitted_members(
        self, offsets: "array[int]", lengths: "array[int]"
    ) -> Iterator[ContainerEntry]:
        """Yield the members that the central directory omits, then the remainder."""
        extents: list[ByteRange] = []
        for start, end in self._find_large_gaps(offsets, lengths):
            window = SourceSlice(self._source, 0, end)
            consumed = [(0, start)]
            for record, member_end in scan_local_headers(window, start, self._measure_size):
                if member_end <= end:
                    consumed.append((record.offset, member_end))
                    if entry := build_zip_entry(record):
                        yield entry
            gaps = find_gaps(consumed, end)
            extents += (gap for gap in gaps if gap[1] - gap[0] > _MAX_OVERHEAD_BYTES)
        yield build_remainder_entry(RemainderOrigin.UNLISTED, extents)

    def _find_large_gaps(self, offsets: "array[int]", lengths: "array[int]") -> Iterator[ByteRange]:
        """`lengths` omit the local extra fields, which are read only before a large gap."""
        offsets.append(self._source.size)
        lengths.append(0)
        position, previous_offset = 0, None
        for index in sorted(range(len(offsets)), key=offsets.__getitem__):
            offset = offsets[index]
            if offset - position > _MAX_OVERHEAD_BYTES and previous_offset is not None:
                header = self._source.read_at(previous_offset, LOCAL_HEADER.size)
                if len(header) == LOCAL_HEADER.size and header.startswith(LOCAL_MAGIC):
                    *_, name_length, extra_length = LOCAL_HEADER.unpack(header)
                    extra_start = previous_offset + len(header) + name_length
                    if extra_length > _MAX_OVERHEAD_BYTES:
                        yield extra_start, min(extra_start + extra_length, offset)
                    position += extra_length
            if offset - position > _MAX_OVERHEAD_BYTES:
                yield position, offset
            if offset + lengths[index] > position:
                position, previous_offset = offset + lengths[index], offset

    def _locate_central_directory(self) -> _CentralDirectory:
        trailer_offset = max(0, self._source.size - MAX_ZIP_TRAILER_BYTES)
        trailer = self._source.read_at(trailer_offset, MAX_ZIP_TRAILER_BYTES)
        search_end = max(0, len(trailer) - _END_RECORD.size + len(ZIP_END_MAGIC))
        try:
            if (position := trailer.rfind(ZIP_END_MAGIC, 0, search_end)) < 0:
                message = "it has no central directory, so it is truncated or a segment is missing"
                raise ContainerError(ReasonCode.TRUNCATED.describe(message))
            return self._parse_end_record(trailer_offset + position)
        except ContainerError:
            # Data that is appended to the archive can hide its end record.
            if (offset := self._find_first_end_record()) is None:
                raise
            return self._parse_end_record(offset)

    def _find_first_end_record(self) -> int | None:
        """Return the offset of the end record whose directory follows the local headers."""
        for _, end in scan_local_headers(self._source, 0, lambda *_: 0):
            if CENTRAL_MAGIC in self._source.read_at(end, MAX_DESCRIPTOR_BYTES + 4):
                return find_magic(self._source, ZIP_END_MAGIC, end)
        return None

    def _parse_end_record(self, end: int) -> _CentralDirectory:
        record = read_exactly(self._source, end, _END_RECORD.size)
        last_disk_number, disk_number, size, declared_start = _END_RECORD.unpack(record)
        archive_end = end + len(record)
        if (zip64_end := end - _ZIP64_LOCATOR_BYTES - _ZIP64_END_RECORD.size) >= 0:
            record = read_exactly(self._source, zip64_end, _ZIP64_END_RECORD.size)
            magic, *fields = _ZIP64_END_RECORD.unpack(record)
            if magic == _ZIP64_END_MAGIC:
                end, (last_disk_number, disk_number, size, declared_start) = zip64_end, fields
        declared_start += self._get_volume_start(disk_number)
        self._get_volume_start(last_disk_number)  # Raises if the set is incomplete.
        start = end - size
        prefix_bytes = start - declared_start
        # In a truncated zip, the last central directory may belong to a zip stored inside it.
        if start < 0 or (prefix_bytes > 0 and self._source.read_at(0, 4) == LOCAL_MAGIC):
            raise ContainerError(describe_corruption("its central directory has a wrong offset"))
        directory = _CentralDirectory(start, end, prefix_bytes, archive_end)
        # A zip that was carved from a self-extracting program lacks the prefix.
        if prefix_bytes < 0:
            first = next(self._read_central_directory(start, end, prefix_bytes), None)
            if not first or self._source.read_at(first.offset, 4) != LOCAL_MAGIC:
                raise ContainerError(_INVALID_RECORD_REASON)
        return directory

    def _read_central_directory(
        self, offset: int, end: int, prefix_bytes: int
    ) -> Iterator[ZipRecord]:
        # A large buffer avoids a disk seek between the directory and each member.
        buffer, position = b"", 0
        while offset < end:
            if len(buffer) - position < min(_MAX_CENTRAL_RECORD_BYTES, end - offset):
                length = min(end - offset, _DIRECTORY_BUFFER_BYTES)
                buffer, position = read_exactly(self._source, offset, length), 0
            name_start = position + CENTRAL_HEADER.size
            if name_start > len(buffer) or not buffer.startswith(CENTRAL_MAGIC, position):
                raise ContainerError(_INVALID_RECORD_REASON)
            *fields, name_length, extra_length, comment_length, disk, attributes, header_offset = (
                CENTRAL_HEADER.unpack_from(buffer, position)
            )
            flags, method, time, date, crc, compressed_size, size = fields
            extra_start = name_start + name_length
            name, extra = (
                buffer[name_start:extra_start],
                buffer[extra_start : extra_start + extra_length],
            )
            size, compressed_size, header_offset = resolve_zip64(
                extra, size, compressed_size, header_offset
            )
            header_offset += prefix_bytes
            if len(self._volume_starts) > 1:
                header_offset += self._get_volume_start(disk)
            length = CENTRAL_HEADER.size + name_length + extra_length + comment_length
            offset, position = offset + length, position + length
            if offset > end or not 0 <= header_offset < end:
                raise ContainerError(_INVALID_RECORD_REASON)
            yield ZipRecord(
                header_offset, flags, method, time, date, crc, compressed_size, size, name, extra,
                unix_mode=attributes >> 16,
            )  # fmt: skip
