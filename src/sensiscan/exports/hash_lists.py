"""Exports hash lists for other tools."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from sensiscan.case.records import FileRecord, Outcome
from sensiscan.exports.csv_tables import escape_cell
from sensiscan.exports.options import ExportOptions, ExportResult
from sensiscan.exports.selection import FileSelection
from sensiscan.formatting import escape_unprintable, pluralize
from sensiscan.types import Verdict

_CHECKSUM_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r"})
_IPED_COLUMNS = ("MD5", "SHA1", "SHA256", "set", "status", "category", "decision", "examiner")

CaseDetails = Mapping[str, str]
WriteHashList = Callable[[CaseDetails, Iterable[FileRecord], TextIO], int]
"""Writes the files in one format, and returns the record count."""


def export_hash_list(
    write_list: WriteHashList, selection: FileSelection, options: ExportOptions, path: Path
) -> ExportResult:
    rejected_hashes, unflagged_hashes = set(), set()

    def iter_listed_files() -> Iterator[FileRecord]:
        for file in selection.iter_files(replace(selection.which, hashed_only=True)):
            if file.size != 0:  # the hash of an empty file would match every other empty file
                if file.outcome is Outcome.REJECTED:
                    rejected_hashes.add(file.sha256)
                elif file.outcome is not Outcome.CONFIRMED and file.verdict is not Verdict.FLAGGED:
                    unflagged_hashes.add(file.sha256)
                yield file

    with path.open("x", encoding="utf-8", errors="surrogateescape", newline="") as stream:
        record_count = write_list(selection.case.details(), iter_listed_files(), stream)
    result = ExportResult(record_count, "record")
    if rejected_hashes and selection.which.outcome is None:
        result.warnings.append(
            f"The list has {pluralize(len(rejected_hashes), 'file')} that an examiner rejected; "
            "--decision confirmed gives only the confirmed ones."
        )
    if unflagged_hashes:
        result.warnings.append(
            f"The list includes {pluralize(len(unflagged_hashes), 'unflagged file')}, which would "
            "raise false alerts; --verdict flagged or --decision confirmed excludes such files."
        )
    return result


def write_sha256_list(details: CaseDetails, files: Iterable[FileRecord], stream: TextIO) -> int:
    lines = dict.fromkeys(f"{file.sha256}\n" for file in files)
    stream.writelines(lines)
    return len(lines)


def write_checksums(
    algorithm: str, details: CaseDetails, files: Iterable[FileRecord], stream: TextIO
) -> int:
    """Write the format of md5sum, sha1sum and sha256sum, with the exact bytes of each path."""
    line_count = 0
    for file in files:
        path = file.path if file.locator.members else file.locator.host
        escaped_path = path.translate(_CHECKSUM_ESCAPES)
        prefix = "" if escaped_path == path else "\\"
        stream.write(f"{prefix}{getattr(file, algorithm)}  {escaped_path}\n")
        line_count += 1
    return line_count


def write_hashdeep(details: CaseDetails, files: Iterable[FileRecord], stream: TextIO) -> int:
    stream.write("%%%% HASHDEEP-1.0\n%%%% size,md5,sha256,filename\n")
    lines = [f"{f.size or 0},{f.md5},{f.sha256},{escape_unprintable(f.path)}\n" for f in files]
    stream.writelines(lines)
    return len(lines)


def write_iped(details: CaseDetails, files: Iterable[FileRecord], stream: TextIO) -> int:
    """Write IPED's CSV. Only a confirmed file has the status `alert`, and none has `known`."""
    set_name = f"case {details.get('case_number', details['id'])}"
    rows = {file.sha256: _build_iped_row(set_name, file) for file in files}
    csv.writer(stream).writerows([_IPED_COLUMNS, *rows.values()])
    return len(rows)


def _build_iped_row(set_name: str, file: FileRecord) -> tuple[object, ...]:
    review = file.review
    signed_items = filter(None, [*review.decisions.values(), review.category])
    return (
        *(file.md5, file.sha1, file.sha256, _escape_iped_value(set_name)),
        "alert" if file.outcome is Outcome.CONFIRMED else None,
        review.category and review.category.value,
        "|".join(_escape_iped_value(f"{c} {d.outcome}") for c, d in review.decisions.items()),
        "|".join(dict.fromkeys(_escape_iped_value(item.examiner) for item in signed_items)),
    )


def _escape_iped_value(text: str) -> str:
    """IPED splits values at "|"."""
    return escape_cell(text.replace("|", "/"))
