"""Records a scan's exhibits in the case, and tells the walk which exhibit each file belongs to."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sensiscan.case import exhibits
from sensiscan.case.connection import CaseDatabase
from sensiscan.errors import UsageError
from sensiscan.evidence.locator import Locator
from sensiscan.evidence.mounts import contains_path
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.scan.exhibit_assignment import ExhibitAssignment
from sensiscan.scan.roots import ScanRoot


class WalkTarget(NamedTuple):
    root: ScanRoot
    exhibit_ids: dict[str, int]
    """By current path, the innermost first. The last is the root's own."""

    def get_exhibit_id(self, path: str) -> int:
        if len(self.exhibit_ids) == 1:
            return self.exhibit_ids[self.root.path]
        return next(id_ for root, id_ in self.exhibit_ids.items() if contains_path(root, path))


def record_exhibits(
    db: CaseDatabase,
    run_id: int,
    assignments: Sequence[ExhibitAssignment],
    label: str | None,
    examiner: str | None,
    on_notice: Callable[[str], None],
) -> list[WalkTarget]:
    """Store the moves, labels and new roots of `assignments`. The caller has a transaction."""
    for found in {c.root.id: c for a in assignments for c in a.recognised}.values():
        if found.location != found.root.location:
            exhibits.move_root(db, found.root, found.location, examiner)
            name, old_location = found.root.exhibit_name, found.root.location
            on_notice(f"exhibit {name} has moved from {old_location} to {found.location}")
    label = escape_invalid_utf8(label or "")
    named = exhibits.find_exhibit(exhibits.read_exhibits(db), label) if label else None
    named_id = named.id if named else None
    merged_ids: dict[int, int] = {}
    for exhibit_id in (assignment.exhibit_id for assignment in assignments):
        if label and exhibit_id and exhibit_id not in (named_id, *merged_ids):
            named_id = merged_ids[exhibit_id] = exhibits.label_exhibit(db, exhibit_id, label)
    roots = exhibits.read_roots(db)
    locations = exhibits.ExhibitLocations(roots)
    moved_roots = [root for root in roots if root.path != root.location]
    targets = []
    for assignment in assignments:
        location = assignment.root.path
        if assignment.is_skipped:
            continue
        exhibit_id = named_id or assignment.exhibit_id or exhibits.add_exhibit(db, label)
        named_id = exhibit_id if label else None
        path = locations.to_stored(exhibit_id, Locator(location)).host
        for root in moved_roots:
            is_shadowed = contains_path(root.path, path) or contains_path(path, root.path)
            if root.exhibit_id == exhibit_id and path == location and is_shadowed:
                raise UsageError(
                    f"exhibit {root.exhibit_name} has moved from {root.path} to {root.location}; "
                    f"if it is back, run `sensiscan relocate` before you scan {location}"
                )
        exhibits.add_root(db, run_id, exhibit_id, path, location)
        exhibit_ids = {
            found.location: merged_ids.get(found.root.exhibit_id, found.root.exhibit_id)
            for found in assignment.recognised
            if not contains_path(found.location, location)
        }
        targets.append(WalkTarget(assignment.root, exhibit_ids | {location: exhibit_id}))
    return targets
