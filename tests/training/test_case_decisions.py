"""Training on examiners' decisions, and on a directory without positive/ and negative/."""

import math
import zipfile
import zlib

import pytest

from sensiscan import Progress, Recipe, load_model, train
from sensiscan.case.decision_recorder import DecisionRecorder
from sensiscan.case.records import Outcome
from sensiscan.errors import DatasetError
from sensiscan.training.dataset import load_clips
from tests.support.clips import write_clip
from tests.support.models import make_moving_frames
from tests.support.scanning import compute_sha256, make_clip


def test_training_on_a_case_reads_archive_members(harness):
    with zipfile.ZipFile(harness.drive / "phone.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for k in range(4):
            write_clip(harness.drive / f"slow{k}.mp4", make_moving_frames(3, seed=k, hertz=0.5))
            fast = write_clip(
                harness.directory / "fast.mp4", make_moving_frames(3, seed=9 + k, hertz=2.5)
            )
            archive.write(fast, f"fast{k}.mp4")
    harness.scan()
    for name, file in harness.read_files(videos_only=True).items():
        [concept] = file.concepts
        outcome = Outcome.CONFIRMED if "fast" in name else Outcome.REJECTED
        DecisionRecorder(harness.case, "Name").record_outcome(file.sha256, concept, outcome)
    recipe, output = Recipe(channels="flow:pixels=10000"), harness.directory / "model"
    cache, messages = harness.directory / "cache", []
    progress = Progress(say=messages.append, jobs=1)
    train([harness.case], concept, output, recipe, cache=cache, progress=progress)
    assert any("everyday negatives" in message for message in messages)
    # Ciphertext does not compress, and is only in a directory that is removed at exit.
    matrices = list(cache.rglob("*.values"))
    assert len(matrices) == 16
    assert all(path.parents[1].suffix == ".part" for path in matrices)
    assert all(len(zlib.compress(path.read_bytes())) >= path.stat().st_size for path in matrices)

    harness.case = harness.directory / "second.db"
    harness.scan(models=[load_model(output).info.location])
    assert sorted(harness.read_files(verdict="flagged")) == [
        f"phone.zip/fast{k}.mp4" for k in range(4)
    ]


def test_case_yields_only_decided_and_intact_videos(harness):
    names = ["timed", "untimed", "rejected", "changed", "undecided"]
    contents = {name: make_clip(False, seed=seed) for seed, name in enumerate(names)}
    for name, content in (contents | {"copy": contents["timed"]}).items():
        harness.write_file(f"{name}.mp4", content)
    [concept] = harness.scan()["timed.mp4"].concepts
    with pytest.raises(DatasetError, match="no decisions yet"):
        load_clips([harness.case], Progress(), concept)
    recorder = DecisionRecorder(harness.case, "Name")
    recorder.record_outcome(
        compute_sha256(contents["timed"]), concept, Outcome.CONFIRMED, [(0.5, 1)]
    )
    recorder.record_outcome(compute_sha256(contents["untimed"]), concept, Outcome.CONFIRMED)
    for name in ("rejected", "changed"):
        recorder.record_outcome(compute_sha256(contents[name]), concept, Outcome.REJECTED)
    harness.write_file("changed.mp4", make_clip(True))
    (harness.drive / "copy.mp4").unlink()

    messages = []
    clips = load_clips([harness.case], Progress(say=messages.append), concept)
    assert {clip.path.stem: clip.spans for clip in clips} == {
        "timed": ((0.5, 1),),
        "untimed": ((0, math.inf),),
        "rejected": (),
    }
    assert "changed.mp4: it is missing or has changed since the scan" in messages[0]
    with pytest.raises(DatasetError, match=f"decisions on {concept}, but none on other"):
        load_clips([harness.case], Progress(), "other")


def test_directory_without_classes_yields_annotated_videos(harness):
    for seed, name in enumerate(["a.mp4", "deep/a.mp4", "unlabelled.mp4"]):
        harness.write_file(name, make_clip(False, seed=seed))
    with pytest.raises(DatasetError, match="no videos in positive/, negative/ or annotations"):
        load_clips([harness.drive], Progress())
    harness.write_file("annotations.csv", b"file,start,end\na.mp4,0,1\ndeep/a.mp4,,\n")
    messages = []
    clips = load_clips([harness.drive], Progress(say=messages.append))
    assert [(clip.path, clip.spans) for clip in clips] == [
        (harness.drive / "a.mp4", ((0, 1),)),
        (harness.drive / "deep/a.mp4", ()),
    ]
    assert "Skipped 1 of the videos" in messages[0]
