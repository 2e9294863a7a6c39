import os
import shutil

import pytest

from sensiscan.case.decision_recorder import DecisionRecorder
from sensiscan.case.records import Outcome, Span
from tests.support.cases import add_file, add_video, make_model_info, write_case

VIOLENCE = make_model_info("violence")


def require_program(name):
    """In CI a missing require_program is a failure, not a silent skip."""
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")
    return shutil.which(name)


@pytest.fixture
def reviewed_case(tmp_path):
    """Three flagged videos (confirmed, rejected, undecided), and two unflagged (one confirmed)."""
    hashes = {}

    def populate(writer):
        add_file(writer, "/d/notes.txt")
        for name, scores in {
            "a/confirmed": [0, 0.75, 1, 0],
            "a/rejected": [0.875],
            "b/undecided": [0.75, 0.75, 0.75, 0.75, 0.75, 0],
            "b/missed": [0.25, 0.25],
            "b/unflagged": [0.125],
        }.items():
            content_id = add_video(writer, f"/d/{name}", {VIOLENCE: scores})
            hashes[name[2:]] = writer.get_hashes(content_id)[2]

    case = write_case(tmp_path / "case.db", [VIOLENCE], populate)
    recorder = DecisionRecorder(case, "=Examiner")
    recorder.record_outcome(hashes["confirmed"], "violence", Outcome.CONFIRMED, [Span(1.5, 2.5)])
    recorder.record_category(hashes["confirmed"], 2)
    recorder.record_note(hashes["confirmed"], "@first; =1+1\n</dd><b id=note>second")
    recorder.record_outcome(hashes["rejected"], "violence", Outcome.REJECTED)
    recorder.record_category(hashes["rejected"], 0)
    recorder.record_outcome(hashes["missed"], "violence", Outcome.CONFIRMED)
    return case
