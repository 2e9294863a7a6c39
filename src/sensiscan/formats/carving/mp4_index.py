"""Reads where an MP4's moov box says that its samples are."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from sensiscan.formats.integrity import BlockReader
from sensiscan.formats.iso_boxes import Box, find_box, iterate_children

OffsetArray = NDArray[np.int64]

_MAX_TABLE_BYTES, _MAX_TRACK_COUNT, _MAX_OFFSET = 1 << 26, 64, 1 << 60
_HANDLER_TYPE_OFFSET, _FIRST_ENTRY_OFFSET, _VISUAL_ENTRY_BYTES = 8, 8, 78
_NON_VIDEO_HANDLERS = (b"soun", b"text", b"sbtl", b"subt", b"meta", b"hint", b"tmcd")
# The configuration box, and the offset in it of the size of the NAL length field.
_NAL_CONFIGURATIONS = {
    b"avc1": (b"avcC", 4),
    b"avc3": (b"avcC", 4),
    b"hvc1": (b"hvcC", 21),
    b"hev1": (b"hvcC", 21),
}
_LENGTH_SIZE_MASK = _FOUR_BYTE_LENGTHS = 3


def _create_empty_array() -> OffsetArray:
    return np.zeros(0, np.int64)


@dataclass(slots=True)
class SampleIndex:
    """Offsets count from the start of the file."""

    track_count: int = 0
    has_video: bool = False
    is_complete: bool = True
    """Whether every track's tables could be read."""
    chunk_starts: OffsetArray = field(default_factory=_create_empty_array)
    chunk_ends: OffsetArray = field(default_factory=_create_empty_array)
    """`_MAX_OFFSET` for QuickTime's uncompressed audio, whose tables count frames, not bytes."""
    nal_offsets: OffsetArray = field(default_factory=_create_empty_array)
    """The samples of the first track that has NAL units with four-byte lengths."""
    nal_sizes: OffsetArray = field(default_factory=_create_empty_array)

    def find_used_ranges(self, end: int) -> tuple[OffsetArray, OffsetArray]:
        """Return the chunks' starts in ascending order, and the highest end so far at each."""
        order = np.argsort(self.chunk_starts, kind="stable")
        starts, ends = self.chunk_starts[order], self.chunk_ends[order]
        ends = np.where(ends == _MAX_OFFSET, np.append(starts[1:], end), ends)
        return starts, np.maximum.accumulate(ends)


def read_sample_index(reader: BlockReader, moov: Box) -> SampleIndex:
    index = SampleIndex()
    for track in iterate_children(reader, moov):
        if track.type != b"trak":
            continue
        index.track_count += 1
        if index.track_count > _MAX_TRACK_COUNT:
            index.has_video, index.is_complete = True, False
            break
        handler = find_box(reader, track, b"mdia", b"hdlr")
        handler_type = reader.read_at(handler.body + _HANDLER_TYPE_OFFSET, 4) if handler else b""
        index.has_video |= handler_type not in _NON_VIDEO_HANDLERS
        table = find_box(reader, track, b"mdia", b"minf", b"stbl")
        index.is_complete &= table is not None and _add_track(reader, table, index)
    return index


def _read_table(reader: BlockReader, box: Box, skipped_bytes: int, dtype: str) -> OffsetArray:
    """Return the entries after the version, flags, `skipped_bytes` and the entry count."""
    start, item_type = box.body + 8 + skipped_bytes, np.dtype(dtype)
    count = int.from_bytes(reader.read_at(start - 4, 4))
    byte_count = max(0, min(count * item_type.itemsize, box.end - start, _MAX_TABLE_BYTES))
    data = reader.read_at(start, byte_count)
    entries = np.frombuffer(data, item_type, len(data) // item_type.itemsize)
    return entries.astype(np.int64).clip(0, _MAX_OFFSET - 1)


def _add_track(reader: BlockReader, table: Box, index: SampleIndex) -> bool:
    types = b"stsd", b"stsc", b"stsz", b"stco", b"co64"
    stsd, stsc, stsz, stco, co64 = (find_box(reader, table, box_type) for box_type in types)
    if not (stsd and stsc and stsz and (offset_box := stco or co64)):
        return False
    starts = _read_table(reader, offset_box, 0, ">u4" if stco else ">u8")
    runs = _read_table(reader, stsc, 0, "(3,)>u4")  # First chunk, samples in each, description.
    if not len(starts) or not len(runs):
        return not len(starts)
    run_indexes = np.searchsorted(runs[:, 0], np.arange(len(starts)) + 1, "right") - 1
    counts = runs[run_indexes, 1]
    if constant_size := int.from_bytes(reader.read_at(stsz.body + 4, 4)):
        lengths = counts * min(constant_size, _MAX_TABLE_BYTES)
        ends = starts + lengths if constant_size > 1 else np.full_like(starts, _MAX_OFFSET)
    else:
        sizes = _read_table(reader, stsz, 4, ">u4")
        totals = np.append(0, sizes.cumsum())
        boundaries = np.append(0, counts.cumsum()).clip(0, len(sizes))
        ends = starts + np.diff(totals[boundaries])
        if not len(index.nal_offsets) and _has_nal_samples(reader, stsd):
            offsets = np.repeat(starts - totals[boundaries[:-1]], np.diff(boundaries))
            offsets += totals[: len(offsets)]
            order = np.argsort(offsets, kind="stable")
            index.nal_offsets, index.nal_sizes = offsets[order], sizes[order]
    index.chunk_starts = np.append(index.chunk_starts, starts)
    index.chunk_ends = np.append(index.chunk_ends, ends)
    return True


def _has_nal_samples(reader: BlockReader, stsd: Box) -> bool:
    entries = iterate_children(reader, stsd._replace(body=stsd.body + _FIRST_ENTRY_OFFSET))
    entry = next(entries, None)
    if entry is None or entry.type not in _NAL_CONFIGURATIONS or next(entries, None):
        return False
    box_type, offset = _NAL_CONFIGURATIONS[entry.type]
    box = find_box(reader, entry._replace(body=entry.body + _VISUAL_ENTRY_BYTES), box_type)
    flags = int.from_bytes(reader.read_at(box.body + offset, 1)) if box else 0
    return flags & _LENGTH_SIZE_MASK == _FOUR_BYTE_LENGTHS
