"""Tells a scan what the case already holds of a picture."""

from sqlite_utils import Database

from sensiscan.case.records import decode_reason_codes
from sensiscan.reasons import Reason, ReasonCode
from sensiscan.types import Status

_FORMAT_1_MOTION_PHOTO = "a video inside a picture; the picture itself was not examined"


def is_analysed_picture(db: Database, content_id: int) -> bool:
    """An analysed video has a duration, and a picture has none."""
    query = "SELECT status IS NOT NULL AND duration IS NULL FROM contents WHERE id = ?"
    return bool(db.conn.execute(query, (content_id,)).fetchone()[0])


def has_waiting_pictures(db: Database) -> bool:
    """Return whether a scan with pictures would examine one that is not examined yet."""
    query = """SELECT 1 FROM files WHERE status IN ('not_video', 'skipped') AND kind = 'picture'
               AND replaced_run_id IS NULL AND coalesce(reason_codes, '') NOT IN (?, ?)"""
    refusals = ReasonCode.ICON, ReasonCode.LIMIT_EXCEEDED
    return db.conn.execute(query, refusals).fetchone() is not None


def replace_motion_photo_reason(db: Database, content_id: int, reason: Reason) -> None:
    """Replace format 1's statement that the picture was not examined."""
    for table, column in ("contents", "id"), ("files", "content_id"):
        query = f"UPDATE {table} SET reason = replace(reason, ?, ?) WHERE {column} = ?"
        db.conn.execute(query, (_FORMAT_1_MOTION_PHOTO, reason.message, content_id))


def was_rejected_by_decoder(db: Database, file_id: int) -> bool:
    """Return whether the picture is an icon, undecodable, or over the pixel limit."""
    query = "SELECT status, reason_codes FROM files WHERE id = ?"
    status, stored_codes = db.conn.execute(query, (file_id,)).fetchone()
    codes = decode_reason_codes(stored_codes or "")
    is_refused = status == Status.SKIPPED and ReasonCode.LIMIT_EXCEEDED in codes
    is_refused &= ReasonCode.PENDING not in codes
    return is_refused or ReasonCode.ICON in codes or ReasonCode.UNDECODABLE_PICTURE in codes
