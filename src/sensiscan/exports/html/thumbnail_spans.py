"""Selects the time spans from which a report takes a video's thumbnails."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sensiscan.case.records import FileRecord, Outcome, Span
from sensiscan.types import Segment, Timeline

MAX_THUMBNAIL_COUNT = 6
_MIN_SPAN_SECONDS = 0.4
_END_MARGIN_SECONDS = 0.002
"""Excludes a frame that starts exactly where a span ends."""


class ThumbnailSpans(NamedTuple):
    """Disjoint spans. Any frame within a span can be its thumbnail."""

    required: list[Span]
    """The highest-scoring second of each concept and of each confirmed span."""
    optional: list[Span]


def select_thumbnail_spans(
    file: FileRecord, timelines: Sequence[tuple[str, Timeline]]
) -> ThumbnailSpans:
    """Take the peak of each confirmed span and top segment, then spread the rest over them.

    `timelines` holds (concept, timeline) pairs.
    """
    candidates: list[tuple[str, Segment | Span]] = [
        (concept, span) for concept, d in file.review.decisions.items() for span in d.spans
    ]
    # Next to confirmed spans, a frame that the examiner excluded would read as confirmed too.
    excluded_concepts = {
        concept
        for concept, decision in file.review.decisions.items()
        if candidates and (decision.spans or decision.outcome is Outcome.REJECTED)
    }
    # Ordered by rank within each concept, so that every flagged concept gets a thumbnail.
    ranked = [
        (rank, concept, segment)
        for concept, finding in file.concepts.items()
        if concept not in excluded_concepts
        for rank, segment in enumerate(sorted(finding.segments, key=lambda s: -s.score))
    ]
    candidates += [(concept, segment) for _, concept, segment in sorted(ranked, key=lambda r: r[0])]
    required_candidate_count = max(1, len(candidates) - sum(rank > 0 for rank, *_ in ranked))
    candidates = candidates or [("", Span(0, file.duration or 1))]
    peaks: list[Span] = []
    required_count = 0
    for index, (concept, span) in enumerate(candidates):
        peak = _find_peak(span, [timeline for name, timeline in timelines if concept in ("", name)])
        if not any(peak.start < other.end and other.start < peak.end for other in peaks):
            peaks.append(peak)
            required_count += index < required_candidate_count
        if len(peaks) == MAX_THUMBNAIL_COUNT:
            break
    covered = [Span(span.start, span.end) for _, span in candidates[:MAX_THUMBNAIL_COUNT]]
    slices = _split_spans(_subtract_spans(covered, peaks), MAX_THUMBNAIL_COUNT - len(peaks))
    spans = [Span(start, max(start, end - _END_MARGIN_SECONDS)) for start, end in peaks + slices]
    return ThumbnailSpans(spans[:required_count], spans[required_count:])


def select_thumbnail_pages(file: FileRecord, timelines: Sequence[Timeline]) -> list[int]:
    """Return the indices of a picture's flagged pages, or else of its highest-scoring page."""
    pages = sorted({page - 1 for finding in file.concepts.values() for page in finding.pages})
    all_pages = Span(0, file.facts.tracks if file.facts else 1)
    return pages[:MAX_THUMBNAIL_COUNT] or [int(_find_peak(all_pages, timelines).start)]


def _find_peak(span: Segment | Span, timelines: Sequence[Timeline]) -> Span:
    """Return the highest-scoring second of `span`, clipped to it."""
    first_second = best_second = int(span.start)
    best_score = -1.0
    for timeline in timelines:
        scores = np.nan_to_num(timeline.seconds[first_second : math.ceil(span.end)], nan=-1)
        if len(scores) and scores.max() > best_score:
            best_score, best_second = float(scores.max()), first_second + int(scores.argmax())
    return Span(max(span.start, best_second), min(span.end, best_second + 1))


def _subtract_spans(spans: Sequence[Span], excluded: Sequence[Span]) -> list[Span]:
    """Return the disjoint spans that `spans` covers and `excluded` does not."""
    edges = sorted({edge for span in (*spans, *excluded) for edge in span})
    return [
        Span(start, end)
        for start, end in pairwise(edges)
        if any(span.start <= start < span.end for span in spans)
        and not any(span.start <= start < span.end for span in excluded)
    ]


def _split_spans(spans: Sequence[Span], max_count: int) -> list[Span]:
    """Split the spans into up to `max_count` slices, allocated by their lengths."""
    slice_counts = dict.fromkeys(spans, 0)

    def compute_next_length(span: Span) -> float:
        return (span.end - span.start) / (slice_counts[span] + 1)

    for _ in range(max_count if spans else 0):
        longest = max(spans, key=compute_next_length)
        if compute_next_length(longest) >= _MIN_SPAN_SECONDS:
            slice_counts[longest] += 1
    edge_lists = (np.linspace(*span, count + 1).tolist() for span, count in slice_counts.items())
    return [Span(start, end) for edges in edge_lists for start, end in pairwise(edges)]
