import os
import signal
import subprocess
import sys

import pytest

import sensiscan
from sensiscan.atomic_write import write_atomically
from sensiscan.errors import UsageError
from sensiscan.workers.transport import is_exposed_address
from tests.support.scanning import build_command, make_clip

SIGNAL_AFTER_COPYING = """
import os, signal, sys
from sensiscan.cli import main
from sensiscan.exports import copies
signal.signal(signal.SIGHUP, signal.SIG_DFL)
number = int(sys.argv.pop(1))
copies.flush_to_disk = lambda path: os.kill(os.getpid(), number)
main()
"""


@pytest.fixture
def case(harness):
    harness.write_file("moving.mp4", make_clip(True))
    harness.scan()
    return harness.case


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_stopped_export_leaves_no_copies(case, signal_number):
    arguments = [int(signal_number), "export", case, "--format=copies", "-o", case.parent / "out"]
    subprocess.run([sys.executable, "-c", SIGNAL_AFTER_COPYING, *map(str, arguments)])
    if signal_number == signal.SIGKILL:
        assert list(case.parent.glob(".*.part/out/*.mp4"))
        sensiscan.export(case, case.parent / "out.csv")
    assert not [*case.parent.glob(".*.part"), *case.parent.glob("out")]


def test_staging_directory_in_use_is_not_removed(tmp_path):
    with write_atomically(tmp_path / "first") as first:
        first.write_text("first")
        with write_atomically(tmp_path / "second") as second:
            second.write_text("second")
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["first", "second"]


def test_export_replaces_only_an_unmodified_export_of_the_same_case(harness, case):
    output = case.parent / "out.csv"
    sensiscan.export(case, output)
    sensiscan.export(case, output, "jsonl")
    harness.case = case.parent / "other.db"
    harness.scan()
    with pytest.raises(UsageError, match="--overwrite"):
        sensiscan.export(harness.case, output)
    output.write_bytes(edited := output.read_bytes().replace(b"moving", b"edited"))
    with pytest.raises(UsageError, match="--overwrite"):
        sensiscan.export(case, output)
    assert output.read_bytes() == edited
    assert sensiscan.export(case, output, overwrite=True).count == 1
    with pytest.raises(UsageError, match="perhaps a case"):
        sensiscan.export(case, harness.case, "csv", overwrite=True)


def test_cases_and_exports_are_private(case):
    sensiscan.export(case, case.parent / "out.csv")
    sensiscan.export(case, case.parent / "out", "copies")
    paths = [case, *case.parent.glob("out*"), *case.parent.glob("out/*")]
    assert len(paths) == 7
    assert not [path for path in paths if path.stat().st_mode & 0o077]


def test_scan_finishes_although_its_output_pipe_is_closed(harness):
    harness.write_file("moving.mp4", make_clip(True))
    reader, writer = os.pipe()
    os.close(reader)
    command = build_command("scan", harness.drive, "--case", harness.case, "--model", harness.model)
    assert subprocess.run(command, stdout=writer, stderr=writer).returncode == 0
    os.close(writer)
    with sensiscan.open_case(harness.case) as case:
        assert case.runs()[-1].outcome == "finished"


def test_only_tls_and_loopback_addresses_are_not_exposed():
    safe = ["tls://head.invalid:1", "127.0.0.1:1", "tcp://[::1]:1", "tcp://LOCALHOST:1"]
    exposed = ["head.invalid:1", "tcp://192.0.2.1:1", "127.0.0.1.invalid:1", "tcp://0.0.0.0:1"]
    assert list(filter(is_exposed_address, safe + exposed)) == exposed


def test_exposed_cluster_needs_its_option(harness, monkeypatch):
    def raise_reached(request):
        raise LookupError

    # No pool is created, so nothing connects.
    monkeypatch.setattr("sensiscan.scan.run._create_pool", raise_reached)
    monkeypatch.setattr("sensiscan.scan.request.is_exposed_address", lambda address: True)
    with pytest.raises(UsageError, match="--allow-unencrypted-cluster"):
        harness.scan(cluster="127.0.0.1:1")
    with pytest.raises(LookupError):
        harness.scan(cluster="127.0.0.1:1", allow_unencrypted_cluster=True)
