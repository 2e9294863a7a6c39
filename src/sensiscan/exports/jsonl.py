"""Exports JSON Lines: one object per file."""

import json
import os
from pathlib import Path

from sensiscan.case.categories import read_category_names
from sensiscan.case.records import FileKind, FileRecord, Finding, HashListMatch
from sensiscan.exports.file_fields import FIELD_NAMES, list_field_values
from sensiscan.exports.options import ExportOptions, ExportResult
from sensiscan.exports.reviewed_spans import ReviewedSpan, SpanClassifier
from sensiscan.exports.selection import FileSelection
from sensiscan.formatting import escape_invalid_utf8


def export_jsonl(selection: FileSelection, options: ExportOptions, path: Path) -> ExportResult:
    classifier = SpanClassifier(selection.case, selection.which.threshold)
    category_names, row_count = read_category_names(selection.case.db), 0
    with path.open("x", encoding="utf-8", newline="") as stream:
        for file in selection.iter_files():
            fields = serialize_file(file)
            if isinstance(review := fields["review"], dict):
                spans = classifier.classify_spans(file)
                review["spans"] = {c: list(map(_serialize_span, s)) for c, s in spans.items()}
                if (category := review["category"]) and category["value"] in category_names:
                    category["name"] = category_names[category["value"]]
            stream.write(json.dumps(fields) + "\n")
            row_count += 1
    return ExportResult(row_count, "row")


def serialize_file(file: FileRecord) -> dict[str, object]:
    fields: dict[str, object] = {
        "path": file.path,
        "size": file.size,
        "md5": file.md5,
        "sha1": file.sha1,
        "sha256": file.sha256,
        "deleted": file.deleted,
        "carved": file.carved,
        "offset": file.offset,
        "status": file.status,
        "reason": file.reason,
        "reason_codes": file.reason_codes,
        "duration": file.duration,
        "analysed_seconds": file.analysed_seconds,
        "concepts": {name: _serialize_finding(finding) for name, finding in file.concepts.items()},
        "mode": file.mode,
        "max_gap_seconds": file.max_gap_seconds,
        "kind": file.kind,
        "modified": file.format_time(file.modified),
        **dict(zip(FIELD_NAMES, list_field_values(file), strict=True)),
        "evidence_label": file.label or None,
        "exhibit": file.exhibit_name,
        "absent_since_run": file.absent_run_id,
        "hash_lists": [_serialize_match(match) for match in file.matches],
        "similar_group": file.similar_group,
        "likely_original": file.is_likely_original if file.similar_group else None,
        "overlap_seconds": file.overlap_seconds,
        "review": _serialize_review(file) if file.review else None,
    }
    if acquisition := file.metadata.acquisition:
        fields["acquisition"] = {**acquisition.details, **acquisition.hashes}
    if file.kind is FileKind.PICTURE and (facts := file.facts):
        size = {"width": facts.width, "height": facts.height, "pages": facts.tracks}
        fields["picture"] = {"format": facts.container, **size, "tags": facts.tags}
    if escape_invalid_utf8(file.locator.host) != file.locator.host:
        fields["host_path_hex"] = os.fsencode(file.locator.host).hex()
    return fields


def _serialize_span(reviewed: ReviewedSpan) -> dict[str, object]:
    span = reviewed.span
    return {"start": span and span.start, "end": span and span.end, "state": reviewed.state}


def _serialize_match(match: HashListMatch) -> dict[str, object]:
    fields: dict[str, object] = {"role": match.role, "list": match.list, "category": match.category}
    return fields if match.distance is None else match._asdict()


def _serialize_finding(finding: Finding) -> dict[str, object]:
    segments = [{"start": s.start, "end": s.end, "score": s.score} for s in finding.segments]
    optional: dict[str, object] = {
        "labels": finding.labels,
        "borderline": finding.is_borderline,
        "pages": finding.pages,
    }
    present = {key: value for key, value in optional.items() if value}
    return {"verdict": finding.verdict, "score": finding.score, "segments": segments, **present}


def _serialize_review(file: FileRecord) -> dict[str, object]:
    review = file.review
    return {
        "outcome": file.outcome,
        "decisions": {
            concept: decision._asdict() | {"spans": [span._asdict() for span in decision.spans]}
            for concept, decision in review.decisions.items()
        },
        "category": review.category and review.category._asdict(),
        "note": review.note and review.note._asdict(),
        "conflicts": [
            change._asdict() | {"spans": [span._asdict() for span in change.spans]}
            for change in review.conflicts
        ],
    }
