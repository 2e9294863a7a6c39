"""Decides which exhibit each path of a scan is, before the run is recorded."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from sensiscan.case import exhibits
from sensiscan.case.connection import CaseDatabase
from sensiscan.case.identity import RootComparison, RootSample, list_nested_locations
from sensiscan.case.records import EvidenceRoot
from sensiscan.errors import UsageError
from sensiscan.evidence.mounts import contains_path, relocate_path
from sensiscan.evidence.walk import has_files
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.scan.roots import ScanRoot

_NEW_LABEL_ADVICE = "If it is another exhibit, give it a --label of its own"


@dataclass(slots=True)
class ExhibitAssignment:
    root: ScanRoot
    recognised: list[RootComparison] = field(default_factory=list)
    """The case's roots that were found at, above or below the path; the innermost first."""
    exhibit_id: int | None = None
    """The exhibit of the files outside those roots. None stands for the label's, or a new one."""
    is_skipped: bool = False
    """The path has no files, so it says nothing about the exhibit that it should hold."""


def assign_exhibits(
    db: CaseDatabase, roots: Sequence[ScanRoot], label: str | None, same_exhibit: bool | None
) -> list[ExhibitAssignment]:
    """Raise `UsageError` if a finding could vanish, double or go to the wrong exhibit."""
    return _ExhibitResolver(db, label, same_exhibit).assign_all(roots)


class _ExhibitResolver:
    def __init__(self, db: CaseDatabase, label: str | None, same_exhibit: bool | None) -> None:
        all_exhibits = exhibits.read_exhibits(db)
        self._label, self._same_exhibit = label and escape_invalid_utf8(label), same_exhibit
        self._named = exhibits.find_exhibit(all_exhibits, label) if label else None
        if self._named and same_exhibit is False:
            raise UsageError(f"--new-exhibit needs a new label, but the case has {label}")
        if label and not self._named and re.fullmatch(r"#\d+", label):
            raise UsageError(f"--label {label}: such names are for exhibits without a label")
        self._is_renaming = bool(label and same_exhibit and not self._named)
        roots = [root for exhibit in all_exhibits for root in exhibit.roots]
        roots.sort(key=lambda root: -root.run_id)
        self._samples = [RootSample(db, root) for root in roots if same_exhibit is not False]
        self._compare = cache(RootComparison)
        self._locations: dict[int, str] = {}
        """By root id: where this scan found it. One root cannot be at two paths."""

    def assign_all(self, roots: Sequence[ScanRoot]) -> list[ExhibitAssignment]:
        assignments = [ExhibitAssignment(root) for root in roots]
        populated = []
        for assignment in assignments:
            path = assignment.root.path
            if has_files(path):
                populated.append(assignment)
            else:
                is_known = self._named or (not self._label and self._list_overlapping(path))
                assignment.is_skipped = bool(is_known)
        for find_roots in (self._find_unmoved_roots, self._find_moved_roots):
            for assignment in populated:
                for found in find_roots(assignment):
                    self._locations[found.root.id] = found.location
                    assignment.recognised.append(found)
        has_named_root = any(self._is_named(c.root) for a in populated for c in a.recognised)
        for assignment in populated:
            assignment.recognised.sort(key=lambda found: -len(found.location))
            if self._label:
                self._assign_labelled(assignment, has_named_root)
            else:
                self._assign_unlabelled(assignment)
        return assignments

    def _is_named(self, root: EvidenceRoot) -> bool:
        return self._named is not None and root.exhibit_id == self._named.id

    def _list_overlapping(self, path: str) -> list[RootSample]:
        return [sample for sample in self._samples if _has_overlap(sample.root.location, path)]

    def _find_unmoved_roots(self, assignment: ExhibitAssignment) -> Iterator[RootComparison]:
        path = assignment.root.path
        candidates = [self._compare(s, s.root.location) for s in self._list_overlapping(path)]
        # Of the exhibits that shared a mount point, only one is there now.
        candidates.sort(key=lambda c: (not self._is_named(c.root), not c.is_untouched))
        taken = set()
        for is_accepted in (self._is_present, self._is_asserted):
            for found in candidates:
                if found.location not in taken and is_accepted(found, path):
                    taken.add(found.location)
                    yield found

    def _is_present(self, found: RootComparison, path: str) -> bool:
        if self._is_named(found.root):
            return found.is_consistent
        is_labelled = self._label and found.root.label and not self._is_renaming
        if is_labelled and contains_path(found.location, path):
            return found.is_untouched  # Two exhibits may well have equal content.
        return found.is_certain

    def _is_asserted(self, found: RootComparison, path: str) -> bool:
        """Accept a root whose content cannot confirm it, or that `same_exhibit` asserts."""
        is_meant = self._is_named(found.root) if self._named else not self._label
        if is_meant and (self._same_exhibit or not found.sampled_count):
            return has_files(found.location)
        if not (found.sampled_count or found.root.label or self._named):
            return True  # It was an empty mount point.
        has_same_label = self._is_named(found.root) or not (self._label or found.root.label)
        return has_same_label and found.is_single_edited_file

    def _find_moved_roots(self, assignment: ExhibitAssignment) -> Iterator[RootComparison]:
        path = assignment.root.path
        if not Path(path).is_dir() and assignment.recognised:
            return
        is_covered = any(contains_path(c.location, path) for c in assignment.recognised)
        moves: dict[str, str] = {}
        for sample in sorted(
            self._samples, key=lambda s: (not self._is_named(s.root), len(s.root.location))
        ):
            root = sample.root
            if root.id in self._locations or (is_covered and not self._is_named(root)):
                continue
            carried = relocate_path(root.location, moves)
            for location in _list_candidate_locations(sample, path, carried):
                if location == root.location or location in moves.values():
                    continue
                found = self._compare(sample, location)
                if found.is_similar and (location == carried or self._has_moved(found, path)):
                    moves[root.location] = location
                    yield found
                    break

    def _has_moved(self, found: RootComparison, path: str) -> bool:
        """`found` is similar. Tell the exhibit itself from a copy of it on another exhibit."""
        root = found.root
        if self._is_named(root):
            return bool(self._same_exhibit) or found.is_consistent
        if found.is_untouched:
            return True
        if found.location != path or (self._label and (root.label or self._named)):
            return False
        if self._same_exhibit:
            return True
        is_original_gone = not self._compare(found.sample, root.location).is_similar
        if found.is_certain and is_original_gone:
            return True
        is_one_plain_file = [file.kind != "container" for file in found.sample.files] == [True]
        if self._label or is_one_plain_file:
            return False
        raise UsageError(
            f"{path} looks like a copy of exhibit {root.exhibit_name} ({root.location}). "
            f"If it is that exhibit, give --label '{root.exhibit_name}'. {_NEW_LABEL_ADVICE}"
        )

    def _assign_unlabelled(self, assignment: ExhibitAssignment) -> None:
        path, recognised = assignment.root.path, assignment.recognised
        owner = next((c for c in recognised if contains_path(c.location, path)), None)
        for sample in self._list_overlapping(path):
            root = sample.root
            is_outside_owner = owner and contains_path(root.location, owner.location)
            is_taken = is_outside_owner or any(c.location == root.location for c in recognised)
            if root.id not in self._locations and not is_taken and has_files(root.location):
                difference = self._compare(sample, root.location).describe_difference()
                raise UsageError(
                    f"{root.location} no longer holds exhibit {root.exhibit_name}: {difference}. "
                    f"{_NEW_LABEL_ADVICE}. If it is the same exhibit, add --same-exhibit"
                )
        owner = owner or next((c for c in recognised if not c.root.label), None)
        assignment.exhibit_id = owner.root.exhibit_id if owner else None

    def _assign_labelled(self, assignment: ExhibitAssignment, has_named_root: bool) -> None:
        path, recognised = assignment.root.path, assignment.recognised
        owner = next((c for c in recognised if contains_path(c.location, path)), None)
        if self._named and not any(self._is_named(c.root) for c in recognised):
            self._check_added_root(path, has_named_root)
        if owner and not self._is_named(owner.root):
            root = owner.root
            if owner.location == path and (self._is_renaming or not root.label):
                assignment.exhibit_id = root.exhibit_id
                return
            if owner.sample.has_rows_under(relocate_path(path, {owner.location: root.path})):
                raise UsageError(
                    f"the case has {path} as exhibit {root.exhibit_name}, not {self._label}. "
                    "Scan it without --label, or add --same-exhibit to rename the exhibit, "
                    "or --new-exhibit to count its files twice"
                )
            recognised.remove(owner)
        nested = (c.root.exhibit_id for c in recognised if not c.root.label and c is not owner)
        assignment.exhibit_id = self._named.id if self._named else next(nested, None)

    def _check_added_root(self, path: str, has_named_root: bool) -> None:
        """A label that is used again must not put another drive's findings on its exhibit."""
        samples = [sample for sample in self._samples if self._is_named(sample.root)]
        overlapping = [s for s in samples if _has_overlap(s.root.location, path)]
        if self._same_exhibit or (has_named_root and not overlapping):
            return
        if sample := next((s for s in overlapping + samples if s.files), None):
            location = sample.root.location if overlapping else path
            raise UsageError(
                f"{path} is not exhibit {self._label}, which was at {sample.root.location}: "
                f"{self._compare(sample, location).describe_difference()}. {_NEW_LABEL_ADVICE}. "
                "If it is that exhibit, or a further part of it, add --same-exhibit"
            )


def _has_overlap(first: str, second: str) -> bool:
    return contains_path(first, second) or contains_path(second, first)


def _list_candidate_locations(sample: RootSample, path: str, carried: str) -> list[str]:
    """Return where the root could be, if `path` is it, its parent or its subdirectory.

    `carried` is its location if it moved together with a root that contains it.
    """
    locations = [carried] * _has_overlap(carried, path) + [path]
    locations += list_nested_locations(sample.root, path)
    if [file.host for file in sample.files[:1]] != [sample.root.path]:
        locations += [
            str(parent)
            for parent in Path(path).parents
            if sample.has_rows_under(relocate_path(path, {str(parent): sample.root.path}))
        ]
    return [location for location in locations if os.path.lexists(location)]
