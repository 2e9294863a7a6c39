"""Checks an export's output path, and writes to it atomically."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sensiscan.atomic_write import write_atomically
from sensiscan.case import audit
from sensiscan.case.reader import Case
from sensiscan.errors import SensiscanError, UsageError
from sensiscan.evidence.containers import find_later_segments
from sensiscan.evidence.host_files import is_inside_directory

_SQLITE_MAGIC = b"SQLite format 3\0"
_CASE_FILE_SUFFIXES = ("", "-wal", "-shm", "-journal", "-lock")


def check_output_path(
    case_path: Path, evidence_roots: Iterable[str], output: Path, *, is_directory: bool
) -> None:
    """Raise `UsageError` if writing `output` could overwrite a case or change the evidence."""
    real_path = os.path.realpath(output)
    case_files = [f"{case_path.resolve()}{suffix}" for suffix in _CASE_FILE_SUFFIXES]
    if real_path in case_files or is_inside_directory(real_path, str(case_path)):
        raise UsageError(f"{output} is the case itself: choose another output")
    for root in evidence_roots:
        segments = find_later_segments(root) if Path(root).is_file() else []
        if any(is_inside_directory(real_path, path) for path in (root, *segments)):
            raise UsageError(f"{output} would be inside the evidence {root}")
    if not os.path.lexists(output):
        return
    if is_directory:
        if not output.is_dir() or any(output.iterdir()) or os.path.ismount(real_path):
            raise UsageError(f"{output} exists: name a new directory")
    elif not output.is_file():
        raise UsageError(f"{output} is a directory or a device: name a file to write")
    else:
        with output.open("rb") as existing:
            if existing.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC:
                raise UsageError(f"{output} is a database, perhaps a case: choose another output")


def check_replaceable(case: Case, output: Path) -> None:
    """Raise `UsageError` if `output` has content that is not an unmodified export of `case`."""
    if not output.is_file() or not (size := output.stat().st_size):
        return
    exports = [json.loads(e.details) for e in case.audit_log() if e.action == audit.EXPORTED]
    # Older entries have no size. The filter avoids hashing a large, unrelated file.
    real_path = os.path.realpath(output)
    candidates = [
        e for e in exports if e.get("size", size if e["output"] == real_path else 0) == size
    ]
    if candidates:
        with output.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        if any(entry["sha256"] == sha256 for entry in candidates):
            return
    raise UsageError(
        f"{output} exists and is not an unmodified export of this case: "
        "choose another output, or give --overwrite"
    )


@contextmanager
def write_output(output: Path) -> Iterator[Path]:
    """Like `write_atomically`, but only for the owner, and it raises `SensiscanError`."""
    try:
        with write_atomically(output) as temporary_path:
            yield temporary_path
            for path in (temporary_path, *temporary_path.rglob("*")):
                with suppress(OSError):  # FAT stores no modes.
                    path.chmod(path.stat().st_mode & stat.S_IRWXU)
    except OSError as error:
        raise SensiscanError(f"{output} cannot be written: {error.strerror}") from error
