"""Finds low-rate video that is stored at a normal rate, with each frame repeated.

Such video changes in steps: one frame differs strongly from its predecessor, and the frames around
it differ only by noise. Motion changes frame after frame, and a static scene has no steps.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sensiscan.media.frame import DecodedFrame

_GRID_SIZE, _SAMPLES_PER_CELL_SIDE = (32, 24), 4
_MIN_CHANGED_CELLS, _MIN_CHANGED_INNER_CELLS, _INNER_ROWS = 8, 2, slice(4, -4)
"""A distant person changes as few cells as a clock's digits, but those are near an edge."""
_MIN_CHANGE, _MIN_KEYFRAME_CHANGE = 5, 10
"""In 8-bit levels. Noise, and the quality pulse of a key frame, change a cell's mean by less."""
_MIN_MEASURING_INTERVAL_SECONDS = 0.15
_WINDOW_SECONDS, _WINDOW_RADIUS = 0.35, 2
_MIN_RELATIVE_CHANGE = 0.35
"""A frame with less of the largest change within `_WINDOW_SECONDS` counts as a repeat."""
_MAX_FRAMES_PER_STEP = 2
_MIN_STEP_COUNT, _MAX_STEP_INTERVAL_SECONDS = 3, 2.5

Series = NDArray[np.float64]


class ChangeMeter:
    """Measures how much a track's frames change, about 6 times a second."""

    def __init__(self) -> None:
        self._previous: NDArray[np.uint8] | None = None
        self._time, self._has_keyframe = 0.0, False

    def measure_change(self, frame: DecodedFrame) -> int | None:
        """Return the change since the last measured frame, or None if `frame` is not measured."""
        self._has_keyframe |= frame.is_keyframe
        previous = None if frame.follows_gap else self._previous
        if previous is not None and frame.time - self._time < _MIN_MEASURING_INTERVAL_SECONDS:
            return None
        cells = _compute_cells(frame)
        noise_level = _MIN_KEYFRAME_CHANGE if self._has_keyframe else 0
        self._previous, self._time, self._has_keyframe = cells, frame.time, False
        if previous is None:
            return None
        changes = cv2.absdiff(cells, previous)
        if cv2.norm(changes, cv2.NORM_INF) < max(noise_level, _MIN_CHANGE * _MIN_RELATIVE_CHANGE):
            return 0
        change = _summarize_changes(changes)
        return change if change >= noise_level else 0


def may_repeat_frames(burst: Sequence[DecodedFrame], previous: DecodedFrame | None) -> bool:
    """Return whether half of `burst` is static although the scene changes, in it or before it."""
    first, middle, last = (_compute_cells(burst[i]) for i in (0, len(burst) // 2, -1))
    halves = [_summarize_changes(cv2.absdiff(middle, other)) for other in (first, last)]
    if min(halves) >= _MIN_CHANGE * _MIN_RELATIVE_CHANGE:
        return False
    before = _summarize_changes(cv2.absdiff(first, _compute_cells(previous))) if previous else 0
    return max(halves) >= _MIN_CHANGE or before >= _MIN_KEYFRAME_CHANGE


def has_motion(burst: Sequence[DecodedFrame]) -> bool:
    first, last = _compute_cells(burst[0]), _compute_cells(burst[-1])
    return _summarize_changes(cv2.absdiff(first, last)) >= _MIN_CHANGE


def _compute_cells(frame: DecodedFrame) -> NDArray[np.uint8]:
    samples = frame.sample_luma(*(side * _SAMPLES_PER_CELL_SIDE for side in _GRID_SIZE))
    return np.asarray(cv2.resize(samples, _GRID_SIZE, interpolation=cv2.INTER_AREA), np.uint8)


def _summarize_changes(changes: NDArray[Any]) -> int:
    return max(
        _find_nth_largest(changes, _MIN_CHANGED_CELLS),
        _find_nth_largest(changes[_INNER_ROWS], _MIN_CHANGED_INNER_CELLS),
    )


def _find_nth_largest(values: NDArray[Any], rank: int) -> int:
    ordered = values.flatten()
    ordered.sort(kind="stable")  # A radix sort, for bytes.
    return int(ordered[-rank])


def find_low_rate_spans(
    times: Series, changes: Series, end_time: float
) -> list[tuple[float, float]]:
    """Return the spans between continuous motion in which the video changes in regular steps."""
    if not len(times):
        return []
    near_times, near_changes = (
        sliding_window_view(np.pad(series, _WINDOW_RADIUS), 2 * _WINDOW_RADIUS + 1)
        for series in (times, changes)
    )
    near_changes = near_changes * (np.abs(near_times - times[:, None]) <= _WINDOW_SECONDS)
    is_peak = (changes >= _MIN_CHANGE) & (near_changes.argmax(axis=1) == _WINDOW_RADIUS)
    changed_counts = (near_changes >= _MIN_RELATIVE_CHANGE * changes[:, None]).sum(axis=1)
    is_step = is_peak & (changed_counts <= _MAX_FRAMES_PER_STEP)
    is_motion = (changes >= _MIN_CHANGE) & (changed_counts > _MAX_FRAMES_PER_STEP)
    is_motion &= changes >= _MIN_RELATIVE_CHANGE * near_changes.max(axis=1)
    step_times, motion_times = times[is_step], times[is_motion]
    if not len(motion_times) and len(step_times) * _MAX_STEP_INTERVAL_SECONDS >= end_time:
        return [(0.0, end_time)]
    bounds = np.concatenate([[0.0], motion_times, [end_time]])
    runs = np.searchsorted(motion_times, step_times)
    lag = _MIN_STEP_COUNT - 1
    is_regular = step_times[lag:] - step_times[:-lag] <= lag * _MAX_STEP_INTERVAL_SECONDS
    low_rate_runs = np.unique(runs[lag:][is_regular & (runs[lag:] == runs[:-lag])])
    spans = [(float(bounds[run]), float(bounds[run + 1])) for run in low_rate_runs]
    # In a short clip, a misjudged step would leave too few unscored seconds to prevent a verdict.
    remaining_seconds = end_time - sum(end - start for start, end in spans)
    is_whole = remaining_seconds < min(end_time / 2, _MAX_STEP_INTERVAL_SECONDS)
    return [(0.0, end_time)] if is_whole else spans
