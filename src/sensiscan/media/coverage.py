"""Computes how much of a file was decoded. Any sign of lost video rules out `complete`."""

from collections.abc import Iterator
from dataclasses import replace

from sensiscan.formats.integrity import IntegrityReport
from sensiscan.media.demuxer import Demuxer
from sensiscan.media.demuxer_input import DemuxerInput
from sensiscan.media.rejection import check_header_only
from sensiscan.media.timestamps import MAX_TOTAL_GAP_SECONDS
from sensiscan.media.track import VideoTrack
from sensiscan.reasons import Reason, ReasonCode, join_reasons
from sensiscan.types import Coverage, DecodingHints, Status, VideoMetadata

_MAX_MISSING_SECONDS, _MAX_UNREPORTED_REBUILT_SECONDS = 1.0, 0.25
_MAX_UNREAD_BYTES, _UNREAD_SAMPLE_BYTES = 1 << 20, 4096


def compute_coverage(
    demuxer: Demuxer, integrity: IntegrityReport, tracks: list[VideoTrack]
) -> Coverage:
    """`tracks` has one entry for each of `demuxer.video_streams`."""
    non_empty = [track for track in tracks if track.packet_count]
    decoded = [track for track in non_empty if track.decoder.frame_size and track.clock.end_time]
    duration = round(max((track.clock.end_time for track in non_empty), default=0.0), 3)
    metadata = None
    if decoded and (size := decoded[0].decoder.frame_size):
        original = demuxer.input.original_format
        names = original or demuxer.format, original or decoded[0].codec_name
        tags, hints = demuxer.get_recording_tags(), _create_hints(demuxer, integrity, tracks)
        metadata = VideoMetadata(*names, *size, len(non_empty), tags, hints)
    if triaged := [track.triage_seconds for track in non_empty if track.is_triaged]:
        return Coverage(
            Status.TRIAGED,
            demuxer.input.repair,
            duration,
            round(min(*triaged, duration), 3),
            metadata,
        )
    problems = list(_find_problems(demuxer, integrity, tracks))
    problems = problems or list(_find_unaccounted_frames(demuxer, integrity, tracks))
    if not decoded:
        if not non_empty and (header_only := check_header_only(demuxer.input)):
            return header_only
        no_frames = ReasonCode.NO_FRAMES.describe("no frame could be decoded")
        return Coverage(Status.UNREADABLE, join_reasons(no_frames, *problems))
    if len(decoded) < len(non_empty) + demuxer.unsupported_stream_count:
        message = "one of the video tracks could not be decoded"
        problems.append(ReasonCode.TRACK_NOT_ANALYSED.describe(message))
    problems = [*_find_repairs(demuxer.input), *problems]
    reason = join_reasons(*problems, *_find_caveats(demuxer, tracks))
    if not problems:
        return Coverage(Status.COMPLETE, reason, duration, duration, metadata)
    lost_seconds = max(track.decoder.losses.total_seconds for track in decoded)
    analysed_seconds = round(max(0.0, duration - lost_seconds), 3)
    is_declared = demuxer.declares_duration and not integrity.is_unfinalized
    if is_declared and demuxer.duration <= MAX_TOTAL_GAP_SECONDS:
        duration = max(duration, demuxer.duration)
    return Coverage(Status.PARTIAL, reason, duration, analysed_seconds, metadata)


def _create_hints(
    demuxer: Demuxer, integrity: IntegrityReport, tracks: list[VideoTrack]
) -> DecodingHints | None:
    has_parts = integrity.part_offsets or integrity.has_following_file
    if has_parts or any(_has_rebuilt_times(demuxer, track) for track in tracks):
        return replace(demuxer.input.hints or DecodingHints(), is_irregular=True)
    return demuxer.input.hints


def _find_repairs(source: DemuxerInput) -> Iterator[Reason]:
    if source.hints and (spans := source.hints.spans):
        message = f"a cache span, joined in memory to the {len(spans):,} that continue it"
        yield ReasonCode.REPAIRED.describe(message)
    if source.repair:
        yield source.repair


def _find_caveats(demuxer: Demuxer, tracks: list[VideoTrack]) -> Iterator[Reason]:
    """Yield the reasons that are reported without making the file `partial`."""
    if demuxer.ignores_edit_list:
        message = "includes video that an edit list hides, so a player may show different times"
        yield ReasonCode.EDIT_LIST_IGNORED.describe(message)
    if any(_has_rebuilt_times(demuxer, track) for track in tracks):
        message = "timestamps restart or leave frames no time, so a player may show different times"
        yield ReasonCode.TIMESTAMPS_REBUILT.describe(message)
    if any(track.decoder.used_hardware for track in tracks):
        message = "decoded in hardware, which does not report corruption inside frames"
        yield ReasonCode.HARDWARE_DECODED.describe(message)


def _has_rebuilt_times(demuxer: Demuxer, track: VideoTrack) -> bool:
    is_unexpected = track.clock.has_discontinuity and demuxer.declares_duration
    return is_unexpected or track.clock.rebuilt_seconds > _MAX_UNREPORTED_REBUILT_SECONDS


def _find_unaccounted_frames(
    demuxer: Demuxer, integrity: IntegrityReport, tracks: list[VideoTrack]
) -> Iterator[Reason]:
    """Compare frame counts, which also reveals losses whose cause no other check knows."""
    pictures = (s for s in demuxer.container.streams.video if s not in demuxer.video_streams)
    stored_count = integrity.frame_count - sum(stream.frames for stream in pictures)
    if (read_count := sum(track.packet_count for track in tracks)) < stored_count:
        message = f"only {read_count:,} of the container's {stored_count:,} frames could be read"
        yield ReasonCode.FRAMES_UNACCOUNTED.describe(message)
    if times := [time for t in tracks if (time := t.decoder.unaccounted_time) is not None]:
        message = f"frames were not decoded or have no time of their own, near {min(times):.1f} s"
        yield ReasonCode.FRAMES_UNACCOUNTED.describe(message)


def _find_problems(
    demuxer: Demuxer, integrity: IntegrityReport, tracks: list[VideoTrack]
) -> Iterator[Reason]:
    is_truncated = integrity.is_truncated or any(track.is_truncated for track in tracks)
    if is_truncated or _is_shorter_than_declared(demuxer, integrity, tracks):
        end_time = max(track.clock.end_time for track in tracks)
        yield ReasonCode.TRUNCATED.describe(f"truncated after {end_time:.1f} s")
    if integrity.is_corrupt:
        message = f"the container is corrupt at byte {integrity.corrupt_offset:,}"
        yield ReasonCode.CORRUPT_CONTAINER.describe(message)
    elif demuxer.has_demux_errors and not integrity.is_truncated:
        yield ReasonCode.CORRUPT_CONTAINER.describe("part of the container could not be parsed")
    loss_times = [time for t in tracks if (time := t.decoder.losses.first_time) is not None]
    if any(track.is_encrypted for track in tracks):
        yield ReasonCode.ENCRYPTED.describe("the video is encrypted")
    elif loss_times:
        message = f"corrupt or missing frames, first at {min(loss_times):.1f} s"
        yield ReasonCode.CORRUPT_FRAMES.describe(message)
    if integrity.has_appended_video:
        message = "more video follows the container's index or declared end, and was not analysed"
        yield ReasonCode.APPENDED_VIDEO.describe(message)
    elif _has_unread_data(demuxer, integrity):
        message = f"the data after byte {demuxer.max_packet_offset:,} could not be read as video"
        yield ReasonCode.UNEXAMINED_DATA.describe(message)
    if len(integrity.video_stream_ids) > demuxer.video_stream_count:
        message = "a video track that starts mid-file was not analysed"
        yield ReasonCode.TRACK_NOT_ANALYSED.describe(message)


def _is_shorter_than_declared(
    demuxer: Demuxer, integrity: IntegrityReport, tracks: list[VideoTrack]
) -> bool:
    if demuxer.format == "mov":
        return any(
            track.packet_count < sum(entry.size > 0 for entry in track.stream.index_entries)
            for track in tracks
        )
    # If the framing is complete, a mismatch means that the declared duration is wrong.
    if integrity.has_valid_end or integrity.is_unfinalized or not demuxer.declares_duration:
        return False
    return demuxer.duration > demuxer.last_timestamp + _MAX_MISSING_SECONDS


def _has_unread_data(demuxer: Demuxer, integrity: IntegrityReport) -> bool:
    """Detect unindexed frames, as left by a recorder that lost power. Constant fill is ignored."""
    offset = demuxer.max_packet_offset
    end = integrity.media_end_offset if integrity.is_checked else demuxer.input.size
    if not offset or end - offset < max(_MAX_UNREAD_BYTES, offset / 2):
        return False
    sample = demuxer.input.read_at(offset + _MAX_UNREAD_BYTES // 2, _UNREAD_SAMPLE_BYTES)
    return len(set(sample)) > 1
