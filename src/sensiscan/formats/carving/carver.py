"""Searches a source for signatures, and turns the valid hits into items."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from sensiscan.formats.carving.base64_runs import (
    PROBE_BYTES,
    find_base64_candidates,
    map_to_text,
    open_base64_run,
)
from sensiscan.formats.carving.items import (
    MAX_OVERLAPPING_ITEMS,
    CarvedItem,
    CarvedKind,
    Encoding,
    create_item,
    create_remnant,
    remove_nested_items,
    track_open_item,
)
from sensiscan.formats.carving.registry import (
    RAW_STREAM_PARSERS,
    SIGNATURES,
    CarvingSignature,
    get_signature_set,
)
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.formats.integrity import ReadAt
from sensiscan.kernels.signature_search import MAX_HIT_COUNT, MAX_SIGNATURE_BYTES

SEARCH_BLOCK_BYTES = 1 << 20
_OVERLAP_BYTES = PROBE_BYTES  # Also longer than any signature.
_LOOKBEHIND_BYTES, _MAX_REMNANT_GAP_BYTES, _MAX_BASE64_DEPTH = 1 << 20, 1 << 20, 2
# The parsers' budget, in the units of `CarvingSource.cost`. It keeps the time linear on any input.
_MIN_BUDGET, _MAX_BUDGET, _HIT_COST = 1 << 18, 1 << 24, 4
_SEARCHED_BYTES_PER_UNIT, _CARVED_BYTES_PER_UNIT = 16, 2


def ignore_heartbeat() -> None:
    """The default for callers that no supervisor watches."""


class Carver:
    """Carves the consecutive blocks of a source from `start` on, which the caller reads."""

    def __init__(
        self,
        read_at: ReadAt,
        size: int,
        start: int = 0,
        heartbeat: Callable[[], None] = ignore_heartbeat,
        *,
        base64_depth: int = 0,
    ) -> None:
        self._source = CarvingSource(read_at, size, heartbeat)
        self._source.floor, self._source.can_bridge = start, not base64_depth
        self._base64_depth, self._base64_end = base64_depth, start
        self._position, self._tail = start, b""
        self._source.find_next_file, self._is_looking_ahead = self._find_next_file, False
        self._reserve = min(_MAX_BUDGET, _MIN_BUDGET + size // _SEARCHED_BYTES_PER_UNIT)
        self._budget = self._reserve
        self._open_items: deque[CarvedItem] = deque(maxlen=MAX_OVERLAPPING_ITEMS)
        self._remnants: list[CarvedItem] = []
        self._bridged_items: list[CarvedItem] = []
        self._can_extend_remnant = False

    def feed(self, block: bytes) -> list[CarvedItem]:
        """Search the next block, and return the files whose signature is in it."""
        data = self._tail + block
        count = max(0, len(data) - _OVERLAP_BYTES)
        self._tail = data[count:]
        return self._search_block(data, count)

    def finish(self) -> list[CarvedItem]:
        """Return the last files, and all remnants, since a later file may have claimed one."""
        items = self._search_block(self._tail, len(self._tail))
        candidates = remove_nested_items(self._bridged_items + self._remnants)
        self._tail, self._remnants = b"", []
        return items + [item for item in candidates if item.is_remnant]

    def search_until(self, end: int) -> Iterator[CarvedItem]:
        """Read and search the source up to `end`, except the inside of verified files."""
        while (position := max(self._position, self._source.floor)) < end:
            self._source.heartbeat()
            self._position, count = position, min(SEARCH_BLOCK_BYTES, end - position)
            data = self._source.read_uncached(position, count + _OVERLAP_BYTES)
            yield from self._search_block(data, count)

    def skip_continued_items(self, start: int, end: int) -> None:
        """Search up to `start` and discard the results, which belong to the previous range."""
        size = self._source.size
        self._source.size, self._source.can_bridge = min(size, end + _LOOKBEHIND_BYTES), False
        deque(self.search_until(start), maxlen=0)
        self._source.size, self._source.can_bridge = size, True
        self._remnants.clear()

    def _search_block(self, data: bytes, count: int) -> list[CarvedItem]:
        """Handle the hits in the first `count` bytes of `data`."""
        source, start = self._source, self._position
        end = self._position = start + count
        if source.floor >= end or not count:
            return []
        source.search_block = start, data
        self._budget = min(self._budget, source.cost + self._reserve)
        self._budget += count // _SEARCHED_BYTES_PER_UNIT
        items: list[CarvedItem] = []
        is_text_allowed = self._base64_depth < _MAX_BASE64_DEPTH
        text_offsets = find_base64_candidates(data, start) if is_text_allowed else []
        text_hits = ((offset, None) for offset in text_offsets if offset < end)
        hits = heapq.merge(self._find_hits(data, start, end), text_hits, key=lambda hit: hit[0])
        for offset, signature in hits:
            if offset < source.floor or (signature is None and offset < self._base64_end):
                continue
            if source.cost > self._budget:
                self._add_remnant(create_remnant(offset, end, "unknown", offset))
                break
            source.cost += _HIT_COST
            if signature is None:
                items += self._carve_base64(offset)
            elif (item := self._parse_hit(offset, signature)) and self._accept_item(item):
                items.append(item)
        return items

    def _find_next_file(self, start: int, end: int) -> int | None:
        if self._is_looking_ahead:
            return None
        self._is_looking_ahead = True
        try:
            data = self._source.read_at(start, end - start + MAX_SIGNATURE_BYTES)
            for offset, signature in self._find_hits(data, start, end):
                if signature.is_partial or signature.parse in RAW_STREAM_PARSERS:
                    continue
                file_start = offset - signature.offset
                if file_start >= start and (item := signature.parse(self._source, file_start)):
                    return max(start, item.offset)
            return None
        finally:
            self._is_looking_ahead = False

    def _find_hits(
        self, data: bytes, start: int, end: int
    ) -> Iterator[tuple[int, CarvingSignature]]:
        position = start
        while (position := max(position, self._source.floor)) < end:
            hits = get_signature_set().find_hits(data, position - start)
            for index, signature_index in hits:
                if self._source.floor <= start + index < end:
                    yield start + index, SIGNATURES[signature_index]
            if len(hits) < MAX_HIT_COUNT:
                return
            position = start + hits[-1][0] + 1

    def _parse_hit(self, offset: int, signature: CarvingSignature) -> CarvedItem | None:
        start = offset - signature.offset
        if start < self._source.floor:
            return None
        if signature.is_partial and any(
            item.end > offset and (item.is_remnant or item.kind is not CarvedKind.CONTAINER)
            for item in self._open_items
        ):
            return None
        return signature.parse(self._source, start)

    def _accept_item(self, item: CarvedItem) -> bool:
        """Record `item`, and return whether it is to be reported now."""
        source = self._source
        if item.length <= 0:
            return False
        is_nested = self._is_nested(item)
        if item.kind is not CarvedKind.AUDIO and item.verified_length:
            verified_end = item.offset + item.verified_length
            self._budget += max(0, verified_end - source.floor) // _CARVED_BYTES_PER_UNIT
            source.floor = max(source.floor, verified_end)
        if is_nested:
            return False
        track_open_item(self._open_items, item)
        if item.is_remnant:
            self._add_remnant(item)
        elif item.kind is not CarvedKind.AUDIO:
            self._can_extend_remnant = False
            if item.extents:
                self._bridged_items.append(item)
            return True
        return False

    def _add_remnant(self, item: CarvedItem) -> None:
        """Join the remnants that lie close together, which are usually those of one file."""
        last = self._remnants[-1] if self._remnants and self._can_extend_remnant else None
        if last and last.kind is item.kind and item.offset <= last.end + _MAX_REMNANT_GAP_BYTES:
            start = min(last.offset, item.offset)
            length = max(last.end, item.end) - start
            item = replace(last, offset=start, length=length, verified_length=0)
            self._remnants.pop()
        self._remnants.append(item)
        self._can_extend_remnant = True

    def _carve_base64(self, offset: int) -> list[CarvedItem]:
        source = self._source
        text = open_base64_run(source, offset, max(source.floor, self._base64_end))
        self._base64_end = max(offset, text.end if text else 0)
        if text is None:
            return []
        carver = Carver(
            text.read_at, text.size, 0, source.heartbeat, base64_depth=self._base64_depth + 1
        )
        found = [*carver.search_until(text.size), *carver.finish()]
        source.cost += carver._source.cost
        if any(item.encoding is Encoding.BASE64 for item in found):
            # Encoded twice, like an attached message: the caller searches the decoded text.
            found = [create_item(0, text.size, "txt", CarvedKind.CONTAINER)]
        items = (map_to_text(text, item) for item in found)
        return [item for item in items if not self._is_nested(item)]

    def _is_nested(self, item: CarvedItem) -> bool:
        return any(outer.contains(item) for outer in self._open_items)


def carve_range(
    read_at: ReadAt,
    size: int,
    start: int = 0,
    end: int | None = None,
    heartbeat: Callable[[], None] = ignore_heartbeat,
    *,
    is_continuation: bool = False,
) -> Iterator[CarvedItem]:
    """Yield the items whose signature is in [start, end). They may extend up to `size`.

    Set `is_continuation` if the bytes before `start` are carved too, so that a stream which
    crosses `start` is not followed a second time. Pass all results to `remove_nested_items`.
    """
    end = size if end is None else min(end, size)
    lookbehind = min(start, _LOOKBEHIND_BYTES) if is_continuation else 0
    carver = Carver(read_at, size, start - lookbehind, heartbeat)
    carver.skip_continued_items(start, end)
    yield from carver.search_until(end)
    yield from carver.finish()
