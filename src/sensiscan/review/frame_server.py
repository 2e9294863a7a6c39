"""Worker tasks that encode a range of video frames, each as a blurred and a clear JPEG."""

import json
import struct
from collections.abc import Generator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sensiscan.errors import SensiscanError
from sensiscan.exports.jpeg import encode_blurred_jpeg, encode_clear_jpeg
from sensiscan.exports.originals import OriginalFile, open_original_video
from sensiscan.media.picture import decode_picture
from sensiscan.media.seek import decode_frames_from
from sensiscan.media.video_reader import DecodedFrame, DecodeRequirements, VideoReader
from sensiscan.workers.heartbeat import send_heartbeat

VideoSource = OriginalFile | Path

# Along the longer side. The blur downscales to a few greyscale pixels, then upscales smoothly.
_MAX_CLEAR_PIXELS, BLUR_SOURCE_PIXELS, _BLUR_OUTPUT_PIXELS = 960, 20, 160
_MAX_CLEAR_PICTURE_PIXELS = 2048
_MAX_CURSOR_COUNT = 4
_MAX_RESPONSE_BYTES = 256 << 20
# Decoding forward this far is cheaper than seeking back to a key frame.
_MAX_FORWARD_DECODE_SECONDS = 3.0
_TIME_RESOLUTION_SECONDS = 0.001
# The last frame lasts as long as its predecessor, if that was decoded.
_DEFAULT_LAST_FRAME_SECONDS, _MAX_LAST_FRAME_SECONDS = 0.04, 1.0


class FrameRange(NamedTuple):
    source: VideoSource
    track: int
    start: float
    end: float
    stride: int
    """Only every `stride`-th frame is encoded, for fast playback."""


class _DecoderCursor:
    """An open decoder that keeps its position, so that the following range needs no seek."""

    def __init__(self, frame_range: FrameRange) -> None:
        self._key = frame_range.source, frame_range.track
        self.frames = _decode_frames(frame_range)
        if (first_frame := next(self.frames, None)) is None:
            raise SensiscanError("no frame can be decoded")
        self.frame, self.time = first_frame, min(round(first_frame.time, 3), frame_range.start)
        self._read_next_frame(_DEFAULT_LAST_FRAME_SECONDS)

    def can_reach(self, frame_range: FrameRange) -> bool:
        is_near = self.time <= frame_range.start <= self.end_time + _MAX_FORWARD_DECODE_SECONDS
        return is_near and self._key == (frame_range.source, frame_range.track)

    def advance_frame(self) -> None:
        assert self.next_frame
        duration = min(self.end_time - self.time, _MAX_LAST_FRAME_SECONDS)
        self.frame, self.time = self.next_frame, self.end_time
        self._read_next_frame(duration)

    def _read_next_frame(self, fallback_duration: float) -> None:
        self.next_frame = next(self.frames, None)
        end_time = self.next_frame.time if self.next_frame else self.frame.time + fallback_duration
        # Frames with equal timestamps still get distinct, non-empty intervals.
        self.end_time = round(max(end_time, self.time + _TIME_RESOLUTION_SECONDS), 3)


# Least recently used first. They are looked up by position, not by key.
_cursors: list[_DecoderCursor] = []


def encode_frames(frame_range: FrameRange) -> bytes:
    """Return a message with JPEGs.

    The header's `frames` has `[time, end time, blurred JPEG length, clear JPEG length]` for each
    frame displayed during the range. Its `endTime` is the end of the video, if that was reached.
    """
    cursor = _acquire_cursor(frame_range)
    while cursor.next_frame and cursor.end_time <= frame_range.start:
        cursor.advance_frame()
    entries: list[list[float]] = []
    jpeg_data = bytearray()
    frame_index = 0
    while True:
        if frame_index % frame_range.stride == 0:
            blurred = encode_blurred_jpeg(cursor.frame, _BLUR_OUTPUT_PIXELS, BLUR_SOURCE_PIXELS)
            clear = encode_clear_jpeg(cursor.frame, min(_MAX_CLEAR_PIXELS, max(cursor.frame.size)))
            entries.append([cursor.time, 0, len(blurred), len(clear)])
            jpeg_data += blurred + clear
            if len(jpeg_data) > _MAX_RESPONSE_BYTES:
                raise SensiscanError("its frame rate is too high to display")
        entries[-1][1] = cursor.end_time
        if not cursor.next_frame or cursor.end_time >= frame_range.end:
            break
        cursor.advance_frame()
        frame_index += 1
    _cursors.append(cursor)
    if len(_cursors) > _MAX_CURSOR_COUNT:
        _cursors.pop(0).frames.close()
    end_time = None if cursor.next_frame else cursor.end_time
    return pack_message({"frames": entries, "endTime": end_time}, jpeg_data)


def encode_picture(source: VideoSource, page: int) -> bytes:
    """Return a page of a picture as `encode_frames` would return a video of one frame."""
    frame = read_picture(source, page, _MAX_CLEAR_PICTURE_PIXELS // 2)
    blurred = encode_blurred_jpeg(frame, _BLUR_OUTPUT_PIXELS, BLUR_SOURCE_PIXELS)
    clear = encode_clear_jpeg(frame, min(_MAX_CLEAR_PICTURE_PIXELS, max(frame.size)))
    entry = [0, _DEFAULT_LAST_FRAME_SECONDS, len(blurred), len(clear)]
    return pack_message({"frames": [entry], "endTime": entry[1]}, blurred + clear)


def read_picture(source: VideoSource, page: int, min_side: int) -> DecodedFrame:
    path = source if isinstance(source, Path) else source.locators[0].host
    with open_source(source) as file:
        if frame := decode_picture(file, page, min_side, str(path)):
            return frame
    raise SensiscanError("the picture cannot be decoded")


def pack_message(header: Mapping[str, object], body: bytes | bytearray = b"") -> bytes:
    """Return the lengths of both parts (32 bits, little-endian), the JSON header and the body."""
    header_json = json.dumps(header).encode()
    return b"".join([struct.pack("<II", len(header_json), len(body)), header_json, body])


def read_declared_duration(source: VideoSource) -> float | None:
    with open_source(source) as file, VideoReader(file, "", DecodeRequirements()) as video:
        return video.duration


def warm_up_worker() -> None:
    """Do nothing: unpickling this task makes a new worker import the decoder."""


def _acquire_cursor(frame_range: FrameRange) -> _DecoderCursor:
    """Remove and return the closest cached cursor, or open a new one."""
    reachable = [cursor for cursor in _cursors if cursor.can_reach(frame_range)]
    if not reachable:
        return _DecoderCursor(frame_range)
    return _cursors.pop(_cursors.index(max(reachable, key=lambda cursor: cursor.time)))


def open_source(source: VideoSource) -> AbstractContextManager[BinaryIO]:
    return (
        source.open("rb")
        if isinstance(source, Path)
        else open_original_video(source, send_heartbeat)
    )


def _decode_frames(frame_range: FrameRange) -> Generator[DecodedFrame, None, None]:
    # Start slightly early, so that rounding cannot select the following frame.
    start = max(0.0, frame_range.start - 2 * _TIME_RESOLUTION_SECONDS)
    with open_source(frame_range.source) as file:
        yield from decode_frames_from(file, start, frame_range.track, send_heartbeat)
