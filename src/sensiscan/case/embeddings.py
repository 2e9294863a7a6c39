"""Stores and reads the semantic network's embeddings, so that later queries need no decoding."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
from sqlite_utils import Database

from sensiscan.case.records import decode_reason
from sensiscan.types import Coverage, Embeddings, Status, VideoMetadata

_MAX_FRAMES_PER_ROW = 2048


def store_embeddings(
    db: Database, content_id: int, status: Status, tracks: Sequence[Embeddings]
) -> None:
    """Replace the content's embeddings, but never a full pass's with a triage pass's."""
    for weights in {track.weights for track in tracks}:
        previous = read_coverage(db, content_id, weights)
        if status is Status.TRIAGED and previous and previous.status is not Status.TRIAGED:
            continue
        key = content_id, weights
        db.conn.execute("DELETE FROM embeddings WHERE content_id = ? AND weights = ?", key)
        db.conn.executemany(
            "INSERT INTO embeddings VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (
                    *(*key, track.track, first, status, track.engine),
                    track.spans[first : first + _MAX_FRAMES_PER_ROW].astype("<f8").tobytes(),
                    track.vectors[first : first + _MAX_FRAMES_PER_ROW].astype("<f2").tobytes(),
                )
                for track in tracks
                if track.weights == weights
                # A track with no sampled frame gets an empty row, which marks it as unscored.
                for first in range(0, len(track.spans) or 1, _MAX_FRAMES_PER_ROW)
            ),
        )


def read_coverage(db: Database, content_id: int, weights: str) -> Coverage | None:
    """Return the coverage of the pass that computed the content's embeddings, if any did."""
    row = db.conn.execute(
        """SELECT e.status, duration, analysed_seconds, facts, reason, reason_codes
           FROM embeddings e JOIN contents ON id = content_id
           WHERE content_id = ? AND weights = ? LIMIT 1""",
        (content_id, weights),
    ).fetchone()
    if row is None:
        return None
    status, duration, analysed_seconds, metadata_json, *reason = row
    metadata = metadata_json and VideoMetadata(**json.loads(metadata_json))
    return Coverage(Status(status), decode_reason(*reason), duration, analysed_seconds, metadata)


def read_max_gap(db: Database, content_id: int, status: Status) -> float | None:
    """Return the gap between the embedded frames, if an earlier text model recorded it."""
    gap: float | None = db.conn.execute(
        """SELECT max(max_gap_seconds) FROM results JOIN models ON models.id = model_id
           WHERE content_id = ? AND status = ? AND json_extract(manifest, '$.kind') = 'text'""",
        (content_id, status),
    ).fetchone()[0]
    return gap


def read_content_embeddings(db: Database, content_id: int, weights: str) -> list[Embeddings]:
    """Return one item per stored row, in order. A long track has several rows."""
    rows = db.conn.execute(
        """SELECT track, engine, spans, vectors FROM embeddings
           WHERE content_id = ? AND weights = ? ORDER BY track, first""",
        (content_id, weights),
    )
    embeddings = []
    for track, engine, spans_blob, vectors_blob in rows:
        spans = np.frombuffer(spans_blob, "<f8").reshape(-1, 2)
        vectors = np.frombuffer(vectors_blob, "<f2").reshape(len(spans), -1 if len(spans) else 0)
        embeddings.append(Embeddings(weights, engine, track, spans, vectors))
    return embeddings


def iter_case_embeddings(db: Database, weights: str) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield (content id, spans, vectors) for each row that belongs to a current file."""
    return db.conn.execute(
        """SELECT content_id, spans, vectors FROM embeddings NOT INDEXED
           WHERE weights = ? AND content_id IN (SELECT content_id FROM files
               WHERE replaced_run_id IS NULL AND content_id IS NOT NULL)""",
        (weights,),
    )


def count_embedded_files(db: Database, weights: str) -> tuple[int, int, int]:
    """Count the files that may contain video and have complete, partial and no embeddings."""
    complete_count, embedded_count, file_count = db.conn.execute(
        """SELECT total(embedded AND status = 'complete'), count(embedded), count(*) FROM (
               SELECT status, (SELECT min(status = 'complete' AND length(spans)) FROM embeddings e
                               WHERE e.content_id = files.content_id AND weights = ?) AS embedded
               FROM files WHERE replaced_run_id IS NULL AND kind != 'special'
               AND status IN ('complete', 'triaged', 'partial', 'unreadable', 'skipped'))""",
        (weights,),
    ).fetchone()
    return int(complete_count), embedded_count - int(complete_count), file_count - embedded_count


def count_unanalysed_files(db: Database) -> tuple[int, int]:
    """Count the pictures, and the files on a known list, that no scan has analysed."""
    picture_count, known_count = db.conn.execute(
        """SELECT total(status = 'not_video' AND kind = 'picture'), total(status = 'known')
           FROM files WHERE replaced_run_id IS NULL"""
    ).fetchone()
    return int(picture_count), int(known_count)
