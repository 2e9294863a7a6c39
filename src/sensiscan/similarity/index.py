"""Finds the pairs of fingerprints that have similar keys, with a Faiss index."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sensiscan.kernels.native import FloatArray
from sensiscan.similarity.frames import FrameRecords
from sensiscan.similarity.keys import (
    KEY_DTYPE,
    KEY_LENGTH,
    KEY_SCALE,
    RELATIVE_ORIENTATIONS,
    build_picture_keys,
)

CANDIDATE_DTYPE = np.dtype(
    [
        *(("first_id", "<i4"), ("second_id", "<i4"), ("similarity", "<f4")),
        *(("orientation", "u1"), ("first_time", "<f4"), ("second_time", "<f4")),
    ]
)
"""`orientation` maps the second content onto the first. The times are those of the keys."""

_MAX_EXHAUSTIVE_KEYS = 50_000
_BATCH_KEYS, _MAX_QUERY_FRAMES = 16_384, 1000
_EXHAUSTIVE_NEIGHBOURS, _INDEXED_NEIGHBOURS = 24, 8
_MIN_INDEXED_SIMILARITY = 0.78
"""Among that many keys, most have an unrelated neighbour that is nearly this similar."""
_PROBED_LIST_COUNT, _TRAINING_KEYS_PER_LIST, _TRAINING_ITERATIONS = 3, 40, 6


class KeyTable:
    """The keys of many contents, in one array."""

    def __init__(self, rows: Iterable[tuple[int, bool, bytes]]) -> None:
        """`rows` are (content id, whether its copies were already searched for, keys)."""
        data, owners = bytearray(), bytearray()
        for content_id, is_linked, blob in rows:
            data += blob
            owner = (-content_id if is_linked else content_id).to_bytes(4, "little", signed=True)
            owners += owner * (len(blob) // KEY_DTYPE.itemsize)
        self.keys = np.frombuffer(data, KEY_DTYPE)
        signed_ids = np.frombuffer(owners, "<i4")
        self.content_ids, self.is_new = abs(signed_ids), signed_ids > 0

    def get_vectors(self, indices: np.ndarray | slice) -> FloatArray:
        return np.asarray(self.keys["vector"][indices] / np.float32(KEY_SCALE), np.float32)

    def iter_vectors(self) -> Iterator[FloatArray]:
        for start in range(0, len(self.keys), _BATCH_KEYS):
            yield self.get_vectors(slice(start, start + _BATCH_KEYS))

    def find_candidates(self, min_similarity: float, max_per_content: int) -> np.ndarray:
        """Return, best first, the most similar pairs of each new content with any other."""
        queries = np.flatnonzero(self.is_new)
        if not len(queries) or self.content_ids.min() == self.content_ids.max():
            return np.zeros(0, CANDIDATE_DTYPE)
        index, neighbour_count = self._build_index()
        if len(self.keys) > _MAX_EXHAUSTIVE_KEYS:
            min_similarity = max(min_similarity, _MIN_INDEXED_SIMILARITY)
        batches = []
        for start in range(0, len(queries), _BATCH_KEYS):
            batch = queries[start : start + _BATCH_KEYS]
            _, neighbours = index.search(self.get_vectors(batch), neighbour_count)
            first, second = np.repeat(batch, neighbour_count), neighbours.ravel()
            is_pair = (second >= 0) & (self.content_ids[first] != self.content_ids[second])
            pairs = self._describe_pairs(first[is_pair], second[is_pair], min_similarity)
            batches.append(_keep_best(pairs, max_per_content))
        pairs = np.concatenate(batches)
        pairs = pairs[np.argsort(-pairs["similarity"], kind="stable")]
        ids = np.sort([pairs["first_id"], pairs["second_id"]], axis=0).astype(np.int64)
        # A pair stays in both directions if they disagree: each is a chance to align it.
        lags = np.rint((pairs["first_time"] + pairs["second_time"]) / 8).astype(np.int64)
        codes = (ids[0] << 32 | ids[1]) << 2 | (pairs["orientation"] > 0) << 1 | lags & 1
        return pairs[np.sort(np.unique(codes, return_index=True)[1])]

    def rank_contents(self, frames: FrameRecords, limit: int) -> list[int]:
        """Return the `limit` contents whose keys are most similar to one of `frames`."""
        queries = build_picture_keys(frames[:: -(-len(frames) // _MAX_QUERY_FRAMES)])["vector"]
        if not (len(queries) and len(self.keys)):
            return []
        matrix = queries.T.astype(np.float32)
        scores = np.concatenate([(vectors @ matrix).max(axis=1) for vectors in self.iter_vectors()])
        ranked = self.content_ids[np.argsort(-scores)]
        return list(ranked[np.sort(np.unique(ranked, return_index=True)[1])[:limit]].tolist())

    def _build_index(self) -> tuple[Any, int]:
        import faiss

        index: Any
        key_count, metric = len(self.keys), faiss.METRIC_INNER_PRODUCT
        if key_count <= _MAX_EXHAUSTIVE_KEYS:
            index, neighbour_count = faiss.IndexFlatIP(KEY_LENGTH), _EXHAUSTIVE_NEIGHBOURS
        else:
            list_count, neighbour_count = math.isqrt(key_count), _INDEXED_NEIGHBOURS
            description = f"IVF{list_count},PQ{KEY_LENGTH // 2}x4fs"
            index = faiss.index_factory(KEY_LENGTH, description, metric)
            index.cp.niter, index.nprobe = _TRAINING_ITERATIONS, _PROBED_LIST_COUNT
            sample = np.linspace(0, key_count - 1, _TRAINING_KEYS_PER_LIST * list_count, dtype=int)
            index.train(self.get_vectors(sample))
        for vectors in self.iter_vectors():
            index.add(vectors)
        return index, neighbour_count

    def _describe_pairs(
        self, first: np.ndarray, second: np.ndarray, min_similarity: float
    ) -> np.ndarray:
        vectors = self.keys["vector"]
        products = np.einsum("ij,ij->i", vectors[first], vectors[second], dtype=np.int32)
        is_similar = products >= min_similarity * KEY_SCALE**2
        first, second = first[is_similar], second[is_similar]
        pairs = np.zeros(len(first), CANDIDATE_DTYPE)
        pairs["similarity"] = products[is_similar] / KEY_SCALE**2
        pairs["first_id"], pairs["second_id"] = self.content_ids[first], self.content_ids[second]
        times, orientations = self.keys["time"], self.keys["orientation"]
        pairs["first_time"], pairs["second_time"] = times[first], times[second]
        pairs["orientation"] = RELATIVE_ORIENTATIONS[orientations[first], orientations[second]]
        return pairs


def _keep_best(pairs: np.ndarray, max_per_content: int) -> np.ndarray:
    """Keep the best keys of each pair of contents, and each content's best pairs."""
    pairs = pairs[np.lexsort((-pairs["similarity"], pairs["first_id"]))]
    codes = pairs["first_id"].astype(np.int64) << 32 | pairs["second_id"]
    pairs = pairs[np.sort(np.unique(codes, return_index=True)[1])]
    ranks = np.arange(len(pairs)) - np.searchsorted(pairs["first_id"], pairs["first_id"])
    return pairs[ranks < max_per_content]
