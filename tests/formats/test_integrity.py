import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.formats.integrity import BlockReader, IntegrityReport
from sensiscan.formats.video_containers import CONTAINER_PARSERS
from sensiscan.formats.video_streams import STREAM_PARSERS

PARSERS = CONTAINER_PARSERS | STREAM_PARSERS
TAGS = [b"RIFF", b"LIST", b"OggS", b"DHAV", b"moof", b"mdat", b"FLV\1", b"FWS", b"DATA", b"\0\0\1"]
TAGS += [b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\nFRAME\n", b"\x06\x0e\x2b\x34", bytes(8)]


@pytest.mark.parametrize("format_name", sorted(PARSERS))
@given(st.lists(st.sampled_from(TAGS) | st.binary(max_size=12), max_size=30).map(b"".join))
def test_parser_terminates_on_any_bytes(format_name, data):
    reader = BlockReader(lambda start, count: data[start : start + count], len(data), lambda: None)
    report = IntegrityReport()
    PARSERS[format_name](reader, report)
    assert report.corrupt_offset is None or 0 <= report.corrupt_offset <= len(data)
