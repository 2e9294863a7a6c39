"""Finds the time spans of a track in which the motion channels could measure motion."""

from array import array
from typing import Self

import numpy as np

from sensiscan.analysis.repeated_frames import ChangeMeter, find_low_rate_spans
from sensiscan.intervals import merge_intervals, subtract_intervals
from sensiscan.media.frame import DecodedFrame, SkippedSpan
from sensiscan.models.base import TrackCoverage
from sensiscan.timeline.frame_sampling import MAX_SAMPLE_GAP_SECONDS
from sensiscan.types import Coverage, Status

_MAX_MOTION_INTERVAL_SECONDS = 0.35
"""A longer interval between frames is slow. A track with mostly slow intervals has no motion."""
_MIN_TIME_LAPSE_INTERVALS = 3
"""This many consecutive slow intervals are time-lapse. Fewer are static frames."""
_NOMINAL_FRAME_SECONDS = 0.04


class MotionLog:
    """The time of each motion frame, whether it follows a decoding gap, and how frames change."""

    def __init__(self) -> None:
        self.skipped_spans: list[SkippedSpan] = []
        self._sample_times = array("d")
        self._times, self._gap_flags = array("d"), bytearray()
        self._change_times, self._changes = array("d"), bytearray()
        self._meter = ChangeMeter()

    def start_section(self) -> None:
        self._meter = ChangeMeter()

    def add_sample(self, time: float) -> None:
        self._sample_times.append(time)

    def add_frame(self, frame: DecodedFrame) -> None:
        self._times.append(frame.time)
        self._gap_flags.append(frame.follows_gap)
        if (change := self._meter.measure_change(frame)) is not None:
            self._change_times.append(frame.time)
            self._changes.append(change)

    def extend(self, other: Self) -> None:
        self.skipped_spans += other.skipped_spans
        self._sample_times += other._sample_times
        self._times += other._times
        self._gap_flags += other._gap_flags
        self._change_times += other._change_times
        self._changes += other._changes

    def compute_coverage(self, coverage: Coverage) -> TrackCoverage:
        skipped = [(span.start, span.end) for span in self.skipped_spans]
        spans = np.array(merge_intervals([*((a, b) for a, b in self._find_spans()), *skipped]))
        duration = max(coverage.duration or 0.0, _NOMINAL_FRAME_SECONDS)
        is_complete = coverage.status is Status.COMPLETE
        if len(spans):
            last_frame_end = spans[-1, 1] + _NOMINAL_FRAME_SECONDS
            spans[-1, 1] = max(last_frame_end, duration if is_complete else 0.0)
            times, changes = np.array(self._change_times), np.array(self._changes, np.float64)
            if low_rate_spans := find_low_rate_spans(times, changes, spans[-1, 1]):
                spans = np.array(subtract_intervals(map(tuple, spans.tolist()), low_rate_spans))
        return TrackCoverage(duration, spans.reshape(-1, 2), is_complete)

    def measure_max_gap(self, coverage: Coverage, *, uses_motion: bool) -> float:
        """Return the longest time in which the plan showed a model none of the frames."""
        is_triaged = coverage.status is Status.TRIAGED
        if uses_motion and not is_triaged:
            return max((span.end - span.burst_end for span in self.skipped_spans), default=0.0)
        times = np.array(self._times if uses_motion else self._sample_times)
        if uses_motion:
            bursts = [time for span in self.skipped_spans for time in (span.start, span.burst_end)]
            times = np.sort(np.append(times, bursts))
        gap = float(np.diff(times, prepend=0.0, append=coverage.duration or 0.0).max())
        # In a full pass, a longer interval is one frame on screen, or a reported loss.
        return gap if is_triaged else min(gap, MAX_SAMPLE_GAP_SECONDS)

    def _find_spans(self) -> list[list[float]]:
        spans: list[list[float]] = []
        fast_count, slow_count, consecutive_slow, last_fast_time = 0, 0, 0, 0.0
        for time, follows_gap in zip(self._times, self._gap_flags, strict=True):
            if follows_gap or not spans:
                if spans:
                    spans[-1][1] = min(spans[-1][1] + _NOMINAL_FRAME_SECONDS, time)
                spans.append([time, time])
                consecutive_slow, last_fast_time = 0, time
                continue
            if time - spans[-1][1] > _MAX_MOTION_INTERVAL_SECONDS:
                consecutive_slow += 1
                slow_count += consecutive_slow <= _MIN_TIME_LAPSE_INTERVALS
            else:
                consecutive_slow, last_fast_time = 0, time
                fast_count += 1
            if consecutive_slow == _MIN_TIME_LAPSE_INTERVALS:
                spans[-1][1] = last_fast_time
                spans.append([time, time])
            elif consecutive_slow > _MIN_TIME_LAPSE_INTERVALS:
                spans[-1] = [time, time]
            else:
                spans[-1][1] = time
        return spans if fast_count >= slow_count else []
