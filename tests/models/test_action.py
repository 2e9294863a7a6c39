"""Tests the fusion of snippet scores with an action network's scores."""

import numpy as np
import pytest

from sensiscan.channels.action import ActionSettings
from sensiscan.channels.base import Features
from sensiscan.errors import ModelError
from sensiscan.models.snippet.action import ActionNetworkSpec, LogitWeights, smooth_windows
from sensiscan.models.snippet.fusion import sigmoid


def test_windows_are_averaged_by_distance():
    windows = Features(np.array([0.5, 1.5]), np.array([[3.0], [0.0]]))
    np.testing.assert_allclose(smooth_windows(windows, 4)[:, 0], [2, 1, 0, np.nan])


def test_low_rate_seconds_get_the_appearance_score_and_undecoded_seconds_none():
    spec = ActionNetworkSpec(16, LogitWeights(1, 1, 1, 0), LogitWeights(0, 2, 0, 1))
    windows = Features(np.array([0.5, 2.5]), np.array([[1.0, 0.5], [1.0, 0.5]]))
    seconds = spec.fuse_seconds(np.array([0.5, 0, np.nan, np.nan]), windows)
    np.testing.assert_allclose(seconds, sigmoid(np.array([1.5, -np.inf, 3, np.nan])))


def test_invalid_network_is_a_model_error():
    with pytest.raises(ModelError, match="cannot run the model's network"):
        ActionSettings(network=b"text", view_side=16).score_views(np.zeros(1, np.uint8))
