"""Scores a burst of frames as a clip of its own, to decide whether the video around it matters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sensiscan.analysis.repeated_frames import has_motion, may_repeat_frames
from sensiscan.channels.base import ChannelSettings, Features
from sensiscan.channels.regions import RegionTracker
from sensiscan.media.frame import DecodedFrame, SkippedSpan
from sensiscan.models.base import Detector, Model, TrackCoverage
from sensiscan.types import Timeline

_BURST_COVERAGE = TrackCoverage(1.0, np.array([[0.0, 1.0]]))


def score_burst(detector: Detector, frames: Sequence[DecodedFrame]) -> float | None:
    """Return the score of the motion `frames`, or None if they are too few to judge."""
    scorer, tracker = detector.create_scorer(), RegionTracker()
    windows = []
    if any(settings.source == "regions" for settings in detector.channels):
        windows = [window for frame in frames for window in tracker.feed(frame)]
        windows += tracker.finish()
    for settings in detector.channels:
        items = windows if settings.source == "regions" else frames
        for features in _extract_features(settings, items):
            scorer.add_features(settings, Features(np.zeros(len(features.times)), features.values))
    score = scorer.finish(_BURST_COVERAGE).score
    # A score of 0 means that there were no descriptors, as when a cut splits the burst.
    return None if score == 0 and has_motion(frames) else score


def _extract_features(settings: ChannelSettings, items: Iterable[object]) -> list[Features]:
    channel = settings.create_channel()
    batches = [features for item in items for features in channel.feed(item)]
    return [*batches, *channel.finish()]


def add_burst_scores(timeline: Timeline, spans: Sequence[SkippedSpan], index: int) -> Timeline:
    """Raise the scores of skipped seconds, which count as static, to those of their bursts."""
    seconds = timeline.seconds.copy()
    for span in spans:
        skipped = seconds[round(span.start) : round(span.end)]
        np.maximum(skipped, span.scores[index], out=skipped)
    if not spans or timeline.score is None:
        return timeline
    return replace(timeline, score=max(timeline.score, float(np.nanmax(seconds))), seconds=seconds)


@dataclass(frozen=True, slots=True)
class ModelGate:
    """A `BurstGate` that escalates if any model's score reaches its limit."""

    models: Sequence[Model]
    limits: Sequence[float | None]
    """None for a model without motion channels."""

    @classmethod
    def from_models(cls, models: Sequence[Model], *, triage: bool) -> Self | None:
        """Return None unless there are motion models, and each has a gate."""
        gates = [model.burst_gate for model in models if model.uses_motion]
        if not (gates and all(gates)):
            return None
        # The triage pass clears nothing, so it escalates only what it might flag.
        return cls(
            models,
            [m.burst_gate and (m.info.threshold / 2 if triage else m.burst_gate) for m in models],
        )

    def __call__(
        self, frames: Sequence[DecodedFrame], previous: DecodedFrame | None
    ) -> tuple[float, ...] | None:
        if may_repeat_frames(frames, previous):
            return None
        scores = []
        for model, limit in zip(self.models, self.limits, strict=True):
            score = score_burst(model.detector, frames) if limit else 0.0
            if score is None or (limit and score >= limit):
                return None
            scores.append(score)
        return tuple(scores)
