"""Lists the members of a host file recursively, within limits that stop decompression bombs."""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import NamedTuple

from sensiscan.evidence.container_types import (
    CHANGED_REASON,
    Container,
    ContainerEntry,
    ContainerError,
    ContainerInput,
    ContainerMember,
    ContainerProblem,
    ReadMonitor,
    RemainderOrigin,
    SiblingResolver,
)
from sensiscan.evidence.containers.detection import detect_format, resolve_first_segment
from sensiscan.evidence.containers.opening import encode_step, open_source
from sensiscan.evidence.containers.remainders import (
    END_OF_SOURCE,
    build_remainder_entry,
    clip_remainder,
)
from sensiscan.evidence.containers.segments import build_sibling_resolver, may_be_segment
from sensiscan.evidence.containers.sources import EMPTY_SOURCE, HostFileSet
from sensiscan.evidence.containers.streams import FileObjectSource, MemberStream
from sensiscan.evidence.file_metadata import Acquisition, FileMetadata
from sensiscan.evidence.recycle_bin import list_with_recycling
from sensiscan.evidence.registry import DetectedFormat
from sensiscan.formats.container_signatures import CONTAINER_HEADER_BYTES, RandomAccessSource
from sensiscan.reasons import Reason, ReasonCode
from sensiscan.types import Status

MAX_NESTING_DEPTH = 16
# Each budget is a base amount plus an amount proportional to the size of the host files.
BASE_EXPANSION_BYTES, MAX_EXPANSION_RATIO = 4 << 30, 10_000
BASE_MEMBER_COUNT, MIN_HOST_BYTES_PER_MEMBER = 100_000, 4
_MAX_SQLITE_INTEGER = 2**63 - 1
_MAX_BLANK_VOLUME_BYTES = 128 << 20
_READ_BYTES = 1 << 20
_UNCARVED_CODES = {ReasonCode.ENCRYPTED, ReasonCode.MISSING_EXTRA, ReasonCode.LIMIT_EXCEEDED}

_MemberGenerator = Generator[ContainerMember, None, ContainerProblem | None]
"""Yields the members of a container or entry, and returns its own problem."""


class _ParentContext(NamedTuple):
    """What the members of one container inherit from it."""

    chain: tuple[str, ...] = ()
    path_prefix: str = ""
    is_deleted: bool = False
    caveat: Reason | None = None
    acquisitions: list[Acquisition] | None = None
    """Receives the acquisition data of the container, or of a nameless layer in it."""


class _TooManyMembersError(Exception):
    """Aborts the listing at every depth."""


def list_members(
    path: str, header_bytes: int, heartbeat: Callable[[], None], chain: tuple[str, ...] = ()
) -> Iterator[ContainerMember]:
    """Yield every file in the container `path`, then the container itself if it has a problem
    or acquisition data.

    `chain` leads to a container that was carved from `path`, which is then listed instead.
    """
    host = HostFileSet(ReadMonitor(heartbeat, BASE_EXPANSION_BYTES)).open_input(path)
    if chain:
        host = host._replace(source=open_source(path, chain, heartbeat), name="")
    lister = _MemberLister(host.monitor, header_bytes)
    lister.extend_budgets(host.source.size)

    def open_segment(name: str) -> RandomAccessSource | None:
        if segment := host.open_sibling(name):
            lister.extend_budgets(segment.size)
        return segment

    acquisitions: list[Acquisition] = []
    problem: ContainerProblem | None = ContainerProblem(Status.UNREADABLE, CHANGED_REASON)
    try:
        if detected := detect_format(host):
            budgeted_host = host._replace(open_sibling=open_segment)
            problem = yield from lister.list_container(
                detected, budgeted_host, _ParentContext(chain, acquisitions=acquisitions)
            )
    except _TooManyMembersError:
        problem = _build_limit_problem("the number of members for its size; the rest is not listed")
    if problem or acquisitions:
        yield ContainerMember(
            *((), "", host.source.size, None, False, b"", True, problem, None, EMPTY_SOURCE),
            metadata=FileMetadata(acquisition=next(iter(acquisitions), None)),
        )


class _MemberLister:
    def __init__(self, monitor: ReadMonitor, header_bytes: int) -> None:
        self._monitor = monitor
        self._header_bytes = header_bytes
        self._remaining_members = BASE_MEMBER_COUNT

    def extend_budgets(self, host_bytes: int) -> None:
        self._monitor.remaining_bytes += host_bytes * MAX_EXPANSION_RATIO
        self._remaining_members += host_bytes // MIN_HOST_BYTES_PER_MEMBER

    def list_container(
        self, detected: DetectedFormat, container_input: ContainerInput, parent: _ParentContext
    ) -> _MemberGenerator:
        if len(parent.chain) >= MAX_NESTING_DEPTH:
            return _build_limit_problem(f"nesting: more than {MAX_NESTING_DEPTH} layers deep")
        try:
            container = detected.open(container_input)
        except ContainerError as error:
            yield from self._list_unopened(container_input.source, error.problem, parent, start=1)
            return error.problem
        if parent.acquisitions is not None and hasattr(container, "read_acquisition"):
            acquisition = container.read_acquisition()
            parent.acquisitions.append(acquisition._replace(members=(*parent.chain, "")))
        problem, has_entries = None, False
        # Segments can be stored in any order, so they are deferred until all are known.
        segments = []
        try:
            for entry in list_with_recycling(container):
                self._remaining_members -= not entry.remainder
                has_entries = True
                if self._remaining_members < 0:
                    raise _TooManyMembersError
                if entry.remainder:
                    yield from self._list_remainder(entry, container_input.source, parent)
                elif may_be_segment(entry):
                    segments.append(entry)
                else:
                    problem = yield from self._list_entry(container, entry, parent)
        except ContainerError as error:
            # An outer layer's error is the root cause of any inner layer's, so it replaces it.
            problem = error.problem
            if not has_entries:
                yield from self._list_unopened(container_input.source, problem, parent, start=1)
        open_sibling = build_sibling_resolver(segments, container)
        for entry in segments:
            yield from self._list_entry(container, entry, parent, open_sibling)
        return problem

    def _list_entry(
        self,
        container: Container,
        entry: ContainerEntry,
        parent: _ParentContext,
        open_sibling: SiblingResolver | None = None,
    ) -> _MemberGenerator:
        """Yield the members inside `entry`, then itself. A nameless layer returns its problem."""
        source, header, problem = EMPTY_SOURCE, b"", entry.problem
        detected, metadata = None, entry.metadata
        path = parent.path_prefix + entry.name
        is_deleted, caveat = parent.is_deleted or entry.is_deleted, entry.caveat or parent.caveat
        try:
            if not problem and open_sibling:
                problem = _check_later_segment(entry, open_sibling)
            if not problem:
                source = container.open(entry.key)
                if not entry.is_volume:
                    self._monitor.consume_budget(entry.size)
                header = source.read_at(0, max(CONTAINER_HEADER_BYTES, self._header_bytes))
                resolver = open_sibling or (lambda name: None)
                candidate = ContainerInput(source, entry.name, resolver, self._monitor)
                detected = detect_format(candidate, header)
                if entry.is_volume and not detected:
                    problem = _classify_unknown_volume(source)
        except ContainerError as error:
            problem = error.problem
        if detected or (entry.is_volume and problem):
            chain = (*parent.chain, encode_step(entry.key, entry.name))
            prefix, acquisitions = (path + "/", []) if entry.name else (path, parent.acquisitions)
            context = _ParentContext(chain, prefix, is_deleted, caveat, acquisitions)
            if detected:
                problem = yield from self.list_container(detected, candidate, context)
                metadata = metadata._replace(acquisition=next(iter(acquisitions or ()), None))
            elif problem:
                yield from self._list_unopened(source, problem, context)
        if not entry.name:
            return problem
        yield ContainerMember(
            (*parent.chain, entry.key),
            path,
            min(entry.size, _MAX_SQLITE_INTEGER),
            entry.mtime,
            is_deleted,
            header[: self._header_bytes],
            bool(detected) or entry.is_volume,
            problem,
            caveat,
            FileObjectSource(MemberStream(source), entry.size),
            metadata=metadata._replace(is_volume=True) if entry.is_volume else metadata,
        )
        return None

    def _list_remainder(
        self, entry: ContainerEntry, source: RandomAccessSource, parent: _ParentContext
    ) -> Iterator[ContainerMember]:
        if entry.remainder and (remainder := clip_remainder(entry.remainder, source)):
            size = sum(end - start for start, end in remainder.extents)
            problem = None
            try:
                self._monitor.consume_budget(size)  # A sparse virtual disk can declare any size.
            except ContainerError as error:
                problem, remainder = error.problem, None
            yield ContainerMember(
                (*parent.chain, entry.key), parent.path_prefix + entry.name, size, None,
                parent.is_deleted, b"", True, problem, parent.caveat, EMPTY_SOURCE, remainder,
                FileMetadata(is_volume=entry.remainder.origin is not RemainderOrigin.UNLISTED),
            )  # fmt: skip

    def _list_unopened(
        self,
        source: RandomAccessSource,
        problem: ContainerProblem,
        parent: _ParentContext,
        start: int = 0,
    ) -> Iterator[ContainerMember]:
        """Yield `source` as a remainder, unless it is encrypted or a later scan can open it.

        A `start` of 1 skips the signature of a container, which would be carved from itself.
        """
        if problem.status is Status.UNREADABLE and _UNCARVED_CODES.isdisjoint(problem.reason.codes):
            entry = build_remainder_entry(RemainderOrigin.UNRECOGNISED, [(start, END_OF_SOURCE)])
            with suppress(ContainerError):  # The size of a corrupt stream may be unknown.
                yield from self._list_remainder(entry, source, parent)


def _build_limit_problem(limit: str) -> ContainerProblem:
    reason = ReasonCode.LIMIT_EXCEEDED.describe(f"over the limit on {limit}")
    return ContainerProblem(Status.SKIPPED, reason)


def _classify_unknown_volume(volume: RandomAccessSource) -> ContainerProblem:
    # Windows reserves a small blank partition on every disk, which needs no warning.
    blocks = (volume.read_at(offset, _READ_BYTES) for offset in range(0, volume.size, _READ_BYTES))
    if volume.size <= _MAX_BLANK_VOLUME_BYTES and all(b == bytes(len(b)) for b in blocks):
        reason = ReasonCode.BLANK_VOLUME.describe("a volume that contains only zeros")
        return ContainerProblem(Status.NOT_VIDEO, reason)
    message = "no known file system: it may be encrypted, corrupt, empty or proprietary"
    return ContainerProblem(Status.UNREADABLE, ReasonCode.UNKNOWN_VOLUME.describe(message))


def _check_later_segment(
    entry: ContainerEntry, open_sibling: SiblingResolver
) -> ContainerProblem | None:
    is_intact = not entry.is_deleted and not entry.caveat
    if is_intact and (first_name := resolve_first_segment(entry.name, open_sibling)):
        reason = ReasonCode.LATER_SEGMENT.describe(f"read as part of {first_name}")
        return ContainerProblem(Status.SKIPPED, reason, is_special=True)
    return None
