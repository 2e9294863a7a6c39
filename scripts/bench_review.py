"""Measures the time until playback starts on the review page, in headless Chromium.

    python scripts/bench_review.py [--source directory|image] [--keep DIRECTORY]

It requires ffmpeg and mkfs.ext4. The videos are generated noise at the bit rate of a phone or web
video. Each segment starts one second before a key frame, which is the slowest seek target. The
target for every figure is 1 s. `--prepare` only builds the inputs, for a later run with `--keep`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from footage import run_ffmpeg

from sensiscan.case.writer import CaseWriter
from sensiscan.evidence.containers import list_members
from sensiscan.evidence.locator import Locator

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.cases import make_model_info, write_case
from tests.support.review import add_evidence_root, add_scored_video, launch_chromium, run_server

# Frame size, bit rate, seconds between key frames, number of B-frames.
VIDEO_PROFILES = {
    "phone 1080p, 1 s GOP": ("1920x1080", "13M", 1, 0),
    "web 720p, 10 s GOP": ("1280x720", "2500k", 10, 3),
    "web 1080p, 10 s GOP": ("1920x1080", "5M", 10, 3),
    "recorder 1080p, 10 s GOP, no B-frames": ("1920x1080", "13M", 10, 0),
}
SOURCES = ("directory", "image")
SEGMENT_STARTS = (19, 39)
VIEWING_SECONDS = 3


def build_case(work_directory: Path) -> None:
    """Write four distinct one-minute videos per profile: two in a directory, two in an image."""
    loop_path, image_path = work_directory / "loop.mp4", work_directory / "disk.img"
    for source in SOURCES:
        (work_directory / source).mkdir(exist_ok=True)
    for index, (size, bit_rate, gop_seconds, b_frames) in enumerate(VIDEO_PROFILES.values()):
        run_ffmpeg(
            *("-f", "lavfi", "-i", f"testsrc2=s={size}:r=30:d=10,noise=alls=8:allf=t"),
            *("-preset", "veryfast", "-b:v", bit_rate, "-g", 30 * gop_seconds, "-sc_threshold", 0),
            *("-bf", b_frames, "-b_strategy", 0, loop_path),
        )
        for name in (f"{source}/{index}{suffix}.mp4" for source in SOURCES for suffix in "ab"):
            run_ffmpeg(
                *("-stream_loop", 5, "-i", loop_path, "-c", "copy"),
                *("-metadata", f"title={name}", work_directory / name),
            )
    command = ["mkfs.ext4", "-qF", "-d", work_directory / "image", image_path, "1G"]
    subprocess.run(command, check=True)
    members = list_members(str(image_path), 0, lambda: None)
    chains = {Path(member.path).name: member.chain for member in members}
    model = make_model_info("violence")
    scores = {model: [float(second in SEGMENT_STARTS) for second in range(60)]}

    def populate_case(writer: CaseWriter) -> None:
        add_evidence_root(writer, str(work_directory))
        for path in sorted(work_directory.glob("*/*.mp4")):
            locator = Locator(str(path))
            if path.parent.name == "image":
                locator = Locator(str(image_path), chains[path.name])
            add_scored_video(writer, str(path), path.read_bytes(), scores, locator=locator)

    write_case(work_directory / "play.db", [model], populate_case)


def measure_playback_start(page: Any, segment_start: int, row_number: int | None = None) -> str:
    """Open a queue row if one is given, play the next segment, and time its first new frame."""
    start_time = time.monotonic()
    if row_number:
        click_script = "n => document.querySelector(`#queue li:nth-child(${n})`).click()"
        page.evaluate(click_script, row_number)
    page.keyboard.press("k")
    has_advanced = "start => document.getElementById('viewport').dataset.time > start + 0.01"
    page.wait_for_function(has_advanced, arg=segment_start)
    return f"{time.monotonic() - start_time:6.2f} s"


def pause_playback(page: Any) -> None:
    page.keyboard.press(" ")
    page.wait_for_timeout(VIEWING_SECONDS * 1000)


def run_benchmark(page: Any, url: str, source: str) -> None:
    page.goto(f"{url}#view=file")
    page.wait_for_timeout(VIEWING_SECONDS * 1000)
    print("any file   next file  next segment")
    first_index = SOURCES.index(source) * len(VIDEO_PROFILES)
    # In reverse order, so that the first file of each pair has not been prefetched.
    for index, profile in reversed(list(enumerate(VIDEO_PROFILES, first_index))):
        any_file = measure_playback_start(page, SEGMENT_STARTS[0], 2 * index + 1)
        pause_playback(page)
        next_segment = measure_playback_start(page, SEGMENT_STARTS[1])
        next_file = measure_playback_start(page, SEGMENT_STARTS[0], 2 * index + 2)
        print(f"{any_file}   {next_file}   {next_segment}   {profile}")
        pause_playback(page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source", choices=SOURCES, default="directory")
    parser.add_argument("--keep", type=Path, help="build the inputs here, or reuse them")
    parser.add_argument("--prepare", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = (options.keep or Path(temporary_directory)).resolve()
        work_directory.mkdir(exist_ok=True)
        case_path = work_directory / "play.db"
        if not case_path.exists():
            build_case(work_directory)
        if not options.prepare:
            with run_server("review", case_path) as url, launch_chromium() as browser:
                page = browser.new_page(bypass_csp=True)
                time.sleep(VIEWING_SECONDS)  # The workers start while a user opens the URL.
                run_benchmark(page, url, options.source)


if __name__ == "__main__":
    main()
