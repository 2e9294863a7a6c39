"""Warnings that a case's counts may be incomplete. They contain paths, so they are untrusted."""

from collections.abc import Iterator

from sensiscan.case import audit
from sensiscan.case.alert_coverage import iter_alert_coverage_warnings
from sensiscan.case.decisions import find_stale_rejections
from sensiscan.case.pictures import has_waiting_pictures
from sensiscan.case.queries import FAILED_STATUSES, resolve_exhibit_id
from sensiscan.case.reader import Case
from sensiscan.case.records import CaseSummary, FileKind, Filter, Outcome
from sensiscan.case.succession import find_absent_findings
from sensiscan.formatting import escape_invalid_utf8, pluralize
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status

_MAX_EXAMPLE_COUNT = 5


def iter_unfinished_scan_warnings(case: Case, label: str | None = None) -> Iterator[str]:
    """Yield the warnings that files may be missing from the case."""
    db, runs = case.db, case.runs()
    if last_time := audit.get_last_time(db) if db.lacks_wal else audit.find_unresolved_copy(db):
        yield (
            "This copy of the case may be incomplete: it was made while the case was open, without "
            f"its -wal file. Results and decisions from after {last_time} may be missing."
        )
    if runs and runs[-1].outcome != "finished":
        outcome = runs[-1].outcome or "it is still running, or was killed"
        yield f"The last scan has not finished ({outcome}). Run the same command to resume it."
    exhibit_ids = {exhibit.id for exhibit in case.list_exhibits(label)}
    empty_paths = set(runs[-1].settings.get("empty_paths", ()) if runs else ())
    for root in case.evidence():
        if root.exhibit_id not in exhibit_ids:
            continue
        if not root.walked:
            yield f"Not every file under {escape_invalid_utf8(root.path)} has been listed yet."
        elif not case.has_files_under(root):
            empty_paths.add(root.location)
    for path in sorted(empty_paths):
        name = escape_invalid_utf8(path)
        yield f"{name} was empty when it was scanned. If it is a mount point, mount the drive."


def iter_search_warnings(unsearched_count: int) -> Iterator[str]:
    if unsearched_count:
        yield (
            f"Not searched for embedded media: {pluralize(unsearched_count, 'file')}. "
            "A scan without --triage searches them."
        )


def iter_warnings(case: Case, summary: CaseSummary) -> Iterator[str]:
    """Yield every warning about the case, or about the exhibit that `summary` counts."""
    yield from iter_unfinished_scan_warnings(case, summary.label)
    if summary.waiting:
        yield f"Found but not examined yet: {pluralize(summary.waiting, 'file')}."
    yield from iter_search_warnings(summary.unsearched_files)
    yield from _iter_picture_warnings(case, summary)
    if triaged_count := summary.statuses[Status.TRIAGED]:
        yield (
            f"Analysed by the triage pass only: {pluralize(triaged_count, 'video')}. "
            "A scan without --triage completes them."
        )
    for kind, file_count, prefix in (
        (FileKind.CONTAINER, summary.unopened_containers, "Image or archive not fully examined"),
        (FileKind.FOLDER, summary.unlisted_folders, "Directory not examined"),
    ):
        which = Filter(statuses=FAILED_STATUSES, kinds=[kind], label=summary.label)
        for file in case.files(which, _MAX_EXAMPLE_COUNT) if file_count else ():
            if ReasonCode.PENDING not in file.reason_codes:
                yield f"{prefix}: {file.path} ({file.reason})"
        if (omitted_count := file_count - _MAX_EXAMPLE_COUNT) > 0:
            yield f"{prefix}: {omitted_count:,} more; `sensiscan list --kind {kind}` shows all."
    yield from _iter_absence_warnings(case, summary.label)
    yield from _iter_conflict_warnings(case, summary.label)
    yield from _iter_decision_warnings(case, summary.label)
    yield from iter_alert_coverage_warnings(case)


def _iter_picture_warnings(case: Case, summary: CaseSummary) -> Iterator[str]:
    if not summary.pictures:
        return
    may_be_excluded = not all(run.settings.get("pictures") for run in case.runs())
    if not any(model.info.scores_pictures for model in case.models):
        advice = "No model of this case applies to pictures; the bundled model nudity does."
    elif may_be_excluded and has_waiting_pictures(case.db):
        advice = "A scan without --no-pictures and --triage examines pictures."
    else:
        return
    yield f"Not examined by any model: {pluralize(summary.pictures, 'picture')}. {advice}"


def _iter_absence_warnings(case: Case, label: str | None) -> Iterator[str]:
    file_ids = find_absent_findings(case.db, resolve_exhibit_id(case.db, label))
    for file in case.read_records(file_ids[:_MAX_EXAMPLE_COUNT]):
        run_id = file.absent_run_id or file.replaced_run_id
        effect = (
            "is missing from the counts until the next scan" if file.replaced_run_id else "stays"
        )
        yield (
            f"{file.path} of exhibit {file.exhibit_name} (SHA-256 {file.sha256}) was flagged or "
            f"confirmed, but run {run_id} found it changed or gone. Its finding {effect}."
        )
        copies = case.read_content_files(file.content_id or 0)
        if all(copy.absent_run_id for copy in copies):
            for concept, decision in file.review.decisions.items():
                if decision.outcome is Outcome.CONFIRMED:
                    yield (
                        f"{decision.examiner} confirmed {concept} in {file.path} "
                        f"(SHA-256 {file.sha256}), of which the evidence has no copy left."
                    )
    if omitted := file_ids[_MAX_EXAMPLE_COUNT:]:
        yield f"The same applies to {pluralize(len(omitted), 'other file')}."


def _iter_conflict_warnings(case: Case, label: str | None) -> Iterator[str]:
    if not case.db.conn.execute("SELECT 1 FROM conflicting_decisions").fetchone():
        return
    files = list(case.files(Filter(label=label, conflicts_only=True), _MAX_EXAMPLE_COUNT + 1))
    for file in files[:_MAX_EXAMPLE_COUNT]:
        conflicts = "; ".join(map(str, file.review.conflicts))
        yield f"Conflict: examiners disagree on {file.path}. Kept, but not in force: {conflicts}."
    if files[_MAX_EXAMPLE_COUNT:]:
        yield "There are more conflicts; `sensiscan list --conflicts` shows all."


def _iter_decision_warnings(case: Case, label: str | None) -> Iterator[str]:
    stale = find_stale_rejections(case.db, resolve_exhibit_id(case.db, label))
    for concept, path in stale[:_MAX_EXAMPLE_COUNT]:
        yield (
            f"{path} was rejected for {concept} before the scan that set its current flag. "
            "The rejection still applies; review the file again."
        )
    if omitted := stale[_MAX_EXAMPLE_COUNT:]:
        yield f"The same applies to {pluralize(len(omitted), 'other decision')}."
