"""Exports files and segments as CSV that a spreadsheet does not reinterpret."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from sensiscan.case.categories import read_category_names
from sensiscan.case.records import (
    PERCEPTUAL_ROLE,
    Decision,
    FileRecord,
    Outcome,
    Review,
    SignedValue,
    Span,
)
from sensiscan.exports.file_fields import FIELD_NAMES, list_field_values
from sensiscan.exports.options import ExportOptions, ExportResult
from sensiscan.exports.reviewed_spans import SpanClassifier, SpanState
from sensiscan.exports.selection import FileSelection
from sensiscan.formatting import escape_unprintable, format_span
from sensiscan.types import Segment

_MAX_SPREADSHEET_ROWS = 1_048_576
_MAX_CELL_CHARACTERS = 32_000  # Excel moves text beyond 32,767 characters into the next rows.
_FORMULA = r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]"
# A spreadsheet would run a formula, and would convert 007, 1-2 or 12e3 to a number or a date.
_FORMULA_OR_NUMBER = re.compile(rf"{_FORMULA}|[\d\s.,:/%-]*\d[\d\s.,:/%-]*(?:[eE]\d+)?\Z")
# Set to the other separator, a spreadsheet honours the quotes of the first column only.
_SEPARATOR_BEFORE_FORMULA = re.compile(rf'([;,])(?="*{_FORMULA})')
_DECISION_COLUMNS = ("decision", "decided_by", "decided_at")
REVIEW_COLUMNS = (
    "category",
    "category_by",
    "category_at",
    "note",
    "note_by",
    "note_at",
    "conflicts",
    "category_name",
)
_FILE_COLUMNS = (
    *("status", "reason", "duration", "analysed_seconds", "size", "modified", "deleted"),
    *("md5", "sha1", "sha256", "kind", "evidence_label", "exhibit", "absent_since_run"),
    *("alert_lists", "decision"),
    *("similar_group", "likely_original", "overlap_seconds", "perceptual_alerts"),
    *("carved", "offset", "mode", "max_gap_seconds"),
)
_SEGMENT_COLUMNS = (
    *("path", "concept", "start", "end", "score", "span", "status", "sha256", "evidence_label"),
    *("exhibit", "source", *_DECISION_COLUMNS, *REVIEW_COLUMNS, "span_state"),
)

CsvRows = Iterable[Iterable[object]]


class _DecimalCommaFloat(float):
    """Written unquoted, with the decimal comma that goes with a semicolon separator."""

    def __repr__(self) -> str:
        return super().__repr__().replace(".", ",")


def export_files(selection: FileSelection, options: ExportOptions, path: Path) -> ExportResult:
    """Write one row per file: the models' findings, then the examiners' decisions."""
    concepts, category_names = selection.concepts, read_category_names(selection.case.db)
    rows = (build_file_row(file, concepts, category_names) for file in selection.iter_files())
    return write_csv_file(path, options.separator, list_file_columns(concepts), rows)


def export_segments(selection: FileSelection, options: ExportOptions, path: Path) -> ExportResult:
    """Write each flagged or confirmed span once, as confirmed, removed or unreviewed."""
    classifier = SpanClassifier(selection.case, selection.which.threshold)
    names = read_category_names(selection.case.db)
    rows = (
        r for file in selection.iter_hits() for r in _iter_segment_rows(file, classifier, names)
    )
    return write_csv_file(path, options.separator, _SEGMENT_COLUMNS, rows)


def write_csv_file(
    path: Path, separator: str, header: Iterable[str], rows: CsvRows
) -> ExportResult:
    # Without a byte-order mark, Excel reads CSV in the local code page.
    with path.open("x", encoding="utf-8-sig", newline="") as stream:
        result = ExportResult(write_csv(stream, separator, header, rows), "row")
    if result.count >= _MAX_SPREADSHEET_ROWS:
        result.warnings.append(
            f"A spreadsheet opens only the first {_MAX_SPREADSHEET_ROWS:,} rows; "
            "--kind video or another filter gives fewer."
        )
    return result


def write_csv(stream: TextIO, separator: str, header: Iterable[str], rows: CsvRows) -> int:
    """Return the row count. All text is quoted: LibreOffice may split at both separators."""
    writer = csv.writer(stream, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(escape_cell, header))
    row_count = 0
    for row in rows:
        if separator == ";":
            row = [_DecimalCommaFloat(value) if type(value) is float else value for value in row]
        writer.writerow(row)
        row_count += 1
    return row_count


def list_file_columns(concepts: Sequence[str]) -> list[str]:
    findings = [f"{c}_{name}" for c in concepts for name in ("verdict", "score", "segments")]
    decisions = [
        f"{c}_{name}" for c in concepts for name in (*_DECISION_COLUMNS, "confirmed_spans")
    ]
    return [
        "path",
        "verdict",
        *findings,
        *_FILE_COLUMNS,
        *decisions,
        *REVIEW_COLUMNS,
        *FIELD_NAMES,
    ]


def build_file_row(
    file: FileRecord, concepts: Sequence[str], category_names: Mapping[int, str]
) -> list[object]:
    row: list[object] = [_escape_first_cell(file.path), file.verdict]
    for concept in concepts:
        if finding := file.concepts.get(concept):
            row += finding.verdict, _round_number(finding.score, 4), _format_spans(finding.segments)
        else:
            row += None, None, None
    alert_lists = "; ".join(match.list for match in file.matches if match.role == "alert")
    review = file.review
    row += (
        *(file.status, escape_cell(file.reason)),
        *(_round_number(file.duration, 3), _round_number(file.analysed_seconds, 3)),
        *(file.size, file.format_time(file.modified), "true" if file.deleted else "false"),
        *(escape_cell(file.md5), escape_cell(file.sha1), file.sha256, file.kind),
        *(
            escape_cell(file.label),
            escape_cell(file.exhibit_name),
            file.absent_run_id,
            escape_cell(alert_lists),
        ),
        file.outcome if review.decisions else None,
        *(file.similar_group, file.similar_group and str(file.is_likely_original).lower()),
        file.overlap_seconds,
        escape_cell("; ".join(m.describe() for m in file.matches if m.role == PERCEPTUAL_ROLE)),
        *("true" if file.carved else "false", file.offset, file.mode, file.max_gap_seconds),
    )
    last_cells = [escape_cell(v) if isinstance(v, str) else v for v in list_field_values(file)]
    if not review:
        empty_count = (len(_DECISION_COLUMNS) + 1) * len(concepts) + len(REVIEW_COLUMNS)
        return row + [None] * empty_count + last_cells
    for concept in concepts:
        decision = review.decisions.get(concept)
        row += *_build_decision_cells(decision), decision and _format_spans(decision.spans)
    return row + build_review_cells(review, category_names) + last_cells


def escape_cell(text: str | None) -> str:
    """Escape untrusted text so that a spreadsheet treats it as text, with either separator."""
    return _SEPARATOR_BEFORE_FORMULA.sub(r"\1'", _escape_first_cell(text)) if text else ""


def _escape_first_cell(text: str) -> str:
    text = escape_unprintable(text)
    if len(text) > _MAX_CELL_CHARACTERS:
        text = f"{text[:_MAX_CELL_CHARACTERS]}... (truncated; the jsonl export has all of it)"
    return f"'{text}" if _FORMULA_OR_NUMBER.match(text) else text


def _iter_segment_rows(
    file: FileRecord, classifier: SpanClassifier, category_names: Mapping[int, str]
) -> Iterator[Iterable[object]]:
    review_cells = build_review_cells(file.review, category_names)
    for concept, spans in classifier.classify_spans(file).items():
        for state, span, score in spans:
            decision = None if state is SpanState.UNREVIEWED else file.review.decisions[concept]
            outcome, *signature = _build_decision_cells(decision)
            yield (
                *(_escape_first_cell(file.path), escape_cell(concept)),
                *(
                    _round_number(span.start, 3) if span else None,
                    span and _round_number(span.end, 3),
                ),
                *(_round_number(score, 4), span and format_span(span), file.status, file.sha256),
                *(escape_cell(file.label), escape_cell(file.exhibit_name)),
                "examiner" if state is SpanState.CONFIRMED else "model",
                state if outcome is Outcome.CONFIRMED else outcome,
                *(*signature, *review_cells, state),
            )


def _build_decision_cells(decision: Decision | None) -> tuple[object, ...]:
    if decision is None:
        return None, None, None
    return decision.outcome, escape_cell(decision.examiner), decision.time


def build_review_cells(review: Review, category_names: Mapping[int, str]) -> list[object]:
    return [
        *(*_build_signed_cells(review.category), *_build_signed_cells(review.note)),
        escape_cell("; ".join(map(str, review.conflicts))),
        review.category and escape_cell(category_names.get(review.category.value)),
    ]


def _build_signed_cells(signed: SignedValue[int] | SignedValue[str] | None) -> tuple[object, ...]:
    if signed is None:
        return None, None, None
    value = escape_cell(signed.value) if isinstance(signed.value, str) else signed.value
    return value, escape_cell(signed.examiner), signed.time


def _format_spans(spans: Sequence[Segment | Span]) -> str:
    text = "; ".join(map(format_span, spans))
    return text if len(text) <= _MAX_CELL_CHARACTERS else _escape_first_cell(text)


def _round_number(value: float | None, digits: int) -> float | None:
    return None if value is None else round(float(value), digits)
