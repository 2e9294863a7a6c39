"""Reads tar archives, reporting the corruption that `tarfile` silently ignores."""

import re
import tarfile
from collections.abc import Iterator
from typing import BinaryIO, cast

from sensiscan.evidence.container_types import (
    CHANGED_REASON,
    DEVICE_PROBLEM,
    LINK_PROBLEM,
    TRUNCATED_REASON,
    ByteRange,
    ContainerEntry,
    ContainerError,
    ContainerInput,
    ContainerLimitError,
    RemainderOrigin,
    describe_corruption,
)
from sensiscan.evidence.containers.block_source import DecompressedSource
from sensiscan.evidence.containers.remainders import build_remainder_entry
from sensiscan.evidence.containers.sources import SourceSlice
from sensiscan.evidence.containers.streams import FileObjectSource, SourceFile
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.intervals import merge_intervals
from sensiscan.reasons import ReasonCode

_BLOCK_BYTES = tarfile.BLOCKSIZE
_MAX_HEADER_BYTES = 1 << 26
_MAX_PLAIN_HEADER_BYTES = 1 << 14
"""Larger extended headers hold more than names and attributes, so they are carved."""
_CHECKSUM_FIELD = re.compile(rb".{148} *[0-7]+[ \0]", re.DOTALL)
_MAX_MTIME_SECONDS = 2**37
_ZERO_SCAN_BYTES = 1 << 16
_PARSE_ERRORS = (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError)


class _TarHeaderFile(SourceFile):
    refused_bytes = 0

    def _read_range(self, offset: int, length: int) -> bytes:
        if length > _MAX_HEADER_BYTES:
            self.refused_bytes = length
            raise ValueError(f"a header of {length} bytes exceeds {_MAX_HEADER_BYTES}")
        return super()._read_range(offset, length)


class _SparseMemberSource(FileObjectSource):
    def read_at(self, offset: int, length: int) -> bytes:
        try:
            return super().read_at(offset, length)
        except _PARSE_ERRORS as error:
            reason = describe_corruption(f"a corrupt sparse member ({error})")
            raise ContainerError(reason) from error


class TarArchive:
    def __init__(self, file: ContainerInput) -> None:
        self._source = file.source

    def list_entries(self) -> Iterator[ContainerEntry]:
        offset = member_end = corrupt_bytes = unparsed_bytes = 0
        has_end_marker = False
        extents: list[ByteRange] = []
        while block := self._source.read_at(offset, _BLOCK_BYTES):
            if not block.strip(b"\0"):
                # Continue past the end marker: archives can be concatenated or partly zeroed.
                data = self._source.read_at(offset, _ZERO_SCAN_BYTES)
                zero_count = len(data) - len(data.lstrip(b"\0"))
                offset += max(1, zero_count // _BLOCK_BYTES) * _BLOCK_BYTES
                has_end_marker = True
            elif _CHECKSUM_FIELD.match(block) and (header := self._parse_header(offset)):
                archive, info = header
                if not info.isdir():
                    yield from self._yield_within_budget(_build_entry(offset, info), archive.offset)
                if unparsed_bytes:
                    extents.append((member_end, offset))
                if info.offset_data - offset > _MAX_PLAIN_HEADER_BYTES and not info.issparse():
                    extents.append((offset, info.offset_data))
                corrupt_bytes += unparsed_bytes
                offset = member_end = archive.offset
                unparsed_bytes, has_end_marker = 0, False
            else:
                offset += _BLOCK_BYTES
                # Data after the last member is not corruption if the end marker precedes it.
                if has_end_marker:
                    unparsed_bytes += len(block)
                else:
                    corrupt_bytes += len(block)
                    extents[-1:] = merge_intervals([*extents[-1:], (member_end, offset)])
        if unparsed_bytes:
            extents.append((member_end, offset))
        yield build_remainder_entry(RemainderOrigin.UNLISTED, extents)
        if corrupt_bytes:
            message = f"a corrupt tar: {corrupt_bytes:,} bytes belong to no readable member"
            raise ContainerError(describe_corruption(message))
        if not has_end_marker:
            raise ContainerError(TRUNCATED_REASON)

    def open(self, key: str) -> RandomAccessSource:
        header_offset, data_offset, size = map(int, key.split(":"))
        if data_offset:
            return SourceSlice(self._source, data_offset, size)
        if not (header := self._parse_header(header_offset)):
            raise ContainerError(CHANGED_REASON)
        archive, info = header
        archive.fileobj = SourceFile(self._source)
        return _SparseMemberSource(cast("BinaryIO", archive.extractfile(info)), size)

    def _yield_within_budget(self, entry: ContainerEntry, end: int) -> Iterator[ContainerEntry]:
        """Skipping a compressed member decompresses it, so a huge one ends the listing."""
        try:
            # A sparse member is small in the stream, and is refused on its own.
            self._check_budget(end, entry.size if entry.size <= end else 0)
        except ContainerLimitError as error:
            yield entry._replace(problem=error.problem)
            raise
        yield entry

    def _check_budget(self, end_offset: int, member_bytes: int = 0) -> None:
        if isinstance(self._source, DecompressedSource):
            self._source.check_budget(end_offset, member_bytes)

    def _parse_header(self, offset: int) -> tuple[tarfile.TarFile, tarfile.TarInfo] | None:
        # One TarFile per member: a shared one keeps all headers and stops at the first bad one.
        file = _TarHeaderFile(self._source)
        file.seek(offset)
        try:
            archive = tarfile.TarFile(fileobj=file, encoding="utf-8")
            info = archive.next()
        except _PARSE_ERRORS:
            self._check_budget(offset + file.refused_bytes)
            return None
        return (archive, info) if info and info.size >= 0 and archive.offset > offset else None


def _build_entry(header_offset: int, info: tarfile.TarInfo) -> ContainerEntry:
    problem = None
    if info.issym():
        problem = LINK_PROBLEM
    elif info.islnk():
        reason = ReasonCode.LINK.describe(f"a hard link to {info.linkname} in the same archive")
        problem = LINK_PROBLEM._replace(reason=reason)
    elif info.isdev():
        problem = DEVICE_PROBLEM
    # A sparse member is not contiguous; data offset 0 makes `open` parse its header again.
    key = f"{header_offset}:{0 if info.issparse() else info.offset_data}:{info.size}"
    name = info.name.removeprefix("./").lstrip("/") or "unnamed"
    mtime = float(info.mtime) if abs(info.mtime) < _MAX_MTIME_SECONDS else None
    return ContainerEntry(key, name, info.size, mtime, problem=problem)
