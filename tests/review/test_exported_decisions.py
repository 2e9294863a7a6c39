"""The exports of decisions that the review page records while a scan changes the segments."""

import csv
import json
import shutil

import numpy as np
import pytest

from sensiscan import export, import_decisions, verify
from sensiscan.case.connection import acquire_scan_lock, begin_transaction, open_for_scan
from sensiscan.case.runs import start_run
from sensiscan.case.writer import CaseWriter
from sensiscan.review.backend import StaleVersionError
from sensiscan.review.case_backend import CaseBackend
from sensiscan.types import Analysis, Coverage, Status, Timeline
from tests.review.sample_case import VIOLENCE
from tests.support.cases import add_video, write_case

FILE_ID = CONTENT_ID = 1


@pytest.fixture
def triaged_case(tmp_path):
    def add_triaged_video(writer):
        add_video(writer, "/a", {VIOLENCE: [1, 0, 1, 0, 0]}, Status.TRIAGED)

    return write_case(tmp_path / "case.db", [VIOLENCE], add_triaged_video)


def add_full_analysis(writer):
    timelines = {VIOLENCE.sha256: Timeline(1.0, np.array([1, 0, 1, 0, 1], np.float32))}
    analysis = Analysis(Coverage(Status.COMPLETE, None, 5, 5), timelines)
    writer.add_analysis(CONTENT_ID, [VIOLENCE], analysis)


def save_decision(backend, outcome, version=None, **fields):
    version = version or backend.get_details(FILE_ID)["version"]
    change = {"type": "decision", "id": FILE_ID, "version": version, "concept": "violence"}
    backend.apply_changes(json.dumps([change | {"outcome": outcome} | fields]).encode())


def export_states(case):
    path = case.with_suffix(".csv")
    export(case, path, format="segments")
    with path.open(encoding="utf-8-sig") as stream:
        return [(row["start"], row["span_state"]) for row in csv.DictReader(stream)]


def test_span_removed_during_a_scan_stays_removed_after_undo_and_merge(triaged_case, tmp_path):
    with acquire_scan_lock(triaged_case), open_for_scan(triaged_case) as db:
        fields = {"settings": {"alert": []}, "versions": {}, "case_number": None, "examiner": None}
        writer = CaseWriter(db, start_run(db, models=[VIOLENCE], **fields))
        with begin_transaction(db):
            add_full_analysis(writer)
    other_copy = shutil.copy(triaged_case, tmp_path / "copy.db")
    backend = CaseBackend(triaged_case, "Name")
    save_decision(backend, "confirmed", spans=[[0, 1]])
    save_decision(backend, "rejected")
    backend.undo_change(backend.get_status("")["undo"]["id"])
    import_decisions(other_copy, triaged_case)
    for case in (triaged_case, other_copy):
        assert export_states(case) == [("0.0", "confirmed"), ("2.0", "removed"), ("4.0", "removed")]
        assert verify(case, log_only=True).ok


@pytest.mark.parametrize(
    ("outcome", "fields", "expected_states"),
    [
        ("confirmed", {"spans": [[0, 1]]}, [("0.0", "confirmed"), ("2.0", "removed")]),
        ("confirmed", {"isWholeFile": True}, [("", "confirmed")]),
        ("rejected", {}, [("0.0", "removed"), ("2.0", "removed")]),
    ],
)
def test_decision_covers_only_displayed_segments(triaged_case, outcome, fields, expected_states):
    save_decision(CaseBackend(triaged_case, "Name"), outcome, **fields)
    write_case(triaged_case, [VIOLENCE], add_full_analysis)
    assert export_states(triaged_case) == [*expected_states, ("4.0", "unreviewed")]


def test_decision_is_refused_if_a_scan_changed_the_displayed_segments(triaged_case):
    backend = CaseBackend(triaged_case, "Name")
    version = backend.get_details(FILE_ID)["version"]
    write_case(triaged_case, [VIOLENCE], add_full_analysis)
    with pytest.raises(StaleVersionError):
        save_decision(backend, "rejected", version)
