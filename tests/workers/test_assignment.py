"""How a pool assigns leases to workers that queue tasks, reject them and disconnect."""

import asyncio
from collections import deque
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.workers.pool import WorkerLease, WorkerPool
from sensiscan.workers.task import TaskState, WorkerFailedError


class FakeWorker:
    capacity, position_seconds = 2, 0.0

    def __init__(self, failure_domain):
        self.failure_domain = failure_domain
        self.queue = deque()
        self.listing = None

    async def run_task(self, task, *, needs_state=False):
        self.queue.append((task, asyncio.get_running_loop().create_future()))
        return await self.queue[-1][1]


class FakePool(WorkerPool):
    """Nodes of two workers. A task returns what it does, and `run_step` decides when."""

    def __init__(self, node_count):
        super().__init__([])
        for _ in range(node_count):
            self._add_node()

    @property
    def queue_lengths(self):
        return [len(worker.queue) for worker in self._workers]

    async def run_step(self, choice=0, fault=None):
        if busy := [worker for worker in self._workers if worker.queue]:
            worker = busy[choice % len(busy)]
            if fault == "reject" and len(worker.queue) > 1:
                worker.queue.pop()[1].set_exception(WorkerFailedError("", TaskState.REJECTED))
            elif fault == "disconnect" or worker.queue[0][0]() == "fatal":
                self._replace_node(worker.failure_domain)
            else:
                task, result = worker.queue.popleft()
                if task() != "next page":  # Any other task might end the process.
                    worker.listing = task()
                result.set_result(worker.listing if task() == "next page" else task())
        await drain_event_loop()

    def _replace_node(self, node):
        self._workers = [worker for worker in self._workers if worker not in node]
        for worker in node:
            for _, result in worker.queue:
                result.set_exception(WorkerFailedError("", TaskState.DISCONNECTED))
        self._add_node()

    def _add_node(self):
        node = []
        node += [FakeWorker(node), FakeWorker(node)]
        self._workers += node
        self._serve_waiters()

    initialize = close = lambda *_: None


async def drain_event_loop():
    for _ in range(5):
        await asyncio.sleep(0)


async def list_pages(lease, index):
    await lease.run_task(partial(str, f"first page {index}"))
    await lease.run_task(partial(str, "next page"))
    return await lease.run_task(partial(str, "next page"))


async def process_file(pool, kind, index=0):
    try:
        with WorkerLease(pool) as lease:
            if kind == "container":
                return await lease.run_stateful(partial(list_pages, lease, index))
            await lease.run_with_retry(str, "hash")
            return await lease.run_with_retry(str, kind)
    except WorkerFailedError:
        return "failed"


@given(
    kinds=st.lists(st.sampled_from(["video", "container", "fatal"]), min_size=1, max_size=12),
    node_count=st.integers(1, 3),
    choices=st.lists(st.tuples(st.integers(0, 5), st.sampled_from([None, "reject"]))),
    disconnects=st.sets(st.integers(0, 20), max_size=3),
)
def test_disconnects_are_attributed_only_to_their_cause_and_listings_never_mix(
    kinds, node_count, choices, disconnects
):
    async def run_files():
        pool, tasks = FakePool(node_count), []
        for step in range(500):
            while len(tasks) < len(kinds) and pool.has_capacity:
                tasks.append(asyncio.create_task(process_file(pool, kinds[len(tasks)], len(tasks))))
                await drain_event_loop()
            choice, fault = choices[step] if step < len(choices) else (0, None)
            # Not together with a fatal file, whose disconnects could add up to four for another.
            is_random_disconnect = step in disconnects and "fatal" not in kinds
            await pool.run_step(choice, "disconnect" if is_random_disconnect else fault)
        assert pool.has_capacity
        assert not pool._load
        return [task.result() for task in tasks]

    expected = {"video": "video", "container": "first page {}", "fatal": "failed"}
    assert asyncio.run(run_files()) == [expected[kind].format(i) for i, kind in enumerate(kinds)]


def test_task_is_queued_behind_another_only_if_no_worker_is_idle():
    async def fill_pool():
        pool, tasks, queue_lengths = FakePool(1), [], []
        while pool.has_capacity:
            tasks.append(asyncio.create_task(process_file(pool, "video")))
            await drain_event_loop()
            queue_lengths.append(pool.queue_lengths)
        assert queue_lengths == [[1, 0], [1, 1], [2, 1], [2, 2]]
        assert pool.size == 2

    asyncio.run(fill_pool())


@pytest.mark.parametrize(("failing_index", "expected"), [(None, [0, 1, 2, 3, 4]), (0, [0, 1])])
def test_parallel_branches_use_every_worker_and_stop_after_an_error(
    monkeypatch, failing_index, expected
):
    monkeypatch.setattr(FakeWorker, "capacity", 1)
    started = []

    async def run_branch(index, lease):
        started.append(index)
        await lease.run_with_retry(str, index)
        if index == failing_index:
            raise KeyError(index)

    async def run_parent(pool):
        with WorkerLease(pool) as lease:
            await lease.run_with_retry(str, "probe")
            await lease.run_in_parallel([partial(run_branch, index) for index in range(5)])
            assert lease.assignment

    async def run_all():
        pool = FakePool(1)
        parent = asyncio.create_task(run_parent(pool))
        await drain_event_loop()
        await pool.run_step()
        assert pool.queue_lengths == [1, 1]
        for _ in range(10):
            await pool.run_step()
        assert not pool._load
        return parent.exception()

    error = asyncio.run(run_all())
    assert error is None if failing_index is None else isinstance(error, KeyError)
    assert started == expected
