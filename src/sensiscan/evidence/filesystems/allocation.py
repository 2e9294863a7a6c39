"""Counts the space that a file system marks as allocated.

A corrupt directory entry hides its files from a listing without an error. Their clusters are still
allocated, so comparing this count with the listed files reveals them.
"""

import struct
from collections.abc import Iterator

import numpy as np

from sensiscan.evidence.container_types import ByteRange
from sensiscan.evidence.containers.sources import SourceSlice, read_exactly
from sensiscan.formats.container_signatures import SECTOR_BYTES, RandomAccessSource

_READ_BYTES = 1 << 22
# Cluster count, log2 of bytes per sector, log2 of sectors per cluster.
_EXFAT_BOOT_SECTOR = struct.Struct("<92xI12x2B")
# Bytes per sector, sectors per cluster, reserved sectors, sectors per FAT16 and per FAT32 table.
_FAT_BOOT_SECTOR = struct.Struct("<11xHBH6xH12xI")
_OEM_NAME_OFFSET, _FAT_TABLE_COUNT_OFFSET = 3, 16
# First sector of the cluster heap, log2 of bytes per sector.
_EXFAT_HEAP_FIELDS = struct.Struct("<88xI16xB")
_FAT_RESERVED_ENTRY_COUNT = 2
# By entry size in bytes: the mask of an entry, and the value that marks a bad cluster.
_FAT_ENTRY_FORMATS = {2: (0xFFFF, 0xFFF7), 4: (0x0FFFFFFF, 0x0FFFFFF7)}


def count_bitmap_clusters(bitmap: RandomAccessSource, cluster_count: int) -> int:
    """Count the set bits of an NTFS or exFAT bitmap. Bits past `cluster_count` are padding."""
    unpadded = SourceSlice(bitmap, 0, min(bitmap.size, cluster_count // 8))
    return sum(int.from_bytes(block).bit_count() for block in _read_blocks(unpadded))


def count_exfat_bytes(volume: RandomAccessSource, bitmap: RandomAccessSource) -> int:
    boot_sector = read_exactly(volume, 0, _EXFAT_BOOT_SECTOR.size)
    cluster_count, sector_shift, cluster_shift = _EXFAT_BOOT_SECTOR.unpack(boot_sector)
    return int(count_bitmap_clusters(bitmap, cluster_count) << (sector_shift + cluster_shift))


def count_fat_bytes(volume: RandomAccessSource, entry_bytes: int) -> int:
    """Count the allocated bytes of FAT16 (`entry_bytes` 2) or FAT32 (4)."""
    sector_bytes, cluster_sectors, reserved_sectors, fat16_sectors, fat32_sectors = (
        _FAT_BOOT_SECTOR.unpack(read_exactly(volume, 0, _FAT_BOOT_SECTOR.size))
    )
    table_bytes = (fat16_sectors or fat32_sectors) * sector_bytes
    mask, bad_cluster = _FAT_ENTRY_FORMATS[entry_bytes]
    cluster_count = -_FAT_RESERVED_ENTRY_COUNT
    for block in _read_blocks(SourceSlice(volume, reserved_sectors * sector_bytes, table_bytes)):
        entries = np.frombuffer(block, f"<u{entry_bytes}") & mask
        cluster_count += int(np.count_nonzero((entries != 0) & (entries != bad_cluster)))
    return int(cluster_count * cluster_sectors * sector_bytes)


def find_fat_data_offset(volume: RandomAccessSource) -> int:
    """Return the offset of the area, after the allocation tables, that holds the directories."""
    boot_sector = read_exactly(volume, 0, SECTOR_BYTES)
    if _is_exfat(boot_sector):
        heap_sector, sector_shift = _EXFAT_HEAP_FIELDS.unpack_from(boot_sector)
        return int(heap_sector << sector_shift)
    sector_bytes, _, reserved_sectors, fat16_sectors, fat32_sectors = _FAT_BOOT_SECTOR.unpack_from(
        boot_sector
    )
    table_sectors = boot_sector[_FAT_TABLE_COUNT_OFFSET] * (fat16_sectors or fat32_sectors)
    return int((reserved_sectors + table_sectors) * sector_bytes)


def list_fat_system_extents(volume: RandomAccessSource) -> list[ByteRange]:
    """Return the allocation tables. Formatting need not erase the padding before them."""
    boot_sector = read_exactly(volume, 0, SECTOR_BYTES)
    if _is_exfat(boot_sector):
        return []  # Formatting need not erase the table of exFAT either.
    sector_bytes, _, reserved_sectors, *_ = _FAT_BOOT_SECTOR.unpack_from(boot_sector)
    return [(0, sector_bytes), (reserved_sectors * sector_bytes, find_fat_data_offset(volume))]


def _is_exfat(boot_sector: bytes) -> bool:
    return boot_sector.startswith(b"EXFAT   ", _OEM_NAME_OFFSET)


def _read_blocks(source: RandomAccessSource) -> Iterator[bytes]:
    return (source.read_at(offset, _READ_BYTES) for offset in range(0, source.size, _READ_BYTES))
