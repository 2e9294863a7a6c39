"""Captions and values that describe a file's times, location and acquisition to a person."""

from collections.abc import Iterator

from sensiscan.case.records import FileRecord
from sensiscan.evidence.file_metadata import LOCAL_ZONE, UNKNOWN_ZONE
from sensiscan.time_zones import format_file_time

_ZONE_NOTES: dict[str | None, str] = {LOCAL_ZONE: " (local time)", UNKNOWN_ZONE: " (zone unknown)"}
_ACQUISITION_CAPTIONS = {
    "acquiry_date": "Acquired",
    "acquiry_operating_system": "Acquired on",
    "acquiry_software": "Acquired with",
    "acquiry_software_version": "Software version",
    "examiner_name": "Acquired by",
    "size": "Disk size in bytes",
}


def describe_times(file: FileRecord) -> Iterator[tuple[str, str]]:
    metadata = file.metadata
    times = {"Modified": file.modified, "Created": metadata.created, "Accessed": metadata.accessed}
    for caption, timestamp in times.items():
        if text := file.format_time(timestamp):
            yield caption, text + _ZONE_NOTES.get(metadata.time_zone, "")
    if recycled := format_file_time(metadata.recycled):
        yield "Recycled", recycled
    if metadata.original_path:
        yield "Original path", metadata.original_path


def describe_metadata(file: FileRecord) -> Iterator[tuple[str, str]]:
    yield from describe_times(file)
    numbers = {
        "Inode or MFT entry": file.metadata.inode,
        "First sector": file.metadata.first_sector,
    }
    yield from ((caption, str(number)) for caption, number in numbers.items() if number is not None)
    yield from describe_acquisition(file)


def describe_acquisition(file: FileRecord) -> Iterator[tuple[str, str]]:
    if acquisition := file.metadata.acquisition:
        for name, value in acquisition.details.items():
            yield _ACQUISITION_CAPTIONS.get(name, name.replace("_", " ").capitalize()), value
        for name, value in acquisition.hashes.items():
            yield f"Acquisition {name.upper()}", value
