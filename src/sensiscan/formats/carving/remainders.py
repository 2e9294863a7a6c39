"""Finds the bytes of a file that its own format does not consume, and says what they are like."""

from collections.abc import Callable
from enum import StrEnum

import numpy as np

from sensiscan.formats import signatures
from sensiscan.formats.carving.audio import AUDIO_SIGNATURE, parse_audio
from sensiscan.formats.carving.carver import carve_range, ignore_heartbeat
from sensiscan.formats.carving.items import PAYLOAD_FORMATS, ByteRange, CarvedKind
from sensiscan.formats.carving.mp4 import FIRST_BOX_TYPES, parse_mp4
from sensiscan.formats.carving.registry import (
    ARCHIVE_SIGNATURES,
    SIGNATURES,
    LengthParser,
    get_signature_set,
)
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.formats.integrity import ReadAt
from sensiscan.formats.signatures import MediaKind
from sensiscan.intervals import merge_intervals

MIN_DENSE_BYTES = 1 << 15
_WINDOW_BYTES, _READ_BYTES, _MIN_DENSE_BITS_PER_BYTE = 1 << 12, 1 << 18, 7.3
_FILL_BYTES = (b"\0", b"\xff")
_STREAM_FORMATS = {"mpegts": "ts", "mpeg": "mpg", "h264": "h264", "hevc": "hevc"}
_RESUMABLE_FORMATS = frozenset({"ts", "mpg", "dav", "h264", "hevc", "m2v", "m4v", "mjpeg", "dv"})
"""A demuxer finds the next frame of these after any gap."""
_MAX_FRAME_HEADER_BYTES, _MAX_FIRST_SIGNATURE_BYTES = 4096, 48


class RemainderKind(StrEnum):
    BLANK = "blank"
    SMALL = "small"
    SPARSE = "sparse"
    """Large, but with too little entropy to be compressed media."""
    DENSE = "dense"
    """It has at least `MIN_DENSE_BYTES` that look compressed or encrypted."""


def classify_remainder(
    read_at: ReadAt, start: int, end: int, heartbeat: Callable[[], None] = ignore_heartbeat
) -> RemainderKind:
    is_blank, dense_bytes = True, 0
    for offset in range(start, end, _READ_BYTES):
        heartbeat()
        block = read_at(offset, min(_READ_BYTES, end - offset))
        if any(block == fill * len(block) for fill in _FILL_BYTES):
            continue
        is_blank = is_blank and not block.translate(None, b"".join(_FILL_BYTES))
        for index in range(0, len(block) - _WINDOW_BYTES + 1, _WINDOW_BYTES):
            counts = np.bincount(np.frombuffer(block, np.uint8, _WINDOW_BYTES, index))
            frequencies = counts[counts > 0] / _WINDOW_BYTES
            if -(frequencies @ np.log2(frequencies)) >= _MIN_DENSE_BITS_PER_BYTE:
                dense_bytes += _WINDOW_BYTES
            if dense_bytes >= MIN_DENSE_BYTES:
                return RemainderKind.DENSE
    if is_blank:
        return RemainderKind.BLANK
    return RemainderKind.SMALL if end - start < MIN_DENSE_BYTES else RemainderKind.SPARSE


def find_unconsumed_ranges(
    read_at: ReadAt, size: int, heartbeat: Callable[[], None] = ignore_heartbeat
) -> list[ByteRange]:
    """Return the ranges that the file's video, audio or picture format skips; else all of it.

    Where a format gives no way to check its payload, only the files found in it are returned.
    """
    source = CarvingSource(read_at, size, heartbeat)
    source.collects_opaque_ranges = True
    header = source.read_at(0, signatures.HEADER_BYTES)
    parsers = _find_header_parsers(header)
    items = (parse(source, 0) for parse in parsers)
    item = next((item for item in items if item and item.offset == 0), None)
    stream_format = _STREAM_FORMATS.get(signatures.detect_stream_format(header) or "")
    kind = signatures.detect_media_kind(header, "")
    if item and item.format not in _RESUMABLE_FORMATS:
        ranges = [*item.opaque_ranges, (item.end, size)]
        is_video = item.kind is CarvedKind.VIDEO or item.format == "heic"  # Its tiles are HEVC.
        ranges += _find_foreign_files(source, item.verified_length, item.end, is_video)
    elif stream_format := item.format if item else stream_format:
        ranges = _find_stream_gaps(source, stream_format)
    elif not parsers and (kind is not MediaKind.OTHER or signatures.is_audio_format(header)):
        ranges = _find_foreign_files(source, 1, size, kind is MediaKind.VIDEO)
    else:
        ranges = [(0, size)]
    return merge_intervals(
        (start, min(end, size)) for start, end in ranges if start < min(end, size)
    )


def _find_header_parsers(header: bytes) -> list[LengthParser]:
    if AUDIO_SIGNATURE.match(header):
        return [parse_audio]
    hits = get_signature_set().find_hits(header[:_MAX_FIRST_SIGNATURE_BYTES])
    parsers: list[LengthParser] = []
    for offset, index in hits:
        signature = SIGNATURES[index]
        if offset == signature.offset and signature not in ARCHIVE_SIGNATURES:
            parsers.append(signature.parse)
    return [parse_mp4] if signatures.get_first_box_type(header) in FIRST_BOX_TYPES else parsers


def _find_foreign_files(
    source: CarvingSource, start: int, end: int, is_video: bool
) -> list[ByteRange]:
    """Return the ranges of the items that cannot be frames or previews of the file around them."""
    return [
        (item.offset, item.end)
        for item in carve_range(source.read_uncached, source.size, start, end, source.heartbeat)
        if item.format not in ("jpg", "mjpeg")
        and not (is_video and (item.is_remnant or item.format in _RESUMABLE_FORMATS))
    ]


def _find_stream_gaps(source: CarvingSource, format_name: str) -> list[ByteRange]:
    """Return what lies between the pieces of a stream, except a recorder's own frame headers."""
    ranges, position = [], 0
    items = carve_range(source.read_uncached, source.size, heartbeat=source.heartbeat)
    for item in sorted(items, key=lambda item: item.offset):
        if item.format == format_name:
            if item.offset - position > _MAX_FRAME_HEADER_BYTES:
                ranges.append((position, item.offset))
            position = max(position, item.end)
        elif not item.is_remnant and (item.has_certain_end or item.format not in PAYLOAD_FORMATS):
            ranges.append((item.offset, item.end))
    return [*ranges, (position, source.size)]
