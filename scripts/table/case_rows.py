"""The rows of the commands that read a case."""

import math
from collections.abc import Iterator
from functools import partial

from sensiscan.exports.registry import EXPORT_FORMATS
from sensiscan.formatting import pluralize
from table import pages
from table.cases import FILES_PER_VIDEO, count_flagged, make_case, make_embedded_case
from table.rows import Remark, Row, check_time_limit
from table.runner import BenchmarkRunner, RowGroup

_LARGE_FORMATS = ("html", "csv", "segments", "jsonl", "vics", "hashes")
"""The other hash list formats differ from `hashes` only in their line format."""


def generate_case_rows(file_count: int, runner: BenchmarkRunner) -> Iterator[Row]:
    is_small, file_count = file_count <= 1000, runner.choose_size(file_count, min(file_count, 4000))
    path = make_case(runner.inputs, file_count)
    video_count = file_count // FILES_PER_VIDEO
    flagged_count = count_flagged(file_count)
    title = f"a case of {file_count:,} files"
    open_statement = f"with open_case({str(path)!r}) as case: "
    report = runner.make_temporary_path("report.html")

    def make_row(command_line: str, expected: str, *remarks: Remark, api: str = "") -> Row:
        name, *options = command_line.split()
        output = ["-o", report if "html" in options else "out"] if name == "export" else []
        return runner.make_command_row(
            command_line, title, [name, path, *options, *output], expected, *remarks, api=api
        )

    yield make_row("status", f"{video_count:,}", api=f"{open_statement}case.summary()")
    listing = f"{open_statement}list(case.files(Filter(videos_only=True), 100))"
    yield make_row("list", "flagged", check_time_limit(1), api=listing)
    yield make_row("show 10.mp4", "complete", api=f"{open_statement}case.find('10.mp4')[0]")
    counts = {
        "csv": file_count,
        "jsonl": file_count,
        "html": flagged_count,
        "copies": flagged_count,
    }
    for name in EXPORT_FORMATS if is_small else _LARGE_FORMATS:
        expected = (
            "[1-9][0-9,]* row" if name == "segments" else rf"\b{counts.get(name, video_count):,} "
        )
        api = f"export({str(path)!r}, 'out', {name!r})" if is_small or name == "hashes" else ""
        remarks = (
            [check_time_limit(60), pages.time_report_load(report, flagged_count)]
            if name == "html"
            else []
        )
        yield make_row(f"export --format {name}", expected, *remarks, api=api)
    if not is_small:
        yield make_row(
            "export --format csv --kind video", f"{video_count:,} rows", check_time_limit(10)
        )
        yield make_row(
            "export --format copies --concept nudity", rf"\b{math.ceil(flagged_count / 10)} "
        )
    api = f"assert verify({str(path)!r}, log_only=True).ok"
    yield make_row("verify --log-only", "intact", api=api)
    api = f"assert verify({str(path)!r}).ok" if is_small else ""
    yield make_row("verify", f"{video_count:,} ", api=api)
    yield pages.make_page_row("review", title, path)


def generate_search_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    for hours in runner.choose_size((1, 100), (1,)):
        path = make_embedded_case(runner.inputs, hours)
        api = f"assert search({str(path)!r}, 'a cat').moments"
        title = f"a case of {pluralize(hours, 'hour')}"
        yield runner.make_command_row("search", title, ["search", path, "a cat"], r"\.mp4", api=api)


GROUPS: dict[str, RowGroup] = {
    "small-case": partial(generate_case_rows, 1000),
    "large-case": partial(generate_case_rows, 1_000_000),
    "search": generate_search_rows,
}
