from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, fbeta_score

from sensiscan.training.dataset import ENTIRE_CLIP, Clip
from sensiscan.training.evaluation.splits import make_splits
from sensiscan.training.evaluation.summary import ClipOutcome, build_summary, compute_metrics
from sensiscan.training.metrics import compute_ap_at_k, compute_binary_metrics, compute_segment_ap
from sensiscan.training.threshold import find_best_threshold, find_min_threshold
from sensiscan.types import Segment, Timeline


def make_clip(name, spans=(), dataset="set", group=None):
    return Clip(Path(name), dataset, group or name, spans)


def make_outcome(clip, scores, split="fold 1"):
    return ClipOutcome(clip, split, len(scores), Timeline(max(scores), np.float32(scores)), 0.5)


@given(st.integers(0, 999))
def test_binary_metrics_match_scikit_learn(seed):
    scores = np.random.default_rng(seed).random(30)
    labels, flagged = np.arange(30) < 11, scores > 0.5
    metrics = compute_binary_metrics(labels, flagged, scores)
    assert metrics.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels, flagged))
    assert metrics.f2 == pytest.approx(fbeta_score(labels, flagged, beta=2))


def test_ap_at_k_matches_equation_5_2():
    labels, scores = np.array([True, False, True, True]), np.array([9, 8, 7, 1.0])
    assert compute_ap_at_k(labels, scores, 3) == pytest.approx((1 + 1 / 2 + 2 / 3) / 3)


def test_segment_ap_ignores_repeated_matches_and_rejects_small_overlaps():
    segments = [Segment(0, 4, 0.9), Segment(5, 9, 0.8), Segment(17, 21, 0.7), Segment(40, 60, 0.6)]
    true_spans = [(0, 10), (20, 30), (45, 50)]
    assert compute_segment_ap(segments, true_spans) == pytest.approx((1 + 2 / 3) / 3)


def test_per_second_metrics_and_false_segment_rate():
    positive = make_outcome(make_clip("a", ((1, 3),)), [0, 0.9, 0.2, 0, 0.8, 0])
    negative = make_outcome(make_clip("b"), [0.7, 0.7, 0, 0, 0, 0])
    metrics = compute_metrics([positive, negative])
    assert (metrics.files.tpr, metrics.files.tnr) == (1, 0)
    assert (metrics.seconds.tpr, metrics.seconds.tnr) == (0.5, 0.7)
    assert metrics.false_segments_per_hour == pytest.approx(2 * 3600 / 10)
    assert metrics.map == pytest.approx((1 + 2 / 3) / 2)


def test_comparison_uses_wilcoxon_with_bonferroni_correction():
    clips = [make_clip(f"{index}", ENTIRE_CLIP if index < 9 else ()) for index in range(10)]

    def make_outcomes(misses_per_fold):
        return [
            make_outcome(clip, [float(misses_per_fold * fold <= index < 9)], f"{fold}")
            for fold in range(1, 7)
            for index, clip in enumerate(clips)
        ]

    outcomes = {"a": make_outcomes(0), "b": make_outcomes(1), "c": make_outcomes(0)}
    comparisons = build_summary("3x2", 10, outcomes).comparisons
    p_values = {(c.first, c.second): c.p_value for c in comparisons if c.unit == "files"}
    expected = {("a", "b"): 3 * 2 / 64, ("a", "c"): 1, ("b", "c"): 3 * 2 / 64}
    assert p_values == pytest.approx(expected)


@given(st.integers(0, 999), st.sampled_from([("5", 1), ("3x2", 3), ("folders", 1)]))
def test_no_group_is_in_both_training_and_test_set(seed, protocol_and_repeat_count):
    protocol, repeat_count = protocol_and_repeat_count
    rng = np.random.default_rng(seed)
    clips = [
        make_clip(f"{k}", ENTIRE_CLIP if k % 2 else (), f"set{k % 3}", f"g{rng.integers(25)}")
        for k in range(90)
    ]
    splits = make_splits(clips, protocol)
    for split in splits:
        training_groups = {clip.group for clip in split.select_training_clips(clips)}
        assert not {clip.group for clip in split.test_clips} & training_groups
        assert {clip.is_positive for clip in split.test_clips} == {True, False}
    assert all(sum(clip in split.test_clips for split in splits) == repeat_count for clip in clips)


def test_threshold_is_centred_and_respects_false_alarm_limit():
    scores, labels = np.array([0.1, 0.3, 0.7, 0.9]), np.array([False, False, True, True])
    weights = np.full(4, 0.25)
    assert find_best_threshold(scores, labels, weights) == pytest.approx((0.5, 1), abs=0.01)
    negative_scores = np.linspace(0, 0.8, 100)
    min_threshold = find_min_threshold(negative_scores, 0.02)
    assert (negative_scores >= min_threshold).sum() == 2
    assert min_threshold <= find_best_threshold(scores, labels, weights, min_threshold)[0] <= 0.9
