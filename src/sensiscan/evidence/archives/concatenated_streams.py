"""Decodes consecutive bzip2 or xz streams as one.

`BZ2File` and `LZMAFile` take padding, or an error at the start of a later stream, for the end.
"""

import io
from collections.abc import Callable
from typing import BinaryIO, Protocol

_READ_BYTES = 1 << 16


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


class ConcatenatedStreams(io.BufferedIOBase):
    def __init__(
        self, create_decompressor: Callable[[], _Decompressor], magic: bytes, file: BinaryIO
    ) -> None:
        self._create_decompressor, self._magic, self._file = create_decompressor, magic, file
        self._decompressor = create_decompressor()
        self._is_at_end = False
        self.input_end = 0
        """The end of the last stream, or the start of the input on which the decoder failed."""

    def read1(self, size: int = -1, /) -> bytes:
        while not self._is_at_end:
            decompressor, data = self._decompressor, b""
            if decompressor.eof:
                self.input_end = self._file.tell() - len(decompressor.unused_data)
                self._is_at_end = not self._start_next_stream()
                continue
            if decompressor.needs_input:
                self.input_end = self._file.tell()
                if not (data := self._file.read(_READ_BYTES)):
                    raise EOFError
            if output := decompressor.decompress(data, max_length=size):
                return output
        return b""

    def _start_next_stream(self) -> bool:
        """Skip zero padding, and return whether another stream follows."""
        offset = self._file.seek(self.input_end)
        while data := self._file.read(_READ_BYTES):
            unpadded = data.lstrip(b"\0")
            offset += len(data) - len(unpadded)
            if unpadded:
                break
        self._file.seek(offset)
        if self._file.read(len(self._magic)) != self._magic:
            return False
        self._file.seek(offset)
        self._decompressor = self._create_decompressor()
        return True
