"""Operations on half-open intervals of seconds or bytes."""

from collections.abc import Iterable
from typing import TypeVar

Number = TypeVar("Number", int, float)


def merge_intervals(intervals: Iterable[tuple[Number, Number]]) -> list[tuple[Number, Number]]:
    """Sort the intervals and join those that overlap or touch."""
    merged: list[tuple[Number, Number]] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def subtract_intervals(
    intervals: Iterable[tuple[Number, Number]], removed: Iterable[tuple[Number, Number]]
) -> list[tuple[Number, Number]]:
    """Return the parts of the sorted, disjoint `intervals` that lie in none of `removed`."""
    remaining, pending = [], merge_intervals(removed)[::-1]
    for start, end in intervals:
        position = start
        while pending and pending[-1][0] < end:
            if position < pending[-1][0]:
                remaining.append((position, pending[-1][0]))
            position = max(position, pending[-1][1])
            if position >= end:
                break
            pending.pop()
        if position < end:
            remaining.append((position, end))
    return remaining
