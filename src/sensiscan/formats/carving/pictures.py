"""Finds the end of JPEG, PNG, GIF, WebP and BMP files, and of Motion JPEG streams."""

import re
import struct
from dataclasses import replace

from sensiscan.formats.carving.framing import follow_framing
from sensiscan.formats.carving.items import ByteRange, CarvedItem, CarvedKind, create_item
from sensiscan.formats.carving.riff import parse_riff_file
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.formats.signatures import HEADER_BYTES, MediaKind, detect_media_kind

_JPEG_SEGMENT_HEADER = struct.Struct(">BBHxHHB")  # 0xFF, marker, size; a frame's dimensions.
_MARKER_PREFIX, _MARKER_BYTES, _START_OF_SCAN, _END_OF_IMAGE = 0xFF, 2, 0xDA, 0xD9
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_TABLE_MARKERS = frozenset({0xC4, 0xCC, 0xDB, 0xDC, 0xDD})
_METADATA_MARKERS = frozenset({*range(0xE0, 0xF0), 0xFE})
_THUMBNAIL_SEGMENT_IDS = (b"Exif", b"JFXX", b"Phot")
NEXT_JPEG_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")
_JPEG_START = re.compile(rb"\xff\xd8\xff")
_BLANK_SECTOR = re.compile(bytes(32))
_MAX_BYTES_PER_JPEG_SAMPLE, _MIN_DAMAGED_BYTES = 2, 2048
_MAX_FRAME_GAP_BYTES, _MIN_MOTION_JPEG_FRAMES = 256, 3


def _parse_jpeg_frame(source: CarvingSource, start: int) -> tuple[CarvedItem, ByteRange] | None:
    """Return one JPEG, and its height and width."""
    offset, scan_start, max_scan_bytes, dimensions = start + _MARKER_BYTES, None, 0, (0, 0)
    opaque_ranges: list[ByteRange] = []
    while True:
        header = source.read_padded(offset, _JPEG_SEGMENT_HEADER.size)
        prefix, marker, size, height, width, components = _JPEG_SEGMENT_HEADER.unpack(header)
        end = offset + _MARKER_BYTES + size
        if prefix != _MARKER_PREFIX or marker == _END_OF_IMAGE:
            break
        if marker == _MARKER_PREFIX:
            end = offset + 1
        elif size < _MARKER_BYTES:
            break
        elif marker in _FRAME_MARKERS and not max_scan_bytes and width and 0 < components <= 4:
            dimensions, sample_count = (height, width), (height or width) * width * components
            max_scan_bytes = HEADER_BYTES + sample_count * _MAX_BYTES_PER_JPEG_SAMPLE
        elif marker == _START_OF_SCAN and max_scan_bytes:
            scan_start, limit = scan_start or end, min(source.size, end + max_scan_bytes)
            end = source.find_pattern(NEXT_JPEG_MARKER, end, limit) or limit
        elif marker in _METADATA_MARKERS:
            _add_metadata_ranges(source, opaque_ranges, offset, end)
        elif marker not in _TABLE_MARKERS:
            break
        offset = end
    if scan_start is None:
        return None
    is_certain = prefix == _MARKER_PREFIX and marker == _END_OF_IMAGE
    end = offset + _MARKER_BYTES if is_certain else min(offset, source.size)
    if not is_certain and not source.collects_opaque_ranges:
        end = source.find_pattern(_BLANK_SECTOR, scan_start, end) or end
        if end - scan_start < _MIN_DAMAGED_BYTES:
            return None
    item = create_item(
        start,
        end,
        "jpg",
        CarvedKind.PICTURE,
        is_certain=is_certain,
        verified_end=end if is_certain else scan_start,
        opaque_ranges=opaque_ranges,
    )
    return item, dimensions


def _add_metadata_ranges(
    source: CarvingSource, ranges: list[ByteRange], start: int, end: int
) -> None:
    """Record a metadata segment as opaque, except for the thumbnails that it is defined to hold."""
    if not source.collects_opaque_ranges:
        return
    if source.read_at(start + 2 * _MARKER_BYTES, 4) in _THUMBNAIL_SEGMENT_IDS:
        offset = start
        segment = CarvingSource(source.read_at, min(end, source.size), source.heartbeat)
        while (found := segment.find_pattern(_JPEG_START, offset, end)) is not None:
            offset = found + 1
            if segment.cost > end - start:
                break
            if thumbnail := _parse_jpeg_frame(segment, found):
                source.add_opaque_range(ranges, start, found)
                start = offset = thumbnail[0].end
    source.add_opaque_range(ranges, start, end)


def parse_jpeg(source: CarvingSource, start: int) -> CarvedItem | None:
    if not (first := _parse_jpeg_frame(source, start)):
        return None
    item, dimensions = first
    header = source.read_at(start, min(item.length, HEADER_BYTES))
    may_be_frame = detect_media_kind(header, "") is MediaKind.VIDEO
    last, frame_count = item, 1
    while may_be_frame and last.has_certain_end:
        found = source.find_pattern(_JPEG_START, last.end, last.end + _MAX_FRAME_GAP_BYTES)
        frame = None if found is None else _parse_jpeg_frame(source, found)
        if not frame or frame[1] != dimensions:
            break
        last, frame_count = frame[0], frame_count + 1
    if frame_count >= _MIN_MOTION_JPEG_FRAMES:
        item = create_item(start, last.end, "mjpeg", CarvedKind.VIDEO, verified_end=last.offset + 1)
    return replace(item, may_be_frame=may_be_frame)


_PNG_TYPE_FIELD = slice(4, 8)
_PNG_PIXEL_TYPES = (b"IDAT", b"fdAT")
_PNG_CHUNK_OVERHEAD_BYTES = 12


def parse_png(source: CarvingSource, start: int) -> CarvedItem | None:
    chunk_types: set[bytes] = set()

    def accept_element(offset: int, header: bytes, length: int) -> bool:
        if header[_PNG_TYPE_FIELD] in (b"IDAT", b"acTL"):
            chunk_types.add(header[_PNG_TYPE_FIELD])
        return True

    framing = follow_framing(
        source,
        start,
        "apng",
        accept_element=accept_element,
        is_opaque=lambda header: header[_PNG_TYPE_FIELD] not in _PNG_PIXEL_TYPES,
    )
    end, is_certain = framing.end, framing.report.has_valid_end
    if not is_certain and source.read_at(end + 4, 4) in _PNG_PIXEL_TYPES:
        end = min(source.size, end + source.read_integer(end, 4) + _PNG_CHUNK_OVERHEAD_BYTES)
        chunk_types.add(b"IDAT")
    if b"IDAT" not in chunk_types or (not is_certain and end - start < _MIN_DAMAGED_BYTES):
        return None
    return create_item(
        start,
        end,
        "png",
        CarvedKind.VIDEO if b"acTL" in chunk_types else CarvedKind.PICTURE,
        is_certain=is_certain,
        verified_end=framing.end,
        opaque_ranges=framing.opaque_ranges,
    )


_GIF_IMAGE, _GIF_EXTENSION = b",", b"!"
_GIF_SCREEN, _GIF_IMAGE_RECTANGLE = struct.Struct("<6xHH"), struct.Struct("<xHHHH")


def parse_gif(source: CarvingSource, start: int) -> CarvedItem | None:
    screen_width, screen_height = _GIF_SCREEN.unpack(source.read_padded(start, _GIF_SCREEN.size))
    image_count, is_on_screen = 0, True

    def accept_element(offset: int, header: bytes, length: int) -> bool:
        nonlocal image_count, is_on_screen
        if header.startswith(_GIF_IMAGE):
            rectangle = source.read_padded(offset, _GIF_IMAGE_RECTANGLE.size)
            left, top, width, height = _GIF_IMAGE_RECTANGLE.unpack(rectangle)
            is_on_screen &= left < left + width <= screen_width
            is_on_screen &= top < top + height <= screen_height
            image_count += 1
        return True

    framing = follow_framing(
        source,
        start,
        "gif",
        accept_element=accept_element,
        is_opaque=lambda h: h.startswith(_GIF_EXTENSION),
    )
    is_certain = framing.report.has_valid_end
    is_plausible = is_on_screen and framing.end - start >= _MIN_DAMAGED_BYTES
    if not image_count or not (is_certain or is_plausible):
        return None
    end = min(source.size, framing.end + is_certain)  # The trailer is one byte.
    return create_item(
        start,
        end,
        "gif",
        CarvedKind.VIDEO if image_count > 1 else CarvedKind.PICTURE,
        is_certain=is_certain,
        verified_end=end if is_certain else framing.last_header + 1,
        opaque_ranges=framing.opaque_ranges,
    )


_WEBP_PIXEL_TAGS = (b"VP8 ", b"VP8L", b"ANMF", b"ALPH")


def parse_webp(source: CarvingSource, start: int) -> CarvedItem | None:
    is_animated = detect_media_kind(source.read_at(start, 32), "") is MediaKind.VIDEO
    kind = CarvedKind.VIDEO if is_animated else CarvedKind.PICTURE
    return parse_riff_file(source, start, "webp", kind, _WEBP_PIXEL_TAGS)


# File size, pixel offset, header size, width, height, planes, bit depth, compression, pixel bytes.
_BMP_HEADER = struct.Struct("<2xI4xIIiiHHII")
_BMP_DEPTHS, _BMP_UNCOMPRESSED, _MAX_BMP_COMPRESSION = (1, 2, 4, 8, 16, 24, 32), (0, 3, 6), 6
_MAX_BMP_SIDE, _MAX_BMP_PADDING_BYTES = 1 << 16, 4


def parse_bmp(source: CarvingSource, start: int) -> CarvedItem | None:
    fields = _BMP_HEADER.unpack(source.read_padded(start, _BMP_HEADER.size))
    size, pixel_offset, header_size, width, height, planes, depth, compression, pixel_bytes = fields
    is_valid = planes == 1 and depth in _BMP_DEPTHS and compression <= _MAX_BMP_COMPRESSION
    is_valid &= source.read_at(start, 2) == b"BM"
    is_valid &= 0 < width < _MAX_BMP_SIDE and 0 < abs(height) < _MAX_BMP_SIDE
    if compression in _BMP_UNCOMPRESSED:
        pixel_bytes = (width * depth + 31) // 32 * 4 * abs(height)
    if not is_valid or not pixel_bytes or not header_size < pixel_offset < source.size - start:
        return None
    pixel_end = start + pixel_offset + pixel_bytes
    end = start + size if 0 <= start + size - pixel_end <= _MAX_BMP_PADDING_BYTES else pixel_end
    opaque_ranges: list[ByteRange] = []
    source.add_opaque_range(opaque_ranges, start + header_size, start + pixel_offset)
    return create_item(
        start,
        min(end, source.size),
        "bmp",
        CarvedKind.PICTURE,
        is_certain=end <= source.size,
        verified_end=start + header_size,
        opaque_ranges=opaque_ranges,
    )
