"""A reference is an intact file's header, with the codec parameters that a broken one lacks."""

import struct
from typing import NamedTuple

import numpy as np

from sensiscan.formats import mp4_tracks
from sensiscan.formats.integrity import BlockReader, IntegrityReport
from sensiscan.formats.iso_boxes import MIN_BOX_BYTES, Box, find_box, iterate_children, read_box
from sensiscan.formats.repair import nal_frames
from sensiscan.formats.repair.mp4_writer import (
    IDENTITY_MATRIX,
    SampleTable,
    TrackFormat,
    build_index,
)
from sensiscan.formats.signatures import MATROSKA_CLUSTER_ID, MATROSKA_FILE_ID
from sensiscan.formats.video_containers import CONTAINER_PARSERS

MAX_REFERENCE_BYTES = 1 << 16
DEFAULT_TIME_SCALE, DEFAULT_FRAME_TICKS = 30_000, 1000

NAL_SYNTAXES = dict.fromkeys((b"avc1", b"avc3"), nal_frames.H264)
NAL_SYNTAXES |= dict.fromkeys((b"hvc1", b"hev1"), nal_frames.HEVC)
_VIDEO_CODEC_ID = b"V_"  # The prefix of those in Matroska.
_MATRIX_FROM_END = slice(-44, -8)  # Of a tkhd box.
_STTS_HEADER_BYTES, _STTS_ENTRY = 8, struct.Struct(">II")  # Sample count, duration.
_TIME_SCALE_OFFSET, _LONG_TIME_SCALE_OFFSET = 12, 20  # In mdhd, versions 0 and 1.
_MIN_FPS, _MAX_FPS = 1, 1000
_STSD_HEADER_BYTES = 12  # From the box type to the first entry.


class VideoParameters(NamedTuple):
    track: TrackFormat
    frame_ticks: int

    @property
    def syntax(self) -> nal_frames.NalSyntax:
        return NAL_SYNTAXES[self.track.description[4:MIN_BOX_BYTES]]


def extract_reference(reader: BlockReader) -> bytes | None:
    """Return a fragmented file's initialisation segment, or else an index without its samples."""
    header = reader.read_at(0, MAX_REFERENCE_BYTES)
    if header.startswith(MATROSKA_FILE_ID):
        return header.partition(MATROSKA_CLUSTER_ID)[0]
    moov = find_box(reader, mp4_tracks.get_file_box(reader), b"moov")
    if moov and moov.end <= MAX_REFERENCE_BYTES and find_box(reader, moov, b"mvex"):
        return header[: moov.end]
    if parameters := read_parameters(reader):
        return build_index(parameters.track, SampleTable([0], [0], [parameters.frame_ticks], [0]))
    return None


def is_initialisation_segment(reader: BlockReader) -> bool:
    """Return whether the file is a whole header that announces frames, and has none."""
    if reader.size > MAX_REFERENCE_BYTES:
        return False
    if (data := reader.read_at(0, reader.size)).startswith(MATROSKA_FILE_ID):
        ends = set()

        def visit_element(offset: int, header: bytes, length: int) -> bool:
            ends.add(offset + length)
            return True

        CONTAINER_PARSERS["matroska"](reader, IntegrityReport(visit_element=visit_element))
        return reader.size in ends and _VIDEO_CODEC_ID in data and MATROSKA_CLUSTER_ID not in data
    boxes = {box.type: box for box in iterate_children(reader, mp4_tracks.get_file_box(reader))}
    moov = None if b"moof" in boxes else boxes.get(b"moov")
    return bool(moov and find_box(reader, moov, b"mvex"))


def create_memory_reader(data: bytes) -> BlockReader:
    return BlockReader(lambda offset, count: data[offset : offset + count], len(data), lambda: None)


def read_parameters(reader: BlockReader) -> VideoParameters | None:
    """Return those of the first H.264 or HEVC track of an MP4."""
    moov = find_box(reader, mp4_tracks.get_file_box(reader), b"moov")
    for track in iterate_children(reader, moov) if moov else ():
        media, header = find_box(reader, track, b"mdia"), find_box(reader, track, b"tkhd")
        stsd = media and mp4_tracks.find_table(reader, media, b"stsd")
        entries = mp4_tracks.list_sample_descriptions(reader, stsd) if stsd else []
        if media and header and entries and (description := _read_description(reader, entries[0])):
            time_scale, ticks = _read_frame_rate(reader, media)
            matrix = mp4_tracks.read_body(reader, header)[_MATRIX_FROM_END]
            return VideoParameters(TrackFormat(description, time_scale, matrix), ticks)
    return None


def read_remaining_parameters(reader: BlockReader) -> VideoParameters | None:
    """Return the sample description of a moov box that is truncated or partly overwritten."""
    boxes = list(iterate_children(reader, mp4_tracks.get_file_box(reader)))
    boxes.append(read_box(reader, boxes[-1].end if boxes else 0, reader.size))
    for moov in (box for box in boxes if box.type == b"moov"):
        index = reader.read_at(moov.start, MAX_REFERENCE_BYTES).find(b"stsd")
        entry = read_box(reader, moov.start + index + _STSD_HEADER_BYTES, reader.size)
        if index >= 0 and (description := _read_description(reader, entry)):
            track = TrackFormat(description, DEFAULT_TIME_SCALE, IDENTITY_MATRIX)
            return VideoParameters(track, DEFAULT_FRAME_TICKS)
    return None


def _read_description(reader: BlockReader, entry: Box) -> bytes | None:
    size = entry.end - entry.start
    is_usable = entry.type in NAL_SYNTAXES and entry.body < entry.end <= reader.size
    return reader.read_at(entry.start, size) if is_usable and size < MAX_REFERENCE_BYTES else None


def _read_frame_rate(reader: BlockReader, media: Box) -> tuple[int, int]:
    """Return the time scale and the mean duration of a frame."""
    header, stts = find_box(reader, media, b"mdhd"), mp4_tracks.find_table(reader, media, b"stts")
    if header and stts:
        is_long = reader.read_at(header.body, 1) == b"\1"
        offset = _LONG_TIME_SCALE_OFFSET if is_long else _TIME_SCALE_OFFSET
        time_scale = mp4_tracks.read_word(reader, header.body + offset)
        table = mp4_tracks.read_body(reader, stts)[_STTS_HEADER_BYTES:]
        entries = np.frombuffer(table, ">u4", len(table) // _STTS_ENTRY.size * 2).astype(float)
        counts, durations = entries.reshape(-1, 2).T
        ticks = round(counts @ durations / max(1, counts.sum()))
        if ticks and _MIN_FPS <= time_scale / ticks <= _MAX_FPS:
            return time_scale, ticks
    return DEFAULT_TIME_SCALE, DEFAULT_FRAME_TICKS
