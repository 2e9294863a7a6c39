"""Finds the extent of streams that declare no length: MPEG-TS and -PS, DAV, DV and raw video."""

import re
from typing import NamedTuple

from sensiscan.formats.carving.framing import follow_framing
from sensiscan.formats.carving.items import CarvedItem, CarvedKind, create_item, create_remnant
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.formats.container_signatures import SECTOR_BYTES
from sensiscan.formats.signatures import TS_PACKET_BYTES, TS_SYNC_BYTE, find_transport_layout
from sensiscan.formats.video_streams import START_CODE

_MIN_STREAM_BYTES = 1024
_TS_PROBE_BYTES, _TS_TIMECODE_STRIDE, _TS_BACKWARD_PACKETS = 2048, 192, 64


def parse_transport_stream(source: CarvingSource, offset: int) -> CarvedItem | None:
    """`offset` may be anywhere in any packet."""
    probe_start = max(source.floor, offset - TS_PACKET_BYTES + 1)
    if not (layout := find_transport_layout(source.read_at(probe_start, _TS_PROBE_BYTES))):
        return None
    start, stride = probe_start + layout[0], layout[1]
    corrupt_offset = follow_framing(source, start, "mpegts").report.corrupt_offset
    timecode_bytes = stride - TS_PACKET_BYTES if stride == _TS_TIMECODE_STRIDE else 0
    end = source.size if corrupt_offset is None else start + corrupt_offset - timecode_bytes
    if end - start < _MIN_STREAM_BYTES:
        return None
    while count := min(_TS_BACKWARD_PACKETS, (start - source.floor) // stride):
        sync_bytes = source.read_at(start - count * stride, count * stride)[::stride]
        out_of_sync = sync_bytes.rstrip(TS_SYNC_BYTE)
        start -= (len(sync_bytes) - len(out_of_sync)) * stride
        if out_of_sync:
            break
    start = max(source.floor, start - timecode_bytes)
    # The last packet may be incomplete, with the start of another file in it.
    return create_item(start, end, "ts", CarvedKind.VIDEO, verified_end=end - stride + 1)


_PS_END_CODE, _PS_PACK_CODE = START_CODE + b"\xb9", START_CODE + b"\xba"
_PS_SYSTEM_HEADER_CODE, _PS_CLOCK_FIELD = START_CODE + b"\xbb", slice(4, 9)
_MIN_PS_ELEMENTS = 3


def parse_program_stream(source: CarvingSource, start: int) -> CarvedItem | None:
    last_clock, has_end_code = b"", False

    def accept_element(offset: int, header: bytes, length: int) -> bool:
        """Another file starts on a sector boundary, with a system header and an earlier clock."""
        nonlocal last_clock, has_end_code
        if header.startswith(_PS_PACK_CODE):
            is_restart = header[_PS_CLOCK_FIELD] < last_clock
            is_restart &= (offset - start) % SECTOR_BYTES == 0
            if is_restart and source.read_at(offset + length, 4) == _PS_SYSTEM_HEADER_CODE:
                return False
            last_clock = header[_PS_CLOCK_FIELD]
        if length > 1:
            has_end_code = header.startswith(_PS_END_CODE)
        return True

    framing = follow_framing(source, start, "mpeg", accept_element=accept_element)
    if framing.element_count < _MIN_PS_ELEMENTS or framing.end - start < _MIN_STREAM_BYTES:
        return None
    kind = CarvedKind.VIDEO if framing.report.video_stream_ids else CarvedKind.AUDIO
    verified_end = framing.end if has_end_code else framing.last_header + 1
    return create_item(
        start, framing.end, "mpg", kind, is_certain=has_end_code, verified_end=verified_end
    )


def _parse_frames(
    source: CarvingSource, start: int, parser_name: str, format_name: str, min_count: int
) -> CarvedItem | None:
    framing = follow_framing(source, start, parser_name)
    if framing.element_count < min_count or framing.end - start < _MIN_STREAM_BYTES:
        return None
    verified_end = framing.last_header + 1
    return create_item(start, framing.end, format_name, CarvedKind.VIDEO, verified_end=verified_end)


def parse_dahua(source: CarvingSource, start: int) -> CarvedItem | None:
    return _parse_frames(source, start, "dhav", "dav", min_count=2)


def parse_dv(source: CarvingSource, start: int) -> CarvedItem | None:
    return _parse_frames(source, start, "dv", "dv", min_count=10)


class RawSyntax(NamedTuple):
    """Patterns for the bytes after a start code."""

    format: str
    unit: re.Pattern[bytes]
    frame: re.Pattern[bytes]
    sequence_header: re.Pattern[bytes]


def _compile_syntax(format_name: str, *patterns: bytes) -> RawSyntax:
    return RawSyntax(format_name, *(re.compile(pattern, re.DOTALL) for pattern in patterns))


H264_SYNTAX = _compile_syntax(
    "h264",
    rb"[\x01\x06\x09-\x0c\x0e\x14\x21\x25\x27-\x29\x2e\x2f\x34\x41\x45\x47\x48\x4e\x54"
    rb"\x61\x65-\x69\x6d-\x6f\x74]",
    rb"[\x01\x21\x41\x61\x25\x45\x65][\x80-\xff]",
    rb"[\x27\x47\x67]",
)
HEVC_SYNTAX = _compile_syntax(
    "hevc", rb"[\0-\x13\x20-\x2b\x40-\x51\x7c\x7e][\x01-\x0f]", rb"[\0-\x2b].[\x80-\xff]", rb"\x40"
)
MPEG2_SYNTAX = _compile_syntax("m2v", rb"[\0-\xaf\xb2\xb3\xb5\xb7\xb8]", rb"\0", rb"\xb3")
MPEG4_SYNTAX = _compile_syntax("m4v", rb"[\0-\x2f\xb0-\xb3\xb5\xb6]", rb"\xb6", rb"\xb0")

# A start code, or zeros that no coded frame contains.
_RAW_BOUNDARY = re.compile(rb"\0\0[\0\x01]")
_START_CODE_PATTERN = re.compile(START_CODE)
_MAX_UNIT_BYTES, _MIN_LAST_UNIT_BYTES, _MAX_RECORDER_GAP_BYTES = 4 << 20, 1 << 16, 4096
_MAX_INVALID_UNITS, _MAX_HEADER_UNITS, _UNIT_HEADER_BYTES = 4, 32, 4
_MIN_RAW_FRAMES, _MIN_REMNANT_FRAMES, _MIN_RAW_UNIT_BYTES = 2, 8, 8
_MIN_DISTINCT_BYTE_VALUES, _ENTROPY_PROBE_BYTES = 160, 1024
_MPEG2_SEQUENCE_END = b"\xb7"


def parse_raw_stream(syntax: RawSyntax, source: CarvingSource, offset: int) -> CarvedItem | None:
    """Follow start codes from the one at `offset`, across a recorder's own frame headers."""
    start = offset
    if syntax in (H264_SYNTAX, HEVC_SYNTAX) and offset > source.floor:
        start -= source.read_at(offset - 1, 1) == b"\0"
    end = last_unit = offset
    unit_count = frame_count = invalid_count = max_length = coded_bytes = 0
    has_header = is_coded = False
    byte_values: set[int] = set()
    while invalid_count <= _MAX_INVALID_UNITS and (frame_count or unit_count < _MAX_HEADER_UNITS):
        body = offset + len(START_CODE)
        header = source.read_padded(body, _UNIT_HEADER_BYTES)
        if syntax.unit.match(header):
            if syntax.sequence_header.match(header):
                # Another file follows slack, or the stream becomes decodable here.
                is_aligned = (offset - start) % SECTOR_BYTES <= 1
                if frame_count and (not has_header or (is_aligned and offset > end + 1)):
                    break
                has_header = True
            if syntax is MPEG2_SYNTAX and header.startswith(_MPEG2_SEQUENCE_END):
                last_unit, end = offset, body + len(_MPEG2_SEQUENCE_END)
                break
            limit = min(source.size, body + _MAX_UNIT_BYTES)
            boundary = source.find_pattern(_RAW_BOUNDARY, body + 1, limit)
            if boundary is None:
                boundary = min(limit, body + max(_MIN_LAST_UNIT_BYTES, 2 * max_length))
            last_unit, end, invalid_count = offset, boundary, 0
            max_length, coded_bytes = max(max_length, end - body), coded_bytes + end - body
            unit_count += 1
            frame_count += bool(syntax.frame.match(header))
            if not is_coded and frame_count:
                byte_values.update(source.read_at(body, min(end - body, _ENTROPY_PROBE_BYTES)))
                is_coded = len(byte_values) >= _MIN_DISTINCT_BYTE_VALUES
        else:
            invalid_count += 1
        search_start = max(end, body)
        found = source.find_pattern(
            _START_CODE_PATTERN, search_start, end + _MAX_RECORDER_GAP_BYTES
        )
        if (
            next_file := source.find_next_file(offset, end if found is None else found)
        ) is not None:
            end = min(end, next_file)
            break
        if found is None or (not is_coded and not has_header and unit_count > _MAX_HEADER_UNITS):
            break
        offset = found
    # Tables in programs have start codes too, but mostly zeros between them.
    min_coded_bytes = max(_MIN_STREAM_BYTES, (end - start) // 2, unit_count * _MIN_RAW_UNIT_BYTES)
    if not is_coded or coded_bytes < min_coded_bytes:
        return None
    if has_header and frame_count >= _MIN_RAW_FRAMES:
        return create_item(start, end, syntax.format, CarvedKind.VIDEO, verified_end=last_unit + 1)
    if frame_count >= _MIN_REMNANT_FRAMES:
        return create_remnant(start, end, syntax.format, last_unit + 1)
    return None
