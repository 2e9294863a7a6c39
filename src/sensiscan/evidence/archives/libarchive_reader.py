"""Runs libarchive on a source, through callbacks."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sensiscan.evidence.container_types import ContainerError, describe_corruption
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import ReasonCode

_READ_BYTES = 1 << 16
_ARCHIVE_FATAL = -30
_MISSING_LIBRARY_REASON = ReasonCode.MISSING_EXTRA.describe(
    "reading it needs the system's libarchive; on Debian, run: apt install libarchive13"
)


class _CallbackStream:
    """ctypes prints and discards a callback's exception, so it is saved here instead."""

    def __init__(self, source: RandomAccessSource, start: int) -> None:
        self._source, self._start, self._position = source, start, 0
        self.error: BaseException | None = None

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int) -> None:
        if whence != os.SEEK_SET:
            offset += self._position if whence == os.SEEK_CUR else self._source.size - self._start
        self._position = offset

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._source.read_at(self._start + self._position, len(buffer))
        except BaseException as error:
            self.error = error
            return _ARCHIVE_FATAL
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def open_libarchive(source: RandomAccessSource, format_name: str, start: int = 0) -> Iterator[Any]:
    """Return an iterable of entries for the archive at `start`. Errors are `ContainerError`s."""
    # Its warnings would go to the terminal, and can quote file names.
    logging.getLogger("libarchive").disabled = True
    try:
        import libarchive
    except (OSError, AttributeError) as error:  # The bindings found no shared library.
        raise ContainerError(_MISSING_LIBRARY_REASON) from error
    stream = _CallbackStream(source, start)
    try:
        # No filters: some of them run external programs.
        with libarchive.stream_reader(stream, format_name, "none", _READ_BYTES) as archive:
            yield archive
    except libarchive.ArchiveError as error:
        reason = describe_corruption(f"a corrupt or truncated archive ({error.msg or 'no detail'})")
        raise stream.error or ContainerError(reason) from error
    if stream.error:
        raise stream.error
