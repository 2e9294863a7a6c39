"""Splits a stream of lines into records, and finds the header and its separator."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

MAX_TITLE_ROWS = 20
_SEPARATORS = ",;\t|"
_UNIT_OR_PUNCTUATION = re.compile(r"\([^()]*\)|\[[^][]*\]|[\W_]")


class TableHeader(NamedTuple):
    cells: list[str]
    separator: str
    line_count: int
    """The number of lines up to and including the header."""


def normalize_heading(cell: str) -> str:
    """Convert "Start time (s)" to "starttime"."""
    return _UNIT_OR_PUNCTUATION.sub("", cell.casefold())


def find_header(lines: Sequence[str], is_header: Callable[[list[str]], bool]) -> TableHeader | None:
    """Return the header below any title rows, split at the separator that gives the most cells."""
    headers = []
    for separator in _SEPARATORS:
        with suppress(ValueError):  # The quoting may be valid for another separator only.
            for _, end, cells in islice(iter_records(lines, separator), MAX_TITLE_ROWS + 1):
                if is_header(cells := [cell.strip() for cell in cells]):
                    headers.append(TableHeader(cells, separator, end))
                    break
    return max(headers, key=lambda header: len(header.cells), default=None)


def iter_records(
    lines: Iterable[str], separator: str, offset: int = 0
) -> Iterator[tuple[int, int, list[str]]]:
    """Yield (start, end, cells) of each non-empty record; the line indices begin at `offset`."""
    start = offset
    is_exhausted = False

    def mark_exhausted() -> Iterator[str]:
        nonlocal is_exhausted
        is_exhausted = True
        yield from ()

    reader = csv.reader(chain(lines, mark_exhausted()), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            # Only an open quote makes the reader look past a record's last line.
            if is_exhausted:
                raise csv.Error("a quote is not closed")
            end = offset + reader.line_num
            if "".join(cells).strip():
                yield start, end, cells
            start = end
    except csv.Error as error:
        raise ValueError(f"line {start + 1}: not valid CSV: {error}") from error
