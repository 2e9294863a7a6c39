"""The search of every file for embedded media, through whole scans."""

import base64
import csv
import gzip
import io
import json
import lzma
import random
import sqlite3
import struct
import tarfile
import zipfile
import zlib
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pytest

import sensiscan
from sensiscan.case.warnings import iter_warnings
from sensiscan.evidence import locator
from sensiscan.evidence.containers import listing
from sensiscan.evidence.walk import compute_stat_signature
from sensiscan.reasons import ReasonCode
from sensiscan.scan import file_access, search_tasks, session
from sensiscan.workers.task import WorkerFailedError
from tests.evidence.builders import build_tar, build_zip, generate_random_bytes
from tests.support.clips import generate_moving_square, generate_tone, write_clip
from tests.support.scanning import compute_sha256, make_clip, run_command

TEXT = b"An ordinary line of text.\n" * 400


def encode_picture(suffix, side=96, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 255, (side, side, 3), np.uint8)
    return cv2.imencode(suffix, pixels)[1].tobytes()


@cache
def encode_video(container, codec="libx264", **variant):
    frames = [np.full((48, 64), 40, np.uint8)] * 50
    with TemporaryDirectory() as directory:
        path = Path(directory, "clip")
        return write_clip(path, frames, container=container, codec=codec, **variant).read_bytes()


def read_warnings(harness):
    with sensiscan.open_case(harness.case) as case:
        return list(iter_warnings(case, case.summary()))


def find_flagged(files):
    return {path: file for path, file in files.items() if file.verdict == "flagged"}


def insert_png_chunk(payload):
    picture, chunk = encode_picture(".png"), b"prVt" + payload
    framed = struct.pack(">I", len(payload)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return picture[:33] + framed + picture[33:]


def insert_between_zip_members(payload):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        archive.writestr("a.txt", TEXT)
        archive.start_dir += output.write(payload)
        archive.writestr("b.txt", TEXT)
    return output.getvalue()


def build_wave():
    samples = (generate_tone(0.2) * 30_000).astype("<i2").tobytes()
    body = b"WAVEfmt " + struct.pack("<I2H2I2H", 16, 1, 1, 48_000, 96_000, 2, 16)
    body += b"data" + struct.pack("<I", len(samples)) + samples
    return b"RIFF" + struct.pack("<I", len(body)) + body


def append_to(create_carrier):
    return lambda payload: create_carrier() + payload


def pad_to_tar_blocks(payload):
    return payload + bytes(-len(payload) % tarfile.BLOCKSIZE)


# Each function hides its argument in a file of that name.
CARRIERS = {
    "after.mp4": append_to(lambda: encode_video("mp4")),
    "free_box.mp4": lambda p: encode_video("mp4") + struct.pack(">I4s", len(p) + 8, b"free") + p,
    "after.mov": append_to(lambda: encode_video("mov")),
    "after.mkv": append_to(lambda: encode_video("matroska")),
    "after.avi": append_to(lambda: encode_video("avi", "mpeg4")),
    "after.flv": append_to(lambda: encode_video("flv")),
    "after.wmv": append_to(lambda: encode_video("asf", "wmv2")),
    "after.ts": append_to(lambda: encode_video("mpegts")),
    "after.mpg": append_to(lambda: encode_video("mpeg", "mpeg2video")),
    "after.nut": append_to(lambda: encode_video("nut")),
    "after.gif": append_to(lambda: encode_video("gif", "gif")),
    "before.mp4": lambda payload: payload + encode_video("mp4"),
    "after.jpg": append_to(lambda: encode_picture(".jpg")),
    "after.png": append_to(lambda: encode_picture(".png")),
    "after.bmp": append_to(lambda: encode_picture(".bmp")),
    "after.webp": append_to(lambda: encode_picture(".webp")),
    "after.tiff": append_to(lambda: encode_picture(".tiff")),
    "chunk.png": insert_png_chunk,
    "after.wav": append_to(build_wave),
    "program.exe": lambda payload: b"MZ" + payload + TEXT,
    "backup.xml": lambda payload: b'<part data="%s"/>' % base64.b64encode(payload),
    "before.zip": lambda payload: payload + build_zip({"a.txt": TEXT}),
    "between.zip": insert_between_zip_members,
    "after.zip": append_to(lambda: build_zip({"a.txt": TEXT})),
    "member.zip": lambda payload: build_zip({"cache": payload}),
    "after.tar": append_to(lambda: build_tar({"a.txt": TEXT})),
    "between.tar": lambda p: build_tar({"a": TEXT}) + pad_to_tar_blocks(p) + build_tar({"b": TEXT}),
    "after.gz": append_to(lambda: gzip.compress(TEXT)),
    "after.xz": append_to(lambda: lzma.compress(TEXT)),
    "inside.tgz": lambda payload: gzip.compress(build_tar({"a.txt": TEXT}) + payload),
    "unknown.dd": lambda payload: payload,
    "zip_behind.jpg": lambda payload: encode_picture(".jpg") + build_zip({"cache": payload}),
}


@pytest.mark.parametrize("seed", range(3))
def test_clip_hidden_at_a_random_offset_in_any_container_is_found_once(harness, seed):
    generator, clip = random.Random(seed), make_clip(moving=True, seed=seed)
    for name, hide in CARRIERS.items():
        before, after = (generator.randbytes(generator.randrange(1, 9000)) for _ in range(2))
        harness.write_file(name, hide(b"x" * 8 + before + clip + after))
    flagged = find_flagged(harness.scan())
    assert sorted(path.partition("/")[0] for path in flagged) == sorted(CARRIERS)
    assert {(file.sha256, file.carved) for file in flagged.values()} == {
        (compute_sha256(clip), True)
    }
    assert sensiscan.verify(harness.case).ok


def test_carved_file_is_exported_copied_and_stable_across_rescans(harness):
    clip = make_clip(moving=True)
    for name in "cache", "copy":
        harness.write_file(name, TEXT + clip + TEXT)
    files = harness.scan()
    children = [f"{name}/offset_{len(TEXT)}.mp4" for name in ("cache", "copy")]
    assert sorted(find_flagged(files)) == children
    assert files["cache"].sha256 == compute_sha256(TEXT + clip + TEXT)
    assert harness.scan() == files
    assert harness.tasks == []
    sensiscan.export(harness.case, jsonl := harness.directory / "out.jsonl")
    rows = map(json.loads, jsonl.read_text().splitlines())
    assert [(row["carved"], row["offset"]) for row in rows] == [
        *[(True, len(TEXT))] * 2,
        *[(False, None)] * 2,
    ]
    sensiscan.export(harness.case, table := harness.directory / "out.csv")
    first = next(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    assert (first["carved"], first["offset"]) == ("true", str(len(TEXT)))
    sensiscan.export(harness.case, copies := harness.directory / "copies", format="copies")
    assert [path.read_bytes() for path in copies.glob("*.mp4")] == [clip]


def test_resumed_scan_completes_a_video_in_a_carved_archive(harness):
    harness.write_file("a.jpg", encode_picture(".jpg") + build_zip({"b.mp4": make_clip(True, 22)}))

    def interrupt_full_pass(task):
        if harness.analyses[-1:] == [("b.mp4", "full")]:
            raise KeyboardInterrupt

    harness.before_task = interrupt_full_pass
    with pytest.raises(KeyboardInterrupt):
        harness.scan()
    harness.before_task = lambda task: None
    (file,) = find_flagged(harness.scan()).values()
    assert (file.status, harness.analyses) == ("complete", [("b.mp4", "full")])


def test_archive_inside_a_carved_archive_is_retried_by_another_version(harness, monkeypatch):
    inner = build_zip({"inner.zip": build_zip({"a.mp4": make_clip(moving=True)})})
    harness.write_file("a.jpg", encode_picture(".jpg") + inner)
    with monkeypatch.context() as patch:
        patch.setattr(listing, "MAX_NESTING_DEPTH", 2)
        patch.setattr(session, "get_run_versions", lambda: {"sensiscan": "earlier"})
        assert find_flagged(harness.scan()) == {}
    assert len(find_flagged(harness.scan())) == 1


def test_motion_photo_that_resembles_motion_jpeg_has_one_finding(harness):
    picture = encode_picture(".jpg")
    comment = b"\xff\xfe\0\x08Lavc62"
    harness.write_file("a.jpg", picture[:20] + comment + picture[20:] + make_clip(moving=True))
    child, parent = harness.scan().values()
    assert (child.carved, child.verdict) == (True, "flagged")
    assert (parent.kind, parent.status) == ("picture", "complete")


def test_triage_leaves_the_search_out_and_says_so(harness):
    harness.write_file("cache", TEXT + make_clip(moving=True))
    (file,) = harness.scan(triage=True).values()
    assert (file.verdict, file.reason_codes) == ("inconclusive", (ReasonCode.NOT_SEARCHED,))
    message = "Not searched for embedded media: 1 file"
    assert message in read_warnings(harness)[0]
    assert message in run_command("list", harness.case).stderr
    sensiscan.export(harness.case, report := harness.directory / "report.html")
    assert message in report.read_text()
    assert len(find_flagged(harness.scan())) == 1
    assert read_warnings(harness) == []


def test_scan_completes_rows_that_format_1_left_unsearched(harness):
    clip = make_clip(moving=True)
    harness.write_file("cache", TEXT + clip)
    harness.write_file("video.mp4", make_clip(moving=False) + clip)
    harness.write_file("archive.zip", clip + build_zip({"a.txt": TEXT}))
    harness.write_file("locked.mp4", make_clip(False, seed=1) + generate_random_bytes(99_000))
    expected = {path: (file.status, file.reason) for path, file in harness.scan().items()}
    with closing(sqlite3.connect(harness.case)) as db, db:
        db.execute("""DELETE FROM files WHERE locator LIKE '%"@%'""")
        db.execute("UPDATE files SET searched = 0, unexamined = NULL")
        db.execute("UPDATE files SET status = 'complete', reason = NULL WHERE status = 'partial'")
    assert "Not searched for embedded media: 4 files" in read_warnings(harness)[0]
    assert {path: (file.status, file.reason) for path, file in harness.scan().items()} == expected
    assert not {"video.mp4", "locked.mp4"} & {name for name, _ in harness.analyses}


def test_only_a_large_unreadable_trailer_keeps_a_video_from_being_clean(harness):
    calm = make_clip(moving=False)
    trailers = {
        "small.mp4": generate_random_bytes(3000),
        "blank.mp4": bytes(500_000),
        "text.mp4": TEXT * 20,
        "carved.mp4": make_clip(moving=False, seed=1),
        "encrypted.mp4": generate_random_bytes(200_000),
        "encrypted_copy.mp4": generate_random_bytes(200_000),
    }
    for name, trailer in trailers.items():
        harness.write_file(name, calm + trailer)
    files = harness.scan()
    unclean = {path for path, file in files.items() if file.verdict != "not_flagged"}
    assert unclean == {"encrypted.mp4", "encrypted_copy.mp4"}
    assert ReasonCode.UNEXAMINED_DATA in files["encrypted.mp4"].reason_codes


def test_large_unreadable_remainder_of_a_picture_or_archive_is_reported(harness):
    trailer = generate_random_bytes(200_000)
    harness.write_file("a.jpg", encode_picture(".jpg") + trailer)
    harness.write_file("a.zip", build_zip({"a.txt": TEXT}) + trailer)
    harness.write_file("compressed.pak", b"PAK" + bytes(99) + trailer)
    files = harness.scan()
    unclean = {path for path, file in files.items() if file.verdict == "inconclusive"}
    assert unclean == {"a.jpg", "a.zip/unlisted data"}


def test_video_with_a_scrambled_header_is_unreadable_with_its_likely_kind(harness):
    clip = write_clip(harness.directory / "clip.mp4", generate_moving_square(200), crf=1)
    data = clip.read_bytes()
    harness.write_file("vault", bytes(byte ^ 0x5A for byte in data[:128]) + data[128:])
    file = harness.scan()["vault"]
    assert (file.status, file.reason_codes) == ("unreadable", (ReasonCode.MEDIA_REMNANT,))
    assert "video (mp4)" in file.reason


def test_embedded_pictures_get_rows_except_icons(harness):
    photo, icon = encode_picture(".jpg"), encode_picture(".png", side=16)
    harness.write_file("thumbnails.db", TEXT + icon + TEXT + photo)
    (child,) = (file for file in harness.scan().values() if file.carved)
    assert (child.kind, child.sha256) == ("picture", compute_sha256(photo))


def test_stream_of_pictures_is_analysed_as_one_video(harness):
    harness.write_file("camera", b"".join(encode_picture(".jpg", seed=n) for n in range(30)))
    (file,) = harness.scan().values()
    assert (file.kind, file.status) == ("video", "complete")


def test_known_file_is_searched_only_without_the_known_list(harness):
    harness.write_file("program", data := TEXT + make_clip(moving=True))
    (known := harness.directory / "known.txt").write_text(compute_sha256(data))
    for _ in range(2):
        assert [file.status for file in harness.scan(known=[known]).values()] == ["known"]
    assert harness.tasks == []
    assert len(find_flagged(harness.scan())) == 1


@pytest.mark.parametrize("max_in_memory_bytes", [100, 1 << 30])
def test_other_files_are_read_once_in_batches(harness, monkeypatch, max_in_memory_bytes):
    read_sizes = []

    class CountingFile(io.FileIO):
        def read(self, count):
            read_sizes.append(len(data := super().read(count)))
            return data

    monkeypatch.setattr(locator, "open_host_file", CountingFile)
    monkeypatch.setattr(file_access, "MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    contents = [TEXT * 400, *(b"%d" % number for number in range(99))]
    for index, content in enumerate(contents):
        harness.write_file(str(index), content)
    assert {f.sha256 for f in harness.scan().values()} == set(map(compute_sha256, contents))
    assert len(harness.tasks) == 1
    assert sum(read_sizes) <= 1.01 * sum(map(len, contents))


def test_worker_crash_in_a_batch_is_attributed_to_its_file(harness):
    def crash_on_one_file(task):
        requests = task.args[0] if task.func is search_tasks.read_files else task.args
        if any(request.name == "b" for request in requests):
            raise WorkerFailedError("the worker crashed")

    for name in "abc":
        harness.write_file(name, TEXT)
    harness.before_task = crash_on_one_file
    statuses = {path: file.status for path, file in harness.scan().items()}
    assert statuses == {"a": "not_video", "b": "unreadable", "c": "not_video"}
    harness.before_task = lambda task: None
    assert harness.scan()["b"].status == "not_video"


def test_carved_containers_of_one_file_share_its_limits(harness, monkeypatch):
    monkeypatch.setattr(listing, "BASE_MEMBER_COUNT", 6)
    monkeypatch.setattr(listing, "MIN_HOST_BYTES_PER_MEMBER", 10**9)
    data = TEXT
    for _ in range(4):
        data = b"carrier" + build_zip(dict.fromkeys("abc", data))
    harness.write_file("bomb", data)
    files = harness.scan()
    assert len(files) < 20
    assert any(ReasonCode.LIMIT_EXCEEDED in file.reason_codes for file in files.values())


def test_nesting_of_carved_files_is_limited(harness):
    data = calm = make_clip(moving=False)
    for _ in range(listing.MAX_NESTING_DEPTH + 2):
        data = calm + struct.pack(">I4s", len(data) + 8, b"free") + data
    harness.write_file("a.mp4", data)
    deepest = max(harness.scan().values(), key=lambda file: len(file.path))
    assert len(deepest.locator.members) == listing.MAX_NESTING_DEPTH
    assert (deepest.status, deepest.reason_codes) == ("partial", (ReasonCode.LIMIT_EXCEEDED,))


@pytest.mark.parametrize(("container", "codec"), [("mpegts", "libx264"), ("vob", "mpeg2video")])
def test_stream_is_complete_before_an_mp4_and_in_a_chromium_cache(harness, container, codec):
    stream = encode_video(container, codec)
    cache_header = struct.pack("<QIII4x", 0xFCFB6D1BA7725C30, 5, 300, 0) + b"k" * 300
    harness.write_file("joined", stream + make_clip(moving=True))
    harness.write_file("entry_0", cache_header + stream + b"\xd8\x41\x0d\x97" + TEXT)
    statuses = {path: file.status for path, file in harness.scan().items()}
    assert statuses.pop("entry_0") == "not_video"
    assert list(statuses.values()) == ["complete"] * 3


def test_motion_photo_that_format_1_scored_keeps_one_finding(harness):
    clip = make_clip(moving=True)
    path = harness.write_file("a.jpg", clip)
    harness.scan()
    path.write_bytes(encode_picture(".jpg") + clip)
    with closing(sqlite3.connect(harness.case)) as db, db:
        signature = compute_stat_signature(str(path), path.stat())
        db.execute("UPDATE files SET searched = 0, stamp = ?", (signature,))
        reason = "a video inside a picture; the picture itself was not examined"
        for table in ("contents", "files"):
            query = f"UPDATE {table} SET reason = ?, reason_codes = 'video_in_picture'"
            db.execute(query, (reason,))
    # The second and third scans must decode its video again, for a missing result.
    for _ in range(3):
        files = harness.scan()
        assert list(find_flagged(files)) == ["a.jpg"]
        assert "a.jpg/offset_0.jpg" in files
        assert files["a.jpg"].reason == "a video inside a picture; the picture has a row of its own"
        with closing(sqlite3.connect(harness.case)) as db, db:
            db.executescript("DELETE FROM timelines; DELETE FROM results")
