"""The interface that every document format implements."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sensiscan.evidence.container_types import ByteRange, ReadMonitor
from sensiscan.evidence.containers.streams import FileObjectSource
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import Reason

_SEARCH_BYTES = 1 << 20

MediaTest = Callable[[RandomAccessSource, str], bool]
"""Takes a part's content and its file name or "", and returns whether it may hold media."""


class EmbeddedFile(NamedTuple):
    key: str
    """The argument for `Document.open`, without "/". Cases store it."""
    name: str
    offset: int
    """Where its data starts in the document."""
    size: int
    caveat: Reason | None = None


class Document(ABC):
    def __init__(self, source: RandomAccessSource, monitor: ReadMonitor) -> None:
        self._source, self._monitor = source, monitor
        self.consumed: list[ByteRange] = []
        """The ranges that `list_files` has examined, and that must not be carved as well."""
        self.unexamined: Reason | None = None
        """Set by `list_files` for a part that neither it nor the carver can read."""

    @abstractmethod
    def list_files(self, has_media: MediaTest) -> Iterator[EmbeddedFile]: ...

    @abstractmethod
    def open(self, key: str) -> RandomAccessSource: ...

    def _find_all(self, text: bytes, start: int = 0) -> Iterator[int]:
        """Yield the offset of each occurrence of `text` in the document."""
        for offset in range(start, self._source.size, _SEARCH_BYTES):
            self._monitor.heartbeat()
            data, index = self._source.read_at(offset, _SEARCH_BYTES + len(text) - 1), -1
            while (index := data.find(text, index + 1)) >= 0:
                yield offset + index


def wrap_bytes(data: bytes) -> RandomAccessSource:
    return FileObjectSource(io.BytesIO(data), len(data))
