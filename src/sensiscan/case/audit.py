"""The hash-chained audit log, and the seals (digests of all results) that scans record in it."""

import getpass
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from sqlite_utils import Database

from sensiscan.case.schema import MIGRATIONS
from sensiscan.evidence.mounts import relocate_path
from sensiscan.formatting import escape_invalid_utf8

SCAN_STARTED = "scan started"
SCAN_ENDED = "scan ended"
DECIDED = "examiner decided"
EXPORTED = "exported"
RELOCATED = "exhibit relocated"
VERIFIED = "verified"
IMPORTED = "decisions imported"
COPY_DETECTED = "incomplete copy opened"

SEAL_FORMAT = 2
_ADDED_COLUMNS_BY_SEAL_FORMAT = {1: "", 2: ", reason_codes"}
# The columns are named, so that a migration can add columns without invalidating old seals.
_SEAL_QUERIES = (
    "SELECT name, value FROM details ORDER BY name",
    "SELECT id, started, finished, outcome, examiner, settings, versions FROM runs ORDER BY id",
    "SELECT id, path, label, walked FROM evidence ORDER BY id",
    "SELECT id, name, concept, threshold, sha256, manifest, superseded FROM models ORDER BY id",
    """SELECT id, md5, sha1, sha256, status, reason, duration, analysed_seconds, facts{added}
       FROM contents ORDER BY id""",
    """SELECT id, path, locator, label, kind, size, modified, deleted, status, reason, content_id,
       replaced_run_id{added} FROM files WHERE status != 'not_video' OR content_id ORDER BY id""",
    "SELECT count(*) FROM files",
    "SELECT content_id, model_id, status, score FROM results ORDER BY 1, 2",
    "SELECT content_id, model_id, seconds, labels FROM timelines ORDER BY 1, 2",
    """SELECT content_id, weights, track, first, status, engine, spans, vectors FROM embeddings
       ORDER BY 1, 2, 3, 4""",
    "SELECT content_id, role, list, category FROM matches ORDER BY 1, 2, 3",
)
_FORMAT_2_SEAL_QUERIES = (
    "SELECT id, lower_threshold FROM models ORDER BY id",
    """SELECT id, carved_offset, searched, unexamined, unexamined_codes FROM files
       WHERE status != 'not_video' OR content_id ORDER BY id""",
    """SELECT id, created, accessed, time_zone, inode, first_sector, original_path, recycled,
       acquisition, is_volume FROM files
       WHERE status != 'not_video' OR content_id OR acquisition IS NOT NULL ORDER BY id""",
    "SELECT * FROM remainders ORDER BY file_id",
    "SELECT * FROM fingerprints ORDER BY content_id",
    "SELECT * FROM similar_links ORDER BY first_id, second_id",
    "SELECT * FROM similar_groups ORDER BY content_id",
    "SELECT distance, time FROM matches WHERE distance IS NOT NULL ORDER BY content_id, role, list",
    "SELECT content_id, model_id, mode, max_gap_seconds FROM results ORDER BY 1, 2",
    "SELECT id, label FROM exhibits ORDER BY id",
    "SELECT id, exhibit_id FROM evidence ORDER BY id",
    """SELECT id, exhibit_id, absent_run_id, sparse_hash FROM files
       WHERE status != 'not_video' OR content_id OR sparse_hash IS NOT NULL ORDER BY id""",
)
_SEAL_BATCH_ROWS = 256
"""Part of the seal format: another value gives another digest."""
_DECISION_DEFAULTS = {"account": None, "batch_id": None, "tier": 0, "source": None, "origin": None}


class AuditEntry(NamedTuple):
    id: int
    time: str
    actor: str
    action: str
    details: str
    hash: str


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def get_account_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def append_entry(
    db: Database, actor: str | None, action: str, details: Mapping[str, object]
) -> AuditEntry:
    """Append to the log. Call this inside the transaction that makes the logged change."""
    account = escape_invalid_utf8(get_account_name())
    actor = escape_invalid_utf8(actor or account)
    fields = get_timestamp(), actor, action, json.dumps({**details, "account": account})
    row = *fields, _hash_entry(get_last_hash(db), *fields)
    cursor = db.conn.execute(
        "INSERT INTO audit (time, actor, action, details, hash) VALUES (?, ?, ?, ?, ?)", row
    )
    return AuditEntry(cursor.lastrowid or 0, *row)


def read_entries(db: Database) -> list[AuditEntry]:
    rows = db.conn.execute("SELECT id, time, actor, action, details, hash FROM audit ORDER BY id")
    return [AuditEntry(*row) for row in rows]


def get_last_hash(db: Database) -> str:
    row = db.conn.execute("SELECT hash FROM audit ORDER BY id DESC LIMIT 1").fetchone()
    return row[0] if row else ""


def find_unresolved_copy(db: Database) -> str | None:
    """Return the time up to which a logged incomplete copy is known to be complete.

    A later scan that finishes, or an import from another copy of the case, resolves it.
    """
    row = db.conn.execute(
        """SELECT json_extract(details, '$.last_time') FROM audit
           WHERE action IN (?, ?, ?) AND json_valid(details) AND (action = ?1
               OR json_extract(details, '$.from_case')
               OR json_extract(details, '$.outcome') = 'finished')
           ORDER BY id DESC LIMIT 1""",
        (COPY_DETECTED, SCAN_ENDED, IMPORTED),
    ).fetchone()
    return row[0] if row else None


def get_last_time(db: Database) -> str:
    row = db.conn.execute("SELECT time FROM audit ORDER BY id DESC LIMIT 1").fetchone()
    return row[0] if row else "its creation"


def compute_seal(db: Database, seal_format: int | None = None) -> str:
    """Return one SHA-256 of all scan results, by default in the last ended scan's seal format."""
    if seal_format is None:
        row = db.conn.execute(
            """SELECT json_extract(details, '$.seal_format') FROM audit
               WHERE action = ? AND json_valid(details) ORDER BY id DESC LIMIT 1""",
            (SCAN_ENDED,),
        ).fetchone()
        seal_format = row and row[0]
    added_columns = _ADDED_COLUMNS_BY_SEAL_FORMAT.get(seal_format or 1, "")
    digest = hashlib.sha256()
    for query in (*_SEAL_QUERIES, *(_FORMAT_2_SEAL_QUERIES if added_columns else ())):
        cursor = db.conn.execute(query.format(added=added_columns))
        while rows := cursor.fetchmany(_SEAL_BATCH_ROWS):
            digest.update(json.dumps(rows, default=_hash_blob).encode())
        digest.update(b"\n")
    return digest.hexdigest()


def find_faults(db: Database) -> Iterator[str]:
    """Yield a message for each sign that another program changed the log or the results."""
    entries = read_entries(db)
    previous_hash = ""
    for entry in entries:
        if entry.hash != _hash_entry(previous_hash, *entry[1:-1]):
            yield f"audit entry {entry.id} was changed, or one before it was removed"
            return
        previous_hash = entry.hash
    last_id = db.conn.execute("SELECT seq FROM sqlite_sequence WHERE name = 'audit'").fetchone()
    start_count = sum(entry.action == SCAN_STARTED for entry in entries)
    if (last_id and last_id[0] != len(entries)) or start_count != db.table("runs").count:
        yield "entries are missing from the end of the audit log"
    expected_seal = None
    for entry in entries:
        if entry.action == SCAN_STARTED:
            details = json.loads(entry.details)
            if expected_seal not in (None, details["seal"]):
                yield f"the results were changed before run {details['run']}"
            expected_seal = None
        elif entry.action == SCAN_ENDED:
            expected_seal = json.loads(entry.details)["seal"]
    if expected_seal is not None and expected_seal != compute_seal(db):
        yield "the results were changed after the last scan"
    yield from _find_decision_faults(db, entries)
    yield from _find_location_faults(db, entries)


def _find_location_faults(db: Database, entries: list[AuditEntry]) -> Iterator[str]:
    """A location can change between scans, so it is checked against the log, not the seal."""
    logged: dict[str, str] = {}
    for entry in entries:
        if entry.action == RELOCATED:
            logged |= json.loads(entry.details)["roots"]
    rows = db.conn.execute(
        """SELECT id, CAST(path AS BLOB), CAST(location AS BLOB), exhibit_id FROM evidence
           ORDER BY length(path)"""
    )
    moves: dict[int, dict[str, str]] = {}
    for root_id, path, location, exhibit_id in rows.fetchall():
        path, exhibit_moves = os.fsdecode(path), moves.setdefault(exhibit_id, {})
        if str(root_id) in logged:
            exhibit_moves[path] = logged[str(root_id)]
        if os.fsdecode(location) != relocate_path(path, exhibit_moves):
            yield f"the location of evidence root {root_id} does not agree with the audit log"


def _find_decision_faults(db: Database, entries: list[AuditEntry]) -> Iterator[str]:
    """Compare the `decisions` table with the log, which holds every decision in full."""
    logged = {}
    for entry in entries:
        if entry.action == DECIDED:
            details = json.loads(entry.details)
            signature = {"time": entry.time, "examiner": entry.actor}
            spans = {"spans": json.dumps(details["spans"])}
            details.pop("displayed_segments", None)  # Only the log stores these.
            logged[entry.id] = _DECISION_DEFAULTS | signature | details | spans
    rows = db.query(
        f"""SELECT audit_id, time, examiner, sha256, subject, concept, value, spans,
            {", ".join(_DECISION_DEFAULTS)}
            FROM decisions LEFT JOIN contents ON contents.id = content_id"""
    )
    stored = {row.pop("audit_id"): row for row in rows}
    for entry_id in sorted(logged.keys() | stored.keys()):
        if logged.get(entry_id) != stored.get(entry_id):
            yield f"an examiner's decision does not agree with audit entry {entry_id}"
            return
    for name in ("standing_decisions", "current_decisions", "conflicting_decisions"):
        view = db.conn.execute("SELECT sql FROM sqlite_master WHERE name = ?", (name,))
        if f"{(view.fetchone() or ['?'])[0]};" not in "".join(MIGRATIONS[1:]):
            yield f"the view {name} was changed"


def _hash_entry(previous_hash: str, *fields: str) -> str:
    return hashlib.sha256(json.dumps([previous_hash, *fields], default=repr).encode()).hexdigest()


def _hash_blob(blob: bytes) -> str:
    return hashlib.sha256(blob).hexdigest()
