"""Reduces per-second scores to the width of a chart."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def downsample_scores(
    scores: NDArray[np.floating[Any]], max_count: int
) -> tuple[int, NDArray[np.floating[Any]]]:
    """Return the seconds per bin and each bin's highest score, NaN if none of it was scored."""
    step = max(1, math.ceil(len(scores) / max_count))
    return step, np.fmax.reduceat(scores, np.arange(0, len(scores), step))
