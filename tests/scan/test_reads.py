"""How often a scan reads the evidence."""

import hashlib
import io
import zipfile
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.evidence import hashing, locator, trailing_reader
from sensiscan.evidence.trailing_reader import parse_behind_reader
from sensiscan.scan import file_access, worker_tasks
from sensiscan.workers.task import WorkerFailedError
from tests.evidence.builders import build_zip
from tests.support.clips import write_clip
from tests.support.scanning import compute_sha256, make_clip


@pytest.fixture
def read_sizes(monkeypatch):
    """The sizes of all reads by workers."""
    sizes = []

    class CountingFile(io.FileIO):
        def read(self, count):
            data = super().read(count)
            sizes.append(len(data))
            return data

    monkeypatch.setattr(locator, "open_host_file", CountingFile)
    return sizes


@pytest.fixture(params=["small", "large"])
def size_class(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(file_access, "MAX_IN_MEMORY_BYTES", 100)
    return request.param


@pytest.mark.parametrize(
    ("seconds", "options", "status"),
    [(2, {}, "complete"), (22, {"triage": True}, "triaged"), (22, {"one_pass": True}, "complete")],
)
def test_one_pass_reads_the_file_once(harness, read_sizes, size_class, seconds, options, status):
    content = make_clip(True, seconds, seed=ord("b"))
    harness.write_file("a.mp4", content)
    file = harness.scan(**options)["a.mp4"]
    assert (file.status, file.verdict, file.sha256) == (status, "flagged", compute_sha256(content))
    assert sum(read_sizes) == len(content)


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_search_of_a_large_video_shares_the_read_of_its_triage_pass(
    harness, read_sizes, monkeypatch, container
):
    monkeypatch.setattr(file_access, "MAX_IN_MEMORY_BYTES", 100)
    monkeypatch.setattr(hashing, "_BLOCK_BYTES", 1 << 16)
    monkeypatch.setattr(trailing_reader, "_MIN_DISTANT_BYTES", 1 << 18)
    frames = np.random.default_rng(0).integers(0, 255, (120, 144, 192), np.uint8)
    variant = {"container": container, "options": {"preset": "ultrafast"}}
    path = write_clip(harness.directory / "clip", frames, 5, gop=10, **variant)
    harness.write_file("a", content := path.read_bytes() + make_clip(True))
    assert len(content) > 2 << 20  # Twice the reader's buffer.
    assert len(harness.scan(triage=True)) == 2
    assert sum(read_sizes) < len(content) + (3 << 19)  # A constant for probes near the end.


def test_trailing_parser_ends_when_the_decoder_fails():
    reader = hashing.HashingReader(io.BytesIO(bytes(3 << 20)), lambda: None)
    with (
        suppress(LookupError),
        parse_behind_reader(reader, 3 << 20, lambda source: source.read_at(2 << 20, 1)) as result,
    ):
        reader.read(1)
        raise LookupError
    assert isinstance(result.exception(), InterruptedError)


def test_checksum_of_a_large_member_is_verified_while_it_is_searched(harness, size_class):
    archive = build_zip({"a.bin": b"original" * 9000}, zipfile.ZIP_STORED)
    harness.write_file("a.zip", archive.replace(b"original", b"tampered", 1))
    assert "checksum_mismatch" in harness.scan()["a.zip/a.bin"].reason_codes


def test_two_passes_read_the_file_twice(harness, read_sizes):
    harness.write_file("a.mp4", content := make_clip(True, 22, seed=ord("b")))
    assert harness.scan()["a.mp4"].status == "complete"
    assert sum(read_sizes) == 2 * len(content)


def test_copies_and_known_files_are_not_decoded_speculatively(harness, size_class):
    for name in "ab":
        harness.write_file(f"{name}.mp4", make_clip(True))
    harness.scan()
    assert len(harness.analyses) == 1
    harness.write_file("known.mp4", make_clip(False))
    (harness.directory / "known.txt").write_text(compute_sha256(make_clip(False)))
    assert harness.scan(known=[harness.directory / "known.txt"])["known.mp4"].status == "known"
    assert not harness.analyses


def test_video_that_crashes_workers_is_still_hashed_and_matched(harness, size_class):
    def crash_unless_hashing(task):
        if task.func is not worker_tasks.hash_file:
            raise WorkerFailedError("the worker crashed")

    harness.write_file("a.mp4", make_clip(False))
    (harness.directory / "alert.txt").write_text(compute_sha256(make_clip(False)))
    harness.before_task = crash_unless_hashing
    file = harness.scan(alert=[harness.directory / "alert.txt"])["a.mp4"]
    assert (file.status, file.verdict, len(harness.analyses)) == ("unreadable", "flagged", 2)


@contextmanager
def use_tiny_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hashing, "_BLOCK_BYTES", 7)
        yield


@given(st.integers(0, 500), st.lists(st.tuples(st.integers(0, 520), st.integers(0, 200))))
def test_hashing_reader_returns_the_bytes_and_their_hashes_for_any_read_order(length, reads):
    content = np.random.default_rng(length).bytes(length)
    with use_tiny_blocks():
        reader = hashing.HashingReader(io.BytesIO(content), lambda: None)
        assert reader.seek(0, io.SEEK_END) == length
        for start, count in reads:
            reader.seek(start)
            assert reader.read(count) + reader.read(3) == content[start : start + count + 3]
        expected = [hashlib.new(name, content).hexdigest() for name in hashing.FileHashes._fields]
        assert list(reader.finish()) == expected
