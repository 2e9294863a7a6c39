"""Aggregates test outcomes into metrics, and compares configurations.

The field names of `EvaluationSummary` and of the classes in it are keys of `evaluate --json`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, groupby, product
from typing import NamedTuple

import numpy as np
from scipy.stats import wilcoxon
from sklearn.metrics import average_precision_score

from sensiscan.timeline.segments import find_segments
from sensiscan.timeline.snippets import Scores
from sensiscan.training.dataset import Clip
from sensiscan.training.folds import BoolArray
from sensiscan.training.metrics import (
    BinaryMetrics,
    compute_ap_at_k,
    compute_binary_metrics,
    compute_mean,
    compute_segment_ap,
)
from sensiscan.types import Segment, Timeline

ALL_DATASETS = "(all)"


class Predictions(NamedTuple):
    labels: BoolArray
    flagged: BoolArray
    scores: Scores


@dataclass(frozen=True)
class ClipOutcome:
    """The result of testing one clip in one split. A missing score counts as 0."""

    clip: Clip
    split: str
    duration: float
    timeline: Timeline
    threshold: float

    @property
    def score(self) -> float:
        return self.timeline.score or 0.0

    @property
    def flagged(self) -> bool:
        return self.score >= self.threshold

    @cached_property
    def segments(self) -> list[Segment]:
        return find_segments(self.timeline, self.threshold, self.duration)

    @cached_property
    def true_spans(self) -> list[tuple[float, float]]:
        return [(start, min(end, self.duration)) for start, end in self.clip.spans]

    @cached_property
    def seconds(self) -> Predictions:
        labels = self.clip.compute_second_labels(self.duration)
        scores = np.nan_to_num(self.timeline.seconds[: len(labels)].astype(np.float64))
        scores = np.pad(scores, (0, len(labels) - len(scores)))
        return Predictions(labels, (scores >= self.threshold) & self.flagged, scores)

    @property
    def false_segment_count(self) -> int:
        return sum(
            not any(start < segment.end and segment.start < end for start, end in self.true_spans)
            for segment in self.segments
        )


@dataclass(frozen=True, slots=True)
class EvaluationMetrics:
    files: BinaryMetrics
    seconds: BinaryMetrics
    map: float | None
    map_at_100: float | None
    map2014: float | None
    false_segments_per_hour: float | None
    """Per hour of negative video."""
    inconclusive: int


@dataclass(frozen=True, slots=True)
class ConfigurationMetrics:
    folders: dict[str, EvaluationMetrics]
    splits: dict[str, EvaluationMetrics]


@dataclass(frozen=True, slots=True)
class ConfigurationComparison:
    """Wilcoxon's signed-rank test on the balanced accuracies of the splits."""

    first: str
    second: str
    unit: str
    difference: float
    p_value: float
    """Two-sided, multiplied by the number of pairs (Bonferroni)."""


@dataclass(frozen=True, slots=True)
class UntestedVideo:
    path: str
    reason: str
    configurations: list[str]
    """Those that did not test it."""


@dataclass(frozen=True, slots=True)
class EvaluationSummary:
    protocol: str
    videos: int
    """The number of videos that at least one configuration tested."""
    configurations: dict[str, ConfigurationMetrics]
    comparisons: list[ConfigurationComparison]
    left_out: list[UntestedVideo] = field(default_factory=list)


def collect_file_predictions(outcomes: Sequence[ClipOutcome]) -> Predictions:
    labels, flagged = np.array([(o.clip.is_positive, o.flagged) for o in outcomes]).T
    return Predictions(labels, flagged, np.array([outcome.score for outcome in outcomes]))


def collect_second_predictions(outcomes: Sequence[ClipOutcome]) -> Predictions:
    return Predictions(*map(np.concatenate, zip(*(o.seconds for o in outcomes), strict=True)))


def compute_metrics(outcomes: Sequence[ClipOutcome]) -> EvaluationMetrics:
    # Ranking metrics need both classes: in an entirely positive clip any ranking is perfect.
    mixed = [o for o in outcomes if o.seconds.labels.any() and not o.seconds.labels.all()]
    negative_seconds = sum(
        o.duration - sum(end - start for start, end in o.true_spans) for o in outcomes
    )
    false_count = sum(outcome.false_segment_count for outcome in outcomes)
    return EvaluationMetrics(
        compute_binary_metrics(*collect_file_predictions(outcomes)),
        compute_binary_metrics(*collect_second_predictions(outcomes)),
        compute_mean(average_precision_score(o.seconds.labels, o.seconds.scores) for o in mixed),
        compute_mean(compute_ap_at_k(o.seconds.labels, o.seconds.scores) for o in mixed),
        compute_mean(compute_segment_ap(o.segments, o.true_spans) for o in mixed),
        3600 * false_count / negative_seconds if negative_seconds >= 1 else None,
        sum(outcome.timeline.score is None for outcome in outcomes),
    )


def group_by_dataset(outcomes: Sequence[ClipOutcome]) -> dict[str, list[ClipOutcome]]:
    """Group the outcomes, and add the key `ALL_DATASETS` if there are several data sets."""
    groups = _group_outcomes(outcomes, lambda outcome: outcome.clip.dataset)
    return groups | {ALL_DATASETS: list(outcomes)} if len(groups) > 1 else groups


def build_summary(
    protocol: str, video_count: int, outcomes_by_configuration: Mapping[str, Sequence[ClipOutcome]]
) -> EvaluationSummary:
    metrics = {}
    for name, outcomes in outcomes_by_configuration.items():
        by_split = _group_outcomes(outcomes, lambda outcome: outcome.split)
        metrics[name] = ConfigurationMetrics(
            {key: compute_metrics(group) for key, group in group_by_dataset(outcomes).items()},
            {key: compute_metrics(group) for key, group in by_split.items()},
        )
    return EvaluationSummary(protocol, video_count, metrics, list(_compare_configurations(metrics)))


def _group_outcomes(
    outcomes: Sequence[ClipOutcome], key: Callable[[ClipOutcome], str]
) -> dict[str, list[ClipOutcome]]:
    return {name: list(group) for name, group in groupby(sorted(outcomes, key=key), key)}


def _compare_configurations(
    metrics: Mapping[str, ConfigurationMetrics],
) -> Iterator[ConfigurationComparison]:
    pairs = list(combinations(metrics, 2))
    for (first, second), unit in product(pairs, ("files", "seconds")):
        left, right = (_get_split_accuracies(metrics[name], unit) for name in (first, second))
        differences = np.array([left[split] - right[split] for split in left if split in right])
        if len(differences):
            p_value = float(wilcoxon(differences).pvalue) if differences.any() else 1.0
            corrected = min(1.0, p_value * len(pairs))
            yield ConfigurationComparison(first, second, unit, float(differences.mean()), corrected)


def _get_split_accuracies(metrics: ConfigurationMetrics, unit: str) -> dict[str, float]:
    values = {name: getattr(m, unit).balanced_accuracy for name, m in metrics.splits.items()}
    return {name: value for name, value in values.items() if value is not None}
