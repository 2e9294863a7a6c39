"""What becomes of a row when its file changes, moves or disappears.

A finding stays a current row, marked absent, until another row of its exhibit has its content.
"""

import os
from collections.abc import Callable, Iterator

from sqlite_utils import Database

from sensiscan.case.records import decode_locator
from sensiscan.case.schema import UNDER_PATH
from sensiscan.evidence.mounts import relocate_path
from sensiscan.formatting import escape_invalid_utf8

IS_FINDING = """(content_id IS NOT NULL AND (
    EXISTS (SELECT 1 FROM results CROSS JOIN models ON models.id = model_id
            WHERE results.content_id = files.content_id AND score >= threshold)
    OR EXISTS (SELECT 1 FROM matches WHERE matches.content_id = files.content_id
               AND role IN ('alert', 'perceptual'))
    OR EXISTS (SELECT 1 FROM current_decisions AS decision
               WHERE decision.content_id = files.content_id AND value = 'confirmed')))"""
"""Whether a row of `files` is flagged, on an alert list or confirmed."""

LOST_FINDING_IDS = f"""
SELECT max(id) FROM files INDEXED BY files_replaced
WHERE replaced_run_id IS NOT NULL AND content_id IS NOT NULL AND {IS_FINDING} AND NOT EXISTS (
    SELECT 1 FROM files AS other WHERE other.content_id = files.content_id
    AND other.exhibit_id = files.exhibit_id AND other.replaced_run_id IS NULL)
GROUP BY exhibit_id, content_id"""
"""History rows that format 1 replaced although flagged, or that became findings afterwards."""

_FILE_AND_MEMBERS = "(id = :id OR container_id = :id) AND replaced_run_id IS NULL"
_BATCH_ROWS = 256


def retire_file(db: Database, run_id: int, file_id: int) -> None:
    """Make a changed file and its members history, except for the findings among them."""
    parameters = {"id": file_id, "run": run_id}
    db.conn.execute(
        f"UPDATE files SET replaced_run_id = :run WHERE {_FILE_AND_MEMBERS} AND NOT {IS_FINDING}",
        parameters,
    )
    _mark_absent(db, run_id, file_id)


def link_successor(db: Database, run_id: int, file_id: int, content_id: int) -> None:
    """Replace one absent row with the newly hashed file, which is the same content found again."""
    execute = db.conn.execute
    query = """SELECT old.id FROM files AS new CROSS JOIN files AS old INDEXED BY files_absent
               WHERE new.id = ? AND old.absent_run_id IS NOT NULL AND old.replaced_run_id IS NULL
               AND old.content_id = ? AND old.exhibit_id = new.exhibit_id"""
    for condition in (" AND old.path = new.path", ""):
        if row := execute(query + condition, (file_id, content_id)).fetchone():
            execute("UPDATE files SET replaced_run_id = ? WHERE id = ?", (run_id, *row))
            return


def mark_missing_files(
    db: Database,
    run_id: int,
    exhibit_id: int,
    path: str,
    location: str,
    is_present: Callable[[], bool],
) -> Iterator[None]:
    """Mark the rows under `path` that are gone from `location`. Yield after each batch."""
    missing_ids = []
    rows = db.conn.execute(
        f"""SELECT json_group_array(id) FROM files INDEXED BY files_by_path WHERE {UNDER_PATH}
            AND exhibit_id = :exhibit AND container_id IS NULL AND replaced_run_id IS NULL
            AND absent_run_id IS NULL GROUP BY id / {_BATCH_ROWS}""",
        {"path": escape_invalid_utf8(path), "exhibit": exhibit_id},
    ).fetchall()
    query = "SELECT id, path, locator FROM files WHERE id IN (SELECT value FROM json_each(?))"
    for row in rows:
        for file_id, file_path, locator in db.conn.execute(query, row).fetchall():
            host = decode_locator(locator, file_path).host
            try:
                os.lstat(host if path == location else relocate_path(host, {path: location}))
            except OSError as error:
                if isinstance(error, FileNotFoundError | NotADirectoryError):
                    missing_ids.append(file_id)
        yield
    # An unplugged drive has lost no files; the walk reports it.
    if missing_ids and is_present():
        for file_id in missing_ids:
            _mark_absent(db, run_id, file_id)


def restore_findings(db: Database) -> None:
    """At the end of a scan, make the `LOST_FINDING_IDS` current again, as absent."""
    db.conn.execute(
        f"""UPDATE files SET absent_run_id = coalesce(absent_run_id, replaced_run_id),
            replaced_run_id = NULL WHERE id IN ({LOST_FINDING_IDS})"""
    )


def find_absent_findings(db: Database, exhibit_id: int | None) -> list[int]:
    """Return the ids of the findings whose content is no longer in their exhibit's path."""
    rows = db.conn.execute(
        f"""SELECT id FROM files WHERE (?1 IS NULL OR exhibit_id = ?1) AND id IN (
                SELECT id FROM files INDEXED BY files_absent
                WHERE absent_run_id IS NOT NULL AND replaced_run_id IS NULL AND {IS_FINDING}
                UNION {LOST_FINDING_IDS})""",
        (exhibit_id,),
    )
    return [file_id for (file_id,) in rows]


def _mark_absent(db: Database, run_id: int, file_id: int) -> None:
    db.conn.execute(
        f"UPDATE files SET absent_run_id = coalesce(absent_run_id, :run) WHERE {_FILE_AND_MEMBERS}",
        {"id": file_id, "run": run_id},
    )
