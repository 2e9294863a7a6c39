import csv
import io
import struct

import av
import cv2
import numpy as np
import pytest

from sensiscan.formats.signatures import HEADER_BYTES, MediaKind, detect_media_kind
from sensiscan.media.seek import decode_frames_from
from sensiscan.media.video_reader import DecodeRequirements, VideoReader
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status
from tests.support.clips import generate_moving_square, generate_tone, read_clip, write_clip


def test_every_format_yields_each_frame_at_its_time(format_clip):
    frames, _, coverage = read_clip(format_clip)
    assert (coverage.status, coverage.reason) == (Status.COMPLETE, None)
    assert coverage.duration == coverage.analysed_seconds == pytest.approx(6, abs=0.1)
    assert [p.time for p in frames] == pytest.approx(np.arange(150) / 25, abs=0.045)
    assert not any(frame.follows_gap for frame in frames)
    square_offsets = [np.argmax(frame.to_grey(96, 64)[24] > 150) for frame in frames]
    assert square_offsets == [2 * n % 80 for n in range(150)]


@pytest.mark.parametrize("name", ["notes.txt", "photo.jpg", "file"])
def test_video_is_detected_under_any_name(format_clip, name):
    assert detect_media_kind(format_clip.read_bytes()[:HEADER_BYTES], name) is MediaKind.VIDEO


def test_frame_size_and_timestamps_may_change_mid_stream(tmp_path):
    recordings = [
        write_clip(
            tmp_path / "part", generate_moving_square(75, *size), container="mpegts"
        ).read_bytes()
        for size in [(96, 64), (64, 48)]
    ]
    (tmp_path / "joined").write_bytes(b"".join(recordings))
    frames, _, coverage = read_clip(tmp_path / "joined")
    assert [frame.size for frame in frames] == [(96, 64)] * 75 + [(64, 48)] * 75
    assert [p.time for p in frames] == pytest.approx(np.arange(150) / 25, abs=0.001)
    assert coverage.status is Status.COMPLETE


@pytest.mark.parametrize(
    ("timestamps", "expected"),
    [([100, 100.5, 100.6], [0, 0.5, 0.6]), ([0, 0.04, 2e6, 2e6 + 0.04], [0, 0.04, 0.08, 0.12])],
    ids=["late", "implausible"],
)
def test_unusual_timestamps_are_corrected(tmp_path, timestamps, expected):
    pixels = generate_moving_square(len(timestamps))
    clip = write_clip(tmp_path / "a", pixels, times=timestamps, container="webm", codec="libvpx")
    frames, _, coverage = read_clip(clip)
    assert [frame.time for frame in frames] == pytest.approx(expected)
    assert coverage.status is Status.COMPLETE
    assert coverage.duration < 1


@pytest.mark.parametrize("declared", [0, 100, 1e7])
def test_wrong_declared_duration_is_ignored(tmp_path, declared):
    clip = write_clip(tmp_path / "a", generate_moving_square(50), container="matroska")
    before, marker, after = clip.read_bytes().partition(b"\x44\x89\x88")
    clip.write_bytes(before + marker + struct.pack(">d", declared) + after[8:])
    coverage = read_clip(clip)[2]
    assert (coverage.status, coverage.duration) == (Status.COMPLETE, 2)


def test_recording_tags_are_kept_despite_invalid_utf_8(tmp_path):
    tags = {"title": "café", "MAKE": "Müller", "LOCATION": "+48.85+002.35/"}
    clip = write_clip(tmp_path / "a", generate_moving_square(5), container="matroska", tags=tags)
    metadata = read_clip(clip)[2].metadata
    assert (metadata.container, metadata.codec) == ("matroska", "h264")
    assert metadata.tags["LOCATION"] == "+48.85+002.35/"
    assert metadata.tags["MAKE"] == "M\ufffdller"
    assert "title" not in metadata.tags


def test_second_track_is_decoded(tmp_path):
    clip = write_clip(
        tmp_path / "a", generate_moving_square(25), second_track=generate_moving_square(50, 64, 48)
    )
    frames, _, coverage = read_clip(clip)
    assert [sum(p.track == track for p in frames) for track in (0, 1)] == [25, 50]
    assert (coverage.status, coverage.duration, coverage.metadata.tracks) == (Status.COMPLETE, 2, 2)


@pytest.mark.parametrize("container", ["mp4", "mp3"])
def test_audio_with_cover_art_is_not_video(tmp_path, container):
    with av.open(str(tmp_path / "song.mp4"), "w", container) as output:
        audio = output.add_stream("mp3", 48_000, layout="mono")
        cover = output.add_stream("mjpeg", width=32, height=32, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        output.mux(cover.encode(av.VideoFrame(32, 32, "yuvj420p")))
        frame = av.AudioFrame.from_ndarray(generate_tone(1)[None], "flt", "mono")
        frame.sample_rate = 48_000
        output.mux(audio.encode(frame) + audio.encode(None))
    frames, _, coverage = read_clip(tmp_path / "song.mp4")
    assert (frames, coverage.status, coverage.reason.codes) == (
        [],
        Status.NOT_VIDEO,
        (ReasonCode.AUDIO_ONLY,),
    )


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".gif", ".bmp"])
def test_still_picture_is_not_video(tmp_path, suffix):
    clip = tmp_path / "a.mp4"
    if suffix == ".gif":
        write_clip(clip, generate_moving_square(1), container="gif", codec="gif")
    else:
        clip.write_bytes(cv2.imencode(suffix, next(generate_moving_square(1)))[1].tobytes())
    frames, _, coverage = read_clip(clip)
    assert (frames, coverage.status, coverage.reason.codes) == (
        [],
        Status.NOT_VIDEO,
        (ReasonCode.STILL_PICTURE,),
    )


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_video_appended_to_a_picture_can_be_played(tmp_path, suffix):
    clip = write_clip(tmp_path / "a.mp4", generate_moving_square(5))
    clip.write_bytes(
        cv2.imencode(suffix, next(generate_moving_square(1)))[1].tobytes() + clip.read_bytes()
    )
    assert read_clip(clip)[2].reason.codes == (ReasonCode.STILL_PICTURE,)
    with clip.open("rb") as file:
        assert len(list(decode_frames_from(file, 0))) == 5


@pytest.mark.parametrize("container", ["apng", "mjpeg"])
def test_picture_sequence_is_video(tmp_path, container):
    clip = write_clip(
        tmp_path / "a", generate_moving_square(10), container=container, codec=container
    )
    frames, _, coverage = read_clip(clip)
    assert detect_media_kind(clip.read_bytes()[:HEADER_BYTES], "a") is MediaKind.VIDEO
    assert (len(frames), coverage.status) == (10, Status.COMPLETE)


def test_single_frame_mp4_is_video(tmp_path):
    (frame,), _, coverage = read_clip(write_clip(tmp_path / "a", generate_moving_square(1)))
    assert (frame.is_sampled, frame.is_motion, coverage.status) == (True, True, Status.COMPLETE)


def test_video_hidden_by_an_edit_list_is_decoded(tmp_path):
    clip = write_clip(tmp_path / "a", generate_moving_square(250), gop=25)
    before, marker, after = clip.read_bytes().rpartition(b"elst")
    (length,) = struct.unpack_from(">I", after, 8)
    clip.write_bytes(before + marker + after[:8] + struct.pack(">I", length // 5) + after[12:])
    frames, _, coverage = read_clip(clip)
    assert (len(frames), coverage.status) == (250, Status.COMPLETE)
    assert ReasonCode.EDIT_LIST_IGNORED in coverage.reason.codes


@pytest.mark.parametrize(
    ("width", "height", "is_rejected"), [(8192, 4320, False), (9000, 9000, True)]
)
@pytest.mark.parametrize("container", ["y4m", "mkv"])
def test_frames_above_8k_are_rejected(tmp_path, container, width, height, is_rejected):
    clip = tmp_path / "a.mp4"
    if container == "y4m":
        clip.write_bytes(f"YUV4MPEG2 W{width} H{height} F25:1 C420\nFRAME\n".encode() + bytes(99))
    else:
        write_clip(clip, generate_moving_square(2, 272, 288), container="matroska", codec="ffv1")
        stored, declared = (
            struct.pack(">2sH2sH", b"\xb0\x82", w, b"\xba\x82", h)
            for w, h in [(272, 288), (width, height)]
        )
        clip.write_bytes(clip.read_bytes().replace(stored, declared))
    with clip.open("rb") as file, VideoReader(file, clip.name, DecodeRequirements()) as video:
        list(video)
    assert (video.coverage.status is Status.SKIPPED) == is_rejected
    assert ("9000x9000" in str(video.coverage.reason)) == is_rejected


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile real.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{path}\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlist_entries_are_not_opened(tmp_path, monkeypatch, playlist):
    real = write_clip(tmp_path / "real.ts", generate_moving_square(25), container="mpegts")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.mp4").write_text(playlist.format(path=real))
    frames, _, coverage = read_clip(tmp_path / "list.mp4")
    assert (frames, coverage.status) == ([], Status.UNREADABLE)
    assert ReasonCode.PLAYLIST in coverage.reason.codes


@pytest.mark.parametrize("good_reads", [0, 3, 6])
def test_read_error_is_raised(long_clip, good_reads):
    class FailingFile(io.BytesIO):
        read_count = 0

        def read(self, count=-1):
            self.read_count += 1
            if self.read_count > good_reads:
                raise OSError(5, "Input/output error")
            return super().read(min(count, 4096))

    file = FailingFile(long_clip.read_bytes())
    with (
        pytest.raises(OSError, match="Input/output"),
        VideoReader(file, "a", DecodeRequirements()) as video,
    ):
        list(video)


@pytest.mark.corpus
def test_corpus_formats_match_their_reference_values(corpus):
    rows = list(csv.DictReader((corpus / "formats.csv").read_text().splitlines()))
    assert len(rows) == len(list((corpus / "formats").iterdir()))
    for row in rows:
        frames, _, coverage = read_clip(corpus / "formats" / row["file"], motion=True, audio=True)
        statuses = {"none": Status.NOT_VIDEO, "error": Status.UNREADABLE}
        assert coverage.status is statuses.get(row["codec"], Status.COMPLETE), row
        if frames:
            width, height = frames[0].size
            skipped_fraction = 0.6 if width * height > 600_000 else 0
            # The reference counts what a player shows.
            hidden_count = bool(
                coverage.reason and ReasonCode.EDIT_LIST_IGNORED in coverage.reason.codes
            )
            count = int(row["frames"]) + hidden_count
            assert (1 - skipped_fraction) * count <= len(frames) <= count, row
            assert frames[0].time == 0, row
        if frames and row["seconds"]:
            assert coverage.duration == pytest.approx(float(row["seconds"]), abs=0.2), row


def test_slow_animated_png_is_complete(tmp_path):
    clip = write_clip(
        tmp_path / "a", generate_moving_square(4), fps=0.5, container="apng", codec="apng"
    )
    frames, _, coverage = read_clip(clip)
    assert (len(frames), coverage.status) == (4, Status.COMPLETE)
