import io

import numpy as np
import pytest

from sensiscan.media.seek import SeekTarget, decode_frames_from, decode_thumbnails
from tests.support.clips import generate_moving_square, read_clip, write_clip

LONG_VARIANTS = {
    "mp4": {},
    "one key frame": {"gop": 10_000},
    "fragmented": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "open gop": {"container": "matroska", "options": {"x264-params": "open-gop=1"}},
    "refresh": {"container": "matroska", "options": {"x264-params": "intra-refresh=1"}},
    "avi": {"container": "avi", "codec": "mpeg4", "options": {"bf": "2"}},
    "slow": {"fps": 0.1, "container": "matroska"},
    "wrong step": {"container": "matroska", "times": [n / 10 + 5e3 * (n > 99) for n in range(500)]},
}


def summarize_frames(frames):
    return [(round(p.time, 3), p.to_grey(96, 64).tobytes()) for p in frames]


def assert_seek_matches_scan(path, fractions):
    scanned = read_clip(path)[0]
    indices = [round(fraction * (len(scanned) - 1)) for fraction in fractions]
    times = [scanned[index].time + 0.01 for index in indices]
    with path.open("rb") as file:
        targets = [SeekTarget(time, time) for time in times]
        assert summarize_frames(decode_thumbnails(file, targets, 0)) == summarize_frames(
            scanned[index] for index in indices
        )
        for time, index in zip(times, indices, strict=True):
            assert summarize_frames(decode_frames_from(file, time)) == summarize_frames(
                scanned[index:]
            )


def test_every_format_gives_the_frames_and_times_of_a_scan(format_clip):
    assert_seek_matches_scan(format_clip, [0, 0.33, 0.336, 0.5, 0.5, 0.9, 1])


@pytest.mark.parametrize("variant", LONG_VARIANTS)
def test_long_seek_matches_a_scan(tmp_path, variant):
    clip = write_clip(
        tmp_path / "a",
        generate_moving_square(500),
        **{"fps": 10, "gop": 20} | LONG_VARIANTS[variant],
    )
    assert_seek_matches_scan(clip, [0.5, 0.797, 0.95])


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_truncated_video_plays_as_far_as_it_was_scanned(tmp_path, container):
    options = {"movflags": "faststart"} if container == "mp4" else None
    clip = write_clip(
        tmp_path / "a", generate_moving_square(90), container=container, container_options=options
    )
    content = clip.read_bytes()
    for removed_bytes in range(100, 900, 97):
        clip.write_bytes(content[:-removed_bytes])
        with clip.open("rb") as file:
            times = [frame.time for frame in decode_frames_from(file, 0)]
        assert times == [frame.time for frame in read_clip(clip)[0]]


def test_seek_across_a_timestamp_reset_matches_a_scan(tmp_path):
    clip = write_clip(
        tmp_path / "a", generate_moving_square(200), fps=10, gop=20, container="mpegts"
    )
    clip.write_bytes(clip.read_bytes() * 2)
    assert_seek_matches_scan(clip, [0.4, 0.6, 0.95])


def test_indexed_seek_does_not_read_from_the_start(long_clip):
    heartbeats = []
    with long_clip.open("rb") as file:
        next(decode_frames_from(file, 45, heartbeat=lambda: heartbeats.append(1)))
    assert 0 < len(heartbeats) < 100


@pytest.mark.parametrize(
    ("pixel_budget", "expected"), [(1e9, [3, 8, 10, 40.5, 41.2, 49]), (0, [8, 10, 40.5, 41.2])]
)
def test_target_gives_its_keyframe_or_its_middle_within_budget(long_clip, pixel_budget, expected):
    spans = [(2.5, 3.5), (7, 8.2), (9.9, 11), (40.4, 40.6), (48.5, 49.5)]
    targets = [SeekTarget(41, 41.5), *(SeekTarget(*span, required=False) for span in spans)]
    with long_clip.open("rb") as file:
        frames = decode_thumbnails(file, targets, pixel_budget)
        assert [frame.time for frame in frames] == pytest.approx(expected)


def test_thumbnails_of_every_format_match_a_scan(format_clip):
    scanned = set(summarize_frames(read_clip(format_clip)[0]))
    with format_clip.open("rb") as file:
        frames = list(
            decode_thumbnails(file, [SeekTarget(1, 1.5), SeekTarget(3.5, 4.5), SeekTarget(5, 6)], 0)
        )
    assert [frame.time for frame in frames] == pytest.approx([1.25, 4, 5.5], abs=0.5)
    assert len(scanned.intersection(summarize_frames(frames))) == 3


def test_track_index_and_target_past_the_end(tmp_path):
    white = [np.full((64, 96), 255, np.uint8)] * 10
    clip = write_clip(
        tmp_path / "a", generate_moving_square(10), second_track=white, container="matroska"
    )
    with clip.open("rb") as file:
        (last,) = decode_thumbnails(file, [SeekTarget(99, 99)], 0, track=1)
        assert (last.time, last.to_grey(4, 4).min()) == (pytest.approx(0.36), 255)
        assert not list(decode_frames_from(file, 0, track=2))


def test_invalid_content_gives_no_frames():
    assert not list(decode_frames_from(io.BytesIO(b"no video" * 99), 0))
