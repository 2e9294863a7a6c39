"""The workers of a cluster, as a pool.

The Dask client has its own thread, so that it keeps polling while the caller blocks.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from sensiscan.errors import SensiscanError
from sensiscan.workers.dask.events import NodeEvent, NodeEventKind
from sensiscan.workers.dask.monitor import ClusterMonitor
from sensiscan.workers.dask.node import ClusterNode
from sensiscan.workers.event_loop import EventLoopThread
from sensiscan.workers.limits import Limits
from sensiscan.workers.pool import WorkerDescription, WorkerPool

logger = logging.getLogger(__name__)

FIRST_WORKER_TIMEOUT_SECONDS = 10.0
NO_WORKER_TIMEOUT_SECONDS = 120.0
"""How long to wait after the last node has left: enough for a restart."""

_STARTUP_WAIT_SECONDS = 0.25
_REGISTRATION_POLL_SECONDS = 0.02
_CLOSE_TIMEOUT_SECONDS = 5.0


class DaskPool(WorkerPool):
    """Its user must call `update_workers` regularly."""

    def __init__(
        self,
        address: str,
        limits: Limits,
        preload_module: str = __package__,
        *,
        allow_unencrypted: bool = False,
    ) -> None:
        super().__init__()
        self._address = address
        self._nodes: list[ClusterNode] = []
        self._refusals: dict[str, NodeEvent] = {}
        self._early_events: list[NodeEvent] = []
        self._listener: Callable[[NodeEvent], None] = self._early_events.append
        self._last_available_time = time.monotonic()
        self._worker_timeout = FIRST_WORKER_TIMEOUT_SECONDS
        self._monitor = ClusterMonitor(address, limits, preload_module, allow_unencrypted)
        self._loop_thread = EventLoopThread()
        self._monitoring = self._loop_thread.submit(self._monitor.run())
        # The caller's imports would delay that thread, and with it the start of the processes.
        self._monitor.first_node_started.wait(_STARTUP_WAIT_SECONDS)

    async def initialize(self, initializer: Callable[[], WorkerDescription]) -> WorkerDescription:
        """Wait until each listed node has run `initializer` or was refused."""
        self._monitor.initializer.set_result(initializer)
        while True:
            is_settled = self._monitor.is_settled
            self.update_workers()
            if is_settled and self._nodes:
                self._worker_timeout = NO_WORKER_TIMEOUT_SECONDS
                return {}  # Each node's description is in its JOINED event.
            if is_settled and self._refusals:
                raise self._make_no_worker_error()
            await asyncio.sleep(_REGISTRATION_POLL_SECONDS)

    def set_listener(self, listener: Callable[[NodeEvent], None]) -> None:
        self._listener = listener
        for event in self._early_events:
            listener(event)

    def update_workers(self) -> None:
        if self._monitoring.done():
            self._monitoring.result()
        while not self._monitor.events.empty():
            node, event = self._monitor.events.get()
            self._nodes = [other for other in self._nodes if other is not node]
            if event.kind is NodeEventKind.JOINED:
                self._nodes.append(node)
                self._refusals.pop(event.address, None)
            elif event.kind is NodeEventKind.REFUSED:
                self._refusals[event.address] = event
            self._workers = [worker for each in self._nodes for worker in each.workers]
            self._serve_waiters()
            logger.info("%s", event)
            self._listener(event)
        if self._nodes or not self._monitor.is_settled:
            self._last_available_time = time.monotonic()
        elif time.monotonic() - self._last_available_time > self._worker_timeout:
            raise self._make_no_worker_error()

    def close(self) -> None:
        self._loop_thread.close(_CLOSE_TIMEOUT_SECONDS)

    def _make_no_worker_error(self) -> SensiscanError:
        causes = "".join(f"; {event}" for event in self._refusals.values())
        remedy = "Fix that, or start another worker," if causes else "Start one"
        return SensiscanError(
            f"the cluster at {self._address} has no worker that can be used{causes}. "
            f"{remedy} and run the same command again"
        )
