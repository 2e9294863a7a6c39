"""The manifests of a frame model and of an ensemble of frame classifiers."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from sensiscan.channels.frames import NetworkScorer, SampledFrameSettings
from sensiscan.channels.keyframes import MAX_KEY_FRAME_COUNT, KeyFrameSettings, SelectionMethod
from sensiscan.models.base import Manifest, ReadFile
from sensiscan.models.frame import detector
from sensiscan.models.frame.network_spec import NetworkSpec, PositiveClasses, load_scorer
from sensiscan.models.frame.pooling import EnsembleMethod, FramePooling
from sensiscan.timeline.frame_sampling import NoiseRule


class _FrameSelectionManifest(Manifest, frozen=True, kw_only=True):
    selection: SelectionMethod | Literal["stills"] = "stills"
    key_frames: Annotated[int, Meta(ge=2, le=MAX_KEY_FRAME_COUNT)] = 10

    def create_channel_settings(
        self, scorer: NetworkScorer, noise: NoiseRule
    ) -> detector.FrameChannelSettings:
        if self.selection == "stills":
            return SampledFrameSettings(scorer=scorer)
        return KeyFrameSettings(
            scorer=scorer,
            selection=self.selection,
            count=self.key_frames,
            noise=noise,
            threshold=self.threshold,
        )


class FrameManifest(_FrameSelectionManifest, frozen=True, kw_only=True, tag="frames"):
    network: NetworkSpec
    positive: PositiveClasses = None
    pooling: FramePooling = "max"
    noise: NoiseRule | Literal["confirmation"] | None = None

    def load_detector(self, read_file: ReadFile) -> detector.FrameDetector:
        uses_key_frames = self.selection != "stills"
        noise = self.noise or ("none" if uses_key_frames else "confirmation")
        if noise in (("confirmation",) if uses_key_frames else ("neighbours", "extension")):
            raise ValueError(f"`noise` {noise} is incompatible with `selection` {self.selection}")
        scorer = load_scorer(self.network, self.positive, read_file)
        channel = self.create_channel_settings(scorer, "none" if noise == "confirmation" else noise)
        rule = detector.SingleNetworkRule(self.pooling, noise, self.threshold, uses_key_frames)
        return detector.FrameDetector([channel], rule)


class EnsembleMember(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    network: NetworkSpec
    positive: PositiveClasses = None


class EnsembleManifest(_FrameSelectionManifest, frozen=True, kw_only=True, tag="ensemble"):
    members: Annotated[tuple[EnsembleMember, ...], Meta(min_length=2)]
    joining: EnsembleMethod
    weights: tuple[float, float, float, float]
    """The weights of the maximum, minimum, median and mean of the members' combined scores."""
    bias: float

    def load_detector(self, read_file: ReadFile) -> detector.FrameDetector:
        scorers = [load_scorer(m.network, m.positive, read_file) for m in self.members]
        channels = [self.create_channel_settings(scorer, "none") for scorer in scorers]
        rule = detector.EnsembleRule(self.joining, self.key_frames, self.weights, self.bias)
        return detector.FrameDetector(channels, rule)
