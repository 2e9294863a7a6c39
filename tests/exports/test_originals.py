"""Thumbnails and copies, which are read from the evidence."""

import base64
import csv
import errno
import json
import os
import re
import subprocess
import zipfile
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan import Filter, Limits, SensiscanError, export, open_case, verify
from sensiscan.case.decision_recorder import DecisionRecorder
from sensiscan.case.records import Outcome
from sensiscan.errors import UsageError
from sensiscan.evidence.locator import Locator
from sensiscan.exports import copies
from sensiscan.exports.html import report
from sensiscan.exports.html.thumbnail_spans import MAX_THUMBNAIL_COUNT, select_thumbnail_spans
from sensiscan.exports.html.thumbnails import create_thumbnails, encode_thumbnail
from sensiscan.exports.originals import OriginalFile, OriginalUnavailableError, open_original
from sensiscan.types import Analysis, Coverage, Status, Timeline
from tests.exports.conftest import VIOLENCE
from tests.support import faults
from tests.support.cases import add_video, write_case
from tests.support.clips import read_clip, write_clip
from tests.support.scanning import compute_sha256, make_clip, run_command

ONE_WORKER = Limits(jobs=1)
HOST_VIDEO, ZIPPED_VIDEO = make_clip(moving=True), make_clip(moving=True, seed=1)


@pytest.fixture
def scanned(harness):
    harness.write_file("host.mp4", HOST_VIDEO)
    harness.write_file("host_duplicate.mp4", HOST_VIDEO)
    harness.write_file("unflagged.mp4", make_clip(moving=False))
    with zipfile.ZipFile(harness.drive / "sent.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../../up:*.mp4", ZIPPED_VIDEO)
    harness.scan()
    return harness


def export_report(harness, **options):
    """Return the warnings, the HTML, and each entry's thumbnails by its SHA-256."""
    result = export(
        harness.case, harness.directory / "out.html", **{"limits": ONE_WORKER} | options
    )
    page = (harness.directory / "out.html").read_text()
    thumbnails = {
        re.search(r"\b[0-9a-f]{64}\b", entry)[0]: [
            cv2.imdecode(np.frombuffer(base64.b64decode(data), np.uint8), cv2.IMREAD_UNCHANGED)
            for data in re.findall(r'base64,([^"]+)', entry)
        ]
        for entry in page.split("<article")[1:]
    }
    return " ".join(result.warnings), page, thumbnails


@pytest.mark.parametrize(
    ("options", "shape"), [({}, (90, 120)), ({"images": "clear"}, (240, 320, 3))]
)
def test_thumbnails_come_from_host_files_and_archives(scanned, options, shape):
    warnings, page, thumbnails = export_report(scanned, **options)
    assert not warnings
    assert "host_duplicate.mp4" in page
    shapes = {content: {image.shape for image in images} for content, images in thumbnails.items()}
    assert shapes == {compute_sha256(HOST_VIDEO): {shape}, compute_sha256(ZIPPED_VIDEO): {shape}}


def test_images_none_omits_thumbnails(scanned):
    assert export_report(scanned, images="none")[2] == {
        compute_sha256(HOST_VIDEO): [],
        compute_sha256(ZIPPED_VIDEO): [],
    }


def test_blurred_thumbnail_contains_no_fine_detail(tmp_path):
    blocks = np.random.default_rng(0).integers(0, 2, (2, 45, 60), np.uint8)
    # Each 4 by 4 block is a pattern or its negative: the same brightness, another image.
    pattern = np.kron([[0, 1], [1, 0]], np.ones((2, 2), np.uint8))
    frames = [(np.kron(b, pattern) + np.kron(1 - b, 1 - pattern)) * 160 + 40 for b in blocks]
    lossless = write_clip(tmp_path / "a", np.array(frames, np.uint8), crf=0)
    first, second = read_clip(lossless)[0]
    assert encode_thumbnail(first, is_clear=True) != encode_thumbnail(second, is_clear=True)
    assert encode_thumbnail(first, is_clear=False) == encode_thumbnail(second, is_clear=False)


def test_changed_file_has_no_thumbnail_unless_a_copy_is_intact(scanned):
    scanned.write_file("host.mp4", ZIPPED_VIDEO)
    assert export_report(scanned)[2][compute_sha256(HOST_VIDEO)]
    scanned.write_file("host_duplicate.mp4", ZIPPED_VIDEO)
    warnings, page, thumbnails = export_report(scanned)
    assert not thumbnails[compute_sha256(HOST_VIDEO)]
    assert thumbnails[compute_sha256(ZIPPED_VIDEO)]
    assert "no longer matches the stored hash" in warnings
    assert "No thumbnails: its content no longer matches the stored hash" in page


def test_change_is_detected_after_the_first_verification(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"before")
    original = OriginalFile(compute_sha256(b"before"), (Locator(str(path)),))
    with pytest.raises(OriginalUnavailableError, match="no longer"), open_original(original):
        path.write_bytes(b"meanwhile")
    with pytest.raises(OriginalUnavailableError, match="no longer"), open_original(original):
        pytest.fail("it was opened")


def test_missing_evidence_is_reported_and_moved_evidence_is_read(scanned):
    moved = scanned.drive.rename(scanned.directory / "moved")
    warnings, page, thumbnails = export_report(scanned)
    assert "was not mounted" in warnings
    assert "was not mounted" in page
    assert list(thumbnails.values()) == [[], []]
    with pytest.raises(SensiscanError, match="no file could be copied"):
        export(scanned.case, scanned.directory / "copies", "copies")
    assert not list(scanned.directory.glob("copies")) + list(scanned.directory.glob(".*"))
    assert all(export_report(scanned, moved=str(moved))[2].values())
    with pytest.raises(UsageError, match="inside the evidence"):
        export(scanned.case, moved / "out.csv", moved=str(moved))


def crash_on_host_file(original, request):
    return (
        create_thumbnails(original, request)
        if original.locators[0].members
        else faults.crash_worker()
    )


def stall_on_host_file(original, request):
    return [] if original.locators[0].members else faults.stall_worker()


def test_decoder_crash_affects_only_its_file(scanned, monkeypatch):
    monkeypatch.setattr(report, "create_thumbnails", crash_on_host_file)
    warnings, _, thumbnails = export_report(scanned)
    assert "No thumbnails of 1 file: the worker crashed" in warnings
    assert thumbnails[compute_sha256(ZIPPED_VIDEO)]


def test_stalled_decoder_times_out(scanned, monkeypatch):
    monkeypatch.setattr(report, "create_thumbnails", stall_on_host_file)
    assert "made no progress" in export_report(scanned, limits=Limits(1, stall_seconds=0.5))[0]


@given(st.lists(st.sampled_from([0, 0.6, 0.7, 0.9, float("nan")]), max_size=40))
def test_thumbnail_spans_are_within_segments_and_include_the_peak(tmp_path_factory, scores):
    seconds = np.array([*scores, 0.95], np.float32)
    path = tmp_path_factory.mktemp("spans") / "case.db"
    write_case(path, [VIOLENCE], lambda w: add_video(w, "/a", {VIOLENCE: np.nan_to_num(seconds)}))
    with open_case(path) as case:
        (file,) = case.files()
        required, optional = select_thumbnail_spans(
            file, [("violence", case.timelines(file)[0][1])]
        )
    spans = sorted(required + optional)
    assert len(required) == 1
    assert 1 <= len(spans) <= MAX_THUMBNAIL_COUNT
    assert all(a.end <= b.start for a, b in pairwise(spans))
    assert all(seconds[int(edge)] >= 0.5 for span in spans for edge in span)
    assert int(spans[-1].start) == len(scores)


def test_thumbnails_of_a_confirmed_video_exclude_removed_seconds(reviewed_case):
    with open_case(reviewed_case) as case:
        (file,) = case.find("a/confirmed")
        timelines = [("violence", case.timelines(file)[0][1])]
    required, optional = select_thumbnail_spans(file, timelines)
    assert len(required) == 1
    assert all(1.5 <= start < end <= 2.5 for start, end in required + optional)


def test_copies_are_exact_named_safely_and_logged(scanned):
    directory = scanned.directory / "copies"
    result = export(scanned.case, directory, "copies", examiner="Examiner", limits=ONE_WORKER)
    assert (result.count, result.complete) == (2, True)
    copy_paths = {path.name[5:]: path for path in directory.glob("0*")}
    assert {name: path.read_bytes() for name, path in copy_paths.items()} == {
        "host.mp4": HOST_VIDEO,
        "up__.mp4": ZIPPED_VIDEO,
    }
    assert copy_paths["host.mp4"].stat().st_mtime == (scanned.drive / "host.mp4").stat().st_mtime
    subprocess.run(["sha256sum", "--strict", "-c", "SHA256SUMS"], cwd=directory, check=True)
    rows = list(csv.DictReader((directory / "manifest.csv").read_text("utf-8-sig").splitlines()))
    assert [compute_sha256((directory / row["copy"]).read_bytes()) for row in rows] == [
        row["sha256"] for row in rows
    ]
    assert len(rows) == 3
    media = json.loads((directory / "vics.json").read_text())["value"][0]["Media"]
    assert {directory / item["RelativeFilePath"] for item in media} == set(copy_paths.values())
    with open_case(scanned.case) as case:
        entry = case.audit_log()[-1]
    assert (entry.actor, entry.action) == ("Examiner", "exported")
    assert json.loads(entry.details)["sha256"] == compute_sha256(
        (directory / "manifest.csv").read_bytes()
    )
    assert verify(scanned.case, log_only=True).ok
    with pytest.raises(UsageError, match="name a new directory"):
        export(scanned.case, directory, "copies")


def test_rejected_files_are_copied_only_on_request(scanned):
    DecisionRecorder(scanned.case, "Examiner").record_outcome(
        compute_sha256(HOST_VIDEO), "motion", Outcome.REJECTED
    )
    assert export(scanned.case, scanned.directory / "a", "copies", limits=ONE_WORKER).count == 1
    which = Filter(outcome=Outcome.REJECTED)
    export(scanned.case, scanned.directory / "b", "copies", which, limits=ONE_WORKER)
    assert [path.read_bytes() for path in scanned.directory.glob("b/0*")] == [HOST_VIDEO]


def test_failed_copy_is_reported_and_fails_the_command(scanned):
    (scanned.drive / "sent.zip").write_bytes(b"emptied")
    directory = scanned.directory / "copies"
    result = run_command("export", scanned.case, "-o", directory, "--format", "copies", "--jobs", 1)
    assert result.returncode == 1
    assert "Not copied" in result.stderr
    assert [path.read_bytes() for path in directory.glob("0*")] == [HOST_VIDEO]
    assert "the container changed" in (directory / "manifest.csv").read_text()


def test_corrupt_copy_and_full_disk_are_detected(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(b"content")
    original = OriginalFile(compute_sha256(b"content"), (Locator(str(tmp_path / "a")),))
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.pwrite(descriptor, b"X", 0))
    with pytest.raises(OriginalUnavailableError, match="did not match"):
        copies.copy_original(original, (tmp_path / "b", None))

    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(SensiscanError, match="cannot be written: No space"):
        copies.copy_original(original, (tmp_path / "b", None))


def test_clear_report_is_readable_only_by_its_owner(reviewed_case, tmp_path):
    export(reviewed_case, tmp_path / "out.html", images="clear")
    assert (tmp_path / "out.html").stat().st_mode & 0o077 == 0


def test_orphaned_confirmation_gives_a_warning(scanned):
    with open_case(scanned.case) as case:
        [concept] = case.concepts
        first, second = (Path(file.path) for file in case.find(compute_sha256(HOST_VIDEO)))
    DecisionRecorder(scanned.case, "Some Name").record_outcome(
        compute_sha256(HOST_VIDEO), concept, Outcome.CONFIRMED
    )
    first.write_bytes(b"overwritten")
    scanned.scan()
    (warning,) = export(scanned.case, scanned.directory / "out.csv").warnings
    assert re.fullmatch(f"{re.escape(str(first))} .* changed or gone. Its finding stays.", warning)
    second.write_bytes(b"overwritten")
    scanned.scan()
    warnings, page, _ = export_report(scanned, images="none")
    for text in (warnings, page):
        assert re.search(f"Some Name confirmed {concept} in .*{compute_sha256(HOST_VIDEO)}", text)


def test_rejection_that_predates_the_flag_gives_a_warning(tmp_path):
    case_path = write_case(
        tmp_path / "case.db",
        [VIOLENCE],
        lambda writer: add_video(writer, "/a", {VIOLENCE: [0.6, 0]}, Status.TRIAGED),
    )
    with open_case(case_path) as case:
        [file] = case.files()

    def export_warnings():
        return " ".join(export(case_path, tmp_path / "out.csv").warnings)

    def add_full_analysis(writer):
        scores = {VIOLENCE.sha256: Timeline(1.0, np.array([0.6, 1], np.float32))}
        coverage = Coverage(Status.COMPLETE, None, 2, 2)
        writer.add_analysis(file.content_id, [VIOLENCE], Analysis(coverage, scores))

    recorder = DecisionRecorder(case_path, "Some Name")
    recorder.record_outcome(file.sha256, "violence", Outcome.REJECTED)
    assert "rejected" not in export_warnings()
    write_case(case_path, [VIOLENCE], add_full_analysis)
    assert "/a was rejected for violence before" in export_warnings()
    recorder.record_outcome(file.sha256, "violence", Outcome.REJECTED)
    assert not export_warnings()
