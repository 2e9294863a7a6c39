"""Finds many short byte patterns in one pass."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sensiscan.kernels import native
from sensiscan.kernels.native import allocate_buffer, ffi, get_pointer, lib

MAX_SIGNATURE_BYTES: int = lib.MAX_SIGNATURE_BYTES
MAX_HIT_COUNT = 64

_ATOM = re.compile(rb"\[.+?\]|\\x..|\\.|.", re.DOTALL)
_ALL_BYTES = bytes(range(256))
# A rough distribution of the bytes on a disk: uniform, plus text, small integers and fill bytes.
_BYTE_FREQUENCIES = np.full(256, 0.4 / 256)
_BYTE_FREQUENCIES[0x20:0x7F] += 0.25 / (0x7F - 0x20)
_BYTE_FREQUENCIES[[0, 1, 0xFF]] += 0.28, 0.03, 0.04
_RANDOM_WEIGHT = 10


class SignatureSet:
    """Each pattern is a regular expression with one literal, class or dot for each byte."""

    def __init__(self, patterns: Sequence[bytes]) -> None:
        if len(patterns) > lib.MAX_SIGNATURE_COUNT:
            raise ValueError(f"{len(patterns)} patterns are more than {lib.MAX_SIGNATURE_COUNT}")
        classes = np.ones((len(patterns), MAX_SIGNATURE_BYTES, 256), np.bool_)
        lengths = np.zeros(len(patterns), np.uint8)
        for index, pattern in enumerate(patterns):
            atoms = _ATOM.findall(pattern)
            if not lib.FILTER_BYTES <= len(atoms) <= MAX_SIGNATURE_BYTES:
                raise ValueError(f"pattern {pattern!r} has an unsupported length, {len(atoms)}")
            lengths[index] = len(atoms)
            for accepted, atom in zip(classes[index], atoms, strict=False):
                accepted[:] = False
                accepted[list(b"".join(re.findall(atom, _ALL_BYTES, re.DOTALL)))] = True
        if classes[:, : lib.FILTER_BYTES, 0].all(axis=1).any():
            raise ValueError(f"a pattern matches {lib.FILTER_BYTES} zeros")
        buckets = _merge_into_buckets(classes[:, : lib.FILTER_BYTES])
        rows = allocate_buffer((256, lib.FILTER_ROW_BYTES), np.uint8)
        rows[:, lib.FILTER_BYTES : 2 * lib.FILTER_BYTES] = _pack_bits(~buckets)[::-1].T
        nibbles = _pack_bits(_split_nibbles(buckets)).astype(np.uint8)
        fitting = _pack_bits(lengths[:, None] <= np.arange(MAX_SIGNATURE_BYTES + 1))
        self._pointers = [get_pointer(rows), get_pointer(nibbles)]
        self._pointers += [ffi.from_buffer("uint64_t[]", a) for a in (_pack_bits(classes), fitting)]
        self._struct = ffi.new("signature_set *", self._pointers)

    def find_hits(self, data: bytes, start: int = 0) -> list[tuple[int, int]]:
        """Return the first `MAX_HIT_COUNT` (offset, pattern index) from `start`, one per offset."""
        if start < 0 or len(data) >> 32:
            raise ValueError(f"start {start} or data length {len(data)} is out of range")
        hits = ffi.new("uint32_t[]", 2 * MAX_HIT_COUNT)
        pointer = ffi.from_buffer("uint8_t[]", data)
        count = lib.find_signatures(
            native.simd_level, self._struct, pointer, len(data), start, hits, MAX_HIT_COUNT
        )
        return [(hits[2 * i], hits[2 * i + 1]) for i in range(count)]


def _pack_bits(flags: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """Turn the first axis into the bits of a word."""
    return np.asarray(np.tensordot(1 << np.arange(len(flags), dtype=np.uint64), flags, 1))


def _split_nibbles(classes: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Replace the last axis with the low and the high nibbles that each class accepts."""
    grid = classes.reshape(*classes.shape[:-1], 16, 16)
    return np.stack([grid.any(axis=-2), grid.any(axis=-1)], axis=-2)


def _merge_into_buckets(classes: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the byte classes of each bucket, chosen greedily for the fewest false positives."""

    def estimate_costs(accepted: NDArray[np.bool_]) -> NDArray[np.float64]:
        # Most data is compressed, and must be rejected by the nibbles alone.
        nibbles = _split_nibbles(accepted[:, : lib.NIBBLE_FILTER_BYTES])
        random_rates = nibbles.mean(axis=-1).prod(axis=(1, 2))
        return np.asarray(
            _RANDOM_WEIGHT * random_rates + (accepted @ _BYTE_FREQUENCIES).prod(axis=1)
        )

    buckets = np.zeros((lib.BUCKET_COUNT, *classes.shape[1:]), np.bool_)
    for pattern in classes[np.argsort(-estimate_costs(classes), kind="stable")]:
        buckets[(estimate_costs(buckets | pattern) - estimate_costs(buckets)).argmin()] |= pattern
    return buckets
