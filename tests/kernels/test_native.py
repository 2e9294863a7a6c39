"""Compares every C kernel with a reference implementation, at every supported SIMD level."""

from unittest import mock

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sensiscan.kernels import flow, native
from sensiscan.kernels.fisher import Codebook, DiagonalMixture
from sensiscan.kernels.hessian import HessianResponses, IntegralVideo, find_peaks
from sensiscan.kernels.resample import resample_plane
from sensiscan.kernels.volume import VideoVolume
from tests.support import reference_kernels as reference

rngs = st.integers(0, 2**32).map(np.random.default_rng)


def run_at_every_level(compute):
    """Return the result of `compute`, after asserting that it is bit-identical at all levels."""
    results = []
    for level in native.get_supported_levels():
        with mock.patch.object(native, "simd_level", level):
            results.append(compute())
        assert_array_equal(results[-1], results[0], f"at level {level.name}")
    return results[0]


def make_random_pixels(rng, *shape):
    """Return uniform noise, or sometimes only the values 0 and 255."""
    values = rng.integers(0, 256, shape, np.uint8)
    return values if rng.random() < 0.7 else np.where(values > 50, 255, 0).astype(np.uint8)


def build_volume(frames):
    video = VideoVolume(frames.shape[2], frames.shape[1], len(frames))
    for frame in frames:
        video.push_frame(frame)
    return video


def compute_responses(frames, sample_index, sizes, step, capacity=None):
    """Stream the frames, and read the time sample at the latest time that is allowed."""
    video = VideoVolume(frames.shape[2], frames.shape[1], capacity or len(frames))
    integral = IntegralVideo(video)
    maps = HessianResponses(integral, sizes, step)
    while maps.complete_count < sample_index + 3:
        if video.frame_count < len(frames):
            video.push_frame(frames[video.frame_count])
        integral.integrate_frame()
        maps.accumulate_plane()
    return maps[sample_index]


@given(rngs, st.tuples(*[st.integers(1, 150)] * 4), st.sampled_from([1, 2, -1]))
def test_resampling_matches_reference(rng, sizes, stride):
    height, width, new_height, new_width = sizes
    plane = make_random_pixels(rng, 2 * height, width + 3)[::stride][:height, :width]
    expected = reference.resample_rows(reference.resample_rows(plane, new_height).T, new_width).T
    # Weights have eight bits, so the error grows with the number of rows in a window.
    tolerance = 2 + max(height / new_height, width / new_width) / 2
    assert_allclose(
        run_at_every_level(lambda: resample_plane(plane, new_width, new_height)),
        expected,
        atol=tolerance,
    )


@given(rngs, st.integers(1, 150), st.integers(1, 150))
def test_resampling_applies_lookup_table(rng, width, height):
    plane, lookup_table = make_random_pixels(rng, height, width), make_random_pixels(rng, 256)
    actual = run_at_every_level(
        lambda: resample_plane(plane, width, height, lookup_table.tobytes())
    )
    assert_array_equal(actual, lookup_table[plane])


def test_resampling_preserves_constant_wide_plane():
    plane = np.full((50, 5000), 255, np.uint8)
    assert (run_at_every_level(lambda: resample_plane(plane, 333, 7)) == 255).all()


@given(
    rngs,
    st.tuples(st.integers(1, 40), st.integers(5, 70), st.integers(5, 150)),
    st.lists(st.sampled_from([9, 15, 21, 27, 39]), min_size=1, max_size=3),
    st.sampled_from([4, 8, 16]),
    st.integers(0, 12),
)
def test_hessian_matches_reference(rng, shape, sizes, step, sample_index):
    frames = make_random_pixels(rng, *shape)
    actual = run_at_every_level(lambda: compute_responses(frames, sample_index, sizes, step))
    expected = [
        reference.compute_hessian(frames, (sample_index - 1) * step, size, step) for size in sizes
    ]
    assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_largest_filter_is_exact_after_sum_overflow_and_ring_buffer_wraparound():
    frames = np.full((420, 230, 230), 255, np.uint8)
    frames[290:350, 100:160, 100:160] = 0
    assert frames.sum() > 2**32
    actual = run_at_every_level(lambda: compute_responses(frames, 11, [195], 32, capacity=200))[0]
    assert np.nanmax(actual) > 1
    assert_allclose(actual, reference.compute_hessian(frames, 320, 195, 32), rtol=1e-4)


@given(rngs, st.integers(1, 7), st.sampled_from([2, 3, 9, 140]), st.sampled_from([0, 0.99]))
def test_peaks_match_reference(rng, rows, columns, min_response):
    samples = native.allocate_buffer((3, 4, rows, columns), np.float32)
    samples[:] = rng.random(samples.shape).round(3)
    samples[rng.random(samples.shape) < 0.002] = np.nan
    actual = run_at_every_level(lambda: find_peaks(*samples, min_response))
    assert_allclose(actual, reference.find_peaks(samples, np.float32(min_response)), atol=1e-3)


@settings(max_examples=25)
@given(
    rngs,
    st.tuples(st.integers(1, 50), st.integers(1, 60), st.integers(1, 60)),
    st.floats(21, 130),
    st.sampled_from(["surf", "hog", "signed_hog"]),
)
def test_cube_descriptor_matches_reference(rng, shape, side, form):
    frames = make_random_pixels(rng, *shape)
    position = rng.choice([0, 1, *rng.random(4)], 3) * (np.array(shape[::-1]) - 1)
    points = np.array([[*position, side]])
    actual = run_at_every_level(lambda: build_volume(frames).describe_cubes(points, form))[0]
    assert_allclose(actual, reference.describe_cube(frames, points[0], form), atol=1e-3)
    assert_array_equal(
        build_volume(frames).describe_cubes(points, form, 1)[0], actual[: len(actual) // 3]
    )


def test_largest_cube_is_exact_when_prefix_sums_overflow():
    frames = np.full((3, 530, 530), 255, np.uint8)
    frames[1, 200:300, 150:290] = 180
    points = np.array([[264.5, 260.2, 1, 512]])
    actual = run_at_every_level(lambda: build_volume(frames).describe_cubes(points, "surf"))[0]
    assert_allclose(actual, reference.describe_cube(frames, points[0], "surf"), atol=1e-3)


@pytest.mark.parametrize(
    "point", [(-1, 0, 0, 30), (0, 9, 0, 30), (0, 0, 0, 20), (0, 0, 0, 513), (0, 0, np.nan, 30)]
)
def test_out_of_range_point_is_rejected(point):
    with pytest.raises(ValueError, match="outside"):
        build_volume(np.zeros((2, 9, 9), np.uint8)).describe_cubes(np.array([point], float), "surf")


# From the minimum frame size to a flow field wider than two of the widest SIMD vectors.
frame_sizes = st.tuples(st.integers(32, 70), st.integers(32, 150))


def build_flow_extractor(frames, field=None, level=0):
    extractor = flow.FlowExtractor(frames.shape[2], frames.shape[1])
    for frame in frames:
        extractor.add_frame(frame)
    if field is not None:
        extractor.fields[level].vectors[:] = field
    return extractor


def make_random_flow(rng, frames, sigma, level=0):
    shape = build_flow_extractor(frames).fields[level].vectors.shape
    return rng.normal(0, sigma, shape).astype(np.float32)


@given(rngs, st.tuples(st.integers(32, 70), st.integers(32, 300)))
def test_pyramid_matches_opencv(rng, size):
    frames = make_random_pixels(rng, 1, *size)
    expected = frames[0, : size[0] // 8 * 8, : size[1] // 8 * 8]
    for level in range(4):
        actual = run_at_every_level(
            lambda level=level: build_flow_extractor(frames).current[level].pixels
        )
        assert_array_equal(actual, expected)
        expected = cv2.pyrDown(expected)


@given(rngs, frame_sizes, st.integers(1, 3))
def test_flow_upsampling_matches_opencv(rng, size, level):
    frames = make_random_pixels(rng, 1, *size)
    coarse = make_random_flow(rng, frames, 5, level)

    def run_kernel():
        extractor = build_flow_extractor(frames, coarse, level)
        extractor.upsample_flow(level)
        return extractor.fields[level - 1].vectors

    actual = run_at_every_level(run_kernel)
    assert_allclose(actual, [cv2.resize(2 * c, actual.shape[:0:-1]) for c in coarse], atol=1e-3)


@given(rngs, frame_sizes, st.integers(0, 3), st.sampled_from([0, 2, 500]))
def test_flow_refinement_matches_reference(rng, size, level, sigma):
    frames = make_random_pixels(rng, 2, *size)
    start = make_random_flow(rng, frames, sigma, level)

    def run_kernel():
        extractor = build_flow_extractor(frames, start, level)
        extractor.refine_flow(level, 1)
        return extractor.fields[level].vectors

    extractor = build_flow_extractor(frames)
    first, second = extractor.previous[level].pixels, extractor.current[level].pixels
    expected = reference.refine_flow(first, second, start, flow.REGULARIZATION)
    assert_allclose(run_at_every_level(run_kernel), expected, rtol=1e-3, atol=5e-3)


@given(rngs, frame_sizes, st.sampled_from([0, 0.3, 9]), st.floats(0.1, 3))
def test_camera_motion_removal_matches_reference(rng, size, sigma, time_scale):
    frames = make_random_pixels(rng, 1, *size)
    field = make_random_flow(rng, frames, sigma)
    field += np.tensordot(rng.normal(0, 0.03, (2, 2)), np.indices(field.shape[1:]), 1) - 2

    def run_kernel():
        extractor = build_flow_extractor(frames, field)
        extractor.remove_camera_motion(time_scale)
        return extractor.fields[0].vectors

    assert_allclose(
        run_at_every_level(run_kernel),
        reference.remove_camera_motion(field * time_scale),
        atol=0.02,
    )


@given(rngs, frame_sizes)
def test_flow_cells_match_reference(rng, size):
    frames = make_random_pixels(rng, 2, *size)
    field, previous_flow = make_random_flow(rng, frames, 9), make_random_flow(rng, frames, 9)

    def run_kernel():
        extractor = build_flow_extractor(frames, field)
        extractor.add_cells(build_flow_extractor(frames, previous_flow).fields[0])
        return extractor.cells[0]

    first, second = frames[:, : 2 * field.shape[1], : 2 * field.shape[2]]
    assert_allclose(
        run_at_every_level(run_kernel),
        reference.compute_cells(first, second, field, previous_flow),
        atol=1e-3,
    )


@given(rngs, frame_sizes, st.sampled_from([1, 4, 25, 1000]), st.sampled_from([0, 3, 40]))
def test_block_descriptors_match_reference(rng, size, max_count, change):
    extractor = build_flow_extractor(make_random_pixels(rng, 1, *size))
    extractor.cells[:] = rng.exponential(2, extractor.cells.shape)
    # Multiples of three keep the means exact, so that many blocks tie.
    activity = extractor.cells[..., -2:]
    activity[:] = 3 * rng.integers(0, (change + 1, 2), activity.shape)
    actual = run_at_every_level(lambda: extractor.describe_blocks(max_count))
    assert_allclose(actual, reference.describe_blocks(extractor.cells, max_count), atol=1e-5)


@given(rngs, st.integers(1, 70), st.integers(1, 40), st.sampled_from([1, 47, 49, 200]))
def test_fisher_vector_matches_reference(rng, gaussian_count, size, count):
    def draw_normal(*shape):
        return rng.normal(size=shape).astype(np.float32)

    weights = rng.dirichlet(np.full(gaussian_count, 9)).astype(np.float32)
    mixture = DiagonalMixture(
        weights, draw_normal(gaussian_count, size), 0.5 + draw_normal(gaussian_count, size) ** 2
    )
    codebook = Codebook(
        draw_normal(2 * size), draw_normal(2 * size, size) / (2 * size) ** 0.5, mixture
    )
    rows = draw_normal(count, 2 * size + 3)[:, 1:-2]
    sums = run_at_every_level(lambda: codebook.compute_statistics(rows))
    points = (rows - codebook.centre) @ codebook.basis
    assert_allclose(sums, reference.compute_statistics(mixture, points), rtol=1e-3, atol=1e-3)
    vector = run_at_every_level(lambda: codebook.compute_vector(sums))
    assert_allclose(
        vector * abs(vector),
        reference.compute_fisher_before_sqrt(mixture, sums),
        rtol=1e-3,
        atol=1e-6,
    )
