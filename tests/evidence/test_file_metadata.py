"""Times, locations, Recycle Bin names and acquisition data, from the evidence to the exports."""

import calendar
import csv
import hashlib
import json
import os
import struct
import time
import zipfile
import zlib

import pytest

import sensiscan
from sensiscan.errors import UsageError
from sensiscan.evidence import host_metadata
from sensiscan.evidence.filesystems.inode_metadata import _parse_exfat_times
from sensiscan.time_zones import normalize_zone_name
from sensiscan.types import Status, Verdict
from tests.evidence.builders import (
    LIVE_VIDEO_PATH,
    FatImage,
    build_tar,
    build_zip,
    generate_random_bytes,
    list_all_members,
    run_tool,
    write_file,
)
from tests.support.scanning import make_clip, run_command

WALL_CLOCK = "2020-01-02T03:04:06"
TIMESTAMP = calendar.timegm((2020, 1, 2, 3, 4, 6))
FILETIME = (TIMESTAMP + 11_644_473_600) * 10**7
CONTENT = generate_random_bytes(9000)


def scan_rows(harness, **options):
    return {path: sensiscan.serialize_file(file) for path, file in harness.scan(**options).items()}


def build_index_file(path, version=2):
    length = struct.pack("<I", len(path) + 1) if version == 2 else b""
    return struct.pack("<3Q", version, 1, FILETIME) + length + f"{path}\0".encode("utf-16-le")


def test_local_times_have_no_offset_until_a_zone_is_given(harness, images_extra):
    image, file = FatImage(harness.directory), write_file(harness.directory, "a", CONTENT)
    os.utime(file, (TIMESTAMP, TIMESTAMP))
    run_tool("mcopy", "-m", "-i", image.path, file, "::", env={"TZ": "UTC"})
    harness.write_file("card", image.path.read_bytes())
    harness.write_file("a.zip", build_zip({"a": b"1"}))
    os.utime(harness.write_file("host", b"1"), (TIMESTAMP, TIMESTAMP))
    for zone, suffix in (None, ""), ("America/Sao_Paulo", "-03:00"), ("+5:30", "+05:30"):
        rows = scan_rows(harness, timezone=zone)
        assert rows["card/a"]["modified"] == rows["a.zip/a"]["modified"] == WALL_CLOCK + suffix
        assert rows["card/a"]["accessed"] == "2020-01-02T00:00:00" + suffix
        assert rows["host"]["modified"] == rows["host"]["accessed"] == WALL_CLOCK + "Z"
    assert harness.scan()["card/a"].modified == TIMESTAMP - 5.5 * 3600
    assert sensiscan.verify(harness.case).ok


@pytest.mark.parametrize("name", ["", "local", "localtime", "Europe", "../etc/passwd", "+25"])
def test_unknown_zone_is_refused(name):
    with pytest.raises(UsageError, match="--timezone"):
        normalize_zone_name(name)


@pytest.mark.parametrize(("field", "zone"), [(0, "local"), (0xF4, "-03:00"), (0x96, "+05:30")])
def test_exfat_offset_is_used_only_if_it_is_marked_valid(field, zone):
    dos_time = 3 << 11 | 4 << 5 | 3, 40 << 9 | 1 << 5 | 2
    entry = struct.pack("<B7x6H2B3B7x", 0x85, *dos_time * 3, 0, 100, *[field] * 3)
    assert _parse_exfat_times(entry) == (TIMESTAMP + 1, TIMESTAMP, TIMESTAMP, zone)


def test_times_on_a_mounted_fat_volume_are_local(tmp_path, monkeypatch):
    result = write_file(tmp_path, "a", b"").stat()
    device = f"{os.major(result.st_dev)}:{os.minor(result.st_dev)}"
    table = f"1 2 {device} / /mnt ro - vfat /dev/x ro,time_offset=60\n".encode()
    monkeypatch.setattr(host_metadata, "_MOUNT_TABLE", write_file(tmp_path, "mountinfo", table))
    mtime, metadata = host_metadata.HostMetadataReader().read_metadata(str(tmp_path / "a"), result)
    assert (mtime, metadata.time_zone) == (result.st_mtime + 3600, "local")


@pytest.mark.parametrize("kind", ["vfat", "exfat", "ntfs", "ext4"])
def test_first_sector_is_counted_from_the_start_of_the_disk(unpack_sample, original_videos, kind):
    path = unpack_sample(kind)
    (member,) = (member for member in list_all_members(path) if member.path == LIVE_VIDEO_PATH)
    with path.open("rb") as disk:
        disk.seek(member.metadata.first_sector * 512)
        assert disk.read(512) == original_videos[LIVE_VIDEO_PATH][:512]
    assert member.metadata.inode > 2
    assert kind == "ext4" or member.metadata.created >= member.mtime - 2  # 128-byte inodes
    assert (member.metadata.time_zone is None) == (kind in ("ntfs", "ext4"))


def test_recycled_files_get_their_original_path_and_deletion_time(harness):
    files = {
        "$Recycle.Bin/S-1/$RAB12CD.txt": b"1",
        "$Recycle.Bin/S-1/$IAB12CD.txt": build_index_file("C:\\ação.txt"),
        "$Recycle.Bin/S-1/$R000000/inner/b": b"2",
        "$Recycle.Bin/S-1/$I000000": build_index_file("C:\\old", version=1),
        "$Recycle.Bin/S-2/$RAB12CD.txt": b"3",
    }
    for name, data in {**files, "a.tar": build_tar(files)}.items():
        harness.write_file(name, data)
    rows = scan_rows(harness)
    for prefix in "", "a.tar/":
        recycled = [rows[prefix + name] for name in list(files)[::2]]
        assert [(row["original_path"], row["recycled"]) for row in recycled] == [
            ("C:\\ação.txt", WALL_CLOCK + "Z"),
            ("C:\\old\\inner\\b", WALL_CLOCK + "Z"),
            (None, None),
        ]


@pytest.mark.parametrize(
    ("stored_name", "checked_name", "expected"),
    [
        (b"caf\x82.txt", None, "café.txt"),
        ("café.tx".encode(), None, "café.tx"),
        (b"caf_.txt", b"caf_.txt", "видео.txt"),
        (b"caf_.txt", b"renamed", "caf_.txt"),
    ],
)
def test_zip_names_and_ntfs_times_are_decoded(tmp_path, stored_name, checked_name, expected):
    info, path = zipfile.ZipInfo("########"), tmp_path / "a.zip"
    info.extra = struct.pack("<2H4x2H3Q", 0x0A, 32, 1, 24, *[FILETIME] * 3)
    if checked_name:
        field = struct.pack("<BI", 1, zlib.crc32(checked_name)) + "видео.txt".encode()
        info.extra += struct.pack("<2H", 0x7075, len(field)) + field
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(info, b"1")
    path.write_bytes(path.read_bytes().replace(b"########", stored_name))
    (member,) = list_all_members(path)
    assert (member.path, member.mtime, member.metadata.time_zone) == (expected, TIMESTAMP, None)


def test_position_and_recording_time_are_exported(harness):
    tags = "-metadata", "location=-23.5500-046.6333/", "-metadata", f"creation_time={WALL_CLOCK}Z"
    source = write_file(harness.directory, "source", make_clip(moving=False))
    run_tool("ffmpeg", "-i", source, "-c", "copy", *tags, harness.drive / "a.mp4")
    row = scan_rows(harness)["a.mp4"]
    assert (row["latitude"], row["longitude"], row["recorded"][:19]) == (
        -23.55,
        -46.6333,
        WALL_CLOCK,
    )
    for name in "csv", "vics", "vics-set":
        assert (
            run_command(
                "export", harness.case, "--format", name, "-o", harness.directory / name
            ).returncode
            == 0
        )
    (cells,) = csv.DictReader((harness.directory / "csv").read_text("utf-8-sig").splitlines())
    assert (cells["latitude"], cells["recorded"]) == ("-23.55", row["recorded"])
    assert "-46.6333" in (harness.directory / "vics").read_text()
    assert "-46.6333" not in (harness.directory / "vics-set").read_text()


def test_ntfs_metadata_and_unknown_partitions_are_not_counted_as_media(harness, images_extra):
    volume = write_file(harness.directory, "volume", bytes(3 << 20))
    run_tool("mkntfs", "-FQ", volume)
    path = harness.write_file("disk", bytes(1 << 20) + volume.read_bytes() + CONTENT.ljust(1 << 20))
    run_tool("sfdisk", path, input="2048,6144\n8192,2048", text=True)
    files = harness.scan()
    assert files["disk/partition 1/$UpCase"].kind == "other"
    assert files["disk/partition 2"].status is Status.UNREADABLE
    assert {file.verdict for file in files.values()} == {None}
    summary = harness.read_summary()
    assert summary.unopened_containers
    assert not any(counts[Verdict.INCONCLUSIVE] for counts in summary.verdicts.values())


def acquire_image(directory, target, *options):
    image = FatImage(directory)
    image.add_file("a", CONTENT)
    # Unused bytes, which belong to no file.
    image.path.write_bytes(disk := image.path.read_bytes()[:-8] + b"sentinel")
    run_tool(
        "ewfacquire", "-uq", "-t", target, "-e", "Ana", *options, image.path, env={"TZ": "UTC"}
    )
    return disk


@pytest.mark.parametrize(("ewf_format", "suffix"), [("encase6", "Z"), ("ftk", "")])
def test_acquisition_date_does_not_depend_on_the_host_zone(
    tmp_path, images_extra, monkeypatch, ewf_format, suffix
):
    acquire_image(tmp_path, tmp_path / "disk", "-f", ewf_format)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-9")
        time.tzset()
        host = list_all_members(tmp_path / "disk.E01")[-1]
    time.tzset()
    date = host.metadata.acquisition.details["acquiry_date"]
    timestamp = calendar.timegm(time.strptime(date, f"%Y-%m-%dT%H:%M:%S{suffix}"))
    assert abs(timestamp - time.time()) < 600


@pytest.mark.parametrize("fault", [None, "chunk", "hash"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_verify_checks_an_e01_as_ewfverify_does(harness, images_extra, fault, is_nested):
    digest = hashlib.md5(acquire_image(harness.directory, harness.directory / "disk")).digest()
    data = (harness.directory / "disk.E01").read_bytes()
    if fault == "chunk":
        data = data.replace(b"sentinel", b"Sentinel")
    elif fault == "hash":
        offset, section = data.index(digest), digest[::-1] + bytes(16)
        section += struct.pack("<I", zlib.adler32(section))
        data = data[:offset] + section + data[offset + len(section) :]
    harness.write_file(
        *(("a.tar", build_tar({"disk.E01": data})) if is_nested else ("disk.E01", data))
    )
    (row,) = (row for row in scan_rows(harness).values() if "acquisition" in row)
    assert row["acquisition"]["examiner_name"] == "Ana"
    result = sensiscan.verify(harness.case)
    assert result.ok == (fault is None)
    assert result.checked_images == ([] if fault else [(row["path"], {"md5": digest.hex()})])
    if not fault and not is_nested:
        assert digest.hex() in run_command("status", harness.case).stdout
        (image,) = json.loads(run_command("status", harness.case, "--json").stdout)["images"]
        assert image["acquisition"] == row["acquisition"]


def test_raw_image_and_its_segments_are_hashed(harness, images_extra, monkeypatch):
    monkeypatch.setattr("sensiscan.scan.discovery._MAX_HASHED_CONTAINER_BYTES", 0)
    disk = FatImage(harness.directory).path.read_bytes()
    segments = {"disk.001": disk[: 1 << 20], "disk.002": disk[1 << 20 :]}
    paths = [harness.write_file(name, data) for name, data in segments.items()]
    files = harness.scan()
    for name, data in segments.items():
        assert files[name].sha256 == hashlib.sha256(data).hexdigest()
    paths[1].write_bytes(segments["disk.002"][:-1] + b"1")
    assert [d.path for d in sensiscan.verify(harness.case).differences] == [str(paths[1])]


def test_verify_fails_on_an_e01_that_the_scan_could_not_open(harness, images_extra):
    acquire_image(harness.directory, harness.directory / "disk")
    data = (harness.directory / "disk.E01").read_bytes()
    harness.write_file("disk.E01", data[:13] + bytes(5000))
    assert harness.scan()["disk.E01"].status is Status.UNREADABLE
    assert not sensiscan.verify(harness.case).ok
