"""The interface that every container format implements.

Corrupt data always raises `ContainerError`. An `OSError` means that a host file could not be read.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

from sensiscan.errors import SensiscanError
from sensiscan.evidence.file_metadata import NO_METADATA, FileMetadata
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import Reason, ReasonCode
from sensiscan.types import Status

CHANGED_REASON = ReasonCode.FILE_CHANGED.describe("the container changed after it was recognised")
TRUNCATED_REASON = ReasonCode.TRUNCATED.describe(
    "the data ends early: the container is truncated or a segment is missing"
)


class ContainerProblem(NamedTuple):
    """Why an entry that may contain video was not examined in full."""

    status: Status
    reason: Reason
    is_special: bool = False
    """The entry has no content of its own (a link, for example), so nothing was missed."""


LINK_PROBLEM = ContainerProblem(
    Status.SKIPPED, ReasonCode.LINK.describe("a link, not followed"), is_special=True
)
DEVICE_PROBLEM = ContainerProblem(
    Status.SKIPPED,
    ReasonCode.SPECIAL_FILE.describe("a device or pipe, not opened"),
    is_special=True,
)


class ContainerError(SensiscanError):
    """All or part of a container cannot be read."""

    status = Status.UNREADABLE

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason

    @property
    def problem(self) -> ContainerProblem:
        return ContainerProblem(self.status, self.reason)

    def add_context(self, prefix: str, suffix: str = "") -> "ContainerError":
        """Return an error with the same reason codes and a longer message."""
        return ContainerError(Reason(self.reason.codes, f"{prefix}: {self}{suffix}"))


class CorruptRangeError(ContainerError):
    """The requested bytes are lost, but later bytes may be readable."""


class ContainerLimitError(ContainerError):
    """Reading on would exceed a resource limit."""

    status = Status.SKIPPED


def describe_corruption(message: str) -> Reason:
    return ReasonCode.CORRUPT_CONTAINER.describe(message)


ByteRange = tuple[int, int]
"""A half-open range of byte offsets."""


class RemainderOrigin(StrEnum):
    """Why a container did not consume a range. Cases store the values."""

    FREE_SPACE = "free space"
    UNPARTITIONED = "unpartitioned space"
    UNRECOGNISED = "unrecognised data"
    """All of a volume or container that could not be opened."""
    UNLISTED = "unlisted data"
    """Data before, between or after the members of an archive."""


class Remainder(NamedTuple):
    """The ranges of a container's source that it did not consume, which are carved as one."""

    origin: RemainderOrigin
    extents: Sequence[ByteRange]
    """Sorted and disjoint."""
    listed_extents: Sequence[tuple[int, int, int]] = ()
    """(start, end, file number) of the deleted files in `extents` that have rows of their own."""


class ContainerMember(NamedTuple):
    """A file at any depth inside a host file."""

    chain: tuple[str, ...]
    """Its `Locator.members`: unique, the same in every run, and empty for the host file itself."""
    path: str
    size: int
    mtime: float | None
    is_deleted: bool
    header: bytes
    is_container: bool
    """If true, its own members were listed before it."""
    problem: ContainerProblem | None
    caveat: Reason | None
    """Why its bytes may differ from the original file's."""
    source: RandomAccessSource
    """Its recoverable bytes. Cheap to read only until the next member is listed."""
    remainder: Remainder | None = None
    metadata: FileMetadata = NO_METADATA


class ContainerEntry(NamedTuple):
    """A file directly inside one container."""

    key: str
    """The argument for `Container.open`, without "/" or a leading "@". Cases store it."""
    name: str
    """Empty for a transparent layer, such as the tar in a tar.gz or the disk in an E01."""
    size: int = 0
    mtime: float | None = None
    is_deleted: bool = False
    problem: ContainerProblem | None = None
    caveat: Reason | None = None
    is_volume: bool = False
    """A disk or partition, which is reported as a problem unless it is itself a container."""
    remainder: Remainder | None = None
    """Set by `build_remainder_entry`. `Container.open` is never called for such an entry."""
    metadata: FileMetadata = NO_METADATA


class Container(Protocol):
    def list_entries(self) -> Iterator[ContainerEntry]:
        """Yield every recoverable entry, then raise `ContainerError` if any may be missing."""

    def open(self, key: str) -> RandomAccessSource: ...


SiblingResolver = Callable[[str], RandomAccessSource | None]
"""Opens, by name, another segment of a split container."""


@dataclass(slots=True)
class ReadMonitor:
    """The heartbeat and the decompression budget, shared by all readers under one host file."""

    heartbeat: Callable[[], None] = lambda: None
    remaining_bytes: float = math.inf

    def consume_budget(self, byte_count: int) -> None:
        if byte_count > self.remaining_bytes:
            message = "over the limit on expansion: it decompresses to far more than its size"
            raise ContainerLimitError(ReasonCode.LIMIT_EXCEEDED.describe(message))
        self.remaining_bytes -= byte_count


class ContainerInput(NamedTuple):
    """The argument of every format's opener."""

    source: RandomAccessSource
    name: str
    open_sibling: SiblingResolver
    monitor: ReadMonitor


def decode_name(name: bytes) -> str:
    """Decode a file name losslessly, as `os.fsdecode` does in a UTF-8 locale."""
    return name.decode("utf-8", "surrogateescape")
