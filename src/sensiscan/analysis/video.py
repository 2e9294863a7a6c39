"""Runs any number of models over one video, or over its chunks, and decodes it only once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

import numpy as np

from sensiscan.analysis.burst_gate import ModelGate, add_burst_scores
from sensiscan.analysis.chunk_result import ChunkResult
from sensiscan.analysis.embeddings import (
    EmbeddingCollector,
    concatenate_embeddings,
    score_embeddings,
)
from sensiscan.analysis.extraction import FeatureExtractor
from sensiscan.analysis.motion_log import MotionLog
from sensiscan.analysis.neighbours import NeighbourDecoder
from sensiscan.analysis.scorer_group import ScorerGroup, ScorerKey
from sensiscan.channels.fingerprint import FingerprintBlock, merge_blocks
from sensiscan.formats.integrity import IntegrityReport
from sensiscan.media.chunks import ChunkReader
from sensiscan.media.video_reader import VideoReader
from sensiscan.models.base import Model, ScorerState, TrackCoverage
from sensiscan.models.frame.detector import FrameTrackScorer
from sensiscan.types import Analysis, Chunk, Coverage, Embeddings, Status, Timeline


@dataclass(frozen=True, slots=True)
class AnalysisState:
    """Everything that was accumulated over consecutive sections of a video."""

    coverage: Coverage
    motion_logs: dict[int, MotionLog]
    scorer_states: dict[ScorerKey, ScorerState]
    embeddings: list[Embeddings]
    fingerprint_blocks: list[FingerprintBlock]
    triage_seconds: float = 0.0
    unread_frame_count: int = 0
    """Summed over all chunks, the frames in the container that were not read."""


def analyse_video(
    file: BinaryIO,
    name: str,
    models: Sequence[Model],
    *,
    triage: bool = False,
    exact: bool = False,
    on_progress: Callable[[float], None] = lambda seconds: None,
) -> Analysis:
    """Score `file`. Invalid content is reported in the coverage; only a read error raises."""
    extractor = _create_extractor(file, name, models, triage, exact, on_progress, VideoReader)
    state = _accumulate_state(extractor, models)
    heartbeat = partial(on_progress, state.coverage.duration or 0.0)
    return _build_analysis([state], models, NeighbourDecoder(file, state.coverage, heartbeat))


def analyse_chunk(
    file: BinaryIO,
    name: str,
    models: Sequence[Model],
    chunk: Chunk,
    integrity: IntegrityReport,
    *,
    triage: bool,
    exact: bool = False,
    on_progress: Callable[[float], None],
) -> ChunkResult | None:
    """Analyse the sections that start within `chunk`. Return None if there is none."""
    create_reader = partial(ChunkReader, chunk=chunk, integrity=integrity)
    extractor = _create_extractor(file, name, models, triage, exact, on_progress, create_reader)
    state, reader = _accumulate_state(extractor, models), extractor.reader
    assert isinstance(reader, ChunkReader)
    if reader.is_empty:
        return None
    state = replace(
        state, triage_seconds=reader.triage_seconds, unread_frame_count=reader.unread_frame_count
    )
    usable = state if reader.is_usable else None
    return ChunkResult(chunk, reader.start_boundary, reader.end_boundary, usable)


def merge_chunk_results(
    file: BinaryIO,
    results: Sequence[ChunkResult],
    models: Sequence[Model],
    heartbeat: Callable[[], None] = lambda: None,
) -> Analysis | None:
    """Return what `analyse_video` would, or None if the chunks together did not read every frame.

    `results` must cover the whole video, in order.
    """
    states = [result.state for result in results if result.state]
    assert len(states) == len(results)
    coverage = states[-1].coverage
    if coverage.status is Status.COMPLETE and sum(s.unread_frame_count for s in states) > 0:
        return None
    if coverage.status is Status.TRIAGED:
        seconds = min(sum(state.triage_seconds for state in states), coverage.duration or 0.0)
        coverage = replace(coverage, analysed_seconds=round(seconds, 3))
    return _build_analysis(states, models, NeighbourDecoder(file, coverage, heartbeat))


def _create_extractor(
    file: BinaryIO,
    name: str,
    models: Sequence[Model],
    triage: bool,
    exact: bool,
    on_progress: Callable[[float], None],
    create_reader: Callable[..., VideoReader],
) -> FeatureExtractor:
    """Configure a whole video and a chunk alike, so that their scores agree."""
    return FeatureExtractor(
        file,
        name,
        [channel for model in models for channel in model.detector.channels],
        triage=triage,
        exact=exact,
        fingerprint=True,
        gate=ModelGate.from_models(models, triage=triage),
        on_progress=on_progress,
        create_reader=create_reader,
    )


def _accumulate_state(extractor: FeatureExtractor, models: Sequence[Model]) -> AnalysisState:
    scorers, collector = ScorerGroup(models), EmbeddingCollector(extractor.channels)
    for track, channel, features in extractor:
        collector.add_features(track, channel, features)
        scorers.add_features(track, extractor.section_starts.get(track, 0.0), channel, features)
    motion_logs = extractor.motion_logs
    embeddings = list(collector.iter_embeddings(tracks=motion_logs))
    states, blocks = scorers.export_states(), extractor.fingerprint_channel.blocks
    return AnalysisState(extractor.coverage, motion_logs, states, embeddings, blocks)


def _build_analysis(
    states: Sequence[AnalysisState], models: Sequence[Model], neighbours: NeighbourDecoder
) -> Analysis:
    coverage = neighbours.coverage
    logs: dict[int, MotionLog] = defaultdict(MotionLog)
    for state in states:
        for track, log in state.motion_logs.items():
            logs[track].extend(log)
    if not logs or coverage.status not in (Status.COMPLETE, Status.PARTIAL, Status.TRIAGED):
        return Analysis(coverage)
    track_coverages = {track: log.compute_coverage(coverage) for track, log in logs.items()}
    timelines = {}
    for index, model in enumerate(models):
        track_timelines = []
        for track, track_coverage in track_coverages.items():
            scorer = model.detector.create_scorer()
            for state in states:
                if (track, index) in state.scorer_states:
                    scorer.merge_state(state.scorer_states[track, index])
            if isinstance(scorer, FrameTrackScorer):
                neighbours.score_neighbours(scorer, track, track_coverage)
            timeline = scorer.finish(track_coverage)
            if model.burst_gate:
                timeline = add_burst_scores(timeline, logs[track].skipped_spans, index)
            track_timelines.append(timeline)
        gap = max(
            log.measure_max_gap(coverage, uses_motion=model.uses_motion) for log in logs.values()
        )
        timeline = merge_track_timelines(track_timelines, model.info.clearing_limit)
        timelines[model.info.sha256] = replace(timeline, max_gap_seconds=round(gap, 3))
    embeddings = concatenate_embeddings(chunk for state in states for chunk in state.embeddings)
    fingerprint = merge_blocks([block for state in states for block in state.fingerprint_blocks])
    return Analysis(coverage, timelines, embeddings, fingerprint)


def analyse_embeddings(
    coverage: Coverage, stored: Sequence[Embeddings], model: Model, max_gap: float | None
) -> Analysis:
    """Return what `analyse_video` would for a text model, from stored embeddings."""
    is_complete = coverage.status is Status.COMPLETE
    track_coverage = TrackCoverage(coverage.duration or 0.0, np.empty((0, 2)), is_complete)
    tracks = score_embeddings(model, stored, track_coverage)
    timeline = merge_track_timelines(tracks, model.info.clearing_limit)
    return Analysis(coverage, {model.info.sha256: replace(timeline, max_gap_seconds=max_gap)})


def merge_track_timelines(tracks: list[Timeline], threshold: float) -> Timeline:
    """Return the file's timeline, which is the maximum over its tracks."""
    scores = [track.score for track in tracks if track.score is not None]
    if any(track.score is None or track.has_gaps for track in tracks):
        # If a track or span is unscored, drop low scores, so that the verdict is `inconclusive`.
        scores = [score for score in scores if score >= threshold]
    labels: dict[str, float] = {}
    for track in tracks:
        labels |= {label: max(score, labels.get(label, 0)) for label, score in track.labels.items()}
    seconds = np.fmax.reduce([track.seconds for track in tracks])
    return Timeline(max(scores, default=None), seconds, labels)
