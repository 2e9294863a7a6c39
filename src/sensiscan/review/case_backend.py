"""Backend of the review page: a case's ranked files, their scores, and the decisions on them."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np

from sensiscan.case import audit
from sensiscan.case.categories import import_category_scheme, read_category_names
from sensiscan.case.connection import open_for_scan
from sensiscan.case.decision_recorder import CATEGORIES, DecisionRecorder
from sensiscan.case.gallery import read_results_signature
from sensiscan.case.reader import Case, open_case
from sensiscan.case.records import ALERT_CONCEPTS, FileKind
from sensiscan.case.warnings import iter_warnings
from sensiscan.errors import CaseError
from sensiscan.exports.originals import OriginalFile, OriginalResolver
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.passwords import PasswordFile, use_password_file
from sensiscan.review.backend import JsonObject, ListingQuery, escape_for_display
from sensiscan.review.case_editor import CaseEditor, read_files
from sensiscan.review.case_views import build_details, select_moments, select_page
from sensiscan.review.gallery_index import GalleryFilter, GalleryIndex, Listing
from sensiscan.review.server import serve_page
from sensiscan.review.thumbnails import TileRequest
from sensiscan.types import Verdict

_Relocations = Mapping[str, str] | str | None

_MAX_LISTING_COUNT = 32


class _CachedListing(msgspec.Struct):
    which: GalleryFilter
    listing: Listing
    results_signature: object


def review_case(
    case: str | os.PathLike[str],
    *,
    examiner: str | None = None,
    moved: _Relocations = None,
    categories: str | os.PathLike[str] | None = None,
    password_file: PasswordFile = None,
    port: int = 0,
    on_ready: Callable[[str], None] = print,
) -> None:
    """Serve the review page until Ctrl-C. `on_ready` receives its URL.

    `categories` is a table of category numbers and names, which is stored in the case.
    """
    backend = CaseBackend(Path(case), examiner, moved)
    if categories is not None:
        import_category_scheme(Path(case), Path(categories), examiner)
    with use_password_file(password_file), ExitStack() as stack:
        try:
            # This keeps the case in WAL mode, so that a long export cannot block a decision.
            stack.enter_context(open_for_scan(Path(case)))
        except CaseError as error:
            backend.warnings.append(f"Saving decisions may fail: {error}.")
        serve_page(backend, port, on_ready)


class CaseBackend:
    def __init__(self, path: Path, examiner: str | None = None, moved: _Relocations = None) -> None:
        recorder = DecisionRecorder(path, escape_invalid_utf8(examiner or audit.get_account_name()))
        with open_case(path) as case:
            self._evidence_paths = OriginalResolver(case, moved).root_paths
            self._index = GalleryIndex(case)
            self._index.update_outcomes(case)
        self._path, self._moved, self._examiner = path, moved, recorder.examiner
        self._editor = CaseEditor(recorder)
        self._listings: dict[str, _CachedListing] = {}
        # Each is taken before the case is opened, so that no snapshot is older than the state.
        self._index_lock, self._editor_lock = threading.Lock(), threading.Lock()
        self.warnings: list[str] = []

    def get_config(self) -> JsonObject:
        with open_case(self._path) as case:
            number, names = case.details().get("case_number"), read_category_names(case.db)
            return {
                "mode": "review",
                "title": escape_for_display(f"Case {number}" if number else self._path.name),
                "examiner": escape_for_display(self._examiner),
                "concepts": [*case.concepts, *case.list_alert_concepts()],
                "exhibits": [[e.id, escape_for_display(e.name)] for e in case.list_exhibits()],
                "categories": [
                    [category, escape_for_display(names.get(category, ""))]
                    for category in names or CATEGORIES
                ],
            }

    def get_summary(self) -> JsonObject:
        warnings = self.warnings + [
            f"{path} does not exist. If the evidence has moved, run `sensiscan relocate`."
            for path in self._evidence_paths
            if not os.path.lexists(path)
        ]
        with open_case(self._path) as case:
            summary = case.summary()
            warnings += iter_warnings(case, summary)
        rows = [
            [name, f"{counts[Verdict.FLAGGED]:,} flagged"]
            + [f"{counts[Verdict.INCONCLUSIVE]:,} inconclusive"] * (name not in ALERT_CONCEPTS)
            for name, counts in summary.verdicts.items()
        ]
        return {
            "counts": rows,
            "warnings": [escape_for_display(warning) for warning in warnings],
            "footnote": "A file that is not flagged may still contain relevant material.",
        }

    def get_status(self, listing_id: str) -> JsonObject:
        with self._editor_lock:
            undo, draft_count = self._editor.undo_stack.describe_top(), len(self._editor.drafts)
        with self._index_lock, open_case(self._path) as case:
            index, cached = self._index, self._listings.get(listing_id)
            index.update_outcomes(case)
            signature = cached.results_signature if cached else index.signature
            return {
                "undo": undo,
                "draftCount": draft_count,
                "hasNewResults": signature != read_results_signature(case),
                "progress": {"label": "Flagged files"} | index.count_progress(),
                "listingProgress": cached
                and index.count_progress(cached.listing.content_ids, cached.which.concept),
            }

    def get_listing(self, query: ListingQuery, filters: Mapping[str, str]) -> JsonObject:
        which = msgspec.convert(filters, GalleryFilter, strict=False)
        with self._index_lock:
            cached = self._listings.pop(query.listing_id, None)
            if not (query.listing_id and cached and cached.which == which):
                with open_case(self._path) as case:
                    cached = self._build_listing(case, which)
            self._listings[query.listing_id] = cached
            if len(self._listings) > _MAX_LISTING_COUNT:
                del self._listings[next(iter(self._listings))]
        file_ids, _, stack_sizes = cached.listing
        file_index = next(map(int, np.flatnonzero(file_ids == (query.file_id or 0))), None)
        indices = query.select_range(len(file_ids), file_index)
        items = self.get_items(file_ids[indices.start : indices.stop].tolist())
        for index, item in zip(indices, items, strict=True):
            item["stackSize"] = int(stack_sizes[index])
        return {"items": items, "offset": indices.start, "total": len(file_ids)}

    def get_items(self, file_ids: Sequence[int]) -> list[JsonObject]:
        with self._editor_lock, open_case(self._path) as case:
            return self._editor.build_items(case, read_files(case, file_ids))

    def get_details(self, file_id: int) -> JsonObject:
        with self._editor_lock, open_case(self._path) as case:
            [file] = read_files(case, [file_id])
            return self._editor.build_items(case, [file])[0] | build_details(case, file)

    def get_source(self, file_id: int) -> tuple[OriginalFile, bool]:
        with open_case(self._path) as case:
            [file] = read_files(case, [file_id])
            return OriginalResolver(case, self._moved).resolve(file), file.kind is FileKind.PICTURE

    def plan_thumbnails(self, file_ids: Sequence[int]) -> dict[int, TileRequest]:
        with open_case(self._path) as case:
            resolver = OriginalResolver(case, self._moved)
            return {
                file.id: TileRequest(
                    resolver.resolve(file), select_moments(file), select_page(file)
                )
                for file in read_files(case, file_ids)
                if file.sha256
            }

    def apply_changes(self, request_body: bytes) -> list[JsonObject]:
        with self._editor_lock:
            with open_case(self._path) as case:
                pairs = self._editor.parse_changes(case, request_body)
            self._editor.apply_changes(pairs)
            with open_case(self._path) as case:
                files = read_files(case, [file.id for file, _ in pairs])
                return self._editor.build_items(case, files)

    def undo_change(self, undo_id: int) -> Sequence[int]:
        with self._editor_lock:
            return self._editor.undo_stack.revert_top(undo_id)

    def _build_listing(self, case: Case, which: GalleryFilter) -> _CachedListing:
        if self._index.signature != read_results_signature(case):
            self._index = GalleryIndex(case)
        self._index.update_outcomes(case)
        listing = self._index.build_listing(case, which, list(self._editor.drafts))
        return _CachedListing(which, listing, self._index.signature)
