"""Gives every discovered file its row in the case, and schedules those that need work."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from sensiscan.case import searches
from sensiscan.case.connection import begin_transaction
from sensiscan.case.exhibits import mark_walked
from sensiscan.case.file_metadata import set_acquisition, update_metadata
from sensiscan.case.identity import store_sparse_hashes
from sensiscan.case.records import FileKind, FileState
from sensiscan.case.succession import mark_missing_files
from sensiscan.case.writer import CaseWriter, DiscoveredFile, ScheduledFile, StoredFile
from sensiscan.evidence.container_types import Remainder, RemainderOrigin
from sensiscan.evidence.containers import ContainerMember
from sensiscan.evidence.failures import describe_failure
from sensiscan.evidence.file_metadata import NO_METADATA
from sensiscan.evidence.host_files import read_host_file
from sensiscan.evidence.host_metadata import HostMetadataReader
from sensiscan.evidence.locator import Locator
from sensiscan.evidence.walk import (
    HostEntry,
    HostEntryKind,
    compute_stat_signature,
    has_files,
    walk_tree,
)
from sensiscan.formats.container_signatures import EWF_MAGICS, SECTOR_BYTES
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.reasons import Reason, join_reasons
from sensiscan.scan import worker_tasks
from sensiscan.scan.carved_limits import CarvedContainerLimits
from sensiscan.scan.classification import OPENED_STATE, Classification, classify_host_file
from sensiscan.scan.roots import ScanRoot
from sensiscan.scan.scheduler import Scheduler
from sensiscan.scan.search_tasks import ClassifiedFile
from sensiscan.scan.walk_targets import WalkTarget
from sensiscan.types import Status
from sensiscan.workers.pool import WorkerLease
from sensiscan.workers.task import format_traceback

logger = logging.getLogger(__name__)

_MAX_HASHED_CONTAINER_BYTES, _MAX_HASHED_CONTAINER_BYTES_FOR_ALERTS = 64 << 20, 4 << 30
"""For nested containers and E01 images, which `verify` checks by other hashes."""
_MAX_STORABLE_SIZE = 2**63 - 1
"""A corrupt header can claim more than an SQLite integer holds."""


class FileDiscovery:
    def __init__(self, writer: CaseWriter, scheduler: Scheduler) -> None:
        self._writer = writer
        self._scheduler = scheduler
        self._carved_limits = CarvedContainerLimits(writer)
        self._check_retryable_host = cache(writer.has_retryable_members)
        self._last_stored_id = searches.get_last_file_id(writer.db)
        """Files with a higher id were added, and so scheduled, by this run."""

    def walk_root(self, target: WalkTarget) -> Iterator[None]:
        """Yield after each file, so that the caller can commit and receive results."""
        root, writer, to_stored = target.root, self._writer, self._writer.locations.to_stored
        subtrees = [
            (exhibit_id, to_stored(exhibit_id, Locator(location)).host, location)
            for location, exhibit_id in target.exhibit_ids.items()
        ]
        for subtree in subtrees:
            is_present = partial(has_files, root.path)
            yield from mark_missing_files(writer.db, writer.run_id, *subtree, is_present)
        metadata_reader = HostMetadataReader()
        for entry in walk_tree(root.path):
            stat, locator = entry.stat, Locator(entry.path)
            modified, metadata = None, NO_METADATA
            if stat:
                modified, metadata = metadata_reader.read_metadata(entry.path, stat)
            exhibit_id = target.get_exhibit_id(entry.path)
            file = DiscoveredFile(
                path=escape_invalid_utf8(to_stored(exhibit_id, locator).host),
                locator=locator,
                exhibit_id=exhibit_id,
                container_id=None,
                size=stat and stat.st_size,
                modified=modified,
                metadata=metadata,
                stat_signature=stat and compute_stat_signature(entry.path, stat),
                deleted=False,
                caveat=None,
                is_searched=False,
            )
            stored = self._store_file(file, partial(_classify_entry, entry, root))
            self._schedule_file(stored, needs_hash=_is_image_file(stored, entry))
            if stored.kind == FileKind.CONTAINER:
                self._scheduler.add_listing(stored.id)
            elif stored.id <= self._last_stored_id:
                self._schedule_stored_members(stored.id, set())
            yield
        root.require_present()
        for exhibit_id, path, location in subtrees:
            writer.mark_unlisted_directories_replaced(exhibit_id, path)
            store_sparse_hashes(writer.db, writer.run_id, exhibit_id, path, location)
            mark_walked(writer.db, exhibit_id, location)

    async def discover_members(self, lease: WorkerLease, container: StoredFile) -> None:
        """Schedule the files in a container, which is listed only if the case lacks them."""
        writer = self._writer
        scheduled_ids: set[int] = set()
        if container.retry or not container.is_searched or self._has_retryable_members(container):
            state = self._carved_limits.check_container(container) or await lease.run_stateful(
                partial(self._list_members, lease, container, scheduled_ids)
            )
            with begin_transaction(writer.db):
                writer.set_state(container.id, state)
                searches.set_searched(writer.db, container.id, True)
                if container.id <= self._last_stored_id:
                    searches.retire_members(writer, container, scheduled_ids, self._last_stored_id)
        self._schedule_stored_members(container.id, scheduled_ids)

    def _has_retryable_members(self, container: StoredFile) -> bool:
        """The members of a carved container are stored with all others of its host file."""
        if host_id := container.container_id:
            return self._check_retryable_host(host_id)
        return self._writer.has_retryable_members(container.id)

    def add_carved_files(
        self, parent: StoredFile, source: Locator, children: Sequence[ClassifiedFile]
    ) -> None:
        """Store and schedule the files that were carved from `source`, below `parent`'s path."""
        if not children:
            return
        # A document's files may be compressed, so nested documents can multiply their size.
        if (exceeded := self._carved_limits.check_container(parent)) and exceeded.reason:
            searches.add_unexamined_reason(self._writer, parent.id, exceeded.reason)
            return
        is_deleted, caveat = searches.read_provenance(self._writer.db, parent.id)
        for child, classification in children:
            file = DiscoveredFile(
                path=f"{parent.path}/{child.name}",
                locator=Locator(source.host, (*source.members, child.step)),
                exhibit_id=parent.exhibit_id,
                container_id=parent.container_id or parent.id,
                size=child.size,
                modified=None,
                stat_signature=parent.stat_signature,
                deleted=is_deleted,
                caveat=join_reasons(caveat, child.caveat),
                carved_offset=child.offset,
                is_searched=False,
            )
            if not self._writer.find_existing_file(file):
                self._carved_limits.charge_member(parent, child.size)
                self._schedule_file(self._store_file(file, classification))

    def _schedule_stored_members(self, host_id: int, scheduled_ids: set[int]) -> None:
        for member in self._writer.iter_members(host_id):
            if member.id <= self._last_stored_id and member.id not in scheduled_ids:
                self._schedule_file(member)

    async def _list_members(
        self, lease: WorkerLease, container: StoredFile, scheduled_ids: set[int]
    ) -> FileState:
        """Store and schedule the members page by page, and return the container's own state."""
        state = OPENED_STATE
        page: worker_tasks.MemberPage = await lease.run_task(
            partial(worker_tasks.list_first_page, container.locator, container.stat_signature)
        )
        provenance = searches.read_provenance(self._writer.db, container.id)
        while page:
            with begin_transaction(self._writer.db):
                for member, classification in page:
                    if not member.chain:
                        _, state = classification
                        if acquisition := member.metadata.acquisition:
                            set_acquisition(self._writer.db, container.id, acquisition)
                        continue
                    file = _describe_member(container, member, *provenance)
                    stored = self._store_file(file, classification, member)
                    if stored.id not in scheduled_ids:
                        scheduled_ids.add(stored.id)
                        self._carved_limits.charge_member(container, member.size)
                        self._schedule_file(stored)
            page = await lease.run_task(worker_tasks.list_next_page)
        return state

    def _store_file(
        self,
        file: DiscoveredFile,
        classification: Classification | Callable[[], Classification],
        member: ContainerMember | None = None,
    ) -> ScheduledFile:
        """A callable `classification` reads the file, so only a new or failed one calls it."""
        writer, is_carved = self._writer, file.carved_offset is not None
        stored = writer.find_existing_file(file)
        if stored and file.stat_signature not in (None, stored.stat_signature):
            writer.mark_replaced(stored.id)
            stored = None
        if stored and (member or not (stored.is_searched or stored.content_id)):
            update_metadata(writer.db, stored.id, file.modified, file.metadata)
        if stored and (
            not stored.retry or (stored.content_id and stored.kind != FileKind.CONTAINER)
        ):
            return ScheduledFile(stored.id, stored.kind, file.size, stored.is_searched, is_carved)
        kind, state = classification() if callable(classification) else classification
        if stored:
            file_id, is_searched = stored.id, stored.is_searched
            writer.set_state(file_id, state, kind)
        else:
            file_id, is_searched = writer.add_file(file, kind, state), False
        if member and member.remainder:
            searches.add_remainder(writer.db, file_id, member.remainder)
        elif _is_suspected_container((kind, state), member):
            # It cannot be listed, and may be as large as a disk.
            searches.set_searched(writer.db, file_id, is_searched := True)
            if file.size and not is_carved:
                whole_file = Remainder(RemainderOrigin.UNRECOGNISED, [(0, file.size)])
                searches.add_remainder(writer.db, file_id, whole_file)
        return ScheduledFile(file_id, kind, file.size, is_searched, is_carved)

    def _schedule_file(self, file: ScheduledFile, *, needs_hash: bool = False) -> None:
        scheduler, size = self._scheduler, file.size or 0
        scheduler.progress.files += 1
        if file.kind == FileKind.VIDEO:
            scheduler.add_first_pass(file.id, size)
        elif file.kind == FileKind.PICTURE:
            scheduler.add_picture(file.id, size, is_searched=file.is_searched)
        elif file.kind == FileKind.OTHER and not file.is_searched:
            scheduler.add_search(file.id, size)
        elif file.kind == FileKind.CONTAINER:
            if file.is_carved:
                scheduler.add_listing(file.id)
            if searches.has_remainder(self._writer.db, file.id):
                scheduler.add_carving(file.id)
            needs_hash |= size <= _MAX_HASHED_CONTAINER_BYTES or (
                scheduler.has_alerts and size <= _MAX_HASHED_CONTAINER_BYTES_FOR_ALERTS
            )
        if needs_hash and (
            scheduler.searches_files or size <= _MAX_HASHED_CONTAINER_BYTES_FOR_ALERTS
        ):
            scheduler.add_search(file.id, size)


def _is_image_file(file: ScheduledFile, entry: HostEntry) -> bool:
    """Return whether a host file is a container or a segment that stores no hash of its own."""
    if file.kind not in (FileKind.CONTAINER, FileKind.SPECIAL):
        return False
    if file.kind == FileKind.SPECIAL and entry.kind is not HostEntryKind.FILE:
        return False
    try:
        return not read_host_file(entry.path, 0, SECTOR_BYTES).startswith(EWF_MAGICS)
    except OSError:
        return False


def _is_suspected_container(classification: Classification, member: ContainerMember | None) -> bool:
    kind, state = classification
    is_detected = member and member.is_container
    return kind is FileKind.CONTAINER and state.status is Status.UNREADABLE and not is_detected


def _describe_member(
    container: StoredFile, member: ContainerMember, is_deleted: bool, caveat: Reason | None
) -> DiscoveredFile:
    """`is_deleted` and `caveat` are those of `container`, which may have been carved."""
    return DiscoveredFile(
        path=f"{container.path}/{escape_invalid_utf8(member.path)}",
        locator=Locator(container.locator.host, member.chain),
        exhibit_id=container.exhibit_id,
        container_id=container.container_id or container.id,
        size=min(member.size, _MAX_STORABLE_SIZE),
        modified=member.mtime,
        metadata=member.metadata,
        stat_signature=container.stat_signature,
        deleted=member.is_deleted or is_deleted,
        caveat=member.caveat or caveat,
        is_searched=False,
    )


def _classify_entry(entry: HostEntry, root: ScanRoot) -> Classification:
    if entry.kind is HostEntryKind.SPECIAL:
        return FileKind.SPECIAL, FileState(Status.SKIPPED, entry.reason)
    reason = entry.reason
    if entry.stat:
        try:
            return classify_host_file(entry.path, entry.stat.st_size)
        except Exception as error:
            reason = describe_failure(error)
            extra = {"traceback": format_traceback(error)}
            logger.error("%s: could not be classified", entry.path, extra=extra)
    root.require_present()
    kind = FileKind.FOLDER if entry.kind is HostEntryKind.UNLISTED_DIRECTORY else FileKind.UNKNOWN
    return kind, FileState(Status.UNREADABLE, reason, retry=True)
