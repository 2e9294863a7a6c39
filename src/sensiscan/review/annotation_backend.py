"""Backend of the annotation page: the videos of a directory and its annotations.csv."""

import hashlib
import os
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath

import msgspec

from sensiscan.case.decision_recorder import normalize_spans
from sensiscan.case.records import Outcome, Span
from sensiscan.errors import DatasetError, UsageError
from sensiscan.evidence.walk import compute_stat_signature
from sensiscan.formatting import pluralize
from sensiscan.review.backend import (
    FileId,
    JsonObject,
    ListingQuery,
    StaleVersionError,
    escape_for_display,
)
from sensiscan.review.server import serve_page
from sensiscan.review.thumbnails import TileRequest
from sensiscan.review.undo_stack import UndoStack
from sensiscan.training.annotation_writer import read_table_bytes, restore_table_bytes, write_spans
from sensiscan.training.annotations import ENTIRE_SPAN, TimeSpan, VideoIndex, read_spans
from sensiscan.training.dataset import find_table, list_videos

_NO_SPANS_NOTICES = {
    "positive": "Without spans, a video in positive/ counts as positive throughout.",
    "negative": "This video is in negative/, so it has no spans.",
}


class _AnnotationChange(msgspec.Struct):
    id: FileId
    version: str
    outcome: Outcome
    """Confirmed for spans, rejected for a negative video, undecided to clear the annotation."""
    spans: list[Span]


def annotate_folder(
    folder: str | os.PathLike[str],
    *,
    clear: bool = False,
    concept: str | None = None,
    port: int = 0,
    on_ready: Callable[[str], None] = print,
) -> None:
    """Serve the annotation page until Ctrl-C. `on_ready` receives its URL."""
    serve_page(AnnotationBackend(Path(folder), clear, concept), port, on_ready)


class AnnotationBackend:
    def __init__(
        self, directory: Path, always_clear: bool = False, concept: str | None = None
    ) -> None:
        self._concept = concept
        self._directory, self._always_clear = directory, always_clear
        self._labels = list_videos(directory)
        self._videos = sorted(self._labels, key=lambda video: self._labels[video] == "negative")
        self._index = VideoIndex(self._videos)
        self._csv_path = find_table(directory, "annotations") or directory / "annotations.csv"
        self._write_lock = threading.Lock()
        self._undo_stack = UndoStack()
        self._cache: tuple[str, dict[PurePath, list[TimeSpan]]] = "", {}
        if self._csv_path.suffix.lower() == ".xlsx":
            raise DatasetError(f"{self._csv_path} is never edited; save it as annotations.csv")
        if not os.access(self._csv_path.resolve().parent, os.W_OK):
            raise DatasetError(f"{self._csv_path} cannot be written: its directory is read-only")
        self._load_annotations()

    def get_config(self) -> JsonObject:
        name = escape_for_display(self._directory.resolve().name)
        return {"mode": "annotate", "title": name, "noBlur": self._always_clear}

    def get_summary(self) -> JsonObject:
        annotations = self._load_annotations()
        span_count = sum(map(len, annotations.values()))
        counts = [f"{len(annotations):,} annotated", pluralize(span_count, "span")]
        return {
            "counts": [[pluralize(len(self._videos), "video"), *counts]],
            "warnings": [],
            "footnote": f"Each change is saved to {escape_for_display(self._csv_path.name)}.",
        }

    def get_status(self, listing_id: str) -> JsonObject:
        with self._write_lock:
            count = len(self._load_annotations())
            progress = {"label": "Videos", "reviewed": count, "left": len(self._videos) - count}
            return {"undo": self._undo_stack.describe_top(), "progress": progress}

    def get_listing(self, query: ListingQuery, filters: Mapping[str, str]) -> JsonObject:
        indices = query.select_range(len(self._videos), query.file_id)
        items = self.get_items(indices)
        return {"items": items, "offset": indices.start, "total": len(self._videos)}

    def get_items(self, file_ids: Sequence[int]) -> list[JsonObject]:
        annotations = self._load_annotations()
        videos = {file_id: self._get_video(file_id) for file_id in file_ids}
        return [_build_item(index, v, annotations.get(v)) for index, v in videos.items()]

    def get_details(self, file_id: int) -> JsonObject:
        video = self._get_video(file_id)
        spans = self._load_annotations().get(video)
        return _build_item(file_id, video, spans) | {
            "trackCount": 1,  # training reads only the first track
            "notice": None if spans else _NO_SPANS_NOTICES.get(self._labels[video] or ""),
            "metadata": [["Path", escape_for_display(str(video))]],
            "curves": {},
        }

    def get_source(self, file_id: int) -> tuple[Path, bool]:
        return self._directory / self._get_video(file_id), False

    def plan_thumbnails(self, file_ids: Sequence[int]) -> dict[int, TileRequest]:
        raise UsageError("the annotation page has no gallery")

    def apply_changes(self, request_body: bytes) -> list[JsonObject]:
        [change] = msgspec.json.decode(request_body, type=tuple[_AnnotationChange])
        video = self._get_video(change.id)
        label, outcome = self._labels[video], change.outcome
        if (label, outcome) in (("negative", Outcome.CONFIRMED), ("positive", Outcome.REJECTED)):
            raise UsageError(f"the video is in {label}/, which sets its label; move it first")
        spans = [(start, end) for start, end in normalize_spans(change.spans)]
        with self._write_lock:
            old_spans = self._load_annotations().get(video)
            if repr(old_spans) != change.version:
                raise StaleVersionError("its spans were changed elsewhere")
            old_table = read_table_bytes(self._csv_path)
            self._write_spans(video, None if outcome is Outcome.UNDECIDED else spans)
            [item] = self.get_items([change.id])
            revert = partial(
                self._revert_change,
                video,
                old_spans,
                zlib.compress(old_table, 1),
                item["version"],
                _hash_table(self._csv_path),
            )
            action = f"change {item['name']} from {_describe_spans(old_spans) or 'unannotated'}"
            label = f"{action} to {item['annotationLabel'] or 'unannotated'}"
            self._undo_stack.push_entry(label, [change.id], revert)
            return [item]

    def undo_change(self, undo_id: int) -> Sequence[int]:
        with self._write_lock:
            return self._undo_stack.revert_top(undo_id)

    def _revert_change(
        self,
        video: Path,
        old_spans: list[TimeSpan] | None,
        compressed_old_table: bytes,
        expected_version: str,
        expected_table_hash: bytes,
    ) -> None:
        """Restore the whole table, with the cells of removed rows, unless it was edited since."""
        if _hash_table(self._csv_path) == expected_table_hash:
            restore_table_bytes(self._csv_path, zlib.decompress(compressed_old_table))
        elif repr(self._load_annotations().get(video)) == expected_version:
            self._write_spans(video, old_spans)
        else:
            raise UsageError("the video's spans were changed elsewhere")

    def _write_spans(self, video: Path, spans: list[TimeSpan] | None) -> None:
        write_spans(self._csv_path, self._index, video, spans, self._concept)

    def _get_video(self, file_id: int) -> Path:
        if file_id >= len(self._videos):
            raise UsageError(f"the directory has no video with index {file_id}")
        return self._videos[file_id]

    def _load_annotations(self) -> dict[PurePath, list[TimeSpan]]:
        """Return the spans by video, rereading the CSV file if it has been edited."""
        if not self._csv_path.exists():
            return {}
        path, (cached_signature, annotations) = self._csv_path, self._cache
        signature = compute_stat_signature(str(path), path.stat(), include_inode=True)
        if signature != cached_signature:
            items = read_spans(path, self._index, self._concept).items()
            # A video that is positive throughout has no span to display.
            annotations = {video: spans for video, spans in items if ENTIRE_SPAN not in spans}
            self._cache = signature, annotations
        return annotations


def _hash_table(path: Path) -> bytes:
    return hashlib.sha256(read_table_bytes(path)).digest()


def _describe_spans(spans: list[TimeSpan] | None) -> str:
    return "" if spans is None else pluralize(len(spans), "span") if spans else "negative"


def _build_item(file_id: int, video: Path, spans: list[TimeSpan] | None) -> JsonObject:
    outcome = None if spans is None else Outcome.CONFIRMED if spans else Outcome.REJECTED
    return {
        "id": file_id,
        "version": repr(spans),
        "contentKey": file_id,
        "canDecide": True,
        "name": escape_for_display(video.name),
        "directory": escape_for_display("/".join(video.parts[:-1])),
        "annotationLabel": _describe_spans(spans),
        "lanes": [{"concept": "positive spans", "spans": spans or [], "outcome": outcome}],
    }
