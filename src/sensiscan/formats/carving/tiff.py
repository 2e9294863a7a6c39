"""Finds the end of a TIFF, or of a camera's raw file, as the last byte that a tag refers to."""

import struct

import numpy as np

from sensiscan.formats.carving.items import ByteRange, CarvedItem, CarvedKind, create_item
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.intervals import merge_intervals

_HEADER_BYTES, _ENTRY_BYTES, _INLINE_VALUE_BYTES = 8, 12, 4
_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4), start=1))
_WIDTH_TAG = 256
_PIXEL_TAGS = {273: 279, 324: 325}  # The offsets and the byte counts of strips and of tiles.
_DATA_TAGS = {**_PIXEL_TAGS, 513: 514}  # And of a JPEG preview.
_DIRECTORY_TAGS = (330, 34665, 34853, 40965)  # SubIFDs, Exif, GPS, interoperability.
_MAKER_NOTE_TAG = 37500
_INTEGER_TAGS = {_WIDTH_TAG, *_DATA_TAGS, *_DATA_TAGS.values(), *_DIRECTORY_TAGS}
_MAX_DIRECTORY_COUNT, _MAX_ENTRY_COUNT, _MAX_VALUE_COUNT = 4096, 512, 1 << 18


def parse_tiff(source: CarvingSource, start: int) -> CarvedItem | None:
    is_little_endian = source.read_at(start, 1) == b"I"
    byte_order = "<" if is_little_endian else ">"
    entry_format = struct.Struct(byte_order + "HHII")

    def read_integer(offset: int, count: int) -> int:
        return source.read_integer(start + offset, count, is_little_endian=is_little_endian)

    pending, visited = [read_integer(_INLINE_VALUE_BYTES, 4)], {0}
    used: list[ByteRange] = [(0, _HEADER_BYTES)]
    end, has_pixels, values_left = _HEADER_BYTES, False, _MAX_VALUE_COUNT
    while pending and len(visited) <= _MAX_DIRECTORY_COUNT:
        if (directory := pending.pop()) in visited:
            continue
        visited.add(directory)
        entry_count = read_integer(directory, 2)
        entries = source.read_at(
            start + directory + 2, min(entry_count, _MAX_ENTRY_COUNT) * _ENTRY_BYTES
        )
        if not entry_count or len(entries) != entry_count * _ENTRY_BYTES:
            continue
        source.cost += entry_count
        values: dict[int, list[int]] = {}
        for index, (tag, value_type, count, offset) in enumerate(entry_format.iter_unpack(entries)):
            if not (item_bytes := _TYPE_BYTES.get(value_type, 0)):
                break
            length = count * item_bytes
            if length <= _INLINE_VALUE_BYTES:
                offset = directory + 2 + (index + 1) * _ENTRY_BYTES - _INLINE_VALUE_BYTES
            if start + offset + length > source.size:
                continue
            end = max(end, offset + length)
            if tag == _MAKER_NOTE_TAG:
                used.append((offset, offset + length))
            elif tag in _INTEGER_TAGS and count <= values_left:
                data = source.read_padded(start + offset, length)
                values[tag] = np.frombuffer(data, f"{byte_order}u{item_bytes}").tolist()
                values_left, source.cost = values_left - count, source.cost + count
        else:
            end = max(end, directory + 2 + len(entries) + _INLINE_VALUE_BYTES)
            pending.append(read_integer(directory + 2 + len(entries), 4))
            pending += [offset for tag in _DIRECTORY_TAGS for offset in values.get(tag, ())]
            for offset_tag, length_tag in _DATA_TAGS.items():
                pairs = zip(values.get(offset_tag, ()), values.get(length_tag, ()), strict=False)
                ranges = [(offset, offset + length) for offset, length in pairs]
                has_pixels |= bool(ranges) and offset_tag in _PIXEL_TAGS and _WIDTH_TAG in values
                used += ranges
    if not has_pixels:
        return None
    used = merge_intervals(used)
    end = start + max(end, used[-1][1])
    opaque_ranges: list[ByteRange] = []
    for (_, gap_start), (gap_end, _) in zip(used, [*used[1:], (end - start, 0)], strict=True):
        source.add_opaque_range(opaque_ranges, start + gap_start, start + gap_end)
    return create_item(
        start,
        min(end, source.size),
        "tif",
        CarvedKind.PICTURE,
        is_certain=end <= source.size,
        verified_end=start + _HEADER_BYTES,
        opaque_ranges=opaque_ranges,
    )
