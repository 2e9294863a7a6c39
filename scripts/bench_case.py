"""Times the migration of a large format-1 case, and `list`, `status` and bulk decisions on it."""

import argparse
import hashlib
import resource
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sensiscan.case.connection import open_transaction
from sensiscan.case.decision_recorder import DecisionRecorder, build_outcome_change
from sensiscan.case.records import Outcome

_FIXTURE = Path(__file__).parents[1] / "tests/fixtures/case_format_1.sql"
_DECISION_COUNT = 1000
# Three exhibits. One file in ten is a video, and one video in two hundred is flagged.
_ADD_FILES = """
CREATE TEMP TABLE numbers AS WITH RECURSIVE sequence(n) AS (
    SELECT 100 UNION ALL SELECT n + 1 FROM sequence WHERE n < 99 + {file_count})
SELECT n, n * 3 / (100 + {file_count}) AS drive, n % 10 = 0 AS is_video FROM sequence;
INSERT INTO evidence SELECT DISTINCT NULL, CAST('/mnt/' || drive AS BLOB),
    iif(drive, 'USB-' || drive, ''), 1, 2 FROM numbers;
INSERT INTO contents SELECT n, md5, sha1, sha256(n), status, reason, duration, analysed_seconds,
    facts FROM numbers, contents WHERE is_video AND id = 7;
INSERT INTO results SELECT n, 1, 'complete', iif(n % 2000, n % 997 / 3e3, 0.9), 1
    FROM numbers WHERE is_video;
INSERT INTO timelines SELECT n, 1, zeroblob(240), '{{}}' FROM numbers WHERE is_video;
INSERT INTO files SELECT n, printf('/mnt/%d/Users/user/AppData/folder%d/%d', drive, n / 200, n),
    NULL, NULL, iif(drive, 'USB-' || drive, ''), iif(is_video, 'video', 'other'), n, 1.6e9,
    n || ':1600000000000000000:1600000000000000000', 0, NULL,
    iif(is_video, 'complete', 'not_video'), NULL, 0, iif(is_video, n, NULL), 1, NULL FROM numbers;
"""
# What a scan adds after the migration: every hash, a frame model, and one picture in five files.
_COMPLETE_SCAN = """
INSERT INTO models (id, name, concept, description, threshold, sha256, manifest, location)
    VALUES (99, 'frames', 'frames', '', 0.5, 'frames', '{"kind": "frames"}', '');
INSERT INTO contents (id, md5, sha1, sha256) SELECT id, '', '', printf('%064d', id) FROM files
    WHERE id >= 100 AND content_id IS NULL;
UPDATE files SET searched = 1, content_id = id, kind = iif(id % 5 = 1, 'picture', kind),
    status = iif(id % 5 = 1, 'complete', status) WHERE id >= 100;
INSERT INTO results SELECT id, 99, 'complete', iif(id % 3001, id % 9973 / 3e4, 0.9), 1,
    'approximate', NULL FROM files WHERE id >= 100 AND status = 'complete';
INSERT INTO timelines SELECT content_id, 99, zeroblob(4), '{}' FROM results WHERE model_id = 99;
"""
_COMMANDS = ("list", "list --label USB-1 --json", "list --conflicts", "list --verdict flagged")


def compute_sha256(number: int) -> str:
    return hashlib.sha256(b"%d" % number).hexdigest()


def get_cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


@contextmanager
def print_duration(name: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), get_cpu_seconds()
    yield
    wall, cpu = time.perf_counter() - wall, get_cpu_seconds() - cpu
    print(f"{name}: {wall:.2f} s, {cpu:.2f} s of CPU", flush=True)


def time_commands(case: Path) -> None:
    for command in (*_COMMANDS, "status"):
        with print_duration(command):
            arguments = [sys.executable, "-m", "sensiscan", *command.split(), str(case)]
            subprocess.run(arguments, check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1_000_000)
    file_count = parser.parse_args().files
    with TemporaryDirectory() as directory:
        case = Path(directory, "case.db")
        with closing(sqlite3.connect(case)) as db:
            db.create_function("sha256", 1, compute_sha256)
            db.executescript(_FIXTURE.read_text() + _ADD_FILES.format(file_count=file_count))
        with print_duration("migration"), open_transaction(case):
            pass
        numbers = range(100, 100 + file_count, 10)[:_DECISION_COUNT]
        changes = [
            build_outcome_change(compute_sha256(n), "motion", Outcome.REJECTED) for n in numbers
        ]
        with print_duration(f"{len(changes)} decisions"):
            DecisionRecorder(case, "examiner").record_changes(changes)
        time_commands(case)
        with closing(sqlite3.connect(case)) as db:
            db.executescript(_COMPLETE_SCAN)
        print("With every file hashed and the pictures examined:")
        time_commands(case)


if __name__ == "__main__":
    main()
