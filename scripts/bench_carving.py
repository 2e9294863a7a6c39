"""Compares the carver with PhotoRec in one run, and counts its false positives.

Needs Debian's testdisk, dosfstools, forensics-samples-files and forensics-samples-ext4.
"""

import argparse
import hashlib
import json
import lzma
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from measurement import SENSISCAN, measure_command

import sensiscan
from sensiscan.formats import carving, signatures
from sensiscan.formats.integrity import ReadAt

SAMPLES = Path("/usr/share/forensics-samples")
CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus" / "formats"
CLUSTER_BYTES, MEBIBYTE = 4096, 1 << 20
# Elementary streams do not say where they end.
OPEN_ENDED_FILES = ("*.h264", "file-type_fixture2.mpg")
TARGET_EXACT_FRACTION, TARGET_SPEEDUP, TARGET_FALSE_FRACTION = 0.9, 2, 1 / 200

Recovery = Callable[[Path], set[str]]
"""Returns the SHA-256 of each file that is recovered from an image."""


@contextmanager
def open_source(path: Path) -> Iterator[tuple[ReadAt, int]]:
    with path.open("rb") as file:
        yield (lambda offset, count: os.pread(file.fileno(), count, offset)), path.stat().st_size


def compute_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def recover_with_library(image: Path) -> set[str]:
    with open_source(image) as (read_at, size):
        items = carving.carve_range(read_at, size)
        contents = (carving.open_item(read_at, item.key) for item in items)
        return {compute_hash(read_content(0, length)) for read_content, length in contents}


def recover_with_scan(image: Path) -> set[str]:
    with tempfile.TemporaryDirectory() as directory:
        case, export = Path(directory, "case.db"), Path(directory, "case.jsonl")
        measure_command(*SENSISCAN, "scan", image, "--case", case)
        sensiscan.export(case, export)
        records = map(json.loads, export.read_text().splitlines())
        return {record["sha256"] for record in records if record.get("carved")}


def recover_with_photorec(image: Path) -> set[str]:
    with tempfile.TemporaryDirectory() as directory:
        commands = "partition_none,wholespace,search"
        arguments = ["photorec", "/d", f"{directory}/recovered", "/cmd", str(image), commands]
        subprocess.run(arguments, check=True, capture_output=True, cwd=directory)
        paths = Path(directory).glob("recovered.*/f*")
        return {compute_hash(path.read_bytes()) for path in paths}


def write_formatted_image(image: Path, size: int, files: list[Path], has_zero_slack: bool) -> None:
    """Write random bytes with `files` on cluster boundaries, and quick-format them as FAT."""
    rng = random.Random(0)
    with image.open("wb") as output:
        output.write(rng.randbytes(8 * MEBIBYTE))
        for path in files:
            data = path.read_bytes()
            slack_bytes = -len(data) % CLUSTER_BYTES
            output.write(
                data + (bytes(slack_bytes) if has_zero_slack else rng.randbytes(slack_bytes))
            )
            output.write(rng.randbytes(rng.choice([0, 1, 50]) * CLUSTER_BYTES))
        while (missing_bytes := size - output.tell()) > 0:
            output.write(os.urandom(min(missing_bytes, 16 * MEBIBYTE)))
    mkfs = shutil.which("mkfs.vfat", path=f"{os.defpath}:/usr/sbin") or "mkfs.vfat"
    subprocess.run([mkfs, "-s", "8", str(image)], check=True, capture_output=True)


def print_target(name: str, is_met: bool, figures: str) -> bool:
    print(f"{'met   ' if is_met else 'MISSED'} {name}: {figures}", flush=True)
    return is_met


def check_recovery(image: Path, recover: Recovery, corpus: Path) -> bool:
    pictures = [
        path for path in SAMPLES.glob("*/pic*/*") if path.suffix.lower() in (".jpg", ".png")
    ]
    files = sorted([*corpus.iterdir(), *pictures])
    hashes = {path: compute_hash(path.read_bytes()) for path in files}
    delimited = [path for path in files if not any(map(path.match, OPEN_ENDED_FILES))]
    is_met = True
    for has_zero_slack in (True, False):
        write_formatted_image(image, 64 * MEBIBYTE, files, has_zero_slack)
        ours, theirs = recover(image), recover_with_photorec(image)
        our_count, their_count = (
            sum(h in found for h in hashes.values()) for found in (ours, theirs)
        )
        delimited_count = sum(hashes[path] in ours for path in delimited)
        is_met &= print_target(
            f"byte-exact recoveries, {'zero' if has_zero_slack else 'random'} slack",
            our_count > their_count and delimited_count >= TARGET_EXACT_FRACTION * len(delimited),
            f"{our_count} of {len(files)} (PhotoRec {their_count}); {delimited_count} of"
            f" {len(delimited)} that state an end;"
            f" not {', '.join(path.name for path in files if hashes[path] not in ours)}",
        )
    return is_met


def check_ext4_sample(image: Path, recover: Recovery) -> bool:
    with lzma.open(SAMPLES / "fs.ext4.xz") as source, image.open("wb") as output:
        shutil.copyfileobj(source, output)
    deleted = {compute_hash(path.read_bytes()) for path in SAMPLES.glob("*/movie2/*")}
    ours, theirs = deleted & recover(image), deleted & recover_with_photorec(image)
    figures = f"{len(ours)} of {len(deleted)} (PhotoRec {len(theirs)})"
    return print_target("deleted videos of the ext4 sample", ours == deleted, figures)


def measure_recovery(recover: Recovery, image: Path) -> tuple[float, float, int]:
    """Return the wall seconds, the CPU seconds and the number of recovered files."""
    start_times, start = os.times(), time.perf_counter()
    count = len(recover(image))
    cpu_seconds = sum(os.times()[:4]) - sum(start_times[:4])
    return time.perf_counter() - start, cpu_seconds, count


def check_speed(image: Path, recover: Recovery, size: int) -> bool:
    def measure_both(image_bytes: int) -> list[tuple[float, float, int]]:
        write_formatted_image(image, image_bytes, [], has_zero_slack=False)
        tools = recover, recover_with_photorec
        rounds = [[measure_recovery(tool, image) for tool in tools] for _ in range(3)]
        return list(map(min, zip(*rounds, strict=True)))

    (fixed_wall, *_), (their_fixed_wall, *_) = measure_both(16 * MEBIBYTE)
    (wall, cpu, count), (their_wall, their_cpu, their_count) = measure_both(size)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    if recover is recover_with_scan:
        case = image.with_suffix(".db")
        peak_mb = measure_command(*SENSISCAN, "scan", image, "--case", case).peak_memory_mb
    is_fast = print_target(
        "speed on random free space",
        their_wall >= TARGET_SPEEDUP * wall,
        f"{wall:.2f} s, {cpu:.2f} CPU s (PhotoRec {their_wall:.2f} s, {their_cpu:.2f} CPU s);"
        f" a 16 MiB image takes {fixed_wall:.2f} s (PhotoRec {their_fixed_wall:.2f} s);"
        f" peak memory {peak_mb:.0f} MB",
    )
    figures = f"{count} (PhotoRec {their_count})"
    return print_target("files carved from random bytes", count == 0, figures) and is_fast


def check_false_positives(file_count: int, max_file_bytes: int) -> bool:
    """Count the ordinary files in which a video, a remnant or a dense remainder is found."""
    paths = sorted(path for root in ("/usr/share", "/usr/lib") for path in Path(root).rglob("*"))
    paths = [path for path in paths if path.is_file() and not path.is_symlink()]
    paths = [path for path in paths if SAMPLES not in path.parents]
    paths = [path for path in paths if 0 < path.stat().st_size <= max_file_bytes]
    paths = random.Random(0).sample(paths, min(file_count, len(paths)))
    warned_count = total_bytes = 0
    start_seconds = time.process_time()
    for path in paths:
        with open_source(path) as (read_at, size):
            total_bytes += size
            header = read_at(0, signatures.HEADER_BYTES)
            is_picture = signatures.detect_media_kind(header, "") is signatures.MediaKind.PICTURE
            findings = []
            for start, end in carving.find_unconsumed_ranges(read_at, size):
                items = list(carving.carve_range(read_at, size, start, end))
                findings += [
                    f"{item.format}{' remnant' * item.is_remnant} at {item.offset}"
                    for item in items
                    if item.kind is carving.CarvedKind.VIDEO or not item.has_certain_end
                ]
                is_dense = is_picture and not items
                if is_dense and carving.classify_remainder(read_at, start, end) == "dense":
                    findings.append(f"dense at {start}")
        if findings:
            warned_count += 1
            print(f"       {path}: {', '.join(findings[:3])}")
    figures = (
        f"{warned_count} of {len(paths)} files, {total_bytes / 1e6:.0f} MB"
        f" in {time.process_time() - start_seconds:.1f} CPU s"
    )
    is_met = warned_count <= TARGET_FALSE_FRACTION * len(paths)
    return print_target("ordinary files with a video or an incomplete item", is_met, figures)


def main() -> int:
    checks = ("speed", "recovery", "ext4", "false-positives")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size-mb", type=int, default=4096, help="of the image for the speed test")
    parser.add_argument("--file-count", type=int, default=10_000, help="ordinary files to search")
    parser.add_argument("--max-file-mb", type=int, default=64, help="of an ordinary file")
    parser.add_argument("--corpus", type=Path, default=CORPUS, help="videos to lay into free space")
    parser.add_argument("--scan", action="store_true", help="run `sensiscan scan`, not the library")
    parser.add_argument("--only", choices=checks, nargs="+", default=checks)
    options = parser.parse_args()
    recover = recover_with_scan if options.scan else recover_with_library
    with tempfile.TemporaryDirectory() as directory:
        image = Path(directory, "image.dd")
        runners = {
            "speed": lambda: check_speed(image, recover, options.size_mb * MEBIBYTE),
            "recovery": lambda: check_recovery(image, recover, options.corpus),
            "ext4": lambda: check_ext4_sample(image, recover),
            "false-positives": lambda: check_false_positives(
                options.file_count, options.max_file_mb * MEBIBYTE
            ),
        }
        results = [runners[name]() for name in options.only]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
