"""The log file of a scan. It holds paths and tracebacks, but no content of the evidence."""

import logging
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from sensiscan.errors import UsageError
from sensiscan.evidence.host_files import is_inside_directory
from sensiscan.formatting import escape_unprintable
from sensiscan.scan.request import ScanRequest

_HEADER_BYTES = 4096
_CASE_FILE_SUFFIXES = ("", "-wal", "-shm", "-journal", "-lock")


class _LogFormatter(logging.Formatter):
    """Writes a record as one line, followed by its indented `traceback` if it has one.

    `exc_info` is ignored, because an exception's message can quote evidence.
    """

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        lines = [f"{time} {record.levelname} {record.getMessage()}"]
        lines += textwrap.indent(getattr(record, "traceback", ""), "    ").splitlines()
        return "\n".join(map(escape_unprintable, lines))


class _LogHandler(logging.StreamHandler):  # type: ignore[type-arg]
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore a full disk, where the default prints a traceback for each record."""


@contextmanager
def open_log_file(path: Path, request: ScanRequest) -> Iterator[None]:
    """Append the package's log records to `path`, which is created readable only by its owner."""
    _check_log_path(path, request)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError as error:
        raise UsageError(f"the log file {path} cannot be written: {error.strerror}") from None
    handler = _LogHandler(os.fdopen(descriptor, "w", encoding="utf-8"))
    handler.setFormatter(_LogFormatter())
    logger = logging.getLogger("sensiscan")
    original_level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(original_level)
        with suppress(OSError):
            handler.stream.close()


def _check_log_path(path: Path, request: ScanRequest) -> None:
    for root in request.roots:
        if is_inside_directory(str(path), root.path):
            raise UsageError(
                f"the log file {path} would be inside the evidence {root.path}, "
                "which is never written to: choose another path with --log-file"
            )
    case_files = [f"{os.path.realpath(request.case)}{suffix}" for suffix in _CASE_FILE_SUFFIXES]
    # The second test finds a hard link to an existing case.
    if os.path.realpath(path) in case_files or is_inside_directory(str(path), case_files[0]):
        raise UsageError(f"the log file {path} is a file of the case: choose another --log-file")
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as existing:
                if b"\0" in existing.read(_HEADER_BYTES):
                    raise UsageError(f"the log file {path} exists and is not a text file")
