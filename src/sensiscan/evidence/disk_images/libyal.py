"""Adapters for the libyal libraries, which all read file objects and share one interface."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sensiscan.evidence.container_types import (
    ByteRange,
    ContainerEntry,
    ContainerError,
    CorruptRangeError,
    ReadMonitor,
    RemainderOrigin,
    describe_corruption,
)
from sensiscan.evidence.containers.error_relay import ErrorRelay
from sensiscan.evidence.containers.remainders import END_OF_SOURCE, build_remainder_entry, find_gaps
from sensiscan.evidence.containers.streams import SourceFile
from sensiscan.formats.container_signatures import RandomAccessSource


class RelayedFile(SourceFile):
    """A file object whose exceptions `relay` raises again after the library has returned."""

    def __init__(self, source: RandomAccessSource, relay: ErrorRelay) -> None:
        super().__init__(source)
        self._relay = relay

    def _read_range(self, offset: int, length: int) -> bytes:
        return self._relay.read_source(self._source, offset, length)


class LibyalSession:
    """The files and the error handling of one format's library."""

    def __init__(self, description: str, monitor: ReadMonitor) -> None:
        self.monitor = monitor
        self.relay = ErrorRelay()
        self.open_reason = describe_corruption(
            f"{description} that is corrupt, truncated or of an unsupported variant"
        )
        self.read_reason = describe_corruption(f"{description} that is corrupt or truncated here")
        self.references: list[object] = []
        """The libraries do not count all references to their files and parent handles."""

    def wrap_source(self, source: RandomAccessSource) -> RelayedFile:
        file = RelayedFile(source, self.relay)
        self.references.append(file)
        return file

    def open_handle(self, handle: Any, source: RandomAccessSource) -> Any:
        self.references.append(handle)
        with self.relay.translate_errors(self.open_reason):
            handle.open_file_object(self.wrap_source(source))
        return handle


class LibyalSource:
    """The content of a disk, volume or file that a library has opened."""

    def __init__(self, session: LibyalSession, handle: Any, size: int) -> None:
        self._session, self._handle = session, handle
        self.size = size

    def read_at(self, offset: int, length: int) -> bytes:
        length = min(length, self.size - offset)
        if length <= 0:
            return b""
        session = self._session
        session.monitor.heartbeat()  # A sparse range causes no read of the host file.
        session.monitor.consume_budget(length)
        try:
            with session.relay.translate_errors(session.read_reason):
                data: bytes = self._handle.read_buffer_at_offset(length, offset)
                if len(data) < length:
                    raise OSError("short read")
        except ContainerError as error:
            if error.reason is session.read_reason:
                raise CorruptRangeError(error.reason) from error
            raise
        return data


class SingleVolume:
    """A container whose only entry is a nameless disk or volume."""

    def __init__(self, volume: RandomAccessSource) -> None:
        self._volume = volume

    def list_entries(self) -> Iterator[ContainerEntry]:
        yield ContainerEntry("", "", is_volume=True)

    def open(self, key: str) -> RandomAccessSource:
        return self._volume


class VirtualDisk(SingleVolume):
    """The bytes of its file that the disk does not map are its remainder."""

    def __init__(
        self,
        volume: RandomAccessSource,
        list_used_ranges: Callable[[], Iterable[ByteRange]],
        error: ContainerError | None = None,
    ) -> None:
        """`error` says why the container may hold more than `volume`."""
        super().__init__(volume)
        self._list_used_ranges, self._error = list_used_ranges, error

    def list_entries(self) -> Iterator[ContainerEntry]:
        yield from super().list_entries()
        try:
            gaps = list(find_gaps(self._list_used_ranges(), END_OF_SOURCE))
        except (ArithmeticError, LookupError, ValueError) as error:
            reason = describe_corruption("a virtual disk with an invalid block table")
            raise ContainerError(reason) from error
        yield build_remainder_entry(RemainderOrigin.UNLISTED, gaps)
        if self._error:
            raise self._error
