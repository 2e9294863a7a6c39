"""Polls the Dask scheduler, and registers each node that it lists."""

import asyncio
import logging
import threading
import warnings
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from queue import SimpleQueue
from typing import Any

import dask
from distributed import Client
from distributed.utils import silence_logging_cmgr
from distributed.versions import VersionMismatchWarning

from sensiscan.errors import SensiscanError
from sensiscan.workers.dask.events import NodeEvent, NodeEventKind
from sensiscan.workers.dask.node import (
    CLOSE_TIMEOUT_SECONDS,
    POLL_INTERVAL_SECONDS,
    RESPONSE_TIMEOUT_SECONDS,
    ClusterNode,
)
from sensiscan.workers.limits import Limits
from sensiscan.workers.task import Task, WorkerFailedError, WorkerSetupError
from sensiscan.workers.transport import is_exposed_address

CONNECT_TIMEOUT_SECONDS = 10.0
_CERTIFICATE_KEY = "distributed.comm.tls.client.cert"


class ClusterMonitor:
    """`run` has its own thread; the public attributes are shared with the pool's."""

    def __init__(
        self, address: str, limits: Limits, preload_module: str, allow_unencrypted: bool
    ) -> None:
        self.events: SimpleQueue[tuple[ClusterNode, NodeEvent]] = SimpleQueue()
        self.initializer: Future[Task] = Future()
        # Otherwise the first node to stop waiting for it would cancel it for all.
        self.initializer.set_running_or_notify_cancel()
        self.first_node_started = threading.Event()
        self._address, self._limits, self._preload_module = address, limits, preload_module
        self._allow_unencrypted = allow_unencrypted
        self._is_connected = False
        self._registering: set[str] = set()
        self._node_tasks: dict[str, asyncio.Task[None]] = {}

    @property
    def is_settled(self) -> bool:
        """Whether every listed node has joined or was refused."""
        return self._is_connected and not self._registering

    async def run(self) -> None:
        """Run until cancelled, or raise `SensiscanError`."""
        # Whatever matters in Dask's warnings and logs is reported once, by our own errors.
        warnings.filterwarnings("ignore", category=VersionMismatchWarning)
        with silence_logging_cmgr(logging.CRITICAL + 1):
            async with self._connect_client() as client:
                try:
                    while True:
                        await self._update_nodes(client)
                        await asyncio.sleep(POLL_INTERVAL_SECONDS)
                finally:
                    for task in self._node_tasks.values():
                        task.cancel()
                    await asyncio.gather(*self._node_tasks.values(), return_exceptions=True)

    @asynccontextmanager
    async def _connect_client(self) -> AsyncIterator[Client]:
        client = None
        try:
            try:
                client = Client(
                    self._address,
                    timeout=CONNECT_TIMEOUT_SECONDS,
                    name="sensiscan",
                    asynchronous=True,
                    set_as_default=False,
                    direct_to_workers=True,
                )
                await client
            except Exception as error:
                cause = _describe_connection_error(self._address, error)
                raise SensiscanError(
                    f"cannot use the scheduler at {self._address}: {cause}"
                ) from error
            with client.as_current():
                yield client
        finally:
            if client is not None:
                with suppress(Exception):
                    await client.close(timeout=CLOSE_TIMEOUT_SECONDS)

    async def _update_nodes(self, client: Client) -> None:
        try:
            async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                thread_counts = await client.nthreads()
        except Exception as error:
            raise SensiscanError(
                f"the scheduler at {self._address} was lost; "
                "start it and its workers, and run the same command to resume"
            ) from error
        for address in self._node_tasks.keys() - thread_counts.keys():
            self._node_tasks.pop(address).cancel()
        for address in sorted(thread_counts.keys() - self._node_tasks.keys()):
            count = min(thread_counts[address], self._limits.jobs or thread_counts[address])
            self._registering.add(address)
            self._node_tasks[address] = asyncio.create_task(
                self._manage_node(client, address, count)
            )
        self._is_connected = True

    async def _manage_node(self, client: Client, address: str, process_count: int) -> None:
        """A node that timed out is registered again while it is listed; a refused one is not."""
        while True:
            node = ClusterNode(address, process_count, self._limits)
            try:
                description = await self._register_node(client, node)
                self._emit_event(node, NodeEventKind.JOINED, processes=process_count, **description)
                self._registering.discard(address)
                try:
                    await node.wait_for_disconnect()
                except asyncio.CancelledError:
                    self._emit_event(node, NodeEventKind.LEFT)
                    raise
                self._emit_event(node, NodeEventKind.LEFT)
            except WorkerSetupError as error:
                self._emit_event(node, NodeEventKind.REFUSED, cause=str(error))
                return
            finally:
                self._registering.discard(address)
                await node.close()
            await asyncio.sleep(2 * POLL_INTERVAL_SECONDS)

    async def _register_node(self, client: Client, node: ClusterNode) -> Any:
        """Return the initializer's result on the node, or raise `WorkerSetupError`."""
        if is_exposed_address(node.address) and not self._allow_unencrypted:
            raise WorkerSetupError("it has no TLS, and --allow-unencrypted-cluster was not given")
        try:
            await node.start(client, self._preload_module)
            self.first_node_started.set()
            return await node.initialize(await asyncio.wrap_future(self.initializer))
        except Exception as error:
            raise WorkerSetupError(_describe_setup_error(error)) from error

    def _emit_event(self, node: ClusterNode, kind: NodeEventKind, **details: object) -> None:
        self.events.put((node, NodeEvent(kind, node.address, details)))


def _describe_setup_error(error: Exception) -> str:
    match error:
        case ImportError():
            return f"its sensiscan is missing or of another version ({error})"
        case TimeoutError():
            return f"it did not respond within {RESPONSE_TIMEOUT_SECONDS:g} s"
        case SensiscanError() | WorkerFailedError():
            return str(error)
    return f"it could not be initialized: {type(error).__name__}: {error}"


def _describe_connection_error(address: str, error: BaseException) -> str:
    if address.startswith("tls:") and not dask.config.get(_CERTIFICATE_KEY):
        return f"Dask's configuration names no certificate under {_CERTIFICATE_KEY}"
    # Dask reports a refused connection or certificate as a timeout.
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split()) or f"no response within {CONNECT_TIMEOUT_SECONDS:g} s"
