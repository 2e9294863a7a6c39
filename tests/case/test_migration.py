"""A format-1 case, and its JSON Lines export, as sensiscan 0.1.0 wrote them."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from sensiscan import Filter, export, open_case, verify
from sensiscan.case import connection
from sensiscan.case.format_1_reasons import derive_reason_codes
from sensiscan.case.schema import MIGRATIONS
from sensiscan.case.warnings import iter_warnings
from sensiscan.exports.file_fields import FIELD_NAMES
from sensiscan.reasons import ReasonCode
from tests.support.scanning import make_clip

FIXTURES = Path(__file__).parents[1] / "fixtures"


def execute_script(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def read_format_version(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def old_case(harness):
    execute_script(harness.case, (FIXTURES / "case_format_1.sql").read_text())
    return harness.case


def test_reading_derives_reason_codes_and_leaves_the_file_unchanged(old_case):
    before = old_case.read_bytes()
    with open_case(old_case) as case:
        codes = {Path(f.path).name: f.reason_codes for f in case.files() if f.reason}
        summary = case.summary()
        assert "Found but not examined yet: 1 file." in iter_warnings(case, summary)
    assert codes == {
        "truncated.mkv": (ReasonCode.TRUNCATED,),
        "header_only.mp4": (ReasonCode.INDEX_MISSING,),
        "archive.zip": (ReasonCode.CONTAINER_OPENED,),
        "link": (ReasonCode.LINK,),
        "pending.mp4": (ReasonCode.PENDING,),
    }
    assert old_case.read_bytes() == before
    old_case.chmod(0o444)
    assert verify(old_case, log_only=True).ok
    assert old_case.read_bytes() == before
    assert list(old_case.parent.glob("case.db*")) == [old_case]


def test_export_adds_only_reason_codes_and_the_migrated_case_verifies(old_case, tmp_path):
    export(old_case, tmp_path / "out.jsonl")
    rows = read_jsonl(tmp_path / "out.jsonl")
    for row in rows:
        assert row.pop("mode") == ("approximate" if row["analysed_seconds"] else None)
        assert row.pop("max_gap_seconds") is None
        assert (row.pop("carved"), row.pop("offset")) == (False, None)
        assert (row.pop("exhibit"), row.pop("absent_since_run")) == ("HDD-1", None)
        if review := row["review"]:
            assert (review.pop("conflicts"), list(review.pop("spans"))) == ([], ["motion"])
        copy_count = sum(other["sha256"] == row["sha256"] for other in rows if other["sha256"])
        assert (row.pop("similar_group") is not None) == (copy_count > 1)
        del row["likely_original"], row["overlap_seconds"]
        if row["time_zone"] == "unknown":  # Format 1 printed the wall clock of a member as UTC.
            assert "archive.zip/" in row["path"]
            row["modified"] += "Z"
        assert {row.pop(name) for name in FIELD_NAMES} <= {None, "UTC", "unknown"}
        assert len(row.pop("reason_codes")) == (1 if row["reason"] else 0)
    assert rows == read_jsonl(FIXTURES / "case_format_1.jsonl")
    assert read_format_version(old_case) == len(MIGRATIONS)
    assert verify(old_case, log_only=True).ok


def test_roots_and_labels_become_exhibits(old_case):
    rows = {"/x": "", "/x/sub": "", "/y": "", "/z": "HDD-1", "/evidence/drive/sub": ""}
    script = "".join(
        f"INSERT INTO evidence VALUES (NULL, CAST('{path}' AS BLOB), '{label}', 1, 2);"
        for path, label in rows.items()
    )
    for file_id, path in enumerate(
        ["/x/sub/a", "/x/b", "/y", "/x-other/c", "/evidence/drive/d"], 3
    ):
        script += f"UPDATE files SET path = '{path}', label = '' WHERE id = {file_id};"
    execute_script(old_case, script)
    with open_case(old_case) as case:
        actual = {
            exhibit.name: (
                [root.path for root in exhibit.roots],
                sorted(file.id for file in case.files(Filter(label=exhibit.name))),
            )
            for exhibit in case.list_exhibits()
        }
    assert actual == {
        "HDD-1": (["/evidence/drive", "/z"], [1, 2, 8, 9, 10, 11, 12]),
        "#2": (["/x"], [3, 4]),
        "#3": (["/y"], [5]),
        "#4": ([], [6, 7]),
    }


def test_finding_that_format_1_retired_is_reported_and_restored(old_case, harness):
    execute_script(old_case, "UPDATE files SET replaced_run_id = 2 WHERE path LIKE '%/moving.mp4'")
    with open_case(old_case) as case:
        assert any("moving.mp4" in warning for warning in iter_warnings(case, case.summary()))
    assert harness.scan()["/evidence/drive/moving.mp4"].absent_run_id == 2


def test_format_1_seal_detects_a_changed_score(old_case):
    execute_script(old_case, "UPDATE results SET score = 0")
    assert verify(old_case, log_only=True).log_faults == [
        "the results were changed after the last scan"
    ]


@pytest.mark.parametrize("setup_script", ["", "DROP INDEX files_by_size"])
def test_scan_migrates_the_case_and_keeps_its_files(old_case, harness, setup_script):
    execute_script(old_case, setup_script)
    before = harness.read_files()
    for name in ("new.mp4", "duplicate.mp4"):
        harness.write_file(name, make_clip(moving=True, seed=7))
    after = harness.scan()
    assert after.keys() - before.keys() == {"new.mp4", "duplicate.mp4"}
    assert after["new.mp4"].verdict == after["duplicate.mp4"].verdict == "flagged"
    for path, file in before.items():
        assert (after[path].status, after[path].review) == (file.status, file.review)
    assert read_format_version(old_case) == len(MIGRATIONS)
    assert verify(old_case, log_only=True).ok
    # The new scan's seal covers the reason codes too.
    execute_script(old_case, "UPDATE files SET reason_codes = NULL")
    assert not verify(old_case, log_only=True).ok


def test_case_that_another_process_has_just_migrated_opens(old_case, monkeypatch):
    read_version = connection._read_format_version

    def migrate_after_reading(*arguments):
        version = read_version(*arguments)
        monkeypatch.undo()
        with connection.open_transaction(old_case):
            return version

    monkeypatch.setattr(connection, "_read_format_version", migrate_after_reading)
    with connection.open_transaction(old_case) as db:
        assert "reason_codes" in db.table("files").columns_dict


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "cut short after 2.4 s; damaged or missing frames, first at 1.0 s",
            "truncated corrupt_frames",
        ),
        (
            "only the quick pass succeeded; the worker crashed (Aborted) at 0:03 (tried twice)",
            "triage_only worker_failed",
        ),
        (
            "a 7z archive, which sensiscan cannot open: unpack it and scan the result",
            "unsupported_container",
        ),
        (
            "deleted, and a live file now uses some of its clusters: not the original content; "
            "the format is unknown, or its header is damaged or incomplete",
            "deleted_overwritten unknown_format",
        ),
        ("encrypted (EFS): decrypt it and scan the result", "encrypted"),
        ("read as part of /evidence/sound only.E01", "later_segment"),
        ("could not be read: it changed during the scan", "file_changed"),
        ("could not be read: Input/output error", "read_error"),
        ("a message that no release wrote", ""),
    ],
)
def test_codes_are_derived_from_each_joined_message(message, expected):
    assert derive_reason_codes(message) == expected
