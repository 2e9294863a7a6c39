"""For the migration to format 2: turns format 1's evidence roots and labels into exhibits."""

import os
import sqlite3

from sensiscan.case.schema import UNDER_PATH
from sensiscan.evidence.mounts import contains_path
from sensiscan.formatting import escape_invalid_utf8


def derive_exhibits(connection: sqlite3.Connection) -> None:
    """Add one exhibit for each label, and one for each outermost root that has no label."""
    execute = connection.execute
    execute(
        """INSERT INTO exhibits (label) SELECT label FROM evidence WHERE label != ''
           GROUP BY label ORDER BY min(id)"""
    )
    execute(
        """INSERT INTO exhibits (label) SELECT DISTINCT label FROM files
           WHERE label != '' AND label NOT IN (SELECT label FROM exhibits)"""
    )
    for table in ("evidence", "files"):
        execute(
            f"""UPDATE {table} SET exhibit_id = (SELECT id FROM exhibits
                WHERE exhibits.label = {table}.label AND exhibits.label != '') WHERE label != ''"""
        )
    roots = execute("SELECT id, path, exhibit_id FROM evidence ORDER BY length(path)").fetchall()
    labelled = {os.fsdecode(path): exhibit_id for _, path, exhibit_id in roots if exhibit_id}
    unlabelled: dict[str, int] = {}
    for root_id, path_bytes, exhibit_id in roots:
        if exhibit_id:
            continue
        path = os.fsdecode(path_bytes)
        parameters: dict[str, object] = {"path": escape_invalid_utf8(path)}
        condition = f"exhibit_id IS NULL AND {UNDER_PATH}"
        has_files = execute(f"SELECT 1 FROM files WHERE {condition}", parameters).fetchone()
        # A later scan of a parent directory with a label took over the files of this root.
        parents = unlabelled if has_files else labelled | unlabelled
        exhibit_id = next((id_ for p, id_ in parents.items() if contains_path(p, path)), None)
        if exhibit_id is None:
            exhibit_id = unlabelled[path] = _add_unlabelled_exhibit(connection)
        execute("UPDATE evidence SET exhibit_id = ? WHERE id = ?", (exhibit_id, root_id))
        parameters["id"] = exhibit_id
        execute(f"UPDATE files SET exhibit_id = :id WHERE {condition}", parameters)
    # Format 1 deleted an unlabelled root when another drive was scanned there with a label.
    if execute("SELECT 1 FROM files WHERE exhibit_id IS NULL").fetchone():
        exhibit_id = _add_unlabelled_exhibit(connection)
        execute("UPDATE files SET exhibit_id = ? WHERE exhibit_id IS NULL", (exhibit_id,))
    # Indexed last, which is faster than updating an index for every row.
    execute(
        """CREATE INDEX files_by_status
           ON files (status, kind, retry, content_id, replaced_run_id, exhibit_id)"""
    )


def _add_unlabelled_exhibit(connection: sqlite3.Connection) -> int:
    return connection.execute("INSERT INTO exhibits (label) VALUES ('')").lastrowid or 0
