import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from sensiscan import open_case
from sensiscan.case import connection, schema
from sensiscan.case.connection import acquire_scan_lock, open_for_scan
from sensiscan.errors import CaseError
from tests.support.cases import add_file, write_case


def create_case(path):
    return write_case(path, [], lambda writer: add_file(writer, "a"))


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def write_text_file(path):
    path.write_text("not a database\n" * 99)


def write_foreign_database_with_wal(path):
    original = path.with_name("original")
    with closing(sqlite3.connect(original)) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE messages (body)")
        shutil.copy(original, path)
        shutil.copy(f"{original}-wal", f"{path}-wal")


def write_newer_format_case(path):
    with closing(sqlite3.connect(create_case(path))) as db:
        db.execute("PRAGMA user_version = 999")


def write_truncated_case(path):
    os.truncate(create_case(path), 5000)


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (write_text_file, "is not a sensiscan case"),
        (write_foreign_database_with_wal, "is not a sensiscan case"),
        (write_newer_format_case, "is from a newer version"),
        (write_truncated_case, "malformed"),
    ],
)
def test_unusable_case_file_is_rejected_and_unchanged(tmp_path, write_file, message):
    path = tmp_path / "case.db"
    write_file(path)
    before = read_directory(tmp_path)
    with pytest.raises(CaseError, match=message), open_case(path):
        pass
    with pytest.raises(CaseError, match=message), acquire_scan_lock(path), open_for_scan(path):
        pass
    assert read_directory(tmp_path) == before


def test_finished_case_is_one_file_and_unchanged_by_reading(tmp_path):
    path = create_case(tmp_path / "odd ?#%41.db")
    before = read_directory(tmp_path)
    with open_case(path) as case:
        assert [file.path for file in case.files()] == ["a"]
        assert read_directory(tmp_path) == before
    assert list(before) == [path.name]


def test_older_format_is_migrated_by_writing_but_not_by_reading(tmp_path, monkeypatch):
    path = create_case(tmp_path / "case.db")
    before = read_directory(tmp_path)
    monkeypatch.setattr(connection, "MIGRATIONS", [*schema.MIGRATIONS, "CREATE TABLE later (x);"])
    with open_case(path) as case:
        assert case.db.table("later").exists()
        assert len(list(case.files())) == 1
    assert read_directory(tmp_path) == before
    with open_for_scan(path) as db:
        assert db.table("later").exists()


def test_scan_lock_admits_one_holder_and_leaves_no_file(tmp_path):
    path = create_case(tmp_path / "case.db")
    for _ in range(2):
        with acquire_scan_lock(path):
            with pytest.raises(CaseError, match="already running"), acquire_scan_lock(path):
                pass
            assert (tmp_path / "case.db-lock").exists()
    assert list(read_directory(tmp_path)) == ["case.db"]


def test_manual_documents_every_table_and_column(tmp_path, pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "case.md").read_text()
    with open_case(create_case(tmp_path / "case.db")) as case:
        for table in case.db.tables:
            if not table.name.startswith("sqlite_"):
                section = manual.split(f"### `{table.name}`")[1].split("\n#")[0]
                assert [c.name for c in table.columns if f"`{c.name}`" not in section] == []
