"""Reads RAR archives. Stored members are read in place, and libarchive decompresses the others."""

import calendar
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate

import rarfile

from sensiscan.evidence.archives import members
from sensiscan.evidence.archives.chunk_decoder import spool_chunks
from sensiscan.evidence.archives.libarchive_reader import open_libarchive
from sensiscan.evidence.archives.rar_headers import MISSING_VOLUME_REASON, RarIndex, RarMember
from sensiscan.evidence.container_types import (
    LINK_PROBLEM,
    TRUNCATED_REASON,
    ContainerEntry,
    ContainerError,
    ContainerInput,
    ContainerProblem,
    RemainderOrigin,
)
from sensiscan.evidence.containers.block_source import BLOCK_BYTES
from sensiscan.evidence.containers.remainders import build_remainder_entry, find_gaps
from sensiscan.evidence.containers.sources import ExtentSource
from sensiscan.evidence.containers.volumes import VolumeSet
from sensiscan.evidence.registry import describe_encryption
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.types import Status

_MIN_SUPPORTED_VERSION = 29


class RarArchive:
    def __init__(self, file: ContainerInput) -> None:
        self._source, self._budget = file.source, file.monitor
        self._monitor = members.create_unbudgeted_monitor(file.monitor)
        volumes = file.source.volumes if isinstance(file.source, VolumeSet) else [file.source]
        self._index = RarIndex(volumes)
        if self._index.failure and not self._index.members:
            raise ContainerError(self._index.failure)
        self._is_solid = self._index.is_solid and self._index.is_rar5
        self._solid_offsets = list(accumulate(map(_get_size, self._index.members), initial=0))

    def list_entries(self) -> Iterator[ContainerEntry]:
        yield from members.raise_for_unopened(self._read_entries())

    def open(self, key: str) -> RandomAccessSource:
        index = int(key)
        member = self._index.members[index]
        content: RandomAccessSource
        if _is_stored(member):
            content, start = ExtentSource(self._source, member.data_extents), 0
        elif self._is_solid:
            content, start = self._solid_content, self._solid_offsets[index]
        else:
            content, start = self._decompress_members([member]), 0
        crc = member.info.CRC if member.has_end else None
        return members.slice_member(content, start, _get_size(member), crc)

    @cached_property
    def _solid_content(self) -> RandomAccessSource:
        return self._decompress_members(self._index.members)

    def _decompress_members(self, run: Sequence[RarMember]) -> RandomAccessSource:
        """libarchive is given an archive that starts with the first member of `run`."""
        start, end = run[0].header_offset, run[-1].data_extents[-1][1]
        # It takes a service block between two parts of a member for the second part.
        service_extents = self._index.service_extents
        first, last = (bisect_left(service_extents, (offset, 0)) for offset in (start, end))
        omitted = [(0, start), *service_extents[first:last]]
        extents = [run[0].volume_header, *find_gaps(omitted, self._source.size)]
        decode = partial(_decode_members, run, "rar5" if self._index.is_rar5 else "rar")
        return spool_chunks(ExtentSource(self._source, extents), decode, self._monitor)

    def _read_entries(self) -> Iterator[ContainerEntry]:
        if self._is_solid:
            # Reaching a member unpacks all that precede it.
            members.require_budget(self._budget, self._solid_offsets[-1])
        for index, member in enumerate(self._index.members):
            if member.info.is_dir() and not member.info.file_size:
                continue
            caveat = None if member.has_end else MISSING_VOLUME_REASON
            if member.data_extents[-1][1] > self._source.size:
                caveat = TRUNCATED_REASON
            yield ContainerEntry(
                *(str(index), members.normalize_name(member.info.filename), _get_size(member)),
                mtime=_get_mtime(member),
                problem=self._find_problem(member),
                caveat=caveat,
            )
        gaps = find_gaps(self._index.consumed, self._source.size)
        yield build_remainder_entry(RemainderOrigin.UNLISTED, gaps)
        if self._index.failure:
            raise ContainerError(self._index.failure)

    def _find_problem(self, member: RarMember) -> ContainerProblem | None:
        info = member.info
        if _is_link(member):
            return LINK_PROBLEM
        if info.needs_password():
            return ContainerProblem(Status.UNREADABLE, describe_encryption("RAR"))
        if not member.has_start:
            return ContainerProblem(Status.UNREADABLE, MISSING_VOLUME_REASON)
        if _is_stored(member) or self._index.is_rar5:
            return None
        if info.extract_version < _MIN_SUPPORTED_VERSION:
            return members.build_method_problem("RAR 2 or older")
        if info.flags & rarfile.RAR_FILE_SOLID:
            return members.build_method_problem("the solid mode of RAR 3 or 4")
        return None


def _decode_members(
    run: Sequence[RarMember], format_name: str, data: RandomAccessSource
) -> Iterator[bytes]:
    """Yield the concatenated content of `run`."""
    with open_libarchive(data, format_name) as archive:
        for member, entry in zip(run, archive, strict=False):
            remaining_bytes = _get_size(member)
            for block in entry.get_blocks(BLOCK_BYTES) if remaining_bytes else ():
                yield block[:remaining_bytes]
                remaining_bytes = max(0, remaining_bytes - len(block))
            if remaining_bytes:
                raise ContainerError(TRUNCATED_REASON)


def _is_stored(member: RarMember) -> bool:
    return bool(member.info.compress_type == rarfile.RAR_M0)


def _is_link(member: RarMember) -> bool:
    info = member.info
    is_symlink = info.is_symlink() and info.file_size <= members.MAX_LINK_TARGET_BYTES
    return bool(is_symlink or (info.file_redir and not info.add_size))


def _get_size(member: RarMember) -> int:
    return 0 if _is_link(member) else int(member.info.file_size or 0)


def _get_mtime(member: RarMember) -> float | None:
    """RAR 5 records UTC, and earlier versions a wall clock."""
    mtime = member.info.mtime
    return calendar.timegm(mtime.utctimetuple()) if mtime else None
