"""`run_scan` with and without a running event loop in the caller's thread, as in Jupyter."""

import asyncio
import os
import signal

import pytest

import sensiscan
from sensiscan.scan import worker_tasks
from tests.support import faults
from tests.support.pools import wait_for_exit
from tests.support.scanning import make_clip


@pytest.fixture(params=["no event loop", "running event loop"])
def scan(request, harness):
    async def scan_in_coroutine(**options):
        return harness.scan(**options)

    def scan_under_loop(**options):
        # Like Jupyter and unlike `asyncio.run`, this keeps Python's own SIGINT handler.
        return loop.run_until_complete(scan_in_coroutine(**options))

    loop = asyncio.new_event_loop()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield harness.scan if request.param == "no event loop" else scan_under_loop
    signal.signal(signal.SIGINT, handler)
    loop.close()


def test_scan_completes(harness, scan):
    harness.write_file("a.mp4", make_clip(True))
    assert scan(real_workers=True)["a.mp4"].verdict == "flagged"


def test_ctrl_c_kills_the_workers_and_is_recorded(harness, scan, monkeypatch):
    pid_file = harness.directory / "pid"
    pids = []

    def interrupt_once_hanging(progress):
        if not pids and pid_file.exists() and pid_file.read_text():
            pids.append(int(pid_file.read_text()))
            os.kill(os.getpid(), signal.SIGINT)

    harness.write_file("hang.mp4", make_clip(True))
    monkeypatch.setattr(worker_tasks, "analyse_file", faults.analyse_or_hang)
    with pytest.raises(KeyboardInterrupt):
        scan(real_workers=True, on_progress=interrupt_once_hanging)
    assert wait_for_exit(pids[0])
    with sensiscan.open_case(harness.case) as case:
        assert [run.outcome for run in case.runs()] == ["interrupted"]
    assert harness.read_files()["hang.mp4"].verdict == "inconclusive"
