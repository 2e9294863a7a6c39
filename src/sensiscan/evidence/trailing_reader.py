"""Lets a second parser share the read that a decoder drives through a `HashingReader`."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Semaphore
from typing import TypeVar

from sensiscan.evidence.hashing import HashingReader
from sensiscan.formats.container_signatures import RandomAccessSource

T = TypeVar("T")

# A few distant reads, as of a trailing index, go to the file at once.
_MIN_DISTANT_BYTES, _MAX_DIRECT_BYTES = 4 << 20, 4 << 20


class _TrailingSource:
    """Its reads wait until the bytes have been hashed, and so come from the reader's buffer.

    The parser has a thread only to keep its stack: it never runs while the reader's caller does.
    """

    def __init__(self, reader: HashingReader, size: int) -> None:
        self._reader, self.size = reader, size
        self._parser_turn, self._reader_turn = Semaphore(0), Semaphore(0)
        self._is_finished = self._is_cancelled = False
        self._direct_bytes = 0

    def read_at(self, offset: int, length: int) -> bytes:
        reader, end = self._reader, min(offset + length, self.size)
        is_distant = offset > reader.hashed_bytes + _MIN_DISTANT_BYTES
        if is_distant and self._direct_bytes < _MAX_DIRECT_BYTES:
            self._direct_bytes += length
        else:
            while end > reader.hashed_bytes and not (reader.is_at_end or self._is_cancelled):
                self._reader_turn.release()
                self._parser_turn.acquire()
        if self._is_cancelled:
            raise InterruptedError("the read that the parser was following has stopped")
        return reader.read_without_hashing(offset, length)

    def run_parser(self, parse: Callable[[RandomAccessSource], T]) -> T:
        try:
            self._parser_turn.acquire()
            return parse(self)
        finally:
            self._is_finished = True
            self._reader_turn.release()

    def resume_parser(self) -> None:
        """Return when the parser has finished, or needs bytes that have not been hashed yet."""
        if not self._is_finished:
            self._parser_turn.release()
            self._reader_turn.acquire()

    def cancel_parser(self) -> None:
        self._is_cancelled = True
        self._parser_turn.release()


@contextmanager
def parse_behind_reader(
    reader: HashingReader, size: int, parse: Callable[[RandomAccessSource], T]
) -> Iterator[Future[T]]:
    """Run `parse` on the blocks that `reader` hashes. The result is set by `reader.finish`."""
    source = _TrailingSource(reader, size)
    with ThreadPoolExecutor(1) as executor:
        result = executor.submit(source.run_parser, parse)
        reader.on_block = source.resume_parser
        try:
            yield result
        finally:
            source.cancel_parser()
