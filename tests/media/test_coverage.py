import random
from types import SimpleNamespace

import av
import pytest

from sensiscan.reasons import ReasonCode
from sensiscan.types import Status
from tests.support.clips import generate_moving_square, generate_tone, read_clip, write_clip

REQUIREMENTS = [{"sampled_frames": True}, {"motion": True}]
FAST_START = {"container_options": {"movflags": "faststart"}}


def read_packet_spans(path, stream_type="video"):
    with av.open(str(path)) as container:
        packets = [p for p in container.demux() if p.size and p.stream.type == stream_type]
        return [(p.pos, p.pos + p.size) for p in packets if p.pos is not None]


def decode_bytes(tmp_path, data, **requirements):
    (tmp_path / "changed.mp4").write_bytes(data)
    return read_clip(tmp_path / "changed.mp4", **requirements)


def patch_bytes(data, start, patch):
    return data[:start] + patch + data[start + len(patch) :]


@pytest.mark.parametrize("requirements", REQUIREMENTS)
@pytest.mark.parametrize("zero_filled", [False, True])
def test_truncation_within_a_frame_is_partial(format_clip, tmp_path, requirements, zero_filled):
    data = format_clip.read_bytes()
    spans = read_packet_spans(format_clip)
    start, end = max(spans[len(spans) // 4 :], key=lambda span: span[1] - span[0])
    truncated = data[: (start + end) // 2]
    frames, _, coverage = decode_bytes(
        tmp_path, truncated.ljust(zero_filled * len(data), b"\0"), **requirements
    )
    assert coverage.status is Status.PARTIAL
    assert frames
    assert 0 < coverage.analysed_seconds < 6
    assert coverage.reason


@pytest.mark.parametrize("requirements", REQUIREMENTS)
def test_zeroed_range_is_partial(format_clip, tmp_path, requirements):
    data = format_clip.read_bytes()
    _, _, coverage = decode_bytes(
        tmp_path, patch_bytes(data, len(data) // 2, bytes(2500)), **requirements
    )
    assert coverage.status is Status.PARTIAL


@pytest.mark.parametrize("container", ["mp4", "matroska", "flv", "avi"])
def test_truncation_between_frames_is_detected_from_the_declared_length(tmp_path, container):
    variant = FAST_START if container == "mp4" else {"container": container}
    clip = write_clip(tmp_path / "a", generate_moving_square(100), **variant)
    _, _, coverage = decode_bytes(tmp_path, clip.read_bytes()[: read_packet_spans(clip)[50][0]])
    assert coverage.status is Status.PARTIAL
    assert ReasonCode.TRUNCATED in coverage.reason.codes
    assert "after 2." in coverage.reason.message
    assert coverage.analysed_seconds == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("filler", [bytes, random.Random(0).randbytes])
def test_corruption_in_unsampled_frames_is_detected(tmp_path, filler):
    clip = write_clip(tmp_path / "a", generate_moving_square(100), gop=25)
    start, end = read_packet_spans(clip)[45]
    data = patch_bytes(clip.read_bytes(), start, filler(end - start))
    assert decode_bytes(tmp_path, data, sampled_frames=True)[2].status is Status.PARTIAL


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_decoding_resumes_after_a_zeroed_range(tmp_path, container):
    clip = write_clip(tmp_path / "a", generate_moving_square(250), gop=25, container=container)
    spans = read_packet_spans(clip)
    data = patch_bytes(clip.read_bytes(), spans[60][0], bytes(spans[140][0] - spans[60][0]))
    frames, _, coverage = decode_bytes(tmp_path, data)
    assert (coverage.status, coverage.duration) == (Status.PARTIAL, 10)
    assert 5 < coverage.analysed_seconds < 7.5
    assert frames[-1].time == pytest.approx(9.96)
    assert any(frame.follows_gap for frame in frames if 5 < frame.time < 7.1)


def test_mp4_without_index_or_parameter_sets_is_unreadable(long_clip, tmp_path):
    data = long_clip.read_bytes()
    frames, _, coverage = decode_bytes(tmp_path, data[: len(data) // 2])
    assert (frames, coverage.status) == ([], Status.UNREADABLE)
    assert coverage.reason.codes == (ReasonCode.INDEX_MISSING,)


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"", ReasonCode.EMPTY_FILE),
        (bytes(9000), ReasonCode.ZEROED_HEADER),
        (b"<html>404</html>", ReasonCode.TEXT_FILE),
    ],
)
def test_video_suffix_without_video_is_unreadable(tmp_path, data, code):
    coverage = decode_bytes(tmp_path, data)[2]
    assert coverage.status is Status.UNREADABLE
    assert coverage.reason.codes == (code,)


def test_corrupt_video_with_readable_audio_is_unreadable(tmp_path):
    variant = {"audio": generate_tone(4), "audio_codec": "mp3"}
    clip = write_clip(
        tmp_path / "a", generate_moving_square(100), container="avi", codec="msmpeg4", **variant
    )
    coverage = decode_bytes(tmp_path, patch_bytes(clip.read_bytes(), 0, bytes(4096)))[2]
    assert coverage.status is Status.UNREADABLE


@pytest.mark.parametrize("container", ["mp4", "matroska", "avi"])
def test_trailing_slack_is_ignored(tmp_path, container):
    data = write_clip(tmp_path / "a", generate_moving_square(25), container=container).read_bytes()
    slack = random.Random(0).randbytes(3000)
    assert decode_bytes(tmp_path, data + slack)[2].status is Status.COMPLETE


def test_unindexed_frames_are_reported(tmp_path):
    data = write_clip(tmp_path / "a", generate_moving_square(25), **FAST_START).read_bytes()
    open_ended = patch_bytes(data, data.index(b"mdat") - 4, bytes(4))
    assert decode_bytes(tmp_path, open_ended + bytes(2 << 20))[2].status is Status.COMPLETE
    unindexed = open_ended + random.Random(0).randbytes(2 << 20)
    assert decode_bytes(tmp_path, unindexed)[2].status is Status.PARTIAL


def test_track_that_starts_mid_file_is_decoded_or_reported(tmp_path):
    recordings = [
        write_clip(
            tmp_path / "a", generate_moving_square(500), container="mpegts", container_options=pid
        ).read_bytes()
        for pid in [{"mpegts_start_pid": "256"}, {"mpegts_start_pid": "300"}]
    ]
    frames, _, coverage = decode_bytes(tmp_path, b"".join(recordings))
    assert len(frames) == 1000 or ReasonCode.TRACK_NOT_ANALYSED in coverage.reason.codes


def test_corrupt_audio_leaves_a_gap_and_the_video_complete(tmp_path):
    clip = write_clip(tmp_path / "a", generate_moving_square(100), audio=generate_tone(4))
    data = clip.read_bytes()
    for start, end in read_packet_spans(clip, "audio")[50:100]:
        data = patch_bytes(data, start, bytes(end - start))
    _, blocks, coverage = decode_bytes(tmp_path, data, sampled_frames=True, audio=True)
    assert coverage.status is Status.COMPLETE
    assert sum(len(block.samples) for block in blocks) / 16_000 == pytest.approx(3, abs=0.15)
    assert blocks[-1].time + len(blocks[-1].samples) / 16_000 == pytest.approx(4, abs=0.1)


def test_random_corruption_never_raises(format_clip, tmp_path):
    rng = random.Random(0)
    for _ in range(4):
        data = bytearray(format_clip.read_bytes())
        for _ in range(20):
            data[rng.randrange(rng.choice([600, len(data)]))] = rng.randrange(256)
        frames, _, coverage = decode_bytes(
            tmp_path, data, sampled_frames=True, motion=True, audio=True
        )
        times = [frame.time for frame in frames]
        assert times == sorted(times)
        assert coverage.analysed_seconds <= (coverage.duration or 0)
        assert frames or coverage.status is not Status.COMPLETE


@pytest.mark.parametrize(("container", "codec"), [("avi", "mpeg4"), ("asf", "wmv2")])
def test_video_written_to_a_pipe_is_complete(tmp_path, container, codec):
    written = bytearray()
    pipe = SimpleNamespace(write=lambda data: written.extend(data) or len(data))
    with av.open(pipe, "w", container) as output:
        stream = output.add_stream(codec, 25, width=96, height=64, pix_fmt="yuv420p")
        for pixels in generate_moving_square(50):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        output.mux(stream.encode(None))
    _, _, coverage = decode_bytes(tmp_path, written)
    assert (coverage.status, coverage.duration) == (Status.COMPLETE, pytest.approx(2, abs=0.1))
    assert decode_bytes(tmp_path, written[: len(written) // 2 + 3])[2].status is Status.PARTIAL


def test_encrypted_video_is_reported(tmp_path):
    keys = {"encryption_key": "ab" * 16, "encryption_kid": "cd" * 16}
    options = {"encryption_scheme": "cenc-aes-ctr", **keys}
    clip = write_clip(tmp_path / "a", generate_moving_square(25), container_options=options)
    _, _, coverage = read_clip(clip)
    assert coverage.status in (Status.UNREADABLE, Status.PARTIAL)
    assert ReasonCode.ENCRYPTED in coverage.reason.codes


def test_trailing_slack_in_flv_is_ignored(tmp_path):
    data = write_clip(tmp_path / "a", generate_moving_square(25), container="flv").read_bytes()
    assert decode_bytes(tmp_path, data + bytes(999))[2].status is Status.COMPLETE


@pytest.mark.parametrize(("height", "fps"), [(576, 25), (480, 30000 / 1001)])
def test_truncated_or_corrupt_raw_dv_is_partial(tmp_path, height, fps):
    variant = {"codec": "dvvideo", "pixel_format": "yuv420p" if fps == 25 else "yuv411p"}
    frames = generate_moving_square(3, 720, height)
    data = write_clip(tmp_path / "a", frames, fps, container="dv", **variant).read_bytes()
    damaged = data[:-24_000], data[:-99], patch_bytes(data, 150_000, bytes(12_000))
    statuses = [decode_bytes(tmp_path, content)[2].status for content in (data, *damaged)]
    assert statuses == [Status.COMPLETE] + [Status.PARTIAL] * 3


@pytest.mark.parametrize("requirements", REQUIREMENTS)
def test_recording_that_starts_just_before_a_keyframe_is_complete(tmp_path, requirements):
    options = {"container": "mpegts", "options": {"bf": "0"}}
    clip = write_clip(tmp_path / "a", generate_moving_square(75), gop=25, **options)
    data = clip.read_bytes()
    late = data[: 3 * 188] + data[read_packet_spans(clip)[17][0] :]
    assert decode_bytes(tmp_path, late, **requirements)[2].status is Status.COMPLETE
