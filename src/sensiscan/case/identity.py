"""Decides whether a path holds an exhibit, by comparing a sample of the exhibit's files."""

import json
import os
import random
import stat
from collections import Counter
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from sqlite_utils import Database

from sensiscan.case.records import EvidenceRoot, decode_locator
from sensiscan.case.schema import UNDER_PATH
from sensiscan.case.succession import IS_FINDING, retire_file
from sensiscan.evidence.hashing import hash_stream
from sensiscan.evidence.host_files import (
    compute_sparse_hash,
    format_stat,
    open_host_file,
    stat_host_file,
)
from sensiscan.evidence.mounts import relocate_path
from sensiscan.evidence.walk import HostEntryKind, compute_stat_signature, walk_tree
from sensiscan.formatting import escape_invalid_utf8

_SAMPLE_FILE_COUNT = 200
_MAX_SPARSE_HASH_COUNT = 16
_MAX_HASHED_FILE_BYTES = 16 << 20
_MAX_HASHED_SAMPLE_BYTES = 256 << 20
_MIN_UNTOUCHED_FRACTION = 0.25
_FAT_TICK_NANOSECONDS = 10**7

_HOST_FILES = f"""FROM files INDEXED BY files_by_path WHERE {UNDER_PATH} AND exhibit_id = :exhibit
    AND container_id IS NULL AND replaced_run_id IS NULL AND absent_run_id IS NULL"""


class _FileMatch(Enum):
    UNTOUCHED = auto()
    """It has its change time, which no copy keeps: this is the file system that was scanned."""
    EQUAL = auto()
    EQUAL_SIZE = auto()
    """The case has nothing else to compare."""
    CHANGED = auto()
    MISSING = auto()
    ADDED = auto()


class _SampledFile(NamedTuple):
    host: str
    kind: str
    size: int | None
    modified: float | None
    stat_signature: str | None
    sparse_hash: str | None
    sha256: str | None


class RootSample:
    """The host files under one root that identify it: findings, large files and random ones."""

    def __init__(self, db: Database, root: EvidenceRoot) -> None:
        self.root, self._db = root, db

    @cached_property
    def files(self) -> list[_SampledFile]:
        execute, parameters = (
            self._db.conn.execute,
            _build_root_parameters(self.root.exhibit_id, self.root.path),
        )
        all_ids, required_ids = map(
            json.loads,
            execute(
                f"""SELECT json_group_array(id), json_group_array(id) FILTER (WHERE sparse_hash
                    IS NOT NULL) {_HOST_FILES} AND size IS NOT NULL""",
                parameters,
            ).fetchone(),
        )
        # Two drives of one make, or with one operating system, may differ in little else.
        finding_ids = execute(
            f"""SELECT coalesce(container_id, id) FROM files WHERE exhibit_id = :exhibit
                AND replaced_run_id IS NULL AND content_id IN (SELECT content_id FROM results
                    UNION SELECT content_id FROM matches) AND {IS_FINDING}""",
            parameters,
        )
        sampled_ids = []
        for ids in (all_ids, sorted({id_ for (id_,) in finding_ids}.intersection(all_ids))):
            sampled_ids += random.Random(0).sample(ids, min(len(ids), _SAMPLE_FILE_COUNT))
        rows = execute(
            """SELECT locator, path, kind, size, modified, stamp, sparse_hash, sha256 FROM files
               LEFT JOIN contents ON contents.id = content_id
               WHERE files.id IN (SELECT value FROM json_each(?))""",
            (json.dumps(sampled_ids + required_ids),),
        )
        return [_SampledFile(decode_locator(*row[:2]).host, *row[2:]) for row in rows]

    def has_rows_under(self, path: str) -> bool:
        query = f"SELECT 1 {_HOST_FILES}"
        return bool(
            self._db.conn.execute(
                query, _build_root_parameters(self.root.exhibit_id, path)
            ).fetchone()
        )

    def count_new_files(self, location: str) -> Counter[_FileMatch]:
        """Count all files at `location` that were `ADDED`, or have `CHANGED` in size."""
        counts: Counter[_FileMatch] = Counter()
        query = f"SELECT size {_HOST_FILES} LIMIT 1"
        for entry in walk_tree(location):
            path = relocate_path(entry.path, {location: self.root.path})
            row = self._db.conn.execute(
                query, _build_root_parameters(self.root.exhibit_id, path)
            ).fetchone()
            if not row:
                counts[_FileMatch.ADDED] += self.root.walked
            elif entry.kind is HostEntryKind.FILE and entry.stat:
                counts[_FileMatch.CHANGED] += row[0] not in (None, entry.stat.st_size)
        return counts


class RootComparison:
    """How much of a root's sample is at `location`."""

    def __init__(self, sample: RootSample, location: str) -> None:
        self.sample, self.root, self.location = sample, sample.root, location
        self._remaining_bytes = _MAX_HASHED_SAMPLE_BYTES
        self._counts = Counter(map(self._compare_file, sample.files))
        self.sampled_count = len(sample.files)
        self.different_count = self._counts[_FileMatch.CHANGED] + self._counts[_FileMatch.MISSING]

    @property
    def is_untouched(self) -> bool:
        """It is the very file system that was scanned, perhaps with changes."""
        minimum = max(1, self.sampled_count * _MIN_UNTOUCHED_FRACTION)
        return self._counts[_FileMatch.UNTOUCHED] >= minimum

    @property
    def is_similar(self) -> bool:
        """Most of the sample agrees, as it also does on another drive of the same kind."""
        return self.is_untouched or 2 * self.different_count < self.sampled_count

    @property
    def is_consistent(self) -> bool:
        """Enough agrees to accept the exhibit's label: files were only added, or only removed."""
        if self.is_untouched or not self.is_similar:
            return self.is_untouched
        if self._counts[_FileMatch.CHANGED] or self._new_file_counts[_FileMatch.CHANGED]:
            return False
        return not (self._counts[_FileMatch.MISSING] and self._new_file_counts[_FileMatch.ADDED])

    @cached_property
    def _new_file_counts(self) -> Counter[_FileMatch]:
        return self.sample.count_new_files(self.location)

    @cached_property
    def is_certain(self) -> bool:
        """Enough agrees to recognise the exhibit without a label."""
        if self.is_untouched:
            return True
        has_equal_files = self._counts[_FileMatch.EQUAL] and not self.different_count
        return bool(has_equal_files) and not self._new_file_counts.total()

    @property
    def is_single_edited_file(self) -> bool:
        """The root has one file, under its old name: there is nothing else to compare."""
        files = self.sample.files
        if len(files) != 1 or self._counts[_FileMatch.MISSING]:
            return False
        if files[0].kind == "container" and (self.root.label or files[0].host == self.root.path):
            return False  # A disk image or device is the exhibit itself.
        return not self._new_file_counts[_FileMatch.ADDED]

    def describe_difference(self) -> str:
        if not self.different_count:
            return "it has added or resized files, or too few can be compared"
        return (
            f"{self.different_count} of {self.sampled_count} compared files differ or are missing"
        )

    def _compare_file(self, file: _SampledFile) -> _FileMatch:
        host = relocate_path(file.host, {self.root.path: self.location})
        try:
            result = os.lstat(host) if file.kind == "special" else stat_host_file(host)
            if result.st_size != file.size:
                return _FileMatch.CHANGED
            # The second applies to a first segment whose later segments were added since.
            signatures = (
                compute_stat_signature(host, result),
                format_stat(result, include_inode=False),
            )
            if file.stat_signature in signatures:
                # FAT stores the creation time instead, which two drives of one make can share.
                is_change_time = result.st_ctime_ns % _FAT_TICK_NANOSECONDS
                return _FileMatch.UNTOUCHED if is_change_time else _FileMatch.EQUAL
            is_equal = self._compare_content(file, host, result)
        except OSError:
            return _FileMatch.MISSING
        if is_equal is None:
            return _FileMatch.EQUAL if result.st_mtime == file.modified else _FileMatch.EQUAL_SIZE
        return _FileMatch.EQUAL if is_equal else _FileMatch.CHANGED

    def _compare_content(
        self, file: _SampledFile, host: str, result: os.stat_result
    ) -> bool | None:
        """Return None if the case has no hash that is cheap to check."""
        is_small = result.st_size <= min(_MAX_HASHED_FILE_BYTES, self._remaining_bytes)
        if file.sha256 and is_small and stat.S_ISREG(result.st_mode):
            self._remaining_bytes -= result.st_size
            with open_host_file(host) as stream:
                return hash_stream(stream).sha256 == file.sha256
        return compute_sparse_hash(host) == file.sparse_hash if file.sparse_hash else None


def list_nested_locations(root: EvidenceRoot, directory: str) -> list[str]:
    """Return the paths below `directory` that end like the root's location."""
    parts = Path(root.location).parts[1:]
    paths = (Path(directory, *parts[start:]) for start in range(len(parts)))
    return [str(path) for path in paths if os.path.lexists(path)]


def store_sparse_hashes(
    db: Database, run_id: int, exhibit_id: int, path: str, location: str
) -> None:
    """Fingerprint the largest disk images and videos, which are too slow to identify by hash."""
    rows = db.conn.execute(
        f"""SELECT id, locator, path, sparse_hash {_HOST_FILES} AND kind != 'special'
            AND (kind = 'container' OR size > {_MAX_HASHED_FILE_BYTES})
            ORDER BY size DESC LIMIT {_MAX_SPARSE_HASH_COUNT}""",
        _build_root_parameters(exhibit_id, path),
    ).fetchall()
    for file_id, locator, file_path, sparse_hash in rows:
        if sparse_hash is None:
            host = relocate_path(decode_locator(locator, file_path).host, {path: location})
            with suppress(OSError):  # The scan records it when it reads the file.
                values = compute_sparse_hash(host), file_id
                db.conn.execute("UPDATE files SET sparse_hash = ? WHERE id = ?", values)
                _retire_renamed_container(db, run_id, exhibit_id, values[0])


def _retire_renamed_container(db: Database, run_id: int, exhibit_id: int, sparse_hash: str) -> None:
    """A large container has no content hash by which its new row could succeed the old one."""
    row = db.conn.execute(
        """SELECT id FROM files INDEXED BY files_absent WHERE absent_run_id IS NOT NULL
           AND replaced_run_id IS NULL AND content_id IS NULL AND kind = 'container'
           AND exhibit_id = ? AND sparse_hash = ?""",
        (exhibit_id, sparse_hash),
    ).fetchone()
    if row:
        retire_file(db, run_id, *row)


def _build_root_parameters(exhibit_id: int, path: str) -> dict[str, object]:
    return {"exhibit": exhibit_id, "path": escape_invalid_utf8(path)}
