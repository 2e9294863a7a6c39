"""What a file system or archive records about a file, besides its name, size and mtime."""

import calendar
from collections.abc import Mapping
from typing import NamedTuple

LOCAL_ZONE = "local"
"""The times are wall-clock readings, in a zone that the evidence does not record."""
UNKNOWN_ZONE = "unknown"
"""The times may be UTC or wall-clock readings, so no zone can be applied to them."""
_FILETIME_TICKS_PER_SECOND, _FILETIME_EPOCH_SECONDS = 10**7, 11_644_473_600


class Acquisition(NamedTuple):
    """What a forensic image records about itself."""

    details: Mapping[str, str]
    """Such as `case_number`, `examiner_name` and `acquiry_date`."""
    hashes: Mapping[str, str]
    """Of the whole disk, by `hashlib` name."""
    members: tuple[str, ...] = ()
    """The `Locator.members` of the disk."""


class FileMetadata(NamedTuple):
    """The field names are also columns of the `files` table. Times are seconds since 1970."""

    created: float | None = None
    accessed: float | None = None
    time_zone: str | None = None
    """None if the created, accessed and modified times are UTC. Otherwise they count wall-clock
    seconds in this zone: `LOCAL_ZONE`, `UNKNOWN_ZONE`, an IANA name or an offset like +02:00."""
    inode: int | None = None
    """On NTFS, the MFT entry."""
    first_sector: int | None = None
    """In units of 512 bytes, from the start of the innermost disk or virtual volume."""
    original_path: str | None = None
    """Of a file in the Recycle Bin."""
    recycled: float | None = None
    """When it was moved to the Recycle Bin; always UTC."""
    acquisition: Acquisition | None = None
    is_volume: bool = False
    """A partition, a volume or its free space: a region of a disk, and not a file."""


NO_METADATA = FileMetadata()


def parse_dos_time(date: int, time: int) -> int | None:
    """Return the wall-clock seconds since 1970 of a FAT or zip time; None if it is not set."""
    year, month, day = 1980 + (date >> 9), date >> 5 & 0xF, date & 0x1F
    hour, minute, second = time >> 11, time >> 5 & 0x3F, (time & 0x1F) * 2
    is_valid = 1 <= month <= 12 and day
    return calendar.timegm((year, month, day, hour, minute, second)) if is_valid else None


def parse_filetime(ticks: int) -> float | None:
    """Return the seconds since 1970 of a Windows FILETIME; None if it is not set."""
    return ticks / _FILETIME_TICKS_PER_SECOND - _FILETIME_EPOCH_SECONDS if ticks else None
