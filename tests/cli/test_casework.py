"""One case from exhibit to handover: three exhibits, two examiners, a late list and a move."""

import csv
import json
import shutil

import pytest

from sensiscan.case.audit import get_account_name
from sensiscan.cli.app import app
from sensiscan.errors import UsageError
from tests.case.test_exhibits import build_archive, write_stick
from tests.support.scanning import compute_sha256, make_clip


def test_case_from_exhibits_to_handover(harness, capsys):
    def run(command, *arguments, case=harness.case):
        status = app([command, *map(str, (case, *arguments))], standalone_mode=False)
        assert not status, capsys.readouterr()
        return capsys.readouterr().out

    def list_files(*arguments):
        return [json.loads(line) for line in run("list", "--json", *arguments).splitlines()]

    store, mount_point = harness.directory / "store", harness.drive
    harness.scan(write_stick(mount_point, 1), label="USB-A", examiner="Ana")
    shutil.copytree(mount_point, store / "a")
    write_stick(mount_point, 2)
    with pytest.raises(UsageError, match="--label"):
        harness.scan()
    harness.scan(label="USB-B", examiner="Bo")
    (archive := store / "phone.zip").write_bytes(build_archive(3))
    harness.scan(archive, label="PHONE")
    run("relocate", "--label", "USB-A", store / "a")

    (alert := harness.directory / "alert.txt").write_text(compute_sha256(make_clip(False, seed=1)))
    harness.scan(archive.rename(store / "renamed.zip"), alert=alert)
    status = json.loads(run("status", "--json"))
    flagged_counts = {exhibit["name"]: exhibit["flagged"] for exhibit in status["exhibits"]}
    assert flagged_counts == {"USB-A": 2, "USB-B": 1, "PHONE": 1}
    assert [run["examiner"] for run in status["runs"]] == ["Ana", "Bo", None, None]
    assert json.loads(run("status", "--json", "--label", "USB-B"))["statuses"]["complete"] == 2

    copy = shutil.copy(harness.case, harness.directory / "colleague.db")
    decision = ["fight.mp4", "--concept", "motion", "--examiner"]
    with pytest.raises(UsageError, match="3 files match"):
        run("decide", *decision, "Ana", "--confirm")
    run("decide", *decision, "Ana", "--label", "USB-A", "--confirm", "--span", "0.5-1.5")
    run("decide", *decision, "Bo", "--label", "USB-A", "--reject", case=copy)
    run("decide", *decision, "Bo", "--label", "USB-B", "--confirm", "--category", 2, case=copy)
    assert "1 conflict" in run("decide", "--from", copy)
    (disputed,) = list_files("--conflicts")
    assert (disputed["exhibit"], disputed["review"]["conflicts"][0]["examiner"]) == ("USB-A", "Bo")
    assert "Bo (conflicting)" in run("show", store / "a/DCIM/fight.mp4")
    assert "examiners disagree" in run("status")
    assert [file["exhibit"] for file in list_files("--label", "PHONE")] == ["PHONE"]

    copies = harness.directory / "copies"
    run("export", "-o", copies, "--format", "copies", "--decision", "confirmed", "--jobs", 1)
    with (copies / "manifest.csv").open(encoding="utf-8-sig") as manifest:
        rows = {row["exhibit"]: row for row in csv.DictReader(manifest)}
    for name, seed, examiner in (("USB-A", 1, "Ana"), ("USB-B", 2, "Bo")):
        assert (copies / rows[name]["copy"]).read_bytes() == make_clip(True, seed=seed)
        assert rows[name]["motion_decided_by"] == examiner
    for name in ("html", "csv", "segments", "jsonl", "vics"):
        output = harness.directory / name
        run("export", "-o", output, "--format", name, "--label", "USB-B", "--images", "none")
        assert "USB-B" in output.read_text()
        assert compute_sha256(make_clip(True, seed=1)) not in output.read_text().lower()

    assert "0 differences" in run("verify", "--examiner", "Bo", "--jobs", 1)
    entry = json.loads(run("status", "--log", "--json").splitlines()[-1])
    details = json.loads(entry["details"])
    assert (entry["action"], entry["actor"]) == ("verified", "Bo")
    assert (details["ok"], details["account"]) == (True, get_account_name())
