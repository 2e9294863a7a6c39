"""Splices short clips into a long, annotated video with another resolution and frame rate."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from sensiscan.intervals import merge_intervals
from sensiscan.kernels.native import PixelArray
from sensiscan.media.encoder import write_video
from sensiscan.media.video_reader import DecodedFrame, DecodeRequirements, VideoReader
from sensiscan.training.dataset import Clip

WIDTH, HEIGHT, FPS = 1280, 720, 24


def splice_clips(
    clips: Collection[Clip], output_path: Path, round_count: int, seed: int, use_colour: bool
) -> Clip:
    """Write `round_count` rounds, each with 1 to 3 clips from every class of every data set."""
    rng = random.Random(seed)
    strata = defaultdict(list)
    for clip in sorted(clips, key=lambda clip: clip.path):
        strata[clip.dataset, clip.is_positive].append(clip)
    sequence: list[Clip] = []
    for _ in range(round_count):
        for stratum in rng.sample(list(strata.values()), len(strata)):
            sequence += rng.sample(stratum, min(len(stratum), rng.randint(1, 3)))
    spans: list[tuple[float, float]] = []

    def generate_frames() -> Iterator[PixelArray]:
        frame_count = 0
        for clip in sequence:
            start = frame_count / FPS
            for frame in _resample_frames(clip, stretch=rng.random() < 0.5, use_colour=use_colour):
                frame_count += 1
                yield frame
            if clip.is_positive:
                spans.append((start, frame_count / FPS))

    write_video(output_path, generate_frames(), fps=FPS, crf=25, options={"preset": "superfast"})
    return Clip(output_path, "spliced", output_path.name, tuple(merge_intervals(spans)))


def _resample_frames(clip: Clip, stretch: bool, use_colour: bool) -> Iterator[PixelArray]:
    frame_count, requirements = 0, DecodeRequirements(motion=True)
    with clip.path.open("rb") as file, VideoReader(file, clip.path.name, requirements) as reader:
        for frame in reader:
            assert isinstance(frame, DecodedFrame)
            scale = min(WIDTH / frame.size[0], HEIGHT / frame.size[1])
            width, height = (WIDTH, HEIGHT) if stretch else (int(s * scale) for s in frame.size)
            left, top = (WIDTH - width) // 2, (HEIGHT - height) // 2
            pixels = (frame.to_rgb if use_colour else frame.to_grey)(width, height)
            canvas = np.zeros((HEIGHT, WIDTH, *pixels.shape[2:]), np.uint8)
            canvas[top : top + height, left : left + width] = pixels
            while frame_count <= frame.time * FPS + 0.5:
                frame_count += 1
                yield canvas
