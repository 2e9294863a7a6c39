"""The times, location and recording data of a file, as the tabular exports name them."""

from sensiscan.case.records import FileRecord
from sensiscan.exports.recording_tags import find_position, find_recording_time
from sensiscan.time_zones import format_file_time

FIELD_NAMES = (
    *("created", "accessed", "time_zone", "inode", "first_sector", "original_path", "recycled"),
    *("recorded", "latitude", "longitude"),
)


def list_field_values(file: FileRecord) -> tuple[str | float | None, ...]:
    """Return the values of `FIELD_NAMES`."""
    metadata = file.metadata
    tags = file.facts.tags if file.facts else {}
    has_times = file.modified is not None or metadata.created is not None
    return (
        *(file.format_time(metadata.created), file.format_time(metadata.accessed)),
        (metadata.time_zone or "UTC") if has_times else None,
        *(metadata.inode, metadata.first_sector, metadata.original_path),
        format_file_time(metadata.recycled),
        *((find_recording_time(tags), *find_position(tags)) if tags else (None, None, None)),
    )
