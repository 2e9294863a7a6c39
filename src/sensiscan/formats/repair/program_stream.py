"""Extracts the video bytes of a program stream into which an MP4's frames were copied unchanged."""

from sensiscan.formats.integrity import BlockReader, IntegrityReport
from sensiscan.formats.splice import Splice
from sensiscan.formats.video_streams import PES_VIDEO_START_CODES, STREAM_PARSERS

_HEADER_LENGTH_OFFSET = 8  # In an MPEG-2 PES packet.


def extract_video_payload(reader: BlockReader) -> Splice:
    payload = Splice()

    def visit_packet(offset: int, header: bytes, length: int) -> bool:
        if header.startswith(PES_VIDEO_START_CODES) and len(header) > _HEADER_LENGTH_OFFSET:
            start = offset + _HEADER_LENGTH_OFFSET + 1 + header[_HEADER_LENGTH_OFFSET]
            payload.add_range(reader.read_at, start, min(offset + length, reader.size))
        return True

    STREAM_PARSERS["mpeg"](reader, IntegrityReport(visit_element=visit_packet))
    return payload
