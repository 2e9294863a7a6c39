"""Adds to an NTFS volume the versions of files that only its shadow copies hold."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import pyvshadow
from cachetools import LRUCache

from sensiscan.evidence.container_types import (
    CHANGED_REASON,
    Container,
    ContainerEntry,
    ContainerError,
    ContainerInput,
    ContainerProblem,
)
from sensiscan.evidence.disk_images.libyal import LibyalSession, LibyalSource
from sensiscan.evidence.disk_images.partitions import get_disk_offset
from sensiscan.evidence.filesystems.extents import Extent, ExtentTable
from sensiscan.evidence.filesystems.sleuthkit import FileSystem
from sensiscan.formats.container_signatures import SECTOR_BYTES, RandomAccessSource
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status

_HEADER_OFFSET, _CATALOG_OFFSET_FIELD = 0x1E00, slice(48, 56)
_GUID = bytes.fromhex("6b87083876c1484eb7ae04046e6cc752")
_STORE_DIRECTORY, _STORE_SUFFIX = (
    "System Volume Information/",
    "{3808876b-c176-4e48-b7ae-04046e6cc752}",
)
_STORE_BLOCK_BYTES, _BLOCK_HEADER_BYTES = 1 << 14, 128
_BLOCK_LIST_HEADER = re.compile(re.escape(_GUID) + rb"....\x03\0\0\0", re.DOTALL)
_BLOCK_LIST_ENTRY = struct.Struct("<Q24x")  # original offset
_SYSTEM_FILE = re.compile(
    r"\$(?:MFT|MFTMirr|LogFile|Bitmap|Secure:\$SDS|Extend/\$(?:UsnJrnl|Rm).*)"
)
_EXTERNAL_STORE_REASON = ReasonCode.SEGMENT_MISSING.describe("it is stored on another volume")
_KEY_PREFIX = "s"
_MAX_OPEN_COPIES = 4
_COMPARE_BYTES = 1 << 20
_STORE_PROBLEM = ContainerProblem(
    Status.SKIPPED,
    ReasonCode.LATER_SEGMENT.describe("read as part of the volume's shadow copies"),
    is_special=True,
)


class _FileVersion(NamedTuple):
    key: str
    mtime: float | None
    first_sector: int | None


_Versions = dict[tuple[int | None, str, int], list[_FileVersion]]
"""The versions that were listed, by inode, stream name and size."""


def open_ntfs(volume: ContainerInput) -> Container:
    header = volume.source.read_at(_HEADER_OFFSET, SECTOR_BYTES)
    has_catalog = header.startswith(_GUID) and any(header[_CATALOG_OFFSET_FIELD])
    return _ShadowedVolume(volume) if has_catalog else FileSystem(volume)


class _BlockListRecorder:
    """Collects the overwritten clusters from the block lists that libvshadow reads.

    Iterating over the blocks through pyvshadow takes quadratic time.
    """

    def __init__(self, volume: RandomAccessSource, cluster_bytes: int) -> None:
        self._volume, self._cluster_bytes, self.size = volume, cluster_bytes, volume.size
        self.changed_clusters = ExtentTable()

    def read_at(self, offset: int, length: int) -> bytes:
        data = self._volume.read_at(offset, length)
        if len(data) == _STORE_BLOCK_BYTES and _BLOCK_LIST_HEADER.match(data):
            entries = _BLOCK_LIST_ENTRY.iter_unpack(data[_BLOCK_HEADER_BYTES:])
            self.changed_clusters.add_extents(
                0, (self._find_clusters(start) for (start,) in entries)
            )
        return data

    def _find_clusters(self, start: int) -> Extent:
        start = min(start, self.size)
        return start // self._cluster_bytes, -(-(start + _STORE_BLOCK_BYTES) // self._cluster_bytes)


class _ShadowedVolume:
    def __init__(self, volume: ContainerInput) -> None:
        self._volume, self._current = volume, FileSystem(volume)
        self._session = session = LibyalSession("a shadow copy", volume.monitor)
        self._translate_errors = partial(session.relay.translate_errors, session.open_reason)
        self._copies: LRUCache[int, FileSystem] = LRUCache(_MAX_OPEN_COPIES)
        self._recorder = _BlockListRecorder(volume.source, self._current.tsk.info.block_size)
        self._stores: list[Any] = []
        """The oldest first."""
        self._error: ContainerError | None = None
        try:
            handle = session.open_handle(pyvshadow.volume(), self._recorder)
            with self._translate_errors():
                self._stores = list(handle.stores)
        except ContainerError as error:
            self._error = error

    def list_entries(self) -> Iterator[ContainerEntry]:
        versions: _Versions = defaultdict(list)
        free_space, error = None, self._error
        try:
            for entry in self._current.list_entries():
                if entry.remainder:
                    free_space = entry
                elif self._stores and not entry.is_deleted and _is_store(entry.name):
                    yield entry._replace(problem=_STORE_PROBLEM)
                else:
                    if not entry.problem and not entry.caveat:
                        versions[_identify_stream(entry)].append(_describe_version(entry))
                    yield entry
        except ContainerError as current_error:
            error = current_error
        intact_extents: list[tuple[int, int, int]] = []
        for index in reversed(range(len(self._stores))):
            try:
                yield from self._list_copy(index, versions, intact_extents)
            except ContainerError as copy_error:
                error = error or copy_error.add_context(f"shadow copy {index + 1}")
        if free_space and (remainder := free_space.remainder):
            listed_extents = [*remainder.listed_extents, *intact_extents]
            yield free_space._replace(remainder=remainder._replace(listed_extents=listed_extents))
        if error:
            raise error

    def open(self, key: str) -> RandomAccessSource:
        if not key.startswith(_KEY_PREFIX):
            return self._current.open(key)
        index, _, file_key = key.removeprefix(_KEY_PREFIX).partition(":")
        return self._get_copy(int(index)).open(file_key)

    def _list_copy(
        self,
        index: int,
        versions: _Versions,
        intact_extents: list[tuple[int, int, int]],
    ) -> Iterator[ContainerEntry]:
        """Yield the files that are not in `versions`, and add them to it.

        `intact_extents` receives the extents of those that have not been overwritten, and so
        may also lie in the current volume's free space.
        """
        with self._translate_errors():
            self._stores[index].get_number_of_blocks()  # Makes libvshadow read the block list.
        walker = self._get_copy(index).create_walker()
        # A snapshot does not preserve free clusters, and so no deleted file.
        entries = [entry for entry in walker.list_entries(()) if not entry.is_deleted]
        changed_inodes = walker.live_extents.find_overlaps_with(self._recorder.changed_clusters)
        intact_inodes = set()
        for entry in filter(_is_user_data, entries):
            entry = self._relocate_entry(entry, index)
            known, inode = versions[_identify_stream(entry)], entry.metadata.inode
            if not any(self._is_same(entry, other, inode in changed_inodes) for other in known):
                known.append(_describe_version(entry))
                if inode not in changed_inodes:
                    intact_inodes.add(inode)
                yield entry
        extents = walker.live_extents.list_byte_extents(self._current.tsk.info.block_size)
        intact_extents += (extent for extent in extents if extent[2] in intact_inodes)
        if walker.error:
            raise walker.error

    def _relocate_entry(self, entry: ContainerEntry, index: int) -> ContainerEntry:
        first_sector = entry.metadata.first_sector
        if first_sector is not None:
            first_sector += get_disk_offset(self._volume.source) // SECTOR_BYTES
        return entry._replace(
            key=f"{_KEY_PREFIX}{index}:{entry.key}",
            name=f"shadow copy {index + 1}/{entry.name}",
            metadata=entry.metadata._replace(first_sector=first_sector),
        )

    def _is_same(self, entry: ContainerEntry, other: _FileVersion, is_overwritten: bool) -> bool:
        """Compare the bytes, unless both versions map to the same, unchanged clusters."""
        is_in_place = (entry.mtime, entry.metadata.first_sector) == other[1:]
        if is_in_place and other.first_sector is not None and not is_overwritten:
            return True
        with suppress(ContainerError):
            first, second = self.open(entry.key), self.open(other.key)
            return all(
                first.read_at(offset, _COMPARE_BYTES) == second.read_at(offset, _COMPARE_BYTES)
                for offset in range(0, entry.size, _COMPARE_BYTES)
            )
        return False

    def _get_copy(self, index: int) -> FileSystem:
        if index not in self._copies:
            if index >= len(self._stores):
                raise self._error or ContainerError(CHANGED_REASON)
            with self._translate_errors():
                store = self._stores[index]
                if not store.has_in_volume_data():
                    raise ContainerError(_EXTERNAL_STORE_REASON)
                source = LibyalSource(self._session, store, store.volume_size)
            self._copies[index] = FileSystem(self._volume._replace(source=source))
        return self._copies[index]


def _is_store(path: str) -> bool:
    return path.startswith(_STORE_DIRECTORY) and path.endswith(_STORE_SUFFIX)


def _is_user_data(entry: ContainerEntry) -> bool:
    if entry.problem and not entry.size:
        return not entry.problem.is_special
    return entry.size > 0 and not _is_store(entry.name) and not _SYSTEM_FILE.fullmatch(entry.name)


def _identify_stream(entry: ContainerEntry) -> tuple[int | None, str, int]:
    return entry.metadata.inode, entry.name.rpartition("/")[2].partition(":")[2], entry.size


def _describe_version(entry: ContainerEntry) -> _FileVersion:
    return _FileVersion(entry.key, entry.mtime, entry.metadata.first_sector)
