"""Decodes a camera's usual kind of JPEG at an eighth of its size, faster than libjpeg does."""

import math
import struct
from collections.abc import Iterator

import cv2
import numpy as np

from sensiscan.kernels.jpeg_dc import CODE_LENGTH_COUNT, JpegBlock, decode_dc_coefficients
from sensiscan.media.colour import Pixels

BLOCK_SIDE = 8

_BASELINE_FRAME, _HUFFMAN_TABLES, _START_OF_SCAN = 0xC0, 0xC4, 0xDA
_QUANTISATION_TABLES, _RESTART_INTERVAL, _ADOBE_SEGMENT = 0xDB, 0xDD, 0xEE
_IGNORED_MARKERS = frozenset({*range(0xE0, 0xF0), 0xFE}) - {_ADOBE_SEGMENT}
_SEGMENT_HEADER = struct.Struct(">BBH")
# Precision, height, width, component count; then the identifier, sampling and table of each.
_FRAME_HEADER = struct.Struct(">BHHB9s")
_SCAN_HEADER = struct.Struct(">B6s3s")  # Component count; identifier and tables of each; spectrum.
_COMPONENT_IDS, _FULL_SPECTRUM = b"\1\2\3", b"\0\x3f\0"
_LUMA_SAMPLINGS, _CHROMA_SAMPLINGS = b"\x11\x12\x21\x22", b"\x11\x11"
_QUANTISATION_TABLE_BYTES, _AC_TABLE_CLASS, _LEVEL_SHIFT = 65, 0x10, 128
_MAX_SEGMENT_COUNT = 1000


def decode_eighth(content: bytes, size: tuple[int, int]) -> Pixels | None:
    """Return None unless it is an intact baseline YCbCr JPEG of `size` with one scan."""
    try:
        return _decode_scan(content, size)
    except (struct.error, LookupError):  # A segment is incomplete, or a table is missing.
        return None


def _decode_scan(content: bytes, size: tuple[int, int]) -> Pixels | None:
    segments: dict[int, bytes] = {}
    offset = 2
    for _ in range(_MAX_SEGMENT_COUNT):
        prefix, marker, length = _SEGMENT_HEADER.unpack_from(content, offset)
        if prefix != 0xFF or marker == _ADOBE_SEGMENT:
            return None
        start, offset = offset + _SEGMENT_HEADER.size, offset + 2 + length
        if marker not in _IGNORED_MARKERS:
            segments[marker] = segments.get(marker, b"") + content[start:offset]
        if marker == _START_OF_SCAN:
            break
    precision, height, width, _, components = _FRAME_HEADER.unpack(segments[_BASELINE_FRAME])
    _, selectors, spectrum = _SCAN_HEADER.unpack(segments[_START_OF_SCAN])
    samplings, quantisation = components[1::3], segments[_QUANTISATION_TABLES]
    table_ids = quantisation[::_QUANTISATION_TABLE_BYTES]
    if not (
        (precision, (width, height), spectrum) == (8, size, _FULL_SPECTRUM)
        and components[::3] == selectors[::2] == _COMPONENT_IDS
        and samplings[0] in _LUMA_SAMPLINGS
        and samplings[1:] == _CHROMA_SAMPLINGS
        and max(table_ids, default=0) < 4  # Tables of 16 bits have higher values here.
    ):
        return None
    steps = dict(zip(table_ids, quantisation[1::_QUANTISATION_TABLE_BYTES], strict=False))
    tables = dict(_iter_huffman_tables(segments[_HUFFMAN_TABLES]))
    luma, *chroma = (
        JpegBlock(index, tables[ids >> 4], tables[_AC_TABLE_CLASS | ids & 15])
        for index, ids in enumerate(selectors[1::2])
    )
    luma_columns, luma_rows = divmod(samplings[0], 16)
    column_count = math.ceil(width / (BLOCK_SIDE * luma_columns))
    row_count = math.ceil(height / (BLOCK_SIDE * luma_rows))
    blocks = [luma] * (luma_columns * luma_rows) + chroma
    restart_interval = int.from_bytes(segments.get(_RESTART_INTERVAL, b"")[-2:])
    data = memoryview(content)[offset:]
    values = decode_dc_coefficients(data, blocks, column_count * row_count, restart_interval)
    if values is None:
        return None
    # A DC coefficient is eight times its block's mean.
    luma_scale, *chroma_scales = (steps[id_] / BLOCK_SIDE for id_ in components[2::3])
    units = values.reshape(row_count, column_count, -1)
    y = units[..., :-2].reshape(row_count, column_count, luma_rows, luma_columns).swapaxes(1, 2)
    y = _dequantise(y.reshape(row_count * luma_rows, -1), luma_scale)
    cb, cr = (
        cv2.resize(_dequantise(units[..., index], scale), y.shape[::-1])
        for index, scale in zip((-2, -1), chroma_scales, strict=True)
    )
    rgb = np.asarray(cv2.cvtColor(cv2.merge([y, cr, cb]), cv2.COLOR_YCrCb2RGB), np.uint8)
    return rgb[: math.ceil(height / BLOCK_SIDE), : math.ceil(width / BLOCK_SIDE)]


def _iter_huffman_tables(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset < len(data):
        start = offset + 1
        end = start + CODE_LENGTH_COUNT + sum(data[start : start + CODE_LENGTH_COUNT])
        yield data[offset], data[start:end]
        offset = end


def _dequantise(values: np.ndarray, scale: float) -> np.ndarray:
    levels = values * np.float32(scale) + (_LEVEL_SHIFT + 0.5)
    return np.asarray(levels.clip(0, 255), np.uint8)
