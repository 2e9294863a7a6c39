"""Makes augmented copies of a clip: geometry, rotation, brightness, shake, cuts and rate vary.

Timestamps do not change, so the clip's annotations apply to its copies.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import cv2
import numpy as np
from numpy.random import Generator

from sensiscan.kernels.native import PixelArray
from sensiscan.kernels.resample import scale_to_area
from sensiscan.media.encoder import write_video
from sensiscan.media.video_reader import DecodedFrame, DecodeRequirements, VideoReader
from sensiscan.training.dataset import Clip

_FRAME_RATES = (10, 12, 12, 15, 15, 20)
_ASPECT_RATIOS = (16 / 9, 16 / 9, 16 / 9, 4 / 3, 4 / 3, 1.0, 9 / 16)
_SHAKE_HERTZ = np.array([0.7, 0.9, 2.3, 2.9])
_MEAN_SHOT_SECONDS = 4.0
_SIDEWAYS_FRACTION, _DARK_FRACTION, _SMALL_FRACTION = 0.3, 0.2, 0.2

_Size = tuple[int, int]


@dataclass(frozen=True)
class _ShotTransform:
    """Maps the clip's frames onto the output canvas between two synthetic cuts."""

    size: _Size
    centre: tuple[float, float]
    is_mirrored: bool
    quarter_turns: int
    shake_pixels: float
    shake_phases: tuple[float, ...]
    lookup_table: PixelArray

    def render_frame(self, frame: DecodedFrame, canvas_size: _Size) -> PixelArray:
        pixels = frame.to_grey(*self.size[:: -1 if self.quarter_turns % 2 else 1])
        pixels = np.rot90(pixels[:, :: -1 if self.is_mirrored else 1], self.quarter_turns)
        pixels = np.asarray(cv2.LUT(np.ascontiguousarray(pixels), self.lookup_table), np.uint8)
        waves = np.sin(math.tau * frame.time * _SHAKE_HERTZ + self.shake_phases)
        shake = self.shake_pixels * (waves[:2] + waves[2:] / 3)
        corner = self.centre - np.array(self.size) / 2 + shake
        matrix = np.column_stack([np.eye(2), corner if self.shake_pixels else corner.round()])
        return np.asarray(cv2.warpAffine(pixels, matrix, canvas_size), np.uint8)


def write_augmented_copy(clip: Clip, copy_index: int, output: BinaryIO) -> None:
    """Write a copy, seeded by the clip's hash and `copy_index`. Odd indices start mirrored."""
    rng = np.random.default_rng([int(clip.sha256[:15], 16), copy_index])
    fps = int(rng.choice(_FRAME_RATES))
    area = round(math.exp(rng.uniform(math.log(50_000), math.log(160_000))))
    canvas_size = scale_to_area(round(900 * rng.choice(_ASPECT_RATIOS)), 900, area)
    options = {"preset": "ultrafast", "x264-params": "deblock=0,0:subme=1"}
    requirements = DecodeRequirements(motion=True)
    with clip.open() as file, VideoReader(file, clip.path.name, requirements) as reader:
        frames = (item for item in reader if isinstance(item, DecodedFrame) and item.track == 0)
        augmented = _augment_frames(frames, rng, canvas_size, fps, copy_index % 2 == 1)
        write_video(output, augmented, fps=fps, crf=int(rng.integers(22, 33)), options=options)


def _augment_frames(
    frames: Iterator[DecodedFrame], rng: Generator, canvas_size: _Size, fps: int, is_mirrored: bool
) -> Iterator[PixelArray]:
    next_cut_time, written_count, previous = 0.0, 0, None
    quarter_turns = int(rng.choice([1, 3])) * (rng.random() < _SIDEWAYS_FRACTION)
    for frame in frames:
        output_index = math.floor(frame.time * fps + 0.25)
        if output_index < written_count:
            continue
        if frame.time >= next_cut_time:
            aspect = (frame.size[0] / frame.size[1]) ** (-1 if quarter_turns else 1)
            transform = _sample_transform(rng, aspect, canvas_size, is_mirrored, quarter_turns)
            next_cut_time = frame.time + 0.4 + rng.exponential(_MEAN_SHOT_SECONDS)
            is_mirrored = not is_mirrored
        pixels = transform.render_frame(frame, canvas_size)
        for _ in range(written_count, output_index):
            yield pixels if previous is None else previous
        yield pixels
        previous, written_count = pixels, output_index + 1


def _sample_transform(
    rng: Generator, aspect: float, canvas_size: _Size, is_mirrored: bool, quarter_turns: int
) -> _ShotTransform:
    width, height = canvas_size
    # Half of the shots are stretched towards the canvas's aspect ratio; the rest get borders.
    if rng.random() < 0.5:
        aspect = float(np.clip(width / height, aspect / 1.45, aspect * 1.45))
    zoom = rng.choice([1.0, rng.uniform(0.75, 1), rng.uniform(1, 1.3)])
    if rng.random() < _SMALL_FRACTION:
        zoom = rng.uniform(0.5, 0.75)
    gain = rng.uniform(0.15, 0.4) if rng.random() < _DARK_FRACTION else rng.uniform(0.65, 1)
    # A wide clip on a portrait canvas is also cropped, or it would become too small.
    clip_height = zoom * max(min(height, width / aspect), width / 1.5 if width < height else 0)
    gamma_curve = np.linspace(0, 1, 256) ** math.exp(rng.uniform(-0.4, 0.4))
    return _ShotTransform(
        size=(max(1, round(clip_height * aspect)), max(1, round(clip_height))),
        centre=(width * rng.uniform(0.47, 0.53), height * rng.uniform(0.47, 0.53)),
        is_mirrored=is_mirrored,
        quarter_turns=quarter_turns,
        shake_pixels=rng.uniform(0, 0.02) * height * (rng.random() < 0.3),
        shake_phases=tuple(rng.uniform(0, math.tau, 4)),
        lookup_table=(255 * gain * gamma_curve).astype(np.uint8),
    )
