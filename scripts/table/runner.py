"""Makes rows that run a command, and the same job through the API."""

import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from measurement import SENSISCAN, Measurement, MeasurementError, measure_command

import sensiscan
from sensiscan import Status
from sensiscan.media.frame_selection import MIN_TRIAGE_DURATION_SECONDS
from table.inputs import InputStore, ScanInput
from table.reads import ReadCounter, warm_page_cache
from table.reference_times import time_baseline, time_ffmpeg
from table.rows import Remark, Row, RowResult

T = TypeVar("T")
_MAX_REPEATED_SECONDS = 1.5
_PARENT_TIME_CODE = """
import os, time
times = []
run_scan({directory!r}, {case!r}, on_progress=lambda _: times.append(time.process_time()))
print(times[-1] - times[0], sum(os.times()[2:4]))
"""


@dataclass(frozen=True)
class BenchmarkRunner:
    inputs: InputStore
    temporary_directory: Path
    quick: bool

    def choose_size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def make_temporary_path(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self.temporary_directory), name)

    def make_command_row(
        self,
        title: str,
        input_title: str,
        arguments: Sequence[object],
        expected: str,
        *remarks: Remark,
        api: str = "",
    ) -> Row:
        """`expected` is a regex for the output. Each run has a new working directory."""

        def run_once(*command: object) -> Measurement:
            with tempfile.TemporaryDirectory(dir=self.temporary_directory) as directory:
                return measure_command("env", "-C", directory, *command)

        def measure_row() -> RowResult:
            for argument in arguments:
                if isinstance(argument, Path) and argument.exists():
                    warm_page_cache(argument)
            measurement = _measure_median(lambda: run_once(*SENSISCAN, *arguments))
            if not re.search(expected, measurement.output):
                raise MeasurementError(f"no {expected!r} in: {measurement.output}")
            if not api:
                return RowResult(measurement)
            api_measurement = _measure_median(lambda: run_once(*_build_api_command(api)))
            return RowResult(measurement, api_measurement.wall_seconds)

        return Row(title, input_title, measure_row, remarks)

    def make_scan_row(
        self,
        scan_input: ScanInput,
        options: str = "",
        *remarks: Remark,
        api: str | None = None,
        case: Path | None = None,
        with_references: bool = True,
        context: Callable[[], AbstractContextManager[Sequence[object]]] = lambda: nullcontext(()),
    ) -> Row:
        """`api` has `options` as keywords. `context` wraps the scan, and yields extra options.

        `with_references` also times FFmpeg and the baseline. With `case`, the scan runs only once.
        """
        videos, read_ratios = scan_input.videos, []
        is_triage = "--triage" in options and videos.seconds > MIN_TRIAGE_DURATION_SECONDS
        status = Status.TRIAGED if is_triage else Status.COMPLETE

        def run_once(
            command: Callable[[Path], Sequence[object]], case_path: Path | None = None
        ) -> Measurement:
            case_path = case_path or self.make_temporary_path("case.db")
            counter = ReadCounter(self.temporary_directory, scan_input.directory)
            size = warm_page_cache(scan_input.directory)
            measurement = measure_command(*counter.prefix, *command(case_path))
            _check_statuses(case_path, scan_input, status)
            read_ratios.append(counter.total_bytes / size)
            return measurement

        def build_api_command(case_path: Path) -> Sequence[object]:
            return _build_api_command(
                f"run_scan({str(scan_input.directory)!r}, {str(case_path)!r}, {api})"
            )

        def measure_row() -> RowResult:
            with context() as extra_options:

                def build_cli_command(case_path: Path) -> Sequence[object]:
                    arguments = scan_input.directory, "--case", case_path, *options.split()
                    return *SENSISCAN, "scan", *arguments, *extra_options

                if case:
                    measurement = run_once(build_cli_command, case)
                else:
                    measurement = _measure_median(lambda: run_once(build_cli_command))
            # Cluster workers are not child processes, so their memory and reads are unknown.
            if extra_options:
                return RowResult(Measurement(measurement.wall_seconds))
            read_ratio, api_seconds = read_ratios[-1], None
            if api is not None:
                api_seconds = _measure_median(lambda: run_once(build_api_command)).wall_seconds
            if not (videos and with_references):
                return RowResult(measurement, api_seconds, read_ratio=read_ratio)
            reference_seconds = time_ffmpeg(videos), time_baseline(videos)
            return RowResult(measurement, api_seconds, *reference_seconds, read_ratio)

        return Row(f"scan {options}".strip(), scan_input.title, measure_row, remarks)

    def make_parent_row(self, scan_input: ScanInput) -> Row:
        """Measure the parent's CPU time, which limits how many workers it can feed."""

        def measure_row() -> RowResult:
            case = self.make_temporary_path("case.db")
            code = _PARENT_TIME_CODE.format(directory=str(scan_input.directory), case=str(case))
            measurement = measure_command(*_build_api_command(code))
            parent, workers = map(float, measurement.output.split()[-2:])
            count = scan_input.videos.count if scan_input.videos else scan_input.picture_count
            note = (
                f"after start-up, the parent takes {1000 * parent / count:.1f} ms of CPU a file, "
                f"so it can feed {workers / parent:.0f} workers"
            )
            return RowResult(None, measurement.wall_seconds, note=note)

        return Row("scan", scan_input.title, measure_row)

    def make_rescan_row(
        self, first: Row, scan_input: ScanInput, case: Path, options: str = ""
    ) -> Row:
        """Scan again into the case that `first` fills."""
        rescan_row = self.make_scan_row(scan_input, options, case=case, with_references=False)

        def measure_row() -> RowResult:
            first.result  # noqa: B018
            return rescan_row.measure()

        return Row(rescan_row.command, "the same, into the finished case", measure_row)


RowGroup = Callable[[BenchmarkRunner], Iterator[Row]]
"""Generates its inputs as it yields its rows, without measuring them."""


def _measure_median(run: Callable[[], Measurement]) -> Measurement:
    """Return the median of three runs, or a single run if it is long."""
    first = run()
    if first.wall_seconds >= _MAX_REPEATED_SECONDS:
        return first
    return sorted([first, run(), run()], key=lambda measurement: measurement.wall_seconds)[1]


def _build_api_command(code: str) -> Sequence[str]:
    names = [name for name in sensiscan.__all__ if re.search(rf"(?<![.\w]){name}\(", code)]
    return sys.executable, "-c", f"from sensiscan import {', '.join(names)}\n" + code


def _check_statuses(case: Path, scan_input: ScanInput, status: Status) -> None:
    with sensiscan.open_case(case) as opened_case:
        actual = {name: count for name, count in opened_case.summary().statuses.items() if count}
    expected = {
        status: scan_input.videos.count if scan_input.videos else scan_input.picture_count,
        Status.NOT_VIDEO: scan_input.non_video_count,
        Status.UNREADABLE: scan_input.unreadable_count,
    }
    if actual != {name: count for name, count in expected.items() if count}:
        raise MeasurementError(
            f"the scan of {scan_input.directory} has the statuses {actual}, expected {expected}"
        )
