"""Converts a stream's timestamps to playback time, in seconds from the first frame."""

import math
from bisect import insort
from typing import NamedTuple

MAX_FRAME_GAP_SECONDS = 3600.0
"""A longer gap between two frames is treated as a wrong timestamp, and removed."""
MAX_STREAM_FRAME_GAP_SECONDS = 10.0
"""The same limit for broadcast and recorder streams, whose timestamps may reset at any point."""
MAX_TOTAL_GAP_SECONDS = 86_400.0
"""The most time that gaps above `MAX_STREAM_FRAME_GAP_SECONDS` may add to one track."""
TIME_TOLERANCE_SECONDS = 1e-3
"""Covers the rounding of timestamps to a container's time base."""

MIN_FRAME_STEP_SECONDS = 1 / 260
"""No camera's frames follow each other faster for long. Slow motion has 240 frames/s."""

_MAX_REORDERED_FRAMES = 17
_MAX_SHORT_STEPS = 3
_MAX_REPEATED_TIMESTAMPS = 2
_MIN_FRAME_SECONDS = 1 / 500


class FramePacing(NamedTuple):
    """Frames whose timestamps keep less than `min_step` apart get `frame_seconds` each."""

    min_step: float
    frame_seconds: float


class ClockState(NamedTuple):
    """Everything in a `StreamClock` that determines the times of later packets."""

    offset: float
    previous_offset: float
    gap_budget: float
    end_time: float
    latest_time: float
    last_pts: float | None
    last_dts: float | None
    repeat_count: int
    packets_since_latest: int
    short_step_count: int
    rebuilt_seconds: float


class StreamClock:
    """Assigns a time to each packet of one stream, in storage order. All values are seconds."""

    def __init__(
        self,
        origin: float,
        frame_seconds: float,
        may_reset: bool,
        max_lead_seconds: float,
        pacing: FramePacing | None = None,
    ) -> None:
        """The stream may start up to `max_lead_seconds` before the timestamp `origin`."""
        self.end_time = 0.0
        """When the latest frame so far stops being displayed."""
        self.rebuilt_seconds = 0.0
        """The time given to frames whose timestamps left them none, in storage order."""
        self.has_discontinuity = False
        self._pacing = pacing or FramePacing(0.0, frame_seconds)
        self._latest_times: list[float] = []
        """The highest times since the last key frame, in ascending order."""
        self._short_step_count = 0
        self._frame_seconds, self._max_lead_seconds = frame_seconds, max_lead_seconds
        self._offset = self._previous_offset = -origin
        self._gap_budget = 0.0 if may_reset else MAX_TOTAL_GAP_SECONDS
        self._latest_time = -math.inf
        self._last_pts: float | None = None
        self._last_dts: float | None = None
        self._repeat_count = self._packets_since_latest = 0

    def set_origin(self, pts: float) -> None:
        self._offset = self._previous_offset = -pts

    def to_timestamp(self, time: float) -> float:
        return time - self._offset

    def skip_to(self, time: float) -> None:
        """Expect the next frame at `time`, as if every earlier frame had been processed."""
        self._latest_time, self.end_time = time - self._frame_seconds, time
        self._last_pts = self._last_dts = None
        self._packets_since_latest = 0
        self._latest_times = []

    @property
    def state(self) -> ClockState:
        return ClockState(
            self._offset,
            self._previous_offset,
            min(MAX_FRAME_GAP_SECONDS, self._gap_budget),
            self.end_time,
            self._latest_time,
            self._last_pts,
            self._last_dts,
            self._repeat_count,
            self._packets_since_latest,
            self._short_step_count,
            self.rebuilt_seconds,
        )

    def assign_time(
        self,
        pts: float | None,
        dts: float | None,
        duration: float | None,
        *,
        is_keyframe: bool = False,
    ) -> float:
        max_gap = max(MAX_STREAM_FRAME_GAP_SECONDS, min(MAX_FRAME_GAP_SECONDS, self._gap_budget))
        if not duration or not _MIN_FRAME_SECONDS <= duration <= max_gap:
            duration = self._frame_seconds
        self._repeat_count = self._repeat_count + 1 if pts == self._last_pts else 0
        was_collapsed = self._short_step_count > _MAX_SHORT_STEPS
        self._short_step_count = self._short_step_count + 1 if self._is_short_step(pts, dts) else 0
        if pts is None or self._repeat_count > _MAX_REPEATED_TIMESTAMPS:
            time = self.end_time
        elif self._short_step_count > _MAX_SHORT_STEPS:
            time, duration = self.end_time, self._pacing.frame_seconds
            self.rebuilt_seconds += duration
        else:
            time = self._convert_pts(pts, dts, duration, max_gap, is_keyframe or was_collapsed)
        if is_keyframe:
            self._latest_times.clear()
        insort(self._latest_times, time)
        del self._latest_times[:-_MAX_REORDERED_FRAMES]
        self._last_pts, self._last_dts = pts, dts
        self._packets_since_latest += 1
        if time > self._latest_time:
            if (gap := time - max(0.0, self._latest_time)) > MAX_STREAM_FRAME_GAP_SECONDS:
                self._gap_budget -= gap
            self._latest_time, self.end_time = time, max(0.0, time + duration)
            self._packets_since_latest = 0
        return time

    def _is_short_step(self, pts: float | None, dts: float | None) -> bool:
        if dts is not None and self._last_dts is not None:
            return abs(dts - self._last_dts) < self._pacing.min_step
        if pts is not None and self._last_pts is not None:
            return abs(pts - self._last_pts) < self._pacing.min_step
        return False

    def _convert_pts(
        self, pts: float, dts: float | None, duration: float, max_gap: float, must_be_latest: bool
    ) -> float:
        """Apply the offset to `pts`. If the result is implausible, adopt a new offset."""
        # B-frames are stored after frames that they precede, but their DTS still increases.
        dts_increases = dts is not None and (self._last_dts is None or dts >= self._last_dts)
        # Without a DTS, a long run of B-frames cannot be told from a step back.
        frame_count = _MAX_REORDERED_FRAMES * (2 if dts is None else 1)
        max_reordering = frame_count * max(duration, self._frame_seconds)
        latest, floor = max(0.0, self._latest_time), -self._max_lead_seconds
        # A key frame is displayed after all frames stored before it, and any other frame after
        # all but the 16 that a decoder can hold back.
        if must_be_latest:
            floor = max(floor, self._latest_time - TIME_TOLERANCE_SECONDS)
        elif len(self._latest_times) == _MAX_REORDERED_FRAMES:
            floor = max(floor, self._latest_times[0])
        earliest = max(floor, latest - (max_gap if dts_increases else max_reordering))
        if self._packets_since_latest <= _MAX_REORDERED_FRAMES * 2:
            if earliest <= pts + self._offset <= latest + max_gap:
                return pts + self._offset
            # A late packet from before the last discontinuity, or that was one wrong timestamp.
            if max(floor, latest - max_reordering) <= pts + self._previous_offset <= latest + 1:
                return pts + self._previous_offset
        self.has_discontinuity = True
        self._previous_offset, self._offset = self._offset, self.end_time - pts
        return self.end_time
