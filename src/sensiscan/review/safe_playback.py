"""Computes the spans that safe playback may show unblurred. Anything uncertain stays blurred."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

from sensiscan.case.reader import Case
from sensiscan.case.records import ALERT_CONCEPTS, FileKind, FileRecord, Outcome, Span
from sensiscan.types import Status, Verdict

# Frame models sample up to 1.5 s apart, so a scene may begin that long before its segment.
_MARGIN_SECONDS = 2.0


class SafePlaybackPlan(msgspec.Struct, rename="camel"):
    clear_spans: list[Span]
    disabled_reason: str | None = None


def plan_safe_playback(case: Case, file: FileRecord) -> SafePlaybackPlan:
    """Find the clear spans of `file`, which must have been read without a concept filter."""
    if reason := next(_iter_disabled_reasons(case, file), None):
        return SafePlaybackPlan([], reason)
    duration = file.duration or 0.0
    clear_spans, clear_start = [], 0.0
    for start, end in [*sorted(_iter_unsafe_spans(case, file, duration)), (math.inf, math.inf)]:
        if clear_start < (clear_end := min(start - _MARGIN_SECONDS, duration)):
            clear_spans.append(Span(clear_start, clear_end))
        clear_start = max(clear_start, end + _MARGIN_SECONDS)
    reason = None if clear_spans else "every second is flagged or close to a flagged segment"
    return SafePlaybackPlan(clear_spans, reason)


def _iter_disabled_reasons(case: Case, file: FileRecord) -> Iterator[str]:
    if ALERT_CONCEPTS.keys() & file.concepts.keys():
        yield "it is on an alert list"
    if file.kind is FileKind.PICTURE:
        yield "it is a picture"
    if file.status is not Status.COMPLETE:
        yield "it was not fully examined"
    if file.facts and file.facts.tracks > 1:
        yield "its scores do not distinguish between its video tracks"
    for model in case.find_missing_models(file):
        yield f"the model {model.info.name} has not fully examined it"
    for concept, finding in file.concepts.items():
        if finding.verdict is Verdict.FLAGGED and not finding.segments:
            yield f"the whole video is flagged for {concept}"
    for concept, decision in file.review.decisions.items():
        if decision.outcome is Outcome.CONFIRMED and not decision.spans:
            yield f"the whole video is confirmed for {concept}"


def _iter_unsafe_spans(case: Case, file: FileRecord, duration: float) -> Iterator[Span]:
    """Yield the flagged segments, the examiners' spans, and the unscored seconds."""
    for finding in file.concepts.values():
        yield from (Span(segment.start, segment.end) for segment in finding.segments)
    for decision in file.review.decisions.values():
        yield from decision.spans
    for model, timeline in case.timelines(file):
        if not model.superseded:
            unscored_seconds = np.flatnonzero(np.isnan(timeline.seconds)).tolist()
            yield from (Span(second, second + 1) for second in unscored_seconds)
            if len(timeline.seconds) < duration:
                yield Span(len(timeline.seconds), duration)
