"""Tests the descriptor channels on decoded clips."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.analysis.extraction import FeatureExtractor
from sensiscan.channels.audio import MfccSettings
from sensiscan.channels.flow import FlowSettings
from sensiscan.channels.registry import CHANNEL_NAMES
from sensiscan.channels.trof import TrofSettings
from sensiscan.kernels import audio
from sensiscan.training.recipe import Recipe
from tests.support.clips import generate_tone, write_clip
from tests.support.models import make_moving_frames, make_static_frames

ALL_CHANNELS = Recipe(channels=",".join(set(CHANNEL_NAMES) - {"semantic"})).required_channels


def extract_features(path, channels):
    results = {channel: [] for channel in channels}
    with path.open("rb") as file:
        for _, channel, features in FeatureExtractor(file, path.name, channels):
            results[channel] += zip(features.times, features.values, strict=True)
    return {
        channel: (np.array([time for time, _ in rows]), np.array([row for _, row in rows]))
        for channel, rows in results.items()
    }


def test_channel_features_do_not_depend_on_other_channels(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", make_moving_frames(3), audio=generate_tone(3))
    for channel, (times, values) in extract_features(clip, ALL_CHANNELS).items():
        assert values.shape == (len(times), sum(group.width for group in channel.column_groups))
        assert np.isfinite(values).all()
        assert (np.diff(times) >= 0).all()
        assert {0, 1, 2} <= set(times.astype(int)) <= {0, 1, 2, 3}
        np.testing.assert_array_equal(extract_features(clip, [channel])[channel][1], values)


@pytest.mark.parametrize("shape", [(2, 2), (4, 900), (900, 4)])
def test_all_channels_accept_extreme_frame_sizes(tmp_path, shape):
    frames = np.random.default_rng(0).integers(0, 256, (12, *shape), np.uint8)
    results = extract_features(write_clip(tmp_path / "a.mp4", frames), ALL_CHANNELS)
    assert all(np.isfinite(values).all() for _, values in results.values())


@pytest.mark.parametrize("settings_class", [TrofSettings, FlowSettings])
def test_cut_gives_no_motion_descriptors(tmp_path, settings_class):
    frames = make_static_frames(1) + [255 - frame for frame in make_static_frames(1, seed=1)]
    results = extract_features(
        write_clip(tmp_path / "a.mp4", frames, crf=0),
        [settings_class(), settings_class(cuts=False)],
    )
    assert len(results[settings_class()][0]) == 0
    assert len(results[settings_class(cuts=False)][0]) > 0


def test_flow_speed_is_independent_of_frame_rate(tmp_path):
    def measure_strength(hertz, fps):
        frames = make_moving_frames(2 * fps / 25, hertz=hertz * 25 / fps)
        clip = write_clip(tmp_path / "a.mp4", frames, fps)
        _, values = extract_features(clip, [FlowSettings()])[FlowSettings()]
        return np.exp(5 * values[:, FlowSettings().column_groups[0].width - 1]).mean()

    assert measure_strength(0.5, 15) == pytest.approx(measure_strength(0.5, 50), rel=0.1)
    assert measure_strength(0.25, 15) < 0.7 * measure_strength(0.5, 15)


def extract_mfcc(segments):
    channel = MfccSettings().create_channel()
    blocks = [SimpleNamespace(time=time, samples=samples) for time, samples in segments]
    batches = [*(batch for block in blocks for batch in channel.feed(block)), *channel.finish()]
    return np.hstack([b.times for b in batches]), np.vstack([b.values for b in batches])


NOISE = np.random.default_rng(0).normal(0, 0.1, 10 * audio.SAMPLE_RATE).astype(np.float32)


@given(st.sets(st.integers(1, len(NOISE) - 1), max_size=30))
def test_audio_features_are_independent_of_block_boundaries(split_indices):
    starts = [0, *sorted(split_indices)]
    times, values = extract_mfcc(
        zip(np.divide(starts, audio.SAMPLE_RATE), np.split(NOISE, starts[1:]), strict=True)
    )
    np.testing.assert_allclose(times, 0.02 + 0.04 * np.arange(250))
    np.testing.assert_allclose(
        values, audio.compute_mfcc(NOISE.reshape(-1, audio.FRAME_SAMPLES)), atol=1e-3
    )


def test_silent_missing_and_corrupt_audio_gives_no_descriptors():
    one_second = NOISE[: audio.SAMPLE_RATE]
    segments = [
        (0, one_second),
        (1, 0 * one_second),
        (2, np.nan * one_second),
        (3, 1e9 * one_second),
        (6, one_second),
    ]
    times, values = extract_mfcc(segments)
    assert set(times.astype(int)) == {0, 6}
    assert np.isfinite(values).all()
