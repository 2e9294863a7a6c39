"""Loads the C kernels, selects their SIMD level and allocates their buffers."""

import math
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import sensiscan.kernels._native as extension

ffi, lib = extension.ffi, extension.lib

FloatArray = NDArray[np.float32]
PixelArray = NDArray[np.uint8]

SOURCE_DIGEST: str = ffi.string(lib.SOURCE_DIGEST).decode()
"""SHA-256 of the C sources, so it is equal for builds on different machines."""
_C_ARRAY_TYPES = {"B": "uint8_t[]", "I": "uint32_t[]", "f": "float[]", "d": "double[]"}


class SimdLevel(IntEnum):
    BASELINE = lib.LEVEL_BASELINE
    AVX2 = lib.LEVEL_AVX2
    AVX512 = lib.LEVEL_AVX512


def get_supported_levels() -> list[SimdLevel]:
    return [level for level in SimdLevel if level <= lib.detect_simd_level()]


simd_level = get_supported_levels()[-1]
"""Read at every kernel call, so that tests and benchmarks can force a lower level."""


def get_pointer(array: NDArray[Any]) -> Any:
    """Return a typed C pointer, so that cffi rejects a non-contiguous array or a wrong dtype."""
    return ffi.from_buffer(_C_ARRAY_TYPES[array.dtype.char], array)


def round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple


def allocate_buffer(shape: tuple[int, ...], dtype: DTypeLike, *, zero: bool = True) -> NDArray[Any]:
    """Allocate a cache-line-aligned array with the margins that kernels may read."""
    size = math.prod(shape) * np.dtype(dtype).itemsize + 2 * lib.MARGIN_BYTES + lib.CACHE_LINE
    memory = (np.zeros if zero else np.empty)(size, np.uint8)
    offset = lib.MARGIN_BYTES + -int(ffi.cast("uintptr_t", get_pointer(memory))) % lib.CACHE_LINE
    return np.ndarray(shape, dtype, memory, offset)
