"""Recognises files whose header is lost, where no parser of a whole file can follow the rest."""

import re
from dataclasses import replace

from sensiscan.formats.carving.framing import follow_framing
from sensiscan.formats.carving.items import CarvedItem, CarvedKind, create_remnant
from sensiscan.formats.carving.pictures import NEXT_JPEG_MARKER
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.formats.iso_boxes import Box, find_box
from sensiscan.formats.signatures import JPEG_END

_MIN_PICTURE_BYTES, _MAX_SCAN_BYTES = 1 << 13, 1 << 25
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def parse_jpeg_scan(source: CarvingSource, start: int) -> CarvedItem | None:
    """Require coded data from the scan header up to the end-of-image marker."""
    end = source.find_pattern(NEXT_JPEG_MARKER, start + 1, start + _MAX_SCAN_BYTES)
    if not end or end - start < _MIN_PICTURE_BYTES or source.read_at(end, 2) != JPEG_END:
        return None
    return replace(create_remnant(start, end, "jpg", start), kind=CarvedKind.PICTURE)


def parse_png_chunks(source: CarvingSource, start: int) -> CarvedItem | None:
    framing = follow_framing(source, start, "apng", prefix=_PNG_SIGNATURE)
    if framing.end - start < _MIN_PICTURE_BYTES:
        return None
    return replace(create_remnant(start, framing.end, "png"), kind=CarvedKind.PICTURE)


_MAX_MEDIA_INFORMATION_BYTES, _SAMPLE_COUNT_OFFSET, _MIN_SAMPLE_COUNT = 1 << 26, 8, 2


def parse_video_track(source: CarvingSource, start: int) -> CarvedItem | None:
    """Require the sample table that follows an MP4's video media header box."""
    parent = Box(b"minf", start, start, start + _MAX_MEDIA_INFORMATION_BYTES, has_size=False)
    sizes = find_box(source, parent, b"stbl", b"stsz")
    if not sizes or source.read_integer(sizes.body + _SAMPLE_COUNT_OFFSET, 4) < _MIN_SAMPLE_COUNT:
        return None
    return create_remnant(start, sizes.end, "mp4", start)


ASF_PACKET = rb"\x82\0\0[\0-\x5f]\x5d"  # Error correction data, and the usual property flags.
_ASF_PACKET_PATTERN = re.compile(ASF_PACKET)
_MIN_ASF_PACKET_BYTES, _MAX_ASF_PACKET_BYTES, _MIN_ASF_PACKETS = 256, 1 << 16, 5


def parse_asf_packets(source: CarvingSource, start: int) -> CarvedItem | None:
    """Require several packets of one size."""
    second = source.find_pattern(_ASF_PACKET_PATTERN, start + 1, start + _MAX_ASF_PACKET_BYTES)
    if second is None or (packet_bytes := second - start) < _MIN_ASF_PACKET_BYTES:
        return None
    end = second
    while _ASF_PACKET_PATTERN.match(source.read_at(end, 8)):
        end += packet_bytes
    if end - start < _MIN_ASF_PACKETS * packet_bytes:
        return None
    return create_remnant(start, min(end, source.size), "asf", end - packet_bytes + 1)


MATROSKA_BLOCK = rb"\xa3[\x40-\x7f].[\x81\x82][\0-\x7f].[\0\x01\x80]."
"""A SimpleBlock with a two-byte size: its ID, size, track number, time and flags."""
_MATROSKA_BLOCK_HEADER = re.compile(
    rb"\xa3([\x80-\xff]|[\x40-\x7f].|[\x20-\x3f]..)[\x81-\x84]..[\0-\x0f\x80-\x8f]", re.DOTALL
)
_MAX_BLOCK_HEADER_BYTES, _MIN_FRAME_COUNT = 8, 6


def parse_matroska_blocks(source: CarvingSource, start: int) -> CarvedItem | None:
    """Follow the blocks of a cluster whose header is lost. A short video has only one cluster."""
    end = last_block = start
    block_count = 0
    while match := _MATROSKA_BLOCK_HEADER.match(source.read_at(end, _MAX_BLOCK_HEADER_BYTES)):
        size = int.from_bytes(match[1]) & ((1 << 7 * len(match[1])) - 1)
        last_block, end, block_count = end, end + match.end(1) + size, block_count + 1
    if block_count < _MIN_FRAME_COUNT or last_block - start < _MIN_PICTURE_BYTES:
        return None
    return create_remnant(start, min(end, source.size), "mkv", last_block + 1)


GIF_FRAME = rb"\x21\xf9\x04[\0-\x0f].[\0-\x03].\0\x2c"
"""A graphic control extension, and the first byte of the image that follows it."""
_GIF_HEADER = b"GIF89a" + bytes(7)


def parse_gif_frames(source: CarvingSource, start: int) -> CarvedItem | None:
    framing = follow_framing(source, start, "gif", prefix=_GIF_HEADER)
    is_long = framing.last_header - start >= _MIN_PICTURE_BYTES
    if framing.element_count < _MIN_FRAME_COUNT or not is_long:
        return None
    return create_remnant(start, framing.end, "gif", framing.last_header + 1)


_WEBP_FRAME_TAG, _CHUNK_HEADER_BYTES = b"ANMF", 8


def parse_webp_frames(source: CarvingSource, start: int) -> CarvedItem | None:
    end = last_frame = start
    while source.read_at(end, len(_WEBP_FRAME_TAG)) == _WEBP_FRAME_TAG:
        size = source.read_integer(end + len(_WEBP_FRAME_TAG), 4, is_little_endian=True)
        last_frame, end = end, end + _CHUNK_HEADER_BYTES + size + size % 2
    if last_frame - start < _MIN_PICTURE_BYTES:
        return None
    return create_remnant(start, min(end, source.size), "webp", last_frame + 1)
