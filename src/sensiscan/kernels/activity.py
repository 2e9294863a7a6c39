"""Locates the motion in a short run of frames, from the change in their fine detail.

Blurred fill has no fine detail, and a screen recording's surroundings do not change.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from sensiscan.kernels.native import FloatArray, PixelArray
from sensiscan.kernels.resample import resample_plane

MAP_PIXELS = 30_000
"""The area of the thumbnails in which motion is located."""
_CELL_PIXELS = 4
_LARGEST_CHANGE_DISCOUNT = 0.8
"""A cut, a key frame or an on-screen clock changes a cell only once."""
_MAX_STATIC_ACTIVITY = 0.5
_NOISE_QUANTILE, _NOISE_FACTOR, _PEAK_FRACTION = 0.2, 1.3, 0.05
_EXCLUDED_FRACTION, _MARGIN_FRACTION = 0.02, 0.08  # Of the activity and the size, on each side.
_MAX_REGION_ASPECT = 1.8
_MIN_REGION_SIDE, _MIN_FOCUS_SIDE = 0.33, 0.2  # Relative to the square root of the frame's area.
_FOCUS_SCALE = 0.48  # Relative to the square root of the region's area.
_EDGE_PENALTY = 0.5
_MAX_CONTRAST_GAIN, _CLIPPED_FRACTION = 8, 0.005
_TARGET_MEDIAN, _MIN_GAMMA = 0.4, 0.55
_CUT_THUMBNAIL_SIZE = (24, 24)
# At a cut, the region changes by this many grey levels, and by this multiple of any other change.
_MIN_CUT_CHANGE, _MIN_CUT_RATIO = 18.0, 2.2

_Span = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Region:
    """A rectangle in fractions of the frame's size, and the table that normalises its contrast."""

    columns: _Span
    rows: _Span
    lookup_table: bytes | None = None

    def crop_plane(self, plane: PixelArray) -> PixelArray:
        rows, columns = (
            slice(math.floor(start * length), math.ceil(stop * length))
            for (start, stop), length in zip((self.rows, self.columns), plane.shape, strict=True)
        )
        return plane[rows, columns]

    def crop_frame(self, pixels: PixelArray, width: int, height: int) -> PixelArray:
        return resample_plane(self.crop_plane(pixels), width, height, self.lookup_table)


def compute_detail(thumbnail: PixelArray) -> NDArray[np.int16]:
    return np.asarray(cv2.Laplacian(thumbnail, cv2.CV_16S), np.int16)


def find_regions(
    thumbnails: Sequence[PixelArray], details: Sequence[NDArray[np.int16]]
) -> tuple[Region, Region] | None:
    """Return the region with nearly all the motion and the focus in it; None if nothing moves."""
    activity = _measure_activity(details)
    if activity.max() <= _MAX_STATIC_ACTIVITY:
        return None
    noise = min(_NOISE_FACTOR * _get_quantile(activity, _NOISE_QUANTILE), activity.max() / 2)
    activity = np.maximum(activity - noise - _PEAK_FRACTION * activity.max(), 0)
    height, width = activity.shape
    unit = math.sqrt(activity.size)

    (left, right), (top, bottom) = (_find_extent(activity.sum(axis=axis)) for axis in (0, 1))
    sides = np.array([right - left, bottom - top]) * (1 + 2 * _MARGIN_FRACTION)
    sides = np.maximum(sides, max(sides.max() / _MAX_REGION_ASPECT, _MIN_REGION_SIDE * unit))
    sides = np.minimum(sides, (width, height))
    columns = _place_span((left + right) / 2, sides[0], width)
    rows = _place_span((top + bottom) / 2, sides[1], height)

    side = max(_FOCUS_SCALE * math.sqrt(sides.prod()), _MIN_FOCUS_SIDE * unit)
    # Subjects tend to be central, and on-screen clocks and captions are not.
    activity *= np.outer(*(1 - _EDGE_PENALTY * np.linspace(-1, 1, n) ** 2 for n in (height, width)))
    smoothed = cv2.GaussianBlur(activity, (0, 0), side / 5, borderType=cv2.BORDER_CONSTANT)
    y, x = divmod(int(smoothed.argmax()), width)
    focus = _place_span(x + 0.5, side, width), _place_span(y + 0.5, side, height)
    return _create_region(thumbnails, columns, rows), _create_region(thumbnails, *focus)


def find_cut(thumbnails: Sequence[PixelArray], region: Region) -> int | None:
    """Return the index of the frame after the largest change in `region`, if that is a cut."""
    if len(thumbnails) < 3:
        return None
    crops = [region.crop_frame(thumbnail, *_CUT_THUMBNAIL_SIZE) for thumbnail in thumbnails]
    changes = [cv2.norm(a, b, cv2.NORM_L1) / a.size for a, b in pairwise(crops)]
    second, largest = sorted(changes)[-2:]
    is_cut = largest > max(_MIN_CUT_CHANGE, _MIN_CUT_RATIO * second)
    return changes.index(largest) + 1 if is_cut else None


def _measure_activity(details: Sequence[NDArray[np.int16]]) -> FloatArray:
    changes = np.array([cv2.absdiff(before, after) for before, after in pairwise(details)])
    total = changes.sum(axis=0, dtype=np.int16).astype(np.float32)
    total -= np.float32(_LARGEST_CHANGE_DISCOUNT) * changes.max(axis=0)
    height, width = (side // _CELL_PIXELS for side in total.shape)
    whole_cells = total[: height * _CELL_PIXELS, : width * _CELL_PIXELS]
    cells = cv2.resize(whole_cells, (width, height), interpolation=cv2.INTER_AREA)
    return np.asarray(cells, np.float32)


def _get_quantile(values: NDArray[Any], fraction: float) -> float:
    index = int(fraction * values.size)
    return float(np.partition(values, index, axis=None)[index])


def _find_extent(profile: FloatArray) -> _Span:
    cumulative = np.cumsum(profile) / profile.sum()
    start, last = np.searchsorted(cumulative, [_EXCLUDED_FRACTION, 1 - _EXCLUDED_FRACTION])
    return float(start), float(last + 1)


def _place_span(centre: float, side: float, length: int) -> _Span:
    """Return a span of `side` cells around `centre`, moved inside `length`, as fractions of it."""
    start = max(0.0, min(centre - side / 2, length - side))
    return float(start / length), float(min(1.0, (start + side) / length))


def _create_region(thumbnails: Sequence[PixelArray], columns: _Span, rows: _Span) -> Region:
    """Stretch the region's levels to the full range, and brighten it if most of it stays dark."""
    samples = [Region(columns, rows).crop_plane(thumbnails[i]) for i in (0, -1)]
    counts = np.cumsum(np.bincount(np.concatenate(samples)[::2].ravel(), minlength=256))
    fractions = (_CLIPPED_FRACTION, 0.5, 1 - _CLIPPED_FRACTION)
    low, median, high = np.searchsorted(counts, counts[-1] * np.array(fractions))
    extent = max(high - low, 255 / _MAX_CONTRAST_GAIN)
    levels = ((np.arange(256) - min(low, 255 - extent)) / extent).clip(0, 1)
    gamma = math.log(_TARGET_MEDIAN) / math.log(min(max(levels[median], 0.01), _TARGET_MEDIAN))
    table = np.rint(255 * levels ** max(gamma, _MIN_GAMMA)).astype(np.uint8)
    return Region(columns, rows, table.tobytes())
