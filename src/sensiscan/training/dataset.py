"""Loads labelled clips from data sets: annotated directories and reviewed cases."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from sensiscan.case.records import Outcome
from sensiscan.errors import DatasetError, UsageError
from sensiscan.evidence.locator import Locator, open_locator
from sensiscan.formats.signatures import HEADER_BYTES, MediaKind, detect_media_kind
from sensiscan.timeline.snippets import Scores, compute_overlap_fractions, compute_second_spans
from sensiscan.training.annotations import (
    CLASS_NAMES,
    ENTIRE_SPAN,
    TimeSpan,
    VideoIndex,
    iter_span_rows,
    read_groups,
    read_span_table,
    read_spans,
)
from sensiscan.training.case_decisions import iter_decided_videos
from sensiscan.training.labels import get_label
from sensiscan.training.progress import Progress

ENTIRE_CLIP = (ENTIRE_SPAN,)


@dataclass(frozen=True, slots=True)
class Clip:
    path: Path
    dataset: str
    """The name of the directory or case that it comes from."""
    group: str
    """Its source, such as a camera or film. A group is never split across folds."""
    spans: tuple[TimeSpan, ...]
    """When the concept is present. All other time is negative."""
    sha256: str = ""
    locator: Locator | None = None
    """Set for a video from a case, which may be inside a disk image or an archive."""
    has_named_group: bool = False

    def open(self) -> BinaryIO:
        return open_locator(self.locator) if self.locator else self.path.open("rb")

    @property
    def is_positive(self) -> bool:
        return bool(self.spans)

    @property
    def has_negative_time(self) -> bool:
        return self.spans != ENTIRE_CLIP

    def compute_positive_fractions(self, spans: NDArray[np.float64]) -> Scores:
        positive_spans = np.minimum(np.reshape(self.spans, (-1, 2)), spans.max())
        return compute_overlap_fractions(spans, positive_spans)

    def compute_second_labels(self, duration: float) -> NDArray[np.bool_]:
        return self.compute_positive_fractions(compute_second_spans(duration)) >= 0.5

    def check_duration(self, duration: float) -> None:
        if self.spans and self.spans[-1][0] >= duration:
            raise DatasetError(
                f"{self.path} lasts {duration:.1f} s, but annotations.csv has a span from "
                f"{self.spans[-1][0]:g} s; check whether a spreadsheet converted mm:ss to hh:mm"
            )


def load_clips(
    dataset_paths: Sequence[str | Path], progress: Progress, concept: str | None = None
) -> list[Clip]:
    """Load directories and case files. All tables are validated before any video is hashed."""
    paths = {Path(path).resolve(): Path(path) for path in dataset_paths}
    base_names = [resolved.name for resolved in paths]
    names = {
        path: resolved.name if base_names.count(resolved.name) == 1 else str(path)
        for resolved, path in paths.items()
    }
    clips: list[Clip] = []
    try:
        for path, name in names.items():
            if not path.is_file():
                clips += _load_directory(path, name, concept, progress)
        clips = list(map(_hash_clip, progress.track_items("Reading videos", clips, len(clips))))
    except OSError as error:
        raise DatasetError(f"cannot read {error.filename}: {error.strerror}") from error
    for path, name in names.items():
        if path.is_file():
            clips += _load_case(path, name, concept, progress)
    return _merge_duplicate_groups(clips)


def warn_about_datasets(clips: Sequence[Clip], progress: Progress) -> None:
    """Warn of missing groups, and of no everyday footage: a data set without positive clips."""
    names = {clip.dataset for clip in clips}
    if ungrouped := sorted(names - {clip.dataset for clip in clips if clip.has_named_group}):
        progress.say(
            f"WARNING: no groups in {', '.join(ungrouped)}, so each video is its own group. If "
            "clips were cut from one recording, the accuracy is inflated; list them in groups.csv"
        )
    if names == {clip.dataset for clip in clips if clip.is_positive}:
        progress.say(
            "WARNING: no data set holds only negatives. Without everyday negatives the model will "
            "flag much everyday footage; add a directory with such videos in negative/"
        )


def list_videos(directory: Path) -> dict[Path, str | None]:
    """Map the videos in positive/ and negative/ to their class. Failing that, map all to None."""
    if not directory.is_dir():
        raise UsageError(f"no such directory: {directory}")
    classes: dict[Path, str | None] = {
        video.relative_to(directory): entry.name.casefold()
        for entry in sorted(directory.iterdir())
        if entry.name.casefold() in CLASS_NAMES
        for video in _walk_videos(entry)
    }
    classes = classes or {video.relative_to(directory): None for video in _walk_videos(directory)}
    if not classes:
        raise DatasetError(f"{directory} has no videos")
    return classes


def find_table(directory: Path, stem: str) -> Path | None:
    """Find `stem`.csv or .xlsx. Reject a similar name: ignoring it would change labels or folds."""
    entries = [(entry.name.casefold(), entry) for entry in sorted(directory.iterdir())]
    similar = {name: path for name, path in entries if re.fullmatch(rf"{stem}?(\.\w+)+", name)}
    table = similar.get(f"{stem}.csv") or similar.get(f"{stem}.xlsx")
    if similar and not table:
        raise DatasetError(f"{min(similar.values())} is not read; save it as {stem}.csv or move it")
    return table


def _load_directory(
    directory: Path, name: str, concept: str | None, progress: Progress
) -> Iterator[Clip]:
    classes = list_videos(directory)
    index = VideoIndex(classes)
    spans = {}
    if table := find_table(directory, "annotations"):
        spans = read_spans(table, index, concept)
        _report_negative_labels(table, index, concept, progress)
    labelled = [video for video, class_name in classes.items() if class_name or video in spans]
    if not labelled:
        raise DatasetError(f"{directory} has no videos in positive/, negative/ or annotations.csv")
    if unlabelled_count := len(classes) - len(labelled):
        progress.say(f"Skipped {unlabelled_count:,} of the videos in {directory}: not annotated")
        for video in sorted(classes.keys() - set(labelled)):
            progress.on_skip(directory / video, "not annotated")
    groups = read_groups(table, index) if (table := find_table(directory, "groups")) else {}
    if groups and (count := len(labelled - groups.keys())):
        progress.say(f"{table} assigns no group to {count:,} of the videos; each is its own group")
    for video in labelled:
        video_spans = () if classes[video] == "negative" else tuple(spans.get(video, ENTIRE_CLIP))
        group = groups.get(video, str(directory / video))
        yield Clip(directory / video, name, group, video_spans, has_named_group=video in groups)


def _report_negative_labels(
    path: Path, index: VideoIndex, concept: str | None, progress: Progress
) -> None:
    rows = iter_span_rows(read_span_table(path), index, concept)
    counts = Counter(label for row, _, span in rows if not span and (label := get_label(row)))
    if counts:
        labels = ", ".join(f"{label!r} ({count:,})" for label, count in counts.most_common())
        progress.say(f"{path}: the rows with these labels are negative: {labels}")


def _load_case(path: Path, name: str, concept: str | None, progress: Progress) -> Iterator[Clip]:
    for file, decision in iter_decided_videos(path, concept, progress):
        is_confirmed, sha256 = decision.outcome is Outcome.CONFIRMED, file.sha256 or ""
        spans = (tuple(decision.spans) or ENTIRE_CLIP) if is_confirmed else ()
        yield Clip(Path(file.path), name, sha256, spans, sha256, file.locator)


def _walk_videos(directory: Path) -> Iterator[Path]:
    def raise_error(error: OSError) -> None:
        raise error

    visited = set()
    for parent, children, names in os.walk(directory, onerror=raise_error, followlinks=True):
        # Large data sets are often symbolic links, which may form a cycle.
        visited.add(Path(parent).resolve())
        children[:] = sorted(c for c in children if Path(parent, c).resolve() not in visited)
        for path in (Path(parent, name) for name in sorted(names)):
            # "._name" is AppleDouble metadata, not a video.
            if path.is_file() and not path.name.startswith("._"):
                with path.open("rb") as file:
                    if detect_media_kind(file.read(HEADER_BYTES), path.name) is MediaKind.VIDEO:
                        yield path


def _hash_clip(clip: Clip) -> Clip:
    with clip.path.open("rb") as file:
        return replace(clip, sha256=hashlib.file_digest(file, "sha256").hexdigest())


def _merge_duplicate_groups(clips: list[Clip]) -> list[Clip]:
    """Merge groups that share a file's content, so that no duplicate leaks into a test fold."""
    parents: dict[str, str] = {}

    def find_root(group: str) -> str:
        while group in parents:
            group = parents[group]
        return group

    first_by_hash: dict[str, Clip] = {}
    for clip in clips:
        first = first_by_hash.setdefault(clip.sha256, clip)
        if first.is_positive != clip.is_positive:
            raise DatasetError(f"{clip.path} is a copy of {first.path} with the opposite label")
        if find_root(clip.group) != find_root(first.group):
            parents[find_root(clip.group)] = find_root(first.group)
    return [replace(clip, group=find_root(clip.group)) for clip in clips]
