"""A row of the table, and its formatting."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from measurement import Measurement

_COLUMNS = ("Command", "Input", "Time", "API", "FFmpeg", "Baseline", "MB", "Read", "Remarks")
HEADER = f"| {' | '.join(_COLUMNS)} |\n|---|---|{'--:|' * 6}---|"


@dataclass(frozen=True)
class RowResult:
    measurement: Measurement | None
    api_seconds: float | None = None
    ffmpeg_seconds: float | None = None
    baseline_seconds: float | None = None
    read_ratio: float | None = None
    """The bytes read from the evidence, as a multiple of its size."""
    note: str = ""


Remark = Callable[[RowResult], str]


@dataclass(frozen=True)
class Row:
    """Measured on the first access to `result`, which may come from another row's remark."""

    command: str
    input_title: str
    measure: Callable[[], RowResult]
    remarks: tuple[Remark, ...] = ()

    @cached_property
    def result(self) -> RowResult:
        return self.measure()


def format_target(
    value: float, *, maximum: float | None = None, minimum: float | None = None
) -> str:
    if maximum is not None:
        return f" (target ≤ {maximum:g}{'' if value <= maximum else ', **missed**'})"
    if minimum is not None:
        return f" (target ≥ {minimum:g}{'' if value >= minimum else ', **missed**'})"
    return ""


def check_time_limit(seconds: float) -> Remark:
    return lambda result: format_target(result.measurement.wall_seconds, maximum=seconds).strip(
        " ()"
    )


def compare_with_baseline(maximum: float | None = None) -> Remark:
    def format_remark(result: RowResult) -> str:
        if not result.baseline_seconds:
            return "the baseline cannot decode it"
        ratio = result.measurement.wall_seconds / result.baseline_seconds
        return f"{ratio:.2f} of the baseline's time{format_target(ratio, maximum=maximum)}"

    return format_remark


def compare_duration(other: Row, name: str, maximum: float | None = None) -> Remark:
    def format_remark(result: RowResult) -> str:
        ratio = result.measurement.wall_seconds / other.result.measurement.wall_seconds
        return f"{ratio:.2f} times as long as {name}{format_target(ratio, maximum=maximum)}"

    return format_remark


def compare_speed(other: Row, name: str, minimum: float | None = None) -> Remark:
    def format_remark(result: RowResult) -> str:
        ratio = other.result.measurement.wall_seconds / result.measurement.wall_seconds
        return f"{ratio:.2f} times as fast as {name}{format_target(ratio, minimum=minimum)}"

    return format_remark


def compare_with_tenth(tenth: Row) -> tuple[Remark, Remark]:
    def compare_memory(result: RowResult) -> str:
        ratio = result.measurement.peak_memory_mb / tenth.result.measurement.peak_memory_mb
        return f"{ratio:.2f} times the memory"

    return compare_duration(tenth, "a tenth of it", maximum=11), compare_memory


def format_row(row: Row) -> tuple[str, bool]:
    """Return the Markdown line, and whether the measurement succeeded."""
    cells, succeeded = [""] * 6, True
    try:
        result = row.result
        times = (
            result.measurement and result.measurement.wall_seconds,
            result.api_seconds,
            result.ffmpeg_seconds,
            result.baseline_seconds,
        )
        memory = (
            f"{result.measurement.peak_memory_mb:,.0f}"
            if result.measurement and result.measurement.peak_memory_mb
            else ""
        )
        read = "" if result.read_ratio is None else f"{result.read_ratio:.2f}"
        cells = [*map(_format_seconds, times), memory, read]
        remarks = [result.note, *(format_remark(result) for format_remark in row.remarks)]
    except Exception:
        traceback.print_exc()
        remarks, succeeded = ["**failed**"], False
    cells = [f"`{row.command}`", row.input_title, *cells, "; ".join(filter(None, remarks))]
    return f"| {' | '.join(cells)} |", succeeded


def _format_seconds(value: float | None) -> str:
    return "" if value is None else f"{value:.{2 if value < 10 else 1}f} s"
