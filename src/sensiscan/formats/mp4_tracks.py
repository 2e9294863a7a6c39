"""Reads what FFmpeg does not report of an MP4's video tracks (ISO/IEC 14496-12)."""

import struct
from itertools import islice

import numpy as np

from sensiscan.formats.integrity import BlockReader
from sensiscan.formats.iso_boxes import Box, find_box, iterate_children
from sensiscan.formats.splice import Splice

_WORD_BYTES = 4
_HANDLER_TYPE_OFFSET = 8
_TRACK_ID_OFFSET, _LONG_TRACK_ID_OFFSET = 12, 20  # In tkhd, versions 0 and 1.
_TABLE_HEADER_BYTES, _STSC_ENTRY_WORDS = 8, 3
_STSZ_HEADER = struct.Struct(">4xII")  # The size that all samples have, or 0; their number.
_MAX_TABLE_BYTES, _MAX_SAMPLE_DESCRIPTIONS = 64 << 20, 16


def read_word(reader: BlockReader, offset: int) -> int:
    return int.from_bytes(reader.read_at(offset, _WORD_BYTES))


def read_body(reader: BlockReader, box: Box) -> bytes:
    return reader.read_at(box.body, min(box.end - box.body, _MAX_TABLE_BYTES))


def get_file_box(reader: BlockReader) -> Box:
    """Return the parent of the top-level boxes."""
    return Box(b"", 0, 0, reader.size, has_size=True)


def find_video_tracks(reader: BlockReader, moov: Box) -> dict[int, Box]:
    """Return each video track's mdia box by its track ID."""
    tracks = {}
    for track in (box for box in iterate_children(reader, moov) if box.type == b"trak"):
        header, media = find_box(reader, track, b"tkhd"), find_box(reader, track, b"mdia")
        if not (header and media and (handler := find_box(reader, media, b"hdlr"))):
            continue
        if reader.read_at(handler.body + _HANDLER_TYPE_OFFSET, _WORD_BYTES) == b"vide":
            is_long = reader.read_at(header.body, 1) == b"\1"
            offset = _LONG_TRACK_ID_OFFSET if is_long else _TRACK_ID_OFFSET
            tracks[read_word(reader, header.body + offset)] = media
    return tracks


def find_table(reader: BlockReader, media: Box, box_type: bytes) -> Box | None:
    return find_box(reader, media, b"minf", b"stbl", box_type)


def list_sample_descriptions(reader: BlockReader, stsd: Box) -> list[Box]:
    entries = iterate_children(reader, stsd._replace(body=stsd.body + _TABLE_HEADER_BYTES))
    count = min(read_word(reader, stsd.body + _WORD_BYTES), _MAX_SAMPLE_DESCRIPTIONS)
    return list(islice(entries, count))


def count_track_samples(reader: BlockReader, media: Box) -> int:
    """Count the samples that are not empty, except those in fragments."""
    stsz = find_table(reader, media, b"stsz")
    table = (read_body(reader, stsz) if stsz else b"").ljust(_STSZ_HEADER.size, b"\0")
    constant_size, count = _STSZ_HEADER.unpack_from(table)
    stored_count = min(count, (len(table) - _STSZ_HEADER.size) // _WORD_BYTES)
    sizes = np.frombuffer(table, ">u4", stored_count, _STSZ_HEADER.size)
    return int(count if constant_size else np.count_nonzero(sizes))


def count_fragment_samples(reader: BlockReader, moof: Box, track_ids: set[int]) -> int:
    count = 0
    for fragment in (box for box in iterate_children(reader, moof) if box.type == b"traf"):
        header = find_box(reader, fragment, b"tfhd")
        if header and read_word(reader, header.body + _WORD_BYTES) in track_ids:
            runs = (box for box in iterate_children(reader, fragment) if box.type == b"trun")
            count += sum(read_word(reader, run.body + _WORD_BYTES) for run in runs)
    return count


def split_by_codec(reader: BlockReader) -> tuple[int, list[Splice]] | None:
    """Find a track with several codecs, of which FFmpeg would read only the first.

    Return its ID, and for each sample description a copy of the file with only those samples.
    """
    moov = find_box(reader, get_file_box(reader), b"moov")
    for track_id, media in find_video_tracks(reader, moov).items() if moov else ():
        stsd, stsc = find_table(reader, media, b"stsd"), find_table(reader, media, b"stsc")
        entries = list_sample_descriptions(reader, stsd) if stsd else []
        if stsd and stsc and len({entry.type for entry in entries}) > 1:
            return track_id, [
                _select_description(reader, stsd, stsc, entry, number)
                for number, entry in enumerate(entries, 1)
            ]
    return None


def _select_description(
    reader: BlockReader, stsd: Box, stsc: Box, entry: Box, number: int
) -> Splice:
    """Make `entry`, which has the 1-based `number`, the only description. No offset changes."""
    description = read_body(reader, entry._replace(body=entry.start))
    table = read_body(reader, stsc)[_TABLE_HEADER_BYTES:]
    words = np.frombuffer(table, ">u4", len(table) // _WORD_BYTES).copy()
    numbers = words[_STSC_ENTRY_WORDS - 1 :: _STSC_ENTRY_WORDS]
    numbers[:] = np.where(numbers == number, 1, 2)
    patches = [
        (stsd.body + _WORD_BYTES, (1).to_bytes(_WORD_BYTES) + description),
        (stsc.body + _TABLE_HEADER_BYTES, words.tobytes()),
    ]
    splice = Splice()
    for offset, patch in sorted(patches):
        splice.add_range(reader.read_at, splice.size, offset).add_bytes(patch)
    return splice.add_range(reader.read_at, splice.size, reader.size)
