"""Copies files from the evidence into a new directory, and verifies each copy's hash."""

import errno
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sensiscan.atomic_write import flush_to_disk
from sensiscan.case.categories import read_category_names
from sensiscan.case.records import FileRecord, Outcome
from sensiscan.errors import SensiscanError, UsageError
from sensiscan.exports import csv_tables, vics
from sensiscan.exports.options import ExportOptions, ExportResult, WriteExport
from sensiscan.exports.originals import (
    OriginalFile,
    OriginalResolver,
    OriginalUnavailableError,
    compute_sha256,
    open_original,
)
from sensiscan.exports.selection import FileSelection, group_by_content
from sensiscan.exports.worker_tasks import run_original_tasks
from sensiscan.formatting import pluralize
from sensiscan.workers.heartbeat import send_heartbeat

MANIFEST_NAME = "manifest.csv"

_BLOCK_BYTES = 1 << 20
_BLOCKS_PER_FSYNC = 64
_MAX_NAME_BYTES = 120
_MAX_LISTED_FAILURES = 5
_NOT_HASHED_MESSAGE = "the scan did not hash it, so a copy could not be verified"


def prepare_copies(selection: FileSelection, options: ExportOptions) -> WriteExport:
    files = [
        file
        for file in selection.iter_reported_files()
        if selection.is_explicit or file.outcome is not Outcome.REJECTED
    ]
    if not files:
        raise UsageError("no file matches, so there is nothing to copy")
    resolver = OriginalResolver(selection.case, options.moved, selection.which.label)
    distinct = [
        (resolver.resolve(file), file) for file, *_ in group_by_content(files) if file.sha256
    ]
    details, concepts = selection.case.details(), selection.concepts
    category_names = read_category_names(selection.case.db)

    def write_copies(directory: Path) -> ExportResult:
        directory.mkdir(mode=0o700)
        # Both by SHA-256, which is None for a file that was not hashed.
        names = {f.sha256: build_copy_name(n, f) for n, (_, f) in enumerate(distinct, 1)}
        errors: dict[str | None, str] = {None: _NOT_HASHED_MESSAGE}
        tasks = [(original, (directory / names[f.sha256], f.modified)) for original, f in distinct]
        results = run_original_tasks(copy_original, tasks, options.limits, options.on_progress)
        for (_, file), result in zip(distinct, results, strict=True):
            if isinstance(result, OriginalUnavailableError):
                errors[file.sha256] = str(result)
                (directory / names.pop(file.sha256)).unlink(missing_ok=True)
        failures = [f"{f.path}: {errors[f.sha256]}" for f in files if f.sha256 in errors]
        if not names:
            raise SensiscanError(f"no file could be copied; {failures[0]}")
        header = [*csv_tables.list_file_columns(concepts), "copy", "not_copied_because"]
        rows = (
            [
                *csv_tables.build_file_row(file, concepts, category_names),
                names.get(file.sha256),
                csv_tables.escape_cell(errors.get(file.sha256)),
            ]
            for file in files
        )
        csv_tables.write_csv_file(directory / MANIFEST_NAME, options.separator, header, rows)
        with (directory / "vics.json").open("x", encoding="utf-8") as stream:
            vics.write_case(details, (f for f in files if f.sha256 in names), stream, names)
        checksums = "".join(f"{sha256}  {name}\n" for sha256, name in names.items())
        (directory / "SHA256SUMS").write_text(checksums, "utf-8")
        for name in (MANIFEST_NAME, "vics.json", "SHA256SUMS"):
            flush_to_disk(directory / name)
        warnings = build_failure_warnings("Not copied", failures)
        return ExportResult(len(names), "file", warnings, complete=not failures)

    return write_copies


def copy_original(original: OriginalFile, target: tuple[Path, float | None]) -> None:
    """In a worker, copy to `target` (path, mtime) and verify the copy, bypassing the page cache."""
    path, modified = target
    with (
        report_full_disk("copies"),
        open_original(original, send_heartbeat) as source,
        path.open("w+b") as copy,
    ):
        for block_number, block in enumerate(iter(lambda: source.read(_BLOCK_BYTES), b""), 1):
            copy.write(block)
            send_heartbeat()
            # One long fsync to a slow disk would look like a stalled worker.
            if block_number % _BLOCKS_PER_FSYNC == 0:
                os.fsync(copy.fileno())
        copy.flush()
        os.fsync(copy.fileno())
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(copy.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        copy.seek(0)
        if compute_sha256(copy, send_heartbeat) != original.sha256:
            raise OriginalUnavailableError("the copy did not match the hash")
    # Not every file system stores modes and times, and a corrupt one gives out-of-range times.
    with suppress(OSError, OverflowError):
        path.chmod(0o400)
        if modified is not None:
            os.utime(path, (modified, modified))


@contextmanager
def report_full_disk(output_name: str) -> Iterator[None]:
    """Raise a full disk as `SensiscanError`, which fails the export and not only one file."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise SensiscanError(
                f"the {output_name} cannot be written: {error.strerror}"
            ) from error
        raise


def build_copy_name(number: int, file: FileRecord) -> str:
    """Return a unique name that is valid on any file system, and keeps the suffix."""
    name = re.sub(r"[^\w.-]", "_", file.path.rpartition("/")[2])
    return f"{number:04}_{name.encode()[-_MAX_NAME_BYTES:].decode(errors='ignore')}".rstrip(".")


def build_failure_warnings(prefix: str, failures: Sequence[str]) -> list[str]:
    warnings = [f"{prefix}: {failure}." for failure in failures[:_MAX_LISTED_FAILURES]]
    if omitted := failures[_MAX_LISTED_FAILURES:]:
        others = pluralize(len(omitted), "other file")
        warnings.append(f"{prefix}: {others}; {MANIFEST_NAME} gives the reasons.")
    return warnings
