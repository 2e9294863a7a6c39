"""Disables the loop filter in VP9 frame headers, because FFmpeg has no option to skip it.

The field names and widths are those of the VP9 specification, section 6.2 and annex B.
"""

from collections.abc import Iterator
from contextlib import suppress

_MAX_HEADER_BYTES = 96
_FRAME_MARKER, _SUPERFRAME_MARKER, _SYNC_CODE, _RGB_COLOUR_SPACE = 0b10, 0b110, 0x498342, 7
_SIZE_BITS, _FILTER_LEVEL_BITS = 32, 6
_REFERENCE_COUNT, _BITS_PER_REFERENCE = 3, 4


class _UnsupportedHeaderError(Exception):
    """The header is corrupt, or uses a rare feature."""


class _BitReader:
    def __init__(self, data: bytes) -> None:
        self.value, self.bits_left = int.from_bytes(data), 8 * len(data)

    def read_bits(self, count: int = 1) -> int:
        self.bits_left -= count
        if self.bits_left < 0:
            raise _UnsupportedHeaderError
        return self.value >> self.bits_left & (1 << count) - 1

    def expect_bits(self, expected: int, count: int = 1) -> None:
        if self.read_bits(count) != expected:
            raise _UnsupportedHeaderError


def disable_loop_filter(packet: memoryview) -> None:
    """Set loop_filter_level to 0 in place, in every frame whose header can be parsed."""
    for frame in _split_superframe(packet):
        header = frame[:_MAX_HEADER_BYTES]
        reader = _BitReader(bytes(header))
        with suppress(_UnsupportedHeaderError):
            _skip_to_filter_level(reader)
            level = reader.read_bits(_FILTER_LEVEL_BITS)
            header[:] = (reader.value ^ level << reader.bits_left).to_bytes(len(header))


def _split_superframe(packet: memoryview) -> Iterator[memoryview]:
    # The index ends the packet, and starts and ends with one byte that has these three fields.
    last_byte = int.from_bytes(packet[-1:])
    marker, size_bytes, frame_count = last_byte >> 5, (last_byte >> 3 & 3) + 1, (last_byte & 7) + 1
    index_offset = len(packet) - 2 - frame_count * size_bytes
    if marker != _SUPERFRAME_MARKER or index_offset < 0 or packet[index_offset] != last_byte:
        yield packet
        return
    end = 0
    for offset in range(index_offset + 1, len(packet) - 1, size_bytes):
        start, end = end, end + int.from_bytes(packet[offset : offset + size_bytes], "little")
        yield packet[start : min(end, index_offset)]


def _skip_to_filter_level(reader: _BitReader) -> None:
    read_bits = reader.read_bits
    reader.expect_bits(_FRAME_MARKER, 2)
    reader.expect_bits(0)  # profile_low_bit: profiles 1 and 3 are not 4:2:0
    profile_high_bit = read_bits()
    reader.expect_bits(0)  # show_existing_frame
    is_inter_frame, show_frame, error_resilient_mode = read_bits(), read_bits(), read_bits()
    if is_inter_frame:
        if not show_frame:
            reader.expect_bits(0)  # intra_only
        read_bits(0 if error_resilient_mode else 2)  # reset_frame_context
        read_bits(8)  # refresh_frame_flags
        read_bits(_REFERENCE_COUNT * _BITS_PER_REFERENCE)  # ref_frame_idx, ref_frame_sign_bias
        if not any(read_bits() for _ in range(_REFERENCE_COUNT)):  # found_ref
            read_bits(_SIZE_BITS)  # frame_size
        read_bits(_SIZE_BITS if read_bits() else 0)  # render_size
        read_bits()  # allow_high_precision_mv
        read_bits(0 if read_bits() else 2)  # is_filter_switchable, raw_interpolation_filter
    else:
        reader.expect_bits(_SYNC_CODE, 24)
        read_bits(profile_high_bit)  # ten_or_twelve_bit
        if read_bits(3) == _RGB_COLOUR_SPACE:
            raise _UnsupportedHeaderError
        read_bits(1 + _SIZE_BITS)  # color_range, frame_size
        read_bits(_SIZE_BITS if read_bits() else 0)  # render_size
    read_bits(0 if error_resilient_mode else 2)  # refresh_frame_context, frame_parallel_decoding
    read_bits(2)  # frame_context_idx
