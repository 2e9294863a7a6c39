"""Snippet classifiers and their fusion: the kind of model that `train` makes (Moreira ch. 6)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

import numpy as np

from sensiscan.channels.base import ChannelSettings, Features
from sensiscan.channels.registry import AnyDescriptorSettings
from sensiscan.kernels.mean_pooling import Pooler
from sensiscan.kernels.native import FloatArray
from sensiscan.models.base import ScorerState, TrackCoverage
from sensiscan.models.snippet import fusion
from sensiscan.models.snippet.encoder import EncoderState, IndexedVectors, SnippetEncoder
from sensiscan.timeline.snippets import (
    Scores,
    SnippetLayout,
    compute_overlap_fractions,
    compute_second_spans,
)
from sensiscan.types import Timeline

_MIN_MOTION_COVERAGE_FRACTION = 0.5
_MIN_GAP_SECONDS = 3
"""This many unscored seconds can contain an event."""


@dataclass(frozen=True)
class ClassifierInput:
    """One channel's codebooks and its slice of a classifier's weights."""

    channel: AnyDescriptorSettings
    codebooks: Sequence[Pooler]
    weights: FloatArray


@dataclass(frozen=True)
class SnippetClassifier:
    """A linear SVM, with its calibration folded into the weights and the bias.

    It scores the snippets for which its first input has a vector; the other inputs are optional.
    """

    inputs: Sequence[ClassifierInput]
    snippets: SnippetLayout
    bias: float

    @property
    def name(self) -> str:
        return "+".join(item.channel.name for item in self.inputs)

    @property
    def describes_motion(self) -> bool:
        return self.inputs[0].channel.describes_motion

    def compute_fusion_columns(
        self, dot_products: Mapping[int, float], coverage: TrackCoverage
    ) -> Scores:
        """Return this classifier's columns of each second's fusion vector."""
        spans = self.snippets.compute_spans(coverage.duration)
        scores = np.full(len(spans), np.nan)
        if self.describes_motion:
            scores[compute_overlap_fractions(spans, coverage.motion_spans) > 0] = 0.0
        indices = [index for index in dot_products if index < len(spans)]  # Audio can be longer.
        scores[indices] = fusion.sigmoid(np.array([dot_products[i] for i in indices]) + self.bias)
        if coverage.is_complete and self.inputs[0].channel.uses_sampled_frames:
            # Forward fill: no frame is sampled while one frame stays on screen.
            scores = scores[np.maximum.accumulate(np.arange(len(scores)) * ~np.isnan(scores))]
        second_spans = compute_second_spans(coverage.duration)
        columns = self.snippets.align_to_seconds(scores, len(second_spans))
        if self.describes_motion:
            fractions = compute_overlap_fractions(second_spans, coverage.motion_spans)
            columns[fractions < _MIN_MOTION_COVERAGE_FRACTION] = np.nan
        return columns


@dataclass(frozen=True)
class ScoreFusion:
    method: fusion.FusionMethod | Literal["vote"] = "threshold"
    smoothing: float = 0.0
    parameters: fusion.FusionParameters = field(default_factory=dict)

    def score_seconds(self, vectors: Scores) -> Scores:
        if self.method == "vote":  # The fraction of positive snippets (Moreira 4.1.4).
            return np.asarray(fusion.impute_missing(np.round(vectors)).mean(axis=1))
        scores = fusion.fuse_scores(self.method, self.parameters, vectors)
        return fusion.smooth_scores(scores, self.smoothing)

    def score_file(self, seconds: Scores) -> float | None:
        """Return the maximum, so that a short event flags a long video; for `vote`, the mean."""
        scores = seconds[~np.isnan(seconds)]
        if not len(scores):
            return None
        return float(scores.mean() if self.method == "vote" else scores.max())


def build_fusion_vectors(
    classifiers: Sequence[SnippetClassifier], columns: Sequence[Scores]
) -> Scores:
    """Concatenate `columns`. A second may lack audio, but is all NaN if it lacks a motion score."""
    vectors = np.hstack(columns)
    for classifier, classifier_columns in zip(classifiers, columns, strict=True):
        if classifier.describes_motion:
            vectors[np.isnan(classifier_columns).all(axis=1)] = np.nan
    return vectors


@dataclass(frozen=True)
class SnippetDetector:
    classifiers: Sequence[SnippetClassifier]
    fusion: ScoreFusion

    @property
    def channels(self) -> list[AnyDescriptorSettings]:
        return list(dict.fromkeys(item.channel for c in self.classifiers for item in c.inputs))

    def create_scorer(self, start_seconds: float = 0.0) -> "SnippetTrackScorer":
        return SnippetTrackScorer(self, start_seconds)


class _InputAccumulator:
    """The dot products of one input's weights with the snippet vectors of one track."""

    def __init__(self, item: ClassifierInput, layout: SnippetLayout, start_seconds: float) -> None:
        self.channel, self._weights = item.channel, item.weights
        min_descriptors = item.channel.min_descriptor_count
        self.encoder = SnippetEncoder(item.codebooks, layout, min_descriptors, None, start_seconds)
        self.dot_products: dict[int, float] = {}

    def add_vectors(self, vectors: IndexedVectors) -> None:
        self.dot_products |= {index: float(vector @ self._weights) for index, vector in vectors}


@dataclass(frozen=True)
class SnippetScorerState(ScorerState):
    inputs: list[tuple[dict[int, float], EncoderState]]
    """The dot products and the encoder state of each classifier input."""


class SnippetTrackScorer:
    def __init__(self, detector: SnippetDetector, start_seconds: float) -> None:
        self._classifiers, self._fusion = detector.classifiers, detector.fusion
        self._groups = [
            [_InputAccumulator(item, c.snippets, start_seconds) for item in c.inputs]
            for c in self._classifiers
        ]
        self._accumulators = list(chain(*self._groups))

    def add_features(self, channel: ChannelSettings, features: Features) -> None:
        for accumulator in self._accumulators:
            if accumulator.channel == channel:
                accumulator.add_vectors(accumulator.encoder.add_features(features))

    def export_state(self) -> SnippetScorerState:
        inputs = [(a.dot_products, a.encoder.export_state()) for a in self._accumulators]
        return SnippetScorerState(inputs)

    def merge_state(self, state: ScorerState) -> None:
        assert isinstance(state, SnippetScorerState)
        pairs = zip(self._accumulators, state.inputs, strict=True)
        for accumulator, (dot_products, encoder_state) in pairs:
            accumulator.add_vectors(accumulator.encoder.merge_state(encoder_state))
            accumulator.dot_products |= dot_products

    def finish(self, coverage: TrackCoverage) -> Timeline:
        for accumulator in self._accumulators:
            accumulator.add_vectors(accumulator.encoder.finish(coverage.duration))
        columns = []
        for classifier, group in zip(self._classifiers, self._groups, strict=True):
            products = [accumulator.dot_products for accumulator in group]
            sums = {index: sum(p.get(index, 0.0) for p in products) for index in products[0]}
            columns.append(classifier.compute_fusion_columns(sums, coverage))
        vectors = build_fusion_vectors(self._classifiers, columns)
        seconds = self._fusion.score_seconds(vectors).astype(np.float32)
        # With sampled frames, an unscored second is no gap: it shows a frame that was scored.
        primary = [classifier.inputs[0].channel for classifier in self._classifiers]
        can_miss = any(c.describes_motion for c in primary) or all(c.is_audio for c in primary)
        unscored_count = int(np.isnan(seconds).sum())
        has_gaps = can_miss and coverage.is_complete and unscored_count >= _MIN_GAP_SECONDS
        score = self._fusion.score_file(seconds.astype(np.float64))
        return Timeline(score, seconds, has_gaps=has_gaps)
