"""Parses text hash lists: bare hashes, and the output of md5sum, hashdeep and Windows tools."""

import re
from collections.abc import Iterator
from itertools import chain

from sensiscan.hashlists.base import (
    ALGORITHMS,
    MAX_QUOTED_CHARACTERS,
    NO_LABEL,
    ListedDigest,
    parse_digest,
)
from sensiscan.hashlists.table import (
    ANY_HASH,
    HASH_PATTERN,
    PADDING,
    find_hash_columns,
    normalize_name,
    parse_table,
)
from sensiscan.tables.records import MAX_TITLE_ROWS, find_header

_MIN_HASH_CHARACTERS = 32
_ALGORITHM = r"(?:MD5|SHA-?1|SHA(?:2?-)?256)"
_HASH_LINE = re.compile(
    rf"""\\?["']?({HASH_PATTERN})["']?(?:[\s,;|].*)?"""
    rf"|\\?{_ALGORITHM} ?\(.*\) ?= ?({HASH_PATTERN})"
    # Get-FileHash, as a table or a list.
    rf"|(?:{_ALGORITHM}|Hash)[\s:=]+({HASH_PATTERN})(?:\s.*)?"
    # certutil before Windows 10 separates the bytes.
    r"|((?:[0-9a-f]{2} ){15}(?:(?:[0-9a-f]{2} ){4}|(?:[0-9a-f]{2} ){16})?[0-9a-f]{2})",
    re.IGNORECASE,
)
# What those tools print around the hashes. A localised caption still names the algorithm.
_CAPTION_LINE = re.compile(
    rf"(?:(?:Algorithm|Hash|Path|-+)(?:\s+|$))+|Algorithm\s*:\s*{_ALGORITHM}|(?P<path>Path\s*:.*)"
    rf"|CertUtil ?:.*|\D{{0,20}}{_ALGORITHM}\b.*:",
    re.IGNORECASE,
)
_PATH_FIRST_HEADER = re.compile(r"Path\s+(?:Algorithm\s+)?Hash")
# A hash of the wrong length, or one that a spreadsheet converted to a number.
_MALFORMED_HASH = re.compile(r"[0-9a-f]{12}|\de\+\d|(?:[0-9a-f]{2} ){8}", re.IGNORECASE)
_HASHDEEP_HEADER = "%%%% size"

_NumberedLines = Iterator[tuple[int, str]]


def parse_text_list(lines: Iterator[str]) -> Iterator[ListedDigest]:
    """Return the digests. After the title lines, any unparsable line raises ValueError."""
    numbered_lines = enumerate(lines, 1)
    title_count = 0
    for line_number, line in numbered_lines:
        text = line.strip(PADDING)
        remaining_lines = chain([(line_number, line)], numbered_lines)
        if text.startswith(_HASHDEEP_HEADER):
            return _parse_hashdeep(remaining_lines)
        if not text or text.startswith("#"):
            continue
        if _HASH_LINE.fullmatch(text):
            return _parse_hash_lines(remaining_lines)
        header = find_header([line], lambda cells: bool(find_hash_columns(cells)))
        if header and len(header.cells) > 1 and not ANY_HASH.search(text):
            return parse_table(lines, header, line_number)
        if _PATH_FIRST_HEADER.fullmatch(text):
            return _parse_hash_lines(
                (number, "".join(row.split()[-1:])) for number, row in numbered_lines
            )
        if _CAPTION_LINE.fullmatch(text):
            continue
        if _MALFORMED_HASH.search(text) or (title_count := title_count + 1) > MAX_TITLE_ROWS:
            raise _build_line_error(line_number, line)
    return iter(())


def _build_line_error(line_number: int, line: str) -> ValueError:
    return ValueError(
        f"line {line_number}: expected an MD5, SHA-1 or SHA-256 hash, or a header that names one,"
        f" but found {line.strip()[:MAX_QUOTED_CHARACTERS]!r}"
    )


def _parse_hash_lines(lines: _NumberedLines) -> Iterator[ListedDigest]:
    path_continuation_number = 0  # PowerShell wraps a long path onto indented lines.
    for line_number, line in lines:
        text = line.strip(PADDING)
        if line_number == path_continuation_number and line.startswith("  "):
            path_continuation_number += 1
        elif match := _HASH_LINE.fullmatch(text):
            yield bytes.fromhex(match[match.lastindex or 0]), NO_LABEL
            if len(text) > match.end(1) + _MIN_HASH_CHARACTERS and match[1]:
                yield from _parse_extra_hashes(text[match.end(1) :])
        elif caption := _CAPTION_LINE.fullmatch(text):
            path_continuation_number = line_number + 1 if caption["path"] else 0
        elif text and not text.startswith("#"):
            raise _build_line_error(line_number, line)


def _parse_extra_hashes(remainder: str) -> Iterator[ListedDigest]:
    """Yield a line's other hashes. After an md5sum separator comes a file name, never a hash."""
    if not remainder.startswith(("  ", " *")):
        for cell in re.split(r"""[\s,;|"']+""", remainder):
            if ANY_HASH.fullmatch(cell):
                yield bytes.fromhex(cell), NO_LABEL


def _parse_hashdeep(lines: _NumberedLines) -> Iterator[ListedDigest]:
    columns: list[str] = []
    for line_number, line in lines:
        text = line.strip(PADDING)
        if text.startswith(_HASHDEEP_HEADER):
            columns = list(map(normalize_name, text.split(",")))
        elif text and not text.startswith(("#", "%%%%")):
            cells = text.split(",", len(columns) - 1)
            if len(cells) < len(columns):
                raise ValueError(f"line {line_number}: {len(cells)} of {len(columns)} fields")
            for column, cell in zip(columns, cells, strict=True):
                if column in ALGORITHMS.values():
                    try:
                        yield parse_digest(cell, column), NO_LABEL
                    except ValueError as error:
                        raise ValueError(f"line {line_number}: {error}") from None
