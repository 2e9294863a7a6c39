"""Reads the columns that the review page filters by, for all of a case's media at once."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sensiscan.case.reader import Case
from sensiscan.case.records import Outcome, Span


class GalleryRow(NamedTuple):
    file_id: int
    content_id: int
    """0 if the file has no hash."""
    exhibit_id: int
    group_id: int
    """0 if the file is in no group of similar files."""
    is_original: bool
    is_deleted: bool
    is_carved: bool
    status: str
    kind: str
    path: str


def read_gallery_columns(case: Case) -> dict[str, Sequence[Any]]:
    """Return the columns of `GalleryRow` by name, sorted by path."""
    rows = case.db.conn.execute(
        """SELECT id, coalesce(content_id, 0), exhibit_id, coalesce(group_id, 0),
               coalesce(content_id = original_id, 0), deleted, carved_offset IS NOT NULL,
               status, kind, path
           FROM files LEFT JOIN similar_groups USING (content_id)
           WHERE replaced_run_id IS NULL AND kind != 'special' AND (
               status != 'not_video' AND NOT (kind = 'other' AND status IN ('skipped', 'known'))
               OR kind = 'picture' AND reason_codes IS NOT 'icon'
               OR content_id IN (SELECT content_id FROM matches WHERE role != 'known'))
           ORDER BY path, id"""
    ).fetchall()
    columns = list(zip(*rows, strict=True)) or [()] * len(GalleryRow._fields)
    return dict(zip(GalleryRow._fields, columns, strict=True))


def read_results_signature(case: Case) -> tuple[object, ...]:
    """Return a value that changes when a scan stores results, but not with a decision."""
    query = """SELECT * FROM (SELECT max(id) FROM files), (SELECT max(id) FROM contents),
               (SELECT count(*), count(finished) FROM runs),
               (SELECT count(*), total(score), total(status = 'complete') FROM results)"""
    return tuple(case.db.conn.execute(query).fetchone())


def read_last_decision_id(case: Case) -> int:
    query = "SELECT coalesce(max(audit_id), 0) FROM decisions"
    return int(case.db.conn.execute(query).fetchone()[0])


def iter_outcomes_since(case: Case, audit_id: int) -> Iterator[tuple[int, str, Outcome]]:
    """Yield (content id, concept, outcome in force) for each that changed after `audit_id`."""
    for content_id, concept, value in case.db.conn.execute(
        """SELECT content_id, concept, (
               SELECT value FROM current_decisions
               WHERE (content_id, subject, concept) = (new.content_id, 'outcome', new.concept))
           FROM decisions AS new WHERE audit_id > ? AND subject = 'outcome'""",
        (audit_id,),
    ):
        yield content_id, concept, Outcome(value or Outcome.UNDECIDED)


def list_conflicting_contents(case: Case) -> list[int]:
    query = "SELECT DISTINCT content_id FROM conflicting_decisions"
    return [content_id for (content_id,) in case.db.conn.execute(query)]


def read_last_confirmed_spans(
    case: Case, content_ids: Sequence[int], ignored_batch_ids: Collection[int]
) -> dict[tuple[int, str], list[Span]]:
    """Return the spans of the latest confirmation by (content id, concept), even if replaced."""
    rows = case.db.conn.execute(
        """SELECT content_id, concept, spans, batch_id FROM decisions
           WHERE content_id IN (SELECT value FROM json_each(?)) AND subject = 'outcome'
           AND value = 'confirmed' ORDER BY audit_id""",
        (json.dumps(content_ids),),
    )
    return {
        (content_id, concept): [Span(*span) for span in json.loads(spans)]
        for content_id, concept, spans, batch_id in rows
        if batch_id not in ignored_batch_ids
    }
