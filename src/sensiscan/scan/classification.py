"""Determines a file's kind and initial state from its header bytes."""

from functools import partial

from sensiscan.case.records import PENDING_REASON, FileKind, FileState
from sensiscan.evidence import containers
from sensiscan.evidence.carving.carved_files import CarvedFile
from sensiscan.evidence.containers.streams import FileObjectSource
from sensiscan.evidence.host_files import read_host_file
from sensiscan.evidence.registry import FORMAT_MATCHER
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.formats.integrity import ReadAt
from sensiscan.formats.signatures import HEADER_BYTES, MediaKind, detect_media_kind, is_sidecar
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status

Classification = tuple[FileKind, FileState]

_OPENED = "a disk image or archive; the files in it have rows of their own"
OPENED_STATE = FileState(Status.NOT_VIDEO, ReasonCode.CONTAINER_OPENED.describe(_OPENED))
PENDING_STATE = FileState(Status.SKIPPED, PENDING_REASON, retry=True)
_NOT_CARVED = "not carved yet: a scan without --triage and --no-carve searches it for media"
_NOT_CARVED_STATE = FileState(Status.SKIPPED, ReasonCode.NOT_CARVED.describe(_NOT_CARVED))
_NOT_SEARCHED = "not searched for embedded media yet: a scan without --triage does that"
_NOT_SEARCHED_STATE = FileState(Status.SKIPPED, ReasonCode.NOT_SEARCHED.describe(_NOT_SEARCHED))
_CLASSIFICATIONS: dict[MediaKind, Classification] = {
    MediaKind.VIDEO: (FileKind.VIDEO, PENDING_STATE),
    MediaKind.PICTURE: (FileKind.PICTURE, _NOT_SEARCHED_STATE),
    MediaKind.OTHER: (FileKind.OTHER, _NOT_SEARCHED_STATE),
}


def classify_host_file(path: str, size: int) -> Classification:
    if first_segment := containers.find_first_segment(path):
        reason = ReasonCode.LATER_SEGMENT.describe(f"read as part of {first_segment}")
        return FileKind.SPECIAL, FileState(Status.SKIPPED, reason)
    header = read_host_file(path, 0, HEADER_BYTES)
    if containers.is_container(header, path):
        return FileKind.CONTAINER, PENDING_STATE
    return _classify_plain_file(header, path, size, partial(read_host_file, path))


def classify_member(member: containers.ContainerMember) -> Classification:
    if member.remainder:
        return FileKind.CONTAINER, _NOT_CARVED_STATE
    if problem := member.problem:
        kind = FileKind.SPECIAL if problem.is_special else FileKind.UNKNOWN
        if member.is_container or not member.chain:
            kind = FileKind.CONTAINER
        # A parent disk can be added without changing the stat signature of its child.
        retry = not member.chain and ReasonCode.SEGMENT_MISSING in problem.reason.codes
        return kind, FileState(problem.status, problem.reason, retry)
    if member.is_container:
        return FileKind.CONTAINER, OPENED_STATE
    return _classify_plain_file(member.header, member.path, member.size, member.source.read_at)


def classify_carved_file(file: CarvedFile, parent: RandomAccessSource) -> Classification:
    source = FileObjectSource(containers.MemberStream(file.open(parent)), file.size)
    header = source.read_at(0, HEADER_BYTES)
    if FORMAT_MATCHER.match(header, "", source):
        return FileKind.CONTAINER, PENDING_STATE
    kind, state = _classify_plain_file(header, file.name, file.size, source.read_at)
    if file.is_video and kind is FileKind.OTHER:
        return _CLASSIFICATIONS[MediaKind.VIDEO]
    return kind, state


def _classify_plain_file(header: bytes, path: str, size: int, read_at: ReadAt) -> Classification:
    if is_sidecar(header, size):
        return _CLASSIFICATIONS[MediaKind.OTHER]
    name = path.rpartition("/")[2]
    kind = detect_media_kind(header, name, read_at)
    if kind is MediaKind.OTHER and (
        reason := containers.explain_suspected_container(header, name, size)
    ):
        return FileKind.CONTAINER, FileState(Status.UNREADABLE, reason)
    return _CLASSIFICATIONS[kind]
