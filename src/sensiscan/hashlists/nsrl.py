"""Reads an NSRL RDS version 3 database, minimal or full. It has hundreds of millions of rows."""

import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sensiscan.hashlists.base import NO_LABEL, EntryLabel, HashListError

_SHA256_BYTES = 32
_BATCH_ROWS = 1 << 16
_PARTITION_COUNT = 256


class NsrlDatabase:
    """Queries an indexed table in place. Without an index, it loads the distinct digests."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if any(Path(f"{path}{suffix}").exists() for suffix in ("-wal", "-journal")):
            raise HashListError(f"{path}: the database is open elsewhere or was not closed cleanly")
        # immutable=1 takes no lock and creates no journal, so a read-only share works.
        uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        with self._translate_errors():
            self._connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
            weakref.finalize(self, self._connection.close)
            execute = self._connection.execute
            # In the full database, FILE is a view that joins METADATA and cannot use an index.
            is_full = execute("SELECT 1 FROM pragma_table_info('METADATA') WHERE name = 'sha256'")
            table = "METADATA" if is_full.fetchone() else "FILE"
            if not execute(f"SELECT sha256 FROM {table} LIMIT 1").fetchone():
                raise HashListError(f"{path}: it contains no hashes")
            self._lookup_sql = f"SELECT 1 FROM {table} WHERE sha256 IN (?, ?) LIMIT 1"
            query_plan = execute(f"EXPLAIN QUERY PLAN {self._lookup_sql}", ("", "")).fetchall()
            is_indexed = not any("SCAN" in step[-1] for step in query_plan)
            query = f"SELECT sha256 FROM {table} WHERE length(sha256) = {2 * _SHA256_BYTES}"
            self._partitions = None if is_indexed else _load_partitions(execute(query))

    def find_labels(self, digest: bytes) -> list[EntryLabel]:
        if len(digest) != _SHA256_BYTES:
            return []
        if self._partitions:
            digests = self._partitions[digest[0]]
            is_listed = digests.searchsorted(digest) < digests.searchsorted(digest, "right")
            return [NO_LABEL] if is_listed else []
        with self._translate_errors():
            rows = self._connection.execute(self._lookup_sql, (digest.hex().upper(), digest.hex()))
            return [NO_LABEL for _ in rows]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, TypeError, ValueError) as error:
            raise HashListError(
                f"{self._path}: corrupt, or not an NSRL RDS version 3 database ({error})"
            ) from error


def _load_partitions(cursor: sqlite3.Cursor) -> list[NDArray[np.bytes_]]:
    """Return the sorted, distinct digests by first byte. Most rows repeat an earlier digest."""
    dtype = f"S{_SHA256_BYTES}"
    partitions = [np.empty(0, dtype)] * _PARTITION_COUNT
    pending = [bytearray() for _ in partitions]

    def merge_pending(index: int) -> None:
        merged = np.concatenate([partitions[index], np.frombuffer(pending[index], dtype)])
        merged.sort(kind="stable")  # It exploits the sorted runs.
        is_first = np.ones(len(merged), bool)
        is_first[1:] = merged[1:] != merged[:-1]
        partitions[index], pending[index] = merged[is_first], bytearray()

    while rows := cursor.fetchmany(_BATCH_ROWS):
        batch = np.sort(np.frombuffer(bytes.fromhex("".join(row[0] for row in rows)), dtype))
        first_bytes = batch.view(np.uint8)[::_SHA256_BYTES]
        boundaries = first_bytes.searchsorted(np.arange(1, _PARTITION_COUNT))
        for index, digests in enumerate(np.split(batch, boundaries)):
            pending[index] += digests.tobytes()
            if 4 * len(pending[index]) > partitions[index].nbytes:
                merge_pending(index)
    for index in range(_PARTITION_COUNT):
        merge_pending(index)
    return partitions
