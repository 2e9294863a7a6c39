import re
import stat

import pytest

from sensiscan.errors import UsageError
from sensiscan.reasons import ReasonCode
from sensiscan.scan import worker_tasks
from sensiscan.workers.limits import Limits
from tests.support import faults
from tests.support.scanning import make_clip


@pytest.fixture
def log_file(harness):
    return harness.directory / "scan.log"


def test_worker_exception_logs_its_traceback_but_not_its_message(harness, log_file, monkeypatch):
    harness.write_file("a.mp4", make_clip(True))
    monkeypatch.setattr(worker_tasks, "analyse_file", faults.raise_key_error)
    file = harness.scan(real_workers=True, log_file=log_file)["a.mp4"]
    assert ReasonCode.INTERNAL_ERROR in file.reason_codes
    assert "ftyp" in file.reason
    log = log_file.read_text()
    assert f"{file.path}: task raise_key_error RAISED\n    Traceback" in log
    assert re.search(r'faults\.py", line \d+, in raise_key_error\n(.*\n){1,2}    KeyError\n', log)
    assert "ftyp" not in log


def test_worker_starts_deaths_and_retries_are_logged(harness, log_file, monkeypatch):
    path = harness.write_file("poison.mp4", make_clip(True))
    monkeypatch.setattr(worker_tasks, "analyse_file", faults.analyse_or_crash)
    harness.scan(real_workers=True, log_file=log_file, limits=Limits(jobs=1))
    log = log_file.read_text()
    assert len(re.findall(r"worker process \d+ started", log)) == 3
    assert len(re.findall(r"worker process \d+ crashed", log)) == 2
    assert log.count(f"{path}: task analyse_or_crash CRASHED") == 2
    assert log.count(f"{path}: retrying") == 1


def test_log_is_private_is_appended_to_and_is_closed_after_the_scan(harness, log_file):
    harness.scan(log_file=log_file)
    with pytest.raises(UsageError):
        harness.scan(log_file=log_file, known=[harness.directory / "missing.txt"])
    harness.scan()
    assert stat.S_IMODE(log_file.stat().st_mode) == 0o600
    events = re.findall(r"scan (started|finished|failed)", log_file.read_text())
    assert events == ["started", "finished", "started", "failed"]


def test_path_with_control_characters_stays_on_one_line(harness, log_file):
    def raise_error(task):
        raise OSError

    harness.write_file("a\nforged\r\u2028\x1b[2J.mp4", make_clip(True))
    harness.before_task = raise_error
    harness.scan(log_file=log_file)
    lines = [line for line in log_file.read_text().splitlines() if "forged" in line]
    assert lines
    assert all(r"/a\nforged\r\u2028\x1b[2J.mp4: " in line for line in lines)


def test_log_inside_the_evidence_or_on_a_case_file_is_refused(harness):
    harness.scan()
    content = harness.case.read_bytes()
    directory = harness.directory
    (directory / "symlink").symlink_to(harness.drive / "scan.log")
    (directory / "hardlink").hardlink_to(harness.case)
    (directory / "other.db").write_bytes(content)
    case_names = ("case.db", "case.db-wal", "hardlink", "other.db")
    for name in ("drive/scan.log", "symlink", "missing/log", *case_names):
        with pytest.raises(UsageError, match="the log file"):
            harness.scan(log_file=directory / name)
    assert list(harness.drive.iterdir()) == []
    assert harness.case.read_bytes() == content
