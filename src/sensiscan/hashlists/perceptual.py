"""Parses PDQ and vPDQ lists, in the forms that Meta's tools write."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from sensiscan.hashlists.base import MAX_QUOTED_CHARACTERS, NO_LABEL, EntryLabel, PerceptualEntry
from sensiscan.hashlists.table import PADDING, find_hash_columns, find_label_columns, normalize_name
from sensiscan.tables.records import MAX_TITLE_ROWS, TableHeader, find_header, iter_records
from sensiscan.tables.sheets import iter_sheets
from sensiscan.user_text import open_text

_HEX, _NUMBER = r"[0-9a-fA-F]{64}", r"\d+(?:\.\d*)?(?:e[+-]?\d+)?"
_HASH, _QUALITY, _TIME = rf"(?P<hash>{_HEX})", r"(?P<quality>100|\d\d?)", rf"(?P<time>{_NUMBER})"
_PICTURE_LINES = (
    re.compile(rf"{_HASH},\s*{_QUALITY}(?:,.*)?"),
    re.compile(rf"hash={_HASH}(?:,.*?quality={_QUALITY}\b)?(?:,.*)?"),
    re.compile(rf"(?i:pdq)[\s:=,]+{_HASH}(?:[\s,].*)?"),
)
_BARE_LINE = re.compile(rf"{_HASH}(?:[\s,;].*)?")
_FRAME_LINES = (
    re.compile(rf"\d+,{_QUALITY},{_HASH},{_TIME}"),
    re.compile(rf"\d+,{_HASH},{_QUALITY},{_TIME}"),
)
_COMPACT_FRAME = re.compile(rf"{_HASH},{_QUALITY},{_TIME}")
_JSON_START = re.compile(rf'\s*(?:vpdq\s+)?(?:[\[\s]+"{_HEX},|\{{\s*"\d+"\s*:\s*\{{)')
_JSON_SEPARATOR = re.compile(r"\s*(?:vpdq\s+)?")
_PDQ_HEADING = re.compile(r"(?:hash|photo)?pdq(?:hash|hex|value)*")
_SUFFIXES = (".pdq", ".vpdq")
_SET_BIT_COUNT = 128
"""PDQ sets half of its bits, as only 5% of SHA-256 hashes do."""
_PROBE_LINES, _PROBE_CHARACTERS = 100, 1024
_MAX_JSON_BYTES = 256 << 20
_MIN_QUALITY, _MAX_SECONDS = 50, 1e9


@dataclass
class PerceptualList:
    entries: list[PerceptualEntry] = field(default_factory=list)
    may_have_digests: bool = False
    """Whether the file must be read as a list of cryptographic hashes too."""


def parse_perceptual_list(path: Path) -> PerceptualList | None:
    """Return None for another kind of list. Hashes of a stated quality below 50 are left out."""
    with path.open("rb") as file, open_text(file) as stream:
        if _JSON_START.match(start := stream.read(_PROBE_CHARACTERS)):
            if path.stat().st_size > _MAX_JSON_BYTES:
                raise ValueError(f"a vPDQ list is limited to {_MAX_JSON_BYTES >> 20} MiB")
            return PerceptualList(list(_parse_json(start + stream.read())))
        if start.lstrip().startswith("{"):
            return None
    result = None
    for sheet in iter_sheets(path):
        if parsed := _parse_sheet(iter(sheet.lines), path.suffix.lower() in _SUFFIXES):
            result = result or PerceptualList()
            result.entries += parsed.entries
            result.may_have_digests |= parsed.may_have_digests or bool(sheet.name)
    return result


def _parse_sheet(lines: Iterator[str], has_pdq_suffix: bool) -> PerceptualList | None:
    probe = list(islice(lines, _PROBE_LINES))
    for index, line in enumerate(probe[:MAX_TITLE_ROWS]):
        header = find_header([line], lambda cells: _find_pdq_column(cells) is not None)
        if header and not re.search(_HEX, line):
            entries = list(_parse_table(chain(probe[index + 1 :], lines), header, index + 1))
            typed = [name for _, name in find_hash_columns(header.cells) if name]
            return PerceptualList(entries, bool(typed))
    texts = [text for line in probe if (text := line.strip(PADDING)) and text[0] != "#"]
    if not texts:
        return None
    bare = [match["hash"] for match in map(_BARE_LINE.fullmatch, texts) if match]
    is_balanced = 2 * sum(int(h, 16).bit_count() == _SET_BIT_COUNT for h in bare) > len(texts)
    is_explicit = any(p.fullmatch(texts[0]) for p in (*_FRAME_LINES, *_PICTURE_LINES[1:]))
    is_explicit |= has_pdq_suffix and len(bare) == len(texts)
    if not (is_explicit or is_balanced):
        return None
    # Bare hashes may still be SHA-256, so they are matched in both ways.
    return PerceptualList(list(_parse_lines(chain(probe, lines), is_explicit)), not is_explicit)


def _parse_lines(lines: Iterator[str], is_strict: bool) -> Iterator[PerceptualEntry]:
    """A video ends where the time stops increasing."""
    frames: list[re.Match[str]] = []
    for line_number, line in enumerate(lines, 1):
        if not (text := line.strip(PADDING)) or text.startswith("#"):
            continue
        patterns = (*_FRAME_LINES, *_PICTURE_LINES, _BARE_LINE)
        match = next(filter(None, (pattern.fullmatch(text) for pattern in patterns)), None)
        if match and match.re in _FRAME_LINES:
            if frames and float(match["time"]) <= float(frames[-1]["time"]):
                yield from _build_video_entry(frames)
                frames = []
            frames.append(match)
        elif match:
            if int(match.groupdict().get("quality") or _MIN_QUALITY) >= _MIN_QUALITY:
                yield PerceptualEntry(bytes.fromhex(match["hash"]), None, NO_LABEL)
        elif is_strict:
            raise ValueError(f"line {line_number}: {_quote_value(text)} is not a PDQ or vPDQ hash")
    yield from _build_video_entry(frames)


def _parse_json(text: str) -> Iterator[PerceptualEntry]:
    """Parse one JSON value for each video, or an array of them."""
    position, decoder = 0, json.JSONDecoder()
    while (position := _skip_separator(text, position)) < len(text):
        try:
            value, position = decoder.raw_decode(text, position)
        except (RecursionError, ValueError) as error:
            raise ValueError(f"the vPDQ JSON is invalid: {error}") from None
        is_nested = isinstance(value, list) and all(isinstance(item, list) for item in value)
        for video in value if is_nested else [value]:
            items = video.values() if isinstance(video, dict) else video
            if not isinstance(video, dict | list):
                raise ValueError(f"{_quote_value(video)} is not a vPDQ hash")
            yield from _build_video_entry(list(map(_parse_json_frame, items)))


def _skip_separator(text: str, position: int) -> int:
    match = _JSON_SEPARATOR.match(text, position)
    return match.end() if match else position


def _parse_json_frame(item: object) -> re.Match[str]:
    if isinstance(item, dict):
        item = ",".join(str(item.get(key)) for key in ("hash", "quality", "timestamp"))
    if match := _COMPACT_FRAME.fullmatch(str(item)):
        return match
    raise ValueError(f"{_quote_value(item)} is not a vPDQ frame: expected HASH,QUALITY,SECONDS")


def _build_video_entry(frames: list[re.Match[str]]) -> Iterator[PerceptualEntry]:
    frames = [frame for frame in frames if int(frame["quality"]) >= _MIN_QUALITY]
    frames.sort(key=lambda frame: float(frame["time"]))
    times = [float(frame["time"]) for frame in frames]
    if times and not times[-1] < _MAX_SECONDS:
        raise ValueError(f"{_quote_value(frames[-1][0])} has an impossible time")
    if frames:
        yield PerceptualEntry(bytes.fromhex("".join(f["hash"] for f in frames)), times, NO_LABEL)


def _find_pdq_column(cells: list[str]) -> int | None:
    names = (normalize_name(cell[:MAX_QUOTED_CHARACTERS]) for cell in cells)
    return next((i for i, name in enumerate(names) if _PDQ_HEADING.fullmatch(name)), None)


def _parse_table(
    lines: Iterator[str], header: TableHeader, offset: int
) -> Iterator[PerceptualEntry]:
    columns = _find_pdq_column(header.cells), *find_label_columns(header.cells)
    for start, _, row in iter_records(lines, header.separator, offset):
        text, category, status = (
            (row[i].strip(PADDING) or None) if i is not None and i < len(row) else None
            for i in columns
        )
        label: EntryLabel = category, status
        if text and re.fullmatch(_HEX, text):
            yield PerceptualEntry(bytes.fromhex(text), None, label)
        elif text and not row[0].lstrip().startswith("#") and row != header.cells:
            raise ValueError(f"line {start + 1}: {_quote_value(text)} is not a PDQ hash")


def _quote_value(value: object) -> str:
    return repr(str(value)[:MAX_QUOTED_CHARACTERS])
