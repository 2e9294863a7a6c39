"""Benchmark TRoF at the thesis's settings, at each SIMD level, against straightforward C.

python scripts/bench_trof.py CORPUS [--blocks N]
"""

import argparse
import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from sensiscan.kernels import native
from sensiscan.kernels.native import PixelArray
from sensiscan.kernels.trof import TrofExtractor
from sensiscan.media.video_reader import DecodedFrame, DecodeRequirements, VideoReader

WIDTH, HEIGHT, BLOCK_FRAMES, REPEAT_COUNT = 365, 274, 250, 3


def iter_corpus_frames(corpus: Path) -> Iterator[PixelArray]:
    for path in sorted((corpus / "crowd").rglob("*.mp4")):
        with (
            path.open("rb") as file,
            VideoReader(file, path.name, DecodeRequirements(motion=True)) as reader,
        ):
            yield from (
                item.to_grey(WIDTH, HEIGHT) for item in reader if isinstance(item, DecodedFrame)
            )


def run_optimized(frames: PixelArray) -> int:
    extractor = TrofExtractor(WIDTH, HEIGHT)
    count = sum(len(blobs.points) for frame in frames for blobs in extractor.add_frame(frame))
    return count + sum(len(blobs.points) for blobs in extractor.flush())


def compile_straightforward(build_directory: str) -> Callable[[PixelArray], int]:
    source = Path(__file__).with_name("straightforward_trof.c")
    library = f"{build_directory}/trof.so"
    subprocess.run(["cc", "-O3", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
    extract_trof = ctypes.CDLL(library).extract_trof

    def extract_points(frames: PixelArray) -> int:
        buffers = (
            np.zeros((BLOCK_FRAMES + 1, HEIGHT + 1, WIDTH + 1), np.uint32),
            np.empty((BLOCK_FRAMES, HEIGHT, WIDTH), np.uint8),
            np.empty((3000, 192), np.float32),
        )
        blocks = np.split(frames, len(frames) // BLOCK_FRAMES)
        return sum(
            extract_trof(b.ctypes, WIDTH, HEIGHT, BLOCK_FRAMES, *(a.ctypes for a in buffers))
            for b in blocks
        )

    return extract_points


def measure_best_rate(
    extract_points: Callable[[PixelArray], int], frames: PixelArray
) -> tuple[float, int]:
    times = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        point_count = extract_points(frames)
        times.append(time.process_time() - start)
    return len(frames) / min(times), point_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--blocks", type=int, default=12)
    arguments = parser.parse_args()
    frames = np.array(
        list(islice(iter_corpus_frames(arguments.corpus), arguments.blocks * BLOCK_FRAMES))
    )
    with tempfile.TemporaryDirectory() as build_directory:
        reference_rate, point_count = measure_best_rate(
            compile_straightforward(build_directory), frames
        )
    print(f"{'straightforward':16}{reference_rate:7.0f} frames/s {point_count:7} points")
    for level in native.get_supported_levels():
        native.simd_level = level
        rate, point_count = measure_best_rate(run_optimized, frames)
        speedup = rate / reference_rate
        print(f"{level.name.lower():16}{rate:7.0f} frames/s {point_count:7} points {speedup:5.1f}x")


if __name__ == "__main__":
    main()
