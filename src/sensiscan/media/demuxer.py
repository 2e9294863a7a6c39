"""Reads the packets of a video file, and assigns them to its tracks."""

import heapq
import math
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition, Stream
from av.video.stream import VideoStream

from sensiscan.formats import mp4_tracks
from sensiscan.formats.integrity import IntegrityReport
from sensiscan.formats.splice import Splice
from sensiscan.media import frame_rate
from sensiscan.media.demuxer_input import DemuxerInput
from sensiscan.media.frame_selection import MIN_TRIAGE_DURATION_SECONDS
from sensiscan.media.leading_frames import find_first_decodable_pts, is_leading
from sensiscan.media.packet_inspector import PacketInspector
from sensiscan.media.timestamps import StreamClock

LONG_VIDEO_SECONDS = MIN_TRIAGE_DURATION_SECONDS + 0.5
"""The margin covers a declared duration that is slightly too long."""

_FORMATS_WITH_TIMESTAMP_RESETS = {"dhav", "m4v", "mpeg", "mpegts", "mpegvideo"}
# For other formats, FFmpeg may estimate the duration from the bit rate or the last timestamp.
_FORMATS_WITH_DURATION = {"avi", "flv", "matroska", "mov", "mxf", "rm"}
_MAX_CONSECUTIVE_ERRORS, _MAX_PARTS = 100, 256
_MAX_LOOKAHEAD_PACKETS, _MAX_LOOKAHEAD_BYTES = 512, 32 << 20
_DEFAULT_AUDIO_FRAME_SECONDS = 1 / 50
_FLV_HEADER = b"FLV\x01\x05\0\0\0\x09\0\0\0\0"
_RECORDING_TAG = re.compile(
    r"creation|date|location|gps|xyz|make|model|manufacturer|software|encoder|firmware|"
    r"android\.version|timecode",
    re.IGNORECASE,
)
_MAX_TAGS, _MAX_TAG_LENGTH = 32, 256


Packets = Iterator["av.Packet[Any]"]


class Demuxer:
    """An open container. The constructor raises `av.FFmpegError` if the input is not one.

    A file whose codec changes is opened once for each part, and the parts' streams share a track.
    """

    def __init__(self, demuxer_input: DemuxerInput) -> None:
        self.input = demuxer_input
        container = demuxer_input.open_container()
        self.format = container.format.name.partition(",")[0]
        is_mov = self.format == "mov"
        variants = is_mov and mp4_tracks.split_by_codec(self.input.create_reader())
        self.has_codec_variants = bool(variants)
        self.ignores_edit_list = is_mov and not variants
        self.ignores_edit_list &= any(map(_has_hidden_video, _list_videos(container)))
        self._containers, self._lookahead = [container], deque["av.Packet[Any]"]()
        self._leading_pts: dict[Stream, int | None] | None = None
        if variants:
            self._open_codec_variants(*variants)
        elif self.ignores_edit_list:
            container.close()
            self._use_container(self.input.open_as_format("mov", ignore_editlist="1"), self.input)
        else:
            self._use_container(container, self.input)
        self.timestamps_may_reset = self.format in _FORMATS_WITH_TIMESTAMP_RESETS
        self.duration = max(0, self.container.duration or 0) / av.time_base
        """In seconds, as the file declares it or FFmpeg estimates it; 0 if unknown."""
        self.declares_duration = self.format in _FORMATS_WITH_DURATION
        self.is_long = self.duration > LONG_VIDEO_SECONDS
        self.has_demux_errors = False
        self.max_packet_offset = 0
        """The end offset of the furthest packet read."""
        self._end_pts_by_stream: dict[int, int] = {}
        start_times = (
            float(stream.start_time * stream.time_base)
            for stream in self.video_streams
            if stream.start_time is not None and stream.time_base
        )
        self._origin = min(start_times, default=0.0)

    def close(self) -> None:
        for container in self._containers:
            container.close()

    def _use_container(self, container: InputContainer, source: DemuxerInput) -> None:
        self.container, videos = container, _list_videos(container)
        self._containers.append(container)
        self.video_streams = [stream for stream in videos if stream.codec_context is not None]
        self.unsupported_stream_count = len(videos) - len(self.video_streams)
        """The number of video streams that have no decoder or no track."""
        self.audio_stream = _find_audio_stream(container)
        self._track_indices: dict[Stream, int] = {s: i for i, s in enumerate(self.video_streams)}
        self._packets = self._demux_container(container, source)

    def _open_codec_variants(self, track_id: int, variants: list[Splice]) -> None:
        """Read each codec's samples of an MP4 track from its own container, in storage order."""
        first, *others = map(self.input.create_view, variants)
        self._use_container(first.open_as_format("mov", ignore_editlist="1"), first)
        index = next((i for s, i in self._track_indices.items() if s.id == track_id), None)
        streams = []
        for source in others:
            self._containers.append(container := source.open_as_format("mov", ignore_editlist="1"))
            for stream in (s for s in container.streams.video if s.id == track_id):
                if index is None or stream.codec_context is None:
                    self.unsupported_stream_count += 1
                    continue
                self._track_indices[stream] = index
                streams.append(self._demux_container(container, source, stream))
        self._packets = heapq.merge(self._packets, *streams, key=lambda packet: packet.pos or 0)

    def split_into_parts(self, integrity: IntegrityReport) -> None:
        """Follow `integrity.part_offsets`, and stop before a following file. Call this first."""
        end = integrity.has_following_file and integrity.end_offset
        offsets = [0, *integrity.part_offsets[:_MAX_PARTS], end or self.input.size]
        if offsets == [0, self.input.size] or self.has_codec_variants or self.ignores_edit_list:
            return
        first, *later = (
            self.input.create_view(
                Splice()
                .add_bytes(_FLV_HEADER if start and "flv" in self.format else b"")
                .add_range(self.input.read_at, start, stop)
            )
            for start, stop in pairwise(offsets)
        )
        if (container := self._open_part(first)) and _list_videos(container):
            self._use_container(container, first)
            self.duration = max(0, container.duration or 0) / av.time_base
            self.declares_duration &= not later
            self._packets = chain(self._packets, chain.from_iterable(map(self._demux_part, later)))

    def _open_part(self, source: DemuxerInput) -> InputContainer | None:
        try:
            self._containers.append(source.open_as_format(self.format))
        except av.FFmpegError:
            self.has_demux_errors = True
            return None
        return self._containers[-1]

    def _demux_part(self, source: DemuxerInput) -> Packets:
        if container := self._open_part(source):
            for index, stream in enumerate(_list_videos(container)):
                if index < len(self.video_streams) and stream.codec_context is not None:
                    self._track_indices[stream] = index
                else:
                    self.unsupported_stream_count += 1
            self.audio_stream = _find_audio_stream(container)
            yield from self._demux_container(container, source)

    @property
    def video_stream_count(self) -> int:
        """Over all parts so far."""
        return len(self._track_indices) + self.unsupported_stream_count

    def get_track_index(self, packet: "av.Packet[Any]") -> int | None:
        return self._track_indices.get(packet.stream)

    def find_first_leading_pts(self, stream: VideoStream) -> int | None:
        """Return the PTS of the first frame, if it is displayed before the first key frame."""
        return (self._leading_pts or {}).get(stream)

    def has_regular_index(self, stream: VideoStream) -> bool:
        """Return whether a seek finds a key frame, and its timestamp gives the frame's time."""
        if self.has_codec_variants:
            return False
        entries = list(stream.index_entries)
        min_step = frame_rate.estimate_pacing(stream).min_step / float(stream.time_base or 1)
        has_keyframe_flags = PacketInspector(stream, self.format).verifies_keyframes
        return all(
            second.timestamp - first.timestamp >= min_step
            and not second.is_discard
            and (has_keyframe_flags or not (first.is_keyframe and second.is_keyframe))
            for first, second in pairwise(entries)
        )

    def seek(self, ticks: int, stream: VideoStream) -> None:
        self.container.seek(ticks, stream=stream)
        self._lookahead.clear()
        self._packets = self._demux_container(self.container, self.input)

    def check_integrity(self, *, triage: bool) -> IntegrityReport:
        """Check the container, except in the triage pass of a long video: a full pass follows."""
        if triage and self.is_long:
            return IntegrityReport()
        return self.input.check_integrity(self.format)

    def read_frame_sizes(self) -> list[tuple[int, int]]:
        if all(stream.width for stream in self.video_streams):
            return [(stream.width, stream.height) for stream in self.video_streams]
        # A decoder that rejects a size also resets it to 0, so reopen with all decoders disabled.
        position = self.input.tell()
        try:
            with self.input.open_as_format(self.format, codec_whitelist="none") as container:
                return [(s.width, s.height) for s in container.streams.video if s.codec_context]
        except av.FFmpegError:
            return []
        finally:
            self.input.seek(position)

    def create_clock(self, stream: VideoStream | AudioStream) -> StreamClock:
        origin, may_reset = self._origin, self.timestamps_may_reset
        if isinstance(stream, AudioStream):
            return StreamClock(origin, _DEFAULT_AUDIO_FRAME_SECONDS, may_reset, math.inf)
        frame_seconds = frame_rate.estimate_frame_seconds(stream)
        return StreamClock(origin, frame_seconds, may_reset, 1, frame_rate.estimate_pacing(stream))

    def read_packets(self) -> Packets:
        """Yield every readable packet, and resume after errors."""
        if self._leading_pts is None:
            self._leading_pts = self._inspect_leading_frames()
        while self._lookahead:
            yield self._lookahead.popleft()
        # Unlike `yield from`, a loop leaves the source open when this generator is discarded.
        for packet in self._packets:  # noqa: UP028
            yield packet

    def _inspect_leading_frames(self) -> dict[Stream, int | None]:
        groups: dict[Stream, list[av.Packet[Any]]] = {stream: [] for stream in self.video_streams}
        open_streams, byte_count = set(groups), 0
        for packet in self._packets:
            self._lookahead.append(packet)
            byte_count += packet.size
            if packet.size and packet.stream in open_streams:
                group = groups[packet.stream]
                if is_leading(group[0], packet) if group else packet.is_keyframe:
                    group.append(packet)
                else:
                    open_streams.remove(packet.stream)
            is_full = len(self._lookahead) >= _MAX_LOOKAHEAD_PACKETS
            if not open_streams or is_full or byte_count > _MAX_LOOKAHEAD_BYTES:
                break
        return {s: find_first_decodable_pts(group) for s, group in groups.items() if group[1:]}

    def _demux_container(
        self, container: InputContainer, source: DemuxerInput, *streams: Stream
    ) -> Packets:
        error_count = 0
        while error_count < _MAX_CONSECUTIVE_ERRORS:
            try:
                for packet in container.demux(*streams):
                    if packet.size:
                        error_count = 0
                    if packet.pos is not None:
                        end_offset = packet.pos + packet.size
                        self.max_packet_offset = max(self.max_packet_offset, end_offset)
                    if packet.pts is not None:
                        end_pts = packet.pts + (packet.duration or 0)
                        self._end_pts_by_stream[packet.stream_index] = end_pts
                    yield _clear_discard_flag(packet) if packet.is_discard else packet
                break
            except av.FFmpegError:
                self.has_demux_errors = True
                error_count += 1
            except IndexError:  # Raised by PyAV after the last packet, if a stream started late.
                break
        source.raise_read_error()

    @property
    def last_timestamp(self) -> float:
        """The latest end timestamp read in any stream, in seconds and uncorrected."""
        end_pts = self._end_pts_by_stream
        ends = (end_pts.get(s.index, 0) * (s.time_base or 0) for s in self.container.streams)
        return float(max(ends, default=0))

    def get_recording_tags(self) -> dict[str, str]:
        """Return the tags that state when, where and on which device the video was recorded."""
        tags = {**self.video_streams[0].metadata, **self.container.metadata}
        keys = [key for key in tags if _RECORDING_TAG.search(key)][:_MAX_TAGS]
        return {key[:_MAX_TAG_LENGTH]: tags[key][:_MAX_TAG_LENGTH] for key in keys}


def _list_videos(container: InputContainer) -> list[VideoStream]:
    return [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]


def _find_audio_stream(container: InputContainer) -> AudioStream | None:
    return next((s for s in container.streams.audio if s.codec_context is not None), None)


def _has_hidden_video(stream: VideoStream) -> bool:
    """Return whether an edit list hides a frame from players. It may also repeat others."""
    return len({e.pos for e in stream.index_entries if not e.is_discard}) < stream.frames


def _clear_discard_flag(packet: "av.Packet[Any]") -> "av.Packet[Any]":
    """FFmpeg marks the MP4 fragments that overlap in time, and its decoders drop their frames."""
    if packet.stream.type != "video":
        return packet
    copy: av.Packet[Any] = av.Packet(bytes(packet))
    for name in ("stream", "time_base", "pts", "dts", "duration", "is_keyframe", "is_corrupt"):
        setattr(copy, name, getattr(packet, name))
    for side_data in packet.iter_sidedata():
        copy.set_sidedata(side_data)
    return copy
