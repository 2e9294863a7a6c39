import json
import shutil

import pytest

import sensiscan
from sensiscan import Filter, Outcome, UsageError, decide, import_decisions
from sensiscan.case.audit import find_faults, get_account_name
from sensiscan.case.decision_recorder import DecisionRecorder, build_outcome_change
from tests.support.cases import add_video, make_model_info, write_case

VIOLENCE, NUDITY = make_model_info("violence"), make_model_info("nudity")
NOTE = "=1+1, -2; it's\nsecond line"


@pytest.fixture
def case(tmp_path):
    def populate(writer):
        for name in "abc":
            add_video(writer, f"/drive/{name}.mp4", {VIOLENCE: [0.9] * 20, NUDITY: [0.1] * 20})

    return write_case(tmp_path / "case.db", [VIOLENCE, NUDITY], populate)


def read_file(case, name):
    with sensiscan.open_case(case) as reader:
        assert not list(find_faults(reader.db))
        return reader.find(name)[0]


def read_opinions(case, name):
    """Return (examiner, outcome) of the decision in force, then of those in conflict with it."""
    review = read_file(case, name).review
    in_force = [(d.examiner, d.outcome) for d in review.decisions.values()]
    return in_force + [(change.examiner, change.value) for change in review.conflicts]


def decide_violence(case, name, examiner, outcome, **options):
    return decide(case, name, examiner=examiner, concept="violence", outcome=outcome, **options)


def test_undo_withdraws_only_the_examiners_own_decision(case):
    decide_violence(case, "a.mp4", "Ana", "confirmed", spans=["0:02-4.5"])
    with pytest.raises(UsageError, match="is Ana's"):
        decide_violence(case, "a.mp4", "Bo", "undecided")
    assert decide_violence(case, "a.mp4", "Bo", "rejected").conflicts == 1
    assert read_opinions(case, "a.mp4") == [("Bo", "rejected"), ("Ana", "confirmed")]
    decide_violence(case, "a.mp4", "Bo", "undecided")
    assert read_opinions(case, "a.mp4") == [("Ana", "confirmed")]
    decide_violence(case, "a.mp4", "Ana", "confirmed")
    assert read_file(case, "a.mp4").review.decisions["violence"].spans == [(2, 4.5)]
    with sensiscan.open_case(case) as reader:
        history = reader.read_review_history(reader.find("a.mp4")[0])
    assert {change.account for change in history} == {get_account_name()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome": "confirmed"}, "go together"),
        ({"outcome": "rejected", "concept": "violence", "spans": "1-2"}, "only with --confirm"),
        ({"outcome": "confirmed", "concept": "violence", "spans": "1"}, "START-END"),
        ({"outcome": "confirmed", "concept": "violence", "spans": "10-90"}, "lasts 20"),
        ({"outcome": "confirmed", "concept": "violence", "category": 10}, "0 to 9"),
        ({"outcome": "confirmed", "concept": "other", "note": "x"}, "no concept"),
    ],
)
def test_invalid_decision_records_nothing(case, options, message):
    with pytest.raises(UsageError, match=message):
        decide(case, "a.mp4", examiner="Ana", **options)
    assert read_file(case, "a.mp4").review.version == 0


def test_batch_is_versioned_and_can_be_reverted(case):
    decide_violence(case, "a.mp4", "Ana", "confirmed", spans="1-2")
    files, recorder = (
        [read_file(case, n) for n in ("a.mp4", "b.mp4")],
        DecisionRecorder(case, "Ana"),
    )
    changes = [build_outcome_change(f.sha256, "violence", Outcome.REJECTED) for f in files]
    versions = {file.sha256: file.review.version for file in files}
    batch_id = recorder.record_changes(changes, versions)
    with pytest.raises(UsageError, match="has changed"):
        recorder.record_changes(changes, versions)
    recorder.revert_batch(batch_id)
    assert read_file(case, "a.mp4").review.decisions["violence"].spans == [(1, 2)]
    assert not read_file(case, "b.mp4").review
    with pytest.raises(UsageError, match="later decision"):
        recorder.revert_batch(batch_id)


@pytest.mark.parametrize("format_name", [None, "csv", "segments", "vics", "vics-set"])
def test_import_keeps_authors_spans_and_conflicts(case, tmp_path, format_name):
    decide_violence(case, "c.mp4", "Ana", "confirmed", spans="1.234-5", note=NOTE)
    source = shutil.copy(case, tmp_path / "copy.db")
    decide_violence(case, "a.mp4", "Ana", "confirmed")
    decide_violence(source, "a.mp4", "Bo", "rejected")
    decide_violence(source, "b.mp4", "Bo", "confirmed", spans=["2-4.5", "7-9"], category=0)
    expected = read_file(source, "b.mp4").review
    if format_name:
        sensiscan.export(source, source := tmp_path / "export", format_name, separator=";")
    result = import_decisions(case, source)
    assert (result.recorded, result.unchanged, result.conflicts) == (3, 2, 1)
    assert read_opinions(case, "a.mp4") == [("Ana", "confirmed"), ("Bo", "rejected")]
    actual = read_file(case, "b.mp4").review
    assert (actual.decisions, actual.category) == (expected.decisions, expected.category)
    assert import_decisions(case, source).recorded == 0
    with sensiscan.open_case(case) as reader:
        assert [f.path for f in reader.files(Filter(conflicts_only=True))] == ["/drive/a.mp4"]


def test_copy_brings_later_changes_but_not_outdated_ones(case, tmp_path):
    decide_violence(case, ["a.mp4", "b.mp4", "c.mp4"], "Ana", "confirmed")
    copy = shutil.copy(case, tmp_path / "copy.db")
    decide_violence(copy, ["a.mp4", "c.mp4"], "Ana", "undecided")
    decide_violence(copy, "c.mp4", "Ana", "confirmed")
    decide_violence(case, ["b.mp4", "c.mp4"], "Ana", "rejected")
    import_decisions(case, copy)
    assert [read_opinions(case, f"{name}.mp4") for name in "abc"] == [
        [],
        [("Ana", "rejected")],
        [("Ana", "rejected"), ("Ana", "confirmed")],
    ]


def test_edited_export_is_not_signed_with_the_earlier_name(case, tmp_path):
    decide_violence(case, "a.mp4", "Ana", "rejected")
    sensiscan.export(case, table := tmp_path / "out.csv")
    table.write_bytes(table.read_bytes().replace(b'"rejected"', b'"confirmed"'))
    with pytest.raises(UsageError, match="edited after Ana signed it"):
        import_decisions(case, table)
    import_decisions(case, table, examiner="Bo")
    assert read_opinions(case, "a.mp4") == [("Ana", "rejected"), ("Bo", "confirmed")]


def test_handwritten_table_is_imported_whole_or_not_at_all(case, tmp_path):
    text = "File;Concept;Decision;Start;End;Examiner\na.mp4;nudity;Confirmed;1;2,5;João\n"
    text += "a.mp4;nudity;confirmed;0:05;0:06;João\nx.mp4;nudity;rejected;;;João\n"
    (table := tmp_path / "table.csv").write_text(text + "b.mp4;nudity;maybe;;;João\n", "cp1252")
    with pytest.raises(UsageError, match=r"line 5.*maybe"):
        import_decisions(case, table)
    assert not read_file(case, "a.mp4").review
    table.write_text(text, "cp1252")
    assert len(import_decisions(case, table).skipped) == 1
    decision = read_file(case, "a.mp4").review.decisions["nudity"]
    assert (decision.spans, decision.examiner) == ([(1, 2.5), (5, 6)], "João")


def test_vics_of_another_tool_needs_an_examiner(case, tmp_path):
    media = {"MD5": read_file(case, "a.mp4").md5.upper(), "Category": "2", "Tags": "x, violence"}
    (path := tmp_path / "set.json").write_text(json.dumps({"value": [media]}), "utf-8-sig")
    with pytest.raises(UsageError, match="--examiner"):
        import_decisions(case, path)
    import_decisions(case, path, examiner="Bo")
    assert read_opinions(case, "a.mp4") == [("Bo", "confirmed")]
    assert read_file(case, "a.mp4").review.category[:2] == (2, "Bo")


def test_typed_span_beyond_the_video_is_refused(case, tmp_path):
    (table := tmp_path / "typed.csv").write_text(
        "path,decision,start,end\na.mp4,confirmed,0:02,0:05\nb.mp4,confirmed,00:02:00,00:05:00\n"
    )
    with pytest.raises(UsageError, match=r"3: the span 120-300 is outside /drive/b\.mp4"):
        import_decisions(case, table, examiner="Ana", concept="violence")
    assert read_opinions(case, "a.mp4") == []
