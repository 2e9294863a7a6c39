"""The default scoring rule for frame models: a hit needs a supporting frame nearby.

The rule has no threshold. It lowers a frame's score towards that of its best supporting frame,
so an isolated hit ranks between a confirmed hit and a frame without a hit.
"""

import numpy as np
from numpy.typing import NDArray

from sensiscan.timeline.frame_sampling import MAX_SAMPLE_GAP_SECONDS, STATIC_FRAME_SECONDS
from sensiscan.timeline.snippets import Scores, compute_second_spans

Times = NDArray[np.float64]

MAX_SUPPORT_DISTANCE_SECONDS = 3.05
"""Frames this close support each other, even if the network missed the frame between them."""
UNSUPPORTED_SCORE_FRACTION = 0.4
"""The fraction of its score that a hit keeps without a supporting frame."""


def confirm_scores(
    times: Times,
    scores: Scores,
    is_duplicate: NDArray[np.bool_],
    mirrored_scores: Scores,
    duration: float,
    *,
    is_full_pass: bool,
    neighbour_scores: Scores | None = None,
) -> Scores:
    """Apply the rule to each sampled frame. `is_duplicate` marks copies of the previous frame.

    A full pass skips no video, so a long gap between its samples means that a frame was held.
    `neighbour_scores` are of the frames that were decoded around an isolated hit.
    """
    first = np.flatnonzero(~is_duplicate)
    last = np.append(first[1:], len(times)) - 1
    unique_scores, starts, ends = scores[first], times[first], times[last]
    next_starts = np.append(starts[1:], duration)
    if is_full_pass:
        ends = np.where(next_starts - ends > MAX_SAMPLE_GAP_SECONDS, next_starts, ends)

    support = np.zeros(len(first)) if neighbour_scores is None else neighbour_scores[first]
    for step in (1, 2):
        # Adjacent samples always count: they are far apart in a triage pass, but two hits in a
        # row are still unlikely to be chance.
        is_close = (starts[step:] - ends[:-step] <= MAX_SUPPORT_DISTANCE_SECONDS) | (step == 1)
        support[step:] = np.maximum(support[step:], unique_scores[:-step] * is_close)
        support[:-step] = np.maximum(support[:-step], unique_scores[step:] * is_close)

    # A duplicate gives no support. Where no other frame can, the mirrored frame does.
    has_gap = starts[1:] - ends[:-1] > MAX_SAMPLE_GAP_SECONDS
    is_isolated = np.append(True, has_gap) & np.append(has_gap, True)
    needs_mirror = is_isolated | (last > first) | (duration < STATIC_FRAME_SECONDS)
    support = np.maximum(support, mirrored_scores[first] * needs_mirror)
    support[(ends - starts >= STATIC_FRAME_SECONDS) | (len(first) == 1)] = 1.0

    supported = (1 - UNSUPPORTED_SCORE_FRACTION) * np.minimum(unique_scores, support)
    return np.repeat(UNSUPPORTED_SCORE_FRACTION * unique_scores + supported, last - first + 1)


def bin_scores_by_second(times: Times, scores: Scores, duration: float) -> Scores:
    """Return the highest frame score in each second; NaN for a second without a frame."""
    second_scores = np.full(len(compute_second_spans(duration)), np.nan)
    np.fmax.at(second_scores, times.astype(np.intp).clip(0, len(second_scores) - 1), scores)
    return second_scores


def spread_scores_over_seconds(
    times: Times, scores: Scores, duration: float, *, is_full_pass: bool
) -> Scores:
    """Like `bin_scores_by_second`, but extend each frame's score halfway to the adjacent frames."""
    midpoints = compute_second_spans(duration).mean(axis=1)
    gaps = np.diff(times)
    is_held = is_full_pass & (gaps > MAX_SAMPLE_GAP_SECONDS)
    nearest = np.searchsorted(times[1:] - np.where(is_held, 0, gaps / 2), midpoints)
    is_covered = is_full_pass | (np.abs(times[nearest] - midpoints) <= MAX_SAMPLE_GAP_SECONDS / 2)
    spread_scores = np.where(is_covered, scores[nearest], np.nan)
    return np.fmax(spread_scores, bin_scores_by_second(times, scores, duration))
