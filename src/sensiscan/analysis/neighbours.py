"""Decodes and scores the frames around a frame model's isolated hits, which they then decide."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

from sensiscan.channels.frames import NEIGHBOUR_RADIUS_SECONDS, NeighbourScorer
from sensiscan.formats.repair.hinted_file import attach_hints
from sensiscan.media.seek import SeekTarget, decode_intervals
from sensiscan.models.base import TrackCoverage
from sensiscan.models.frame.detector import FrameTrackScorer
from sensiscan.types import Coverage, DecodingHints, Status


@dataclass(frozen=True, slots=True)
class NeighbourDecoder:
    """Runs after the pass and reads the file again, so chunks cannot change its result."""

    file: BinaryIO
    coverage: Coverage
    heartbeat: Callable[[], None]

    def score_neighbours(
        self, scorer: FrameTrackScorer, track: int, track_coverage: TrackCoverage
    ) -> None:
        if self.coverage.status is Status.TRIAGED:
            return
        if not (times := scorer.find_isolated_hits(track_coverage)):
            return
        radius, metadata = NEIGHBOUR_RADIUS_SECONDS, self.coverage.metadata
        targets = [SeekTarget(time - radius, time + radius) for time in times]
        file = attach_hints(self.file, (metadata and metadata.hints) or DecodingHints())
        hits = {time: NeighbourScorer(scorer.network_scorer, time) for time in times}
        pending = list(times)
        for frame in decode_intervals(file, targets, track, self.heartbeat):
            while pending and pending[0] + radius < frame.time:
                time = pending.pop(0)
                scorer.set_neighbour_score(time, hits.pop(time).compute_support())
            for time in pending:
                if frame.time < time - radius:
                    break
                hits[time].add_frame(frame)
        for time, hit in hits.items():
            scorer.set_neighbour_score(time, hit.compute_support())
