"""Walks the directories of a file system: live files first, then deleted ones."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count, pairwise
from typing import Any, NamedTuple

import pytsk3

from sensiscan.evidence.container_types import (
    DEVICE_PROBLEM,
    LINK_PROBLEM,
    ByteRange,
    ContainerEntry,
    ContainerError,
    ContainerProblem,
    decode_name,
    describe_corruption,
)
from sensiscan.evidence.containers.error_relay import ErrorRelay
from sensiscan.evidence.filesystems.attributes import FileAttribute, parse_attribute
from sensiscan.evidence.filesystems.extents import ExtentTable
from sensiscan.evidence.filesystems.inode_metadata import MetadataReader
from sensiscan.evidence.registry import describe_encryption
from sensiscan.reasons import Reason, ReasonCode
from sensiscan.types import Status

CORRUPT_REASON = describe_corruption("the file system is corrupt here")
_INCOMPLETE_REASON = describe_corruption("the file system does not record all of its extents")
_REUSED_REASON = ReasonCode.DELETED_OVERWRITTEN.describe(
    "deleted, and a live file now uses some of its clusters: not the original content"
)
_LOST_REASON = ReasonCode.DELETED_OVERWRITTEN.describe(
    "deleted, and its content is overwritten or its location is no longer recorded"
)
_SHARED_REASON = ReasonCode.DELETED_UNCERTAIN.describe(
    "deleted, and another deleted file claims some of its clusters: may be overwritten"
)
_FRAGMENTED_REASON = ReasonCode.DELETED_UNCERTAIN.describe(
    "deleted, and clusters in its range are allocated: it is fragmented or overwritten"
)
_WOF_REASON = ReasonCode.UNSUPPORTED_CONTAINER.describe(
    "compressed by Windows (WOF), which sensiscan cannot open: mount the volume"
)

_DATA_ATTRIBUTE_TYPES = (
    pytsk3.TSK_FS_ATTR_TYPE_DEFAULT,
    pytsk3.TSK_FS_ATTR_TYPE_NTFS_DATA,
    pytsk3.TSK_FS_ATTR_TYPE_HFS_DATA,
)
_NTFS_VOLUME_ALIAS_INODES = (7, 8)  # $Boot and $BadClus map the volume itself.
_ORPHAN_DIRECTORY = "$OrphanFiles/"


def has_file_system_type(tsk: Any, type_mask: int) -> bool:
    return bool(int(tsk.info.ftype) & type_mask)


class _PendingDirectory(NamedTuple):
    inode: int
    path: str
    """Ends in "/", or is empty for the root."""
    is_deleted: bool


class DirectoryWalker:
    def __init__(self, tsk: Any, relay: ErrorRelay, metadata_reader: MetadataReader) -> None:
        self._tsk, self._metadata_reader = tsk, metadata_reader
        self._block_bytes: int = tsk.info.block_size
        self._translate_errors = partial(relay.translate_errors, CORRUPT_REASON)
        self._is_fat = has_file_system_type(tsk, pytsk3.TSK_FS_TYPE_FAT_DETECT)
        self._is_ntfs = has_file_system_type(tsk, pytsk3.TSK_FS_TYPE_NTFS_DETECT)
        self._is_ext = has_file_system_type(tsk, pytsk3.TSK_FS_TYPE_EXT_DETECT)
        self._entry_numbers = count()
        self._live_directories = [_PendingDirectory(tsk.info.root_inum, "", False)]
        self._deleted_directories: list[_PendingDirectory] = []
        self._visited_inodes: set[int] = set()
        """Directories and deleted files only."""
        self._named_inodes: set[int] = set()
        """On ext, the inodes that a live directory names."""
        self.live_extents, self.deleted_extents = ExtentTable(), ExtentTable()
        self.slack: list[ByteRange] = []
        """Allocated to live files, but not part of the content of any entry."""
        self.error: ContainerError | None = None
        self._deleted_entries: list[tuple[int, ContainerEntry]] = []

    def list_entries(self, allocated_inodes: Iterable[int]) -> Iterator[ContainerEntry]:
        """Those of `allocated_inodes` that no directory names are listed as orphans."""
        with suppress(ContainerError), self._translate_errors():  # Listing it fails too.
            for attribute in self._tsk.open_meta(self._live_directories[0].inode):
                extents = parse_attribute(attribute, self._block_bytes).extents
                self.live_extents.add_extents(0, extents or ())
        yield from self._list_pending_directories()
        yield from self._list_unnamed([i for i in allocated_inodes if i not in self._named_inodes])
        # Overlaps are known only after every extent has been collected.
        caveats = dict.fromkeys(self.deleted_extents.find_internal_overlaps(), _SHARED_REASON)
        reused_inodes = self.deleted_extents.find_overlaps_with(self.live_extents)
        caveats |= dict.fromkeys(reused_inodes, _REUSED_REASON)
        for inode, entry in self._deleted_entries:
            yield entry._replace(caveat=caveats.get(inode, entry.caveat))

    def _list_pending_directories(self) -> Iterator[ContainerEntry]:
        while directories := self._live_directories or self._deleted_directories:
            directory = directories.pop()
            if directory.inode not in self._visited_inodes:
                self._visited_inodes.add(directory.inode)
                yield from self._list_directory(directory)

    def _list_unnamed(self, inodes: list[int]) -> Iterator[ContainerEntry]:
        """List the outermost directories first, so that their files keep their names."""
        child_inodes: set[int] = set()
        for inode in inodes:
            with suppress(ContainerError), self._translate_errors():
                if int(self._tsk.open_meta(inode).info.meta.type) == pytsk3.TSK_FS_META_TYPE_DIR:
                    names = (file.info.name for file in self._tsk.open_dir(inode=inode))
                    child_inodes.update(n.meta_addr for n in names if n.name not in (b".", b".."))
        for inode in sorted(inodes, key=child_inodes.__contains__):
            if inode not in self._named_inodes:
                path = f"{_ORPHAN_DIRECTORY}inode {inode}"
                try:
                    with self._translate_errors():
                        file = self._tsk.open_meta(inode)
                    yield from self._visit_record(file, path, False, 0)
                except ContainerError as error:
                    yield self._build_empty_entry(path, False, error.problem)
                yield from self._list_pending_directories()

    def _list_directory(self, directory: _PendingDirectory) -> Iterator[ContainerEntry]:
        try:
            with self._translate_errors():
                files = iter(self._tsk.open_dir(inode=directory.inode))
            while True:
                with self._translate_errors():
                    file = next(files, None)
                if file is None:
                    return
                yield from self._visit_name(file, directory)
        except ContainerError as error:
            if not directory.path:
                self.error = error.add_context("its root directory could not be listed")
                return
            path = directory.path.removesuffix("/")
            if directory.is_deleted and directory.path != _ORPHAN_DIRECTORY:
                yield self._build_empty_entry(path, True, caveat=_LOST_REASON)
            else:
                message = f"the directory could not be listed: {error}"
                reason = ReasonCode.DIRECTORY_UNLISTED.describe(message)
                problem = ContainerProblem(Status.UNREADABLE, reason)
                yield self._build_empty_entry(path, directory.is_deleted, problem)

    def _visit_name(self, file: Any, parent: _PendingDirectory) -> Iterator[ContainerEntry]:
        name = file.info.name
        if name.name in (b".", b".."):
            return
        path = parent.path + decode_name(name.name)
        is_deleted = parent.is_deleted or bool(int(name.flags) & pytsk3.TSK_FS_NAME_FLAG_UNALLOC)
        if self._is_ext and not is_deleted:
            self._named_inodes.add(name.meta_addr)
        try:
            with self._translate_errors():
                # pytsk3 omits the metadata of a deleted file whose sequence number has changed.
                record = file if file.info.meta else self._tsk.open_meta(name.meta_addr)
            yield from self._visit_record(record, path, is_deleted, name.meta_seq)
        except ContainerError as error:
            if is_deleted:
                yield self._build_empty_entry(path, True, caveat=_LOST_REASON)
            else:
                yield self._build_empty_entry(path, False, error.problem)

    def _visit_record(
        self, file: Any, path: str, is_deleted: bool, sequence_number: int
    ) -> Iterator[ContainerEntry]:
        meta = file.info.meta
        file_type = int(meta.type)
        is_allocated = bool(int(meta.flags) & pytsk3.TSK_FS_META_FLAG_ALLOC)
        is_orphan = is_deleted and path.startswith(_ORPHAN_DIRECTORY)
        if file_type == pytsk3.TSK_FS_META_TYPE_VIRT_DIR:
            # Visited last, so that a file is listed under its real path if that is known.
            self._deleted_directories.insert(
                0, _PendingDirectory(meta.addr, _ORPHAN_DIRECTORY, True)
            )
            return
        if file_type == pytsk3.TSK_FS_META_TYPE_VIRT or (
            is_orphan and meta.addr in self._visited_inodes
        ):
            return
        is_same_record = self._is_ntfs and sequence_number == meta.seq
        if is_deleted and is_allocated and (is_orphan or is_same_record):
            return  # A former name of a live file.
        # NTFS increments a record's sequence number on each deletion.
        is_reused = self._is_ntfs and not is_orphan and meta.seq - sequence_number not in (0, 1)
        if is_deleted and (is_allocated or is_reused):
            raise ContainerError(_LOST_REASON)
        is_deleted = is_deleted or not is_allocated
        if file_type == pytsk3.TSK_FS_META_TYPE_LNK:
            yield self._build_empty_entry(path, is_deleted, LINK_PROBLEM)
        elif file_type in (pytsk3.TSK_FS_META_TYPE_DIR, pytsk3.TSK_FS_META_TYPE_REG):
            if meta.size or not is_orphan:
                yield from self._visit_attributes(file, path, is_deleted)
        elif file_type != pytsk3.TSK_FS_META_TYPE_UNDEF:
            yield self._build_empty_entry(path, is_deleted, DEVICE_PROBLEM)
        elif not is_orphan:
            raise ContainerError(CORRUPT_REASON)

    def _visit_attributes(self, file: Any, path: str, is_deleted: bool) -> Iterator[ContainerEntry]:
        meta = file.info.meta
        is_directory = int(meta.type) == pytsk3.TSK_FS_META_TYPE_DIR
        if is_directory:
            directories = self._deleted_directories if is_deleted else self._live_directories
            directories.append(_PendingDirectory(meta.addr, path + "/", is_deleted))
        with self._translate_errors():
            attributes = [parse_attribute(attribute, self._block_bytes) for attribute in file]
        extents = (extent for attribute in attributes for extent in attribute.extents or ())
        if not is_deleted:
            self.live_extents.add_extents(meta.addr, extents)
        elif not is_directory and meta.addr not in self._visited_inodes:
            self._visited_inodes.add(meta.addr)
            self.deleted_extents.add_extents(meta.addr, extents)
        # On NTFS, even a directory can have a named data stream.
        streams = [
            a
            for a in attributes
            if a.type in _DATA_ATTRIBUTE_TYPES and (a.name or not is_directory)
        ]
        if not streams and not is_directory:
            if meta.size:
                raise ContainerError(CORRUPT_REASON)
            yield self._build_empty_entry(
                path, is_deleted, None, _LOST_REASON if is_deleted else None
            )
        for stream in streams:
            entry = self._build_entry(meta, path, is_deleted, stream)
            if is_deleted:
                self._deleted_entries.append((meta.addr, entry))
            elif self._is_ntfs and meta.addr in _NTFS_VOLUME_ALIAS_INODES:
                scale = self._block_bytes
                self.slack += ((start * scale, end * scale) for start, end in stream.extents or ())
            else:
                self.slack += stream.slack
                yield entry

    def _build_entry(
        self, meta: Any, path: str, is_deleted: bool, stream: FileAttribute
    ) -> ContainerEntry:
        size, problem = stream.size, None
        # On ext, The Sleuth Kit reports the holes of a sparse file as unmapped runs.
        caveat = _INCOMPLETE_REASON if stream.has_unmapped_runs and not self._is_ext else None
        if is_deleted and stream.extents is not None:
            if not stream.extents and (meta.size or self._is_ext):
                size, caveat = 0, _LOST_REASON
            elif self._is_fat and any(a[1] != b[0] for a, b in pairwise(stream.extents)):
                caveat = _FRAGMENTED_REASON
        if stream.is_encrypted:
            problem = ContainerProblem(Status.UNREADABLE, describe_encryption("EFS"))
        elif stream.name == "WofCompressedData":
            problem = ContainerProblem(Status.UNREADABLE, _WOF_REASON)
        mtime, metadata = self._metadata_reader.read_metadata(meta, stream.extents)
        key = f"{next(self._entry_numbers)}:{meta.addr}:{stream.type}:{stream.id}:{size}"
        name = f"{path}:{stream.name}" if stream.name else path
        return ContainerEntry(
            key, name, size, mtime, is_deleted, problem, caveat, metadata=metadata
        )

    def _build_empty_entry(
        self,
        path: str,
        is_deleted: bool,
        problem: ContainerProblem | None = None,
        caveat: Reason | None = None,
    ) -> ContainerEntry:
        key = f"{next(self._entry_numbers)}:0:0:0:0"
        return ContainerEntry(key, path, 0, None, is_deleted, problem, caveat)
