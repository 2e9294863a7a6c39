"""Scans on a real scheduler and workers, configured with TLS as in docs/cluster.md."""

import asyncio
import io
import json
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
import zipfile
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path

import dask
import pytest

import sensiscan
from sensiscan.errors import ModelError, SensiscanError, UsageError
from sensiscan.reasons import ReasonCode
from sensiscan.scan import worker_tasks
from sensiscan.scan.cluster_requirements import check_worker, collect_requirements
from sensiscan.scan.hardware import NO_HARDWARE, Hardware
from sensiscan.scan.roots import resolve_roots
from sensiscan.workers.dask import monitor, node, task_wrapper
from sensiscan.workers.dask import pool as cluster_pool
from sensiscan.workers.dask.actor import NodeActor
from sensiscan.workers.limits import Limits
from sensiscan.workers.task import (
    TaskState,
    WorkerFailedError,
    WorkerSetupError,
    deserialize_result,
)
from tests.evidence.builders import pack_files
from tests.support import cluster as support
from tests.support import faults
from tests.support.cluster import LoopbackCluster, kill_process_tree, wait_until
from tests.support.pools import run_on_pool, wait_for_exit
from tests.support.scanning import make_clip, run_command


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return support.make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory, certificates):
    with LoopbackCluster(
        tmp_path_factory.mktemp("shared_cluster"), certificates=certificates
    ) as cluster:
        cluster.add_worker(2)
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    with dask.config.set(dask.config.merge(dask.config.config, shared_cluster.configuration)):
        yield shared_cluster
    while shared_cluster.workers[1:]:
        kill_process_tree(shared_cluster.workers.pop())


@pytest.fixture(autouse=True)
def _fast_polling(monkeypatch):
    monkeypatch.setattr(monitor, "POLL_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(task_wrapper, "health_checks", [])


def read_audit_details(case, action):
    with sensiscan.open_case(case) as opened:
        return [json.loads(entry.details) for entry in opened.audit_log() if entry.action == action]


def get_statuses(records):
    return {name: file.status for name, file in records.items()}


def read_all_results(case):
    with sensiscan.open_case(case) as opened:
        return {
            file.path: (
                (file.status, file.reason, file.sha256, file.analysed_seconds, file.concepts),
                [timeline.seconds.tobytes() for _, timeline in opened.timelines(file)],
            )
            for file in opened.files()
        }


def test_workers_receive_the_passwords(harness, cluster):
    command = "zip", "-P", "secret", harness.drive / "a.zip", "a.mp4"
    pack_files(harness.directory, *command, files={"a.mp4": make_clip(True)})
    arguments = "scan", harness.drive, "--case", harness.case, "--model", "violence"
    options = "--cluster", cluster.address, "--password-file", "/dev/stdin"
    run_command(*arguments, *options, env=os.environ | cluster.environment, input="secret\n")
    assert harness.read_files()["a.zip/a.mp4"].status == "complete"


def test_results_equal_those_of_a_local_scan(harness, cluster):
    for seed in range(8):
        harness.write_file(f"{seed}.mp4", make_clip(seed % 2, seed=seed))
    harness.write_file("copy.mp4", make_clip(True, seed=1))
    harness.write_file("long.mp4", make_clip(True, seconds=25))
    harness.write_file("truncated.mp4", make_clip(True)[:600])
    for name in "ab":
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr(f"{name}.mp4", make_clip(True, seed=ord(name)))
        harness.write_file(f"{name}.zip", buffer.getvalue())
    harness.scan(models=(), real_workers=True)
    remote = harness.directory / "remote.db"
    arguments = "scan", harness.drive, "--case", remote, "--cluster", cluster.address
    process = run_command(*arguments, env=os.environ | cluster.environment)
    assert process.returncode == 0, process.stderr
    assert {line.split()[0] for line in process.stderr.splitlines()} <= {
        "Worker",
        "Flagged:",
        "Triage",
        "Full",
    }
    assert read_all_results(remote) == read_all_results(harness.case)
    assert [status for (status, *_), _ in read_all_results(remote).values()].count("complete") == 12
    (joined,) = read_audit_details(remote, "worker joined")
    assert (joined["worker"][:16], joined["processes"]) == ("tls://127.0.0.1:", 2)
    assert not read_audit_details(remote, "worker left")
    assert sensiscan.verify(remote, log_only=True).ok


def test_certificate_of_another_authority_is_rejected(
    harness, shared_cluster, certificates, monkeypatch
):
    monkeypatch.setattr(monitor, "CONNECT_TIMEOUT_SECONDS", 0.5)
    foreign = support.build_configuration(support.make_certificates(harness.directory))
    foreign["distributed"]["comm"]["tls"]["ca-file"] = str(certificates / "ca.pem")
    for configuration, cause in [(foreign, ""), ({}, "names no certificate")]:
        with (
            dask.config.set(dask.config.merge(dask.config.config, configuration)),
            pytest.raises(SensiscanError, match=f"cannot use the scheduler at tls://.*{cause}"),
        ):
            harness.scan(cluster=shared_cluster.address)
    assert not harness.case.exists()


def test_worker_crash_is_recorded_as_in_a_local_scan(harness, cluster, monkeypatch):
    harness.write_file("poison.mp4", make_clip(True))
    harness.write_file("fine.mp4", make_clip(False))
    monkeypatch.setattr(worker_tasks, "analyse_file", faults.analyse_or_crash)
    records = harness.scan(cluster=cluster.address)
    assert get_statuses(records) == {"poison.mp4": "unreadable", "fine.mp4": "complete"}
    assert list(records["poison.mp4"].reason_codes) == [ReasonCode.WORKER_FAILED]
    assert "(Killed) at 1:15" in records["poison.mp4"].reason
    assert not read_audit_details(harness.case, "worker left")


def test_limits_apply_and_libraries_get_one_thread(cluster):
    limits = Limits(jobs=1, stall_seconds=2, memory_mb=300)
    with closing(cluster_pool.DaskPool(cluster.address, limits)) as pool:
        asyncio.run(pool.initialize(dict))
        assert pool.size == 1
        error = run_on_pool(pool, faults.allocate_memory)
        assert (error.state, "300 MB" in str(error)) == (TaskState.OUT_OF_MEMORY, True)
        error = run_on_pool(pool, faults.stall_worker)
        assert (error.state, " 2 s" in str(error)) == (TaskState.TIMED_OUT, True)
        assert run_on_pool(pool, os.getenv, "OPENCV_FOR_THREADS_NUM") == "1"
        assert run_on_pool(pool, os.getenv, "MALLOC_TRIM_THRESHOLD_") is None
        pid = run_on_pool(pool, os.getpid)
    assert wait_for_exit(pid)


def test_killed_dask_worker_is_attributed_only_to_the_file_that_killed_it(
    harness, cluster, monkeypatch
):
    names = ["always.mp4", "once.mp4", "a.mp4", "b.mp4", "c.mp4"]
    for seed, name in enumerate(names):
        harness.write_file(name, make_clip(True, seed=seed))
    monkeypatch.setattr(worker_tasks, "analyse_file", faults.analyse_or_kill_dask_worker)
    records = harness.scan(cluster=cluster.address)
    fatal_file = records.pop("always.mp4")
    assert fatal_file.status == "unreadable"
    assert list(fatal_file.reason_codes) == [ReasonCode.WORKER_FAILED]
    assert "tls://127.0.0.1:" in fatal_file.reason
    assert [(file.status, file.verdict) for file in records.values()] == [
        ("complete", "flagged")
    ] * 4
    assert len(read_audit_details(harness.case, "worker left")) in (4, 5)


def copy_installation(directory, name, old, new):
    """Copy this sensiscan with one change, in the layout of a wheel. Return its import path."""
    package = directory / name.replace("/", "-") / "sensiscan"
    shutil.copytree(Path(sensiscan.__file__).parent, package)
    shutil.copytree(str(files("sensiscan.bundled")), package / "bundled", dirs_exist_ok=True)
    text = (package / name).read_text()
    assert old in text
    (package / name).write_text(text.replace(old, new, 1))
    return [package.parent]


def test_workers_with_another_version_code_or_model_are_refused_even_if_they_join_late(
    harness, cluster
):
    changes = {
        "it has sensiscan 9": ("__init__.py", '__version__ = "', '__version__ = "9'),
        "it has sensiscan code ": ("types.py", "\n", "\n\n"),
        "its model violence has the hash ": ("bundled/violence/manifest.json", "{", "{ "),
    }
    copies = [copy_installation(harness.directory, *change) for change in changes.values()]
    cluster.add_worker(path=copies[0], nanny=False)
    harness.write_file("a.mp4", make_clip(True))
    notices = []

    def add_other_workers(notice):
        notices.append(notice)
        if len(notices) == 1:
            for copy in copies[1:]:
                cluster.add_worker(path=copy, nanny=False, wait=False)

    roots, model = resolve_roots([harness.drive], harness.case), sensiscan.load_model("violence")
    with closing(cluster_pool.DaskPool(cluster.address, Limits())) as pool:
        asyncio.run(
            pool.initialize(
                partial(check_worker, collect_requirements([model], roots, NO_HARDWARE))
            )
        )
        pool.set_listener(lambda event: add_other_workers(str(event)))
        wait_until(lambda: pool.update_workers() or len(notices) == 4)
        assert pool.size == 2
    for cause in changes:
        (notice,) = (notice for notice in notices if f" is refused: {cause}" in notice)
        assert notice.startswith("worker tls://127.0.0.1:")
    assert get_statuses(harness.scan(models=["violence"], cluster=cluster.address)) == {
        "a.mp4": "complete"
    }
    assert len(read_audit_details(harness.case, "worker refused")) == 3


def test_scan_whose_workers_are_all_refused_reports_why_and_creates_no_case(harness, cluster):
    with pytest.raises(SensiscanError, match=r"no worker .* tls://.* --hwaccel abacus is not"):
        harness.scan(cluster=cluster.address, hardware=Hardware(hwaccel="abacus"))
    assert not harness.case.exists()


def test_worker_check_requires_the_same_evidence_and_libraries(harness):
    path, roots = (
        harness.write_file("a.mp4", make_clip(True)),
        resolve_roots([harness.drive], harness.case),
    )
    requirements = collect_requirements([sensiscan.load_model(harness.model)], roots, NO_HARDWARE)
    assert check_worker(requirements)["hardware"] == {}
    for name in ("av", "FFmpeg", "onnxruntime", "sensiscan kernels"):
        with pytest.raises(WorkerSetupError, match=f"it has {name} .*, and this machine has 0.1$"):
            check_worker(replace(requirements, versions=requirements.versions | {name: "0.1"}))
    path.write_bytes(make_clip(False))
    with pytest.raises(WorkerSetupError, match=f"another file at {path}"):
        check_worker(requirements)
    path.unlink()
    with pytest.raises(WorkerSetupError, match=f"cannot read {path} .* mount the evidence"):
        check_worker(requirements)


@pytest.mark.semantic
def test_worker_check_requires_the_semantic_weights(harness, monkeypatch):
    pytest.importorskip("torch")
    roots = resolve_roots([harness.drive], harness.case)
    requirements = collect_requirements([], roots, NO_HARDWARE)
    monkeypatch.setenv("SENSISCAN_WEIGHTS", str(harness.directory))
    semantic = collect_requirements([sensiscan.load_model("violence-semantic")], roots, NO_HARDWARE)
    assert "torch" in semantic.versions.keys() - requirements.versions.keys()
    with pytest.raises(ModelError, match="models pull"):
        check_worker(semantic)


def test_worker_that_loses_its_mount_is_refused_and_no_file_fails(harness, cluster, monkeypatch):
    monkeypatch.setattr(cluster_pool, "NO_WORKER_TIMEOUT_SECONDS", 0.1)
    requirements = collect_requirements(
        [], resolve_roots([harness.drive], harness.case), NO_HARDWARE
    )
    with closing(cluster_pool.DaskPool(cluster.address, Limits(1))) as pool:
        asyncio.run(pool.initialize(partial(check_worker, requirements)))
        with pytest.raises(FileNotFoundError):
            run_on_pool(pool, os.stat, harness.drive / "a.mp4")
        harness.drive.rmdir()
        with pytest.raises(SensiscanError, match=f"refused: it can no longer read {harness.drive}"):
            run_on_pool(pool, os.stat, harness.drive / "a.mp4")


def start_hanging_scan(harness, cluster):
    harness.write_file("hang.mp4", make_clip(True))
    script = """from sensiscan.cli import main, progress
from sensiscan.scan import worker_tasks
from sensiscan.workers.dask import monitor
from tests.support.faults import analyse_or_hang
monitor.CONNECT_TIMEOUT_SECONDS = 3
progress.LOG_INTERVAL_SECONDS = 600
worker_tasks.analyse_file = analyse_or_hang
main()"""
    arguments = ["scan", harness.drive, "--case", harness.case, "--model", harness.model]
    scan = subprocess.Popen(
        [sys.executable, "-c", script, *arguments, "--cluster", cluster.address],
        cwd=support.ROOT,
        env=os.environ | cluster.environment,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts a background job with SIGINT ignored, which the scan would inherit.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    pid = harness.directory / "pid"
    wait_until(lambda: pid.exists() and pid.read_text())
    return scan, int(pid.read_text())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_kills_the_tasks_and_the_scan_resumes(harness, cluster, signal_number):
    scan, pid = start_hanging_scan(harness, cluster)
    scan.send_signal(signal_number)
    assert scan.communicate(timeout=20)[1].splitlines()[1:] == [
        "Interrupted. Run the same command to resume."
    ]
    assert scan.returncode == 130
    assert wait_for_exit(pid)
    assert get_statuses(harness.scan(cluster=cluster.address)) == {"hang.mp4": "complete"}


def test_no_worker_or_a_lost_scheduler_ends_the_scan_and_it_resumes(harness, monkeypatch):
    monkeypatch.setattr(cluster_pool, "FIRST_WORKER_TIMEOUT_SECONDS", 0.1)
    with LoopbackCluster(harness.directory) as cluster:
        with pytest.raises(SensiscanError, match="has no worker"):
            harness.scan(cluster=cluster.address)
        assert not harness.case.exists()
        cluster.add_worker(nanny=False)
        scan, pid = start_hanging_scan(harness, cluster)
        kill_process_tree(cluster.scheduler)
        stderr = scan.communicate(timeout=60)[1]
        assert wait_for_exit(pid)
    assert scan.returncode == 1
    assert stderr.splitlines()[-1].startswith(
        f"sensiscan: the scheduler at {cluster.address} was lost"
    )
    assert "Traceback" not in stderr
    assert harness.read_files()["hang.mp4"].verdict == "inconclusive"
    assert get_statuses(harness.scan()) == {"hang.mp4": "complete"}


def test_invalid_or_unreachable_address_is_reported(harness, monkeypatch):
    monkeypatch.setattr(monitor, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as closed:
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
    with pytest.raises(SensiscanError, match=f"scheduler at {address}: "):
        harness.scan(cluster=address)
    for invalid_address in ("", "127.0.0.1", "http://127.0.0.1:1", "tcp://:1"):
        with pytest.raises(UsageError, match="--cluster takes an address"):
            harness.scan(cluster=invalid_address)
    assert not harness.case.exists()


def test_missing_extra_is_reported(harness, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    for module in (cluster_pool, monitor, node):
        monkeypatch.delitem(sys.modules, module.__name__)
    with pytest.raises(SensiscanError, match=r"pip install \".\[cluster\]\""):
        harness.scan(cluster="127.0.0.1:1")


def test_actor_rejects_a_queued_task_and_closes_on_client_timeout():
    async def use_actor():
        async def run_task(*call):
            return deserialize_result(await actor.run_task(0, pickle.dumps(partial(*call)), False))

        async def poll_forever():
            while await actor.poll_positions():
                await asyncio.sleep(0.05)

        actor = NodeActor(1, Limits(), client_timeout_seconds=1)
        await actor.open("os")
        polling = asyncio.create_task(poll_forever())
        pid = await run_task(os.getpid)
        long_task = asyncio.create_task(run_task(faults.run_with_heartbeat, 60))
        await asyncio.sleep(0)
        with pytest.raises(WorkerFailedError) as rejection:
            await run_task(os.getpid)
        assert rejection.value.state is TaskState.REJECTED
        polling.cancel()
        with pytest.raises(WorkerFailedError) as disconnect:
            await asyncio.wait_for(long_task, 20)
        assert disconnect.value.state is TaskState.DISCONNECTED
        return pid

    assert wait_for_exit(asyncio.run(use_actor()))


def test_remote_traceback_reaches_the_log_file(harness, cluster, monkeypatch):
    harness.write_file("a.mp4", make_clip(True))
    monkeypatch.setattr(worker_tasks, "analyse_file", faults.raise_key_error)
    harness.scan(cluster=cluster.address, log_file=harness.directory / "scan.log")
    log = (harness.directory / "scan.log").read_text()
    assert re.search(r"worker tls://\S+ joined", log)
    assert re.search(r'faults\.py", line \d+, in raise_key_error\n(.*\n){1,2}    KeyError\n', log)
    assert "ftyp" not in log
