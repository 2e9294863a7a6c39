"""A priority queue that releases an expensive item while the others can still balance it."""

from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

T = TypeVar("T")

MIN_SIGNIFICANT_COST_SECONDS = 0.5
"""CPU time below which an item neither delays the end of a scan nor is worth splitting."""


def compute_max_task_cost(remaining_cost: float, worker_count: int) -> float:
    """Return the most work to give one worker at once, so that all finish at the same time."""
    return remaining_cost / (2 * worker_count)


@dataclass(order=True, slots=True)
class _QueueEntry(Generic[T]):
    rank: float
    sequence_number: int
    item: T = field(compare=False)
    cost: float = field(compare=False)
    is_removed: bool = field(compare=False, default=False)


class CostAwareQueue(Generic[T]):
    """Orders by rank, then by arrival. An expensive item never precedes one of negative rank."""

    def __init__(self) -> None:
        self.total_cost = 0.0
        self._length = 0
        self._sequence_numbers = count()
        self._by_rank: list[_QueueEntry[T]] = []
        self._by_cost: list[tuple[float, _QueueEntry[T]]] = []

    def __len__(self) -> int:
        return self._length

    def push(self, item: T, cost: float, rank: float = 0.0) -> None:
        entry = _QueueEntry(rank, next(self._sequence_numbers), item, cost)
        self.total_cost += cost
        self._length += 1
        heappush(self._by_rank, entry)
        if cost >= MIN_SIGNIFICANT_COST_SECONDS:
            heappush(self._by_cost, (-cost, entry))

    def pop(self, worker_count: int) -> T:
        while self._by_rank[0].is_removed:
            heappop(self._by_rank)
        while self._by_cost and self._by_cost[0][1].is_removed:
            heappop(self._by_cost)
        entry = self._by_rank[0]
        if self._by_cost and entry.rank >= 0 and worker_count > 1:
            largest = self._by_cost[0][1]
            if largest.cost > compute_max_task_cost(self.total_cost, worker_count):
                entry = largest
        entry.is_removed = True
        self.total_cost = max(0.0, self.total_cost - entry.cost)
        self._length -= 1
        return entry.item
