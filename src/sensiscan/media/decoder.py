"""Decodes the planned packets of one track, and records the frames that are corrupt or missing."""

import math
from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush

from av import CodecContext, FFmpegError, VideoFrame
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from sensiscan.formats import vp9
from sensiscan.media.frame import DecodedFrame, FrameGeometry
from sensiscan.media.frame_selection import DecodePlan
from sensiscan.media.hardware_decoder import HardwareDecoder, can_use_device, open_hardware_decoder
from sensiscan.media.packet_inspector import PacketInfo
from sensiscan.media.timestamps import TIME_TOLERANCE_SECONDS

MAX_FRAME_PIXELS = 40_000_000
"""Larger frames are rejected. 8K has 33 to 35 million."""
MIN_LARGE_FRAME_PIXELS = 600_000
"""From this size on, downscaling hides the error of approximate decoding."""

_APPROXIMATE_DECODING_OPTIONS = {
    "h264": {"skip_loop_filter": "all"},
    "hevc": {"skip_loop_filter": "all"},
    "av1": {"export_side_data": "film_grain"},  # Instead of applying the grain.
    "mjpeg": {"idct": "xvid"},  # It rounds differently, and is faster.
}
# Without its loop filter VP9 drifts until the next key frame, and live recordings have few.
_MAX_UNFILTERED_SECONDS = 11.0
# How many later packets can be displayed before a frame: the length of a run of B-frames.
_MAX_REORDERED_FRAMES, _MAX_DEEP_REORDERED_FRAMES = 20, 40
# Second fields, hidden reference frames and small "repeat" packets yield no frame of their own.
_MIN_CONSECUTIVE_MISSING_FRAMES, _MAX_REPEAT_PACKET_BYTES = 3, 64
# A recording of a running stream starts with a few frames whose references are absent.
_LEAD_IN_SECONDS = 0.5
# Interlaced video may have a packet for each field, so half of its packets yield no frame.
_MAX_MISSING_FRACTION, _MAX_MISSING_FIELD_FRACTION, _MIN_MISSING_FRAMES = 0.2, 0.6, 8
_MAX_STALLED_FRAMES = 12


def create_probe_decoder(codec: str, extradata: bytes | None, **options: str) -> VideoCodecContext:
    """Return a decoder for a few frames, which leaves the track's own decoder untouched."""
    context = CodecContext.create(codec, "r")
    assert isinstance(context, VideoCodecContext)
    context.thread_count, context.extradata = 1, extradata
    context.options = {"max_pixels": str(MAX_FRAME_PIXELS), **options}
    return context


class LossTracker:
    """Sums the time intervals of a track that are corrupt or missing."""

    def __init__(self) -> None:
        self.first_time: float | None = None
        self.total_seconds = self._end_time = 0.0

    def add_interval(self, start: float, end: float) -> None:
        start = max(0.0, start)
        self.first_time = start if self.first_time is None else min(self.first_time, start)
        self.total_seconds += max(0.0, end - max(start, self._end_time))
        self._end_time = max(self._end_time, end)


class TrackDecoder:
    def __init__(self, stream: VideoStream, track: int, *, exact: bool = False) -> None:
        self.losses = LossTracker()
        self.frame_size: tuple[int, int] | None = None
        """Of the first decoded frame."""
        self.has_display_times = True
        """Whether packet times are in display order, rather than storage order."""
        self.has_references = True
        """Whether no reference frame was skipped since the last key frame."""
        self.unaccounted_time: float | None = None
        """From when on planned frames were not decoded, or had no time of their own."""
        self.is_large = True
        self._track, self._is_exact = track, exact
        self._used_hardware_before = False
        self._hardware: HardwareDecoder | None = None
        self.open_stream(stream)
        self._stalled_count = self._received_count = self._expired_count = 0
        self._is_interlaced = False
        self._unfiltered_end_time = -math.inf
        self._geometry = FrameGeometry()
        self._stored_size: tuple[int, int] | None = None
        self._rotation = 0
        self._serial = self._last_missing_serial = self._missing_count = 0
        self._pending: dict[int, PacketInfo] = {}
        """By serial number: the packets sent to the decoder whose frame has not been returned."""
        self._sample_times: deque[float] = deque()
        self._gap_times: list[float] = []
        self._held_frame: DecodedFrame | None = None
        """The latest frame, which is yielded when the next one shows how long it stays."""
        self._time = 0.0
        self._has_seen_keyframe = False

    def open_stream(self, stream: VideoStream) -> None:
        """Decode the following packets with the codec of `stream`. Call `drain` first."""
        self._used_hardware_before = self.used_hardware
        self._stream, self._context = stream, stream.codec_context
        context, codec = self._context, self._context.codec.canonical_name
        self.is_large &= context.width * context.height >= MIN_LARGE_FRAME_PIXELS
        options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        # A device decodes exactly, so its software fallback must too.
        use_device = self.is_large and can_use_device(stream)
        self._hardware = open_hardware_decoder(stream, options) if use_device else None
        is_approximate = self.is_large and not (use_device or self._is_exact)
        self._is_approximate_vp9 = is_approximate and codec == "vp9"
        if not context.is_open:
            extra_options = _APPROXIMATE_DECODING_OPTIONS.get(codec, {}) if is_approximate else {}
            context.thread_count, context.options = 1, options | extra_options

    @property
    def _max_reordered_frames(self) -> int:
        codec = self._context.name
        is_deep = codec == "vvc" or (codec == "hevc" and self.has_display_times)
        return _MAX_DEEP_REORDERED_FRAMES if is_deep else _MAX_REORDERED_FRAMES

    @property
    def used_hardware(self) -> bool:
        """Whether any frame came only from a device, which does not report corruption."""
        return self._used_hardware_before or bool(
            self._hardware and self._hardware.unverified_frame_count
        )

    def check_frame_counts(self) -> None:
        """Compare the frames sent and received since the last call, which scattered losses show."""
        fraction = _MAX_MISSING_FIELD_FRACTION if self._is_interlaced else _MAX_MISSING_FRACTION
        limit = fraction * (self._received_count + self._expired_count)
        if self._expired_count > max(_MIN_MISSING_FRAMES, limit):
            self._record_unaccounted()
        self._received_count = self._expired_count = 0

    def execute_plan(self, plan: DecodePlan) -> Iterator[DecodedFrame]:
        packets = self.start_plan(plan)
        for info in packets:
            yield from self._send_packet(info)
        if plan.skips_rest:
            yield from self.drain()
        elif packets:
            self.has_references = True

    def decode_until(self, queue: deque[PacketInfo], time: float) -> Iterator[DecodedFrame]:
        """Take packets from the result of `start_plan`, until the frame at `time` is decoded."""
        while queue and (self._time < time or self._held_frame is None):
            self.has_references = True
            yield from self._send_packet(queue.popleft())

    def select_burst(
        self, frames: list[DecodedFrame], start: float, end: float
    ) -> list[DecodedFrame]:
        """Return the motion frames from `start` to `end`, including one that is not yet yielded."""
        candidates = (*frames, self._held_frame)
        return [f for f in candidates if f and f.is_motion and start <= f.time <= end]

    def rewind(self, time: float) -> None:
        """Expect the key frame at `time` again. Call `drain` first."""
        self._time, self._stalled_count = time, 0
        self._sample_times.clear()

    def start_plan(self, plan: DecodePlan) -> deque[PacketInfo]:
        """Expect the plan's sampled frames, and return those of its packets that can be decoded."""
        self._sample_times.extend(plan.sample_times)
        packets = plan.packets
        is_restart = not (self.has_references and self._has_seen_keyframe)
        if is_restart and packets and packets[0].is_keyframe and not packets[0].has_leading_frames:
            # Frames displayed before the key frame reference frames that were skipped.
            start = packets[0].time
            packets = [p for p in packets if p.time >= start or not p.is_displayed or p.is_corrupt]
        return deque(packets)

    def mark_gap(self, time: float) -> None:
        """Set `follows_gap` on the first frame that is yielded at or after `time`."""
        heappush(self._gap_times, time)

    def drain(self) -> Iterator[DecodedFrame]:
        """Yield the frames that the decoder still buffers, and reset it for a key frame."""
        self.has_references = False
        if not self._context.is_open or not (self._pending or self._held_frame):
            return
        try:
            frames = self._decode_packet(None)
        except FFmpegError:
            frames = []
            self._record_loss(*self._pending.values())
        (self._hardware or self._context).flush_buffers()
        for frame in frames:
            yield from self._receive_frame(frame)
        if self._held_frame is None and self._has_seen_keyframe:
            self._record_loss(*self._pending.values())
        self._expire_pending(before=self._serial + 1)
        yield from self._release_frame(math.inf)

    def _send_packet(self, info: PacketInfo) -> Iterator[DecodedFrame]:
        self._has_seen_keyframe |= info.is_keyframe
        self._serial += 1
        # The decoder copies the PTS to the frame, which identifies the frame's packet.
        info.packet.pts, info.packet.dts = self._serial, None
        if info.is_displayed:
            self._pending[self._serial] = info
        if info.is_corrupt:
            self._record_loss(info)
        if info.is_keyframe and info.window_end_time - info.time <= _MAX_UNFILTERED_SECONDS:
            self._unfiltered_end_time = info.window_end_time
        if self._is_approximate_vp9 and info.time < self._unfiltered_end_time:
            vp9.disable_loop_filter(memoryview(info.packet))
        try:
            frames = self._decode_packet(info)
        except FFmpegError:
            frames = []
            if info.is_displayed and (self._has_seen_keyframe or self.frame_size):
                self._record_loss(info)
        for frame in frames:
            yield from self._receive_frame(frame)
        self._expire_pending(before=self._serial - 2 * self._max_reordered_frames)

    def _decode_packet(self, info: PacketInfo | None) -> list[VideoFrame]:
        if self._hardware:
            return self._hardware.decode_packet(info)
        return self._context.decode(info.packet if info else None)

    def _receive_frame(self, frame: VideoFrame) -> Iterator[DecodedFrame]:
        serial = self._serial if frame.pts is None else frame.pts
        self._expire_pending(before=serial - self._max_reordered_frames)
        info = self._pending.pop(serial, None)
        if info is None and not self.has_display_times and self._pending:
            info = self._pending.pop(next(iter(self._pending)))
        if info is not None:
            if not self.has_display_times and self._pending:
                earliest = min(info, *self._pending.values(), key=lambda other: other.time)
                info.time, earliest.time = earliest.time, info.time
            if frame.is_corrupt:
                self._record_loss(info, is_gap=False)
            is_stalled = info.time < self._time + TIME_TOLERANCE_SECONDS
            self._stalled_count = self._stalled_count + 1 if is_stalled else 0
            if self._stalled_count > _MAX_STALLED_FRAMES:
                self._record_unaccounted()
            self._time = max(self._time, info.time)
        self._received_count += 1
        self._is_interlaced |= frame.interlaced_frame
        yield from self._release_frame(self._time)
        self._update_geometry(frame)
        self._held_frame = decoded = DecodedFrame(frame, self._geometry, self._track, self._time)
        decoded.is_motion = info is not None and info.is_motion
        decoded.is_fingerprinted = info is not None and info.is_fingerprinted
        while self._gap_times and self._gap_times[0] <= self._time:
            heappop(self._gap_times)
            decoded.follows_gap = True
        self.frame_size = self.frame_size or decoded.size

    def _release_frame(self, end_time: float) -> Iterator[DecodedFrame]:
        """Yield the held frame if it is selected, now that its `end_time` on screen is known."""
        frame, self._held_frame = self._held_frame, None
        if frame is None:
            return
        while self._sample_times and self._sample_times[0] < end_time:
            self._sample_times.popleft()
            frame.is_sampled = True
        is_analysed = frame.is_sampled or frame.is_motion
        if frame.follows_gap and not is_analysed:
            self.mark_gap(frame.time)
        if is_analysed or frame.is_fingerprinted:
            yield frame

    def _update_geometry(self, frame: VideoFrame) -> None:
        # Reading side data puts a frame in a reference cycle, so it is read only on a change.
        # A rotation in the bitstream comes with one frame, and applies to those that follow.
        size, rotation = (frame.width, frame.height), frame.rotation or self._rotation
        if size != self._stored_size or rotation != self._rotation:
            is_resized = self._stored_size not in (None, size)
            aspect = (self._context if is_resized else self._stream).sample_aspect_ratio
            self._geometry = FrameGeometry.from_frame(frame, float(aspect or 1))
            self._stored_size, self._rotation = size, rotation

    def _expire_pending(self, before: int) -> None:
        """Count older packets as missing: decoders silently drop frames that lack references."""
        while self._pending and (serial := next(iter(self._pending))) < before:
            info = self._pending.pop(serial)
            if info.packet.size > _MAX_REPEAT_PACKET_BYTES and info.time >= _LEAD_IN_SECONDS:
                self._expired_count += self._has_seen_keyframe
                is_consecutive = serial == self._last_missing_serial + 1
                self._missing_count = self._missing_count + 1 if is_consecutive else 1
                self._last_missing_serial = serial
                if self._missing_count >= _MIN_CONSECUTIVE_MISSING_FRAMES:
                    self._record_loss(info, is_gap=False)

    def _record_unaccounted(self) -> None:
        if self.unaccounted_time is None:
            self.unaccounted_time = self._time

    def _record_loss(self, *packets: PacketInfo, is_gap: bool = True) -> None:
        for info in packets:
            self.losses.add_interval(info.time, info.window_end_time)
            if is_gap:
                self.mark_gap(info.time)
