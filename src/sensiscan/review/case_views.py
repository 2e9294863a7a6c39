"""Builds the JSON that the review page displays for a file."""

import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import PurePosixPath

import msgspec

from sensiscan.case.file_descriptions import describe_times
from sensiscan.case.reader import Case
from sensiscan.case.records import FileKind, FileRecord, Finding, Outcome, Span
from sensiscan.media.seek import SeekTarget
from sensiscan.review.backend import JsonObject, escape_for_display
from sensiscan.review.safe_playback import plan_safe_playback
from sensiscan.timeline.downsampling import downsample_scores
from sensiscan.types import Status, Timeline, Verdict

SpansByConcept = Mapping[str, list[Span]]

_MAX_TIMELINE_BINS = 1500
_MAX_LISTED_COPIES = 5
_MAX_MOMENT_COUNT = 4
_UNSCORED_MOMENT = SeekTarget(0, 1)
_STATUS_NOTICES = {
    Status.TRIAGED: "Only the triage pass has examined this file",
    Status.PARTIAL: "Only part of this file was examined",
    Status.UNREADABLE: "Not examined",
    Status.SKIPPED: "Not examined",
    Status.NOT_VIDEO: "Not examined",
    Status.KNOWN: "Not examined, because it is on a list of known files",
}


def build_item(
    case: Case,
    file: FileRecord,
    version: str,
    drafts: SpansByConcept,
    last_confirmed: SpansByConcept,
) -> JsonObject:
    """Return everything that a decision on `file` depends on, together with its `version`."""
    path, review = PurePosixPath(file.path), file.review
    concepts = dict.fromkeys([*case.concepts, *file.concepts, *review.decisions])
    moments = select_moments(file)
    return {
        "id": file.id,
        "version": version,
        "contentKey": file.sha256 or file.id,
        "canDecide": bool(file.sha256),
        "name": escape_for_display(path.name),
        "directory": escape_for_display(str(path.parent)),
        "isPicture": file.kind is FileKind.PICTURE,
        "verdict": file.verdict,
        "status": None if file.status is Status.COMPLETE else file.status.replace("_", " "),
        "origin": "carved" if file.carved else "deleted" if file.deleted else None,
        "duration": file.duration,
        "category": review.category and review.category.value,
        "note": review.note.value if review.note else "",
        "hasConflict": bool(review.conflicts),
        "group": file.similar_group,
        "isLikelyOriginal": file.is_likely_original,
        "startTrack": select_page(file),
        "moments": [moment.start for moment in moments],
        "lanes": [
            _build_lane(case, file, concept, drafts.get(concept), last_confirmed.get(concept))
            for concept in concepts
        ],
    }


def build_details(case: Case, file: FileRecord) -> JsonObject:
    """Return what only the view of a single file needs. It has nothing that a write replaces."""
    curves: dict[str, list[JsonObject]] = {}
    for model, timeline in case.timelines(file):
        curve = _build_score_curve(timeline, model.info.threshold)
        curves.setdefault(model.info.concept, []).append(curve)
    metadata = _iter_metadata(case, file)
    return {
        "trackCount": file.facts.tracks if file.facts else 1,
        "notice": _build_coverage_notice(case, file),
        "metadata": [[name, escape_for_display(text)] for name, text in metadata if text],
        "curves": curves,
        "safePlayback": msgspec.to_builtins(plan_safe_playback(case, file)),
    }


def select_page(file: FileRecord) -> int:
    """Return the index of a picture's first flagged page, else 0."""
    return (
        min((page for finding in file.concepts.values() for page in finding.pages), default=1) - 1
    )


def select_moments(file: FileRecord) -> tuple[SeekTarget, ...]:
    """Return the highest-scoring segments in order of time, else the middle of the video."""
    if file.kind is FileKind.PICTURE:
        return ()
    # Each concept's best segment comes before any concept's second best.
    ranked = sorted(
        (rank, -segment.score, segment.start, segment.end)
        for finding in file.concepts.values()
        for rank, segment in enumerate(sorted(finding.segments, key=lambda s: -s.score))
    )
    moments = list(dict.fromkeys(SeekTarget(start, end) for *_, start, end in ranked))
    moments += [SeekTarget(m.time, m.time) for m in file.matches if m.time is not None]
    if not moments and file.duration:
        return (SeekTarget(file.duration / 4, file.duration * 3 / 4),)
    return tuple(sorted(moments[:_MAX_MOMENT_COUNT])) or (_UNSCORED_MOMENT,)


def _build_lane(
    case: Case,
    file: FileRecord,
    concept: str,
    draft: list[Span] | None,
    last_confirmed: list[Span] | None,
) -> JsonObject:
    finding, decision = file.concepts.get(concept), file.review.decisions.get(concept)
    model_spans = [Span(s.start, s.end) for s in finding.segments] if finding else []
    spans, decided_by = last_confirmed or model_spans, None
    if decision:
        time = datetime.fromisoformat(decision.time)
        decided_by = escape_for_display(f"{decision.examiner}, {time:%Y-%m-%d %H:%M} UTC")
        if decision.outcome is Outcome.CONFIRMED:
            spans = list(decision.spans)
    if file.kind is FileKind.PICTURE:
        spans = model_spans = []
    return {
        "concept": concept,
        "verdict": finding and finding.verdict,
        "isBorderline": bool(finding and finding.is_borderline),
        "score": finding and finding.score,
        "priority": _compute_priority(case, concept, finding),
        "pages": finding.pages if finding else [],
        "modelSpans": model_spans,
        "spans": spans if draft is None else draft,
        "isDraft": draft is not None,
        "outcome": decision and decision.outcome,
        "decidedBy": decided_by,
    }


def _compute_priority(case: Case, concept: str, finding: Finding | None) -> float:
    """Order a file's concepts as the ranking does: by score relative to the threshold."""
    if not finding or finding.score is None:
        return -1
    if concept not in case.concepts:
        return 3
    if finding.verdict is Verdict.FLAGGED:
        return 1 + finding.score
    threshold = min(model.info.threshold for model in case.concepts[concept])
    return (finding.is_borderline + min(finding.score / threshold, 0.99)) / 2


def _build_coverage_notice(case: Case, file: FileRecord) -> str | None:
    if notice := _STATUS_NOTICES.get(file.status):
        return escape_for_display(f"{notice}: {file.reason}." if file.reason else f"{notice}.")
    if not file.concepts and file.kind is FileKind.PICTURE:
        return "Not examined: none of the case's models scores pictures."
    model_names = ", ".join(model.info.name for model in case.find_missing_models(file))
    return escape_for_display(f"Not fully examined by: {model_names}.") if model_names else None


def _iter_metadata(case: Case, file: FileRecord) -> Iterator[tuple[str, str | None]]:
    yield "Path", file.path
    yield "Exhibit", file.exhibit_name
    yield "Absent", f"since run {file.absent_run_id}" if file.absent_run_id else None
    yield from (("Conflict", str(change)) for change in file.review.conflicts)
    yield "Status", file.status.replace("_", " ") + (", deleted" if file.deleted else "")
    yield "Carved", f"at byte {file.offset:,}" if file.carved else None
    if (media := file.facts) and file.kind is FileKind.PICTURE:
        yield "Picture", f"{media.container} {media.width}x{media.height}"
    elif media:
        yield "Video", f"{media.codec} {media.width}x{media.height} in {media.container}"
    yield "Size", None if file.size is None else f"{file.size:,} bytes"
    yield from describe_times(file)
    yield "SHA-256", file.sha256
    for match in file.matches:
        yield f"{match.role.capitalize()} list", match.describe()
    copies = case.copies(file)
    yield from (("Copy", copy.path) for copy in copies[:_MAX_LISTED_COPIES])
    if len(copies) > _MAX_LISTED_COPIES:
        yield "Copies", f"{len(copies) - _MAX_LISTED_COPIES:,} more"


def _build_score_curve(timeline: Timeline, threshold: float) -> JsonObject:
    bin_seconds, peaks = downsample_scores(timeline.seconds, _MAX_TIMELINE_BINS)
    scores = [None if math.isnan(peak) else round(peak, 3) for peak in peaks.tolist()]
    return {"threshold": threshold, "binSeconds": bin_seconds, "scores": scores}
