"""Walks the live files of a file system that a libyal library has opened."""

import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from sensiscan.evidence.container_types import (
    DEVICE_PROBLEM,
    LINK_PROBLEM,
    TRUNCATED_REASON,
    ContainerEntry,
    ContainerError,
    ContainerProblem,
    RemainderOrigin,
)
from sensiscan.evidence.containers.remainders import build_remainder_entry
from sensiscan.evidence.disk_images.libyal import LibyalSession
from sensiscan.evidence.disk_images.partitions import get_disk_offset
from sensiscan.evidence.file_metadata import FileMetadata
from sensiscan.evidence.filesystems.extents import ExtentTable
from sensiscan.formats.container_signatures import SECTOR_BYTES, RandomAccessSource
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status

_NANOSECONDS_PER_SECOND = 10**9
_EXTENT_IS_SPARSE = 1
_MAX_OFFSET = 1 << 62


class LibyalWalker:
    """The key of an entry is its key prefix, a sequence number, ":" and its inode."""

    def __init__(
        self,
        session: LibyalSession,
        volume: RandomAccessSource,
        get_inode: Callable[[Any], int],
        convert_offset: Callable[[int], int] = int,
    ) -> None:
        """`convert_offset` maps the offset that the library gives an extent to one in `volume`."""
        self._session, self._volume = session, volume
        self._get_inode, self._convert_offset = get_inode, convert_offset
        self._translate_errors = partial(session.relay.translate_errors, session.read_reason)
        self._entry_numbers = count()
        self._byte_extents = ExtentTable()

    def list_tree(
        self, root: Any, open_inode: Callable[[int], Any], path_prefix: str, key_prefix: str
    ) -> Iterator[ContainerEntry]:
        root_inode = self._get_inode(root)
        pending_directories, visited_inodes = [(root_inode, path_prefix)], {root_inode}
        while pending_directories:
            inode, prefix = pending_directories.pop()
            for file in self._iter_children(open_inode, inode):
                key = f"{key_prefix}{next(self._entry_numbers)}"
                try:
                    if isinstance(file, ContainerError):
                        raise file
                    with self._translate_errors():
                        inode = self._get_inode(file)
                        path = prefix + (_read_name(file) or f"inode {inode}")
                        is_directory = stat.S_ISDIR(file.file_mode)
                        entry = None if is_directory else self._build_entry(file, key, path)
                except ContainerError as error:
                    message = f"some or all of the directory could not be listed: {error}"
                    reason = ReasonCode.DIRECTORY_UNLISTED.describe(message)
                    problem = ContainerProblem(Status.UNREADABLE, reason)
                    entry = ContainerEntry(key, prefix.removesuffix("/") or ".", problem=problem)
                if entry:
                    yield entry
                elif inode not in visited_inodes:
                    visited_inodes.add(inode)
                    pending_directories.append((inode, path + "/"))

    def finish_listing(self, declared_bytes: int) -> Iterator[ContainerEntry]:
        """Yield the free space. Raise if the volume has fewer than `declared_bytes`."""
        gaps = self._byte_extents.find_gaps(1, self._volume.size)
        yield build_remainder_entry(RemainderOrigin.FREE_SPACE, gaps)
        if declared_bytes > self._volume.size:
            raise ContainerError(TRUNCATED_REASON)
        if error := self._session.relay.first_error:
            raise error.add_context("files may be missing from the listing")

    def _iter_children(self, open_inode: Callable[[int], Any], inode: int) -> Iterator[Any]:
        """Yield the directory's file entries, then the first error if any was unreadable."""
        first_error, child_count = None, 0
        try:
            with self._translate_errors():
                if (directory := open_inode(inode)) is None:
                    raise OSError(f"inode {inode} does not exist")
                child_count = directory.get_number_of_sub_file_entries()
        except ContainerError as error:
            first_error = error
        for index in range(child_count):
            try:
                with self._translate_errors():
                    file = directory.get_sub_file_entry(index)
            except ContainerError as error:
                first_error = first_error or error
            else:
                yield file
        if first_error:
            yield first_error

    def _build_entry(self, file: Any, key: str, path: str) -> ContainerEntry:
        inode = self._get_inode(file)
        if not stat.S_ISREG(file.file_mode):
            problem = LINK_PROBLEM if stat.S_ISLNK(file.file_mode) else DEVICE_PROBLEM
            return ContainerEntry(key, path, problem=problem)
        size, extents = file.size, []
        # Without its extents, the file is still read, and its blocks are carved as well.
        with suppress(ContainerError), self._translate_errors():
            remaining_bytes = size
            for index in range(file.get_number_of_extents() if size else 0):
                offset, length, flags = file.get_extent(index)
                start, length = self._convert_offset(offset), min(length, remaining_bytes)
                remaining_bytes -= length
                if not flags & _EXTENT_IS_SPARSE and 0 < start < start + length < _MAX_OFFSET:
                    extents.append((start, start + length))
        self._byte_extents.add_extents(0, extents)
        disk_offset = get_disk_offset(self._volume)
        metadata = FileMetadata(
            created=_convert_time(file.get_creation_time_as_integer()),
            accessed=_convert_time(file.get_access_time_as_integer()),
            inode=inode,
            first_sector=(disk_offset + extents[0][0]) // SECTOR_BYTES if extents else None,
        )
        mtime = _convert_time(file.get_modification_time_as_integer())
        return ContainerEntry(f"{key}:{inode}", path, size, mtime, metadata=metadata)


def _read_name(file: Any) -> str | None:
    """The libraries cannot return a name that is not UTF-8."""
    with suppress(OSError, UnicodeError):
        return str(file.name or "")
    return None


def _convert_time(nanoseconds: int | None) -> float | None:
    return nanoseconds / _NANOSECONDS_PER_SECOND if nanoseconds else None
