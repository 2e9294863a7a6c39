"""Streaming detection and description of Temporal Robust Features (Moreira 3.2)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sensiscan.kernels.hessian import GRID_STEP, HessianResponses, IntegralVideo, find_peaks
from sensiscan.kernels.native import FloatArray, PixelArray
from sensiscan.kernels.volume import DescriptorForm, PointArray, VideoVolume

_LAYER_COUNT = 4
_CUBE_SCALE = 2  # The side of the described cube, as a multiple of the filter size.


@dataclass(frozen=True, slots=True)
class Blobs:
    points: PointArray
    responses: FloatArray
    descriptors: FloatArray


def _get_filter_sizes(octave_index: int) -> list[int]:
    return [3 + (6 << octave_index) * (layer + 1) for layer in range(_LAYER_COUNT)]


class _Octave:
    """Four filter sizes that share a sampling step (Moreira, table 3.2)."""

    def __init__(self, integral: IntegralVideo, index: int) -> None:
        self._step, sizes = GRID_STEP << index, _get_filter_sizes(index)
        self._responses = HessianResponses(integral, sizes, self._step)
        self._scale = np.array([*[self._step] * 3, _CUBE_SCALE * (sizes[1] - sizes[0]), 1], float)
        self._min_side = _CUBE_SCALE * sizes[0]
        self.next_frame = 0  # The first sampled frame that has not been searched for peaks.

    def detect_blobs(self, min_response: float) -> PointArray | None:
        """Return rows of (x, y, frame, side, response), if the latest plane completes a sample."""
        maps, index = self._responses, self.next_frame // self._step + 1
        maps.accumulate_plane()
        if maps.complete_count < index + 2:
            return None
        peaks = find_peaks(maps[index - 1], maps[index], maps[index + 1], min_response)
        origin = (0, 0, self.next_frame, self._min_side, 0)
        self.next_frame += self._step
        return np.asarray(peaks * self._scale + origin)


class TrofExtractor:
    """Keeps the `max_points` strongest blobs of every `block_frames` frames.

    Blocks only limit the point count: filters and cubes extend across block boundaries.
    """

    def __init__(
        self,
        width: int,
        height: int,
        octave_count: int = 4,
        block_frames: int = 250,
        max_points: int = 3000,
        min_response: float = 0.0,
        form: DescriptorForm = "surf",
    ) -> None:
        self._block_frames, self._max_points = block_frames, max_points
        self._min_response, self._form = min_response, form
        max_size = _get_filter_sizes(octave_count - 1)[-1]
        cube_radius = _CUBE_SCALE * max_size // 2
        detection_latency = max_size // 2 + (GRID_STEP << octave_count)
        self._delay_frames = max(detection_latency, cube_radius)
        self._video = VideoVolume(width, height, cube_radius + block_frames + self._delay_frames)
        self._integral = IntegralVideo(self._video)
        self._octaves = [_Octave(self._integral, index) for index in range(octave_count)]
        self._candidates, self._block_start = [np.empty((0, 5))], 0

    def add_frame(self, frame: PixelArray) -> Iterator[Blobs]:
        self._video.push_frame(frame)
        self._detect_blobs(self._octaves)
        if self._video.frame_count >= self._block_start + self._block_frames + self._delay_frames:
            yield self._close_block()

    def flush(self) -> Iterator[Blobs]:
        frame_count = self._video.frame_count
        while unfinished := [octave for octave in self._octaves if octave.next_frame < frame_count]:
            self._detect_blobs(unfinished)
        while self._block_start < frame_count:
            yield self._close_block()

    def _detect_blobs(self, octaves: list[_Octave]) -> None:
        self._integral.integrate_frame()
        for octave in octaves:
            if (blobs := octave.detect_blobs(self._min_response)) is not None:
                self._candidates.append(blobs)

    def _close_block(self) -> Blobs:
        end = min(self._block_start + self._block_frames, self._video.frame_count)
        quota = math.ceil(self._max_points * (end - self._block_start) / self._block_frames)
        self._block_start = end
        blobs = np.concatenate(self._candidates)
        blobs[:, 2] = blobs[:, 2].clip(0, self._video.frame_count - 1)
        self._candidates = [blobs[blobs[:, 2] >= end]]
        blobs = blobs[blobs[:, 2] < end]
        blobs = blobs[np.argsort(-blobs[:, 4], kind="stable")[:quota]]
        # In time order, consecutive points read the same frames from the CPU cache.
        blobs = blobs[np.argsort(blobs[:, 2], kind="stable")]
        points, responses = blobs[:, :4], blobs[:, 4].astype(np.float32)
        return Blobs(points, responses, self._video.describe_cubes(points, self._form))
