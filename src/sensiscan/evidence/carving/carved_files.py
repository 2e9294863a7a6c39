"""A carved file, and the locator step that opens it on any parent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from sensiscan.evidence.container_types import ByteRange
from sensiscan.evidence.containers.carved_steps import open_carved_step
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import Reason, ReasonCode

if TYPE_CHECKING:
    from sensiscan.formats.carving import CarvedItem

MIN_PICTURE_BYTES = 4096
"""Smaller embedded pictures and GIFs are icons, and get no row."""


class CarvedFile(NamedTuple):
    step: str
    """The element that its locator adds to the chain of the source that was searched."""
    name: str
    offset: int
    size: int
    is_video: bool
    caveat: Reason | None = None

    def open(self, parent: RandomAccessSource) -> RandomAccessSource:
        return open_carved_step(parent, self.step)


def build_carved_file(item: "CarvedItem", extents: Sequence[ByteRange]) -> CarvedFile:
    """`extents` hold the item's bytes in the parent."""
    offset = extents[0][0]
    return CarvedFile(
        f"@{replace(item, extents=tuple(extents)).key}",
        f"offset_{offset}.{item.format}",
        offset,
        item.size,
        item.kind == "video",
        describe_remnant(item, offset) if item.is_remnant else None,
    )


def is_icon(item: "CarvedItem") -> bool:
    return item.size < MIN_PICTURE_BYTES and (item.kind == "picture" or item.format == "gif")


def describe_remnant(item: "CarvedItem", offset: int) -> Reason:
    return ReasonCode.MEDIA_REMNANT.describe(
        f"probably a {item.kind} ({item.format}) at byte {offset:,}, which cannot be extracted "
        "whole: it is incomplete, fragmented or scrambled"
    )
