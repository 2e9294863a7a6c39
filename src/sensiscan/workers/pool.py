"""Assigns workers to the coroutines that run tasks on them."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from sensiscan.workers.dask.events import NodeEvent
from sensiscan.workers.limits import Limits
from sensiscan.workers.process import WorkerProcess
from sensiscan.workers.task import (
    Task,
    TaskState,
    WorkerFailedError,
    WorkerSetupError,
    format_traceback,
)

logger = logging.getLogger(__name__)

T = TypeVar("T")
WorkerDescription = Mapping[str, object]

_MAX_TOLERATED_DISCONNECTS = 2


class Worker(Protocol):
    """A local or remote process, which runs one task at a time."""

    @property
    def capacity(self) -> int:
        """How many tasks it accepts at present, including the running one."""

    @property
    def position_seconds(self) -> float:
        """The position that its running task last reported."""

    @property
    def has_result(self) -> bool:
        """Whether a result is waiting to be received."""

    @property
    def failure_domain(self) -> Sequence["Worker"]:
        """The workers that are lost together with it, including itself."""

    async def run_task(self, task: Task, *, needs_state: bool = False) -> Any: ...


class _Assignment(NamedTuple):
    worker: Worker
    reserved: Sequence[Worker]
    """The workers that no other lease may use meanwhile."""


class WorkerPool(ABC):
    """Tracks the load of each worker. Tasks are run through a `WorkerLease`."""

    def __init__(self, workers: Sequence[Worker] = ()) -> None:
        self._workers = workers
        self._load: Counter[Worker] = Counter()
        self._reserved: set[Worker] = set()
        self._waiters: deque[tuple[WorkerLease, asyncio.Future[None]]] = deque()
        self._changed: asyncio.Future[None] | None = None

    @property
    def size(self) -> int:
        """How many tasks can run at the same time."""
        return max(1, len(self._workers))

    @property
    def has_capacity(self) -> bool:
        """Whether a new lease would get a worker without waiting."""
        return not self._waiters and any(map(self._accepts_task, self._workers))

    @property
    def has_result(self) -> bool:
        """Whether a caller that blocks the event loop is keeping a worker waiting."""
        return any(worker.has_result for worker in self._load)

    @property
    def seconds_in_progress(self) -> float:
        """The sum of the positions that the running tasks have reported."""
        return sum(worker.position_seconds for worker in self._load)

    @abstractmethod
    async def initialize(self, initializer: Callable[[], WorkerDescription]) -> WorkerDescription:
        """Make every worker run `initializer` first. Return what is true of all of them."""

    @abstractmethod
    def close(self) -> None:
        """Kill the workers."""

    def set_listener(self, listener: Callable[[NodeEvent], None]) -> None:  # noqa: B027
        """Call `listener` with each past and future event. Only a cluster has any."""

    def update_workers(self) -> None:  # noqa: B027
        """Apply the joins and departures since the last call. Only a cluster has any."""

    async def wait_for_change(self, timeout_seconds: float) -> None:
        """Return when a task has ended or a worker was released, or after the timeout."""
        self._changed = asyncio.get_running_loop().create_future()
        await asyncio.wait([self._changed], timeout=timeout_seconds)

    def notify_change(self) -> None:
        if self._changed and not self._changed.done():
            self._changed.set_result(None)

    async def assign_worker(self, lease: "WorkerLease", *, idle_only: bool) -> None:
        """Set `lease.assignment`. Leases that have to wait are served in order of arrival."""
        if self._waiters or not self._try_assignment(lease, idle_only=idle_only):
            assigned = asyncio.get_running_loop().create_future()
            self._waiters.append((lease, assigned))
            await assigned

    def release_worker(self, lease: "WorkerLease") -> None:
        if lease.assignment:
            (worker, reserved), lease.assignment = lease.assignment, None
            self._load[worker] -= 1
            if not self._load[worker]:
                del self._load[worker]
            self._reserved.difference_update(reserved)
        self._serve_waiters()

    def _serve_waiters(self) -> None:
        """A lease that has had to wait is not queued behind another task again."""
        while self._waiters:
            lease, assigned = self._waiters[0]
            if not assigned.cancelled():
                if not self._try_assignment(lease, idle_only=True):
                    break
                assigned.set_result(None)
            self._waiters.popleft()
        self.notify_change()

    def _try_assignment(self, lease: "WorkerLease", *, idle_only: bool) -> bool:
        for worker in sorted(filter(self._accepts_task, self._workers), key=self._load.__getitem__):
            reserved = lease.get_exclusive_workers(worker)
            if not any(self._load[other] for other in reserved or ([worker] if idle_only else [])):
                self._load[worker] += 1
                self._reserved.update(reserved)
                lease.assignment = _Assignment(worker, reserved)
                return True
        return False

    def _accepts_task(self, worker: Worker) -> bool:
        return self._load[worker] < worker.capacity and worker not in self._reserved


class WorkerLease:
    """The use of one worker for a sequence of tasks, from the first task until it is released.

    Consecutive tasks normally reach the same process and so benefit from its caches.
    `subject` names their input in the log.
    """

    def __init__(self, pool: WorkerPool, subject: str = "") -> None:
        self.assignment: _Assignment | None = None
        self._pool, self._subject = pool, subject
        self._is_stateful = False
        self._has_process_state = False
        self._disconnect_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        self._has_process_state = False
        self._pool.release_worker(self)

    def get_exclusive_workers(self, worker: Worker) -> Sequence[Worker]:
        """Return the workers that this lease must not share if it is assigned `worker`."""
        # The next disconnect is attributed to this lease, so no other task may be able to cause it.
        if self._disconnect_count >= _MAX_TOLERATED_DISCONNECTS:
            return worker.failure_domain
        return [worker] if self._is_stateful else []

    async def run_with_retry(self, function: Callable[..., T], *arguments: object) -> T:
        """Run `function(*arguments)` in the worker, and once more if the worker fails."""
        result: T = await self._retry_once(partial(self.run_task, partial(function, *arguments)))
        return result

    async def run_stateful(self, sequence: Callable[[], Awaitable[T]]) -> T:
        """Await `sequence`, whose `run_task` calls all reach one process that it has to itself.

        If that process is lost, `sequence` is restarted.
        """
        self._is_stateful = True
        try:
            return await self._retry_once(sequence)
        finally:
            self._is_stateful = self._has_process_state = False

    async def run_task(self, task: Task) -> Any:
        """Run `task` once. If the worker disconnects or rejects it, move it to another."""
        idle_only = False
        while True:
            if self._is_stateful and self.assignment and not self.assignment.reserved:
                self.release()
            if not self.assignment:
                self._log_state(task, TaskState.QUEUED)
                await self._pool.assign_worker(self, idle_only=idle_only)
            assert self.assignment
            needs_state, self._has_process_state = self._has_process_state, self._is_stateful
            self._log_state(task, TaskState.RUNNING)
            try:
                result = await self.assignment.worker.run_task(task, needs_state=needs_state)
            except WorkerFailedError as error:
                self._log_state(task, error.state, f": {error}")
                self._has_process_state = False
                if error.is_caused_by_task:
                    raise
                self.release()
                if error.state is TaskState.DISCONNECTED:
                    self._disconnect_count += 1
                    if self._disconnect_count > _MAX_TOLERATED_DISCONNECTS:
                        raise WorkerFailedError(str(error), TaskState.CRASHED) from error
                if needs_state:
                    raise
                idle_only = True
            except Exception as error:
                self._log_state(task, TaskState.RAISED, traceback=format_traceback(error))
                raise
            else:
                self._log_state(task, TaskState.SUCCEEDED)
                return result
            finally:
                self._pool.notify_change()

    async def run_in_parallel(self, branches: Sequence[Callable[[Self], Awaitable[None]]]) -> None:
        """Run each branch on its own lease, and resume when all have finished.

        If one raises, skip those not yet started and re-raise. This lease's worker goes to the
        first branch, and it takes over the last one's, so that it neither idles nor waits.
        """
        errors: list[Exception] = []
        leases = [type(self)(self._pool, self._subject) for _ in branches]
        unfinished = set(leases)

        async def run_branch(branch: Callable[[Self], Awaitable[None]], lease: Self) -> None:
            with lease:
                if not lease.assignment:
                    await self._pool.assign_worker(lease, idle_only=False)
                try:
                    if not errors:
                        await branch(lease)
                except Exception as error:
                    errors.append(error)
                unfinished.remove(lease)
                if not unfinished:
                    self.assignment, lease.assignment = lease.assignment, None

        leases[0].assignment, self.assignment = self.assignment, None
        await asyncio.gather(*map(run_branch, branches, leases))
        if errors:
            raise errors[0]

    async def _retry_once(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Only the failures that the task caused count as attempts."""
        has_failed = False
        while True:
            try:
                return await attempt()
            except WorkerFailedError as error:
                if has_failed and error.is_caused_by_task:
                    raise
                has_failed = has_failed or error.is_caused_by_task
                logger.warning("%s: retrying", self._subject)

    def _log_state(
        self, task: Task, state: TaskState, detail: str = "", traceback: str = ""
    ) -> None:
        is_failure = (detail or traceback) and state is not TaskState.REJECTED
        if logger.isEnabledFor(level := logging.WARNING if is_failure else logging.DEBUG):
            name = getattr(getattr(task, "func", task), "__name__", "")
            arguments = self._subject, name, state.name, detail
            logger.log(level, "%s: task %s %s%s", *arguments, extra={"traceback": traceback})


class LocalPool(WorkerPool):
    """Worker processes on this machine. Each is started by its first task."""

    def __init__(self, limits: Limits) -> None:
        self._processes = [WorkerProcess(limits) for _ in range(limits.jobs or _count_cpus())]
        super().__init__(self._processes)

    def start_workers(self, count: int, warm_up: Task) -> None:
        """Start up to `count` processes ahead of their first tasks."""
        for process in self._processes[:count]:
            process.start(warm_up)

    async def initialize(self, initializer: Callable[[], WorkerDescription]) -> WorkerDescription:
        try:
            description: WorkerDescription = await self._processes[0].run_task(initializer)
        except WorkerFailedError as error:
            raise WorkerSetupError(f"a worker could not be initialized: {error}") from error
        for process in self._processes:
            process.set_initializer(initializer, has_run=process is self._processes[0])
        return description

    def close(self) -> None:
        for process in self._processes:
            process.stop()


def _count_cpus() -> int:
    """Count the CPUs that this process may use, by its affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())
