"""End-to-end training and evaluation, on discs that shake (positive) or drift (negative)."""

import json
import os
import shutil
from unittest import mock

import numpy as np
import pytest

from sensiscan import Progress, Recipe, evaluate, load_model, train
from sensiscan.analysis.video import analyse_video
from sensiscan.cli.app import run_cli
from sensiscan.errors import DatasetError, SensiscanError, UsageError
from sensiscan.timeline.segments import find_segments
from sensiscan.training import feature_cache, svm
from sensiscan.training.dataset import load_clips
from tests.support.clips import generate_tone, write_clip
from tests.support.models import make_moving_frames

FLOW, TROF = "flow:pixels=10000", "trof:pixels=20000:octaves=1"
SINGLE_JOB = Progress(jobs=1)


def make_shaking_frames(seconds, seed):
    return make_moving_frames(seconds, seed=seed, hertz=2.5)


def make_drifting_frames(seconds, seed):
    return make_moving_frames(seconds, seed=seed, hertz=0.5)


def make_event_frames(seed, seconds_before=4, seconds_after=4):
    """Return 4 s of shaking between two periods of drifting."""
    before, after = (make_drifting_frames(s, seed) for s in (seconds_before, seconds_after))
    return before + make_shaking_frames(4, seed) + after


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    dataset = tmp_path_factory.mktemp("discs")
    for k in range(6):
        high, low = (
            {"audio": generate_tone(3, hertz + 9 * k)} if k else {} for hertz in (300, 100)
        )
        write_clip(dataset / f"Positive/{k}.mp4", make_shaking_frames(3, k), **high)
        write_clip(dataset / f"negative/deep/{k}.mp4", make_drifting_frames(3, 10 + k), **low)
    write_clip(dataset / "Positive/<b>long.mp4", make_event_frames(20))
    (dataset / "annotations.csv").write_text("file;start;end\n<b>long.mp4;0:04;0:08\n")
    (dataset / "negative/notes.txt").write_text("not a video")
    return dataset


def score_video(model, path):
    with path.open("rb") as file:
        return analyse_video(file, path.name, [model]).timelines[model.info.sha256]


def train_model(dataset, tmp_path, cache_directory, **recipe):
    output = tmp_path / "model"
    result = train(
        [dataset], "shaking", output, Recipe(**recipe), cache=cache_directory, progress=SINGLE_JOB
    )
    return load_model(output), result


def run_command(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        run_cli([str(argument) for argument in arguments])
    return exit_info.value.code


@pytest.mark.parametrize("fusion", ["threshold", "logistic", "bayes", "svm"])
def test_trained_model_locates_event_in_new_video(dataset, tmp_path, cache_directory, fusion):
    channels = f"{FLOW}+surf:pixels=10000,{TROF}:length=3:step=2,mfcc"
    model, _ = train_model(
        dataset, tmp_path, cache_directory, channels=channels, fusion=fusion, copies=0
    )
    video = write_clip(tmp_path / "a.mp4", make_event_frames(99, 10, 6))
    (segment,) = find_segments(score_video(model, video), model.info.threshold, 20)
    assert (segment.start, segment.end) == pytest.approx((10, 14), abs=1)


def test_video_pooling_gives_one_score_to_all_seconds(dataset, tmp_path, cache_directory):
    model, _ = train_model(dataset, tmp_path, cache_directory, channels=FLOW, pooling="video")
    positive, negative = (
        score_video(model, write_clip(tmp_path / "a.mp4", make_frames(5, 99)))
        for make_frames in (make_shaking_frames, make_drifting_frames)
    )
    assert negative.score < model.info.threshold < positive.score
    assert positive.seconds.tolist() == [positive.score] * 5


def test_vote_pooling_scores_fraction_of_positive_frames(tmp_path, cache_directory):
    def make_frames(is_bright, seed, seconds=2):
        return [
            frame if is_bright else frame.T[:96, :96] // 9 * (np.arange(96) % 9).astype(np.uint8)
            for frame in make_drifting_frames(seconds, seed)
        ]

    for k in range(3):
        write_clip(tmp_path / f"set/positive/{k}.mp4", [f[:, :96] for f in make_frames(True, k)])
        write_clip(tmp_path / f"set/negative/{k}.mp4", make_frames(False, k))
    options = {"channels": "surf:pixels=20000", "pooling": "vote", "copies": 0}
    model, _ = train_model(tmp_path / "set", tmp_path, cache_directory, **options)
    mixed = [f[:, :96] for f in make_frames(True, 9, 3)] + make_frames(False, 9, 1)
    timeline = score_video(model, write_clip(tmp_path / "a.mp4", mixed))
    assert timeline.score == pytest.approx(0.75, abs=0.13)


def test_audio_model_gives_no_score_to_silent_video(dataset, tmp_path, cache_directory):
    model, _ = train_model(dataset, tmp_path, cache_directory, channels="prosody", copies=0)

    def score_clip(repeat_count=1, **options):
        frames = make_drifting_frames(3, 0) * repeat_count
        return score_video(model, write_clip(tmp_path / "a.mp4", frames, **options)).score

    assert score_clip() is None
    assert score_clip(audio=generate_tone(3, 0)) is None
    assert score_clip(audio=generate_tone(3, 318)) > model.info.threshold
    assert score_clip(audio=generate_tone(3, 118)) < model.info.threshold
    assert score_clip(repeat_count=4, audio=generate_tone(3, 118)) is None


def test_unannotated_time_suffices_as_negative_class(tmp_path, cache_directory):
    for k in range(4):
        write_clip(tmp_path / f"set/positive/{k}.mp4", make_event_frames(k))
    rows = "".join(f"{k}.mp4,4,8\n" for k in range(4))
    (tmp_path / "set/annotations.csv").write_text(f"file,start,end\n{rows}")
    with pytest.raises(DatasetError, match="negative videos"):
        train_model(tmp_path / "set", tmp_path, cache_directory, channels=FLOW, pooling="video")
    model, result = train_model(
        tmp_path / "set", tmp_path, cache_directory, channels=FLOW, copies=0
    )
    assert result.error_rates[0].true_negative_rate is None
    timeline = score_video(model, write_clip(tmp_path / "a.mp4", make_event_frames(99)))
    (segment,) = find_segments(timeline, model.info.threshold, 12)
    assert (segment.start, segment.end) == pytest.approx((4, 8), abs=1)


def test_channel_without_descriptors_fails_before_any_classifier(
    dataset, tmp_path, cache_directory
):
    with (
        mock.patch("sensiscan.training.trainer.train_classifier", side_effect=AssertionError),
        pytest.raises(DatasetError, match="mfcc has too few descriptors"),
    ):
        train_model(dataset, tmp_path, cache_directory, channels=f"{FLOW},mfcc:silence=0", copies=0)


def test_invalid_protocol_fails_before_videos_are_read(dataset):
    with pytest.raises(UsageError, match="protocol"):
        evaluate([dataset], [Recipe()], "3by2", progress=Progress(mock.Mock(side_effect=OSError)))


def test_worker_crash_raises_sensiscan_error():
    with pytest.raises(SensiscanError, match="Step: a worker process died"):
        list(Progress(jobs=2).run_tasks("Step", os._exit, [(1,), (1,)]))


def test_symlinked_directories_are_read_once(dataset, tmp_path):
    (tmp_path / "negative").mkdir()
    (tmp_path / "negative/elsewhere").symlink_to(dataset / "negative")
    (tmp_path / "negative/loop").symlink_to(tmp_path / "negative")
    assert len(load_clips([tmp_path], SINGLE_JOB)) == 6


@pytest.mark.parametrize("name", ["annotations.ods", "Annotation.csv", "groups.csv.txt"])
def test_table_with_similar_name_is_rejected(dataset, tmp_path, name):
    (tmp_path / "negative").symlink_to(dataset / "negative")
    (tmp_path / name).touch()
    with pytest.raises(DatasetError, match=f"{name} is not read"):
        load_clips([tmp_path], SINGLE_JOB)


def test_group_whitespace_is_normalized_and_ungrouped_videos_are_reported(dataset, tmp_path):
    (tmp_path / "negative").symlink_to(dataset / "negative")
    (tmp_path / "groups.csv").write_text("file,group\n0,cam 1\n1,Cam\xa01\n2,\n", "utf-8-sig")
    messages = []
    clips = load_clips([tmp_path], Progress(say=messages.append))
    assert len({clip.group for clip in clips}) == 5
    assert "no group to 4 of the videos" in messages[0]


def test_unspecified_options_are_selected_and_reported(dataset, tmp_path, cache_directory):
    with mock.patch("sensiscan.training.recipe.CANDIDATE_CHANNELS", f"surf:pixels=10000,{FLOW}"):
        model, result = train_model(dataset, tmp_path, cache_directory, copies=0)
    assert [channel.name for channel in model.detector.channels] == ["flow"]
    labels = {remark.partition(":")[0] for remark in result.remarks}
    assert {"Channels", "Fusion", "Smoothing", "Threshold"} <= labels
    assert (result.error_rates[0].positives, result.error_rates[0].negatives) == (7, 6)


def test_hard_negatives_are_mined_beyond_snippet_limit(dataset, tmp_path, cache_directory):
    with mock.patch.multiple(svm, MAX_SNIPPETS_PER_CLASS=8, MAX_HARD_NEGATIVES=2):
        _, result = train_model(dataset, tmp_path, cache_directory, channels=FLOW)
    assert "from 18 of" in result.remarks[0]
    assert "2 of them mined" in result.remarks[0]


def train_and_get_hash(dataset, tmp_path, **recipe):
    shutil.rmtree(tmp_path / "model", ignore_errors=True)
    model, _ = train_model(dataset, tmp_path, tmp_path / "c", channels=FLOW, **recipe)
    return model.info.sha256


def test_second_training_uses_cache_and_gives_same_model(dataset, tmp_path):
    expected_hash = train_and_get_hash(dataset, tmp_path)
    with mock.patch.object(feature_cache, "FeatureExtractor", side_effect=AssertionError):
        assert train_and_get_hash(dataset, tmp_path) == expected_hash


def test_corrupt_cache_entries_are_rebuilt(dataset, tmp_path):
    expected_hash = train_and_get_hash(dataset, tmp_path, copies=0)
    entries = sorted(tmp_path.glob("c/*/*"))
    for entry, suffix in zip(entries, ["values", "times", "json"] * 2, strict=False):
        (file,) = entry.glob(f"*.{suffix}")
        os.truncate(file, 16) if entry in entries[:3] else file.unlink()
    assert train_and_get_hash(dataset, tmp_path, copies=0) == expected_hash


def test_interrupted_worker_leaves_no_temporary_files(dataset, tmp_path):
    def raise_interrupt(file, name, channels, entry, store, staging):
        (staging / "partial").touch()
        raise KeyboardInterrupt

    with (
        mock.patch("sensiscan.training.feature_cache._fill_entry", raise_interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        train_model(dataset, tmp_path, tmp_path / "c", channels=FLOW)
    assert not list(tmp_path.glob("c/*/*"))


def test_uninformative_labels_evaluate_near_chance(tmp_path, cache_directory):
    for k in range(40):
        write_clip(
            tmp_path / ["positive", "negative"][k % 2] / f"{k}.mp4",
            make_shaking_frames(1, k // 2 + 50 * (k % 2)),
        )
    result = evaluate(
        [tmp_path], [Recipe(channels=FLOW)], "2", cache=cache_directory, progress=SINGLE_JOB
    )
    assert result.summary.configurations[FLOW].folders[tmp_path.name].files.auc < 0.75


def test_duplicates_share_a_group_and_truncated_file_is_reported(
    dataset, tmp_path, cache_directory
):
    shutil.copytree(dataset, tmp_path / "set")
    shutil.copy(dataset / "Positive/1.mp4", tmp_path / "set/Positive/duplicate.mp4")
    (tmp_path / "set/negative/truncated.mp4").write_bytes(
        (dataset / "Positive/1.mp4").read_bytes()[:2000]
    )
    groups = {
        str(c.path.relative_to(tmp_path)): c.group
        for c in load_clips([tmp_path / "set"], SINGLE_JOB)
    }
    assert groups["set/Positive/duplicate.mp4"] == groups["set/Positive/1.mp4"]
    messages, recipe = [], Recipe(channels=FLOW, copies=0)
    train(
        [tmp_path / "set"],
        "x",
        tmp_path / "m",
        recipe,
        cache=cache_directory,
        progress=Progress(say=messages.append, jobs=1),
    )
    assert [line for line in messages if "Skipped" in line and "truncated.mp4" in line]


def test_suggested_scan_command_does_not_name_bundled_model(
    dataset, tmp_path, cache_directory, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    options = ["--channels", FLOW, "--cache", cache_directory, "--copies", 0, "--jobs", 1]
    assert run_command("train", dataset, "--concept", "x", "-o", "violence", *options) == 0
    assert "--model ./violence" in capsys.readouterr().out


def test_train_scan_and_evaluate_commands(dataset, tmp_path, cache_directory, capsys):
    model, html_path = tmp_path / "model", tmp_path / "page.html"
    common_options = ["--channels", FLOW, "--cache", cache_directory, "--copies", 0]
    options = ["--concept", "shaking", "-o", model, "--jobs", 2]
    assert run_command("train", dataset, *common_options, *options) == 0
    assert "Threshold:" in capsys.readouterr().out
    options = ["--model", model, "--case", tmp_path / "c.db"]
    assert run_command("scan", dataset / "Positive/0.mp4", *options) == 0
    assert "shaking" in capsys.readouterr().out

    options = ["--model", model, "--protocol", "3x2", "--json", "--html", html_path, "--jobs", 1]
    assert run_command("evaluate", dataset, *common_options, *options) == 0
    report = json.loads(capsys.readouterr().out)
    for results in report["configurations"].values():
        assert len(results["splits"]) == 6
        assert results["folders"][dataset.name]["files"]["balanced_accuracy"] > 0.75
        assert results["folders"][dataset.name]["map2014"] > 0.6
    assert len(report["comparisons"]) == 2
    assert "&lt;b&gt;long.mp4" in html_path.read_text()
    assert "<b>" not in html_path.read_text()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("{tmp}/nowhere", 2, "no such directory"),
        ("{tmp}/empty", 1, "no videos"),
        ("{tmp}/one", 1, "negative videos"),
        ("{set} --channels trof,colour", 2, "no channel 'colour'"),
        ("{set} --channels trof:octaves=9", 2, "octaves"),
        ("{set} --concept ../x", 2, "--concept '../x' must be"),
        ("{set} --threshold 2", 2, "threshold"),
        ("{set} -o {set}", 2, "not empty"),
        ("{set} -o {tmp}/nowhere/model", 1, "cannot write"),
        ("{set} --member nudity", 2, "--ensemble"),
        ("{set} --false-alarms 0.1", 1, "only negatives"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    dataset, tmp_path, capsys, arguments, status, message
):
    (tmp_path / "empty").mkdir()
    shutil.copytree(dataset / "Positive", tmp_path / "one/positive")
    before = sorted(tmp_path.rglob("*"))
    options = arguments.format(tmp=tmp_path, set=dataset).split()
    common_options = ["--concept", "x", "-o", tmp_path / "model", "--cache", tmp_path / "cache"]
    assert run_command("train", *common_options, *options) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(tmp_path.rglob("*")) == before
