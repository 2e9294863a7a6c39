"""Decodes a short burst of each second, and the rest only around bursts that a gate escalates.

The unit is a group: consecutive windows from a key frame on that last about a second. Decisions
depend only on the current section, so chunked analysis makes the same ones.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean

from sensiscan.media.decoder import TrackDecoder
from sensiscan.media.frame import DecodedFrame, SkippedSpan
from sensiscan.media.frame_selection import BurstGate, DecodePlan, PacketWindow
from sensiscan.media.packet_inspector import PacketInfo
from sensiscan.types import SECTION_SECONDS

MIN_SAMPLED_FRAME_PIXELS = 400_000
"""Smaller video is decoded in full, which is cheap."""
BURST_SECONDS = 0.23
"""From a burst's first frame to its last: the four frames that one flow descriptor needs."""
MIN_BURST_FRAMES = 4
MAX_UNSEEN_SECONDS = 1.0
"""The longest that video is skipped. An event of 1.5 s contains all of a burst, or most of two."""

_MIN_GROUP_SECONDS, _MAX_GROUP_SECONDS = 0.95, 2.2
_MIN_SKIPPED_SECONDS = 0.25
_MAX_BURST_PIXELS = 300_000_000
"""The frames of two bursts are in memory at once."""
_MAX_PACKET_SIZE_RATIO = 2.0
"""If the packets after a burst are this much larger than the burst's, something starts to move."""


@dataclass(slots=True)
class _Group:
    keyframe: PacketInfo
    end_time: float = 0.0
    packets: list[PacketInfo] = field(default_factory=list)
    sample_times: list[float] = field(default_factory=list)

    @property
    def start_time(self) -> float:
        return self.keyframe.time

    @property
    def plan(self) -> DecodePlan:
        return DecodePlan(self.packets, self.sample_times, skips_rest=False)

    def find_burst_end(self, max_frames: int) -> float | None:
        """Return the time of the burst's last frame, or None if the group must be decoded whole."""
        start, end = self.start_time, self.end_time
        if not (self.keyframe.is_keyframe and self.keyframe.is_displayed):
            return None
        is_suspect = any(info.is_corrupt or info.must_decode for info in self.packets[1:])
        if is_suspect or self.keyframe.is_corrupt or end - start > _MAX_GROUP_SECONDS:
            return None
        earliest = max(start + BURST_SECONDS, end - MAX_UNSEEN_SECONDS, *self.sample_times)
        times = sorted(info.time for info in self.packets if info.is_motion and info.time >= start)
        count = sum(time < earliest for time in times) + 1
        if not MIN_BURST_FRAMES <= count < min(len(times), max_frames):
            return None
        return times[count - 1] if end - times[count - 1] >= _MIN_SKIPPED_SECONDS else None

    def has_size_increase(self, burst_end: float) -> bool:
        """Compare reference frames only, because their number in a burst varies."""
        predicted = [p for p in self.packets if not (p.is_keyframe or p.is_disposable)]
        burst = [info.packet.size for info in predicted if info.time <= burst_end]
        rest = [info.packet.size for info in predicted if info.time > burst_end]
        return bool(burst and rest) and fmean(rest) > _MAX_PACKET_SIZE_RATIO * fmean(burst)


@dataclass(frozen=True, slots=True)
class _HeldGroup:
    """A group whose burst passed the gate. The next burst decides whether its rest is skipped."""

    group: _Group
    frames: list[DecodedFrame]
    span: SkippedSpan


class BurstSampler:
    def __init__(self, decoder: TrackDecoder, gate: BurstGate, frame_pixels: int) -> None:
        self._max_burst_frames = _MAX_BURST_PIXELS // max(1, frame_pixels)
        self._decoder, self._gate = decoder, gate
        self._group: _Group | None = None
        self._held: _HeldGroup | None = None
        self._previous_frame: DecodedFrame | None = None
        self._follows_skip = False
        """Whether video was skipped since the last motion frame that was yielded."""

    def add_window(self, window: PacketWindow, plan: DecodePlan) -> Iterator[DecodedFrame]:
        """`plan` is the window's plan for a pass without sampling."""
        group = self._group = self._group or _Group(window.packets[0])
        group.packets += plan.packets
        group.sample_times += plan.sample_times
        group.end_time = window.end_time
        if window.is_continued:
            yield from self.flush()
        elif group.end_time - group.start_time >= _MIN_GROUP_SECONDS:
            self._group = None
            yield from self._process_group(group)

    def flush(self) -> Iterator[DecodedFrame]:
        """Decode everything that is undecided. Call this before the section or the stream ends."""
        group, self._group, self._previous_frame = self._group, None, None
        yield from self._decode_whole(group)

    def _process_group(self, group: _Group) -> Iterator[DecodedFrame]:
        decoder, burst_end = self._decoder, group.find_burst_end(self._max_burst_frames)
        if burst_end is None or decoder.losses.first_time is not None:
            yield from self._decode_whole(group)
            return
        queue = decoder.start_plan(group.plan)
        frames = list(decoder.decode_until(queue, burst_end))
        # These belong to the previous group, which was decoded to its end.
        yield from self._mark_gap([frame for frame in frames if frame.time < group.start_time])
        frames = [frame for frame in frames if frame.time >= group.start_time]
        scores = self._score_burst(frames, group.start_time, burst_end)
        # No later burst of this section could escalate its last group.
        is_last = group.end_time // SECTION_SECONDS > group.start_time // SECTION_SECONDS
        if self._held and scores is None:
            list(decoder.drain())
            yield from self._decode_whole(group)
            return
        yield from self._skip_held_group()
        if scores is None or is_last or group.has_size_increase(burst_end):
            yield from self._mark_gap(frames)
            yield from self._mark_gap(decoder.decode_until(queue, math.inf))
        else:
            frames += [frame for frame in decoder.drain() if frame.time <= burst_end]
            span = SkippedSpan(group.start_time, burst_end, group.end_time, scores)
            self._held = _HeldGroup(group, frames, span)

    def _score_burst(
        self, frames: list[DecodedFrame], start: float, end: float
    ) -> tuple[float, ...] | None:
        burst = self._decoder.select_burst(frames, start, end)
        previous, self._previous_frame = self._previous_frame, burst[-1] if burst else None
        if len(burst) < MIN_BURST_FRAMES or self._decoder.losses.first_time is not None:
            return None
        return self._gate(burst, previous)

    def _skip_held_group(self) -> Iterator[DecodedFrame]:
        """A burst is analysed only if it continues motion frames that were."""
        held, self._held = self._held, None
        if held:
            held.frames[0].skipped_span = held.span
            for frame in held.frames:
                frame.is_motion &= not self._follows_skip
            self._follows_skip = True
            yield from held.frames

    def _decode_whole(self, group: _Group | None) -> Iterator[DecodedFrame]:
        """Decode the held group again, this time to its end, and then `group`."""
        held, self._held = self._held, None
        if held:
            self._decoder.rewind(held.group.start_time)
            yield from self._mark_gap(self._decoder.execute_plan(held.group.plan))
        if group:
            yield from self._mark_gap(self._decoder.execute_plan(group.plan))

    def _mark_gap(self, frames: Iterable[DecodedFrame]) -> Iterator[DecodedFrame]:
        for frame in frames:
            if frame.is_motion and self._follows_skip:
                frame.follows_gap, self._follows_skip = True, False
            yield frame
