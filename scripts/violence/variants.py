"""Writes the videos that derive from the corpus: training copies and test presentations."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from sensiscan.kernels.native import PixelArray
from sensiscan.media.encoder import write_video
from sensiscan.media.video_reader import DecodedFrame, DecodeRequirements, VideoReader
from sensiscan.training.augmentation import write_augmented_copy
from sensiscan.training.dataset import Clip

COPY = "copy"
_SCREEN_SIZE, _INSET_SIZE, _INSET_CORNER = (1280, 720), (512, 360), (600, 160)
_PORTRAIT_SIZE = (540, 960)
_DARK_TABLE = (50 * np.linspace(0, 1, 256) ** 1.3).astype(np.uint8)
_FPS = 25
_ENCODER_OPTIONS = {"preset": "ultrafast", "x264-params": "deblock=0,0:subme=1"}


def _render_plain(frame: DecodedFrame) -> PixelArray:
    return frame.to_grey(*frame.size)


def _paste_frame(
    frame: DecodedFrame, canvas: PixelArray, corner: tuple[int, int], size: tuple[int, int]
) -> PixelArray:
    """Centre `frame` in the rectangle of `canvas` at `corner`, with its aspect ratio."""
    scale = min(size[0] / frame.size[0], size[1] / frame.size[1])
    width, height = (int(side * scale) for side in frame.size)
    left, top = corner[0] + (size[0] - width) // 2, corner[1] + (size[1] - height) // 2
    canvas[top : top + height, left : left + width] = frame.to_grey(width, height)
    return canvas


def _render_portrait(frame: DecodedFrame) -> PixelArray:
    fill = cv2.resize(cv2.GaussianBlur(frame.to_grey(54, 96), (0, 0), 2), _PORTRAIT_SIZE)
    return _paste_frame(frame, fill, (0, 0), _PORTRAIT_SIZE)


@cache
def _draw_desktop() -> PixelArray:
    desktop = np.full(_SCREEN_SIZE[::-1], 235, np.uint8)
    desktop[:40], desktop[:, :160] = 60, 180
    for row in range(80, _SCREEN_SIZE[1], 28):
        cv2.putText(desktop, f"Line {row} of a page of text " * 4, (20, row), 0, 0.6, 20)
    return desktop


def _render_inset(frame: DecodedFrame) -> PixelArray:
    return _paste_frame(frame, _draw_desktop().copy(), _INSET_CORNER, _INSET_SIZE)


PRESENTATIONS: dict[str, tuple[Callable[[DecodedFrame], PixelArray], int]] = {
    "sideways": (lambda frame: np.ascontiguousarray(np.rot90(_render_plain(frame))), _FPS),
    "portrait with blurred fill": (_render_portrait, _FPS),
    "inset in a screen recording": (_render_inset, _FPS),
    "very dark": (lambda frame: _DARK_TABLE[_render_plain(frame)], _FPS),
    "2 frames/s": (_render_plain, 2),
    "1 frame/s": (_render_plain, 1),
}
"""The function that renders each frame, and the frame rate."""


def write_variant(clip: Clip, variant: str, directory: Path) -> Clip:
    """Return the clip for `COPY` or a key of `PRESENTATIONS`, and write it unless it exists."""
    cv2.setNumThreads(1)
    key = hashlib.sha256(f"{clip.sha256} {variant}".encode()).hexdigest()
    path = directory / f"{key[:32]}.mp4"
    if not path.exists():
        with (temporary_path := path.with_suffix(".part")).open("w+b") as file:
            if variant == COPY:
                write_augmented_copy(clip, 1, file)
            else:
                render_frame, fps = PRESENTATIONS[variant]
                frames = _resample_frames(clip, render_frame, fps)
                write_video(file, frames, fps=fps, options=_ENCODER_OPTIONS)
        temporary_path.rename(path)
    return replace(clip, path=path, sha256=key)


def _resample_frames(
    clip: Clip, render_frame: Callable[[DecodedFrame], PixelArray], fps: int
) -> Iterator[PixelArray]:
    frame_count, requirements = 0, DecodeRequirements(motion=True)
    with clip.open() as file, VideoReader(file, clip.path.name, requirements) as reader:
        for frame in reader:
            assert isinstance(frame, DecodedFrame)
            if (due_count := math.floor(frame.time * fps + 0.02 * fps) + 1) > frame_count:
                yield from [render_frame(frame)] * (due_count - frame_count)
                frame_count = due_count
        if frame_count == 1:  # A single frame would be a picture.
            yield render_frame(frame)
