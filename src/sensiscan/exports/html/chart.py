"""Converts a timeline to the paths of a small SVG chart."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensiscan.case.records import Span
from sensiscan.timeline.downsampling import downsample_scores

WIDTH, HEIGHT = 1000, 100
_MAX_COLUMN_COUNT = 250


class TimelineChart(NamedTuple):
    """SVG path data for each layer, and the threshold line's distance from the top."""

    scores: str
    flagged: str
    unscored: str
    confirmed: str
    threshold_y: int


def build_chart(
    scores: NDArray[np.float32],
    duration: float,
    threshold: float,
    confirmed: Iterable[Span],
    is_complete: bool = False,
) -> TimelineChart:
    """Draw each column at its highest per-second score, so that a long video loses no peak.

    With `is_complete`, a second without a score lay between sampled frames, and is not marked.
    """
    padded = np.full(max(1, len(scores), int(np.ceil(duration))), np.nan)
    padded[: len(scores)] = scores
    column_seconds, peaks = downsample_scores(padded, _MAX_COLUMN_COUNT)
    scale = WIDTH / (duration or len(padded))
    edges = np.arange(len(peaks) + 1) * column_seconds * scale
    x_edges = np.minimum(edges, WIDTH).round().astype(int).tolist()
    rectangles = (
        f"M{start * scale:.0f} 0h{max(2, (end - start) * scale):.0f}v{HEIGHT}H{start * scale:.0f}z"
        for start, end in confirmed
    )
    return TimelineChart(
        scores=_build_area_path(x_edges, np.nan_to_num(peaks)),
        flagged=_build_area_path(x_edges, np.where(peaks >= threshold, peaks, 0)),
        unscored=""
        if is_complete
        else _build_area_path(x_edges, np.isnan(peaks).astype(np.float64)),
        confirmed="".join(rectangles),
        threshold_y=round(HEIGHT * (1 - threshold)),
    )


def _build_area_path(x_edges: list[int], values: NDArray[np.floating[Any]]) -> str:
    tops = (HEIGHT * (1 - values)).round().astype(int).tolist()
    steps = (f"V{y}H{x_edges[i + 1]}" for i, y in enumerate(tops) if tops[i + 1 : i + 2] != [y])
    return f"M0 {HEIGHT}{''.join(steps)}V{HEIGHT}z" if values.any() else ""
