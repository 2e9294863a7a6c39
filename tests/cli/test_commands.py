import os
import re
import resource
import signal
import subprocess

import pytest
import typer

import sensiscan
from sensiscan.cli import progress
from sensiscan.cli.app import app, run_cli
from tests.support.scanning import build_command, compute_sha256, make_clip, run_command

HOSTILE_NAME = "[red]x\x1b[2J\n:smile:.mp4"
ESCAPED_NAME = "[red]x\\x1b[2J\\n:smile:.mp4"


@pytest.fixture
def cli(capsys):
    def invoke_cli(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            run_cli([*map(str, arguments)])
        return exit_info.value.code, *capsys.readouterr()

    return invoke_cli


@pytest.fixture
def scanned_harness(harness):
    harness.write_file(HOSTILE_NAME, make_clip(True))
    harness.write_file("one/same.mp4", make_clip(False))
    harness.write_file("two/same.mp4", make_clip(False, seed=1))
    harness.write_file("notes.txt", b"text")
    harness.scan(case_number="27/001")
    return harness


def run_and_trace_imports(*arguments):
    """Run a command, and collect the packages that it and its workers import."""
    result = run_command(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0
    return result, set(re.findall(r"^import time:.*\| +(\w+)$", result.stderr, re.M))


def test_every_command_and_option_is_documented(pytestconfig):
    manual = "".join(page.read_text() for page in pytestconfig.rootpath.glob("docs/*.md"))
    for name, command in typer.main.get_command(app).commands.items():
        assert command.help
        assert f"sensiscan {name}" in manual
        options = [option for p in command.params for option in p.opts if option.startswith("--")]
        assert [option for option in options if option not in manual] == [], name


def test_every_public_name_exists_and_is_documented(pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "api.md").read_text()
    for name in sensiscan.__all__:
        assert callable(getattr(sensiscan, name)) != name.isupper()
        assert f"`{name}" in manual


def test_help_imports_no_slow_dependency():
    _, modules = run_and_trace_imports("--help")
    assert "typer" in modules
    assert not modules & {"numpy", "av", "cv2", "rich", "sklearn", "sqlite_utils"}


def test_scan_prints_its_ranking_and_never_imports_scikit_learn(harness):
    harness.write_file(HOSTILE_NAME, make_clip(True))
    harness.write_file("static.mp4", make_clip(False))
    result, modules = run_and_trace_imports(
        "scan", harness.drive, "--case", harness.case, "--model", harness.model
    )
    assert "av" in modules
    assert "sklearn" not in modules
    first, second = result.stdout.splitlines()[1:3]
    assert first.split() == [
        *("flagged", "0.95*", "complete", "0:02", "0:00-0:02", f"{harness.drive}/{ESCAPED_NAME}")
    ]
    assert second.startswith("not_flagged")
    assert re.search(r"^complete +2 ", result.stdout, re.M)
    assert f"Flagged: motion 0.95  {harness.drive}/{ESCAPED_NAME}" in result.stderr
    assert "\x1b" not in result.stdout + result.stderr


def test_progress_without_a_terminal_is_plain_lines(harness, cli, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    harness.write_file("a.mp4", make_clip(True))
    code, _, err = cli("scan", harness.drive, "--case", harness.case, "--model", harness.model)
    assert code == 0
    assert err.startswith("Triage pass: 0%, 1 file, 0 videos")
    assert not set(err) & set("\r\x1b")


def test_scan_writes_the_log_file(harness, cli, tmp_path):
    log_path = tmp_path / "scan.log"
    arguments = harness.drive, "--case", harness.case, "--model", harness.model
    assert cli("scan", *arguments, "--log-file", log_path)[0] == 0
    assert log_path.read_text()


def test_status_list_and_show(scanned_harness, cli):
    code, out, _ = cli("status", scanned_harness.case)
    assert code == 0
    assert "27/001" in out
    assert "motion: 1 flagged, 2 not flagged, 0 inconclusive" in out

    assert len(cli("list", scanned_harness.case)[1].splitlines()) == 4
    assert (
        cli("list", scanned_harness.case, "--verdict", "FLAGGED")[1]
        .splitlines()[1]
        .endswith(ESCAPED_NAME)
    )
    assert "notes.txt" in cli("list", scanned_harness.case, "--status", "not_video")[1]
    assert "first 1;" in cli("list", scanned_harness.case, "--limit", 1)[2]

    for name in (
        HOSTILE_NAME,
        scanned_harness.drive / HOSTILE_NAME,
        compute_sha256(make_clip(True)).upper(),
    ):
        code, out, _ = cli("show", scanned_harness.case, name)
        assert code == 0
        assert ESCAPED_NAME in out
        assert "motion: flagged, score 0.95" in out
    assert "motion: not_flagged" in cli("show", scanned_harness.case, "one/same.mp4")[1]


def test_export_verify_and_models(scanned_harness, cli):
    assert (
        "Wrote 4 rows"
        in cli("export", scanned_harness.case, "-o", scanned_harness.directory / "all.csv")[2]
    )
    assert cli("verify", scanned_harness.case)[0] == 0
    scanned_harness.write_file("notes.txt", b"other text")
    assert cli("verify", scanned_harness.case)[0] == 1
    assert cli("models", scanned_harness.model)[1].splitlines()[1].startswith("motion")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("scan nowhere --case new.db --model motion", 2, "nowhere does not exist"),
        ("scan . --model motion", 2, "inside the evidence"),
        ("scan drive --case new.db --model nothing", 2, "no model nothing"),
        ("scan drive --case new.db --model drive/notes.txt", 1, "cannot use model"),
        ("scan drive --case no/new.db --model motion", 1, "its directory does not exist"),
        ("scan drive --case motion --model motion", 1, "not a sensiscan case"),
        ("scan drive --case motion/manifest.json --model motion", 1, "not a sensiscan case"),
        ("scan drive --case new.db --model motion --jobs 0", 2, "--jobs must be above 0"),
        ("scan drive --case new.db --model motion --known none.txt", 2, "none.txt"),
        ("status new.db", 2, "there is no case"),
        ("list drive/notes.txt", 1, "not a sensiscan case"),
        ("list case.db --concept cats", 2, "no concept cats; it has motion"),
        ("list case.db --threshold 50", 2, "between 0 and 1"),
        ("show case.db absent.mp4", 2, "no file absent.mp4"),
        ("show case.db same.mp4", 2, "2 files match"),
        ("export case.db -o out.xyz", 2, "does not determine a format"),
        ("export case.db -o no/out.csv", 1, "cannot be written"),
        ("models pull drive", 2, "--from"),
        ("models --from drive", 2, "models pull"),
        ("verify case.db --evidence nowhere", 2, "nowhere does not exist"),
    ],
)
def test_invalid_input_prints_one_error_line_and_changes_no_file(
    scanned_harness, cli, monkeypatch, arguments, code, message
):
    def snapshot_files():
        return {
            path: path.is_file() and path.read_bytes()
            for path in scanned_harness.directory.rglob("*")
        }

    monkeypatch.chdir(scanned_harness.directory)
    before = snapshot_files()
    status, out, err = cli(*arguments.split())
    assert (status, out, err.count("\n")) == (code, "", 1)
    assert message in err
    assert snapshot_files() == before


@pytest.mark.parametrize(
    ("signal_number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_interrupted_scan_resumes(harness, signal_number, code):
    for seed in range(2):
        harness.write_file(
            f"{seed}.mp4", make_clip(True, 22, seed=ord("b")) + b"\0\0\0\x08free" * seed
        )
    arguments = "scan", harness.drive, "--case", harness.case, "--model", harness.model, "--jobs", 1
    with subprocess.Popen(
        build_command(*arguments),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts background jobs, possibly including these tests, with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as scan:
        assert scan.stderr.readline().startswith("Flagged")
        os.killpg(scan.pid, signal_number)
        assert "Traceback" not in scan.stderr.read()
    assert scan.returncode == code
    assert len(harness.read_files(verdict="flagged")) >= 1
    assert [(f.status, f.verdict) for f in harness.scan().values()] == [("complete", "flagged")] * 2
    assert sensiscan.verify(harness.case, log_only=True).ok


def test_full_disk_aborts_the_scan_and_the_next_run_resumes(harness):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    for index in range(1000):
        harness.write_file(f"{index:0200}.txt", b"text")
    arguments = "scan", harness.drive, "--case", harness.case, "--model", harness.model
    result = run_command(*arguments, preexec_fn=limit_file_size)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "cannot be written" in result.stderr
    assert len(harness.scan()) == 1000
