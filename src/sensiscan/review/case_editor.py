"""Applies the review page's changes to a case. Only a decision, category or note is signed."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import msgspec

from sensiscan.case import decision_recorder as recording
from sensiscan.case.gallery import read_last_confirmed_spans
from sensiscan.case.reader import Case
from sensiscan.case.records import FileKind, FileRecord, Outcome, Span
from sensiscan.errors import UsageError
from sensiscan.formatting import pluralize
from sensiscan.review.backend import (
    MAX_BULK_FILE_COUNT,
    FileId,
    JsonObject,
    StaleVersionError,
    escape_for_display,
)
from sensiscan.review.case_views import build_item
from sensiscan.review.undo_stack import UndoStack

_Drafts = dict[int, dict[str, list[Span]]]
"""Edited spans that nobody has confirmed, by content id and concept."""

_OUTCOME_VERBS = {
    Outcome.CONFIRMED: "confirm",
    Outcome.REJECTED: "reject",
    Outcome.UNDECIDED: "withdraw the decision on",
}


class _Change(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    id: FileId
    version: str


class _OutcomeChange(_Change, tag="decision"):
    concept: str
    outcome: Outcome
    spans: list[Span] = []
    is_whole_file: bool = False
    """Required to confirm a video without spans."""


class _DraftChange(_Change, tag="draft"):
    concept: str
    spans: list[Span] | None
    """None discards the draft."""


class _CategoryChange(_Change, tag="category"):
    category: int | None


class _NoteChange(_Change, tag="note"):
    text: str


_AnyChange = _OutcomeChange | _DraftChange | _CategoryChange | _NoteChange
_Changes = Annotated[list[_AnyChange], msgspec.Meta(min_length=1, max_length=MAX_BULK_FILE_COUNT)]


def read_files(case: Case, file_ids: Sequence[int]) -> list[FileRecord]:
    files = list(case.read_records(file_ids))
    if missing_ids := set(file_ids) - {file.id for file in files}:
        raise UsageError(f"the case has no file with ID {min(missing_ids)}")
    return files


class CaseEditor:
    """Not thread-safe."""

    def __init__(self, recorder: recording.DecisionRecorder) -> None:
        self.undo_stack = UndoStack()
        self.drafts: _Drafts = {}
        self._recorder = recorder
        self._draft_revisions: Counter[int] = Counter()
        self._reverted_batch_ids: set[int] = set()

    def build_items(self, case: Case, files: Sequence[FileRecord]) -> list[JsonObject]:
        decided_ids = [file.content_id or 0 for file in files if file.review.version]
        confirmed: _Drafts = defaultdict(dict)
        found = read_last_confirmed_spans(case, decided_ids, self._reverted_batch_ids)
        for (content_id, concept), spans in found.items():
            confirmed[content_id][concept] = spans
        return [
            build_item(
                case,
                file,
                self._get_version(file),
                self.drafts.get(file.content_id or 0, {}),
                confirmed[file.content_id or 0],
            )
            for file in files
        ]

    def parse_changes(self, case: Case, request_body: bytes) -> list[tuple[FileRecord, _AnyChange]]:
        """Pair each change with its file, and check that the page displayed its current state."""
        changes: list[_AnyChange] = msgspec.json.decode(request_body, type=_Changes)
        pairs = list(zip(read_files(case, [c.id for c in changes]), changes, strict=True))
        for file, change in pairs:
            if not file.sha256:
                raise UsageError(f"{_get_name(file)} has no hash, so it cannot have a decision")
            if change.version != self._get_version(file):
                raise StaleVersionError(
                    f"{_get_name(file)} was changed elsewhere, by a decision or a scan, "
                    "after this page displayed it"
                )
        return pairs

    def apply_changes(self, pairs: Sequence[tuple[FileRecord, _AnyChange]]) -> None:
        signed_changes = []
        old_drafts = {(key := f.content_id or 0): self.drafts.get(key, {}) for f, _ in pairs}
        new_drafts = {content_id: dict(drafts) for content_id, drafts in old_drafts.items()}
        for file, change in pairs:
            sha256, drafts = file.sha256 or "", new_drafts[file.content_id or 0]
            match change:
                case _DraftChange(concept=concept, spans=None):
                    drafts.pop(concept, None)
                case _DraftChange(concept=concept, spans=list(spans)):
                    drafts[concept] = recording.normalize_spans(spans)
                case _OutcomeChange(concept=concept, outcome=outcome, spans=spans):
                    if outcome is Outcome.CONFIRMED:
                        if not (spans or change.is_whole_file or file.kind is FileKind.PICTURE):
                            raise UsageError(f"{_get_name(file)} has no span of {concept}")
                        drafts.pop(concept, None)
                    signed = recording.build_outcome_change(sha256, concept, outcome, spans)
                    if file.kind is not FileKind.PICTURE:
                        segments = _get_flagged_segments(file).get(concept, ())
                        signed = signed._replace(displayed_segments=segments)
                    signed_changes.append(signed)
                case _CategoryChange(category=category):
                    signed_changes.append(recording.build_category_change(sha256, category))
                case _NoteChange(text=text):
                    signed_changes.append(recording.build_note_change(sha256, text))
        batch_id = None
        if signed_changes:
            versions = {file.sha256 or "": file.review.version for file, _ in pairs}
            batch_id = self._recorder.record_changes(signed_changes, versions)
        if batch_id is None and new_drafts == old_drafts:
            return
        self._store_drafts(new_drafts)
        target = _get_name(pairs[0][0]) if len(pairs) == 1 else pluralize(len(pairs), "file")
        label = f"{_describe_change(pairs[0][1])} in {target}"
        revert = partial(self._revert_changes, batch_id, old_drafts)
        self.undo_stack.push_entry(label, [file.id for file, _ in pairs], revert)

    def _revert_changes(self, batch_id: int | None, drafts: _Drafts) -> None:
        if batch_id is not None:
            self._recorder.revert_batch(batch_id)
            self._reverted_batch_ids.add(batch_id)
        self._store_drafts(drafts)

    def _store_drafts(self, drafts_by_content: _Drafts) -> None:
        for content_id, drafts in drafts_by_content.items():
            self._draft_revisions[content_id] += drafts != self.drafts.pop(content_id, {})
            if drafts:
                self.drafts[content_id] = drafts

    def _get_version(self, file: FileRecord) -> str:
        """A running scan changes the version too, by changing what is flagged."""
        flags_checksum = zlib.crc32(repr(sorted(_get_flagged_segments(file).items())).encode())
        draft_revision = self._draft_revisions[file.content_id or 0]
        return f"{file.sha256}:{file.review.version}:{draft_revision}:{flags_checksum}"


def _get_flagged_segments(file: FileRecord) -> dict[str, tuple[Span, ...]]:
    return {
        concept: tuple(Span(segment.start, segment.end) for segment in finding.segments)
        for concept, finding in file.concepts.items()
        if finding.segments
    }


def _get_name(file: FileRecord) -> str:
    return escape_for_display(file.path.rpartition("/")[2])


def _describe_change(change: _AnyChange) -> str:
    match change:
        case _OutcomeChange():
            return f"{_OUTCOME_VERBS[change.outcome]} {change.concept}"
        case _DraftChange():
            return f"edit the spans of {change.concept}"
        case _CategoryChange(category=None):
            return "clear the category"
        case _CategoryChange():
            return f"set category {change.category}"
        case _NoteChange():
            return "edit the note"
