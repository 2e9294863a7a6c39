"""An in-memory snapshot of a case's ranking, so that a filter or a page needs no large query."""

import unicodedata
from collections.abc import Collection
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from sensiscan.case import gallery
from sensiscan.case.queries import FAILED_STATUSES, read_ranks
from sensiscan.case.reader import Case
from sensiscan.case.records import ALERT_CONCEPTS, FileKind, Outcome
from sensiscan.errors import UsageError
from sensiscan.types import Status, Verdict

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]


class GalleryFilter(msgspec.Struct, frozen=True):
    concept: str | None = None
    verdict: Verdict | None = None
    outcome: Literal["undecided", "confirmed", "rejected", "conflict", "draft"] | None = None
    exhibit: int | None = None
    status: str | None = None
    """A `Status`, or `incomplete` for every file that was not fully examined."""
    kind: Literal["video", "picture"] | None = None
    origin: Literal["deleted", "carved", "recovered", "live"] | None = None
    search: str = ""
    stacked: bool = False
    """List only the highest-ranked file of each group of similar files."""
    group: int | None = None
    """List this whole group, whatever the other filters."""


class Listing(NamedTuple):
    file_ids: NDArray[np.int64]
    content_ids: NDArray[np.int64]
    """Of all matching hashed files, including those below the top of a stack."""
    stack_sizes: NDArray[np.int64]
    """For each of `file_ids`, the number of distinct contents in its group."""


class _Ranking(NamedTuple):
    rows: Rows
    """The indices of the listed rows, highest priority first."""
    verdicts: NDArray[np.str_]
    is_incomplete: Mask


def normalize_path(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\\", "/")


class GalleryIndex:
    """Not thread-safe."""

    def __init__(self, case: Case) -> None:
        self.signature = gallery.read_results_signature(case)
        columns = gallery.read_gallery_columns(case)
        self._paths = [normalize_path(path) for path in columns.pop("path")]
        self._columns: dict[str, NDArray[Any]] = {
            name: np.array(values, str if name in ("status", "kind") else np.int64)
            for name, values in columns.items()
        }
        self._content_ids = self._columns["content_id"]
        self.concepts = [*case.concepts, *case.list_alert_concepts()]
        self._rankings = {name: self._rank_rows(case, name) for name in (None, *self.concepts)}
        shape = len(self.concepts), self._content_ids.max(initial=0) + 1
        self._is_flagged, self._is_confirmed, self._is_rejected = np.zeros((3, *shape), bool)
        for index, concept in enumerate(self.concepts):
            is_flagged = self._rankings[concept].verdicts == Verdict.FLAGGED.value
            self._is_flagged[index, self._content_ids[is_flagged]] = True
        first_rows = np.unique(self._content_ids, return_index=True)[1]
        self._group_sizes = np.bincount(self._columns["group_id"][first_rows], minlength=1)
        self._group_sizes[0] = 1
        self._last_decision_id = 0

    def update_outcomes(self, case: Case) -> None:
        for content_id, concept, outcome in gallery.iter_outcomes_since(
            case, self._last_decision_id
        ):
            if concept in self.concepts and content_id < self._is_flagged.shape[1]:
                key = self.concepts.index(concept), content_id
                self._is_confirmed[key] = outcome is Outcome.CONFIRMED
                self._is_rejected[key] = outcome is Outcome.REJECTED
        self._last_decision_id = gallery.read_last_decision_id(case)

    def count_progress(
        self, content_ids: NDArray[np.int64] | None = None, concept: str | None = None
    ) -> dict[str, int]:
        """Count the `reviewed` and the `left` of `content_ids`, by default of all flagged ones."""
        selection = self._is_flagged.any(axis=0) if content_ids is None else content_ids
        is_reviewed = ~self._compute_outcome_masks(concept)["undecided"][selection]
        return {"reviewed": int(is_reviewed.sum()), "left": int((~is_reviewed).sum())}

    def build_listing(
        self, case: Case, which: GalleryFilter, draft_content_ids: Collection[int]
    ) -> Listing:
        if which.concept not in self._rankings:
            raise UsageError(f"the case has no concept {which.concept}")
        columns, rows = self._columns, self._rankings[which.concept].rows
        if which.group:
            rows = rows[columns["group_id"][rows] == which.group]
            rows = rows[np.argsort(-columns["is_original"][rows], kind="stable")]
        else:
            rows = rows[self._compute_filter_mask(case, which, draft_content_ids)[rows]]
        rows = self._keep_first_rows(rows, "content_id")
        content_ids = self._content_ids[rows]
        if which.stacked and not which.group:
            rows = self._keep_first_rows(rows, "group_id")
        stack_sizes = self._group_sizes[columns["group_id"][rows]]
        return Listing(columns["file_id"][rows], content_ids[content_ids > 0], stack_sizes)

    def _rank_rows(self, case: Case, concept: str | None) -> _Ranking:
        file_ids, status = self._columns["file_id"], self._columns["status"]
        dtype = [("id", "i8"), ("priority", "f8"), ("verdict", "U12"), ("lacks_result", "?")]
        ranks = np.array(read_ranks(case.db, case.models, concept), dtype)
        _, rows, indices = np.intersect1d(file_ids, ranks["id"], True, return_indices=True)
        aligned = np.zeros(len(file_ids), dtype)
        aligned["priority"] = -1
        aligned[rows] = ranks[indices]
        verdicts = aligned["verdict"]
        # A container that was read completely has no verdict, and nothing to display.
        is_media = np.isin(self._columns["kind"], [FileKind.VIDEO.value, FileKind.PICTURE.value])
        is_failed = np.isin(status, [s.value for s in (*FAILED_STATUSES, Status.TRIAGED)])
        is_flagged = verdicts == Verdict.FLAGGED.value
        is_listed = is_flagged if concept in ALERT_CONCEPTS else is_flagged | is_media | is_failed
        rows = np.flatnonzero(is_listed)
        rows = rows[np.lexsort((verdicts[rows] == "", -aligned["priority"][rows]))]
        lacks_result = aligned["lacks_result"] | ((verdicts == "") & (concept is None))
        is_unscored = is_media & lacks_result & (status != Status.KNOWN.value)
        return _Ranking(rows, verdicts, is_failed | is_unscored)

    def _compute_outcome_masks(self, concept: str | None) -> dict[str, Mask]:
        """Return masks by content id. A content is undecided while any of its flags is."""
        concepts = [concept in (None, name) for name in self.concepts]
        confirmed, rejected = self._is_confirmed[concepts], self._is_rejected[concepts]
        is_decided = confirmed | rejected
        undecided = (self._is_flagged[concepts] & ~is_decided).any(axis=0) | ~is_decided.any(axis=0)
        any_confirmed = confirmed.any(axis=0)
        return {
            "undecided": undecided,
            "confirmed": any_confirmed,
            "rejected": ~(undecided | any_confirmed),
        }

    def _compute_filter_mask(
        self, case: Case, which: GalleryFilter, draft_content_ids: Collection[int]
    ) -> Mask:
        columns, ranking = self._columns, self._rankings[which.concept]
        mask = np.ones(len(self._paths), bool)
        if which.verdict:
            mask &= ranking.verdicts == which.verdict.value
        if which.exhibit is not None:
            mask &= columns["exhibit_id"] == which.exhibit
        if which.kind:
            mask &= columns["kind"] == which.kind
        if which.status == "incomplete":
            mask &= ranking.is_incomplete
        elif which.status:
            mask &= columns["status"] == msgspec.convert(which.status, Status).value
        if which.origin:
            deleted, carved = columns["is_deleted"] > 0, columns["is_carved"] > 0
            masks = {"deleted": deleted, "carved": carved, "recovered": deleted | carved}
            mask &= masks.get(which.origin, ~masks["recovered"])
        if which.outcome == "draft":
            mask &= np.isin(self._content_ids, list(draft_content_ids))
        elif which.outcome == "conflict":
            mask &= np.isin(self._content_ids, gallery.list_conflicting_contents(case))
        elif which.outcome:
            mask &= self._compute_outcome_masks(which.concept)[which.outcome][self._content_ids]
        if text := normalize_path(which.search):
            mask &= np.array([text in path for path in self._paths], bool)
        return mask

    def _keep_first_rows(self, rows: Rows, column: str) -> Rows:
        """Keep the first row of each value in `column`, and every row whose value is 0."""
        values = self._columns[column][rows]
        is_kept: Mask = values == 0
        is_kept[np.unique(values, return_index=True)[1]] = True
        return rows[is_kept]
