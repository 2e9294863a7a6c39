"""Interprets the optional label column of annotations.csv."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from sensiscan.tables.reader import TableRow

_POSITIVE_LABELS = {"", "positive", "pos", "yes", "y", "true", "1"}
_NEGATIVE_LABEL = re.compile(r"negative|neg|n|false|0|none|normal|background|(no|non|not)( .+)?")
_FREE_TEXT_HEADING = re.compile(r"note|comment|remark|descr", re.IGNORECASE)
_MAX_LISTED_LABELS = 8


def get_label(row: TableRow) -> str:
    return _normalize_label(row.cells.get("label", ""))


def check_unread_columns(rows: Sequence[TableRow], concept: str | None) -> None:
    """Raise a row's error if a column with another heading has `concept` and other labels."""
    target = _normalize_label(concept or "")
    cells = [
        (row, heading, _normalize_label(cell))
        for row in rows
        if "label" not in row.cells
        for heading, cell in row.other_cells.items()
        if cell and not _FREE_TEXT_HEADING.search(heading)
    ]
    headings = {heading for _, heading, label in cells if label == target}
    for row, heading, label in cells:
        if heading in headings and label != target:
            raise row.make_error(
                f"the column {heading!r} has {label!r} here and the concept {concept!r} elsewhere; "
                "head it 'label' to use it, or 'notes' to count every row as positive"
            )


def select_positive_labels(rows: Iterable[TableRow], concept: str | None) -> set[str]:
    """Return the labels that mark `concept`. Raise the row's error if that would be a guess."""
    target = _normalize_label(concept or "")
    rows_by_label: dict[str, TableRow] = {}
    for row in rows:
        label = get_label(row)
        if label not in _POSITIVE_LABELS and (
            label == target or not _NEGATIVE_LABEL.fullmatch(label)
        ):
            rows_by_label.setdefault(label, row)
    if not target and len(rows_by_label) == 1:
        return {*_POSITIVE_LABELS, *rows_by_label}
    for label, row in rows_by_label.items():
        if target not in rows_by_label:
            names = ", ".join(map(repr, sorted(rows_by_label)[:_MAX_LISTED_LABELS]))
            problem = f"none is the concept {concept!r}" if concept else "there is no --concept"
            raise row.make_error(
                f"the label column has {names}, but {problem}; give the positive label as "
                "--concept, or change the labels to 'positive' and 'negative'"
            )
        if label != target and (target in label or target.startswith(label)):
            raise row.make_error(
                f"the label {label!r} resembles the concept {concept!r}; "
                "change it to 'positive' or 'negative'"
            )
    return {*_POSITIVE_LABELS, target}


def _normalize_label(text: str) -> str:
    return " ".join(
        re.sub(r"(?<=\w)[_-]", " ", unicodedata.normalize("NFKC", text)).casefold().split()
    )
