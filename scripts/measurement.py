"""Runs commands and measures them together with all their child processes."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass

import psutil

SENSISCAN = (sys.executable, "-m", "sensiscan")


class MeasurementError(Exception):
    """The measured command failed, or gave a wrong result."""


@dataclass(frozen=True)
class Measurement:
    wall_seconds: float
    peak_memory_mb: float = 0
    """The peak of the summed private memory of all processes, excluding mapped files."""
    output: str = ""


def measure_command(*command: object) -> Measurement:
    return measure_parallel_commands([command])


def measure_parallel_commands(commands: Sequence[Sequence[object]]) -> Measurement:
    start, peak_bytes = time.perf_counter(), 0
    descendants: set[psutil.Process] = set()
    with tempfile.TemporaryFile("w+") as log, ThreadPoolExecutor(len(commands)) as waiters:
        processes = [
            subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
            for command in commands
        ]
        parents = [psutil.Process(process.pid) for process in processes]
        exits = [waiters.submit(process.wait) for process in processes]
        # Polling takes CPU time from the workers, so its interval grows.
        while wait(exits, min(0.5, 0.02 + (time.perf_counter() - start) / 10)).not_done:
            with suppress(psutil.Error):
                descendants.update(
                    parents, *(parent.children(recursive=True) for parent in parents)
                )
            peak_bytes = max(peak_bytes, sum(map(_get_private_memory, descendants)))
        wall_seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if any(process.returncode for process in processes):
        raise MeasurementError(output)
    return Measurement(wall_seconds, peak_bytes / 1e6, output)


def _get_private_memory(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        memory = process.memory_info()
        return memory.rss - memory.shared
    return 0
