import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from sensiscan.models.snippet.fusion import fuse_scores, smooth_scores
from sensiscan.training.fusion import fit_fusion

NAN = np.nan


def test_smoothing_is_gaussian_and_preserves_missing_scores():
    scores = np.random.default_rng(0).random(40)
    expected = gaussian_filter1d(scores, 2, truncate=3)
    np.testing.assert_allclose(smooth_scores(scores, 2)[6:-6], expected[6:-6])
    np.testing.assert_allclose(smooth_scores(np.array([0.8, NAN, 0.8]), 5), [0.8, NAN, 0.8])


@pytest.mark.parametrize("method", ["threshold", "logistic", "bayes", "svm"])
def test_missing_audio_is_neutral_even_if_correlated_with_label(method):
    rng = np.random.default_rng(0)
    labels = np.arange(2000) % 2 == 1
    vectors = (0.35 + 0.3 * labels[:, None] + rng.normal(0, 0.15, (2000, 2))).clip(0.01, 1)
    vectors[rng.random(2000) < np.where(labels, 0.9, 0.1), 1] = NAN
    folds = np.arange(2000) // 500
    parameters = fit_fusion(method, vectors, labels, ["a"] * 2000, folds, np.arange(2))

    inputs = np.array([[0.3, NAN], [0.7, NAN], [0.3, 0.3], [0.7, 0.7], [NAN, NAN], [0, NAN]])
    low, high, both_low, both_high, missing, motionless = fuse_scores(method, parameters, inputs)
    assert max(low, both_low) < 0.35 < 0.65 < min(high, both_high)
    assert low + high == pytest.approx(1, abs=0.15)
    assert np.isnan(missing)
    assert motionless == 0
