"""Stores the results of one run. The caller manages the transactions."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from sqlite_utils import Database

from sensiscan.case import succession
from sensiscan.case.embeddings import store_embeddings
from sensiscan.case.exhibits import ExhibitLocations, read_roots
from sensiscan.case.file_metadata import METADATA_COLUMNS, METADATA_PLACEHOLDERS, encode_metadata
from sensiscan.case.fingerprints import store_fingerprint
from sensiscan.case.records import (
    FileKind,
    FileState,
    decode_locator,
    decode_reason,
    encode_locator,
    encode_reason,
)
from sensiscan.case.schema import UNDER_PATH
from sensiscan.evidence.file_metadata import NO_METADATA, FileMetadata
from sensiscan.evidence.locator import Locator
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.reasons import Reason, ReasonCode, join_reasons
from sensiscan.types import Analysis, DecodingMode, ModelInfo, Status


class DiscoveredFile(NamedTuple):
    """A file that the directory walk or a container listing found."""

    path: str
    locator: Locator
    exhibit_id: int
    container_id: int | None
    size: int | None
    modified: float | None
    stat_signature: str | None
    deleted: bool
    caveat: Reason | None
    """Why the bytes may differ from the original file's."""
    carved_offset: int | None = None
    is_searched: bool = True
    """False if the scan has yet to search it for embedded media, or to list its remainders."""
    metadata: FileMetadata = NO_METADATA


class StoredFile(NamedTuple):
    id: int
    path: str
    locator: Locator
    exhibit_id: int
    kind: str
    caveat: str | None
    stat_signature: str | None
    status: str
    retry: bool
    content_id: int | None
    container_id: int | None
    size: int | None
    is_searched: bool

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class ScheduledFile(NamedTuple):
    """What decides which work a file needs."""

    id: int
    kind: str
    size: int | None
    is_searched: bool
    is_carved: bool


_SELECT_STORED_FILE = """SELECT id, path, locator, exhibit_id, kind, caveat, stamp, status, retry,
                         content_id, container_id, size, searched, run_id, reason_codes,
                         absent_run_id FROM files"""
_UNOPENED_STATUSES = (Status.UNREADABLE, Status.SKIPPED)
# A triage pass never replaces a full pass, and corruption that any pass found stays recorded.
_STATUS_PRECEDENCE = [Status.TRIAGED, Status.COMPLETE, Status.PARTIAL]


class CaseWriter:
    def __init__(self, db: Database, run_id: int, *, retry_encrypted: bool = False) -> None:
        self.db = db
        self._retry_encrypted = retry_encrypted
        self.run_id = run_id
        self._execute = db.conn.execute
        self.locations = ExhibitLocations(read_roots(db))
        """The writer takes and returns locators of the evidence where it is now."""
        self._model_ids = dict(self._execute("SELECT sha256, id FROM models").fetchall())
        rows = self._execute(
            """SELECT id FROM runs WHERE (versions, json_extract(settings, '$.models')) =
               (SELECT versions, json_extract(settings, '$.models') FROM runs WHERE id = ?)""",
            (run_id,),
        )
        self._equivalent_run_ids = {row[0] for row in rows}
        """Runs with this run's versions and models. Other runs' failures are retried."""

    def get_file(self, file_id: int) -> StoredFile:
        row = self._execute(f"{_SELECT_STORED_FILE} WHERE id = ?", (file_id,)).fetchone()
        return self._parse_file_row(row)

    def find_existing_file(self, file: DiscoveredFile) -> StoredFile | None:
        """Return the file's current row. The same path in another exhibit is another file."""
        rows = self._execute(
            f"""{_SELECT_STORED_FILE} INDEXED BY files_by_path WHERE path = ? AND locator IS ?
                AND exhibit_id = ? AND replaced_run_id IS NULL""",
            (file.path, self._encode_locator(file), file.exhibit_id),
        ).fetchall()
        for row in rows:
            if row[-1] is None:
                return self._parse_file_row(row)
        for row in rows:  # The path exists again.
            succession.retire_file(self.db, self.run_id, row[0])
        return None

    def _encode_locator(self, file: DiscoveredFile) -> str | None:
        return encode_locator(self.locations.to_stored(file.exhibit_id, file.locator), file.path)

    def _parse_file_row(self, row: tuple[Any, ...]) -> StoredFile:
        id_, path, locator, exhibit_id, kind, caveat, signature, status, retry = row[:9]
        *others, run_id, reason_codes, _ = row[9:]
        retry = retry or (
            status in _UNOPENED_STATUSES and self._may_succeed_now(run_id, reason_codes)
        )
        locator = self.locations.to_current(exhibit_id, decode_locator(locator, path))
        return StoredFile(
            id_, path, locator, exhibit_id, kind, caveat, signature, status, retry, *others
        )

    def _may_succeed_now(self, run_id: int, reason_codes: str | None) -> bool:
        """Return whether this run should retry a file that the run `run_id` failed to open."""
        if self._retry_encrypted and ReasonCode.ENCRYPTED in (reason_codes or "").split():
            return run_id != self.run_id
        return run_id not in self._equivalent_run_ids

    def add_file(self, file: DiscoveredFile, kind: FileKind, state: FileState) -> int:
        cursor = self._execute(
            f"""INSERT INTO files (label, path, locator, exhibit_id, container_id, size, modified,
               stamp, deleted, caveat, caveat_codes, status, reason, reason_codes, retry, kind,
               run_id, carved_offset, searched, {METADATA_COLUMNS})
               VALUES ((SELECT label FROM exhibits WHERE id = ?),
               ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?,
               {METADATA_PLACEHOLDERS})""",
            (
                *(file.exhibit_id, file.path, self._encode_locator(file), *file[2:8]),
                *encode_reason(file.caveat),
                *(*_encode_state(state, kind, file.caveat), kind.value, self.run_id),
                *(file.carved_offset, file.is_searched),
                *encode_metadata(file.metadata),
            ),
        )
        return cursor.lastrowid or 0

    def mark_replaced(self, file_id: int) -> None:
        """Keep the file and its members as history, or as absent if they are findings."""
        succession.retire_file(self.db, self.run_id, file_id)

    def mark_unlisted_directories_replaced(self, exhibit_id: int, path: str) -> None:
        """After a complete walk, replace the rows of directories that failed in earlier runs."""
        self._execute(
            f"""UPDATE files INDEXED BY files_by_status SET replaced_run_id = :run
                WHERE status = 'unreadable' AND kind = 'folder' AND run_id < :run
                AND replaced_run_id IS NULL AND container_id IS NULL AND exhibit_id = :exhibit
                AND {UNDER_PATH}""",
            {"run": self.run_id, "exhibit": exhibit_id, "path": escape_invalid_utf8(path)},
        )

    def set_state(self, file_id: int, state: FileState, kind: FileKind | None = None) -> None:
        stored_kind, unexamined, unexamined_codes, *caveat = self._execute(
            """SELECT kind, unexamined, unexamined_codes, caveat, caveat_codes FROM files
               WHERE id = ?""",
            (file_id,),
        ).fetchone()
        if reason := decode_reason(unexamined, unexamined_codes):
            state = state.add_unexamined(reason)
        state_values = _encode_state(state, stored_kind, decode_reason(*caveat))
        self._execute(
            """UPDATE files SET status = ?, reason = ?, reason_codes = ?, retry = ?, kind = ?,
               run_id = ? WHERE id = ?""",
            (*state_values, kind or stored_kind, self.run_id, file_id),
        )

    def has_retryable_members(self, container_id: int) -> bool:
        """Return whether a run with other versions, models or passwords failed to open a member."""
        rows = self._execute(
            """SELECT DISTINCT run_id, reason_codes FROM files INDEXED BY files_by_container
               WHERE container_id = ? AND status IN ('unreadable', 'skipped')
               AND kind IN ('container', 'unknown') AND replaced_run_id IS NULL""",
            (container_id,),
        )
        return any(self._may_succeed_now(*failure) for failure in rows)

    def iter_members(self, container_id: int) -> Iterator[ScheduledFile]:
        """Yield each file that was listed in or carved from a host file."""
        rows = self._execute(
            """SELECT id, kind, size, searched, carved_offset IS NOT NULL FROM files
               WHERE container_id = ? AND replaced_run_id IS NULL""",
            (container_id,),
        )
        return map(ScheduledFile._make, rows)

    def has_same_size_video(self, file_id: int) -> bool:
        """Return whether another video has this file's size, and so may be a duplicate."""
        query = """SELECT 1 FROM files INDEXED BY files_by_size WHERE kind = 'video' AND id != ?1
                   AND size = (SELECT size FROM files WHERE id = ?1)"""
        return self._execute(query, (file_id,)).fetchone() is not None

    def set_hashes(self, file_id: int, hashes: tuple[str, str, str], caveat: Reason | None) -> int:
        """Store (MD5, SHA-1, SHA-256) and return the content id, which identical files share."""
        self._execute("INSERT OR IGNORE INTO contents (md5, sha1, sha256) VALUES (?, ?, ?)", hashes)
        row = self._execute("SELECT id FROM contents WHERE sha256 = ?", hashes[2:]).fetchone()
        self._execute(
            """UPDATE files SET content_id = ?, caveat = coalesce(caveat, ?),
               caveat_codes = coalesce(caveat_codes, ?) WHERE id = ?""",
            (row[0], *encode_reason(caveat), file_id),
        )
        succession.link_successor(self.db, self.run_id, file_id, row[0])
        return int(row[0])

    def get_hashes(self, content_id: int) -> tuple[str, str, str]:
        query = "SELECT md5, sha1, sha256 FROM contents WHERE id = ?"
        md5, sha1, sha256 = self._execute(query, (content_id,)).fetchone()
        return md5, sha1, sha256

    def list_content_ids(self) -> list[int]:
        return [row[0] for row in self._execute("SELECT id FROM contents")]

    def add_match(self, content_id: int, role: str, list_name: str, category: str | None) -> None:
        self._execute(
            """INSERT INTO matches VALUES (?, ?, ?, ?, ?, NULL, NULL) ON CONFLICT DO UPDATE
               SET category = excluded.category, run_id = excluded.run_id
               WHERE excluded.category IS NOT NULL AND category IS NOT excluded.category""",
            (content_id, role, escape_invalid_utf8(list_name), category, self.run_id),
        )

    def has_alert_match(self, content_id: int) -> bool:
        query = "SELECT 1 FROM matches WHERE content_id = ? AND role = 'alert'"
        return self._execute(query, (content_id,)).fetchone() is not None

    def get_content_state(self, content_id: int) -> tuple[FileState | None, float]:
        """Return the content's state (None until a model has analysed it) and its duration."""
        query = "SELECT status, duration, reason, reason_codes FROM contents WHERE id = ?"
        status, duration, *reason = self._execute(query, (content_id,)).fetchone()
        return status and FileState(Status(status), decode_reason(*reason)), duration or 0.0

    def get_results(self, content_id: int) -> dict[str, tuple[str, float | None]]:
        """Return (status, score) by the model's SHA-256."""
        rows = self._execute(
            """SELECT sha256, status, score FROM results JOIN models ON models.id = model_id
               WHERE content_id = ?""",
            (content_id,),
        )
        return {sha256: (status, score) for sha256, status, score in rows}

    def list_exact_models(self, content_id: int) -> set[str]:
        """Return the SHA-256 of each model whose result comes from exact decoding."""
        query = """SELECT sha256 FROM results JOIN models ON models.id = model_id
                   WHERE content_id = ? AND mode = ?"""
        return {row[0] for row in self._execute(query, (content_id, DecodingMode.EXACT))}

    def add_analysis(
        self,
        content_id: int,
        models: Sequence[ModelInfo],
        analysis: Analysis,
        mode: DecodingMode = DecodingMode.APPROXIMATE,
        kind: FileKind = FileKind.VIDEO,
    ) -> None:
        """Store the scores and embeddings, and set the status of every file with this content."""
        coverage = analysis.coverage
        for model in models:
            key = content_id, self._model_ids[model.sha256]
            timeline = analysis.timelines[model.sha256]
            score = None if timeline.score is None else float(timeline.score)
            labels = json.dumps({name: float(value) for name, value in timeline.labels.items()})
            self._execute(
                "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?)",
                (*key, coverage.status, score, self.run_id, mode, timeline.max_gap_seconds),
            )
            self._execute(
                "INSERT OR REPLACE INTO timelines VALUES (?, ?, ?, ?)",
                (*key, timeline.seconds.astype("<f4").tobytes(), labels),
            )
        store_embeddings(self.db, content_id, coverage.status, analysis.embeddings)
        if fingerprint := analysis.fingerprint:
            store_fingerprint(self.db, content_id, coverage.status, fingerprint, self.run_id)
        state, _ = self.get_content_state(content_id)
        get_precedence = _STATUS_PRECEDENCE.index
        if state is None or get_precedence(coverage.status) >= get_precedence(state.status):
            state = FileState(coverage.status, coverage.reason)
            metadata_json = coverage.metadata and json.dumps(asdict(coverage.metadata))
            self._execute(
                """UPDATE contents SET status = ?, reason = ?, reason_codes = ?, duration = ?,
                   analysed_seconds = ?, facts = ? WHERE id = ?""",
                (
                    *(coverage.status, *encode_reason(coverage.reason)),
                    *(coverage.duration, coverage.analysed_seconds, metadata_json, content_id),
                ),
            )
        query = "SELECT id FROM files WHERE content_id = ? AND replaced_run_id IS NULL"
        for (file_id,) in self._execute(query, (content_id,)).fetchall():
            self.set_state(file_id, state, kind)


def _encode_state(
    state: FileState, kind: str, caveat: Reason | None
) -> tuple[str, str | None, str | None, bool]:
    """Return (status, reason, reason_codes, retry). A file with a `caveat` is never complete."""
    status, reason, retry = state
    if caveat and not (reason and ReasonCode.PENDING in reason.codes):
        reason = join_reasons(caveat, reason)
        if status is Status.COMPLETE:
            status = Status.PARTIAL
        elif status is Status.NOT_VIDEO and kind == FileKind.VIDEO:
            status = Status.UNREADABLE
    return status.value, *encode_reason(reason), retry
