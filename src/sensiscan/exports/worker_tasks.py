"""Reads the evidence in supervised workers, so that no file can hang or crash an export."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from sensiscan.errors import SensiscanError
from sensiscan.evidence.failures import describe_failure
from sensiscan.exports.originals import MISSING_MESSAGE, OriginalFile, OriginalUnavailableError
from sensiscan.workers.executor import map_in_workers
from sensiscan.workers.limits import Limits

ArgumentT = TypeVar("ArgumentT")
ResultT = TypeVar("ResultT")


def run_original_tasks(
    function: Callable[[OriginalFile, ArgumentT], ResultT],
    tasks: Sequence[tuple[OriginalFile, ArgumentT]],
    limits: Limits,
    on_progress: Callable[[int, int], None],
) -> list[ResultT | OriginalUnavailableError]:
    """Return each task's result, or why it has none. Any other `SensiscanError` is raised."""
    results: dict[int, ResultT | OriginalUnavailableError] = {
        index: OriginalUnavailableError(MISSING_MESSAGE)
        for index, (original, _) in enumerate(tasks)
        if not original.is_present
    }
    # Sorted by locator, because a worker keeps only its most recent containers open.
    items = [(index, *task) for index, task in enumerate(tasks) if index not in results]
    items.sort(key=lambda item: item[1].locators[0])
    for (index, *_), result in map_in_workers(
        partial(_call_function, function),
        items,
        limits,
        lambda: on_progress(len(results), len(tasks)),
    ):
        if isinstance(result, OriginalUnavailableError) or not isinstance(result, Exception):
            results[index] = result
        elif isinstance(result, SensiscanError):
            raise result
        else:
            results[index] = OriginalUnavailableError(describe_failure(result).message)
    return [results[index] for index in range(len(tasks))]


def _call_function(
    function: Callable[[OriginalFile, ArgumentT], ResultT],
    item: tuple[int, OriginalFile, ArgumentT],
) -> ResultT:
    return function(*item[1:])
