"""Area resampling of one image plane, many times as fast as swscale's or OpenCV's."""

import math
from functools import lru_cache

import numpy as np

from sensiscan.kernels import native
from sensiscan.kernels.native import PixelArray, ffi, get_pointer, lib, round_up


class _TapTable:
    """The source indices and weights of each output pixel along one axis."""

    def __init__(self, length: int, new_length: int) -> None:
        # When upscaling, a window of at least one source pixel gives linear interpolation.
        ratio = length / new_length
        centres, radius = (np.arange(new_length)[:, None] + 0.5) * ratio, max(ratio, 1) / 2
        low, high = np.maximum(centres - radius, 0), np.minimum(centres + radius, length)
        first = np.floor(low)
        tap_counts = np.ceil(high) - first
        ends = np.minimum(first + 1 + np.arange(tap_counts.max()), high)
        # Rounding the cumulative sum makes the weights sum to exactly WEIGHT_SUM.
        totals = np.floor((ends - low) * (lib.WEIGHT_SUM / (high - low)) + 0.5)
        weights = np.diff(totals, prepend=0) * 0x10001  # In both 16-bit halves.
        self._rows = np.hstack([first, tap_counts, weights]).astype(np.uint32)
        self.struct = ffi.new("tap_table *", [get_pointer(self._rows), *self._rows.shape])


@lru_cache(maxsize=256)
def _build_plan(
    height: int, width: int, new_height: int, new_width: int
) -> tuple[_TapTable, _TapTable, int]:
    if min(height, width, new_height, new_width) < 1:
        raise ValueError(f"cannot resample {width}x{height} to {new_width}x{new_height}")
    scratch_bytes = lib.CACHE_LINE * (2 * round_up(max(width, new_width), lib.CACHE_LINE) + 1)
    return _TapTable(height, new_height), _TapTable(width, new_width), scratch_bytes


def resample_plane(
    plane: PixelArray, width: int, height: int, lookup_table: bytes | None = None
) -> PixelArray:
    """Return a contiguous resampled copy, with its values mapped through `lookup_table`."""
    if lookup_table is not None and len(lookup_table) != 256:
        raise ValueError(f"lookup_table has {len(lookup_table)} entries, not 256")
    if plane.ndim != 2 or plane.dtype != np.uint8:
        raise ValueError(f"plane must be a 2-D uint8 array, not {plane.dtype} {plane.shape}")
    vertical, horizontal, scratch_bytes = _build_plan(*plane.shape, height, width)
    if plane.strides[1] != 1:
        plane = np.ascontiguousarray(plane)
    target, scratch = np.empty((height, width), np.uint8), np.empty(scratch_bytes, np.uint8)
    source = get_pointer(plane[0]), plane.strides[0], plane.shape[1]
    tables = vertical.struct, horizontal.struct, lookup_table or ffi.NULL
    buffers = get_pointer(target), get_pointer(scratch)
    lib.resample_plane(native.simd_level, *source, *tables, *buffers)
    return target


def scale_to_area(width: int, height: int, pixel_count: int) -> tuple[int, int]:
    """Return the size with the same aspect ratio and about `pixel_count` pixels."""
    scale = math.sqrt(pixel_count / (width * height))
    return max(1, round(width * scale)), max(1, round(height * scale))
