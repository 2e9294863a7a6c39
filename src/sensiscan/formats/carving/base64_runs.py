"""Finds long runs of base64, and maps what is carved from them back to the text."""

import re
from dataclasses import replace

import numpy as np

from sensiscan.formats.carving.content import (
    BASE64_SYMBOLS,
    BYTES_PER_GROUP,
    INVALID,
    SEPARATOR,
    SYMBOLS_PER_GROUP,
    Base64Text,
    decode_symbols,
    read_normalized_text,
)
from sensiscan.formats.carving.items import CarvedItem, Encoding
from sensiscan.formats.carving.registry import SIGNATURES, get_signature_set
from sensiscan.formats.carving.source import CarvingSource

PROBE_BYTES = 128
_PROBE_STRIDE, _QUICK_PROBE_BYTES, _MIN_LETTERS_OF_EACH_CASE = 1024, 8, 12
_BACKWARD_BYTES, _PHASE_PROBE_BYTES, _MIN_RUN_BYTES = 2048, 2048, 512
_LONG_LINE = re.compile(rb"[^ ]{32}|(?:[^ ] ){32}")
_BYTE_CLASSES = np.zeros(256, np.uint8)  # 1 for text, 2 for the high byte of UTF-16, else 0.
_BYTE_CLASSES[list(BASE64_SYMBOLS + b" \t\r\n&#;\\%>")], _BYTE_CLASSES[0] = 1, 2
_TEXT_CLASS_WORDS = np.frombuffer(b"\1" * 8 + b"\1\2" * 4 + b"\2\1" * 4, np.uint64)


def find_base64_candidates(block: bytes, block_offset: int) -> list[int]:
    """Return the source offsets, one kilobyte apart, at which `block` looks like base64."""
    first = -block_offset % _PROBE_STRIDE
    count = (len(block) - first - PROBE_BYTES) // _PROBE_STRIDE + 1
    if count <= 0:
        return []
    probes = np.ndarray((count, PROBE_BYTES), np.uint8, block, first, (_PROBE_STRIDE, 1))
    words = _BYTE_CLASSES.take(probes[:, :_QUICK_PROBE_BYTES]).view(np.uint64)
    indexes = np.flatnonzero(words == _TEXT_CLASS_WORDS) // len(_TEXT_CLASS_WORDS)
    if not len(indexes):
        return []
    all_words = _BYTE_CLASSES.take(probes[indexes]).view(np.uint64)
    indexes = indexes[(all_words == words[indexes]).all(axis=1)]
    probes = probes[indexes]
    counts = [((probes - np.uint8(ord(letter))) < 26).sum(axis=1) for letter in "Aa"]
    indexes = indexes[np.minimum(*counts) >= _MIN_LETTERS_OF_EACH_CASE]
    return [block_offset + first + index * _PROBE_STRIDE for index in indexes.tolist()]


def open_base64_run(source: CarvingSource, offset: int, floor: int) -> Base64Text | None:
    """Return the run around `offset`, which starts at `floor` or later."""
    start = offset
    while start > floor:
        text = read_normalized_text(source.read_at, max(floor, start - _BACKWARD_BYTES), start)
        start -= len(text.rpartition(INVALID)[2])
        if INVALID in text or not text:
            break
    text = read_normalized_text(source.read_at, start, start + _PHASE_PROBE_BYTES)
    text = text.partition(INVALID)[0]
    if len(text) < _MIN_RUN_BYTES or not (line := _LONG_LINE.search(text)):
        return None
    # Words before the data, such as "base64", shift the groups of four symbols. A file signature
    # shows where a group starts; failing that, the first long line does.
    symbols = text.translate(None, SEPARATOR)
    first_hits = [
        (hit, phase)
        for phase in range(SYMBOLS_PER_GROUP)
        for hit, index in get_signature_set().find_hits(decode_symbols(symbols[phase:]))
        if not SIGNATURES[index].is_partial
    ]
    if not first_hits:
        return Base64Text(source.read_at, start + line.start(), source.size)
    indexes = np.flatnonzero(np.frombuffer(text, np.uint8) != SEPARATOR[0])
    return Base64Text(source.read_at, start + int(indexes[min(first_hits)[1]]), source.size)


def map_to_text(text: Base64Text, item: CarvedItem) -> CarvedItem:
    """Convert an item whose offsets are in the decoded bytes of `text`."""
    first_group, skipped_bytes = divmod(item.offset, BYTES_PER_GROUP)
    start = text.find_text_offset(first_group)
    length = text.find_text_offset(-(-item.end // BYTES_PER_GROUP)) - start
    return replace(
        item,
        offset=start,
        length=length,
        verified_length=length if item.verified_length == item.length else 0,
        encoding=Encoding.BASE64,
        decoded_range=(skipped_bytes, skipped_bytes + item.length),
    )
