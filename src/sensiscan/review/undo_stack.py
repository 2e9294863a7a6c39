"""The server holds the undo history, so that it outlasts a reload or a closed tab."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

from sensiscan.errors import UsageError
from sensiscan.review.backend import JsonObject, StaleVersionError

_MAX_ENTRY_COUNT = 1000


class _UndoEntry(NamedTuple):
    id: int
    label: str
    file_ids: Sequence[int]
    revert: Callable[[], None]


class UndoStack:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._entries: deque[_UndoEntry] = deque(maxlen=_MAX_ENTRY_COUNT)
        self._ids = count(1)

    def push_entry(self, label: str, file_ids: Sequence[int], revert: Callable[[], None]) -> None:
        """`revert` raises `UsageError` if a later change has made it impossible."""
        self._entries.append(_UndoEntry(next(self._ids), label, file_ids, revert))

    def describe_top(self) -> JsonObject | None:
        if not self._entries:
            return None
        entry = self._entries[-1]
        return {"id": entry.id, "label": entry.label, "fileCount": len(entry.file_ids)}

    def revert_top(self, expected_id: int) -> Sequence[int]:
        """Revert the last action if the page displayed it, and return the ids of its files."""
        if not self._entries or self._entries[-1].id != expected_id:
            raise StaleVersionError("the last action was made or undone in another tab")
        try:
            self._entries[-1].revert()
        except UsageError:
            self._entries.pop()
            raise
        return self._entries.pop().file_ids
