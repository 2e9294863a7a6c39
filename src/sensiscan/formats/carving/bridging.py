"""Checks an MP4's samples against its index, and finds the other fragments of a fragmented file.

A file system moves a fragment by whole sectors, so only every 512th offset is a candidate.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sensiscan.formats.carving.items import ByteRange
from sensiscan.formats.carving.mp4_index import SampleIndex
from sensiscan.formats.carving.nal_runs import has_start_code_emulation
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.formats.container_signatures import SECTOR_BYTES

MAX_GAP_BYTES = 64 << 20
_SEARCH_BLOCK_BYTES, _MAX_FRAGMENT_COUNT, _MAX_CANDIDATES = 1 << 20, 64, 1 << 16
_LENGTH_BYTES, _FORBIDDEN_BIT, _MAX_UNITS_PER_SAMPLE = 4, 0x80, 1024
_CONFIRMING_SAMPLES, _MIN_CONFIRMING_SAMPLES, _MAX_BOUNDARY_RANGE_BYTES = 4, 2, 8 << 20
_LENGTH_TYPE = np.dtype(">u4")


def find_sector_candidates(
    source: CarvingSource, expected_offset: int, min_value: int, max_value: int
) -> Iterator[int]:
    """Yield the offsets, whole sectors from `expected_offset`, whose integer is in the range."""
    candidate_count = 0
    # Forward first, as most gaps are. There is one backward seek, which a stream makes costly.
    lowest = max(expected_offset - MAX_GAP_BYTES, expected_offset % SECTOR_BYTES)
    for first, last in (
        (expected_offset, expected_offset + MAX_GAP_BYTES),
        (lowest, expected_offset),
    ):
        for start in range(first, min(last, source.size), _SEARCH_BLOCK_BYTES):
            source.heartbeat()
            block = source.read_uncached(start, min(_SEARCH_BLOCK_BYTES, last - start))
            count = (len(block) + SECTOR_BYTES - _LENGTH_BYTES) // SECTOR_BYTES
            values = np.ndarray((count,), _LENGTH_TYPE, block, strides=(SECTOR_BYTES,))
            for index in np.flatnonzero((values >= min_value) & (values <= max_value)).tolist():
                candidate_count += 1
                if candidate_count > _MAX_CANDIDATES:
                    return
                yield start + index * SECTOR_BYTES


@dataclass(frozen=True, slots=True)
class SampleChecker:
    """A `base` is the source offset at which the file would start if it were contiguous."""

    source: CarvingSource
    index: SampleIndex

    def is_valid(self, base: int, sample: int) -> bool:
        """Return whether the lengths of the sample's NAL units add up to its size."""
        offset = base + int(self.index.nal_offsets[sample])
        end = offset + int(self.index.nal_sizes[sample])
        for _ in range(_MAX_UNITS_PER_SAMPLE):
            if offset >= end:
                break
            header = self.source.read_padded(offset, _LENGTH_BYTES + 1)
            length = int.from_bytes(header[:_LENGTH_BYTES])
            if not length or header[-1] & _FORBIDDEN_BIT:
                return False
            offset += _LENGTH_BYTES + length
        return offset == end

    def are_valid(self, base: int, first_sample: int) -> bool:
        samples = self._get_window(first_sample)
        return bool(samples) and all(self.is_valid(base, sample) for sample in samples)

    def find_break(self, base: int, first_sample: int = 0) -> int | None:
        """Return the first sample that is invalid together with its successors."""
        for sample in range(first_sample, len(self.index.nal_offsets)):
            if not self.is_valid(base, sample) and not any(
                self.is_valid(base, successor) for successor in self._get_window(sample)
            ):
                return sample
        return None

    def bridge_gaps(self, start: int, size: int, sample: int) -> list[ByteRange] | None:
        """Return the extents of a file of `size` bytes that breaks at `sample`."""
        extents: list[ByteRange] = []
        base, position = start, 0
        next_break: int | None = sample
        while next_break is not None:
            if not next_break or len(extents) >= _MAX_FRAGMENT_COUNT:
                return None
            if (continuation := self._find_continuation(base, next_break)) is None:
                return None
            next_base, sample = continuation
            boundary = self._find_boundary(base, next_base, next_break - 1, sample)
            if boundary is None or not position < boundary < size:
                return None
            extents.append((base + position, base + boundary))
            base, position = next_base, boundary
            next_break = self.find_break(base, sample)
        extents.append((base + position, base + size))
        is_inside = all(first >= 0 and last <= self.source.size for first, last in extents)
        return extents if is_inside else None

    def _get_window(self, first_sample: int) -> range:
        sample_count = len(self.index.nal_offsets)
        return range(first_sample, min(first_sample + _CONFIRMING_SAMPLES, sample_count))

    def _find_continuation(self, base: int, broken_sample: int) -> tuple[int, int] | None:
        """Return the next fragment's base and its first whole sample."""
        sample = broken_sample + 1  # The boundary may lie between the units of `broken_sample`.
        if len(self._get_window(sample)) < _MIN_CONFIRMING_SAMPLES:
            return None
        offset, size = int(self.index.nal_offsets[sample]), int(self.index.nal_sizes[sample])
        for found in find_sector_candidates(self.source, base + offset, 1, size - _LENGTH_BYTES):
            if self.are_valid(next_base := found - offset, sample):
                return next_base, sample - self.is_valid(next_base, broken_sample)
        return None

    def _find_boundary(self, base: int, next_base: int, before: int, after: int) -> int | None:
        """Choose the file offset between two samples' starts at which the next fragment begins.

        Coded data cannot be checked without decoding. So take the sector boundaries that leave the
        fewest bytes which a NAL unit cannot contain, and of those the one with the most alignment.
        """
        offsets, sizes = self.index.nal_offsets, self.index.nal_sizes
        low = int(offsets[before]) // SECTOR_BYTES * SECTOR_BYTES + SECTOR_BYTES
        high = int(offsets[after])
        if not 0 <= high - low <= _MAX_BOUNDARY_RANGE_BYTES:
            return None
        boundaries = range(low, high + 1, SECTOR_BYTES)
        video_ranges = [(offsets[i], offsets[i] + sizes[i]) for i in range(before, after)]

        def is_foreign(sector_base: int, offset: int) -> bool:
            data = self.source.read_padded(sector_base + offset, SECTOR_BYTES)
            parts = (
                data[max(0, first + _LENGTH_BYTES - offset) : max(0, last - offset)]
                for first, last in video_ranges
            )
            return not any(data) or any(map(has_start_code_emulation, parts))

        early = np.cumsum([0, *(is_foreign(base, offset) for offset in boundaries[:-1])])
        late = np.cumsum([0, *(is_foreign(next_base, offset) for offset in boundaries[:-1])])
        errors = early + late[-1] - late
        best = (boundaries[i] for i in np.flatnonzero(errors == errors.min()))
        return max(best, key=lambda offset: offset & -offset)
