"""What the archive formats share: names, problems, and the test of a decrypted member."""

import zlib
from collections.abc import Iterator

from sensiscan.evidence.container_types import (
    ContainerEntry,
    ContainerError,
    ContainerProblem,
    ReadMonitor,
)
from sensiscan.evidence.containers.sources import SourceSlice, read_exactly
from sensiscan.evidence.containers.streams import ChecksummedSource
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status

MAX_LINK_TARGET_BYTES = 4096
_TRIAL_BYTES = 1 << 20


def normalize_name(name: str) -> str:
    return name.removeprefix("./").lstrip("/") or "unnamed"


def build_method_problem(method: str) -> ContainerProblem:
    message = f"compressed with {method}, which sensiscan cannot open: unpack the archive first"
    return ContainerProblem(Status.UNREADABLE, ReasonCode.UNSUPPORTED_CONTAINER.describe(message))


def create_unbudgeted_monitor(monitor: ReadMonitor) -> ReadMonitor:
    """For members, whose declared sizes are charged to the budget when they are listed."""
    return ReadMonitor(lambda: monitor.heartbeat())


def require_budget(monitor: ReadMonitor, byte_count: int) -> None:
    """Raise `ContainerLimitError` unless `byte_count` bytes may be unpacked. Charge nothing."""
    ReadMonitor(remaining_bytes=monitor.remaining_bytes).consume_budget(byte_count)


def slice_member(
    source: RandomAccessSource, start: int, size: int, crc: int | None
) -> RandomAccessSource:
    if crc is None:
        return SourceSlice(source, start, size)
    return ChecksummedSource(source, size, crc, start)


def raise_for_unopened(entries: Iterator[ContainerEntry]) -> Iterator[ContainerEntry]:
    """Yield `entries`, then raise `ContainerError` if the content of any cannot be opened."""
    unopened_count, first_error = 0, None
    for entry in entries:
        if entry.problem and not entry.problem.is_special:
            unopened_count += 1
            first_error = first_error or ContainerError(entry.problem.reason)
        yield entry
    if first_error:
        raise first_error.add_context(f"{unopened_count:,} of its members could not be opened")


def is_decrypted(content: RandomAccessSource, size: int, crc: int | None, is_stored: bool) -> bool:
    """Test a password. Under a wrong one, a decompressor fails within `_TRIAL_BYTES`."""
    end, actual_crc = size if is_stored else min(size, _TRIAL_BYTES), 0
    try:
        for offset in range(0, end, _TRIAL_BYTES):
            data = read_exactly(content, offset, min(_TRIAL_BYTES, end - offset))
            actual_crc = zlib.crc32(data, actual_crc)
    except ContainerError:
        return False
    return end < size or crc in (None, actual_crc)
