"""Reads the `FileMetadata` of a file on a mounted drive."""

import ctypes
import os
import struct
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from sensiscan.evidence.file_metadata import LOCAL_ZONE, UNKNOWN_ZONE, FileMetadata
from sensiscan.evidence.host_files import open_host_file
from sensiscan.evidence.recycle_bin import MAX_INDEX_BYTES, add_recycling, derive_index_path

_MOUNT_TABLE = Path("/proc/self/mountinfo")
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("=I76xqI164x")  # mask, birth time in seconds and nanoseconds
_LIBC = ctypes.CDLL(None)


class HostMetadataReader:
    """Caches the mount table, so use one reader for one walk."""

    def __init__(self) -> None:
        self._get_zone = lru_cache(None)(_read_mount_zone)

    def read_metadata(self, path: str, result: os.stat_result) -> tuple[float, FileMetadata]:
        """Return the modification time and the other metadata. `result` is from `os.lstat`."""
        zone, offset = self._get_zone(result.st_dev)
        created = _read_birth_time(path)
        metadata = FileMetadata(
            created=created and created + offset,
            accessed=result.st_atime + offset,
            time_zone=zone,
            inode=None if zone else result.st_ino,  # FAT has none; the driver invents them.
        )
        if index_path := derive_index_path(path):
            with suppress(OSError), open_host_file(index_path) as index:
                metadata = add_recycling(metadata, path, index.read(MAX_INDEX_BYTES))
        return result.st_mtime + offset, metadata


def _read_birth_time(path: str) -> float | None:
    """Python's `os.stat` has no birth time on Linux."""
    buffer = ctypes.create_string_buffer(_STATX.size)
    arguments = _AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, buffer
    if not hasattr(_LIBC, "statx") or _LIBC.statx(*arguments):
        return None
    mask, seconds, nanoseconds = _STATX.unpack(buffer.raw)
    return seconds + nanoseconds / 1e9 if mask & _STATX_BTIME and seconds else None


def _read_mount_zone(device: int) -> tuple[str | None, int]:
    """Return a file system's `time_zone`, and the seconds that its driver subtracts from times."""
    with suppress(OSError):
        for line in _MOUNT_TABLE.read_text(errors="replace").splitlines():
            mount, _, source = line.partition(" - ")
            if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                file_system, *_, options = source.split()
                if file_system in ("vfat", "msdos"):
                    return LOCAL_ZONE, _compute_fat_offset(options.split(","))
                # The exFAT driver converts only those times that have a recorded offset.
                return UNKNOWN_ZONE if file_system == "exfat" else None, 0
    return None, 0


def _compute_fat_offset(options: list[str]) -> int:
    for option in options:
        name, _, value = option.partition("=")
        if name in ("tz", "time_offset"):
            return 0 if name == "tz" else int(value) * 60
    kernel_zone = (ctypes.c_int * 2)()  # minutes west of Greenwich, type of DST
    _LIBC.gettimeofday((ctypes.c_int64 * 2)(), kernel_zone)
    return int(-kernel_zone[0] * 60)
