"""Propagates exceptions through a C library that reads its input through Python callbacks."""

from collections.abc import Iterator
from contextlib import contextmanager

from sensiscan.evidence.container_types import ContainerError
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import Reason


class ErrorRelay:
    """pytsk3 and pyewf turn a callback's exception into an OSError, or discard it."""

    def __init__(self) -> None:
        self._pending_error: BaseException | None = None
        self.first_error: ContainerError | None = None
        """The first `ContainerError` from a read, even if the library ignored it."""

    def read_source(self, source: RandomAccessSource, offset: int, length: int) -> bytes:
        """Read on behalf of the library, saving any exception for `translate_errors`."""
        try:
            return source.read_at(offset, length)
        except BaseException as error:
            self._pending_error = error
            if isinstance(error, ContainerError):
                self.first_error = self.first_error or error
            raise OSError("the source could not be read") from None

    @contextmanager
    def translate_errors(self, reason: Reason) -> Iterator[None]:
        """Replace a library error with the saved exception, or else `ContainerError(reason)`."""
        try:
            yield
        except (OSError, RuntimeError, OverflowError) as error:
            pending_error, self._pending_error = self._pending_error, None
            raise pending_error or ContainerError(reason) from error
        pending_error, self._pending_error = self._pending_error, None
        if pending_error and not isinstance(pending_error, ContainerError):
            raise pending_error
