"""Integrity parsers for video streams, which declare no length and may start or end anywhere."""

import struct

import numpy as np

from sensiscan.formats import signatures
from sensiscan.formats.checksums import compute_mpeg_crc
from sensiscan.formats.integrity import (
    BLOCK_BYTES,
    BlockReader,
    IntegrityParser,
    IntegrityReport,
    walk_elements,
)
from sensiscan.formats.program_tables import ProgramTracker
from sensiscan.formats.signatures import HEADER_BYTES, TS_HEADER_BYTES, TS_PACKET_BYTES
from sensiscan.formats.video_containers import RIFF_CHUNK_HEADER, RIFF_LIST_HEADER_BYTES

RAW_FORMATS = frozenset({"h263", "h264", "hevc", "m4v", "mpegvideo", "vc1", "vvc"})
"""Elementary streams: coded frames without a container."""
START_CODE = b"\0\0\1"

_ZERO_SECTOR = bytes(512)
_MAX_RECORDER_HEADER_BYTES = 2048


def _find_stream_start(marker: bytes, reader: BlockReader, report: IntegrityReport) -> int | None:
    """Skip a recorder's proprietary header. A longer or zeroed prefix is reported as corruption."""
    prefix = reader.read_at(0, _MAX_RECORDER_HEADER_BYTES)
    if marker not in prefix or prefix.startswith(_ZERO_SECTOR):
        report.corrupt_offset = 0
        return None
    return prefix.index(marker)


_OGG_PAGE_HEADER = struct.Struct("<4sxB8xI8xB")  # Signature, flags, stream ID, segment count.
_OGG_END_OF_STREAM_FLAG, _OGG_CRC_FIELD = 4, slice(22, 26)


def _check_ogg(reader: BlockReader, report: IntegrityReport) -> None:
    open_stream_ids: set[int] = set()
    offset, header_bytes = 0, _OGG_PAGE_HEADER.size
    while len(header := reader.read_at(offset, header_bytes)) == header_bytes:
        signature, flags, stream_id, segment_count = _OGG_PAGE_HEADER.unpack(header)
        if signature != b"OggS" or (offset and not open_stream_ids):
            break
        segment_sizes = reader.read_at(offset + header_bytes, segment_count)
        size = header_bytes + segment_count + sum(segment_sizes)
        if offset + size > reader.size:
            report.is_truncated = True
            return
        if not _has_valid_ogg_crc(reader.read_at(offset, size)):
            report.corrupt_offset = offset
            return
        if not report.accept_element(offset, header, size):
            return
        open_stream_ids.add(stream_id)
        if flags & _OGG_END_OF_STREAM_FLAG:
            open_stream_ids.remove(stream_id)
        offset += size
    if offset and not open_stream_ids:
        report.has_valid_end, report.end_offset = True, offset
    elif len(header) == header_bytes:
        report.corrupt_offset = offset
    else:
        report.is_truncated = True


def _has_valid_ogg_crc(page: bytes) -> bool:
    stored, content = page[_OGG_CRC_FIELD], bytearray(page)
    content[_OGG_CRC_FIELD] = bytes(len(stored))
    return compute_mpeg_crc(content, 0) == stored


# Start code, stream ID, the packet size or a pack's first bytes, and a pack's stuffing length.
_PS_HEADER = struct.Struct(">3sBH7xB")
_PS_END_ID, _PS_PACK_ID, _PES_VIDEO_IDS = 0xB9, 0xBA, range(0xE0, 0xF0)
_PS_END_CODE_BYTES, _PES_HEADER_BYTES, _MPEG1_PACK_BYTES, _MPEG2_PACK_BYTES = 4, 6, 12, 14
_PACK_VERSION_MASK, _MPEG2_PACK_VERSION, _PACK_STUFFING_MASK = 0xC000, 0x4000, 0x07
_PACK_START_CODE = START_CODE + bytes([_PS_PACK_ID])
_MAX_PS_PADDING_BYTES = 64


def _check_program_stream(reader: BlockReader, report: IntegrityReport) -> None:
    padding_bytes = 0

    def parse_header(header: bytes) -> int | None:
        nonlocal padding_bytes
        start_code, stream_id, size, stuffing = _PS_HEADER.unpack(header)
        if start_code != START_CODE or stream_id < _PS_END_ID:
            # Video CDs pad each sector with a few zeros.
            padding_bytes += 1
            return 1 if header[0] == 0 and padding_bytes <= _MAX_PS_PADDING_BYTES else None
        padding_bytes = 0
        report.has_valid_end = stream_id == _PS_END_ID
        if stream_id == _PS_END_ID:
            return _PS_END_CODE_BYTES
        if stream_id == _PS_PACK_ID:
            if size & _PACK_VERSION_MASK == _MPEG2_PACK_VERSION:
                return _MPEG2_PACK_BYTES + int(stuffing & _PACK_STUFFING_MASK)
            return _MPEG1_PACK_BYTES
        if stream_id in _PES_VIDEO_IDS:
            report.video_stream_ids.add(stream_id)
        return _PES_HEADER_BYTES + int(size)

    # Raw CD sectors have their own headers and checksums between the packs.
    if (riff_header := reader.read_padded(0, RIFF_LIST_HEADER_BYTES)).endswith(b"CDXA"):
        _, declared_size = RIFF_CHUNK_HEADER.unpack_from(riff_header)
        report.is_truncated = declared_size > reader.size
    elif (start := _find_stream_start(START_CODE, reader, report)) is not None:
        start = max(start, reader.read_at(0, _MAX_RECORDER_HEADER_BYTES).find(_PACK_START_CODE))
        walk_elements(reader, report, (start, reader.size), _PS_HEADER.size, parse_header)
    # Data after the end code is slack, unless it contains another pack.
    offset = report.corrupt_offset if report.has_valid_end else None
    if offset and _PACK_START_CODE not in reader.read_at(offset, BLOCK_BYTES):
        report.corrupt_offset = None


_TS_HEADER = struct.Struct(">xHBB")  # Flags and packet ID, more flags, adaptation field size.
_TS_PAYLOAD_START_FLAG, _TS_PACKET_ID_MASK = 0x40, 0x1FFF  # The flag is in the second byte.
_TS_PACKETS_PER_READ = 4096
PES_VIDEO_START_CODES = tuple(START_CODE + bytes([stream_id]) for stream_id in _PES_VIDEO_IDS)


def _check_transport_stream(reader: BlockReader, report: IntegrityReport) -> None:
    layout = signatures.find_transport_layout(reader.read_at(0, HEADER_BYTES))
    if layout is None:
        report.corrupt_offset = 0
        return
    (start, stride), programs = layout, ProgramTracker()
    report.is_truncated = 0 < (reader.size - start) % stride < TS_PACKET_BYTES
    for offset in range(start, reader.size, stride * _TS_PACKETS_PER_READ):
        block = reader.read_at(offset, stride * _TS_PACKETS_PER_READ)
        sync_bytes = block[::stride]
        if out_of_sync := sync_bytes.lstrip(signatures.TS_SYNC_BYTE):
            report.corrupt_offset = offset + (len(sync_bytes) - len(out_of_sync)) * stride
            return
        starts_payload = np.frombuffer(block[1::stride], np.uint8) & _TS_PAYLOAD_START_FLAG
        for index in (np.flatnonzero(starts_payload) * stride).tolist():
            packet = block[index : index + TS_PACKET_BYTES].ljust(TS_PACKET_BYTES, b"\0")
            packet_id, flags, adaptation_size = _TS_HEADER.unpack_from(packet)
            skipped = 1 + adaptation_size if flags & signatures.TS_HAS_ADAPTATION_FIELD else 0
            packet_id, payload = packet_id & _TS_PACKET_ID_MASK, packet[TS_HEADER_BYTES + skipped :]
            if payload.startswith(PES_VIDEO_START_CODES):
                report.video_stream_ids.add(packet_id)
            elif part_offset := programs.find_part_offset(offset + index, packet_id, payload):
                report.part_offsets.append(part_offset)


_DAHUA_FRAME_HEADER = struct.Struct("<4s8xI")  # Signature, frame size.
_DAHUA_SIGNATURE, _MIN_DAHUA_FRAME_BYTES = b"DHAV", 24


def _check_dahua(reader: BlockReader, report: IntegrityReport) -> None:
    def parse_header(header: bytes) -> int | None:
        signature, size = _DAHUA_FRAME_HEADER.unpack(header)
        is_valid = signature == _DAHUA_SIGNATURE and size >= _MIN_DAHUA_FRAME_BYTES
        return int(size) if is_valid else None

    if (start := _find_stream_start(_DAHUA_SIGNATURE, reader, report)) is not None:
        walk_elements(reader, report, (start, reader.size), _DAHUA_FRAME_HEADER.size, parse_header)


_DV_SEQUENCE_BYTES, _DV_BLOCK_ID_BYTES, _DV_HEADER_SECTION_IDS = 12_000, 3, range(0x10, 0x20)
_DV_PAL_FLAG, _DV_PAL_SEQUENCES, _DV_NTSC_SEQUENCES = 0x80, 12, 10  # Per frame and channel.


def _check_dv(reader: BlockReader, report: IntegrityReport) -> None:
    def parse_header(header: bytes) -> int | None:
        section_id, _, block_number = header
        is_valid = section_id in _DV_HEADER_SECTION_IDS and not block_number
        return _DV_SEQUENCE_BYTES if is_valid else None

    walk_elements(reader, report, (0, reader.size), _DV_BLOCK_ID_BYTES, parse_header)
    is_pal = int.from_bytes(reader.read_at(_DV_BLOCK_ID_BYTES, 1)) & _DV_PAL_FLAG
    sequence_count = _DV_PAL_SEQUENCES if is_pal else _DV_NTSC_SEQUENCES
    report.is_truncated |= reader.size % (sequence_count * _DV_SEQUENCE_BYTES) > 0


def _check_raw_stream(reader: BlockReader, report: IntegrityReport) -> None:
    if reader.read_at(0, len(_ZERO_SECTOR)) == _ZERO_SECTOR:
        report.corrupt_offset = 0
    report.is_truncated = reader.read_tail(len(_ZERO_SECTOR)) == _ZERO_SECTOR


_MJPEG_TAIL_BYTES = 128


def _check_motion_jpeg(reader: BlockReader, report: IntegrityReport) -> None:
    report.is_truncated = signatures.JPEG_END not in reader.read_tail(_MJPEG_TAIL_BYTES)


_Y4M_FRAME_MARKER = b"FRAME"


def _check_y4m(reader: BlockReader, report: IntegrityReport) -> None:
    """Every frame must have the size of the first."""

    def parse_header(header: bytes) -> int | None:
        return frame_size if header == _Y4M_FRAME_MARKER else None

    _check_raw_stream(reader, report)
    start = reader.read_at(0, HEADER_BYTES).find(b"\n" + _Y4M_FRAME_MARKER) + 1
    for offset in range(start + 1, reader.size, BLOCK_BYTES):
        block = reader.read_at(offset, BLOCK_BYTES + len(_Y4M_FRAME_MARKER))
        if (index := block.find(_Y4M_FRAME_MARKER + b"\n")) >= 0:
            frame_size = offset + index - start
            span = start, reader.size
            walk_elements(reader, report, span, len(_Y4M_FRAME_MARKER), parse_header)
            return


STREAM_PARSERS: dict[str, IntegrityParser] = {
    "dhav": _check_dahua,
    "dv": _check_dv,
    "jpeg_pipe": _check_motion_jpeg,
    "mjpeg": _check_motion_jpeg,
    "mpeg": _check_program_stream,
    "mpegts": _check_transport_stream,
    "ogg": _check_ogg,
    "yuv4mpegpipe": _check_y4m,
    **dict.fromkeys(RAW_FORMATS, _check_raw_stream),
}
"""By FFmpeg's name for the format."""
