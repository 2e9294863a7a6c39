"""Frame models from a video file to its timeline."""

import numpy as np
import pytest

from sensiscan.channels.frames import is_unchanged
from sensiscan.inference.classifier import OnnxClassifier
from sensiscan.timeline.segments import find_segments
from tests.support.clips import write_clip
from tests.support.networks import (
    build_colour_network,
    compute_timeline,
    make_red_frames,
    write_frame_model,
)

FPS = 10
LOW, HIGH = 0.05, 0.9


@pytest.fixture(scope="module")
def red_model(tmp_path_factory):
    return write_frame_model(tmp_path_factory.mktemp("models") / "red")


@pytest.fixture
def classified_frames(monkeypatch):
    recorded, classify_frames = [], OnnxClassifier.classify_frames

    def record_frames(self, frames):
        recorded.extend(frames)
        return classify_frames(self, frames)

    monkeypatch.setattr(OnnxClassifier, "classify_frames", record_frames)
    return recorded


def make_levels(seconds, *spans):
    times = np.arange(round(seconds * FPS)) / FPS
    return [HIGH if any(start <= time < end for start, end in spans) else LOW for time in times]


def write_clip_with_hits(output_directory, seconds, *spans, gop=80):
    return write_clip(
        output_directory / "clip.mp4", make_red_frames(make_levels(seconds, *spans)), FPS, gop=gop
    )


def find_flagged_spans(timeline):
    return [(segment.start, segment.end) for segment in find_segments(timeline, 0.5, None)]


def test_three_second_event_is_found_anywhere_in_an_hour(tmp_path, red_model):
    starts = [0, *np.arange(100.3, 3500, 211.7), 3597]
    times = np.arange(3600 * 4) / 4
    is_hit = np.any([(start <= times) & (times < start + 3) for start in starts], axis=0)
    frames = make_red_frames(np.where(is_hit, HIGH, LOW), 16, 16)
    timeline = compute_timeline(write_clip(tmp_path / "hour.mp4", frames, 4, gop=32), red_model)
    assert not np.isnan(timeline.seconds).any()
    assert np.array(find_flagged_spans(timeline)) == pytest.approx(
        np.add.outer(starts, [0, 3]), abs=1.5
    )


def test_isolated_hit_is_not_flagged_but_ranks_above_a_negative_file(tmp_path, red_model):
    isolated = compute_timeline(write_clip_with_hits(tmp_path, 10, (4.95, 5.05), gop=10), red_model)
    negative = compute_timeline(write_clip_with_hits(tmp_path, 10), red_model)
    assert negative.score + 0.2 < isolated.score < 0.5
    assert isolated.labels["0"] == pytest.approx(HIGH, abs=0.03)
    assert "0" not in negative.labels


@pytest.mark.parametrize(("seconds", "span"), [(0.1, (0, 1)), (0.4, (0, 1)), (1.5, (0, 0.5))])
def test_clip_too_short_for_a_supporting_frame_is_flagged(tmp_path, red_model, seconds, span):
    assert compute_timeline(write_clip_with_hits(tmp_path, seconds, span), red_model).score > 0.85


def test_static_frame_is_flagged_and_classified_once(tmp_path, red_model, classified_frames):
    negative, hit = make_red_frames([LOW, HIGH])
    clip = write_clip(
        tmp_path / "static.mp4", [negative] * 50 + [hit] * 100 + [negative] * 50, FPS, gop=10
    )
    assert find_flagged_spans(compute_timeline(clip, red_model)) == [(5, 15)]
    assert len(classified_frames) == 4, "three distinct frames, and the mirrored hit"


@pytest.mark.parametrize("hit_index", [1, 2])
def test_single_held_frame_is_flagged(tmp_path, red_model, hit_index):
    frames = make_red_frames([HIGH if index == hit_index else LOW for index in range(3)])
    clip = write_clip(tmp_path / "slides.mp4", frames, 0.1)
    assert find_flagged_spans(compute_timeline(clip, red_model)) == [
        (10 * hit_index, 10 * hit_index + 10)
    ]


def test_small_change_in_a_static_scene_is_detected(tmp_path):
    model = write_frame_model(
        tmp_path / "m", build_colour_network(("n", 3, 192, 256), pool="ReduceMax")
    )
    scene = np.full((192, 256, 3), 40, np.uint8)
    changed_scene = scene.copy()
    changed_scene[100:103, 50:53] = 250
    clip = write_clip(
        tmp_path / "spot.mp4", [scene] * 60 + [changed_scene] * 30 + [scene] * 30, FPS, gop=10
    )
    assert find_flagged_spans(compute_timeline(clip, model)) == [(6, 9)]


def test_is_unchanged_ignores_compression_noise_but_not_frame_size():
    rng = np.random.default_rng(0)
    before = rng.integers(20, 200, (180, 320, 3), np.uint8)
    assert is_unchanged(before, (before + rng.integers(-3, 4, before.shape)).astype(np.uint8))
    assert not is_unchanged(before, before - 10)
    assert not is_unchanged(before, before[:100])


def test_scores_follow_a_slow_fade(tmp_path, red_model):
    frames = (np.full((16, 16, 3), (level, 0, 0), np.uint8) for level in range(256))
    timeline = compute_timeline(write_clip(tmp_path / "fade.mp4", frames, 1), red_model)
    assert timeline.seconds == pytest.approx(np.arange(256) / 255, abs=0.05)


def test_triage_pass_flags_and_scores_only_sampled_seconds(tmp_path, red_model):
    timeline = compute_timeline(
        write_clip_with_hits(tmp_path, 39, (15, 18)), red_model, triage=True
    )
    assert timeline.seconds[16] == timeline.score > 0.85
    assert np.isnan(timeline.seconds[[4, 12, 20, 28, 38]]).all()


@pytest.mark.parametrize("selection", ["stills", "optimal", "evolution", "skin", "random"])
def test_every_selection_and_pooling_scores_deterministically(tmp_path, selection):
    clip = write_clip_with_hits(tmp_path, 30, (8, 20))
    scores = {}
    for pooling in ("max", "mean", "median", "min"):
        model = write_frame_model(tmp_path / pooling, selection=selection, pooling=pooling)
        timeline = compute_timeline(clip, model)
        assert np.nanmax(timeline.seconds) == timeline.score
        scores[pooling] = timeline.score
    np.testing.assert_array_equal(timeline.seconds, compute_timeline(clip, model).seconds)
    assert (scores["min"], scores["max"]) == pytest.approx((LOW, HIGH), abs=0.03)
    assert 0.1 < scores["mean"] < 0.85
    assert scores["min"] <= scores["median"] <= scores["max"]


@pytest.mark.parametrize(
    ("noise", "hit_count", "is_flagged"),
    [
        ("none", 1, True),
        ("elimination", 25, False),
        ("neighbours", 1, False),
        ("neighbours", 25, True),
        ("extension", 1, False),
        ("extension", 25, True),
    ],
)
def test_noise_rules_score_more_frames_after_an_isolated_hit(
    tmp_path, noise, hit_count, is_flagged
):
    # The brightest frame is the only hit among three key frames; if isolated, its score is low.
    levels = np.full(100, 10)
    levels[50 - hit_count // 2 : 51 + hit_count // 2] = 210 if hit_count > 1 else 160
    levels[50] += 10
    clip = write_clip(tmp_path / "c.mp4", (np.full((48, 64), s, np.uint8) for s in levels), 25)
    model = write_frame_model(tmp_path / "m", selection="optimal", key_frames=3, noise=noise)
    assert (compute_timeline(clip, model).score >= 0.5) == is_flagged
