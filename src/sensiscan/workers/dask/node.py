"""The client's side of one node. Only `RemoteWorker` is used outside the Dask client's thread."""

import asyncio
import pickle
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from distributed import Client

from sensiscan.workers.dask.actor import QUEUE_TIMEOUT_SECONDS, NodeActor
from sensiscan.workers.dask.build_info import get_build_info, require_same_versions
from sensiscan.workers.limits import Limits
from sensiscan.workers.task import (
    Task,
    TaskState,
    WorkerFailedError,
    WorkerSetupError,
    deserialize_result,
)

POLL_INTERVAL_SECONDS = 1.0
RESPONSE_TIMEOUT_SECONDS = 30.0
"""After this long without a message, each side treats the other as disconnected."""
CLOSE_TIMEOUT_SECONDS = 2.0

_MIN_SHORT_TASKS_FOR_QUEUEING = 4


class ClusterNode:
    def __init__(self, address: str, process_count: int, limits: Limits) -> None:
        self.address = address
        self.workers = [RemoteWorker(self, index) for index in range(process_count)]
        self.loop = asyncio.get_running_loop()
        self._limits = limits
        self._actor: Any = None
        self._disconnected: asyncio.Future[WorkerSetupError | None] = self.loop.create_future()
        self._polling: asyncio.Task[None] | None = None

    async def start(self, client: Client, preload_module: str) -> None:
        """Check the node's build, and start its actor and its processes."""
        async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
            # By a plain call, since another version might not be able to unpickle the actor.
            builds = await client.run(get_build_info, workers=[self.address])
            require_same_versions(get_build_info(), builds[self.address])
            # As bytes, so that the scheduler does not need sensiscan.
            actor = pickle.dumps(
                NodeActor(len(self.workers), self._limits, RESPONSE_TIMEOUT_SECONDS)
            )
            self._actor = await client.submit(
                pickle.loads, actor, actor=True, workers=[self.address], pure=False
            )
            await self._actor.open(preload_module)
        self._polling = asyncio.create_task(self._poll_positions())

    async def initialize(self, initializer: Task) -> Any:
        """Run `initializer` in every process, and return the first one's result."""
        pickled = pickle.dumps(initializer)
        calls = (self._call_actor(self._actor.initialize, w.index, pickled) for w in self.workers)
        return (await asyncio.gather(*calls))[0]

    async def wait_for_disconnect(self) -> None:
        """Raise `WorkerSetupError` if that was the cause."""
        if error := await asyncio.shield(self._disconnected):
            raise error

    async def close(self) -> None:
        self._disconnect()
        if self._polling:
            self._polling.cancel()
            with suppress(Exception):  # The actor's client timeout then closes it.
                async with asyncio.timeout(CLOSE_TIMEOUT_SECONDS):
                    await self._actor.close()

    async def run_task(self, index: int, pickled_task: bytes, needs_state: bool) -> Any:
        if self._disconnected.done():
            raise self._make_error(TaskState.REJECTED)
        try:
            return await self._call_actor(self._actor.run_task, index, pickled_task, needs_state)
        except WorkerSetupError as error:
            self._disconnect(error)
            raise self._make_error(TaskState.REJECTED) from error

    async def _call_actor(self, method: Callable[..., Awaitable[bytes]], *arguments: object) -> Any:
        """Fail on a disconnect, where Dask would wait for the node to come back."""
        reply = asyncio.ensure_future(method(*arguments))
        either: list[asyncio.Future[Any]] = [reply, self._disconnected]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if reply.done() and not reply.exception():
            return deserialize_result(reply.result())
        reply.cancel()
        self._disconnect()
        is_refused = self._disconnected.result() is not None
        raise self._make_error(TaskState.REJECTED if is_refused else TaskState.DISCONNECTED)

    async def _poll_positions(self) -> None:
        with suppress(Exception):
            while True:
                async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                    positions = await self._actor.poll_positions()
                for worker in self.workers:
                    worker.position_seconds = positions[worker.index]
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
        self._disconnect()

    def _disconnect(self, cause: WorkerSetupError | None = None) -> None:
        if not self._disconnected.done():
            self._disconnected.set_result(cause)

    def _make_error(self, state: TaskState) -> WorkerFailedError:
        return WorkerFailedError(f"the worker {self.address} disconnected from the cluster", state)


class RemoteWorker:
    """One worker process of a node."""

    def __init__(self, node: ClusterNode, index: int) -> None:
        self.index = index
        self.position_seconds = 0.0
        self._node = node
        self._pending: set[Future[Any]] = set()
        self._short_task_count = 0

    @property
    def capacity(self) -> int:
        """While tasks are short, the next one is queued on the node to hide the round trip."""
        return 2 if self._short_task_count >= _MIN_SHORT_TASKS_FOR_QUEUEING else 1

    @property
    def has_result(self) -> bool:
        return any(future.done() for future in self._pending)

    @property
    def failure_domain(self) -> list["RemoteWorker"]:
        return self._node.workers

    async def run_task(self, task: Task, *, needs_state: bool = False) -> Any:
        start_time = time.monotonic()
        coroutine = self._node.run_task(self.index, pickle.dumps(task), needs_state)
        self._pending.add(future := asyncio.run_coroutine_threadsafe(coroutine, self._node.loop))
        try:
            return await asyncio.wrap_future(future)
        finally:
            self._pending.remove(future)
            is_short = time.monotonic() - start_time < QUEUE_TIMEOUT_SECONDS
            self._short_task_count = self._short_task_count + 1 if is_short else 0
            self.position_seconds = 0.0
