"""The integrity parser for FLV, which also counts the video frames."""

import struct

from sensiscan.formats.integrity import (
    BlockReader,
    IntegrityReport,
    walk_elements,
)
from sensiscan.formats.signatures import HEADER_BYTES

_FLV_FILE_HEADER = struct.Struct(">5xI")  # The offset of the body.
_FLV_TAG_HEADER = struct.Struct(">B3s4x3s")  # Type, content size, stream ID (always 0).
_FLV_BACK_POINTER_BYTES = 4
_FLV_AUDIO, _FLV_VIDEO, _FLV_SCRIPT = 8, 9, 18
_FLV_ENCRYPTED_FLAG = 0x20
# A video tag starts with the frame type and the codec ID, or in "enhanced" FLV with the packet
# type, which the codec's four-character code follows.
_FLV_VIDEO_HEADER_BYTES, _FLV_ENHANCED_FLAG, _FLV_LOW_MASK = 5, 0x80, 0x0F
_FLV_FRAME_TYPE_MASK, _FLV_COMMAND_FRAME = 0x70, 0x50
_FLV_ENHANCED_START, _FLV_ENHANCED_FRAME_TYPES = 0, (1, 3)
_FLV_CODECS_WITH_PACKET_TYPE, _FLV_FRAME_PACKET, _FLV_END_PACKET = (7, 9, 12), 1, 2
_FLV_FILE_SIZE_KEY, _FLV_NUMBER = b"\0\x08filesize\0", struct.Struct(">d")


def _parse_flv_video_header(header: bytes) -> tuple[bytes | None, bool]:
    """Return the codec, if the tag has a frame or parameters, and whether it has a frame."""
    flags, packet_type = header[:2]
    low_bits = flags & _FLV_LOW_MASK
    if flags & _FLV_FRAME_TYPE_MASK == _FLV_COMMAND_FRAME:
        return None, False
    if flags & _FLV_ENHANCED_FLAG:
        is_frame = low_bits in _FLV_ENHANCED_FRAME_TYPES
        return header[1:] if is_frame or low_bits == _FLV_ENHANCED_START else None, is_frame
    if low_bits in _FLV_CODECS_WITH_PACKET_TYPE:
        codec = None if packet_type == _FLV_END_PACKET else bytes([low_bits])
        return codec, packet_type == _FLV_FRAME_PACKET
    return bytes([low_bits]), True


def check_flv(reader: BlockReader, report: IntegrityReport) -> None:
    last_codec = None

    def parse_header(header: bytes) -> int | None:
        nonlocal last_codec
        tag_type, size, stream_id = _FLV_TAG_HEADER.unpack_from(header)
        is_known = tag_type & ~_FLV_ENCRYPTED_FLAG in (_FLV_AUDIO, _FLV_VIDEO, _FLV_SCRIPT)
        if not is_known or any(stream_id):
            return None
        if tag_type == _FLV_VIDEO:
            report.video_stream_ids.add(0)
        if tag_type == _FLV_VIDEO and int.from_bytes(size) > _FLV_VIDEO_HEADER_BYTES:
            codec, is_frame = _parse_flv_video_header(header[_FLV_TAG_HEADER.size :])
            report.frame_count += is_frame
            if codec and last_codec not in (None, codec):
                report.part_offsets.append(reader.element_offset)
            last_codec = codec or last_codec
        return _FLV_TAG_HEADER.size + int.from_bytes(size) + _FLV_BACK_POINTER_BYTES

    (body_offset,) = _FLV_FILE_HEADER.unpack(reader.read_padded(0, _FLV_FILE_HEADER.size))
    span = body_offset + _FLV_BACK_POINTER_BYTES, reader.size
    walk_elements(
        reader, report, span, _FLV_TAG_HEADER.size + _FLV_VIDEO_HEADER_BYTES, parse_header
    )
    value = reader.read_at(0, HEADER_BYTES).partition(_FLV_FILE_SIZE_KEY)[2]
    if len(value) >= _FLV_NUMBER.size:
        (declared_size,) = _FLV_NUMBER.unpack_from(value)
        report.has_valid_end = 0 < declared_size <= reader.size
        if report.corrupt_offset == declared_size:
            report.end_offset, report.corrupt_offset = report.corrupt_offset, None
