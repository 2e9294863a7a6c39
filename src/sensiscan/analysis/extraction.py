"""Feeds one decoded video to all channels. Training and scanning both extract features here."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any, BinaryIO

from sensiscan.analysis.motion_log import MotionLog
from sensiscan.channels import base
from sensiscan.channels.base import ChannelInput, ChannelSettings
from sensiscan.channels.fingerprint import FingerprintChannel
from sensiscan.channels.regions import RegionTracker, RegionWindow
from sensiscan.media.audio import AudioBlock
from sensiscan.media.frame import DecodedFrame
from sensiscan.media.frame_selection import BurstGate, DecodeRequirements
from sensiscan.media.video_reader import VideoReader
from sensiscan.models.base import TrackCoverage
from sensiscan.types import Coverage

_FeatureStream = Iterator[tuple[int, ChannelSettings, base.Features]]
_ReaderFactory = Callable[[BinaryIO, str, DecodeRequirements, Callable[[float], None]], VideoReader]


class FeatureExtractor:
    """Yields (track, channel, features). Read `coverage` and `track_coverage` afterwards.

    Audio belongs to track 0. `force_motion` decodes motion frames even if no channel needs them.
    """

    def __init__(
        self,
        file: BinaryIO,
        name: str,
        channels: Collection[ChannelSettings],
        *,
        triage: bool = False,
        exact: bool = False,
        force_motion: bool = False,
        fingerprint: bool = False,
        gate: BurstGate | None = None,
        on_progress: Callable[[float], None] | None = None,
        create_reader: _ReaderFactory = VideoReader,
    ) -> None:
        sources = {channel.source for channel in channels}
        self._needs_regions = "regions" in sources
        motion = force_motion or "motion" in sources or self._needs_regions
        # Even an audio-only model needs some frames, to measure how much video there is.
        sampled_frames = "sampled_frames" in sources or fingerprint or not motion
        requirements = DecodeRequirements(
            motion, sampled_frames, "audio" in sources, triage, exact, fingerprint, gate
        )
        self.reader = create_reader(file, name, requirements, on_progress or (lambda seconds: None))
        self.channels = list(dict.fromkeys(channels))
        self.section_starts: dict[int, float] = {}
        """For each track, the start time of the section whose features are being yielded."""
        self.motion_logs: dict[int, MotionLog] = defaultdict(MotionLog)
        self.fingerprint_channel = FingerprintChannel()
        self._region_trackers: dict[int, RegionTracker] = defaultdict(RegionTracker)
        self._active: dict[tuple[int, int], base.Channel[Any]] = {}  # By track and channel index.

    @property
    def coverage(self) -> Coverage:
        return self.reader.coverage

    @property
    def track_coverage(self) -> dict[int, TrackCoverage]:
        return {i: log.compute_coverage(self.coverage) for i, log in self.motion_logs.items()}

    def __iter__(self) -> _FeatureStream:
        with self.reader as reader:
            for item in reader:
                if isinstance(item, DecodedFrame):
                    yield from self._process_frame(item)
                else:
                    yield from self._feed_channels(0, "audio", item)
        self.fingerprint_channel.finish()
        for track, tracker in self._region_trackers.items():
            yield from self._feed_windows(track, tracker.finish())
        for track, index in list(self._active):
            yield from self._finish_channel(track, index)

    def _process_frame(self, frame: DecodedFrame) -> _FeatureStream:
        track, section_start = frame.track, self.reader.get_section_start(frame)
        if self.section_starts.setdefault(track, section_start) != section_start:
            yield from self._feed_windows(track, self._region_trackers[track].finish())
            for index, settings in enumerate(self.channels):
                if settings.supports_chunking and (channel := self._active.get((track, index))):
                    if frame.is_sampled and isinstance(channel, base.SupportsLookahead):
                        channel.look_ahead(frame)
                    yield from self._finish_channel(track, index)
            if track == 0:
                self.fingerprint_channel.finish()
            self.section_starts[track] = section_start
            self.motion_logs[track].start_section()
        if not self.reader.includes_frame(frame):
            return
        motion_log = self.motion_logs[track]  # Also registers a track without motion frames.
        if frame.skipped_span:
            motion_log.skipped_spans.append(frame.skipped_span)
        if frame.is_fingerprinted and track == 0:
            self.fingerprint_channel.feed(frame)
        if frame.is_motion:
            motion_log.add_frame(frame)
            yield from self._feed_channels(track, "motion", frame)
            if self._needs_regions:
                yield from self._feed_windows(track, self._region_trackers[track].feed(frame))
        if frame.is_sampled:
            motion_log.add_sample(frame.time)
            yield from self._feed_channels(track, "sampled_frames", frame)

    def _feed_windows(self, track: int, windows: Iterator[RegionWindow]) -> _FeatureStream:
        for window in windows:
            yield from self._feed_channels(track, "regions", window)

    def _feed_channels(
        self, track: int, source: ChannelInput, item: DecodedFrame | RegionWindow | AudioBlock
    ) -> _FeatureStream:
        for index, settings in enumerate(self.channels):
            if settings.source == source:
                if (track, index) not in self._active:
                    self._active[track, index] = settings.create_channel()
                for features in self._active[track, index].feed(item):
                    yield track, settings, features

    def _finish_channel(self, track: int, index: int) -> _FeatureStream:
        for features in self._active.pop((track, index)).finish():
            yield track, self.channels[index], features
