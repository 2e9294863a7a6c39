"""Analyses one video in chunks on several workers, with the result that one worker would give."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import pairwise, starmap
from typing import TYPE_CHECKING

from sensiscan.analysis.chunk_result import ChunkResult
from sensiscan.scan import worker_tasks
from sensiscan.scan.cost_queue import MIN_SIGNIFICANT_COST_SECONDS, compute_max_task_cost
from sensiscan.scan.scheduler import Scheduler, WorkItem
from sensiscan.types import SECTION_SECONDS, Analysis, Chunk
from sensiscan.workers.pool import WorkerLease

if TYPE_CHECKING:
    from sensiscan.media.chunks import ChunkingInfo

_MAX_CHUNK_COUNT = 128
"""The parent holds a megabyte or two for each, until they are merged."""
_MIN_LAST_CHUNK_SECTIONS = 0.25


def plan_chunks(duration: float, cost: float, other_cost: float, worker_count: int) -> list[Chunk]:
    """Split a video into chunks that shrink: each costs a seek, and short ones balance best.

    `cost` is the video's CPU seconds, and `other_cost` those of all other work.
    """
    section_count = duration / SECTION_SECONDS
    min_cost = max(MIN_SIGNIFICANT_COST_SECONDS, cost / _MAX_CHUNK_COUNT)
    starts = [0]
    while True:
        remaining_cost = cost * (1 - starts[-1] / section_count) + other_cost
        chunk_cost = max(min_cost, compute_max_task_cost(remaining_cost, worker_count))
        next_start = starts[-1] + max(1, math.floor(chunk_cost / cost * section_count))
        if next_start > section_count - _MIN_LAST_CHUNK_SECTIONS:
            return [*starmap(Chunk, pairwise(starts)), Chunk(starts[-1], None)]
        starts.append(next_start)


def _find_contiguous_prefix(results: Iterable[ChunkResult]) -> list[ChunkResult]:
    """Return the results in order, for as long as each starts where the previous one ended."""
    prefix: list[ChunkResult] = []
    for result in sorted(results, key=lambda result: result.chunk.first):
        expected_start = prefix[-1].end if prefix else None
        if result.start != expected_start or (result.chunk.first and not prefix):
            break
        prefix.append(result)
        if result.state is None or result.end is None:
            break
    return prefix


def _covers_video(prefix: list[ChunkResult]) -> bool:
    return bool(prefix) and prefix[-1].state is not None and prefix[-1].end is None


def _has_discontinuity(results: list[ChunkResult]) -> bool:
    """Whether it is already certain that later chunks could not be merged."""
    ends = {result.chunk.stop: result.end for result in results}
    return any(r.state is None or r.start != ends.get(r.chunk.first, r.start) for r in results)


class ChunkedAnalysis:
    def __init__(self, scheduler: Scheduler, request: worker_tasks.AnalysisRequest) -> None:
        self._scheduler, self._request = scheduler, request
        self._results: list[ChunkResult] = []
        self._seconds_done = 0.0

    async def run(self, lease: WorkerLease, item: WorkItem) -> Analysis | None:
        """Return None if the video must be analysed by one worker."""
        other_cost = self._scheduler.estimate_other_cost(item)
        info = await lease.run_with_retry(worker_tasks.probe_file, self._request)
        if info is None:
            return None
        cost = item._replace(duration=info.duration).cost
        chunks = plan_chunks(info.duration, cost, other_cost, self._scheduler.worker_count)
        if len(chunks) < 2:
            return None
        try:
            await lease.run_in_parallel([partial(self._analyse_chunk, c, info) for c in chunks])
            prefix = _find_contiguous_prefix(self._results)
            if not _covers_video(prefix) and len(prefix) > 1:
                # Corruption or a timestamp jump: one worker continues from the last valid start.
                remainder = Chunk(prefix[-1].chunk.first, None)
                self._results = prefix[:-1]
                self._add_progress(remainder.first * SECTION_SECONDS - self._seconds_done)
                await self._analyse_chunk(remainder, info, lease)
                prefix = _find_contiguous_prefix(self._results)
            if not _covers_video(prefix):
                return None
            return await lease.run_with_retry(worker_tasks.merge_chunks, prefix, self._request)
        finally:
            self._add_progress(-self._seconds_done)

    async def _analyse_chunk(self, chunk: Chunk, info: "ChunkingInfo", lease: WorkerLease) -> None:
        if _has_discontinuity(self._results):
            return
        start_seconds = chunk.first * SECTION_SECONDS
        # The worker reports its position from the start of the video, not of the chunk.
        self._scheduler.chunk_offset_seconds -= start_seconds
        try:
            result = await lease.run_with_retry(
                worker_tasks.analyse_chunk, self._request, chunk, info.integrity
            )
        finally:
            self._scheduler.chunk_offset_seconds += start_seconds
        end_seconds = chunk.stop * SECTION_SECONDS if chunk.stop else info.duration
        self._add_progress(end_seconds - start_seconds)
        if result:
            self._results.append(result)

    def _add_progress(self, seconds: float) -> None:
        self._seconds_done += seconds
        self._scheduler.chunk_offset_seconds += seconds
