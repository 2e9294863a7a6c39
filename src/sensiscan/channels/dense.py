"""Descriptors on a regular grid: HOG and SURF of single frames, and dense TRoF."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from sensiscan.channels.base import ColumnGroup, DescriptorSettings, Features
from sensiscan.channels.shots import (
    FrameRate,
    FrameRepeater,
    PixelCount,
    ShotChannel,
    ShotExtractor,
)
from sensiscan.kernels.native import PixelArray
from sensiscan.kernels.volume import DescriptorForm, PointArray, VideoVolume

_GridSpacing = Annotated[int, Meta(ge=1, le=8)]  # A multiple of the steps below.

# (side, step) in pixels, from Moreira 4.1.4 and 7.1.3.
_PATCH_GRIDS = ((24, 4), (32, 6), (48, 8), (68, 11), (96, 16))
_CUBE_GRIDS = ((24, 8), (48, 16), (96, 32))
_MAX_CUBE_RADIUS = _CUBE_GRIDS[-1][0] // 2 + 1
_WATERMARK_BORDER_FRACTION = 0.1


@lru_cache(maxsize=32)
def _build_grid(width: int, height: int, side: int, step: int, border: float) -> PointArray:
    """Return (x, y, 0, side) for each patch inside `border`, a fraction of the frame's size."""
    lefts, tops = (
        np.arange(round(border * size), round((1 - border) * size) - side + 1, step)
        for size in (width, height)
    )
    x, y = (axis.ravel() + (side - 1) / 2 for axis in np.meshgrid(lefts, tops))
    return np.column_stack([x, y, np.zeros_like(y), np.full_like(y, side)])


class _DensePatchSettings(DescriptorSettings, frozen=True, kw_only=True):
    source = "motion"
    form: ClassVar[DescriptorForm]

    pixels: PixelCount = 50_000
    rate: FrameRate = 2.0
    spacing: _GridSpacing = 2

    def create_channel(self) -> ShotChannel:
        return ShotChannel(
            partial(_PatchExtractor, self), self.pixels, self.rate, detect_cuts=False
        )


class DenseHogSettings(_DensePatchSettings, frozen=True, kw_only=True, tag="hog"):
    form = "signed_hog"
    column_groups = (ColumnGroup(128, 64, 256),)


class DenseSurfSettings(_DensePatchSettings, frozen=True, kw_only=True, tag="surf"):
    form = "surf"
    column_groups = (ColumnGroup(64, 32, 256),)


class _PatchExtractor(ShotExtractor):
    def __init__(self, settings: _DensePatchSettings, width: int, height: int) -> None:
        grids = [
            _build_grid(width, height, side, step * settings.spacing, _WATERMARK_BORDER_FRACTION)
            for side, step in _PATCH_GRIDS
        ]
        self._form, self._points = settings.form, np.concatenate(grids)
        self._volume = VideoVolume(width, height, capacity=1)

    def add_frame(self, pixels: PixelArray, time: float, tick: int) -> Iterator[Features]:
        self._points[:, 2] = self._volume.frame_count
        self._volume.push_frame(pixels)
        values = self._volume.describe_cubes(self._points, self._form, plane_count=1)
        yield Features(np.full(len(values), time), values)


class DenseTrofSettings(DescriptorSettings, frozen=True, kw_only=True, tag="dtrof"):
    source = "motion"
    describes_motion = True
    column_groups = (ColumnGroup(192, 96, 256),)

    pixels: PixelCount = 100_000
    rate: FrameRate = 25.0
    spacing: _GridSpacing = 2  # Spatial only, because every second needs its own cubes.
    cuts: bool = True

    def create_channel(self) -> ShotChannel:
        return ShotChannel(partial(_CubeExtractor, self), self.pixels, self.rate, self.cuts)


class _CubeExtractor(ShotExtractor):
    def __init__(self, settings: DenseTrofSettings, width: int, height: int) -> None:
        self._rate, self._repeater, self._next_frame = settings.rate, FrameRepeater(), 0
        self._volume = VideoVolume(width, height, capacity=2 * _MAX_CUBE_RADIUS + 1)
        self._grids = {
            step: _build_grid(width, height, side, step * settings.spacing, 0)
            for side, step in _CUBE_GRIDS
        }

    def add_frame(self, pixels: PixelArray, time: float, tick: int) -> Iterator[Features]:
        for frame in self._repeater.fill_ticks(pixels, time, tick):
            self._volume.push_frame(frame)
            yield from self._describe_cubes(self._volume.frame_count - _MAX_CUBE_RADIUS)

    def flush(self) -> Iterator[Features]:
        return self._describe_cubes(self._volume.frame_count)

    def _describe_cubes(self, end_frame: int) -> Iterator[Features]:
        while self._next_frame < end_frame:
            grids = [grid for step, grid in self._grids.items() if self._next_frame % step == 0]
            points = np.concatenate(grids) + np.array([0, 0, self._next_frame, 0])
            times = self._repeater.start_time + points[:, 2] / self._rate
            yield Features(times, self._volume.describe_cubes(points, "surf"))
            self._next_frame += _CUBE_GRIDS[0][1]
