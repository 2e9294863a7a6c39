"""Builds the index (moov box) of an MP4 with one video track (ISO/IEC 14496-12)."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sensiscan.formats.splice import Splice

IDENTITY_MATRIX = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)

_VERSION_AND_FLAGS = bytes(4)
_LONG_BOX_HEADER = struct.Struct(">I4sQ")
# Data reference, width, height, resolution, frames per sample, depth, colour table.
_VISUAL_ENTRY = struct.Struct(">6xH16xHHII4xH32xHh")
_RESOLUTION, _DEPTH, _NO_COLOUR_TABLE = 72 << 16, 24, -1
_TRACK_HEADER = struct.Struct(">I8xI24x36s8x")  # Flags, track ID, display matrix.
_TRACK_IS_ENABLED = 3
_MEDIA_HEADER = struct.Struct(">12xI8x")  # Time scale.


class TrackFormat(NamedTuple):
    description: bytes
    """A sample entry: the codec, the frame size and the parameter sets."""
    time_scale: int
    matrix: bytes = IDENTITY_MATRIX


class SampleTable(NamedTuple):
    offsets: Sequence[int]
    sizes: Sequence[int]
    durations: Sequence[int]
    keyframe_indexes: Sequence[int]


def build_box(box_type: bytes, *parts: bytes) -> bytes:
    return struct.pack(">I4s", 8 + sum(map(len, parts)), box_type) + b"".join(parts)


def build_sample_entry(codec: bytes, width: int, height: int, *children: bytes) -> bytes:
    fields = 1, width, height, _RESOLUTION, _RESOLUTION, 1, _DEPTH, _NO_COLOUR_TABLE
    return build_box(codec, _VISUAL_ENTRY.pack(*fields), *children)


def _build_table(box_type: bytes, rows: object, dtype: str = ">u4", prefix: bytes = b"") -> bytes:
    table = np.asarray(rows, np.int64).astype(dtype)
    return build_box(box_type, _VERSION_AND_FLAGS, prefix, len(table).to_bytes(4), table.tobytes())


def build_index(track: TrackFormat, samples: SampleTable, data_offset: int = 0) -> bytes:
    """Each sample is a chunk of its own, at `data_offset` plus its offset."""
    tables = (
        build_box(b"stsd", _VERSION_AND_FLAGS, (1).to_bytes(4), track.description),
        _build_table(
            b"stts", np.column_stack([np.ones(len(samples.durations)), samples.durations])
        ),
        _build_table(b"stss", np.add(samples.keyframe_indexes, 1)),
        _build_table(b"stsc", [(1, 1, 1)]),
        _build_table(b"stsz", samples.sizes, prefix=bytes(4)),
        _build_table(b"co64", np.add(samples.offsets, data_offset), ">u8"),
    )
    media = build_box(
        b"mdia",
        build_box(b"mdhd", _MEDIA_HEADER.pack(track.time_scale)),
        build_box(b"hdlr", bytes(8), b"vide", bytes(13)),
        build_box(b"minf", build_box(b"stbl", *tables)),
    )
    header = build_box(b"tkhd", _TRACK_HEADER.pack(_TRACK_IS_ENABLED, 1, track.matrix))
    # FFmpeg multiplies the track's matrix by the movie's.
    movie_header = _MEDIA_HEADER.pack(track.time_scale) + bytes(12) + IDENTITY_MATRIX + bytes(28)
    return build_box(b"moov", build_box(b"mvhd", movie_header), build_box(b"trak", header, media))


def build_file(track: TrackFormat, samples: SampleTable, data: Splice) -> Splice:
    """The offsets of `samples` are in `data`."""
    file_type = build_box(b"ftyp", b"isom", bytes(4))
    data_header = _LONG_BOX_HEADER.pack(1, b"mdat", _LONG_BOX_HEADER.size + data.size)
    data_offset = len(file_type + build_index(track, samples) + data_header)
    header = file_type + build_index(track, samples, data_offset) + data_header
    return Splice().add_bytes(header).add_range(data.read_at, 0, data.size)
