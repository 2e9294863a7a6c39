"""Time scans of pictures: 12-megapixel JPEGs beside NudeNet's own `detect`, and many small ones.

The pictures are frames of the clips in CLIPS. The large ones are enlarged, and get the noise and
so the file size of a phone's photograph. Both sides use one process for each core.
"""

import argparse
import os
import resource
import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np
from measurement import SENSISCAN, Measurement, measure_parallel_commands

import sensiscan

# Without the two settings, each process starts a thread for each core, which is slower.
BASELINE = """
import sys, cv2, nudenet, onnxruntime
cv2.setNumThreads(1)
options, create_session = onnxruntime.SessionOptions(), onnxruntime.InferenceSession
options.intra_op_num_threads = 1
onnxruntime.InferenceSession = lambda path, **keywords: create_session(path, options)
detector = nudenet.NudeDetector()
for path in sys.argv[1:]:
    detector.detect(path)
"""
PHOTO_SIZE, SMALL_SIZE = (4032, 3024), (160, 120)
DISTINCT_PHOTO_COUNT = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, metavar="CLIPS")
    parser.add_argument("--large", type=int, default=400, help="the number of 12-megapixel JPEGs")
    parser.add_argument("--small", type=int, nargs="*", default=[10_000, 100_000], help="counts")
    arguments = parser.parse_args()
    frames = list(islice(iter_first_frames(arguments.clips), 64))
    with tempfile.TemporaryDirectory() as name:
        if arguments.large:
            photos = [encode_photo(frame) for frame in frames[:DISTINCT_PHOTO_COUNT]]
            paths = write_pictures(Path(name, "large"), cycle(photos), arguments.large)
            print(f"{len(paths)} JPEGs of {np.mean([*map(len, photos)]) / 1e6:.1f} MB")
            core_count = len(os.sched_getaffinity(0))
            commands = [
                [sys.executable, "-c", BASELINE, *paths[index::core_count]]
                for index in range(core_count)
            ]
            theirs, their_cpu = measure_and_print("NudeNet's detect", commands, len(paths))
            ours, our_cpu = measure_scan(Path(name, "large"), len(paths))
            ratio = theirs.wall_seconds / ours.wall_seconds
            print(f"{ratio:.2f} times as fast (target 2); {their_cpu / our_cpu:.2f} in CPU time")
        for count in arguments.small:
            write_pictures(Path(name, str(count)), iter_small_pictures(frames), count)
            measure_scan(Path(name, str(count)), count)


def iter_first_frames(directory: Path) -> Iterator[np.ndarray]:
    for path in sorted(directory.rglob("*.mp4")):
        with av.open(str(path)) as container:
            yield next(container.decode(video=0)).to_ndarray(format="bgr24")


def encode_photo(frame: np.ndarray) -> bytes:
    noise = np.random.default_rng(0).integers(-7, 8, (*PHOTO_SIZE[::-1], 1), np.int16)
    pixels = (cv2.resize(frame, PHOTO_SIZE) + noise).clip(0, 255).astype(np.uint8)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()


def iter_small_pictures(frames: list[np.ndarray]) -> Iterator[bytes]:
    """Yield mosaics of four random crops, so that the pictures are not copies of each other."""
    rng, (width, height) = np.random.default_rng(0), (side // 2 for side in SMALL_SIZE)
    frames = [cv2.resize(frame, (3 * width, 3 * height)) for frame in frames]
    while True:
        crops = [
            frames[index][top : top + height, left : left + width]
            for index, top, left in rng.integers(0, (len(frames), 2 * height, 2 * width), (4, 3))
        ]
        yield cv2.imencode(".jpg", np.vstack([np.hstack(crops[:2]), np.hstack(crops[2:])]))[1].data


def write_pictures(directory: Path, contents: Iterator[bytes], count: int) -> list[Path]:
    """A trailer makes each file distinct, so that none is skipped as a duplicate."""
    paths = [directory / f"{index // 1000}" / f"{index}.jpg" for index in range(count)]
    for path, content in zip(paths, contents, strict=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(content) + path.stem.encode())
    return paths


def measure_scan(directory: Path, count: int) -> tuple[Measurement, float]:
    case_path = directory.with_suffix(".db")
    command = [*SENSISCAN, "scan", directory, "--case", case_path]
    result = measure_and_print("sensiscan scan", [command], count)
    with sensiscan.open_case(case_path) as case:
        if (examined_count := case.summary().examined_pictures) != count:
            sys.exit(f"only {examined_count} of {count} pictures were examined")
    return result


def measure_and_print(title: str, commands: list[list], count: int) -> tuple[Measurement, float]:
    cpu_seconds = -sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    result = measure_parallel_commands(commands)
    cpu_seconds += sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(
        f"{title}, {count:,} pictures: {result.wall_seconds:.1f} s, {cpu_seconds:.1f} s of CPU, "
        f"{count / result.wall_seconds:.1f} a second, {result.peak_memory_mb:.0f} MB",
        flush=True,
    )
    return result, cpu_seconds


if __name__ == "__main__":
    main()
