"""Selects and decodes the few frames of a long video that the triage pass analyses.

The unit is a group: the windows from one sampled key frame to the next. Motion is probed at each
group's start, and where its packets are largest, because motion is expensive to code.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from sensiscan.media.burst_sampling import BURST_SECONDS, MIN_BURST_FRAMES
from sensiscan.media.decoder import TrackDecoder
from sensiscan.media.frame import DecodedFrame, SkippedSpan
from sensiscan.media.frame_selection import (
    MIN_TRIAGE_SAMPLE_GAP_SECONDS,
    TRIAGE_BURST_SECONDS,
    DecodePlan,
    DecodeRequirements,
    PacketWindow,
)
from sensiscan.media.packet_inspector import PacketInfo
from sensiscan.types import SECTION_SECONDS

_ESCALATED_SECONDS = 2.0
_MAX_GATED_SPANS, _MAX_UNGATED_SPANS = 3, 2
"""How many spans of a section are analysed as motion."""
_MIN_PEAK_OFFSET_SECONDS = 2.5
"""An event that is closer to a probed key frame is left to that probe and the next."""
_BIN_SECONDS, _PEAK_BINS, _MIN_PEAK_RATIO = 0.5, 3, 1.3


class TriageSampler:
    """Samples one section."""

    def __init__(self, decoder: TrackDecoder, requirements: DecodeRequirements) -> None:
        self.decoded_seconds = 0.0
        self._decoder, self._requirements = decoder, requirements
        self._packets: list[PacketInfo] = []
        self._start_time = self._end_time = 0.0
        self._queue: deque[PacketInfo] = deque()
        self._motion_spans: list[tuple[float, float]] = []
        self._last_span: tuple[float, float] | None = None
        self._bin_sizes: list[float] = []

    def add_window(self, window: PacketWindow) -> Iterator[DecodedFrame]:
        """The packets that motion channels would need in a full pass have `is_motion` set."""
        first = window.packets[0]
        if not self._packets:
            displayed = window.sort_by_display_time()
            if not displayed or not (first.is_keyframe or self._decoder.has_references):
                return
            self._start_time = (first if first.is_displayed else displayed[0]).time
        self._packets += window.packets
        self._end_time = end = window.end_time
        is_due = end - self._start_time >= MIN_TRIAGE_SAMPLE_GAP_SECONDS
        ends_section = end // SECTION_SECONDS > self._start_time // SECTION_SECONDS
        if is_due or ends_section or window.is_continued:
            yield from self.flush()

    def flush(self) -> Iterator[DecodedFrame]:
        if not self._packets:
            return
        packets, self._packets, start = self._packets, [], self._start_time
        requirements, decoder = self._requirements, self._decoder
        for info in packets:
            info.is_fingerprinted = requirements.fingerprint and info.time == start
        sample_times = [start] if requirements.sampled_frames else []
        self._queue = decoder.start_plan(DecodePlan(packets, sample_times, skips_rest=False))
        is_first = not self._bin_sizes
        peak = self._find_peak(packets) if requirements.motion else None
        if requirements.motion and (requirements.gate or is_first):
            yield from self._probe_motion(start, packets)
        elif packets[0].is_displayed:
            yield from self._select_frames(self._send_packets([self._queue.popleft()]))
        else:
            yield from self._select_frames(decoder.decode_until(self._queue, start))
        if peak is not None and not any(peak < end for _, end in self._motion_spans):
            yield from self._probe_motion(peak, packets)
        yield from self._skip_packets(len(self._queue))
        decoder.mark_gap(0.0)

    def _find_peak(self, packets: list[PacketInfo]) -> float | None:
        """Return the start of the group's largest packets, if they stand out in the section."""
        start, is_gated = self._start_time, self._requirements.gate is not None
        sizes = _sum_packet_sizes(packets, start, self._end_time)
        self._bin_sizes += sizes
        first = round(_MIN_PEAK_OFFSET_SECONDS / _BIN_SECONDS) if is_gated else 0
        if len(sizes) < first + _PEAK_BINS:
            return None
        means = np.convolve(sizes, np.ones(_PEAK_BINS) / _PEAK_BINS, "valid")
        index = first + int(means[first:].argmax())
        # A gate has judged the group's start, so only a rise from there is of interest.
        reference = means[0] if is_gated else np.median(self._bin_sizes)
        is_cheap = is_gated and not self._decoder.is_large
        stands_out = means[index] > _MIN_PEAK_RATIO * reference
        return start + index * _BIN_SECONDS if stands_out or is_cheap else None

    def _probe_motion(self, start: float, packets: list[PacketInfo]) -> Iterator[DecodedFrame]:
        """Analyse the motion from `start` on, unless a burst there passes the gate."""
        decoder, gate = self._decoder, self._requirements.gate
        times = sorted(info.time for info in packets if info.is_motion and info.time >= start)
        has_budget = len(self._motion_spans) < (_MAX_GATED_SPANS if gate else _MAX_UNGATED_SPANS)
        if not times or not (has_budget or (gate and start == self._start_time)):
            return
        start = times[0]
        yield from self._skip_to(start)
        frames, scores = [], None
        if gate:
            end = next((time for time in times if time >= start + BURST_SECONDS), times[-1])
            frames = list(decoder.decode_until(self._queue, end))
            burst = decoder.select_burst(frames, start, end)
            scores = gate(burst, None) if len(burst) >= MIN_BURST_FRAMES else None
        if scores is None and has_budget:
            limit = start + (_ESCALATED_SECONDS if gate else TRIAGE_BURST_SECONDS)
            end = max(time for time in times if time < limit)
            self._motion_spans.append((start, end))
        elif scores and (first := next((f for f in frames if f.time >= start), None)):
            first.skipped_span = SkippedSpan(start, end, min(start + 1, self._end_time), scores)
        self.decoded_seconds += end - start
        yield from self._select_frames(frames)
        yield from self._select_frames(decoder.decode_until(self._queue, end))

    def _skip_to(self, time: float) -> Iterator[DecodedFrame]:
        """Leave only the packets in the queue that the frames from `time` on need."""
        keyframe_indices = (
            index
            for index, info in enumerate(self._queue)
            if info.is_keyframe and info.time <= time
        )
        if count := max(keyframe_indices, default=0):
            yield from self._skip_packets(count)
        for info in self._queue:
            info.is_motion &= info.time >= time
        needed = [p for p in self._queue if p.is_motion or p.is_keyframe or not p.is_disposable]
        self._queue = self._decoder.start_plan(DecodePlan(needed, [], skips_rest=False))

    def _skip_packets(self, count: int) -> Iterator[DecodedFrame]:
        """Drop `count` packets, except key frames that change the decoder's parameters."""
        required = [p for p in islice(self._queue, count) if p.is_keyframe and p.must_decode]
        self._queue = deque(islice(self._queue, count, None))
        yield from self._select_frames(self._decoder.drain())
        for info in required:
            yield from self._select_frames(self._send_packets([info], skips_rest=True))

    def _send_packets(
        self, packets: list[PacketInfo], *, skips_rest: bool = False
    ) -> Iterator[DecodedFrame]:
        return self._decoder.execute_plan(DecodePlan(packets, [], skips_rest))

    def _select_frames(self, frames: Iterable[DecodedFrame]) -> Iterator[DecodedFrame]:
        for frame in frames:
            span = next((s for s in self._motion_spans if s[0] <= frame.time <= s[1]), None)
            frame.is_motion &= span is not None
            if frame.is_motion and span != self._last_span:
                frame.follows_gap, self._last_span = frame.time > 0, span
            if frame.is_motion or frame.is_sampled or frame.skipped_span:
                yield frame


def _sum_packet_sizes(packets: list[PacketInfo], start: float, end: float) -> list[float]:
    """Return the bytes in each time bin, without key frames and the largest packet, as of a cut."""
    bins: list[list[int]] = [[] for _ in range(max(1, round((end - start) / _BIN_SECONDS)))]
    for info in packets:
        index = int((info.time - start) // _BIN_SECONDS)
        if 0 <= index < len(bins) and not info.is_keyframe:
            bins[index].append(info.packet.size)
    return [sum(sizes) - max(sizes, default=0) for sizes in bins]
