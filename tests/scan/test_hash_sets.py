import json
import sqlite3
import zipfile
from contextlib import closing

import pytest

import sensiscan
from sensiscan.case.records import HashListMatch
from sensiscan.case.warnings import iter_warnings
from sensiscan.errors import UsageError
from tests.support.scanning import compute_sha256, make_clip


@pytest.fixture
def mixed_set(harness):
    records = []
    for category, name in enumerate(["benign.mp4", "listed.mp4"]):
        harness.write_file(name, content := make_clip(False, seed=category))
        records.append({"SHA256": compute_sha256(content), "Category": category})
    path = harness.directory / "vics.json"
    path.write_text(json.dumps({"value": records}))
    return path


def test_categorised_set_is_refused_as_a_known_list(harness, mixed_set):
    with pytest.raises(UsageError, match="'0', '1'"):
        harness.scan(known=[mixed_set])
    assert not harness.case.exists()


def test_mapped_set_skips_known_files_and_flags_alerts(harness, mixed_set):
    files = harness.scan(hash_set=mixed_set, categories="0=known,1=alert")
    assert [(name, file.status, file.verdict) for name, file in files.items()] == [
        ("listed.mp4", "complete", "flagged"),
        ("benign.mp4", "known", None),
    ]


def test_later_edition_of_a_list_updates_the_category(harness, mixed_set):
    harness.scan(alert=mixed_set)
    mixed_set.write_text(mixed_set.read_text().replace('"Category": 1', '"Category": 2'))
    assert harness.scan(alert=mixed_set)["listed.mp4"].matches == [
        HashListMatch("alert", "vics.json", "2")
    ]


def test_benign_category_of_an_alert_list_neither_flags_nor_skips(harness, mixed_set):
    notices = []
    files = harness.scan(alert=[mixed_set], on_notice=notices.append)
    assert files["listed.mp4"].verdict == "flagged"
    assert files["benign.mp4"].verdict == "not_flagged"
    assert files["benign.mp4"].matches == [HashListMatch("ignore", "vics.json", "0")]
    assert "neither flag nor skip a file: 0" in notices[0]


def test_late_list_matches_earlier_exhibits_and_names_their_unhashed_files(harness, mixed_set):
    harness.write_file("notes.txt", b"notes")
    with zipfile.ZipFile(harness.drive / "padded.zip", "w") as archive:
        archive.writestr("member.txt", "member")
    with (harness.drive / "padded.zip").open("ab") as file:
        file.write(b"unlisted" * 2000)
    harness.scan(label="USB-A")
    with closing(sqlite3.connect(harness.case)) as database, database:  # as in case format 1
        database.execute("UPDATE files SET content_id = NULL, searched = 0 WHERE size = 5")
    (harness.directory / "second").mkdir()
    (harness.directory / "second/other.txt").write_text("other")

    def read_warnings():
        with sensiscan.open_case(harness.case) as case:
            return [text for text in iter_warnings(case, case.summary()) if "Not matched" in text]

    files = harness.scan(harness.directory / "second", label="USB-B", alert=[mixed_set])
    assert files["listed.mp4"].verdict == "flagged"
    (warning,) = read_warnings()
    assert f"1 file of exhibit USB-A ({harness.drive}/notes.txt)" in warning
    harness.scan(label="USB-A", alert=[mixed_set])
    assert not read_warnings()
