"""Follows length-prefixed H.264 and HEVC NAL units, as an MP4 stores them, without an index."""

import re

from sensiscan.formats.carving.items import CarvedItem, create_remnant
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.formats.carving.streams import H264_SYNTAX, HEVC_SYNTAX

# A length under 1 MiB, a slice's NAL header, and the usual first byte of a frame's first slice.
H264_SLICE = (
    rb"\0[\0-\x0f]..[\x01\x21\x41\x61\x25\x45\x65][\x88\x9a\x9b\x9e\x9f\xa8\xb8\xe0-\xe7].."
)
HEVC_SLICE = rb"\0[\0-\x0f]..[\0\x02\x26\x28\x2a]\x01[\xa0-\xaf\xc0-\xe7]."

_FIRST_SLICE = re.compile(H264_SLICE + b"|" + HEVC_SLICE, re.DOTALL)
_LENGTH_BYTES, _PROBE_BYTES, _MAX_UNIT_BYTES = 4, 256, 1 << 24
_START_CODE_EMULATION = re.compile(rb"\0\0[\0-\x02]")
_RAW_START_CODE = b"\0\0\0\1"
_MIN_UNITS, _MIN_RUN_BYTES, _MIN_VOTING_BYTES, _MIN_DISTINCT_FRACTION = 8, 2048, 128, 0.45
# Audio lies between the frames. Until a run is established, only a short gap is believed.
_MAX_INITIAL_GAP_BYTES, _MAX_GAP_BYTES, _MAX_FALSE_STARTS = 1 << 12, 1 << 19, 64


def has_start_code_emulation(payload: bytes) -> bool:
    """Return whether `payload` has a byte sequence that a NAL unit must escape."""
    return bool(_START_CODE_EMULATION.search(payload))


def _read_unit(source: CarvingSource, offset: int) -> tuple[int, bytes] | None:
    """Return the end and the first bytes of the NAL unit whose length is at `offset`."""
    data = source.read_at(offset, _PROBE_BYTES)
    length = int.from_bytes(data[:_LENGTH_BYTES])
    payload = data[_LENGTH_BYTES : _LENGTH_BYTES + length]
    is_valid = H264_SYNTAX.unit.match(payload) or HEVC_SYNTAX.unit.match(payload)
    # A length of 1 is the start code of a raw stream.
    if not is_valid or not 1 < length < _MAX_UNIT_BYTES or has_start_code_emulation(payload):
        return None
    return min(source.size, offset + _LENGTH_BYTES + length), payload


def find_run_end(source: CarvingSource, start: int, limit: int) -> tuple[int, int] | None:
    """Return the offset of a run's last unit and its end, or None if no run starts near `start`."""
    offset = end = last_unit = start
    unit_count, false_start_count, usual_bytes = 0, 0, _MAX_INITIAL_GAP_BYTES
    entropy_votes, is_established = 0, False
    while offset < limit and false_start_count <= _MAX_FALSE_STARTS:
        unit = _read_unit(source, offset)
        # Audio can pass as a unit. So after a long gap, or if it is unusually long, a unit counts
        # only if another one follows it closely.
        is_doubtful = unit and (
            offset > end + _MAX_INITIAL_GAP_BYTES or unit[0] - offset > usual_bytes
        )
        if unit and is_doubtful and not _has_successor(source, unit[0]):
            unit = None
        if unit:
            usual_bytes = max(usual_bytes, 2 * (unit[0] - offset))
            last_unit, offset, end = offset, unit[0], unit[0]
            unit_count, false_start_count = unit_count + 1, 0
            if not is_established:
                entropy_votes += _vote_on_entropy(unit[1])
                is_established = unit_count >= _MIN_UNITS and entropy_votes > 0
            continue
        false_start_count += 1 if is_established else _MAX_FALSE_STARTS // 4
        max_gap = _MAX_GAP_BYTES if is_established else _MAX_INITIAL_GAP_BYTES
        found = source.find_pattern(_FIRST_SLICE, offset + 1, min(limit, end + max_gap))
        if found is None or source.find_next_file(offset, found) is not None:
            break
        if source.read_at(found, _LENGTH_BYTES) == _RAW_START_CODE:
            break
        offset = found
    is_run = is_established and last_unit - start >= _MIN_RUN_BYTES
    return (last_unit, min(end, limit)) if is_run else None


def _vote_on_entropy(payload: bytes) -> int:
    """Return 1 for coded data, -1 for a table of a program, and 0 if `payload` is too short."""
    if len(payload) < _MIN_VOTING_BYTES:
        return 0
    return 1 if len(set(payload)) >= _MIN_DISTINCT_FRACTION * len(payload) else -1


def _has_successor(source: CarvingSource, offset: int) -> bool:
    end = offset + _MAX_INITIAL_GAP_BYTES
    return bool(_read_unit(source, offset) or source.find_pattern(_FIRST_SLICE, offset, end))


def find_first_run(source: CarvingSource, start: int, limit: int) -> tuple[int, int] | None:
    """Like `find_run_end`, but skip the audio or padding at the start of an mdat box."""
    offset: int | None = start
    for _ in range(_MAX_FALSE_STARTS):
        if offset is None or (run := find_run_end(source, offset, limit)):
            return None if offset is None else run
        offset = source.find_pattern(_FIRST_SLICE, offset + 1, min(limit, start + _MAX_GAP_BYTES))
    return None


def parse_nal_run(source: CarvingSource, start: int) -> CarvedItem | None:
    first_unit = _read_unit(source, start)
    if not first_unit or not (run := find_run_end(source, start, source.size)):
        return None
    if not _read_unit(source, first_unit[0]):  # A chance header may lead into a real run.
        start = first_unit[0]
    # Other files may lie in the gaps, so none of it counts as verified.
    return create_remnant(start, run[1], "mp4", verified_end=start)
