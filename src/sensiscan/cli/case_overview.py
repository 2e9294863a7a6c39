"""Prints a case: its ranked files, its counts, and what was not examined."""

from collections.abc import Iterator, Sequence

from sensiscan import (
    ALERT_CONCEPT,
    PERCEPTUAL_ALERT_CONCEPT,
    Case,
    CaseSummary,
    FileRecord,
    Filter,
    Finding,
    Status,
    Verdict,
    iter_warnings,
)
from sensiscan.cli.console import print_columns, print_line
from sensiscan.formatting import format_duration, format_span, pluralize

_MAX_RANKED_ROWS = 20
_MAX_UNFLAGGED_ROWS = 10
_VERDICT_STYLES = {Verdict.FLAGGED: "red", Verdict.INCONCLUSIVE: "yellow", None: "dim"}
_STATUS_DESCRIPTIONS = {
    Status.COMPLETE: "the whole video or picture was analysed",
    Status.TRIAGED: "analysed by the triage pass only",
    Status.PARTIAL: "corrupt or truncated; the readable part was analysed",
    Status.UNREADABLE: "could not be read, or had no decodable frame",
    Status.NOT_VIDEO: "not examined",
    Status.KNOWN: "on a list of known files, so not analysed",
    Status.SKIPPED: "not opened",
}


def print_scan_results(case: Case, summary: CaseSummary) -> None:
    ranked_files = list(case.files(Filter(videos_only=True), _MAX_RANKED_ROWS + 1))
    files = [
        file
        for rank, file in enumerate(ranked_files[:_MAX_RANKED_ROWS])
        if file.verdict is Verdict.FLAGGED or rank < _MAX_UNFLAGGED_ROWS
    ]
    # Inconclusive files without a score rank last, below the unflagged ones, so add them here.
    listed_ids = {file.id for file in files}
    inconclusive_files = case.files(Filter(verdict=Verdict.INCONCLUSIVE), _MAX_UNFLAGGED_ROWS)
    files += [file for file in inconclusive_files if file.id not in listed_ids]
    if files:
        print_files(files, len(case.list_exhibits()) > 1)
        if len(ranked_files) > min(len(files), _MAX_RANKED_ROWS):
            print_line("`sensiscan list` shows the rest.", "dim")
        print_line()
    print_summary(case, summary)
    print_line(f"Case: {case.path}")


def print_files(files: Sequence[FileRecord], has_several_exhibits: bool) -> None:
    exhibit_header = ["Exhibit"] if has_several_exhibits or files[0].label else []
    concepts = list(dict.fromkeys(concept for file in files for concept in file.concepts))
    decision_header = ["Decision"] if any(file.review for file in files) else []
    rows = [["Verdict", *decision_header, *concepts, "Status", "Length", "First hit"]]
    group_header = ["Group", "Overlap"] if any(file.similar_group for file in files) else []
    rows[0] += [*group_header, *exhibit_header, "Path"]
    files = _stack_groups(files)
    for file in files:
        segments = [segment for finding in file.concepts.values() for segment in finding.segments]
        first_segment = min(segments, key=lambda segment: segment.start, default=None)
        notes = "; ".join(
            filter(None, ["deleted" if file.deleted else None, file.reason, *_iter_remarks(file)])
        )
        rows.append(
            [
                file.verdict or "-",
                *([_format_decision(file)] if decision_header else []),
                *(_format_score(file.concepts.get(concept)) for concept in concepts),
                file.status,
                "-" if file.duration is None else format_duration(file.duration),
                format_span(first_segment) if first_segment else _format_first_page(file),
                *(_format_group(file) if group_header else []),
                *([file.exhibit_name] if exhibit_header else []),
                f"{file.path}  ({notes})" if notes else file.path,
            ]
        )
    print_columns(rows, ["bold", *(_VERDICT_STYLES.get(file.verdict) for file in files)])


def print_summary(case: Case, summary: CaseSummary) -> None:
    width = len(f"{max(summary.statuses.values()):,}")
    rows = [
        [status, f"{count:>{width},}", _STATUS_DESCRIPTIONS[status]]
        for status, count in summary.statuses.items()
    ]
    print_columns(rows, [None if count else "dim" for count in summary.statuses.values()])
    print_line()
    for concept, counts in summary.verdicts.items():
        text = ", ".join(f"{counts[verdict]:,} {verdict.replace('_', ' ')}" for verdict in counts)
        if concept == ALERT_CONCEPT:
            text = f"{pluralize(counts[Verdict.FLAGGED], 'file')} on an alert list"
        elif concept == PERCEPTUAL_ALERT_CONCEPT:
            text = f"{pluralize(counts[Verdict.FLAGGED], 'file')} like one on an alert list"
        print_line(f"{concept}: {text}", "bold red" if counts[Verdict.FLAGGED] else None)
    for concept, outcomes in summary.outcomes.items():
        text = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items())
        print_line(f"{concept}, by examiners: {text}")
    for warning in iter_warnings(case, summary):
        print_line(f"WARNING: {warning}", "bold yellow")
    if summary.examined_pictures:
        print_line(f"Examined: {pluralize(summary.examined_pictures, 'picture')}.")
    icons = f", {pluralize(summary.icons, 'icon')}" if summary.icons else ""
    print_line(
        f"Not examined: {pluralize(summary.pictures, 'picture')}{icons} and "
        f"{pluralize(summary.other_files, 'other file')}. "
        "A file that is not flagged may still contain relevant material."
    )


def _stack_groups(files: Sequence[FileRecord]) -> list[FileRecord]:
    """Move the files of each group to the rank of its first, with the likely original on top."""
    stacks: dict[int, list[FileRecord]] = {}
    for file in files:
        stacks.setdefault(file.similar_group or -file.id, []).append(file)
    return [
        file
        for stack in stacks.values()
        for file in sorted(stack, key=lambda file: not file.is_likely_original)
    ]


def _format_group(file: FileRecord) -> list[str]:
    if file.is_likely_original:
        return [str(file.similar_group), "original"]
    seconds = file.overlap_seconds
    return [str(file.similar_group or "-"), "-" if seconds is None else f"{seconds:.1f} s"]


def _iter_remarks(file: FileRecord) -> Iterator[str]:
    yield from (match.describe() for match in file.matches if match.distance is not None)
    if file.absent_run_id:
        yield f"changed or gone since run {file.absent_run_id}"
    yield from (f"conflict with {change}" for change in file.review.conflicts)


def _format_first_page(file: FileRecord) -> str:
    pages = [page for finding in file.concepts.values() for page in finding.pages]
    return f"page {min(pages)}" if pages else "-"


def _format_score(finding: Finding | None) -> str:
    if finding is None or finding.score is None:
        return "-"
    return f"{finding.score:.2f}{'*' if finding.verdict is Verdict.FLAGGED else ''}"


def _format_decision(file: FileRecord) -> str:
    category = file.review.category
    outcome = file.outcome if file.review.decisions else "-"
    return f"{outcome}, category {category.value}" if category else outcome
