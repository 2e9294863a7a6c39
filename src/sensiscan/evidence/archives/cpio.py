"""Reads cpio archives (binary, odc, newc and crc) through libarchive. Members are read in place."""

import os
from collections.abc import Iterator
from typing import Any

from sensiscan.evidence.archives.libarchive_reader import open_libarchive
from sensiscan.evidence.archives.members import normalize_name
from sensiscan.evidence.container_types import (
    DEVICE_PROBLEM,
    LINK_PROBLEM,
    ByteRange,
    ContainerEntry,
    ContainerError,
    ContainerInput,
    RemainderOrigin,
)
from sensiscan.evidence.containers.remainders import build_remainder_entry, find_gaps
from sensiscan.evidence.containers.sources import SourceSlice
from sensiscan.formats.archive_signatures import has_cpio_header
from sensiscan.formats.container_signatures import CONTAINER_HEADER_BYTES, RandomAccessSource

_MAX_HEADER_BYTES = 128
"""The longest header with its padding, without the name."""
_MAX_PADDING_BYTES = 1 << 16


class CpioArchive:
    def __init__(self, file: ContainerInput) -> None:
        self._source = file.source

    def list_entries(self) -> Iterator[ContainerEntry]:
        consumed: list[ByteRange] = []
        failure = None
        try:
            start: int | None = 0
            while start is not None:
                with open_libarchive(self._source, "cpio", start) as archive:
                    for info in archive:
                        offset, name = start + archive.bytes_read, os.fsdecode(info.pathname or "")
                        size = 0 if info.issym else info.size or 0
                        header_start = max(0, offset - _MAX_HEADER_BYTES - len(name))
                        consumed.append((header_start, offset + size))
                        if size or not info.isdir:
                            yield _build_entry(offset, name, size, info)
                    start = self._find_next_archive(start + archive.bytes_read)
        except ContainerError as error:
            if not consumed:
                raise
            failure = error
        gaps = find_gaps(consumed, self._source.size)
        yield build_remainder_entry(RemainderOrigin.UNLISTED, gaps)
        if failure:
            raise failure

    def open(self, key: str) -> RandomAccessSource:
        return SourceSlice(self._source, *map(int, key.split(":")))

    def _find_next_archive(self, offset: int) -> int | None:
        """Archives can be concatenated, as in an initramfs."""
        padding = self._source.read_at(offset, _MAX_PADDING_BYTES)
        offset += len(padding) - len(padding.lstrip(b"\0"))
        header = self._source.read_at(offset, CONTAINER_HEADER_BYTES)
        return offset if has_cpio_header(header) else None


def _build_entry(offset: int, name: str, size: int, info: Any) -> ContainerEntry:
    problem = None
    if not size and (info.issym or info.islnk):
        problem = LINK_PROBLEM
    elif not size and not info.isreg:
        problem = DEVICE_PROBLEM
    key = f"{offset}:{size}"
    return ContainerEntry(key, normalize_name(name), size, info.mtime, problem=problem)
