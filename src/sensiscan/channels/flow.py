"""The flow channel: optical flow in the most active blocks, with camera motion removed."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta

from sensiscan.channels.base import ColumnGroup, DescriptorSettings, Features
from sensiscan.channels.regions import RegionShotChannel
from sensiscan.channels.shots import FrameRate, PixelCount, ShotChannel, ShotExtractor
from sensiscan.kernels.flow import BIN_COUNT, BLOCK_DEPTH, MAX_BLOCK_COUNT, FlowExtractor
from sensiscan.kernels.native import PixelArray

_BlockCount = Annotated[int, Meta(ge=1, le=MAX_BLOCK_COUNT)]  # Per frame and block size.
_REFERENCE_INTERVAL_SECONDS = 0.08
_GROUP_WIDTHS = [4 * BLOCK_DEPTH * BIN_COUNT * histograms + 1 for histograms in (1, 1, 2, 1)]
"""For the flow, its change over time, the gradients of its two planes, and the image gradient."""


class FlowSettings(DescriptorSettings, frozen=True, kw_only=True, tag="flow"):
    source = "motion"
    describes_motion = True
    column_groups = tuple(ColumnGroup(n, 32 if n < 100 else 48, 64) for n in _GROUP_WIDTHS)

    pixels: PixelCount = 36_000
    rate: FrameRate = 12.5
    blocks: _BlockCount = 25
    cuts: bool = True

    def create_channel(self) -> ShotChannel:
        create_extractor = partial(_FlowShotExtractor, self.blocks)
        return ShotChannel(create_extractor, self.pixels, self.rate, self.cuts)


class RegionFlowSettings(DescriptorSettings, frozen=True, kw_only=True, tag="rflow"):
    source = "regions"
    describes_motion = True
    column_groups = FlowSettings.column_groups

    pixels: PixelCount = 30_000
    blocks: _BlockCount = 20

    def create_channel(self) -> RegionShotChannel:
        return RegionShotChannel(partial(_FlowShotExtractor, self.blocks), self.pixels)


class _FlowShotExtractor(ShotExtractor):
    def __init__(self, block_count: int, width: int, height: int) -> None:
        self._block_count, self._flow = block_count, FlowExtractor(width, height)
        self._times: deque[float] = deque(maxlen=BLOCK_DEPTH + 1)

    def add_frame(self, pixels: PixelArray, time: float, tick: int) -> Iterator[Features]:
        self._flow.add_frame(pixels)
        self._times.append(time)
        if len(self._times) > 1:
            # Scaling by the actual interval makes speeds independent of the file's frame rate.
            self._flow.measure_motion(_REFERENCE_INTERVAL_SECONDS / (time - self._times[-2]))
        if len(self._times) > BLOCK_DEPTH:
            values = self._flow.describe_blocks(self._block_count)
            yield Features(np.full(len(values), (self._times[0] + time) / 2), values)
