from itertools import combinations

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.kernels import keyframe_selection


@st.composite
def generate_problem(draw):
    frame_count = draw(st.integers(2, 10))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    thumbnails = list(rng.integers(0, 256, (frame_count, 2, 2), np.uint8))
    return keyframe_selection.compute_distances(thumbnails), draw(st.integers(2, frame_count))


def is_valid_selection(selection, count, frame_count):
    return len(selection) == count and (np.diff([-1, *selection, frame_count]) > 0).all()


def test_distances_are_euclidean():
    thumbnails = list(np.random.default_rng(0).integers(0, 256, (3, 256, 256), np.uint8))
    expected = [[cv2.norm(a, b, cv2.NORM_L2) for b in thumbnails] for a in thumbnails]
    np.testing.assert_allclose(
        keyframe_selection.compute_distances(thumbnails), expected, rtol=1e-12
    )


@given(generate_problem())
def test_optimal_selection_matches_exhaustive_search(problem):
    gains, count = problem
    selection = keyframe_selection.select_optimal(gains, count)
    all_selections = np.array(list(combinations(range(len(gains)), count)))
    assert is_valid_selection(selection, count, len(gains))
    assert keyframe_selection.compute_fitness(gains, selection) == pytest.approx(
        keyframe_selection.compute_fitness(gains, all_selections).max()
    )


@given(generate_problem())
def test_evolution_selects_distinct_ascending_indices(problem):
    gains, count = problem
    assert is_valid_selection(
        keyframe_selection.select_by_evolution(gains, count, np.random.default_rng(0)),
        count,
        len(gains),
    )


def test_evolution_outperforms_random_selection():
    rng = np.random.default_rng(0)
    gains = keyframe_selection.compute_distances(list(rng.integers(0, 256, (100, 2, 2), np.uint8)))
    random_selections = np.sort(rng.random((20, 100)).argsort(axis=1)[:, :10])
    evolved_fitness = keyframe_selection.compute_fitness(
        gains, keyframe_selection.select_by_evolution(gains, 10, rng)
    )
    assert (
        evolved_fitness > 1.1 * keyframe_selection.compute_fitness(gains, random_selections).max()
    )


def test_static_video_is_sampled_evenly():
    assert keyframe_selection.select_optimal(np.zeros((91, 91)), 10).tolist() == list(
        range(0, 91, 10)
    )


@given(st.integers(11, 128), st.floats(0, 30), st.integers(0, 100))
def test_random_frames_are_five_seconds_apart_if_possible(frame_count, step, seed):
    times = np.arange(frame_count) * step
    selection = keyframe_selection.select_randomly(times, 10, np.random.default_rng(seed))
    assert is_valid_selection(selection, 10, frame_count)
    assert np.diff(times[selection]).min() >= min(5, frame_count // 10 * step) - 1e-6


def test_skin_fraction_ignores_small_regions_and_biases_selection():
    frame = np.full((256, 256, 3), (40, 90, 200), np.uint8)
    frame[:64] = frame[200:205, 200:205] = (224, 172, 140)
    assert keyframe_selection.compute_skin_fraction(frame) == pytest.approx(0.25, abs=0.01)
    skin = np.isin(np.arange(20), [3, 4]) * 0.2
    assert keyframe_selection.select_optimal(
        keyframe_selection.add_skin_gains(np.ones((20, 20)), skin), 2
    ).tolist() == [3, 4]
