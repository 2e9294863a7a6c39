import csv
import errno
import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan import Filter, SensiscanError, Verdict, export, open_case
from sensiscan.errors import UsageError
from sensiscan.exports import jsonl
from sensiscan.exports.registry import EXPORT_FORMATS
from sensiscan.formatting import escape_unprintable
from tests.support.cases import add_file, add_video, make_model_info, write_case
from tests.support.scanning import compute_sha256, run_command

VIOLENCE = make_model_info("violence")
LATIN_1_PATH = os.fsdecode(b"/caf\xe9")


@pytest.fixture
def case(tmp_path):
    def populate(writer):
        add_file(writer, LATIN_1_PATH)
        add_video(writer, "/unflagged", {VIOLENCE: [0.25]})
        add_video(writer, '=cmd|"x",\n', {VIOLENCE: [0, 0.75, 1, 0, 0.5]})

    return write_case(tmp_path / "case.db", [VIOLENCE], populate)


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def test_csv_has_every_file_ranked_with_escaped_names(case, tmp_path):
    assert export(case, tmp_path / "out.CSV").count == 3
    rows = [
        (r["path"], r["verdict"], r["violence_segments"]) for r in read_rows(tmp_path / "out.CSV")
    ]
    assert rows == [
        ("""'=cmd|"x",\\n""", "flagged", "0:01-0:03; 0:04-0:05"),
        ("/unflagged", "not_flagged", ""),
        ("/caf\\xe9", "", ""),
    ]


def test_segments_use_the_threshold_override(case, tmp_path):
    export(case, tmp_path / "out.csv", "segments", Filter(threshold=0.7))
    (row,) = read_rows(tmp_path / "out.csv")
    assert [row[name] for name in ("concept", "start", "end", "score")] == [
        *("violence", "1.0", "3.0", "0.875")
    ]


def test_jsonl_preserves_exact_values(case, tmp_path):
    export(case, tmp_path / "out.jsonl")
    flagged, unflagged, other = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert flagged["path"] == '=cmd|"x",\n'
    assert flagged["concepts"]["violence"]["segments"][0] == {"start": 1, "end": 3, "score": 0.875}
    assert unflagged["concepts"] == {
        "violence": {"verdict": "not_flagged", "score": 0.25, "segments": []}
    }
    assert (other["status"], other["sha256"], other["concepts"]) == ("not_video", None, {})
    assert bytes.fromhex(other["host_path_hex"]) == b"/caf\xe9"


@pytest.mark.parametrize(
    ("which", "expected_count"),
    [
        (Filter(verdict=Verdict.NOT_FLAGGED), 1),
        (Filter(min_score=0.25), 2),
        (Filter(statuses=["not_video"]), 1),
        (Filter(videos_only=True), 2),
    ],
)
def test_filter_selects_the_expected_row_count(case, tmp_path, which, expected_count):
    assert export(case, tmp_path / "out.csv", which=which).count == expected_count


def test_neither_the_case_nor_the_evidence_is_overwritten(harness):
    original = harness.write_file("table.csv", b"evidence")
    harness.scan()
    (harness.directory / "link.csv").symlink_to(harness.case)
    for output in (harness.case, f"{harness.case}-wal", harness.directory / "link.csv", original):
        with pytest.raises(UsageError, match=r"the case itself|inside the evidence"):
            export(harness.case, output, "csv")
    assert original.read_bytes() == b"evidence"
    assert list(harness.read_files()) == ["table.csv"]


def test_failed_export_keeps_the_old_output_and_leaves_no_temporary_file(
    case, tmp_path, monkeypatch
):
    def raise_disk_full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "out.jsonl").write_text("old")
    monkeypatch.setattr(jsonl, "serialize_file", raise_disk_full)
    with pytest.raises(SensiscanError, match="No space left"):
        export(case, tmp_path / "out.jsonl", overwrite=True)
    assert (tmp_path / "out.jsonl").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["case.db", "out.jsonl"]


@given(st.text(st.characters(codec=None) | st.sampled_from("\x1b\x9b\n\u202e\udce9")))
def test_any_text_becomes_printable(text):
    assert escape_unprintable(text).isprintable()


def test_another_case_is_not_overwritten(case, tmp_path):
    other = write_case(tmp_path / "other.db", [VIOLENCE], lambda writer: None)
    with pytest.raises(UsageError, match="is a database"):
        export(case, other, "csv")


def test_export_is_logged_with_its_hash_and_filters(case, tmp_path):
    export(case, tmp_path / "out.csv", which=Filter(threshold=0.7))
    with open_case(case) as snapshot:
        *_, before, entry = snapshot.audit_log()
    details = json.loads(entry.details)
    assert details["sha256"] == compute_sha256((tmp_path / "out.csv").read_bytes())
    assert (details["filters"], details["as_of"]) == ({"threshold": "0.7"}, before.hash)


def test_read_only_case_is_exported_and_unchanged(case, tmp_path):
    case.chmod(0o444)
    before = case.read_bytes()
    result = export(case, tmp_path / "out.csv")
    assert result.count == 3
    assert "not in the audit log" in result.warnings[-1]
    assert case.read_bytes() == before


def test_every_format_is_in_the_help_and_the_manual(pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "reports.md").read_text()
    help_words = re.findall(r"[\w-]+", run_command("export", "--help").stdout)
    assert [
        name for name in EXPORT_FORMATS if name not in help_words or f"`{name}`" not in manual
    ] == []
