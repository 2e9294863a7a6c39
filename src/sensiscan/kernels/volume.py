"""A ring buffer of video frames, and the descriptors of space-time cubes in it."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sensiscan.kernels import native
from sensiscan.kernels.native import PixelArray, allocate_buffer, ffi, get_pointer, lib, round_up

DescriptorForm = Literal["surf", "hog", "signed_hog"]
PointArray = NDArray[np.float64]  # Rows of (x, y, frame, cube side).

_FORM_CODES = {"surf": lib.FORM_SURF, "hog": lib.FORM_HOG, "signed_hog": lib.FORM_SIGNED_HOG}
_MIN_POINT = np.array([0.0, 0, 0, lib.MIN_CUBE_SIDE])


class VideoVolume:
    """Holds the last `capacity` frames. Time is mirrored before the first and after the last."""

    def __init__(self, width: int, height: int, capacity: int) -> None:
        self.width, self.height, self.frame_count = width, height, 0
        # The extra cache line keeps the same row of many frames from mapping to one cache set.
        line = lib.CACHE_LINE
        slot_bytes = 2 * round_up(width, line) * round_up(height, line) + line
        self._pixels = allocate_buffer((capacity, slot_bytes), np.uint8, zero=False)
        fields = [get_pointer(self._pixels), width, height, capacity, slot_bytes, 0]
        self.struct = ffi.new("video_volume *", fields)

    def push_frame(self, frame: PixelArray) -> None:
        if frame.shape != (self.height, self.width):
            raise ValueError(f"frame shape {frame.shape} is not {self.height, self.width}")
        lib.push_frame(native.simd_level, self.struct, get_pointer(frame))
        self.struct.frames = self.frame_count = self.frame_count + 1

    def describe_cubes(
        self, points: PointArray, form: DescriptorForm, plane_count: Literal[1, 3] = 3
    ) -> native.FloatArray:
        """Return a row for each point: its xy, xt and yt descriptors, each of unit length."""
        max_point = (self.width - 1, self.height - 1, self.frame_count - 1, lib.MAX_CUBE_SIDE)
        if not ((points >= _MIN_POINT) & (points <= max_point)).all():
            raise ValueError(f"a point (x, y, frame, side) is outside {_MIN_POINT}..{max_point}")
        plane_length = 128 if form == "signed_hog" else 64
        descriptors = np.empty((len(points), plane_count * plane_length), np.float32)
        inputs = self.struct, get_pointer(np.ascontiguousarray(points)), len(points)
        lib.describe_cubes(
            native.simd_level, *inputs, plane_count, _FORM_CODES[form], get_pointer(descriptors)
        )
        return descriptors
