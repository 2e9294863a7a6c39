"""Lists the ranges of a virtual disk's file that its headers, tables and mapped blocks occupy.

The libyal readers do not expose them. The other ranges hold discarded blocks or appended data.
"""

import struct
from collections.abc import Iterator
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from sensiscan.evidence.container_types import (
    TRUNCATED_REASON,
    ByteRange,
    ContainerError,
    ContainerInput,
)
from sensiscan.evidence.containers.sources import read_exactly
from sensiscan.formats.container_signatures import SECTOR_BYTES

_MAX_TABLE_BYTES = 1 << 28


def _read_fields(file: ContainerInput, offset: int, layout: str) -> tuple[Any, ...]:
    file.monitor.heartbeat()
    return struct.unpack(layout, read_exactly(file.source, offset, struct.calcsize(layout)))


def _read_table(file: ContainerInput, offset: int, count: int, dtype: str) -> NDArray[np.int64]:
    if (length := count * np.dtype(dtype).itemsize) > min(_MAX_TABLE_BYTES, file.source.size):
        raise ContainerError(TRUNCATED_REASON)
    file.monitor.heartbeat()
    file.monitor.consume_budget(length)
    return np.frombuffer(read_exactly(file.source, offset, length), dtype).astype(np.int64)


def _merge_blocks(offsets: NDArray[np.int64], lengths: NDArray[np.int64] | int) -> list[ByteRange]:
    """Join the blocks that are adjacent in both the table and the file."""
    if not len(offsets):
        return []
    ends = offsets + lengths
    is_first = np.append(True, offsets[1:] != ends[:-1])
    return list(zip(offsets[is_first].tolist(), ends[np.roll(is_first, -1)].tolist(), strict=True))


QCOW_OFFSET_MASK, QCOW_COMPRESSED_FLAG, QCOW_ZERO_FLAG = 0x00FF_FFFF_FFFF_FE00, 1 << 62, 1
_QCOW_ENTRY_BYTES = 8


def list_qcow_ranges(file: ContainerInput) -> Iterator[ByteRange]:
    version, cluster_shift, table_count, table_offset, refcount_offset, refcount_clusters = (
        _read_fields(file, 0, ">4xI12xI12xIQQI")
    )
    if version == 1:
        yield from _list_qcow_1_ranges(file)
        return
    cluster_bytes = 1 << cluster_shift
    entry_count = cluster_bytes // _QCOW_ENTRY_BYTES
    yield 0, cluster_bytes
    yield table_offset, table_offset + table_count * _QCOW_ENTRY_BYTES
    yield refcount_offset, refcount_offset + refcount_clusters * cluster_bytes
    refcount_blocks = _read_table(file, refcount_offset, refcount_clusters * entry_count, ">i8")
    yield from _merge_blocks(refcount_blocks[refcount_blocks > 0], cluster_bytes)
    tables = _read_table(file, table_offset, table_count, ">i8") & QCOW_OFFSET_MASK
    offset_bits = 62 - (cluster_shift - 8)  # The bits above them count a cluster's further sectors.
    for offset in np.unique(tables[tables > 0]).tolist():
        yield offset, offset + cluster_bytes
        entries = _read_table(file, offset, entry_count, ">i8")
        plain = entries[entries & (QCOW_COMPRESSED_FLAG | QCOW_ZERO_FLAG) == 0] & QCOW_OFFSET_MASK
        yield from _merge_blocks(plain[plain > 0], cluster_bytes)
        compressed = entries[entries & QCOW_COMPRESSED_FLAG != 0] & (QCOW_COMPRESSED_FLAG - 1)
        starts = (compressed & ((1 << offset_bits) - 1)) // SECTOR_BYTES * SECTOR_BYTES
        yield from _merge_blocks(starts, ((compressed >> offset_bits) + 1) * SECTOR_BYTES)


def _list_qcow_1_ranges(file: ContainerInput) -> Iterator[ByteRange]:
    size, cluster_shift, table_shift, table_offset = _read_fields(file, 0, ">24xQBB6xQ")
    table_count, offset_bits = -(-size >> (cluster_shift + table_shift)), 63 - cluster_shift
    yield 0, table_offset + table_count * _QCOW_ENTRY_BYTES
    tables = _read_table(file, table_offset, table_count, ">i8")
    for offset in np.unique(tables[tables > 0]).tolist():
        yield offset, offset + (_QCOW_ENTRY_BYTES << table_shift)
        entries = _read_table(file, offset, 1 << table_shift, ">i8")
        yield from _merge_blocks(entries[entries > 0], 1 << cluster_shift)
        compressed = entries[entries < 0]  # The highest bit is the flag.
        lengths = compressed >> offset_bits & ((1 << cluster_shift) - 1)
        yield from _merge_blocks(compressed & ((1 << offset_bits) - 1), lengths)


_VHDX_MAGIC = b"vhdxfile"
_VHD_FIXED_TYPE, _VHD_HEADER_BYTES, _VHD_ENTRY_BYTES, _VHD_UNUSED_ENTRY = 2, 1024, 4, 0xFFFF_FFFF


def list_vhd_ranges(file: ContainerInput) -> Iterator[ByteRange]:
    magic, header_offset, disk_type = _read_fields(file, 0, ">8s8xQ36xI")
    if magic == _VHDX_MAGIC:
        yield from _list_vhdx_ranges(file)
        return
    if disk_type == _VHD_FIXED_TYPE:
        yield 0, file.source.size
        return
    table_offset, entry_count, block_bytes = _read_fields(file, header_offset, ">16xQ4xII")
    yield 0, SECTOR_BYTES
    yield header_offset, header_offset + _VHD_HEADER_BYTES
    yield table_offset, table_offset + entry_count * _VHD_ENTRY_BYTES
    entries = _read_table(file, table_offset, entry_count, ">u4")
    bitmap_bytes = -(-block_bytes // (8 * SECTOR_BYTES * SECTOR_BYTES)) * SECTOR_BYTES
    offsets = entries[entries != _VHD_UNUSED_ENTRY] * SECTOR_BYTES
    yield from _merge_blocks(offsets, bitmap_bytes + block_bytes)


_VHDX_HEADER_OFFSET, _VHDX_REGION_TABLE_OFFSET, _VHDX_UNIT_BYTES = 64 << 10, 192 << 10, 1 << 20
_VHDX_REGION_HEADER_BYTES, _VHDX_RECORD_BYTES, _VHDX_ENTRY_BYTES = 16, 32, 8
_VHDX_MAX_RECORDS, _VHDX_SECTORS_PER_BITMAP, _VHDX_PRESENT_BITS = 2047, 1 << 23, 0b110
_VHDX_BLOCK_TABLE = UUID("2dc27766-f623-4200-9d64-115e9bfd4a08").bytes_le
_VHDX_METADATA = UUID("8b7ca206-4790-4b9a-b8fe-575f050f886e").bytes_le
_VHDX_FILE_PARAMETERS = UUID("caa16737-fa36-4d43-b3b6-33f0aa44e76b").bytes_le
_VHDX_LOGICAL_SECTOR_SIZE = UUID("8141bf1d-a96f-4709-ba47-f233a8faab5f").bytes_le


def _list_vhdx_ranges(file: ContainerInput) -> Iterator[ByteRange]:
    def read_records(start: int, count: int, layout: str) -> dict[bytes, ByteRange]:
        offsets = (start + i * _VHDX_RECORD_BYTES for i in range(min(count, _VHDX_MAX_RECORDS)))
        records = (_read_fields(file, offset, layout) for offset in offsets)
        return {guid: (offset, offset + length) for guid, offset, length in records}

    log_bytes, log_offset = _read_fields(file, _VHDX_HEADER_OFFSET, "<68xIQ")
    (count,) = _read_fields(file, _VHDX_REGION_TABLE_OFFSET, "<8xI")
    regions = read_records(_VHDX_REGION_TABLE_OFFSET + _VHDX_REGION_HEADER_BYTES, count, "<16sQI")
    yield from ((0, _VHDX_UNIT_BYTES), (log_offset, log_offset + log_bytes), *regions.values())
    metadata_offset = regions[_VHDX_METADATA][0]
    (count,) = _read_fields(file, metadata_offset, "<10xH")
    items = read_records(metadata_offset + _VHDX_RECORD_BYTES, count, "<16sII")
    (block_bytes,), (sector_bytes,) = (
        _read_fields(file, metadata_offset + items[guid][0], "<I")
        for guid in (_VHDX_FILE_PARAMETERS, _VHDX_LOGICAL_SECTOR_SIZE)
    )
    start, end = regions[_VHDX_BLOCK_TABLE]
    entries = _read_table(file, start, (end - start) // _VHDX_ENTRY_BYTES, "<i8")
    indexes = np.flatnonzero(entries & _VHDX_PRESENT_BITS == _VHDX_PRESENT_BITS)
    blocks_per_bitmap = _VHDX_SECTORS_PER_BITMAP * sector_bytes // block_bytes
    is_bitmap = indexes % (blocks_per_bitmap + 1) == blocks_per_bitmap
    lengths = np.where(is_bitmap, _VHDX_UNIT_BYTES, block_bytes)
    yield from _merge_blocks(entries[indexes] & -_VHDX_UNIT_BYTES, lengths)


VMDK_SPARSE_MAGIC = b"KDMV"
_VMDK_HEADER_LAYOUT = "<8xIQQ16xI8xqQ"
_VMDK_COMPRESSED_FLAG, _VMDK_FOOTER_BYTES, _VMDK_MARKER_BYTES = 1 << 16, 1024, 12
_VMDK_ENTRY_BYTES, _VMDK_ZERO_GRAIN = 4, 1


def list_vmdk_ranges(file: ContainerInput) -> Iterator[ByteRange]:
    """All of a file that is not a hosted sparse extent counts as consumed."""
    if file.source.read_at(0, len(VMDK_SPARSE_MAGIC)) != VMDK_SPARSE_MAGIC:
        yield 0, file.source.size
        return
    flags, capacity, grain_sectors, entry_count, directory_sector, overhead_sectors = _read_fields(
        file, 0, _VMDK_HEADER_LAYOUT
    )
    if directory_sector < 0:
        footer_offset = file.source.size - _VMDK_FOOTER_BYTES
        directory_sector = _read_fields(file, footer_offset, _VMDK_HEADER_LAYOUT)[-2]
    table_count = -(-capacity // (grain_sectors * entry_count))
    directory_offset = directory_sector * SECTOR_BYTES
    yield 0, overhead_sectors * SECTOR_BYTES
    yield directory_offset, directory_offset + table_count * _VMDK_ENTRY_BYTES
    tables = _read_table(file, directory_offset, table_count, "<u4")
    for offset in (np.unique(tables[tables > _VMDK_ZERO_GRAIN]) * SECTOR_BYTES).tolist():
        yield offset, offset + entry_count * _VMDK_ENTRY_BYTES
        entries = _read_table(file, offset, entry_count, "<u4")
        grains, lengths = entries[entries > _VMDK_ZERO_GRAIN] * SECTOR_BYTES, None
        if flags & _VMDK_COMPRESSED_FLAG:
            sizes = np.array([_read_fields(file, at, "<8xI")[0] for at in grains.tolist()], int)
            lengths = -(-(sizes + _VMDK_MARKER_BYTES) // SECTOR_BYTES) * SECTOR_BYTES
        yield from _merge_blocks(
            grains, grain_sectors * SECTOR_BYTES if lengths is None else lengths
        )
