"""Finds the bytes that a WAV, AIFF, MP3, AAC or FLAC file consumes."""

import re
import struct
import sys

from sensiscan.formats.carving.items import ByteRange, CarvedItem, CarvedKind, create_item
from sensiscan.formats.carving.riff import parse_riff_file
from sensiscan.formats.carving.source import CarvingSource

AUDIO_SIGNATURE = re.compile(rb"ID3|fLaC|RIFF....WAVE|FORM....AIF|\xff[\xe2-\xfd]", re.DOTALL)

_ID3_HEADER_BYTES, _ID3_SIZE_OFFSET, _ID3_BITS_PER_BYTE = 10, 6, 7
_FLAC_LAST_BLOCK_FLAG, _FLAC_BLOCK_HEADER_BYTES = 0x80, 4
# Smallest and largest block size, largest frame size, and a word that ends in the sample count.
_FLAC_STREAM_INFO, _FLAC_SAMPLE_COUNT_MASK = struct.Struct(">8xHH3x3sQ"), (1 << 36) - 1
_FLAC_SYNC, _FORM_HEADER_BYTES = b"\xff\xf8", 8
_FRAME_HEADER_BYTES, _ADTS_HEADER_BYTES = 6, 7
_MPEG1, _LAYER_2, _LAYER_3, _ADTS_LAYER = 3, 2, 1, 0
_SAMPLE_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
# By whether it is MPEG-1 and by layer, in kbit/s. Layer I is left out.
_LOW_BIT_RATES = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_BIT_RATES = {
    (True, _LAYER_2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, _LAYER_3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, _LAYER_2): _LOW_BIT_RATES,
    (False, _LAYER_3): _LOW_BIT_RATES,
}
_MAX_RESYNC_BYTES, _MIN_FRAME_COUNT = 4096, 3


def _get_frame_length(header: bytes) -> int:
    """Return the length of an MPEG audio or ADTS frame, or 0 if `header` is invalid."""
    if header[0] != 0xFF or header[1] >> 5 != 0b111:
        return 0
    version, layer = header[1] >> 3 & 3, header[1] >> 1 & 3
    if layer == _ADTS_LAYER:
        length = int.from_bytes(header[3:6]) >> 5 & 0x1FFF
        return length if length >= _ADTS_HEADER_BYTES else 0
    bit_rates = _BIT_RATES.get((version == _MPEG1, layer), ())
    sample_rates = _SAMPLE_RATES.get(version, ())
    bit_rate_index, sample_rate_index = (header[2] >> 4) - 1, header[2] >> 2 & 3
    if not 0 <= bit_rate_index < len(bit_rates) or sample_rate_index >= len(sample_rates):
        return 0
    sample_count = 576 if layer == _LAYER_3 and version != _MPEG1 else 1152
    frame_bits = sample_count * bit_rates[bit_rate_index] * 1000 // sample_rates[sample_rate_index]
    return frame_bits // 8 + (header[2] >> 1 & 1)


def _follow_frames(source: CarvingSource, start: int) -> int:
    """Return the end of the audio frames from `start` on, across short stretches of damage."""
    end = offset = run_start = start
    frame_count = 0
    while offset < min(source.size, end + _MAX_RESYNC_BYTES) or frame_count:
        if length := _get_frame_length(source.read_padded(offset, _FRAME_HEADER_BYTES)):
            offset, frame_count = offset + length, frame_count + 1
            end = offset if frame_count >= _MIN_FRAME_COUNT else end
        else:
            offset = run_start = max(run_start + 1, end)
            frame_count = 0
    return min(end, source.size)


def _find_flac_end(source: CarvingSource, start: int, first_frame: int) -> int:
    """A frame does not state its length, so return an upper bound from the last frame's header."""
    min_block_size, block_size, max_frame_field, sample_field = _FLAC_STREAM_INFO.unpack(
        source.read_padded(start, _FLAC_STREAM_INFO.size)
    )
    max_frame_bytes = int.from_bytes(max_frame_field)
    sample_count = sample_field & _FLAC_SAMPLE_COUNT_MASK
    if not (block_size and block_size == min_block_size and max_frame_bytes and sample_count):
        return source.size
    if (last_number := (sample_count - 1) // block_size) > sys.maxunicode:
        return source.size
    # The number is coded as in UTF-8. Every frame has the first one's sample rate code.
    rate_code = source.read_integer(first_frame + len(_FLAC_SYNC), 1) & 0x0F
    pattern = b"%b[%b].%b" % (
        _FLAC_SYNC,
        re.escape(bytes(range(rate_code, 256, 16))),
        re.escape(chr(last_number).encode("utf-8", "surrogatepass")),
    )
    # The last match: the samples of an earlier frame can contain the pattern.
    end, offset = source.size, first_frame
    while found := source.find_pattern(re.compile(pattern, re.DOTALL), offset, source.size):
        end, offset = min(source.size, found + max_frame_bytes), found + 1
    return end


def parse_audio(source: CarvingSource, start: int) -> CarvedItem | None:
    """Tags and cover art are opaque."""
    header = source.read_padded(start, _ID3_HEADER_BYTES)
    if header.startswith(b"RIFF"):
        return parse_riff_file(source, start, "wav", CarvedKind.AUDIO, [b"data"])
    if header.startswith(b"FORM"):
        end = min(source.size, start + _FORM_HEADER_BYTES + int.from_bytes(header[4:8]))
        return create_item(start, end, "aiff", CarvedKind.AUDIO, verified_end=start)
    offset = start
    if header.startswith(b"ID3"):
        size_bytes = enumerate(reversed(header[_ID3_SIZE_OFFSET:]))
        offset += len(header) + sum(byte << _ID3_BITS_PER_BYTE * i for i, byte in size_bytes)
    if source.read_at(offset, 4) == b"fLaC":
        stream_start, offset, flags = offset, offset + 4, 0
        while offset < source.size and not flags & _FLAC_LAST_BLOCK_FLAG:
            flags = source.read_integer(offset, 1)
            offset += _FLAC_BLOCK_HEADER_BYTES + source.read_integer(offset + 1, 3)
        format_name, end, verified_end = (
            "flac",
            _find_flac_end(source, stream_start, offset),
            offset,
        )
    else:
        format_name, end = "mp3", _follow_frames(source, offset)
        verified_end = end
    if end <= offset:
        return None
    tags: list[ByteRange] = []
    source.add_opaque_range(tags, start, offset)
    return create_item(
        start, end, format_name, CarvedKind.AUDIO, verified_end=verified_end, opaque_ranges=tags
    )
