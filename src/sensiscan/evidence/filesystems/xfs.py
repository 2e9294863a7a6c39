"""Reads XFS with libfsxfs."""

import struct
from collections.abc import Iterator
from operator import attrgetter

import pyfsxfs

from sensiscan.evidence.container_types import ContainerEntry, ContainerError, ContainerInput
from sensiscan.evidence.containers.sources import read_exactly
from sensiscan.evidence.disk_images.libyal import LibyalSession, LibyalSource
from sensiscan.evidence.filesystems.libyal_walker import LibyalWalker
from sensiscan.formats.container_signatures import RandomAccessSource

# Block size, block count, blocks per allocation group, and the log2 of the latter, rounded up.
_SUPERBLOCK = struct.Struct(">4xIQ68xI36xB")


class XfsFileSystem:
    def __init__(self, volume: ContainerInput) -> None:
        self._source = volume.source
        self._session = session = LibyalSession("an XFS file system", volume.monitor)
        self._handle = session.open_handle(pyfsxfs.volume(), volume.source)
        self._block_bytes, self._block_count, self._group_blocks, self._group_shift = (
            _SUPERBLOCK.unpack(read_exactly(volume.source, 0, _SUPERBLOCK.size))
        )

    def list_entries(self) -> Iterator[ContainerEntry]:
        session = self._session
        with session.relay.translate_errors(session.open_reason):
            if (root := self._handle.get_root_directory()) is None:
                raise ContainerError(session.open_reason)
        get_inode = attrgetter("inode_number")
        walker = LibyalWalker(session, self._source, get_inode, self._convert_offset)
        yield from walker.list_tree(root, self._handle.get_file_entry_by_inode, "", "")
        yield from walker.finish_listing(self._block_count * self._block_bytes)

    def open(self, key: str) -> RandomAccessSource:
        with self._session.relay.translate_errors(self._session.read_reason):
            file = self._handle.get_file_entry_by_inode(int(key.rpartition(":")[2]))
            return LibyalSource(self._session, file, file.size)

    def _convert_offset(self, offset: int) -> int:
        """libfsxfs scales the stored block number, whose high bits are the allocation group."""
        group, block = divmod(offset // self._block_bytes, 1 << self._group_shift)
        return int((group * self._group_blocks + block) * self._block_bytes)
