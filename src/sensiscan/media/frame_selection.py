"""Selects the frames to analyse, and the fewest packets that must be decoded to produce them.

Selection sees one window at a time: a group of pictures (GOP), which is the packets from one key
frame to the next, or part of a long GOP. Sampled frames and motion frames are selected
independently, so a model gets the same frames whichever other models run with it.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from sensiscan.media.frame import DecodedFrame
from sensiscan.media.packet_inspector import PacketInfo
from sensiscan.media.timestamps import TIME_TOLERANCE_SECONDS
from sensiscan.types import SECTION_SECONDS

MIN_KEYFRAME_SAMPLE_GAP_SECONDS = 0.95
"""A key frame closer than this to the previous sampled frame is not sampled."""
MAX_SAMPLE_GAP_SECONDS = 1.5
STATIC_FRAME_SECONDS = 0.75
"""A frame that stays on screen this long is always sampled."""
MAX_MOTION_GAP_SECONDS = 1 / 12
MIN_TRIAGE_DURATION_SECONDS = 20.0
"""The triage pass analyses shorter videos in full."""
MIN_TRIAGE_SAMPLE_GAP_SECONDS = 2.9
TRIAGE_BURST_SECONDS = 1.5
"""Without a gate, the triage pass selects this much motion at a time."""

_FIRST_SECTION_FINGERPRINT_RATE, _FINGERPRINT_RATE = 8, 4
"""Frames per second, at most. A short clip needs more, to be aligned with its copies."""

# How far a sampled frame may move in time, to be one that is decoded in any case.
_MAX_SAMPLE_SHIFT_SECONDS = 0.25
# Slightly below the maximum, so that moving to a cheaper frame does not add a sampled frame.
_TARGET_SAMPLE_GAP_SECONDS = MAX_SAMPLE_GAP_SECONDS - 0.05
_get_time = attrgetter("time")

BurstGate = Callable[[Sequence[DecodedFrame], DecodedFrame | None], tuple[float, ...] | None]
"""Maps a burst, and the previous burst's last frame, to each model's score. None escalates."""


@dataclass(frozen=True, slots=True)
class DecodeRequirements:
    """The inputs that the models need, and how the pass decodes them."""

    motion: bool = False
    sampled_frames: bool = False
    audio: bool = False
    triage: bool = False
    exact: bool = False
    """Decode without approximation, and in a full pass every frame."""
    fingerprint: bool = False
    """Also yield some of the frames that must be decoded to reach the selected frames."""
    gate: BurstGate | None = None
    """Allows motion to be sampled in bursts, where that saves decoding."""


@dataclass(frozen=True, slots=True)
class PacketWindow:
    packets: list[PacketInfo]
    end_time: float
    """When the next window starts, or the track ends."""
    is_continued: bool = False
    """The next window references frames of this one."""
    needs_last_frame: bool = False
    """The track ends here, and its last frame must be decoded."""

    def sort_by_display_time(self) -> list[PacketInfo]:
        return sorted((info for info in self.packets if info.is_displayed), key=_get_time)


@dataclass(frozen=True, slots=True)
class DecodePlan:
    packets: list[PacketInfo]
    """In decoding order. Those for motion channels have `is_motion` set."""
    sample_times: list[float]
    skips_rest: bool
    """The rest of the window is skipped, so decoding must restart at a key frame."""


class FrameSelector:
    """Plans the windows of one section, in order."""

    def __init__(self, requirements: DecodeRequirements) -> None:
        self._needs_samples, self._needs_motion = requirements.sampled_frames, requirements.motion
        self._last_sample_time = self._last_motion_time = -math.inf
        self._needs_fingerprint, self._last_fingerprint_slot = requirements.fingerprint, -1.0

    def plan_full_pass(
        self,
        window: PacketWindow,
        *,
        skip_disposable: bool,
        decode_all: bool,
        is_cheap: bool = False,
    ) -> DecodePlan:
        """`skip_disposable` lets motion omit disposable frames; `decode_all` keeps every packet.

        With `is_cheap`, the fingerprint of the first section gets every reference frame.
        """
        displayed = window.sort_by_display_time()
        samples = self._select_samples(displayed, window) if self._needs_samples else []
        if self._needs_motion:
            self.mark_motion_frames(displayed, window.end_time, skip_disposable)
        times = [sample.time for sample in samples]
        required = {p for p in window.packets if p.must_decode or p.is_corrupt}
        required.update(samples)
        if window.needs_last_frame or not (self._needs_samples or self._needs_motion):
            required.add(window.packets[-1 if window.needs_last_frame else 0])
        if self._needs_fingerprint:
            # Motion needs every reference frame. Key frames alone rarely align with a trimmed copy.
            is_dense = self._needs_motion or (is_cheap and window.packets[0].time < SECTION_SECONDS)
            plan = _build_plan(window, required, times, window.is_continued or is_dense)
            required.update(self._mark_fingerprint_frames(plan.packets))
        if decode_all:
            return DecodePlan(window.packets, times, skips_rest=False)
        required.update(info for info in window.packets if info.is_motion)
        return _build_plan(window, required, times, window.is_continued or self._needs_motion)

    def _mark_fingerprint_frames(self, packets: list[PacketInfo]) -> list[PacketInfo]:
        """Mark the first frame of each time slot. Slots start at whole seconds, as vPDQ does."""
        marked = []
        for info in sorted((info for info in packets if info.is_displayed), key=_get_time):
            is_early = info.time < SECTION_SECONDS
            rate = _FIRST_SECTION_FINGERPRINT_RATE if is_early else _FINGERPRINT_RATE
            slot = math.floor((info.time + TIME_TOLERANCE_SECONDS) * rate) / rate
            if slot > self._last_fingerprint_slot:
                info.is_fingerprinted, self._last_fingerprint_slot = True, slot
                marked.append(info)
        return marked

    def mark_motion_frames(
        self, displayed: list[PacketInfo], end_time: float, skip_disposable: bool
    ) -> None:
        max_gap = MAX_MOTION_GAP_SECONDS + TIME_TOLERANCE_SECONDS
        next_times = [info.time for info in displayed[1:]] + [end_time]
        for info, next_time in zip(displayed, next_times, strict=False):
            is_skippable = skip_disposable and info.is_disposable
            if not (is_skippable and next_time - self._last_motion_time <= max_gap):
                info.is_motion = True
                self._last_motion_time = info.time

    def _select_samples(
        self, displayed: list[PacketInfo], window: PacketWindow
    ) -> list[PacketInfo]:
        first, min_gap = window.packets[0], MIN_KEYFRAME_SAMPLE_GAP_SECONDS
        if first.is_keyframe and first.is_displayed and not first.has_leading_frames:
            # Frames displayed before their key frame reference the previous window.
            displayed = [info for info in displayed if info.time >= first.time]
        if not displayed:
            return []
        samples: list[PacketInfo] = []
        start, last = displayed[0], displayed[-1]
        # The last sample must be at or after this time, to be close enough to the next window.
        min_last_time = window.end_time - MAX_SAMPLE_GAP_SECONDS
        # A section boundary is always sampled, and a frame just before it is too similar to
        # count as an independent supporting frame.
        precedes_boundary = SECTION_SECONDS - start.time % SECTION_SECONDS < min_gap / 2
        is_spaced = start.time - self._last_sample_time >= min_gap and not precedes_boundary
        is_due = is_spaced or min_last_time > self._last_sample_time
        if (first.is_keyframe and is_due) or self._last_sample_time < 0:
            samples += self._sample_up_to(start, displayed)
        for info, following in pairwise([*displayed, None]):
            next_time = following.time if following else window.end_time
            if info and next_time - info.time >= STATIC_FRAME_SECONDS:
                samples += self._sample_up_to(info, displayed)
        if window.needs_last_frame and last.time - self._last_sample_time >= min_gap / 2:
            samples += self._sample_up_to(last, displayed)
        elif min_last_time > self._last_sample_time + TIME_TOLERANCE_SECONDS:
            # The earliest candidate leaves the most packets undecoded.
            candidates = [info for info in displayed if info.time >= min_last_time] or [last]
            max_time = min_last_time + _MAX_SAMPLE_SHIFT_SECONDS
            cheap = (p for p in candidates if not p.is_disposable and p.time <= max_time)
            samples += self._sample_up_to(next(cheap, candidates[0]), displayed)
        return samples

    def _sample_up_to(self, target: PacketInfo, displayed: list[PacketInfo]) -> list[PacketInfo]:
        """Sample `target`, after the fewest evenly spaced frames that keep every gap in bounds."""
        samples = []
        max_gap = MAX_SAMPLE_GAP_SECONDS + TIME_TOLERANCE_SECONDS
        while (previous := self._last_sample_time) >= 0 and (
            gap := target.time - previous
        ) > max_gap:
            step_count = math.ceil(gap / _TARGET_SAMPLE_GAP_SECONDS)
            sample = _find_nearest_frame(displayed, previous, previous + gap / step_count)
            if sample is target:
                break
            samples.append(sample)
            self._last_sample_time = sample.time
        if target.time > self._last_sample_time:
            samples.append(target)
            self._last_sample_time = max(0.0, target.time)
        return samples


def _find_nearest_frame(displayed: list[PacketInfo], after: float, target: float) -> PacketInfo:
    """Return a frame later than `after` and close to `target`, preferring a reference frame."""
    start = bisect_right(displayed, after, key=_get_time)
    stop = bisect_right(displayed, after + MAX_SAMPLE_GAP_SECONDS, key=_get_time)
    return min(
        displayed[start : max(stop, start + 1)],
        key=lambda info: abs(info.time - target) + _MAX_SAMPLE_SHIFT_SECONDS * info.is_disposable,
    )


def _build_plan(
    window: PacketWindow, required: set[PacketInfo], sample_times: list[float], to_end: bool
) -> DecodePlan:
    """Plan the `required` packets and their references; with `to_end`, every reference frame."""
    packets = window.packets
    last = max((index for index, info in enumerate(packets) if info in required), default=-1)
    skips_rest = not to_end and not all(info.is_disposable for info in packets[last + 1 :])
    candidates = packets[: last + 1] if skips_rest else packets
    planned = [info for info in candidates if info in required or not info.is_disposable]
    return DecodePlan(planned, sample_times, skips_rest)
