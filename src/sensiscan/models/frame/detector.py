"""Turns the scores of individual frames into a track's timeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sensiscan.channels.base import ChannelSettings, Features
from sensiscan.channels.frames import (
    FIRST_CLASS_COLUMN,
    MIRRORED_SCORE_COLUMN,
    NEIGHBOUR_SCORE_COLUMN,
    REPEAT_COLUMN,
    SCORE_COLUMN,
    NetworkScorer,
    SampledFrameSettings,
    concatenate_frame_features,
)
from sensiscan.channels.keyframes import ROLE_COLUMN, KeyFrameSettings
from sensiscan.models.base import ScorerState, TrackCoverage
from sensiscan.models.frame import confirmation, pooling
from sensiscan.models.snippet.fusion import sigmoid
from sensiscan.timeline.frame_sampling import KEY_FRAME_ROLE, NoiseRule
from sensiscan.timeline.snippets import Scores
from sensiscan.types import Timeline

FrameChannelSettings = SampledFrameSettings | KeyFrameSettings
MIN_LABEL_SCORE = 0.25


@dataclass(frozen=True)
class FrameDetector:
    channels: Sequence[FrameChannelSettings]
    """An ensemble's channels differ only in their networks, so they sample the same frames."""
    rule: Callable[[Sequence[Features], TrackCoverage], Scores]
    """Maps the channels' features to a score for each frame; the maximum is the track's score."""

    def create_scorer(self, start_seconds: float = 0.0) -> "FrameTrackScorer":
        return FrameTrackScorer(self)


@dataclass(frozen=True)
class SingleNetworkRule:
    method: pooling.FramePooling
    noise: NoiseRule | Literal["confirmation"]
    threshold: float
    uses_key_frames: bool

    def __call__(self, features: Sequence[Features], coverage: TrackCoverage) -> Scores:
        values = features[0].values.astype(np.float64)
        scores, noise = values[:, SCORE_COLUMN], self.noise
        if noise == "confirmation":
            scores, noise = _confirm_features(features[0], coverage), "none"
        roles = np.full(len(scores), float(KEY_FRAME_ROLE))
        if self.uses_key_frames:
            roles = values[:, ROLE_COLUMN]
        track_score = pooling.pool_scores(scores, roles, self.method, noise, self.threshold)
        return pooling.scale_to_peak(scores, track_score)


def _confirm_features(features: Features, coverage: TrackCoverage) -> Scores:
    values = features.values.astype(np.float64)
    return confirmation.confirm_scores(
        features.times,
        values[:, SCORE_COLUMN],
        values[:, REPEAT_COLUMN] > 0,
        values[:, MIRRORED_SCORE_COLUMN],
        coverage.duration,
        is_full_pass=coverage.is_complete,
        neighbour_scores=values[:, NEIGHBOUR_SCORE_COLUMN],
    )


@dataclass(frozen=True)
class EnsembleRule:
    """Applies a linear classifier to each window of frames, so a long video dilutes no event."""

    method: pooling.EnsembleMethod
    window_size: int
    weights: tuple[float, ...]
    bias: float

    def __call__(self, features: Sequence[Features], coverage: TrackCoverage) -> Scores:
        member_scores = [member.values[:, SCORE_COLUMN].astype(np.float64) for member in features]
        statistics = pooling.compute_ensemble_features(member_scores, self.method, self.window_size)
        window_scores = sigmoid(statistics @ np.array(self.weights) + self.bias)
        windows = pooling.make_sliding_windows(np.mean(member_scores, axis=0), self.window_size)
        scores = np.zeros(len(member_scores[0]))
        frame_indices = np.arange(len(windows))[:, None] + np.arange(windows.shape[1])
        np.maximum.at(scores, frame_indices, pooling.scale_to_peak(windows, window_scores[:, None]))
        return scores


@dataclass(frozen=True)
class FrameScorerState(ScorerState):
    channel_features: list[Features]
    labels: dict[str, float]


class FrameTrackScorer:
    def __init__(self, detector: FrameDetector) -> None:
        self._detector = detector
        self._batches: dict[ChannelSettings, list[Features]] = {c: [] for c in detector.channels}
        self._labels: dict[str, float] = {}
        self._neighbour_scores: dict[float, float] = {}

    @property
    def network_scorer(self) -> NetworkScorer:
        return self._detector.channels[0].scorer

    def find_isolated_hits(self, coverage: TrackCoverage) -> list[float]:
        """Return the times of the hits that stay under the threshold for lack of support."""
        rule, features = self._detector.rule, self.collect_features()
        if not (isinstance(rule, SingleNetworkRule) and rule.noise == "confirmation" and features):
            return []
        values = features[0].values
        is_hit = (values[:, SCORE_COLUMN] >= rule.threshold) & (values[:, REPEAT_COLUMN] == 0)
        is_unconfirmed = _confirm_features(features[0], coverage) < rule.threshold
        return sorted(set(features[0].times[is_hit & is_unconfirmed].tolist()))

    def set_neighbour_score(self, hit_time: float, score: float) -> None:
        """Neighbours resemble the hit, so they support it only if they are hits themselves."""
        rule = self._detector.rule
        if isinstance(rule, SingleNetworkRule) and score >= rule.threshold:
            self._neighbour_scores[hit_time] = score

    def add_features(self, channel: ChannelSettings, features: Features) -> None:
        assert isinstance(channel, FrameChannelSettings)
        scores, class_scores = np.hsplit(features.values, [FIRST_CLASS_COLUMN])
        self._batches[channel].append(Features(features.times, scores.copy()))
        max_scores = class_scores.max(axis=0)
        for index in np.flatnonzero(max_scores >= MIN_LABEL_SCORE):
            self._record_label(channel.scorer.network.classes[index], float(max_scores[index]))

    def export_state(self) -> FrameScorerState:
        return FrameScorerState(self.collect_features(), self._labels)

    def merge_state(self, state: ScorerState) -> None:
        assert isinstance(state, FrameScorerState)
        # The dict removes duplicates: an ensemble may list one network twice.
        by_channel = dict(zip(self._detector.channels, state.channel_features, strict=False))
        for channel, features in by_channel.items():
            self._batches[channel].append(features)
        for label, score in state.labels.items():
            self._record_label(label, score)

    def _record_label(self, label: str, score: float) -> None:
        self._labels[label] = max(score, self._labels.get(label, 0))

    def collect_features(self) -> list[Features]:
        """Return each channel's features without the class columns; empty if there is no frame."""
        channel_batches = (self._batches[channel] for channel in self._detector.channels)
        return [concatenate_frame_features(batches) for batches in channel_batches if batches]

    def finish(self, coverage: TrackCoverage) -> Timeline:
        if not (features := self.collect_features()):
            return coverage.create_unscored_timeline()
        times = features[0].times
        for time, score in self._neighbour_scores.items():
            features[0].values[np.searchsorted(times, time), NEIGHBOUR_SCORE_COLUMN] = score
        scores = self._detector.rule(features, coverage)
        if isinstance(self._detector.channels[0], SampledFrameSettings):
            seconds = confirmation.spread_scores_over_seconds(
                times, scores, coverage.duration, is_full_pass=coverage.is_complete
            )
        else:
            seconds = confirmation.bin_scores_by_second(times, scores, coverage.duration)
        stored_seconds = seconds.astype(np.float32)
        return Timeline(float(np.nanmax(stored_seconds)), stored_seconds, self._labels)
