"""The vocabulary that every layer shares."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from sensiscan.reasons import Reason

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

SECTION_SECONDS = 20.0
"""The first key frame from each multiple of this on is a seam, where a new section begins."""

MIN_PICTURE_SIDE = 64
"""A picture whose sides both have fewer pixels is an icon, and is not analysed."""


class Status(StrEnum):
    """How much of a file was examined."""

    COMPLETE = "complete"
    TRIAGED = "triaged"
    PARTIAL = "partial"
    UNREADABLE = "unreadable"
    NOT_VIDEO = "not_video"
    KNOWN = "known"
    SKIPPED = "skipped"


class DecodingMode(StrEnum):
    """Whether a result comes from a full pass with `--exact`."""

    APPROXIMATE = "approximate"
    EXACT = "exact"


class Verdict(StrEnum):
    FLAGGED = "flagged"
    NOT_FLAGGED = "not_flagged"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True, slots=True)
class Segment:
    """A flagged span, in seconds from the first frame."""

    start: float
    end: float
    score: float


@dataclass(frozen=True, slots=True)
class Timeline:
    """What one model made of one video. It holds no threshold, so that any can be applied."""

    score: float | None
    """The whole file's score in 0..1; None if the model had nothing to judge."""
    seconds: NDArray[np.float32]
    """One score for each started second, or each page of a picture; NaN where there is none."""
    labels: Mapping[str, float] = field(default_factory=dict)
    """The best score of each class seen, for models that have classes."""
    has_gaps: bool = False
    """It was decoded whole, but the model could not judge enough of it to clear it."""
    max_gap_seconds: float | None = None
    """The longest video that frame selection skipped for this model; None for a picture."""


class CacheSpan(NamedTuple):
    """A file that holds the bytes of a cached video from `offset` on."""

    offset: int
    size: int
    sha256: str


@dataclass(frozen=True, slots=True)
class DecodingHints:
    """What must be known, besides a file's bytes, to decode the frames that its scan decoded."""

    is_irregular: bool = False
    """The file must be read from its start: its timestamps were rebuilt, or it has parts."""
    reference: str = ""
    """In hexadecimal, the header of another file, whose codec parameters repair this one."""
    spans: tuple[CacheSpan, ...] = ()
    """The files that continue this one."""


@dataclass(frozen=True, slots=True)
class VideoMetadata:
    """What the container says of a video. The size is upright, in square pixels."""

    container: str
    codec: str
    width: int
    height: int
    tracks: int
    """For a picture, the number of its pages."""
    tags: Mapping[str, str]
    hints: DecodingHints | None = None

    def __post_init__(self) -> None:
        stored: object = self.hints
        if isinstance(stored, dict):  # From the JSON in a case.
            spans = tuple(CacheSpan(*span) for span in stored["spans"])
            object.__setattr__(
                self, "hints", DecodingHints(stored["is_irregular"], stored["reference"], spans)
            )


@dataclass(frozen=True, slots=True)
class Coverage:
    """How far decoding got."""

    status: Status
    reason: Reason | None = None
    duration: float | None = None
    analysed_seconds: float = 0.0
    metadata: VideoMetadata | None = None


@dataclass(frozen=True, slots=True)
class Embeddings:
    """What the semantic network made of one track: a row for each picture that it looked at."""

    weights: str
    """The network's SHA-256."""
    engine: str
    """The device and precision, which decide the last digits."""
    track: int
    spans: NDArray[np.float64]
    """The picture's time, and that of the last still for which it stands."""
    vectors: NDArray[np.float16]


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """What is needed to recognise altered copies of a picture, or of a video's first track."""

    frames: bytes
    """Records of `similarity.frames.FRAME_DTYPE`."""
    keys: bytes
    """Records of `similarity.keys.KEY_DTYPE`."""
    pixel_count: int
    content_fraction: float
    """The fraction of the pixels that lies inside any borders."""
    moving_seconds: float | None
    """For how long a video is not frozen; None for a picture."""


@dataclass(frozen=True, slots=True)
class Analysis:
    coverage: Coverage
    timelines: Mapping[str, Timeline] = field(default_factory=dict)
    """By the model's SHA-256; empty if no frame was decoded."""
    embeddings: Sequence[Embeddings] = ()
    fingerprint: Fingerprint | None = None


class Chunk(NamedTuple):
    """The sections of a video whose seams lie in a range, counted in `SECTION_SECONDS`."""

    first: int
    stop: int | None
    """None for all the rest."""


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """What a case records of a model."""

    name: str
    concept: str
    description: str
    threshold: float
    sha256: str
    """Of the manifest and every file that it names."""
    manifest: str
    """The manifest as JSON, with every setting and the measured error rates."""
    location: str
    """A path from which `load_model` reads it again."""
    lower_threshold: float | None = None
    """A score from here up to `threshold` is `inconclusive`."""

    @property
    def clearing_limit(self) -> float:
        """Only a score below this can be `not_flagged`."""
        return self.lower_threshold or self.threshold

    @property
    def scores_pictures(self) -> bool:
        """Whether it needs neither motion nor audio."""
        return _needs_only_frames(self.manifest)


@lru_cache(maxsize=256)
def _needs_only_frames(manifest_json: str) -> bool:
    manifest = json.loads(manifest_json)
    if manifest.get("kind") != "snippets":
        return manifest.get("kind") in ("frames", "ensemble", "text")
    names = {c["name"] for each in manifest.get("classifiers", ()) for c in each["channels"]}
    return names == {"semantic"} and "network" not in manifest
