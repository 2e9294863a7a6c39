"""Reads decisions from the `csv` and `segments` exports, and from tables that people write."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from sensiscan.case.decision_merge import ImportedDecision
from sensiscan.case.decision_recorder import (
    DecisionChange,
    build_note_change,
    build_outcome_change,
    normalize_spans,
)
from sensiscan.case.reader import Case
from sensiscan.case.records import ALERT_CONCEPTS, Outcome
from sensiscan.decisions import parsing
from sensiscan.errors import UsageError
from sensiscan.tables.reader import read_table
from sensiscan.tables.records import normalize_heading

_FILE_COLUMNS = {"sha256": "hash|hashvalue", "sha1": "", "md5": "", "path": "file|filename"}
_DECISION_COLUMNS = {
    "decision": "outcome",
    "decidedby": "examiner",
    "decidedat": "time",
    "confirmedspans": "spans?",
}
_OTHER_COLUMNS = ("concept", "start", "end", "source", "evidencelabel", "exhibit")
_SIGNED_COLUMNS = ("category", "categoryby", "categoryat", "note", "noteby", "noteat")
_ESCAPING_APOSTROPHE = re.compile(r"""(^|[;,])'(?="*\s*[-=+@\d])""")


def read_table_decisions(case: Case, path: Path, concept: str | None) -> list[ImportedDecision]:
    """`concept` is that of the rows that name none. Several rows may give spans of one decision."""
    prefixes = {normalize_heading(name): name for name in [*case.concepts, *ALERT_CONCEPTS]}
    names = [prefix + name for prefix in prefixes for name in _DECISION_COLUMNS]
    columns = {name: re.escape(name) for name in (*names, *_OTHER_COLUMNS, *_SIGNED_COLUMNS)}
    columns |= {n: p or n for n, p in (_FILE_COLUMNS | _DECISION_COLUMNS).items()}
    table = read_table(path, {}, columns | {"note": "notes|comments?"})
    if not table.column_indices.keys() & _FILE_COLUMNS.keys():
        raise UsageError(f"{path} has no column sha256, sha1, md5 or path in its first row")
    if concept is None and len(case.concepts) == 1:
        (concept,) = case.concepts
    merged: dict[tuple[object, ...], ImportedDecision] = {}
    for row in table.rows:
        cells = {name: _ESCAPING_APOSTROPHE.sub(r"\1", cell) for name, cell in row.cells.items()}
        try:
            for change, examiner, time in _parse_row(cells, prefixes, concept):
                change = change._replace(sha256=_identify_content(case, cells))
                key = *change[:3], examiner
                if earlier := merged.get(key):
                    if earlier.change.value != change.value:
                        raise UsageError(f"it contradicts {earlier.position}")
                    spans = normalize_spans([*earlier.change.spans, *change.spans])
                    change = change._replace(spans=tuple(spans))
                timestamp = parsing.parse_timestamp(time)
                merged[key] = ImportedDecision(change, row.location, examiner or None, timestamp)
        except UsageError as error:
            raise row.make_error(str(error)) from None
    return list(merged.values())


def _parse_row(
    cells: Mapping[str, str], concepts_by_prefix: Mapping[str, str], default_concept: str | None
) -> Iterator[tuple[DecisionChange, str, str]]:
    """Yield (change, examiner, time). The changes have no hash yet."""
    # The segments export signs the spans that a confirmation leaves out; they decide nothing.
    if cells.get("decision") == "removed":
        return
    outcomes = {
        prefix: parsing.parse_outcome(cells.get(f"{prefix}decision", ""))
        for prefix in ("", *concepts_by_prefix)
    }
    decided = {prefix: o for prefix, o in outcomes.items() if o is not Outcome.UNDECIDED}
    # In the export, the column without a prefix only sums up the others.
    if len(decided) > 1 and "" in decided and decided.pop("") not in decided.values():
        raise UsageError("the column decision disagrees with the concepts' own columns")
    for prefix, outcome in decided.items():
        concept = concepts_by_prefix.get(prefix) or cells.get("concept") or default_concept
        if not concept:
            raise UsageError("the decision names no concept; add that column, or give --concept")
        spans = parsing.parse_spans(cells.get(f"{prefix}confirmedspans", ""))
        if cells.get("start") or cells.get("end"):
            spans = [parsing.parse_span(f"{cells.get('start', '')}-{cells.get('end', '')}")]
        # The segments export also lists the model's spans, which no examiner has confirmed.
        is_model_row = cells.get("source") == "model"
        change = build_outcome_change("", concept, outcome, () if is_model_row else spans)
        yield change, cells.get(f"{prefix}decidedby", ""), cells.get(f"{prefix}decidedat", "")
    for subject, parse in (("category", parsing.parse_category), ("note", build_note_change)):
        if text := cells.get(subject):
            examiner = cells.get(f"{subject}by", cells.get("decidedby", ""))
            yield parse("", text), examiner, cells.get(f"{subject}at", "")


def _identify_content(case: Case, cells: Mapping[str, str]) -> str:
    """Return a hash; or the path, which matches no content, if the case lacks that file."""
    if digest := cells.get("sha256") or cells.get("sha1") or cells.get("md5"):
        return digest
    if not (path := cells.get("path")):
        raise UsageError("it has a decision, but no hash or path")
    files = case.find(path, cells.get("exhibit") or cells.get("evidencelabel") or None)
    if len({file.sha256 for file in files}) > 1:
        raise UsageError(f"{len(files)} files match {path}; add a sha256 column")
    return (files and files[0].sha256) or path
