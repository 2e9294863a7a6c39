"""The box structure that MP4, QuickTime and HEIF share (ISO/IEC 14496-12)."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from sensiscan.formats.integrity import BlockReader

MIN_BOX_BYTES = 8
_BOX_HEADER = struct.Struct(">I4sQ")  # Size, type, and the 64-bit size where there is one.
_SIZE_IS_64_BIT = 1


class Box(NamedTuple):
    type: bytes
    start: int
    body: int
    """The offset after the header."""
    end: int
    """As declared, so it may lie outside the parent or before `body`."""
    has_size: bool
    """False if the box declares that it extends to the end of its parent."""


def read_box(reader: BlockReader, offset: int, parent_end: int) -> Box:
    size, box_type, large_size = _BOX_HEADER.unpack(reader.read_padded(offset, _BOX_HEADER.size))
    if size == _SIZE_IS_64_BIT:
        return Box(box_type, offset, offset + _BOX_HEADER.size, offset + large_size, True)
    end = offset + size if size else parent_end
    return Box(box_type, offset, offset + MIN_BOX_BYTES, end, size > 0)


def iterate_children(reader: BlockReader, parent: Box) -> Iterator[Box]:
    """Yield the boxes in `parent`, up to the first whose size is invalid."""
    offset, end = parent.body, min(parent.end, reader.size)
    while offset + MIN_BOX_BYTES <= end:
        box = read_box(reader, offset, end)
        if not box.body <= box.end <= end:
            return
        yield box
        offset = box.end


def find_box(reader: BlockReader, parent: Box, *path: bytes) -> Box | None:
    """Return the first descendant of `parent` that the box types in `path` lead to."""
    child = next((box for box in iterate_children(reader, parent) if box.type == path[0]), None)
    return find_box(reader, child, *path[1:]) if child and path[1:] else child
