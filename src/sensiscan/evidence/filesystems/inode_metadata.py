"""Reads the times and the location of a file that The Sleuth Kit lists."""

import struct
from typing import Any

import pytsk3

from sensiscan.evidence.container_types import ContainerError
from sensiscan.evidence.containers.sources import read_exactly
from sensiscan.evidence.disk_images.partitions import get_disk_offset
from sensiscan.evidence.file_metadata import LOCAL_ZONE, FileMetadata, parse_dos_time
from sensiscan.evidence.filesystems.allocation import find_fat_data_offset
from sensiscan.evidence.filesystems.extents import Extent
from sensiscan.formats.container_signatures import SECTOR_BYTES, RandomAccessSource

# The Sleuth Kit numbers the directory entry slots of FAT and exFAT consecutively, from 3.
_FIRST_FAT_INODE, _FAT_ENTRY_BYTES = 3, 32
# Created (10 ms units, time, date), accessed (date), modified (time, date).
_FAT_ENTRY = struct.Struct("<13xB3H2x2H")
# Type, then created, modified and accessed: 3 x (time, date), 2 x 10 ms units, 3 x UTC offset.
_EXFAT_ENTRY = struct.Struct("<B7x6H2B3B")
_EXFAT_TYPE_MASK, _EXFAT_FILE_TYPE = 0x7F, 0x05
_EXFAT_OFFSET_VALID, _EXFAT_OFFSET_SIGN, _EXFAT_OFFSET_UNIT_MINUTES = 0x80, 0x40, 15
_TICKS_PER_SECOND = 100

_Times = tuple[int | None, int | None, int | None, str | None]
"""Modified, created, accessed, and the `FileMetadata.time_zone` of all three."""


class MetadataReader:
    def __init__(self, tsk: Any, volume: RandomAccessSource) -> None:
        self._volume, self._disk_offset = volume, get_disk_offset(volume)
        self._block_bytes, file_system_type = tsk.info.block_size, int(tsk.info.ftype)
        self._is_exfat = file_system_type == pytsk3.TSK_FS_TYPE_EXFAT
        is_fat = file_system_type & pytsk3.TSK_FS_TYPE_FAT_DETECT
        self._fat_data_offset = find_fat_data_offset(volume) if is_fat else None

    def read_metadata(
        self, meta: Any, extents: list[Extent] | None
    ) -> tuple[int | None, FileMetadata]:
        """Return the modification time and the other metadata of the inode `meta`."""
        if self._fat_data_offset is None:
            times: _Times = meta.mtime or None, meta.crtime or None, meta.atime or None, None
        else:
            offset = self._fat_data_offset + (meta.addr - _FIRST_FAT_INODE) * _FAT_ENTRY_BYTES
            times = self._read_fat_times(offset)
        first_sector = None
        if extents:
            first_sector = (self._disk_offset + extents[0][0] * self._block_bytes) // SECTOR_BYTES
        return times[0], FileMetadata(*times[1:], meta.addr, first_sector)

    def _read_fat_times(self, offset: int) -> _Times:
        """The Sleuth Kit applies the host's time zone, ignores exFAT's, and stops at 2037."""
        try:
            entry = read_exactly(self._volume, offset, _FAT_ENTRY_BYTES)
        except ContainerError:
            return None, None, None, None
        return _parse_exfat_times(entry) if self._is_exfat else _parse_fat_times(entry)


def _parse_fat_times(entry: bytes) -> _Times:
    ticks, created_time, created_date, accessed_date, time, date = _FAT_ENTRY.unpack_from(entry)
    created = _add_seconds(parse_dos_time(created_date, created_time), ticks // _TICKS_PER_SECOND)
    return parse_dos_time(date, time), created, parse_dos_time(accessed_date, 0), LOCAL_ZONE


def _parse_exfat_times(entry: bytes) -> _Times:
    entry_type, *fields = _EXFAT_ENTRY.unpack_from(entry)
    if entry_type & _EXFAT_TYPE_MASK != _EXFAT_FILE_TYPE:
        return None, None, None, None
    ticks, offsets = [*fields[6:8], 0], [_parse_utc_offset(field) for field in fields[8:]]
    zone_minutes = offsets[1]

    def parse_time(index: int) -> int | None:
        seconds = ticks[index] // _TICKS_PER_SECOND
        if zone_minutes is not None and (own_minutes := offsets[index]) is not None:
            seconds += (zone_minutes - own_minutes) * 60  # Into the modification time's zone.
        return _add_seconds(parse_dos_time(fields[2 * index + 1], fields[2 * index]), seconds)

    zone = LOCAL_ZONE
    if zone_minutes is not None:
        hours, minutes = divmod(abs(zone_minutes), 60)
        zone = f"{'-' if zone_minutes < 0 else '+'}{hours:02}:{minutes:02}"
    return parse_time(1), parse_time(0), parse_time(2), zone


def _parse_utc_offset(field: int) -> int | None:
    """Return minutes east of UTC, which exFAT stores as a signed 7-bit number."""
    if not field & _EXFAT_OFFSET_VALID:
        return None
    units = field % _EXFAT_OFFSET_SIGN - (field & _EXFAT_OFFSET_SIGN)
    return units * _EXFAT_OFFSET_UNIT_MINUTES


def _add_seconds(timestamp: int | None, seconds: int) -> int | None:
    return None if timestamp is None else timestamp + seconds
