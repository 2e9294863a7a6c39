"""Chooses how a pass over a video runs: on one worker or in chunks, in one read or two."""

from contextlib import suppress

import psutil

from sensiscan.evidence.containers import ContainerError
from sensiscan.scan import worker_tasks
from sensiscan.scan.chunked_analysis import ChunkedAnalysis
from sensiscan.scan.cost_queue import MIN_SIGNIFICANT_COST_SECONDS, compute_max_task_cost
from sensiscan.scan.request import PassMode
from sensiscan.scan.scheduler import ScanStage, Scheduler, WorkItem
from sensiscan.scan.search_tasks import ReadResult
from sensiscan.scan.worker_tasks import AnalysisRequest
from sensiscan.types import Analysis
from sensiscan.workers.pool import WorkerLease
from sensiscan.workers.task import WorkerFailedError, WorkerSetupError

PrecomputedAnalysis = Analysis | Exception | None
"""The outcome of an analysis that ran in the same read as the hashing, if one did."""

_MIN_CHUNKED_FILE_BYTES = 1 << 20
_MAX_LOAD_IMBALANCE = 1.2
_LARGE_COST_SECONDS = 30.0
"""From this cost on, chunking has negligible overhead and guards against a wrong estimate."""


async def hash_and_analyse(
    lease: WorkerLease, scheduler: Scheduler, item: WorkItem, request: AnalysisRequest
) -> tuple[ReadResult, PrecomputedAnalysis]:
    """Hash and search a video, and analyse it in the same read unless it should be chunked."""
    failure = None
    if not should_chunk(scheduler, item):
        try:
            hash_result, analysis = await lease.run_with_retry(
                worker_tasks.analyse_file, request._replace(compute_hashes=True)
            )
        except (OSError, ContainerError, WorkerSetupError):
            raise
        except Exception as error:
            # A video that crashes the decoder must still be matched against the hash lists.
            failure = error
        else:
            assert hash_result
            return hash_result, analysis
    arguments = request.locator, request.stat_signature, None if failure else request.name
    return await lease.run_with_retry(worker_tasks.hash_file, *arguments), failure


async def run_analysis(
    lease: WorkerLease, scheduler: Scheduler, item: WorkItem, request: AnalysisRequest
) -> Analysis:
    if should_chunk(scheduler, item):
        # A worker failure that a seek caused must not decide the file's status.
        with suppress(WorkerFailedError):
            if analysis := await ChunkedAnalysis(scheduler, request).run(lease, item):
                return analysis
    _, analysis = await lease.run_with_retry(worker_tasks.analyse_file, request)
    return analysis


def should_chunk(scheduler: Scheduler, item: WorkItem) -> bool:
    """Chunking reads some bytes twice, so it is used only if workers would otherwise be idle."""
    worker_count = scheduler.worker_count
    if scheduler.mode is PassMode.FULL_ONLY or worker_count == 1:
        return False
    cost, other_cost = item.cost, scheduler.estimate_other_cost(item)
    if item.stage is ScanStage.FIRST_PASS:
        return (
            item.size_bytes >= _MIN_CHUNKED_FILE_BYTES
            and other_cost < cost * (worker_count - 1) / 2
            # The chunks are read after the hashing, and should find the file in the page cache.
            and item.size_bytes < psutil.virtual_memory().available / 2
        )
    if cost >= _LARGE_COST_SECONDS:
        return cost > compute_max_task_cost(cost + other_cost, worker_count)
    balanced_cost = (cost + other_cost) / worker_count
    return cost > max(2 * MIN_SIGNIFICANT_COST_SECONDS, _MAX_LOAD_IMBALANCE * balanced_cost)
