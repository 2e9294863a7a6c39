"""Cuts a track into windows of one second, and finds the active region of each.

Cropping to that region and normalising its contrast removes borders, blurred fill, a screen
recording's surroundings and darkness, and enlarges small events.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sensiscan.channels.base import Features
from sensiscan.channels.shots import ShotExtractor, compute_analysis_size
from sensiscan.kernels.activity import MAP_PIXELS, Region, compute_detail, find_cut, find_regions
from sensiscan.kernels.native import PixelArray
from sensiscan.kernels.resample import resample_plane

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from sensiscan.media.frame import DecodedFrame

WINDOW_TICKS = 12
"""Frames are sampled at this many ticks per second. A window includes the ticks at both ends."""
_MAX_FRAME_PIXELS = 360_000
_MIN_REMAINDER_TICKS = 3
_MAX_MOTION_GAP_TICKS = 4


class _TickFrame(NamedTuple):
    pixels: PixelArray
    thumbnail: PixelArray
    detail: NDArray[np.int16]
    time: float
    tick: int


@dataclass(frozen=True, slots=True)
class RegionWindow:
    frames: list[_TickFrame]
    first_new_index: int
    """A track's last window is filled up with frames that belong to the previous one."""
    region: Region
    """Contains nearly all the motion."""
    focus: Region
    """A smaller square around the strongest motion."""
    cut_index: int | None
    """The index of the frame that follows a hard cut."""

    @property
    def time(self) -> float:
        start = self.frames[self.first_new_index].time
        return (start + min(self.frames[-1].time, start + 1)) / 2

    def render_views(self, side: int) -> PixelArray:
        """Return the region and the focus at every tick, of shape (2, ticks, side, side).

        A frame is repeated until the next one is due. A short window is mirrored in time.
        """
        ticks = np.minimum([f.tick - self.frames[0].tick for f in self.frames], WINDOW_TICKS)
        mirrored = ticks[-1] - abs(ticks[-1] - np.arange(WINDOW_TICKS + 1) % (2 * ticks[-1]))
        indices = np.searchsorted(ticks, mirrored, "right") - 1
        return np.array(
            [
                [view.crop_frame(self.frames[index].pixels, side, side) for index in indices]
                for view in (self.region, self.focus)
            ]
        )

    def split_shots(self) -> list[list[_TickFrame]]:
        """Split the new frames at the cut, and at gaps that are too long to measure motion."""
        shots = [[self.frames[self.first_new_index]]]
        for index, (previous, frame) in enumerate(pairwise(self.frames), 1):
            if index > self.first_new_index:
                if index == self.cut_index or frame.tick - previous.tick > _MAX_MOTION_GAP_TICKS:
                    shots.append([])
                shots[-1].append(frame)
        return [shot for shot in shots if len(shot) > 1]


class RegionTracker:
    """Turns one section's motion frames into windows. A static window is omitted."""

    def __init__(self) -> None:
        self._frames: list[_TickFrame] = []
        self._first_new_index, self._start_time, self._size = 0, 0.0, (0, 0)

    def feed(self, frame: DecodedFrame) -> Iterator[RegionWindow]:
        if frame.follows_gap or frame.size != self._size:
            yield from self.finish()
        if not self._frames:
            self._start_time, self._size = frame.time, frame.size
        # Adding 0.25 keeps a timestamp that was rounded down in its own tick.
        tick = math.floor((frame.time - self._start_time) * WINDOW_TICKS + 0.25)
        if self._frames and tick <= self._frames[-1].tick:
            return
        pixel_count = min(max(math.prod(frame.size), MAP_PIXELS), _MAX_FRAME_PIXELS)
        pixels = frame.to_grey(*compute_analysis_size(*frame.size, pixel_count))
        thumbnail = resample_plane(pixels, *compute_analysis_size(*frame.size, MAP_PIXELS))
        self._frames.append(
            _TickFrame(pixels, thumbnail, compute_detail(thumbnail), frame.time, tick)
        )
        if tick - self._frames[self._first_new_index].tick >= WINDOW_TICKS:
            self._frames = self._frames[self._first_new_index :]
            self._first_new_index = len(self._frames) - 1
            yield from _create_window(list(self._frames), 0)

    def finish(self) -> Iterator[RegionWindow]:
        frames, first_new_index = self._frames, self._first_new_index
        self._frames, self._first_new_index = [], 0
        if len(frames) < 2:
            return
        last_tick = frames[-1].tick
        if not first_new_index or last_tick - frames[first_new_index].tick >= _MIN_REMAINDER_TICKS:
            old_count = sum(frame.tick < last_tick - WINDOW_TICKS for frame in frames)
            yield from _create_window(frames[old_count:], first_new_index - old_count)


def _create_window(frames: list[_TickFrame], first_new_index: int) -> Iterator[RegionWindow]:
    thumbnails = [frame.thumbnail for frame in frames]
    if regions := find_regions(thumbnails, [frame.detail for frame in frames]):
        yield RegionWindow(frames, first_new_index, *regions, find_cut(thumbnails, regions[0]))


class RegionShotChannel:
    """Runs a new extractor on the active region of each shot of each window."""

    def __init__(
        self, create_extractor: Callable[[int, int], ShotExtractor], pixel_count: int
    ) -> None:
        self._create_extractor, self._pixel_count = create_extractor, pixel_count

    def feed(self, window: RegionWindow) -> Iterator[Features]:
        region_size = window.region.crop_plane(window.frames[0].pixels).shape[::-1]
        size = compute_analysis_size(*region_size, self._pixel_count)
        for shot in window.split_shots():
            extractor, batches = self._create_extractor(*size), list[Features]()
            for frame in shot:
                pixels = window.region.crop_frame(frame.pixels, *size)
                batches += extractor.add_frame(pixels, frame.time, frame.tick - shot[0].tick)
            if batches := [*batches, *extractor.flush()]:
                # The last frame belongs to the next second, but its descriptors do not.
                times = np.concatenate([batch.times for batch in batches])
                last_time = (shot[-2].time + shot[-1].time) / 2
                yield Features(np.minimum(times, last_time), np.vstack([b.values for b in batches]))

    def finish(self) -> Iterator[Features]:
        return iter(())
