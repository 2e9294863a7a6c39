"""Decodes an audio track to mono samples at a fixed rate."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from av import AudioFrame, AudioResampler, FFmpegError, Packet
from av.audio.stream import AudioStream
from numpy.typing import NDArray

from sensiscan.media.timestamps import StreamClock

SAMPLE_RATE = 16_000

_BLOCK_SECONDS = 1.0
_MAX_DRIFT_SECONDS = 0.1


@dataclass(frozen=True, slots=True, eq=False)
class AudioBlock:
    time: float
    """The time of the first sample, on the same time axis as the video frames."""
    samples: NDArray[np.float32]
    """Mono, at `SAMPLE_RATE`, within -1..1."""


class AudioTrack:
    """Yields blocks of about `_BLOCK_SECONDS`. Corrupt packets leave a gap between two blocks."""

    def __init__(self, stream: AudioStream, clock: StreamClock) -> None:
        self._open_stream(stream)
        self._clock = clock
        self._resampler: AudioResampler | None = None
        self._input_format: tuple[str, str, int] | None = None
        self._buffer: list[NDArray[np.float32]] = []
        self._start_time = self._end_time = 0.0

    def _open_stream(self, stream: AudioStream) -> None:
        self._stream, self._context = stream, stream.codec_context
        self._context.thread_count = 1
        self._time_base = float(stream.time_base or 0)

    def add_packet(self, packet: "Packet[AudioStream]") -> Iterator[AudioBlock]:
        if packet.stream is not self._stream:
            self._open_stream(packet.stream)
        with suppress(FFmpegError, ValueError):
            for frame in self._context.decode(packet):
                if frame.sample_rate > 0:
                    yield from self._add_frame(frame)

    def flush(self) -> Iterator[AudioBlock]:
        self._resample_frame(None)
        self._resampler = None
        yield from self._emit_block()

    def _add_frame(self, frame: AudioFrame) -> Iterator[AudioBlock]:
        duration = frame.samples / frame.sample_rate
        pts = None if frame.pts is None else frame.pts * self._time_base
        time = self._clock.assign_time(pts, None, duration)
        input_format = frame.format.name, frame.layout.name, frame.sample_rate
        follows_gap = time - self._end_time > _MAX_DRIFT_SECONDS
        if self._resampler is None or input_format != self._input_format or follows_gap:
            yield from self.flush()
            self._resampler = AudioResampler("flt", "mono", SAMPLE_RATE)
            self._input_format = input_format
            self._start_time = self._end_time = (
                max(time, self._end_time) if self._end_time else time
            )
        frame.pts = None
        self._resample_frame(frame)
        self._end_time += duration
        if self._end_time - self._start_time >= _BLOCK_SECONDS:
            yield from self._emit_block()

    def _resample_frame(self, frame: AudioFrame | None) -> None:
        if self._resampler is None:
            return
        try:
            for mono in self._resampler.resample(frame):
                self._buffer.append(np.asarray(mono.to_ndarray()[0], np.float32))
        except FFmpegError:
            self._resampler = None

    def _emit_block(self) -> Iterator[AudioBlock]:
        if not self._buffer:
            return
        samples, start = np.concatenate(self._buffer), self._start_time
        self._buffer = []
        self._start_time += len(samples) / SAMPLE_RATE
        samples = samples[max(0, round(-start * SAMPLE_RATE)) :]
        if len(samples):
            yield AudioBlock(max(0.0, start), np.clip(np.nan_to_num(samples), -1, 1))
