"""Zero-shot models, which `scan --find` builds from a text description."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files

import msgspec
import numpy as np

from sensiscan.channels.base import ChannelSettings, Features
from sensiscan.channels.semantic import SemanticSettings
from sensiscan.inference.tokenizer import normalize_text, tokenize_text
from sensiscan.inference.weights import PINNED_SHA256, REPOSITORY, VOCABULARY_FILENAME, Sha256
from sensiscan.kernels.native import FloatArray
from sensiscan.models.base import Manifest, ScorerState, TrackCoverage
from sensiscan.models.frame.confirmation import spread_scores_over_seconds
from sensiscan.models.snippet.fusion import sigmoid
from sensiscan.timeline.snippets import Scores
from sensiscan.types import Timeline

INLINE_PREFIX = "find:"
"""A text model has no file, so its location is this prefix followed by its manifest."""
BACKGROUND_PATH = files("sensiscan.bundled") / "find" / "background.json"
"""The mean embedding of everyday footage."""


class TextManifest(Manifest, frozen=True, kw_only=True, tag="text"):
    name: str
    concept: str
    text: str
    channel: SemanticSettings
    vocabulary: Sha256
    background: Sha256
    midpoint: float = 0.08
    """A frame scores 0.5 if its cosine with the text exceeds the background's by this much."""
    slope: float = 60.0


def build_text_manifest(text: str) -> TextManifest:
    """Raise if the vocabulary is not installed or `text` cannot be tokenized."""
    # An underscore would join two words, and a leading sign would start a spreadsheet formula.
    text = " ".join(text.replace("_", " ").split()).lstrip("=+-@ ")
    tokenize_text(text, PINNED_SHA256[VOCABULARY_FILENAME])
    # Cases identify the model by the hash of this JSON, so even the description must not change.
    return TextManifest(
        name=f"find {text}",
        concept=text,
        description=f"Pictures that {REPOSITORY} likens to this text. Its error rates are unknown.",
        text=text,
        channel=SemanticSettings(),
        vocabulary=PINNED_SHA256[VOCABULARY_FILENAME],
        background=hashlib.sha256(BACKGROUND_PATH.read_bytes()).hexdigest(),
    )


def build_text_locations(texts: Iterable[str], concepts: Iterable[str]) -> Iterator[str]:
    """Yield a location for `load_model` for each text.

    A text that normalizes to one of `concepts` uses that concept, so that "Violence" cannot report
    as not flagged what "violence" flags.
    """
    spellings = {normalize_text(concept.replace("_", " ")): concept for concept in concepts}
    for requested in map(build_text_manifest, texts):
        concept = spellings.setdefault(normalize_text(requested.text), requested.concept)
        manifest = msgspec.structs.replace(build_text_manifest(concept), concept=concept)
        yield INLINE_PREFIX + msgspec.json.encode(manifest).decode()


def get_text_model_weights(location: str) -> str | None:
    """Return the SHA-256 of the network whose embeddings a text model scores, or else None."""
    if not location.startswith(INLINE_PREFIX):
        return None
    return msgspec.json.decode(location[len(INLINE_PREFIX) :], type=TextManifest).channel.weights


@dataclass(frozen=True)
class TextDetector:
    manifest: TextManifest

    @property
    def channels(self) -> list[SemanticSettings]:
        return [self.manifest.channel]

    @cached_property
    def embedding(self) -> FloatArray:
        token_ids = tokenize_text(self.manifest.text, self.manifest.vocabulary)
        from sensiscan.inference.siglip import load_text_encoder

        return load_text_encoder(self.manifest.channel.weights).embed_tokens(token_ids)

    @cached_property
    def _background_cosine(self) -> float:
        return float(np.array(msgspec.json.decode(BACKGROUND_PATH.read_bytes())) @ self.embedding)

    def score_cosines(self, cosines: FloatArray) -> Scores:
        margins = cosines - self._background_cosine - self.manifest.midpoint
        return sigmoid(self.manifest.slope * margins)

    def create_scorer(self, start_seconds: float = 0.0) -> "TextTrackScorer":
        return TextTrackScorer(self)


@dataclass
class TextScorerState(ScorerState):
    times: list[float] = field(default_factory=list)
    cosines: list[float] = field(default_factory=list)


class TextTrackScorer:
    """Scores a track by its best frame, since an object may be visible only briefly."""

    def __init__(self, detector: TextDetector) -> None:
        self._detector, self._state = detector, TextScorerState()

    def add_features(self, channel: ChannelSettings, features: Features) -> None:
        # In float64, so that the order of summation does not affect the score.
        cosines = features.values.astype(np.float64) @ self._detector.embedding
        self.merge_state(TextScorerState(features.times.tolist(), cosines.tolist()))

    def export_state(self) -> TextScorerState:
        return self._state

    def merge_state(self, state: ScorerState) -> None:
        assert isinstance(state, TextScorerState)
        self._state.times += state.times
        self._state.cosines += state.cosines

    def finish(self, coverage: TrackCoverage) -> Timeline:
        if not self._state.times:
            return coverage.create_unscored_timeline()
        scores = self._detector.score_cosines(np.array(self._state.cosines, np.float32))
        times = np.array(self._state.times)
        seconds = spread_scores_over_seconds(
            times, scores, coverage.duration, is_full_pass=coverage.is_complete
        ).astype(np.float32)
        return Timeline(float(np.nanmax(seconds)), seconds)
