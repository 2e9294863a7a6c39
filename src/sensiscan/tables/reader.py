"""Reads the named columns of a table that fits in memory."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sensiscan.errors import SensiscanError, UsageError
from sensiscan.tables.records import TableHeader, find_header, iter_records, normalize_heading
from sensiscan.tables.sheets import Sheet, iter_sheets

MAX_TABLE_BYTES = 64 << 20
_UNSUPPORTED_UNIT = re.compile(r"[(\[]\s*(ms|milli\w*|min\w*|h|hours?|frames?)\b", re.I)

Columns = Mapping[str, str]
"""Maps each column's name to a regex for its heading, as `normalize_heading` returns it."""


@dataclass(frozen=True, slots=True)
class TableRow:
    location: str
    """The path and line number, for error messages."""
    cells: Mapping[str, str]
    """By column name, stripped. An optional column that the table lacks is absent."""
    line_range: range
    """The row's zero-based indices in `Table.lines`."""
    error_type: type[SensiscanError]
    other_cells: Mapping[str, str]
    """The cells of the columns that were not asked for, by their heading."""

    def make_error(self, message: str) -> SensiscanError:
        return self.error_type(f"{self.location}: {message}")


@dataclass(frozen=True, slots=True)
class Table:
    lines: list[str]
    encoding: str | None
    """None for a workbook, whose other fields, except `rows`, describe its first table."""
    header: TableHeader
    column_indices: Mapping[str, int]
    rows: list[TableRow]


def read_table(
    path: Path,
    columns: Columns,
    optional_columns: Mapping[str, str] = {},
    *,
    error_type: type[SensiscanError] = UsageError,
    max_bytes: int = MAX_TABLE_BYTES,
) -> Table:
    """Read a CSV file, or every sheet of a workbook that has all of `columns`."""
    tables = []
    try:
        if path.stat().st_size > max_bytes:
            raise error_type(f"{path} is larger than the limit of {max_bytes >> 20} MB")
        for sheet in iter_sheets(path):
            source = f"{path}, sheet {sheet.name!r}" if sheet.name else str(path)
            if table := _read_sheet(sheet, source, columns, optional_columns, error_type):
                tables.append(table)
    except OSError as error:
        raise error_type(f"cannot read {path}: {error.strerror or error}") from error
    except ValueError as error:
        raise error_type(f"{path}: {error}") from error
    if not tables:
        raise error_type(f"{path} has no header row with the columns {', '.join(columns)}")
    return replace(tables[0], rows=[row for table in tables for row in table.rows])


def _read_sheet(
    sheet: Sheet, source: str, columns: Columns, optional: Columns, error_type: type[SensiscanError]
) -> Table | None:
    lines = list(sheet.lines)
    header = find_header(lines, lambda cells: len(_match_columns(cells, columns)) == len(columns))
    if not header:
        return None
    column_indices = {}
    for name, (index, *duplicates) in _match_columns(header.cells, {**columns, **optional}).items():
        if duplicates:
            raise error_type(f"{source} has more than one column for {name}")
        if _UNSUPPORTED_UNIT.search(header.cells[index]):
            raise error_type(f"{source}: give {name} in seconds, mm:ss or hh:mm:ss")
        column_indices[name] = index
    other_columns = [c for c in enumerate(header.cells) if c[0] not in column_indices.values()]
    rows = []
    for line_range, cells in _iter_data_records(lines, header):
        padded = cells + [""] * len(header.cells)
        named_cells = {name: padded[index] for name, index in column_indices.items()}
        other_cells = {heading: padded[index] for index, heading in other_columns}
        location = f"{source}, line {line_range.stop}"
        row = TableRow(location, named_cells, line_range, error_type, other_cells)
        if sheet.encoding and any(cells[len(header.cells) :]):
            separator = header.separator
            raise row.make_error(f"more cells than headings; quote cells containing '{separator}'")
        rows.append(row)
    return Table(lines, sheet.encoding, header, column_indices, rows)


def _match_columns(cells: list[str], columns: Columns) -> dict[str, list[int]]:
    """Return the indices of each column that is present. Its own name precedes synonyms."""
    headings = list(enumerate(map(normalize_heading, cells)))
    matches = {
        name: [index for index, heading in headings if heading == name]
        or [index for index, heading in headings if re.fullmatch(pattern, heading)]
        for name, pattern in columns.items()
    }
    return {name: indices for name, indices in matches.items() if indices}


def _iter_data_records(lines: list[str], header: TableHeader) -> Iterator[tuple[range, list[str]]]:
    """Skip comments and repeated headers."""
    offset = header.line_count
    for start, end, cells in iter_records(lines[offset:], header.separator, offset):
        cells = [cell.strip() for cell in cells]
        if cells != header.cells and not (cells[0].startswith("#") and not any(cells[1:])):
            yield range(start, end), cells
