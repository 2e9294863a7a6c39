import json
import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pytest

import sensiscan
from sensiscan.analysis.video import analyse_chunk, analyse_video, merge_chunk_results
from sensiscan.case.connection import open_for_scan
from sensiscan.case.fingerprints import read_frames, store_fingerprint
from sensiscan.channels.fingerprint import fingerprint_picture
from sensiscan.cli.app import run_cli
from sensiscan.hashlists import HashListError, ListRole, load_hash_list
from sensiscan.kernels.pdq import compute_pdq
from sensiscan.media.chunks import probe_for_chunking
from sensiscan.similarity.frames import decode_frames
from sensiscan.similarity.stills import StillFinder
from sensiscan.similarity.videos import find_overlap
from sensiscan.types import Chunk
from tests.support.clips import write_clip
from tests.support.footage import ALTERATIONS, draw_texture, film_scene
from tests.support.scanning import ScanHarness

FOOTAGE = film_scene(1)
TITLE_CARD = [draw_texture(99)] * 75


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    harness = ScanHarness(tmp_path_factory.mktemp("similar"))
    clips = {name: list(map(alter, FOOTAGE)) for name, alter in ALTERATIONS.items()}
    clips |= {"trim": FOOTAGE[33:83], "titled": TITLE_CARD + FOOTAGE[11:]}
    for seed in (2, 3):
        clips[f"other/card{seed}"] = TITLE_CARD + film_scene(seed, 2)
        clips[f"other/camera{seed}"] = film_scene(seed, 3, background=7)
        clips[f"other/blank{seed}"] = [np.zeros_like(FOOTAGE[0])] * 20 * seed
    for name, frames in clips.items():
        write_clip(harness.drive / f"{name}.mp4", frames, crf=28)
    write_clip(harness.drive / "original.mp4", FOOTAGE, crf=14, gop=25)
    twin = write_clip(harness.drive / "twins/a.mp4", film_scene(4, 1))
    harness.write_file("twins/b.mp4", twin.read_bytes())
    harness.scan()
    return harness


def run_output(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        run_cli([*map(str, arguments)])
    assert exit_info.value.code == 0
    return capsys.readouterr().out.splitlines()


def compute_fingerprint(path, models=()):
    with path.open("rb") as file:
        return analyse_video(file, path.name, models).fingerprint


def format_hash(frame):
    return compute_pdq(frame)[0].tobytes().hex()


def test_only_copies_share_a_group(scanned):
    files = scanned.read_files()
    expected = {name: {"other": None, "twins": 2}.get(name[:5], 1) for name in files}
    assert {name: file.similar_group for name, file in files.items()} == expected
    assert [n for n, f in files.items() if f.is_likely_original and "/" not in n] == [
        "original.mp4"
    ]
    assert files["trim.mp4"].overlap_seconds == pytest.approx(2, abs=0.3)
    assert files["mirror.mp4"].overlap_seconds == pytest.approx(4, abs=0.3)


def test_commands_show_the_group(scanned, capsys):
    lines = run_output(capsys, "similar", scanned.case, "trim.mp4", "--json")
    rows = list(map(json.loads, lines))
    assert len(rows) == len(ALTERATIONS) + 2
    assert rows[0]["path"].endswith("original.mp4")
    assert rows[0]["other_time"] == pytest.approx(33 / 25, abs=0.2)
    assert "(likely original)" in run_output(capsys, "similar", scanned.case, "trim.mp4")[1]
    names = [line.rpartition("drive/")[2] for line in run_output(capsys, "list", scanned.case)]
    stack = names[names.index("original.mp4") :][: len(rows) + 1]
    assert not any("/" in name for name in stack)


def enlarge_frames(frames):
    return [np.kron(frame, np.ones((5, 5), np.uint8)) for frame in frames]


def test_large_video_has_the_frames_that_motion_needs(scanned, tmp_path):
    model = sensiscan.load_model(scanned.model)
    original = write_clip(tmp_path / "original.mp4", enlarge_frames(FOOTAGE[:60]), gop=25)
    trimmed = write_clip(tmp_path / "trimmed.mp4", enlarge_frames(FOOTAGE[12:50]), gop=25)
    dense, excerpt = (
        decode_frames(compute_fingerprint(path, [model]).frames) for path in (original, trimmed)
    )
    assert np.diff(dense["time"]).max() < 0.3
    assert find_overlap(dense, excerpt).first_start == pytest.approx(12 / 25, abs=0.15)
    # Without motion it gives only its key frames and its last, which is enough for one of the two.
    sparse = decode_frames(compute_fingerprint(original).frames)
    assert len(sparse) < len(dense) / 2
    assert find_overlap(sparse, dense)


def test_later_scan_does_not_replace_a_fingerprint_by_a_sparser_one(harness):
    write_clip(harness.drive / "a.mp4", FOOTAGE[:50])
    content_id = harness.scan()["a.mp4"].content_id
    with open_for_scan(harness.case) as db:
        stored = read_frames(db, content_id)
        sparse = fingerprint_picture(FOOTAGE[0], 1, 1)
        store_fingerprint(db, content_id, sensiscan.Status.COMPLETE, sparse, 1)
        assert read_frames(db, content_id) == stored


@pytest.mark.parametrize("gop", [25, 110])
def test_chunks_give_the_fingerprint_of_one_worker(scanned, tmp_path, gop):
    frames = [ALTERATIONS["small"](frame) for frame in film_scene(5, 43)]
    path = write_clip(tmp_path / "long.mp4", frames, gop=gop)
    for models in [], [sensiscan.load_model(scanned.model)]:
        with path.open("rb") as file:
            integrity = probe_for_chunking(file, triage=False, heartbeat=lambda: None).integrity
            results = [
                analyse_chunk(file, "", models, chunk, integrity, triage=False, on_progress=id)
                for chunk in (Chunk(0, 1), Chunk(1, 2), Chunk(2, None))
            ]
            merged = merge_chunk_results(file, list(filter(None, results)), models)
        assert merged.fingerprint == compute_fingerprint(path, models)


def test_worker_count_changes_neither_fingerprints_nor_groups(scanned, tmp_path):
    def read_fingerprints(case_path):
        with sensiscan.open_case(case_path) as case:
            return {
                file.path: (read_frames(case.db, file.content_id), file.similar_group)
                for file in case.files()
            }

    case_path = tmp_path / "parallel.db"
    sensiscan.run_scan(
        scanned.drive, case_path, models=[scanned.model], limits=sensiscan.Limits(jobs=2)
    )
    assert read_fingerprints(case_path) == read_fingerprints(scanned.case)


def test_still_is_found_only_at_its_moment(scanned):
    def find_time(name, frame):
        video = decode_frames(compute_fingerprint(scanned.drive / name).frames)
        picture = decode_frames(fingerprint_picture(frame, 1, 1).frames)
        return StillFinder(video).find_time(picture)

    assert find_time("mirror.mp4", FOOTAGE[58]) == pytest.approx(58 / 25, abs=0.15)
    assert find_time("other/camera2.mp4", film_scene(3, 1, background=7)[5]) is None


def test_scanned_pictures_are_grouped_listed_as_stills_and_matched(harness, tmp_path):
    write_clip(harness.drive / "video.mp4", FOOTAGE)
    images = {"still": FOOTAGE[58], "other": draw_texture(8)}
    images["framed"] = ALTERATIONS["border"](ALTERATIONS["mirror"](FOOTAGE[58]))
    for name, image in images.items():
        harness.write_file(f"{name}.jpg", cv2.imencode(".jpg", image)[1].tobytes())
    files = harness.scan()
    assert {n for n, file in files.items() if file.similar_group} == {"still.jpg", "framed.jpg"}
    assert files["still.jpg"].is_likely_original
    with sensiscan.open_case(harness.case) as case:
        of_video = sensiscan.find_similar(case, files["video.mp4"])
        of_still = sensiscan.find_similar(case, files["still.jpg"])
    assert [each.relation for each in of_video] == ["still", "still"]
    assert [each.relation for each in of_still] == ["altered_copy", "source_video"]
    sensiscan.export(harness.case, tmp_path / "list.pdq", files=["still.jpg"])
    files = harness.scan(alert=[tmp_path / "list.pdq"])
    alerted = {name for name, file in files.items() if "perceptual_alert" in file.concepts}
    assert {"still.jpg", "framed.jpg"} <= alerted <= files.keys() - {"other.jpg"}
    assert files["still.jpg"].matches[0].distance == 0
    for name in ("report.html", "files.csv", "files.jsonl"):
        sensiscan.export(harness.case, tmp_path / name)
        assert "list.pdq" in (tmp_path / name).read_text()
    assert sensiscan.verify(harness.case).ok


def test_file_without_a_fingerprint_is_reported_as_unmatched(harness, tmp_path):
    harness.write_file("a.jpg", cv2.imencode(".jpg", FOOTAGE[0])[1].tobytes())
    (tmp_path / "list.pdq").write_text(f"pdq {format_hash(FOOTAGE[0])}")
    harness.scan(alert=[tmp_path / "list.pdq"], pictures=False)
    with sensiscan.open_case(harness.case) as case:
        warnings = " ".join(sensiscan.iter_warnings(case, case.summary()))
    assert "for lack of a fingerprint: 1 video or picture file" in warnings


def test_case_without_fingerprints_gets_them_at_its_next_scan(harness):
    write_clip(harness.drive / "a.mp4", FOOTAGE[:50])
    write_clip(harness.drive / "b.mp4", FOOTAGE[:50], crf=30)
    before = harness.scan()
    with closing(sqlite3.connect(harness.case)) as db, db:
        for table in ("fingerprints", "similar_links", "similar_groups"):
            db.execute(f"DELETE FROM {table}")
    after = harness.scan()
    assert [file.similar_group for file in after.values()] == [1, 1]
    assert after["a.mp4"].concepts == before["a.mp4"].concepts
    harness.scan()
    assert harness.analyses == []


def test_exported_vpdq_list_raises_perceptual_alerts_only(scanned, harness, tmp_path):
    listing = tmp_path / "confirmed.vpdq"
    assert sensiscan.export(scanned.case, listing).count == 0
    sensiscan.decide(
        scanned.case, "titled.mp4", concept="motion", outcome="confirmed", examiner="A"
    )
    assert sensiscan.export(scanned.case, listing, overwrite=True).count == 1
    for name in ("small.mp4", "mirror.mp4", "border.mp4", "other/card2.mp4", "other/blank2.mp4"):
        harness.write_file(name, (scanned.drive / name).read_bytes())
    harness.scan()
    hits = []
    files = harness.scan(alert=[listing], on_hit=hits.append)
    alerted = harness.read_files(concept="perceptual_alert", verdict=sensiscan.Verdict.FLAGGED)
    assert sorted(alerted) == ["border.mp4", "mirror.mp4", "small.mp4"]
    assert len(hits) == 3
    for name, file in files.items():
        assert "hash_alert" not in file.concepts
        assert file.outcome == "undecided"
        assert [match.distance <= 31 for match in file.matches] == [True] * (name in alerted)


@pytest.mark.parametrize(
    ("template", "frame_counts"),
    [
        ("{0}\n{1}\n", [0, 0]),
        ("{0},100,a.jpg\n{1},12,blank.jpg\n", [0]),
        ("hash={0},norm=128,delta=0,quality=100,filename=a.jpg\n", [0]),
        ("pdq {0}\n", [0]),
        ("name;PDQ hash;category\na;{0};1\nb;;1\n", [0]),
        ("0,100,{0},0.000\n25,90,{1},1.000\n0,100,{1},0.000\n", [2, 1]),
        ("0,{0},100,0\n", [1]),
        ('["{0},100,0.0", "{1},100,1.0"]\nvpdq ["{0},100,0.0"]', [2, 1]),
        ('{{"0": {{"quality": 100, "hash": "{0}", "timestamp": 0.0}}}}', [1]),
    ],
)
def test_list_formats(tmp_path, template, frame_counts):
    path = tmp_path / "list.txt"
    path.write_text(template.format(*map(format_hash, FOOTAGE[::50])))
    entries = load_hash_list(str(path), ListRole.ALERT).perceptual_entries
    assert [len(entry.times or ()) for entry in entries] == frame_counts
    assert entries[0].hashes[:32].hex() == format_hash(FOOTAGE[0])


@pytest.mark.parametrize(
    ("template", "role", "message"),
    [
        ("0,100,{0},0.0\n25,100,abc,1.0\n", ListRole.ALERT, "line 2"),
        ('["{0},100,0.0", "{0},1', ListRole.ALERT, "JSON is invalid"),
        ('["{0},100,0.0", 7]', ListRole.ALERT, "not a vPDQ frame"),
        ("pdq {0}\n", ListRole.KNOWN, "never skips"),
    ],
)
def test_invalid_list_is_refused(tmp_path, template, role, message):
    path = tmp_path / "list.txt"
    path.write_text(template.format(format_hash(FOOTAGE[0])))
    with pytest.raises(HashListError, match=message):
        load_hash_list(str(path), role)


def test_suffix_identifies_a_list_of_bare_pdq_hashes(tmp_path):
    path = tmp_path / "list.pdq"
    path.write_text(f"{'0f' * 31}0e,100\n")  # Equal coefficients leave fewer than 128 bits set.
    assert len(load_hash_list(str(path), ListRole.ALERT).perceptual_entries) == 1
    with pytest.raises(HashListError, match="never skips"):
        load_hash_list(str(path), ListRole.KNOWN)
