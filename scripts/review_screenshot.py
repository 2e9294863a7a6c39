"""Writes docs/review.png and docs/review-file.png, with generated media and synthetic scores.

python scripts/review_screenshot.py [OUTPUT_DIRECTORY] [--zoom 2]
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from sensiscan.case.categories import import_category_scheme
from sensiscan.case.decision_recorder import DecisionRecorder
from sensiscan.case.reader import open_case
from sensiscan.case.records import Outcome, Span
from sensiscan.case.writer import CaseWriter
from sensiscan.types import Status, VideoMetadata

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.cases import make_model_info, write_case
from tests.support.clips import write_clip
from tests.support.review import (
    add_evidence_root,
    add_scored_picture,
    add_scored_video,
    add_similar_group,
    launch_chromium,
    run_server,
)

DEFAULT_OUTPUT = Path(__file__).resolve().parents[1] / "docs"
DRIVE = "/mnt/evidence"
EXAMINER = "examiner-1"
PICTURE_COUNT = 140
SCHEME = "category,name\n0,Not relevant\n1,Assault\n2,Indecent\n3,Context\n"
WIDTH, HEIGHT, FPS = 320, 180, 2
# The path, the duration in seconds, and the peak scores of violence and nudity.
VIDEOS = [
    ("DCIM/Camera/VID_0412.mp4", 48, 0.98, 0.08),
    ("Downloads/clip_2291.mp4", 31, 0.96, 0.05),
    ("CCTV/yard/ch02_2140.mp4", 150, 0.93, 0.14),
    ("Messages/Media/VID-0007.mp4", 22, 0.10, 0.88),
    ("CCTV/yard/ch02_2150.mp4", 96, 0.81, 0.07),
    ("Videos/match_final.mp4", 74, 0.67, 0.11),
    ("Recovered/f0183424.mp4", 12, 0.41, 0.06),
    ("DCIM/Camera/VID_0398.mp4", 39, 0.27, 0.09),
    ("Videos/holiday.mp4", 85, 0.08, 0.21),
    ("DCIM/Camera/VID_0377.mp4", 17, 0.12, 0.04),
]


def generate_frames(seconds: int) -> Iterator[np.ndarray]:
    """Draw a sky, three houses and two moving figures."""
    scene = np.repeat(np.linspace(215, 150, HEIGHT, dtype=np.uint8)[:, None], WIDTH, axis=1)
    scene[118:] = 135
    for left, right, top, shade in ((0, 70, 18, 70), (70, 105, 62, 110), (255, 320, 36, 85)):
        scene[top:122, left:right] = shade
    for time in np.arange(seconds * FPS) / FPS:
        frame = scene.copy()
        for x in (int(140 + 8 * np.sin(time)), int(204 + 8 * np.cos(time))):
            cv2.circle(frame, (x, 58), 11, 35, -1)
            cv2.ellipse(frame, (x, 118), (16, 48), 0, 0, 360, 25, -1)
        yield frame


def generate_picture(rng: np.random.Generator) -> bytes:
    """Draw a landscape of random hills."""
    width, height = (240, 320) if rng.random() < 0.3 else (320, 220)
    pixels = np.full((height, width), rng.integers(150, 230), np.uint8)
    for shade in (130, 90, 50):
        centre = int(rng.integers(width)), int(rng.integers(height // 2, height + 40))
        cv2.ellipse(pixels, centre, (int(rng.integers(50, 200)), 90), 0, 0, 360, shade, -1)
    return cv2.imencode(".jpg", pixels)[1].tobytes()


def generate_scores(seconds: int, peak: float, rng: np.random.Generator) -> np.ndarray:
    position = np.arange(seconds) / seconds
    peak_shapes = ((0.22, 0.045, 1), (0.55, 0.08, 0.95), (0.84, 0.03, 0.75))
    curve = sum(
        top * np.exp(-(((position - centre) / width) ** 4)) for centre, width, top in peak_shapes
    )
    curve = curve * rng.uniform(0.85, 1, seconds) + rng.uniform(0.03, 0.16, seconds)
    return curve / curve.max() * peak


def build_case(case: Path, drive: Path) -> None:
    models = [make_model_info("violence"), make_model_info("nudity", manifest='{"kind": "frames"}')]
    rng = np.random.default_rng(0)
    metadata = VideoMetadata("mp4", "h264", WIDTH, HEIGHT, 1, {})

    def populate_case(writer: CaseWriter) -> None:
        add_evidence_root(writer, DRIVE, "HDD-1")
        for name, seconds, *peaks in VIDEOS:
            content = write_clip(drive / name, generate_frames(seconds), FPS).read_bytes()
            scores = {
                model: generate_scores(seconds, peak, rng)
                for model, peak in zip(models, peaks, strict=True)
            }
            status = Status.PARTIAL if name.startswith("Recovered") else Status.COMPLETE
            add_scored_video(
                writer, f"{DRIVE}/{name}", content, scores, status, label="HDD-1", metadata=metadata
            )
        content_ids = []
        for index in range(PICTURE_COUNT):
            name, content = f"DCIM/Camera/IMG_{2040 + 7 * index}.jpg", generate_picture(rng)
            (drive / name).write_bytes(content)
            scores = {models[1]: 0.97 * 0.985**index}
            fields = {"label": "HDD-1", "deleted": index % 9 == 4}
            content_ids.append(
                add_scored_picture(writer, f"{DRIVE}/{name}", content, scores, **fields)
            )
        add_similar_group(writer, 1, content_ids[1:60:15])
        add_similar_group(writer, 2, content_ids[9:11])
        writer.db.conn.execute("UPDATE files SET searched = 1")

    with open_case(write_case(case, models, populate_case)) as reader:
        first, second = reader.files(limit=2)
    recorder = DecisionRecorder(case, EXAMINER)
    (drive.parent / "scheme.csv").write_text(SCHEME)
    import_category_scheme(case, drive.parent / "scheme.csv", EXAMINER)
    spans = [Span(segment.start, segment.end) for segment in first.concepts["violence"].segments]
    recorder.record_outcome(first.sha256, "violence", Outcome.CONFIRMED, spans)
    recorder.record_category(first.sha256, 1)
    recorder.record_outcome(second.sha256, "nudity", Outcome.REJECTED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", nargs="?", type=Path, default=DEFAULT_OUTPUT)
    parser.add_argument("--zoom", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        case, drive = Path(temporary_directory, "27-001.db"), Path(temporary_directory, "drive")
        build_case(case, drive)
        arguments = "review", case, "--evidence", drive, "--examiner", EXAMINER
        with run_server(*arguments) as url, launch_chromium() as browser:
            viewport = {"width": 1440 // options.zoom, "height": 860 // options.zoom}
            page = browser.new_page(viewport=viewport, device_scale_factor=options.zoom)
            page.goto(url)
            page.click(".tile:nth-child(8) .name")
            page.click(".tile:nth-child(11) .name", modifiers=["Shift"])
            page.wait_for_selector(".tile:not([data-loaded])", state="detached", timeout=120_000)
            page.screenshot(path=options.output_directory / "review.png")
            page.dblclick(".tile:has-text('ch02_2140') .moment:nth-child(2)")
            page.wait_for_selector(".lane")
            for key in "c1":
                page.keyboard.press(key)
            page.fill("#note", "Two people at the gate, three times.")
            page.keyboard.press("Escape")
            page.wait_for_selector('body[aria-busy="false"] #viewport[data-view="blurred"]')
            page.screenshot(path=options.output_directory / "review-file.png")


if __name__ == "__main__":
    main()
