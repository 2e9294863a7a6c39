"""Counts the findings of each exhibit, by concept and by category."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sensiscan.case import queries, report_queries
from sensiscan.case.counts import classify_files, count_verdicts
from sensiscan.case.reader import Case
from sensiscan.case.records import CaseSummary, Exhibit, FileRecord, Filter, Outcome, ScanRun
from sensiscan.exports.reviewed_spans import get_concept_outcomes
from sensiscan.formatting import pluralize
from sensiscan.types import Status, Verdict

INCOMPLETE_STATUSES = (Status.UNREADABLE, Status.PARTIAL, Status.SKIPPED, Status.TRIAGED)


@dataclass(slots=True)
class FileCount:
    content_ids: set[int | None] = field(default_factory=set)
    total: int = 0
    """The number of files, including identical copies."""

    @property
    def distinct(self) -> int:
        return len(self.content_ids)


class CountRow(defaultdict[str, FileCount]):
    """Counts by column. The column `all` is the sum of the others."""

    def __init__(self) -> None:
        super().__init__(FileCount)

    def add_file(self, file: FileRecord, column: str) -> None:
        for count in (self[column], self["all"]):
            count.content_ids.add(file.content_id)
            count.total += 1


class FindingCounts:
    def __init__(self, files: Iterable[FileRecord], concepts: Iterable[str]) -> None:
        self.by_concept = defaultdict(CountRow, {concept: CountRow() for concept in concepts})
        """Its columns are the values of `Outcome`, like those of `any_concept`."""
        self.any_concept = CountRow()
        self.by_category: dict[int | None, CountRow] = defaultdict(CountRow)
        """Its columns are `confirmed` and `other`, like those of `any_category`."""
        self.any_category = CountRow()
        self.examiners: dict[str, None] = {}
        self.conflict_count = 0
        for file in files:
            self._add_file(file)

    @property
    def unreviewed_flag_count(self) -> int:
        """The number of (content, concept) pairs that are flagged and have no decision."""
        return sum(row[Outcome.UNDECIDED].distinct for row in self.by_concept.values())

    def list_categories(self) -> list[tuple[int | None, CountRow]]:
        return sorted(self.by_category.items(), key=lambda item: (item[0] is None, item[0]))

    def _add_file(self, file: FileRecord) -> None:
        review, outcomes = file.review, get_concept_outcomes(file)
        for concept, outcome in outcomes.items():
            self.by_concept[concept].add_file(file, outcome)
        if outcomes:
            self.any_concept.add_file(file, file.outcome)
        is_confirmed = file.outcome is Outcome.CONFIRMED
        if is_confirmed or review.category:
            category = review.category.value if review.category else None
            for row in (self.by_category[category], self.any_category):
                row.add_file(file, "confirmed" if is_confirmed else "other")
        signed = [*review.decisions.values(), review.category, *review.conflicts]
        self.examiners |= dict.fromkeys(item.examiner for item in signed if item)
        self.conflict_count += bool(review.conflicts)


class ExhibitFindings(NamedTuple):
    exhibit: Exhibit
    disk_images: Sequence[FileRecord]
    digest: report_queries.ExhibitDigest | None
    """None if the hashes of `disk_images` cover the exhibit."""
    runs: Sequence[ScanRun]
    counts: FindingCounts
    summary: CaseSummary
    omissions: Sequence[str]
    """Sentences that say what was not examined."""


def compute_summary(case: Case, label: str | None, threshold: float | None) -> CaseSummary:
    summary = case.summary(label)
    if threshold is None:
        return summary
    classes, which = classify_files(case.db, threshold), Filter(threshold=threshold, label=label)
    return replace(summary, verdicts=count_verdicts(case.db, case.models, classes, which))


def read_counted_files(case: Case, label: str | None, threshold: float | None) -> list[FileRecord]:
    """Return the flagged files by rank, then the others with a decision, category or note."""
    which = Filter(threshold=threshold, label=label)
    files = list(case.files(replace(which, verdict=Verdict.FLAGGED)))
    flagged_ids = {file.id for file in files}
    file_ids = report_queries.list_reviewed_ids(case.db, queries.resolve_exhibit_id(case.db, label))
    return [*files, *case.read_records((i for i in file_ids if i not in flagged_ids), which)]


def iter_exhibit_findings(
    case: Case, files: Sequence[FileRecord], summary: CaseSummary, threshold: float | None
) -> Iterator[ExhibitFindings]:
    """`files` and `summary` cover the exhibits that `summary.label` selects."""
    exhibits, all_runs = case.list_exhibits(summary.label), case.runs()
    all_images = case.list_images(summary.label)
    for exhibit in exhibits:
        own_summary = compute_summary(case, exhibit.name, threshold) if exhibits[1:] else summary
        run_ids = report_queries.list_exhibit_run_ids(case.db, exhibit.id)
        runs = [run for run in all_runs if run.id in run_ids]
        images = [image for image in all_images if image.exhibit_id == exhibit.id]
        images = [image for image in images if image.sha256 or image.metadata.acquisition]
        hashed_paths = {
            image.path
            for image in images
            if image.sha256 or (image.metadata.acquisition and image.metadata.acquisition.hashes)
        }
        is_image = bool(images) and all(root.path in hashed_paths for root in exhibit.roots)
        yield ExhibitFindings(
            exhibit,
            images,
            None if is_image else report_queries.compute_exhibit_digest(case.db, exhibit.id),
            runs,
            FindingCounts((f for f in files if f.exhibit_id == exhibit.id), summary.verdicts),
            own_summary,
            list(_iter_omissions(case, exhibit, own_summary, runs)),
        )


def _iter_omissions(
    case: Case, exhibit: Exhibit, summary: CaseSummary, runs: Sequence[ScanRun]
) -> Iterator[str]:
    statuses = summary.statuses
    if count := statuses[Status.TRIAGED]:
        yield f"Only sampled, in a triage pass: {pluralize(count, 'video')}."
    if count := statuses[Status.PARTIAL]:
        yield f"Examined only in part: {pluralize(count, 'file')}."
    if count := statuses[Status.UNREADABLE]:
        yield f"Could not be read: {pluralize(count, 'file')}."
    if count := statuses[Status.SKIPPED]:
        yield f"Skipped or not reached: {pluralize(count, 'file')}."
    if count := statuses[Status.KNOWN]:
        yield f"Set aside by a list of known files: {pluralize(count, 'file')}."
    if runs and not any(run.settings.get("pictures", True) for run in runs):
        yield "No scan of this exhibit examined pictures."
    if summary.pictures:
        yield f"Not examined by any model: {pluralize(summary.pictures, 'picture')}."
    if summary.icons:
        yield f"Too small to examine: {pluralize(summary.icons, 'icon')}."
    if summary.unsearched_files:
        yield f"Not searched for embedded media: {pluralize(summary.unsearched_files, 'file')}."
    if count := report_queries.count_uncarved_regions(case.db, exhibit.id):
        yield f"Free or unallocated space that was not searched: {pluralize(count, 'region')}."
    elif not any(run.settings.get("carve") for run in runs):
        yield "Free space was not searched for deleted material."
    if any(not case.has_path(exhibit.id, root.path) for root in exhibit.roots):
        yield (
            "The exhibit was read as a directory, so free space and deleted files were out of "
            "reach, except in any disk images that it holds."
        )
