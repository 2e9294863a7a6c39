from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.media.frame_selection import MAX_SAMPLE_GAP_SECONDS, FrameSelector, PacketWindow
from sensiscan.media.packet_inspector import PacketInfo
from sensiscan.media.video_reader import SAMPLE_RATE, DecodeRequirements, VideoReader
from sensiscan.types import Status
from tests.support.clips import generate_moving_square, generate_tone, read_clip, write_clip


def get_times(frames):
    return [round(frame.time, 3) for frame in frames]


def test_sampled_frames_do_not_depend_on_motion(format_clip):
    without_motion, _, coverage = read_clip(format_clip, sampled_frames=True)
    with_motion = [frame for frame in read_clip(format_clip)[0] if frame.is_sampled]
    assert coverage.status is Status.COMPLETE
    assert get_times(without_motion) == get_times(with_motion)
    assert (
        max(np.diff([0, *get_times(without_motion), coverage.duration]))
        <= MAX_SAMPLE_GAP_SECONDS + 0.002
    )
    assert len(without_motion) <= 9
    for first, second in zip(without_motion, with_motion, strict=True):
        assert np.array_equal(first.to_rgb(48, 32), second.to_rgb(48, 32))


def test_large_video_skips_only_disposable_motion_frames(tmp_path):
    pixels = [np.full((720, 1280), 4 * level, np.uint8) for level in range(30)]
    clip = write_clip(tmp_path / "a", pixels, 30, options={"x264-params": "b-adapt=0:scenecut=0"})
    frames = read_clip(clip, motion=True)[0]
    assert len(frames) < 20
    assert max(np.diff(get_times(frames))) <= 1 / 12
    assert get_times(frames) == get_times(p for p in read_clip(clip)[0] if p.is_motion)
    for frame in frames:
        assert frame.to_grey(1, 1)[0, 0] == pytest.approx(4 * 30 * frame.time, abs=2)


def test_without_b_frames_only_the_frame_before_an_idr_frame_is_skipped(tmp_path):
    pixels = [np.full((720, 1280), 4 * level, np.uint8) for level in range(30)]
    clip = write_clip(tmp_path / "a", pixels, 30, gop=10, options={"bf": "0"})
    frames, _, coverage = read_clip(clip, motion=True)
    assert [round(30 * time) for time in get_times(frames)] == sorted(set(range(30)) - {9, 19})
    assert coverage.status is Status.COMPLETE


def test_frame_before_a_non_idr_keyframe_is_decoded(tmp_path):
    pixels = [np.full((720, 1280), 4 * level, np.uint8) for level in range(30)]
    clip = write_clip(tmp_path / "a", pixels, 30, gop=10, codec="mpeg4")
    assert len(read_clip(clip, motion=True)[0]) == 30


def test_static_frame_is_sampled_and_is_not_a_gap(tmp_path):
    display_times = [0, 0.04, 0.08, 30, 30.04, 30.08, 45, 45.04]
    clip = write_clip(
        tmp_path / "a", generate_moving_square(8), times=display_times, container="matroska"
    )
    frames, _, coverage = read_clip(clip)
    assert get_times(frames) == display_times
    assert {0.08, 30.08} <= set(get_times(p for p in frames if p.is_sampled))
    assert not any(frame.follows_gap for frame in frames)
    assert coverage.status is Status.COMPLETE


def test_triage_pass_yields_keyframes_and_motion_bursts(long_clip):
    frames, _, coverage = read_clip(long_clip, motion=True, sampled_frames=True, triage=True)
    sampled_frames, motion = [p for p in frames if p.is_sampled], [p for p in frames if p.is_motion]
    assert (coverage.status, coverage.duration) == (Status.TRIAGED, 50)
    assert coverage.analysed_seconds == pytest.approx(4.5, abs=0.5)
    assert get_times(sampled_frames) == list(range(0, 50, 4))
    assert all(frame.is_keyframe for frame in sampled_frames)
    assert get_times(motion) == [
        round(start + n / 10, 3) for start in (0, 20, 40) for n in range(15)
    ]
    assert get_times(p for p in motion if p.follows_gap) == [20, 40]


def test_triage_pass_completes_a_short_video(format_clip):
    frames, _, coverage = read_clip(format_clip, motion=True, triage=True)
    assert (coverage.status, len(frames)) == (Status.COMPLETE, 150)


def test_triage_pass_detects_a_long_video_without_declared_duration(tmp_path):
    clip = write_clip(
        tmp_path / "a", generate_moving_square(1200, 32, 32), gop=50, container="h264"
    )
    frames, _, coverage = read_clip(clip, motion=True, triage=True)
    assert (coverage.status, coverage.duration) == (Status.TRIAGED, 48)
    assert len(frames) < 650


def test_progress_is_reported_while_nothing_is_yielded(long_clip):
    progress_values = []
    with (
        long_clip.open("rb") as file,
        VideoReader(file, "a", DecodeRequirements(), progress_values.append) as video,
    ):
        assert (list(video), video.duration) == ([], 50)
    assert progress_values == sorted(progress_values)
    assert len(set(progress_values)) > 20


def test_stopping_early_is_not_complete(long_clip):
    with (
        long_clip.open("rb") as file,
        VideoReader(file, "a", DecodeRequirements(motion=True)) as video,
    ):
        next(iter(video))
    assert video.coverage.status is Status.UNREADABLE


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_audio_uses_the_video_time_axis(tmp_path, container):
    signal = np.concatenate([0 * generate_tone(2), generate_tone(1, frequency=500)])
    clip = write_clip(tmp_path / "a", generate_moving_square(75), audio=signal, container=container)
    blocks = read_clip(clip, audio=True)[1]
    samples = np.concatenate([block.samples for block in blocks])
    assert samples.dtype == np.float32
    first_block_end = blocks[0].time + len(blocks[0].samples) / SAMPLE_RATE
    assert blocks[1].time == pytest.approx(first_block_end, abs=1 / SAMPLE_RATE)
    onset = blocks[0].time + np.argmax(np.abs(samples) > 0.2) / SAMPLE_RATE
    assert onset == pytest.approx(2, abs=0.05)
    assert np.abs(np.fft.rfft(samples, 4 * SAMPLE_RATE)).argmax() / 4 == pytest.approx(500, abs=1)


frame_specs = st.tuples(st.sampled_from([0.01, 0.04, 0.04, 0.04, 0.3, 2.0]), st.booleans())


@given(st.lists(st.lists(frame_specs, min_size=1, max_size=120), min_size=1, max_size=6))
def test_plan_bounds_sample_gaps_and_keeps_reference_frames(gops):
    selector, time, all_times, sampled_frames = (
        FrameSelector(DecodeRequirements(sampled_frames=True)),
        0.0,
        [],
        [],
    )
    for gop in gops:
        packets = []
        for step, disposable in gop:
            is_keyframe = not packets
            packets.append(
                PacketInfo(
                    SimpleNamespace(),
                    time,
                    is_keyframe,
                    is_disposable=disposable and not is_keyframe,
                )
            )
            time += step
        plan = selector.plan_full_pass(
            PacketWindow(packets, time), skip_disposable=False, decode_all=False
        )
        last = max(plan.sample_times, default=-1)
        required = [
            p
            for p in packets
            if p.time in plan.sample_times or (p.time < last and not p.is_disposable)
        ]
        assert plan.packets[: len(required)] == required
        all_times += [p.time for p in packets]
        sampled_frames += plan.sample_times
    assert sampled_frames[0] == 0
    assert sampled_frames == sorted(set(sampled_frames))
    for start, end in zip(sampled_frames, [*sampled_frames[1:], time], strict=True):
        assert end - start <= MAX_SAMPLE_GAP_SECONDS + 0.002 or not any(
            start < t < end for t in all_times
        )


def test_video_with_one_keyframe_is_sampled_throughout(tmp_path):
    clip = write_clip(tmp_path / "a", generate_moving_square(1000, 32, 32), gop=1000)
    without_motion, _, coverage = read_clip(clip, sampled_frames=True)
    all_frames = read_clip(clip)[0]
    assert (coverage.status, len(all_frames)) == (Status.COMPLETE, 1000)
    assert get_times(without_motion) == get_times(frame for frame in all_frames if frame.is_sampled)
    assert max(np.diff([*get_times(without_motion), 40])) <= MAX_SAMPLE_GAP_SECONDS + 0.002
