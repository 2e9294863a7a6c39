import csv
import io
import json
import re
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan import Filter, decide, export, import_decisions
from sensiscan.case.reader import ALL_FILES
from sensiscan.case.records import Outcome
from sensiscan.errors import UsageError
from sensiscan.exports import csv_tables
from sensiscan.types import Analysis, Coverage, Status, Timeline
from tests.exports.conftest import VIOLENCE, require_program
from tests.support.cases import add_video, make_model_info, write_case


def read_rows(path, **dialect):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream, **dialect))


def test_file_rows_have_decisions_and_scores(reviewed_case, tmp_path):
    export(reviewed_case, tmp_path / "out.csv")
    rows_by_name = {row["path"].rpartition("/")[2]: row for row in read_rows(tmp_path / "out.csv")}
    names = ("verdict", "violence_segments", "decision", "violence_confirmed_spans", "category")
    assert {name: [row[column] for column in names] for name, row in rows_by_name.items()} == {
        "confirmed": ["flagged", "0:01-0:03", "confirmed", "0:01.5-0:02.5", "2"],
        "rejected": ["flagged", "0:00-0:01", "rejected", "", "0"],
        "undecided": ["flagged", "0:00-0:05", "", "", ""],
        "missed": ["not_flagged", "", "confirmed", "", ""],
        "unflagged": ["not_flagged", "", "", "", ""],
        "notes.txt": ["", "", "", "", ""],
    }
    assert rows_by_name["confirmed"]["violence_decided_by"] == "'=Examiner"
    assert rows_by_name["confirmed"]["note_at"].endswith("+00:00")


def export_spans(case, directory, which=ALL_FILES):
    export(case, directory / "out.csv", "segments", which)
    names = ("concept", "start", "end", "span_state", "decision", "decided_by")
    return [tuple(row[name] for name in names) for row in read_rows(directory / "out.csv")]


def test_segment_rows_include_flagged_segments_and_confirmed_spans(reviewed_case, tmp_path):
    export(reviewed_case, tmp_path / "out.csv", "segments")
    names = ("path", "source", "start", "end", "score", "decision", "span_state")
    assert [[row[name] for name in names] for row in read_rows(tmp_path / "out.csv")] == [
        ["/d/a/confirmed", "model", "1.0", "1.5", "", "removed", "removed"],
        ["/d/a/confirmed", "examiner", "1.5", "2.5", "", "confirmed", "confirmed"],
        ["/d/a/confirmed", "model", "2.5", "3.0", "", "removed", "removed"],
        ["/d/a/rejected", "model", "0.0", "1.0", "0.875", "rejected", "removed"],
        ["/d/b/undecided", "model", "0.0", "5.0", "0.75", "", "unreviewed"],
        ["/d/b/missed", "examiner", "", "", "0.25", "confirmed", "confirmed"],
    ]


def test_each_span_has_one_state_for_its_own_concept(tmp_path):
    nudity = make_model_info("nudity")
    scores = {VIOLENCE: [1, 0, 1, 0, 0.25], nudity: [0, 1, 0, 0, 0]}
    case = write_case(tmp_path / "case.db", list(scores), lambda w: add_video(w, "/a", scores))
    decide(case, "/a", examiner="Ana", concept="violence", outcome="confirmed", spans="0-1")
    expected = [
        ("violence", "0.0", "1.0", "confirmed", "confirmed", "Ana"),
        ("violence", "2.0", "3.0", "removed", "removed", "Ana"),
        ("nudity", "1.0", "2.0", "unreviewed", "", ""),
    ]
    assert export_spans(case, tmp_path) == expected
    assert import_decisions(case, tmp_path / "out.csv").recorded == 0
    expected.insert(2, ("violence", "4.0", "5.0", "unreviewed", "", ""))
    assert export_spans(case, tmp_path, Filter(threshold=0.2)) == expected
    export(case, tmp_path / "out.jsonl")
    spans = json.loads((tmp_path / "out.jsonl").read_text())["review"]["spans"]
    assert [span["state"] for span in spans["violence"]] == ["confirmed", "removed"]


@pytest.mark.parametrize("spans", [["0-1"], []])
def test_segment_found_after_a_confirmation_is_unreviewed(tmp_path, spans):
    def add_triaged_video(writer):
        add_video(writer, "/a", {VIOLENCE: [1, 0, 0]}, Status.TRIAGED)

    def add_full_analysis(writer):
        timelines = {VIOLENCE.sha256: Timeline(1.0, np.array([1, 0, 1], np.float32))}
        writer.add_analysis(
            1, [VIOLENCE], Analysis(Coverage(Status.COMPLETE, None, 3, 3), timelines)
        )

    case = write_case(tmp_path / "case.db", [VIOLENCE], add_triaged_video)
    decide(case, "/a", examiner="Ana", concept="violence", outcome="confirmed", spans=spans)
    write_case(case, [VIOLENCE], add_full_analysis)
    rows = export_spans(case, tmp_path)
    assert rows[0][3:] == ("confirmed", "confirmed", "Ana")
    assert rows[-1] == ("violence", "2.0", "3.0", "unreviewed", "", "")


def test_decision_on_an_alert_is_not_attributed_to_a_model_concept(reviewed_case, tmp_path):
    query = "INSERT INTO matches (content_id, role, list, run_id) VALUES (3, 'alert', 'list', 1)"
    write_case(reviewed_case, [VIOLENCE], lambda writer: writer.db.conn.execute(query))
    decide(reviewed_case, "undecided", examiner="Ana", concept="hash_alert", outcome="confirmed")
    export(reviewed_case, tmp_path / "out.csv")
    row = read_rows(tmp_path / "out.csv")[0]
    assert (row["hash_alert_decision"], row["violence_decision"]) == ("confirmed", "")
    assert import_decisions(reviewed_case, tmp_path / "out.csv").recorded == 0


def test_jsonl_has_the_review(reviewed_case, tmp_path):
    export(reviewed_case, tmp_path / "out.jsonl", which=Filter(outcome=Outcome.CONFIRMED))
    first, second = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert first["review"]["decisions"]["violence"]["spans"] == [{"start": 1.5, "end": 2.5}]
    assert first["review"]["category"]["examiner"] == "=Examiner"
    assert second["concepts"]["violence"]["verdict"] == "not_flagged"
    assert second["review"]["outcome"] == "confirmed"


def test_files_are_selected_by_name(reviewed_case, tmp_path):
    export(reviewed_case, tmp_path / "out.csv", files=["unflagged", "/d/b/undecided"])
    assert [row["path"] for row in read_rows(tmp_path / "out.csv")] == [
        "/d/b/undecided",
        "/d/b/unflagged",
    ]
    with pytest.raises(UsageError, match="no file absent"):
        export(reviewed_case, tmp_path / "out.csv", files=["absent"])


def test_long_cell_is_truncated_to_the_excel_limit(tmp_path):
    def populate(writer):
        add_video(writer, "/long", {VIOLENCE: [1, 0] * 4000})

    export(write_case(tmp_path / "case.db", [VIOLENCE], populate), tmp_path / "out.csv")
    (row,) = read_rows(tmp_path / "out.csv")
    assert len(row["violence_segments"]) < 32_767
    assert "truncated" in row["violence_segments"]


@given(st.text('=+-@ \t\r\n",;a1'), st.sampled_from(",;"), st.sampled_from(",;"))
def test_no_separator_combination_exposes_a_formula(text, write_separator, read_separator):
    stream = io.StringIO()
    csv_tables.write_csv(
        stream, write_separator, ["a", "b"], [["/path", csv_tables.escape_cell(text)]]
    )
    _, row = csv.reader(io.StringIO(stream.getvalue()), delimiter=read_separator)
    assert not [cell for cell in row if re.match(r"\s*[=+@-]", cell)]


@pytest.mark.parametrize(
    ("separator", "options"),
    # Both separators enabled, as in LibreOffice's default; the last number is the language.
    [(",", "44/59,34,76,1,,1033"), (";", "59,34,76,1,,1031")],
)
def test_libreoffice_shows_names_as_text_and_scores_as_numbers(tmp_path, separator, options):
    names = ["=1+1", '/a;=2+2,"x"', "/café 日本", "007", "1-2", "12e3"]

    def populate(writer):
        for name in names:
            add_video(writer, name, {VIOLENCE: [0.75, 0, 0.75]})

    case = write_case(tmp_path / "case.db", [VIOLENCE], populate)
    export(case, tmp_path / "out.csv", separator=separator)
    profile = f"-env:UserInstallation={(tmp_path.parent / 'office').as_uri()}"
    convert = ["--headless", f"--infilter=CSV:{options}", "--convert-to", "fods", "out.csv"]
    subprocess.run([require_program("soffice"), profile, *convert], cwd=tmp_path, check=True)
    sheet = ElementTree.parse(tmp_path / "out.fods")
    office = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"

    def iter_cell_values(row):
        for cell in row:
            kind, value = cell.get(f"{office}value-type"), cell.get(f"{office}value")
            yield float(value) if kind == "float" else "".join(cell.itertext()).strip()

    header, *body = (list(iter_cell_values(row)) for row in sheet.iterfind(".//{*}table-row"))
    assert header[0] == "path"
    assert "table:formula" not in (tmp_path / "out.fods").read_text()
    assert sorted(row[0].removeprefix("'") for row in body) == sorted(names)
    for row in body:
        assert row[row.index(0.75) :][:3] == [0.75, "0:00-0:01; 0:02-0:03", "complete"]
