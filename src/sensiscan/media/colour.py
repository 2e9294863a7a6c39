"""Converts YUV sample values to full-range grey or RGB for a standard dynamic range display."""

from functools import cache
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

MIN_BT709_LINES = 720
"""Players assume BT.709 for untagged video of at least this size, and BT.601 below it."""

# Luma weights of red and blue, by the matrix code of ITU-T H.273, which also has the HDR codes.
_BT601, _BT709, _BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)
_LUMA_WEIGHTS = {1: _BT709, 5: _BT601, 6: _BT601, 9: _BT2020, 10: _BT2020}
_HDR_TRANSFERS = _PQ, _HLG = 16, 18
_LIMITED_BLACK, _LIMITED_LUMA_SPAN, _LIMITED_CHROMA_SPAN, _CHROMA_ZERO = 16, 219, 224, 128
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_DIFFUSE_WHITE_NITS, _TONE_MAP_KNEE, _DISPLAY_GAMMA = 203, 0.6, 2.4


@cache
def build_grey_table(full_range: bool, transfer: int) -> bytes:
    """Return the lookup table from 8-bit luma to displayed grey."""
    luma = np.arange(256.0)
    signal = (
        luma / 255 if full_range else np.clip((luma - _LIMITED_BLACK) / _LIMITED_LUMA_SPAN, 0, 1)
    )
    if transfer in _HDR_TRANSFERS:
        return _apply_tone_map(_linearize_hdr(signal, transfer)).tobytes()
    return np.rint(signal * 255).astype(np.uint8).tobytes()


def convert_to_rgb(
    planes: list[Pixels], full_range: bool, matrix: int, transfer: int, coded_lines: int
) -> Pixels:
    weights = _LUMA_WEIGHTS.get(matrix, _BT709 if coded_lines >= MIN_BT709_LINES else _BT601)
    rgb = cast(Pixels, cv2.transform(cv2.merge(planes), _build_rgb_matrix(weights, full_range)))
    if transfer not in _HDR_TRANSFERS:
        return rgb
    light = cv2.LUT(rgb, _linearize_hdr(np.linspace(0, 1, 256), transfer))
    return _apply_tone_map(np.asarray(cv2.transform(light, _BT2020_TO_BT709), np.float32))


@cache
def _build_rgb_matrix(weights: tuple[float, float], full_range: bool) -> NDArray[np.float64]:
    red, blue = weights
    green = 1 - red - blue
    matrix = np.array(
        [
            [1, 0, 2 * (1 - red)],
            [1, -2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green],
            [1, 2 * (1 - blue), 0],
        ]
    )
    if not full_range:
        matrix *= 255 / np.array([_LIMITED_LUMA_SPAN, _LIMITED_CHROMA_SPAN, _LIMITED_CHROMA_SPAN])
    black = [0 if full_range else _LIMITED_BLACK, _CHROMA_ZERO, _CHROMA_ZERO]
    return np.column_stack([matrix, -matrix @ black])


def _linearize_hdr(signal: NDArray[np.floating], transfer: int) -> NDArray[np.float32]:
    """Return display light, with diffuse white at 1. The constants are those of ITU-R BT.2100."""
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        nits = 10_000 * ratio ** (1 / 0.1593017578125)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    return np.asarray(nits / _DIFFUSE_WHITE_NITS, np.float32)


def _apply_tone_map(light: NDArray[np.float32]) -> Pixels:
    """Keep shadows and skin tones unchanged, and compress highlights towards white."""
    knee = _TONE_MAP_KNEE
    excess = np.maximum(light - knee, 0)
    displayed = np.clip(light, 0, knee) + (1 - knee) * excess / (excess + 1 - knee)
    return np.asarray(np.rint(255 * displayed ** (1 / _DISPLAY_GAMMA)), np.uint8)
