"""The export formats, by name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sensiscan.errors import UsageError
from sensiscan.exports import csv_tables, hash_lists, jsonl, vics
from sensiscan.exports.clips import prepare_clips
from sensiscan.exports.copies import prepare_copies
from sensiscan.exports.html.report import prepare_report
from sensiscan.exports.options import ExportOptions, ExportResult, WriteExport
from sensiscan.exports.perceptual_lists import export_perceptual_list
from sensiscan.exports.selection import FileSelection


class ExportFormat(NamedTuple):
    prepare: Callable[[FileSelection, ExportOptions], WriteExport]
    suffixes: tuple[str, ...] = ()
    reads_evidence: bool = False
    """If so, the case is closed after `prepare`: an open case would block examiners' decisions."""
    is_directory: bool = False


def _define_format(
    write: Callable[[FileSelection, ExportOptions, Path], ExportResult], *suffixes: str
) -> ExportFormat:
    """Define a format that needs no preparation, and reads the case while it writes."""
    return ExportFormat(lambda selection, options: partial(write, selection, options), suffixes)


def _define_hash_list(write_list: hash_lists.WriteHashList, *suffixes: str) -> ExportFormat:
    return _define_format(partial(hash_lists.export_hash_list, write_list), *suffixes)


EXPORT_FORMATS = {
    "html": ExportFormat(prepare_report, (".html", ".htm"), reads_evidence=True),
    "csv": _define_format(csv_tables.export_files, ".csv"),
    "segments": _define_format(csv_tables.export_segments),
    "jsonl": _define_format(jsonl.export_jsonl, ".jsonl", ".ndjson"),
    "vics": _define_hash_list(vics.write_case, ".json"),
    "vics-set": _define_hash_list(vics.write_hash_set),
    "hashes": _define_hash_list(hash_lists.write_sha256_list, ".txt"),
    "md5sum": _define_hash_list(partial(hash_lists.write_checksums, "md5"), ".md5"),
    "sha1sum": _define_hash_list(partial(hash_lists.write_checksums, "sha1"), ".sha1"),
    "sha256sum": _define_hash_list(partial(hash_lists.write_checksums, "sha256"), ".sha256"),
    "hashdeep": _define_hash_list(hash_lists.write_hashdeep, ".hashdeep"),
    "iped": _define_hash_list(hash_lists.write_iped),
    "pdq": _define_format(partial(export_perceptual_list, videos=False), ".pdq"),
    "vpdq": _define_format(partial(export_perceptual_list, videos=True), ".vpdq"),
    "copies": ExportFormat(prepare_copies, reads_evidence=True, is_directory=True),
    "clips": ExportFormat(prepare_clips, reads_evidence=True, is_directory=True),
}


def resolve_format_name(output: Path, requested_name: str | None) -> str:
    """Return the format that `requested_name` names, or else the one for the output's suffix."""
    for name, export_format in EXPORT_FORMATS.items():
        has_suffix = output.suffix.lower() in export_format.suffixes
        if requested_name.lower() == name if requested_name else has_suffix:
            return name
    problem = f"the name {output} does not determine a format"
    if requested_name:
        problem = f"there is no format {requested_name}"
    raise UsageError(f"{problem}: give --format with one of {', '.join(EXPORT_FORMATS)}")
