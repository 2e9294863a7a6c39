"""A decoded frame. Its pixels are converted only on request, and only after downscaling."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from av import VideoFrame

from sensiscan.kernels.resample import resample_plane
from sensiscan.media.colour import Pixels, build_grey_table, convert_to_rgb
from sensiscan.media.planes import get_yuv_planes

_FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG.
_MAX_PIXEL_ASPECT = 4


@dataclass(frozen=True, slots=True)
class FrameGeometry:
    """The transform from stored to displayed pixels: first transpose, then flip."""

    pixel_aspect: float = 1.0
    transposed: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_frame(cls, frame: VideoFrame, pixel_aspect: float) -> FrameGeometry:
        if not 1 / _MAX_PIXEL_ASPECT <= pixel_aspect <= _MAX_PIXEL_ASPECT:
            pixel_aspect = 1.0
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls(pixel_aspect)
        # A stored point (x, y) is displayed at (a x + c y, b x + d y).
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
        if abs(b) > abs(a):
            return cls(pixel_aspect, True, c < 0, b < 0)
        return cls(pixel_aspect, False, a < 0, d < 0)

    def compute_display_size(self, width: int, height: int) -> tuple[int, int]:
        return self.orient_size(max(1, round(width * self.pixel_aspect)), height)

    def orient_size(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self.transposed else (width, height)

    def orient_pixels(self, pixels: Pixels) -> Pixels:
        if self.transposed:
            pixels = pixels.swapaxes(0, 1)
        row_step, column_step = -1 if self.flip_y else 1, -1 if self.flip_x else 1
        return np.ascontiguousarray(pixels[::row_step, ::column_step])


class SkippedSpan(NamedTuple):
    """Video from `start` to `end`, of which only the burst up to `burst_end` was decoded."""

    start: float
    burst_end: float
    end: float
    scores: tuple[float, ...]
    """The burst's score for each model."""


@dataclass(slots=True, eq=False)
class DecodedFrame:
    """One frame of one track. It owns the full-size pixels, so it outlives the decoder."""

    _frame: VideoFrame
    geometry: FrameGeometry
    track: int
    time: float
    """Seconds from the first frame; non-decreasing within a track."""
    is_motion: bool = False
    """Selected for motion channels."""
    is_sampled: bool = False
    """Selected for frame classifiers."""
    follows_gap: bool = False
    """The preceding video was lost or skipped.

    Without this flag, a long step in `time` means that the previous frame stayed on screen.
    """
    is_fingerprinted: bool = False
    """Selected for the fingerprint."""
    skipped_span: SkippedSpan | None = None
    """Set on the first frame of a burst that was not escalated."""
    _luma: list[Pixels] | None = field(default=None, init=False, repr=False)
    """Cached: several channels use it, and above 8 bits it costs a pass over the frame."""

    @property
    def is_keyframe(self) -> bool:
        return self._frame.key_frame

    @property
    def size(self) -> tuple[int, int]:
        """The displayed width and height, in square pixels."""
        return self.geometry.compute_display_size(self._frame.width, self._frame.height)

    def to_grey(self, width: int, height: int) -> Pixels:
        """Return upright, area-averaged brightness in 0..255, of shape (height, width)."""
        size = self.geometry.orient_size(width, height)
        if self._luma is None:
            self._luma = get_yuv_planes(self._frame, 1)
        if self._luma:
            table = build_grey_table(self._is_full_range, self._frame.color_trc)
            pixels = self._resample_plane(self._luma[0], size, table)
        else:
            pixels = self._resample_plane(self._convert_with_ffmpeg("gray"), size)
        return self.geometry.orient_pixels(pixels)

    def sample_luma(self, width: int, height: int) -> Pixels:
        """Return a grid of single stored pixels, which costs the same for any frame size."""
        if self._luma is None:
            self._luma = get_yuv_planes(self._frame, 1)
        plane = self._luma[0] if self._luma else self._convert_with_ffmpeg("gray")
        samples = cv2.resize(plane, (width, height), interpolation=cv2.INTER_NEAREST)
        return np.asarray(samples, np.uint8)

    def to_rgb(self, width: int, height: int) -> Pixels:
        """Return upright, area-averaged colour, of shape (height, width, 3)."""
        frame, size = self._frame, self.geometry.orient_size(width, height)
        if planes := [self._resample_plane(plane, size) for plane in get_yuv_planes(frame, 3)]:
            full_range, lines = self._is_full_range, min(frame.width, frame.height)
            pixels = convert_to_rgb(planes, full_range, frame.colorspace, frame.color_trc, lines)
        else:
            channels = np.moveaxis(self._convert_with_ffmpeg("rgb24"), 2, 0)
            pixels = np.dstack([self._resample_plane(channel, size) for channel in channels])
        return self.geometry.orient_pixels(pixels)

    def to_full_rgb(self) -> Pixels:
        """Return upright colour at the decoded size."""
        return self.geometry.orient_pixels(self._convert_with_ffmpeg("rgb24"))

    @property
    def _is_full_range(self) -> bool:
        return self._frame.color_range == _FULL_RANGE

    def _convert_with_ffmpeg(self, pixel_format: str) -> Pixels:
        frame = self._frame.reformat(format=pixel_format, dst_color_range=_FULL_RANGE, threads=1)
        return np.asarray(frame.to_ndarray(), np.uint8)

    def _resample_plane(
        self, plane: Pixels, size: tuple[int, int], table: bytes | None = None
    ) -> Pixels:
        # The two fields of an interlaced frame show different instants, so use only one.
        return resample_plane(plane[::2] if self._frame.interlaced_frame else plane, *size, table)
