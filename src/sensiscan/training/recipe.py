"""The training options. Those that are None are selected by cross-validation."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import msgspec

from sensiscan.channels.registry import CHANNEL_NAMES, AnyDescriptorSettings
from sensiscan.errors import DatasetError, UsageError
from sensiscan.kernels.native import FloatArray
from sensiscan.models.snippet.fusion import FusionMethod
from sensiscan.models.text import build_text_manifest
from sensiscan.timeline.snippets import SnippetLayout
from sensiscan.training.dataset import Clip
from sensiscan.training.embedding_basis import compute_hint_direction
from sensiscan.training.folds import count_minority_groups

RecipePooling = Literal["snippets", "video", "vote"]
CANDIDATE_CHANNELS = "rflow:blocks=16+hog:spacing=3,hog:spacing=3,rtrof,mfcc"
_FIXED_LAYOUTS = {"video": SnippetLayout(None), "vote": SnippetLayout(0.5, 0.5)}
_OPTION_RANGES = {
    "smoothing": (0, 60),
    "threshold": (0.001, 1),
    "false_alarms": (0, 1),
    "copies": (0, 20),
    "positive_share": (0.51, 1),
    "negative_share": (0.5, 1),
}


@dataclass(frozen=True)
class ClassifierSpec:
    """The input of one classifier."""

    channels: tuple[AnyDescriptorSettings, ...]
    layout: SnippetLayout

    @property
    def name(self) -> str:
        return "+".join(channel.name for channel in self.channels)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    channels: str | None = None
    """Such as "flow+hog,mfcc:length=5:step=2"; by default the best subset of CANDIDATE_CHANNELS.

    Commas separate classifiers, whose scores are fused. A plus combines channels in one classifier.
    """
    pooling: RecipePooling = "snippets"
    """Overlapping snippets, one vector for the whole video, or a vote among single frames."""
    fusion: FusionMethod | None = None
    smoothing: float | None = None
    threshold: float | None = None
    false_alarms: float | None = None
    """The largest fraction of files that may be flagged in data sets without positives."""
    copies: int = 1
    """The number of augmented copies of each clip."""
    positive_share: float = 0.8
    negative_share: float = 1.0
    """The fraction of a snippet that must be inside, or outside, the spans to be trained on."""
    hints: Sequence[str] = ()
    counter_hints: Sequence[str] = ()
    """Descriptions of the positives, and of the negatives, for the `semantic` channel."""

    def __post_init__(self) -> None:
        for name, (low, high) in _OPTION_RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                option = name.replace("_", "-")
                raise UsageError(f"--{option} must be between {low} and {high}; got {value:g}")
        if self.pooling != "snippets" and self.smoothing:
            raise UsageError("--smoothing requires --pooling snippets")
        if self.pooling == "vote" and self.fusion:
            raise UsageError("--pooling vote cannot be combined with --fusion")
        if not self.classifier_specs:
            raise UsageError(f"--channels needs at least one of {', '.join(CHANNEL_NAMES)}")
        has_semantic = any(channel.name == "semantic" for channel in self.required_channels)
        if (self.hints or self.counter_hints) and not (self.hints and has_semantic):
            raise UsageError("--hint requires the semantic channel; --counter-hint requires --hint")

    @property
    def name(self) -> str:
        parts = [self.channels or "auto", self.fusion, self.pooling != "snippets" and self.pooling]
        return ", ".join(part for part in parts if part)

    @cached_property
    def hint_direction(self) -> FloatArray | None:
        return compute_hint_direction(self.hints, self.counter_hints)

    @cached_property
    def classifier_specs(self) -> list[ClassifierSpec]:
        text = CANDIDATE_CHANNELS if self.channels is None else self.channels
        entries = re.findall(r"[^,;\s]+", re.sub(r"\s*\+\s*", "+", text).lower())
        return list(dict.fromkeys(map(self._parse_classifier, entries)))

    @property
    def required_channels(self) -> list[AnyDescriptorSettings]:
        return list(dict.fromkeys(c for spec in self.classifier_specs for c in spec.channels))

    def count_groups(self, clips: Collection[Clip]) -> int:
        return count_minority_groups(clips, per_second=self.pooling == "snippets")

    def check_requirements(self, clips: Collection[Clip]) -> None:
        """Raise if the recipe cannot be trained on `clips`. Nothing is decoded."""
        self.count_groups(clips)
        for channel in self.required_channels:
            channel.check_dependencies()
        for text in (*self.hints, *self.counter_hints):
            build_text_manifest(text)
        negative_datasets = {c.dataset for c in clips} - {c.dataset for c in clips if c.is_positive}
        if self.false_alarms is not None and not negative_datasets:
            raise DatasetError("--false-alarms requires a data set that has only negatives")

    def _parse_classifier(self, entry: str) -> ClassifierSpec:
        channels: list[AnyDescriptorSettings] = []
        layout_fields: dict[str, Any] = {}
        try:
            for name, *settings in (text.split(":") for text in entry.split("+")):
                if name not in CHANNEL_NAMES:
                    raise UsageError(f"no channel '{name}'; choose from {', '.join(CHANNEL_NAMES)}")
                fields = dict(text.partition("=")[::2] for text in settings) | {"name": name}
                layout_fields |= {k: fields.pop(k) for k in ("length", "step") if k in fields}
                channels.append(msgspec.convert(fields, AnyDescriptorSettings, strict=False))
            layout = msgspec.convert(layout_fields, SnippetLayout, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(f"--channels '{entry}': {error}") from error
        if layout_fields and self.pooling != "snippets":
            raise UsageError(f"--channels '{entry}': length and step require --pooling snippets")
        if len({channel.is_audio for channel in channels}) > 1:
            raise UsageError(
                f"--channels '{entry}': audio and video channels cannot share a classifier, "
                "because audio can be missing; separate them with a comma"
            )
        # The first channel determines which snippets are scored.
        channels.sort(key=lambda channel: not channel.describes_motion)
        layout = _FIXED_LAYOUTS.get(self.pooling, layout)
        return ClassifierSpec(tuple(dict.fromkeys(channels)), layout)
