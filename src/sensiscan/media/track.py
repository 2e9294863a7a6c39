"""Groups the packets of one video track into windows, and plans and decodes each window."""

from collections.abc import Iterator
from itertools import pairwise

from av import Packet
from av.video.stream import VideoStream

from sensiscan.formats.integrity import IntegrityReport
from sensiscan.formats.video_streams import RAW_FORMATS
from sensiscan.media.burst_sampling import MIN_SAMPLED_FRAME_PIXELS, BurstSampler
from sensiscan.media.decoder import TrackDecoder
from sensiscan.media.demuxer import LONG_VIDEO_SECONDS, Demuxer
from sensiscan.media.frame import DecodedFrame
from sensiscan.media.frame_selection import DecodeRequirements, FrameSelector, PacketWindow
from sensiscan.media.packet_inspector import PacketInfo, PacketInspector
from sensiscan.media.timestamps import TIME_TOLERANCE_SECONDS
from sensiscan.media.triage_sampling import TriageSampler
from sensiscan.media.truncation import is_frame_truncated
from sensiscan.types import SECTION_SECONDS

_MAX_WINDOW_SECONDS, _MAX_WINDOW_PACKETS, _MAX_WINDOW_BYTES = 12.0, 2000, 48 << 20
_SHORT_CLIP_SECONDS = 3.0
# In a corrupt or unchecked container, a longer gap between frames counts as lost video.
_MAX_LOSSLESS_GAP_SECONDS = 0.5


class VideoTrack:
    def __init__(
        self,
        demuxer: Demuxer,
        index: int,
        requirements: DecodeRequirements,
        integrity: IntegrityReport,
    ) -> None:
        self.stream = stream = demuxer.video_streams[index]
        self.decoder = TrackDecoder(stream, index, exact=requirements.exact)
        self.clock = demuxer.create_clock(stream)
        self.codec_name = stream.codec_context.codec.canonical_name
        self.packet_count = 0
        self.processed_seconds = 0.0
        self.is_truncated = self.is_encrypted = False
        self.is_triaged = requirements.triage and demuxer.is_long
        """Whether the triage pass has started to skip video."""
        self._earlier_triage_seconds = 0.0
        self.section_starts = [0.0]
        self._demuxer, self._requirements, self._integrity = demuxer, requirements, integrity
        self._selector = FrameSelector(requirements)
        self._inspect_stream(stream)
        self._may_be_corrupt = integrity.is_corrupt or not integrity.is_checked
        # A raw stream has no framing, so only the decoder can detect corruption.
        self._decode_all = self._may_be_corrupt or demuxer.format in RAW_FORMATS
        self._decode_all |= requirements.exact
        self._triage_sampler = TriageSampler(self.decoder, requirements)
        self._burst_sampler = self._create_burst_sampler()
        self._track_count = len(demuxer.video_streams)
        self._window: list[PacketInfo] = []
        self._window_bytes = 0
        self._keyframes: list[PacketInfo] = []
        """The first key frame, which has the parameter sets, and the latest."""

    def _create_burst_sampler(self) -> BurstSampler | None:
        gate, context = self._requirements.gate, self.stream.codec_context
        pixel_count = context.width * context.height
        is_worthwhile = pixel_count >= MIN_SAMPLED_FRAME_PIXELS and self._demuxer.is_long
        if gate and is_worthwhile and not (self._decode_all or self._requirements.triage):
            return BurstSampler(self.decoder, gate, pixel_count)
        return None

    def _flush_samplers(self) -> Iterator[DecodedFrame]:
        yield from self._triage_sampler.flush()
        if self._burst_sampler:
            yield from self._burst_sampler.flush()

    @property
    def triage_seconds(self) -> float:
        """How much video was decoded for analysis, if `is_triaged`."""
        return self._earlier_triage_seconds + self._triage_sampler.decoded_seconds

    def _inspect_stream(self, stream: VideoStream) -> None:
        self._inspector = PacketInspector(stream, self._demuxer.format)
        self._time_base = float(stream.time_base or 0)
        self._has_b_frames = stream.codec_context.has_b_frames
        lacks_pts = self._demuxer.format in ("avi", "asf")
        self.decoder.has_display_times = not (self._has_b_frames and lacks_pts)

    def _switch_stream(self, stream: VideoStream) -> Iterator[DecodedFrame]:
        """Continue the track with the next part of the file, which has its own decoder."""
        if self._window:
            window = self._take_window(self.clock.end_time, needs_last_frame=True)
            yield from self._decode_window(window)
        yield from self._flush_samplers()
        yield from self.decoder.drain()
        self.stream, self._keyframes = stream, []
        self.decoder.open_stream(stream)
        self._inspect_stream(stream)

    def add_packet(self, packet: "Packet[VideoStream]") -> Iterator[DecodedFrame]:
        if not packet.size:
            # Theora repeats a frame with an empty packet.
            if packet.pts is not None:
                self._assign_time(packet, is_keyframe=False)
            return
        if packet.stream is not self.stream:
            yield from self._switch_stream(packet.stream)
        self.packet_count += 1
        self.is_encrypted |= packet.has_sidedata("encryption_info")
        info = self._inspector.inspect_packet(packet)
        is_start_point = info.is_keyframe and info.is_displayed
        if self.packet_count == 1 and is_start_point:
            self._set_origin(info)
        previous_end = self.clock.end_time
        info.time = (
            self._assign_time(packet, info.is_keyframe) if info.is_displayed else previous_end
        )
        follows_loss = self._may_be_corrupt and info.time - previous_end > _MAX_LOSSLESS_GAP_SECONDS
        is_keyframe, window = info.is_keyframe, self._window
        if window and (is_keyframe or follows_loss or self._is_window_full(info, previous_end)):
            if is_keyframe and info.is_idr and not self._has_b_frames and len(window) > 1:
                # Without B-frames, the frame before an IDR frame is the only unreferenced one.
                window[-1].is_disposable |= self.decoder.is_large
            end_time = previous_end if follows_loss else info.time
            yield from self._decode_window(
                self._take_window(end_time, is_continued=not is_keyframe)
            )
        if follows_loss:
            if is_keyframe:
                yield from self.decoder.drain()
            self.decoder.losses.add_interval(previous_end, info.time)
            self.decoder.mark_gap(info.time)
        if is_keyframe:
            self._keyframes[1:] = [info]
        current_section = self.section_starts[-1] // SECTION_SECONDS
        if is_start_point and info.time // SECTION_SECONDS > current_section:
            yield from self._start_section(info)
        self._window.append(info)
        self._window_bytes += packet.size

    def flush(self) -> Iterator[DecodedFrame]:
        if self._window:
            # Without a valid container end, only the last frame can reveal truncation.
            has_valid_end = self._integrity.has_valid_end
            if not (has_valid_end or self.is_triaged):
                last = self._window[-1]
                self.is_truncated = is_frame_truncated(self.stream, self._keyframes, last)
            is_cheap = not self.decoder.is_large or self.clock.end_time < _SHORT_CLIP_SECONDS
            needs_last_frame = is_cheap or not has_valid_end
            window = self._take_window(self.clock.end_time, needs_last_frame=needs_last_frame)
            yield from self._decode_window(window)
        yield from self._flush_samplers()
        yield from self.decoder.drain()
        self.decoder.check_frame_counts()

    def _set_origin(self, keyframe: PacketInfo) -> None:
        """Start the time at the first frame that can be decoded, which may precede `keyframe`."""
        leading_pts = self._demuxer.find_first_leading_pts(self.stream)
        keyframe.has_leading_frames = leading_pts is not None
        pts = keyframe.packet.pts if leading_pts is None else leading_pts
        if self._track_count == 1 and pts is not None and (pts or keyframe.has_leading_frames):
            self.clock.set_origin(pts * self._time_base)

    def _start_section(self, keyframe: PacketInfo) -> Iterator[DecodedFrame]:
        """Reset frame selection, so that it does not depend on earlier sections."""
        self.section_starts.append(keyframe.time)
        yield from self._flush_samplers()
        self._selector = FrameSelector(self._requirements)
        self._earlier_triage_seconds = self.triage_seconds
        self._triage_sampler = TriageSampler(self.decoder, self._requirements)
        self.decoder.check_frame_counts()
        if self.is_triaged:
            yield from self.decoder.drain()
            self.decoder.mark_gap(0.0)

    def _assign_time(self, packet: "Packet[VideoStream]", is_keyframe: bool) -> float:
        pts, dts, duration = (
            None if ticks is None else ticks * self._time_base
            for ticks in (packet.pts, packet.dts, packet.duration)
        )
        rebuilt_seconds, timestamp = self.clock.rebuilt_seconds, dts if pts is None else pts
        time = self.clock.assign_time(timestamp, dts, duration, is_keyframe=is_keyframe)
        if self.clock.rebuilt_seconds > rebuilt_seconds:
            self.decoder.has_display_times = False
        return time

    def _is_window_full(self, info: PacketInfo, previous_end: float) -> bool:
        max_bytes = _MAX_WINDOW_BYTES // self._track_count
        if len(self._window) >= _MAX_WINDOW_PACKETS or self._window_bytes >= max_bytes:
            return True
        is_reordered = info.time < previous_end - TIME_TOLERANCE_SECONDS
        return info.time - self._window[0].time > _MAX_WINDOW_SECONDS and not is_reordered

    def _take_window(
        self, end_time: float, *, is_continued: bool = False, needs_last_frame: bool = False
    ) -> PacketWindow:
        packets, self._window, self._window_bytes = self._window, [], 0
        return PacketWindow(packets, end_time, is_continued, needs_last_frame)

    def _decode_window(self, window: PacketWindow) -> Iterator[DecodedFrame]:
        decoder, packets = self.decoder, window.packets
        for info in packets:
            info.window_end_time = window.end_time
        if self._has_b_frames and _has_storage_order_times(packets):
            decoder.has_display_times = False
        is_long = window.end_time > LONG_VIDEO_SECONDS
        if self._requirements.triage and is_long and not self.is_triaged:
            # The declared duration was wrong or missing.
            self.is_triaged, self._earlier_triage_seconds = True, packets[0].time
        is_exact = self._requirements.exact
        skip_disposable = decoder.is_large and decoder.has_display_times and not is_exact
        if self.is_triaged:
            if self._requirements.motion:
                displayed = window.sort_by_display_time()
                self._selector.mark_motion_frames(displayed, window.end_time, skip_disposable)
            yield from self._triage_sampler.add_window(window)
        else:
            plan = self._selector.plan_full_pass(
                window,
                skip_disposable=skip_disposable,
                decode_all=self._decode_all or not decoder.has_display_times,
                is_cheap=not decoder.is_large,
            )
            if self._burst_sampler and decoder.has_display_times:
                yield from self._burst_sampler.add_window(window, plan)
            else:
                yield from self._flush_samplers()
                yield from decoder.execute_plan(plan)
        self.processed_seconds = window.end_time


def _has_storage_order_times(packets: list[PacketInfo]) -> bool:
    """Return whether B-frames have times in storage order, as they do in raw streams."""
    displayed = [info for info in packets if info.is_displayed]
    has_b_frames = any(info.is_disposable for info in displayed)
    return has_b_frames and all(a.time <= b.time for a, b in pairwise(displayed))
