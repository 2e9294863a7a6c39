"""Collects a video's embeddings for the case, and scores stored embeddings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from sensiscan.channels.base import ChannelSettings, Features
from sensiscan.channels.semantic import EMBEDDING_LENGTH, SemanticSettings
from sensiscan.models.base import Model, TrackCoverage
from sensiscan.types import Embeddings, Timeline

_TrackChannel = tuple[int, ChannelSettings]


class EmbeddingCollector:
    def __init__(self, channels: Iterable[ChannelSettings]) -> None:
        self._channels = {channel for channel in channels if isinstance(channel, SemanticSettings)}
        self._spans: dict[_TrackChannel, list[NDArray[np.float64]]] = defaultdict(list)
        self._vectors: dict[_TrackChannel, bytearray] = defaultdict(bytearray)

    def add_features(self, track: int, channel: ChannelSettings, features: Features) -> None:
        # All the rows of a semantic channel's batch hold the same embedding.
        if channel in self._channels:
            self._spans[track, channel].append(features.times[[0, -1]])
            self._vectors[track, channel] += features.values[0].tobytes()

    def iter_embeddings(self, tracks: Iterable[int]) -> Iterator[Embeddings]:
        for track, channel in product(tracks, self._channels):
            spans = np.reshape(self._spans[track, channel], (-1, 2))
            values = np.frombuffer(self._vectors[track, channel], np.float16)
            vectors = values.reshape(-1, EMBEDDING_LENGTH)
            yield Embeddings(channel.weights, channel.load_encoder().engine, track, spans, vectors)


def concatenate_embeddings(chunks: Iterable[Embeddings]) -> list[Embeddings]:
    """Concatenate the embeddings of consecutive chunks, for each network and track."""
    groups: dict[tuple[str, int], list[Embeddings]] = defaultdict(list)
    for chunk in chunks:
        groups[chunk.weights, chunk.track].append(chunk)
    return [
        Embeddings(
            weights,
            "; ".join(dict.fromkeys(chunk.engine for chunk in group)),
            track,
            np.concatenate([chunk.spans for chunk in group]),
            np.concatenate([chunk.vectors for chunk in group]),
        )
        for (weights, track), group in groups.items()
    ]


def score_embeddings(
    model: Model, stored: Sequence[Embeddings], coverage: TrackCoverage
) -> list[Timeline]:
    """Return a timeline for each track. `model` must use only the semantic channel."""
    (channel,) = model.detector.channels
    scorers = {embeddings.track: model.detector.create_scorer() for embeddings in stored}
    for embeddings in stored:
        for span, vector in zip(embeddings.spans, embeddings.vectors, strict=True):
            features = Features(span, np.broadcast_to(vector, (2, EMBEDDING_LENGTH)))
            scorers[embeddings.track].add_features(channel, features)
    return [scorer.finish(coverage) for scorer in scorers.values()]
