"""Measures the search of ordinary files through real scans: its false warnings, and its cost.

Target: at most 1 in 200 of the files under /usr/share and /usr/lib raises a warning.
"""

import argparse
import random
import resource
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import sensiscan

MAX_WARNING_FRACTION = 1 / 200
FAILED_STATUSES = ("partial", "unreadable", "skipped")
# These hold real disk images and damaged videos.
EXCLUDED_DIRECTORY = "forensics-samples"


def copy_system_files(directory: Path, count: int, min_bytes: int, max_bytes: int) -> int:
    """Copy a seeded sample, each file into a directory of its own, and return its size."""
    paths = sorted(
        path
        for root in ("/usr/share", "/usr/lib")
        for path in Path(root).rglob("*")
        if path.is_file() and not path.is_symlink() and EXCLUDED_DIRECTORY not in path.parts
        if min_bytes <= path.stat().st_size <= max_bytes
    )
    sample = random.Random(0).sample(paths, min(count, len(paths)))
    for index, path in enumerate(sample):
        (directory / str(index)).mkdir(parents=True)
        shutil.copy(path, directory / str(index))
    return len(sample)


def write_small_files(directory: Path, count: int) -> int:
    for index in range(count):
        (subdirectory := directory / str(index // 1000)).mkdir(parents=True, exist_ok=True)
        (subdirectory / f"{index}.txt").write_text(f"Line {index} of a small file.\n" * 80)
    return count


def measure_scan(directory: Path, case_path: Path, name: str, **options: bool) -> None:
    def read_worker_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, parent, workers = time.perf_counter(), time.process_time(), read_worker_seconds()
    sensiscan.run_scan(directory, case_path, models=["violence"], **options)
    print(
        f"{name}: {time.perf_counter() - wall:.1f} s; CPU: parent "
        f"{time.process_time() - parent:.1f} s, workers {read_worker_seconds() - workers:.1f} s"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--min-bytes", type=int, default=0)
    parser.add_argument("--max-bytes", type=int, default=1 << 30)
    parser.add_argument("--small", action="store_true", help="generate files of 2 kB instead")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory, case_path = Path(temporary, "files").resolve(), Path(temporary, "case.db")
        if arguments.small:
            file_count = write_small_files(directory, arguments.files)
            measure_scan(directory, Path(temporary, "triage.db"), "--triage", triage=True)
        else:
            sizes = arguments.min_bytes, arguments.max_bytes
            file_count = copy_system_files(directory, arguments.files, *sizes)
        measure_scan(directory, case_path, "scan")
        measure_scan(directory, case_path, "rescan")
        with sensiscan.open_case(case_path) as case:
            files = list(case.files())
    warnings = {
        Path(file.locator.host): file
        for file in files
        if file.status in FAILED_STATUSES and file.kind != "special"
    }
    for file in warnings.values():
        print(f"  {file.path.removeprefix(str(directory))}: {file.status}, {file.reason}")
    print(f"carved: {dict(Counter(str(file.kind) for file in files if file.carved))}")
    print(f"{len(warnings):,} of {file_count:,} files ({len(files):,} rows) raised a warning")
    return int(len(warnings) > MAX_WARNING_FRACTION * file_count)


if __name__ == "__main__":
    sys.exit(main())
