"""Media that is encoded as text, scrambled, or appended to a format with no stated end."""

import base64
import binascii
import random
import struct
import zlib

import numpy as np
import pytest

from sensiscan.evidence.carving.file_search import DecoderRole, search_file
from sensiscan.evidence.documents.base import wrap_bytes
from sensiscan.reasons import ReasonCode
from tests.evidence.builders import build_zip, read_remainders, write_file
from tests.support.carving import carve_contents
from tests.support.clips import write_clip

DENSE = random.Random(0).randbytes(100_000)
FRAMES = np.random.default_rng(0).integers(0, 256, (30, 64, 64, 3), np.uint8)


def get_reason_codes(data, name="file"):
    result = search_file(wrap_bytes(data), name, DecoderRole.AVAILABLE, lambda: None)
    return result.unexamined.codes if result.unexamined else ()


@pytest.mark.parametrize(
    "escape_text",
    [
        lambda text: text.replace(b"+", b"\\u002B").replace(b"\n", b"\\n"),
        lambda text: text.replace(b"+", b"%2B").replace(b"/", b"%2F").replace(b"\n", b"%0A"),
        lambda text: text.replace(b"\n", b"\n> "),
        lambda text: text.decode().encode("utf-16-le"),
        lambda text: text.decode().encode("utf-16-be"),
    ],
)
def test_escaped_base64_is_decoded(create_sample, escape_text):
    video = create_sample("mp4")
    assert carve_contents(escape_text(b'<a b="' + base64.encodebytes(video) + b'"/>')) == [video]


def encode_uu(data):
    lines = (binascii.b2a_uu(data[index : index + 45]) for index in range(0, len(data), 45))
    return b"begin 644 clip\n" + b"".join(lines)


@pytest.mark.parametrize("name", ["mp4", "mkv"])
@pytest.mark.parametrize(
    "encode", [binascii.hexlify, encode_uu, lambda data: bytes(byte ^ 0x5A for byte in data)]
)
def test_video_in_an_undecoded_encoding_is_reported(create_sample, name, encode):
    assert get_reason_codes(encode(create_sample(name))) == (ReasonCode.MEDIA_REMNANT,)
    assert get_reason_codes(encode(DENSE)) == ()


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("webm", "libvpx", {}),
        ("mp4", "mpeg4", {"container_options": {"movflags": "faststart"}}),
        ("mp4", "libvpx-vp9", {"container_options": {"movflags": "faststart"}}),
        ("gif", "gif", {"pixel_format": "rgb8"}),
    ],
)
def test_video_whose_whole_header_is_scrambled_is_reported(tmp_path, container, codec, options):
    path = write_clip(tmp_path / "a", FRAMES, container=container, codec=codec, **options)
    data = path.read_bytes()
    length = data.index(b"mdat") - 4 if container == "mp4" else 2048
    assert get_reason_codes(DENSE[:length] + data[length:]) == (ReasonCode.MEDIA_REMNANT,)


def test_unfinished_download_in_an_unknown_codec_is_reported():
    assert get_reason_codes(bytes(16_384) + DENSE) == (ReasonCode.MEDIA_REMNANT,)
    assert get_reason_codes(DENSE, "film.rm.crdownload") == (ReasonCode.MEDIA_REMNANT,)
    assert get_reason_codes(DENSE, "setup.exe.crdownload") == ()
    assert get_reason_codes(bytes(16_384) + b"text " * 20_000) == ()


def test_dense_data_after_audio_is_reported(create_sample):
    aiff = b"FORM" + struct.pack(">I", 4 + len(DENSE)) + b"AIFF" + DENSE
    for audio in (create_sample("flac"), aiff):
        assert get_reason_codes(audio) == ()
        assert get_reason_codes(audio + DENSE) == (ReasonCode.UNEXAMINED_DATA,)


def test_data_after_the_deflate_stream_of_a_zip_member_is_its_remainder(tmp_path):
    content = b"text " * 100
    compressed = zlib.compress(content, wbits=-zlib.MAX_WBITS) + DENSE
    archive = bytearray(build_zip({"a.txt": compressed}, method=0))
    for method_offset in (8, archive.rindex(b"PK\1\2") + 10):
        fields = (8, zlib.crc32(content), len(compressed), len(content))
        struct.pack_into("<H4x3I", archive, method_offset, *fields)
    assert read_remainders(write_file(tmp_path, "a.zip", archive)) == {"unlisted data": DENSE}
