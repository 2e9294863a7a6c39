"""Divides a concept's flagged and confirmed seconds into disjoint spans with one state each."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from sensiscan.case.reader import Case
from sensiscan.case.records import Decision, FileKind, FileRecord, Outcome, Span
from sensiscan.case.report_queries import find_early_confirmations, read_displayed_segments
from sensiscan.intervals import subtract_intervals
from sensiscan.types import Segment, Verdict

_MIN_REMAINDER_SECONDS = 0.051
"""A shorter remainder of a segment is a rounding error: imported spans may be in tenths."""


class SpanState(StrEnum):
    CONFIRMED = "confirmed"
    REMOVED = "removed"
    UNREVIEWED = "unreviewed"


class ReviewedSpan(NamedTuple):
    state: SpanState
    span: Segment | Span | None
    """None stands for the file as a whole."""
    score: float | None = None
    """The model's score, if the span is a whole segment or a flagged file without segments."""


def get_concept_outcomes(file: FileRecord) -> dict[str, Outcome]:
    """Return the outcome of each concept that is flagged or decided."""
    flagged = (name for name, f in file.concepts.items() if f.verdict is Verdict.FLAGGED)
    decided = {name: decision.outcome for name, decision in file.review.decisions.items()}
    return dict.fromkeys(flagged, Outcome.UNDECIDED) | decided


class SpanClassifier:
    """`threshold` is the override with which the files were read."""

    def __init__(self, case: Case, threshold: float | None) -> None:
        self._case, self._threshold = case, threshold
        self._early_confirmations = find_early_confirmations(case.db)
        self._displayed_segments = read_displayed_segments(case.db)

    def classify_spans(self, file: FileRecord) -> dict[str, list[ReviewedSpan]]:
        """Return the spans of each flagged or decided concept, in order of time."""
        return {
            concept: sorted(
                self._iter_spans(file, concept), key=lambda s: s.span.start if s.span else -1
            )
            for concept in get_concept_outcomes(file)
        }

    def _iter_spans(self, file: FileRecord, concept: str) -> Iterator[ReviewedSpan]:
        decision, segments = file.review.decisions.get(concept), _get_segments(file, concept)
        score = file.concepts[concept].score if concept in file.concepts else None
        if not decision:
            spans = [ReviewedSpan(SpanState.UNREVIEWED, s, s.score) for s in segments]
            yield from spans or [ReviewedSpan(SpanState.UNREVIEWED, None, score)]
            return
        scores = {_round_span(segment): segment.score for segment in segments}
        for span in decision.spans:
            yield ReviewedSpan(SpanState.CONFIRMED, span, scores.get(_round_span(span)))
        remainders = subtract_intervals([(s.start, s.end) for s in segments], decision.spans)
        offered = self._list_offered_spans(file, concept, decision)
        unreviewed = subtract_intervals(remainders, offered)
        removed = subtract_intervals(remainders, unreviewed)
        file_score = None if segments else score
        if decision.outcome is Outcome.CONFIRMED and not decision.spans:
            yield ReviewedSpan(SpanState.CONFIRMED, None, file_score)
            removed = []  # The row for the whole file covers the offered segments.
        elif decision.outcome is Outcome.REJECTED and not removed:
            yield ReviewedSpan(SpanState.REMOVED, None, file_score)
        for state, intervals in ((SpanState.REMOVED, removed), (SpanState.UNREVIEWED, unreviewed)):
            for span in (Span(*interval) for interval in intervals):
                score = scores.get(_round_span(span))
                if score is not None or span.end - span.start >= _MIN_REMAINDER_SECONDS:
                    yield ReviewedSpan(state, span, score)

    def _list_offered_spans(
        self, file: FileRecord, concept: str, decision: Decision
    ) -> Sequence[Span]:
        """Return the segments that `decision` certainly applies to."""
        key = file.content_id, concept
        if key in self._displayed_segments:
            return self._displayed_segments[key]
        if decision.outcome is Outcome.CONFIRMED:
            if not decision.spans or key in self._early_confirmations:
                return []
            if self._threshold is not None:
                (file,) = self._case.read_records([file.id])
        return [Span(segment.start, segment.end) for segment in _get_segments(file, concept)]


def _get_segments(file: FileRecord, concept: str) -> Sequence[Segment]:
    finding = file.concepts.get(concept)
    is_still = file.kind is FileKind.PICTURE and file.duration is None
    return finding.segments if finding and not is_still else ()


def _round_span(span: Segment | Span) -> tuple[float, float]:
    return round(span.start, 3), round(span.end, 3)
