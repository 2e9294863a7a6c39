"""Prints results to stdout and diagnostics to stderr. All text is untrusted, and is escaped."""

import sys
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest
from typing import TYPE_CHECKING

from sensiscan.formatting import escape_unprintable

if TYPE_CHECKING:
    from rich.console import Console


@cache
def get_console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=stderr)


def print_line(text: str = "", style: str | None = None) -> None:
    get_console().print(escape_unprintable(text), style=style)


def print_stderr(text: str) -> None:
    print(escape_unprintable(text), file=sys.stderr)


def print_columns(rows: Sequence[Sequence[str]], styles: Sequence[str | None] = ()) -> None:
    """Print aligned rows without wrapping, so that grep works and paths can be copied."""
    escaped_rows = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    for row, style in zip_longest(escaped_rows, styles):
        line = "  ".join(map(str.ljust, row, widths)).rstrip()
        if style and get_console().is_terminal:
            get_console().print(line, style=style)
        else:
            print(line)
