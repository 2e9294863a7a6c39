"""The parent's side of one supervised worker process.

Each process has its own socket, so that one that dies takes no shared lock or queue with it.
"""

import asyncio
import logging
import multiprocessing
import os
import pickle
import signal
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.sharedctypes import RawValue
from typing import Any

import psutil

from sensiscan.formatting import format_duration
from sensiscan.passwords import get_passwords
from sensiscan.workers.heartbeat import Heartbeat
from sensiscan.workers.limits import Limits
from sensiscan.workers.main_loop import MESSAGE_HEADER, add_header, serve_tasks
from sensiscan.workers.task import (
    Task,
    TaskState,
    WorkerFailedError,
    WorkerSetupError,
    deserialize_result,
)

logger = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 0.25
_EXIT_TIMEOUT_SECONDS = 5
_WORKER_ENVIRONMENT: dict[str, str | None] = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    # Dask sets it, and glibc then requests the memory of every frame from the system again.
    "MALLOC_TRIM_THRESHOLD_": None,
}
_environment_lock = threading.Lock()


class WorkerProcess:
    """Runs one task at a time. A task starts the process if it is not running."""

    capacity = 1

    def __init__(self, limits: Limits) -> None:
        self._initializer: Task | None = None
        self._limits = limits
        self._passwords = get_passwords()
        self._heartbeat = RawValue(Heartbeat)
        self._process: BaseProcess | None = None
        self._socket: socket.socket
        self._is_initialized = False
        self._limit_failure: tuple[str, TaskState] | None = None
        self._timer: asyncio.TimerHandle
        self._last_check_time = time.monotonic()
        self._last_heartbeat_count = 0
        self._stalled_seconds = 0.0

    @property
    def position_seconds(self) -> float:
        return self._heartbeat.position_seconds

    @property
    def failure_domain(self) -> list["WorkerProcess"]:
        return [self]

    @property
    def has_result(self) -> bool:
        return bool(self._process and wait([self._socket], timeout=0))

    def start(self, warm_up: Task | None = None) -> None:
        """Start the process. It runs `warm_up` first, and ignores its result and its errors."""
        self._heartbeat.count, self._is_initialized, self._limit_failure = 0, False, None
        try:
            self._socket, worker_socket = socket.socketpair()
            # They travel through a pipe, not on the command line.
            arguments = worker_socket, self._heartbeat, warm_up, self._passwords
            process = multiprocessing.get_context("spawn").Process(
                target=serve_tasks, args=arguments, daemon=True
            )
            with worker_socket, _apply_worker_environment():
                process.start()
                self._process = process
        except OSError as error:
            raise WorkerSetupError(f"a worker could not be started: {error.strerror}") from error
        self._socket.setblocking(False)
        logger.info("worker process %s started", process.pid)

    def stop(self) -> int | None:
        """Kill the process and return its exit code. Workers need no graceful shutdown."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        self._socket.close()
        # A process that is blocked on a dead drive survives even SIGKILL.
        if wait([process.sentinel], _EXIT_TIMEOUT_SECONDS):
            process.join()
        return process.exitcode

    def set_initializer(self, initializer: Task, *, has_run: bool) -> None:
        """Make `initializer` run before any other task, also in every replacement process."""
        self._initializer, self._is_initialized = initializer, has_run

    async def run_task(self, task: Task, *, needs_state: bool = False) -> Any:
        return deserialize_result(await self.run_pickled_task(pickle.dumps(task), needs_state))

    async def run_pickled_task(self, payload: bytes, needs_state: bool) -> bytearray:
        """Return the serialized result. `needs_state`: it must run where the previous task ran."""
        if self._process and not self._process.is_alive():
            logger.warning("worker process %s died while idle", self._process.pid)
            self.stop()
        if not self._process:
            if needs_state:
                message = "the worker exited between two tasks"
                raise WorkerFailedError(message, TaskState.DISCONNECTED)
            self.start()
        if self._initializer and not self._is_initialized:
            try:
                deserialize_result(await self._exchange_messages(pickle.dumps(self._initializer)))
            except WorkerFailedError as error:
                raise WorkerSetupError(f"{error} during its initialization") from error
            except Exception as error:
                raise WorkerSetupError(str(error)) from error
            self._is_initialized = True
        return await self._exchange_messages(payload)

    async def _exchange_messages(self, payload: bytes) -> bytearray:
        """Send a task and receive its result, enforcing the limits meanwhile."""
        self._stalled_seconds = 0.0
        self._schedule_check()
        try:
            await asyncio.get_running_loop().sock_sendall(self._socket, add_header(payload))
            header = await self._receive_bytes(MESSAGE_HEADER.size)
            result = await self._receive_bytes(*MESSAGE_HEADER.unpack(header))
        except (EOFError, OSError):
            raise self._handle_failure() from None
        except BaseException:  # Cancelled: the result would be taken for the next task's.
            self.stop()
            raise
        finally:
            self._timer.cancel()
            self._heartbeat.position_seconds = 0.0
        if self._limit_failure:  # The result was sent just before the process was killed.
            self.stop()
        return result

    async def _receive_bytes(self, byte_count: int) -> bytearray:
        buffer = bytearray(byte_count)
        remaining = memoryview(buffer)
        while remaining:
            received = await asyncio.get_running_loop().sock_recv_into(self._socket, remaining)
            if not received:
                raise EOFError
            remaining = remaining[received:]
        return buffer

    def _schedule_check(self) -> None:
        # The interval spans tasks, so that a leak across many short ones is also detected.
        delay = self._last_check_time + CHECK_INTERVAL_SECONDS - time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(delay, self._check_limits)

    def _check_limits(self) -> None:
        if not self._process:
            return
        elapsed = time.monotonic() - self._last_check_time
        self._last_check_time += elapsed
        # A long interval means that the parent was suspended too, not that the worker stalled.
        self._stalled_seconds += min(elapsed, CHECK_INTERVAL_SECONDS * 4)
        if self._heartbeat.count != self._last_heartbeat_count:
            self._stalled_seconds, self._last_heartbeat_count = 0.0, self._heartbeat.count
        memory_mb = 0.0
        with suppress(psutil.NoSuchProcess):
            memory_mb = psutil.Process(self._process.pid).memory_info().rss / 2**20
        if self._stalled_seconds > self._limits.stall_seconds:
            cause = f"made no progress for {self._limits.stall_seconds:g} s"
            self._limit_failure = cause, TaskState.TIMED_OUT
        elif memory_mb > self._limits.memory_mb:
            cause = f"exceeded its memory limit of {self._limits.memory_mb} MB"
            self._limit_failure = cause, TaskState.OUT_OF_MEMORY
        else:
            self._schedule_check()
            return
        self._process.kill()
        with suppress(OSError):  # Ends the pending read even if the process survives.
            self._socket.shutdown(socket.SHUT_RDWR)

    def _handle_failure(self) -> Exception:
        """Stop the process after its connection was lost, and return the error to raise."""
        assert self._process
        pid = self._process.pid
        if not self._limit_failure:
            # An exiting interpreter closes the socket first; a kill would replace its exit code.
            wait([self._process.sentinel], _EXIT_TIMEOUT_SECONDS)
        code = self.stop() or 0
        exit_cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        cause, state = self._limit_failure or (f"crashed ({exit_cause})", TaskState.CRASHED)
        logger.warning("worker process %s %s", pid, cause)
        if code > 0 and not self._heartbeat.count:
            return WorkerSetupError(
                "a worker could not be started; a script must call sensiscan under "
                '`if __name__ == "__main__":`'
            )
        position = f" at {format_duration(self.position_seconds)}" if self.position_seconds else ""
        return WorkerFailedError(f"the worker {cause}{position}", state)


@contextmanager
def _apply_worker_environment() -> Iterator[None]:
    """Make a spawned process single-threaded and block its SIGINT, before it imports anything."""
    resource_tracker.ensure_running()  # Its first start would unblock SIGINT.
    with _environment_lock:
        original = {name: os.environ.get(name) for name in _WORKER_ENVIRONMENT}
        signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            _set_environment(_WORKER_ENVIRONMENT)
            yield
        finally:
            _set_environment(original)
            signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)


def _set_environment(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
