"""Carves remainders in chunks on several workers, and stores what they hold."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from sensiscan.case import searches
from sensiscan.case.connection import begin_transaction
from sensiscan.case.records import FileState
from sensiscan.case.searches import CarvingProgress, EncodedRemainder
from sensiscan.case.writer import CaseWriter, StoredFile
from sensiscan.evidence.carving.remainder_search import CarvedChunk
from sensiscan.evidence.container_types import RemainderOrigin
from sensiscan.evidence.containers.carved_steps import is_remainder_chain
from sensiscan.evidence.failures import describe_failure
from sensiscan.evidence.locator import Locator
from sensiscan.formatting import pluralize
from sensiscan.reasons import ReasonCode
from sensiscan.scan import search_tasks
from sensiscan.scan.discovery import FileDiscovery
from sensiscan.scan.scheduler import ScanStage, Scheduler, WorkItem
from sensiscan.scan.search_tasks import ChunkSearchResult
from sensiscan.types import Status
from sensiscan.workers.pool import WorkerLease
from sensiscan.workers.task import WorkerFailedError

if TYPE_CHECKING:
    from sensiscan.formats.carving import CarvedItem

CHUNK_BYTES = 64 << 20
"""Fixed, so that the result depends neither on the worker count nor on interruptions."""
_MIN_DENSE_RANGE_COUNTS = {RemainderOrigin.UNLISTED: 1, RemainderOrigin.UNPARTITIONED: 4}
_DENSE_REASON = ReasonCode.UNEXAMINED_DATA.describe(
    "some of it is in no known format, and may be encrypted or compressed media"
)


@dataclass(slots=True)
class _CarvingJob:
    file: StoredFile
    source: Locator
    """The file in which the remainder's extents lie."""
    remainder: EncodedRemainder
    progress: CarvingProgress
    results: dict[int, ChunkSearchResult] = field(default_factory=dict)
    """By a chunk's start, until the chunks before it have been stored."""


class RemainderCarver:
    """Stores the chunks in order, because a file that starts in one can cover later ones."""

    def __init__(self, writer: CaseWriter, scheduler: Scheduler, discovery: FileDiscovery) -> None:
        self._writer, self._scheduler, self._discovery = writer, scheduler, discovery
        self._jobs: dict[int, _CarvingJob] = {}

    def plan_chunks(self, file: StoredFile) -> None:
        """Queue the chunks of the file's remainder that no earlier scan has stored."""
        stored = searches.read_remainder(self._writer.db, file.id)
        if not stored or file.id in self._jobs:
            return
        remainder, progress = stored
        if not self._scheduler.carves_disks and remainder.origin is not RemainderOrigin.UNLISTED:
            return
        source = file.locator  # A suspected container is its own remainder.
        if is_remainder_chain(file.locator.members):
            source = Locator(source.host, source.members[:-1])
        start, size = progress.carved_bytes, file.size or 0
        self._jobs[file.id] = _CarvingJob(file, source, remainder, progress)
        self._scheduler.add_carving_chunks(
            WorkItem(file.id, ScanStage.CARVING, min(CHUNK_BYTES, size - offset), offset=offset)
            for offset in range(start, size, CHUNK_BYTES)
        )

    async def process_chunk(self, lease: WorkerLease, item: WorkItem) -> None:
        job = self._jobs.get(item.file_id)
        if not job:
            return
        chunk = range(item.offset, item.offset + item.size_bytes)
        arguments = job.source, job.file.stat_signature, job.remainder, chunk
        open_items = _decode_items(job.progress.open_items)
        try:
            result = ChunkSearchResult(CarvedChunk())
            if all(each.offset + each.verified_length < chunk.stop for each in open_items):
                result = await lease.run_with_retry(search_tasks.carve_chunk, *arguments)
        except WorkerFailedError as error:  # One bad chunk must not stop those after it.
            result = ChunkSearchResult(CarvedChunk(damage=describe_failure(error)))
        except Exception:
            self._jobs.pop(item.file_id, None)  # The next scan resumes at this chunk.
            raise
        job.results[item.offset] = result
        while job.progress.carved_bytes in job.results:
            self._store_chunk(job, job.results.pop(job.progress.carved_bytes))

    def _store_chunk(self, job: _CarvingJob, result: ChunkSearchResult) -> None:
        from sensiscan.formats.carving import remove_nested_items

        writer, file, chunk = self._writer, job.file, result.chunk
        end = min(job.progress.carved_bytes + CHUNK_BYTES, file.size or 0)
        earlier_items, files_by_item = _decode_items(job.progress.open_items), dict(chunk.items)
        items = remove_nested_items([*earlier_items, *files_by_item])
        files = filter(None, map(files_by_item.get, items))
        children = [(each, result.classifications[each.step]) for each in files]
        covered = [each for item in earlier_items for each in item.ranges]
        dense_count = sum(
            all(stop <= first or last <= start for first, last in covered)
            for start, stop in chunk.dense_ranges
        )
        progress = CarvingProgress(
            end,
            job.progress.carved_file_count + len(children),
            job.progress.dense_range_count + dense_count,
            _encode_items(item for item in items if any(last > end for _, last in item.ranges)),
        )
        min_dense_count = _MIN_DENSE_RANGE_COUNTS.get(job.remainder.origin, 1)
        is_dense = progress.dense_range_count >= min_dense_count
        with begin_transaction(writer.db):
            self._discovery.add_carved_files(file, job.source, children)
            if reason := chunk.damage or (_DENSE_REASON if is_dense else None):
                searches.add_unexamined_reason(writer, file.id, reason)
            searches.set_carving_progress(writer.db, file.id, progress)
            if end == file.size:
                self._finish_job(file, progress)
        job.progress = progress

    def _finish_job(self, file: StoredFile, progress: CarvingProgress) -> None:
        searches.remove_remainder(self._writer.db, file.id)
        self._jobs.pop(file.id, None)
        if is_remainder_chain(file.locator.members):
            message = f"searched for media: {pluralize(progress.carved_file_count, 'file')} carved"
            state = FileState(Status.NOT_VIDEO, ReasonCode.SEARCHED.describe(message))
            self._writer.set_state(file.id, state)


def _encode_items(items: Iterable["CarvedItem"]) -> str:
    return json.dumps([asdict(item) for item in items])


def _decode_items(text: str) -> list["CarvedItem"]:
    from sensiscan.formats.carving import CarvedItem, CarvedKind, Encoding

    return [
        CarvedItem(
            **fields
            | {"kind": CarvedKind(fields["kind"]), "encoding": Encoding(fields["encoding"])}
            | {"extents": tuple(map(tuple, fields["extents"]))}
            | {"decoded_range": tuple(fields["decoded_range"])}
        )
        for fields in json.loads(text)
    ]
