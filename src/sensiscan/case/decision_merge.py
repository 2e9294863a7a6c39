"""Merges imported decisions into a case. An import never displaces another examiner's decision."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from sqlite_utils import Database

from sensiscan.case import audit
from sensiscan.case.decision_recorder import (
    DISPLAYED_SEGMENTS,
    IS_SAME_SUBJECT,
    DecisionBatch,
    DecisionChange,
    check_spans,
    load_displayed_segments,
    load_spans,
)
from sensiscan.errors import UsageError
from sensiscan.formatting import escape_unprintable

_SPAN_TOLERANCE_SECONDS = 0.051  # The CSV export rounds spans to tenths of a second.
_OVERRULED_TIER, _DIVERGED_TIER = 1, 2
"""Values of the column `tier`; see docs/case.md."""
_FROM_SIGNED_DECISIONS = "FROM decisions JOIN audit ON audit.id = audit_id"


class ImportedDecision(NamedTuple):
    change: DecisionChange
    """Its `sha256` may also be an MD5 or a SHA-1."""
    position: str
    """Where the source has it, for messages."""
    examiner: str | None = None
    time: str | None = None
    origin: str | None = None
    """The hash of the audit entry that first recorded it, if the source is a case."""


@dataclass(slots=True)
class DecisionResult:
    recorded: int = 0
    unchanged: int = 0
    """The number of imported decisions that the case already had."""
    conflicts: int = 0
    """The number of standing decisions on these files that disagree with the one in force."""
    skipped: list[str] = field(default_factory=list)
    """A message for each imported decision on a file or concept that the case lacks."""


class _StoredDecision(NamedTuple):
    value: str | int | None
    spans: str
    time: str
    origin: str


def read_exported_decisions(db: Database) -> tuple[list[ImportedDecision], set[str]]:
    """Return each examiner's last word on each subject, and the origins of all decisions."""
    rows = db.conn.execute(
        f"""SELECT sha256, subject, concept, value, spans, audit_id, examiner, decisions.time,
            coalesce(origin, hash), audit_id IN (SELECT audit_id FROM standing_decisions),
            {DISPLAYED_SEGMENTS}
            {_FROM_SIGNED_DECISIONS} JOIN contents ON contents.id = content_id ORDER BY audit_id"""
    ).fetchall()
    last_ids = {(*row[:3], row[6]): row[5] for row in rows}
    in_force = {row[0] for row in db.conn.execute("SELECT audit_id FROM current_decisions")}
    # Of decisions that disagree, the first to be imported is in force.
    rows.sort(key=lambda row: (row[3] is not None, row[5] not in in_force))
    decisions = []
    for *key, value, spans, audit_id, examiner, time, origin, is_standing, segments_json in rows:
        if is_standing or (value is None and last_ids[*key, examiner] == audit_id):
            segments = load_displayed_segments(segments_json)
            change = DecisionChange(key[0], key[1], key[2], value, load_spans(spans), segments)
            position = f"audit entry {audit_id}"
            decisions.append(ImportedDecision(change, position, examiner, time, origin))
    return decisions, {row[8] for row in rows}


class DecisionMerger:
    """Needs an open transaction. `source_origins` are the decisions that a source case has."""

    def __init__(
        self, db: Database, source: str, importer: str | None, source_origins: Set[str]
    ) -> None:
        self._db, self._batch = db, DecisionBatch(db)
        self._source, self._importer, self._source_origins = source, importer, source_origins

    def merge_decisions(self, decisions: Iterable[ImportedDecision]) -> DecisionResult:
        result, hashes = DecisionResult(), set()
        for decision in decisions:
            change = decision.change
            matches = self._sha256_by_hash.get(change.sha256.lower(), ())
            if len(matches) != 1:
                problem = "several files" if matches else "no file"
                result.skipped.append(f"{decision.position}: {problem} with {change.sha256}")
            elif change.subject == "outcome" and change.concept not in self._batch.concepts:
                result.skipped.append(f"{decision.position}: no concept {change.concept}")
            else:
                hashes.add(matches[0])
                if self._merge_decision(
                    decision._replace(change=change._replace(sha256=matches[0]))
                ):
                    result.recorded += 1
                else:
                    result.unchanged += 1
        result.conflicts = count_conflicts(self._db, hashes)
        if result.recorded or self._source_origins:
            details = {"source": self._source, "count": result.recorded}
            details["from_case"] = bool(self._source_origins)
            audit.append_entry(self._db, self._importer, audit.IMPORTED, details)
        return result

    @cached_property
    def _sha256_by_hash(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        query = """SELECT sha256, sha1, md5 FROM contents
                   WHERE EXISTS (SELECT 1 FROM files WHERE content_id = contents.id)"""
        for row in self._db.conn.execute(query):
            for digest in row:
                index[digest].append(row[0])
        return index

    def _merge_decision(self, decision: ImportedDecision) -> bool:
        """Return False if the case already has `decision`, or a later one of its author."""
        change, key = decision.change, self._batch.get_key(decision.change)
        examiner = decision.examiner or self._require_importer(decision, "names no examiner")
        history = [
            _StoredDecision(*row)
            for row in self._db.conn.execute(
                f"""SELECT value, spans, decisions.time, coalesce(origin, hash)
                    {_FROM_SIGNED_DECISIONS} WHERE {IS_SAME_SUBJECT} AND examiner = ?
                    ORDER BY audit_id""",
                (*key, examiner),
            )
        ]
        if any(stored.origin == decision.origin for stored in history):
            return False
        if not decision.origin and (signed := [s for s in history if s.time == decision.time]):
            if any(_has_value(stored, change) for stored in signed):
                return False
            importer = self._require_importer(decision, f"was edited after {examiner} signed it")
            return self._merge_decision(decision._replace(examiner=importer, time=None))
        if _has_value(history[-1], change) if history else change.value is None:
            return False
        if change.spans and decision.time is None:
            self._check_spans(decision, key[0])
        if not history or decision.time is None:
            is_successor = True
        elif decision.origin:
            is_successor = history[-1].origin in self._source_origins
        else:
            is_successor = decision.time > history[-1].time
        query = f"SELECT examiner FROM current_decisions WHERE {IS_SAME_SUBJECT}"
        holders = {name for (name,) in self._db.conn.execute(query, key)} - {examiner}
        tier = _OVERRULED_TIER if holders and change.value is not None else 0
        columns = {"time": decision.time, "origin": decision.origin, "source": self._source}
        known_columns = {name: value for name, value in columns.items() if value}
        self._batch.append(
            change, examiner, tier=tier if is_successor else _DIVERGED_TIER, **known_columns
        )
        return True

    def _check_spans(self, decision: ImportedDecision, content_id: int) -> None:
        """A spreadsheet may have turned a typed 1:05 into 01:05:00."""
        query = """SELECT path, kind, duration FROM files JOIN contents ON contents.id = content_id
                   WHERE content_id = ? ORDER BY kind != 'video'"""
        try:
            check_spans(
                decision.change.spans, *self._db.conn.execute(query, [content_id]).fetchone()
            )
        except UsageError as error:
            raise UsageError(f"{decision.position}: {error}") from None

    def _require_importer(self, decision: ImportedDecision, problem: str) -> str:
        if not self._importer:
            subject = decision.change.concept or decision.change.subject
            raise UsageError(
                f"{decision.position}: the {subject} decision {problem}; "
                "say whose it is with --examiner"
            )
        return self._importer


def count_conflicts(db: Database, hashes: Iterable[str]) -> int:
    query = """SELECT count(*) FROM conflicting_decisions WHERE content_id IN (
               SELECT id FROM contents WHERE sha256 IN (SELECT value FROM json_each(?)))"""
    return int(db.conn.execute(query, (json.dumps(list(hashes)),)).fetchone()[0])


def _has_value(stored: _StoredDecision, change: DecisionChange) -> bool:
    """Compare with the precision of the exports. A source without spans contradicts none."""
    if change.subject == "note" and isinstance(stored.value, str):
        return _normalize_note(stored.value) == _normalize_note(str(change.value or ""))
    spans: Sequence[Sequence[float]] = json.loads(stored.spans)
    times = zip(chain(*spans), chain(*change.spans), strict=False)
    has_same_spans = len(spans) == len(change.spans) and all(
        abs(first - second) <= _SPAN_TOLERANCE_SECONDS for first, second in times
    )
    return stored.value == change.value and (has_same_spans or not change.spans)


def _normalize_note(text: str) -> str:
    """Drop what the CSV export adds to keep a spreadsheet from running the text."""
    return escape_unprintable(text).replace("'", "")
