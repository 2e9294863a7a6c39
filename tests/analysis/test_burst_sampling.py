"""Sampling in bursts: what is skipped, what is escalated, and how it is recorded."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from sensiscan.analysis.video import analyse_chunk, analyse_video, merge_chunk_results
from sensiscan.errors import ModelError
from sensiscan.media import burst_sampling, track
from sensiscan.media.chunks import probe_for_chunking
from sensiscan.models.loader import load_model
from sensiscan.types import Chunk, Status
from tests.support.clips import generate_moving_square, read_clip, write_clip
from tests.support.models import FPS, make_moving_frames, make_static_frames, write_motion_model

ENCODINGS = {
    "p_frames": {"gop": 25, "options": {"bf": "0"}},
    "b_frames": {"gop": 25, "options": {"bf": "3", "b_strategy": "0"}},
    "two_second_gop": {"gop": 50, "options": {"bf": "0"}},
    "open_gop": {
        "gop": 12,
        "codec": "mpeg2video",
        "container": "vob",
        "max_b_frames": 2,
        "qmin": 1,
        "qmax": 1,
    },
    "intra_only": {"codec": "mjpeg", "container": "avi"},
}
EVENT_STARTS = (19.3, 25.4, 30.9, 39.3)
EVENT_SECONDS, DURATION = 1.6, 44


@pytest.fixture(autouse=True)
def sample_small_frames(monkeypatch):
    monkeypatch.setattr(track, "MIN_SAMPLED_FRAME_PIXELS", 0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = write_motion_model(tmp_path_factory.mktemp("models") / "motion")
    return replace(load_model(directory), burst_gate=0.2)


@pytest.fixture(scope="module", params=ENCODINGS)
def video(request, tmp_path_factory):
    frames, event = make_static_frames(DURATION), make_moving_frames(EVENT_SECONDS)
    for start in EVENT_STARTS:
        frames[round(start * FPS) : round(start * FPS) + len(event)] = event
    path = tmp_path_factory.mktemp("videos") / "events"
    return write_clip(path, frames, FPS, **ENCODINGS[request.param])


def analyse_path(path, *models, **options):
    with path.open("rb") as file:
        analysis = analyse_video(file, path.name, models, **options)
    return analysis, analysis.timelines[models[0].info.sha256]


def test_events_score_as_with_exact_decoding(video, model):
    analysis, sampled = analyse_path(video, model)
    _, exact = analyse_path(video, model, exact=True)
    assert analysis.coverage.status is Status.COMPLETE
    assert exact.max_gap_seconds == 0 < sampled.max_gap_seconds <= burst_sampling.MAX_UNSEEN_SECONDS
    assert not np.isnan(sampled.seconds).any()
    for start in EVENT_STARTS:
        assert (sampled.seconds[round(start) : round(start + EVENT_SECONDS)] > 0.9).all()
    assert (sampled.seconds > 0.5).sum() <= (exact.seconds > 0.5).sum() + 1


def test_chunks_give_the_scores_of_one_worker(video, model):
    expected_analysis, expected = analyse_path(video, model)
    with video.open("rb") as file:
        integrity = probe_for_chunking(file, triage=False, heartbeat=lambda: None).integrity
        results = [
            analyse_chunk(file, "", [model], chunk, integrity, triage=False, on_progress=id)
            for chunk in (Chunk(0, 1), Chunk(1, 2), Chunk(2, None))
        ]
        assert all(first.end == second.start for first, second in pairwise(results))
        merged = merge_chunk_results(file, results, [model])
    timeline = merged.timelines[model.info.sha256]
    assert timeline.seconds.tobytes() == expected.seconds.tobytes()
    assert timeline.max_gap_seconds == expected.max_gap_seconds
    assert merged.fingerprint == expected_analysis.fingerprint


def test_every_frame_is_analysed_or_in_a_recorded_span(video):
    def pass_most_bursts(frames, previous):
        return None if int(frames[0].time) % 7 == 3 else (0.0,)

    requirements = {"motion": True, "sampled_frames": True}
    all_frames, _, _ = read_clip(video, **requirements)
    frames, _, coverage = read_clip(video, **requirements, gate=pass_most_bursts)
    assert coverage.status is Status.COMPLETE
    spans = [frame.skipped_span for frame in frames if frame.skipped_span]
    times = [frame.time for frame in frames if frame.is_motion]
    assert times == sorted(set(times))
    assert len(times) < 0.8 * len(all_frames)
    for time in {frame.time for frame in all_frames} - set(times):
        assert any(span.start <= time < span.end for span in spans)
    sample_times = [[f.time for f in each if f.is_sampled] for each in (frames, all_frames)]
    assert sample_times[0] == sample_times[1]
    motion_frames = [frame for frame in frames if frame.is_motion]
    assert all(b.follows_gap == (b.time - a.time > 0.1) for a, b in pairwise(motion_frames))


def test_a_model_without_a_gate_gets_every_frame(tmp_path, model):
    path = write_clip(tmp_path / "static.mp4", make_static_frames(26), FPS, gop=FPS)
    ungated = load_model(write_motion_model(tmp_path / "other", "other"))
    assert analyse_path(path, model)[1].max_gap_seconds > 0
    assert analyse_path(path, ungated)[1].max_gap_seconds == 0
    assert analyse_path(path, ungated, model)[1].max_gap_seconds == 0


def test_repeated_frames_are_not_cleared_as_a_static_scene(tmp_path, model):
    frames = [frame for frame in make_moving_frames(32)[::13] for _ in range(13)]
    path = write_clip(tmp_path / "steps.mp4", frames, FPS, gop=FPS)
    never_flags = replace(model, info=replace(model.info, threshold=1.0), burst_gate=0.99)
    timeline = analyse_path(path, never_flags)[1]
    assert timeline.score is None
    assert np.isnan(timeline.seconds).all()


def test_larger_packets_after_a_burst_escalate_it(tmp_path):
    frames = [next(generate_moving_square(1))] * (22 * FPS)
    noise = np.random.default_rng(0).integers(0, 255, (10, *frames[0].shape), np.uint8)
    frames[10 * FPS + 10 : 10 * FPS + 20] = noise
    path = write_clip(tmp_path / "flash.mp4", frames, FPS, gop=FPS)
    decoded, _, _ = read_clip(path, motion=True, gate=lambda frames, previous: (0.0,))
    assert sum(frame.is_motion and 10 <= frame.time < 11 for frame in decoded) == FPS
    assert not any(frame.is_motion and 12 <= frame.time < 19 for frame in decoded)


def test_a_gate_above_the_threshold_is_refused(tmp_path):
    path = write_motion_model(tmp_path / "motion") / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"burst_gate": 0.9}))
    with pytest.raises(ModelError, match="burst_gate exceeds"):
        load_model(path)


@pytest.mark.parametrize("has_gate", [True, False])
@pytest.mark.parametrize("gop_seconds", [1, 10])
def test_triage_pass_finds_an_event_away_from_section_boundaries(
    tmp_path, model, gop_seconds, has_gate
):
    frames = make_static_frames(DURATION)
    frames[24 * FPS : 29 * FPS] = make_moving_frames(5)
    path = write_clip(tmp_path / "event.mp4", frames, FPS, gop=gop_seconds * FPS)
    analysis, timeline = analyse_path(
        path, model if has_gate else replace(model, burst_gate=None), triage=True
    )
    assert np.nanmax(timeline.seconds[24:29]) > 0.9
    assert analysis.coverage.status is Status.TRIAGED
    assert analysis.coverage.analysed_seconds < DURATION / 3
    assert timeline.max_gap_seconds > 2
