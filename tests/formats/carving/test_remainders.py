import io
import random
import struct
import zlib

import pytest
from PIL import Image

from sensiscan.formats import carving
from tests.support.carving import carve_remainders, create_reader

FORMATS = ["mp4", "index_first.mp4", "fragmented.mp4", "mov", "mkv", "live.mkv", "avi", "asf"]
FORMATS += ["flv", "ogv", "mpg", "ts", "192.ts", "h264", "hevc", "mjpeg", "ivf"]
FORMATS += ["jpg", "png", "gif", "webp", "avif", "bmp", "tif", "mp3", "wav", "flac", "m4a"]
NOISE = random.Random(0).randbytes(50_000)


def classify_remainders(data):
    read_at = create_reader(data)
    ranges = carving.find_unconsumed_ranges(read_at, len(data))
    return {carving.classify_remainder(read_at, *byte_range) for byte_range in ranges}


@pytest.mark.parametrize("name", FORMATS)
def test_format_consumes_itself_but_not_what_follows(create_sample, name):
    sample, hidden = create_sample(name), create_sample("mp4")
    assert classify_remainders(sample) <= {"blank", "small"}
    assert carve_remainders(sample) == []
    assert carve_remainders(sample + hidden) == [hidden]
    if name != "flac":  # Its frames state no length.
        assert "dense" in classify_remainders(sample + bytes(16) + NOISE)


def create_box(box_type, body):
    return struct.pack(">I4s", len(body) + 8, box_type) + body


def hide_in_mp4(box_type):
    def hide(sample, hidden):
        moov = sample.rindex(b"moov") - 4
        if box_type == b"udta":
            return sample[:moov] + create_box(
                b"moov", sample[moov + 8 :] + create_box(b"udta", hidden)
            )
        if box_type == b"mdat":
            mdat = sample.index(b"mdat") - 4
            return (
                sample[:mdat]
                + create_box(b"mdat", sample[mdat + 8 : moov] + hidden)
                + sample[moov:]
            )
        return sample[:moov] + create_box(box_type, hidden) + sample[moov:]

    return hide


def hide_in_matroska(element_id):
    def hide(sample, hidden):
        offset = sample.index(b"\x1f\x43\xb6\x75")
        return (
            sample[:offset]
            + element_id
            + (1 << 28 | len(hidden)).to_bytes(4)
            + hidden
            + sample[offset:]
        )

    return hide


def hide_in_riff(sample, hidden):
    body = sample[8:] + b"JUNK" + struct.pack("<I", len(hidden)) + hidden + bytes(len(hidden) % 2)
    return b"RIFF" + struct.pack("<I", len(body)) + body


def hide_in_png(sample, hidden):
    chunk = struct.pack(">I", len(hidden)) + b"prIv" + hidden
    return sample[:33] + chunk + struct.pack(">I", zlib.crc32(chunk[4:])) + sample[33:]


def hide_in_jpeg(sample, hidden):
    return sample[:2] + b"\xff\xe9" + struct.pack(">H", len(hidden) + 2) + hidden + sample[2:]


def hide_in_id3(sample, hidden):
    size = bytes(len(hidden) >> shift & 0x7F for shift in (21, 14, 7, 0))
    return b"ID3\3\0\0" + size + hidden + sample[sample.index(b"\xff\xfb") :]


def overwrite_middle(sample, hidden):
    return sample[:1001] + hidden + sample[1001 + len(hidden) :]


@pytest.mark.parametrize(
    ("name", "hide"),
    [
        *(("mp4", hide_in_mp4(box_type)) for box_type in (b"free", b"abcd", b"udta", b"mdat")),
        ("m4a", hide_in_mp4(b"skip")),
        ("live.mkv", hide_in_matroska(b"\xec")),
        ("live.mkv", hide_in_matroska(b"\x19\x41\xa4\x69")),
        *((name, hide_in_riff) for name in ("avi", "webp", "wav")),
        ("png", hide_in_png),
        ("jpg", hide_in_jpeg),
        ("mp3", hide_in_id3),
        ("wav", overwrite_middle),
        ("ts", lambda sample, hidden: sample + hidden + sample),
        ("jpg", lambda sample, hidden: sample[:20] + hidden),
    ],
)
def test_video_in_a_skipped_payload_is_found(create_sample, name, hide):
    hidden = create_sample("flv")
    assert carve_remainders(hide(create_sample(name), hidden)) == [hidden]


def test_each_later_link_of_an_ogg_chain_is_found(create_sample):
    link = create_sample("ogv")
    assert carve_remainders(link * 3) == [link] * 2


def test_exif_thumbnail_belongs_to_its_picture(create_sample):
    output, thumbnail = io.BytesIO(), create_sample("jpg")
    Image.new("RGB", (99, 99)).save(output, "JPEG", exif=b"Exif\0\0" + bytes(300) + thumbnail)
    assert carve_remainders(output.getvalue()) == []


def test_unknown_format_consumes_nothing():
    assert carving.find_unconsumed_ranges(create_reader(NOISE), len(NOISE)) == [(0, len(NOISE))]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (bytes(600_000) + b"\xff" * 999, "blank"),
        (NOISE[:20_000], "small"),
        (b"a line of text\n" * 9000, "sparse"),
        (bytes(600_000) + NOISE, "dense"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_remainder_is_classified(data, expected):
    assert carving.classify_remainder(create_reader(data), 0, len(data)) == expected


@pytest.mark.corpus
def test_real_videos_have_no_dense_remainder_without_a_picture(corpus):
    for path in (corpus / "formats").iterdir():
        data = path.read_bytes()
        contents = carve_remainders(data)
        assert all(content and content.startswith(b"\xff\xd8") for content in contents), path.name
        assert contents or "dense" not in classify_remainders(data), path.name
