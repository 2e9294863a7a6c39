import asyncio
import os
from contextlib import closing
from functools import partial

from sensiscan.workers.executor import WorkerExecutor, map_in_workers
from sensiscan.workers.limits import Limits
from sensiscan.workers.task import WorkerFailedError
from tests.support import faults
from tests.support.cluster import wait_until
from tests.support.pools import wait_for_exit


def test_map_yields_each_result_or_exception_under_a_running_event_loop():
    async def map_items():
        return dict(map_in_workers(int, [*"123456789", "x"], Limits(2)))

    results = asyncio.run(map_items())
    assert isinstance(results.pop("x"), ValueError)
    assert results == {str(number): number for number in range(1, 10)}


def test_large_arguments_and_results_arrive_intact():
    content = os.urandom(5 << 20)
    assert list(map_in_workers(bytes, [content], Limits(1))) == [(content, content)]


def test_submit_retries_only_if_requested(tmp_path):
    with closing(WorkerExecutor(Limits(1))) as executor:
        future = executor.submit(partial(faults.crash_once, tmp_path / "a"), retry=False)
        assert isinstance(future.exception(), WorkerFailedError)
        assert executor.submit(partial(faults.crash_once, tmp_path / "b")).result() == "recovered"


def test_cancelling_a_running_task_kills_its_process(tmp_path):
    pid_file = tmp_path / "pid"
    with closing(WorkerExecutor(Limits(1))) as executor:
        future = executor.submit(partial(faults.stall_worker, pid_file))
        pid = int(wait_until(lambda: pid_file.exists() and pid_file.read_text()))
        assert future.cancel()
        assert wait_for_exit(pid)
        assert executor.submit(os.getpid).result() != pid
