"""Encodes a frame as a clear or blurred JPEG. Only workers import this module."""

import cv2

from sensiscan.media.frame import DecodedFrame

_JPEG_PARAMETERS = [cv2.IMWRITE_JPEG_QUALITY, 82]


def encode_clear_jpeg(frame: DecodedFrame, long_side: int) -> bytes:
    pixels = cv2.cvtColor(frame.to_rgb(*_scale_size(frame, long_side)), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", pixels, _JPEG_PARAMETERS)[1].tobytes()


def encode_blurred_jpeg(
    frame: DecodedFrame, long_side: int, sample_count: int, grey_levels: int = 256
) -> bytes:
    """Downsample the long side to `sample_count`, then blur: a blur alone is partly reversible."""
    step = 256 // grey_levels
    samples = frame.to_grey(*_scale_size(frame, sample_count)) // step * step + step // 2
    enlarged = cv2.resize(samples, _scale_size(frame, long_side))
    pixels = cv2.GaussianBlur(enlarged, (0, 0), long_side / sample_count / 2)
    return cv2.imencode(".jpg", pixels, _JPEG_PARAMETERS)[1].tobytes()


def _scale_size(frame: DecodedFrame, long_side: int) -> tuple[int, int]:
    width, height = (max(1, round(length * long_side / max(frame.size))) for length in frame.size)
    return width, height
