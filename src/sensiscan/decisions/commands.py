"""`decide` and `import_decisions`."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from sensiscan.case import audit
from sensiscan.case.connection import open_transaction
from sensiscan.case.decision_merge import (
    DecisionMerger,
    DecisionResult,
    ImportedDecision,
    count_conflicts,
    read_exported_decisions,
)
from sensiscan.case.decision_recorder import (
    DecisionChange,
    DecisionRecorder,
    build_category_change,
    build_note_change,
    build_outcome_change,
    check_spans,
)
from sensiscan.case.reader import Case, open_case
from sensiscan.case.records import FileRecord, Outcome, ReviewChange, Span
from sensiscan.decisions.parsing import parse_span
from sensiscan.decisions.table_import import read_table_decisions
from sensiscan.decisions.vics_import import read_vics_decisions
from sensiscan.errors import CaseError, UsageError
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.paths import AnyPath, list_paths

_SQLITE_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 4096
_JSON_PADDING = b"\xef\xbb\xbf\xfe\xff\0 \t\r\n"  # Byte-order marks and white space.


def decide(
    case: AnyPath,
    files: AnyPath | Iterable[AnyPath],
    *,
    examiner: str,
    concept: str | None = None,
    outcome: Outcome | str | None = None,
    spans: Iterable[tuple[float, float] | str] | str = (),
    category: int | None = None,
    note: str | None = None,
    label: str | None = None,
) -> DecisionResult:
    """Record one examiner's decision on each of `files`: paths, path suffixes or hashes.

    `Outcome.UNDECIDED` withdraws the examiner's decision, and an empty `note` their note.
    """
    recorder = DecisionRecorder(case, examiner)
    if outcome not in (None, *Outcome):
        raise UsageError(f"the outcome must be one of {', '.join(Outcome)}, not {outcome}")
    span_items = [spans] if isinstance(spans, str) else spans
    parsed_spans = [parse_span(s) if isinstance(s, str) else Span(*s) for s in span_items]
    if (outcome is None) != (concept is None):
        raise UsageError("--concept and one of --confirm, --reject and --undo go together")
    if outcome is None and category is None and note is None:
        raise UsageError("give --confirm, --reject, --undo, --category or --note")
    if parsed_spans and outcome != Outcome.CONFIRMED:
        raise UsageError("--span is valid only with --confirm")
    changes: list[DecisionChange] = []
    with open_case(case) as reader:
        targets = dict(
            _resolve_content(reader, os.fspath(name), label) for name in list_paths(files)
        )
        histories = {sha256: reader.read_review_history(file) for sha256, file in targets.items()}
    for sha256, file in targets.items():
        if concept is not None and outcome:
            own_spans = parsed_spans or _get_own_spans(
                histories[sha256], concept, recorder.examiner
            )
            check_spans(parsed_spans, file.path, file.kind, file.duration)
            changes.append(build_outcome_change(sha256, concept, Outcome(outcome), own_spans))
        if category is not None:
            changes.append(build_category_change(sha256, category))
        if note is not None:
            changes.append(build_note_change(sha256, note))
    if recorder.record_changes(changes) is None:
        return DecisionResult(unchanged=len(changes))
    with open_case(case) as reader:
        return DecisionResult(len(changes), conflicts=count_conflicts(reader.db, targets))


def import_decisions(
    case: AnyPath, source: AnyPath, *, examiner: str | None = None, concept: str | None = None
) -> DecisionResult:
    """Import all decisions of a table, a VICS file or another copy of the case, or none.

    They keep their authors. `examiner` signs those that have none, and `concept` completes them.
    """
    path = Path(source)
    if not path.is_file():
        raise UsageError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    with path.open("rb") as stream:
        header = stream.read(_HEADER_BYTES)
    origins: set[str] = set()
    with open_case(case) as reader:
        if header.startswith(_SQLITE_MAGIC):
            decisions, origins = _read_case_decisions(reader, path)
        elif header.lstrip(_JSON_PADDING).startswith(b"{"):
            decisions = read_vics_decisions(path, reader.concepts)
        else:
            decisions = read_table_decisions(reader, path, concept)
    if not decisions:
        raise UsageError(f"{path} has no decision, category or note")
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    description = f"{escape_invalid_utf8(os.path.realpath(path))} (SHA-256 {digest})"
    importer = escape_invalid_utf8((examiner or "").strip()) or None
    with open_transaction(Path(case)) as db:
        result = DecisionMerger(db, description, importer, origins).merge_decisions(decisions)
        if len(result.skipped) == len(decisions):
            raise UsageError(f"no decision applies to this case; {result.skipped[0]}")
    return result


def _read_case_decisions(case: Case, path: Path) -> tuple[list[ImportedDecision], set[str]]:
    with open_case(path) as other:
        if other.details().get("id") != case.details().get("id"):
            raise UsageError(
                f"{path} is another case, not a copy of {case.path}; "
                "to take over its decisions, import a CSV or VICS export of it"
            )
        for fault in audit.find_faults(other.db):
            raise CaseError(f"{path} was altered: {fault}")
        return read_exported_decisions(other.db)


def _resolve_content(case: Case, name: str, label: str | None) -> tuple[str, FileRecord]:
    files = case.find(name, label)
    if not files:
        raise UsageError(f"the case has no file {name}")
    if len({file.content_id or -file.id for file in files}) > 1:
        examples = "; ".join(f"{f.exhibit_name} {f.path} {f.sha256 or ''}" for f in files[:3])
        raise UsageError(
            f"{len(files)} files match {name}; give --label, a longer path or a hash: {examples}"
        )
    if not files[0].sha256:
        raise UsageError(f"the scan did not hash {files[0].path}, so it cannot have a decision")
    return files[0].sha256, files[0]


def _get_own_spans(history: Sequence[ReviewChange], concept: str, examiner: str) -> Sequence[Span]:
    """Confirming again without spans keeps those that the examiner has marked."""
    own = [c for c in history if (c.concept, c.examiner) == (concept, examiner)]
    return next((change.spans for change in reversed(own) if change.state != "replaced"), ())
