"""Stores and reads the `FileMetadata` columns of the `files` table."""

import json
from collections.abc import Sequence
from typing import Any

from sqlite_utils import Database

from sensiscan.case.schema import UNDER_PATH
from sensiscan.evidence.file_metadata import LOCAL_ZONE, UNKNOWN_ZONE, Acquisition, FileMetadata
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.time_zones import convert_to_utc

METADATA_COLUMNS = ", ".join(FileMetadata._fields)
METADATA_PLACEHOLDERS = ", ".join("?" * len(FileMetadata._fields))
# A zone that the evidence records is an offset, which starts with a sign.
_HAS_WALL_CLOCK = f"time_zone GLOB '[A-Za-z]*' AND time_zone != '{UNKNOWN_ZONE}'"
_MAX_SQLITE_INTEGER = 2**63 - 1


def encode_metadata(metadata: FileMetadata) -> Sequence[object]:
    *times_and_zone, inode, first_sector, original_path, recycled, acquisition, is_volume = metadata
    numbers = (n if n is None or n <= _MAX_SQLITE_INTEGER else None for n in (inode, first_sector))
    acquisition_json = acquisition and json.dumps(acquisition._asdict())
    return *times_and_zone, *numbers, original_path, recycled, acquisition_json, is_volume


def decode_metadata(
    modified: float | None, values: Sequence[Any]
) -> tuple[float | None, FileMetadata]:
    """Return `modified` and the metadata, with their times in UTC if the zone is known."""
    created, accessed, zone, *others, acquisition_json, is_volume = values
    if zone:
        modified, created, accessed = (
            convert_to_utc(time, zone) for time in (modified, created, accessed)
        )
    acquisition = None
    if acquisition_json:
        fields = json.loads(acquisition_json)
        acquisition = Acquisition(fields["details"], fields["hashes"], tuple(fields["members"]))
    return modified, FileMetadata._make(
        (created, accessed, zone, *others, acquisition, bool(is_volume))
    )


def update_metadata(
    db: Database, file_id: int, modified: float | None, metadata: FileMetadata
) -> None:
    """A zone that the examiner gave in an earlier scan is kept."""
    query = f"SELECT time_zone FROM files WHERE id = ? AND {_HAS_WALL_CLOCK}"
    if metadata.time_zone == LOCAL_ZONE and (row := db.conn.execute(query, (file_id,)).fetchone()):
        metadata = metadata._replace(time_zone=row[0])
    db.conn.execute(
        f"""UPDATE files SET (modified, {METADATA_COLUMNS}) = (?, {METADATA_PLACEHOLDERS})
            WHERE id = ?""",
        (modified, *encode_metadata(metadata), file_id),
    )


def set_acquisition(db: Database, file_id: int, acquisition: Acquisition) -> None:
    query = "UPDATE files SET acquisition = ? WHERE id = ?"
    db.conn.execute(query, (json.dumps(acquisition._asdict()), file_id))


def assign_time_zone(db: Database, exhibit_id: int, path: str, zone: str) -> None:
    """Set the zone of the wall-clock times under the stored path `path`."""
    db.conn.execute(
        f"""UPDATE files SET time_zone = :zone
            WHERE {_HAS_WALL_CLOCK} AND exhibit_id = :exhibit AND {UNDER_PATH}""",
        {"zone": zone, "exhibit": exhibit_id, "path": escape_invalid_utf8(path)},
    )
