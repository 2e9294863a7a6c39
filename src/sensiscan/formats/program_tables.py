"""Follows an MPEG transport stream's program tables, to find where another recording starts."""

import struct

from sensiscan.formats.checksums import compute_mpeg_crc

_PAT_TABLE_ID, _PMT_TABLE_ID = 0, 2
_SECTION_HEADER = struct.Struct(">BH")  # Table ID, flags and length.
_PAT_ENTRY = struct.Struct(">HH")  # Program number, packet ID of its PMT.
_PMT_ENTRY = struct.Struct(">BHH")  # Stream type, packet ID, length of its descriptors.
_LENGTH_MASK, _PACKET_ID_MASK, _CRC_BYTES = 0x0FFF, 0x1FFF, 4
_PAT_ENTRIES_OFFSET, _PMT_INFO_LENGTH = 8, slice(10, 12)
# MPEG-1, -2, -4, H.264, JPEG 2000, HEVC, VVC, AVS, Dirac, VC-1.
_VIDEO_STREAM_TYPES = {0x01, 0x02, 0x10, 0x1B, 0x21, 0x24, 0x33, 0x42, 0xD1, 0xEA}
_MAX_PAT_DISTANCE_BYTES = 4096


class ProgramTracker:
    def __init__(self) -> None:
        self._sections: dict[int, bytes] = {}
        self._pmt_ids: set[int] = set()
        self._videos_by_pmt_id: dict[int, set[tuple[int, int]]] = {}
        self._pat_offset = 0

    def find_part_offset(self, offset: int, packet_id: int, payload: bytes) -> int | None:
        """Return where a new part starts, if the table in `payload` ends a video stream."""
        if packet_id and packet_id not in self._pmt_ids:
            return None
        self._pat_offset = self._pat_offset if packet_id else offset
        if self._sections.get(packet_id) == payload or not (section := _parse_section(payload)):
            return None
        self._sections[packet_id] = payload
        if section[0] == _PAT_TABLE_ID and not packet_id:
            return offset if self._replace_programs(section) else None
        if section[0] != _PMT_TABLE_ID:
            return None
        previous = self._videos_by_pmt_id.get(packet_id, set())
        self._videos_by_pmt_id[packet_id] = videos = _parse_video_streams(section)
        if not videos or previous <= videos:
            return None
        return self._pat_offset if offset - self._pat_offset < _MAX_PAT_DISTANCE_BYTES else offset

    def _replace_programs(self, section: bytes) -> bool:
        entries = section[_PAT_ENTRIES_OFFSET:]
        entries = entries[: len(entries) - len(entries) % _PAT_ENTRY.size]
        pmt_ids = {
            id_ & _PACKET_ID_MASK for number, id_ in _PAT_ENTRY.iter_unpack(entries) if number
        }
        is_new_recording = bool(self._pmt_ids and pmt_ids) and self._pmt_ids.isdisjoint(pmt_ids)
        if is_new_recording:
            self._sections, self._videos_by_pmt_id = {}, {}
        self._pmt_ids = pmt_ids
        return is_new_recording


def _parse_section(payload: bytes) -> bytes:
    """Return the section without its CRC, or b"" unless it is whole and valid."""
    section = payload[1 + int.from_bytes(payload[:1]) :].ljust(_SECTION_HEADER.size, b"\0")
    size = _SECTION_HEADER.size + (_SECTION_HEADER.unpack_from(section)[1] & _LENGTH_MASK)
    is_valid = size <= len(section) and not any(compute_mpeg_crc(section[:size], 0xFFFFFFFF))
    return section[: size - _CRC_BYTES] if is_valid else b""


def _parse_video_streams(section: bytes) -> set[tuple[int, int]]:
    videos = set()
    offset = _PMT_INFO_LENGTH.stop + (int.from_bytes(section[_PMT_INFO_LENGTH]) & _LENGTH_MASK)
    while offset + _PMT_ENTRY.size <= len(section):
        stream_type, packet_id, info_length = _PMT_ENTRY.unpack_from(section, offset)
        if stream_type in _VIDEO_STREAM_TYPES:
            videos.add((packet_id & _PACKET_ID_MASK, stream_type))
        offset += _PMT_ENTRY.size + (info_length & _LENGTH_MASK)
    return videos
