"""The tasks that a scan runs in worker processes."""

import io
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

from sensiscan.analysis.chunk_result import ChunkResult
from sensiscan.errors import ModelError
from sensiscan.evidence import containers
from sensiscan.evidence.hashing import HashingReader
from sensiscan.evidence.locator import Locator
from sensiscan.evidence.trailing_reader import parse_behind_reader
from sensiscan.formats.integrity import IntegrityReport
from sensiscan.formats.signatures import HEADER_BYTES
from sensiscan.reasons import join_reasons
from sensiscan.scan.classification import Classification, classify_member
from sensiscan.scan.file_access import (
    buffer_if_small,
    open_as_source,
    open_unchanged,
    require_unchanged,
)
from sensiscan.scan.repair_tasks import RepairInputs, apply_repair
from sensiscan.scan.search_tasks import (
    MOTION_PHOTO_REASON,
    ReadResult,
    open_embedded_video,
    search_video,
)
from sensiscan.types import SECTION_SECONDS, Analysis, Chunk, Coverage, Embeddings
from sensiscan.workers.heartbeat import send_heartbeat

if TYPE_CHECKING:
    from sensiscan.media.chunks import ChunkingInfo
    from sensiscan.models.base import Model

MemberPage = list[tuple[containers.ContainerMember, Classification]]

_MAX_PAGE_MEMBERS = 1000
_MAX_PAGE_SECONDS = 0.5
_listing: Iterator[containers.ContainerMember] = iter(())
_loaded_models: dict[str, "Model"] = {}
_content_cache: deque[tuple[Locator, str | None, bytes]] = deque(maxlen=2)


class ModelReference(NamedTuple):
    """A model as it was when the scan started."""

    location: str
    sha256: str


class AnalysisRequest(NamedTuple):
    """One pass over one video."""

    locator: Locator
    stat_signature: str | None
    name: str
    models: list[ModelReference]
    triage: bool
    exact: bool = False
    repair: RepairInputs | None = None
    compute_hashes: bool = False
    """Whether the same read must also hash the file and search its unconsumed ranges."""
    is_motion_photo: bool = False
    """Analyse the embedded video, whose results a format-1 case holds under the whole file."""


def hash_file(locator: Locator, stat_signature: str | None, name: str | None) -> ReadResult:
    """Hash a video, and search it unless `name` is None.

    A small one stays in memory, so that its analysis needs no second read.
    """
    with open_unchanged(locator, stat_signature) as stream:
        content = buffer_if_small(stream)
        reader, search = HashingReader(content, send_heartbeat), None
        if name is not None:
            search = search_video(open_as_source(cast(BinaryIO, reader)), locator, name)
        hashes, damage = reader.finish(), getattr(stream, "damage", None)
    if type(content) is io.BytesIO:
        _content_cache.append((locator, stat_signature, content.getvalue()))
    return ReadResult(hashes, damage, search)


def analyse_file(request: AnalysisRequest) -> tuple[ReadResult | None, Analysis]:
    for cached in _content_cache:
        if cached[:2] == (request.locator, request.stat_signature) and not request.compute_hashes:
            _content_cache.remove(cached)
            require_unchanged(request.locator.host, request.stat_signature)
            return None, _analyse_stream(io.BytesIO(cached[2]), request)
    with open_unchanged(request.locator, request.stat_signature) as stream:
        content = buffer_if_small(stream)
        if not request.compute_hashes:
            return None, _analyse_stream(content, request)
        reader = HashingReader(content, send_heartbeat)
        search = partial(search_video, locator=request.locator, name=request.name)
        source = open_as_source(content)
        if content is stream:
            with parse_behind_reader(reader, source.size, search) as pending_search:
                analysis, hashes = _analyse_stream(cast(BinaryIO, reader), request), reader.finish()
                result = pending_search.result()
        else:
            analysis, hashes = _analyse_stream(content, request), reader.finish()
            result = search(source)
        return ReadResult(hashes, getattr(stream, "damage", None), result), analysis


def probe_file(request: AnalysisRequest) -> "ChunkingInfo | None":
    """Return None if the video cannot be analysed in chunks."""
    from sensiscan.media.chunks import probe_for_chunking

    if (
        request.repair
        or request.is_motion_photo
        or not all(get_model(reference).supports_chunking for reference in request.models)
    ):
        return None
    with open_unchanged(request.locator, request.stat_signature) as stream:
        if not getattr(stream, "seeks_cheaply", True):
            return None
        return probe_for_chunking(stream, triage=request.triage, heartbeat=send_heartbeat)


def analyse_chunk(
    request: AnalysisRequest, chunk: Chunk, integrity: IntegrityReport
) -> ChunkResult | None:
    from sensiscan.analysis import video

    def report_position(seconds: float) -> None:
        send_heartbeat(max(seconds, chunk.first * SECTION_SECONDS))

    models = [get_model(reference) for reference in request.models]
    report_position(0.0)
    with open_unchanged(request.locator, request.stat_signature) as stream:
        return video.analyse_chunk(
            stream,
            request.name,
            models,
            chunk,
            integrity,
            triage=request.triage,
            exact=request.exact,
            on_progress=report_position,
        )


def merge_chunks(results: list[ChunkResult], request: AnalysisRequest) -> Analysis | None:
    from sensiscan.analysis import video

    models = [get_model(reference) for reference in request.models]
    with open_unchanged(request.locator, request.stat_signature) as stream:
        return video.merge_chunk_results(stream, results, models, send_heartbeat)


def analyse_embeddings(
    coverage: Coverage, embeddings: list[Embeddings], model: ModelReference, max_gap: float | None
) -> Analysis:
    from sensiscan.analysis import video

    return video.analyse_embeddings(coverage, embeddings, get_model(model), max_gap)


def list_first_page(locator: Locator, stat_signature: str | None) -> MemberPage:
    """Start to list a container. The same process returns the next pages; the last is empty."""
    global _listing
    require_unchanged(locator.host, stat_signature)
    _listing = containers.list_members(locator.host, HEADER_BYTES, send_heartbeat, locator.members)
    return list_next_page()


def list_next_page() -> MemberPage:
    page: MemberPage = []
    deadline = time.monotonic() + _MAX_PAGE_SECONDS
    for member in _listing:
        page.append(
            (member._replace(header=b"", source=containers.EMPTY_SOURCE), classify_member(member))
        )
        if len(page) == _MAX_PAGE_MEMBERS or time.monotonic() > deadline:
            break
    return page


def load_models(names: Sequence[str | Path]) -> list["Model"]:
    from sensiscan.models.loader import list_default_models, load_model

    models = [load_model(name) for name in names or list_default_models()]
    _loaded_models.update({model.info.sha256: model for model in models})
    return models


def get_model(reference: ModelReference) -> "Model":
    if reference.sha256 not in _loaded_models:
        load_models([reference.location])
    if reference.sha256 not in _loaded_models:
        raise ModelError(f"the model {reference.location} was changed during the scan")
    return _loaded_models[reference.sha256]


def _analyse_stream(stream: BinaryIO, request: AnalysisRequest) -> Analysis:
    # Imported late, so that a worker that only lists or hashes loads no decoder.
    from sensiscan.analysis.video import analyse_video

    models = [get_model(reference) for reference in request.models]
    send_heartbeat()
    if request.is_motion_photo:
        stream = open_embedded_video(stream)
    with apply_repair(stream, request.repair) as file:
        analysis = analyse_video(
            file,
            request.name,
            models,
            triage=request.triage,
            exact=request.exact,
            on_progress=send_heartbeat,
        )
    if not (request.is_motion_photo and analysis.timelines):
        return analysis
    reason = join_reasons(MOTION_PHOTO_REASON, analysis.coverage.reason)
    return replace(analysis, coverage=replace(analysis.coverage, reason=reason))
