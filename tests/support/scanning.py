"""A small evidence directory, and scans of it that run in this process and record their tasks."""

import hashlib
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import sensiscan
from sensiscan.scan import scheduler, worker_tasks
from sensiscan.workers import pool
from tests.support.clips import write_clip
from tests.support.models import make_moving_frames, write_motion_model


@cache
def make_clip(moving, seconds=2, seed=0):
    blank = [np.full((48, 64), 40 + seed, np.uint8)] * 25 * seconds
    frames = make_moving_frames(seconds, 64, 48, seed=seed) if moving else blank
    with TemporaryDirectory() as directory:
        return write_clip(Path(directory, "clip.mp4"), frames, gop=25).read_bytes()


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


def build_command(*arguments):
    return [sys.executable, "-m", "sensiscan", *map(str, arguments)]


def run_command(*arguments, **options):
    return subprocess.run(build_command(*arguments), capture_output=True, text=True, **options)


class ScanHarness:
    def __init__(self, directory):
        self.directory = directory.resolve()
        self.drive = self.directory / "drive"
        self.drive.mkdir()
        self.case = self.directory / "case.db"
        self.model = write_motion_model(self.directory / "motion")
        self.tasks = []
        self.before_task = lambda task: None

    def write_file(self, name, content):
        path = self.drive / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def scan(self, *paths, real_workers=False, is_short_job=False, **options):
        """Unless `is_short_job`, the scan has both passes, as for a drive with much video."""
        options.setdefault("models", [self.model])
        self.tasks.clear()
        with pytest.MonkeyPatch.context() as patch:
            if not is_short_job:
                patch.setattr(scheduler, "MAX_UNTRIAGED_BYTES_PER_WORKER", -1)
            if not real_workers:
                options.setdefault("limits", sensiscan.Limits(jobs=1))
                patch.setattr(pool, "WorkerProcess", partial(_InlineWorker, self))
                if not self.case.exists():
                    worker_tasks._loaded_models.clear()
            sensiscan.run_scan(paths or self.drive, self.case, **options)
        return self.read_files()

    def read_files(self, **filters):
        """Return the records by their path on the drive, in ranked order."""
        with sensiscan.open_case(self.case) as case:
            files = case.files(sensiscan.Filter(**filters))
            return {file.path.removeprefix(f"{self.drive}/"): file for file in files}

    def read_summary(self):
        with sensiscan.open_case(self.case) as case:
            return case.summary()

    @property
    def analyses(self):
        """The name and the pass of each analysis in the last scan."""
        requests = [args[0] for args in self.get_task_arguments(worker_tasks.analyse_file)]
        return [(request.name, "first" if request.triage else "full") for request in requests]

    def get_task_arguments(self, *functions):
        """Return the arguments of the last scan's tasks that call one of `functions`."""
        return [task.args for task in self.tasks if getattr(task, "func", None) in functions]


class _InlineWorker:
    """Replaces `WorkerProcess`, and runs each task in this process."""

    capacity, position_seconds, has_result = 1, 0.0, False

    def __init__(self, harness, limits):
        self._harness = harness

    async def run_task(self, task, *, needs_state=False):
        self._harness.tasks.append(task)
        self._harness.before_task(task)
        return task()

    def start(self, warm_up):
        pass

    def stop(self):
        pass
