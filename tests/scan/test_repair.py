"""Broken and joined videos, from the scan to playback."""

import io
import json
import random
import struct
import zipfile

import av
import numpy as np
import pytest
from PIL import Image

import sensiscan
from sensiscan.exports.html.thumbnail_spans import ThumbnailSpans
from sensiscan.exports.html.thumbnails import ThumbnailRequest, create_thumbnails
from sensiscan.exports.originals import OriginalResolver, open_original_video
from sensiscan.media.seek import decode_frames_from
from sensiscan.reasons import ReasonCode
from sensiscan.review.frame_server import FrameRange, encode_frames
from sensiscan.scan import repair_tasks
from sensiscan.types import Status, Verdict
from tests.support.clips import generate_tone, write_clip
from tests.support.models import make_moving_frames
from tests.support.scanning import compute_sha256

FRAGMENTED = {"container_options": {"movflags": "frag_keyframe+empty_moov+default_base_moof"}}
NOISE = np.random.default_rng(0).normal(0, 0.004, 2 * 48_000)


def encode_clip(harness, seconds=2, size=(64, 48), seed=0, **variant):
    frames = make_moving_frames(seconds, *size, seed=seed)
    variant = {"gop": 25, "container": "mp4"} | variant
    return write_clip(harness.directory / "source", frames, **variant).read_bytes()


def remove_index(data):
    """As after a power loss, the mdat box has no size either."""
    offset = data.index(b"mdat")
    return data[: offset - 4] + bytes(4) + data[offset : data.rindex(b"moov") - 4]


def render_frames(file):
    return [frame.to_grey(32, 24).tobytes() for frame in decode_frames_from(file, 0)]


def assert_is_repaired(harness, name, data, intact):
    """Playback must give the pixels of `intact`, and the row the hashes of `data`."""
    file = harness.read_files()[name]
    assert (file.status, file.verdict) == (Status.PARTIAL, Verdict.FLAGGED), file.reason
    assert (file.reason_codes, file.sha256) == ((ReasonCode.REPAIRED,), compute_sha256(data))
    with sensiscan.open_case(harness.case) as case:
        original = OriginalResolver(case).resolve(file)
    with open_original_video(original) as stream:
        assert render_frames(stream) == render_frames(io.BytesIO(intact))
    response = encode_frames(FrameRange(original, 0, 0.2, 0.6, 1))
    assert len(json.loads(response[8 : 8 + int.from_bytes(response[:4], "little")])["frames"]) > 8
    request = ThumbnailRequest(ThumbnailSpans([(0.4, 0.6)], []), 0, 1, is_clear=False)
    assert len(create_thumbnails(original, request)) == 1
    return file


@pytest.mark.parametrize(
    "variant",
    [
        {"audio": generate_tone(2)},
        {"audio": generate_tone(2), "codec": "libx265"},
        {"audio": NOISE, "audio_codec": "pcm_s16le", "container": "mov", "rotation": 90},
        {"options": {"x264-params": "slices=3:aud=1:cabac=0"}},
    ],
    ids=["h264-aac", "hevc-aac", "pcm-rotated", "slices"],
)
def test_mp4_without_index_is_repaired_from_a_sibling(harness, variant):
    intact = encode_clip(harness, fps=30, **variant)
    harness.write_file("camera/VID_2.mp4", remove_index(intact))
    harness.write_file("camera/VID_1.mp4", encode_clip(harness, 1, (96, 64), fps=30, **variant))
    harness.write_file("backup/VID_0.mp4", encode_clip(harness, 1, seed=1, fps=30, **variant))
    harness.scan()
    file = assert_is_repaired(harness, "camera/VID_2.mp4", remove_index(intact), intact)
    assert file.duration == pytest.approx(50 / 30, abs=0.01)


@pytest.mark.parametrize(("codec", "option"), [("libx264", "x264"), ("libx265", "x265")])
def test_parameter_sets_in_the_stream_need_no_sibling(harness, codec, option):
    settings = "repeat-headers=1" + ":log-level=none:pools=none" * (option == "x265")
    intact = encode_clip(harness, codec=codec, options={f"{option}-params": settings})
    harness.write_file("a.mp4", remove_index(intact))
    harness.scan()
    assert assert_is_repaired(harness, "a.mp4", remove_index(intact), intact).duration == 2


def test_truncated_index_supplies_its_own_parameter_sets(harness):
    intact = encode_clip(harness)
    harness.write_file("a.mp4", data := intact[: intact.rindex(b"stts") + 8])
    harness.scan()
    assert_is_repaired(harness, "a.mp4", data, intact)


def test_repair_is_retried_with_new_siblings_and_repeated_by_later_passes(harness):
    def scan_status(**options):
        return harness.scan(**options)["a.zip/a.mp4"].status

    intact = encode_clip(harness)
    with zipfile.ZipFile(harness.drive / "a.zip", "w") as archive:
        archive.writestr("a.mp4", remove_index(intact))
    harness.write_file("other.mp4", encode_clip(harness, 1, (160, 120)))
    assert (scan_status(), scan_status()) == (Status.UNREADABLE, Status.UNREADABLE)
    assert not harness.get_task_arguments(repair_tasks.find_reference)
    sibling = harness.write_file("cache.bin", b"x" * 999 + encode_clip(harness, 1, seed=1))
    assert scan_status() is Status.PARTIAL
    sibling.unlink()
    assert scan_status(exact=True) is Status.PARTIAL
    assert assert_is_repaired(harness, "a.zip/a.mp4", remove_index(intact), intact).mode == "exact"


@pytest.mark.parametrize(
    ("variant", "marker", "marker_offset"),
    [
        (FRAGMENTED, b"moof", 4),
        (
            {"container": "webm", "codec": "libvpx-vp9", "container_options": {"live": "1"}},
            b"\x1f\x43\xb6\x75",
            0,
        ),
    ],
    ids=["mp4", "webm"],
)
def test_dash_segment_is_joined_to_its_initialisation_segment(
    harness, variant, marker, marker_offset
):
    for index, size in enumerate([(96, 64), (64, 48)]):
        intact = encode_clip(harness, size=size, **variant)
        start = intact.index(marker) - marker_offset
        harness.write_file(f"header-{1 - index}", intact[:start])
        harness.write_file(f"segment-{index}", intact[start:])
    files = harness.scan()
    assert ReasonCode.INITIALISATION_SEGMENT in files["header-0"].reason_codes
    assert files["segment-0"].facts.width == 96
    assert_is_repaired(harness, "segment-1", intact[start:], intact)


@pytest.mark.parametrize("movflags", ["faststart", "disable_chpl"])
def test_exoplayer_cache_spans_are_joined(harness, movflags):
    intact = encode_clip(harness, container_options={"movflags": movflags})
    size = len(intact) // 3 + 1
    names = [f"cache/{index + 4}/7.{index * size}.1600000000000.v3.exo" for index in range(3)]
    for index, name in enumerate(names):
        harness.write_file(name, intact[index * size : (index + 1) * size])
    files = harness.scan()
    assert assert_is_repaired(harness, names[0], intact[:size], intact).duration == 2
    assert all(names[0] in files[name].reason for name in names[1:])
    assert (harness.scan(), harness.analyses) == (files, [])


def test_animated_webp_is_decoded_with_its_frame_times(harness):
    first, *others = map(Image.fromarray, make_moving_frames(2, 64, 48))
    path = harness.drive / "a.webp"
    first.save(path, save_all=True, append_images=others, duration=40, lossless=True)
    harness.write_file("cut.webp", path.read_bytes()[: path.stat().st_size // 2])
    files = harness.scan()
    whole = files["a.webp"]
    assert (whole.status, whole.verdict, whole.duration) == (Status.COMPLETE, Verdict.FLAGGED, 2)
    assert (whole.facts.container, files["cut.webp"].status) == ("webp", Status.PARTIAL)
    with path.open("rb") as file:
        pixels = next(decode_frames_from(file, 1.0)).to_rgb(64, 48)
    assert np.array_equal(pixels, others[24].convert("RGB"))


RECORDER_FRAMINGS = {
    "little-endian": lambda i, frame: struct.pack("<4s4I", b"FRAM", i, 1, len(frame), 1) + frame,
    "header-in-length": lambda i, frame: (
        struct.pack(">4s3I", b"UUUU", len(frame) + 16, i, 256 + i) + frame
    ),
    "padded": lambda i, frame: (struct.pack("<4s2I", b"BLK0", len(frame), i) + frame).ljust(
        4096, b"\0"
    ),
}


@pytest.mark.parametrize("framing", RECORDER_FRAMINGS)
@pytest.mark.parametrize(("container", "codec"), [("h264", "libx264"), ("hevc", "libx265")])
def test_recorder_framing_is_not_damage(harness, container, codec, framing):
    raw = encode_clip(harness, container=container, codec=codec)
    frames = [bytes(p) for p in av.open(io.BytesIO(raw), format=container).demux() if p.size]
    data = b"".join(RECORDER_FRAMINGS[framing](*item) for item in enumerate(frames))
    harness.write_file("whole.264", data)
    harness.write_file("cut.264", data[: data.index(frames[25]) + len(frames[25]) // 2])
    files = harness.scan()
    assert (files["whole.264"].status, files["cut.264"].status) == (Status.COMPLETE, Status.PARTIAL)
    assert render_frames(io.BytesIO(data)) == render_frames(io.BytesIO(raw))


@pytest.mark.parametrize(
    "variant",
    [
        {},
        FRAGMENTED,
        {"container": "flv"},
        {"container": "avi", "codec": "mpeg4"},
        {"container": "ogg", "codec": "libvpx"},
        {"container": "matroska"},
        {"container": "matroska", "container_options": {"live": "1"}},
    ],
)
def test_joined_files_are_complete_and_each_is_analysed_once(harness, variant):
    harness.write_file(
        "a", encode_clip(harness, **variant) + encode_clip(harness, 3, (96, 64), **variant)
    )
    results = sorted((file.duration, file.status) for file in harness.scan().values())
    assert results == [(2, Status.COMPLETE), (3, Status.COMPLETE)]


def test_corrupt_unindexed_files_never_raise_or_read_as_complete(harness):
    rng, intact = random.Random(0), encode_clip(harness, audio=generate_tone(2))
    harness.write_file("intact.mp4", intact)
    for index in range(12):
        data = bytearray(remove_index(intact))
        for _ in range(rng.choice([1, 30, 300])):
            data[rng.randrange(48, len(data))] = rng.choice([0, 0, rng.randrange(256)])
        harness.write_file(f"{index}.mp4", data[: rng.randrange(100, len(data))])
    files = [file for name, file in harness.scan().items() if name != "intact.mp4"]
    assert {file.status for file in files} == {Status.PARTIAL, Status.UNREADABLE}
    assert not any(ReasonCode.INTERNAL_ERROR in file.reason_codes for file in files)
