"""Computes the record that a fingerprint holds for each frame."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from sensiscan.kernels import pdq
from sensiscan.kernels.native import FloatArray, PixelArray
from sensiscan.similarity.borders import Extent, find_content_extents, get_whole_pixels

THUMBNAIL_SIDE, GRID_SIDE = 128, 16
FRAME_DTYPE = np.dtype(
    [
        ("time", "<f4"),
        ("quality", "u1"),
        ("pdq", "u1", pdq.HASH_BYTES),
        # Without borders, and with 0 as the threshold, so that a mirror inverts whole columns.
        ("content_hash", "u1", pdq.HASH_BYTES),
        ("grid", "u1", (GRID_SIDE, GRID_SIDE)),  # Mean brightness, without borders.
    ]
)
FrameRecords = np.ndarray
"""An array of `FRAME_DTYPE`, in order of time."""

_MAX_BORDER_SAMPLES = 5
_TIME_TOLERANCE_SECONDS = 0.002
_WHOLE_EXTENT = (0.0, float(THUMBNAIL_SIDE))
_CONTENT_SAMPLE_COUNT = 256


def decode_frames(blob: bytes) -> FrameRecords:
    return np.frombuffer(blob, FRAME_DTYPE)


def find_second_starts(frames: FrameRecords) -> np.ndarray:
    """Return which frames are the first of their second. These are what vPDQ would hash."""
    return np.asarray(np.diff(np.floor(frames["time"] + _TIME_TOLERANCE_SECONDS), prepend=-1) != 0)


def describe_thumbnails(
    thumbnails: PixelArray, times: Sequence[float], size: tuple[int, int], *, crops: bool = True
) -> tuple[FrameRecords, float]:
    """Return the records of frames of `size`, and the fraction of their area inside the borders.

    The quality is computed once a second, and holds for the frames that follow.
    """
    step = -(-len(thumbnails) // _MAX_BORDER_SAMPLES)
    extents = find_content_extents(thumbnails[step // 2 :: step]) if crops else (_WHOLE_EXTENT,) * 2
    decimations = [_build_thumbnail_matrix(length) for length in size[::-1]]
    vertical, horizontal = (
        np.concatenate([_build_content_matrix(extent), pdq.DCT_MATRIX @ decimation])
        for extent, decimation in zip(extents, decimations, strict=True)
    )
    transposed = np.ascontiguousarray(horizontal.reshape(3, GRID_SIDE, -1).swapaxes(1, 2))
    blocks = np.empty((len(thumbnails), 3, GRID_SIDE, GRID_SIDE), np.float32)
    for thumbnail, block in zip(thumbnails, blocks, strict=True):  # One frame fits the cache.
        lines = vertical @ thumbnail.astype(np.float32)
        np.matmul(lines.reshape(3, GRID_SIDE, -1), transposed, out=block)
    records = np.zeros(len(thumbnails), FRAME_DTYPE)
    records["time"], records["grid"] = times, np.rint(blocks[:, 0])
    records["content_hash"] = pdq.pack_hashes(blocks[:, 1] > 0)
    records["pdq"] = pdq.hash_coefficients(blocks[:, 2])
    is_rated = find_second_starts(records)
    decimated = decimations[0] @ thumbnails[is_rated].astype(np.float32) @ decimations[1].T
    records["quality"] = pdq.compute_qualities(decimated)[np.cumsum(is_rated) - 1]
    return records, math.prod(end - start for start, end in extents) / THUMBNAIL_SIDE**2


@lru_cache(maxsize=64)
def _build_thumbnail_matrix(length: int) -> FloatArray:
    return pdq.build_decimation_matrix(length) @ _build_interpolation(_WHOLE_EXTENT, length)


@lru_cache(maxsize=256)
def _build_content_matrix(extent: Extent) -> FloatArray:
    """Return the rows that give the grid's cells, and then those that give PDQ's frequencies."""
    samples = _build_interpolation(extent, _CONTENT_SAMPLE_COUNT)
    cells, decimated = (
        samples.reshape(count, -1, THUMBNAIL_SIDE).mean(axis=1)
        for count in (GRID_SIDE, pdq.DECIMATED_SIDE)
    )
    return np.vstack([cells, pdq.DCT_MATRIX @ decimated])


def _build_interpolation(extent: Extent, count: int) -> FloatArray:
    """Return the weights of a thumbnail's pixels in `count` even samples of `extent`."""
    (start, end), (first, stop) = extent, get_whole_pixels(extent)
    positions = (start + (np.arange(count) + 0.5) * (end - start) / count - 0.5).clip(
        first, stop - 1
    )
    distances = abs(positions[:, None] - np.arange(THUMBNAIL_SIDE))
    return np.asarray(np.maximum(1 - distances, 0), np.float32)
