"""One pass over a video, which yields its frames and audio and then reports the coverage."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO, Self

from av import FFmpegError, Packet

from sensiscan.formats.integrity import IntegrityReport
from sensiscan.media import rejection
from sensiscan.media.audio import SAMPLE_RATE, AudioBlock, AudioTrack
from sensiscan.media.coverage import compute_coverage
from sensiscan.media.demuxer import Demuxer
from sensiscan.media.demuxer_input import DemuxerInput
from sensiscan.media.frame import DecodedFrame
from sensiscan.media.frame_selection import DecodeRequirements
from sensiscan.media.repair import open_demuxer
from sensiscan.media.timestamps import MAX_TOTAL_GAP_SECONDS
from sensiscan.media.track import VideoTrack
from sensiscan.reasons import ReasonCode
from sensiscan.types import Coverage, Status

__all__ = ["SAMPLE_RATE", "AudioBlock", "DecodeRequirements", "DecodedFrame", "VideoReader"]

_PICTURE_FORMATS = re.compile(r"gif|apng|mjpeg|ico|.*_pipe")
_PACKETS_PER_PROGRESS_CALL = 16


class VideoReader:
    """Iterate once, inside `with`, and then read `coverage`.

    Invalid content never raises; an error in reading `file` does. The frames of each track are
    yielded in order, and so is audio, which may be a few seconds ahead of them. `progress` is
    called with the seconds processed, also while nothing is yielded.
    """

    def __init__(
        self,
        file: BinaryIO,
        name: str,
        requirements: DecodeRequirements,
        progress: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        reason = ReasonCode.DECODING_STOPPED.describe("decoding was stopped before the end")
        self.coverage = Coverage(Status.UNREADABLE, reason)
        self._processed_seconds = 0.0
        self._input = DemuxerInput(file, heartbeat=lambda: progress(self._processed_seconds))
        self._name, self._requirements, self._progress = name, requirements, progress
        self._demuxer: Demuxer | None = None
        self._tracks: list[VideoTrack] = []

    def __enter__(self) -> Self:
        try:
            self._demuxer = open_demuxer(self._input)
        except FFmpegError:
            self.coverage = rejection.classify_open_failure(self._input, self._name)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._demuxer:
            self._demuxer.close()
            self._demuxer, self._tracks = None, []

    @property
    def duration(self) -> float | None:
        """The declared duration, for progress display. `coverage` has the measured one."""
        if self._demuxer and 0 < self._demuxer.duration <= MAX_TOTAL_GAP_SECONDS:
            return self._demuxer.duration
        return None

    def get_section_start(self, frame: DecodedFrame) -> float:
        """Return the start time of the section that contains `frame`."""
        starts = self._tracks[frame.track].section_starts
        return starts[bisect_right(starts, frame.time) - 1]

    def includes_frame(self, frame: DecodedFrame) -> bool:
        """Return False for a frame of the next chunk, which is yielded only as look-ahead."""
        return True

    def __iter__(self) -> Iterator[DecodedFrame | AudioBlock]:
        if (demuxer := self._demuxer) is None:
            return
        if rejected := rejection.check_streams(demuxer, self._name):
            self.coverage = rejected
            return
        integrity = self._check_integrity(demuxer)
        demuxer.split_into_parts(integrity)
        packets = demuxer.read_packets()
        if _PICTURE_FORMATS.fullmatch(demuxer.format):
            first_packets = list(islice(packets, 2))
            starts = [bytes(packet)[:2] for packet in first_packets if packet.size]
            # FFmpeg returns whatever follows a picture as a second one.
            has_trailer = demuxer.format.endswith("_pipe") and len(set(starts)) > 1
            is_single_frame = len(starts) < 2 or has_trailer
            if is_single_frame and (rejected := rejection.check_single_frame(demuxer, integrity)):
                self.coverage = rejected
                return
            packets = chain(first_packets, packets)
        indices = range(len(demuxer.video_streams))
        self._tracks = tracks = [self._create_track(demuxer, index, integrity) for index in indices]
        yield from self._decode_packets(demuxer, tracks, packets)
        self.coverage = compute_coverage(demuxer, integrity, tracks)

    def _check_integrity(self, demuxer: Demuxer) -> IntegrityReport:
        return demuxer.check_integrity(triage=self._requirements.triage)

    def _create_track(self, demuxer: Demuxer, index: int, integrity: IntegrityReport) -> VideoTrack:
        return VideoTrack(demuxer, index, self._requirements, integrity)

    def _decode_packets(
        self, demuxer: Demuxer, tracks: list[VideoTrack], packets: Iterator[Packet[Any]]
    ) -> Iterator[DecodedFrame | AudioBlock]:
        audio = None
        if self._requirements.audio and (stream := demuxer.audio_stream):
            audio = AudioTrack(stream, demuxer.create_clock(stream))
        for count, packet in enumerate(packets):
            if (index := demuxer.get_track_index(packet)) is not None:
                yield from tracks[index].add_packet(packet)
            elif audio and packet.stream is demuxer.audio_stream:
                yield from audio.add_packet(packet)
            if count % _PACKETS_PER_PROGRESS_CALL == 0:
                self._processed_seconds = max(video.processed_seconds for video in tracks)
                self._progress(self._processed_seconds)
        for track in tracks:
            yield from track.flush()
        if audio:
            yield from audio.flush()
