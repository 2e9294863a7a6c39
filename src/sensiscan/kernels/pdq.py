"""PDQ, Meta's 256-bit perceptual hash.

Up to the final threshold PDQ is linear and separable, so its blur, decimation and DCT are one
matrix for each axis. A hash is 32 bytes, in the order of its hexadecimal form.
"""

from functools import lru_cache

import numpy as np

from sensiscan.kernels.native import FloatArray, PixelArray
from sensiscan.kernels.resample import resample_plane

HASH_BYTES = 32
DECIMATED_SIDE, DCT_SIDE = 64, 16
MAX_MATCH_DISTANCE, MIN_QUALITY = 31, 50
"""The thresholds that Meta recommends."""

_MIN_SIDE, _MAX_SIDE = 5, 512
_BLUR_PASS_COUNT = 2
_MAX_QUALITY, _GRADIENT_SUM_PER_QUALITY = 100, 90


def build_dct_matrix(count: int, length: int, first: int = 0) -> FloatArray:
    """Return `count` rows of the DCT-II of `length` samples, from the frequency `first` on."""
    angles = np.outer(np.arange(first, first + count), np.arange(length) + 0.5) * np.pi / length
    return np.asarray(np.sqrt(2 / length) * np.cos(angles), np.float32)


DCT_MATRIX = build_dct_matrix(DCT_SIDE, DECIMATED_SIDE, first=1)


@lru_cache(maxsize=128)
def build_decimation_matrix(length: int) -> FloatArray:
    """Return the weights of `length` pixels in each of the 64 blurred samples."""
    window = -(-length // (2 * DECIMATED_SIDE))
    offsets = np.arange(window) - (window - 1) // 2
    rows = np.arange(DECIMATED_SIDE)[:, None]
    indices, weights = (2 * rows + 1) * length // (2 * DECIMATED_SIDE), np.ones(rows.shape)
    for _ in range(_BLUR_PASS_COUNT):
        taps = indices[..., None] + offsets
        is_inside = (taps >= 0) & (taps < length)
        weights = weights[..., None] * is_inside / is_inside.sum(axis=-1, keepdims=True)
        indices = taps.clip(0, length - 1)
    flat_indices = indices.reshape(DECIMATED_SIDE, -1) + rows * length
    matrix = np.bincount(flat_indices.ravel(), weights.ravel(), DECIMATED_SIDE * length)
    return matrix.reshape(DECIMATED_SIDE, length).astype(np.float32)


def compute_pdq(grey: PixelArray) -> tuple[PixelArray, int]:
    """Return the hash and the quality (0..100) of a grey image."""
    if min(grey.shape) < _MIN_SIDE:
        return np.zeros(HASH_BYTES, np.uint8), 0
    if max(grey.shape) > _MAX_SIDE:
        grey = resample_plane(grey, _MAX_SIDE, _MAX_SIDE)
    vertical, horizontal = map(build_decimation_matrix, grey.shape)
    decimated = vertical @ grey.astype(np.float32) @ horizontal.T
    coefficients = DCT_MATRIX @ decimated @ DCT_MATRIX.T
    return hash_coefficients(coefficients[None])[0], int(compute_qualities(decimated[None])[0])


def hash_coefficients(coefficients: FloatArray) -> PixelArray:
    """Return the hash of each 16x16 block of DCT coefficients."""
    values = coefficients.reshape(-1, DCT_SIDE**2)
    lower_medians = np.sort(values, axis=1)[:, DCT_SIDE**2 // 2 - 1, None]
    return pack_hashes(values > lower_medians)


def compute_qualities(decimated: FloatArray) -> PixelArray:
    """Return the quality of each 64x64 image: its sum of gradients, in whole percent."""
    percent = decimated * np.float32(100 / 255)
    sums = sum(np.floor(np.abs(np.diff(percent, axis=axis))).sum(axis=(1, 2)) for axis in (1, 2))
    return np.asarray(np.minimum(sums // _GRADIENT_SUM_PER_QUALITY, _MAX_QUALITY), np.uint8)


def pack_hashes(bits: np.ndarray) -> PixelArray:
    """The last coefficient is the most significant bit."""
    return np.packbits(bits.reshape(-1, DCT_SIDE**2)[:, ::-1], axis=1)


def unpack_hashes(hashes: PixelArray) -> PixelArray:
    return np.unpackbits(hashes, axis=1)[:, ::-1].reshape(-1, DCT_SIDE, DCT_SIDE)


def compute_distances(first: PixelArray, second: PixelArray) -> np.ndarray:
    """Return the Hamming distances along the last axis, with broadcasting."""
    return np.asarray(np.bitwise_count(first ^ second).sum(axis=-1, dtype=np.int32))
