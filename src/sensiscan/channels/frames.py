"""The frame channel: an image classifier scores about one sampled frame per second."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import cv2
import numpy as np

from sensiscan.channels.base import ChannelSettings, Features
from sensiscan.inference.runtime import ImageClassifier
from sensiscan.kernels.native import FloatArray, PixelArray
from sensiscan.media.frame import DecodedFrame
from sensiscan.timeline.frame_sampling import MAX_SAMPLE_GAP_SECONDS, STATIC_FRAME_SECONDS

SCORE_COLUMN, REPEAT_COLUMN, MIRRORED_SCORE_COLUMN, NEIGHBOUR_SCORE_COLUMN = range(4)
FIRST_CLASS_COLUMN = 4
NEIGHBOUR_RADIUS_SECONDS = 0.45

_LOOKAHEAD_MARKER = -9
"""In REPEAT_COLUMN: this row only records that the next section's first frame is a repeat."""
_BATCH_SIZE = 4
_MIN_SCORE_TO_MIRROR = 0.1
_NEIGHBOUR_OFFSETS_SECONDS = (-0.4, -0.2, -0.08, 0.0, 0.08, 0.2, 0.4)
"""Zhao's 2, 5 and 10 frames at 25 frames/s, and the hit itself."""
_DIFFERENCE_WINDOW = (4, 4)
_MAX_COMPRESSION_NOISE = 4  # In 8-bit levels.


@dataclass(frozen=True)
class NetworkScorer:
    """An image classifier, and the indices of the classes that count towards the score."""

    network: ImageClassifier
    positive_indices: tuple[int, ...]

    def preprocess_frame(self, frame: DecodedFrame) -> PixelArray:
        return frame.to_rgb(*self.network.get_input_size(*frame.size))

    def score_frames(self, frames: Sequence[PixelArray]) -> FloatArray:
        """Return a feature row for each preprocessed frame, with the score and classes set."""
        rows = np.zeros((len(frames), FIRST_CLASS_COLUMN + len(self.network.classes)), np.float32)
        class_scores = rows[:, FIRST_CLASS_COLUMN:]
        batches = groupby(range(len(frames)), lambda i: (i // _BATCH_SIZE, frames[i].shape))
        for indices in (list(batch) for _, batch in batches):
            class_scores[indices] = self.network.classify_frames([frames[i] for i in indices])
        positives = class_scores[:, self.positive_indices]
        scores = positives.sum(axis=1) if self.network.exclusive else positives.max(axis=1)
        rows[:, SCORE_COLUMN] = scores.clip(0, 1)
        return rows


class NeighbourScorer:
    """Scores the frames nearest to fixed offsets from a hit, among those that it is given."""

    def __init__(self, scorer: NetworkScorer, hit_time: float) -> None:
        self._scorer, self._hit_time = scorer, hit_time
        self._nearest: dict[float, DecodedFrame] = {}

    def add_frame(self, frame: DecodedFrame) -> None:
        for offset in _NEIGHBOUR_OFFSETS_SECONDS:
            target, best = self._hit_time + offset, self._nearest.setdefault(offset, frame)
            if abs(frame.time - target) < abs(best.time - target):
                self._nearest[offset] = frame

    def compute_support(self) -> float:
        """Return the score that two neighbours reach. A copy of the hit is scored mirrored."""
        hit = self._nearest.get(0.0)
        neighbours = [frame for frame in dict.fromkeys(self._nearest.values()) if frame is not hit]
        if hit is None or not neighbours:
            return 0.0
        hit_pixels = self._scorer.preprocess_frame(hit)
        frames = [
            np.ascontiguousarray(pixels[:, ::-1]) if is_unchanged(hit_pixels, pixels) else pixels
            for pixels in map(self._scorer.preprocess_frame, neighbours)
        ]
        scores = np.sort(self._scorer.score_frames(frames)[:, SCORE_COLUMN])
        # At a low frame rate there are at most two, and each stands for a longer time.
        return float(scores[-2] if len(scores) > 2 else scores[-1])


class SampledFrameSettings(ChannelSettings, frozen=True, kw_only=True, tag="frames"):
    source = "sampled_frames"

    scorer: NetworkScorer

    def create_channel(self) -> "SampledFrameChannel":
        return SampledFrameChannel(self.scorer)


def is_unchanged(before: PixelArray, after: PixelArray) -> bool:
    """Compare each small window with compression noise: a global mean would hide a small object."""
    if before.shape != after.shape:
        return False
    difference = cv2.blur(cv2.subtract(after, before, dtype=cv2.CV_16S), _DIFFERENCE_WINDOW)
    return cv2.norm(difference, cv2.NORM_INF) <= _MAX_COMPRESSION_NOISE


def concatenate_frame_features(batches: Sequence[Features]) -> Features:
    """Concatenate a frame channel's batches, and mark the repeats across section boundaries."""
    times, values = np.hstack([b.times for b in batches]), np.vstack([b.values for b in batches])
    markers = np.flatnonzero(values[:-1, REPEAT_COLUMN] == _LOOKAHEAD_MARKER)
    values[markers + 1, REPEAT_COLUMN] = 1
    return Features(np.delete(times, markers), np.delete(values, markers, axis=0))


@dataclass
class _FrameRun:
    """A preprocessed frame, and the times of the consecutive sampled frames that equal it."""

    pixels: PixelArray
    times: list[float]
    has_close_predecessor: bool
    crosses_section_boundary: bool = False

    @property
    def may_lack_supporting_frames(self) -> bool:
        is_near_start = self.times[0] < STATIC_FRAME_SECONDS
        return len(self.times) > 1 or is_near_start or not self.has_close_predecessor


class SampledFrameChannel:
    """Yields a row for each sampled frame, but classifies a run of unchanged frames only once."""

    def __init__(self, scorer: NetworkScorer) -> None:
        self._scorer, self._last_time = scorer, -math.inf
        self._runs: list[_FrameRun] = []

    def feed(self, frame: DecodedFrame, /) -> Iterator[Features]:
        pixels = self._scorer.preprocess_frame(frame)
        # The comparison is with the run's first frame, so that a slow change accumulates.
        if self._runs and is_unchanged(self._runs[-1].pixels, pixels):
            self._runs[-1].times.append(frame.time)
        else:
            if len(self._runs) == _BATCH_SIZE:
                yield from self.finish()
            is_close = frame.time - self._last_time <= MAX_SAMPLE_GAP_SECONDS
            self._runs.append(_FrameRun(pixels, [frame.time], is_close))
        self._last_time = frame.time

    def look_ahead(self, frame: DecodedFrame, /) -> None:
        """Prevent a frame that is static across a section boundary from supporting itself."""
        if self._runs and is_unchanged(self._runs[-1].pixels, self._scorer.preprocess_frame(frame)):
            self._runs[-1].times.append(frame.time)
            self._runs[-1].crosses_section_boundary = True

    def finish(self) -> Iterator[Features]:
        runs, self._runs = self._runs, []
        rows = self._scorer.score_frames([run.pixels for run in runs])
        for run, row in zip(runs, rows, strict=True):
            if run.may_lack_supporting_frames and row[SCORE_COLUMN] >= _MIN_SCORE_TO_MIRROR:
                mirrored = np.ascontiguousarray(run.pixels[:, ::-1])
                row[MIRRORED_SCORE_COLUMN] = self._scorer.score_frames([mirrored])[0, SCORE_COLUMN]
            values = np.tile(row, (len(run.times), 1))
            values[1:, REPEAT_COLUMN] = 1
            if run.crosses_section_boundary:
                values[-1, REPEAT_COLUMN] = _LOOKAHEAD_MARKER
            yield Features(np.array(run.times), values)
