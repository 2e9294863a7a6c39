import shutil
import sqlite3
from contextlib import closing

import pytest

import sensiscan
from sensiscan import verification
from sensiscan.evidence.failures import describe_failure
from sensiscan.workers.task import WorkerFailedError
from tests.support.cases import write_case
from tests.support.review import add_evidence_root, add_scored_video
from tests.support.scanning import make_clip


@pytest.fixture
def scanned_harness(harness):
    harness.write_file("a.mp4", make_clip(True))
    harness.write_file("b.mp4", make_clip(False))
    harness.write_file("c.txt", b"text")
    harness.scan()
    return harness


def execute_sql(case, script):
    with closing(sqlite3.connect(case)) as connection:
        connection.executescript(script)


def test_moved_evidence_is_verified_at_its_new_path(scanned_harness):
    new_path = str(shutil.move(scanned_harness.drive, scanned_harness.directory / "elsewhere"))
    assert [d.path for d in sensiscan.verify(scanned_harness.case).differences] == [
        str(scanned_harness.drive)
    ]
    for moved in (new_path, {str(scanned_harness.drive): new_path}):
        result = sensiscan.verify(scanned_harness.case, moved=moved)
        assert (result.ok, result.rehashed, result.sized) == (True, 3, 0)


def test_changed_missing_and_added_files_are_found(scanned_harness):
    scanned_harness.write_file("a.mp4", make_clip(True)[:-1] + bytes([make_clip(True)[-1] ^ 1]))
    (scanned_harness.drive / "b.mp4").unlink()
    scanned_harness.write_file("c.txt", b"longer text")
    scanned_harness.write_file("d.txt", b"")
    result = sensiscan.verify(scanned_harness.case)
    assert not result.ok
    assert [(d.path[-5:], d.what[:7]) for d in result.differences] == [
        ("a.mp4", "changed"),
        ("b.mp4", "missing"),
        ("c.txt", "changed"),
        ("d.txt", "added s"),
    ]


def write_numbered_files(tmp_path, file_count):
    """Write files that contain their index, and a case that records them. Return both paths."""
    drive = tmp_path / "drive"
    drive.mkdir()

    def add_files(writer):
        add_evidence_root(writer, str(drive))
        for name in map(str, range(file_count)):
            (drive / name).write_text(name)
            add_scored_video(writer, str(drive / name), name.encode(), {})

    return drive, write_case(tmp_path / "case.db", [], add_files)


def test_every_file_of_several_batches_is_rehashed(tmp_path):
    drive, case = write_numbered_files(tmp_path, 450)
    for name in ("199", "200", "449"):
        (drive / name).write_text("000")
    result = sensiscan.verify(case)
    assert result.rehashed == 450
    assert [d.path[-3:] for d in result.differences] == ["199", "200", "449"]


def test_worker_crash_is_attributed_to_its_file(tmp_path, monkeypatch):
    drive, case = write_numbered_files(tmp_path, 3)
    faulty_path, error = str(drive / "1"), WorkerFailedError("it crashed")

    def map_with_crash(function, batches, limits, on_wait):
        for batch in batches:
            has_crashed = any(file.path == faulty_path for file in batch)
            yield batch, error if has_crashed else function(batch)

    monkeypatch.setattr(verification, "map_in_workers", map_with_crash)
    result = sensiscan.verify(case)
    assert result.differences == [(faulty_path, describe_failure(error).message, "#1")]
    assert result.rehashed == 2


@pytest.mark.parametrize("statement", ["UPDATE audit SET actor = 'x'", "DELETE FROM audit"])
def test_audit_log_is_append_only(scanned_harness, statement):
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        execute_sql(scanned_harness.case, statement)


@pytest.mark.parametrize(
    ("statement", "expected_fault"),
    [
        ("UPDATE audit SET actor = 'x' WHERE id = 1", "audit entry 1 was changed"),
        ("DELETE FROM audit WHERE id = 1", "one before it was removed"),
        ("DELETE FROM audit WHERE id = 2", "missing from the end"),
        ("UPDATE results SET score = 0", "changed after the last scan"),
        ("UPDATE timelines SET seconds = zeroblob(8)", "changed after the last scan"),
        ("UPDATE models SET threshold = 0.99", "changed after the last scan"),
        ("DELETE FROM files WHERE path LIKE '%.txt'", "changed after the last scan"),
    ],
)
def test_altered_case_is_detected(scanned_harness, statement, expected_fault):
    drop_triggers = "DROP TRIGGER audit_is_not_changed; DROP TRIGGER audit_is_not_shortened;"
    execute_sql(scanned_harness.case, drop_triggers + statement)
    assert expected_fault in sensiscan.verify(scanned_harness.case, log_only=True).log_faults[0]


def test_later_scan_does_not_hide_an_alteration(scanned_harness):
    execute_sql(scanned_harness.case, "UPDATE results SET score = 0")
    scanned_harness.scan()
    faults = sensiscan.verify(scanned_harness.case, log_only=True).log_faults
    assert faults == ["the results were changed before run 2"]
