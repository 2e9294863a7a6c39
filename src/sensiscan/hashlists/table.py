"""Parses hash lists that have a header row."""

import re
from collections.abc import Iterable, Iterator

from sensiscan.hashlists.base import ALGORITHMS, MAX_QUOTED_CHARACTERS, ListedDigest, parse_digest
from sensiscan.tables.records import TableHeader, iter_records, normalize_heading

HASH_PATTERN = r"(?:[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{32})"
ANY_HASH = re.compile(rf"(?<![0-9a-f]){HASH_PATTERN}(?![0-9a-f])", re.IGNORECASE)
PADDING = " \t\r\n\ufeff\xa0\x1a\"',;|"

_HASH_WORD = r"(?:hash|checksum|digest)"
_QUALIFIERS = rf"(?:{_HASH_WORD}|file|sum|value|hex|code|string|e?s)*"
_TYPED_HASH_HEADING = re.compile(rf"{_QUALIFIERS}(md5|sha1|sha256){_QUALIFIERS}")
_UNTYPED_HASH_HEADING = re.compile(rf"(?:file)?{_HASH_WORD}{_QUALIFIERS}")
_ALGORITHM_HEADING = re.compile(r"(?:hash)?algorithm|hashtype")
_CATEGORY_HEADING = re.compile(
    r".*categor(?:y|ies|ia)(?:id|name|number|code)?|cat|class(?:ification)?"
)
_STATUS_HEADING = re.compile(r"(?:hash|known)?status")


def normalize_name(text: str) -> str:
    """Convert "Hash (SHA-1)" to "hashsha1"."""
    return re.sub(r"[\W_]", "", text).lower()


def find_hash_columns(cells: list[str]) -> list[tuple[int, str | None]]:
    """Return (index, algorithm) of each hash column. The algorithm is None if it is not named."""
    names = [normalize_name(cell[:MAX_QUOTED_CHARACTERS]) for cell in cells]
    typed = [(i, m[1]) for i, m in enumerate(map(_TYPED_HASH_HEADING.fullmatch, names)) if m]
    return (
        [*typed]
        if typed
        else [(i, None) for i, n in enumerate(names) if _UNTYPED_HASH_HEADING.fullmatch(n)]
    )


def find_label_columns(cells: list[str]) -> tuple[int | None, int | None]:
    """Return the indices of the category and the status."""
    headings = list(map(normalize_heading, cells))
    category_index = _find_column(headings, "category", _CATEGORY_HEADING)
    return category_index, _find_column(headings, "status", _STATUS_HEADING)


def parse_table(lines: Iterable[str], header: TableHeader, offset: int) -> Iterator[ListedDigest]:
    """Parse the `lines` below `header`. `offset` is the zero-based index of the first."""
    hash_columns = find_hash_columns(header.cells)
    headings = list(map(normalize_heading, header.cells))
    algorithm_index = _find_column(headings, "algorithm", _ALGORITHM_HEADING)
    category_index, status_index = find_label_columns(header.cells)
    checked_algorithms = {""}
    column_count = len(headings)
    for start, end, row in iter_records(lines, header.separator, offset):
        if len(row) < column_count:
            row += [""] * (column_count - len(row))
        category = None if category_index is None else row[category_index].strip() or None
        status = None if status_index is None else row[status_index].strip() or None
        has_digest = False
        try:
            for index, algorithm in hash_columns:
                if cell := row[index].strip(PADDING):
                    yield parse_digest(cell, algorithm), (category, status)
                    has_digest = True
            if not has_digest:
                raise ValueError("the row has no hash")
            if algorithm_index is not None and row[algorithm_index] not in checked_algorithms:
                checked_algorithms.add(_check_algorithm(row[algorithm_index]))
            if end > start + 1 and any(ANY_HASH.search(cell.partition("\n")[2]) for cell in row):
                raise ValueError("a quoted field spans later lines that contain hashes")
        except ValueError as error:
            # Only blank rows, comments and repeated headers may lack a valid hash.
            text = "".join(row).strip(PADDING)
            is_header = list(map(normalize_heading, row)) == headings
            if has_digest or (text and not text.startswith("#") and not is_header):
                raise ValueError(f"line {start + 1}: {error}") from None


def _find_column(headings: list[str], name: str, synonyms: re.Pattern[str]) -> int | None:
    if name in headings:
        return headings.index(name)
    return next((i for i, heading in enumerate(headings) if synonyms.fullmatch(heading)), None)


def _check_algorithm(name: str) -> str:
    """Another algorithm's digest may have the same length, but would never match."""
    if normalize_name(name) not in ALGORITHMS.values():
        raise ValueError(
            f"the algorithm {name[:MAX_QUOTED_CHARACTERS]!r} is not MD5, SHA-1 or SHA-256"
        )
    return name
