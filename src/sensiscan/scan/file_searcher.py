"""Hashes and searches the files that are not videos, in batches, and stores what a search finds."""

from contextlib import suppress

from sensiscan.case import searches
from sensiscan.case.connection import begin_transaction
from sensiscan.case.pictures import is_analysed_picture
from sensiscan.case.records import FileKind, FileState
from sensiscan.case.writer import CaseWriter, StoredFile
from sensiscan.evidence.carving.file_search import DecoderRole
from sensiscan.evidence.containers import ContainerError
from sensiscan.evidence.containers.carved_steps import is_remainder_chain
from sensiscan.reasons import ReasonCode
from sensiscan.scan import search_tasks
from sensiscan.scan.classification import PENDING_STATE
from sensiscan.scan.discovery import FileDiscovery
from sensiscan.scan.hash_list_matcher import HashListMatcher
from sensiscan.scan.scheduler import Scheduler, WorkItem
from sensiscan.scan.search_tasks import ClassifiedSearchResult, ReadResult, SearchRequest
from sensiscan.types import Status
from sensiscan.workers.pool import WorkerLease
from sensiscan.workers.task import WorkerFailedError

_HASH_ONLY_KINDS = (FileKind.CONTAINER, FileKind.SPECIAL)
"""Containers and their later segments, whose bytes the listing accounts for."""

_UNANALYSED_MOTION_PHOTO = ReasonCode.VIDEO_IN_PICTURE.describe(
    "a picture with an embedded video, which has its own row; the picture was not analysed"
)


class FileSearcher:
    def __init__(
        self,
        writer: CaseWriter,
        scheduler: Scheduler,
        discovery: FileDiscovery,
        hash_lists: HashListMatcher,
    ) -> None:
        self._writer, self._scheduler = writer, scheduler
        self._discovery, self._hash_lists = discovery, hash_lists

    async def process_batch(self, lease: WorkerLease, item: WorkItem) -> None:
        """A file that fails in a batch is queued again alone, and then raises its error."""
        files = [f for f in map(self._writer.get_file, item.file_ids) if self._needs_reading(f)]
        requests = [self._build_request(file) for file in files]
        results: list[ReadResult | None] = [None] * len(files)
        if len(item.file_ids) == 1 and files:
            try:
                results = [await lease.run_with_retry(search_tasks.read_file, requests[0])]
            except ContainerError:
                if files[0].kind not in _HASH_ONLY_KINDS:
                    raise
                return  # Its listing has reported why it cannot be read.
        elif files:
            with suppress(WorkerFailedError):
                results = await lease.run_with_retry(search_tasks.read_files, requests)
        with begin_transaction(self._writer.db):
            for file, result in zip(files, results, strict=True):
                if result:
                    self._store_read_result(file, result)
                else:
                    self._scheduler.add_isolated_search(file.id, item.stage)

    def store_hashes(self, file: StoredFile, result: ReadResult) -> int:
        """Match the hashes against the alert lists, and return the content id."""
        content_id = self._writer.set_hashes(file.id, result.hashes, result.damage)
        if self._hash_lists.record_matches(self._writer, content_id, "alert"):
            self._scheduler.add_alert_hit(file.path)
        return content_id

    def store_search(self, file: StoredFile, search: ClassifiedSearchResult) -> None:
        self._discovery.add_carved_files(file, file.locator, search.children)
        if search.unexamined:
            searches.add_unexamined_reason(self._writer, file.id, search.unexamined)
        searches.set_searched(self._writer.db, file.id, True)

    def _needs_reading(self, file: StoredFile) -> bool:
        if file.kind in _HASH_ONLY_KINDS:
            if is_remainder_chain(file.locator.members):
                return False
            # A skipped member exceeds a limit, so it is not extracted for hashing either.
            is_skipped_member = file.status == Status.SKIPPED and bool(file.locator.members)
            return file.content_id is None and not is_skipped_member
        if file.content_id is None:
            return True
        if file.status == Status.KNOWN and self._hash_lists.is_known(self._writer, file):
            return False
        return self._scheduler.searches_files and not file.is_searched

    def _build_request(self, file: StoredFile) -> SearchRequest:
        role = None
        if self._scheduler.searches_files and file.kind not in _HASH_ONLY_KINDS:
            role = DecoderRole.FAILED if file.content_id else DecoderRole.AVAILABLE
        is_analysed = file.kind == FileKind.PICTURE and self._scheduler.examines_pictures
        return SearchRequest(file.locator, file.stat_signature, file.name, role, is_analysed)

    def _store_read_result(self, file: StoredFile, result: ReadResult) -> None:
        writer, search, was_hashed = self._writer, result.search, file.content_id
        content_id = was_hashed or self.store_hashes(file, result)
        if file.kind in _HASH_ONLY_KINDS:
            return
        content_state, _ = writer.get_content_state(content_id)
        if content_state and is_analysed_picture(writer.db, content_id):
            writer.set_state(file.id, content_state, FileKind.PICTURE)
            if search:
                self.store_search(file, search)
        elif content_state:
            # A copy under another name was decoded as a video.
            self._scheduler.add_first_pass(file.id, file.size or 0)
        elif self._hash_lists.is_known(writer, file._replace(content_id=content_id)):
            writer.set_state(file.id, FileState(Status.KNOWN))
        elif search and search.is_picture_stream:
            writer.set_state(file.id, PENDING_STATE, FileKind.VIDEO)
            self._scheduler.add_first_pass(file.id, file.size or 0)
        elif search:
            if state := self._select_state(file, search):
                writer.set_state(file.id, state)
            self.store_search(file, search)

    def _select_state(self, file: StoredFile, search: ClassifiedSearchResult) -> FileState | None:
        """Return None to keep the state of the video decoder, which found no frame."""
        if file.kind == FileKind.PICTURE and self._scheduler.examines_pictures:
            return PENDING_STATE
        if file.kind == FileKind.PICTURE and any(child.is_video for child, _ in search.children):
            return FileState(Status.PARTIAL, _UNANALYSED_MOTION_PHOTO)
        is_waiting = file.retry or file.status in (Status.SKIPPED, Status.KNOWN)
        return FileState(Status.NOT_VIDEO) if is_waiting and file.kind != FileKind.VIDEO else None
