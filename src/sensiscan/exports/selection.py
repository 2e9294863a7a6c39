"""Selects the files of an export."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sensiscan.case.reader import Case
from sensiscan.case.records import FileRecord, Filter, Outcome
from sensiscan.errors import UsageError
from sensiscan.types import Verdict


@dataclass(frozen=True, slots=True)
class FileSelection:
    case: Case
    which: Filter
    names: Sequence[str] = ()
    """Paths, path suffixes or hashes. If there are any, other files are excluded."""

    @property
    def concepts(self) -> list[str]:
        concepts = [*self.case.concepts, *self.case.list_alert_concepts()]
        return [concept for concept in concepts if self.which.concept in (None, concept)]

    @property
    def is_explicit(self) -> bool:
        """Whether the conditions ask for files that may be unflagged."""
        which = self.which
        has_condition = bool(self.names or which.verdict or which.statuses or which.kinds)
        return (
            has_condition
            or which.conflicts_only
            or which.min_score is not None
            or which.outcome is Outcome.REJECTED
        )

    def iter_files(self, which: Filter | None = None) -> Iterator[FileRecord]:
        files = self.case.files(which or self.which)
        if not self.names:
            return files
        file_ids = {file.id for name in self.names for file in self._resolve_name(name)}
        return (file for file in files if file.id in file_ids)

    def iter_hits(self) -> Iterator[FileRecord]:
        """Yield the flagged files, then the other files that an examiner confirmed."""
        if self.which.verdict in (None, Verdict.FLAGGED):
            yield from self.iter_files(replace(self.which, verdict=Verdict.FLAGGED))
        if self.which.outcome in (None, Outcome.CONFIRMED):
            confirmed = self.iter_files(replace(self.which, outcome=Outcome.CONFIRMED))
            yield from (file for file in confirmed if file.verdict is not Verdict.FLAGGED)

    def iter_reported_files(self) -> Iterator[FileRecord]:
        """Yield the hits, unless the conditions ask for other files."""
        return self.iter_files() if self.is_explicit else self.iter_hits()

    def describe_conditions(self) -> dict[str, str]:
        """Return the conditions by the names of their command-line options."""
        which = self.which
        conditions = {
            "label": which.label,
            "conflicts": which.conflicts_only or None,
            "concept": which.concept,
            "verdict": which.verdict,
            "status": ", ".join(which.statuses),
            "kind": ", ".join(which.kinds),
            "decision": which.outcome,
            "min-score": which.min_score,
            "threshold": which.threshold,
            "file": ", ".join(self.names),
        }
        return {name: str(value) for name, value in conditions.items() if value not in (None, "")}

    def _resolve_name(self, name: str) -> list[FileRecord]:
        files = self.case.find(name, self.which.label)
        if not files:
            raise UsageError(f"the case has no file {name}")
        if len({file.path for file in files}) > 1 and len(group_by_content(files)) > 1:
            examples = ", ".join(file.path for file in files[:3])
            raise UsageError(f"{len(files)} files match {name}; give more of the path: {examples}")
        return files


def group_by_content(files: Iterable[FileRecord]) -> list[list[FileRecord]]:
    """Group identical files, in order of first occurrence. An unhashed file is its own group."""
    groups: dict[int, list[FileRecord]] = {}
    for file in files:
        groups.setdefault(file.content_id or -file.id, []).append(file)
    return list(groups.values())
