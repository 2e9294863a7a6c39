"""Stores millions of digests as sorted arrays of raw bytes."""

from array import array
from collections.abc import Iterable

import numpy as np

from sensiscan.hashlists.base import ALGORITHMS, EntryLabel, ListedDigest

_TAG_BYTES = 4
_MIN_TAG, _MAX_TAG = bytes(_TAG_BYTES), b"\xff" * _TAG_BYTES


class DigestTable:
    """Each row is a digest followed by a tag (its label's index), so one sort orders both."""

    def __init__(self, entries: Iterable[ListedDigest]) -> None:
        tags: dict[EntryLabel, bytes] = {}
        buffers = {length: array("B") for length in ALGORITHMS}
        for digest, label in entries:
            if (tag := tags.get(label)) is None:
                tag = tags[label] = len(tags).to_bytes(_TAG_BYTES)
            buffers[len(digest)].frombytes(digest + tag)
        self.labels = list(tags)
        self._rows_by_length = {}
        self.digest_count = 0
        for length, buffer in buffers.items():
            if buffer:
                rows = np.frombuffer(buffer, f"S{length + _TAG_BYTES}")
                rows.sort()
                self._rows_by_length[length] = rows
                digests = rows.view(_build_row_dtype(length))["digest"]
                self.digest_count += 1 + int(np.count_nonzero(digests[1:] != digests[:-1]))

    def find_labels(self, digest: bytes) -> list[EntryLabel]:
        rows = self._rows_by_length.get(len(digest))
        if rows is None:
            return []
        start, end = rows.searchsorted(np.array([digest + _MIN_TAG, digest + _MAX_TAG]))
        if start == end:
            return []
        # A digest may be listed under several categories.
        tags = np.unique(rows[start:end]).view(_build_row_dtype(len(digest)))["tag"]
        return [self.labels[tag] for tag in tags]


def _build_row_dtype(digest_bytes: int) -> list[tuple[str, str]]:
    return [("digest", f"S{digest_bytes}"), ("tag", f">u{_TAG_BYTES}")]
