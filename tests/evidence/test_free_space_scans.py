"""The carving of free space, gaps and unknown volumes, through whole scans."""

import struct

import pytest

import sensiscan
from sensiscan.case.warnings import iter_warnings
from sensiscan.reasons import ReasonCode
from sensiscan.scan import remainder_carver, search_tasks
from sensiscan.workers.task import WorkerFailedError
from tests.evidence.builders import FatImage, generate_random_bytes, run_tool
from tests.support.clips import generate_moving_square, write_clip
from tests.support.scanning import compute_sha256, make_clip

pytestmark = pytest.mark.usefixtures("images_extra")

CLIPS = [make_clip(moving=True, seed=seed) for seed in range(6)]
CLIP_HASHES = sorted(map(compute_sha256, CLIPS))
MEBIBYTE = 1 << 20


@pytest.fixture
def formatted_card(harness):
    """The bytes of a card that held `CLIPS`, and was then quick-formatted."""
    card = FatImage(harness.directory)
    for index, clip in enumerate(CLIPS):
        card.add_file(f"{index}.mp4", clip)
    run_tool("mkfs.fat", card.path)
    return harness.write_file("card.dd", card.path.read_bytes()).read_bytes()


def list_flagged_hashes(files):
    return sorted(file.sha256 for file in files.values() if file.verdict == "flagged")


def build_disk(first_sector, sector_count, body):
    entry = struct.pack("<B3xB3xII", 0, 1, first_sector, sector_count)
    return (bytes(446) + entry + bytes(48) + b"\x55\xaa").ljust(MEBIBYTE, b"\0") + body


def test_formatted_card_gives_its_videos_with_their_offsets(harness, formatted_card):
    files = harness.scan(real_workers=True, limits=sensiscan.Limits(jobs=2))
    assert list_flagged_hashes(files) == CLIP_HASHES
    for path, file in files.items():
        if file.carved:
            assert path == f"card.dd/free space/offset_{file.offset}.mp4"
            assert compute_sha256(formatted_card[file.offset :][: file.size]) == file.sha256
    assert files["card.dd/free space"].reason_codes == (ReasonCode.SEARCHED,)
    assert sensiscan.verify(harness.case).ok
    assert harness.scan() == files
    assert harness.tasks == []


@pytest.mark.parametrize("options", [{"carve": False}, {"triage": True}])
def test_uncarved_space_is_reported_until_a_scan_carves_it(harness, formatted_card, options):
    free_space = harness.scan(**options)["card.dd/free space"]
    assert (free_space.status, free_space.reason_codes) == ("skipped", ("not_carved",))
    with sensiscan.open_case(harness.case) as case:
        assert any("--no-carve" in warning for warning in iter_warnings(case, case.summary()))
    assert list_flagged_hashes(harness.scan()) == CLIP_HASHES


@pytest.mark.parametrize("chunk_bytes", [3001, 16_384])
def test_interrupted_carving_resumes_after_its_last_chunk(
    harness, formatted_card, monkeypatch, chunk_bytes
):
    def interrupt_fifth_chunk(task):
        if len(harness.get_task_arguments(search_tasks.carve_chunk)) == 5:
            raise KeyboardInterrupt

    harness.write_file("card.dd", formatted_card[:200_000])
    monkeypatch.setattr(remainder_carver, "CHUNK_BYTES", chunk_bytes)
    harness.before_task = interrupt_fifth_chunk
    with pytest.raises(KeyboardInterrupt):
        harness.scan()
    harness.before_task = lambda task: None
    assert list_flagged_hashes(harness.scan()) == CLIP_HASHES
    assert harness.get_task_arguments(search_tasks.carve_chunk)[0][-1].start >= 4 * chunk_bytes


def test_stream_that_crosses_chunks_is_carved_once(harness, monkeypatch):
    path = harness.directory / "clip.ts"
    stream = write_clip(path, generate_moving_square(200), container="mpegts", gop=10).read_bytes()
    harness.write_file("disk.dd", bytes(4096) + stream + bytes(4096))
    monkeypatch.setattr(remainder_carver, "CHUNK_BYTES", len(stream) // 5)
    carved = [file.sha256 for file in harness.scan().values() if file.carved]
    assert carved == [compute_sha256(stream)]


def test_chunk_that_crashes_workers_is_reported_and_the_rest_is_carved(
    harness, formatted_card, monkeypatch
):
    def crash_on_second_chunk(task):
        if getattr(task, "func", None) is search_tasks.carve_chunk and task.args[-1].start:
            raise WorkerFailedError("the worker crashed")

    monkeypatch.setattr(remainder_carver, "CHUNK_BYTES", MEBIBYTE)
    harness.before_task = crash_on_second_chunk
    files = harness.scan()
    assert list_flagged_hashes(files) == CLIP_HASHES
    assert files["card.dd/free space"].status == "unreadable"


def test_deleted_file_that_is_still_listed_is_not_carved_again(harness):
    card = FatImage(harness.directory)
    for name, clip in zip(("live.mp4", "deleted.mp4"), CLIPS, strict=False):
        card.add_file(name, clip)
    card.delete_file("deleted.mp4")
    harness.write_file("card.dd", card.path.read_bytes())
    files = harness.scan()
    assert list_flagged_hashes(files) == sorted(map(compute_sha256, CLIPS[:2]))
    assert not any(file.carved for file in files.values())


def test_gap_and_unknown_volume_are_carved(harness):
    volume, gap = ((b"x" * 1024 + clip).ljust(MEBIBYTE, b"\0") for clip in CLIPS[:2])
    harness.write_file("disk.dd", build_disk(2048, 2048, volume + gap))
    files = harness.scan()
    assert {path for path, file in files.items() if file.verdict == "flagged"} == {
        "disk.dd/partition 1/unrecognised data/offset_1024.mp4",
        f"disk.dd/unpartitioned space/offset_{2 * MEBIBYTE + 1024}.mp4",
    }
    assert files["disk.dd/partition 1"].status == "unreadable"


@pytest.mark.parametrize(("size", "status"), [(100_000, "not_video"), (20 << 20, "unreadable")])
def test_large_gap_of_random_bytes_is_reported(harness, size, status):
    body = bytes(MEBIBYTE) + generate_random_bytes(size)
    harness.write_file("disk.dd", build_disk(2048, 2048, body))
    files = harness.scan()
    assert files["disk.dd/unpartitioned space"].status == status
    assert not any(file.carved for file in files.values())
