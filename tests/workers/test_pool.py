import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import pytest

from sensiscan.errors import SensiscanError
from sensiscan.workers.limits import Limits
from sensiscan.workers.pool import LocalPool, WorkerLease
from sensiscan.workers.task import TaskState
from tests.support import faults, threads
from tests.support.clips import generate_moving_square, generate_tone, write_clip
from tests.support.pools import run_on_pool, wait_for_exit


@pytest.mark.parametrize(
    ("function", "limits", "state", "detail"),
    [
        (faults.crash_worker, {}, TaskState.CRASHED, "(Killed"),
        (faults.crash_while_sending_result, {}, TaskState.CRASHED, "(Killed"),
        (partial(sys.exit, 3), {}, TaskState.CRASHED, "(exit status 3)"),
        (faults.stall_worker, {"stall_seconds": 1}, TaskState.TIMED_OUT, " 1 s"),
        (faults.allocate_memory, {"memory_mb": 200}, TaskState.OUT_OF_MEMORY, " 200 MB"),
    ],
)
def test_failed_worker_is_replaced_and_the_cause_reported(function, limits, state, detail, caplog):
    with closing(LocalPool(Limits(1, **limits))) as pool:
        error = run_on_pool(pool, function)
        assert error.state is state
        assert detail in str(error)
        assert caplog.text.count(state.name) == 2
        assert run_on_pool(pool, abs, -3) == 3


def test_crashed_task_is_retried(tmp_path):
    with closing(LocalPool(Limits(1))) as pool:
        assert run_on_pool(pool, faults.crash_once, tmp_path / "tried") == "recovered"


def test_slow_task_with_heartbeats_does_not_time_out():
    with closing(LocalPool(Limits(1, stall_seconds=1))) as pool:
        assert run_on_pool(pool, faults.run_with_heartbeat, 2) == "done"


def test_worker_killed_while_idle_is_replaced():
    with closing(LocalPool(Limits(1))) as pool:
        first = run_on_pool(pool, os.getpid)
        os.kill(first, signal.SIGKILL)
        assert wait_for_exit(first)
        second = run_on_pool(pool, os.getpid)
        assert isinstance(second, int)
        assert second != first
    assert wait_for_exit(second)


def test_thread_limit_applies_to_workers_but_not_to_the_parent(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    with closing(LocalPool(Limits(1))) as pool:
        assert run_on_pool(pool, os.getenv, "OMP_NUM_THREADS") == "1"
    assert os.environ["OMP_NUM_THREADS"] == "7"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the worker needs the GIL to end")
def test_stuck_worker_exits_when_its_parent_is_killed(tmp_path, pytestconfig):
    pid_file = tmp_path / "pid"
    script = f"""
from functools import partial
from sensiscan.workers.executor import WorkerExecutor
from sensiscan.workers.limits import Limits
from tests.support.faults import stall_worker
WorkerExecutor(Limits(1)).submit(partial(stall_worker, {str(pid_file)!r})).result()"""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=pytestconfig.rootpath, stderr=subprocess.DEVNULL
    ) as parent:
        while parent.poll() is None and not (pid_file.exists() and pid_file.read_text()):
            time.sleep(0.02)
        parent.kill()
    assert wait_for_exit(int(pid_file.read_text()))


def test_stateful_sequence_restarts_if_its_process_exits_between_tasks():
    async def run_sequence():
        pids.append(await lease.run_task(os.getpid))
        if len(pids) == 1:
            os.kill(pids[0], signal.SIGKILL)
            assert wait_for_exit(pids[0])
            time.sleep(0.1)
        return await lease.run_task(os.getpid)

    pids = []
    with closing(LocalPool(Limits(1))) as pool, WorkerLease(pool) as lease:
        last_pid = asyncio.run(lease.run_stateful(run_sequence))
    assert pids[0] != last_pid
    assert pids[1:] == [last_pid]


def test_replacement_process_is_initialized_or_raises_a_setup_error(tmp_path):
    directory = tmp_path.resolve() / "device"
    directory.mkdir()
    with closing(LocalPool(Limits(1))) as pool:
        asyncio.run(pool.initialize(partial(os.chdir, directory)))
        assert run_on_pool(pool, faults.crash_worker).state is TaskState.CRASHED
        assert run_on_pool(pool, os.getcwd) == str(directory)
        directory.rmdir()
        with pytest.raises(SensiscanError, match="No such file"):
            run_on_pool(pool, faults.crash_worker)


def test_crash_during_initialization_is_not_attributed_to_the_task(tmp_path):
    marker = tmp_path / "marker"
    marker.touch()
    with closing(LocalPool(Limits(1))) as pool:
        asyncio.run(pool.initialize(partial(faults.crash_once, marker)))
        marker.unlink()
        with pytest.raises(SensiscanError, match=r"crashed .* during its initialization"):
            run_on_pool(pool, faults.crash_worker)


def test_default_worker_count_is_the_available_cpu_count(monkeypatch):
    # The same call reads a container's quota, which a test cannot set.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert (LocalPool(Limits()).size, LocalPool(Limits(3)).size) == (1, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_no_library_starts_a_thread_in_a_worker(tmp_path, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "4")
    frames = list(generate_moving_square(12, 640, 360))
    codecs = ["libx264", "libx265", "libvpx-vp9", "libsvtav1", "mpeg2video", "mjpeg"]
    clips = [
        write_clip(tmp_path / f"{c}.mkv", frames, codec=c, audio=generate_tone(0.5)) for c in codecs
    ]
    with closing(LocalPool(Limits(1))) as pool:
        assert run_on_pool(pool, threads.count_analysis_threads, clips) == dict.fromkeys(codecs, 0)


@pytest.mark.semantic
def test_opencv_and_torch_use_one_thread_in_a_worker(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    with closing(LocalPool(Limits(1))) as pool:
        assert run_on_pool(pool, threads.get_thread_limits) == (1, 1)


def test_worker_blocks_sigint_even_as_the_first_child_process():
    script = """import signal
from functools import partial
from sensiscan.workers.executor import map_in_workers
from sensiscan.workers.limits import Limits
get_mask = partial(signal.pthread_sigmask, signal.SIG_BLOCK)
((_, mask),) = map_in_workers(get_mask, [()], Limits(1))
assert signal.SIGINT in mask"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_script_without_a_main_guard_gets_a_setup_error(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""from sensiscan.workers.executor import map_in_workers
from sensiscan.workers.limits import Limits
if __name__ != "__main__":
    raise SystemExit(1)  # As multiprocessing makes an unguarded script do.
list(map_in_workers(abs, [1], Limits(1)))""")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert 'if __name__ == "__main__":' in result.stderr.splitlines()[-1]
