import numpy as np
import pytest

from sensiscan.training.threshold import find_lower_threshold


@pytest.mark.parametrize(
    ("lowest_scores", "expected"),
    [([0.1, 0.2], 0.2), ([0.9, 0.9], 0.4), ([0, 0], 0.01), ([np.nan, np.nan], 0.4)],
)
def test_lower_threshold_keeps_recall_within_its_range(lowest_scores, expected):
    scores = np.array([*lowest_scores, *[0.9] * 28])
    assert find_lower_threshold(scores, np.ones(30), 0.5) == pytest.approx(expected)
