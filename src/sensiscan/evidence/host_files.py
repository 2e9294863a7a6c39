"""Opens host files (files on a mounted drive) read-only, preserving their access time."""

import errno
import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

# Without O_NONBLOCK, opening a file that was replaced by a FIFO would block forever.
_READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_O_NOATIME = getattr(os, "O_NOATIME", 0)
_SPARSE_BLOCK_BYTES, _SPARSE_BLOCK_COUNT, _SPARSE_HEADER_BYTES = 1 << 12, 64, 1 << 16


def open_descriptor(path: str, flags: int = 0) -> int:
    try:
        return os.open(path, _READ_FLAGS | _O_NOATIME | flags)
    except PermissionError:
        # Only root and the file's owner may use O_NOATIME.
        return os.open(path, _READ_FLAGS | flags)


def open_host_file(path: str) -> BinaryIO:
    """Open a regular file or block device read-only. Raise OSError for a link, FIFO or other."""
    if stat.S_IFMT(os.lstat(path).st_mode) not in (stat.S_IFREG, stat.S_IFBLK):
        raise OSError(errno.EINVAL, "not a regular file", path)
    return open(path, "rb", opener=lambda name, _: open_descriptor(name))


def stat_host_file(path: str | os.PathLike[str]) -> os.stat_result:
    """Return `os.lstat(path)`, with the real size of a block device instead of 0."""
    result = os.lstat(path)
    if not stat.S_ISBLK(result.st_mode):
        return result
    with open_host_file(os.fspath(path)) as device:
        fields = list(result)
        fields[stat.ST_SIZE] = device.seek(0, os.SEEK_END)
    times = ("st_atime", "st_mtime", "st_ctime", "st_atime_ns", "st_mtime_ns", "st_ctime_ns")
    return os.stat_result(fields, {name: getattr(result, name) for name in times})


def compute_sparse_hash(path: str) -> str:
    """Hash the header bytes and about 100 blocks. Cases store the result, so the rule is fixed."""
    with open_host_file(path) as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(os.pread(file.fileno(), _SPARSE_HEADER_BYTES, 0))
        # Partitions, with their serial numbers and free-space counts, start at powers of two.
        offsets = {1 << exponent for exponent in range(size.bit_length())}
        offsets |= {size * index // _SPARSE_BLOCK_COUNT for index in range(_SPARSE_BLOCK_COUNT)}
        offsets.add(size - 1)
        for block in sorted({offset // _SPARSE_BLOCK_BYTES for offset in offsets}):
            if (start := block * _SPARSE_BLOCK_BYTES) >= _SPARSE_HEADER_BYTES:
                digest.update(os.pread(file.fileno(), _SPARSE_BLOCK_BYTES, start))
    return digest.hexdigest()


def read_host_file(path: str, offset: int, length: int) -> bytes:
    """Read `length` bytes at `offset`. The caller has checked that `path` is a regular file."""
    descriptor = open_descriptor(path)
    try:
        return os.pread(descriptor, length, offset)
    finally:
        os.close(descriptor)


def format_stat(result: os.stat_result, *, include_inode: bool) -> str:
    """Format the fields of `result` that change when the file does. Cases store this format."""
    text = f"{result.st_size}:{result.st_mtime_ns}:{result.st_ctime_ns}"
    return f"{result.st_dev}:{result.st_ino}:{text}" if include_inode else text


def is_inside_directory(path: str, root: str) -> bool:
    """Return whether `path` is `root` or below it, even through a link or another mount point."""
    real_path = Path(os.path.realpath(path))
    for ancestor in (real_path, *real_path.parents):
        with suppress(OSError):
            if ancestor.samefile(root):
                return True
    return False
