"""Parses annotations.csv and groups.csv."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath, PureWindowsPath

from sensiscan.errors import DatasetError
from sensiscan.intervals import merge_intervals
from sensiscan.tables.reader import Table, TableRow, read_table
from sensiscan.time_parsing import parse_time
from sensiscan.training.labels import check_unread_columns, get_label, select_positive_labels

TimeSpan = tuple[float, float]
ENTIRE_SPAN = (0.0, math.inf)
CLASS_NAMES = ("positive", "negative")

_FILE_HEADING = r"(video|clip)?(file)?(name|path)|file|video|clip|videofile"
_TIME_SUFFIX = r"(time)?(s|sec|secs|seconds)?"
_SPAN_COLUMNS = {
    "file": _FILE_HEADING,
    "start": rf"(start|begin|from){_TIME_SUFFIX}",
    "end": rf"(end|stop|to){_TIME_SUFFIX}",
}
_LABEL_COLUMNS = {"label": r"(label|class|category|concept|action)(s|name)?|classlabel"}
_GROUP_COLUMNS = {"file": _FILE_HEADING, "group": r"group(id|name)?"}
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")


class VideoIndex:
    """Resolves a `file` cell to a video, ignoring letter case and the kind of slash."""

    def __init__(self, videos: Iterable[PurePath]) -> None:
        self._videos_by_name: dict[str, list[PurePath]] = defaultdict(list)
        self._location = "the directory"
        for video in videos:
            if _normalize_name(video.parts[0]) in CLASS_NAMES:
                self._location = "positive/ or negative/"
            for name in {_normalize_name(video.name), _normalize_name(video.stem)}:
                self._videos_by_name[name].append(video)

    def find_video(self, row: TableRow) -> PurePath:
        cell = row.cells["file"]
        if not (parts := PureWindowsPath(cell).parts):
            raise row.make_error("the file cell is empty")
        *directories, name = map(_normalize_name, parts)
        candidates = self._videos_by_name.get(name, [])
        matches = [video for video in candidates if _matches_directories(video, directories)]
        if not matches and not set(directories) & set(CLASS_NAMES):
            # The path dates from before the videos were moved into the class directories.
            matches = candidates
        if len(matches) > 1:
            matches = [video for video in matches if video.parts[-len(parts) :] == parts] or matches
            matches = [video for video in matches if video.parts == parts] or matches
        if not matches:
            raise row.make_error(f"there is no video '{cell}' in {self._location}")
        if len(matches) > 1:
            raise row.make_error(f"'{cell}' matches {matches[0]} and {matches[1]}; give its path")
        return matches[0]


def read_span_table(path: Path) -> Table:
    return read_table(path, _SPAN_COLUMNS, _LABEL_COLUMNS, error_type=DatasetError)


def read_spans(
    path: Path, videos: VideoIndex, concept: str | None = None
) -> dict[PurePath, list[TimeSpan]]:
    """Return the sorted, merged positive spans of each video in the table."""
    spans: dict[PurePath, list[TimeSpan]] = defaultdict(list)
    for _, video, span in iter_span_rows(read_span_table(path), videos, concept):
        spans[video] += [span] if span else []
    return {video: merge_intervals(video_spans) for video, video_spans in spans.items()}


def iter_span_rows(
    table: Table, videos: VideoIndex, concept: str | None
) -> Iterator[tuple[TableRow, PurePath, TimeSpan | None]]:
    """Yield each row with its video and its positive span, or None for a negative row."""
    decimal_marks = detect_decimal_marks(table)
    rows = [(row, videos.find_video(row)) for row in table.rows]
    labelled_rows = [row for row, video in rows if _normalize_name(video.parts[0]) != "negative"]
    check_unread_columns(labelled_rows, concept)
    positive_labels = select_positive_labels(labelled_rows, concept)
    for row, video in rows:
        class_name, label = _normalize_name(video.parts[0]), get_label(row)
        has_times = row.cells["start"] or row.cells["end"]
        if label not in positive_labels or not (label or has_times or class_name == "positive"):
            yield row, video, None
            continue
        if class_name == "negative":
            raise row.make_error(f"{video} has a positive span, but is in negative/")
        if label and not has_times:
            yield row, video, ENTIRE_SPAN
            continue
        start, end = (_parse_time_cell(row, column, decimal_marks) for column in ("start", "end"))
        if end <= start:
            raise row.make_error(f"end {end:g} s is not after start {start:g} s")
        yield row, video, (start, end)


def read_groups(path: Path, videos: VideoIndex) -> dict[PurePath, str]:
    groups: dict[PurePath, str] = {}
    for row in read_table(path, _GROUP_COLUMNS, error_type=DatasetError).rows:
        video, group = videos.find_video(row), _normalize_name(row.cells["group"])
        if group and groups.setdefault(video, group) != group:
            raise row.make_error(f"{video} is already in the group '{groups[video]}'")
    return groups


def detect_decimal_marks(table: Table) -> set[str]:
    """Return the decimal marks of the unambiguous times, or the default for the separator."""
    times = [row.cells[column] for row in table.rows for column in ("start", "end")]
    unambiguous = [time for time in times if not _THOUSANDS_OR_DECIMALS.fullmatch(time)]
    marks = {mark for time in unambiguous for mark in re.findall(r"[.,](?=[0-9]+$)", time)}
    return marks or {"," if table.header.separator == ";" else "."}


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _matches_directories(video: PurePath, directories: list[str]) -> bool:
    pairs = zip(reversed(video.parts[:-1]), reversed(directories), strict=False)
    return all(_normalize_name(actual) == expected for actual, expected in pairs)


def _parse_time_cell(row: TableRow, column: str, decimal_marks: set[str]) -> float:
    text = row.cells[column]
    if (match := _THOUSANDS_OR_DECIMALS.fullmatch(text)) and match[1] not in decimal_marks:
        raise row.make_error(f"'{text}' could be thousands or thousandths; write it as mm:ss.ms")
    if (seconds := parse_time(text)) is None:
        raise row.make_error(f"{column} '{text}' is not seconds, mm:ss or hh:mm:ss.ms")
    return seconds
