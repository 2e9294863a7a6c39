"""Writes a file or a directory completely or not at all."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX, _SUFFIX = ".sensiscan-", ".part"


@contextmanager
def write_atomically(output_path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `output_path` if the block succeeds."""
    target = Path(os.path.realpath(output_path))
    with create_staging_directory(target.parent) as directory:
        temporary_path = directory / target.name
        yield temporary_path
        flush_to_disk(temporary_path)
        temporary_path.replace(target)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a private, temporary directory, after removing those that killed processes left.

    A directory is locked while it is in use, and the OS releases the lock of a killed process.
    """
    remove_stale_directories(parent)
    while True:
        with ExitStack() as stack:
            directory = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, parent))
            stack.callback(shutil.rmtree, directory, ignore_errors=True)
            with suppress(OSError):  # Without locks, as on NFS, nothing counts as stale either.
                stack.enter_context(_lock_directory(directory, fcntl.LOCK_EX))
            if directory.exists():  # Another process can remove it before it is locked.
                yield directory
                return


def remove_stale_directories(parent: Path) -> None:
    for directory in parent.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError), _lock_directory(directory, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(directory)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _lock_directory(directory: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)
