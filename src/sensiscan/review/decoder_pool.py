"""Runs decoding tasks in supervised workers, so that no video can hang or crash the server."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from sensiscan.errors import SensiscanError
from sensiscan.evidence.failures import describe_failure
from sensiscan.review.frame_server import VideoSource, warm_up_worker
from sensiscan.workers.executor import WorkerExecutor
from sensiscan.workers.limits import Limits
from sensiscan.workers.process import CHECK_INTERVAL_SECONDS
from sensiscan.workers.task import WorkerFailedError

T = TypeVar("T")

STALL_SECONDS = 30
_DEFAULT_LIMITS = Limits(jobs=1, stall_seconds=STALL_SECONDS)
_WORKER_COUNT = 3  # for the current, the next and the previous file
# About a worker's start-up time: until then, finishing an abandoned task is cheaper than a restart.
_CANCEL_DELAY_SECONDS = 0.5


class PlaybackError(SensiscanError):
    """A video cannot be played. The message gives the cause without the path."""


def describe_task_error(error: Exception) -> str:
    is_described = isinstance(error, SensiscanError | WorkerFailedError)
    return str(error) if is_described else describe_failure(error).message


class _DecoderWorker:
    def __init__(self, limits: Limits) -> None:
        self.executor = WorkerExecutor(limits)
        self.lock = threading.Lock()
        self.source: VideoSource | None = None
        self.executor.submit(warm_up_worker, retry=False)


class DecoderPool:
    """Sends all tasks for one file to the same worker, which has hashed it and keeps it open."""

    def __init__(self, limits: Limits = _DEFAULT_LIMITS) -> None:
        self._workers = [_DecoderWorker(limits) for _ in range(_WORKER_COUNT)]
        self._lock = threading.Lock()
        self._is_closed = False

    def run_task(
        self, source: VideoSource, task: Callable[[], T], is_abandoned: Callable[[], bool]
    ) -> T:
        """Run `task` in the worker for `source`, and cancel it if `is_abandoned()` stays true."""
        worker = self._select_worker(source)
        with worker.lock:
            if self._is_closed or is_abandoned():
                raise PlaybackError("decoding was cancelled")
            future = worker.executor.submit(task, retry=False)
            if not self._wait_or_cancel(future, is_abandoned):
                if not self._is_closed:
                    worker.executor.submit(warm_up_worker, retry=False)
                raise PlaybackError("decoding was cancelled")
        try:
            return future.result()
        except Exception as error:
            raise PlaybackError(describe_task_error(error)) from error

    def close(self) -> None:
        self._is_closed = True
        for worker in self._workers.copy():
            with worker.lock:
                worker.executor.close()

    def _select_worker(self, source: VideoSource) -> _DecoderWorker:
        """Prefer the worker that has `source`, then an idle one, then the least recently used."""
        with self._lock:
            worker = min(self._workers, key=lambda w: (w.source != source, w.lock.locked()))
            self._workers.remove(worker)
            self._workers.append(worker)
            worker.source = source
        return worker

    def _wait_or_cancel(self, future: Future[T], is_abandoned: Callable[[], bool]) -> bool:
        """Return whether `future` finished. Cancelling it kills its worker process."""
        deadline = time.monotonic() + _CANCEL_DELAY_SECONDS
        while not wait([future], CHECK_INTERVAL_SECONDS).done:
            if not is_abandoned():
                deadline = time.monotonic() + _CANCEL_DELAY_SECONDS
            if (self._is_closed or time.monotonic() > deadline) and future.cancel():
                return False
        return True
