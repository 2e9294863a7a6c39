"""Kills and resumes a scan at random times, and compares it with an uninterrupted scan.

    python scripts/check_resume.py CORPUS [--kills 20] [--seed 0] [--model NAME]...

It also times a rescan of the finished case, and the CPU time of the parent process. It fails if
the exports differ, a finished file is lost, a worker outlives its scan, `verify` finds a fault,
or the rescan takes over a twentieth of the first scan's time.
"""

import argparse
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil

import sensiscan

_CLIPS_PER_SET = 60


def build_drive(corpus: Path, drive: Path, rng: random.Random) -> None:
    """Write real clips, duplicates, a truncated video, an archive, long videos and text files."""
    shutil.copytree(corpus / "formats", drive / "formats")
    clips: list[Path] = []
    for name in ("crowd", "everyday", "hockey", "surveillance"):
        videos = sorted(p for p in (corpus / name).glob("*/**/*") if p.is_file())
        clips += rng.sample(videos, _CLIPS_PER_SET)
    for index, clip in enumerate(clips + clips[::10]):
        shutil.copy(clip, drive / f"{index}-{clip.name}")
    for index, clip in enumerate(clips[::40]):
        loop_options = ["-stream_loop", "30", "-i", clip, "-t", "40", "-an", "-c", "copy"]
        ffmpeg = ["ffmpeg", "-nostdin", "-v", "fatal", "-fflags", "+genpts"]
        subprocess.run([*ffmpeg, *loop_options, drive / f"long-{index}.avi"], check=True)
    (drive / "truncated.avi").write_bytes((drive / "long-0.avi").read_bytes()[:300_000])
    with zipfile.ZipFile(drive / "phone.zip", "w") as archive:
        for index, clip in enumerate(clips[::20]):
            archive.writestr(f"DCIM/{index}{clip.suffix}", clip.read_bytes() + bytes(8))
    for index in range(3000):
        (drive / f"note-{index}.txt").write_text("note")


def start_scan(drive: Path, case: Path, models: list[str]) -> psutil.Popen:
    command = [sys.executable, "-m", "sensiscan", "scan", drive, "--case", case]
    command += [f"--model={model}" for model in models]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def time_scan(drive: Path, case: Path, models: list[str]) -> tuple[float, float]:
    """Run a scan to completion. Return its wall time and the parent process's CPU time."""
    start_time, cpu_seconds = time.monotonic(), 0.0
    scan = start_scan(drive, case, models)
    while scan.poll() is None:
        with suppress(psutil.NoSuchProcess):
            cpu_seconds = sum(scan.cpu_times()[:2])
        time.sleep(0.01)
    if scan.returncode:
        sys.exit(f"the scan exited with status {scan.returncode}")
    return time.monotonic() - start_time, cpu_seconds


def read_complete_paths(case: Path) -> set[str]:
    if not case.exists() or not case.stat().st_size:
        return set()
    with sensiscan.open_case(case) as reader:
        return {file.path for file in reader.files(sensiscan.Filter(statuses=["complete"]))}


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def interrupt_scan(
    scan: psutil.Popen, delay_seconds: float, stop_signal: int, failures: list[str]
) -> bool:
    """Send `stop_signal` after `delay_seconds`. Return False if the scan had already exited."""
    time.sleep(delay_seconds)
    if scan.poll() is not None:
        return False
    workers = scan.children()
    scan.send_signal(stop_signal)
    scan.wait(30)
    deadline = time.monotonic() + 5
    while any(map(is_alive, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    if any(map(is_alive, workers)):
        failures.append("a worker outlived its scan")
    return True


def export_jsonl(case: Path) -> bytes:
    sensiscan.export(case, case.with_suffix(".jsonl"))
    return case.with_suffix(".jsonl").read_bytes()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", action="append", default=[])
    options = parser.parse_args()
    rng, failures = random.Random(options.seed), []
    with tempfile.TemporaryDirectory() as temporary_directory:
        drive, reference_case = (
            Path(temporary_directory, "drive"),
            Path(temporary_directory, "unbroken.db"),
        )
        build_drive(options.corpus, drive, rng)
        scan_seconds, parent_cpu_seconds = time_scan(drive, reference_case, options.model)
        rescan_seconds, _ = time_scan(drive, reference_case, options.model)
        speedup = scan_seconds / rescan_seconds
        print(f"first scan {scan_seconds:.1f} s, parent CPU time {parent_cpu_seconds:.1f} s")
        print(f"rescan {rescan_seconds:.2f} s: 1/{speedup:.0f} of the first (target: under 1/20)")
        if rescan_seconds > scan_seconds / 20:
            failures.append("the rescan was too slow")
        expected, kills = export_jsonl(reference_case), 0
        # A scan that ends before its kill is compared too, and the remaining kills use a new case.
        while kills < options.kills:
            resumed_case, complete_paths = Path(temporary_directory, f"from-{kills}.db"), set()
            while kills < options.kills:
                stop_signal = signal.SIGINT if kills % 4 == 3 else signal.SIGKILL
                # Spread so that the kills fall in start-up, the walk and both passes.
                delay_seconds = rng.uniform(0.2, 1 + 1.4 * scan_seconds / options.kills)
                if not interrupt_scan(
                    start_scan(drive, resumed_case, options.model),
                    delay_seconds,
                    stop_signal,
                    failures,
                ):
                    break
                kills += 1
                previous_paths, complete_paths = complete_paths, read_complete_paths(resumed_case)
                if previous_paths - complete_paths:
                    failures.append(f"kill {kills} lost finished files")
                print(f"kill {kills} ({stop_signal.name}): {len(complete_paths)} videos complete")
            time_scan(drive, resumed_case, options.model)
            if export_jsonl(resumed_case) == expected:
                print(f"the exports are identical: {len(expected.splitlines())} rows")
            else:
                failures.append("the exports differ")
            if not sensiscan.verify(resumed_case).ok:
                failures.append("verify found a fault")
    for failure in failures:
        print(f"FAILED: {failure}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
