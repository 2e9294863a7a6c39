"""Computes the perceptual fingerprint of a picture, or of the frames of a video."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sensiscan.kernels.native import PixelArray
from sensiscan.kernels.pdq import compute_pdq
from sensiscan.kernels.resample import resample_plane
from sensiscan.media.frame import DecodedFrame
from sensiscan.similarity import keys
from sensiscan.similarity.borders import crop_uniform_borders
from sensiscan.similarity.frames import (
    FRAME_DTYPE,
    THUMBNAIL_SIDE,
    FrameRecords,
    describe_thumbnails,
)
from sensiscan.types import Fingerprint

_THUMBNAIL_SIZE = THUMBNAIL_SIDE, THUMBNAIL_SIDE
_MAX_BLOCK_FRAMES = 200
_MIN_MOVING_LEVELS = 2
_MAX_MOVING_STEP_SECONDS = 1.5


class FingerprintBlock(NamedTuple):
    """Consecutive frames that share their size and their borders."""

    frames: FrameRecords
    pixel_count: int
    content_fraction: float


def fingerprint_picture(grey: PixelArray, width: int, height: int) -> Fingerprint:
    """`grey` is the upright picture of `width` x `height`, which may be decoded at a reduced size.

    For a hash that agrees with other tools', its longer side must not be reduced below 512.
    Where a border ends is uncertain, so there is a record for each distinct crop, the smallest
    first.
    """
    cropped = crop_uniform_borders(grey)
    thumbnails = resample_plane(cropped, *_THUMBNAIL_SIZE)[None]
    frames, content_fraction = describe_thumbnails(thumbnails, [0.0], _THUMBNAIL_SIZE)
    for is_distinct, pixels in (content_fraction < 1, cropped), (cropped.size < grey.size, grey):
        if is_distinct:
            thumbnails = resample_plane(pixels, *_THUMBNAIL_SIZE)[None]
            record, _ = describe_thumbnails(thumbnails, [0.0], _THUMBNAIL_SIZE, crops=False)
            frames = np.concatenate([frames, record])
    content_fraction *= cropped.size / grey.size
    frames["pdq"], frames["quality"] = compute_pdq(grey)
    key_bytes = keys.build_picture_keys(frames).tobytes()
    return Fingerprint(frames.tobytes(), key_bytes, width * height, content_fraction, None)


class FingerprintChannel:
    """Is fed one track's frames in order. `finish` must be called at each section boundary."""

    def __init__(self) -> None:
        self.blocks: list[FingerprintBlock] = []
        self._thumbnails: list[PixelArray] = []
        self._times: list[float] = []
        self._size = 0, 0

    def feed(self, frame: DecodedFrame) -> None:
        if frame.size != self._size or len(self._times) == _MAX_BLOCK_FRAMES:
            self.finish()
            self._size = frame.size
        self._thumbnails.append(frame.to_grey(*_THUMBNAIL_SIZE))
        self._times.append(frame.time)

    def finish(self) -> None:
        if not self._times:
            return
        thumbnails = np.stack(self._thumbnails)
        frames, content_fraction = describe_thumbnails(thumbnails, self._times, self._size)
        self.blocks.append(FingerprintBlock(frames, math.prod(self._size), content_fraction))
        self._thumbnails, self._times = [], []


def merge_blocks(blocks: Sequence[FingerprintBlock]) -> Fingerprint:
    """Return the fingerprint of a video. It is empty if there is no block."""
    if not blocks:
        return Fingerprint(b"", b"", 0, 1.0, 0.0)
    frames = np.frombuffer(b"".join(block.frames.tobytes() for block in blocks), FRAME_DTYPE)
    longest = max(blocks, key=lambda block: len(block.frames))
    changes = abs(np.diff(frames["grid"].astype(np.int16), axis=0)).max(axis=(1, 2))
    steps = np.diff(frames["time"]).clip(0, _MAX_MOVING_STEP_SECONDS)
    steps[-1:] *= 2  # The last frame is displayed too.
    return Fingerprint(
        frames.tobytes(),
        keys.build_video_keys(frames).tobytes(),
        longest.pixel_count,
        longest.content_fraction,
        float(steps[changes >= _MIN_MOVING_LEVELS].sum()),
    )
