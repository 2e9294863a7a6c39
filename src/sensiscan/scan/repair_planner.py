"""Decides which other files of an exhibit may repair a broken video. It reads only the case."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from sensiscan.case import repairs
from sensiscan.case.repairs import HashedFile
from sensiscan.case.writer import CaseWriter
from sensiscan.reasons import ReasonCode
from sensiscan.types import CacheSpan

_REPAIRABLE_CODES = {
    *(ReasonCode.INDEX_MISSING, ReasonCode.INDEX_UNUSABLE),
    *(ReasonCode.TRUNCATED, ReasonCode.NO_VIDEO_TRACK),
}
_MAX_NEAR_FILES, _MAX_CAMERA_COUNT = 8, 32
_CAMERA_TAG = re.compile(r"make|model|manufacturer|encoder|firmware", re.IGNORECASE)
# ExoPlayer's SimpleCache: an optional one-digit directory, content ID, offset, time, version.
_SPAN_PATH = re.compile(r"(.*?/)(?:\d/)?([^/]+)\.(\d{1,18})\.\d+\.v[123]\.exo", re.DOTALL)
_MAX_TOTAL_GAP_BYTES = 256 << 20


class RepairPlan(NamedTuple):
    file: HashedFile
    reference_ids: Sequence[int]
    """The files whose headers to try, the most likely first."""
    spans: Sequence[tuple[CacheSpan, HashedFile]] = ()


def plan_repairs(writer: CaseWriter, exhibit_id: int) -> list[RepairPlan]:
    """Return one plan for each content."""
    db = writer.db
    unreadable = repairs.list_unreadable_videos(db, exhibit_id)
    broken = [file for file in unreadable if _REPAIRABLE_CODES.intersection(file.reason_codes)]
    joins = list(_plan_joins(repairs.list_cache_spans(db, exhibit_id)))
    if not (broken or joins):
        return []
    headers = [f for f in unreadable if ReasonCode.INITIALISATION_SEGMENT in f.reason_codes]
    siblings = list(filter(_may_be_reference, repairs.list_decoded_videos(db, exhibit_id)))
    cameras = list({_describe_camera(file): file for file in siblings}.values())
    cameras.sort(key=lambda file: file.path)
    later_ids = {file.id for plan in joins for _, file in plan.spans}
    plans = [RepairPlan(file, ()) for file in broken if file.id not in later_ids] + joins

    def list_reference_ids(file: HashedFile) -> list[int]:
        candidates = [
            *_find_nearest(headers, file.path, _MAX_CAMERA_COUNT),
            *_find_nearest(siblings, file.path, _MAX_NEAR_FILES),
            *_find_nearest(cameras, file.path, _MAX_CAMERA_COUNT),
        ]
        return [] if file.metadata else list(dict.fromkeys(other.id for other in candidates))

    return [
        plan._replace(reference_ids=reference_ids)
        for plan in {plan.file.sha256: plan for plan in plans}.values()
        if (reference_ids := list_reference_ids(plan.file)) or plan.spans
    ]


def _may_be_reference(file: HashedFile) -> bool:
    is_supported = not file.metadata or file.metadata.container in ("mov", "matroska")
    return is_supported and ReasonCode.REPAIRED not in file.reason_codes


def _describe_camera(file: HashedFile) -> object:
    if not (metadata := file.metadata):
        return None
    tags = tuple(item for item in metadata.tags.items() if _CAMERA_TAG.search(item[0]))
    return metadata.container, metadata.codec, metadata.width, metadata.height, tags


def _find_nearest(files: Sequence[HashedFile], path: str, count: int) -> list[HashedFile]:
    """`files` are sorted by path. Rank by the shared directory, then by the numbers in the name."""
    index, (directory, _, name) = bisect_left(files, (path,)), path.rpartition("/")
    numbers = re.findall(r"\d+", name)

    def measure_similarity(other_index: int) -> tuple[int, int, float]:
        other_directory, _, other_name = files[other_index].path.rpartition("/")
        return (
            _count_shared_prefix(directory.split("/"), other_directory.split("/")),
            _count_shared_prefix(numbers, re.findall(r"\d+", other_name)),
            -abs(other_index + 0.5 - index),
        )

    indexes = range(max(0, index - count), min(len(files), index + count))
    return [files[i] for i in sorted(indexes, key=measure_similarity, reverse=True)[:count]]


def _count_shared_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(takewhile(bool, map(eq, first, second))))


def _plan_joins(files: Sequence[HashedFile]) -> Iterator[RepairPlan]:
    groups: dict[tuple[str, str], list[tuple[int, HashedFile]]] = defaultdict(list)
    for file in files:
        if match := _SPAN_PATH.fullmatch(file.path):
            groups[match[1], match[2]].append((int(match[3]), file))
    for group in groups.values():
        (start, first), *later = sorted(group, key=lambda item: (item[0], -item[1].size))
        spans, end, gap_bytes = [], first.size, 0
        for position, file in later:
            offset = position - start
            gap_bytes += max(0, offset - end)
            if gap_bytes <= _MAX_TOTAL_GAP_BYTES and offset + file.size > end:
                spans.append((CacheSpan(offset, file.size, file.sha256), file))
                end = offset + file.size
        hints = first.metadata and first.metadata.hints
        is_joined = hints and hints.spans == tuple(span for span, _ in spans)
        # Spans of a transport stream decode by themselves, and must not be counted twice.
        if not is_joined and not all(file.metadata for _, file in spans):
            yield RepairPlan(first, (), spans)
