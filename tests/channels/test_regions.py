"""Tests the windows and their active regions."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.channels.regions import WINDOW_TICKS, RegionTracker
from sensiscan.kernels.resample import resample_plane

TEXTURE = cv2.GaussianBlur(
    np.random.default_rng(0).integers(0, 256, (90, 160), np.uint8), (3, 3), 0
)


def make_pan(frame_count):
    return [np.roll(TEXTURE, 3 * index, axis=1) for index in range(frame_count)]


def track_windows(frames, times=None):
    tracker, windows = RegionTracker(), []
    for pixels, time in zip(frames, times or np.arange(len(frames)) / WINDOW_TICKS, strict=True):
        frame = SimpleNamespace(size=pixels.shape[::-1], time=time, follows_gap=False)
        frame.to_grey = lambda width, height, pixels=pixels: resample_plane(pixels, width, height)
        windows += tracker.feed(frame)
    return [*windows, *tracker.finish()]


@pytest.mark.parametrize("surroundings", ["screen", "blurred fill"])
def test_region_excludes_the_surroundings(surroundings):
    frames = []
    for pixels in make_pan(13):
        if surroundings == "screen":
            canvas = np.tile(TEXTURE, (3, 2))
        else:
            canvas = cv2.GaussianBlur(cv2.resize(pixels, (320, 270)), (0, 0), 12)
        canvas[90:180, 128:288] = pixels
        frames.append(canvas)
    (window,) = track_windows(frames)
    assert window.region.columns == pytest.approx((0.4, 0.9), abs=0.06)
    assert window.region.rows == pytest.approx((1 / 3, 2 / 3), abs=0.06)


def test_dark_video_gives_the_same_views():
    (plain,), (dark,) = (track_windows([f // d for f in make_pan(13)]) for d in (1, 3))
    difference = plain.render_views(32)[0].astype(int) - dark.render_views(32)[0]
    assert abs(difference).mean() < 6


def test_static_video_gives_no_window():
    assert track_windows([TEXTURE] * 30) == []


def test_cut_splits_the_shots():
    frames = make_pan(13)
    (window,) = track_windows([*frames[:5], *(frame // 4 for frame in frames[5:])])
    assert [len(shot) for shot in window.split_shots()] == [5, 8]


@given(st.lists(st.sampled_from([0.04, 0.1, 0.5, 1.0, 30.0]), min_size=1, max_size=20))
def test_windows_are_ordered_and_full_at_any_frame_rate(intervals):
    times = np.cumsum([0, 0.1, *intervals]).tolist()
    windows = track_windows(make_pan(len(times)), times)
    window_times = [window.time for window in windows]
    assert window_times == sorted(set(window_times))
    assert windows[-1].frames[-1].time >= times[-1] - 0.3
    assert {window.render_views(16).shape for window in windows} == {(2, WINDOW_TICKS + 1, 16, 16)}
