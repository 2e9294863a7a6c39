"""A video together with what a scan found out about how to decode it."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import BinaryIO, cast

from sensiscan.formats.splice import Splice
from sensiscan.types import DecodingHints

SpanOpener = Callable[[str], AbstractContextManager[BinaryIO]]
"""Takes the SHA-256 of a cache span."""


class HintedFile(io.RawIOBase):
    def __init__(self, content: Splice, hints: DecodingHints) -> None:
        self.hints, self._content, self._position = hints, content, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._content.size)[whence]
        return self._position

    def read(self, count: int = -1) -> bytes:
        data = self._content.read_at(self._position, self._content.size if count < 0 else count)
        self._position += len(data)
        return data


def read_file_at(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def attach_hints(file: BinaryIO, hints: DecodingHints) -> BinaryIO:
    """`file` must already include the spans of `hints`."""
    content = Splice().add_range(partial(read_file_at, file), 0, file.seek(0, io.SEEK_END))
    return cast(BinaryIO, HintedFile(content, hints))


@contextmanager
def join_spans(file: BinaryIO, hints: DecodingHints, open_span: SpanOpener) -> Iterator[BinaryIO]:
    """Append the spans of `hints` to `file`, with zeros for gaps. One span is open at a time."""
    open_spans: dict[str, BinaryIO] = {}

    def read_span(sha256: str, offset: int, count: int) -> bytes:
        if sha256 not in open_spans:
            open_spans.clear()
            stack.close()
            open_spans[sha256] = stack.enter_context(open_span(sha256))
        return read_file_at(open_spans[sha256], offset, count)

    content = Splice().add_range(partial(read_file_at, file), 0, file.seek(0, io.SEEK_END))
    for span in hints.spans:
        content.add_range(lambda _, count: bytes(count), content.size, span.offset)
        content.add_range(partial(read_span, span.sha256), content.size - span.offset, span.size)
    with ExitStack() as stack:
        yield cast(BinaryIO, HintedFile(content, hints))
