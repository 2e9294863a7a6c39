"""Records decisions. Each examiner has one standing decision on a subject; none is overwritten."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from sqlite_utils import Database

from sensiscan.case import audit
from sensiscan.case.connection import open_transaction
from sensiscan.case.records import ALERT_CONCEPTS, FileKind, Outcome, Span
from sensiscan.errors import UsageError
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.intervals import merge_intervals

CATEGORIES = range(10)
MAX_NOTE_CHARACTERS = 10_000
MAX_SPAN_COUNT = 10_000
_SPAN_SLACK_SECONDS = 1.0  # Segments are listed in whole seconds.
IS_SAME_SUBJECT = "(content_id, subject, concept) = (?, ?, ?)"
DISPLAYED_SEGMENTS = """(SELECT json_extract(details, '$.displayed_segments') FROM audit AS entry
                        WHERE entry.id = audit_id)"""


class DecisionChange(NamedTuple):
    """A new value for one subject of one content. The `build_*_change` functions validate it."""

    sha256: str
    subject: str
    concept: str
    value: str | int | None
    """None withdraws the examiner's own value."""
    spans: tuple[Span, ...] = ()
    displayed_segments: tuple[Span, ...] | None = None
    """The flagged segments that the review page displayed; None if they are not known."""


def load_spans(spans_json: str) -> tuple[Span, ...]:
    return tuple(Span(*span) for span in json.loads(spans_json))


def load_displayed_segments(segments_json: str | None) -> tuple[Span, ...] | None:
    """Parse the value of `DISPLAYED_SEGMENTS`."""
    return None if segments_json is None else load_spans(segments_json)


def build_outcome_change(
    sha256: str, concept: str, outcome: Outcome, spans: Iterable[Span] = ()
) -> DecisionChange:
    """`Outcome.UNDECIDED` withdraws a decision. Only a confirmation stores `spans`."""
    value = None if outcome is Outcome.UNDECIDED else outcome.value
    spans = normalize_spans(spans) if outcome is Outcome.CONFIRMED else []
    return DecisionChange(sha256, "outcome", concept, value, tuple(spans))


def build_category_change(sha256: str, category: int | None) -> DecisionChange:
    if category is not None and (type(category) is not int or category not in CATEGORIES):
        raise UsageError(f"a category is a number from 0 to 9, not {category}")
    return DecisionChange(sha256, "category", "", category)


def build_note_change(sha256: str, text: str) -> DecisionChange:
    if len(text) > MAX_NOTE_CHARACTERS:
        raise UsageError(f"a note has at most {MAX_NOTE_CHARACTERS:,} characters")
    return DecisionChange(
        sha256, "note", "", text.strip().encode(errors="replace").decode() or None
    )


def normalize_spans(spans: Iterable[Span]) -> list[Span]:
    """Round to the microsecond, validate, sort, and merge spans that overlap or touch."""
    rounded = [(round(float(start), 6), round(float(end), 6)) for start, end in spans]
    for start, end in rounded:
        if not 0 <= start < end < math.inf:
            raise UsageError(f"a span has to end after it starts, not run from {start} to {end} s")
    merged = [Span(*interval) for interval in merge_intervals(rounded)]
    if len(merged) > MAX_SPAN_COUNT:
        raise UsageError(f"a file has at most {MAX_SPAN_COUNT:,} spans")
    return merged


def check_spans(spans: Iterable[Span], path: str, kind: str, duration: float | None) -> None:
    """Raise `UsageError` for a span that cannot be what its author meant."""
    for start, end in spans:
        if not duration and kind != FileKind.VIDEO:
            raise UsageError(f"{path} is not a video, so a decision on it has no span")
        if duration and (start >= duration or end > duration + _SPAN_SLACK_SECONDS):
            raise UsageError(
                f"the span {start:g}-{end:g} is outside {path}, which lasts {duration:.1f} s"
            )


class DecisionRecorder:
    """Records one examiner's decisions. Each applies to a content, identified by its SHA-256."""

    def __init__(self, case_path: str | os.PathLike[str], examiner: str) -> None:
        if not examiner.strip():
            raise UsageError("a decision needs the examiner's name")
        self.case_path = Path(case_path)
        self.examiner = escape_invalid_utf8(examiner.strip())

    def record_outcome(
        self, sha256: str, concept: str, outcome: Outcome, spans: Iterable[Span] = ()
    ) -> None:
        self.record_changes([build_outcome_change(sha256, concept, outcome, spans)])

    def record_category(self, sha256: str, category: int | None) -> None:
        self.record_changes([build_category_change(sha256, category)])

    def record_note(self, sha256: str, text: str) -> None:
        self.record_changes([build_note_change(sha256, text)])

    def record_changes(
        self, changes: Iterable[DecisionChange], expected_versions: Mapping[str, int] = {}
    ) -> int | None:
        """Record all of `changes` or none, and return their batch id if there were any.

        `expected_versions` has, by SHA-256, the `Review.version` that the examiner last saw.
        """
        with open_transaction(self.case_path) as db:
            batch = DecisionBatch(db)
            for sha256, version in expected_versions.items():
                if batch.read_version(sha256) != version:
                    raise UsageError("the review of this file has changed since it was opened")
            for change in changes:
                if change.value is not None or self._can_withdraw(batch, change):
                    batch.append(change, self.examiner)
            return batch.id

    def revert_batch(self, batch_id: int) -> int | None:
        """Record again the examiner's values from before the batch, unless they differ now."""
        with open_transaction(self.case_path) as db:
            batch = DecisionBatch(db)
            keys = db.conn.execute(
                """SELECT DISTINCT sha256, content_id, subject, concept FROM decisions
                   JOIN contents ON contents.id = content_id
                   WHERE audit_id >= ?1 AND batch_id = ?1 AND examiner = ?2""",
                (batch_id, self.examiner),
            ).fetchall()
            if not keys:
                raise UsageError(f"{self.examiner} made no decision with the batch id {batch_id}")
            for sha256, *key in keys:
                rows = db.conn.execute(
                    f"""SELECT audit_id, batch_id, examiner, value, spans, {DISPLAYED_SEGMENTS}
                        FROM decisions WHERE {IS_SAME_SUBJECT} ORDER BY audit_id DESC""",
                    key,
                ).fetchall()
                # Later batches that were themselves reverted have restored this one's value.
                batch_value = next(row[3:] for row in rows if row[1] == batch_id)
                authors = {row[2] for row in rows if row[0] >= batch_id}
                if rows[0][3:] != batch_value or authors != {self.examiner}:
                    raise UsageError("a later decision has replaced this one")
                earlier = (row[3:] for row in rows if row[0] < batch_id and row[2] == self.examiner)
                value, spans, segments_json = next(earlier, (None, "[]", None))
                segments = load_displayed_segments(segments_json)
                change = DecisionChange(sha256, key[1], key[2], value, load_spans(spans), segments)
                batch.append(change, self.examiner)
            return batch.id

    def _can_withdraw(self, batch: "DecisionBatch", change: DecisionChange) -> bool:
        """Return False if there is nothing to withdraw; raise if it is someone else's."""
        query = f"SELECT examiner FROM standing_decisions WHERE {IS_SAME_SUBJECT}"
        authors = [name for (name,) in batch.db.conn.execute(query, batch.get_key(change))]
        if authors and self.examiner not in authors:
            raise UsageError(
                f"this {change.concept or change.subject} decision is {authors[-1]}'s, and only "
                f"its author can withdraw it; {self.examiner} can record another"
            )
        return bool(authors)


class DecisionBatch:
    """The decisions of one transaction."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self.id: int | None = None
        """The audit id of its first decision."""
        rows = db.conn.execute("SELECT concept FROM models")
        self.concepts = {*ALERT_CONCEPTS, *(concept for (concept,) in rows)}

    def get_key(self, change: DecisionChange) -> tuple[int, str, str]:
        """Return the parameters of `IS_SAME_SUBJECT`."""
        if change.subject == "outcome" and change.concept not in self.concepts:
            concepts = ", ".join(sorted(self.concepts))
            raise UsageError(f"the case has no concept {change.concept}; it has {concepts}")
        return self._get_content_id(change.sha256), change.subject, change.concept

    def read_version(self, sha256: str) -> int:
        query = "SELECT coalesce(max(audit_id), 0) FROM decisions WHERE content_id = ?"
        return int(self.db.conn.execute(query, (self._get_content_id(sha256),)).fetchone()[0])

    def append(self, change: DecisionChange, examiner: str, **import_columns: object) -> None:
        """`import_columns` are any of `time`, `tier`, `source` and `origin`."""
        content_id, *_ = self.get_key(change)
        if self.id is None:
            (self.id,) = self.db.conn.execute("SELECT max(id) + 1 FROM audit").fetchone()
        details = change._asdict() | {"batch_id": self.id} | import_columns
        if change.displayed_segments is None:
            del details["displayed_segments"]
        entry = audit.append_entry(self.db, examiner, audit.DECIDED, details)
        row = {"time": entry.time} | json.loads(entry.details) | {"examiner": entry.actor}
        row |= {"audit_id": entry.id, "content_id": content_id, "spans": json.dumps(change.spans)}
        del row["sha256"]
        row.pop("displayed_segments", None)
        self.db.conn.execute(
            f"INSERT INTO decisions ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})",
            tuple(row.values()),
        )

    def _get_content_id(self, sha256: str) -> int:
        query = "SELECT id FROM contents WHERE sha256 = ?"
        if row := self.db.conn.execute(query, (sha256,)).fetchone():
            return int(row[0])
        raise UsageError(f"the case has no file with the SHA-256 {sha256}")
