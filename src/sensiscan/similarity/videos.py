"""Decides whether two videos share footage.

Looking alike is not enough: all moments of a fixed camera do, and so do title cards. Copies also
change in the same way at the same time, which a logo, a background or a frozen frame never shows.
"""

from typing import NamedTuple

import numpy as np

from sensiscan.kernels.native import FloatArray
from sensiscan.similarity.frames import GRID_SIDE, FrameRecords
from sensiscan.similarity.keys import (
    MIN_CONTRAST,
    ORIENTATION_COUNT,
    compute_vectors,
    normalize_rows,
    orient_grids,
)
from sensiscan.similarity.pictures import are_same_pictures

_SEARCH_RADIUS_SECONDS = 10.0
_OFFSET_STEP_SECONDS = 1 / 24
_MIN_LAG_SECONDS = 0.3
_NOISE_LEVELS = 1.0
_MIN_CHANGE_NORM = 2.0
_MIN_CHANGE_SIMILARITY, _MIN_MEAN_CHANGE_SIMILARITY = 0.45, 0.66
_MIN_APPEARANCE_SIMILARITY, _MIN_MEAN_APPEARANCE_SIMILARITY = 0.5, 0.8
_MIN_MATCHED_FRACTION = 0.7
_MIN_MATCHED_STEPS, _DECISIVE_SIMILARITY, _DECISIVE_CELL_COUNT = 2, 0.8, 40
"""One step is enough if many cells change, and do so very much alike."""
_MAX_TIME_ERROR_SECONDS, _INTERPOLATED_STEP_WEIGHT = 0.15, 0.3
"""A step that fails counts less if one video has no frame near its ends."""
_MIN_OVERLAP_SECONDS, _MIN_OVERLAP_FRACTION = 3.0, 0.4
"""One of them is needed, the fraction being of the shorter video's moving footage."""
_SUFFICIENT_OVERLAP_SECONDS = 15.0
"""This much is a shared excerpt, whatever surrounds it. Less may be an animated title."""
_MAX_FRAME_SECONDS = 3.5
_MAX_PROBED_FRAMES, _MAX_ALIGNMENT_ATTEMPTS = 48, 3
_MAX_FROZEN_LEVELS = 2


class VideoOverlap(NamedTuple):
    seconds: float
    first_start: float
    second_start: float
    """Where the shared footage starts in each video."""


def interpolate_grids(frames: FrameRecords, times: np.ndarray) -> FloatArray:
    positions = np.interp(times, frames["time"], np.arange(len(frames)))
    indices = positions.astype(np.intp)
    before = frames["grid"][indices].astype(np.float32)
    after = frames["grid"][np.minimum(indices + 1, len(frames) - 1)]
    return np.asarray(
        before + (after - before) * (positions - indices).astype(np.float32)[:, None, None]
    )


def compare_videos(
    first: FrameRecords,
    second: FrameRecords,
    orientation: int,
    first_time: float,
    second_time: float,
) -> VideoOverlap | None:
    """`orientation` maps `second` onto `first`. The videos are aligned near the given times."""
    second = second.copy()
    second["grid"] = orient_grids(second["grid"], orientation)
    # Only the video with more frames is interpolated.
    if _get_frame_interval(first) >= _get_frame_interval(second):
        return _compare_oriented(first, second, first_time, second_time)
    overlap = _compare_oriented(second, first, second_time, first_time)
    return overlap and VideoOverlap(overlap.seconds, overlap.second_start, overlap.first_start)


def find_overlap(first: FrameRecords, second: FrameRecords) -> VideoOverlap | None:
    """Compare two videos without the index, at the orientation and times that look most alike."""
    if not (len(first) and len(second)):
        return None
    samples = first[:: -(-len(first) // _MAX_PROBED_FRAMES)]
    oriented = [orient_grids(samples["grid"], index) for index in range(ORIENTATION_COUNT)]
    similarities = compute_vectors(np.stack(oriented)) @ compute_vectors(second["grid"]).T
    peaks = similarities.max(axis=1).reshape(ORIENTATION_COUNT, -1)
    orientation = int((peaks.clip(0) ** 4).sum(axis=1).argmax())
    for index in np.argsort(-peaks[orientation])[:_MAX_ALIGNMENT_ATTEMPTS]:
        second_time = second["time"][similarities[orientation * len(samples) + index].argmax()]
        if found := compare_videos(second, first, orientation, second_time, samples["time"][index]):
            return VideoOverlap(found.seconds, found.second_start, found.first_start)
    return None


def _get_frame_interval(frames: FrameRecords) -> float:
    return float(frames["time"][-1] - frames["time"][0]) / max(len(frames) - 1, 1)


def _compare_oriented(
    sparse: FrameRecords, dense: FrameRecords, sparse_time: float, dense_time: float
) -> VideoOverlap | None:
    offset = _find_offset(_select_window(sparse, sparse_time), _select_window(dense, dense_time))
    if offset is None:
        return _compare_frozen(sparse, dense)
    margin = 2 * _OFFSET_STEP_SECONDS
    shifted = sparse["time"] + offset
    shared = sparse[
        (shifted >= dense["time"][0] - margin) & (shifted <= dense["time"][-1] + margin)
    ]
    times = shared["time"]
    starts, ends = _pair_frames(times)
    if not len(starts):
        return None
    grids = np.stack([shared["grid"], interpolate_grids(dense, times + offset)])
    appearances = np.einsum("ij,ij->i", *map(compute_vectors, grids))
    looks_alike = appearances >= _MIN_APPEARANCE_SIMILARITY
    changes = _describe_changes(grids[:, ends] - grids[:, starts])
    is_moving = np.einsum("ijk,ijk->ij", changes, changes) >= _MIN_CHANGE_NORM**2
    similarities = np.einsum("ij,ij->i", *normalize_rows(changes))
    is_alike = looks_alike[starts] & looks_alike[ends]
    is_matched = is_alike & is_moving.all(axis=0) & (similarities >= _MIN_CHANGE_SIMILARITY)
    is_decisive = is_matched & (similarities >= _DECISIVE_SIMILARITY)
    is_decisive &= np.count_nonzero(changes[0], axis=1) >= _DECISIVE_CELL_COUNT
    if is_matched.sum() < _MIN_MATCHED_STEPS and not is_decisive.any():
        return _compare_frozen(sparse, dense)
    # A title card in front of one copy is frozen and looks different: it is no counter-evidence.
    is_tested = np.where(is_alike, is_moving.any(axis=0), is_moving.all(axis=0))
    durations = np.diff(times)[starts].clip(0, _MAX_FRAME_SECONDS)
    last = np.flatnonzero(is_matched)[-1]
    tail = min(times[ends[last]] - times[starts[last] + 1], _MAX_FRAME_SECONDS)
    matched_seconds = durations[is_matched].sum() + tail
    if similarities[is_matched].mean() < _MIN_MEAN_CHANGE_SIMILARITY:
        return None
    if appearances[starts[is_matched]].mean() < _MIN_MEAN_APPEARANCE_SIMILARITY:
        return None
    span = slice(int(is_matched.argmax()), last + 1)
    is_near = _has_frame_near(dense, times + offset)
    weights = np.where(is_matched | (is_near[starts] & is_near[ends]), 1, _INTERPOLATED_STEP_WEIGHT)
    judged = span if matched_seconds >= _SUFFICIENT_OVERLAP_SECONDS else slice(None)
    if is_matched.sum() < _MIN_MATCHED_FRACTION * (is_tested * weights)[judged].sum():
        return None
    if matched_seconds < _MIN_OVERLAP_SECONDS:
        shortest = min(map(_measure_moving_seconds, (sparse, dense)))
        if matched_seconds < _MIN_OVERLAP_FRACTION * shortest:
            return None
    is_shared = is_alike if judged is not span else is_matched | (is_alike & ~is_tested)
    start = float(times[starts[is_shared.argmax()]])
    seconds = durations[is_shared].sum() + tail + min(durations.min(), _MIN_LAG_SECONDS)
    return VideoOverlap(float(seconds), start, max(start + offset, 0.0))


def _select_window(frames: FrameRecords, time: float) -> FrameRecords:
    return np.asarray(frames[abs(frames["time"] - time) <= _SEARCH_RADIUS_SECONDS])


def _has_frame_near(frames: FrameRecords, times: np.ndarray) -> np.ndarray:
    bounds = times + np.array([[-1], [1]]) * _MAX_TIME_ERROR_SECONDS
    starts, stops = np.searchsorted(frames["time"], bounds)
    return np.asarray(stops > starts)


def _pair_frames(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the frames between which changes are measured."""
    ends = np.searchsorted(times, times + _MIN_LAG_SECONDS)
    starts = np.flatnonzero(ends < len(times))
    return starts, ends[starts]


def _describe_changes(differences: FloatArray) -> FloatArray:
    """Drop noise and global flicker, and compress, so that no few cells decide."""
    cells = differences.reshape(*differences.shape[:-2], GRID_SIDE**2)
    cells = cells - cells.mean(axis=-1, keepdims=True)
    return np.asarray(np.copysign(np.sqrt(np.maximum(abs(cells) - _NOISE_LEVELS, 0)), cells))


def _measure_moving_seconds(frames: FrameRecords) -> float:
    starts, ends = _pair_frames(frames["time"])
    changes = _describe_changes(frames["grid"][ends].astype(np.float32) - frames["grid"][starts])
    is_moving = np.einsum("ij,ij->i", changes, changes) >= _MIN_CHANGE_NORM**2
    return float(np.diff(frames["time"])[starts][is_moving].clip(0, _MAX_FRAME_SECONDS).sum())


def _find_offset(sparse: FrameRecords, dense: FrameRecords) -> float | None:
    """Return the time in `dense` less the time in `sparse` at which they change most alike."""
    if min(len(sparse), len(dense)) < 2:
        return None
    intervals = np.sort(np.diff(sparse["time"]))
    typical = intervals[np.searchsorted(np.cumsum(intervals), intervals.sum() / 2)]
    step, lag = _OFFSET_STEP_SECONDS, max(_MIN_LAG_SECONDS, float(typical))
    lag_steps = round(lag / step)
    times = sparse["time"][_has_frame_near(sparse, sparse["time"] + lag)]
    grids = interpolate_grids(dense, np.arange(dense["time"][0], dense["time"][-1] + step, step))
    if not len(times) or len(grids) <= lag_steps:
        return None
    sparse_changes, dense_changes = (
        normalize_rows(_describe_changes(differences), _MIN_CHANGE_NORM)
        for differences in (
            interpolate_grids(sparse, times + lag_steps * step) - interpolate_grids(sparse, times),
            grids[lag_steps:] - grids[:-lag_steps],
        )
    )
    votes = np.maximum(sparse_changes @ dense_changes.T - _MIN_CHANGE_SIMILARITY, 0) ** 2
    ticks = np.rint((times[-1] - times) / step).astype(np.intp)
    totals = np.bincount((ticks[:, None] + np.arange(votes.shape[1])).ravel(), votes.ravel())
    if not totals.any():
        return None
    return float(dense["time"][0] + totals.argmax() * step - times[-1])


def _compare_frozen(first: FrameRecords, second: FrameRecords) -> VideoOverlap | None:
    """Two videos that each show one still image throughout are copies if it is the same one."""
    grids = first["grid"], second["grid"]
    if any(np.ptp(each, axis=0).max() > _MAX_FROZEN_LEVELS for each in grids):
        return None
    means = np.stack([each.mean(axis=0, dtype=np.float32) for each in grids])
    if means.std(axis=(1, 2)).min() < MIN_CONTRAST or not are_same_pictures(*means[:, None])[0]:
        return None
    return VideoOverlap(float(min(first["time"][-1], second["time"][-1])), 0.0, 0.0)
