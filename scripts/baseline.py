"""The baseline that scans are compared with: OpenCV, and NudeNet once a second.

python scripts/baseline.py DIRECTORY [--jobs N] [--chunks N]
"""

from __future__ import annotations

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2

EXPLICIT_CLASSES = {
    "ANUS_EXPOSED",
    "BUTTOCKS_EXPOSED",
    "FEMALE_BREAST_EXPOSED",
    "FEMALE_GENITALIA_EXPOSED",
    "MALE_GENITALIA_EXPOSED",
}


@cache
def load_detector() -> Any:
    """Return the nudenet package's detector, single-threaded since each core has a process."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import nudenet
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession = partial(onnxruntime.InferenceSession, sess_options=options)
    return nudenet.NudeDetector()


def score_chunk(path: Path, chunk_index: int, chunk_count: int) -> float:
    cv2.setNumThreads(1)
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    step = max(1, round(capture.get(cv2.CAP_PROP_FPS)))
    frame_count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    start = frame_count * chunk_index // chunk_count
    end = frame_count * (chunk_index + 1) // chunk_count
    if start:
        capture.set(cv2.CAP_PROP_POS_FRAMES, start)
    max_score, frame_index = 0.0, start
    while (frame_index < end or chunk_index == chunk_count - 1) and capture.grab():
        if frame_index % step == 0:
            detections = load_detector().detect(capture.retrieve()[1])
            scores = [d["score"] for d in detections if d["class"] in EXPLICIT_CLASSES]
            max_score = max([max_score, *scores])
        frame_index += 1
    if frame_index - start <= 0.9 * (end - start):  # The count is an estimate in some containers.
        raise SystemExit(f"OpenCV cannot decode {path}")
    return max_score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--chunks", type=int, default=1, help="chunks for each video")
    arguments = parser.parse_args()
    paths = sorted(path for path in arguments.directory.rglob("*") if path.is_file())
    chunk_count = arguments.chunks
    with ProcessPoolExecutor(min(arguments.jobs, len(paths) * chunk_count)) as pool:
        futures = {
            p: [pool.submit(score_chunk, p, n, chunk_count) for n in range(chunk_count)]
            for p in paths
        }
        for path, chunk_futures in futures.items():
            print(f"{max(future.result() for future in chunk_futures):.2f}  {path}")


if __name__ == "__main__":
    main()
