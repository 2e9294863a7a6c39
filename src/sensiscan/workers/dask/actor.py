"""The actor on a node, which supervises one worker process for each of the node's threads.

No task is unpickled or run in the Dask worker itself, so none can crash or block it.
"""

import asyncio
import multiprocessing
import pickle
import time
from functools import partial
from importlib import import_module

from sensiscan.workers.dask.task_wrapper import run_checked_task
from sensiscan.workers.limits import Limits
from sensiscan.workers.process import CHECK_INTERVAL_SECONDS, WorkerProcess
from sensiscan.workers.task import TaskState, WorkerFailedError, serialize_error

QUEUE_TIMEOUT_SECONDS = 0.5
"""A task that waits this long behind another is rejected, since other workers may be idle."""


class NodeActor:
    """Its methods are coroutines, so that Dask runs them on the node's long-lived main thread.

    It closes itself if the client does not poll it for `client_timeout_seconds`.
    """

    def __init__(self, process_count: int, limits: Limits, client_timeout_seconds: float) -> None:
        self._process_count, self._limits = process_count, limits
        self._client_timeout_seconds = client_timeout_seconds

    async def open(self, preload_module: str) -> None:
        """Start the processes, which import `preload_module` while the client does the same."""
        # Dask's workers are daemons, which may not have children because they could be orphaned.
        # Ours exit with their parent.
        multiprocessing.current_process().daemon = False
        self._processes = [WorkerProcess(self._limits) for _ in range(self._process_count)]
        self._locks = [asyncio.Lock() for _ in self._processes]
        self._running: set[asyncio.Task[bytearray]] = set()
        self._last_poll_time = time.monotonic()
        self._is_closed = False
        self._watchdog = asyncio.create_task(self._close_on_client_timeout())
        for process in self._processes:
            process.start(partial(import_module, preload_module))

    async def initialize(self, index: int, pickled_initializer: bytes) -> bytes:
        result = await self.run_task(index, pickled_initializer, False)
        self._processes[index].set_initializer(
            partial(run_checked_task, pickled_initializer), has_run=True
        )
        return result

    async def run_task(self, index: int, pickled_task: bytes, needs_state: bool) -> bytes:
        """Return the serialized result or error."""
        payload = pickle.dumps(partial(run_checked_task, pickled_task))
        try:
            async with asyncio.timeout(QUEUE_TIMEOUT_SECONDS):
                await self._locks[index].acquire()
        except TimeoutError:
            return serialize_error(WorkerFailedError("the worker is busy", TaskState.REJECTED))
        try:
            self._require_open()
            task = asyncio.create_task(
                self._processes[index].run_pickled_task(payload, needs_state)
            )
            self._running.add(task)
            await asyncio.wait([task])
            self._running.remove(task)
            self._require_open()
            return bytes(task.result())
        except Exception as error:
            return serialize_error(error)
        finally:
            self._locks[index].release()

    async def poll_positions(self) -> list[float]:
        """Return each process's `position_seconds`, and reset the client timeout."""
        self._require_open()
        self._last_poll_time = time.monotonic()
        return [process.position_seconds for process in self._processes]

    async def close(self) -> None:
        self._is_closed = True
        for task in self._running:
            task.cancel()
        if self._running:
            await asyncio.wait(self._running)
        for process in self._processes:
            process.stop()

    def _require_open(self) -> None:
        if self._is_closed:
            raise WorkerFailedError(
                "the worker stopped serving this client", TaskState.DISCONNECTED
            )

    async def _close_on_client_timeout(self) -> None:
        while not self._is_closed:
            await asyncio.sleep(CHECK_INTERVAL_SECONDS)
            if time.monotonic() - self._last_poll_time > self._client_timeout_seconds:
                await self.close()
