"""The metrics of Moreira 4.1.2, 5.1.2 and 8.1.2. An undefined metric is None."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score, roc_auc_score

from sensiscan.models.base import ErrorRates
from sensiscan.timeline.snippets import Scores
from sensiscan.training.annotations import TimeSpan
from sensiscan.training.folds import BoolArray
from sensiscan.types import Segment


@dataclass(frozen=True, slots=True)
class BinaryMetrics:
    """The field names are keys of `evaluate --json`."""

    positives: int
    negatives: int
    tpr: float | None
    tnr: float | None
    balanced_accuracy: float | None = None
    f2: float | None = None
    ap: float | None = None
    auc: float | None = None

    def to_error_rates(self, dataset: str, method: str) -> ErrorRates:
        tpr, tnr = (rate and round(rate, 4) for rate in (self.tpr, self.tnr))
        return ErrorRates(dataset, method, self.positives, self.negatives, tpr, tnr)


def compute_mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def compute_binary_metrics(labels: BoolArray, flagged: BoolArray, scores: Scores) -> BinaryMetrics:
    positives, negatives = int(labels.sum()), int((~labels).sum())
    true_positives, false_positives = int((flagged & labels).sum()), int((flagged & ~labels).sum())
    tpr = true_positives / positives if positives else None
    tnr = 1 - false_positives / negatives if negatives else None
    if tpr is None or tnr is None:
        return BinaryMetrics(positives, negatives, tpr, tnr)
    f2 = 5 * true_positives / (4 * positives + true_positives + false_positives)
    ap, auc = float(average_precision_score(labels, scores)), float(roc_auc_score(labels, scores))
    return BinaryMetrics(positives, negatives, tpr, tnr, (tpr + tnr) / 2, f2, ap, auc)


def compute_error_rates(
    method: str, datasets: NDArray[np.str_], labels: BoolArray, flagged: BoolArray
) -> tuple[ErrorRates, ...]:
    """Return a manifest's error rates, one for each data set."""
    rates = []
    for dataset in dict.fromkeys(datasets.tolist()):
        rows = datasets == dataset
        metrics = compute_binary_metrics(labels[rows], flagged[rows], flagged[rows].astype(float))
        rates.append(metrics.to_error_rates(dataset, method))
    return tuple(rates)


def compute_ap_at_k(labels: BoolArray, scores: Scores, k: int = 100) -> float:
    """Return the mean precision at ranks 1 to `k` (equation 5.2)."""
    # Negatives rank first among equal scores, so that ties do not raise the result.
    ranked = labels[np.lexsort((labels, -scores))][:k]
    return float(np.mean(np.cumsum(ranked) / np.arange(1, len(ranked) + 1)))


def compute_segment_ap(segments: Sequence[Segment], true_spans: Sequence[TimeSpan]) -> float:
    """Return one video's average precision for MAP2014.

    A segment matches a span if they overlap by more than half of either. Further matches of the
    same span are ignored.
    """
    matched: set[TimeSpan] = set()
    false_count, precision_sum = 0, 0.0
    for segment in sorted(segments, key=lambda segment: -segment.score):
        matches = [
            (start, end)
            for start, end in true_spans
            if min(end, segment.end) - max(start, segment.start)
            > min(end - start, segment.end - segment.start) / 2
        ]
        false_count += not matches
        if new_matches := [span for span in matches if span not in matched]:
            matched.add(new_matches[0])
            precision_sum += len(matched) / (len(matched) + false_count)
    return precision_sum / len(true_spans)
