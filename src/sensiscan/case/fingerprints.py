"""Stores and reads the perceptual fingerprints of a case."""

from collections.abc import Iterator

from sqlite_utils import Database

from sensiscan.case.records import HashListMatch
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.types import Fingerprint, Status

_BATCH_BYTES = 4 << 20


def store_fingerprint(
    db: Database, content_id: int, status: Status, fingerprint: Fingerprint, run_id: int
) -> None:
    """Store it, unless it would replace one with as many frames, or that of a full pass."""
    is_triaged = status is Status.TRIAGED
    query = """SELECT 1 FROM fingerprints WHERE content_id = ?
               AND (triaged < ?2 OR (triaged = ?2 AND length(frames) >= ?3))"""
    if db.conn.execute(query, (content_id, is_triaged, len(fingerprint.frames))).fetchone():
        return
    db.conn.execute(
        "INSERT OR REPLACE INTO fingerprints VALUES (?, ?, 0, ?, ?, ?, ?, ?, ?)",
        (
            *(content_id, run_id, is_triaged, fingerprint.pixel_count),
            *(fingerprint.content_fraction, fingerprint.moving_seconds),
            *(fingerprint.keys, fingerprint.frames),
        ),
    )


def has_fingerprint(db: Database, content_id: int, triage: bool = False) -> bool:
    """One from the triage pass counts only with `triage`."""
    query = "SELECT 1 FROM fingerprints WHERE content_id = ? AND (? OR NOT triaged)"
    return db.conn.execute(query, (content_id, triage)).fetchone() is not None


def read_frames(db: Database, content_id: int | None) -> tuple[bytes, bool] | None:
    """Return the frame records, and whether they are a video's."""
    query = "SELECT frames, moving_seconds IS NOT NULL FROM fingerprints WHERE content_id = ?"
    row = db.conn.execute(query, (content_id,)).fetchone()
    return row and (row[0], bool(row[1]))


def is_linked(db: Database, content_id: int | None) -> bool:
    query = "SELECT 1 FROM fingerprints WHERE content_id = ? AND linked"
    return db.conn.execute(query, (content_id,)).fetchone() is not None


def iter_frame_batches(db: Database) -> Iterator[list[tuple[int, bytes, bool]]]:
    """Yield lists of (content id, frame records, whether they are a video's)."""
    batch, byte_count = [], 0
    query = "SELECT content_id, frames, moving_seconds IS NOT NULL FROM fingerprints"
    for row in db.conn.execute(query):
        batch.append(row)
        if (byte_count := byte_count + len(row[1])) >= _BATCH_BYTES:
            yield batch
            batch, byte_count = [], 0
    if batch:
        yield batch


def add_match(db: Database, content_id: int, match: HashListMatch, run_id: int) -> list[str]:
    """Record a perceptual match. If it is new, return the paths of the content's files."""
    role, name, category, distance, time = match
    cursor = db.conn.execute(
        "INSERT OR IGNORE INTO matches VALUES (?, ?, ?, ?, ?, ?, ?)",
        (content_id, role, escape_invalid_utf8(name), category, run_id, distance, time),
    )
    query = "SELECT path FROM files WHERE content_id = ? AND replaced_run_id IS NULL"
    return [path for (path,) in db.conn.execute(query, (content_id,))] if cursor.rowcount else []


def iter_keys(db: Database, *, videos: bool) -> Iterator[tuple[int, bool, bytes]]:
    """Yield (content id, whether its copies were searched for, keys) of videos or of pictures."""
    query = """SELECT content_id, linked, keys FROM fingerprints
               WHERE (moving_seconds IS NOT NULL) = ? AND length(keys)"""
    return db.conn.execute(query, (videos,))
