"""Exports Project VIC JSON 2.0, as a case or as a hash set. It follows public VICS samples."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TextIO

from sensiscan import __version__
from sensiscan.case.records import FileRecord, Outcome, Span
from sensiscan.exports.recording_tags import find_position, find_recording_time
from sensiscan.exports.selection import group_by_content
from sensiscan.types import Segment, Verdict

_CONTEXT = "http://github.com/VICSDATAMODEL/ProjectVic/DataModels/2.0.xml/Default/$metadata#"


def write_case(
    details: Mapping[str, str],
    files: Iterable[FileRecord],
    stream: TextIO,
    copy_names_by_sha256: Mapping[str | None, str] = {},
) -> int:
    groups = group_by_content(files)
    case: dict[str, object] = {
        "CaseID": details["id"],
        "CaseNumber": details.get("case_number"),
        "ContactName": details.get("examiner"),
        "TotalMediaFiles": len(groups),
        "SourceApplicationName": "sensiscan",
        "SourceApplicationVersion": __version__,
        "Media": [],
    }
    records = (
        _build_media(media_id, group[0], _iter_recording_properties(group[0]))
        | {
            "RelativeFilePath": copy_names_by_sha256.get(group[0].sha256),
            "MediaFiles": [_build_media_file(file) for file in group],
        }
        for media_id, group in enumerate(groups, 1)
    )
    _write_document("Cases", [_drop_nulls(case)], records, stream)
    return len(groups)


def write_hash_set(details: Mapping[str, str], files: Iterable[FileRecord], stream: TextIO) -> int:
    """Write no paths, because hash sets are shared with other parties."""
    groups = group_by_content(files)
    # IPED drops a record that has neither a category nor tags.
    records = (
        _build_media(media_id, group[0]) | {"Tags": _build_set_tags(group[0])}
        for media_id, group in enumerate(groups, 1)
    )
    _write_document("Media", [], records, stream)
    return len(groups)


def _write_document(
    entity_set: str, value: object, records: Iterable[Mapping[str, object]], stream: TextIO
) -> None:
    """Write the document, and stream `records` into the empty array with which `value` ends.

    One `json.dumps` of everything needs 55% more memory, and `json.dump` 40% more time.
    """
    envelope = json.dumps({"@odata.context": _CONTEXT + entity_set, "value": value})
    array_end = envelope.rindex("[]") + 1
    stream.write(envelope[:array_end])
    for index, record in enumerate(records):
        stream.write(f"{',' if index else ''}\n{json.dumps(_drop_nulls(record))}")
    stream.write(f"\n{envelope[array_end:]}\n")


def _build_media(
    media_id: int, file: FileRecord, more_properties: Iterable[tuple[str, object]] = ()
) -> dict[str, object]:
    review, md5 = file.review, str(file.md5).upper()
    confirmed = [c for c, d in review.decisions.items() if d.outcome is Outcome.CONFIRMED]
    return {
        "MediaID": media_id,
        "MD5": md5,
        "SHA1": str(file.sha1).upper(),
        # Never from a score or from another party's list.
        "Category": review.category and review.category.value,
        "MediaSize": file.size,
        "Comments": review.note and review.note.value,
        "Tags": ",".join(confirmed) or None,
        "MediaMetadata": [
            {"MD5": md5, "PropertyName": name, "PropertyValue": str(value)}
            for name, value in (*_iter_properties(file), *more_properties)
            if value not in (None, "")
        ],
    }


def _build_set_tags(file: FileRecord) -> str:
    """A bare concept is an examiner's confirmation. Every other tag says who or what set it."""
    decisions = file.review.decisions
    tags = [
        c if d.outcome is Outcome.CONFIRMED else f"{c} {d.outcome}" for c, d in decisions.items()
    ]
    tags += [
        f"sensiscan flagged {concept}"
        for concept, finding in file.concepts.items()
        if finding.verdict is Verdict.FLAGGED and concept not in decisions
    ]
    return ",".join(tags) or f"sensiscan {file.verdict or file.status}"


def _iter_properties(file: FileRecord) -> Iterator[tuple[str, object]]:
    yield "SHA256", str(file.sha256).upper()
    yield "sensiscan status", file.status
    yield "sensiscan reason", file.reason
    for concept, finding in file.concepts.items():
        yield f"sensiscan {concept} verdict", finding.verdict
        yield f"sensiscan {concept} score", finding.score and round(finding.score, 4)
        yield f"sensiscan {concept} segments", _format_spans(finding.segments)
        yield f"sensiscan {concept} pages", ";".join(map(str, finding.pages))
    for concept, decision in file.review.decisions.items():
        yield f"examiner {concept} decision", decision.outcome
        yield f"examiner {concept} segments", _format_spans(decision.spans)
        yield f"examiner {concept} signed", f"{decision.examiner}, {decision.time}"
    yield "examiner conflicts", "; ".join(map(str, file.review.conflicts))
    for name, signed in (("category", file.review.category), ("note", file.review.note)):
        yield f"examiner {name} signed", signed and f"{signed.examiner}, {signed.time}"


def _iter_recording_properties(file: FileRecord) -> Iterator[tuple[str, object]]:
    """Only for a case: a hash set is shared with other parties."""
    tags = file.facts.tags if file.facts else {}
    yield "Recorded", find_recording_time(tags)
    yield from zip(("GPS latitude", "GPS longitude"), find_position(tags), strict=True)


def _build_media_file(file: FileRecord) -> dict[str, object]:
    directory, _, name = file.path.rpartition("/")
    fields = {
        "MD5": str(file.md5).upper(),
        "FileName": name,
        "FilePath": directory,
        "SourceID": file.exhibit_name,
    }
    metadata = file.metadata
    times = {"Created": metadata.created, "Written": file.modified, "Accessed": metadata.accessed}
    formatted_times = {name: file.format_time(timestamp) for name, timestamp in times.items()}
    return _drop_nulls({**fields, **formatted_times, "Deleted": file.deleted})


def _format_spans(spans: Sequence[Segment | Span]) -> str:
    return ";".join(f"{round(span.start, 3)}-{round(span.end, 3)}" for span in spans)


def _drop_nulls(fields: Mapping[str, object]) -> dict[str, object]:
    """VICS importers fail on null values."""
    return {name: value for name, value in fields.items() if value is not None}
