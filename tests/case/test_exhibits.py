"""A finding never vanishes, doubles or changes its exhibit, whatever is scanned later."""

import io
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

import sensiscan
from sensiscan import Filter, UsageError
from sensiscan.case.audit import find_faults
from tests.support.scanning import compute_sha256, make_clip


def write_stick(directory, seed):
    """Write a drive whose file names, sizes of text and times are those of every other."""
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "DCIM").mkdir(parents=True)
    for name, content in {
        "DCIM/fight.mp4": make_clip(True, seed=seed),
        "DCIM/calm.mp4": make_clip(False, seed=seed),
        "notes.txt": b"notes %d" % seed,
        "readme.txt": b"on every drive",
    }.items():
        (directory / name).write_bytes(content)
        os.utime(directory / name, (1e9, 1e9))
    return directory


def read_findings(harness):
    with sensiscan.open_case(harness.case) as case:
        assert not list(find_faults(case.db))
        files = case.files(Filter(verdict="flagged"))
        return sorted((f.exhibit_name, f.path.rpartition("/")[2], f.sha256) for f in files)


def read_warnings(harness):
    with sensiscan.open_case(harness.case) as case:
        return "\n".join(sensiscan.iter_warnings(case, case.summary()))


def describe_finding(exhibit, seed, name="fight.mp4"):
    return exhibit, name, compute_sha256(make_clip(True, seed=seed))


def count_files(harness):
    return sum(harness.read_summary().statuses.values())


@pytest.mark.parametrize(("first_label", "second_label"), [("A", None), ("A", "A"), (None, None)])
def test_swapped_drive_is_refused_until_it_has_its_own_label(harness, first_label, second_label):
    harness.scan(write_stick(harness.drive, 1), label=first_label)
    write_stick(harness.drive, 2)
    with pytest.raises(UsageError, match=r"3 of 4 compared files.*--label"):
        harness.scan(label=second_label)
    harness.scan(label="B")
    write_stick(harness.drive, 1)
    harness.scan()
    expected = [describe_finding(first_label or "#1", 1), describe_finding("B", 2)]
    assert (read_findings(harness), count_files(harness)) == (expected, 8)
    [difference] = sensiscan.verify(harness.case, limits=sensiscan.Limits(1)).differences
    assert difference.exhibit == "B"
    assert f"holds exhibit {first_label or '#1'}" in difference.what


@pytest.mark.parametrize("name", ["DCIM/fight.mp4", "DCIM/other.mp4"])
def test_drive_that_differs_only_in_its_finding_is_not_recognised(harness, monkeypatch, name):
    monkeypatch.setattr("sensiscan.case.identity._SAMPLE_FILE_COUNT", 3)
    write_stick(harness.drive, 1)
    for index in range(30):
        harness.write_file(f"system/{index}.txt", b"on every drive")
    harness.scan(label="A")
    other = shutil.copytree(harness.drive, harness.directory / "other")
    (other / "DCIM/fight.mp4").unlink()
    (other / name).write_bytes(make_clip(True, seed=2))
    with pytest.raises(UsageError, match="is not exhibit A"):
        harness.scan(other, label="A")
    with pytest.raises(UsageError, match="is not exhibit A"):
        sensiscan.relocate(harness.case, other)
    shutil.rmtree(harness.drive)
    other.rename(harness.drive)
    for label in (None, "A"):
        with pytest.raises(UsageError, match=r"exhibit A.*1 of . compared files"):
            harness.scan(label=label)
    harness.scan(label="B")
    expected = [describe_finding("A", 1), describe_finding("B", 2, Path(name).name)]
    assert read_findings(harness) == expected


def test_copy_with_an_added_file_is_recognised_by_its_label(harness):
    harness.scan(write_stick(harness.drive, 1), label="A")
    copy = shutil.copytree(harness.drive, harness.directory / "copy")
    (copy / "Thumbs.db").write_bytes(b"added by a file manager")
    harness.scan(copy, label="A")
    assert (read_findings(harness), count_files(harness)) == ([describe_finding("A", 1)], 5)


def test_label_is_reused_for_another_path_only_on_request(harness):
    harness.scan(write_stick(harness.drive, 1), label="A")
    other = write_stick(harness.directory / "other", 2)
    with pytest.raises(UsageError, match="is not exhibit A"):
        harness.scan(other, label="A")
    harness.scan(other, label="A", same_exhibit=True)
    assert read_findings(harness) == sorted(describe_finding("A", seed) for seed in (1, 2))


def test_scanned_drive_takes_a_label_once(harness):
    harness.scan(write_stick(harness.drive, 1))
    harness.scan(label="A")
    for path in (harness.drive, harness.drive / "DCIM"):
        with pytest.raises(UsageError, match="as exhibit A, not B"):
            harness.scan(path, label="B")
    assert read_findings(harness) == [describe_finding("A", 1)]
    harness.scan(label="clone", same_exhibit=False)
    assert read_findings(harness) == [describe_finding("A", 1), describe_finding("clone", 1)]


def test_mistyped_label_is_corrected_on_request(harness):
    harness.scan(write_stick(harness.drive, 1), label="USB-!")
    with pytest.raises(UsageError, match="without a label"):
        harness.scan(label="#2", same_exhibit=True)
    write_stick(harness.drive, 1)  # As on FAT, only the content identifies it.
    harness.scan(label="USB-1", same_exhibit=True)
    assert (read_findings(harness), count_files(harness)) == ([describe_finding("USB-1", 1)], 4)


@pytest.mark.parametrize("label", ["A", None])
@pytest.mark.parametrize("is_copied", [False, True])
def test_moved_exhibit_is_counted_once(harness, label, is_copied):
    harness.scan(write_stick(harness.drive, 1), label="A")
    new_path = harness.directory / "archive"
    if is_copied:
        shutil.copytree(harness.drive, new_path, copy_function=shutil.copy)
        with pytest.raises(UsageError, match="looks like a copy of exhibit A"):
            harness.scan(new_path)
        shutil.rmtree(harness.drive)
    else:
        harness.drive.rename(new_path)
    files = harness.scan(new_path, label=label)
    assert harness.analyses == []
    assert (read_findings(harness), len(files)) == ([describe_finding("A", 1)], 4)
    assert files["DCIM/fight.mp4"].locator.host == f"{new_path}/DCIM/fight.mp4"
    assert read_warnings(harness) == ""
    harness.scan(write_stick(harness.drive, 2))
    assert read_findings(harness) == [describe_finding("#2", 2), describe_finding("A", 1)]


def test_subdirectory_and_parent_leave_the_files_with_their_exhibits(harness):
    first, second = write_stick(harness.drive / "a", 1), write_stick(harness.drive / "b", 2)
    harness.scan(first / "DCIM", label="A")
    harness.scan(first, label="A")
    harness.scan(second, label="B")
    harness.scan(second / "DCIM")
    harness.write_file("loose.mp4", make_clip(True, seed=3))
    harness.scan(label="P")
    expected = [describe_finding("A", 1), describe_finding("B", 2)]
    expected.append(describe_finding("P", 3, "loose.mp4"))
    assert (read_findings(harness), count_files(harness)) == (expected, 9)
    moved = harness.drive.rename(harness.directory / "moved")
    harness.scan(moved / "b" / "DCIM", label="B")
    harness.scan(moved, label="P")
    assert (read_findings(harness), count_files(harness)) == (expected, 9)
    assert sensiscan.verify(harness.case, limits=sensiscan.Limits(1)).differences == []


def test_several_paths_are_one_exhibit_only_with_a_label(harness):
    paths = [write_stick(harness.drive / str(seed), seed) for seed in range(4)]
    harness.scan(*paths[:2])
    harness.scan(*paths[2:], label="A")
    moved = harness.drive.rename(harness.directory / "moved")
    assert len(sensiscan.relocate(harness.case, moved, label="A")) == 2
    with pytest.raises(UsageError, match="is not exhibit #1"):
        sensiscan.relocate(harness.case, moved / "1", label="#1")
    harness.scan(*moved.iterdir())
    names = ["#1", "#2", "A", "A"]
    assert read_findings(harness) == sorted(map(describe_finding, names, range(4)))


@pytest.mark.parametrize("new_content", [None, make_clip(False, seed=9)], ids=["deleted", "edited"])
def test_finding_stays_when_its_file_changes_and_is_counted_once_on_return(harness, new_content):
    harness.scan(write_stick(harness.drive, 1), label="A")
    (harness.drive / "DCIM/fight.mp4").unlink()
    if new_content:
        harness.write_file("DCIM/fight.mp4", new_content)
    harness.scan()
    assert read_findings(harness) == [describe_finding("A", 1)]
    assert "run 2 found it changed or gone" in read_warnings(harness)
    harness.write_file("renamed.mp4", make_clip(True, seed=1))
    harness.scan()
    assert read_findings(harness) == [describe_finding("A", 1, "renamed.mp4")]
    assert read_warnings(harness) == ""


def test_late_alert_list_finds_a_replaced_file(harness):
    harness.scan(write_stick(harness.drive, 1), label="A")
    harness.write_file("DCIM/calm.mp4", make_clip(False, seed=9))
    harness.scan()
    sha256 = compute_sha256(make_clip(False, seed=1))
    (alert_path := harness.directory / "alert.txt").write_text(sha256)
    harness.scan(alert=alert_path)
    assert read_findings(harness) == [("A", "calm.mp4", sha256), describe_finding("A", 1)]


def build_archive(seed):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("fight.mp4"), make_clip(True, seed=seed))
    return buffer.getvalue().ljust(1 << 16, b"\0")


@pytest.mark.parametrize("scans_directory", [False, True])
def test_renamed_container_is_counted_once(harness, scans_directory):
    harness.write_file("other.txt", b"text")
    path = harness.write_file("a.zip", build_archive(1))
    harness.scan(harness.drive if scans_directory else path, label="A")
    path = path.rename(harness.drive / "b.zip")
    file_count = count_files(harness)
    harness.scan(harness.drive if scans_directory else path)
    assert (read_findings(harness), count_files(harness)) == (
        [describe_finding("A", 1)],
        file_count,
    )


@pytest.mark.parametrize("labels", [("A", None), (None, "A")])
def test_empty_mount_point_gets_a_warning_and_changes_nothing(harness, labels):
    harness.scan(label=labels[0])
    assert "was empty" in read_warnings(harness)
    before = harness.scan(write_stick(harness.drive, 1), label=labels[1])
    assert read_warnings(harness) == ""
    shutil.rmtree(harness.drive)
    harness.drive.mkdir()
    assert harness.scan() == before
    assert "was empty" in read_warnings(harness)


def test_block_device_is_scanned_and_its_medium_identified(harness):
    image = harness.write_file("medium", build_archive(1))
    command = ["losetup", "--find", "--show", "--read-only", image]
    attached = shutil.which("losetup") and subprocess.run(command, capture_output=True, text=True)
    if not attached or attached.returncode:
        pytest.skip("needs permission to attach a loop device")
    try:
        harness.scan(device := attached.stdout.strip(), label="A")
        assert read_findings(harness) == [describe_finding("A", 1)]
        image.write_bytes(build_archive(2))
        with Path(device).open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # As a swap does.
        with pytest.raises(UsageError, match="no longer holds exhibit A"):
            harness.scan(device)
    finally:
        subprocess.run(["losetup", "--detach", attached.stdout.strip()], check=True)
