"""Presents an animated WebP, which FFmpeg cannot decode, as a QuickTime file of raw frames."""

import io
import struct
from functools import partial

from sensiscan.formats.integrity import BlockReader
from sensiscan.formats.repair import mp4_writer
from sensiscan.formats.splice import Splice
from sensiscan.formats.video_containers import RIFF_CHUNK_HEADER, RIFF_LIST_HEADER_BYTES
from sensiscan.media.decoder import MAX_FRAME_PIXELS

MAX_ANIMATION_BYTES = 256 << 20

_CANVAS_SIZE = struct.Struct("<24x3s3s")  # In the VP8X chunk, each less one.
_FRAME_DURATION = slice(20, 23)  # In an ANMF chunk, in milliseconds.
# Browsers show a frame for 100 ms if it asks for 10 ms or less.
_MAX_IGNORED_MILLISECONDS, _DEFAULT_MILLISECONDS = 10, 100
_BYTES_PER_PIXEL = 3


class _FrameDecoder:
    """Decodes a frame when its bytes are first read. One that fails to decode has no bytes."""

    def __init__(self, data: bytes) -> None:
        from PIL import WebPImagePlugin

        self._image = WebPImagePlugin.WebPImageFile(io.BytesIO(data))
        self._index, self._pixels = -1, b""

    def read_frame(self, index: int, offset: int, count: int) -> bytes:
        if index != self._index:
            self._index, self._pixels = index, b""
            try:
                self._image.seek(index)
                self._pixels = self._image.convert("RGB").tobytes()
            except (OSError, EOFError, ValueError):
                return b""
        return self._pixels[offset : offset + count]


def convert_animation(reader: BlockReader) -> tuple[Splice, bool] | None:
    """Return the converted file and whether frames are missing, or None if none can be read."""
    _, declared_size = RIFF_CHUNK_HEADER.unpack(reader.read_padded(0, RIFF_CHUNK_HEADER.size))
    declared_end = RIFF_CHUNK_HEADER.size + declared_size
    data = reader.read_at(0, min(declared_end, MAX_ANIMATION_BYTES))
    durations, end = _read_frame_durations(data)
    sides = _CANVAS_SIZE.unpack_from(data.ljust(_CANVAS_SIZE.size, b"\0"))
    width, height = (int.from_bytes(side, "little") + 1 for side in sides)
    if not durations or width * height > MAX_FRAME_PIXELS or max(width, height) >= 1 << 16:
        return None
    # libwebp refuses a truncated file, so it is given one that ends after the last whole chunk.
    header = RIFF_CHUNK_HEADER.pack(b"RIFF", end - RIFF_CHUNK_HEADER.size)
    try:
        decoder = _FrameDecoder(header + data[len(header) : end])
    except (OSError, ValueError):
        return None
    frames, size, indexes = Splice(), width * height * _BYTES_PER_PIXEL, range(len(durations))
    for index in indexes:
        frames.add_range(partial(decoder.read_frame, index), 0, size)
    track = mp4_writer.TrackFormat(mp4_writer.build_sample_entry(b"raw ", width, height), 1000)
    offsets, sizes = range(0, frames.size, size), [size] * len(indexes)
    samples = mp4_writer.SampleTable(offsets, sizes, durations, indexes)
    return mp4_writer.build_file(track, samples, frames), end < declared_end


def _read_frame_durations(data: bytes) -> tuple[list[int], int]:
    """Also return the end of the last whole chunk."""
    durations, offset = [], RIFF_LIST_HEADER_BYTES
    while offset + RIFF_CHUNK_HEADER.size <= len(data):
        tag, size = RIFF_CHUNK_HEADER.unpack_from(data, offset)
        end = offset + RIFF_CHUNK_HEADER.size + size + size % 2
        if end > len(data) or not tag.rstrip().isalnum():
            break
        if tag == b"ANMF":
            field = data[offset : offset + _FRAME_DURATION.stop][_FRAME_DURATION]
            duration = int.from_bytes(field, "little")
            is_ignored = duration <= _MAX_IGNORED_MILLISECONDS
            durations.append(_DEFAULT_MILLISECONDS if is_ignored else duration)
        offset = end
    return durations, offset
