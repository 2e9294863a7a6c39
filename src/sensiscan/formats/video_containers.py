"""Integrity parsers for video containers that can declare their own length."""

import re
import struct
import zlib

from sensiscan.formats import mp4_tracks
from sensiscan.formats.flv import check_flv
from sensiscan.formats.integrity import (
    BLOCK_BYTES,
    BlockReader,
    IntegrityParser,
    IntegrityReport,
    walk_elements,
)
from sensiscan.formats.iso_boxes import MIN_BOX_BYTES, Box, read_box
from sensiscan.formats.matroska import check_matroska


def _is_printable(tag: bytes) -> bool:
    return tag.isascii() and tag.decode().isprintable()


def _check_mp4(reader: BlockReader, report: IntegrityReport) -> None:
    seen: set[bytes] = set()
    tracks: dict[int, Box] = {}
    offset, last_type = 0, b""
    while offset < reader.size:
        box = read_box(reader, offset, reader.size)
        box_type, size = box.type, box.end - offset
        is_complete = last_type == b"mfra" or (b"moof" not in seen and {b"moov", b"mdat"} <= seen)
        if size < MIN_BOX_BYTES or not _is_printable(box_type) or offset + size > reader.size:
            # Phones append proprietary data, and recovered files end in slack space.
            if is_complete and box_type not in (b"mdat", b"moof", b"mfra"):
                report.end_offset = offset
            elif _is_printable(box_type) or reader.size - offset < 2 * MIN_BOX_BYTES:
                report.is_truncated = True
                seen.add(box_type)
            elif b"moof" in seen or b"moov" not in seen:
                report.corrupt_offset = offset
            break
        if box_type == b"ftyp" and {b"moov", b"mdat"} <= seen:
            report.end_offset = offset
            break
        report.has_appended_video |= box_type == b"moov" and box_type in seen
        if box_type == b"moov" and box_type not in seen:
            tracks = mp4_tracks.find_video_tracks(reader, box)
            report.frame_count += sum(
                mp4_tracks.count_track_samples(reader, t) for t in tracks.values()
            )
        elif box_type == b"moof":
            report.frame_count += mp4_tracks.count_fragment_samples(reader, box, set(tracks))
        if box_type == b"mdat":
            report.media_end_offset = offset + size
        seen.add(box_type)
        offset, last_type = offset + size, box_type
    report.is_truncated |= last_type == b"moof" and not report.is_corrupt
    report.has_index = b"moov" in seen
    report.has_valid_end = b"moof" not in seen or b"mfra" in seen


RIFF_CHUNK_HEADER = struct.Struct("<4sI")  # Tag, content size.
RIFF_LIST_HEADER_BYTES = 12  # A chunk header and a form type.
_RIFF_UNKNOWN_SIZES = (0, 0xFFFFFFFF)
_AVI_FRAME_TAG = re.compile(rb"\d\dd[bc]")


def _check_avi(reader: BlockReader, report: IntegrityReport) -> None:
    def parse_header(header: bytes) -> int | None:
        tag, size = RIFF_CHUNK_HEADER.unpack(header)
        if not _is_printable(tag):
            return None
        report.frame_count += bool(size and _AVI_FRAME_TAG.match(tag))
        return RIFF_LIST_HEADER_BYTES if tag == b"LIST" else len(header) + int(size) + size % 2

    offset, header_bytes = 0, RIFF_CHUNK_HEADER.size
    # After the first gigabyte, an AVI continues in RIFF chunks of form type AVIX.
    while not report.is_corrupt:
        header = reader.read_padded(offset, RIFF_LIST_HEADER_BYTES)
        tag, size = RIFF_CHUNK_HEADER.unpack_from(header)
        if tag != b"RIFF":
            return
        if offset and not header.endswith(b"AVIX"):
            return
        has_size = size not in _RIFF_UNKNOWN_SIZES
        report.is_unfinalized = not has_size and not offset
        report.end_offset = end = offset + header_bytes + size if has_size else reader.size
        walk_elements(reader, report, (offset + len(header), end), header_bytes, parse_header)
        report.has_valid_end = has_size and not offset
        offset = end + end % 2


_ASF_GUID_BYTES, _ASF_DATA_HEADER_BYTES, _MAX_ASF_HEADER_BYTES = 16, 50, 1 << 20
_ASF_OBJECT_HEADER = struct.Struct("<16xQ")  # The size of the object.
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_FILE_PROPERTIES = struct.Struct("<24xQ8xQ24xII")  # File size, packets, flags, packet size.
_ASF_BROADCAST_FLAG = 1
_ASF_ERROR_CORRECTION = b"\x82\0\0"
# The GUID of a simple index, and the end-of-stream marker.
_ASF_TRAILERS = (bytes.fromhex("90080033b1e5cf1189f400a0c90349cb"), b"$E\x08\0")


def _check_asf(reader: BlockReader, report: IntegrityReport) -> None:
    def parse_header(header: bytes) -> int | None:
        return int(packet_size) if header == _ASF_ERROR_CORRECTION else None

    (header_size,) = _ASF_OBJECT_HEADER.unpack(reader.read_padded(0, _ASF_OBJECT_HEADER.size))
    header_object = reader.read_at(0, min(header_size, _MAX_ASF_HEADER_BYTES))
    properties = header_object.partition(_ASF_FILE_PROPERTIES_GUID)[2]
    if len(properties) < _ASF_FILE_PROPERTIES.size:
        return
    file_size, packet_count, flags, packet_size = _ASF_FILE_PROPERTIES.unpack_from(properties)
    start = header_size + _ASF_DATA_HEADER_BYTES
    report.has_valid_end = has_length = not flags & _ASF_BROADCAST_FLAG and packet_count > 0
    report.end_offset = end = start + packet_count * packet_size if has_length else reader.size
    report.is_truncated = has_length and max(file_size, end) > reader.size
    # If the first packet starts with error-correction data, every packet does.
    if parse_header(reader.read_at(start, len(_ASF_ERROR_CORRECTION))):
        walk_elements(reader, report, (start, end), len(_ASF_ERROR_CORRECTION), parse_header)
    offset = None if has_length else report.corrupt_offset
    if offset and reader.read_at(offset, _ASF_GUID_BYTES).startswith(_ASF_TRAILERS):
        report.end_offset, report.corrupt_offset = offset, None


_IVF_FILE_HEADER_BYTES, _IVF_FRAME_HEADER_BYTES, _IVF_FRAME_SIZE_BYTES = 32, 12, 4


def _check_ivf(reader: BlockReader, report: IntegrityReport) -> None:
    def parse_header(header: bytes) -> int | None:
        size = int.from_bytes(header, "little")
        return _IVF_FRAME_HEADER_BYTES + size if size else None

    span = _IVF_FILE_HEADER_BYTES, reader.size
    walk_elements(reader, report, span, _IVF_FRAME_SIZE_BYTES, parse_header)


_MXF_KEY_PREFIX = b"\x06\x0e\x2b\x34"
_MXF_FOOTER_KEY = _MXF_KEY_PREFIX + b"\x02\x05\x01\x01\x0d\x01\x02\x01\x01\x04"
_MXF_KEY_BYTES, _MAX_MXF_HEADER_BYTES = 16, 25
_BER_LONG_FORM, _BER_BYTE_COUNT_MASK = 0x80, 0x0F


def _check_mxf(reader: BlockReader, report: IntegrityReport) -> None:
    def parse_header(header: bytes) -> int | None:
        if not header.startswith(_MXF_KEY_PREFIX):
            return None
        report.has_valid_end |= header.startswith(_MXF_FOOTER_KEY)
        length, start = header[_MXF_KEY_BYTES], _MXF_KEY_BYTES + 1
        if not length & _BER_LONG_FORM:
            return start + length
        end = start + (length & _BER_BYTE_COUNT_MASK)
        return end + int.from_bytes(header[start:end])

    walk_elements(reader, report, (0, reader.size), _MAX_MXF_HEADER_BYTES, parse_header)
    report.is_truncated |= not report.has_valid_end and not report.is_corrupt


_RM_CHUNK_HEADER = struct.Struct(">4sI")  # Tag, size.
_RM_PACKET_HEADER = struct.Struct(">HH")  # Version, size.
_RM_DATA_HEADER_BYTES, _MAX_RM_PADDING_BYTES, _MAX_RM_PACKET_VERSION = 18, 18, 1


def _check_real_media(reader: BlockReader, report: IntegrityReport) -> None:
    def parse_header(header: bytes) -> int | None:
        tag, size = _RM_CHUNK_HEADER.unpack(header)
        if tag == b"DATA":
            return _RM_DATA_HEADER_BYTES
        if not _is_printable(tag):
            version, size = _RM_PACKET_HEADER.unpack(tag)
            if version > _MAX_RM_PACKET_VERSION:
                return None
        return int(size) if size >= len(header) else None

    walk_elements(reader, report, (0, reader.size), _RM_CHUNK_HEADER.size, parse_header)
    # Writers end the data with a few zeros.
    if report.corrupt_offset and reader.size - report.corrupt_offset <= _MAX_RM_PADDING_BYTES:
        report.corrupt_offset = None


_SWF_FILE_HEADER = struct.Struct("<3sxIB")  # Signature, file size, the frame rectangle's start.
_SWF_FIXED_HEADER_BYTES = 12  # Everything but the frame rectangle.
_SWF_RECTANGLE_PREFIX_BITS = 5  # They hold the width in bits of each of its four coordinates.
_SWF_LONG_TAG_HEADER = struct.Struct("<HI")  # Type and short size, long size.
_SWF_SHORT_TAG_HEADER_BYTES, _SWF_SHORT_SIZE_MASK, _SWF_END_TAG = 2, 0x3F, 0


def _check_swf(reader: BlockReader, report: IntegrityReport) -> None:
    def parse_header(header: bytes) -> int | None:
        code, long_size = _SWF_LONG_TAG_HEADER.unpack(header)
        if code == _SWF_END_TAG:
            return None
        if (size := code & _SWF_SHORT_SIZE_MASK) == _SWF_SHORT_SIZE_MASK:
            return len(header) + int(long_size)
        return _SWF_SHORT_TAG_HEADER_BYTES + int(size)

    signature, end, rectangle = _SWF_FILE_HEADER.unpack(
        reader.read_padded(0, _SWF_FILE_HEADER.size)
    )
    # The other signatures mean a compressed file.
    report.is_checked = signature == b"FWS" and reader.size >= _SWF_FILE_HEADER.size
    if report.is_checked:
        report.end_offset = end
        coordinate_bits = rectangle >> 8 - _SWF_RECTANGLE_PREFIX_BITS
        rectangle_bytes = (_SWF_RECTANGLE_PREFIX_BITS + 4 * coordinate_bits + 7) // 8
        span = _SWF_FIXED_HEADER_BYTES + rectangle_bytes, end - _SWF_SHORT_TAG_HEADER_BYTES
        walk_elements(reader, report, span, _SWF_LONG_TAG_HEADER.size, parse_header)


_NUT_TRAILER_BYTES, _NUT_INDEX_SIZE_BYTES, _NUT_INDEX_START_CODE = 12, 8, b"NX"


def _check_nut(reader: BlockReader, report: IntegrityReport) -> None:
    index_size = int.from_bytes(reader.read_tail(_NUT_TRAILER_BYTES)[:_NUT_INDEX_SIZE_BYTES])
    start_code = reader.read_at(max(0, reader.size - index_size), len(_NUT_INDEX_START_CODE))
    report.is_truncated = start_code != _NUT_INDEX_START_CODE
    report.is_checked = False


_GIF_EXTENSION, _GIF_IMAGE, _GIF_TRAILER = b"!", b",", b";"
_GIF_FILE_HEADER_BYTES, _GIF_IMAGE_HEADER_BYTES, _GIF_EXTENSION_HEADER_BYTES = 13, 11, 2
_GIF_FILE_FLAGS_OFFSET, _GIF_IMAGE_FLAGS_OFFSET = 10, 9
_GIF_HAS_PALETTE, _GIF_PALETTE_SIZE_MASK, _MIN_GIF_PALETTE_BYTES = 0x80, 0x07, 6


def _check_gif(reader: BlockReader, report: IntegrityReport) -> None:
    def read_palette_size(flags_offset: int) -> int:
        flags = int.from_bytes(reader.read_at(flags_offset, 1))
        size = _MIN_GIF_PALETTE_BYTES << (flags & _GIF_PALETTE_SIZE_MASK)
        return size if flags & _GIF_HAS_PALETTE else 0

    offset = _GIF_FILE_HEADER_BYTES + read_palette_size(_GIF_FILE_FLAGS_OFFSET)
    while (marker := reader.read_at(offset, 1)) in (_GIF_EXTENSION, _GIF_IMAGE):
        start = offset
        if marker == _GIF_EXTENSION:
            offset += _GIF_EXTENSION_HEADER_BYTES
        else:
            offset += _GIF_IMAGE_HEADER_BYTES + read_palette_size(offset + _GIF_IMAGE_FLAGS_OFFSET)
        while sub_block_size := int.from_bytes(reader.read_at(offset, 1)):
            offset += 1 + sub_block_size
        offset += 1
        if not report.accept_element(start, marker, offset - start):
            return
    report.has_valid_end, report.is_truncated = marker == _GIF_TRAILER, not marker
    if report.has_valid_end:
        report.end_offset = offset
    elif marker:
        report.corrupt_offset = offset


_PNG_CHUNK_HEADER = struct.Struct(">I4s")  # Content size, type.
_PNG_SIGNATURE_BYTES, _PNG_CRC_BYTES, _MAX_PNG_CHUNK_BYTES = 8, 4, 1 << 28


def _check_apng(reader: BlockReader, report: IntegrityReport) -> None:
    offset = _PNG_SIGNATURE_BYTES
    while not report.has_valid_end:
        header = reader.read_padded(offset, _PNG_CHUNK_HEADER.size)
        size, tag = _PNG_CHUNK_HEADER.unpack(header)
        start = offset + _PNG_CHUNK_HEADER.size
        if start + size + _PNG_CRC_BYTES > reader.size:
            report.is_truncated = True
            return
        crc, is_plausible = zlib.crc32(tag), tag.isalpha() and size <= _MAX_PNG_CHUNK_BYTES
        for index in range(0, size if is_plausible else 0, BLOCK_BYTES):
            crc = zlib.crc32(reader.read_at(start + index, min(BLOCK_BYTES, size - index)), crc)
        if not is_plausible or crc != int.from_bytes(reader.read_at(start + size, _PNG_CRC_BYTES)):
            report.corrupt_offset = offset
            return
        if not report.accept_element(offset, header, len(header) + size + _PNG_CRC_BYTES):
            return
        report.has_valid_end = tag == b"IEND"
        offset = start + size + _PNG_CRC_BYTES
    report.end_offset = offset


CONTAINER_PARSERS: dict[str, IntegrityParser] = {
    "apng": _check_apng,
    "asf": _check_asf,
    "avi": _check_avi,
    "flv": check_flv,
    "gif": _check_gif,
    "ivf": _check_ivf,
    "live_flv": check_flv,
    "matroska": check_matroska,
    "mov": _check_mp4,
    "mxf": _check_mxf,
    "nut": _check_nut,
    "rm": _check_real_media,
    "swf": _check_swf,
}
"""By FFmpeg's name for the format."""
