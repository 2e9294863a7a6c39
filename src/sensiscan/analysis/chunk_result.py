"""The result of analysing one chunk of a video. Importing it loads no decoder."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sensiscan.analysis.video import AnalysisState
    from sensiscan.media.chunks import ChunkBoundary
    from sensiscan.types import Chunk


@dataclass(frozen=True, slots=True)
class ChunkResult:
    chunk: Chunk
    start: ChunkBoundary | None  # Must equal the previous chunk's `end`. None at the video's start.
    end: ChunkBoundary | None  # None at the video's end.
    state: AnalysisState | None  # None if the chunk could not be analysed independently.
