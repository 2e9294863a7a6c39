"""Streaming computation of a video's space-time Hessian and its local maxima."""

import numpy as np

from sensiscan.kernels import native
from sensiscan.kernels.native import FloatArray, allocate_buffer, ffi, get_pointer, lib, round_up
from sensiscan.kernels.volume import VideoVolume

GRID_STEP: int = lib.GRID_STEP


class IntegralVideo:
    """The latest plane of an integral video. It continues past the end with mirrored frames."""

    def __init__(self, video: VideoVolume) -> None:
        self.video, self.frame_count = video, 0
        self.column_count = columns = round_up(video.width // GRID_STEP + 1, lib.MAX_LANES)
        self._sums = allocate_buffer((video.height + 1, GRID_STEP, columns), np.uint32)
        self._scratch = get_pointer(allocate_buffer((GRID_STEP + 1, columns), np.uint32))
        fields = [get_pointer(self._sums), video.width, video.height, columns, 0]
        self.struct = ffi.new("integral_plane *", fields)

    def integrate_frame(self) -> None:
        if not self.video.frame_count:
            raise ValueError("cannot integrate a video that has no frames")
        lib.integrate_frame(native.simd_level, self.struct, self.video.struct, self._scratch)
        self.frame_count += 1


class HessianResponses:
    """|det H| for each filter size at every step-th row, column and frame; NaN at the border.

    Indexed by time sample: sample m is frame (m - 1) * step. The latest three that are complete
    can be read.
    """

    def __init__(self, integral: IntegralVideo, sizes: list[int], step: int) -> None:
        if step < GRID_STEP or step.bit_count() != 1 or any(size % 6 != 3 for size in sizes):
            raise ValueError(f"unsupported filter sizes {sizes} or step {step}")
        self._integral, self._step, self._radius = integral, step, max(sizes) // 2
        rows, columns = (-(-side // step) for side in (integral.video.height, integral.video.width))
        # Small filters complete a time sample before large ones do.
        capacity = 4 + (self._radius - min(sizes) // 2) // step
        self._maps = allocate_buffer((capacity, len(sizes), rows, columns), np.float32, zero=False)
        self._maps.fill(np.nan)
        slot_count = sum(size // step + 2 for size in sizes)
        sums_shape = slot_count, lib.FILTER_COUNT, rows, integral.column_count
        self._sums, self._sizes = allocate_buffer(sums_shape, np.uint32), ffi.new("int[]", sizes)
        pointers = self._sizes, get_pointer(self._sums), get_pointer(self._maps)
        self._struct = ffi.new("octave_filters *", [*pointers, len(sizes), step, capacity])

    def accumulate_plane(self) -> None:
        """Add the integral's latest plane. Call it after every `integrate_frame`."""
        lib.update_hessian(native.simd_level, self._integral.struct, self._struct)

    @property
    def complete_count(self) -> int:
        """The number of complete time samples. Sample 0 is mirrored, and completes after 1."""
        excess_frames = self._integral.frame_count - self._radius - 1
        return excess_frames // self._step + 2 if excess_frames >= self._step - 1 else 0

    def __getitem__(self, sample_index: int) -> FloatArray:
        maps: FloatArray = self._maps[sample_index % len(self._maps)]
        return maps


def find_peaks(
    previous: FloatArray, current: FloatArray, following: FloatArray, min_response: float
) -> FloatArray:
    """Return (column, row, time offset, layer, response) for each local maximum of `current`.

    The three arrays must be views of memory from `allocate_buffer`.
    """
    if not previous.shape == current.shape == following.shape:
        raise ValueError(f"shapes differ: {previous.shape}, {current.shape}, {following.shape}")
    peaks = np.empty((current.size // 4, 5), np.float32)
    *inputs, output = map(get_pointer, (previous, current, following, peaks))
    return peaks[: lib.find_peaks(native.simd_level, *inputs, *current.shape, min_response, output)]
