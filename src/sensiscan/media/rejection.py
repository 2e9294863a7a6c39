"""Gives a status and a reason to the files that are not decoded at all."""

import re

from sensiscan.formats.integrity import IntegrityReport
from sensiscan.formats.repair.references import is_initialisation_segment
from sensiscan.formats.signatures import (
    JPEG_END,
    JPEG_START,
    MATROSKA_CLUSTER_ID,
    MediaKind,
    detect_media_kind,
    is_audio_format,
    is_mp4_fragment,
    is_mp4_start,
    is_text,
)
from sensiscan.media.decoder import MAX_FRAME_PIXELS
from sensiscan.media.demuxer import Demuxer
from sensiscan.media.demuxer_input import DemuxerInput
from sensiscan.reasons import ReasonCode, join_reasons
from sensiscan.types import Coverage, Status

MAX_VIDEO_TRACKS = 64

_PLAYLIST_SIGNATURE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:#EXTM3U|ffconcat|v=0|\[playlist\]|<ASX)|.*<MPD", re.DOTALL
)
_STILL_PICTURE = Coverage(Status.NOT_VIDEO, ReasonCode.STILL_PICTURE.describe("a still picture"))
_GIF_LOOP_EXTENSION = b"NETSCAPE2.0"
_TRUNCATED_HEADER = ReasonCode.TRUNCATED.describe("truncated within its header or index")
_SECTOR_BYTES, _MAX_JPEG_SEARCH_BYTES = 512, 64 << 20
_MAX_UNKNOWN_DATA_FRACTION = 1 / 8


def classify_open_failure(source: DemuxerInput, name: str) -> Coverage:
    """Explain why FFmpeg could not open the file."""
    header = source.header
    if detect_media_kind(header, name) is not MediaKind.VIDEO:
        return Coverage(Status.NOT_VIDEO)
    if header_only := check_header_only(source):
        return header_only
    content_kind = detect_media_kind(header, "")
    if content_kind is MediaKind.PICTURE:
        return _STILL_PICTURE
    if not header:
        reason = ReasonCode.EMPTY_FILE.describe("the file is empty")
    elif is_text(header) and _PLAYLIST_SIGNATURE.match(header):
        reason = ReasonCode.PLAYLIST.describe("a playlist; its entries are not opened")
    elif is_text(header) and content_kind is MediaKind.OTHER:
        reason = ReasonCode.TEXT_FILE.describe("a text file with a video file extension")
    elif is_mp4_fragment(header) or header.startswith(MATROSKA_CLUSTER_ID):
        reason = ReasonCode.INDEX_MISSING.describe("a segment without its initialisation segment")
    elif is_mp4_start(header):
        reason = ReasonCode.INDEX_MISSING.describe("the MP4 index (moov box) is missing")
        if (integrity := source.check_integrity("mov")).has_index and integrity.is_truncated:
            reason = _TRUNCATED_HEADER
        elif integrity.has_index:
            reason = ReasonCode.INDEX_UNUSABLE.describe("the MP4 index (moov box) is corrupt")
    elif not any(header[:_SECTOR_BYTES]):
        reason = ReasonCode.ZEROED_HEADER.describe("the file starts with zeros instead of a header")
    else:
        message = "the format is unknown, or its header is corrupt or incomplete"
        reason = ReasonCode.UNKNOWN_FORMAT.describe(message)
    return Coverage(Status.UNREADABLE, reason)


def check_header_only(source: DemuxerInput) -> Coverage | None:
    if not is_initialisation_segment(source.create_reader()):
        return None
    message = "an initialisation segment: its frames are in other files"
    return Coverage(Status.UNREADABLE, ReasonCode.INITIALISATION_SEGMENT.describe(message))


def check_streams(demuxer: Demuxer, name: str) -> Coverage | None:
    """Return None if the open file has video streams that should be decoded."""
    if demuxer.format == "mov" and detect_media_kind(demuxer.input.header, "") is MediaKind.PICTURE:
        return _STILL_PICTURE
    if not demuxer.video_streams:
        return _classify_without_video(demuxer, name)
    if len(demuxer.video_streams) > MAX_VIDEO_TRACKS:
        message = f"{len(demuxer.video_streams)} video tracks; the limit is {MAX_VIDEO_TRACKS}"
        return Coverage(Status.SKIPPED, ReasonCode.LIMIT_EXCEEDED.describe(message))
    for width, height in demuxer.read_frame_sizes():
        if width * height > MAX_FRAME_PIXELS:
            message = f"frames of {width}x{height} exceed the limit of {MAX_FRAME_PIXELS:,} pixels"
            return Coverage(Status.SKIPPED, ReasonCode.LIMIT_EXCEEDED.describe(message))
    return None


def check_single_frame(demuxer: Demuxer, integrity: IntegrityReport) -> Coverage | None:
    """Classify one frame in a picture format. Return None if it may be a truncated video."""
    header = demuxer.input.header
    if demuxer.format == "gif":
        may_be_video = integrity.is_corrupt or _GIF_LOOP_EXTENSION in header
        is_picture = integrity.has_valid_end or not may_be_video
    else:
        is_complete_jpeg = "jpeg" in demuxer.format and (
            not integrity.is_truncated or _has_one_whole_jpeg(demuxer.input)
        )
        is_picture = is_complete_jpeg or detect_media_kind(header, "") is MediaKind.PICTURE
    return _STILL_PICTURE if is_picture else None


def _has_one_whole_jpeg(source: DemuxerInput) -> bool:
    """Whatever follows the picture, no second frame has started right after it."""
    data = source.read_at(0, _MAX_JPEG_SEARCH_BYTES)
    return JPEG_END in data and JPEG_END + JPEG_START not in data


def _classify_without_video(demuxer: Demuxer, name: str) -> Coverage:
    header = demuxer.input.header
    if demuxer.unsupported_stream_count:
        if demuxer.input.check_integrity(demuxer.format).is_truncated:
            return Coverage(Status.UNREADABLE, _TRUNCATED_HEADER)
        message = "there is no decoder for the video codec"
        return Coverage(Status.UNREADABLE, ReasonCode.UNSUPPORTED_CODEC.describe(message))
    if detect_media_kind(header, name) is not MediaKind.VIDEO:
        return Coverage(Status.NOT_VIDEO)
    integrity = demuxer.input.check_integrity(demuxer.format)
    is_intact = not (integrity.is_truncated or integrity.is_corrupt or integrity.video_stream_ids)
    # FFmpeg also finds audio in a video whose header is lost, so a signature is required.
    has_signature = detect_media_kind(header, "") is MediaKind.VIDEO or is_audio_format(header)
    if has_signature and is_intact and demuxer.container.streams.audio:
        # A video track with a corrupt description appears as a data track.
        packets = demuxer.read_packets()
        unknown_bytes = sum(p.size for p in packets if p.stream.type in ("data", "unknown"))
        if unknown_bytes < demuxer.input.size * _MAX_UNKNOWN_DATA_FRACTION:
            return Coverage(Status.NOT_VIDEO, ReasonCode.AUDIO_ONLY.describe("audio only"))
    reason = ReasonCode.NO_VIDEO_TRACK.describe("no video track found")
    truncation = ReasonCode.TRUNCATED.describe("truncated") if integrity.is_truncated else None
    return Coverage(Status.UNREADABLE, join_reasons(reason, truncation))
