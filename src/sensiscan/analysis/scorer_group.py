"""Routes features to the scorers of all models.

Each section gets a new scorer, also without chunked analysis. Floating-point sums then have the
same order however the sections are divided among workers, so scores are bit-identical.
"""

from collections.abc import Sequence

from sensiscan.channels.base import ChannelSettings, Features
from sensiscan.models.base import Detector, Model, ScorerState

ScorerKey = tuple[int, int]  # (track, model index)


class ScorerGroup:
    def __init__(self, models: Sequence[Model]) -> None:
        self._models = [(m.detector, set(m.detector.channels), m.supports_chunking) for m in models]
        self._scorers: dict[ScorerKey, _SectionScorer] = {}

    def add_features(
        self, track: int, section_start: float, channel: ChannelSettings, features: Features
    ) -> None:
        for index, (detector, channels, supports_chunking) in enumerate(self._models):
            if channel in channels:
                start = section_start if supports_chunking else 0.0
                if (track, index) not in self._scorers:
                    self._scorers[track, index] = _SectionScorer(detector, start)
                self._scorers[track, index].add_features(start, channel, features)

    def export_states(self) -> dict[ScorerKey, ScorerState]:
        return {key: scorer.export_state() for key, scorer in self._scorers.items()}


class _SectionScorer:
    """Scores each section with a new scorer, and merges their states in order."""

    def __init__(self, detector: Detector, start: float) -> None:
        self._detector, self._start = detector, start
        self._merged, self._current = detector.create_scorer(start), detector.create_scorer(start)

    def add_features(self, start: float, channel: ChannelSettings, features: Features) -> None:
        if start != self._start:
            self._merged.merge_state(self._current.export_state())
            self._current, self._start = self._detector.create_scorer(start), start
        self._current.add_features(channel, features)

    def export_state(self) -> ScorerState:
        self._merged.merge_state(self._current.export_state())
        return self._merged.export_state()
