"""Exhibits and their roots. A file's path is fixed; only a root's location follows a move."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from sqlite_utils import Database

from sensiscan.case import audit
from sensiscan.case.records import EvidenceRoot, Exhibit
from sensiscan.errors import UsageError
from sensiscan.evidence.locator import Locator
from sensiscan.evidence.mounts import contains_path, relocate_path
from sensiscan.formatting import escape_invalid_utf8


class ExhibitLocations:
    """Translates between the paths that a case stores and the evidence's current paths."""

    def __init__(self, roots: Iterable[EvidenceRoot]) -> None:
        self._forward: dict[int, dict[str, str]] = defaultdict(dict)
        self._backward: dict[int, dict[str, str]] = defaultdict(dict)
        for root in roots:
            if root.path != root.location:
                self._forward[root.exhibit_id][root.path] = root.location
                self._backward[root.exhibit_id][root.location] = root.path

    def to_current(self, exhibit_id: int, locator: Locator) -> Locator:
        moves = self._forward.get(exhibit_id)
        return locator._replace(host=relocate_path(locator.host, moves)) if moves else locator

    def to_stored(self, exhibit_id: int, locator: Locator) -> Locator:
        moves = self._backward.get(exhibit_id)
        return locator._replace(host=relocate_path(locator.host, moves)) if moves else locator


def read_roots(db: Database) -> list[EvidenceRoot]:
    rows = db.conn.execute(
        """SELECT path, exhibits.label, walked, location, exhibit_id, evidence.id, run_id
           FROM evidence JOIN exhibits ON exhibits.id = exhibit_id ORDER BY evidence.id"""
    )
    return [
        EvidenceRoot(os.fsdecode(path), label, bool(walked), os.fsdecode(location), *ids)
        for path, label, walked, location, *ids in rows
    ]


def read_exhibits(db: Database) -> list[Exhibit]:
    roots = defaultdict(list)
    for root in read_roots(db):
        roots[root.exhibit_id].append(root)
    rows = db.conn.execute("SELECT id, label FROM exhibits ORDER BY id")
    return [Exhibit(id_, label, _drop_nested_roots(roots[id_])) for id_, label in rows]


def find_exhibit(exhibits: Sequence[Exhibit], name: str) -> Exhibit | None:
    """`name` is a label, or `#ID` for an exhibit that has none."""
    name = escape_invalid_utf8(name)
    matches = [exhibit for exhibit in exhibits if exhibit.name == name]
    return max(matches, key=lambda exhibit: exhibit.label, default=None)


def require_exhibit(exhibits: Sequence[Exhibit], name: str) -> Exhibit:
    if exhibit := find_exhibit(exhibits, name):
        return exhibit
    names = ", ".join(exhibit.name for exhibit in exhibits) or "none"
    raise UsageError(f"the case has no exhibit with the label {name}; it has {names}")


def resolve_mounts(
    exhibits: Sequence[Exhibit], moved: Mapping[str, str] | str | None
) -> dict[int, dict[str, str]]:
    """By exhibit id, map each root's stored location to its path for this command.

    A key of `moved` is an exhibit's name or a path. A string `moved` needs a single root.
    """
    roots = [root for exhibit in exhibits for root in exhibit.roots]
    locations = sorted({root.location for root in roots})
    if isinstance(moved, str):
        if len(locations) != 1:
            scanned = ", ".join(locations)
            raise UsageError(f"specify the moved path as OLD=NEW or LABEL=NEW; scanned: {scanned}")
        moved = {locations[0]: moved}
    mounts: dict[int, dict[str, str]] = {
        e.id: {r.location: r.location for r in e.roots} for e in exhibits
    }
    for old, new in (moved or {}).items():
        old_path, new_path = os.path.realpath(old), os.path.realpath(new)
        if (exhibit := find_exhibit(exhibits, os.fspath(old))) and len(exhibit.roots) == 1:
            matches = [(root, old_path) for root in exhibit.roots]
        else:
            matches = [(r, r.location) for r in roots if contains_path(old_path, r.location)]
            matches = matches or [(r, r.path) for r in roots if contains_path(old_path, r.path)]
        if not matches:
            raise UsageError(f"{old_path} was not scanned; scanned: {', '.join(locations)}")
        if not os.path.lexists(new_path):
            raise UsageError(f"{new_path} does not exist")
        for root, path in matches:
            mounts[root.exhibit_id][root.location] = relocate_path(path, {old_path: new_path})
    return mounts


def add_exhibit(db: Database, label: str) -> int:
    return db.conn.execute("INSERT INTO exhibits (label) VALUES (?)", (label,)).lastrowid or 0


def label_exhibit(db: Database, exhibit_id: int, label: str) -> int:
    """Label an unlabelled exhibit and return its id. It joins an exhibit that has `label`."""
    execute = db.conn.execute
    if row := execute("SELECT id FROM exhibits WHERE label = ?", (label,)).fetchone():
        target_id: int = row[0]
    else:
        execute("UPDATE exhibits SET label = ? WHERE id = ?", (label, target_id := exhibit_id))
    for table in ("files", "evidence"):
        execute(
            f"UPDATE OR REPLACE {table} SET label = ?, exhibit_id = ? WHERE exhibit_id = ?",
            (label, target_id, exhibit_id),
        )
    execute("DELETE FROM exhibits WHERE id = ? AND label = ''", (exhibit_id,))
    return target_id


def add_root(db: Database, run_id: int, exhibit_id: int, path: str, location: str) -> None:
    """Record that the run walks `location`, whose files are stored under `path`."""
    db.conn.execute(
        """INSERT INTO evidence (path, label, walked, run_id, exhibit_id, location)
           SELECT ?, label, 0, ?, id, ? FROM exhibits WHERE id = ?
           ON CONFLICT (exhibit_id, path) DO UPDATE SET walked = 0, run_id = excluded.run_id""",
        (os.fsencode(path), run_id, os.fsencode(location), exhibit_id),
    )


def mark_walked(db: Database, exhibit_id: int, location: str) -> None:
    """Mark the exhibit's roots at or below `location` as completely listed."""
    query = "SELECT id, location FROM evidence WHERE exhibit_id = ?"
    for root_id, other in db.conn.execute(query, (exhibit_id,)).fetchall():
        if contains_path(location, os.fsdecode(other)):
            db.conn.execute("UPDATE evidence SET walked = 1 WHERE id = ?", (root_id,))


def move_root(db: Database, root: EvidenceRoot, location: str, examiner: str | None) -> None:
    """Store and log the new location of `root`, and of the exhibit's roots below it."""
    moves = {
        other.id: relocate_path(other.location, {root.location: location})
        for other in read_roots(db)
        if other.exhibit_id == root.exhibit_id and contains_path(root.location, other.location)
    }
    db.conn.executemany(
        "UPDATE evidence SET location = ? WHERE id = ?",
        [(os.fsencode(path), root_id) for root_id, path in moves.items()],
    )
    details = {"exhibit": root.exhibit_name, "from": root.location, "to": location, "roots": moves}
    audit.append_entry(db, examiner, audit.RELOCATED, details)


def _drop_nested_roots(roots: Sequence[EvidenceRoot]) -> list[EvidenceRoot]:
    outermost: list[EvidenceRoot] = []
    for root in sorted(roots, key=lambda root: root.path.rstrip("/").split("/")):
        if not (outermost and contains_path(outermost[-1].path, root.path)):
            outermost.append(root)
    return outermost
