"""Decodes one opened page of a picture to RGB at a reduced size."""

import math
import re

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from sensiscan.media.colour import Pixels
from sensiscan.media.jpeg_eighth import BLOCK_SIDE, decode_eighth

_JPEG_SCALE_DENOMINATORS = (8, 4, 2, 1)
# libjpeg's warnings after which every block still has its data.
_HARMLESS_JPEG_WARNING = re.compile(
    r"unknown JFIF|Unknown Adobe|Invalid SOS|bad ICC|: \d\d? extraneous bytes"
    r"|extraneous bytes before marker 0x(?!d[0-79])"
)
_JPEG_DATA_WARNING = re.compile(r"Corrupt JPEG|Premature end|Inconsistent progression")
_HIGH_DEPTH_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_BAND_PIXELS = 1 << 22
_BACKGROUND_GREY = 192  # Both black and white drawings are visible on it.
_MAX_BLANK_DEVIATION = 8


def decode_jpeg(
    content: bytes, size: tuple[int, int], reduction: int, *, exact: bool
) -> Pixels | None:
    """Raise OSError if blocks are lost, of which Pillow would not tell.

    Return None for a variant that is left to Pillow.
    """
    denominator = 1 if exact else next(d for d in _JPEG_SCALE_DENOMINATORS if d <= reduction)
    if denominator == BLOCK_SIDE and (eighth := decode_eighth(content, size)) is not None:
        return _reduce_pixels(eighth, reduction // denominator)
    width, height = (math.ceil(side / denominator) for side in size)
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(content, min_width=width, min_height=height)
    except ValueError as error:
        if _JPEG_DATA_WARNING.search(str(error)) and not _HARMLESS_JPEG_WARNING.search(str(error)):
            raise OSError("truncated" if "Premature" in str(error) else "corrupt") from error
        return None
    return _reduce_pixels(pixels, reduction // denominator)


def decode_page(image: Image.Image, reduction: int) -> Pixels:
    """Return RGB pixels, with each side divided by at most `reduction`."""
    width, height = image.size
    if image.format == "JPEG":
        image.draft(None, (max(1, width // reduction), max(1, height // reduction)))
        reduction = max(1, reduction // round(width / image.width))
    image.load()
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode in _HIGH_DEPTH_MODES:
        return _reduce_high_depth(image, reduction)
    # In bands, because a converted copy of a large picture would double the memory.
    row_count = max(1, _BAND_PIXELS // image.width // reduction) * reduction
    bands = (
        image.crop((0, top, image.width, min(top + row_count, image.height))).convert(mode)
        for top in range(0, image.height, row_count)
    )
    pixels = np.vstack([_reduce_pixels(np.asarray(band), reduction) for band in bands])
    return _remove_alpha(pixels) if mode == "RGBA" else pixels


def _reduce_pixels(pixels: Pixels, reduction: int) -> Pixels:
    if reduction == 1:
        return pixels
    height, width = (max(1, side // reduction) for side in pixels.shape[:2])
    # OpenCV is several times as fast if the ratio is an integer.
    cropped = pixels[: height * reduction, : width * reduction]
    return np.asarray(cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA))


def _reduce_high_depth(image: Image.Image, reduction: int) -> Pixels:
    """Stretch the values to 8 bits: Pillow would clip them, and return a white picture."""
    size = max(1, image.width // reduction), max(1, image.height // reduction)
    values = np.nan_to_num(np.asarray(image.resize(size, Image.Resampling.NEAREST), np.float64))
    values -= min(0.0, values.min())
    grey = (values * (255 / (values.max() or 1))).astype(np.uint8)
    return np.dstack([grey] * 3)


def _remove_alpha(pixels: Pixels) -> Pixels:
    """Transparent pixels become grey, unless their colours vary and so may hide a picture."""
    rgb, alpha = np.ascontiguousarray(pixels[..., :3]), pixels[..., 3]
    is_transparent = alpha < alpha.max() / 2
    if is_transparent.any():
        _, deviations = cv2.meanStdDev(rgb, mask=is_transparent.view(np.uint8))
        if np.max(np.asarray(deviations)) <= _MAX_BLANK_DEVIATION:
            rgb[is_transparent] = _BACKGROUND_GREY
    return rgb
