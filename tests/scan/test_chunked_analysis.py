"""Chunked analysis gives the same result as one worker, for any kind of file."""

import errno
import io
from functools import cache, partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.analysis.video import analyse_video
from sensiscan.channels.trof import TrofSettings
from sensiscan.kernels.fisher import Codebook, DiagonalMixture
from sensiscan.media import chunks
from sensiscan.media.frame import DecodedFrame
from sensiscan.models.loader import load_model, save_model
from sensiscan.models.snippet.detector import (
    ClassifierInput,
    ScoreFusion,
    SnippetClassifier,
    SnippetDetector,
)
from sensiscan.models.snippet.manifest import serialize_detector
from sensiscan.reasons import ReasonCode
from sensiscan.scan import analysis_strategy, chunked_analysis, worker_tasks
from sensiscan.timeline.snippets import SnippetLayout
from sensiscan.types import Chunk
from sensiscan.workers.limits import Limits
from sensiscan.workers.task import WorkerFailedError
from tests.support.clips import generate_tone, write_clip
from tests.support.models import make_moving_frames
from tests.support.networks import make_red_frames, write_frame_model

OPEN_GOP = {"x264-params": "open-gop=1:keyint=23:b-adapt=0:scenecut=0"}
VARIANTS = {
    "h264.mp4": {"container": "mp4", "gop": 23, "audio": generate_tone(66)},
    "dash.mp4": {"gop": 23, "container_options": {"movflags": "frag_keyframe+global_sidx+dash"}},
    "open.mkv": {"container": "matroska", "options": OPEN_GOP},
    "open.ts": {"container": "mpegts", "options": OPEN_GOP},
    "hevc.mp4": {"codec": "libx265", "gop": 23},
    "vp9.webm": {"container": "webm", "codec": "libvpx-vp9", "gop": 23},
    "mjpeg.avi": {"container": "avi", "codec": "mjpeg"},
    "mpeg2.mpg": {"container": "vob", "codec": "mpeg2video", "gop": 12, "max_b_frames": 2},
}


@cache
def make_frames():
    """Return 66 s at 10 frames per second, in which no two seconds are alike."""
    discs = np.array(make_moving_frames(660 / 25, 64, 48))
    gain = np.random.default_rng(0).uniform(0.4, 1, 66).repeat(10)
    return (discs * gain[:, None, None]).astype(np.uint8)


def write_video(harness, name, **changes):
    return write_clip(harness.drive / name, make_frames(), 10, **VARIANTS.get(name, {}) | changes)


@pytest.fixture
def models(harness, monkeypatch):
    """Their scores change with any frame, and even a tiny video is split at every section."""
    monkeypatch.setattr(chunked_analysis, "MIN_SIGNIFICANT_COST_SECONDS", 0.0)
    monkeypatch.setattr(analysis_strategy, "MIN_SIGNIFICANT_COST_SECONDS", 0.0)
    monkeypatch.setattr(analysis_strategy, "_MIN_CHUNKED_FILE_BYTES", 0)
    random = np.random.default_rng(0)
    mixture = DiagonalMixture(*(np.ones(shape, np.float32) for shape in [1, (1, 2), (1, 2)]))
    axes = random.normal(size=(192, 2)).astype(np.float32)
    channel = TrofSettings(pixels=10_000, rate=10, octaves=1, block=10)
    classifier_input = ClassifierInput(
        channel,
        [Codebook(np.zeros(192, np.float32), axes, mixture)],
        random.normal(size=5).astype(np.float32),
    )
    detector = SnippetDetector(
        [SnippetClassifier([classifier_input], SnippetLayout(3.0, 1.0), 0.0)], ScoreFusion()
    )
    save_model(
        harness.directory / "fine", *serialize_detector(detector, name="fine", concept="fine")
    )
    return [harness.directory / "fine", write_frame_model(harness.directory / "red")]


def scan_in_chunks(harness, models, monkeypatch, path, *, triage=False):
    """Compare the last pass with one worker's result. Return its chunks, if they were merged."""
    calls = []

    def record_call(task, *arguments):
        calls.append((arguments[0], task(*arguments)))
        return calls[-1][1]

    with monkeypatch.context() as patch:
        for name in ("merge_chunks", "analyse_file"):
            patch.setattr(worker_tasks, name, partial(record_call, getattr(worker_tasks, name)))
        harness.scan(models=models, triage=triage, limits=Limits(jobs=4))
    chunk_results, actual = calls[-1]
    actual = actual[1] if isinstance(actual, tuple) else actual
    with path.open("rb") as file:
        expected = analyse_video(file, path.name, list(map(load_model, models)), triage=triage)
    assert actual.coverage == expected.coverage
    for key, timeline in expected.timelines.items():
        assert len(set(timeline.seconds.tolist())) > 3
        np.testing.assert_array_equal(actual.timelines[key].seconds, timeline.seconds)
        assert actual.timelines[key].score == timeline.score
        assert actual.timelines[key].labels == timeline.labels
    return [result.chunk for result in chunk_results] if isinstance(chunk_results, list) else None


def get_full_pass_chunks(harness):
    arguments = harness.get_task_arguments(worker_tasks.analyse_chunk)
    return [chunk for request, chunk, _ in arguments if not request.triage]


@pytest.mark.parametrize("name", VARIANTS)
def test_chunked_scores_equal_those_of_one_worker(harness, models, monkeypatch, name):
    path = write_video(harness, name)
    for triage in (True, False):
        merged = scan_in_chunks(harness, models, monkeypatch, path, triage=triage)
        assert merged == [Chunk(0, 1), Chunk(1, 2), Chunk(2, 3), Chunk(3, None)]


@pytest.mark.usefixtures("models")
def test_bundled_model_scores_equal_those_of_one_worker(harness, monkeypatch):
    path = write_video(harness, "open.mkv")
    assert len(scan_in_chunks(harness, ["violence"], monkeypatch, path)) > 1


def test_frame_model_alone_is_chunked(harness, models, monkeypatch):
    assert (
        len(scan_in_chunks(harness, models[1:], monkeypatch, write_video(harness, "open.mkv"))) == 4
    )


@pytest.mark.parametrize("name", ["open.ts", "mpeg2.mpg"])
def test_concatenated_recordings_are_analysed_completely(harness, models, monkeypatch, name):
    path = write_video(harness, name)
    path.write_bytes(path.read_bytes() * 2)
    scan_in_chunks(harness, models[1:], monkeypatch, path)
    assert harness.read_files()[name].analysed_seconds == pytest.approx(132, abs=0.5)


def test_one_worker_continues_from_a_corrupt_chunk(harness, models, monkeypatch):
    path = write_video(harness, "h264.mp4", audio=None)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 2000] = bytes(2000)
    path.write_bytes(data)
    assert scan_in_chunks(harness, models, monkeypatch, path) == [Chunk(0, 1), Chunk(1, None)]
    assert harness.read_files()["h264.mp4"].status == "partial"


def test_truncated_video_is_chunked_and_stays_partial(harness, models, monkeypatch):
    path = write_video(harness, "open.mkv")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert len(scan_in_chunks(harness, models[1:], monkeypatch, path)) == 3
    assert harness.read_files()["open.mkv"].status == "partial"


@pytest.mark.parametrize(
    ("variant", "merged"),
    [
        ({"gop": 450}, [Chunk(0, 1), Chunk(2, 3)]),
        ({"gop": 9999}, [Chunk(0, 1)]),
        ({"gop": 23, "container": "h264"}, None),
        ({"gop": 23, "second_track": make_frames()}, None),
    ],
)
def test_few_key_frames_or_no_index_change_no_score(harness, models, monkeypatch, variant, merged):
    assert (
        scan_in_chunks(harness, models[1:], monkeypatch, write_video(harness, "a", **variant))
        == merged
    )


def test_video_without_an_index_is_not_chunked(harness, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (660, 48, 64), np.uint8)
    path = write_clip(harness.drive / "a", noise, 10, gop=10, container="matroska")
    content = path.read_bytes()
    monkeypatch.setattr(chunks, "_MIN_PROBE_BUDGET_BYTES", len(content) // 2)
    heartbeats = []
    assert chunks.probe_for_chunking(io.BytesIO(content), triage=True, heartbeat=lambda: None)
    assert not chunks.probe_for_chunking(
        io.BytesIO(content[:-9999]), triage=True, heartbeat=lambda: heartbeats.append(1)
    )
    assert len(heartbeats) > 3


def test_worker_crash_in_a_chunk_falls_back_to_one_worker(harness, models):
    def crash_on_chunk(task):
        if task.func is worker_tasks.analyse_chunk:
            raise WorkerFailedError("the worker crashed")

    write_video(harness, "h264.mp4")
    harness.before_task = crash_on_chunk
    assert harness.scan(models=models, limits=Limits(jobs=4))["h264.mp4"].status == "complete"


def test_timestamp_jump_stops_the_chunking(harness, models, monkeypatch):
    times = np.arange(660) / 10 + 15 * (np.arange(660) >= 100)
    path = write_video(harness, "a.ts", container="mpegts", gop=10, times=times)
    assert scan_in_chunks(harness, models[1:], monkeypatch, path) is None
    assert len(get_full_pass_chunks(harness)) == 2


def test_chunks_whose_boundary_frames_differ_are_not_merged(harness, models, monkeypatch):
    """Simulates decoder state that a seek loses."""
    add, grey = chunks._ChunkTrack.add_packet, DecodedFrame.to_grey
    after_seek = False

    def record_seek(track, packet):
        nonlocal after_seek
        after_seek = track._chunk.first > 0
        return add(track, packet)

    monkeypatch.setattr(chunks._ChunkTrack, "add_packet", record_seek)
    monkeypatch.setattr(DecodedFrame, "to_grey", lambda *arguments: grey(*arguments) ^ after_seek)
    assert (
        scan_in_chunks(harness, models[1:], monkeypatch, write_video(harness, "h264.mp4")) is None
    )


@pytest.mark.parametrize("second", [9, 19, 39])
def test_static_frame_across_a_section_boundary_does_not_support_itself(
    harness, models, monkeypatch, second
):
    frames = list(make_red_frames(np.linspace(0.01, 0.1, 500)))
    frames[second * 10 : second * 10 + 15] = [np.full((48, 64, 3), (230, 0, 0), np.uint8)] * 15
    path = write_clip(harness.drive / "a.mp4", frames, 10, gop=10)
    # No mirror image confirms it either, and it is too weak to have its neighbours decoded.
    monkeypatch.setattr("sensiscan.channels.frames._MIN_SCORE_TO_MIRROR", 2)
    model = write_frame_model(harness.directory / "strict", threshold=0.95)
    assert len(scan_in_chunks(harness, [model], monkeypatch, path)) == 3
    assert 0.3 < harness.read_files()["a.mp4"].concepts["red"].score < 0.45


def test_neighbours_beyond_a_section_boundary_confirm_a_hit(harness, models, monkeypatch):
    levels = np.linspace(0.01, 0.1, 500)
    levels[196:201] = 0.9
    path = write_clip(harness.drive / "a.mp4", make_red_frames(levels), 10, gop=10)
    assert len(scan_in_chunks(harness, models[1:], monkeypatch, path)) == 3
    assert harness.read_files()["a.mp4"].concepts["red"].verdict == "flagged"


def test_key_frame_model_is_not_chunked(harness, models):
    model = write_frame_model(harness.directory / "keys", selection="optimal")
    write_video(harness, "h264.mp4")
    assert harness.scan(models=[model], limits=Limits(jobs=4))["h264.mp4"].status == "complete"
    assert harness.get_task_arguments(worker_tasks.probe_file)
    assert not harness.get_task_arguments(worker_tasks.analyse_chunk)


def test_failed_chunk_leaves_the_video_partial(harness, models):
    def fail_third_chunk(task):
        if (
            task.func is worker_tasks.analyse_chunk
            and task.args[1].first == 2
            and not task.args[0].triage
        ):
            raise OSError(errno.EIO, "Input/output error")

    write_video(harness, "h264.mp4")
    harness.before_task = fail_third_chunk
    file = harness.scan(models=models, limits=Limits(jobs=4))["h264.mp4"]
    assert file.status == "partial"
    assert ReasonCode.READ_ERROR in file.reason_codes
    assert [chunk.first for chunk in get_full_pass_chunks(harness)] == [0, 1, 2]


def test_real_workers_give_the_same_case(harness, models, monkeypatch):
    prefixes = []
    monkeypatch.setattr(
        chunked_analysis, "_covers_video", lambda c: prefixes.append(c) or c[-1].end is None
    )
    write_video(harness, "open.mkv")
    expected = harness.scan(models=models)["open.mkv"]
    assert not harness.get_task_arguments(worker_tasks.probe_file)
    harness.case.unlink()
    actual = harness.scan(models=models, real_workers=True, limits=Limits(jobs=2))["open.mkv"]
    assert (actual.status, actual.concepts) == ("complete", expected.concepts)
    assert [len(prefix) for prefix in prefixes] == [4] * 4


@given(st.floats(20.6, 86_400), st.floats(1, 1e5), st.floats(0, 1e6), st.integers(2, 500))
def test_chunks_cover_the_video_and_shrink(seconds, cost, other_cost, worker_count):
    planned = chunked_analysis.plan_chunks(seconds, cost, other_cost, worker_count)
    assert [chunk.first for chunk in planned] == [0, *(chunk.stop for chunk in planned[:-1])]
    assert planned[-1].stop is None
    lengths = [chunk.stop - chunk.first for chunk in planned[:-1]]
    assert lengths == sorted(lengths, reverse=True)
    assert min(lengths, default=1) > 0
    assert len(planned) <= 256
