"""The key-frame channel (Zhao): an image classifier scores a few frames of the whole video."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from sensiscan.channels.base import ChannelSettings, Features
from sensiscan.channels.frames import REPEAT_COLUMN, SCORE_COLUMN, NetworkScorer
from sensiscan.kernels import keyframe_selection
from sensiscan.kernels.native import PixelArray
from sensiscan.media.frame import DecodedFrame
from sensiscan.timeline import frame_sampling

SelectionMethod = Literal["optimal", "evolution", "skin", "random"]
ROLE_COLUMN = REPEAT_COLUMN
"""The columns are the frame channel's, except that this one records why a frame was scored."""
MAX_CANDIDATE_COUNT = 128
MAX_KEY_FRAME_COUNT = MAX_CANDIDATE_COUNT // 2
_THUMBNAIL_SIZE = (keyframe_selection.THUMBNAIL_SIZE,) * 2


@dataclass(eq=False)
class KeyFrameCandidate:
    frame_index: int
    time: float
    pixels: PixelArray
    thumbnail: PixelArray
    skin_fraction: float = 0.0
    neighbours: dict[int, tuple[float, PixelArray]] = field(default_factory=dict)
    """Maps an offset in frames to that frame's time and pixels."""


class CandidatePool:
    """An evenly spaced sample of a track's frames. When it is full, every second one is dropped."""

    def __init__(
        self,
        method: SelectionMethod,
        convert_frame: Callable[[DecodedFrame], PixelArray],
        neighbour_offsets: Sequence[int] = (),
    ) -> None:
        self._method, self._convert_frame, self._offsets = method, convert_frame, neighbour_offsets
        self._candidates: list[KeyFrameCandidate] = []
        self._recent_frames: deque[DecodedFrame] = deque(maxlen=max(neighbour_offsets, default=0))
        self._frame_count, self._stride = 0, 1

    def add_frame(self, frame: DecodedFrame) -> None:
        index = self._frame_count
        self._frame_count += 1
        if index % self._stride == 0 and len(self._candidates) == MAX_CANDIDATE_COUNT:
            self._candidates, self._stride = self._candidates[::2], self._stride * 2
        latest = self._candidates[-max(self._offsets, default=1) :]
        if nearby := [other for other in latest if index - other.frame_index in self._offsets]:
            pixels = self._convert_frame(frame)
            for candidate in nearby:
                candidate.neighbours[index - candidate.frame_index] = frame.time, pixels
        if index % self._stride == 0:
            self._candidates.append(self._create_candidate(index, frame))
        self._recent_frames.append(frame)

    def select_frames(
        self, count: int, *, exclude: Sequence[KeyFrameCandidate] = ()
    ) -> list[KeyFrameCandidate]:
        pool = [candidate for candidate in self._candidates if candidate not in exclude]
        if len(pool) <= count:
            return pool
        rng = np.random.default_rng(0)
        if self._method == "random":
            times = np.array([candidate.time for candidate in pool])
            return [pool[i] for i in keyframe_selection.select_randomly(times, count, rng)]
        gains = keyframe_selection.compute_distances([candidate.thumbnail for candidate in pool])
        if self._method == "evolution":
            return [pool[i] for i in keyframe_selection.select_by_evolution(gains, count, rng)]
        if self._method == "skin":
            skin_fractions = np.array([candidate.skin_fraction for candidate in pool])
            gains = keyframe_selection.add_skin_gains(gains, skin_fractions)
        return [pool[i] for i in keyframe_selection.select_optimal(gains, count)]

    def _create_candidate(self, index: int, frame: DecodedFrame) -> KeyFrameCandidate:
        thumbnail = frame.to_grey(*_THUMBNAIL_SIZE)
        candidate = KeyFrameCandidate(index, frame.time, self._convert_frame(frame), thumbnail)
        if self._method == "skin":
            rgb = frame.to_rgb(*_THUMBNAIL_SIZE)
            candidate.skin_fraction = keyframe_selection.compute_skin_fraction(rgb)
        for offset in self._offsets:
            if -len(self._recent_frames) <= offset < 0:
                earlier = self._recent_frames[offset]
                candidate.neighbours[offset] = earlier.time, self._convert_frame(earlier)
        return candidate


class KeyFrameSettings(ChannelSettings, frozen=True, kw_only=True, tag="keyframes"):
    # A short clip has too few sampled frames to select from, and neighbours are only frames apart.
    source = "motion"

    scorer: NetworkScorer
    selection: SelectionMethod
    count: int
    noise: frame_sampling.NoiseRule
    threshold: float

    @property
    def supports_chunking(self) -> bool:
        return False

    def create_channel(self) -> "KeyFrameChannel":
        return KeyFrameChannel(self)


class KeyFrameChannel:
    """Scores the key frames and, after an isolated hit, the extra frames of the noise rule."""

    def __init__(self, settings: KeyFrameSettings) -> None:
        self._settings = settings
        offsets = frame_sampling.NEIGHBOUR_OFFSETS if settings.noise == "neighbours" else ()
        self._pool = CandidatePool(settings.selection, settings.scorer.preprocess_frame, offsets)

    def feed(self, frame: DecodedFrame, /) -> tuple[()]:
        self._pool.add_frame(frame)
        return ()

    def finish(self) -> Iterator[Features]:
        settings = self._settings
        selected = self._pool.select_frames(settings.count)
        rows = settings.scorer.score_frames([candidate.pixels for candidate in selected])
        scores = rows[:, SCORE_COLUMN].astype(np.float64)
        extra: list[tuple[int, float, PixelArray]] = []  # (role, time, pixels)
        if frame_sampling.is_isolated_hit(scores, settings.threshold):
            neighbours = selected[scores.argmax()].neighbours
            extra = [(abs(offset), *frame) for offset, frame in neighbours.items()]
            if settings.noise == "extension":
                others = self._pool.select_frames(settings.count, exclude=selected)
                extra = [(frame_sampling.EXTENSION_ROLE, c.time, c.pixels) for c in others]
        rows = np.vstack([rows, settings.scorer.score_frames([pixels for _, _, pixels in extra])])
        roles = [frame_sampling.KEY_FRAME_ROLE] * len(selected)
        rows[:, ROLE_COLUMN] = roles + [role for role, _, _ in extra]
        times = np.array([candidate.time for candidate in selected] + [t for _, t, _ in extra])
        order = times.argsort(kind="stable")
        yield Features(times[order], rows[order])
