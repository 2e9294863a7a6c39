"""The TRoF channel: descriptors of the strongest space-time blobs."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta

from sensiscan.channels.base import ColumnGroup, DescriptorSettings, Features
from sensiscan.channels.regions import WINDOW_TICKS, RegionShotChannel
from sensiscan.channels.shots import (
    FrameRate,
    FrameRepeater,
    PixelCount,
    ShotChannel,
    ShotExtractor,
)
from sensiscan.kernels.native import PixelArray
from sensiscan.kernels.trof import Blobs, TrofExtractor


class TrofSettings(DescriptorSettings, frozen=True, kw_only=True, tag="trof"):
    source = "motion"
    describes_motion = True
    column_groups = (ColumnGroup(192, 96, 256),)

    pixels: PixelCount = 100_000
    rate: FrameRate = 25.0
    octaves: Annotated[int, Meta(ge=1, le=4)] = 2
    block: Annotated[int, Meta(ge=1, le=250)] = 25  # In frames.
    points: Annotated[int, Meta(ge=1, le=30_000)] = 300  # Per block.
    floor: Annotated[float, Meta(ge=0)] = 0.01  # Weaker responses count as compression noise.
    form: Literal["surf", "hog"] = "surf"
    cuts: bool = True

    def create_channel(self) -> ShotChannel:
        return ShotChannel(partial(_TrofShotExtractor, self), self.pixels, self.rate, self.cuts)


class RegionTrofSettings(DescriptorSettings, frozen=True, kw_only=True, tag="rtrof"):
    source = "regions"
    describes_motion = True
    column_groups = TrofSettings.column_groups

    pixels: PixelCount = 60_000
    points: Annotated[int, Meta(ge=1, le=30_000)] = 200  # Per window.
    form: Literal["surf", "hog"] = "surf"

    def create_channel(self) -> RegionShotChannel:
        settings = TrofSettings(
            rate=WINDOW_TICKS, octaves=1, block=WINDOW_TICKS + 1, points=self.points, form=self.form
        )
        return RegionShotChannel(partial(_TrofShotExtractor, settings), self.pixels)


class _TrofShotExtractor(ShotExtractor):
    def __init__(self, settings: TrofSettings, width: int, height: int) -> None:
        self._rate, self._repeater = settings.rate, FrameRepeater()
        detection = settings.octaves, settings.block, settings.points, settings.floor
        self._trof = TrofExtractor(width, height, *detection, settings.form)

    def add_frame(self, pixels: PixelArray, time: float, tick: int) -> Iterator[Features]:
        for frame in self._repeater.fill_ticks(pixels, time, tick):
            yield from map(self._to_features, self._trof.add_frame(frame))

    def flush(self) -> Iterator[Features]:
        return map(self._to_features, self._trof.flush())

    def _to_features(self, blobs: Blobs) -> Features:
        times = self._repeater.start_time + blobs.points[:, 2] / self._rate
        return Features(times, blobs.descriptors)
