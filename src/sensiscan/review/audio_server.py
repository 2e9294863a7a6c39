"""The worker task that returns a range of a video's audio."""

from collections.abc import Generator

import numpy as np

from sensiscan.media.audio import SAMPLE_RATE, AudioBlock
from sensiscan.media.audio_playback import decode_audio
from sensiscan.review.frame_server import VideoSource, open_source
from sensiscan.workers.heartbeat import send_heartbeat


class _AudioCursor:
    """An open decoder that keeps its position, so that the following range continues there."""

    def __init__(self, source: VideoSource) -> None:
        self.source, self.time = source, 0.0
        self.blocks = _decode_blocks(source)
        self.block = next(self.blocks, None)


_cursors: list[_AudioCursor] = []


def read_audio(source: VideoSource, start: float, duration: float) -> bytes:
    """Return little-endian 32-bit float mono samples at `SAMPLE_RATE`; gaps are silent."""
    cursor = _cursors.pop() if _cursors else None
    if not cursor or cursor.source != source or cursor.time > start:
        cursor = _AudioCursor(source)
    samples = np.zeros(round(duration * SAMPLE_RATE), "<f4")
    while block := cursor.block:
        offset = round((block.time - start) * SAMPLE_RATE)
        block_end = offset + len(block.samples)
        if (first := max(offset, 0)) < (last := min(block_end, len(samples))):
            samples[first:last] = block.samples[first - offset : last - offset]
        if block_end > len(samples):
            break
        cursor.block = next(cursor.blocks, None)
    cursor.time = start + duration
    _cursors.append(cursor)
    return samples.tobytes()


def _decode_blocks(source: VideoSource) -> Generator[AudioBlock, None, None]:
    with open_source(source) as file:
        yield from decode_audio(file, send_heartbeat)
