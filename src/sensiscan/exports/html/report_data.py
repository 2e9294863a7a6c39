"""Collects all of the report's data, so that thumbnails can be decoded with the case closed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from sensiscan.case import audit, queries
from sensiscan.case.categories import read_category_names
from sensiscan.case.reader import Case
from sensiscan.case.records import CaseModel, CaseSummary, FileRecord, Filter, Outcome, ScanRun
from sensiscan.case.report_queries import count_media_by_directory
from sensiscan.case.warnings import iter_warnings
from sensiscan.exports.html import findings
from sensiscan.exports.html.evidence_text import EvidenceText
from sensiscan.exports.reviewed_spans import ReviewedSpan, SpanClassifier, get_concept_outcomes
from sensiscan.exports.selection import FileSelection, group_by_content
from sensiscan.types import Status, Timeline, Verdict

_MAX_LISTING_ROWS = 500
_MAX_DIRECTORY_ROWS = 25
_MAX_STACK_ROWS = 50
_OUTCOME_ORDER = (Outcome.CONFIRMED, Outcome.UNDECIDED, Outcome.REJECTED)


class Thumbnail(NamedTuple):
    time: float
    track: int
    jpeg: bytes


@dataclass(slots=True)
class ReportEntry:
    """One content, with every file that has it."""

    number: int
    file: FileRecord
    copies: Sequence[FileRecord]
    timelines: Sequence[tuple[CaseModel, Timeline]]
    spans: Mapping[str, Sequence[ReviewedSpan]]
    incomplete_models: Sequence[CaseModel]
    """The models that did not score the whole file."""
    thumbnails: Sequence[Thumbnail] = ()
    thumbnail_error: str | None = None


class DirectoryHits(NamedTuple):
    example: FileRecord
    """A file in the directory."""
    hit_count: int
    confirmed_count: int
    media_count: int


class FileListing(NamedTuple):
    total: int
    files: Sequence[FileRecord]
    """The first of them. The report states how many more there are."""


@dataclass(frozen=True, slots=True)
class ReportData:
    details: Mapping[str, str]
    text: EvidenceText
    category_names: Mapping[int, str]
    counts: findings.FindingCounts
    exhibits: Sequence[findings.ExhibitFindings]
    runs: Sequence[ScanRun]
    models: Sequence[tuple[CaseModel, Mapping[str, Any]]]
    """Each model with its manifest."""
    which: Filter
    conditions: Mapping[str, str]
    summary: CaseSummary
    warnings: Sequence[str]
    log_faults: Sequence[str]
    last_hash: str
    selected_count: int
    """The number of selected files, including duplicates."""
    entries: Sequence[ReportEntry]
    overflow: FileListing
    """The files of the contents beyond the entry limit."""
    overflow_content_count: int
    stacks: Mapping[int, FileListing]
    """By `similar_group`, one file of each content: the likely original, then by overlap."""
    directories: Sequence[DirectoryHits]
    directory_count: int
    incomplete: Mapping[Status, FileListing]
    """The files that were not fully examined. Under `complete`: not scored by every model."""
    borderline: FileListing


def collect_report_data(selection: FileSelection, entry_limit: int) -> ReportData:
    """Confirmed and annotated files get an entry even beyond `entry_limit`; 0 means no limit."""
    case, which = selection.case, selection.which
    counted_files = findings.read_counted_files(case, which.label, which.threshold)
    groups = group_by_content(_select_files(selection, counted_files))
    groups.sort(key=lambda group: _get_entry_order(group[0]))
    shown: list[FileRecord] = []
    overflow: list[FileRecord] = []
    for index, (file, *copies) in enumerate(groups):
        is_exempt = file.outcome is Outcome.CONFIRMED or file.review.note or file.review.category
        if not entry_limit or index < entry_limit or is_exempt:
            shown.append(file)
        else:
            overflow += file, *copies
    summary = findings.compute_summary(case, which.label, which.threshold)
    exhibits = list(findings.iter_exhibit_findings(case, counted_files, summary, which.threshold))
    run_ids = {run.id for exhibit in exhibits for run in exhibit.runs}
    classifier = SpanClassifier(case, which.threshold)
    directories = _rank_directories(case, list(chain.from_iterable(groups)))
    return ReportData(
        details=case.details(),
        text=EvidenceText(case),
        category_names=read_category_names(case.db),
        counts=findings.FindingCounts(counted_files, summary.verdicts),
        exhibits=exhibits,
        runs=[run for run in case.runs() if not which.label or run.id in run_ids],
        models=[(model, json.loads(model.info.manifest)) for model in case.models],
        which=which,
        conditions=selection.describe_conditions(),
        summary=summary,
        warnings=list(iter_warnings(case, summary)),
        log_faults=list(audit.find_faults(case.db)),
        last_hash=audit.get_last_hash(case.db),
        selected_count=sum(map(len, groups)),
        entries=[_build_entry(case, n, file, which, classifier) for n, file in enumerate(shown, 1)],
        overflow=FileListing(len(overflow), overflow[:_MAX_LISTING_ROWS]),
        overflow_content_count=len(groups) - len(shown),
        stacks=dict(_iter_stacks(case, shown, which)),
        directories=directories[:_MAX_DIRECTORY_ROWS],
        directory_count=len(directories),
        incomplete=dict(_iter_incomplete_listings(case, summary, which.threshold)),
        borderline=_list_borderline_files(case, which),
    )


def _select_files(selection: FileSelection, counted: Sequence[FileRecord]) -> list[FileRecord]:
    """Unless the conditions ask for other files, return the flagged and the reviewed ones."""
    which = selection.which
    if selection.is_explicit:
        return list(selection.iter_files())
    if which.concept or which.outcome:
        files = {file.id: file for file in selection.iter_hits()}
        others = selection.case.read_records((f.id for f in counted if f.id not in files), which)
        return [*files.values(), *(f for f in others if f.review and not which.outcome)]
    return list(counted)


def _get_entry_order(file: FileRecord) -> int:
    """Confirmed files come first, then unreviewed flags, rejected files and all others."""
    return _OUTCOME_ORDER.index(file.outcome) if get_concept_outcomes(file) else len(_OUTCOME_ORDER)


def _build_entry(
    case: Case, number: int, file: FileRecord, which: Filter, classifier: SpanClassifier
) -> ReportEntry:
    timelines = [pair for pair in case.timelines(file) if pair[0].info.concept in file.concepts]
    copies = [c for c in case.copies(file) if not which.label or c.exhibit_id == file.exhibit_id]
    spans = classifier.classify_spans(file)
    return ReportEntry(number, file, copies, timelines, spans, case.find_missing_models(file))


def _iter_stacks(
    case: Case, files: Sequence[FileRecord], which: Filter
) -> Iterator[tuple[int, FileListing]]:
    """Leave out the groups that hold only identical files, which share an entry."""
    for group_id, file in {f.similar_group: f for f in files if f.similar_group}.items():
        members = case.read_group_files(group_id)
        if which.label:
            members = [member for member in members if member.exhibit_id == file.exhibit_id]
        file_ids = [group[0].id for group in group_by_content(members)]
        if len(file_ids) > 1:
            listed = case.read_records(file_ids[:_MAX_STACK_ROWS], which)
            yield group_id, FileListing(len(file_ids), list(listed))


def _iter_incomplete_listings(
    case: Case, summary: CaseSummary, threshold: float | None
) -> Iterator[tuple[Status, FileListing]]:
    for status in findings.INCOMPLETE_STATUSES:
        if total := summary.statuses[status]:
            files = case.files(
                Filter(statuses=[status], threshold=threshold, label=summary.label),
                _MAX_LISTING_ROWS,
            )
            yield status, FileListing(total, list(files))
    # One query per concept, because a flag for one would hide a missing score for another.
    ids_by_concept = (
        queries.iter_unscored_ids(case.db, case.models, c, summary.label) for c in case.concepts
    )
    if file_ids := list(dict.fromkeys(chain.from_iterable(ids_by_concept))):
        files = case.read_records(file_ids[:_MAX_LISTING_ROWS], Filter(threshold=threshold))
        yield Status.COMPLETE, FileListing(len(file_ids), list(files))


def _list_borderline_files(case: Case, which: Filter) -> FileListing:
    """List the unflagged files whose score is between a model's two thresholds."""
    if not any(model.info.lower_threshold for model in case.models):
        return FileListing(0, [])
    inconclusive = Filter(
        None, Verdict.INCONCLUSIVE, [Status.COMPLETE], threshold=which.threshold, label=which.label
    )
    files = case.files(inconclusive)
    file_ids = [f.id for f in files if any(c.is_borderline for c in f.concepts.values())]
    listed = case.read_records(file_ids[:_MAX_LISTING_ROWS], inconclusive)
    return FileListing(len(file_ids), list(listed))


def _rank_directories(case: Case, files: Sequence[FileRecord]) -> list[DirectoryHits]:
    """Rank by hits: the files that are confirmed, or flagged and not rejected."""
    hits: dict[tuple[int, str], list[FileRecord]] = {}
    for file in files:
        if get_concept_outcomes(file) and file.outcome is not Outcome.REJECTED:
            hits.setdefault((file.exhibit_id, file.path.rpartition("/")[0]), []).append(file)
    media_counts = count_media_by_directory(case.db)
    rows = (
        DirectoryHits(
            group[0],
            len(group),
            sum(file.outcome is Outcome.CONFIRMED for file in group),
            media_counts[key],
        )
        for key, group in hits.items()
    )
    return sorted(
        rows, key=lambda r: (-r.hit_count, -r.confirmed_count, r.media_count, r.example.path)
    )
