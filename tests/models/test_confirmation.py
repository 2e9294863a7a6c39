import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.media import frame_selection
from sensiscan.models.frame.confirmation import confirm_scores, spread_scores_over_seconds
from sensiscan.timeline.frame_sampling import MAX_SAMPLE_GAP_SECONDS

SCORE_LISTS = st.lists(st.floats(0, 1), min_size=1, max_size=30)


def apply_rule(scores, *, step=1.0, duplicates=(), mirrored_score=0.0, is_full_pass=True):
    frame_count = len(scores)
    return confirm_scores(
        np.arange(frame_count) * step,
        np.array(scores, float),
        np.isin(np.arange(frame_count), duplicates),
        np.full(frame_count, mirrored_score),
        frame_count * step,
        is_full_pass=is_full_pass,
    )


def test_isolated_hit_stays_below_threshold_and_ignores_mirrored_score():
    assert 0.3 < apply_rule([0, 0, 1, 0, 0], mirrored_score=1).max() < 0.5


def test_neighbour_supports_hit_across_one_miss_but_not_two():
    assert apply_rule([0, 0.6, 0.6, 0, 0]).max() == pytest.approx(0.6)
    assert apply_rule([0, 0.6, 0, 0.6, 0]).max() == pytest.approx(0.6)
    assert apply_rule([0, 0.6, 0, 0, 0.6]).max() < 0.3


def test_mirrored_frame_supports_hit_but_duplicate_does_not():
    assert apply_rule([0, 0.9, 0.9, 0, 0], duplicates=[2]).max() < 0.5
    assert apply_rule([0, 0.9, 0.9, 0, 0], duplicates=[2], mirrored_score=0.8).max() > 0.8


def test_static_frame_needs_no_support():
    assert apply_rule([0, *[0.6] * 4, 0], duplicates=[2, 3, 4]).max() == pytest.approx(0.6)
    assert apply_rule([0, 0.6, 0], step=10).max() == pytest.approx(0.6)
    assert apply_rule([0.6]).max() == pytest.approx(0.6)


def test_long_gap_in_triage_pass_is_not_a_static_frame():
    triage = {"step": 8, "is_full_pass": False}
    assert apply_rule([0, 0.9, 0], **triage).max() < 0.5
    assert apply_rule([0, 0.9, 0], **triage, mirrored_score=0.9).max() == pytest.approx(0.9)
    assert apply_rule([0, 0.9, 0.9], **triage).max() == pytest.approx(0.9)


@given(SCORE_LISTS, st.floats(0.1, 9), st.booleans(), st.data())
def test_rule_is_monotonic_and_bounded_by_network_score(scores, step, is_full_pass, data):
    before = apply_rule(scores, step=step, is_full_pass=is_full_pass)
    assert (before <= np.array(scores) + 1e-12).all()
    scores[data.draw(st.integers(0, len(scores) - 1))] = 1.0
    assert (apply_rule(scores, step=step, is_full_pass=is_full_pass) >= before - 1e-12).all()


@given(SCORE_LISTS, st.floats(0.1, 9), st.booleans())
def test_spreading_over_seconds_preserves_maximum(scores, step, is_full_pass):
    times = np.arange(len(scores)) * step
    second_scores = spread_scores_over_seconds(
        times, np.array(scores), len(scores) * step, is_full_pass=is_full_pass
    )
    assert np.nanmax(second_scores) == max(scores)
    assert not (is_full_pass and np.isnan(second_scores).any())


def test_gap_limit_matches_frame_selection():
    full_pass_gap = frame_selection.MAX_SAMPLE_GAP_SECONDS
    assert full_pass_gap < MAX_SAMPLE_GAP_SECONDS < frame_selection.MIN_TRIAGE_SAMPLE_GAP_SECONDS
    assert 2 * full_pass_gap <= 3, "an appearance of 3 s must contain two sampled frames"
