"""Ranks the embedded frames of a case by their similarity to a text or a picture."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sensiscan.case import embeddings
from sensiscan.case.reader import Case, open_case
from sensiscan.case.records import FileRecord
from sensiscan.case.warnings import iter_unfinished_scan_warnings
from sensiscan.channels.semantic import EMBEDDING_LENGTH, SemanticSettings, preprocess_frame
from sensiscan.errors import CaseError, UsageError
from sensiscan.kernels.native import FloatArray
from sensiscan.models.text import TextDetector, build_text_manifest

MIN_MATCH_GAP_SECONDS = 10.0  # A match this close to a better one in its video is suppressed.
_BATCH_BYTES = 1 << 19


@dataclass(frozen=True, slots=True)
class SearchMatch:
    file: FileRecord
    time: float  # For a picture, the index of the page.
    score: float
    copies: list[FileRecord]  # The other files with the same content.


@dataclass(frozen=True, slots=True)
class SearchResult:
    moments: list[SearchMatch]  # By descending score.
    searched: int
    partly_searched: int
    not_searched: int  # Files that are or may contain media, and have no embeddings.
    pictures: int  # Icons, and the pictures that a scan left out.
    known: int
    warnings: list[str]  # Reasons why the case may lack files that no count includes.


def search(
    case: str | os.PathLike[str],
    text: str | None = None,
    *,
    like: str | os.PathLike[str] | None = None,
    limit: int = 20,
) -> SearchResult:
    """Search the stored embeddings. `text` scores as in `scan --find`, and `like` by its cosine."""
    if (text is None) == (like is None):
        raise UsageError("give either a text or a picture to search for")
    channel = SemanticSettings()
    with open_case(case) as reader:
        complete, incomplete, missing = embeddings.count_embedded_files(reader.db, channel.weights)
        if not complete + incomplete:
            raise CaseError(
                f"{case} holds no embeddings to search: scan into it with --find TEXT or "
                "--model violence-semantic first"
            )
        detector = None if text is None else TextDetector(build_text_manifest(text))
        query = detector.embedding if detector else _embed_picture(Path(like or ""), channel)
        rows = embeddings.iter_case_embeddings(reader.db, channel.weights)
        content_ids, spans, cosines = _compare_embeddings(rows, query)
        scores = detector.score_cosines(cosines) if detector else cosines.clip(0, 1)
        best = islice(_suppress_non_maxima(content_ids, spans, cosines), max(0, limit))
        matches = [_build_match(reader, content_ids[i], spans[i, 0], scores[i]) for i in best]
        pictures, known = embeddings.count_unanalysed_files(reader.db)
        warnings = list(iter_unfinished_scan_warnings(reader))
        return SearchResult(matches, complete, incomplete, missing, pictures, known, warnings)


def _embed_picture(path: Path, channel: SemanticSettings) -> FloatArray:
    if not path.is_file():
        raise UsageError(f"{path} is not a file" if path.exists() else f"no such file: {path}")
    from sensiscan.media.picture import MAX_PICTURE_PIXELS, decode_picture

    with path.open("rb") as file:
        picture = decode_picture(file, name=path.name)
    if picture is None:
        raise UsageError(
            f"{path} is not a picture of up to {MAX_PICTURE_PIXELS:,} pixels, such as a JPEG file"
        )
    return np.asarray(channel.load_encoder().embed_images([preprocess_frame(picture.to_rgb)])[0])


def _compare_embeddings(
    rows: Iterable[tuple[int, bytes, bytes]], query: FloatArray
) -> tuple[NDArray[np.int64], NDArray[np.float64], FloatArray]:
    """Return each embedding's content ID, span and cosine. The vectors are read in batches."""
    from sensiscan.inference.siglip import compute_cosines

    def compare_batch(batch: bytearray) -> bytes:
        vectors = np.frombuffer(batch, np.float16).reshape(-1, EMBEDDING_LENGTH)
        return compute_cosines(vectors, query).tobytes()

    content_ids, counts = [], []
    # Keeping many small arrays would fragment the heap, at about 1 GB for 100 hours of video.
    span_bytes, cosine_bytes, batch = bytearray(), bytearray(), bytearray()
    for content_id, row_spans, row_vectors in rows:
        content_ids.append(content_id)
        counts.append(len(row_vectors) // (2 * EMBEDDING_LENGTH))
        span_bytes += row_spans
        batch += row_vectors
        if len(batch) >= _BATCH_BYTES:
            cosine_bytes += compare_batch(batch)
            batch = bytearray()
    cosine_bytes += compare_batch(batch)
    spans = np.frombuffer(span_bytes, np.float64).reshape(-1, 2)
    return np.repeat(content_ids, counts), spans, np.frombuffer(cosine_bytes, np.float32)


def _suppress_non_maxima(
    content_ids: NDArray[np.int64], spans: NDArray[np.float64], cosines: FloatArray
) -> Iterator[int]:
    """Yield indices by descending cosine, except those too close to one already yielded."""
    selected_spans: dict[int, list[tuple[float, float]]] = {}
    for index in np.argsort(-cosines):
        start, end = spans[index].tolist()
        selected = selected_spans.setdefault(content_ids[index], [])
        gaps = (max(start - other_end, other_start - end) for other_start, other_end in selected)
        if all(gap > MIN_MATCH_GAP_SECONDS for gap in gaps):
            selected.append((start, end))
            yield index


def _build_match(case: Case, content_id: int, time: float, score: float) -> SearchMatch:
    file, *copies = case.read_content_files(int(content_id))
    return SearchMatch(file, float(time), float(score), copies)
