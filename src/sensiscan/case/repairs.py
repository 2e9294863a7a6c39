"""Finds the files that other files can repair, and reads how a content was repaired."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sqlite_utils import Database

from sensiscan.case.records import decode_reason_codes
from sensiscan.reasons import ReasonCode
from sensiscan.types import DecodingHints, VideoMetadata

_IS_CURRENT = "replaced_run_id IS NULL AND absent_run_id IS NULL"


class HashedFile(NamedTuple):
    path: str
    id: int
    size: int
    sha256: str
    reason_codes: Sequence[ReasonCode]
    metadata: VideoMetadata | None
    """None unless a frame of it was decoded."""


def has_new_files(db: Database, run_id: int) -> bool:
    """Return whether a row changed since the last finished full scan of this run's paths."""
    query = """SELECT 1 FROM files WHERE kind IN ('video', 'other') AND run_id > (
                   SELECT coalesce(max(id), 0) FROM runs
                   WHERE outcome = 'finished' AND NOT json_extract(settings, '$.triage')
                   AND json_extract(settings, '$.paths') =
                       (SELECT json_extract(settings, '$.paths') FROM runs WHERE id = ?))"""
    return db.conn.execute(query, (run_id,)).fetchone() is not None


def list_unreadable_videos(db: Database, exhibit_id: int) -> list[HashedFile]:
    return _list_files(db, exhibit_id, "f.status = 'unreadable' AND kind = 'video'")


def list_decoded_videos(db: Database, exhibit_id: int) -> list[HashedFile]:
    """Also list the videos on a known list, which were not decoded but are intact."""
    return _list_files(db, exhibit_id, "kind = 'video' AND (facts NOT NULL OR f.status = 'known')")


def list_cache_spans(db: Database, exhibit_id: int) -> list[HashedFile]:
    return _list_files(db, exhibit_id, "path LIKE '%.exo' AND f.status != 'known'")


def _list_files(db: Database, exhibit_id: int, condition: str) -> list[HashedFile]:
    """Sorted by path."""
    rows = db.conn.execute(
        f"""SELECT path, f.id, size, sha256, f.reason_codes, facts
            FROM files f JOIN contents c ON c.id = content_id
            WHERE exhibit_id = ? AND {_IS_CURRENT} AND {condition} ORDER BY path, f.id""",
        (exhibit_id,),
    )
    return [
        HashedFile(
            path, id_, size, sha256, decode_reason_codes(codes or ""), _decode_metadata(facts)
        )
        for path, id_, size, sha256, codes, facts in rows
    ]


def _decode_metadata(facts: str | None) -> VideoMetadata | None:
    return VideoMetadata(**json.loads(facts)) if facts else None


def read_hints(db: Database, content_id: int) -> DecodingHints | None:
    (facts,) = db.conn.execute("SELECT facts FROM contents WHERE id = ?", (content_id,)).fetchone()
    metadata = _decode_metadata(facts)
    return metadata.hints if metadata else None


def find_file_id(db: Database, sha256: str, exhibit_id: int) -> int | None:
    """Return a current file with this hash, from `exhibit_id` if it has one."""
    query = f"""SELECT files.id FROM contents JOIN files ON content_id = contents.id
                WHERE sha256 = ? AND {_IS_CURRENT} ORDER BY exhibit_id != ?"""
    row = db.conn.execute(query, (sha256, exhibit_id)).fetchone()
    return row[0] if row else None
