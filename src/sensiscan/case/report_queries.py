"""The queries that only reports and exports need."""

import hashlib
from collections import Counter
from typing import NamedTuple

from sqlite_utils import Database

from sensiscan.case import audit
from sensiscan.case.decision_recorder import DISPLAYED_SEGMENTS, load_spans
from sensiscan.case.records import Span
from sensiscan.reasons import ReasonCode

_IS_CURRENT = "replaced_run_id IS NULL AND (?1 IS NULL OR exhibit_id = ?1)"


class ExhibitDigest(NamedTuple):
    sha256: str
    """Of the files' SHA-256 values in hexadecimal, sorted, each followed by a line feed."""
    file_count: int
    unhashed_count: int


def compute_exhibit_digest(db: Database, exhibit_id: int) -> ExhibitDigest:
    """Hash the exhibit's non-empty files, except those inside another file."""
    digest, file_count, unhashed_count = hashlib.sha256(), 0, 0
    for (sha256,) in db.conn.execute(
        f"""SELECT sha256 FROM files LEFT JOIN contents ON contents.id = content_id
            WHERE {_IS_CURRENT} AND absent_run_id IS NULL AND container_id IS NULL
            AND kind NOT IN ('special', 'folder') AND size IS NOT 0 ORDER BY sha256""",
        (exhibit_id,),
    ):
        if sha256:
            digest.update(f"{sha256}\n".encode())
            file_count += 1
        else:
            unhashed_count += 1
    return ExhibitDigest(digest.hexdigest(), file_count, unhashed_count)


def list_exhibit_run_ids(db: Database, exhibit_id: int) -> set[int]:
    """Return the runs that recorded a file of the exhibit, and the last to walk it."""
    query = """SELECT run_id FROM evidence WHERE exhibit_id = ?1
               UNION SELECT run_id FROM files WHERE exhibit_id = ?1"""
    return {run_id for (run_id,) in db.conn.execute(query, (exhibit_id,))}


def list_reviewed_ids(db: Database, exhibit_id: int | None) -> list[int]:
    """Return the current files that have a decision, category or note, by path."""
    query = f"""SELECT id FROM files WHERE {_IS_CURRENT}
                AND content_id IN (SELECT content_id FROM current_decisions) ORDER BY path, id"""
    return [file_id for (file_id,) in db.conn.execute(query, (exhibit_id,))]


def count_media_by_directory(db: Database) -> Counter[tuple[int, str]]:
    """Count the current videos and pictures by (exhibit id, directory path)."""
    query = """SELECT exhibit_id, path FROM files
               WHERE kind IN ('video', 'picture') AND replaced_run_id IS NULL"""
    return Counter((exhibit, path.rpartition("/")[0]) for exhibit, path in db.conn.execute(query))


def count_uncarved_regions(db: Database, exhibit_id: int) -> int:
    query = f"""SELECT count(*) FROM files WHERE status = 'skipped' AND kind = 'container'
                AND {_IS_CURRENT} AND instr(reason_codes, ?2)"""
    return int(db.conn.execute(query, (exhibit_id, ReasonCode.NOT_CARVED)).fetchone()[0])


def read_displayed_segments(db: Database) -> dict[tuple[int | None, str], tuple[Span, ...]]:
    """Return by (content id, concept) the segments that the review page showed for a decision."""
    rows = db.conn.execute(
        f"""SELECT content_id, concept, {DISPLAYED_SEGMENTS} FROM current_decisions
            WHERE subject = 'outcome'"""
    )
    return {(content_id, name): load_spans(text) for content_id, name, text in rows if text}


def find_early_confirmations(db: Database) -> set[tuple[int, str]]:
    """Return (content id, concept) of confirmations that may predate the current segments.

    A result has no time of its own, so it counts as written when its run ended.
    """
    rows = db.conn.execute(
        """WITH ends AS MATERIALIZED (
               SELECT id, json_extract(details, '$.run') AS run FROM audit WHERE action = ?)
           SELECT content_id, decision.concept FROM current_decisions AS decision
           CROSS JOIN results USING (content_id) CROSS JOIN models ON models.id = model_id
           CROSS JOIN runs ON runs.id = results.run_id
           WHERE subject = 'outcome' AND value = 'confirmed' AND models.concept = decision.concept
               AND score >= threshold AND (decision.time < runs.finished
                   AND source IS NOT NULL OR NOT EXISTS (
                   SELECT 1 FROM ends WHERE run >= runs.id AND ends.id < audit_id))""",
        (audit.SCAN_ENDED,),
    )
    return set(rows)
