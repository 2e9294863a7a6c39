"""Definitions shared by the channels that sample frames and the models that score them."""

from typing import Literal

import numpy as np

from sensiscan.timeline.snippets import Scores

MAX_SAMPLE_GAP_SECONDS = 1.51
"""The full pass's limit plus a rounding margin. A longer gap means that one frame was held."""
STATIC_FRAME_SECONDS = 2.95
"""A frame that is displayed for this long needs no supporting frame."""

NoiseRule = Literal["none", "elimination", "neighbours", "extension"]
NEIGHBOUR_OFFSETS = (-10, -5, -2, 2, 5, 10)
KEY_FRAME_ROLE, EXTENSION_ROLE = 0, -1
"""Why a frame was scored. A neighbour's role is its distance from the hit, in frames."""


def is_isolated_hit(scores: Scores, threshold: float) -> bool:
    """Return whether exactly one of two or more scores reaches `threshold`."""
    return len(scores) > 1 and np.count_nonzero(scores >= threshold) == 1
