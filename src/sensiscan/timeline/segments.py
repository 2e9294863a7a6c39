"""Applies a threshold to a timeline to get its verdict and flagged segments."""

import numpy as np

from sensiscan.types import Segment, Status, Timeline, Verdict


def compute_verdict(score: float | None, threshold: float, status: Status) -> Verdict:
    """Return the verdict for `score`. `not_flagged` requires the status `complete`."""
    if score is None:
        return Verdict.INCONCLUSIVE
    if score >= threshold:
        return Verdict.FLAGGED
    return Verdict.NOT_FLAGGED if status is Status.COMPLETE else Verdict.INCONCLUSIVE


def find_segments(timeline: Timeline, threshold: float, duration: float | None) -> list[Segment]:
    """Return the runs of seconds that reach `threshold`, with their mean scores (Moreira 6.1.2)."""
    if timeline.score is None or timeline.score < threshold:
        return []
    # Compare in float64, like the file score, so that the two always agree.
    scores = timeline.seconds.astype(np.float64)
    edges = np.flatnonzero(np.diff(scores >= threshold, prepend=False, append=False))
    return [
        Segment(
            float(start),
            duration if duration is not None and start < duration < end else float(end),
            float(scores[start:end].mean()),
        )
        for start, end in edges.reshape(-1, 2)
    ]
