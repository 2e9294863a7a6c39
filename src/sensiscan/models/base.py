"""The interfaces that every kind of model implements, and the fields common to all manifests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from sensiscan.channels.base import ChannelSettings, Features
from sensiscan.timeline.snippets import compute_second_spans
from sensiscan.types import ModelInfo, Timeline

FORMAT_VERSION = 2
"""Format 2 adds `lower_threshold`, `burst_gate`, `network` and the region channels."""
ModelName = Annotated[str, Meta(pattern=r"^\w(?:[\w .+-]{0,62}\w)?\Z")]
_Rate = Annotated[float, Meta(ge=0, le=1)]
_Threshold = Annotated[float, Meta(gt=0, le=1)]
ReadFile = Callable[[str], bytes]
"""Reads a file that the manifest names, and adds it to the model's hash."""


class ErrorRates(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The model's measured accuracy on one dataset, as quoted in reports."""

    data: str
    method: str
    positives: int
    negatives: int
    true_positive_rate: _Rate | None
    true_negative_rate: _Rate | None


class Manifest(
    msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", forbid_unknown_fields=True
):
    format: int = 1
    name: ModelName
    concept: ModelName
    description: str = ""
    threshold: _Threshold = 0.5
    lower_threshold: _Threshold | msgspec.UnsetType = msgspec.UNSET
    """Unset and not None, because the JSON of a text model's manifest is its identity."""
    burst_gate: _Threshold | msgspec.UnsetType = msgspec.UNSET
    """Video may be skipped between bursts that score below this. Unset, it never is."""
    error_rates: tuple[ErrorRates, ...] = ()


@dataclass(frozen=True, slots=True)
class TrackCoverage:
    """How much of one video track was decoded."""

    duration: float
    motion_spans: NDArray[np.float64]
    """The spans in which frames were frequent enough to measure motion, or were static."""
    is_complete: bool = True
    """Whether it was decoded to its end, so that its last frame is displayed until `duration`."""

    def create_unscored_timeline(self) -> Timeline:
        return Timeline(None, np.full(len(compute_second_spans(self.duration)), np.nan, np.float32))


class ScorerState:
    """Base class of the picklable data that a `TrackScorer` has accumulated."""


class TrackScorer(Protocol):
    """Accumulates the features of one track, and computes its timeline."""

    def add_features(self, channel: ChannelSettings, features: Features) -> None: ...

    def export_state(self) -> ScorerState:
        """Return the accumulated state. No features may be added afterwards."""

    def merge_state(self, state: ScorerState) -> None:
        """Append the state of a scorer that started where this one stopped."""

    def finish(self, coverage: TrackCoverage) -> Timeline: ...


class Detector(Protocol):
    @property
    def channels(self) -> Sequence[ChannelSettings]: ...

    def create_scorer(self, start_seconds: float = 0.0) -> TrackScorer:
        """Return a scorer for the features from `start_seconds` on."""


@dataclass(frozen=True, slots=True)
class Model:
    info: ModelInfo
    detector: Detector
    burst_gate: float | None = None

    @property
    def uses_motion(self) -> bool:
        return any(channel.uses_motion for channel in self.detector.channels)

    @property
    def supports_chunking(self) -> bool:
        return all(channel.supports_chunking for channel in self.detector.channels)

    def check_dependencies(self) -> None:
        for channel in self.detector.channels:
            channel.check_dependencies()
