"""Fuses a snippet model's scores with those of an action network, as a sum of log odds."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from sensiscan.channels.action import OUTPUT_COUNT, ActionSettings
from sensiscan.channels.base import ChannelSettings, Features
from sensiscan.models.base import ReadFile, ScorerState, TrackCoverage
from sensiscan.models.snippet.detector import SnippetDetector
from sensiscan.models.snippet.fusion import compute_logits, sigmoid
from sensiscan.timeline.snippets import Scores
from sensiscan.types import Timeline

NETWORK_FILENAME = "network.onnx"
_RADIUS_SECONDS = 2
"""A window's weight in a second's score falls linearly to zero at this distance."""


class LogitWeights(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    snippets: float
    appearance: float
    motion: float
    bias: float

    def fuse_scores(self, snippet_scores: Scores, network_scores: Scores) -> Scores:
        logits = network_scores @ (self.appearance, self.motion) + self.bias
        return sigmoid(logits + self.snippets * compute_logits(snippet_scores))


class ActionNetworkSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    view_side: Annotated[int, msgspec.Meta(ge=16, le=512)]
    weights: LogitWeights
    low_rate_weights: LogitWeights
    """For the seconds that the snippet classifiers cannot score."""

    def load_detector(self, snippets: SnippetDetector, read_file: ReadFile) -> "ActionDetector":
        channel = ActionSettings(network=read_file(NETWORK_FILENAME), view_side=self.view_side)
        return ActionDetector(snippets, channel, self)

    def fuse_seconds(self, snippet_scores: Scores, windows: Features) -> Scores:
        """A second without motion keeps its score of 0, and one without a window stays unscored."""
        network_scores = smooth_windows(windows, len(snippet_scores))
        fused = self.weights.fuse_scores(snippet_scores, network_scores)
        low_rate = self.low_rate_weights.fuse_scores(snippet_scores, network_scores)
        has_window = np.isin(np.arange(len(fused)), windows.times.astype(int))
        low_rate = np.where(has_window, low_rate, np.nan)
        fused = np.where(snippet_scores > 0, np.nan_to_num(fused), 0)
        return np.where(np.isnan(snippet_scores), low_rate, fused)


def smooth_windows(windows: Features, second_count: int) -> Scores:
    """Return each second's weighted mean of the nearby windows' rows; NaN if there is none."""
    seconds = windows.times.astype(int)[:, None] + np.arange(-_RADIUS_SECONDS, _RADIUS_SECONDS + 1)
    weights = np.maximum(_RADIUS_SECONDS - abs(seconds + 0.5 - windows.times[:, None]), 0)
    rows, offsets = np.nonzero((seconds >= 0) & (seconds < second_count))
    values = np.column_stack([windows.values, np.ones(len(seconds))])
    sums = np.zeros((second_count, values.shape[1]))
    np.add.at(sums, seconds[rows, offsets], values[rows] * weights[rows, offsets, None])
    with np.errstate(invalid="ignore"):
        return sums[:, :-1] / sums[:, -1:]


@dataclass(frozen=True)
class ActionDetector:
    snippets: SnippetDetector
    channel: ActionSettings
    spec: ActionNetworkSpec

    @property
    def channels(self) -> list[ChannelSettings]:
        return [*self.snippets.channels, self.channel]

    def create_scorer(self, start_seconds: float = 0.0) -> "ActionTrackScorer":
        return ActionTrackScorer(self, start_seconds)


@dataclass(frozen=True)
class ActionScorerState(ScorerState):
    snippets: ScorerState
    rows: list[list[float]]


class ActionTrackScorer:
    def __init__(self, detector: ActionDetector, start_seconds: float) -> None:
        self._detector, self._snippets = detector, detector.snippets.create_scorer(start_seconds)
        self._rows: list[list[float]] = []  # Each window's time and features.

    def add_features(self, channel: ChannelSettings, features: Features) -> None:
        if channel == self._detector.channel:
            self._rows += np.column_stack([features.times, features.values]).tolist()
        else:
            self._snippets.add_features(channel, features)

    def export_state(self) -> ActionScorerState:
        return ActionScorerState(self._snippets.export_state(), self._rows)

    def merge_state(self, state: ScorerState) -> None:
        assert isinstance(state, ActionScorerState)
        self._snippets.merge_state(state.snippets)
        self._rows += state.rows

    def finish(self, coverage: TrackCoverage) -> Timeline:
        snippets = self._snippets.finish(coverage)
        rows = np.reshape(self._rows, (-1, 1 + OUTPUT_COUNT))
        windows = Features(rows[:, 0], rows[:, 1:])
        fused = self._detector.spec.fuse_seconds(snippets.seconds.astype(np.float64), windows)
        seconds = fused.astype(np.float32)
        score = self._detector.snippets.fusion.score_file(seconds.astype(np.float64))
        # The network alone can flag low-rate video, but misses too much there to clear it.
        return Timeline(score, seconds, has_gaps=snippets.has_gaps or snippets.score is None)
