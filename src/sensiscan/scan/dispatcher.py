"""The main loop of a scan. It runs on one thread, which is the only writer of the case."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from sensiscan.case.connection import DatabaseError, begin_transaction
from sensiscan.case.writer import CaseWriter
from sensiscan.errors import ModelError, SensiscanError, UsageError
from sensiscan.evidence.failures import describe_failure
from sensiscan.evidence.mounts import contains_path
from sensiscan.scan.discovery import FileDiscovery
from sensiscan.scan.file_processor import FileProcessor
from sensiscan.scan.file_searcher import FileSearcher
from sensiscan.scan.picture_processor import PictureProcessor
from sensiscan.scan.remainder_carver import RemainderCarver
from sensiscan.scan.repairer import Repairer
from sensiscan.scan.roots import ScanRoot
from sensiscan.scan.scheduler import ScanHit, ScanProgress, ScanStage, Scheduler, WorkItem
from sensiscan.workers.pool import WorkerLease, WorkerPool
from sensiscan.workers.task import WorkerFailedError, WorkerSetupError, format_traceback

logger = logging.getLogger(__name__)

_TIME_SLICE_SECONDS = 0.2
"""The longest that a loop blocks the event loop, and the interval between progress reports."""
_WALK_PAUSE_SECONDS = 0.001
_WALK_BATCH_FILES = 32


class _InterruptError(Exception):
    """Carries a `KeyboardInterrupt` out of a task, where it would stop the loop without cleanup."""


@dataclass
class Dispatcher:
    writer: CaseWriter
    scheduler: Scheduler
    discovery: FileDiscovery
    processor: FileProcessor
    searcher: FileSearcher
    pictures: PictureProcessor
    carver: RemainderCarver
    repairer: Repairer
    pool: WorkerPool
    roots: list[ScanRoot]
    on_progress: Callable[[ScanProgress], None]
    on_hit: Callable[[ScanHit], None]
    _consumer_count: int = field(default=0, init=False)
    _last_report_time: float = field(default=0.0, init=False)

    async def run(self, walk: Iterator[None]) -> None:
        """Advance `walk` and process the work items, until there is none left."""
        try:
            async with asyncio.TaskGroup() as consumers:
                await self._dispatch_items(walk, consumers)
        except ExceptionGroup as errors:
            error = errors.exceptions[0]
            if isinstance(error, _InterruptError):
                raise KeyboardInterrupt from None
            raise error from error.__cause__

    @property
    def _can_start_item(self) -> bool:
        return self.scheduler.has_ready_item and self.pool.has_capacity

    async def _dispatch_items(self, walk: Iterator[None], consumers: asyncio.TaskGroup) -> None:
        scheduler, pool = self.scheduler, self.pool
        scheduler.pending_listing_count += 1
        is_walking = True
        while is_walking or self._consumer_count or scheduler.has_ready_item:
            pool.update_workers()
            scheduler.worker_count = pool.size
            if self._can_start_item:
                self._consumer_count += 1
                consumers.create_task(self._consume_items())
                await asyncio.sleep(0)
            elif is_walking:
                if not (is_walking := self._advance_walk(walk)):
                    scheduler.pending_listing_count -= 1
                await pool.wait_for_change(_WALK_PAUSE_SECONDS)
            else:
                await pool.wait_for_change(_TIME_SLICE_SECONDS)
            self._report_progress()

    def _advance_walk(self, walk: Iterator[None]) -> bool:
        """Walk until a worker has a result or the time slice ends. Return whether files remain."""
        deadline = time.monotonic() + _TIME_SLICE_SECONDS
        with begin_transaction(self.writer.db):
            while list(islice(walk, _WALK_BATCH_FILES)):
                if self.pool.has_result or time.monotonic() > deadline:
                    return True
        return False

    async def _consume_items(self) -> None:
        """Process items in sequence. On a rescan, most cost less than an asyncio task would."""
        deadline = time.monotonic() + _TIME_SLICE_SECONDS
        try:
            while self._can_start_item and time.monotonic() < deadline:
                await self._process_item(self.scheduler.pop_item())
        except KeyboardInterrupt:
            raise _InterruptError from None
        self._consumer_count -= 1

    async def _process_item(self, item: WorkItem) -> None:
        """An error that concerns only this file is recorded with it; any other ends the scan."""
        file = self.writer.get_file(item.file_id)
        try:
            with WorkerLease(self.pool, file.path) as lease:
                if item.stage is ScanStage.LISTING:
                    await self.discovery.discover_members(lease, file)
                elif item.stage is ScanStage.SEARCH:
                    await self.searcher.process_batch(lease, item)
                elif item.stage is ScanStage.PICTURES:
                    await self.searcher.process_batch(lease, item)
                    await self.pictures.process_batch(lease, item)
                elif item.stage is ScanStage.CARVING_PLAN:
                    self.carver.plan_chunks(file)
                elif item.stage is ScanStage.CARVING:
                    await self.carver.process_chunk(lease, item)
                elif item.stage is ScanStage.REPAIR:
                    await self.repairer.repair_file(lease, file)
                elif not await self.processor.process_file(lease, file, item):
                    return
        except ImportError as error:
            raise SensiscanError(f"the installation is incomplete: {error}") from error
        except (ModelError, UsageError, WorkerSetupError, DatabaseError):
            raise
        except Exception as error:
            for root in self.roots:
                if contains_path(root.path, file.locator.host):
                    root.require_present()
            reason = describe_failure(error)
            # The lease has already logged what happened in a worker.
            is_logged = isinstance(error, WorkerFailedError) or hasattr(error, "worker_traceback")
            extra = {} if is_logged else {"traceback": format_traceback(error)}
            logger.error("%s: failed (%s)", file.path, ", ".join(reason.codes), extra=extra)
            self.processor.record_failure(file.id, reason)
        self.scheduler.finish_item(item)

    def _report_progress(self) -> None:
        while self.scheduler.unreported_hits:
            self.on_hit(self.scheduler.unreported_hits.popleft())
        if time.monotonic() - self._last_report_time >= _TIME_SLICE_SECONDS:
            self._last_report_time = time.monotonic()
            self.on_progress(self.scheduler.update_progress(self.pool.seconds_in_progress))
