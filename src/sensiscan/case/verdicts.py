"""Combines the results of a concept's models into one finding."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sensiscan.case.records import CaseModel, Finding
from sensiscan.intervals import merge_intervals
from sensiscan.reasons import Reason, ReasonCode
from sensiscan.timeline.segments import compute_verdict, find_segments
from sensiscan.types import DecodingMode, Segment, Status, Timeline, Verdict


class ModelResult(NamedTuple):
    status: Status
    timeline: Timeline
    mode: DecodingMode = DecodingMode.APPROXIMATE


def compute_finding(
    models: Sequence[CaseModel],
    results_by_model_id: Mapping[int, ModelResult],
    status: Status,
    duration: float | None,
    threshold_override: float | None,
) -> Finding:
    """Flag the file if any of `models` does; clear it only if all that are not superseded do."""
    is_flagged, is_cleared = False, status is Status.COMPLETE
    is_borderline = False
    scores: list[float] = []
    max_gap: float | None = None
    segments: list[Segment] = []
    labels: dict[str, float] = {}
    for model in models:
        verdict = Verdict.INCONCLUSIVE
        if result := results_by_model_id.get(model.id):
            timeline = result.timeline
            threshold = model.info.threshold if threshold_override is None else threshold_override
            verdict = compute_verdict(timeline.score, threshold, result.status)
            segments += find_segments(timeline, threshold, duration)
            if timeline.score is not None:
                scores.append(timeline.score)
                if model.info.lower_threshold and not model.superseded:
                    is_borderline |= timeline.score >= model.info.lower_threshold
            if timeline.max_gap_seconds is not None and not model.superseded:
                max_gap = max(max_gap or 0.0, timeline.max_gap_seconds)
            for name, score in timeline.labels.items():
                labels[name] = max(score, labels.get(name, 0))
        is_flagged |= verdict is Verdict.FLAGGED
        is_cleared &= verdict is Verdict.NOT_FLAGGED or model.superseded
    is_borderline &= is_cleared and not is_flagged
    verdict = Verdict.NOT_FLAGGED if is_cleared and not is_borderline else Verdict.INCONCLUSIVE
    if len(scores) > 1:  # one model's segments are already sorted and disjoint
        segments = _merge_segments(segments)
    verdict = Verdict.FLAGGED if is_flagged else verdict
    best = max(scores, default=None)
    return Finding(verdict, best, segments, labels, is_borderline, max_gap_seconds=max_gap)


def compute_picture_finding(
    models: Sequence[CaseModel],
    results_by_model_id: Mapping[int, ModelResult],
    status: Status,
    threshold_override: float | None,
    *,
    may_hold_video: bool,
) -> Finding | None:
    """Return None if no model applies. A picture's timeline has one score for each page."""
    models = [model for model in models if may_hold_video or model.info.scores_pictures]
    finding = compute_finding(models, results_by_model_id, status, None, threshold_override)
    if not finding.segments:
        return None if all(model.superseded for model in models) else finding
    pages = [n + 1 for each in finding.segments for n in range(int(each.start), int(each.end))]
    has_pages = any(len(result.timeline.seconds) > 1 for result in results_by_model_id.values())
    return finding._replace(segments=(), pages=pages if has_pages else ())


def describe_borderline(findings: Mapping[str, Finding]) -> Reason | None:
    """Return the reason that sets a borderline file apart from an unexamined one."""
    concepts = " and ".join(name for name, finding in findings.items() if finding.is_borderline)
    message = f"the score for {concepts} is too low to flag the file, and too high to clear it"
    return ReasonCode.BORDERLINE_SCORE.describe(message) if concepts else None


def combine_modes(results: Iterable[ModelResult]) -> DecodingMode | None:
    """Return `exact` only if every result is, and None if there is no result."""
    modes = {result.mode for result in results}
    return DecodingMode.APPROXIMATE if len(modes) > 1 else next(iter(modes), None)


def _merge_segments(segments: Sequence[Segment]) -> list[Segment]:
    """Merge segments that overlap or touch, keeping the highest score."""
    pending = sorted(segments, key=lambda segment: -segment.start)
    merged = []
    for start, end in merge_intervals((segment.start, segment.end) for segment in segments):
        scores = []
        while pending and pending[-1].start <= end:
            scores.append(pending.pop().score)
        merged.append(Segment(start, end, max(scores)))
    return merged
