"""How a container reports the bytes that it did not consume, so that they are carved."""

from collections.abc import Iterable, Iterator, Sequence

from sensiscan.evidence.container_types import (
    ByteRange,
    ContainerEntry,
    ContainerError,
    Remainder,
    RemainderOrigin,
)
from sensiscan.evidence.containers.sources import ExtentSource
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.intervals import merge_intervals

END_OF_SOURCE = 1 << 62
"""The end of a range that runs to the end of a source, whatever its size."""
MIN_REMAINDER_BYTES = 1024
"""A remainder with fewer bytes that are not fill is too small to hold media."""
FILL_BYTES = b"\0\xff"
_MAX_BLANK_CHECK_BYTES, _READ_BYTES = 128 << 20, 1 << 18


def find_gaps(consumed: Iterable[ByteRange], size: int) -> Iterator[ByteRange]:
    """Yield the ranges below `size` that no range of `consumed` covers."""
    position = 0
    for start, end in [*merge_intervals(consumed), (size, size)]:
        if position < min(start, size):
            yield position, min(start, size)
        position = max(position, end)


def build_remainder_entry(
    origin: RemainderOrigin,
    extents: Iterable[ByteRange],
    listed_extents: Sequence[tuple[int, int, int]] = (),
) -> ContainerEntry:
    """Return the entry to yield, once per `origin`, before any `ContainerError` is raised.

    `extents` are offsets in `ContainerInput.source`, in any order. The listing clips them to the
    source's size, and omits a remainder that is blank or small.
    """
    remainder = Remainder(origin, merge_intervals(extents), listed_extents)
    return ContainerEntry(f"@{origin.name.lower()}", origin.value, remainder=remainder)


def clip_remainder(remainder: Remainder, source: RandomAccessSource) -> Remainder | None:
    """Return the part of `remainder` that lies in `source`, or None if it is blank or small."""
    size = source.size if remainder.extents else 0
    extents = [
        (start, min(end, size)) for start, end in remainder.extents if start < min(end, size)
    ]
    return None if is_blank(ExtentSource(source, extents)) else remainder._replace(extents=extents)


def is_blank(source: RandomAccessSource) -> bool:
    """Return False for a large source, which the listing has no time to read."""
    data_bytes = 0
    try:
        for offset in range(0, min(source.size, _MAX_BLANK_CHECK_BYTES), _READ_BYTES):
            block = source.read_at(offset, _READ_BYTES)
            if block != bytes(len(block)):
                data_bytes += len(block.translate(None, FILL_BYTES))
            if data_bytes >= MIN_REMAINDER_BYTES:
                return False
    except ContainerError:
        return False
    return source.size <= _MAX_BLANK_CHECK_BYTES
