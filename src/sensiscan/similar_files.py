"""Lists the relatives of one file: its copies, and stills or the videos that they come from."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from sensiscan.case import fingerprints
from sensiscan.case.reader import Case
from sensiscan.case.records import FileRecord
from sensiscan.case.similar_groups import read_frame_records
from sensiscan.similarity.frames import FrameRecords
from sensiscan.similarity.index import KeyTable
from sensiscan.similarity.stills import StillFinder
from sensiscan.similarity.videos import find_overlap

_MAX_COMPARED_PICTURES, _MAX_COMPARED_VIDEOS = 5000, 2000
"""Of those with the most similar keys."""


class Relation(StrEnum):
    IDENTICAL = "identical"
    ALTERED_COPY = "altered_copy"
    SAME_GROUP = "same_group"
    """A video that shares footage only with another member of the group."""
    STILL = "still"
    """A picture that shows a moment of the video."""
    SOURCE_VIDEO = "source_video"


@dataclass(frozen=True, slots=True)
class SimilarFile:
    file: FileRecord
    relation: Relation
    overlap_seconds: float | None = None
    time: float | None = None
    """Where the shared footage or the still is in the video that was asked about."""
    other_time: float | None = None
    """Where it is in `file`."""


def find_similar(case: Case, file: FileRecord) -> list[SimilarFile]:
    """Return the other members of the file's group, the likely original first, then stills."""
    stored = fingerprints.read_frames(case.db, file.content_id)
    frames, is_video = read_frame_records(case.db, file.content_id), bool(stored and stored[1])
    members = case.read_group_files(file.similar_group) if file.similar_group else case.copies(file)
    found = [_relate_member(case, file, frames, each) for each in members if each.id != file.id]
    if len(frames):
        found += _iter_stills(case, frames) if is_video else _iter_source_videos(case, frames)
    return found


def has_fingerprint(case: Case, file: FileRecord) -> bool:
    """Return whether a search for the file's altered copies was possible."""
    return fingerprints.is_linked(case.db, file.content_id)


def _relate_member(
    case: Case, file: FileRecord, frames: FrameRecords, other: FileRecord
) -> SimilarFile:
    if other.content_id == file.content_id:
        return SimilarFile(other, Relation.IDENTICAL, file.duration or None)
    if not (file.duration and other.duration):
        return SimilarFile(other, Relation.ALTERED_COPY)
    if overlap := find_overlap(frames, read_frame_records(case.db, other.content_id)):
        seconds = min(overlap.seconds, file.duration, other.duration)
        times = (round(value, 2) for value in (seconds, overlap.first_start, overlap.second_start))
        return SimilarFile(other, Relation.ALTERED_COPY, *times)
    original, copy = (file, other) if file.is_likely_original else (other, file)
    if original.is_likely_original and copy.overlap_seconds:
        return SimilarFile(other, Relation.ALTERED_COPY, copy.overlap_seconds)
    return SimilarFile(other, Relation.SAME_GROUP)


def _iter_stills(case: Case, video: FrameRecords) -> Iterator[SimilarFile]:
    finder, table = StillFinder(video), KeyTable(fingerprints.iter_keys(case.db, videos=False))
    for content_id in table.rank_contents(video, _MAX_COMPARED_PICTURES):
        time = finder.find_time(read_frame_records(case.db, content_id))
        if time is not None:
            for still in case.read_content_files(content_id):
                yield SimilarFile(still, Relation.STILL, time=round(time, 2))


def _iter_source_videos(case: Case, picture: FrameRecords) -> Iterator[SimilarFile]:
    table = KeyTable(fingerprints.iter_keys(case.db, videos=True))
    for content_id in table.rank_contents(picture, _MAX_COMPARED_VIDEOS):
        time = StillFinder(read_frame_records(case.db, content_id)).find_time(picture)
        if time is not None:
            for video in case.read_content_files(content_id):
                yield SimilarFile(video, Relation.SOURCE_VIDEO, other_time=round(time, 2))
