"""Decodes the frames at given times, with the same frame times as a scan."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from typing import BinaryIO, NamedTuple

from av import FFmpegError

from sensiscan.formats.integrity import IntegrityReport
from sensiscan.formats.signatures import MediaKind, detect_media_kind
from sensiscan.formats.splice import Splice
from sensiscan.formats.video_streams import RAW_FORMATS
from sensiscan.media.demuxer import Demuxer
from sensiscan.media.demuxer_input import DemuxerInput
from sensiscan.media.frame import DecodedFrame
from sensiscan.media.frame_selection import DecodePlan, DecodeRequirements, PacketWindow
from sensiscan.media.packet_inspector import PacketInfo, PacketInspector
from sensiscan.media.repair import open_demuxer
from sensiscan.media.timestamps import MAX_FRAME_GAP_SECONDS, TIME_TOLERANCE_SECONDS
from sensiscan.media.track import VideoTrack

# In other formats timestamps may reset, so every packet before the target must be read.
_INDEXED_FORMATS = ("avi", "matroska", "mov")
_MIN_SEEK_SECONDS, _SEEK_MARGIN_SECONDS, _THUMBNAIL_MARGIN_SECONDS = 15.0, 1.0, 0.1
_MAX_DEFERRED_BYTES = 64 << 20
_MAX_PLAYBACK_THREADS = 8
_MAX_UNHINTED_CHECK_BYTES = 256 << 20
_MAX_PICTURE_ITEMS = 8


Frames = Generator[DecodedFrame, None, None]


class SeekTarget(NamedTuple):
    """A time interval, in seconds, of which any one frame is acceptable."""

    start: float
    end: float
    required: bool = True

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2


def decode_frames_from(
    file: BinaryIO, start: float, track: int = 0, heartbeat: Callable[[], None] = lambda: None
) -> Frames:
    """Yield every frame from the one displayed at `start`, or the last frame if that is too late.

    Invalid content or a missing track yields fewer frames or none. An error in reading `file`
    raises. `heartbeat` is called for each packet.
    """
    with closing(_decode_for_playback(file, start, track, heartbeat)) as frames:
        previous = None
        for frame in frames:
            if frame.time <= start + TIME_TOLERANCE_SECONDS:
                previous = frame
                continue
            if previous:
                yield previous
                previous = None
            yield frame
        if previous:
            yield previous


def decode_intervals(
    file: BinaryIO,
    intervals: Sequence[SeekTarget],
    track: int,
    heartbeat: Callable[[], None],
) -> Frames:
    """Yield at least every frame within the sorted `intervals`, exactly decoded, in one pass."""
    ends = deque(interval.end for interval in intervals)
    pending = deque(SeekTarget(start, start) for start, _, _ in intervals)
    decoded = _decode_targets(file, track, pending, heartbeat, _SeekingTrack)
    with closing(decoded) as frames:
        for frame in frames:
            while ends and ends[0] < frame.time:
                ends.popleft()
                pending.popleft()
            yield frame


def decode_thumbnails(
    file: BinaryIO,
    targets: Iterable[SeekTarget],
    pixel_budget: float,
    track: int = 0,
    heartbeat: Callable[[], None] = lambda: None,
) -> Iterator[DecodedFrame]:
    """For each target, yield a key frame within it, which is cheap, or else its middle frame.

    Optional targets are dropped once they would cost more than `pixel_budget` decoded pixels.
    """
    create_track = partial(_ThumbnailTrack, pixel_budget=pixel_budget)
    pending = deque(sorted(targets))
    with closing(_decode_targets(file, track, pending, heartbeat, create_track)) as frames:
        previous = None
        for frame in frames:
            while pending:
                if frame.is_keyframe and pending[0].start <= frame.time <= pending[0].end:
                    yield frame
                elif frame.time > pending[0].middle + TIME_TOLERANCE_SECONDS:
                    yield previous or frame
                else:
                    break
                pending.popleft()
            if not pending:
                return
            previous = frame
        if previous:
            yield from [previous] * len(pending)


def _decode_for_playback(
    file: BinaryIO, start: float, index: int, heartbeat: Callable[[], None]
) -> Frames:
    """Decode with threads up to the first loss: they drop the frames around a corrupt one."""
    track: _PlaybackTrack | None = None

    def create_track(demuxer: Demuxer, index: int, targets: deque[SeekTarget]) -> VideoTrack:
        nonlocal track
        track = _PlaybackTrack(demuxer, index, targets)
        return track

    def has_loss() -> bool:
        return track is not None and track.decoder.losses.first_time is not None

    last_time, targets = -math.inf, deque([SeekTarget(start, start)])
    with closing(_decode_targets(file, index, targets, heartbeat, create_track)) as frames:
        for frame in frames:
            if has_loss():
                break
            last_time = frame.time
            yield frame
    if has_loss():
        start = max(start, last_time)
        targets = deque([SeekTarget(start, start)])
        with closing(_decode_targets(file, index, targets, heartbeat, _SeekingTrack)) as frames:
            yield from (frame for frame in frames if frame.time > last_time)


def _decode_targets(
    file: BinaryIO,
    index: int,
    targets: deque[SeekTarget],
    heartbeat: Callable[[], None],
    create_track: Callable[[Demuxer, int, deque[SeekTarget]], VideoTrack],
) -> Frames:
    """Decode until `targets` is empty. The caller removes each target when it is reached."""
    source = _select_embedded_video(DemuxerInput(file, heartbeat), heartbeat)
    is_irregular = bool(source.hints and source.hints.is_irregular)
    # Without a scan's hints, only a check of the whole file finds its parts.
    may_have_parts = is_irregular or (not source.hints and source.size <= _MAX_UNHINTED_CHECK_BYTES)
    for use_container_index in (not is_irregular, False) if targets else ():
        try:
            demuxer = open_demuxer(source)
        except FFmpegError:
            return
        with closing(demuxer):
            if may_have_parts and (is_irregular or demuxer.format not in _INDEXED_FORMATS):
                demuxer.split_into_parts(demuxer.check_integrity(triage=False))
            if not 0 <= index < len(demuxer.video_streams):
                return
            track = create_track(demuxer, index, targets)
            if use_container_index and not _seek_before(demuxer, track, targets[0].start):
                continue
            for packet in demuxer.read_packets():
                heartbeat()
                if demuxer.get_track_index(packet) == index:
                    yield from track.add_packet(packet)
                if not targets:
                    return
            yield from track.flush()
            return


def _select_embedded_video(source: DemuxerInput, heartbeat: Callable[[], None]) -> DemuxerInput:
    """A format-1 case stores the scores of a motion photo's video with the picture itself."""
    if detect_media_kind(source.header, "", source.read_at) is not MediaKind.PICTURE:
        return source
    from sensiscan.formats.carving import carve_range

    items = islice(
        carve_range(source.read_at, source.size, heartbeat=heartbeat), _MAX_PICTURE_ITEMS
    )
    if video := next((item for item in items if item.kind == "video"), None):
        return source.create_view(Splice().add_range(source.read_at, video.offset, source.size))
    return source


def _seek_before(demuxer: Demuxer, track: VideoTrack, time: float) -> bool:
    """Seek to a key frame before `time`, if worthwhile. Return False if the index is unreliable."""
    if demuxer.format not in _INDEXED_FORMATS or not _MIN_SEEK_SECONDS < time <= demuxer.duration:
        return True
    if not demuxer.has_regular_index(track.stream):
        return True
    stream, time_base = track.stream, float(track.stream.time_base or 0)
    # The clock removes gaps above MAX_FRAME_GAP_SECONDS, so a long seek is made in steps.
    step_count = math.ceil(time / (MAX_FRAME_GAP_SECONDS / 2))
    first_pts, last_pts, last_offset = None, -math.inf, -1
    with suppress(FFmpegError, ZeroDivisionError):
        for step in range(step_count + 1):
            if first_pts is not None:
                ticks = int((time - _SEEK_MARGIN_SECONDS) * step / step_count / time_base)
                demuxer.seek(first_pts + ticks, stream)
            packet = next(
                (p for p in demuxer.read_packets() if p.stream is stream and p.size), None
            )
            if packet is None or packet.pos is None:
                return False
            if (pts := packet.dts if packet.pts is None else packet.pts) is None:
                return False
            if (pts, packet.pos) == (last_pts, last_offset):
                return True
            first_pts = pts if first_pts is None else first_pts
            if pts <= last_pts or packet.pos <= last_offset or (pts - first_pts) * time_base > time:
                return False
            inspector = PacketInspector(stream, demuxer.format)
            if not inspector.inspect_packet(packet).is_keyframe:
                return False
            last_pts, last_offset = pts, packet.pos
            for _ in track.add_packet(packet):
                pass
        return True
    return False


class _SeekingTrack(VideoTrack):
    """Times every packet as a scan does, but decodes only from the key frame before the target."""

    def __init__(
        self, demuxer: Demuxer, index: int, targets: deque[SeekTarget], exact: bool = True
    ) -> None:
        integrity = IntegrityReport(has_valid_end=True)
        super().__init__(demuxer, index, DecodeRequirements(motion=True, exact=exact), integrity)
        self.decoder.is_large = False
        # With times in storage order, frames near a key frame may belong to the previous window.
        is_storage_order = demuxer.format in RAW_FORMATS or not self.decoder.has_display_times
        self._margin = _SEEK_MARGIN_SECONDS if is_storage_order else 0
        self._targets = targets
        self._deferred: list[PacketInfo] = []
        """The packets since the last key frame that have not been decoded."""

    @property
    def _target_time(self) -> float:
        return self._targets[0].end - self._margin if self._targets else math.inf

    def _decode_window(self, window: PacketWindow) -> Iterator[DecodedFrame]:
        packets, self._deferred = self._deferred + window.packets, []
        is_before_target = window.end_time <= self._target_time and not window.needs_last_frame
        if is_before_target and not window.is_continued:
            required = [info for info in packets if info.must_decode]
            yield from self.decoder.execute_plan(DecodePlan(required, [], skips_rest=True))
        elif is_before_target and sum(info.packet.size for info in packets) < _MAX_DEFERRED_BYTES:
            self._deferred = packets
        else:
            can_stop_early = not (window.is_continued or window.needs_last_frame)
            for frame in super()._decode_window(replace(window, packets=packets)):
                yield frame
                if can_stop_early and window.end_time <= self._target_time:
                    yield from self.decoder.drain()
                    return


class _PlaybackTrack(_SeekingTrack):
    """Minimizes latency: uses every core, and skips disposable frames before the target."""

    def __init__(self, demuxer: Demuxer, index: int, targets: deque[SeekTarget]) -> None:
        super().__init__(demuxer, index, targets)
        context = self.stream.codec_context
        context.thread_type = "AUTO"
        context.thread_count = min(os.cpu_count() or 1, _MAX_PLAYBACK_THREADS)

    def _decode_window(self, window: PacketWindow) -> Iterator[DecodedFrame]:
        times = [info.time for info in window.packets if info.is_displayed]
        # Only times that are out of storage order are certain to be display times.
        if not self._margin and any(a > b for a, b in pairwise(times)):
            start = max((time for time in times if time <= self._target_time), default=-math.inf)
            packets = [p for p in window.packets if not _is_skippable(p) or p.time >= start]
            window = replace(window, packets=packets)
        return super()._decode_window(window)


class _ThumbnailTrack(_SeekingTrack):
    """Uses a scan's approximate decoding, and skips disposable frames outside the targets."""

    def __init__(
        self, demuxer: Demuxer, index: int, targets: deque[SeekTarget], pixel_budget: float
    ) -> None:
        super().__init__(demuxer, index, targets, exact=False)
        self._pixel_budget = pixel_budget

    def _decode_window(self, window: PacketWindow) -> Iterator[DecodedFrame]:
        self._drop_expensive_targets(window)
        packets = window.packets
        if not self._margin:
            targets = [target for target in self._targets if target.start < window.end_time]
            packets = [
                info
                for info in packets
                if not _is_skippable(info)
                or any(t.start - _THUMBNAIL_MARGIN_SECONDS <= info.time <= t.end for t in targets)
            ]
        return super()._decode_window(replace(window, packets=packets or window.packets[:1]))

    def _drop_expensive_targets(self, window: PacketWindow) -> None:
        packets = self._deferred + window.packets
        start, end = packets[0].time, math.inf if window.needs_last_frame else window.end_time
        targets = [target for target in self._targets if start < target.start and target.end < end]
        decoded_until = max((t.middle for t in targets if t.required), default=start)
        reference_times = [info.time for info in packets if not info.is_disposable]
        for target in (target for target in targets if not target.required):
            frame_count = sum(decoded_until < time <= target.middle for time in reference_times)
            cost = frame_count * self.stream.width * self.stream.height
            if cost > self._pixel_budget:
                self._targets.remove(target)
            else:
                self._pixel_budget -= cost
                decoded_until = max(decoded_until, target.middle)


def _is_skippable(info: PacketInfo) -> bool:
    return info.is_disposable and not (info.is_keyframe or info.must_decode)
