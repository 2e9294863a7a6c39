"""The two audio channels. Silence and gaps give no descriptors, so their scores are missing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta

from sensiscan.channels.base import ColumnGroup, DescriptorSettings, Features
from sensiscan.kernels import audio
from sensiscan.kernels.audio import FRAME_SAMPLES, SAMPLE_RATE
from sensiscan.kernels.native import FloatArray

if TYPE_CHECKING:
    from sensiscan.media.audio import AudioBlock

_CONTEXT_FRAMES = 2 * audio.DELTA_RADIUS
_BATCH_FRAMES = 100
_MAX_DRIFT_SECONDS = 0.05  # Audio this close to its timestamps counts as continuous.
_MAX_AMPLITUDE = 4.0  # Relative to full scale. Only corrupt audio decodes to more.


class _AudioSettings(DescriptorSettings, frozen=True, kw_only=True):
    source = "audio"

    silence: Annotated[float, Meta(ge=-120, le=0)] = -65.0  # The silence threshold in dBFS.


class MfccSettings(_AudioSettings, frozen=True, kw_only=True, tag="mfcc"):
    column_groups = (ColumnGroup(39, 24, 256),)

    def create_channel(self) -> _AudioChannel:
        return _AudioChannel(audio.compute_mfcc, self.silence)


class ProsodySettings(_AudioSettings, frozen=True, kw_only=True, tag="prosody"):
    column_groups = (ColumnGroup(3, 3, 256),)

    def create_channel(self) -> _AudioChannel:
        return _AudioChannel(audio.compute_prosody, self.silence)


class _AudioChannel:
    """Describes audio frames in batches, with enough context on both sides for the deltas."""

    def __init__(
        self, describe_frames: Callable[[FloatArray], FloatArray], silence_db: float
    ) -> None:
        self._describe_frames, self._min_power = describe_frames, 10 ** (silence_db / 10)
        self._buffers: list[FloatArray] = []
        self._start_time, self._sample_count, self._next_frame = 0.0, 0, 0

    def feed(self, block: AudioBlock) -> Iterator[Features]:
        end_time = self._start_time + self._sample_count / SAMPLE_RATE
        if block.time < end_time - _MAX_DRIFT_SECONDS:
            return
        if block.time > end_time + _MAX_DRIFT_SECONDS:
            yield from self.finish()
            self._start_time = block.time
        self._buffers.append(block.samples)
        self._sample_count += len(block.samples)
        if self._sample_count >= _BATCH_FRAMES * FRAME_SAMPLES:
            yield from self._emit_features(self._sample_count // FRAME_SAMPLES - _CONTEXT_FRAMES)

    def finish(self) -> Iterator[Features]:
        if (frame_count := self._sample_count // FRAME_SAMPLES) > self._next_frame:
            yield from self._emit_features(frame_count)
        self._buffers, self._sample_count, self._next_frame = [], 0, 0

    def _emit_features(self, end_frame: int) -> Iterator[Features]:
        samples = np.concatenate(self._buffers)
        frames = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
        frames = np.where((np.abs(frames) <= _MAX_AMPLITUDE).all(axis=1, keepdims=True), frames, 0)
        indices = np.arange(self._next_frame, end_frame)
        indices = indices[frames[indices].var(axis=1) > self._min_power]
        times = self._start_time + (indices + 0.5) * FRAME_SAMPLES / SAMPLE_RATE
        yield Features(times, self._describe_frames(frames)[indices])
        dropped_frames = max(0, end_frame - _CONTEXT_FRAMES)
        self._buffers = [samples[dropped_frames * FRAME_SAMPLES :]]
        self._start_time += dropped_frames * FRAME_SAMPLES / SAMPLE_RATE
        self._sample_count, self._next_frame = len(self._buffers[0]), end_frame - dropped_frames
