import numpy as np
import pytest

from sensiscan.analysis.video import analyse_video
from sensiscan.models.loader import load_model
from sensiscan.timeline.segments import find_segments
from sensiscan.types import Status
from tests.support.clips import write_clip
from tests.support.models import make_moving_frames, make_static_frames, write_motion_model


@pytest.fixture(scope="module")
def motion_model(tmp_path_factory):
    return load_model(write_motion_model(tmp_path_factory.mktemp("model") / "motion"))


def analyse_clip(path, model, **options):
    with path.open("rb") as file:
        analysis = analyse_video(file, path.name, [model], **options)
    return analysis.coverage, analysis.timelines[model.info.sha256]


def test_short_event_in_long_video_is_flagged_at_its_time(tmp_path, motion_model):
    frames = make_static_frames(40) + make_moving_frames(2) + make_static_frames(18)
    coverage, timeline = analyse_clip(write_clip(tmp_path / "a.mp4", frames, crf=0), motion_model)
    assert (coverage.status, len(timeline.seconds)) == (Status.COMPLETE, 60)
    (segment,) = find_segments(timeline, 0.5, coverage.duration)
    assert 39 <= segment.start <= 40 < 42 <= segment.end <= 43


def test_clip_shorter_than_a_snippet_is_scored(tmp_path, motion_model):
    _, timeline = analyse_clip(
        write_clip(tmp_path / "a.mp4", make_moving_frames(0.8)), motion_model
    )
    assert timeline.score > 0.9


@pytest.mark.parametrize("seconds", [0.04, 3])
def test_bundled_model_clears_single_frame_and_static_video(tmp_path, seconds):
    clip = write_clip(tmp_path / "a.mp4", make_static_frames(seconds))
    coverage, timeline = analyse_clip(clip, model := load_model("violence"))
    assert coverage.status is Status.COMPLETE
    assert timeline.score < model.info.lower_threshold


def test_motion_model_gives_time_lapse_no_score(tmp_path, motion_model):
    coverage, timeline = analyse_clip(
        write_clip(tmp_path / "a.mp4", make_moving_frames(0.4), fps=1), motion_model
    )
    assert (coverage.status, timeline.score) == (Status.COMPLETE, None)


@pytest.mark.parametrize("make_frames", [make_static_frames, make_moving_frames])
def test_video_with_time_lapse_span_has_no_score_unless_flagged(
    tmp_path, motion_model, make_frames
):
    times = np.concatenate([np.arange(50) / 25, 2 + np.arange(75), 77 + np.arange(25) / 25])
    clip = write_clip(tmp_path / "a.mkv", make_frames(6), container="matroska", times=times)
    coverage, timeline = analyse_clip(clip, motion_model)
    assert coverage.status is Status.COMPLETE
    assert np.flatnonzero(np.isfinite(timeline.seconds)).tolist() == [0, 1, 77]
    assert timeline.score == (
        None if make_frames is make_static_frames else pytest.approx(0.95, abs=0.01)
    )


def test_few_time_lapse_frames_among_many_leave_video_without_score(tmp_path, motion_model):
    times = np.concatenate([np.arange(90) / 25, 4 + np.arange(10)])
    clip = write_clip(tmp_path / "a.mkv", make_static_frames(4), container="matroska", times=times)
    assert analyse_clip(clip, motion_model)[1].score is None


def test_long_static_frame_counts_as_analysed(tmp_path, motion_model):
    times = np.concatenate([np.arange(50) / 25, 30 + np.arange(50) / 25])
    clip = write_clip(tmp_path / "a.mkv", make_moving_frames(4), container="matroska", times=times)
    seconds = analyse_clip(clip, motion_model)[1].seconds
    assert np.flatnonzero(seconds).tolist() == [0, 1, 30, 31]


def test_triage_pass_scores_only_decoded_spans(tmp_path, motion_model):
    clip = write_clip(tmp_path / "a.mp4", make_moving_frames(2) * 40, gop=25)
    coverage, timeline = analyse_clip(clip, motion_model, triage=True)
    assert coverage.status is Status.TRIAGED
    assert 0 < np.isfinite(timeline.seconds).mean() < 0.3
    assert np.nanmin(timeline.seconds) > 0.9


def test_second_track_can_flag_the_file(tmp_path, motion_model):
    clip = write_clip(tmp_path / "a.mp4", make_static_frames(2), second_track=make_moving_frames(2))
    assert analyse_clip(clip, motion_model)[1].score > 0.9


@pytest.mark.corpus
def test_bundled_model_finds_fight_in_long_video(tmp_path, corpus):
    import av

    def read_frames(name):
        with av.open(str(corpus / name)) as clip:
            return [
                f.to_ndarray(width=384, height=288, format="gray") for f in clip.decode(video=0)
            ]

    negative, positive = (
        read_frames("everyday/negative/everyday_000.mp4"),
        read_frames("hockey/positive/hockey_001.mp4"),
    )
    model = load_model("violence")
    coverage, timeline = analyse_clip(
        write_clip(tmp_path / "a.mp4", 3 * negative + 2 * positive + 3 * negative), model
    )
    (segment,) = find_segments(timeline, model.info.threshold, coverage.duration)
    assert (segment.start + segment.end) / 2 == pytest.approx(coverage.duration / 2, abs=1.5)
