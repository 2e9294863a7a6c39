"""Reads FAT, exFAT, NTFS, ext and HFS+ file systems with The Sleuth Kit."""

from collections.abc import Iterator

import pytsk3

from sensiscan.evidence.container_types import (
    TRUNCATED_REASON,
    ByteRange,
    ContainerEntry,
    ContainerError,
    ContainerInput,
    RemainderOrigin,
    describe_corruption,
)
from sensiscan.evidence.containers.error_relay import ErrorRelay
from sensiscan.evidence.containers.remainders import build_remainder_entry, find_gaps
from sensiscan.evidence.containers.sources import EMPTY_SOURCE
from sensiscan.evidence.disk_images.partitions import TskImage
from sensiscan.evidence.filesystems.allocation import (
    count_bitmap_clusters,
    count_exfat_bytes,
    count_fat_bytes,
    list_fat_system_extents,
)
from sensiscan.evidence.filesystems.directory_walker import (
    CORRUPT_REASON,
    DirectoryWalker,
    has_file_system_type,
)
from sensiscan.evidence.filesystems.ext_layout import ExtLayout
from sensiscan.evidence.filesystems.inode_metadata import MetadataReader
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import ReasonCode

_MIN_REPORTED_UNLISTED_BYTES = 1 << 16
_OPEN_FAILED_REASON = describe_corruption("a file system that is corrupt or of an unknown type")


class FileSystem:
    def __init__(self, volume: ContainerInput) -> None:
        self._source = volume.source
        self.relay = ErrorRelay()
        self._image = TskImage(volume.source, self.relay)
        with self.relay.translate_errors(_OPEN_FAILED_REASON):
            self.tsk = pytsk3.FS_Info(self._image)

    def create_walker(self) -> DirectoryWalker:
        return DirectoryWalker(self.tsk, self.relay, MetadataReader(self.tsk, self._source))

    def list_entries(self) -> Iterator[ContainerEntry]:
        tsk, source = self.tsk, self._source
        walker = self.create_walker()
        is_ext = has_file_system_type(tsk, pytsk3.TSK_FS_TYPE_EXT_DETECT)
        ext_layout = ExtLayout(source) if is_ext else None
        yield from walker.list_entries(ext_layout.iter_allocated_inodes() if ext_layout else ())
        metadata_extents = ext_layout.metadata_extents if ext_layout else []
        if has_file_system_type(tsk, pytsk3.TSK_FS_TYPE_FAT_DETECT):
            metadata_extents = list_fat_system_extents(source)
        yield self._build_free_space_entry(walker, metadata_extents)
        if tsk.info.block_count * tsk.info.block_size > source.size:
            raise ContainerError(TRUNCATED_REASON)
        if self.relay.first_error:
            raise self.relay.first_error.add_context("files may be missing from the listing")
        if error := walker.error or (ext_layout and ext_layout.error):
            raise error
        if ext_layout and ext_layout.is_encrypted:
            message = "it uses ext4 encryption: encrypted files were not examined"
            raise ContainerError(ReasonCode.ENCRYPTED.describe(message))
        listed_bytes = walker.live_extents.count_blocks() * tsk.info.block_size
        unlisted_bytes = self._count_allocated_bytes() - listed_bytes
        if unlisted_bytes >= _MIN_REPORTED_UNLISTED_BYTES:
            message = (
                f"{unlisted_bytes:,} bytes are allocated to files that no directory lists, so only"
                " carving can find them: the file system is corrupt"
            )
            raise ContainerError(ReasonCode.UNEXAMINED_DATA.describe(message))

    def open(self, key: str) -> RandomAccessSource:
        _, inode, attribute_type, attribute_id, size = map(int, key.split(":"))
        return (
            _InodeSource(self, inode, size, attribute_type, attribute_id) if size else EMPTY_SOURCE
        )

    def _build_free_space_entry(
        self, walker: DirectoryWalker, metadata_extents: list[ByteRange]
    ) -> ContainerEntry:
        block_bytes, size = self.tsk.info.block_size, self._source.size
        unused = [*walker.live_extents.find_gaps(block_bytes, size), *walker.slack]
        free_extents = find_gaps([*find_gaps(unused, size), *metadata_extents], size)
        deleted_extents = walker.deleted_extents.list_byte_extents(block_bytes)
        return build_remainder_entry(RemainderOrigin.FREE_SPACE, free_extents, deleted_extents)

    def _count_allocated_bytes(self) -> int:
        """Return 0 for the file system types that are not checked."""
        info = self.tsk.info
        match int(info.ftype):
            case pytsk3.TSK_FS_TYPE_NTFS:
                bitmap = self._open_system_file("/$Bitmap")
                return int(count_bitmap_clusters(bitmap, info.block_count) * info.block_size)
            case pytsk3.TSK_FS_TYPE_EXFAT:
                return count_exfat_bytes(self._source, self._open_system_file("/$ALLOC_BITMAP"))
            case pytsk3.TSK_FS_TYPE_FAT16:
                return count_fat_bytes(self._source, entry_bytes=2)
            case pytsk3.TSK_FS_TYPE_FAT32:
                return count_fat_bytes(self._source, entry_bytes=4)
        return 0

    def _open_system_file(self, path: str) -> RandomAccessSource:
        with self.relay.translate_errors(CORRUPT_REASON):
            meta = self.tsk.open(path).info.meta
        if not meta:
            raise ContainerError(CORRUPT_REASON)
        return _InodeSource(self, meta.addr, meta.size)


class _InodeSource:
    def __init__(self, file_system: FileSystem, inode: int, size: int, *attribute: int) -> None:
        """`attribute` is the type and ID of a data attribute; omit it for the default one."""
        self._file_system = file_system
        self._attribute = attribute
        self.size = size
        with file_system.relay.translate_errors(CORRUPT_REASON):
            self._file = file_system.tsk.open_meta(inode)

    def read_at(self, offset: int, length: int) -> bytes:
        length = min(length, self.size - offset)
        if length <= 0:
            return b""
        with self._file_system.relay.translate_errors(CORRUPT_REASON):
            data: bytes = self._file.read_random(offset, length, *self._attribute)
            if len(data) < length:
                raise OSError("short read")
        return data
