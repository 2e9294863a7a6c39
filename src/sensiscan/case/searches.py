"""Stores which files have been searched for embedded media, and how far a remainder is carved."""

from typing import NamedTuple

import numpy as np
from sqlite_utils import Database

from sensiscan.case.records import FileState, decode_reason, encode_reason
from sensiscan.case.writer import CaseWriter, StoredFile
from sensiscan.evidence.container_types import Remainder, RemainderOrigin
from sensiscan.reasons import Reason, ReasonCode
from sensiscan.types import Status

_OFFSET_TYPE = "<u8"


class EncodedRemainder(NamedTuple):
    """A `Remainder` as the case stores it, which is cheap to send to a worker."""

    origin: RemainderOrigin
    extents: bytes
    listed_extents: bytes

    def decode(self) -> Remainder:
        extents = np.frombuffer(self.extents, _OFFSET_TYPE).reshape(-1, 2)
        listed_extents = np.frombuffer(self.listed_extents, _OFFSET_TYPE).reshape(-1, 3)
        return Remainder(self.origin, extents.tolist(), listed_extents.tolist())


class CarvingProgress(NamedTuple):
    carved_bytes: int = 0
    """Everything before this offset in the remainder's stream has been carved and stored."""
    carved_file_count: int = 0
    dense_range_count: int = 0
    open_items: str = "[]"
    """JSON: the items that extend past `carved_bytes`, and so can contain later hits."""


def add_remainder(db: Database, file_id: int, remainder: Remainder) -> None:
    """Keep the progress if the file already has an unfinished remainder."""
    blobs = (np.array(extents, _OFFSET_TYPE).tobytes() for extents in remainder[1:])
    db.conn.execute(
        "INSERT OR IGNORE INTO remainders VALUES (?, ?, ?, ?, 0, 0, 0, '[]')",
        (file_id, remainder.origin, *blobs),
    )


def has_remainder(db: Database, file_id: int) -> bool:
    query = "SELECT 1 FROM remainders WHERE file_id = ?"
    return db.conn.execute(query, (file_id,)).fetchone() is not None


def read_remainder(db: Database, file_id: int) -> tuple[EncodedRemainder, CarvingProgress] | None:
    row = db.conn.execute("SELECT * FROM remainders WHERE file_id = ?", (file_id,)).fetchone()
    if not row:
        return None
    _, origin, extents, listed_extents, *progress = row
    remainder = EncodedRemainder(RemainderOrigin(origin), extents, listed_extents)
    return remainder, CarvingProgress(*progress)


def set_carving_progress(db: Database, file_id: int, progress: CarvingProgress) -> None:
    db.conn.execute(
        """UPDATE remainders SET carved_bytes = ?, carved_file_count = ?, dense_range_count = ?,
           open_items = ? WHERE file_id = ?""",
        (*progress, file_id),
    )


def remove_remainder(db: Database, file_id: int) -> None:
    db.conn.execute("DELETE FROM remainders WHERE file_id = ?", (file_id,))


def set_searched(db: Database, file_id: int, is_searched: bool) -> None:
    db.conn.execute("UPDATE files SET searched = ? WHERE id = ?", (is_searched, file_id))


def add_unexamined_reason(writer: CaseWriter, file_id: int, reason: Reason) -> None:
    """Keep the file from being clean, now and in every later state. The first reason stays."""
    execute = writer.db.conn.execute
    row = execute(
        """SELECT status, retry, reason, reason_codes FROM files
           WHERE id = ? AND unexamined IS NULL""",
        (file_id,),
    ).fetchone()
    if not row:
        return
    status, retry, *stored = row
    state = FileState(Status(status), decode_reason(*stored), retry).add_unexamined(reason)
    execute(
        """UPDATE files SET unexamined = ?, unexamined_codes = ?, status = ?, reason = ?,
           reason_codes = ?, run_id = ? WHERE id = ?""",
        (
            *encode_reason(reason),
            state.status,
            *encode_reason(state.reason),
            writer.run_id,
            file_id,
        ),
    )


def get_last_file_id(db: Database) -> int:
    return int(db.conn.execute("SELECT coalesce(max(id), 0) FROM files").fetchone()[0])


def read_provenance(db: Database, file_id: int) -> tuple[bool, Reason | None]:
    """Return whether the file is deleted and its caveat, which the files inside it inherit."""
    query = "SELECT deleted, caveat, caveat_codes FROM files WHERE id = ?"
    is_deleted, *caveat = db.conn.execute(query, (file_id,)).fetchone()
    return bool(is_deleted), decode_reason(*caveat)


def retire_members(
    writer: CaseWriter, container: StoredFile, listed_ids: set[int], last_stored_id: int
) -> None:
    """Replace the earlier rows that a new listing omits, because other rows now stand for them.

    These share their path or key with a new row, or are format 1's rows for unpartitioned space.
    """
    execute = writer.db.conn.execute
    rows = execute(
        """SELECT id FROM files AS old WHERE container_id = ?1 AND id <= ?2
           AND replaced_run_id IS NULL AND (reason_codes = ?3 OR locator IN (
               SELECT locator FROM files WHERE id > ?2 AND container_id = ?1) OR EXISTS (
               SELECT 1 FROM files INDEXED BY files_by_path
               WHERE path = old.path AND id > ?2 AND container_id = ?1))""",
        (container.id, last_stored_id, ReasonCode.UNPARTITIONED_SPACE),
    ).fetchall()
    for (file_id,) in rows:
        if file_id not in listed_ids:
            execute("UPDATE files SET replaced_run_id = ? WHERE id = ?", (writer.run_id, file_id))
