"""Decodes the text files that users provide: UTF-8, UTF-16 with a BOM, or Windows-1252."""

import io
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO, NamedTuple, TextIO

MAX_LINE_CHARACTERS = 1 << 20
_SAMPLE_BYTES = 1 << 20


class DecodedText(NamedTuple):
    text: str
    """Without the byte-order mark."""
    encoding: str


def decode_text(data: bytes) -> DecodedText:
    from bs4 import UnicodeDammit

    if not data:  # The library logs a warning for empty input.
        return DecodedText("", "utf-8")
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    return DecodedText(decoded.unicode_markup or "", decoded.original_encoding or "utf-8")


def open_text(file: BinaryIO) -> TextIO:
    """Stream `file` in the encoding of its first MiB, without the BOM or newline translation."""
    file.seek(0)
    sample = file.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:
        # Four aligned ASCII bytes end at a character boundary in every supported encoding.
        ends = (end for end in range(_SAMPLE_BYTES, 0, -4) if sample[end - 4 : end].isascii())
        sample = sample[: next(ends, _SAMPLE_BYTES)]
    file.seek(0)
    stream = io.TextIOWrapper(file, decode_text(sample).encoding, "replace", newline="")
    if stream.read(1) != "\ufeff":
        stream.seek(0)
    return stream


def iter_lines(stream: TextIO) -> Iterator[str]:
    """Yield each line with its terminator. Raise ValueError for an overlong or a binary line."""
    for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise ValueError(f"line {number} is longer than the limit of 1 MiB")
        if "\0" in line:
            raise ValueError(
                f"line {number} has NUL bytes: the file is binary, compressed, or UTF-16 without a "
                "byte-order mark; save it as UTF-8 text or as .xlsx"
            )
        yield line
