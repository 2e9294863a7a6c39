"""Decodes one chunk of a video, so that several workers can analyse the video in parallel.

A chunk starts and ends at a section boundary, where a sequential pass also resets frame selection.
But a seek may be inaccurate, and a codec may keep state from earlier frames. So each chunk records
the state at both boundaries, and is valid only if its start equals the previous chunk's end.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile
from typing import Any, BinaryIO, NamedTuple

from av import FFmpegError, Packet, time_base

from sensiscan.formats.integrity import IntegrityReport
from sensiscan.media.decoder import LossTracker
from sensiscan.media.demuxer import Demuxer
from sensiscan.media.demuxer_input import DemuxerInput
from sensiscan.media.frame import DecodedFrame, FrameGeometry
from sensiscan.media.frame_selection import DecodePlan, DecodeRequirements
from sensiscan.media.packet_inspector import InspectorState, PacketInfo
from sensiscan.media.timestamps import MAX_TOTAL_GAP_SECONDS, ClockState
from sensiscan.media.track import VideoTrack
from sensiscan.media.video_reader import VideoReader
from sensiscan.types import SECTION_SECONDS, Chunk

_SEEKABLE_FORMATS = ("asf", "avi", "matroska", "mov", "mpeg", "mpegts", "mxf")
_PRIMING_PACKETS = 32
"""Enough to include every temporal layer."""
_SEEK_MARGIN_SECONDS = 1.0
_STREAM_SEEK_MARGIN_SECONDS = 4.0
"""Not every frame of a stream has a timestamp, and FFmpeg's estimates take time to converge."""
_MIN_PROBE_BUDGET_BYTES, _PROBE_BUDGET_FRACTION = 12 << 20, 1 / 32
_MAX_SEEK_UNDERSHOOT_SECONDS = 120.0
_BOUNDARY_FRAME_COUNT, _MAX_FINGERPRINT_SIDE_PIXELS = 3, 256


@dataclass(frozen=True, slots=True)
class ChunkingInfo:
    """What all chunks of one video share."""

    duration: float
    integrity: IntegrityReport


class TrackState(NamedTuple):
    """Everything that determines how the packets from a key frame on are timed and selected."""

    file_offset: int | None
    """Concatenated recordings repeat their timestamps, and may repeat their frames too."""
    packet_crc: int
    missing_packet_count: int | None
    """Packets that the MP4 index lists but that were not read; any makes the file `partial`."""
    clock: ClockState
    inspector: InspectorState
    has_display_times: bool


class FrameFingerprint(NamedTuple):
    time: float
    is_motion: bool
    is_sampled: bool
    follows_gap: bool
    geometry: FrameGeometry
    pixel_crc: int


class ChunkBoundary(NamedTuple):
    """The clock and decoder state at one end of a chunk. Adjacent chunks must have equal values."""

    track: TrackState
    frame_size: tuple[int, int] | None
    used_hardware: bool
    """This and `frame_size` are compared because the last chunk's coverage is used for all."""
    next_frames: tuple[FrameFingerprint, ...]


class _SlowSeekError(Exception):
    pass


def probe_for_chunking(
    file: BinaryIO, *, triage: bool, heartbeat: Callable[[], None]
) -> ChunkingInfo | None:
    """Return None if the video must be decoded sequentially."""

    def check_read_budget() -> None:
        heartbeat()
        # Without an index, every chunk would have to read all the data before it.
        if source.bytes_read > max(_MIN_PROBE_BUDGET_BYTES, source.size * _PROBE_BUDGET_FRACTION):
            raise _SlowSeekError

    source = DemuxerInput(file, check_read_budget)
    try:
        demuxer = Demuxer(source)
        with closing(demuxer):
            container = demuxer.container
            is_supported = demuxer.format in _SEEKABLE_FORMATS and len(demuxer.video_streams) == 1
            if not (is_supported and demuxer.is_long and demuxer.duration <= MAX_TOTAL_GAP_SECONDS):
                return None
            near_end = (demuxer.duration - _SEEK_MARGIN_SECONDS) * time_base
            container.seek(int((container.start_time or 0) + near_end))
            source.raise_read_error()
        integrity = demuxer.check_integrity(triage=triage)
    except (FFmpegError, _SlowSeekError):
        with suppress(_SlowSeekError):
            source.raise_read_error()
        return None
    has_parts = integrity.part_offsets or integrity.has_following_file or demuxer.has_codec_variants
    is_plain = not (integrity.is_corrupt or has_parts)
    return ChunkingInfo(demuxer.duration, integrity) if is_plain else None


class ChunkReader(VideoReader):
    """After iteration, each boundary is set unless it is the start or the end of the video.

    `coverage` is meaningful only for the chunk that reaches the end of the video.
    """

    def __init__(
        self,
        file: BinaryIO,
        name: str,
        requirements: DecodeRequirements,
        progress: Callable[[float], None],
        chunk: Chunk,
        integrity: IntegrityReport,
    ) -> None:
        super().__init__(file, name, requirements, progress)
        # No chunk reads every frame, so the count is compared when they are merged.
        self._chunk, self._integrity = chunk, replace(integrity, frame_count=0)
        self.unread_frame_count = 0 if chunk.first else integrity.frame_count
        self.start_boundary: ChunkBoundary | None = None
        self.end_boundary: ChunkBoundary | None = None
        self.is_usable = False
        """False if the start was not found, or if a chunk other than the last is damaged."""
        self.is_empty = False
        """Whether no section starts within the chunk."""
        self.triage_seconds = 0.0
        self._end_time = math.inf

    def includes_frame(self, frame: DecodedFrame) -> bool:
        return frame.time < self._end_time

    def _check_integrity(self, demuxer: Demuxer) -> IntegrityReport:
        return self._integrity

    def _create_track(self, demuxer: Demuxer, index: int, integrity: IntegrityReport) -> VideoTrack:
        return _ChunkTrack(demuxer, self._requirements, integrity, self._chunk)

    def _decode_packets(
        self, demuxer: Demuxer, tracks: list[VideoTrack], packets: Iterator[Packet[Any]]
    ) -> Iterator[DecodedFrame]:
        (track,) = tracks
        assert isinstance(track, _ChunkTrack)
        if self._chunk.first:
            try:
                packets = track.seek_to_chunk(packets)
            except _BoundaryNotFoundError as error:
                self.is_empty = not error.seek_failed
                self._input.raise_read_error()
                return
        start_frames: list[FrameFingerprint] = []
        end_frames: list[FrameFingerprint] = []
        for frame in super()._decode_packets(demuxer, tracks, packets):
            assert isinstance(frame, DecodedFrame)
            if self._chunk.stop and track.is_damaged:
                break
            if len(start_frames) < _BOUNDARY_FRAME_COUNT:
                start_frames.append(_compute_fingerprint(frame))
            if frame.time < track.end_time:
                yield frame
                continue
            if not end_frames:
                self._end_time = track.end_time
                yield frame
            end_frames.append(_compute_fingerprint(frame))
            if len(end_frames) == _BOUNDARY_FRAME_COUNT:
                break
        # A missing frame is detected only when the decoder is drained.
        for _ in track.decoder.drain():
            pass
        self._input.raise_read_error()
        self.is_usable = not (self._chunk.stop and track.is_damaged) and bool(start_frames)
        self.unread_frame_count -= track.own_packet_count
        self.triage_seconds = (
            track.triage_seconds_at_end if track.end_state else track.triage_seconds
        )
        decoder_state = track.decoder.frame_size, track.decoder.used_hardware
        if state := track.start_state:
            self.start_boundary = ChunkBoundary(state, *decoder_state, tuple(start_frames))
        if state := track.end_state:
            self.end_boundary = ChunkBoundary(state, *decoder_state, tuple(end_frames))


def _compute_fingerprint(frame: DecodedFrame) -> FrameFingerprint:
    pixels = frame.to_grey(*(min(side, _MAX_FINGERPRINT_SIDE_PIXELS) for side in frame.size))
    flags = frame.is_motion, frame.is_sampled, frame.follows_gap
    return FrameFingerprint(frame.time, *flags, frame.geometry, zlib.crc32(pixels.tobytes()))


class _BoundaryNotFoundError(Exception):
    def __init__(self, *, seek_failed: bool) -> None:
        self.seek_failed = seek_failed


class _ChunkTrack(VideoTrack):
    def __init__(
        self,
        demuxer: Demuxer,
        requirements: DecodeRequirements,
        integrity: IntegrityReport,
        chunk: Chunk,
    ) -> None:
        super().__init__(demuxer, 0, requirements, integrity)
        self._chunk = chunk
        self._has_packet_index = demuxer.format == "mov"
        self._file_offset: int | None = None
        """Of the latest packet whose offset is known."""
        self.own_packet_count = 0
        """The packets from the chunk's first key frame up to the next chunk's."""
        self.start_state: TrackState | None = None
        self.end_state: TrackState | None = None
        self.end_time, self.triage_seconds_at_end = math.inf, 0.0

    @property
    def is_damaged(self) -> bool:
        """Damage invalidates a chunk, because error concealment depends on all earlier frames."""
        loss_time = self.decoder.losses.first_time
        has_loss = loss_time is not None and loss_time < self.end_time
        has_loss |= self.decoder.unaccounted_time is not None
        return has_loss or self.is_encrypted or self._demuxer.has_demux_errors

    def add_packet(self, packet: Packet[Any]) -> Iterator[DecodedFrame]:
        self._file_offset = packet.pos or self._file_offset
        yield from super().add_packet(packet)
        self.own_packet_count += packet.size > 0 and not self.end_state

    def seek_to_chunk(self, packets: Iterator[Packet[Any]]) -> Iterator[Packet[Any]]:
        """Prime the decoder from `packets`, and return the packets from the chunk's start on."""
        self._prime_decoder(list(islice(filter(self._is_own_packet, packets), _PRIMING_PACKETS)))
        target = self._chunk.first * SECTION_SECONDS
        may_reset = self._demuxer.timestamps_may_reset
        margin = _STREAM_SEEK_MARGIN_SECONDS if may_reset else _SEEK_MARGIN_SECONDS
        try:
            ticks = (self.clock.to_timestamp(target) - margin) / self._time_base
            self._demuxer.seek(int(ticks), self.stream)
        except (FFmpegError, ZeroDivisionError) as error:
            raise _BoundaryNotFoundError(seek_failed=True) from error
        packets, self._file_offset = self._demuxer.read_packets(), None
        for packet in filter(self._is_own_packet, packets):
            self._file_offset = packet.pos or self._file_offset
            info = self._inspector.inspect_packet(packet)
            if (timestamp := packet.dts if packet.pts is None else packet.pts) is None:
                continue
            time = timestamp * self._time_base - self.clock.to_timestamp(0)
            if time < target - _MAX_SEEK_UNDERSHOOT_SECONDS:
                raise _BoundaryNotFoundError(seek_failed=True)
            section = time // SECTION_SECONDS
            if self._chunk.stop and section >= self._chunk.stop:
                break
            if info.is_keyframe and info.is_displayed and section >= self._chunk.first:
                self.clock.skip_to(time)
                if self._has_packet_index:
                    self.packet_count = self._count_indexed_before(packet)
                return chain([packet], packets)
        raise _BoundaryNotFoundError(seek_failed=False)

    def _count_indexed_before(self, packet: Packet[Any]) -> int:
        entries = takewhile(lambda entry: entry.pos != packet.pos, self.stream.index_entries)
        return sum(entry.size > 0 for entry in entries)

    def _is_own_packet(self, packet: Packet[Any]) -> bool:
        return packet.stream is self.stream and packet.size > 0

    def _prime_decoder(self, packets: list[Packet[Any]]) -> None:
        """Set the time origin, parameter sets and temporal layers from the video's start."""
        for packet in packets[:1]:
            list(self.add_packet(packet))
        keyframes = [info for info in self._take_window(0.0).packets if info.is_keyframe]
        list(self.decoder.execute_plan(DecodePlan(keyframes, [], skips_rest=True)))
        self.decoder.losses, self.own_packet_count = LossTracker(), 0
        for packet in packets[1:]:
            self._inspector.inspect_packet(packet)

    def _start_section(self, keyframe: PacketInfo) -> Iterator[DecodedFrame]:
        is_past_end = self._chunk.stop and keyframe.time // SECTION_SECONDS >= self._chunk.stop
        if self._chunk.first and not self.start_state:
            self.start_state = self._capture_state(keyframe.packet)
        elif is_past_end and not self.end_state:
            self.end_state = self._capture_state(keyframe.packet)
            self.end_time, self.triage_seconds_at_end = keyframe.time, self.triage_seconds
        return super()._start_section(keyframe)

    def _capture_state(self, packet: Packet[Any]) -> TrackState:
        missing_count = None
        if self._has_packet_index:
            missing_count = self._count_indexed_before(packet) - self.packet_count
        return TrackState(
            self._file_offset,
            zlib.crc32(memoryview(packet)),
            missing_count,
            self.clock.state,
            self._inspector.state,
            self.decoder.has_display_times,
        )
