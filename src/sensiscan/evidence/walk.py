"""Lists a directory tree without following links, and computes stat signatures."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from sensiscan.errors import UsageError
from sensiscan.evidence.containers import find_first_segment, find_later_segments
from sensiscan.evidence.host_files import (
    compute_sparse_hash,
    format_stat,
    open_descriptor,
    stat_host_file,
)
from sensiscan.reasons import Reason, ReasonCode

_SPECIAL_FILE_REASONS = {
    stat.S_IFIFO: ReasonCode.SPECIAL_FILE.describe("a pipe, not opened"),
    stat.S_IFSOCK: ReasonCode.SPECIAL_FILE.describe("a socket, not opened"),
    stat.S_IFLNK: ReasonCode.LINK.describe("a link, not followed"),
}
_DEVICE_REASON = ReasonCode.SPECIAL_FILE.describe("a device, not opened")


class HostEntryKind(Enum):
    FILE = auto()
    SPECIAL = auto()
    UNLISTED_DIRECTORY = auto()
    INACCESSIBLE = auto()


class HostEntry(NamedTuple):
    path: str
    kind: HostEntryKind
    stat: os.stat_result | None = None
    reason: Reason | None = None


def compute_stat_signature(
    path: str | os.PathLike[str],
    result: os.stat_result | None = None,
    *,
    include_inode: bool = False,
) -> str:
    """Return a string that changes when the file, or a later segment of it, changes.

    `result` defaults to the file's own. Device and inode numbers can change with each mount, so
    pass `include_inode` only for a signature that stays within one process.
    """
    result = result or stat_host_file(path)
    signature = format_stat(result, include_inode=include_inode)
    if stat.S_ISBLK(result.st_mode) and result.st_size:
        # The times of a device node do not change with the medium in the drive.
        return f"{signature}:{compute_sparse_hash(os.fspath(path))}"
    if not (segment_paths := find_later_segments(os.fspath(path))):
        return signature
    for segment_path in segment_paths:
        with suppress(OSError):
            signature += format_stat(os.lstat(segment_path), include_inode=include_inode)
    return hashlib.sha256(signature.encode()).hexdigest()


def resolve_host_path(path: str | os.PathLike[str]) -> str:
    """Return the real path; for any segment of a split container, that of the first."""
    if not os.fspath(path):
        raise UsageError("an empty path was given")
    try:
        real_path = os.path.realpath(path, strict=True)
        stat_host_file(real_path)  # Opens a block device, which needs permission.
        return (Path(real_path).is_file() and find_first_segment(real_path)) or real_path
    except FileNotFoundError:
        raise UsageError(f"{os.fspath(path)} does not exist") from None
    except OSError as error:
        raise UsageError(f"{os.fspath(path)} cannot be read: {error.strerror}") from None


def walk_tree(root: str) -> Iterator[HostEntry]:
    """Yield every non-directory under `root`. Only the unvisited directories stay in memory."""
    entry = _stat_entry(root, root, None)
    if entry.stat and stat.S_ISBLK(entry.stat.st_mode):  # Only as a root is a device opened.
        entry = HostEntry(root, HostEntryKind.FILE, stat_host_file(root))
    if not _is_directory(entry):
        yield entry
        return
    pending_directories = [root]
    while pending_directories:
        directory = pending_directories.pop()
        try:
            yield from _list_directory(directory, pending_directories)
        except OSError as error:
            message = f"the directory could not be listed: {error.strerror}"
            reason = ReasonCode.DIRECTORY_UNLISTED.describe(message)
            yield HostEntry(directory, HostEntryKind.UNLISTED_DIRECTORY, reason=reason)


def has_files(root: str) -> bool:
    """Return False if `root` is missing, or is a directory tree without files."""
    return os.path.lexists(root) and any(walk_tree(root))


def _list_directory(directory: str, pending_directories: list[str]) -> Iterator[HostEntry]:
    prefix = directory.rstrip("/") + "/"
    descriptor = open_descriptor(directory, os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as children:
            for child in children:
                entry = _stat_entry(prefix + child.name, child.name, descriptor)
                if _is_directory(entry):
                    pending_directories.append(entry.path)
                else:
                    yield entry
    finally:
        os.close(descriptor)


def _is_directory(entry: HostEntry) -> bool:
    return entry.stat is not None and stat.S_ISDIR(entry.stat.st_mode)


def _stat_entry(path: str, name: str, directory_descriptor: int | None) -> HostEntry:
    try:
        result = os.lstat(name, dir_fd=directory_descriptor)
    except OSError as error:
        reason = ReasonCode.READ_ERROR.describe(f"could not be read: {error.strerror}")
        return HostEntry(path, HostEntryKind.INACCESSIBLE, reason=reason)
    if stat.S_ISREG(result.st_mode):
        return HostEntry(path, HostEntryKind.FILE, result)
    reason = _SPECIAL_FILE_REASONS.get(stat.S_IFMT(result.st_mode), _DEVICE_REASON)
    return HostEntry(path, HostEntryKind.SPECIAL, result, reason)
