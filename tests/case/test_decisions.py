import sqlite3
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan import Filter, decide, open_case, verify
from sensiscan.case.connection import begin_transaction, open_for_scan
from sensiscan.case.decision_recorder import DecisionRecorder
from sensiscan.case.records import Outcome, Span
from sensiscan.errors import UsageError
from tests.support.cases import add_file, add_video, make_model_info, write_case
from tests.support.scanning import compute_sha256, make_clip, run_command

VIOLENCE, NUDITY = make_model_info("violence"), make_model_info("nudity")
MOVING_SHA256 = compute_sha256(make_clip(True))


@pytest.fixture
def decided_concept(harness):
    harness.write_file("a.mp4", make_clip(True))
    [concept] = harness.scan()["a.mp4"].concepts
    recorder = DecisionRecorder(harness.case, "First")
    recorder.record_outcome(MOVING_SHA256, concept, Outcome.REJECTED)
    recorder = DecisionRecorder(harness.case, "Second")
    recorder.record_outcome(MOVING_SHA256, concept, Outcome.CONFIRMED, [Span(1, 1.5), Span(0.5, 1)])
    recorder.record_category(MOVING_SHA256, 0)
    recorder.record_note(MOVING_SHA256, "seen\x1b[2J")
    return concept


def test_decisions_stay_with_the_content_across_rescans(harness, decided_concept):
    before = harness.read_files()["a.mp4"]
    harness.write_file("copy.mp4", make_clip(True))
    harness.write_file("a.mp4", make_clip(True, seed=1))
    files = harness.scan(same_exhibit=True)
    assert not files["a.mp4"].review
    copy = files["copy.mp4"]
    assert (copy.review, copy.concepts) == (before.review, before.concepts)
    assert copy.review.decisions[decided_concept][:3] == ("confirmed", [(0.5, 1.5)], "Second")
    assert copy.review.category.value == 0
    assert verify(harness.case, log_only=True).ok


def test_confirming_again_keeps_own_spans_after_a_colleague_decided(harness, decided_concept):
    for examiner, outcome in (("First", "rejected"), ("Second", "confirmed")):
        decide(harness.case, "a.mp4", examiner=examiner, concept=decided_concept, outcome=outcome)
    decision = harness.read_files()["a.mp4"].review.decisions[decided_concept]
    assert decision[:3] == ("confirmed", [(0.5, 1.5)], "Second")


def test_decision_can_be_recorded_during_a_scan(harness, decided_concept):
    harness.write_file("b.mp4", make_clip(False))
    harness.before_task = lambda call: DecisionRecorder(harness.case, "Third").record_note(
        MOVING_SHA256, "meanwhile"
    )
    assert harness.scan()["a.mp4"].review.note.value == "meanwhile"
    assert verify(harness.case, log_only=True).ok


def test_continuous_writer_does_not_starve_a_decision(harness, decided_concept):
    decision_thread = Thread(
        target=DecisionRecorder(harness.case, "Third").record_note,
        args=(MOVING_SHA256, "in between"),
    )
    with open_for_scan(harness.case) as db:
        for iteration in range(40):
            with begin_transaction(db):
                if iteration == 0:
                    decision_thread.start()
                time.sleep(0.1)
                if decision_count := db.table("decisions").count_where("examiner = 'Third'"):
                    break
    decision_thread.join()
    assert decision_count


def test_list_and_show_print_decisions(harness, decided_concept):
    list_output = run_command("list", harness.case, "--decision", "confirmed").stdout
    assert "confirmed, category 0" in list_output
    assert run_command("list", harness.case, "--decision", "rejected").stdout == ""
    show_output = run_command("show", harness.case, "a.mp4").stdout
    assert f"First (conflicting)  {decided_concept}: rejected" in show_output
    assert f"Second  {decided_concept}: confirmed  0.50-1.50 s" in show_output
    assert "note: seen\\x1b[2J" in show_output


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE decisions SET value = 'rejected' WHERE value = 'confirmed'",
        "UPDATE decisions SET spans = '[]'",
        "UPDATE decisions SET examiner = 'Other'",
        "UPDATE decisions SET content_id = 9",
        "DELETE FROM decisions WHERE subject = 'note'",
        "INSERT INTO decisions (audit_id, content_id, subject, concept, spans, examiner, time) "
        "VALUES (99, 1, 'category', '', '[]', 'Other', '')",
        "UPDATE decisions SET tier = 1",
        "DROP VIEW current_decisions; CREATE VIEW current_decisions AS SELECT * FROM decisions",
    ],
)
def test_verify_detects_an_edited_decision(harness, decided_concept, statement):
    with closing(sqlite3.connect(harness.case)) as connection:
        connection.executescript(statement)
    [fault] = verify(harness.case, log_only=True).log_faults
    assert "decision" in fault


def test_invalid_decision_is_rejected_and_not_logged(harness, decided_concept):
    recorder, before = (
        DecisionRecorder(harness.case, "Name"),
        verify(harness.case, log_only=True).entry_hash,
    )
    for call, message in (
        (lambda: recorder.record_outcome(MOVING_SHA256, "other", Outcome.REJECTED), "no concept"),
        (
            lambda: recorder.record_outcome(
                MOVING_SHA256, decided_concept, Outcome.CONFIRMED, [(2, 1)]
            ),
            "end after",
        ),
        (lambda: recorder.record_category(MOVING_SHA256, 10), "0 to 9"),
        (lambda: recorder.record_note(MOVING_SHA256, "x" * 10_001), "at most"),
        (lambda: recorder.record_note("0" * 64, "x"), "no file"),
        (lambda: DecisionRecorder(harness.case, " "), "name"),
    ):
        with pytest.raises(UsageError, match=message):
            call()
    assert verify(harness.case, log_only=True).last_hash == before


concepts = st.sampled_from(["violence", "nudity", "hash_alert"])
scores = st.sampled_from([0.1, 0.6, 0.9])
decision_lists = st.lists(st.tuples(concepts, st.sampled_from(Outcome)), max_size=3)


@given(
    st.lists(st.tuples(scores, scores, st.booleans(), decision_lists), min_size=3, max_size=5),
    st.none() | concepts,
    st.sampled_from([None, 0.8]),
)
def test_outcome_filter_agrees_with_each_file_outcome(videos, concept, threshold):
    def populate(writer):
        add_file(writer, "text")
        for number, (violence, nudity, is_alert, _) in enumerate(videos):
            content_id = add_video(writer, str(number), {VIOLENCE: [violence], NUDITY: [nudity]})
            if is_alert:
                writer.add_match(content_id, "alert", "list", None)

    with TemporaryDirectory() as directory:
        path = write_case(Path(directory, "c.db"), [VIOLENCE, NUDITY], populate)
        for number, (*_, decisions) in enumerate(videos):
            for concept_name, outcome in decisions:
                DecisionRecorder(path, "Name").record_outcome(
                    compute_sha256(f"'{number}'".encode()), concept_name, outcome
                )
        with open_case(path) as case:
            files = list(case.files(Filter(concept, threshold=threshold)))
            for outcome in Outcome:
                selected = case.files(Filter(concept, threshold=threshold, outcome=outcome))
                assert [f.id for f in selected] == [f.id for f in files if f.outcome is outcome]
