"""Reads decisions from VICS JSON: sensiscan's properties, else categories, comments and tags."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from sensiscan.case.decision_merge import ImportedDecision
from sensiscan.case.decision_recorder import DecisionChange, build_note_change, build_outcome_change
from sensiscan.case.records import Outcome
from sensiscan.decisions import parsing
from sensiscan.errors import UsageError
from sensiscan.user_text import decode_text

MAX_VICS_BYTES = 512 << 20
_DECISION_PROPERTY = re.compile(r"examiner (.+) decision")


class _Property(msgspec.Struct, rename="pascal"):
    property_name: str | None = None
    property_value: Any = None


class _Record(msgspec.Struct, rename="pascal"):
    """A media record, or a case with media records."""

    md5: str | None = msgspec.field(default=None, name="MD5")
    sha1: str | None = msgspec.field(default=None, name="SHA1")
    sha256: str | None = msgspec.field(default=None, name="SHA256")
    category: int | str | None = None
    comments: str | None = None
    tags: str | None = None
    media_metadata: list[_Property] | None = None
    media: "list[_Record] | None" = None


class _VicsDocument(msgspec.Struct):
    value: list[_Record]


def read_vics_decisions(path: Path, concepts: Collection[str]) -> list[ImportedDecision]:
    if path.stat().st_size > MAX_VICS_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_VICS_BYTES >> 20} MB")
    try:
        document = msgspec.json.decode(decode_text(path.read_bytes()).text, type=_VicsDocument)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not VICS JSON: {error}") from None
    records = (r for item in document.value for r in ([item] if item.media is None else item.media))
    decisions = []
    for number, record in enumerate(records, 1):
        position = f"{path}, media record {number}"
        try:
            for change, signature in _parse_record(record, concepts):
                examiner, _, time = signature.rpartition(", ")
                timestamp = parsing.parse_timestamp(time)
                decisions.append(ImportedDecision(change, position, examiner or None, timestamp))
        except UsageError as error:
            raise UsageError(f"{position}: {error}") from None
    return decisions


def _parse_record(
    record: _Record, concepts: Collection[str]
) -> Iterator[tuple[DecisionChange, str]]:
    """Yield each change with its signature, "NAME, TIME", which is empty in other tools' files."""
    properties = {
        item.property_name or "": str(item.property_value or "")
        for item in record.media_metadata or ()
    }
    digest = properties.get("SHA256") or record.sha256 or record.sha1 or record.md5 or "no hash"
    tags = (tag.strip() for tag in (record.tags or "").split(","))
    outcomes = {tag: Outcome.CONFIRMED for tag in tags if tag in concepts}
    for name, value in properties.items():
        if match := _DECISION_PROPERTY.fullmatch(name):
            outcomes[match[1]] = parsing.parse_outcome(value)
    changes = [
        build_outcome_change(
            digest,
            concept,
            outcome,
            parsing.parse_spans(properties.get(f"examiner {concept} segments", "")),
        )
        for concept, outcome in outcomes.items()
    ]
    if record.category not in (None, ""):
        changes.append(parsing.parse_category(digest, str(record.category)))
    changes.append(build_note_change(digest, record.comments or ""))
    for change in changes:
        if change.value is not None:
            yield change, properties.get(f"examiner {change.concept or change.subject} signed", "")
