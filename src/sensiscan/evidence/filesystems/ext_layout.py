"""Reads the inode bitmaps of ext2, ext3 and ext4, which pytsk3 does not expose.

A corrupt directory block hides its files from a listing, but their inodes are still allocated.
"""

import struct
from collections.abc import Iterator

import numpy as np

from sensiscan.evidence.container_types import ByteRange, ContainerError, describe_corruption
from sensiscan.evidence.containers.sources import read_exactly
from sensiscan.formats.container_signatures import RandomAccessSource

_SUPERBLOCK_OFFSET, _SUPERBLOCK_BYTES = 1024, 1024
# Inode count, first data block, log2 of block size in KiB, blocks and inodes per group, revision,
# first ordinary inode, inode size, incompatible and read-only features, descriptor size, and the
# first meta block group.
_SUPERBLOCK = struct.Struct("<I16xII4xI4xI32xI4xIH6xII150xH4xI")
# The user quota, group quota, project quota and orphan file inodes, which no directory names.
_SYSTEM_INODE_FIELDS = struct.Struct("<576xII36xI16xI")
_INCOMPAT_META_GROUPS, _INCOMPAT_64BIT, _INCOMPAT_ENCRYPT = 0x10, 0x80, 0x10000
_RO_COMPAT_SPARSE_SUPER, _RO_COMPAT_GROUP_CHECKSUMS = 0x1, 0x10 | 0x400
# Block bitmap, inode bitmap, inode table, flags, and the high halves of the first three.
_DESCRIPTOR = struct.Struct("<3I6xH12x3I")
_SHORT_DESCRIPTOR_BYTES = 32
_GROUP_INODES_UNINITIALISED = 0x1
_REVISION_0_FIRST_INODE, _REVISION_0_INODE_BYTES = 11, 128
_INVALID_GROUP_REASON = describe_corruption("an ext block group descriptor is corrupt")


class ExtLayout:
    def __init__(self, volume: RandomAccessSource) -> None:
        self._volume = volume
        superblock = read_exactly(volume, _SUPERBLOCK_OFFSET, _SUPERBLOCK_BYTES)
        (
            self._inode_count, self._first_block, block_shift, self._group_blocks,
            self._group_inodes, revision, first_inode, inode_bytes, self._incompatible_features,
            self._read_only_features, descriptor_bytes, self._first_meta_group,
        ) = _SUPERBLOCK.unpack_from(superblock)  # fmt: skip
        self._block_bytes: int = 1024 << block_shift
        self._first_inode = first_inode if revision else _REVISION_0_FIRST_INODE
        self._inode_bytes = inode_bytes if revision else _REVISION_0_INODE_BYTES
        self._descriptor_bytes: int = _SHORT_DESCRIPTOR_BYTES
        if self._incompatible_features & _INCOMPAT_64BIT:
            self._descriptor_bytes = min(max(descriptor_bytes, _DESCRIPTOR.size), self._block_bytes)
        self._system_inodes = _SYSTEM_INODE_FIELDS.unpack_from(superblock)
        self.is_encrypted = bool(self._incompatible_features & _INCOMPAT_ENCRYPT)
        self.metadata_extents: list[ByteRange] = [(0, _SUPERBLOCK_OFFSET + _SUPERBLOCK_BYTES)]
        """Complete once `iter_allocated_inodes` is exhausted. Unused inode tables keep old data."""
        self.error: ContainerError | None = None

    def iter_allocated_inodes(self) -> Iterator[int]:
        """Yield the inodes that a directory should name."""
        for group in range(self._inode_count // max(1, self._group_inodes)):
            if self._find_descriptor(group) >= self._volume.size:
                return
            try:
                indexes = self._read_group(group)
            except ContainerError as error:
                self.error = self.error or error
                continue
            inodes = (group * self._group_inodes + 1 + index for index in indexes)
            yield from (
                i for i in inodes if i >= self._first_inode and i not in self._system_inodes
            )

    def _read_group(self, group: int) -> list[int]:
        offset = self._find_descriptor(group)
        descriptor = read_exactly(self._volume, offset, self._descriptor_bytes)
        fields = _DESCRIPTOR.unpack_from(descriptor.ljust(_DESCRIPTOR.size, b"\0"))
        low_halves, flags, high_halves = fields[:3], fields[3], fields[4:]
        block_bitmap, inode_bitmap, inode_table = (
            (high << 32 | low) * self._block_bytes
            for low, high in zip(low_halves, high_halves, strict=True)
        )
        has_flags = self._read_only_features & _RO_COMPAT_GROUP_CHECKSUMS
        if has_flags and flags & _GROUP_INODES_UNINITIALISED:
            return []
        if not 0 < inode_bitmap < self._volume.size:
            raise ContainerError(_INVALID_GROUP_REASON)
        bitmap_bytes = min(self._block_bytes, self._group_inodes // 8)
        bitmap = np.frombuffer(read_exactly(self._volume, inode_bitmap, bitmap_bytes), np.uint8)
        indexes: list[int] = np.flatnonzero(np.unpackbits(bitmap, bitorder="little")).tolist()
        self.metadata_extents += (
            (offset, offset + self._descriptor_bytes),
            (block_bitmap, block_bitmap + self._block_bytes),
            (inode_bitmap, inode_bitmap + self._block_bytes),
            (inode_table, inode_table + (max(indexes, default=-1) + 1) * self._inode_bytes),
        )
        return indexes

    def _find_descriptor(self, group: int) -> int:
        block_index, index = divmod(group, self._block_bytes // self._descriptor_bytes)
        block = _SUPERBLOCK_OFFSET // self._block_bytes + 1 + block_index
        has_meta_groups = self._incompatible_features & _INCOMPAT_META_GROUPS
        if has_meta_groups and block_index >= max(1, self._first_meta_group):
            # The table is split. The first group of a part is even, so it has no superblock copy
            # unless every group has one.
            has_superblock = not self._read_only_features & _RO_COMPAT_SPARSE_SUPER
            block = self._first_block + (group - index) * self._group_blocks + has_superblock
        return block * self._block_bytes + index * self._descriptor_bytes
