"""Shows progress as live bars on a terminal, and as periodic plain lines elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from sensiscan.cli.console import get_console
from sensiscan.formatting import escape_unprintable, format_duration

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

LOG_INTERVAL_SECONDS = 10
_MIN_SECONDS_FOR_ESTIMATE = 2


class ProgressDisplay:
    def __init__(self, bars: "Progress") -> None:
        self._bars = bars
        self._task_ids: dict[str, TaskID] = {}
        self._first_samples: dict[str, tuple[float, float]] = {}
        self._last_completed: dict[str, float] = {}
        self._last_log_time = time.monotonic()

    def update(self, label: str, completed: float, total: float | None, detail: str = "") -> None:
        """Create or update the bar named `label`. `total` is None while it is unknown."""
        now = time.monotonic()
        # Training reuses a label for each pass, and the passes run at different rates.
        if completed < self._last_completed.get(label, 0):
            del self._first_samples[label]
        self._last_completed[label] = completed
        start_time, initial = self._first_samples.setdefault(label, (now, completed))
        fields = [f"{completed / total:.0%}" if total else "", escape_unprintable(detail)]
        if total and initial < completed < total and now - start_time > _MIN_SECONDS_FOR_ESTIMATE:
            remaining_seconds = (now - start_time) * (total - completed) / (completed - initial)
            fields.append(f"{format_duration(remaining_seconds)} left")
        text = ", ".join(filter(None, fields))
        if self._bars.console.is_interactive:
            if label not in self._task_ids:
                self._task_ids[label] = self._bars.add_task(label, total=total, text=text)
            self._bars.update(self._task_ids[label], completed=completed, total=total, text=text)
        elif now - self._last_log_time >= LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            self.print_message(f"{label}: {text}")

    def print_message(self, text: str, style: str | None = None) -> None:
        """Print a permanent line above the bars."""
        self._bars.console.print(escape_unprintable(text), style=style)


@contextmanager
def open_progress_display() -> Iterator[ProgressDisplay]:
    from rich.progress import BarColumn, Progress, TextColumn

    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=12),
        TextColumn("{task.fields[text]}", markup=False),
        console=get_console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
    )
    with bars if bars.console.is_interactive else nullcontext():
        yield ProgressDisplay(bars)
