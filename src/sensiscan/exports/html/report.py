"""Exports the HTML report, with thumbnails decoded from the evidence."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from sensiscan.case.records import FileKind
from sensiscan.exports.html.render import render_report
from sensiscan.exports.html.report_data import ReportEntry, collect_report_data
from sensiscan.exports.html.thumbnail_spans import select_thumbnail_pages, select_thumbnail_spans
from sensiscan.exports.html.thumbnails import ThumbnailRequest, create_thumbnails
from sensiscan.exports.options import ExportOptions, ExportResult, ImageMode, WriteExport
from sensiscan.exports.originals import OriginalResolver, OriginalUnavailableError
from sensiscan.exports.selection import FileSelection
from sensiscan.exports.worker_tasks import run_original_tasks
from sensiscan.formatting import escape_invalid_utf8, pluralize

_MAX_LISTED_ERRORS = 5
_UNMOUNTED_WARNING = "{} was not mounted when this report was made."
_OPTIONAL_PIXEL_BUDGET = 4e9
"""For decoding the optional thumbnails of all entries: about 10 s of one core."""


def prepare_report(selection: FileSelection, options: ExportOptions) -> WriteExport:
    report = collect_report_data(selection, options.limit)
    resolver = OriginalResolver(selection.case, options.moved, selection.which.label)
    media_entries = [
        entry
        for entry in report.entries
        if options.images is not ImageMode.NONE
        and entry.file.sha256
        and entry.file.kind in (FileKind.VIDEO, FileKind.PICTURE)
    ]
    tasks = [
        (resolver.resolve(entry.file), _build_request(entry, options.images, len(media_entries)))
        for entry in media_entries
    ]

    def write_report(path: Path) -> ExportResult:
        path.touch(0o600 if options.images is ImageMode.CLEAR else 0o666)
        results = run_original_tasks(create_thumbnails, tasks, options.limits, options.on_progress)
        for entry, result in zip(media_entries, results, strict=True):
            if isinstance(result, OriginalUnavailableError):
                entry.thumbnail_error = str(result)
            else:
                entry.thumbnails = result
        warnings = list(_iter_thumbnail_warnings(media_entries))
        missing_roots = [p for p in resolver.root_paths if warnings and not os.path.lexists(p)]
        page_warnings = [_UNMOUNTED_WARNING.format("Some evidence")] * bool(missing_roots)
        with path.open("w", encoding="utf-8") as stream:
            render_report(report, options, page_warnings + warnings, stream)
        names = (f"The evidence {escape_invalid_utf8(path)}" for path in missing_roots)
        warnings[:0] = map(_UNMOUNTED_WARNING.format, names)
        warnings[:0] = [f"The case was altered: {fault}." for fault in report.log_faults]
        if count := report.overflow_content_count:
            warnings.append(f"Not shown in full: {pluralize(count, 'file')}; --limit 0 shows all.")
        return ExportResult(len(report.entries), "file", warnings)

    return write_report


def _build_request(entry: ReportEntry, images: ImageMode, entry_count: int) -> ThumbnailRequest:
    timelines = [(model.info.concept, timeline) for model, timeline in entry.timelines]
    return ThumbnailRequest(
        spans=select_thumbnail_spans(entry.file, timelines),
        pixel_budget=_OPTIONAL_PIXEL_BUDGET / entry_count,
        track_count=entry.file.facts.tracks if entry.file.facts else 1,
        is_clear=images is ImageMode.CLEAR,
        pages=select_thumbnail_pages(entry.file, [timeline for _, timeline in timelines])
        if entry.file.kind is FileKind.PICTURE
        else (),
        name=entry.file.path,
    )


def _iter_thumbnail_warnings(entries: Sequence[ReportEntry]) -> Iterator[str]:
    errors = Counter(e.thumbnail_error for e in entries if e.thumbnail_error).most_common()
    for error, file_count in errors[:_MAX_LISTED_ERRORS]:
        yield f"No thumbnails of {pluralize(file_count, 'file')}: {error}."
    if other_count := sum(file_count for _, file_count in errors[_MAX_LISTED_ERRORS:]):
        yield f"No thumbnails of {pluralize(other_count, 'other file')}; each entry says why."
