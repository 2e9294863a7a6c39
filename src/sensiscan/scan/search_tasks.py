"""The worker tasks that search files for embedded media, and carve remainders."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

from sensiscan.evidence import containers
from sensiscan.evidence.carving.carved_files import CarvedFile, build_carved_file
from sensiscan.evidence.carving.file_search import DecoderRole, FileSearchResult, search_file
from sensiscan.evidence.carving.remainder_search import CarvedChunk, RemainderSearcher
from sensiscan.evidence.containers.listing import MAX_NESTING_DEPTH
from sensiscan.evidence.failures import describe_failure
from sensiscan.evidence.hashing import FileHashes, HashingReader
from sensiscan.evidence.locator import Locator, open_locator
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import Reason, ReasonCode
from sensiscan.scan.classification import Classification, classify_carved_file
from sensiscan.scan.file_access import (
    buffer_if_small,
    open_as_source,
    open_unchanged,
    require_unchanged,
)
from sensiscan.types import DecodingHints
from sensiscan.workers.heartbeat import send_heartbeat

if TYPE_CHECKING:
    from sensiscan.case.searches import EncodedRemainder

_TOO_DEEP_REASON = ReasonCode.LIMIT_EXCEEDED.describe(
    f"over the limit on nesting: it embeds files more than {MAX_NESTING_DEPTH} layers deep"
)
MOTION_PHOTO_REASON = ReasonCode.VIDEO_IN_PICTURE.describe(
    "a video inside a picture; the picture has a row of its own"
)

ClassifiedFile = tuple[CarvedFile, Classification]

retained_pictures: dict[tuple[Locator, str | None], bytes] = {}
"""The pictures of this worker's last batch, so that their analysis needs no second read."""


class SearchRequest(NamedTuple):
    locator: Locator
    stat_signature: str | None
    name: str
    role: DecoderRole | None
    """None if the file is only hashed."""
    is_analysed_next: bool = False


class ClassifiedSearchResult(NamedTuple):
    children: Sequence[ClassifiedFile] = ()
    unexamined: Reason | None = None
    is_picture_stream: bool = False


class ReadResult(NamedTuple):
    """What one read of a file gives."""

    hashes: FileHashes
    damage: Reason | None
    """Any corruption that the container detected in the hashed bytes."""
    search: ClassifiedSearchResult | None = None


class ChunkSearchResult(NamedTuple):
    chunk: CarvedChunk
    classifications: Mapping[str, Classification] = {}
    """By the step of each carved file."""


def read_files(requests: Sequence[SearchRequest]) -> list[ReadResult | None]:
    """Hash and search each file. None marks a failure, which `read_file` then raises."""
    retained_pictures.clear()
    results: list[ReadResult | None] = [None] * len(requests)
    for index, request in enumerate(requests):
        with suppress(Exception), open_locator(request.locator, send_heartbeat) as stream:
            results[index] = _read_stream(stream, request)
    # Once for each host file: the stat signature of a split image covers all its segments.
    hosts = [(request.locator.host, request.stat_signature) for request in requests]
    unchanged_hosts = set()
    for host in set(hosts):
        with suppress(OSError):
            require_unchanged(*host)
            unchanged_hosts.add(host)
    return [r if host in unchanged_hosts else None for r, host in zip(results, hosts, strict=True)]


def read_file(request: SearchRequest) -> ReadResult:
    retained_pictures.clear()
    with open_unchanged(request.locator, request.stat_signature) as stream:
        return _read_stream(stream, request)


def _read_stream(stream: BinaryIO, request: SearchRequest) -> ReadResult:
    content = buffer_if_small(stream) if request.role else stream
    reader, search = HashingReader(content, send_heartbeat), None
    if request.role:
        source = open_as_source(cast(BinaryIO, reader))
        result = search_file(
            source, request.name, request.role, send_heartbeat, reader.read_sequentially
        )
        search = _classify_children(result, source, request.locator)
    if request.is_analysed_next and type(content) is io.BytesIO:
        retained_pictures[request.locator, request.stat_signature] = content.getvalue()
    return ReadResult(reader.finish(), getattr(stream, "damage", None), search)


def search_video(source: RandomAccessSource, locator: Locator, name: str) -> ClassifiedSearchResult:
    """Search the ranges that the video's container does not consume."""
    try:
        result = search_file(source, name, DecoderRole.DECODING, send_heartbeat)
        return _classify_children(result, source, locator)
    except OSError:
        raise
    except Exception as error:  # The video's hashes and scores are still stored.
        return ClassifiedSearchResult(unexamined=describe_failure(error))


def search_hashed_video(
    locator: Locator, stat_signature: str | None, name: str
) -> ClassifiedSearchResult:
    with open_unchanged(locator, stat_signature) as stream:
        return search_video(open_as_source(stream), locator, name)


def carve_leading_picture(locator: Locator, stat_signature: str | None) -> ClassifiedSearchResult:
    """Return the picture of a motion photo as its only child."""
    from sensiscan.formats.carving import carve_range

    with open_unchanged(locator, stat_signature) as stream:
        source = open_as_source(stream)
        item = next(iter(carve_range(source.read_at, source.size, heartbeat=send_heartbeat)), None)
        if not item or item.kind != "picture":
            reason = ReasonCode.UNEXAMINED_DATA.describe("only its video was examined")
            return ClassifiedSearchResult(unexamined=reason)
        picture = build_carved_file(item, item.ranges)
        return _classify_children(FileSearchResult([picture]), source, locator)


def open_embedded_video(stream: BinaryIO) -> BinaryIO:
    """Return the video of a motion photo, or `stream` if there is none."""
    from sensiscan.formats.carving import carve_range, open_item
    from sensiscan.formats.repair.hinted_file import HintedFile
    from sensiscan.formats.splice import Splice

    source = open_as_source(stream)
    for item in carve_range(source.read_at, source.size, heartbeat=send_heartbeat):
        if item.kind == "video" and not item.is_remnant:
            read_at, size = open_item(source.read_at, item.key)
            return cast(BinaryIO, HintedFile(Splice().add_range(read_at, 0, size), DecodingHints()))
    return stream


def carve_chunk(
    locator: Locator, stat_signature: str | None, remainder: "EncodedRemainder", chunk: range
) -> ChunkSearchResult:
    """Carve `chunk` of a remainder whose extents are offsets in the file at `locator`."""
    require_unchanged(locator.host, stat_signature)
    source = containers.open_source(locator.host, locator.members, send_heartbeat)
    searcher = _get_searcher(source, remainder)  # type: ignore[arg-type]  # Hashed by identity.
    carved = searcher.carve_chunk(chunk.start, chunk.stop, send_heartbeat)
    classifications = {f.step: classify_carved_file(f, source) for _, f in carved.items if f}
    require_unchanged(locator.host, stat_signature)
    return ChunkSearchResult(carved, classifications)


@lru_cache(maxsize=1)
def _get_searcher(source: RandomAccessSource, remainder: "EncodedRemainder") -> RemainderSearcher:
    return RemainderSearcher(source, remainder.decode())


def _classify_children(
    result: FileSearchResult, source: RandomAccessSource, locator: Locator
) -> ClassifiedSearchResult:
    if result.carved_files and len(locator.members) >= MAX_NESTING_DEPTH:
        return ClassifiedSearchResult(unexamined=_TOO_DEEP_REASON)
    children = [(file, classify_carved_file(file, source)) for file in result.carved_files]
    return ClassifiedSearchResult(children, result.unexamined, result.is_picture_stream)
