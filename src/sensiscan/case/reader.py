"""`Case`, the read-only interface to a case file."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from sensiscan.case import audit, counts, decisions, exhibits, queries
from sensiscan.case.connection import CaseDatabase, open_read_only
from sensiscan.case.file_metadata import METADATA_COLUMNS, decode_metadata
from sensiscan.case.records import (
    ALERT_CONCEPTS,
    CaseModel,
    CaseSummary,
    EvidenceRoot,
    Exhibit,
    FileKind,
    FileRecord,
    Filter,
    Finding,
    HashListMatch,
    ReviewChange,
    ScanRun,
    decode_locator,
    decode_reason,
    decode_reason_codes,
    encode_reason,
)
from sensiscan.case.schema import UNDER_PATH
from sensiscan.case.verdicts import (
    ModelResult,
    combine_modes,
    compute_finding,
    compute_picture_finding,
    describe_borderline,
)
from sensiscan.errors import UsageError
from sensiscan.evidence.locator import Locator
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.reasons import join_reasons
from sensiscan.types import DecodingMode, ModelInfo, Status, Timeline, Verdict, VideoMetadata

ALL_FILES = Filter()
_BATCH_FILE_COUNT = 500
# A dict lookup is several times faster than a call of the enum.
_STATUS_BY_VALUE = {status.value: status for status in Status}
_MODE_BY_VALUE = {mode.value: mode for mode in DecodingMode}
_KIND_BY_VALUE = {kind.value: kind for kind in FileKind}
_IN_JSON_ARRAY = "IN (SELECT value FROM json_each(?))"
_FROM_VERIFIABLE_FILES = """FROM files LEFT JOIN contents ON contents.id = content_id
    WHERE replaced_run_id IS NULL AND exhibit_id = ?
    AND (content_id OR (container_id IS NULL AND size IS NOT NULL))"""


@contextmanager
def open_case(path: str | os.PathLike[str]) -> Iterator["Case"]:
    """Open a read-only snapshot of the case. A scan may be writing to it."""
    with open_read_only(Path(path)) as db:
        yield Case(db, Path(path))


class Case:
    def __init__(self, db: CaseDatabase, path: Path) -> None:
        self.db = db
        self.path = path
        self.has_older_format = db.is_migrated_copy
        self._execute = db.conn.execute
        self._locations = exhibits.ExhibitLocations(self.evidence())
        rows = self._execute(
            """SELECT id, superseded, name, concept, description, threshold, sha256, manifest,
               location, lower_threshold FROM models ORDER BY id"""
        )
        self.models = [CaseModel(row[0], ModelInfo(*row[2:]), bool(row[1])) for row in rows]
        self.concepts: dict[str, list[CaseModel]] = {}
        for model in self.models:
            self.concepts.setdefault(model.info.concept, []).append(model)

    def details(self) -> dict[str, str]:
        """Return `id` and `created`, and `case_number` and `examiner` if they were given."""
        return dict(self._execute("SELECT name, value FROM details").fetchall())

    def runs(self) -> list[ScanRun]:
        return [
            ScanRun(**row | {name: json.loads(row[name]) for name in ("settings", "versions")})
            for row in self.db.query("SELECT * FROM runs ORDER BY id")
        ]

    def evidence(self) -> list[EvidenceRoot]:
        return exhibits.read_roots(self.db)

    def list_exhibits(self, label: str | None = None) -> list[Exhibit]:
        """Return all exhibits, or only the one that `label` names."""
        found = exhibits.read_exhibits(self.db)
        return found if label is None else [exhibits.require_exhibit(found, label)]

    def count_by_exhibit(self) -> dict[int, Counter[str]]:
        """By exhibit id, count the `files`, and those with each verdict."""
        return counts.count_by_exhibit(self.db, self.models, self._file_classes)

    def audit_log(self) -> list[audit.AuditEntry]:
        return audit.read_entries(self.db)

    def summary(self, label: str | None = None) -> CaseSummary:
        return counts.compute_summary(self.db, self.models, self._file_classes, label)

    @cached_property
    def _file_classes(self) -> counts.FileClasses:
        return counts.classify_files(self.db)

    def files(self, which: Filter = ALL_FILES, limit: int | None = None) -> Iterator[FileRecord]:
        """Yield the files that match `which`: flagged files first, then by descending score."""
        if which.concept not in (None, *ALERT_CONCEPTS, *self.concepts):
            concepts = ", ".join(self.concepts)
            raise UsageError(f"the case has no concept {which.concept}; it has {concepts}")
        for name, value in (("threshold", which.threshold), ("minimum score", which.min_score)):
            if value is not None and not 0 <= value <= 1:
                raise UsageError(f"the {name} must be between 0 and 1, not {value}")
        file_ids = queries.iter_ranked_ids(self.db, self.models, which, limit)
        return self.read_records(islice(file_ids, limit), which)

    def find(self, name: str, label: str | None = None) -> list[FileRecord]:
        """Return the current files whose path, else hash, else path suffix is `name`."""
        text, exhibit_id = escape_invalid_utf8(name), queries.resolve_exhibit_id(self.db, label)
        real_path = Locator(os.path.realpath(name))
        stored_paths = [
            (e.id, escape_invalid_utf8(self._locations.to_stored(e.id, real_path).host))
            for e in self.list_exhibits()
        ]
        has_location = """(exhibit_id, path) IN (SELECT json_extract(value, '$[0]'),
            json_extract(value, '$[1]') FROM json_each(?1))"""
        has_hash = "content_id IN (SELECT id FROM contents WHERE ?1 IN (md5, sha1, sha256))"
        is_selected = "replaced_run_id IS NULL AND (?2 IS NULL OR exhibit_id = ?2)"
        for condition, value in (
            ("path = ?1", text),
            ("path = ?1", escape_invalid_utf8(real_path.host)),
            (has_location, json.dumps(stored_paths)),
            (has_hash, text.lower()),
            ("substr(path, -length(?1)) = ?1", f"/{text}"),
        ):
            if files := self._select_records(f"{condition} AND {is_selected}", value, exhibit_id):
                return files
        return []

    def copies(self, file: FileRecord) -> list[FileRecord]:
        """Return the other current files with the same content."""
        condition = "content_id = ? AND id != ? AND replaced_run_id IS NULL"
        return self._select_records(condition, file.content_id, file.id)

    def history(self, file: FileRecord) -> list[FileRecord]:
        """Return the earlier versions of the file at this path, oldest first."""
        condition = (
            "path = ? AND exhibit_id = ? AND id < ? AND coalesce(replaced_run_id, absent_run_id)"
        )
        return self._select_records(condition, file.path, file.exhibit_id, file.id)

    def timelines(self, file: FileRecord) -> list[tuple[CaseModel, Timeline]]:
        """Return the per-second scores of each model that analysed the file."""
        results = self._read_results([file.content_id])[file.content_id]
        return [(model, results[model.id].timeline) for model in self.models if model.id in results]

    def read_content_files(self, content_id: int) -> list[FileRecord]:
        return self._select_records("content_id = ? AND replaced_run_id IS NULL", int(content_id))

    def read_group_files(self, group_id: int) -> list[FileRecord]:
        """Return the current files of a `similar_group`: the likely original, then by overlap."""
        condition = """content_id IN (SELECT content_id FROM similar_groups WHERE group_id = ?)
                       AND replaced_run_id IS NULL"""
        return sorted(
            self._select_records(condition, int(group_id)),
            key=lambda file: (not file.is_likely_original, -(file.overlap_seconds or 0), file.path),
        )

    def read_review_history(self, file: FileRecord) -> list[ReviewChange]:
        """Return every change that examiners made to the file's review, oldest first."""
        return decisions.read_review_history(self.db, file.content_id)

    def find_missing_models(self, file: FileRecord) -> list[CaseModel]:
        """Return the active models that did not score the whole file, even if it is flagged."""
        results = self._read_results([file.content_id])[file.content_id]
        complete_ids = {
            model_id
            for model_id, result in results.items()
            if result.status is Status.COMPLETE and result.timeline.score is not None
        }
        is_picture = file.kind is FileKind.PICTURE
        models = (m for m in self.models if m.info.scores_pictures or not is_picture)
        return [m for m in models if not m.superseded and m.id not in complete_ids]

    def count_unsearched_files(self, label: str | None = None) -> int:
        """Count the files that were not searched for embedded media, as after `triage`."""
        return counts.count_unsearched_files(self.db, label)

    def list_alert_concepts(self) -> list[str]:
        return queries.list_alert_concepts(self.db)

    def has_alert_matches(self) -> bool:
        return queries.has_alert_matches(self.db)

    def has_files_under(self, root: EvidenceRoot) -> bool:
        query = f"SELECT 1 FROM files WHERE {UNDER_PATH} AND exhibit_id = :id"
        parameters = {"path": escape_invalid_utf8(root.path), "id": root.exhibit_id}
        return self._execute(query, parameters).fetchone() is not None

    def has_path(self, exhibit_id: int, path: str) -> bool:
        query = "SELECT 1 FROM files WHERE path = ? AND exhibit_id = ? AND replaced_run_id IS NULL"
        return self._execute(query, (path, exhibit_id)).fetchone() is not None

    def list_images(self, label: str | None = None) -> list[FileRecord]:
        """Return the containers that have acquisition data, or were themselves a scanned path."""
        exhibit_ids = {exhibit.id for exhibit in self.list_exhibits(label)}
        condition = """id IN (SELECT id FROM files WHERE acquisition IS NOT NULL UNION
            SELECT id FROM files INDEXED BY files_by_path WHERE kind = 'container'
            AND path IN (SELECT CAST(path AS TEXT) FROM evidence))
            AND replaced_run_id IS NULL AND absent_run_id IS NULL"""
        return [file for file in self._select_records(condition) if file.exhibit_id in exhibit_ids]

    def count_verifiable_files(self, exhibit_id: int) -> int:
        query = f"SELECT count(*) {_FROM_VERIFIABLE_FILES}"
        return int(self._execute(query, [exhibit_id]).fetchone()[0])

    def iter_verifiable_files(
        self, exhibit_id: int
    ) -> Iterator[tuple[str, Locator, str, int | None, tuple[str, str, str] | None]]:
        """Yield (path, locator, kind, size, hashes) of hashed files and host files with a size."""
        columns = "path, locator, kind, size, md5, sha1, sha256"
        for path, locator, kind, size, md5, sha1, sha256 in self._execute(
            f"SELECT {columns} {_FROM_VERIFIABLE_FILES} ORDER BY files.id", [exhibit_id]
        ):
            current = self._locations.to_current(exhibit_id, decode_locator(locator, path))
            yield path, current, kind, size, md5 and (md5, sha1, sha256)

    def read_records(
        self, file_ids: Iterable[int], which: Filter = ALL_FILES
    ) -> Iterator[FileRecord]:
        """Yield the files in order, with verdicts for the concept and threshold of `which`."""
        file_ids = iter(file_ids)
        while batch := list(islice(file_ids, _BATCH_FILE_COUNT)):
            yield from self._read_batch(batch, which)

    def _select_records(self, condition: str, *parameters: object) -> list[FileRecord]:
        rows = self._execute(f"SELECT id FROM files WHERE {condition}", parameters)
        return list(self.read_records(sorted(row[0] for row in rows)))

    def _read_batch(self, file_ids: list[int], which: Filter) -> Iterator[FileRecord]:
        rows = self._execute(
            f"""SELECT content_id, f.id, path, locator, label, kind, deleted, f.status, facts,
               size, modified, f.reason, f.reason_codes, md5, sha1, sha256, duration,
               analysed_seconds, run_id, replaced_run_id, carved_offset, exhibit_id, absent_run_id,
               unexamined IS NOT NULL, {METADATA_COLUMNS}
               FROM (SELECT key, value FROM json_each(?)) CROSS JOIN files f ON f.id = value
               LEFT JOIN contents c ON c.id = content_id ORDER BY key""",
            (json.dumps(file_ids),),
        ).fetchall()
        content_ids = [row[0] for row in rows if row[0]]
        results, matches_by_content = (
            self._read_results(content_ids),
            self._read_matches(content_ids),
        )
        reviews = decisions.read_reviews(self.db, content_ids, which.concept)
        groups = self._read_groups(content_ids)
        concepts = {c: m for c, m in self.concepts.items() if which.concept in (None, c)}
        active_ids = {model.id for model in self.models if not model.superseded}
        alert_roles = {c: role for c, role in ALERT_CONCEPTS.items() if which.concept in (None, c)}
        for (
            content_id, file_id, path, locator, label, kind, deleted, status, metadata_json,
            size, modified, reason, reason_codes, md5, sha1, sha256, duration,
            analysed_seconds, run_id, replaced_run_id, carved_offset, exhibit_id, absent_run_id,
            has_unexamined_data, *metadata_values,
        ) in rows:  # fmt: skip
            modified, metadata = decode_metadata(modified, metadata_values)
            status, kind = _STATUS_BY_VALUE[status], _KIND_BY_VALUE[kind]
            group_id, original_id, overlap_seconds = groups.get(content_id, (None, 0, None))
            findings = {}
            matches = matches_by_content.get(content_id, ())
            for concept, role in alert_roles.items() if matches else ():
                if scores := [match.score for match in matches if match.role == role]:
                    findings[concept] = Finding(Verdict.FLAGGED, max(scores))
            is_file = kind is not FileKind.SPECIAL and not metadata.is_volume
            if is_file and status not in (Status.NOT_VIDEO, Status.KNOWN):
                for concept, models in concepts.items():
                    inputs = models, results[content_id], status
                    if kind is not FileKind.PICTURE:
                        findings[concept] = compute_finding(*inputs, duration, which.threshold)
                    elif finding := compute_picture_finding(
                        *inputs, which.threshold, may_hold_video=has_unexamined_data
                    ):
                        findings[concept] = finding
                if borderline := describe_borderline(findings):
                    both = join_reasons(decode_reason(reason, reason_codes), borderline)
                    reason, reason_codes = encode_reason(both)
            yield FileRecord(
                id=file_id,
                path=path,
                locator=self._locations.to_current(exhibit_id, decode_locator(locator, path)),
                label=label,
                kind=kind,
                size=size,
                modified=modified,
                deleted=bool(deleted),
                status=status,
                reason=reason,
                reason_codes=decode_reason_codes(reason_codes) if reason_codes else (),
                content_id=content_id,
                md5=md5,
                sha1=sha1,
                sha256=sha256,
                duration=duration,
                analysed_seconds=analysed_seconds,
                facts=VideoMetadata(**json.loads(metadata_json)) if metadata_json else None,
                concepts=findings,
                mode=combine_modes(
                    r for id_, r in results[content_id].items() if id_ in active_ids
                ),
                matches=matches,
                run_id=run_id,
                replaced_run_id=replaced_run_id,
                offset=carved_offset,
                exhibit_id=exhibit_id,
                absent_run_id=absent_run_id,
                metadata=metadata,
                review=reviews[content_id],
                similar_group=group_id,
                is_likely_original=original_id == content_id,
                overlap_seconds=overlap_seconds,
            )

    def _read_results(
        self, content_ids: Iterable[int | None]
    ) -> dict[int | None, dict[int, ModelResult]]:
        """Return the results by content id and model id."""
        results: dict[int | None, dict[int, ModelResult]] = defaultdict(dict)
        for content_id, model_id, status, score, seconds, labels, mode, gap in self._execute(
            f"""SELECT content_id, model_id, status, score, seconds, labels, mode, max_gap_seconds
                FROM results JOIN timelines USING (content_id, model_id)
                WHERE content_id {_IN_JSON_ARRAY}""",
            (json.dumps(content_ids),),
        ):
            scores = np.frombuffer(seconds, "<f4")
            timeline = Timeline(score, scores, json.loads(labels), max_gap_seconds=gap)
            results[content_id][model_id] = ModelResult(
                _STATUS_BY_VALUE[status], timeline, _MODE_BY_VALUE[mode]
            )
        return results

    def _read_groups(self, content_ids: list[int]) -> dict[int, tuple[int, int, float | None]]:
        query = f"SELECT * FROM similar_groups WHERE content_id {_IN_JSON_ARRAY}"
        return {row[0]: row[1:] for row in self._execute(query, (json.dumps(content_ids),))}

    def _read_matches(self, content_ids: Iterable[int]) -> dict[int, list[HashListMatch]]:
        matches = defaultdict(list)
        for content_id, *match in self._execute(
            f"""SELECT content_id, role, list, category, distance, time FROM matches
                WHERE content_id {_IN_JSON_ARRAY}""",
            (json.dumps(content_ids),),
        ):
            matches[content_id].append(HashListMatch(*match))
        return matches
