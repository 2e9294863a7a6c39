"""A real Dask scheduler and workers, started by their commands and bound to loopback."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
import yaml

ROOT = Path(__file__).resolve().parents[2]
# Without a host, Dask finds its own address by opening a socket towards a public one.
_LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def read_documented_block(language):
    (block,) = re.findall(f"```{language}\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.S)
    return block


def make_certificates(directory):
    subprocess.run(
        ["sh", "-ec", read_documented_block("sh")], cwd=directory, check=True, capture_output=True
    )
    return directory


def build_configuration(certificates):
    configuration = yaml.safe_load(
        read_documented_block("yaml").replace("/etc/dask", str(certificates))
    )
    if not certificates:
        del configuration["distributed"]["comm"]
    return configuration


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.02)
    return result


def kill_process_tree(process):
    """Kill the process and its descendants, as when a machine loses power."""
    with suppress(psutil.NoSuchProcess):
        for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class LoopbackCluster:
    """Configured as in docs/cluster.md; with TLS only if given the `certificates` directory."""

    def __init__(self, directory, *, certificates=None):
        self._directory = Path(directory)
        self.configuration = build_configuration(certificates)
        file = self._directory / "dask.yaml"
        file.write_text(yaml.safe_dump(self.configuration))
        self.environment = {"DASK_CONFIG": str(file)}
        protocol = "tls" if certificates else "tcp"
        self._log_numbers = count()
        self.workers = []
        scheduler_file = self._directory / "scheduler.json"
        options = ["--protocol", protocol, "--port", "0", "--scheduler-file", scheduler_file]
        self.scheduler = self._start_dask("scheduler", *options)
        try:
            wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        except BaseException:
            kill_process_tree(self.scheduler)
            raise
        self.address = json.loads(scheduler_file.read_text())["address"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.remove_workers()
        kill_process_tree(self.scheduler)

    def add_worker(self, threads=1, *, nanny=True, wait=True, path=()):
        options = ["--nworkers", 1, "--nthreads", threads, "--nanny" if nanny else "--no-nanny"]
        options += ["--local-directory", self._directory]
        worker = self._start_dask("worker", self.address, *options, path=path)
        self.workers.append(worker)
        if wait:
            wait_until(lambda: "Registered to" in worker.log.read_text())
        return worker

    def remove_workers(self):
        while self.workers:
            kill_process_tree(self.workers.pop())

    def _start_dask(self, *arguments, path=()):
        path = [*path, *filter(None, [os.environ.get("PYTHONPATH")]), ROOT]
        environment = os.environ | self.environment
        environment["PYTHONPATH"] = os.pathsep.join(map(str, path))
        log = self._directory / f"{arguments[0]}-{next(self._log_numbers)}.log"
        command = [Path(sys.executable).with_name("dask"), *map(str, arguments), *_LOOPBACK_OPTIONS]
        with log.open("w") as output:
            process = subprocess.Popen(
                command, env=environment, stdout=output, stderr=output, cwd=self._directory
            )
        process.log = log
        return process
