"""Tests TRoF on the four synthetic videos of Moreira 3.2.3, and its block-wise streaming."""

import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from sensiscan.kernels.trof import TrofExtractor

WIDTH, HEIGHT, FRAMES = 365, 274, 120
TIME = np.arange(FRAMES)
OSCILLATION = np.sin(TIME / 6)


def draw_star(frame, x, y, radius):
    angles = np.arange(10) * np.pi / 5
    radii = np.where(np.arange(10) % 2, 0.45, 1) * radius
    corners = np.column_stack([x + radii * np.sin(angles), y - radii * np.cos(angles)])
    cv2.fillPoly(frame, [corners.round().astype(np.int32)], 255)


def draw_disc(frame, x, y, radius):
    cv2.circle(frame, (round(x), round(y)), radius, 255, -1)


def draw_static_background(frame):
    cv2.line(frame, (0, 0), (WIDTH, HEIGHT), 255, 2)
    draw_star(frame, 300, 60, 20)
    draw_star(frame, 60, 215, 14)


def make_trajectory(x, y):
    return np.column_stack(np.broadcast_arrays(x, y, TIME)[:2])


def make_triangle_wave(period):
    return abs(TIME % period / period * 4 - 2) - 1


VIDEOS = {
    "horizontal": [
        (draw_disc, 5, make_trajectory(180 + 20 * OSCILLATION, 60)),
        (draw_disc, 16, make_trajectory(180 - 50 * OSCILLATION, 180)),
    ],
    "vertical": [
        (draw_disc, 5, make_trajectory(80, 137 + 20 * OSCILLATION)),
        (draw_disc, 16, make_trajectory(250, 137 - 50 * OSCILLATION)),
    ],
    "diagonal": [
        (draw_disc, 5, make_trajectory(80 + 16 * OSCILLATION, 60 + 12 * OSCILLATION)),
        (draw_disc, 16, make_trajectory(240 - 40 * OSCILLATION, 180 - 30 * OSCILLATION)),
    ],
    "zigzag": [
        (
            draw_star,
            16,
            make_trajectory(180 + 80 * make_triangle_wave(110), 137 + 30 * make_triangle_wave(26)),
        )
    ],
}


def render_video(name):
    frames = np.zeros((FRAMES, HEIGHT, WIDTH), np.uint8)
    for index, frame in enumerate(frames):
        if name == "diagonal":
            draw_static_background(frame)
        for draw, radius, trajectory in VIDEOS[name]:
            draw(frame, *trajectory[index], radius)
    return frames


def extract_blobs(frames, **settings):
    extractor = TrofExtractor(frames.shape[2], frames.shape[1], **settings)
    batches = [blobs for frame in frames for blobs in extractor.add_frame(frame)]
    batches += extractor.flush()
    return [
        np.concatenate([getattr(blobs, field) for blobs in batches])
        for field in ("points", "responses", "descriptors")
    ]


@pytest.mark.parametrize("name", VIDEOS)
def test_points_lie_on_moving_objects_and_scale_with_object_size(name):
    points, responses, descriptors = extract_blobs(render_video(name), max_points=125)
    assert len(points) >= 30
    assert descriptors.shape == (len(points), 192)
    # A point's filter is half as wide as its cube. Its middle lobe must overlap the trajectory.
    in_time_range = abs(TIME - points[:, 2:3]) <= points[:, 3:] / 4
    distances = np.array(
        [
            np.linalg.norm(points[:, None, :2] - trajectory, axis=2).min(
                1, where=in_time_range, initial=999
            )
            - radius
            for _, radius, trajectory in VIDEOS[name]
        ]
    )
    is_on_trajectory = distances.min(axis=0) < points[:, 3] / 12
    assert np.average(is_on_trajectory, weights=responses) > 0.9
    assert (distances.min(axis=0) < points[:, 3] / 3).all()
    if len(distances) == 2:
        nearest_object = distances.argmin(axis=0)
        small, large = (
            np.average(points[nearest_object == k, 3], 0, responses[nearest_object == k])
            for k in (0, 1)
        )
        assert large > 1.5 * small


@pytest.mark.parametrize("count", [1, 2, 60])
def test_static_video_has_no_points(count):
    frames = np.repeat(np.random.default_rng(0).integers(0, 256, (1, 90, 120), np.uint8), count, 0)
    assert len(extract_blobs(frames)[0]) == 0


@pytest.fixture(scope="module")
def noise():
    smooth = gaussian_filter(np.random.default_rng(0).normal(size=(330, 100, 120)), 4)
    return (128 + smooth / smooth.std() * 30).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("octave_count", [1, 2, 3])
def test_results_do_not_depend_on_block_boundaries(noise, octave_count):
    blockwise = extract_blobs(noise, octave_count=octave_count, block_frames=10, max_points=10**6)
    single_block = extract_blobs(
        noise, octave_count=octave_count, block_frames=1000, max_points=10**8
    )
    assert len(single_block[0]) > 300
    for actual, expected in zip(blockwise, single_block, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_each_block_keeps_strongest_points_in_proportion_to_its_length(noise):
    all_points, responses, _ = extract_blobs(noise, octave_count=1, max_points=10**6)
    kept_points, kept_responses, _ = extract_blobs(
        noise, octave_count=1, block_frames=100, max_points=20
    )
    assert np.bincount((kept_points[:, 2] // 100).astype(int)).tolist() == [20, 20, 20, 6]
    assert sorted(kept_responses[:20]) == sorted(responses[all_points[:, 2] < 100])[-20:]
