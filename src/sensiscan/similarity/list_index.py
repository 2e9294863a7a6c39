"""Matches fingerprints against PDQ and vPDQ hashes from a list."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sensiscan.kernels import pdq
from sensiscan.kernels.native import PixelArray
from sensiscan.similarity.frames import FrameRecords
from sensiscan.similarity.keys import MIN_CONTRAST, ORIENTATION_COUNT

_HASH_BITS = 8 * pdq.HASH_BYTES
_MAX_EXHAUSTIVE_HASHES = 20_000
_TABLE_COUNT, _TABLE_BITS = 16, 16
"""Within a distance of 31, one of 16 parts differs by at most one bit, so no match is missed."""
_MAX_REPEAT_DISTANCE = 12
_MAX_TIME_ERROR_SECONDS, _MAX_NEIGHBOUR_DISTANCE = 0.2, 80
"""The listed frame may lie between two of ours. Unrelated frames are about 128 apart."""
_MIN_DISTINCT_FRAMES, _SUFFICIENT_DISTINCT_FRAMES, _MIN_MATCHED_FRACTION = 2, 15, 0.7
_MAX_ALIGNMENT_ATTEMPTS = 4


class ListMatch(NamedTuple):
    distance: int
    time: float
    entry_index: int


class _Hit(NamedTuple):
    distance: int
    frame_index: int
    hash_index: int
    orientation: int


class ListIndex:
    def __init__(self, entries: Sequence[tuple[bytes, Sequence[float] | None]]) -> None:
        """An entry has one hash, or a video's hashes with their times."""
        import faiss

        data = b"".join(hashes for hashes, _ in entries)
        self._variants = _orient_hashes(np.frombuffer(data, np.uint8).reshape(-1, pdq.HASH_BYTES))
        self._times = [times for _, times in entries]
        self._starts = np.cumsum([0, *(len(hashes) // pdq.HASH_BYTES for hashes, _ in entries)])
        hashes = self._variants.reshape(-1, pdq.HASH_BYTES)
        if len(hashes) <= _MAX_EXHAUSTIVE_HASHES:
            self._index: Any = faiss.IndexBinaryFlat(_HASH_BITS)
        else:
            self._index = faiss.IndexBinaryMultiHash(_HASH_BITS, _TABLE_COUNT, _TABLE_BITS)
            self._index.nflip = 1
        self._index.add(hashes)

    def find_matches(self, batch: Sequence[tuple[FrameRecords, bool]]) -> list[ListMatch | None]:
        """Return the closest match of each (frames, whether they are a video's)."""
        frames = np.concatenate([frames for frames, _ in batch])
        starts = np.cumsum([0, *(len(frames) for frames, _ in batch)])
        usable = np.flatnonzero(frames["quality"] >= pdq.MIN_QUALITY)
        hits: list[dict[int, list[_Hit]]] = [defaultdict(list) for _ in batch]
        for name in ("pdq", "content_hash"):
            radius = pdq.MAX_MATCH_DISTANCE + 1
            limits, distances, labels = self._index.range_search(frames[name][usable], radius)
            indices = np.repeat(usable, np.diff(limits).astype(np.intp))
            owners = np.searchsorted(starts, indices, "right") - 1
            orientations, hash_indices = np.divmod(labels, self._variants.shape[1])
            entries = np.searchsorted(self._starts, hash_indices, "right") - 1
            fields = distances, indices - starts[owners], hash_indices - self._starts[entries]
            rows = np.column_stack([owners, entries, *fields, orientations]).astype(int)
            for owner, entry_index, *hit in rows.tolist():
                hits[owner][entry_index].append(_Hit(*hit))
        return [
            min(self._iter_matches(*item, found), default=None)
            for item, found in zip(batch, hits, strict=True)
        ]

    def _iter_matches(
        self, frames: FrameRecords, is_video: bool, hits_by_entry: dict[int, list[_Hit]]
    ) -> Iterator[ListMatch]:
        for entry_index, hits in hits_by_entry.items():
            hits = [hit for hit in hits if frames["grid"][hit.frame_index].std() >= MIN_CONTRAST]
            if times := self._times[entry_index]:
                variants = self._variants[:, slice(*self._starts[entry_index : entry_index + 2])]
                weights = _weigh_frames(variants[0])
                if is_video:
                    hits = _align_video(frames, hits, variants, np.array(times), weights)
                else:  # A frame that the video repeats may be a title card.
                    is_frozen = weights.sum() < _MIN_DISTINCT_FRAMES - 0.5
                    hits = [hit for hit in hits if is_frozen or weights[hit.hash_index] == 1]
            if hits:
                hit = min(hits)
                yield ListMatch(hit.distance, float(frames["time"][hit.frame_index]), entry_index)


def _orient_hashes(hashes: PixelArray) -> PixelArray:
    """Return about the hashes of the mirrored and rotated images: odd frequencies change sign."""
    bits, is_odd = pdq.unpack_hashes(hashes), np.arange(1, pdq.DCT_SIDE + 1, dtype=np.uint8) % 2
    variants = []
    for orientation in range(ORIENTATION_COUNT):
        flipped = bits ^ (is_odd * (orientation & 1) ^ is_odd[:, None] * (orientation >> 1 & 1))
        variants.append(pdq.pack_hashes(flipped.swapaxes(1, 2) if orientation & 4 else flipped))
    return np.stack(variants)


def _weigh_frames(hashes: PixelArray) -> np.ndarray:
    """Give each run of repeated frames a total weight of 1."""
    is_new = pdq.compute_distances(hashes[1:], hashes[:-1]) > _MAX_REPEAT_DISTANCE
    runs = np.cumsum(np.r_[False, is_new])
    return np.asarray(1 / np.bincount(runs)[runs])


def _align_video(
    frames: FrameRecords,
    hits: list[_Hit],
    variants: PixelArray,
    times: np.ndarray,
    weights: np.ndarray,
) -> list[_Hit]:
    """Return the hits of an alignment at which most of the listed frames have a close one."""
    alignments = defaultdict(list)
    for hit in hits:
        offset = frames["time"][hit.frame_index] - times[hit.hash_index]
        alignments[hit.orientation, round(offset / _MAX_TIME_ERROR_SECONDS)].append(hit)
    votes = {
        key: sum(weights[index] for index in {hit.hash_index for hit in found})
        for key, found in alignments.items()
    }
    for key, _ in Counter(votes).most_common(_MAX_ALIGNMENT_ATTEMPTS):
        best = min(alignments[key])
        targets = times + frames["time"][best.frame_index] - times[best.hash_index]
        following = np.searchsorted(frames["time"], targets)[:, None]
        nearby = frames[(following + np.arange(-2, 2)).clip(0, len(frames) - 1)]
        is_near = abs(nearby["time"] - targets[:, None]) <= _MAX_TIME_ERROR_SECONDS
        listed = variants[best.orientation][:, None]
        distances = [pdq.compute_distances(nearby[n], listed) for n in ("pdq", "content_hash")]
        is_close = is_near & (np.minimum(*distances) <= _MAX_NEIGHBOUR_DISTANCE)
        matched, tested = (round(weights[m.any(axis=1)].sum(), 3) for m in (is_close, is_near))
        required = max(
            min(_MIN_DISTINCT_FRAMES, weights.sum() / 1.5), _MIN_MATCHED_FRACTION * tested
        )
        if matched >= min(required, _SUFFICIENT_DISTINCT_FRAMES):
            return alignments[key]
    return []
