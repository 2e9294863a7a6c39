"""Removes a surveillance recorder's own headers from between raw H.264 or HEVC frames.

A decoder takes such a header for the end of a frame, or for a frame if it contains a start code.
The formats are many and undocumented, but nearly all put the frame's length at a fixed distance
before it. That field is found by comparing it with the distances between the frames.
"""

import re
from collections import Counter
from itertools import pairwise, product
from operator import itemgetter
from typing import Literal, NamedTuple

from sensiscan.formats.integrity import BLOCK_BYTES, BlockReader
from sensiscan.formats.splice import Splice

# A start code, and the header of a unit with which an H.264 or HEVC frame can start.
_FRAME_START = re.compile(
    rb"\0\0\0\x01(?:[\x01\x21\x41\x61\x25\x45\x65][\x80-\xff]|[\x27\x47\x67][\x42-\xf4]"
    rb"|\x09[\x10\x30\x50\xf0]|\x06[\0\x01\x05\x06]."
    rb"|[\x40\x46\x4e]\x01|[\0\x02\x10\x12\x26\x28\x2a]\x01[\x80-\xff])",
    re.DOTALL,
)
_PATTERN_BYTES, _FIELD_BYTES, _MAX_HEADER_BYTES = 8, 4, 64
_PROBE_BYTES, _MAX_PROBED_FRAMES, _MIN_FRAMES, _MIN_DISTINCT_LENGTHS = 2 << 20, 64, 8, 3
_FRAME_LENGTHS = range(6, 1 << 23)
_MAX_GAP_BYTES = 1 << 14
"""More than a header, padding and an audio frame. A longer gap is kept, as it may be damage."""


class _LengthField(NamedTuple):
    distance: int
    """From the field to the frame."""
    byte_order: Literal["little", "big"]
    excess: int = 0
    """The bytes of the header that the length includes."""

    def read_length(self, data: bytes, start: int) -> int:
        field = data[start - self.distance : start - self.distance + _FIELD_BYTES]
        length = int.from_bytes(field, self.byte_order) - self.excess
        return length if start >= self.distance and length in _FRAME_LENGTHS else 0


def remove_framing(reader: BlockReader) -> tuple[Splice, bool] | None:
    """Return the frames alone and whether the last is truncated, or None for a plain stream."""
    if not (field := _find_length_field(reader.read_at(0, _PROBE_BYTES))):
        return None
    frames, position, kept_from = Splice(), 0, None
    while (start := _find_frame(reader, position)) is not None:
        if kept_from is None and frames.size and start - position > _MAX_GAP_BYTES:
            kept_from = position
        header = reader.read_at(max(0, start - field.distance), min(start, field.distance))
        if length := field.read_length(header, len(header)):
            if kept_from is not None:
                frames.add_range(reader.read_at, kept_from, start - field.distance)
            frames.add_range(reader.read_at, start, min(start + length, reader.size))
            position, kept_from = start + length, None
        else:
            position, kept_from = start + 1, start if kept_from is None else kept_from
    if kept_from is not None:
        frames.add_range(reader.read_at, kept_from, reader.size)
    return frames, position > reader.size


def _find_frame(reader: BlockReader, offset: int) -> int | None:
    count = 4 * _MAX_HEADER_BYTES
    while block := reader.read_at(offset, count + _PATTERN_BYTES):
        if match := _FRAME_START.search(block):
            return offset + match.start()
        offset, count = offset + count, min(4 * count, BLOCK_BYTES)
    return None


def _find_length_field(data: bytes) -> _LengthField | None:
    starts = [match.start() for match in _FRAME_START.finditer(data)][:_MAX_PROBED_FRAMES]
    orders: tuple[Literal["little", "big"], ...] = "little", "big"
    fields = product(range(_FIELD_BYTES, _MAX_HEADER_BYTES + 1), orders)
    results = (_check_length_field(data, starts, _LengthField(*field)) for field in fields)
    return max(filter(None, results), key=itemgetter(0), default=(0, None))[1]


def _check_length_field(
    data: bytes, starts: list[int], field: _LengthField
) -> tuple[int, _LengthField] | None:
    """Return how many frames end where `field` says, and the field with its `excess`."""
    frames: list[tuple[int, int]] = []
    for start in starts:
        if (not frames or start >= frames[-1][1]) and (length := field.read_length(data, start)):
            frames.append((start, start + length))
    lengths = {end - start for start, end in frames}
    if len(frames) < max(_MIN_FRAMES, len(starts) // 4) or len(lengths) < _MIN_DISTINCT_LENGTHS:
        return None
    gaps = [(end, following - end) for (_, end), (following, _) in pairwise(frames)]
    ((usual_gap, _),) = Counter(gap for _, gap in gaps).most_common(1)
    # A frame ends in a byte other than zero, so padding shows its end too.
    match_count = sum(gap == usual_gap or (data[end - 1] > 0 == data[end]) for end, gap in gaps)
    if match_count < len(gaps) / 2:
        return None
    if usual_gap >= field.distance:
        return match_count, field
    # The length includes the header, which starts with bytes that all headers share.
    header_bytes = field.distance
    while header_bytes < min(frames[0][0], _MAX_HEADER_BYTES):
        if len({data[start - header_bytes - 1] for start, _ in frames}) > 1:
            break
        header_bytes += 1
    return match_count, field._replace(excess=header_bytes - usual_gap)
