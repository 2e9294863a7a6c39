"""Finds the end of an MP4, QuickTime or HEIF file, and recognises what is left of one."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from sensiscan.formats.carving.bridging import SampleChecker, find_sector_candidates
from sensiscan.formats.carving.items import (
    ByteRange,
    CarvedItem,
    CarvedKind,
    create_item,
    create_remnant,
)
from sensiscan.formats.carving.mp4_index import SampleIndex, read_sample_index
from sensiscan.formats.carving.nal_runs import find_first_run
from sensiscan.formats.carving.source import MIN_OPAQUE_BYTES, CarvingSource
from sensiscan.formats.iso_boxes import MIN_BOX_BYTES, Box, iterate_children, read_box

_STRUCTURE_TYPES = {b"ftyp", b"styp", b"moov", b"mdat", b"moof", b"mfra", b"sidx", b"ssix"}
_PADDING_TYPES = {b"free", b"skip", b"wide", b"junk", b"uuid", b"meta", b"udta", b"mpvd"}
FIRST_BOX_TYPES = {b"ftyp", b"styp", b"moov", b"mdat", b"moof", b"sidx", b"wide", b"free", b"skip"}
_MOOV_STRUCTURE_TYPES = {b"mvhd", b"trak", b"mvex", b"iods", b"cmov"}
_BOX_TYPE = re.compile(rb"[\w \xa9]{4}")
_MAX_FTYP_BYTES, _MAX_UNKNOWN_BOX_BYTES, _MIN_REMNANT_BYTES = 1024, 1 << 24, 1024
_BRAND_FORMATS = {b"qt": "mov", b"3g": "3gp", b"he": "heic", b"mi": "heic", b"av": "avif"}
_AUDIO_BRANDS = (b"M4A ", b"M4B ", b"M4P ")
_MOOV_START, _MOOV_TYPE = re.compile(rb"moov\0\0\0.mvhd", re.DOTALL), int.from_bytes(b"moov")
_FTYP_TYPE = re.compile(b"ftyp")
_MAX_PAGE_OVERHEAD_FRACTION, _MAX_PAGE_BYTES = 0.02, 1 << 16


@dataclass(slots=True)
class _Layout:
    end: int
    boxes: dict[bytes, Box] = field(default_factory=dict)
    """The first top-level box of each type."""
    last_box: Box | None = None
    is_truncated: bool = False
    opaque_ranges: list[ByteRange] = field(default_factory=list)


def _read_layout(source: CarvingSource, start: int) -> _Layout:
    layout = _Layout(start)
    boxes = layout.boxes
    while layout.end + MIN_BOX_BYTES <= source.size and not layout.is_truncated:
        box = read_box(source, layout.end, source.size)
        is_mdat, fits = box.type == b"mdat", box.body <= box.end <= source.size
        if box.type in _STRUCTURE_TYPES:
            is_valid = is_mdat or (box.has_size and box.body <= box.end)
            is_valid &= not (box.type == b"ftyp" and boxes) and b"mfra" not in boxes
            is_valid &= not (box.type == b"moov" and b"moov" in boxes)
        else:
            is_small = box.end - box.start <= _MAX_UNKNOWN_BOX_BYTES
            is_valid = box.type in _PADDING_TYPES or (is_small and bool(_BOX_TYPE.match(box.type)))
            is_valid &= fits and box.has_size
        if not is_valid:
            break
        is_picture_index = box.type == b"meta" and b"moov" not in boxes
        if box.type not in _STRUCTURE_TYPES and not is_picture_index:
            source.add_opaque_range(layout.opaque_ranges, box.body, box.end)
        if box.type in _STRUCTURE_TYPES or is_picture_index:
            boxes.setdefault(box.type, box)
        layout.last_box, layout.is_truncated = box, not (fits and box.has_size)
        layout.end = box.end if fits else source.size
    return layout


def parse_mp4(source: CarvingSource, start: int) -> CarvedItem | None:
    layout = _read_layout(source, start)
    boxes = layout.boxes
    if b"ftyp" in boxes and boxes[b"ftyp"].end - start > _MAX_FTYP_BYTES:
        return None
    brand = source.read_at(start + MIN_BOX_BYTES, 4) if b"ftyp" in boxes else b"qt"
    format_name = "mp4" if brand == b"avc1" else _BRAND_FORMATS.get(brand[:2], "mp4")
    if b"moov" in boxes and (b"mdat" in boxes or b"ftyp" in boxes):
        return _parse_indexed_file(source, start, layout, format_name)
    if b"mdat" not in boxes:
        return None
    if b"meta" in boxes and format_name in ("heic", "avif"):
        return create_item(
            start,
            layout.end,
            format_name,
            CarvedKind.PICTURE,
            is_certain=not layout.is_truncated,
            verified_end=boxes[b"mdat"].body,
            opaque_ranges=layout.opaque_ranges,
        )
    if brand in _AUDIO_BRANDS:
        return create_item(start, layout.end, "m4a", CarvedKind.AUDIO, verified_end=start + 1)
    if b"moof" in boxes:
        return create_remnant(start, layout.end, "mp4", boxes[b"mdat"].body)
    return _parse_unindexed_file(source, start, layout, format_name)


def _parse_indexed_file(
    source: CarvingSource, start: int, layout: _Layout, format_name: str
) -> CarvedItem | None:
    moov, mdat = layout.boxes[b"moov"], layout.boxes.get(b"mdat")
    index = read_sample_index(source, moov)
    if mdat is None:  # An initialisation segment, or a file that is overwritten after its start.
        is_lost = len(index.chunk_starts) > 0 or not index.track_count
        if (
            is_lost
            and layout.end - start >= _MIN_REMNANT_BYTES
            and not source.collects_opaque_ranges
        ):
            return create_remnant(start, layout.end, format_name, moov.body)
        return create_item(start, layout.end, format_name, CarvedKind.AUDIO, verified_end=moov.body)
    is_fragmented = b"moof" in layout.boxes
    is_certain = not layout.is_truncated and (not is_fragmented or b"mfra" in layout.boxes)
    end = layout.end
    verified_end = layout.last_box.body if is_fragmented and layout.last_box else mdat.body
    if index.is_complete and len(index.chunk_starts) and not is_fragmented:
        used_end = start + int(index.find_used_ranges(end - start)[1][-1])
        if layout.last_box == mdat and not mdat.has_size and mdat.body < used_end <= end:
            end, is_certain = used_end, True
        _find_unused_ranges(source, start, index, layout)
    if len(index.nal_offsets) and not source.collects_opaque_ranges:
        checker = SampleChecker(source, index)
        if (sample := checker.find_break(start)) is None:
            verified_end = verified_end if is_fragmented else end
        elif bridged := _bridge_file(checker, start, max(end, mdat.end), sample, format_name):
            return bridged
        else:
            is_certain = False
            verified_end = start + int(index.nal_offsets[sample - 1]) if sample else mdat.body
    elif is_fragmented and is_certain:
        verified_end = end
    for child in iterate_children(source, moov) if source.collects_opaque_ranges else ():
        if child.type not in _MOOV_STRUCTURE_TYPES:
            source.add_opaque_range(layout.opaque_ranges, child.body, child.end)
    return create_item(
        start,
        end,
        format_name,
        CarvedKind.AUDIO if index.track_count and not index.has_video else CarvedKind.VIDEO,
        is_certain=is_certain,
        verified_end=end if source.collects_opaque_ranges else max(verified_end, start + 1),
        opaque_ranges=layout.opaque_ranges,
    )


def _find_unused_ranges(
    source: CarvingSource, start: int, index: SampleIndex, layout: _Layout
) -> None:
    """Record the parts of the mdat boxes to which no track refers."""
    if not source.collects_opaque_ranges:
        return
    starts, ends = index.find_used_ranges(layout.end - start)
    gap_starts, gap_ends = start + np.append(0, ends), np.append(start + starts, layout.end)
    is_gap = gap_ends - gap_starts >= MIN_OPAQUE_BYTES
    gap_starts, gap_ends = gap_starts[is_gap], gap_ends[is_gap]
    for box in iterate_children(source, Box(b"", start, start, layout.end, True)):
        if box.type == b"mdat":
            first_gap = int(np.searchsorted(gap_ends, box.body, "right"))
            for gap in range(first_gap, int(np.searchsorted(gap_starts, box.end))):
                gap_range = max(box.body, int(gap_starts[gap])), min(box.end, int(gap_ends[gap]))
                source.add_opaque_range(layout.opaque_ranges, *gap_range)


def _bridge_file(
    checker: SampleChecker, start: int, end: int, sample: int, format_name: str
) -> CarvedItem | None:
    extents = checker.bridge_gaps(start, end - start, sample) if checker.source.can_bridge else None
    if not extents:
        return None
    return replace(create_item(*extents[0], format_name, CarvedKind.VIDEO), extents=tuple(extents))


def _parse_unindexed_file(
    source: CarvingSource, start: int, layout: _Layout, format_name: str
) -> CarvedItem | None:
    """The recording was not finished, or its moov box is not where the mdat box ends."""
    mdat = layout.boxes[b"mdat"]
    if source.collects_opaque_ranges:
        end = layout.end if mdat.end > mdat.body else source.size
        return create_item(
            start,
            end,
            format_name,
            CarvedKind.VIDEO,
            verified_end=mdat.body,
            opaque_ranges=layout.opaque_ranges,
        )
    if mdat.has_size and (bridged := _find_displaced_index(source, start, layout, format_name)):
        return bridged
    has_size = not layout.is_truncated and mdat.end > mdat.body
    run = find_first_run(source, mdat.body, mdat.end if has_size else source.size)
    if has_size:
        # A database stores a blob in pages, whose headers push the moov box back a little.
        overhead = int((mdat.end - start) * _MAX_PAGE_OVERHEAD_FRACTION) + MIN_BOX_BYTES
        found = source.find_pattern(
            _MOOV_START, mdat.end, mdat.end + min(overhead, _MAX_PAGE_BYTES)
        )
        if found is not None and source.find_pattern(_FTYP_TYPE, mdat.end, found) is None:
            moov_end = read_box(source, found - 4, source.size).end
            return create_remnant(start, min(moov_end, source.size), format_name, mdat.body)
    if run:
        end = layout.end if has_size else run[1]
        return create_item(start, end, format_name, CarvedKind.VIDEO, verified_end=mdat.body)
    end = layout.end if has_size else min(source.size, mdat.body + _MAX_PAGE_BYTES)
    is_plausible = b"ftyp" in layout.boxes and end - start >= _MIN_REMNANT_BYTES
    return create_remnant(start, end, format_name, mdat.body) if is_plausible else None


def _find_displaced_index(
    source: CarvingSource, start: int, layout: _Layout, format_name: str
) -> CarvedItem | None:
    """Bridge a fragmented file whose moov box is at its end."""
    moov_offset = layout.boxes[b"mdat"].end
    type_offsets = find_sector_candidates(source, moov_offset + 4, _MOOV_TYPE, _MOOV_TYPE)
    for type_offset in type_offsets if source.can_bridge else ():
        moov = read_box(source, type_offset - 4, source.size)
        checker = SampleChecker(source, read_sample_index(source, moov))
        if checker.are_valid(start, 0) and (sample := checker.find_break(start)) is not None:
            end = moov_offset + moov.end - moov.start
            item = _bridge_file(checker, start, end, sample, format_name)
            # Otherwise the moov box is that of another copy of the file.
            if item and item.extents[-1][1] == moov.end:
                return item
    return None


_MIN_BARE_MDAT_BYTES = 1 << 15


def parse_mdat(source: CarvingSource, start: int) -> CarvedItem | None:
    """Parse a QuickTime file that has no ftyp box and its moov box last."""
    layout = _read_layout(source, start)
    mdat, moov = layout.boxes.get(b"mdat"), layout.boxes.get(b"moov")
    if mdat and not moov and start + _MIN_BARE_MDAT_BYTES <= mdat.end == source.size:
        # Its index is lost, and in most codecs nothing else marks the frames.
        is_stated = source.read_integer(mdat.start, 4) > 0
        if is_stated and not find_first_run(source, mdat.body, mdat.end):
            return create_remnant(start, mdat.end, "mp4", verified_end=start)
    if not mdat or not moov or not len((index := read_sample_index(source, moov)).chunk_starts):
        return None
    # If an ftyp box is lost, the samples lie earlier than the index says.
    starts, ends = index.find_used_ranges(0)
    if start + starts[0] < mdat.body or start + ends[-1] > mdat.end:
        return None
    if len(index.nal_offsets) and not SampleChecker(source, index).are_valid(start, 0):
        return None
    return _parse_indexed_file(source, start, layout, "mov")


def parse_moov(source: CarvingSource, start: int) -> CarvedItem | None:
    """Parse a QuickTime file that starts with its moov box, or an MP4 whose start is lost."""
    moov = read_box(source, start, source.size)
    index = read_sample_index(source, moov)
    if not index.has_video or not index.is_complete or not len(index.chunk_starts):
        return None
    layout = _read_layout(source, start)
    starts, ends = index.find_used_ranges(0)
    if (mdat := layout.boxes.get(b"mdat")) and mdat.body <= start + int(starts[0]) < mdat.end:
        checker = SampleChecker(source, index)
        if not len(index.nal_offsets) or checker.are_valid(start, 0):
            return _parse_indexed_file(source, start, layout, "mov")
    # The samples precede a moov box at the end. NAL units are recognised without it.
    if mdat is None and not len(index.nal_offsets) and starts[0] < _MAX_PAGE_BYTES:
        start = max(source.floor, start - int(ends[-1]))
    return create_remnant(start, max(layout.end, moov.body), "mp4", verified_end=start)


def parse_fragments(source: CarvingSource, start: int) -> CarvedItem | None:
    layout = _read_layout(source, start)
    if (
        b"mdat" not in layout.boxes
        or layout.end - start < _MIN_REMNANT_BYTES
        or not layout.last_box
    ):
        return None
    return create_remnant(start, layout.end, "mp4", layout.last_box.body)
