"""Records who scanned what, when, and with which models."""

import json
import sqlite3
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict

from sqlite_utils import Database

from sensiscan.case import audit
from sensiscan.case.connection import begin_transaction, checkpoint_wal
from sensiscan.case.succession import restore_findings
from sensiscan.errors import UsageError
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.types import ModelInfo


def start_run(
    db: Database,
    *,
    models: Sequence[ModelInfo],
    settings: Mapping[str, object],
    versions: Mapping[str, str],
    case_number: str | None,
    examiner: str | None,
) -> int:
    """Add a run and return its id. `case_number` defaults to the stored one; a name never does."""
    with begin_transaction(db):
        seal = audit.compute_seal(db)
        stored = dict(db.conn.execute("SELECT name, value FROM details").fetchall())
        arguments = {"case_number": case_number, "examiner": examiner}
        updates = {name: escape_invalid_utf8(value) for name, value in arguments.items() if value}
        number = stored.get("case_number")
        if number and updates.get("case_number", number) != number:
            raise UsageError(f"this is case {number}, not {case_number}: choose another --case")
        timestamp = audit.get_timestamp()
        details = {"id": str(uuid.uuid4()), "created": timestamp} | stored | updates
        db.conn.executemany("INSERT OR REPLACE INTO details VALUES (?, ?)", details.items())
        _add_models(db, models)
        model_keys = [{"name": m.name, "concept": m.concept, "sha256": m.sha256} for m in models]
        settings = {**settings, "models": model_keys}
        cursor = db.conn.execute(
            "INSERT INTO runs (started, examiner, settings, versions) VALUES (?, ?, ?, ?)",
            (timestamp, updates.get("examiner"), json.dumps(settings), json.dumps(versions)),
        )
        run_id: int = cursor.lastrowid or 0
        entry = {"seal": seal, "case": details, "versions": versions, **settings}
        _append_run_entry(db, run_id, audit.SCAN_STARTED, entry)
    checkpoint_wal(db.conn)
    return run_id


def end_run(db: Database, run_id: int, outcome: str) -> None:
    with begin_transaction(db):
        restore_findings(db)
        db.conn.execute(
            "UPDATE runs SET finished = ?, outcome = ? WHERE id = ?",
            (audit.get_timestamp(), escape_invalid_utf8(outcome), run_id),
        )
        seal = audit.compute_seal(db, audit.SEAL_FORMAT)
        entry = {"outcome": outcome, "seal": seal, "seal_format": audit.SEAL_FORMAT}
        _append_run_entry(db, run_id, audit.SCAN_ENDED, entry)


@contextmanager
def record_run_outcome(db: Database, run_id: int) -> Iterator[None]:
    """End the run as finished, interrupted or failed, according to how the block exits."""
    try:
        yield
    except BaseException as error:
        # Any other BaseException is KeyboardInterrupt or asyncio's CancelledError.
        outcome = f"failed: {error}" if isinstance(error, Exception | SystemExit) else "interrupted"
        # On a full disk this fails too, and must not hide the original error.
        with suppress(sqlite3.Error):
            db.conn.rollback()
            end_run(db, run_id, outcome)
        raise
    end_run(db, run_id, "finished")


def record_event(db: Database, run_id: int, action: str, details: Mapping[str, object]) -> None:
    """Log an event of the run, such as a worker joining, in a transaction of its own."""
    with begin_transaction(db):
        _append_run_entry(db, run_id, action, details)


def _append_run_entry(
    db: Database, run_id: int, action: str, details: Mapping[str, object]
) -> None:
    examiner = db.table("runs").get(run_id)["examiner"]
    audit.append_entry(db, examiner, action, {"run": run_id, **details})


def _add_models(db: Database, models: Sequence[ModelInfo]) -> None:
    rows = [
        asdict(model)
        | {"name": escape_invalid_utf8(model.name), "location": escape_invalid_utf8(model.location)}
        for model in models
    ]
    db.conn.executemany(
        "UPDATE models SET superseded = 1 WHERE name = :name AND concept = :concept", rows
    )
    db.conn.executemany(
        """INSERT INTO models (name, concept, description, threshold, sha256, manifest, location,
               lower_threshold)
           VALUES (:name, :concept, :description, :threshold, :sha256, :manifest, :location,
               :lower_threshold)
           ON CONFLICT (sha256) DO UPDATE SET superseded = 0""",
        rows,
    )
