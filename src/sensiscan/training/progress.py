"""Progress reporting and parallel execution for training and evaluation."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import joblib

from sensiscan.errors import SensiscanError, UsageError

T = TypeVar("T")


def _ignore_arguments(*_: object) -> None:
    pass


@dataclass(frozen=True, slots=True)
class Progress:
    show: Callable[[str, float, float], None] = _ignore_arguments
    """Called with a step's label, its completed count and its total count."""
    say: Callable[[str], None] = _ignore_arguments
    """Called with messages for the user, such as why a video was skipped."""
    jobs: int | None = None
    """The number of worker processes; one per core by default."""
    on_skip: Callable[[Path, str], None] = _ignore_arguments
    """Called with each video that is left out, and the reason."""

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"jobs must be 1 or more; got {self.jobs}")

    def report_skipped_video(self, path: Path, reason: str) -> None:
        self.say(f"Skipped {path}: {reason}")
        self.on_skip(path, reason)

    def track_items(self, label: str, items: Iterable[T], total: int) -> Iterator[T]:
        for completed_count, item in enumerate(items, 1):
            self.show(label, completed_count, total)
            yield item

    def run_tasks(
        self,
        label: str,
        function: Callable[..., T],
        tasks: Sequence[tuple[Any, ...]],
        *,
        use_threads: bool = False,
    ) -> Iterator[T]:
        """Run `function(*task)` for each task in parallel, and yield the results in order."""
        backend = "threading" if use_threads else "loky"
        pool = joblib.Parallel(self.jobs or -1, backend, "generator", max_nbytes=None)
        results = pool(joblib.delayed(function)(*task) for task in tasks)
        try:
            yield from self.track_items(label, results, len(tasks))
        except BrokenExecutor as error:
            cause = "memory ran out, or a video crashed the decoder"
            raise SensiscanError(f"{label}: a worker process died; perhaps {cause}") from error
        finally:
            # If the caller stops early, joblib warns about the unused results.
            with warnings.catch_warnings(action="ignore"):
                results.close()
