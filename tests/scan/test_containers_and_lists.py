import hashlib
import zipfile

import sensiscan
from sensiscan.case.warnings import iter_warnings
from sensiscan.reasons import ReasonCode
from tests.evidence.builders import build_zip
from tests.support.scanning import compute_sha256, make_clip

PHOTO = b"\xff\xd8\xff\xe0" + bytes(99)


def write_hash_list(harness, name, *contents):
    path = harness.directory / name
    path.write_text("".join(f"{hashlib.md5(content).hexdigest()}\n" for content in contents))
    return [path]


def read_warnings(harness):
    with sensiscan.open_case(harness.case) as case:
        return list(iter_warnings(case, case.summary()))


def test_archive_members_are_scanned_verified_and_not_listed_twice(harness):
    inner = build_zip({"b.bin": make_clip(False)})
    harness.write_file(
        "phone.zip", build_zip({"DCIM/a.mp4": make_clip(True), "in.zip": inner, "c.jpg": PHOTO})
    )
    files = harness.scan(real_workers=True)
    assert {name: (file.status, file.verdict) for name, file in files.items()} == {
        "phone.zip/DCIM/a.mp4": ("complete", "flagged"),
        "phone.zip/in.zip/b.bin": ("complete", "not_flagged"),
        **dict.fromkeys(["phone.zip", "phone.zip/in.zip"], ("not_video", None)),
        "phone.zip/c.jpg": ("unreadable", None),
    }
    assert files["phone.zip/DCIM/a.mp4"].sha256 == compute_sha256(make_clip(True))
    assert read_warnings(harness) == []
    assert harness.scan().keys() == files.keys()
    assert harness.tasks == []
    moved = harness.drive.rename(harness.directory / "moved")
    result = sensiscan.verify(harness.case, moved=str(moved))
    assert (result.ok, result.rehashed) == (True, len(files))


def test_changed_archive_is_listed_again_and_keeps_its_findings(harness):
    harness.write_file(
        "a.zip", build_zip({"old.mp4": make_clip(True), "kept.mp4": make_clip(False)})
    )
    harness.scan()
    harness.write_file("a.zip", build_zip({"kept.mp4": make_clip(False)}))
    assert list(harness.scan()) == ["a.zip/old.mp4", "a.zip/kept.mp4", "a.zip"]
    assert [file.absent_run_id for file in harness.read_files().values()] == [2, None, None]
    assert harness.analyses == []


def test_unreadable_archive_gets_a_warning(harness):
    harness.write_file("secret.bin", b"7z\xbc\xaf\x27\x1c\0\4" + bytes(999))
    file = harness.scan()["secret.bin"]
    assert (file.status, file.verdict) == ("unreadable", "inconclusive")
    (warning,) = read_warnings(harness)
    assert file.path in warning


def test_member_with_a_bad_checksum_is_inconclusive_despite_an_intact_copy(harness):
    archive = build_zip({"a.mp4": make_clip(False)}, zipfile.ZIP_STORED)
    checksum = zipfile.crc32(make_clip(False)).to_bytes(4, "little")
    harness.write_file("bad.zip", archive.replace(checksum, b"oops"))
    harness.write_file("good.mp4", make_clip(False))
    for options in ({"known": write_hash_list(harness, "known.txt", make_clip(False))}, {}):
        corrupt = harness.scan(**options)["bad.zip/a.mp4"]
        assert (corrupt.status, corrupt.verdict) == ("partial", "inconclusive")
        assert corrupt.reason
    assert harness.read_files()["good.mp4"].verdict == "not_flagged"


def test_split_archive_is_read_again_when_its_missing_segment_appears(harness):
    archive = build_zip({"a.mp4": make_clip(True), "padding": bytes(20_000)}, zipfile.ZIP_STORED)
    size = len(archive) // 3 + 1
    segments = [archive[start : start + size] for start in range(0, len(archive), size)]
    harness.write_file("x.zip.001", segments[0])
    second = harness.write_file("x.zip.002", segments[1])
    assert harness.scan()["x.zip.001"].status == "unreadable"
    harness.write_file("x.zip.003", segments[2])
    assert harness.scan(second)["x.zip.001"].status == "not_video"
    assert [file.sha256 for file in harness.read_files(verdict="flagged").values()] == [
        compute_sha256(make_clip(True))
    ]
    later_segment = harness.scan()["x.zip.003"]
    assert list(later_segment.reason_codes) == [ReasonCode.LATER_SEGMENT]
    assert f"{harness.drive}/x.zip.001" in later_segment.reason


def test_known_files_are_analysed_only_without_the_known_list(harness):
    harness.write_file("a.mp4", make_clip(True))
    file = harness.scan(known=write_hash_list(harness, "known.txt", make_clip(True)))["a.mp4"]
    assert (file.status, file.verdict, file.sha256) == (
        "known",
        None,
        compute_sha256(make_clip(True)),
    )
    assert harness.analyses == []
    assert harness.scan()["a.mp4"].verdict == "flagged"


def test_alert_overrides_models_and_known_lists_and_applies_to_any_file(harness):
    harness.write_file("moving.mp4", make_clip(True))
    harness.write_file("static.mp4", make_clip(False))
    harness.write_file("photo.jpg", PHOTO)
    harness.write_file("empty", b"")
    files = harness.scan(
        known=write_hash_list(harness, "known.txt", make_clip(False)),
        alert=write_hash_list(harness, "alert.txt", make_clip(False), PHOTO, b""),
    )
    assert [(name, file.status, file.verdict) for name, file in files.items()] == [
        ("photo.jpg", "unreadable", "flagged"),
        ("static.mp4", "complete", "flagged"),
        ("moving.mp4", "complete", "flagged"),
        ("empty", "not_video", None),
    ]
    assert files["static.mp4"].concepts["motion"].verdict == "not_flagged"


def test_alert_list_matches_earlier_files_and_its_matches_persist(harness):
    harness.write_file("one/a.mp4", make_clip(False))
    harness.write_file("two/b.zip", build_zip({"photo.jpg": PHOTO}))
    harness.scan()
    harness.scan(
        harness.drive / "two", alert=write_hash_list(harness, "alert.txt", make_clip(False), PHOTO)
    )
    assert harness.analyses == []
    harness.scan()
    assert list(harness.read_files(verdict="flagged")) == ["one/a.mp4", "two/b.zip/photo.jpg"]
    (warning,) = read_warnings(harness)
    assert "not given the alert list" in warning
