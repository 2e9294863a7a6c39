"""Finds the H.264 or HEVC frames in an MP4 that has no index, from their NAL units' lengths.

Audio lies between the frames and has no such structure, so each frame after it is searched for.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sensiscan.formats.integrity import BLOCK_BYTES, BlockReader

_LENGTH_BYTES, _HEADER_BYTES, _MAX_UNIT_BYTES = 4, 7, 1 << 24
_PROBE_BYTES, _FIRST_SEARCH_BYTES, _MIN_SAMPLE_PROBE_BYTES = 64, 2048, 4
_ESCAPED_SEQUENCE, _ESCAPE = re.compile(rb"\0\0[\0-\x02]"), b"\0\0\3"
# A long frame may contain a few frame starts by chance.
_MIN_INNER_FRAMES, _BYTES_PER_CHANCE_FRAME = 2, 1 << 18
_QUIET_BYTES = bytes([*range(8), *range(256 - 8, 256)])


class NalSyntax(NamedTuple):
    """Each pattern matches a unit's length and header."""

    unit: re.Pattern[bytes]
    frame_start: re.Pattern[bytes]
    """A frame's first slice, an access unit delimiter, or the first parameter set."""
    slice: re.Pattern[bytes]
    """Its group matches in a frame's first slice."""
    keyframe: re.Pattern[bytes]
    parameter_set: re.Pattern[bytes]
    suffix: re.Pattern[bytes]
    """A unit that belongs to the frame before it."""


def _compile_syntax(*patterns: bytes) -> NalSyntax:
    return NalSyntax(*(re.compile(rb"\0(?:%s)" % pattern, re.DOTALL) for pattern in patterns))


H264 = _compile_syntax(
    rb"...[\x01\x21\x41\x61\x25\x45\x65\x06\x09-\x0c\x27\x47\x67\x28\x48\x68]",
    rb"[\0-\x3f]..[\x01\x21\x41\x61\x25\x45\x65][\x88\x98-\x9f\xa8-\xaf\xb8-\xbf\xe0-\xff]"
    rb"|\0\0\x02\x09[\x10\x30\x50\xf0]|\0\0.[\x27\x47\x67][\x42\x4d\x58\x64\x6e\x7a\xf4]",
    rb"...[\x01\x21\x41\x61\x25\x45\x65]([\x80-\xff])?",
    rb"...(?:[\x25\x45\x65]|[\x21\x41\x61][\x88\xb0-\xbf])",
    rb"...[\x27\x47\x67]",
    rb"...[\x0a-\x0c]",
)
_HEVC_SLICE = rb"[\0\x02\x04\x06\x08\x0a\x0c\x0e\x10\x12\x20\x22\x24\x26\x28\x2a][\x01-\x07]"
_HEVC_SECOND_VIEW = rb"[\0\x02\x26\x28\x2a][\x09-\x0f]"  # A slice of layer 1, in stereo video.
HEVC = _compile_syntax(
    rb"...(?:%s|[\x40\x42\x44\x46\x48\x4a\x4c\x4e\x50\x7c\x7e][\x01-\x07]|%s)"
    % (_HEVC_SLICE, _HEVC_SECOND_VIEW),
    rb"[\0-\x3f]..%s[\x80-\xff]|\0\0\x03\x46\x01|\0\0.\x40\x01\x0c" % _HEVC_SLICE,
    rb"...%s([\x80-\xff])?" % _HEVC_SLICE,
    rb"...[\x20\x22\x24\x26\x28\x2a]",
    rb"...\x42",
    rb"...(?:[\x48\x4a\x4c\x50\x7c\x7e]|%s)" % _HEVC_SECOND_VIEW,
)


class NalFrame(NamedTuple):
    start: int
    end: int
    is_keyframe: bool
    has_parameter_sets: bool


def find_frames(reader: BlockReader, syntax: NalSyntax, end: int) -> Iterator[NalFrame]:
    """Yield the frames before the offset `end`, in storage order."""
    frame, has_slice = NalFrame(0, 0, False, False), False
    for start, stop, header in _find_units(reader, syntax, end):
        slice_match = syntax.slice.match(header)
        is_continuation = not slice_match[1] if slice_match else syntax.suffix.match(header)
        if start != frame.end or (has_slice and not is_continuation):
            if has_slice:
                yield frame
            frame, has_slice = NalFrame(start, stop, False, False), False
        frame = NalFrame(
            frame.start,
            stop,
            frame.is_keyframe or bool(syntax.keyframe.match(header)),
            frame.has_parameter_sets or bool(syntax.parameter_set.match(header)),
        )
        has_slice |= bool(slice_match)
    if has_slice:
        yield frame


def _find_units(
    reader: BlockReader, syntax: NalSyntax, end: int
) -> Iterator[tuple[int, int, bytes]]:
    offset = _find_frame_start(reader, syntax, 0, end)
    while offset < end:
        stop = _measure_unit(reader, syntax, offset)
        header = reader.read_at(offset, _HEADER_BYTES)
        if stop and (
            _measure_unit(reader, syntax, stop) or _is_coded(reader, syntax, offset, stop)
        ):
            yield offset, stop, header
            offset = stop
        else:
            offset = _find_frame_start(reader, syntax, offset + 1, end)


def _measure_unit(reader: BlockReader, syntax: NalSyntax, offset: int) -> int | None:
    """Return the end of the unit at `offset`, if its first bytes are plausible."""
    data = reader.read_at(offset, _PROBE_BYTES)
    length = int.from_bytes(data[:_LENGTH_BYTES])
    data = data[: _LENGTH_BYTES + length]
    end, payload = offset + _LENGTH_BYTES + length, data[_LENGTH_BYTES:]
    if not syntax.unit.match(data) or length >= _MAX_UNIT_BYTES or end > reader.size:
        return None
    return None if _ESCAPED_SEQUENCE.search(payload) or _is_quiet_audio(payload[2:]) else end


def _is_quiet_audio(payload: bytes) -> bool:
    """In quiet 16-bit PCM every second byte is near zero, which often passes for a length."""
    if len(payload) < 2 * _MIN_SAMPLE_PROBE_BYTES or _ESCAPE in payload:
        return False
    is_quiet = any(not payload[parity::2].translate(None, _QUIET_BYTES) for parity in (0, 1))
    return is_quiet and len(set(payload)) > 2  # Filler data is all 0xff.


def _is_coded(reader: BlockReader, syntax: NalSyntax, start: int, end: int) -> bool:
    """Check a unit that no other follows: a chance match in audio would swallow real frames."""
    max_inner_count = _MIN_INNER_FRAMES + (end - start) // _BYTES_PER_CHANCE_FRAME
    inner_count = inner_end = 0
    for offset in range(start + _LENGTH_BYTES, end, BLOCK_BYTES):
        block = reader.read_at(offset, min(BLOCK_BYTES, end - offset))
        if _ESCAPED_SEQUENCE.search(block.rstrip(b"\0")):
            return False
        for match in syntax.frame_start.finditer(block):
            inner_start = offset + match.start()
            stop = inner_start + _LENGTH_BYTES + int.from_bytes(match[0][:_LENGTH_BYTES])
            if inner_start >= inner_end and stop <= end:
                inner_count, inner_end = inner_count + 1, stop
        if inner_count >= max_inner_count:
            return False
    return True


def _find_frame_start(reader: BlockReader, syntax: NalSyntax, offset: int, end: int) -> int:
    """Return `end` if there is none."""
    count = _FIRST_SEARCH_BYTES
    while offset < end and (block := reader.read_at(offset, count + _HEADER_BYTES)):
        if block.strip(b"\0") and (match := syntax.frame_start.search(block)):
            return min(end, offset + match.start())
        offset, count = offset + count, min(4 * count, BLOCK_BYTES)
    return end
