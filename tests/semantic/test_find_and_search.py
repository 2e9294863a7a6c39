"""`scan --find`, `search` and `train` on the tiny network, whose embeddings are meaningless."""

import json
import socket
import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pytest

import sensiscan
from sensiscan import Progress, Recipe, Status, Verdict
from sensiscan.case import embeddings
from sensiscan.cli.app import run_cli
from sensiscan.errors import CaseError, ModelError, UsageError
from sensiscan.inference.weights import PINNED_SHA256, WEIGHTS_FILENAME
from sensiscan.models.loader import load_model
from tests.support.clips import write_clip
from tests.support.scanning import compute_sha256
from tests.support.scenes import BLUE, FRAME_RATE, GREEN, RED, draw_scene, draw_scene_sequence

pytestmark = pytest.mark.semantic


def write_scene_clip(harness, name, *scenes, **options):
    return write_clip(
        harness.drive / name, draw_scene_sequence(*scenes), FRAME_RATE, gop=FRAME_RATE, **options
    )


def read_timelines(case, concept):
    with sensiscan.open_case(case) as opened_case:
        return {
            file.path: (file.status, file.concepts[concept], timeline.seconds.tobytes())
            for file in opened_case.files()
            for model, timeline in opened_case.timelines(file)
            if model.info.concept == concept
        }


def write_query_picture(harness, colour):
    path = harness.directory / "query.png"
    cv2.imwrite(path, draw_scene(colour, width=640, height=480)[..., ::-1])
    return path


def test_scan_without_weights_names_the_pull_command_and_creates_no_case(
    uninstalled_weights, harness
):
    write_scene_clip(harness, "a.mp4", (RED, 1))
    for options in ({"find": "a dog"}, {"models": ["violence-semantic"]}):
        with pytest.raises(ModelError, match="sensiscan models pull"):
            harness.scan(**options)
    assert not harness.case.exists()


def test_text_becomes_a_concept_offline_and_the_case_records_the_weights(
    tiny_weights, harness, monkeypatch
):
    class OfflineSocket(socket.socket):
        def __init__(self, family=-1, type=-1, proto=-1, fileno=None):
            # asyncio wraps the descriptors of a socket pair.
            assert family == socket.AF_UNIX, "the scan opened a network socket"
            assert fileno is not None, "the scan opened a socket"
            super().__init__(family, type, proto, fileno)

    monkeypatch.setattr(socket, "socket", OfflineSocket)
    write_scene_clip(harness, "a.mp4", (RED, 2), (BLUE, 2))
    file = harness.scan(find=["=A  brown dog, jumping!"])["a.mp4"]
    assert set(file.concepts) == {"motion", "A brown dog, jumping!"}
    assert file.concepts["A brown dog, jumping!"].verdict is not Verdict.INCONCLUSIVE
    with sensiscan.open_case(harness.case) as case:
        assert (
            json.loads(case.models[1].info.manifest)["channel"]["weights"]
            == PINNED_SHA256[WEIGHTS_FILENAME]
        )
        assert len(set(case.timelines(file)[1][1].seconds.tolist())) > 1


def test_text_that_normalizes_to_an_existing_concept_uses_it(tiny_weights, harness):
    write_scene_clip(harness, "a.mp4", (RED, 1))
    file = harness.scan(find=["Motion!", "A dog", "a  dog."])["a.mp4"]
    assert set(file.concepts) == {"motion", "A dog"}
    with sensiscan.open_case(harness.case) as case:
        assert [model.info.concept for model in case.models] == ["motion", "motion", "A dog"]


def test_new_text_is_scored_from_stored_embeddings_as_in_a_new_scan(
    tiny_weights, harness, monkeypatch
):
    monkeypatch.setattr(embeddings, "_MAX_FRAMES_PER_ROW", 4)
    write_scene_clip(harness, "long.mp4", (RED, 12), (BLUE, 12))
    write_scene_clip(harness, "tracks.mp4", (RED, 3), second_track=draw_scene_sequence((GREEN, 3)))
    write_clip(harness.drive / "static.mp4", [draw_scene(RED)] * 30, FRAME_RATE)
    truncated = write_scene_clip(harness, "truncated.mkv", (GREEN, 9), container="matroska")
    truncated.write_bytes(truncated.read_bytes()[: truncated.stat().st_size * 2 // 3])
    harness.scan(find="a fox")
    files = harness.scan(find=["a fox", "a dog"])
    assert harness.analyses == []
    assert files["truncated.mkv"].status is Status.PARTIAL
    assert files["truncated.mkv"].concepts["a dog"].verdict is not Verdict.NOT_FLAGGED
    harness.scan(find="a dog")
    assert harness.tasks == []

    from_embeddings, harness.case = (
        read_timelines(harness.case, "a dog"),
        harness.directory / "new.db",
    )
    harness.scan(find="a dog")
    assert len(from_embeddings) == 4
    assert from_embeddings == read_timelines(harness.case, "a dog")


def test_triage_embeddings_never_give_not_flagged_or_replace_full_ones(tiny_weights, harness):
    write_scene_clip(harness, "long.mp4", (RED, 24))
    harness.scan(find="a fox", triage=True)
    assert sensiscan.search(harness.case, "a fox").partly_searched == 1
    file = harness.scan(find="a dog", triage=True)["long.mp4"]
    assert file.concepts["a dog"].verdict is not Verdict.NOT_FLAGGED
    harness.scan(find="a dog")
    assert harness.analyses == [("long.mp4", "full")]
    with closing(sqlite3.connect(harness.case)) as connection:
        db = type("Db", (), {"conn": connection})
        triage_embeddings = embeddings.read_content_embeddings(
            db, file.content_id, PINNED_SHA256[WEIGHTS_FILENAME]
        )
        embeddings.store_embeddings(db, file.content_id, Status.TRIAGED, triage_embeddings)
        assert embeddings.count_embedded_files(db, PINNED_SHA256[WEIGHTS_FILENAME]) == (1, 0, 0)


def test_search_needs_no_evidence_and_counts_files_without_embeddings(
    tiny_weights, harness, capsys
):
    write_scene_clip(harness, "early.mp4", (GREEN, 2))
    harness.scan()
    with pytest.raises(CaseError, match="no embeddings"):
        sensiscan.search(harness.case, "a dog")
    (harness.drive / "early.mp4").unlink()
    harness.write_file(
        "copy.mp4", write_scene_clip(harness, "a.mp4", (RED, 14), (GREEN, 2), (RED, 2)).read_bytes()
    )
    write_scene_clip(harness, "b.mp4", (BLUE, 3))
    files = harness.scan(find="a dog", real_workers=True, same_exhibit=True)
    harness.drive.rename(harness.directory / "gone")

    result = sensiscan.search(harness.case, like=write_query_picture(harness, GREEN))
    best = result.moments[0]
    assert 14 <= best.time < 16
    assert {file.path[-5:] for file in (best.file, *best.copies)} == {"a.mp4", "y.mp4"}
    assert len(result.moments) == 3
    assert (result.searched, result.partly_searched, result.not_searched) == (3, 0, 1)

    with pytest.raises(SystemExit):
        run_cli(["search", str(harness.case), "a", "dog", "--json", "--limit", "1"])
    output = capsys.readouterr()
    highest = max(file.concepts["a dog"].score or 0 for file in files.values())
    assert json.loads(output.out)["score"] == pytest.approx(highest, abs=1e-3)
    assert "(no embeddings): 1 file" in output.err


def test_pictures_are_found_ranked_and_rescored_from_their_embeddings(tiny_weights, harness):
    for name, colour in (("red.png", RED), ("green.png", GREEN)):
        harness.write_file(name, write_query_picture(harness, colour).read_bytes())
    harness.scan(find="a dog")
    result = sensiscan.search(harness.case, like=harness.drive / "green.png")
    assert [moment.file.path[-7:] for moment in result.moments] == ["een.png", "red.png"]
    assert (result.searched, result.pictures) == (2, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("sensiscan.analysis.picture.PictureReader")
        files = harness.scan(find="a cat")
    for moment in sensiscan.search(harness.case, "a cat").moments:
        file = files[moment.file.path.rpartition("/")[2]]
        assert file.status == "complete"
        assert file.concepts["a cat"].score == pytest.approx(moment.score, abs=1e-3)


def test_search_reports_unfinished_scans_and_skipped_files(tiny_weights, harness, capsys):
    write_scene_clip(harness, "a.mp4", (RED, 1))
    harness.write_file("photo.png", write_query_picture(harness, RED).read_bytes())
    known_list = harness.directory / "known.txt"
    known_list.write_text(
        compute_sha256(write_scene_clip(harness, "known.mp4", (BLUE, 1)).read_bytes())
    )
    harness.scan(find="a dog", known=[known_list], pictures=False)
    assert sensiscan.search(harness.case, "a dog").warnings == []

    def raise_interrupt(task):
        raise KeyboardInterrupt

    write_scene_clip(harness, "late.mp4", (GREEN, 1))
    harness.before_task = raise_interrupt
    with pytest.raises(KeyboardInterrupt):
        harness.scan(find="a dog", known=[known_list])
    with pytest.raises(SystemExit):
        run_cli(["search", str(harness.case), "a dog"])
    output = capsys.readouterr().err
    assert "WARNING: The last scan has not finished" in output
    assert "Never searched: 1 picture and 1 known file." in output


def test_video_with_an_unembedded_track_is_partly_searched(tiny_weights, harness):
    write_scene_clip(harness, "tracks.mp4", (RED, 1), second_track=draw_scene_sequence((GREEN, 1)))
    harness.scan(find="a dog")
    assert sensiscan.search(harness.case, "a dog").searched == 1
    with closing(sqlite3.connect(harness.case)) as connection, connection:
        connection.execute(
            """UPDATE embeddings SET spans = x'', vectors = x''
               WHERE track = (SELECT max(track) FROM embeddings)"""
        )
    result = sensiscan.search(harness.case, "a dog")
    assert (result.searched, result.partly_searched) == (0, 1)


def test_transparent_query_pixels_are_treated_as_grey(tiny_weights, harness):
    drawing = np.zeros((224, 224, 4), np.uint8)
    drawing[64:160, 64:160, 3] = 255
    cv2.imwrite(harness.directory / "logo.png", drawing)
    on_grey = np.where(drawing[..., 3:], drawing[..., :3], np.uint8(192))
    write_clip(harness.drive / "logo.mp4", [on_grey] * FRAME_RATE, FRAME_RATE)
    write_clip(harness.drive / "black.mp4", [on_grey * 0] * FRAME_RATE, FRAME_RATE)
    harness.scan(find="a dog")
    best = sensiscan.search(harness.case, like=harness.directory / "logo.png").moments[0]
    assert best.file.path.endswith("logo.mp4")


def test_search_excludes_replaced_content(tiny_weights, harness):
    write_scene_clip(harness, "a.mp4", (RED, 2))
    harness.scan(find="a dog")
    write_scene_clip(harness, "a.mp4", (BLUE, 3))
    current = harness.scan(find="a dog")["a.mp4"]
    assert [m.file.id for m in sensiscan.search(harness.case, "a dog").moments] == [current.id]


def test_search_rejects_invalid_queries(tiny_weights, harness):
    video = write_scene_clip(harness, "a.mp4", (RED, 1))
    harness.scan(find="a dog")
    for query, cause in (
        ({}, "either"),
        ({"text": "a dog", "like": video}, "either"),
        ({"like": video}, "not a picture"),
        ({"like": harness.write_file("empty.png", b"")}, "not a picture"),
        ({"like": harness.directory / "none.png"}, "no such file"),
    ):
        with pytest.raises(UsageError, match=cause):
            sensiscan.search(harness.case, **query)


def test_verify_detects_modified_embeddings(tiny_weights, harness):
    write_scene_clip(harness, "a.mp4", (RED, 2))
    harness.scan(find="a dog")
    assert sensiscan.verify(harness.case, log_only=True).ok
    with closing(sqlite3.connect(harness.case)) as connection, connection:
        connection.execute("UPDATE embeddings SET vectors = zeroblob(length(vectors))")
    assert not sensiscan.verify(harness.case, log_only=True).ok


@pytest.mark.parametrize(
    "recipe",
    [{"channels": "semantic"}, {"channels": "semantic+hog:pixels=10000", "hints": ["a red dot"]}],
)
def test_semantic_model_trains_on_few_clips(tiny_weights, harness, recipe):
    for index in range(4):
        for label, colour in (("positive", RED), ("negative", (BLUE, GREEN)[index % 2])):
            shade = tuple(value + 8 * index for value in colour)
            write_clip(
                harness.directory / "clips" / label / f"{index}.mp4",
                draw_scene_sequence((shade, 3)),
                FRAME_RATE,
            )
    model, options = (
        harness.directory / "red",
        {"cache": harness.directory, "progress": Progress(jobs=1)},
    )
    sensiscan.train([harness.directory / "clips"], "red", model, Recipe(**recipe), **options)
    assert PINNED_SHA256[WEIGHTS_FILENAME] in load_model(model).info.manifest

    write_scene_clip(harness, "a.mp4", (BLUE, 5), (RED, 5), (GREEN, 5))
    write_scene_clip(harness, "b.mp4", (BLUE, 4))
    slides = [draw_scene(BLUE), draw_scene(RED), draw_scene(BLUE), draw_scene(BLUE)]
    write_clip(harness.drive / "slides.mp4", slides, FRAME_RATE, times=[0, 6, 14, 18])
    result = {name: file.concepts["red"] for name, file in harness.scan(models=[model]).items()}
    assert result["b.mp4"].verdict is Verdict.NOT_FLAGGED
    for name, span in (("a.mp4", (5, 10)), ("slides.mp4", (6, 14))):
        (segment,) = result[name].segments
        np.testing.assert_allclose((segment.start, segment.end), span, atol=1)
    assert sensiscan.search(harness.case, like=write_query_picture(harness, RED)).searched == 3
