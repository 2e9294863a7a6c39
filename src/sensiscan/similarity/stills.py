"""Finds the moment of a video that a picture shows."""

import numpy as np

from sensiscan.similarity.frames import FrameRecords
from sensiscan.similarity.keys import MIN_CONTRAST, ORIENTATION_COUNT, compute_vectors, orient_grids
from sensiscan.similarity.pictures import are_same_pictures
from sensiscan.similarity.videos import interpolate_grids

_MIN_SIMILARITY = 0.8
_MAX_CANDIDATE_FRAMES, _STEPS_BETWEEN_FRAMES = 4, 4
_MAX_RELATIVE_ERROR = 0.7
"""A frame between two stored ones differs from their blend by less than they differ."""
_MAX_BLEND_SECONDS = 1.6


class StillFinder:
    def __init__(self, video: FrameRecords) -> None:
        self._video = video
        self.vectors = compute_vectors(video["grid"])

    def find_time(self, picture: FrameRecords) -> float | None:
        """Return the time at which the video shows any crop of `picture`, if it does."""
        times = map(self._find_crop_time, picture["grid"])
        return next((time for time in times if time is not None), None)

    def _find_crop_time(self, grid: np.ndarray) -> float | None:
        if grid.std() < MIN_CONTRAST:
            return None
        oriented = np.stack([orient_grids(grid, index) for index in range(ORIENTATION_COUNT)])
        similarities = compute_vectors(oriented) @ self.vectors.T
        orientation = similarities.max(axis=1).argmax()
        if similarities[orientation].max() < _MIN_SIMILARITY:
            return None
        grid, video = oriented[orientation].astype(np.float32), self._video
        nearest = np.argsort(-similarities[orientation])[:_MAX_CANDIDATE_FRAMES]
        positions = (nearest[:, None] + np.linspace(-1, 1, 2 * _STEPS_BETWEEN_FRAMES + 1)).ravel()
        times = np.interp(positions, np.arange(len(video)), video["time"])
        blends = interpolate_grids(video, times)
        errors = (blends - grid).std(axis=(1, 2))
        best = errors.argmin()
        neighbours = video[abs(np.arange(len(video)) - positions[best]) <= 1]
        steps = np.diff(neighbours["grid"].astype(np.float32), axis=0).std(axis=(1, 2))
        motion = steps[np.diff(neighbours["time"]) <= _MAX_BLEND_SECONDS].max(initial=0)
        is_between = errors[best] <= _MAX_RELATIVE_ERROR * motion
        if is_between or are_same_pictures(blends[best][None], grid[None])[0]:
            return float(times[best])
        return None
