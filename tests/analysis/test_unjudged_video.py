"""Video that a model cannot judge from its usual frames is not reported as clean."""

import numpy as np
import pytest

from sensiscan.analysis.extraction import FeatureExtractor
from sensiscan.analysis.repeated_frames import find_low_rate_spans
from tests.support.clips import generate_moving_square, write_clip
from tests.support.networks import compute_timeline, make_red_frames, write_frame_model

FPS, SECONDS = 25, 6


def measure_motion_seconds(tmp_path, frames):
    """Encode with noise and a key frame every second."""
    rng = np.random.default_rng(0)
    noisy = [(frame + rng.normal(0, 3, frame.shape)).clip(0, 255).astype("u1") for frame in frames]
    with write_clip(tmp_path / "a.mp4", noisy, crf=30, gop=FPS + 2).open("rb") as file:
        extractor = FeatureExtractor(file, "a.mp4", [], force_motion=True)
        list(extractor)
    return np.diff(extractor.track_coverage[0].motion_spans).sum()


@pytest.mark.parametrize(("rate", "expected"), [(1, 0), (2, 0), (6, SECONDS), (FPS, SECONDS)])
def test_repeated_frames_count_by_their_own_rate(tmp_path, rate, expected):
    frames = list(generate_moving_square(FPS * SECONDS, 160, 120))
    repeated = [frames[index * rate // FPS * FPS // rate] for index in range(len(frames))]
    assert measure_motion_seconds(tmp_path, repeated) == pytest.approx(expected)


def test_static_scene_with_a_ticking_clock_can_be_judged(tmp_path):
    frames = [next(generate_moving_square(1, 320, 240)) for _ in range(FPS * SECONDS)]
    for index, frame in enumerate(frames):
        frame[4:16, 290:298] = 255 * (index // FPS % 2)
    assert measure_motion_seconds(tmp_path, frames) == pytest.approx(SECONDS)


def test_low_rate_span_ends_at_continuous_motion():
    times, changes = np.arange(125) * 0.16, np.zeros(125)
    changes[:25] = changes[100:] = changes[35:95:6] = 40
    assert find_low_rate_spans(times, changes, 20) == [pytest.approx((3.84, 16))]


def test_occasional_cuts_are_not_low_rate():
    times, changes = np.arange(125) * 0.16, np.zeros(125)
    changes[25::25] = 90
    assert find_low_rate_spans(times, changes, 20) == []


@pytest.mark.parametrize("container", ["mp4", "mpegts"])
@pytest.mark.parametrize(
    ("first", "last", "is_flagged"), [(500, 500, False), (494, 512, True), (490, 500, True)]
)
def test_neighbours_decide_an_isolated_hit(tmp_path, container, first, last, is_flagged):
    levels = [0.9 if first <= index <= last else 0.1 for index in range(600)]
    clip = write_clip(tmp_path / "a", make_red_frames(levels), gop=FPS, container=container)
    timeline = compute_timeline(clip, write_frame_model(tmp_path / "model"))
    assert timeline.score == pytest.approx(0.9 if is_flagged else 0.42, abs=0.03)
    assert timeline.seconds.argmax() == 20


def test_neighbours_under_the_threshold_give_no_support(tmp_path):
    levels = [0.9 if index == 50 else 0.4 if abs(index - 50) < 12 else 0.1 for index in range(125)]
    clip = write_clip(tmp_path / "a", make_red_frames(levels), gop=FPS)
    assert compute_timeline(clip, write_frame_model(tmp_path / "model")).score < 0.5
