"""Opens a text file, or each sheet of an .xlsx workbook, as a stream of CSV lines."""

import csv
import datetime
import io
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from sensiscan.user_text import MAX_LINE_CHARACTERS, iter_lines, open_text

MAX_WORKBOOK_BYTES = 512 << 20
"""The uncompressed size."""
_ZIP_MAGIC = b"PK\3\4"


class Sheet(NamedTuple):
    name: str | None
    """None for a text file."""
    encoding: str | None
    """None for a worksheet."""
    lines: Iterator[str]


def iter_sheets(path: Path) -> Iterator[Sheet]:
    """Detect the format from the content. Raise ValueError or OSError, also from `lines`."""
    if path.exists() and not path.is_file():
        raise ValueError("not a regular file")
    with path.open("rb") as file:
        if file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC:
            yield from _iter_worksheets(file)
        else:
            with open_text(file) as stream:
                yield Sheet(None, stream.encoding, iter_lines(stream))


def _iter_worksheets(file: BinaryIO) -> Iterator[Sheet]:
    import openpyxl

    # It warns about features that it would drop when saving, such as data validation.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        if sum(member.file_size for member in zipfile.ZipFile(file).filelist) > MAX_WORKBOOK_BYTES:
            raise ValueError(f"it expands past the limit of {MAX_WORKBOOK_BYTES >> 20} MiB")
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    except Exception as error:  # openpyxl passes on the errors of its zip and XML parsers.
        raise ValueError(f"not a readable .xlsx workbook ({error}); save it as CSV") from error
    with closing(workbook):
        worksheet: Any
        for worksheet in workbook.worksheets:
            worksheet.reset_dimensions()  # Some writers state too few rows.
            yield Sheet(worksheet.title, None, _format_rows(worksheet.iter_rows()))


def _format_rows(rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    """Yield one line for each row, so that line numbers equal row numbers."""
    try:
        for number, row in enumerate(rows, 1):
            output = io.StringIO()
            csv.writer(output).writerow(" ".join(_format_cell(cell).splitlines()) for cell in row)
            if output.tell() > MAX_LINE_CHARACTERS:
                raise ValueError(f"row {number} is longer than the limit of 1 MiB")
            yield output.getvalue()
    except Exception as error:
        raise ValueError(f"the worksheet cannot be read: {error}") from error


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        text = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        # A typed "1:15" is stored as 1 h 15 min with the format h:mm. Return what was typed.
        has_seconds = seconds or "s" in cell.number_format.lower()
        return f"{text}:{seconds:06.3f}" if has_seconds else text
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else str(value)
