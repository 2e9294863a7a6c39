import numpy as np
import pytest

from sensiscan.models.frame.pooling import compute_ensemble_features, pool_scores
from sensiscan.timeline.frame_sampling import EXTENSION_ROLE, KEY_FRAME_ROLE

ISOLATED_HIT = [0.1, 0.2, 0.9]


def score_file(noise_rule, key_scores=ISOLATED_HIT, extra_frames=()):
    roles = [KEY_FRAME_ROLE] * len(key_scores) + [role for role, _ in extra_frames]
    scores = key_scores + [score for _, score in extra_frames]
    return pool_scores(np.array(scores), np.array(roles, float), "max", noise_rule, 0.5)


def score_with_neighbours(score_at_2, score_at_5, score_at_10):
    neighbours = [(2, score_at_2), (5, score_at_5), (10, score_at_10)] * 2
    return score_file("neighbours", extra_frames=neighbours)


def test_elimination_drops_only_an_isolated_hit():
    assert score_file("elimination") == pytest.approx(0.15)
    assert score_file("elimination", [0.1, 0.6, 0.9]) == 0.9
    assert score_file("elimination", [0.9]) == 0.9


def test_neighbour_rule_matches_thesis():
    assert score_with_neighbours(0, 0.6, 0.7) == pytest.approx((2.1 / 3 + 3.5 / 5) / 2)
    assert score_with_neighbours(0.8, 0.6, 0) == pytest.approx(0.7)
    assert score_with_neighbours(0.2, 0.6, 0) == pytest.approx(0.15)
    assert score_with_neighbours(1, 0.1, 1) == pytest.approx(0.15)
    assert score_file("neighbours") == pytest.approx(0.9), "a hit without neighbours is kept"


def test_extension_rule_raises_threshold_to_0_7():
    extra_frames = [(EXTENSION_ROLE, 0.5), (EXTENSION_ROLE, 0.1)]
    assert score_file("extension", extra_frames=extra_frames) == pytest.approx(0.5)
    assert score_file("extension", [0.1, 0.69]) < 0.5 < score_file("extension", [0.1, 0.71])


def test_ensemble_features_for_both_methods():
    member_scores = [np.array([0.0, 0.2, 1.0]), np.array([0.4, 0.2, 0.0])]
    averaged = compute_ensemble_features(member_scores, "average", 10)
    concatenated = compute_ensemble_features(member_scores, "concatenate", 10)
    windowed = compute_ensemble_features(member_scores, "concatenate", 2)
    assert averaged[0] == pytest.approx([0.5, 0.2, 0.2, 0.3])
    assert concatenated[0] == pytest.approx([1, 0, 0.2, 0.3])
    assert windowed[:, 0] == pytest.approx([0.4, 1])
