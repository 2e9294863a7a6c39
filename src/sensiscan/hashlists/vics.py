"""Parses Project VIC JSON 1.3 and 2.0, as hash sets or cases. Based on public samples."""

from collections.abc import Iterator
from typing import Any, TextIO

import ijson

from sensiscan.hashlists.base import ALGORITHMS, EntryLabel, ListedDigest, parse_digest

_MEDIA_PATHS = ("value.item", "value.item.media.item")
_ROLES = {
    **{f"{path}.{field}": field for path in _MEDIA_PATHS for field in ALGORITHMS.values()},
    **{f"{path}.category": "category" for path in _MEDIA_PATHS},
    **dict.fromkeys(_MEDIA_PATHS, "record"),
    "value.item.media": "case",
    "value.item.caseid": "case",
}
_BUFFER_CHARACTERS = 1 << 16
_MAX_VALUE_CHARACTERS = 16 << 20
_MAX_PATH_CHARACTERS = 1000


class _JsonSource:
    """Feeds ijson UTF-8. It counts lines, which ijson does not, and limits a value's length."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._first_line = self._last_line = 1
        self._unquoted_count = 0

    def read(self, length: int) -> bytes:
        if not (text := self._stream.read(length)):
            return b""
        self._first_line, self._last_line = self._last_line, self._last_line + text.count("\n")
        self._unquoted_count = 0 if '"' in text else self._unquoted_count + len(text)
        if self._unquoted_count > _MAX_VALUE_CHARACTERS:
            raise ValueError(f"{self.describe_position()}: a value exceeds the limit of 16 MiB")
        return text.encode()

    def describe_position(self) -> str:
        first, last = self._first_line, self._last_line
        return f"line {first}" if first == last else f"between lines {first} and {last}"


class _RolesByPath(dict[str, str | None]):
    """Looks up an ijson path in `_ROLES`, ignoring case and hyphens, and caches the result."""

    def __missing__(self, path: str) -> str | None:
        if len(path) > _MAX_PATH_CHARACTERS:
            raise ValueError("the JSON is nested too deeply to be VICS")
        role = self[path] = _ROLES.get(path.lower().replace("-", ""))
        return role


def parse_vics(stream: TextIO) -> Iterator[ListedDigest]:
    """Yield each digest, or raise ValueError. It streams events: one case can hold all media."""
    source = _JsonSource(stream)
    roles = _RolesByPath()
    fields: dict[str, Any] = {}
    record_number = 1
    is_case = False
    try:
        events = ijson.parse(source, buf_size=_BUFFER_CHARACTERS, multiple_values=True)
        for path, event, value in events:
            if not (role := roles[path]) or event == "map_key":
                continue
            if role == "case":
                is_case = True
            elif role != "record":
                fields[role] = event if event.endswith(("_map", "_array")) else value
            elif event == "end_map" and is_case and path.count(".") == 1:
                is_case = False
            elif event != "start_map":
                yield from _parse_media_record(fields, record_number)
                fields.clear()
                record_number += 1
    except (ijson.JSONError, UnicodeDecodeError) as error:
        cause = str(error).partition("\n")[0].partition("\\n")[0].removeprefix("b'")
        raise ValueError(
            f"{source.describe_position()}, at media record {record_number}:"
            f" the JSON is invalid or truncated ({cause.strip()})"
        ) from error


def _parse_media_record(fields: dict[str, Any], record_number: int) -> list[ListedDigest]:
    category = fields.pop("category", None)
    label: EntryLabel = None if category in (None, "") else str(category), None
    try:
        entries = [(parse_digest(str(text), key), label) for key, text in fields.items() if text]
    except ValueError as error:
        raise ValueError(f"media record {record_number}: {error}") from None
    if not entries:
        raise ValueError(f"media record {record_number}: it has no MD5, SHA1 or SHA256")
    return entries
