"""Resamples frames to one size and rate, and splits them into continuous shots."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Protocol

import cv2
import numpy as np
from msgspec import Meta

from sensiscan.channels.base import Features
from sensiscan.kernels.native import PixelArray
from sensiscan.kernels.resample import resample_plane, scale_to_area

if TYPE_CHECKING:
    from sensiscan.media.frame import DecodedFrame

FrameRate = Annotated[float, Meta(ge=0.1, le=60)]
PixelCount = Annotated[int, Meta(ge=10_000, le=500_000)]

_MAX_FRAME_SECONDS = 1.0
"""A frame that is displayed for longer ends its shot, so a static span costs nothing."""
_MAX_ASPECT_RATIO = 6
_MAX_BATCH_FRAMES = 12
"""Up to a second of frames is batched, because decoding between them evicts the CPU caches."""
_THUMBNAIL_SIZE = (32, 24)
# At a cut, the thumbnail changes by this many grey levels, and by this multiple of recent changes.
_MIN_CUT_CHANGE, _MIN_CUT_RATIO = 18.0, 3.0


class ShotExtractor(Protocol):
    """Computes the features of one shot."""

    def add_frame(self, pixels: PixelArray, time: float, tick: int) -> Iterable[Features]:
        """`tick` counts periods of the channel's rate from the shot's start; it may skip values."""

    def flush(self) -> Iterable[Features]:
        return ()


@lru_cache(maxsize=64)
def compute_analysis_size(width: int, height: int, pixel_count: int) -> tuple[int, int]:
    # A very narrow frame is stretched, because no filter would fit in it.
    width = min(width, _MAX_ASPECT_RATIO * height)
    return scale_to_area(width, min(height, _MAX_ASPECT_RATIO * width), pixel_count)


class ShotChannel:
    """Starts a new shot after a decoding gap, a size change, a static frame or, optionally, a cut.

    A cut resembles extreme motion, so no motion descriptor may span one.
    """

    def __init__(
        self,
        create_extractor: Callable[[int, int], ShotExtractor],
        pixel_count: int,
        rate: float,
        detect_cuts: bool,
    ) -> None:
        self._create_extractor, self._detect_cuts = create_extractor, detect_cuts
        self._pixel_count, self._rate = pixel_count, rate
        self._extractor: ShotExtractor | None = None
        self._pending: list[tuple[PixelArray, float, int]] = []
        self._size, self._start_time, self._last_time, self._last_tick = (0, 0), 0.0, 0.0, 0
        self._thumbnail: PixelArray | None = None
        self._recent_change = math.inf

    def feed(self, frame: DecodedFrame) -> Iterator[Features]:
        size, time = compute_analysis_size(*frame.size, self._pixel_count), frame.time
        if frame.follows_gap or size != self._size or time - self._last_time > _MAX_FRAME_SECONDS:
            yield from self.finish()
        self._last_time = time
        # Adding 0.25 keeps a timestamp that was rounded down in its own tick.
        tick = math.floor((time - self._start_time) * self._rate + 0.25)
        if self._extractor and tick <= self._last_tick:
            return
        pixels = frame.to_grey(*size)
        if self._detect_cuts and self._detect_cut(pixels):
            yield from self.finish()
        if not self._extractor:
            self._extractor = self._create_extractor(*size)
            self._size, self._start_time, tick = size, time, 0
        self._last_tick = tick
        self._pending.append((pixels, time, tick))
        if len(self._pending) >= min(self._rate, _MAX_BATCH_FRAMES):
            yield from self._process_pending(self._extractor)

    def finish(self) -> Iterator[Features]:
        if self._extractor:
            yield from self._process_pending(self._extractor)
            yield from self._extractor.flush()
        self._extractor, self._recent_change = None, math.inf

    def _process_pending(self, extractor: ShotExtractor) -> Iterator[Features]:
        pending, self._pending = self._pending, []
        if batches := [features for frame in pending for features in extractor.add_frame(*frame)]:
            times, values = zip(*((batch.times, batch.values) for batch in batches), strict=True)
            yield Features(np.concatenate(times), np.concatenate(values))

    def _detect_cut(self, pixels: PixelArray) -> bool:
        previous, self._thumbnail = self._thumbnail, resample_plane(pixels, *_THUMBNAIL_SIZE)
        if previous is None or not self._extractor:
            return False
        recent = self._recent_change
        change = cv2.norm(previous, self._thumbnail, cv2.NORM_L1) / previous.size
        # The decay keeps a duplicated frame from making the next frame look like a cut.
        self._recent_change = change if recent == math.inf else max(change, 0.7 * recent)
        return change > max(_MIN_CUT_CHANGE, _MIN_CUT_RATIO * recent)


class FrameRepeater:
    """Repeats frames so that every tick has one, as filters with a fixed temporal size need."""

    def __init__(self) -> None:
        self.start_time, self._last_tick = 0.0, 0
        self._last_pixels: PixelArray | None = None

    def fill_ticks(self, pixels: PixelArray, time: float, tick: int) -> list[PixelArray]:
        if self._last_pixels is None:
            self.start_time, frames = time, [pixels]
        else:
            frames = [self._last_pixels] * (tick - self._last_tick - 1) + [pixels]
        self._last_pixels, self._last_tick = pixels, tick
        return frames
