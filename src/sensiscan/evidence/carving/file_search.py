"""Searches the bytes of a file that its own format does not consume."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

from sensiscan.evidence.carving.carved_files import (
    CarvedFile,
    build_carved_file,
    describe_remnant,
    is_icon,
)
from sensiscan.evidence.carving.suspected_media import explain_suspected_media
from sensiscan.evidence.container_types import ByteRange
from sensiscan.evidence.containers.remainders import find_gaps
from sensiscan.evidence.documents.extraction import extract_files
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.formats.integrity import ReadAt
from sensiscan.formats.signatures import HEADER_BYTES, MediaKind, detect_media_kind, is_audio_format
from sensiscan.reasons import Reason, ReasonCode, join_reasons

if TYPE_CHECKING:
    from sensiscan.formats.carving import CarvedItem

MAX_CARVED_FILES = 100_000
"""In one file."""
_BLOCK_BYTES = 1 << 20
_MIN_STREAM_PICTURES = 8
"""A photograph can be followed by a few pictures, such as a preview and a depth map."""


class DecoderRole(Enum):
    """Whether the video decoder also reads the file, and so finds its streams."""

    DECODING = auto()
    AVAILABLE = auto()
    """It does so if the file is a stream of pictures."""
    FAILED = auto()


class FileSearchResult(NamedTuple):
    carved_files: Sequence[CarvedFile] = ()
    unexamined: Reason | None = None
    """Why the file cannot be clean, whatever its own content is."""
    is_picture_stream: bool = False


def search_file(
    source: RandomAccessSource,
    name: str,
    role: DecoderRole,
    heartbeat: Callable[[], None],
    read_block: ReadAt | None = None,
) -> FileSearchResult:
    """`read_block` serves the sequential reads, which a caller may share with the hashing."""
    from sensiscan.formats import carving

    header, ranges = source.read_at(0, HEADER_BYTES), [(0, source.size)]
    is_media = detect_media_kind(header, name) is not MediaKind.OTHER or is_audio_format(header)
    if is_media or role is DecoderRole.DECODING:
        ranges = carving.find_unconsumed_ranges(source.read_at, source.size, heartbeat)
    has_known_format = ranges != [(0, source.size)]
    document = extract_files(source, header, MAX_CARVED_FILES, heartbeat)
    if document.consumed:
        ranges = list(find_gaps(document.consumed, source.size))
    all_items = (
        item
        for start, end in ranges
        for item in _carve_range(source, start, end, read_block or source.read_at, heartbeat)
    )
    items = list(islice(all_items, MAX_CARVED_FILES + 1))
    reason = None
    if len(items) > MAX_CARVED_FILES:
        message = f"over the limit of {MAX_CARVED_FILES:,} embedded files; the rest is not searched"
        reason = ReasonCode.LIMIT_EXCEEDED.describe(message)
    if has_known_format:
        reason = reason or _find_dense_range(source, ranges, items)
    elif role is DecoderRole.DECODING:
        items = [item for item in items if item.offset and _is_self_contained(item)]
    elif items and items[0].ranges == tuple(ranges) and items[0].size == source.size:
        # A file is carved from itself only as a video that its header and name did not reveal.
        is_new_video = items[0].kind == "video" and role is DecoderRole.AVAILABLE
        items = items if is_new_video or items[0].is_remnant else items[1:]
    if not has_known_format and role is DecoderRole.AVAILABLE and not (items or document.files):
        reason = explain_suspected_media(source, header, name)
    is_stream = has_known_format and role is not DecoderRole.FAILED and _is_picture_stream(items)
    if is_stream:
        items, reason = [item for item in items if item.kind != "picture"], None
    items = [item for item in items if not is_icon(item)]
    remnants = (describe_remnant(item, item.offset) for item in items if item.is_remnant)
    files = [build_carved_file(i, i.ranges) for i in items if not i.is_remnant]
    reason = join_reasons(document.unexamined, next(remnants, None), reason)
    return FileSearchResult([*document.files, *files], reason, is_stream)


def _carve_range(
    source: RandomAccessSource,
    start: int,
    end: int,
    read_block: ReadAt,
    heartbeat: Callable[[], None],
) -> Iterator["CarvedItem"]:
    from sensiscan.formats import carving

    carver = carving.Carver(source.read_at, end, start, heartbeat=heartbeat)
    for offset in range(start, end, _BLOCK_BYTES):
        if not (block := read_block(offset, min(_BLOCK_BYTES, end - offset))):
            break  # Its container holds fewer bytes than it claims.
        heartbeat()
        yield from carver.feed(block)
    yield from carver.finish()


def _find_dense_range(
    source: RandomAccessSource, ranges: Sequence[ByteRange], items: Sequence["CarvedItem"]
) -> Reason | None:
    from sensiscan.formats import carving

    explained = [*find_gaps(ranges, source.size), *(each for item in items for each in item.ranges)]
    for start, end in find_gaps(explained, source.size):
        if carving.classify_remainder(source.read_at, start, end) is carving.RemainderKind.DENSE:
            message = f"bytes {start:,} to {end:,} are in no known format, and may be media"
            return ReasonCode.UNEXAMINED_DATA.describe(message)
    return None


def _is_self_contained(item: "CarvedItem") -> bool:
    """Tell another file from the frames and streams of a video whose format has no parser."""
    is_whole_video = item.kind == "video" and item.has_certain_end
    return not item.is_remnant and (is_whole_video or item.kind == "container")


def _is_picture_stream(items: Sequence["CarvedItem"]) -> bool:
    first = items[:_MIN_STREAM_PICTURES]
    return len(first) == _MIN_STREAM_PICTURES and all(
        a.kind == "picture" and a.format == b.format and a.end == b.offset
        for a, b in pairwise(first)
    )
