"""Exposes the planes of a decoded frame as 8-bit arrays, without a copy where possible."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
from av import VideoFrame
from av.video.plane import VideoPlane

from sensiscan.media.colour import Pixels

_PLANAR_FORMAT = re.compile(r"yuv[aj]?4\d\dp(?:(\d+)le)?")
# Hardware decoders interleave U and V in one plane, and store deep samples in the upper bits.
_SEMI_PLANAR_FORMAT = re.compile(r"nv(?:12|16|24)|(p[024]1[026]le)")


class _PixelLayout(NamedTuple):
    bit_depth: int
    is_semi_planar: bool


def get_yuv_planes(frame: VideoFrame, count: int) -> list[Pixels]:
    """Return Y for a `count` of 1, and Y, U and V for 3; [] for an unsupported pixel format."""
    layout, planes = _parse_pixel_format(frame.format.name), frame.planes
    if layout is None or planes[0].line_size < 0:
        return []
    if count == 1 or not layout.is_semi_planar:
        return [_convert_plane(plane, layout.bit_depth, plane.width) for plane in planes[:count]]
    luma = _convert_plane(planes[0], layout.bit_depth, planes[0].width)
    chroma = _convert_plane(planes[1], layout.bit_depth, 2 * planes[1].width)
    return [luma, chroma[:, ::2], chroma[:, 1::2]]


@cache
def _parse_pixel_format(name: str) -> _PixelLayout | None:
    if match := _PLANAR_FORMAT.fullmatch(name):
        return _PixelLayout(int(match[1] or 8), is_semi_planar=False)
    if match := _SEMI_PLANAR_FORMAT.fullmatch(name):
        return _PixelLayout(16 if match[1] else 8, is_semi_planar=True)
    return None


def _convert_plane(plane: VideoPlane, bit_depth: int, width: int) -> Pixels:
    samples = np.frombuffer(memoryview(plane), np.uint8 if bit_depth == 8 else "<u2")
    rows = samples.reshape(plane.height, -1)[:, :width]
    if bit_depth == 8:
        return rows
    pixels = np.empty(rows.shape, np.uint8)
    np.right_shift(rows, bit_depth - 8, out=pixels, casting="unsafe")
    return pixels
