"""Decodes the DC coefficients of a baseline JPEG scan, and skips all others."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensiscan.kernels.native import ffi, lib

CODE_LENGTH_COUNT = 16


class JpegBlock(NamedTuple):
    """One block of a minimum coded unit. A table has 16 counts, and then its symbols."""

    component: int
    dc_table: bytes
    ac_table: bytes


@lru_cache(maxsize=16)
def _build_table(definition: bytes) -> Any:
    counts, symbols = definition[:CODE_LENGTH_COUNT], definition[CODE_LENGTH_COUNT:]
    if len(counts) < CODE_LENGTH_COUNT or sum(counts) != len(symbols):
        return None
    table = ffi.new("huffman_table *")
    return table if lib.build_huffman_table(counts, symbols, table) else None


def decode_dc_coefficients(
    data: memoryview, blocks: Sequence[JpegBlock], unit_count: int, restart_interval: int
) -> NDArray[np.int16] | None:
    """Return a row for each unit, or None unless `data` starts with exactly these and then EOI."""
    if not all(0 <= block.component < lib.JPEG_COMPONENT_COUNT for block in blocks):
        raise ValueError(f"a component of blocks is not in 0..{lib.JPEG_COMPONENT_COUNT - 1}")
    fields = [(_build_table(b.dc_table), _build_table(b.ac_table), b.component) for b in blocks]
    if any(dc is None or ac is None for dc, ac, _ in fields):
        return None
    values = np.empty((unit_count, len(blocks)), np.int16)
    scratch = np.empty(len(data) + lib.JPEG_MARGIN_BYTES, np.uint8)
    is_valid = lib.decode_jpeg_dc(
        *(ffi.from_buffer("uint8_t[]", data), len(data)),
        *(ffi.new("jpeg_block[]", fields), len(blocks), unit_count, restart_interval or unit_count),
        *(ffi.from_buffer("int16_t[]", values), ffi.from_buffer("uint8_t[]", scratch)),
    )
    return values if is_valid else None
