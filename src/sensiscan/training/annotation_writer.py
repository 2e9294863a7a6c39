"""Replaces one video's spans in annotations.csv and preserves the rest of the file."""

import codecs
import csv
import io
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Final

from sensiscan.atomic_write import write_atomically
from sensiscan.errors import DatasetError
from sensiscan.tables.reader import Table, TableRow
from sensiscan.tables.records import TableHeader
from sensiscan.training.annotations import (
    TimeSpan,
    VideoIndex,
    detect_decimal_marks,
    iter_span_rows,
    read_span_table,
    read_spans,
)
from sensiscan.training.labels import get_label

_EMPTY_TABLE = Table(
    ["file,start,end\n"],
    "utf-8",
    TableHeader(["file", "start", "end"], ",", 1),
    {"file": 0, "start": 1, "end": 2},
    [],
)
# A spreadsheet would evaluate such a cell, or the reader would skip it as a comment or strip it.
_UNSAFE_PREFIX = re.compile(r"[=+\-@#\s]")
# Unquoted, this would start a formula in a spreadsheet that splits at a different separator.
_EMBEDDED_FORMULA = re.compile(r"[,;\t]\s*[=+\-@]")

_Annotations = Mapping[PurePath, list[TimeSpan] | None]


def write_spans(
    path: Path,
    index: VideoIndex,
    video: PurePath,
    spans: list[TimeSpan] | None,
    concept: str | None = None,
) -> None:
    """Write sorted, disjoint `spans`. An empty list marks `video` negative; None removes it."""
    path, exists = path.resolve(), path.exists()
    table = read_span_table(path) if exists else _EMPTY_TABLE
    if not table.encoding:
        raise DatasetError(f"{path.name} is a workbook, which is never edited; save it as CSV")
    editor = _SpanEditor(table, index, video, concept)
    text = editor.replace_spans(spans)
    expected: _Annotations = {
        **(read_spans(path, index, concept) if exists else {}),
        video: (spans or []) if editor.has_other_labels else spans,
    }
    # Keeping the encoding preserves the user's bytes. Excel needs a BOM to read UTF-8.
    has_utf8_bom = exists and path.read_bytes().startswith(codecs.BOM_UTF8)
    is_plain_ascii = table.encoding == "utf-8" and text.isascii() and not has_utf8_bom
    if table.encoding.startswith("utf") and not is_plain_ascii:
        text = f"\ufeff{text}"
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode(table.encoding, "replace"))
        if not _has_annotations(temporary_path, index, concept, expected):
            raise DatasetError(
                f"{path.name} would not read back with the expected spans; save it as UTF-8 "
                "with times as mm:ss.ms, or remove special characters from the video's name"
            )
        if exists:
            shutil.copymode(path, temporary_path)
            if not (backup_path := path.with_name(f".{path.name}.original")).exists():
                shutil.copy2(path, backup_path)


def read_table_bytes(path: Path) -> bytes:
    """Return no bytes for a table that does not exist."""
    return path.read_bytes() if path.exists() else b""


def restore_table_bytes(path: Path, content: bytes) -> None:
    """Write back what `read_table_bytes` returned."""
    if not content:
        path.resolve().unlink()
        return
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
        shutil.copymode(path, temporary_path)


def _has_annotations(
    path: Path, index: VideoIndex, concept: str | None, expected: _Annotations
) -> bool:
    try:
        return _round_annotations(read_spans(path, index, concept)) == _round_annotations(expected)
    except DatasetError:
        return False


def _round_annotations(annotations: _Annotations) -> _Annotations:
    items = annotations.items()
    return {video: list(map(_round_span, spans)) for video, spans in items if spans is not None}


def _round_span(span: TimeSpan) -> TimeSpan:
    return round(span[0], 6), round(span[1], 6)


class _SpanEditor:
    """Rewrites the rows of one video in the text of a table."""

    def __init__(
        self, table: Table, index: VideoIndex, video: PurePath, concept: str | None
    ) -> None:
        self._table = table
        self._lines = table.lines
        self._newline = re.sub(r"[^\r\n]", "", self._lines[0]) or "\n"
        all_rows = iter_span_rows(table, index, concept)
        rows = [(row, span) for row, row_video, span in all_rows if row_video == video]
        # The rows of other labels are never edited.
        self._rows = [(row, span) for row, span in rows if span or not get_label(row)]
        self.has_other_labels = len(self._rows) < len(rows)
        self._decimal_mark = "." if "." in detect_decimal_marks(table) else ","
        name = video.as_posix()
        name_cell = f"./{name}" if _UNSAFE_PREFIX.match(name) else name
        self._new_row_cells = [*[""] * table.column_indices["file"], name_cell]

    def replace_spans(self, spans: list[TimeSpan] | None) -> str:
        """Return the table's new text, reusing each existing row that overlaps a new span."""
        old_rows = [(row, _round_span(span)) for row, span in self._rows if span]
        old_rows.sort(key=lambda pair: pair[1])
        replacements: dict[range, str] = {}
        new_rows = []
        for span in spans or ():
            overlapping = [(row, old) for row, old in old_rows if _has_overlap(old, span)]
            for row, old_span, new_span in _fit_rows(overlapping, span):
                text = self._get_text(row)
                if new_span != old_span:
                    text = self._format_span_row(self._parse_cells(row), new_span)
                # A row that overlaps two spans becomes two rows.
                replacements[row.line_range] = replacements.get(row.line_range, "") + text
            if not overlapping:
                new_rows.append(self._format_span_row(self._new_row_cells, span))
        if spans == []:
            negative_rows = [row for row, old_span in self._rows if old_span is None]
            replacements = {row.line_range: self._get_text(row) for row in negative_rows}
            if not negative_rows and not self.has_other_labels:
                new_rows.append(self._format_span_row(self._new_row_cells, None))
        lines = [*self._lines[:-1], self._ensure_newline(self._lines[-1])]
        for row, _ in self._rows:
            line_range = row.line_range
            text = replacements.get(line_range) or self._format_removed_row(row)
            lines[line_range.start : line_range.stop] = [text, *[""] * (len(line_range) - 1)]
        return "".join(lines + new_rows)

    def _format_removed_row(self, row: TableRow) -> str:
        """Keep the row as a comment if the user wrote anything in its other columns."""
        span_columns = [self._table.column_indices[name] for name in ("file", "start", "end")]
        cells = self._parse_cells(row)
        if not any(cell.strip() for column, cell in enumerate(cells) if column not in span_columns):
            return ""
        return self._format_row([f"# removed: {self._get_text(row).rstrip()}"])

    def _format_span_row(self, cells: list[str], span: TimeSpan | None) -> str:
        cells = cells + [""] * (len(self._table.header.cells) - len(cells))
        for column, seconds in zip(("start", "end"), span or (), strict=False):
            cells[self._table.column_indices[column]] = self._format_seconds(seconds)
        return self._format_row(cells)

    def _format_seconds(self, seconds: float) -> str:
        text = f"{seconds:.6f}".rstrip("0").rstrip(".")
        # Exactly three decimals could be mistaken for a thousands group, so add a fourth.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", text).replace(".", self._decimal_mark)

    def _format_row(self, cells: list[str]) -> str:
        output = io.StringIO()
        has_formula = any(map(_EMBEDDED_FORMULA.search, cells))
        quoting: Final = csv.QUOTE_ALL if has_formula else csv.QUOTE_MINIMAL
        csv.writer(output, delimiter=self._table.header.separator, quoting=quoting).writerow(cells)
        return output.getvalue().removesuffix("\r\n") + self._newline

    def _parse_cells(self, row: TableRow) -> list[str]:
        separator = self._table.header.separator
        return next(csv.reader([self._get_text(row)], delimiter=separator, skipinitialspace=True))

    def _get_text(self, row: TableRow) -> str:
        lines = self._lines[row.line_range.start : row.line_range.stop]
        return self._ensure_newline("".join(lines))

    def _ensure_newline(self, text: str) -> str:
        return text if text.endswith(("\r", "\n")) else text + self._newline


def _has_overlap(first: TimeSpan, second: TimeSpan) -> bool:
    return first[0] < second[1] and second[0] < first[1]


def _fit_rows(
    rows: list[tuple[TableRow, TimeSpan]], span: TimeSpan
) -> Iterator[tuple[TableRow, TimeSpan, TimeSpan]]:
    """Yield each row with its old and new times, such that the new times together cover `span`."""
    span_start, span_end = span
    covered_end = span_start
    for index, (row, old_span) in enumerate(rows):
        start = max(old_span[0], span_start) if index else span_start
        end = min(old_span[1], span_end)
        next_start = rows[index + 1][1][0] if index + 1 < len(rows) else span_end
        if max(covered_end, end) < next_start:
            end = next_start
        covered_end = max(covered_end, end)
        yield row, old_span, (start, end)
