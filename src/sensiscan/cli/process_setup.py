"""Makes every command end cleanly on a signal, and survive the loss of its output."""

import errno
import io
import signal
import sys
from typing import Any, TextIO


def install_signal_handlers() -> None:
    """Treat SIGTERM and SIGHUP like Ctrl-C, so that cases are sealed and partial output removed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup ignores it.
        signal.signal(signal.SIGHUP, _handle_hangup)


def tolerate_closed_output() -> None:
    """Discard what is written to a closed pipe or terminal, as with `scan ... | head`."""
    sys.stdout, sys.stderr = _reopen_stream(sys.stdout), _reopen_stream(sys.stderr)


def _handle_hangup(*_: object) -> None:
    # A closing terminal sends it twice, and the second would interrupt the cleanup.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.raise_signal(signal.SIGTERM)


class _TolerantFile(io.FileIO):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._ignored_errors = {errno.EPIPE, errno.EIO} if self.isatty() else {errno.EPIPE}

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in self._ignored_errors:
                raise
            return len(data)


def _reopen_stream(stream: TextIO) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper) or stream not in (sys.__stdout__, sys.__stderr__):
        return stream
    stream.flush()
    buffer = io.BufferedWriter(_TolerantFile(stream.fileno()))
    line_buffering = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=line_buffering)
