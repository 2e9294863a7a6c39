"""Reads a carved item's content: one extent, several, or base64 text."""

import binascii
import re
import string
from bisect import bisect_right
from itertools import accumulate

import numpy as np

from sensiscan.formats.carving.items import ByteRange, Encoding
from sensiscan.formats.integrity import BLOCK_BYTES, ReadAt

BASE64_SYMBOLS = (string.ascii_letters + string.digits + "+/-_").encode()
SYMBOLS_PER_GROUP, BYTES_PER_GROUP = 4, 3
SEPARATOR, INVALID = b" ", b"\0"

# Line breaks as XML and JSON escape them. Each replacement has the length of what it replaces.
_ESCAPES = {escape: SEPARATOR * len(escape) for escape in (b"&#10;", b"&#13;", b"\\n", b"\\r")}
_ESCAPES |= {escape: SEPARATOR * len(escape) for escape in (b"&#xA;", b"&#xD;", b"&#xa;", b"&#xd;")}
# Line breaks in a URL, the quoting of a reply, and escaped symbols.
_ESCAPES |= {e: SEPARATOR * len(e) for e in (b"%0A", b"%0D", b"\n> >", b"\n>>", b"\n>")}
_ESCAPES |= {e: b"/".rjust(len(e)) for e in (b"\\/", b"\\u002F", b"\\u002f", b"%2F", b"%2f")}
_ESCAPES |= {e: b"+".rjust(len(e)) for e in (b"&#43;", b"\\u002B", b"\\u002b", b"%2B", b"%2b")}
_ESCAPES[b"\0\0"] = b"!!"  # A single zero is half of a UTF-16 character, but two end the text.
_MAX_ESCAPE_BYTES = max(map(len, _ESCAPES))
_NORMALIZED = bytes(
    byte if byte in BASE64_SYMBOLS else SEPARATOR[0] if byte in b" \t\r\n\0" else INVALID[0]
    for byte in range(256)
).translate(bytes.maketrans(b"-_", b"+/"))
_KEY = re.compile(rf"(\d+-\d+(?:,\d+-\d+)*)(?::{Encoding.BASE64}:(\d+)-(\d+))?")


def read_normalized_text(read_at: ReadAt, start: int, end: int) -> bytes:
    """Return a standard base64 symbol, `SEPARATOR` or `INVALID` for each byte of the range."""
    margin = min(start, _MAX_ESCAPE_BYTES)
    text = read_at(start - margin, margin + end - start + _MAX_ESCAPE_BYTES)
    for escape, replacement in _ESCAPES.items():
        if escape[:1] in text and escape[-1:] in text:
            text = text.replace(escape, replacement)
    return text[margin : margin + end - start].translate(_NORMALIZED)


def decode_symbols(symbols: bytes) -> bytes:
    if len(symbols) % SYMBOLS_PER_GROUP == 1:
        symbols = symbols[:-1]
    return binascii.a2b_base64(symbols + b"==")


class Base64Text:
    """Random access to the bytes that the text from `start` encodes, up to an invalid byte."""

    def __init__(self, read_at: ReadAt, start: int, limit: int) -> None:
        self._read_text, self._start, self.end = read_at, start, start
        self._symbol_counts = [0]  # Before each block of the text.
        self._cached_block = -1, b""
        while self.end < limit:
            text = read_normalized_text(read_at, self.end, min(limit, self.end + BLOCK_BYTES))
            text = text.partition(INVALID)[0]
            self._symbol_counts.append(self._symbol_counts[-1] + len(text) - text.count(SEPARATOR))
            self.end += len(text)
            if len(text) < BLOCK_BYTES:
                break
        self.size = self._symbol_counts[-1] * BYTES_PER_GROUP // SYMBOLS_PER_GROUP

    def read_at(self, offset: int, count: int) -> bytes:
        if (count := min(count, self.size - offset)) <= 0:
            return b""
        first = offset // BYTES_PER_GROUP * SYMBOLS_PER_GROUP
        last = -(-(offset + count) // BYTES_PER_GROUP) * SYMBOLS_PER_GROUP
        blocks = range(self._find_block(first), self._find_block(last - 1) + 1)
        symbols = b"".join(self._read_block(block).translate(None, SEPARATOR) for block in blocks)
        base = self._symbol_counts[blocks[0]]
        data = decode_symbols(symbols[first - base : last - base])
        return data[offset % BYTES_PER_GROUP :][:count]

    def find_text_offset(self, group: int) -> int:
        """Return the offset in the source of the first symbol of a group of four."""
        symbol = group * SYMBOLS_PER_GROUP
        if symbol >= self._symbol_counts[-1]:
            return self.end
        block = self._find_block(symbol)
        indexes = np.flatnonzero(np.frombuffer(self._read_block(block), np.uint8) != SEPARATOR[0])
        return self._start + block * BLOCK_BYTES + int(indexes[symbol - self._symbol_counts[block]])

    def _find_block(self, symbol: int) -> int:
        return min(bisect_right(self._symbol_counts, symbol), len(self._symbol_counts) - 1) - 1

    def _read_block(self, block: int) -> bytes:
        if self._cached_block[0] != block:
            start = self._start + block * BLOCK_BYTES
            end = min(self.end, start + BLOCK_BYTES)
            self._cached_block = block, read_normalized_text(self._read_text, start, end)
        return self._cached_block[1]


def open_item(read_at: ReadAt, key: str) -> tuple[ReadAt, int]:
    """Return a reader of the content that a `CarvedItem.key` describes, and its size."""
    if not (match := _KEY.fullmatch(key)):
        raise ValueError(f"invalid key of a carved item: {key!r}")
    offsets = [int(number) for number in re.split("[-,]", match[1])]
    extents = list(zip(offsets[::2], offsets[1::2], strict=True))
    if match[2] is None:
        return _join_extents(read_at, extents)
    text = Base64Text(read_at, *extents[0])
    return _join_extents(text.read_at, [(int(match[2]), int(match[3]))])


def _join_extents(read_at: ReadAt, extents: list[ByteRange]) -> tuple[ReadAt, int]:
    positions = list(accumulate((end - start for start, end in extents), initial=0))

    def read_joined(offset: int, count: int) -> bytes:
        parts = []
        for (start, end), position in zip(extents, positions, strict=False):
            first = max(start, start + offset - position)
            last = min(end, start + offset + count - position)
            if first < last:
                parts.append(read_at(first, last - first))
        return b"".join(parts)

    return read_joined, positions[-1]
