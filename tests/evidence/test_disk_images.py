import gzip
import random
import struct
import time
import zipfile

import pytest

from sensiscan.evidence import containers
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status
from tests.evidence.builders import (
    LIVE_VIDEO_PATH,
    FatImage,
    build_tar,
    build_zip,
    generate_random_bytes,
    list_all_members,
    read_container,
    run_tool,
    split_image,
    write_file,
)

pytestmark = pytest.mark.usefixtures("images_extra")


def assert_videos_recovered(path, original_videos, prefix=""):
    files, reasons = read_container(path)
    assert len(original_videos) == 5
    for name, data in original_videos.items():
        assert files[prefix + name] == data, name
    return reasons


def write_files(directory, files):
    return [write_file(directory, name, data) for name, data in files.items()]


@pytest.mark.parametrize("kind", ["vfat", "exfat", "ntfs"])
def test_five_videos_are_recovered_and_four_are_marked_deleted(
    unpack_sample, original_videos, kind
):
    assert assert_videos_recovered(unpack_sample(kind), original_videos) == {}
    members = list_all_members(unpack_sample(kind))
    deleted = {
        member.path: member.is_deleted for member in members if member.path in original_videos
    }
    assert deleted == {name: name != LIVE_VIDEO_PATH for name in original_videos}
    assert members == list_all_members(unpack_sample(kind))


def test_ext4_recovers_the_live_video_and_reports_the_deleted_ones(unpack_sample, original_videos):
    files, reasons = read_container(unpack_sample("ext4"))
    assert files[LIVE_VIDEO_PATH] == original_videos[LIVE_VIDEO_PATH]
    assert LIVE_VIDEO_PATH not in reasons
    assert reasons["partition 1/movie2"].codes == (ReasonCode.DELETED_OVERWRITTEN,)


@pytest.mark.parametrize("suffixes", ["001 002 003 004", "000 001 002 003", "aa ab ac ad"])
def test_split_raw_image_is_read(tmp_path, unpack_sample, original_videos, suffixes):
    first, *later = map(str, write_files(tmp_path, split_image(unpack_sample("vfat"), suffixes)))
    assert assert_videos_recovered(tmp_path / first, original_videos) == {}
    assert [containers.find_first_segment(path) for path in (first, *later)] == [None] + [first] * 3
    assert containers.find_later_segments(first) == later


def test_missing_raw_segment_is_reported(tmp_path, unpack_sample, original_videos):
    first, _, third, last = write_files(
        tmp_path, split_image(unpack_sample("vfat"), "001 002 003 004")
    )
    third.unlink()
    files, reasons = read_container(first)
    assert files[LIVE_VIDEO_PATH] == original_videos[LIVE_VIDEO_PATH]
    assert reasons[""].codes == (ReasonCode.TRUNCATED,)
    assert containers.find_first_segment(str(last)) is None


def test_video_at_the_end_of_a_truncated_image_is_reported(
    tmp_path, unpack_sample, original_videos
):
    files, reasons = read_container(
        write_file(tmp_path, "truncated.dd", unpack_sample("vfat").read_bytes()[: 4 << 20])
    )
    assert len(files[LIVE_VIDEO_PATH]) > 10**6
    assert original_videos[LIVE_VIDEO_PATH].startswith(files[LIVE_VIDEO_PATH])
    assert reasons[LIVE_VIDEO_PATH].codes == (ReasonCode.TRUNCATED,)


def test_e01_image_is_read(tmp_path, e01_segments, original_videos):
    first, *later = write_files(tmp_path, e01_segments)
    assert assert_videos_recovered(first, original_videos) == {}
    assert {containers.find_first_segment(str(path)) for path in later} == {str(first)}


def test_missing_e01_segment_is_reported(tmp_path, e01_segments, original_videos):
    first, _, third, fourth, *_ = write_files(tmp_path, e01_segments)
    third.unlink()
    files, reasons = read_container(first)
    assert files[LIVE_VIDEO_PATH] == original_videos[LIVE_VIDEO_PATH]
    assert reasons[""].codes == (ReasonCode.SEGMENT_MISSING,)
    assert ".E03" in reasons[""].message
    assert containers.find_first_segment(str(fourth)) is None
    assert read_container(fourth)[1][""].codes == (ReasonCode.SEGMENT_MISSING,)


def test_corrupt_e01_chunk_is_skipped_and_reported(tmp_path, e01_segments, original_videos):
    data = bytearray(e01_segments["disk.E01"])
    data[data.index(original_videos[LIVE_VIDEO_PATH][2_000_000:2_000_016])] ^= 1
    files, reasons = read_container(write_files(tmp_path, {**e01_segments, "disk.E01": data})[0])
    assert reasons[LIVE_VIDEO_PATH].codes == (ReasonCode.CHECKSUM_MISMATCH,)
    assert files[LIVE_VIDEO_PATH] != original_videos[LIVE_VIDEO_PATH]
    assert files[LIVE_VIDEO_PATH][2_200_000:] == original_videos[LIVE_VIDEO_PATH][2_200_000:]


def test_disk_images_inside_archives_are_read(
    tmp_path, e01_segments, unpack_sample, original_videos
):
    reversed_segments = dict(reversed(e01_segments.items()))
    path = write_file(tmp_path, "a.zip", build_zip(reversed_segments, zipfile.ZIP_STORED))
    reasons = assert_videos_recovered(path, original_videos, "disk.E01/")
    (reason,) = set(reasons.values())
    assert reason.codes == (ReasonCode.LATER_SEGMENT,)
    assert "disk.E01" in reason.message
    split = build_tar(split_image(unpack_sample("exfat"), "001 002 003 004"))
    assert_videos_recovered(
        write_file(tmp_path, "a.tgz", gzip.compress(split, 0)), original_videos, "disk.001/"
    )


@pytest.fixture
def fat_image(tmp_path):
    return FatImage(tmp_path)


def test_deleted_file_with_a_reused_first_cluster_is_reported(fat_image):
    fat_image.add_file("Old video.mp4", generate_random_bytes(50_000))
    fat_image.delete_file("Old video.mp4")
    assert read_container(fat_image.path) == ({"Old video.mp4": generate_random_bytes(50_000)}, {})
    fat_image.add_file("new/file", generate_random_bytes(9000, 1))
    files, reasons = read_container(fat_image.path)
    assert files["new/file"] == generate_random_bytes(9000, 1)
    assert list(reasons) == ["Old video.mp4"]


@pytest.mark.parametrize("is_overwriter_deleted", [False, True])
def test_deleted_file_with_overwritten_later_clusters_is_reported(fat_image, is_overwriter_deleted):
    fat_image.add_file("Old video.mp4", generate_random_bytes(50_000))
    fat_image.delete_file("Old video.mp4")
    fat_image.add_file("new/spacer", generate_random_bytes(9000, 1))
    fat_image.add_file("new/file", generate_random_bytes(9000, 2))
    fat_image.delete_file("new/spacer")
    if is_overwriter_deleted:
        fat_image.delete_file("new/file")
    # Without the spacer's entry, nothing claims the first clusters.
    fat_image.path.write_bytes(
        fat_image.path.read_bytes().replace(b"\xe5PACER     \x20", b"\xe5" + bytes(10) + b"\x0f")
    )
    from sensiscan.evidence.filesystems.directory_walker import _FRAGMENTED_REASON, _SHARED_REASON

    reason = read_container(fat_image.path)[1]["Old video.mp4"]
    assert reason.codes == (ReasonCode.DELETED_UNCERTAIN,)
    assert reason is (_SHARED_REASON if is_overwriter_deleted else _FRAGMENTED_REASON)


def test_ntfs_clusters_reused_by_a_live_file_are_reported(tmp_path, unpack_sample):
    data = unpack_sample("ntfs").read_bytes()
    # The one run of the deleted AVI is moved onto the live video.
    old, new = (struct.pack("<B2H", 0x22, 680, cluster) for cluster in (10904, 6906))
    assert data.count(old) == 1
    reasons = read_container(write_file(tmp_path, "disk", data.replace(old, new)))[1]
    assert reasons["partition 1/movie2/movie-hello.avi"].codes == (ReasonCode.DELETED_OVERWRITTEN,)
    assert LIVE_VIDEO_PATH not in reasons


@pytest.mark.parametrize(
    ("kind", "name", "prefix_bytes"),
    [
        ("vfat", b"MOVIE1     ", 0),
        ("exfat", "movie1".encode("utf-16-le"), 66),
        ("ntfs", "VID_20191220".encode("utf-16-le"), 0),
    ],
    ids=["vfat", "exfat", "ntfs"],
)
def test_live_file_hidden_by_a_corrupt_entry_is_reported(
    tmp_path, unpack_sample, kind, name, prefix_bytes
):
    data = bytearray(unpack_sample(kind).read_bytes())
    offset = data.index(name)
    if kind == "ntfs":
        # Erase both its directory entry and its MFT record.
        data[offset - 82 : offset + 24] = bytes(106)
        record = data.index(name) // 1024 * 1024
        data[record : record + 1024] = bytes(1024)
    else:
        data[offset - prefix_bytes : offset - prefix_bytes + 32] = b"\x01" * 32
    files, reasons = read_container(write_file(tmp_path, "disk", data))
    assert LIVE_VIDEO_PATH not in files
    assert reasons["partition 1"].codes == (ReasonCode.UNEXAMINED_DATA,)


@pytest.mark.parametrize("bits", [16, 32])
def test_intact_fat_with_large_clusters_has_no_unlisted_bytes(tmp_path, bits):
    path = tmp_path / "card"
    run_tool("mkfs.fat", "-F", bits, "-s", 8, "-C", path, 40_000 if bits == 16 else 280_000)
    run_tool(
        "mcopy", "-i", path, *(write_file(tmp_path, f"{n}.txt", b"1") for n in range(200)), "::"
    )
    files, reasons = read_container(path)
    assert (len(files), reasons) == (200, {})


def test_ntfs_named_streams_are_listed(tmp_path):
    path = write_file(tmp_path, "volume", bytes(3 << 20))
    run_tool("mkntfs", "-FQ", path)
    run_tool("ntfscp", path, write_file(tmp_path, "text", b"text"), "a.txt")
    run_tool(
        "ntfscp",
        "-N",
        "hidden",
        path,
        write_file(tmp_path, "video", generate_random_bytes(9000)),
        "a.txt",
    )
    files, reasons = read_container(path)
    assert (files["a.txt"], files["a.txt:hidden"], reasons) == (
        b"text",
        generate_random_bytes(9000),
        {},
    )


def test_fat_times_do_not_depend_on_the_time_zone(fat_image, monkeypatch):
    fat_image.add_file("file", b"1")
    expected = list_all_members(fat_image.path)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-9")
        time.tzset()
        actual = list_all_members(fat_image.path)
    time.tzset()
    assert actual == expected


def test_unreadable_volumes_are_reported(tmp_path, fat_image):
    fat_image.add_file("file", b"content")
    volumes = [
        fat_image.path.read_bytes(),
        b"LUKS\xba\xbe",
        generate_random_bytes(9000),
        fat_image.path.read_bytes(),
        b"",
    ]
    for label in "gpt", "dos":
        path = write_file(tmp_path, label, bytes(40 << 20))
        starts = [2048 + 6144 * n for n in range(4)]
        lines = [f"{start},4096" for start in starts]
        if label == "dos":
            lines.insert(3, f"{starts[3] - 2048},6144,E")
        run_tool("sfdisk", "-X", label, path, input="\n".join(lines), text=True)
        with path.open("r+b") as file:
            for start, volume in zip(starts, volumes, strict=False):
                file.seek(start * 512)
                file.write(volume)
        files, reasons = read_container(path)
        assert files == {"partition 1/file": b"content", "partition 4/file": b"content"}
        assert "LUKS" in reasons["partition 2"].message
        assert reasons.pop("partition 2").codes == (ReasonCode.ENCRYPTED,)
        assert reasons.pop("partition 3").codes == (ReasonCode.UNKNOWN_VOLUME,)
        assert not reasons


def test_unknown_partition_is_unreadable_but_blank_partition_is_not(images_extra, harness):
    path = harness.write_file("disk", bytes(4 << 20))
    run_tool("sfdisk", path, input="2048,2048\n4096,2048", text=True)
    with path.open("r+b") as file:
        file.seek(6000 * 512)
        file.write(generate_random_bytes(9000))
    files = harness.scan()
    assert files["disk/partition 1"].status is Status.NOT_VIDEO
    assert files["disk/partition 2"].status is Status.UNREADABLE
    assert harness.read_summary().unopened_containers == 1


@pytest.mark.parametrize(("feature", "is_encrypted"), [("extent", False), ("encrypt", True)])
def test_ext4_encryption_is_reported(tmp_path, feature, is_encrypted):
    (tmp_path / "root").mkdir()
    write_file(tmp_path / "root", "file", b"content")
    run_tool("mkfs.ext4", "-O", feature, "-d", tmp_path / "root", tmp_path / "volume", "2M")
    files, reasons = read_container(tmp_path / "volume")
    assert files["file"] == b"content"
    assert ("" in reasons and ReasonCode.ENCRYPTED in reasons[""].codes) == is_encrypted


@pytest.mark.parametrize("udf", [[], ["-udf"]])
def test_iso_9660_is_read_and_udf_is_reported(tmp_path, udf):
    run_tool(
        "genisoimage",
        *udf,
        "-J",
        "-o",
        tmp_path / "disc",
        write_file(tmp_path, "clip.vob", generate_random_bytes(9000)),
    )
    files, reasons = read_container(tmp_path / "disc")
    assert files["clip.vob"] == generate_random_bytes(9000)
    assert [reason.codes for reason in reasons.values()] == [(ReasonCode.UNEXAMINED_DATA,)] * len(
        udf
    )


def test_corrupt_file_systems_are_reported_without_raising(tmp_path, fat_image):
    fat_image.add_file("new/file", generate_random_bytes(9000))
    fat_image.add_file("other", generate_random_bytes(9000))
    original, rng = fat_image.path.read_bytes()[:65_536], random.Random(0)
    for number in range(40):
        data = bytearray(original)
        for _ in range(200):
            data[rng.randrange(32, 30_000)] = rng.randrange(256)
        assert "" in read_container(write_file(tmp_path, str(number), data))[1]
