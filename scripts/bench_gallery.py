"""Measures the review page's gallery on a large case, in headless Chromium.

    python scripts/bench_gallery.py [--pictures N] [--videos N] [--megapixels N] [--keep DIRECTORY]

The highest-ranked 400 files exist, as generated JPEGs and 720p videos; the others are only rows.
The targets are 1 s for a page and for a bulk decision, and no visible wait for the next page.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from sensiscan.case.writer import CaseWriter

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.cases import make_model_info, write_case
from tests.support.clips import generate_moving_square, write_clip
from tests.support.review import (
    add_evidence_root,
    add_scored_picture,
    add_scored_video,
    launch_chromium,
    run_server,
)

REAL_FILE_COUNT, BULK_FILE_COUNT, VIDEO_INTERVAL = 400, 1000, 20
VIEWING_SECONDS = 10
NUDITY = make_model_info("nudity", manifest='{"kind": "frames"}')
VIOLENCE = make_model_info("violence")
COPY_QUERIES = (
    """INSERT INTO contents (id, md5, sha1, sha256, status, duration)
       SELECT i, md5, sha1, printf('%064d', i), status, duration FROM numbers, contents
       WHERE id = :source""",
    """INSERT INTO files (path, label, kind, size, deleted, status, retry, content_id, run_id,
           exhibit_id, searched)
       SELECT printf('/evidence/%s/%d/%d', iif(i < :bulk_end, 'bulk', kind), i % 997, i), label,
           kind, size, 0, status, 0, i, run_id, exhibit_id, 1 FROM numbers, files
       WHERE content_id = :source""",
    """INSERT INTO results (content_id, model_id, status, score, run_id)
       SELECT i, model_id, status, i * 7919 % 10007 / 18000.0, run_id FROM numbers, results
       WHERE content_id = :source""",
    """INSERT INTO timelines SELECT i, model_id, seconds, labels FROM numbers, timelines
       WHERE content_id = :source""",
)


def generate_jpeg(megapixels: float) -> bytes:
    """At 12 megapixels it has about the size of a phone's photograph."""
    height, rng = round((megapixels * 750_000) ** 0.5), np.random.default_rng(0)
    size = height * 4 // 3, height
    pixels = cv2.resize(rng.integers(0, 200, (30, 40, 3), np.uint8), size)
    pixels += rng.integers(0, 12, (height, size[0], 1), np.uint8)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def build_case(directory: Path, options: argparse.Namespace) -> None:
    jpeg = generate_jpeg(options.megapixels)
    frames = (cv2.resize(frame, (1280, 720)) for frame in generate_moving_square(60))
    video = write_clip(directory / "clip.mp4", frames, 20, gop=20).read_bytes()
    print(f"each picture has {len(jpeg) / 1e6:.1f} MB")

    def populate_case(writer: CaseWriter) -> None:
        add_evidence_root(writer, str(directory))
        for index in range(REAL_FILE_COUNT):
            score, path = 0.99 - index / 2000, directory / f"{index:03}"
            trailer = b"\0\0\0\x0cfree" + index.to_bytes(4)
            if index % VIDEO_INTERVAL == 1:
                path.write_bytes(video + trailer)
                scores = {VIOLENCE: [score, 0, score], NUDITY: [0] * 3}
                add_scored_video(writer, str(path), video + trailer, scores)
            else:
                path.write_bytes(jpeg + trailer)
                add_scored_picture(writer, str(path), jpeg + trailer, {NUDITY: score})
        first = REAL_FILE_COUNT + 1
        numbers = """WITH RECURSIVE numbers(i) AS (
            SELECT :first UNION ALL SELECT i + 1 FROM numbers WHERE i + 1 < :end) """
        for source, count in ((1, options.pictures), (2, options.videos)):
            values = {"source": source, "first": first, "end": first + count}
            values["bulk_end"] = REAL_FILE_COUNT + 1 + BULK_FILE_COUNT
            for query in COPY_QUERIES:
                writer.db.conn.execute(numbers + query, values)
            first += count

    write_case(directory / "gallery.db", [NUDITY, VIOLENCE], populate_case)


def measure_page(page: Any, title: str, action: Callable[[], object], range_text: str) -> None:
    start_time = time.monotonic()
    action()
    page.wait_for_function(
        "text => document.getElementById('page-range')?.textContent.includes(text)", arg=range_text
    )
    tile_seconds = time.monotonic() - start_time
    page.wait_for_function("!document.querySelector('.tile:not([data-loaded])')")
    total_seconds = time.monotonic() - start_time
    print(f"{title}: tiles {tile_seconds:.2f} s, all thumbnails {total_seconds:.2f} s", flush=True)


def run_benchmark(page: Any, url: str) -> None:
    def show_next_page() -> None:
        page.keyboard.press("PageDown")

    measure_page(page, "first page", lambda: page.goto(url), "100 of")
    assert not page.locator(".failure").count()
    page.wait_for_timeout(VIEWING_SECONDS * 1000)
    measure_page(page, f"next page, after {VIEWING_SECONDS} s", show_next_page, "200 of")
    measure_page(page, "next page, without a pause", show_next_page, "300 of")
    page.fill("#search", "/bulk/")
    measure_page(page, "search", lambda: page.keyboard.press("Enter"), f"of {BULK_FILE_COUNT:,}")
    page.click("#select-all")
    page.click("#bulk-decisions [data-action=rejectConcept]")
    page.wait_for_selector("#question[open]")
    start_time = time.monotonic()
    page.keyboard.press("Enter")
    page.wait_for_function("document.getElementById('info').textContent.startsWith('Saved')")
    print(f"decision on {BULK_FILE_COUNT:,} files: {time.monotonic() - start_time:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pictures", type=int, default=200_000)
    parser.add_argument("--videos", type=int, default=10_000)
    parser.add_argument("--megapixels", type=float, default=2)
    parser.add_argument("--keep", type=Path, help="build the inputs here, or reuse them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (options.keep or Path(temporary_directory)).resolve()
        directory.mkdir(exist_ok=True)
        if not (directory / "gallery.db").exists():
            build_case(directory, options)
        case_copy = shutil.copy(directory / "gallery.db", Path(temporary_directory, "copy.db"))
        with launch_chromium() as browser:
            page, start_time = browser.new_page(bypass_csp=True), time.monotonic()
            page.set_default_timeout(120_000)
            with run_server("review", case_copy) as url:
                print(f"start-up, until the URL is printed: {time.monotonic() - start_time:.2f} s")
                time.sleep(3)  # The workers start while a user opens the URL.
                run_benchmark(page, url)


if __name__ == "__main__":
    main()
