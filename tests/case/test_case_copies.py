"""Copies of a case file: made while it is open, or kept on read-only media."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import sensiscan
from sensiscan.case.connection import open_for_scan
from tests.support.cases import add_video, make_model_info, write_case

MODEL = make_model_info("violence")


@pytest.fixture
def case(tmp_path):
    return write_case(tmp_path / "case.db", [MODEL], lambda w: add_video(w, "/a", {MODEL: [0.9]}))


def confirm_file(case):
    sensiscan.decide(case, "/a", examiner="Ana", concept="violence", outcome="confirmed")


def read_state(path):
    """Return the file's outcome, and whether the case says that it may be incomplete."""
    with sensiscan.open_case(path) as case:
        warnings = "".join(sensiscan.iter_warnings(case, case.summary()))
        return case.find("/a")[0].outcome, "may be incomplete" in warnings


def test_copy_made_during_a_review_has_every_decision(case, tmp_path):
    with open_for_scan(case):
        confirm_file(case)
        assert read_state(case) == ("confirmed", False)
        assert read_state(shutil.copy(case, tmp_path / "copy.db"))[0] == "confirmed"
    assert read_state(case) == ("confirmed", False)


def test_copy_that_lacks_a_decision_says_so_until_it_is_imported(case, tmp_path):
    review = open_for_scan(case)
    review.__enter__()
    with sensiscan.open_case(case):  # This snapshot blocks the checkpoint.
        confirm_file(case)
        copy = shutil.copy(case, tmp_path / "copy.db")
        review.__exit__(None, None, None)
    assert read_state(case) == ("confirmed", False)
    assert read_state(copy) == read_state(copy) == ("undecided", True)
    assert "may be incomplete" in sensiscan.verify(copy, log_only=True).warnings[0]
    assert read_state(copy) == ("undecided", True)
    sensiscan.import_decisions(copy, case)
    assert read_state(copy) == ("confirmed", False)


@pytest.mark.parametrize("suffixes", [[""], ["", "-wal"], ["", "-wal", "-shm"]])
def test_read_only_copy_opens_and_stays_unchanged(case, tmp_path, suffixes):
    (media := tmp_path / "media").mkdir()
    with open_for_scan(case), closing(sqlite3.connect(case)) as blocker:
        blocker.executescript("BEGIN; SELECT * FROM audit")
        confirm_file(case)
        for suffix in suffixes:
            shutil.copy(f"{case}{suffix}", media)
            (media / f"case.db{suffix}").chmod(0o444)
    before = {path: path.read_bytes() for path in media.iterdir() if "shm" not in path.name}
    has_wal = "-wal" in suffixes
    assert read_state(media / "case.db") == ("confirmed" if has_wal else "undecided", not has_wal)
    result = sensiscan.verify(media / "case.db", log_only=True)
    assert result.ok
    assert "not in the audit log" in result.warnings[-1]
    with pytest.raises(sensiscan.CaseError, match="read-only"):
        confirm_file(media / "case.db")
    assert {p: p.read_bytes() for p in media.iterdir() if "shm" not in p.name} == before
