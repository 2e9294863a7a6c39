"""The remaining work of a scan, its order, and the progress so far."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from sensiscan.case.records import ALERT_CONCEPT
from sensiscan.scan.cost_queue import CostAwareQueue
from sensiscan.scan.request import PassMode

# Approximate speeds of one CPU in the full pass. They only order and split the work.
_BYTES_PER_CPU_SECOND = 10e6
_VIDEO_SECONDS_PER_CPU_SECOND = 70
_TRIAGE_COST_FRACTION = 0.2
MAX_UNTRIAGED_BYTES_PER_WORKER = 400_000_000
"""A smaller job ends within minutes, so a ranking before its end is not worth a second pass."""
_MAX_BATCH_FILES, _MAX_BATCH_PICTURES, _MAX_BATCH_BYTES = 256, 32, 16 << 20

FLAGGED_PRIORITY = 1.0
"""A video with a higher priority is never delayed for a more expensive one."""


@dataclass(slots=True)
class ScanProgress:
    files: int = 0
    """The files discovered so far."""
    all_found: bool = False
    first_pass_bytes: int = 0
    first_pass_bytes_done: int = 0
    full_pass_seconds: float = 0.0
    full_pass_seconds_done: float = 0.0
    videos: int = 0
    """The distinct videos that this run has analysed."""
    video_seconds: float = 0.0
    """Their total duration."""
    seconds_under_way: float = 0.0
    search_bytes: int = 0
    """The size of the other files and the free space that wait to be searched for media."""
    search_bytes_done: int = 0
    pictures: int = 0
    pictures_done: int = 0

    @property
    def in_full_pass(self) -> bool:
        is_first_pass_done = self.first_pass_bytes_done == self.first_pass_bytes
        return self.all_found and is_first_pass_done and self.full_pass_seconds > 0


class ScanHit(NamedTuple):
    path: str
    concept: str
    score: float
    provisional: bool
    """From the triage pass; the full pass replaces it."""


class ScanStage(Enum):
    LISTING = auto()
    """List the members of a container."""
    FIRST_PASS = auto()
    """Hash a file, and run the triage pass (with `skips_triage`, the full pass)."""
    PICTURES = auto()
    """Hash, search and analyse a batch of pictures."""
    FULL_PASS = auto()
    SEARCH = auto()
    """Hash a batch of files that are not videos, and search them for embedded media."""
    CARVING_PLAN = auto()
    """Split a container's remainder into chunks."""
    CARVING = auto()
    REPAIR = auto()
    """Repair a video with the help of other files, and run the full pass."""


class WorkItem(NamedTuple):
    file_id: int
    stage: ScanStage
    size_bytes: int = 0
    duration: float = 0.0
    file_ids: tuple[int, ...] = ()
    """The files of a batch."""
    offset: int = 0
    """The start of a remainder's chunk."""
    skips_triage: bool = False
    """The first pass is the full pass."""

    @property
    def cost(self) -> float:
        """The estimated CPU seconds."""
        cost = self.size_bytes / _BYTES_PER_CPU_SECOND
        cost += self.duration / _VIDEO_SECONDS_PER_CPU_SECOND
        is_full = self.skips_triage or self.stage is ScanStage.FULL_PASS
        return cost if is_full else cost * _TRIAGE_COST_FRACTION


class Scheduler:
    """The order is: first passes, pictures, full passes, other files, carving, repairs."""

    def __init__(
        self, mode: PassMode, *, carve: bool = True, has_alerts: bool = False, pictures: bool = True
    ) -> None:
        self.mode = mode
        self.searches_files = mode is not PassMode.TRIAGE_ONLY
        self.examines_pictures = pictures and self.searches_files
        self.carves_disks = carve
        self.has_alerts = has_alerts
        """If so, other files are hashed in any mode, and before the full passes."""
        self.progress = ScanProgress()
        self.unreported_hits: deque[ScanHit] = deque()
        self.pending_listing_count = 0
        """The directory walks and containers that may still add files."""
        self.worker_count = 1
        self.chunk_offset_seconds = 0.0
        """Corrects the positions that workers report for chunks to the seconds analysed."""
        self._first_pass: CostAwareQueue[WorkItem] = CostAwareQueue()
        self._full_pass: CostAwareQueue[WorkItem] = CostAwareQueue()
        self._searches: deque[tuple[int, int]] = deque()
        """The id and the size of each file."""
        self._pictures: deque[tuple[int, int]] = deque()
        self._last_items: deque[WorkItem] = deque()
        self._running_full_passes: set[WorkItem] = set()
        self._full_pass_bytes = 0
        self._max_full_pass_seconds = 0.0

    @property
    def has_ready_item(self) -> bool:
        has_later_item = self._pictures or self._full_pass or self._searches or self._last_items
        return bool(self._first_pass or (has_later_item and not self.pending_listing_count))

    def add_listing(self, file_id: int) -> None:
        self._first_pass.push(WorkItem(file_id, ScanStage.LISTING), 0.0)
        self.pending_listing_count += 1

    def add_first_pass(self, file_id: int, size_bytes: int) -> None:
        item = WorkItem(file_id, ScanStage.FIRST_PASS, size_bytes)
        self._first_pass.push(item, item.cost)
        self.progress.first_pass_bytes += size_bytes

    def add_full_pass(
        self, file_id: int, size_bytes: int, duration: float, priority: float
    ) -> None:
        item = WorkItem(file_id, ScanStage.FULL_PASS, size_bytes, duration)
        self._full_pass.push(item, item.cost, rank=FLAGGED_PRIORITY - priority)
        self.progress.full_pass_seconds += duration
        self._full_pass_bytes += size_bytes

    def add_search(self, file_id: int, size_bytes: int) -> None:
        if self.searches_files or self.has_alerts:
            self._searches.append((file_id, size_bytes))
            self.progress.search_bytes += size_bytes

    def add_picture(self, file_id: int, size_bytes: int, *, is_searched: bool = False) -> None:
        if self.examines_pictures:
            self._pictures.append((file_id, size_bytes))
            self.progress.pictures += 1
        elif not is_searched:
            self.add_search(file_id, size_bytes)

    def add_isolated_search(self, file_id: int, stage: ScanStage) -> None:
        """Queue a file of a failed batch alone, so that a failure is attributed to its cause."""
        self._last_items.appendleft(WorkItem(file_id, stage, file_ids=(file_id,)))
        self.progress.pictures += stage is ScanStage.PICTURES

    def add_carving(self, file_id: int) -> None:
        if self.searches_files:
            self._last_items.append(WorkItem(file_id, ScanStage.CARVING_PLAN))

    def add_carving_chunks(self, chunks: Iterable[WorkItem]) -> None:
        for chunk in reversed(list(chunks)):
            self._last_items.appendleft(chunk)
            self.progress.search_bytes += chunk.size_bytes

    def add_repair(self, file_id: int) -> None:
        self._last_items.append(WorkItem(file_id, ScanStage.REPAIR))

    def add_alert_hit(self, path: str) -> None:
        self.unreported_hits.append(ScanHit(path, ALERT_CONCEPT, 1.0, provisional=False))

    def requeue_item(self, item: WorkItem) -> None:
        """Put an item that was popped but not finished at the front of the queue."""
        self._first_pass.push(item, 0.0, rank=-1.0)

    def pop_item(self) -> WorkItem:
        """Requires `has_ready_item`."""
        if self._first_pass:
            item = self._first_pass.pop(self.worker_count)
            return item._replace(skips_triage=True) if self._skips_triage(item) else item
        if self._pictures:
            # Batches shrink towards the end, so that all workers finish at the same time.
            max_count = min(_MAX_BATCH_PICTURES, len(self._pictures) // self.worker_count + 1)
            return self._pop_batch(self._pictures, ScanStage.PICTURES, max_count)
        if self._searches and (self.has_alerts or not self._full_pass):
            return self._pop_batch(self._searches, ScanStage.SEARCH, _MAX_BATCH_FILES)
        if not self._full_pass:
            return self._last_items.popleft()
        self._running_full_passes.add(item := self._full_pass.pop(self.worker_count))
        return item

    def _skips_triage(self, item: WorkItem) -> bool:
        max_bytes = MAX_UNTRIAGED_BYTES_PER_WORKER * self.worker_count
        is_short = not self.pending_listing_count and self.progress.first_pass_bytes <= max_bytes
        return item.stage is ScanStage.FIRST_PASS and (
            self.mode is PassMode.FULL_ONLY or (is_short and self.mode is not PassMode.TRIAGE_ONLY)
        )

    @staticmethod
    def _pop_batch(queue: deque[tuple[int, int]], stage: ScanStage, max_count: int) -> WorkItem:
        """Sending a small file to a worker costs more than reading it."""
        file_ids: list[int] = []
        total_bytes = 0
        while queue and len(file_ids) < max_count:
            if file_ids and total_bytes + queue[0][1] > _MAX_BATCH_BYTES:
                break
            file_id, size_bytes = queue.popleft()
            file_ids.append(file_id)
            total_bytes += size_bytes
        return WorkItem(file_ids[0], stage, total_bytes, file_ids=tuple(file_ids))

    def finish_item(self, item: WorkItem) -> None:
        if item.stage is ScanStage.LISTING:
            self.pending_listing_count -= 1
        elif item.stage is ScanStage.FULL_PASS:
            self._running_full_passes.discard(item)
            self.progress.full_pass_seconds_done += item.duration
        elif item.stage is ScanStage.FIRST_PASS:
            self.progress.first_pass_bytes_done += item.size_bytes
        elif item.stage is ScanStage.PICTURES:
            self.progress.pictures_done += len(item.file_ids)
        else:
            self.progress.search_bytes_done += item.size_bytes

    def estimate_other_cost(self, item: WorkItem) -> float:
        """Estimate the CPU seconds of the work that other workers can do while `item` runs."""
        if self.pending_listing_count:
            return math.inf
        if item.skips_triage and self.progress.first_pass_bytes_done:
            # The running videos started earlier, and may end at any time.
            return self._first_pass.total_cost / _TRIAGE_COST_FRACTION + self._full_pass.total_cost
        progress, running = self.progress, self._running_full_passes - {item}
        duration = sum(other.duration for other in running)
        analysed = max(0.0, self._max_full_pass_seconds - progress.full_pass_seconds_done)
        remaining_fraction = 1 - analysed / duration if duration > analysed else 0
        running_cost = sum(other.cost for other in running) * remaining_fraction
        unread_bytes = progress.first_pass_bytes - progress.first_pass_bytes_done
        unread_bytes -= item.size_bytes if item.stage is ScanStage.FIRST_PASS else 0
        # Videos not yet opened are assumed to have the bit rate of those so far.
        unread_seconds = unread_bytes * progress.full_pass_seconds / max(1, self._full_pass_bytes)
        stage = ScanStage.FIRST_PASS if self.mode is PassMode.TRIAGE_ONLY else ScanStage.FULL_PASS
        unread_cost = WorkItem(0, stage, unread_bytes, unread_seconds).cost
        return unread_cost + self._full_pass.total_cost + running_cost

    def update_progress(self, worker_seconds: float) -> ScanProgress:
        """`worker_seconds` is the sum of the positions that the running tasks report."""
        progress = self.progress
        progress.all_found = not self.pending_listing_count
        progress.seconds_under_way = max(0.0, worker_seconds + self.chunk_offset_seconds)
        if progress.in_full_pass:
            # A chunk's offset applies before its worker first reports; progress must not decrease.
            done = progress.full_pass_seconds_done
            total = max(self._max_full_pass_seconds, done + progress.seconds_under_way)
            self._max_full_pass_seconds, progress.seconds_under_way = total, total - done
        return progress
