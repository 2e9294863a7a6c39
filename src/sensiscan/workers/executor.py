"""A synchronous interface to supervised local workers."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from functools import partial
from typing import TypeVar

from sensiscan.workers.event_loop import EventLoopThread
from sensiscan.workers.limits import Limits
from sensiscan.workers.pool import LocalPool, WorkerLease
from sensiscan.workers.process import CHECK_INTERVAL_SECONDS
from sensiscan.workers.task import WorkerSetupError

T = TypeVar("T")
ItemT = TypeVar("ItemT")


class WorkerExecutor:
    """Runs tasks in the order of their submission. Any thread may use it."""

    def __init__(self, limits: Limits) -> None:
        self._pool = LocalPool(limits)
        self._loop_thread = EventLoopThread()
        self.worker_count = self._pool.size

    def submit(self, task: Callable[[], T], *, retry: bool = True) -> Future[T]:
        """Queue `task`. Cancelling the future while the task runs kills its process.

        A crash, a stall or exceeded memory gives `WorkerFailedError`: with `retry`, the second.
        """
        return self._loop_thread.submit(self._run_task(task, retry))

    def close(self) -> None:
        """Cancel all tasks and kill the workers."""
        self._loop_thread.close()
        self._pool.close()

    async def _run_task(self, task: Callable[[], T], retry: bool) -> T:
        with WorkerLease(self._pool) as lease:
            return await (lease.run_with_retry(task) if retry else lease.run_task(task))


def map_in_workers(
    function: Callable[[ItemT], T],
    items: Iterable[ItemT],
    limits: Limits,
    on_wait: Callable[[], None] = lambda: None,
) -> Iterator[tuple[ItemT, T | Exception]]:
    """Yield each item with `function(item)` or its exception, in order of completion.

    `items` is consumed lazily. A task whose worker fails is retried once. `on_wait` is called at
    least every `CHECK_INTERVAL_SECONDS` while waiting. `WorkerSetupError` is raised, not yielded.
    """
    pending: dict[Future[T], ItemT] = {}

    def collect_results(max_pending: int) -> Iterator[tuple[ItemT, T | Exception]]:
        while len(pending) > max_pending:
            for future in wait(pending, CHECK_INTERVAL_SECONDS, FIRST_COMPLETED).done:
                try:
                    result: T | Exception = future.result()
                except WorkerSetupError:
                    raise
                except Exception as error:
                    result = error
                yield pending.pop(future), result
            on_wait()

    with closing(WorkerExecutor(limits)) as executor:
        for item in items:
            pending[executor.submit(partial(function, item))] = item
            # Some tasks stay queued, so that no worker waits for this thread.
            yield from collect_results(2 * executor.worker_count)
        yield from collect_results(0)
