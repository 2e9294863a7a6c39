import errno
import hashlib
import os
import shutil
from pathlib import Path

import pytest

import sensiscan
from sensiscan.case.audit import get_account_name
from sensiscan.errors import CaseError, ModelError, SensiscanError, UsageError
from sensiscan.evidence import walk
from sensiscan.reasons import ReasonCode
from sensiscan.scan import classification, worker_tasks
from sensiscan.scan.hardware import Hardware
from sensiscan.workers.limits import Limits
from tests.support import faults
from tests.support.models import write_motion_model
from tests.support.pictures import encode_picture, make_picture
from tests.support.scanning import compute_sha256, make_clip


def get_verdicts(files):
    return {name: (file.status, file.verdict) for name, file in files.items()}


def test_every_file_gets_a_record(harness):
    harness.write_file("a/moving.dat", make_clip(True))
    harness.write_file("still.mp4", make_clip(False))
    harness.write_file("broken.mp4", make_clip(True)[:60])
    harness.write_file("notes.txt", b"hello")
    harness.write_file("photo.jpg", encode_picture(make_picture()))
    (harness.drive / "link").symlink_to(harness.drive / "a")
    os.mkfifo(harness.drive / "pipe.mp4")
    hits = []
    files = harness.scan(real_workers=True, on_hit=hits.append)
    assert list(get_verdicts(files).items()) == [
        ("a/moving.dat", ("complete", "flagged")),
        ("still.mp4", ("complete", "not_flagged")),
        ("broken.mp4", ("unreadable", "inconclusive")),
        ("link", ("skipped", None)),
        ("photo.jpg", ("complete", None)),
        ("pipe.mp4", ("skipped", None)),
        ("notes.txt", ("not_video", None)),
    ]
    moving = files["a/moving.dat"]
    assert [moving.md5, moving.sha1, moving.sha256] == [
        hashlib.new(name, make_clip(True)).hexdigest() for name in ("md5", "sha1", "sha256")
    ]
    assert [(s.start, s.end) for s in moving.concepts["motion"].segments] == [(0, 2)]
    assert [hit.path for hit in hits] == [moving.path]
    assert (harness.read_summary().pictures, harness.read_summary().other_files) == (1, 1)


def test_evidence_is_not_modified(harness):
    paths = [
        harness.write_file("a.mp4", make_clip(True)),
        harness.write_file("b.txt", b"text"),
        harness.drive,
    ]
    for path in paths:
        os.utime(path, (1000, 2000))
    harness.scan()
    assert {path.stat().st_mtime for path in paths} == {2000}
    if hasattr(os, "O_NOATIME"):
        assert {path.stat().st_atime for path in paths} == {1000}
    assert sorted(path.name for path in harness.directory.iterdir()) == [
        "case.db",
        "drive",
        "motion",
    ]


@pytest.mark.parametrize("real_workers", [False, True])
def test_copies_are_analysed_once_and_all_recorded(harness, real_workers):
    for name in "abcd":
        harness.write_file(f"{name}.mp4", make_clip(True))
    files = harness.scan(real_workers=real_workers, limits=Limits(jobs=2))
    assert list(get_verdicts(files).values()) == [("complete", "flagged")] * 4
    assert real_workers or len(harness.analyses) == 1


def test_overlapping_paths_give_one_row(harness):
    inner = harness.write_file("a/x.mp4", make_clip(True))
    harness.scan(inner, harness.drive, inner.parent)
    harness.scan(inner.parent)
    assert sum(harness.read_summary().statuses.values()) == 1


def test_rescan_analyses_only_new_files(harness):
    harness.write_file("old.mp4", make_clip(True))
    harness.write_file("broken.mp4", make_clip(True)[:60])
    harness.scan()
    harness.scan()
    assert harness.tasks == []
    harness.write_file("new.mp4", make_clip(False))
    harness.scan()
    assert harness.analyses == [("new.mp4", "first")]


def test_changed_file_keeps_its_history(harness):
    harness.write_file("a.mp4", make_clip(True))
    harness.scan()
    harness.write_file("a.mp4", make_clip(False))
    file = harness.scan()["a.mp4"]
    assert file.verdict == "not_flagged"
    with sensiscan.open_case(harness.case) as case:
        (old,) = case.history(file)
    assert (old.verdict, old.sha256, old.absent_run_id) == (
        "flagged",
        compute_sha256(make_clip(True)),
        2,
    )


def test_drive_with_another_label_at_the_same_path_does_not_replace_the_first(harness):
    harness.write_file("a.mp4", make_clip(True))
    harness.scan(label="A")
    harness.write_file("a.mp4", make_clip(False))
    harness.scan(label="B")
    harness.scan()
    with sensiscan.open_case(harness.case) as case:
        actual = [(file.label, file.verdict) for file in case.files()]
    assert actual == [("A", "flagged"), ("B", "not_flagged")]


def test_file_not_analysed_by_a_later_model_is_inconclusive(harness):
    first = harness.write_file("one/a.mp4", make_clip(False))
    second = harness.write_file("two/b.mp4", make_clip(False, seed=1))
    harness.scan(first.parent)
    both = [harness.model, write_motion_model(harness.directory / "other", "other")]
    files = harness.scan(second.parent, models=both)
    actual = {concept: finding.verdict for concept, finding in files["one/a.mp4"].concepts.items()}
    assert actual == {"motion": "not_flagged", "other": "inconclusive"}
    assert files["two/b.mp4"].verdict == "not_flagged"

    assert harness.scan(models=both)["one/a.mp4"].verdict == "not_flagged"
    (task,) = harness.tasks
    assert [Path(model.location).parent for model in task.args[0].models] == [both[1]]


def test_triage_pass_runs_first_and_orders_the_full_pass(harness):
    for name, moving in [("a", False), ("b", True), ("c", False)]:
        harness.write_file(f"{name}.mp4", make_clip(moving, 22, seed=ord(name)))
    files = harness.scan()
    assert [stage for _, stage in harness.analyses] == ["first"] * 3 + ["full"] * 3
    assert harness.analyses[3][0] == "b.mp4"
    assert {file.status for file in files.values()} == {"complete"}


def test_short_job_skips_the_triage_pass(harness):
    harness.write_file("a.mp4", make_clip(True, 22, seed=ord("b")))
    assert harness.scan(is_short_job=True, triage=True)["a.mp4"].status == "triaged"
    harness.write_file("b.mp4", make_clip(False, 22, seed=ord("a")))
    files = harness.scan(is_short_job=True)
    assert sorted(harness.analyses) == [("a.mp4", "full"), ("b.mp4", "full")]
    assert get_verdicts(files) == {
        "a.mp4": ("complete", "flagged"),
        "b.mp4": ("complete", "not_flagged"),
    }


def test_triaged_video_is_inconclusive_until_a_later_scan_completes_it(harness):
    harness.write_file("long.mp4", make_clip(False, 22, seed=ord("a")))
    harness.write_file("short.mp4", make_clip(False))
    assert get_verdicts(harness.scan(triage=True)) == {
        "long.mp4": ("triaged", "inconclusive"),
        "short.mp4": ("complete", "not_flagged"),
    }
    assert harness.scan()["long.mp4"].verdict == "not_flagged"
    assert harness.analyses == [("long.mp4", "full")]


def test_failed_full_pass_keeps_the_triage_flag_and_is_retried(harness):
    def fail_full_pass(task):
        if harness.analyses[-1:] == [("a.mp4", "full")]:
            raise OSError(errno.EIO, "Input/output error")

    harness.write_file("a.mp4", make_clip(True, 22, seed=ord("b")))
    harness.before_task = fail_full_pass
    file = harness.scan()["a.mp4"]
    assert (file.status, file.verdict) == ("partial", "flagged")
    assert list(file.reason_codes) == [ReasonCode.TRIAGE_ONLY, ReasonCode.READ_ERROR]
    assert "Input/output error" in file.reason
    harness.before_task = lambda task: None
    file = harness.scan()["a.mp4"]
    assert (file.status, file.reason) == ("complete", None)


def test_worker_crash_is_attributed_to_its_file_and_retried_by_the_next_scan(harness, monkeypatch):
    harness.write_file("poison.mp4", make_clip(True))
    harness.write_file("fine.mp4", make_clip(False))
    with monkeypatch.context() as patch:
        patch.setattr(worker_tasks, "analyse_file", faults.analyse_or_crash)
        files = harness.scan(real_workers=True)
    assert files["fine.mp4"].status == "complete"
    assert files["poison.mp4"].status == "unreadable"
    assert list(files["poison.mp4"].reason_codes) == [ReasonCode.WORKER_FAILED]
    assert "at 1:15" in files["poison.mp4"].reason
    assert harness.scan()["poison.mp4"].verdict == "flagged"


def test_interrupted_scan_leaves_pending_files_inconclusive_and_resumes(harness):
    def raise_interrupt(task):
        if len(harness.analyses) == 2:
            raise KeyboardInterrupt

    for seed in range(3):
        harness.write_file(f"{seed}.mp4", make_clip(False, seed=seed))
    harness.before_task = raise_interrupt
    with pytest.raises(KeyboardInterrupt):
        harness.scan()
    assert sorted(get_verdicts(harness.read_files()).values()) == [
        ("complete", "not_flagged"),
        *[("skipped", "inconclusive")] * 2,
    ]
    assert harness.read_summary().waiting == 2
    harness.before_task = lambda task: None
    assert set(get_verdicts(harness.scan()).values()) == {("complete", "not_flagged")}
    assert len(harness.analyses) == 2
    assert sensiscan.verify(harness.case, log_only=True).ok


def test_unplugged_drive_stops_the_scan_and_keeps_its_results(harness):
    def unplug_drive(task):
        if len(harness.analyses) == 2:
            harness.drive.rename(harness.directory / "away")

    for seed in range(3):
        harness.write_file(f"{seed}.mp4", make_clip(False, seed=seed))
    harness.before_task = unplug_drive
    with pytest.raises(SensiscanError, match="unplugged"):
        harness.scan()
    (harness.directory / "away").rename(harness.drive)
    harness.before_task = lambda task: None
    assert {file.status for file in harness.scan().values()} == {"complete"}
    assert len(harness.analyses) == 2


def test_file_that_changes_after_discovery_gets_no_scores(harness):
    def replace_content(task):
        if harness.analyses:
            harness.write_file("a.mp4", make_clip(False))

    harness.write_file("a.mp4", make_clip(True))
    harness.before_task = replace_content
    file = harness.scan()["a.mp4"]
    assert (file.status, file.verdict) == ("unreadable", "inconclusive")
    assert list(file.reason_codes) == [ReasonCode.FILE_CHANGED]


def test_unreadable_paths_are_recorded_and_retried(harness, monkeypatch):
    def deny_locked_paths(function):
        def open_path(path, *arguments):
            if "locked" in Path(path).name:
                raise PermissionError(errno.EACCES, "Permission denied")
            return function(path, *arguments)

        return open_path

    harness.write_file("locked/a.mp4", make_clip(True))
    harness.write_file("locked.bin", make_clip(False))
    with monkeypatch.context() as patch:
        patch.setattr(walk, "open_descriptor", deny_locked_paths(walk.open_descriptor))
        patch.setattr(
            classification, "read_host_file", deny_locked_paths(classification.read_host_file)
        )
        for _ in range(2):
            files = harness.scan()
            assert get_verdicts(files) == dict.fromkeys(
                ["locked", "locked.bin"], ("unreadable", "inconclusive")
            )
    assert list(files["locked"].reason_codes) == [ReasonCode.DIRECTORY_UNLISTED]
    assert "Permission denied" in files["locked"].reason
    assert list(harness.scan()) == ["locked/a.mp4", "locked.bin"]
    assert harness.read_summary().statuses["complete"] == 2


def test_unusual_file_names_are_preserved(harness):
    names = [os.fsdecode(b"caf\xe9.mp4"), "caf\\xe9.mp4", "two\nlines\x1b[2J.mp4", "映画 %41?.mp4"]
    for name in names:
        harness.write_file(name, make_clip(True))
    harness.scan()
    harness.scan()
    assert harness.tasks == []
    with sensiscan.open_case(harness.case) as case:
        hosts = [file.locator.host for file in case.files() if file.verdict == "flagged"]
    assert sorted(hosts) == sorted(str(harness.drive / name) for name in names)


def test_case_is_readable_during_a_scan_but_a_second_scan_is_refused(harness):
    def access_case(task):
        if len(harness.analyses) == 2:
            observations.append(harness.read_summary().statuses["complete"])
            try:
                sensiscan.run_scan(harness.drive, harness.case, models=[harness.model])
            except CaseError as error:
                observations.append(str(error))

    observations = []
    harness.write_file("a.mp4", make_clip(True))
    harness.write_file("b.mp4", make_clip(False))
    harness.before_task = access_case
    harness.scan()
    assert observations == [1, f"another scan is already running on {harness.case}"]


def test_model_that_changes_during_the_scan_stops_it(harness):
    def replace_content(task):
        shutil.rmtree(harness.model)
        write_motion_model(harness.model, "impostor")

    harness.write_file("a.mp4", make_clip(True))
    harness.before_task = replace_content
    with pytest.raises(ModelError, match="changed during the scan"):
        harness.scan()


def test_case_inside_the_evidence_is_refused_even_through_a_symlink(harness):
    (harness.directory / "alias").symlink_to(harness.drive)
    for case in (harness.drive / "case.db", harness.directory / "alias" / "deep" / "case.db"):
        with pytest.raises(UsageError, match="inside the evidence"):
            sensiscan.run_scan(harness.drive, case, models=[harness.model])
    assert list(harness.drive.iterdir()) == []


def test_provenance_is_recorded_and_the_case_number_cannot_change(harness):
    harness.scan(case_number="27/001", examiner="E. X.")
    harness.scan()
    with pytest.raises(UsageError, match="this is case 27/001"):
        harness.scan(case_number="27/002")
    with sensiscan.open_case(harness.case) as case:
        assert case.details()["case_number"] == "27/001"
        runs = case.runs()
        assert [entry.actor for entry in case.audit_log()] == ["E. X."] * 2 + [
            get_account_name()
        ] * 2
    assert [(run.examiner, run.outcome) for run in runs] == [
        ("E. X.", "finished"),
        (None, "finished"),
    ]
    assert (
        runs[0].settings["models"][0]["sha256"] == sensiscan.load_model(harness.model).info.sha256
    )
    assert runs[0].versions["sensiscan"] == sensiscan.__version__
    assert runs[0].started.endswith("+00:00")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hardware": Hardware(hwaccel="abacus")}, "--hwaccel abacus is not available"),
        ({"triage": True, "one_pass": True}, "pick one"),
    ],
)
def test_invalid_options_fail_before_the_case_is_created(harness, options, message):
    harness.write_file("a.mp4", make_clip(True))
    with pytest.raises(SensiscanError, match=message):
        harness.scan(real_workers=True, **options)
    assert not harness.case.exists()
