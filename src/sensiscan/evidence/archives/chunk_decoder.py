"""Spools the output of a library that decompresses into a sequence of chunks."""

import io
from collections.abc import Callable, Iterator

from sensiscan.evidence.archives.spool import SpooledSource
from sensiscan.evidence.container_types import ReadMonitor
from sensiscan.formats.container_signatures import RandomAccessSource

# Small, because some decompressors return all that a chunk expands to.
_INPUT_CHUNK_BYTES = 1 << 14


class _DecodedChunkStream(io.BufferedIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._chunk = io.BytesIO()

    def read1(self, size: int = -1, /) -> bytes:
        if not (data := self._chunk.read(size)):
            self._chunk = io.BytesIO(next(self._chunks, b""))
        return data or self._chunk.read(size)


def spool_chunks(
    source: RandomAccessSource,
    decode: Callable[[RandomAccessSource], Iterator[bytes]],
    monitor: ReadMonitor,
) -> SpooledSource:
    """`decode(source)` yields the content, and raises `ContainerError` where it is corrupt."""
    return SpooledSource(source, lambda _: _DecodedChunkStream(decode(source)), monitor)


def read_chunks(source: RandomAccessSource) -> Iterator[bytes]:
    for offset in range(0, source.size, _INPUT_CHUNK_BYTES):
        yield source.read_at(offset, _INPUT_CHUNK_BYTES)
