"""What the carver finds, and when one result is only a part of another."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from sensiscan.formats.container_signatures import SECTOR_BYTES
from sensiscan.intervals import merge_intervals

ByteRange = tuple[int, int]
"""Start and end offset."""

MAX_OVERLAPPING_ITEMS = 8
PAYLOAD_FORMATS = frozenset({"jpg", "mjpeg", "h264", "hevc", "m2v", "m4v"})
"""Formats that also occur as the frames of a video container."""


class CarvedKind(StrEnum):
    VIDEO = "video"
    PICTURE = "picture"
    CONTAINER = "container"
    AUDIO = "audio"
    """Parsed so that its bytes are accounted for, but never reported."""


class Encoding(StrEnum):
    PLAIN = "plain"
    BASE64 = "base64"


@dataclass(frozen=True, slots=True)
class CarvedItem:
    offset: int
    length: int
    """Bytes in the source; for a bridged file, those of its first extent."""
    format: str
    """The usual file suffix."""
    kind: CarvedKind
    has_certain_end: bool = False
    is_remnant: bool = False
    """It is probably media of `kind`, but cannot be extracted as a file."""
    verified_length: int = 0
    """The leading bytes whose framing was followed, so that no other file has overwritten them."""
    may_be_frame: bool = False
    extents: tuple[ByteRange, ...] = ()
    """The fragments of a bridged file, in the file's order."""
    encoding: Encoding = Encoding.PLAIN
    decoded_range: ByteRange = (0, 0)
    """Where the content lies in the decoded base64."""
    opaque_ranges: tuple[ByteRange, ...] = field(default=(), compare=False, repr=False)
    """Payloads that the format skips. Collected only for `find_unconsumed_ranges`."""

    @property
    def end(self) -> int:
        return self.offset + self.length

    @property
    def ranges(self) -> tuple[ByteRange, ...]:
        return self.extents or ((self.offset, self.end),)

    @property
    def size(self) -> int:
        """The size of the content."""
        ranges = self.ranges if self.encoding is Encoding.PLAIN else [self.decoded_range]
        return sum(end - start for start, end in ranges)

    @property
    def key(self) -> str:
        """All that `open_item` needs."""
        key = ",".join(f"{start}-{end}" for start, end in self.ranges)
        if self.encoding is Encoding.PLAIN:
            return key
        return "{}:{}:{}-{}".format(key, self.encoding, *self.decoded_range)

    def contains(self, other: "CarvedItem") -> bool:
        """Return whether `other` is a part of this item, as opposed to a file written over it."""
        distance = other.offset - self.offset
        if not 0 <= distance < self.length:
            return False
        if other.is_remnant:
            return other.end <= self.end
        if self.encoding is Encoding.BASE64:
            return other.end <= self.end
        if distance < self.verified_length:
            return True
        is_video = self.kind is CarvedKind.VIDEO and not self.is_remnant
        if other.may_be_frame and (is_video or self.format == "tif"):
            return True
        if distance % SECTOR_BYTES == 0 or self.kind is CarvedKind.AUDIO:
            return False
        return self.has_certain_end or (is_video and other.format in PAYLOAD_FORMATS)


def create_item(
    start: int,
    end: int,
    format_name: str,
    kind: CarvedKind,
    *,
    is_certain: bool = False,
    verified_end: int | None = None,
    opaque_ranges: Iterable[ByteRange] = (),
) -> CarvedItem:
    """Describe an extractable file. By default, all of it counts as verified."""
    verified_length = (end if verified_end is None else min(end, verified_end)) - start
    return CarvedItem(
        start,
        end - start,
        format_name,
        kind,
        is_certain,
        verified_length=verified_length,
        opaque_ranges=tuple(opaque_ranges),
    )


def create_remnant(
    start: int, end: int, format_name: str, verified_end: int | None = None
) -> CarvedItem:
    verified_length = (end if verified_end is None else min(end, verified_end)) - start
    return CarvedItem(
        start, end - start, format_name, CarvedKind.VIDEO, False, True, verified_length
    )


def remove_nested_items(items: Iterable[CarvedItem]) -> list[CarvedItem]:
    """Sort the results of separately carved ranges, and drop those that are part of another."""
    ordered = sorted(items, key=lambda item: (item.offset, item.is_remnant, -item.length))
    fragments = merge_intervals(extent for item in ordered for extent in item.extents)

    def is_in_fragment(offset: int) -> bool:
        index = bisect_right(fragments, offset, key=lambda extent: extent[0])
        return index > 0 and offset < fragments[index - 1][1]

    kept: list[CarvedItem] = []
    open_items: deque[CarvedItem] = deque(maxlen=MAX_OVERLAPPING_ITEMS)
    for item in ordered:
        is_fragment = item.is_remnant and all(map(is_in_fragment, (item.offset, item.end - 1)))
        if not is_fragment and not any(outer.contains(item) for outer in open_items):
            kept.append(item)
            track_open_item(open_items, item)
    return kept


def track_open_item(open_items: deque[CarvedItem], item: CarvedItem) -> None:
    """Add `item` to `open_items`, and remove those that end before it."""
    for outer in [outer for outer in open_items if outer.end <= item.offset]:
        open_items.remove(outer)
    open_items.append(item)
