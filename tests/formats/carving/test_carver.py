import base64
import bz2
import email.message
import gzip
import io
import json
import lzma
import random
import sqlite3
import struct
import tarfile
import zipfile
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sensiscan.formats import carving
from tests.support.carving import carve_bytes, carve_contents, create_reader, read_item

VIDEOS = ["mp4", "index_first.mp4", "fragmented.mp4", "hevc.mp4", "mov", "mkv", "live.mkv", "avi"]
VIDEOS += ["asf", "flv", "ogv", "mpg", "ts", "192.ts", "mjpeg", "ivf"]
RAW_STREAMS = ["h264", "hevc"]
PICTURES = ["jpg", "png", "gif", "webp", "avif", "bmp", "tif"]
rngs = st.integers(0, 2**32).map(random.Random)


def create_noise(size, seed=0):
    return random.Random(seed).randbytes(size)


@pytest.mark.parametrize("name", VIDEOS + RAW_STREAMS + PICTURES)
@settings(max_examples=4)
@given(rng=rngs)
def test_file_at_a_random_offset_is_recovered_exactly(create_sample, name, rng):
    sample, offset = create_sample(name), rng.choice([rng.randrange(9000), (1 << 20) - 6])
    slack = bytes(600) if name in RAW_STREAMS else rng.choice([bytes, rng.randbytes])(600)
    data = rng.randbytes(offset) + sample + slack
    (item,) = carve_bytes(data)
    assert (item.offset, item.format, item.is_remnant) == (offset, name.split(".")[-1], False)
    assert item.kind == ("picture" if name in PICTURES else "video")
    assert read_item(data, item) == sample


@settings(max_examples=10)
@given(rng=rngs)
def test_neighbours_are_separate_however_the_source_is_divided(create_sample, rng):
    samples = [create_sample(name) for name in VIDEOS + RAW_STREAMS + PICTURES]
    samples = rng.sample(samples * 2, 12)
    data = b"".join(sample + bytes(-len(sample) % 4096 + 4096) for sample in samples)
    assert carve_contents(data) == samples
    expected = carve_bytes(data)

    step = rng.randrange(100, 90_000)
    carver = carving.Carver(create_reader(data), len(data))
    fed = [item for i in range(0, len(data), step) for item in carver.feed(data[i : i + step])]
    assert fed + carver.finish() == expected

    step = rng.randrange(20_000, 90_000)
    for is_continuation in (False, True):
        ranges = ((start, start + step) for start in range(0, len(data), step))
        items = [i for r in ranges for i in carve_bytes(data, *r, is_continuation=is_continuation)]
        assert carving.remove_nested_items(items) == expected


@pytest.mark.parametrize("name", ["mp4", "index_first.mp4", "mov", "mkv", "avi", "asf", "h264"])
def test_file_written_over_another_is_found(create_sample, name):
    older, newer = create_sample(name), create_sample("png")
    data = older[:12_288] + newer + older[12_288 + len(newer) :]
    assert newer in carve_contents(data)


def test_raw_stream_ends_where_the_next_file_starts(create_sample):
    samples = [create_sample("h264"), create_sample("mp4")]
    assert carve_contents(b"".join(samples)) == samples


@pytest.mark.parametrize(("name", "stride"), [("ts", 188), ("192.ts", 192), ("mpg", 2048)])
def test_stream_is_entered_anywhere(create_sample, name, stride):
    sample = create_sample(name)
    assert carve_contents(bytes(100) + sample[5 * stride + 9 :])[-1] == sample[6 * stride :]


def test_open_dml_segments_belong_to_their_avi(create_sample):
    chunks = b"movi" + (b"00dc" + struct.pack("<I", 600) + create_noise(600)) * 3
    body = b"AVIXLIST" + struct.pack("<I", len(chunks)) + chunks
    sample = create_sample("avi") + b"RIFF" + struct.pack("<I", len(body)) + body
    assert carve_contents(sample + create_sample("avi")) == [sample, create_sample("avi")]


def test_dahua_frames_are_one_video(create_sample):
    stream, frames = create_sample("h264"), []
    for offset in range(0, len(stream), 5000):
        payload = stream[offset : offset + 5000]
        size = struct.pack("<I", len(payload) + 32)
        frames.append(b"DHAV\xfd" + bytes(7) + size + bytes(8) + payload + b"dhav" + size)
    assert carve_contents(create_noise(77) + b"".join(frames) + bytes(99)) == [b"".join(frames)]


def test_quicktime_without_ftyp_is_a_file(create_sample):
    sample = create_sample("mov")
    start = sample.index(b"mdat") - 4
    size = int.from_bytes(sample[start : start + 4]) + start
    sample = struct.pack(">I4s", size, b"mdat") + sample[8:]
    assert carve_contents(create_noise(99) + sample + create_noise(99)) == [sample]


@pytest.mark.parametrize("name", ["mp4", "hevc.mp4"])
@pytest.mark.parametrize("has_size", [True, False])
def test_unfinished_recording_ends_with_its_last_frame(create_sample, name, has_size):
    sample = bytearray(create_sample(name))
    del sample[sample.rindex(b"moov") - 4 :]
    if not has_size:
        struct.pack_into(">I", sample, sample.index(b"mdat") - 4, 0)
    (item,) = carve_bytes(bytes(sample) + create_noise(100_000))
    assert (item.offset, item.is_remnant, item.has_certain_end) == (0, False, False)
    assert len(sample) - 1000 < item.length <= len(sample)  # Audio may follow the last frame.


@pytest.mark.parametrize("name", ["mp4", "index_first.mp4", "hevc.mp4"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_fragmented_mp4_is_bridged(create_sample, name, order):
    sample = create_sample(name)
    fragments = [sample[:16_384], sample[16_384:32_768], sample[32_768:]]
    fragments[2] += bytes(-len(sample) % 4096)
    data = b"".join(create_noise(40_960, index) + fragments[index] for index in order)
    assert carve_contents(data) == [sample]


@pytest.mark.parametrize(
    "name", ["mp4", "fragmented.mp4", "hevc.mp4", "mov", "clusters.mkv", "avi", "flv", "ogv", "asf"]
)
@pytest.mark.parametrize("lost_header", [bytes(8192), create_noise(128)], ids=["zeroed", "random"])
def test_video_without_its_header_is_reported(create_sample, name, lost_header):
    sample = create_sample(name)
    items = carve_bytes(lost_header + sample[len(lost_header) :])
    assert items
    assert {item.kind for item in items} == {"video"}
    assert sum(item.length for item in items) > len(sample) / 2


def test_scrambled_index_of_any_codec_is_reported(create_sample):
    assert None in carve_contents(create_noise(128) + create_sample("mpeg4.mp4")[128:])


@pytest.mark.parametrize("picture_format", ["JPEG", "PNG"])
def test_picture_without_its_header_is_a_remnant(picture_format):
    output = io.BytesIO()
    Image.frombytes("RGB", (200, 200), create_noise(120_000)).save(output, picture_format)
    (item,) = carve_bytes(create_noise(128) + output.getvalue()[128:])
    assert (item.kind, item.is_remnant) == ("picture", True)


def test_frames_without_any_box_are_a_remnant(create_sample):
    sample = create_sample("mp4")
    assert carve_contents(sample[5000 : sample.rindex(b"moov") - 4]) == [None]


@pytest.mark.parametrize("name", ["mp4", "index_first.mp4", "mkv"])
def test_video_in_database_pages_is_not_taken_for_a_whole_file(create_sample, tmp_path, name):
    database = sqlite3.connect(tmp_path / "media.db")
    with database:
        database.execute("CREATE TABLE media AS SELECT ? AS data", [create_sample(name)])
    database.close()
    items = carve_bytes((tmp_path / "media.db").read_bytes())
    assert items
    assert all(item.kind == "video" and not item.has_certain_end for item in items)


def encode_email(data):
    message = email.message.EmailMessage()
    message.add_attachment(data, "video", "mp4", filename="clip.mp4")
    return bytes(message)


ENCODERS = {
    "email": encode_email,
    "attribute": lambda data: b'<part data="%s"/>' % base64.b64encode(data),
    "entities": lambda data: b"<a>%s</a>" % base64.encodebytes(data).replace(b"\n", b"&#13;&#10;"),
    "indented": lambda data: b"<data>\n" + base64.encodebytes(data).replace(b"\n", b"\r\n\t\t"),
    "json": lambda data: json.dumps(base64.encodebytes(data).decode()).replace("/", r"\/").encode(),
    "url_safe": lambda data: b"id\n" + base64.urlsafe_b64encode(data).rstrip(b"="),
}


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("prefix_bytes", [0, 1, 2, 5000])
def test_base64_is_decoded(create_sample, encoder, prefix_bytes):
    samples = [create_sample("mp4"), create_sample("jpg")]
    data = ENCODERS[encoder](create_noise(prefix_bytes) + b"".join(samples))
    assert carve_contents(data) == samples
    item = carve_bytes(data)[0]
    assert item.encoding == "base64"
    read_at, _ = carving.open_item(create_reader(data), item.key)
    assert read_at(49_001, 700) == samples[0][49_001:49_701]


def test_base64_in_base64_is_a_container(create_sample):
    data = encode_email(encode_email(create_sample("mp4")))
    (item,) = carve_bytes(data)
    assert item.kind == "container"
    assert carve_contents(read_item(data, item)) == [create_sample("mp4")]


class _UnseekableBuffer(io.BytesIO):
    def seek(self, *arguments):
        raise OSError("not seekable")


def create_zip(data, buffer_type=io.BytesIO, force_zip64=False):
    buffer = buffer_type()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in "ab":
            with archive.open(name, "w", force_zip64=force_zip64) as member:
                member.write(data)
    return buffer.getvalue()


def create_tar(data):
    member = tarfile.TarInfo("a")
    member.size = len(data)
    return member.tobuf() + data + bytes(-len(data) % 512 + 1024)


def create_rar5(data):
    def create_block(header):
        header = bytes([len(header)]) + header
        return struct.pack("<I", zlib.crc32(header)) + header

    size = bytes(len(data) >> shift & 0x7F | 0x80 for shift in (0, 7, 14)) + b"\0"
    member = create_block(b"\2\2" + size + b"\0" + size + b"\0\0\1\1a") + data
    return b"Rar!\x1a\x07\1\0" + create_block(b"\1\0\0") + member + create_block(b"\5\0\0")


def create_seven_zip(data):
    fields = struct.pack("<QQI", len(data), 2, zlib.crc32(b"\1\0"))
    return (
        b"7z\xbc\xaf\x27\x1c\0\4" + struct.pack("<I", zlib.crc32(fields)) + fields + data + b"\1\0"
    )


@pytest.mark.parametrize(
    ("format_name", "pack"),
    [
        ("zip", create_zip),
        ("zip", lambda data: create_zip(data, force_zip64=True)),
        ("zip", lambda data: create_zip(create_zip(data), _UnseekableBuffer)),
        ("tar", create_tar),
        ("rar", create_rar5),
        ("7z", create_seven_zip),
        ("gz", lambda data: gzip.compress(bytes(3 << 20) + data)),
        ("xz", lambda data: lzma.compress(bytes(3 << 20) + data, preset=0)),
        ("bz2", bz2.compress),
    ],
)
def test_archive_is_one_item(create_sample, format_name, pack):
    archive = pack(create_sample("mp4"))
    data = create_noise(333) + archive + create_noise(333)
    (item,) = carve_bytes(data)
    assert (item.format, item.kind, item.has_certain_end) == (format_name, "container", True)
    assert read_item(data, item) == archive


def test_random_bytes_audio_and_text_give_nothing(create_sample):
    text = base64.encodebytes(create_noise(200_000))
    assert carve_bytes(create_noise(32 << 20) + create_sample("m4a") + text) == []


@pytest.mark.parametrize(
    "unit",
    [
        b"\xff\xd8\xff\xfe\0\4",  # Each JPEG's comment skips to the next one's.
        b"GIF89a\1\0\1\0\0\0\0!\xfe" + b"\x0f",
        b"\0\0\1\x67\x42\0\x1e\xaa",
        b"\0\0\0\x08moov\0\0\0\x6cmvhd",
        b"PK\3\4\x14\0\x08\0\x08\0" + bytes(16) + b"\1\0\0\0a",
        b"\x1f\x43\xb6\x75\xff",
    ],
)
def test_work_on_repeated_signatures_is_linear(monkeypatch, unit):
    monkeypatch.setattr(carving.carver, "_MIN_BUDGET", 1000)
    data, read_count = unit * 8000, 0
    read_at = carving.source.CarvingSource.read_at

    def count_read(*arguments):
        nonlocal read_count
        read_count += 1
        return read_at(*arguments)

    monkeypatch.setattr(carving.source.CarvingSource, "read_at", count_read)
    assert all(item.is_remnant or not item.has_certain_end for item in carve_bytes(data))
    assert read_count < len(data)


@given(rng=rngs, name=st.sampled_from(VIDEOS + RAW_STREAMS + PICTURES))
def test_items_of_a_mutated_file_lie_inside_it(create_sample, rng, name):
    data = bytearray(create_sample(name))
    for _ in range(rng.randint(1, 8)):
        offset = int(rng.expovariate(1 / 300)) * rng.choice([1, -1]) % len(data)
        data[offset : offset + 4] = rng.choice([bytes(4), b"\xff" * 4, rng.randbytes(4)])
    data = bytes(data[: rng.choice([None, rng.randrange(len(data))])])
    ranges = carving.find_unconsumed_ranges(create_reader(data), len(data))
    for item in carve_bytes(data):
        ranges += item.ranges
        assert len(read_item(data, item)) == item.size
    assert all(0 <= start < end <= len(data) for start, end in ranges)


def test_invalid_key_is_rejected():
    with pytest.raises(ValueError, match="invalid key"):
        carving.open_item(create_reader(b""), "1-")
