"""End-to-end scans of real disk images."""

import gzip
import hashlib
import json
import zipfile

from tests.evidence.builders import (
    LIVE_VIDEO_PATH,
    FatImage,
    build_tar,
    build_zip,
    generate_random_bytes,
    run_tool,
    split_image,
)
from tests.support.scanning import make_clip, run_command


def scan_and_export(harness, *options):
    """Run a scan, and return the exported rows by relative path."""
    arguments = "--case", harness.case, "--model", harness.model, "--jobs", 1, *options
    process = run_command("scan", harness.drive, *arguments)
    assert process.returncode == 0, process.stderr
    output_path = harness.directory / "rows.jsonl"
    output_path.unlink(missing_ok=True)
    assert run_command("export", harness.case, "-o", output_path).returncode == 0
    rows = map(json.loads, output_path.read_text().splitlines())
    return {row["path"].removeprefix(f"{harness.drive}/"): row for row in rows}


def test_raw_split_e01_and_zipped_images_are_scanned(
    harness, unpack_sample, e01_segments, original_videos
):
    harness.write_file("ntfs.dd", unpack_sample("ntfs").read_bytes())
    for name, data in {
        **split_image(unpack_sample("exfat"), "001 002 003 004"),
        **e01_segments,
    }.items():
        harness.write_file(name, data)
    harness.write_file("sent.zip", build_zip(e01_segments, zipfile.ZIP_STORED))
    rows = scan_and_export(harness, "--no-pictures")
    expected = {
        f"{image}/{name}": (hashlib.sha256(data).hexdigest(), name != LIVE_VIDEO_PATH)
        for image in ("ntfs.dd", "disk.001", "disk.E01", "sent.zip/disk.E01")
        for name, data in original_videos.items()
    }
    complete = {path: row for path, row in rows.items() if row["status"] == "complete"}
    assert {path: (row["sha256"], row["deleted"]) for path, row in complete.items()} == expected
    assert {row["status"] for row in rows.values()} == {"complete", "not_video", "skipped"}
    assert run_command("verify", harness.case).returncode == 0


def test_rescan_reads_segments_added_later(harness, images_extra):
    fat_image = FatImage(harness.directory)
    fat_image.add_file("filler", generate_random_bytes(1_100_001))
    fat_image.add_file("clip.mp4", make_clip(moving=False))
    target = harness.directory / "disk"
    run_tool("ewfacquire", "-uq", "-t", target, "-c", "fast", "-S", "1MiB", fat_image.path)
    first_segment, *later_segments = sorted(harness.directory.glob("disk.E*"))
    harness.write_file(first_segment.name, first_segment.read_bytes())
    first = harness.scan()
    assert first["disk.E01"].status == "unreadable"
    assert ".E02" in first["disk.E01"].reason
    for path in later_segments:
        harness.write_file(path.name, path.read_bytes())
    second = harness.scan(real_workers=True)  # This process still has the incomplete set open.
    assert second["disk.E01/clip.mp4"].status == "complete"
    assert {file.status for file in second.values()} == {"complete", "not_video", "skipped"}


def test_members_with_unreliable_bytes_are_inconclusive(harness, images_extra):
    video = make_clip(moving=False)
    fat_image = FatImage(harness.directory)
    fat_image.add_file("Old video.mp4", video)
    fat_image.add_file("Intact video.mp4", video)
    fat_image.delete_file("Old video.mp4")
    fat_image.add_file("new/live", video)
    fat_image.delete_file("Intact video.mp4")
    harness.write_file("card", fat_image.path.read_bytes())
    archive = bytearray(build_zip({"bad crc.mp4": video, "good.mp4": video}))
    archive[archive.index(b"PK\1\2") + 16] ^= 1
    harness.write_file("a.zip", archive)
    harness.write_file(
        "truncated.tgz",
        gzip.compress(build_tar({"truncated.mp4": video + bytes(20_000)}), 0)[:15_000],
    )
    verdicts = {
        path: {concept["verdict"] for concept in row["concepts"].values()}
        for path, row in scan_and_export(harness).items()
    }
    for path in "a.zip/good.mp4", "card/new/live", "card/Intact video.mp4":
        assert verdicts[path] == {"not_flagged"}, path
    for path in (
        "a.zip/bad crc.mp4",
        "card/Old video.mp4",
        "truncated.tgz/truncated.mp4",
        "truncated.tgz",
    ):
        assert verdicts[path] == {"inconclusive"}, path
