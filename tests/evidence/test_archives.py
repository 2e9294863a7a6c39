import bz2
import calendar
import gzip
import io
import lzma
import struct
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.evidence import containers
from sensiscan.evidence.containers import listing
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status
from tests.evidence.builders import (
    build_tar,
    build_zip,
    generate_random_bytes,
    list_all_members,
    open_listed_member,
    read_container,
    read_remainders,
    run_tool,
    write_file,
)

FILES = {
    "a/first.mp4": generate_random_bytes(30_000),
    "empty": b"",
    "é\n.txt": b"text " * 900,
    "z": generate_random_bytes(9000, 1),
}
ARCHIVES = {
    "stored": build_zip(FILES, zipfile.ZIP_STORED),
    "deflate": build_zip(FILES),
    "zip-bzip2": build_zip(FILES, zipfile.ZIP_BZIP2),
    "zip-lzma": build_zip(FILES, zipfile.ZIP_LZMA),
    "streamed": build_zip(FILES, streamed=True),
    "streamed-stored": build_zip(FILES, zipfile.ZIP_STORED, streamed=True),
    "pax": build_tar(FILES),
    "gnu": build_tar(FILES, tarfile.GNU_FORMAT),
    "tgz": gzip.compress(build_tar(FILES), mtime=0),
    "tbz": bz2.compress(build_tar(FILES)),
    "txz": lzma.compress(build_tar(FILES)),
}
for_each_archive = pytest.mark.parametrize("kind", ARCHIVES)


@for_each_archive
def test_members_are_read_regardless_of_the_file_extension(tmp_path, kind):
    assert read_container(write_file(tmp_path, "holiday.mp4", ARCHIVES[kind])) == (FILES, {})


@for_each_archive
def test_truncated_archive_is_recovered_and_reported(tmp_path, kind):
    data = ARCHIVES[kind]
    files, reasons = read_container(
        write_file(tmp_path, "truncated", data[: 20_000 if kind != "tbz" else -20])
    )
    assert ReasonCode.TRUNCATED in reasons[""].codes
    if kind not in ("tbz", "zip-bzip2"):  # bzip2 cannot decode a partial block
        recovered = files["a/first.mp4"]
        assert len(recovered) > 12_000
        assert FILES["a/first.mp4"].startswith(recovered)
        assert "a/first.mp4" in reasons


@for_each_archive
@given(data=st.data())
def test_corruption_that_changes_content_is_always_reported(tmp_path_factory, kind, data):
    archive = bytearray(ARCHIVES[kind])
    offsets = st.integers(0, len(archive) - 1)
    offset = data.draw(
        offsets | st.integers(0, 600) | st.integers(len(archive) - 400, len(archive) - 1)
    )
    is_truncated = data.draw(st.booleans())
    archive[offset:] = (
        b""
        if is_truncated
        else bytes([archive[offset] ^ data.draw(st.integers(1, 255))]) + archive[offset + 1 :]
    )
    path = write_file(tmp_path_factory.mktemp("corrupt"), "x.zip", archive)
    if not containers.is_container(bytes(archive[:4096]), str(path)):
        assert not archive or containers.explain_suspected_container(
            bytes(archive[:4096]), "x.zip", len(archive)
        )
        return
    files, reasons = read_container(path)
    # A plain tar has no checksum of content.
    summarize = len if kind in ("pax", "gnu") else bytes
    assert reasons or sorted(map(summarize, files.values())) == sorted(
        map(summarize, FILES.values())
    )


def test_nesting_is_flattened_and_containers_follow_their_members(tmp_path):
    slides = build_zip({"ppt/media/media1.mp4": b"video"})
    inner = gzip.compress(build_tar({"talk.pptx": slides, "clip.avi.gz": gzip.compress(b"clip")}))
    path = write_file(tmp_path, "phone.zip", build_zip({"backup.tgz": inner}))
    assert [(member.path, member.is_container) for member in list_all_members(path)] == [
        ("backup.tgz/talk.pptx/ppt/media/media1.mp4", False),
        ("backup.tgz/talk.pptx", True),
        ("backup.tgz/clip.avi.gz/clip.avi", False),
        ("backup.tgz/clip.avi.gz", True),
        ("backup.tgz", True),
    ]
    assert list(read_container(path)[0].values()) == [b"video", b"clip"]


def test_member_has_size_mtime_and_header(tmp_path):
    first = list_all_members(write_file(tmp_path, "a.zip", ARCHIVES["deflate"]))[0]
    assert (first.size, first.header) == (30_000, FILES["a/first.mp4"][:4096])
    assert first.mtime == calendar.timegm((2020, 1, 2, 3, 4, 6))


def test_members_with_duplicate_names_are_both_listed(tmp_path):
    path = write_file(
        tmp_path, "a.zip", build_zip({"one": b"1", "two": b"2"}).replace(b"two", b"one")
    )
    assert [open_listed_member(path, member).read() for member in list_all_members(path)] == [
        b"1",
        b"2",
    ]


def test_zip64_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    data = build_zip(FILES)
    assert b"PK\6\6" in data
    assert read_container(write_file(tmp_path, "a.zip", data)) == (FILES, {})


def test_central_directory_longer_than_the_buffer_is_read(tmp_path):
    names = [f"{index}{'x' * 60_000}" for index in range(80)]
    path = write_file(tmp_path, "a.zip", build_zip(dict.fromkeys(names, b"1")))
    assert [member.path for member in list_all_members(path)] == names


def test_truncated_zip_is_not_mistaken_for_a_nested_zip(tmp_path):
    data = build_zip({"video": b"video", "inner": build_zip({"note": b"note"})}, zipfile.ZIP_STORED)
    files, reasons = read_container(
        write_file(tmp_path, "a.zip", data[: data.rindex(b"PK\5\6", 0, -30) + 22])
    )
    assert files == {"video": b"video", "inner/note": b"note"}
    assert reasons[""].codes == (ReasonCode.CORRUPT_CONTAINER,)


@for_each_archive
@pytest.mark.parametrize("size", [2048, 70_000])
def test_data_after_an_archive_is_its_remainder(tmp_path, kind, size):
    trailer = b"x" + generate_random_bytes(size, 2)
    path = write_file(tmp_path, "a.zip", ARCHIVES[kind] + trailer)
    assert read_container(path) == (FILES, {})
    assert read_remainders(path)["unlisted data"].lstrip(b"\0") == trailer


@for_each_archive
def test_plain_or_padded_archive_has_no_remainder(tmp_path, kind):
    for padding in b"", bytes(5000):
        assert read_remainders(write_file(tmp_path, "a.zip", ARCHIVES[kind] + padding)) == {}


def test_data_before_a_zip_is_its_remainder(tmp_path):
    prefix = b"MZ" + generate_random_bytes(2000)
    path = write_file(tmp_path, "a.zip", prefix + ARCHIVES["deflate"])
    assert read_container(path) == (FILES, {})
    assert read_remainders(path) == {"unlisted data": prefix}


def test_zip_whose_offsets_count_an_absent_prefix_is_read(tmp_path):
    path = write_file(tmp_path, "a.zip", b"MZ" * 500)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("a", b"1")
    path.write_bytes(path.read_bytes()[1000:])
    assert read_container(path) == ({"a": b"1"}, {})


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("index", [0, 3])
def test_member_that_the_central_directory_omits_is_listed(tmp_path, streamed, index):
    path = write_file(tmp_path, "a.zip", build_zip(FILES, streamed=streamed))
    with zipfile.ZipFile(path, "a") as archive:
        del archive.filelist[index]
        archive.comment = b"Setting the comment rewrites the central directory."
    assert len(zipfile.ZipFile(io.BytesIO(path.read_bytes())).namelist()) == len(FILES) - 1
    assert read_container(path) == (FILES, {})
    assert read_remainders(path) == {}


def test_concatenated_zips_are_both_listed(tmp_path):
    second = {"second": generate_random_bytes(500)}
    path = write_file(tmp_path, "a.zip", ARCHIVES["deflate"] + build_zip(second))
    assert read_container(path) == (FILES | second, {})


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("padding", [0, 4, 100_000])
def test_later_streams_are_read_after_padding(tmp_path, compress, padding):
    data = compress(b"first") + bytes(padding) + compress(b"second")
    assert read_container(write_file(tmp_path, "a.z", data)) == ({"a": b"firstsecond"}, {})


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_corrupt_later_stream_is_reported(tmp_path, compress):
    second = compress(b"second")
    data = compress(b"first" * 1000) + second[:6] + b"\xff" * 9 + second[15:]
    files, reasons = read_container(write_file(tmp_path, "a.z", data))
    assert files == {"a": b"first" * 1000}
    assert reasons[""].codes == (ReasonCode.CORRUPT_CONTAINER,)


def test_concatenated_tars_and_gzip_streams_are_read_to_the_end(tmp_path):
    data = gzip.compress(build_tar({"a": b"1"})) + gzip.compress(build_tar({"b": b"2"})) + bytes(99)
    assert read_container(write_file(tmp_path, "a.tgz", data)) == ({"a": b"1", "b": b"2"}, {})


def test_tar_listing_continues_after_a_corrupt_header(tmp_path):
    data = bytearray(build_tar({"a": b"1", "b": b"2", "c": b"3"}))
    data[1024:1030] = b"broken"
    files, reasons = read_container(write_file(tmp_path, "a.tar", data))
    assert files == {"a": b"1", "c": b"3"}
    assert reasons[""].codes == (ReasonCode.CORRUPT_CONTAINER,)
    assert "1,024 bytes" in reasons[""].message


@pytest.mark.parametrize(
    "options", [["--format=v7"], ["-S", "--format=gnu"], ["-S", "--format=pax"]]
)
def test_v7_and_sparse_tars_are_read(tmp_path, options):
    with (tmp_path / "sparse").open("wb") as file:
        file.seek(200_000)
        file.write(b"end")
    run_tool("tar", *options, "-cf", "archive", "sparse", cwd=tmp_path)
    assert read_container(tmp_path / "archive") == ({"sparse": bytes(200_000) + b"end"}, {})


def test_links_and_devices_are_not_followed(tmp_path):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for kind in tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE:
            info = tarfile.TarInfo("name")
            info.type, info.linkname = kind, "elsewhere"
            archive.addfile(info)
    problems = [
        member.problem
        for member in list_all_members(write_file(tmp_path, "a.tar", output.getvalue()))
    ]
    assert [(p.status, p.is_special) for p in problems] == [(Status.SKIPPED, True)] * 3


@pytest.mark.parametrize(
    ("offset", "value", "expected_code"),
    [(8, 1, ReasonCode.ENCRYPTED), (10, 98, ReasonCode.UNSUPPORTED_CONTAINER)],
)
def test_encrypted_and_unsupported_members_are_reported(tmp_path, offset, value, expected_code):
    data = bytearray(build_zip({"secret.txt": b"1", "open": b"2"}))
    data[data.index(b"PK\1\2") + offset] = value
    secret, other, archive = list_all_members(write_file(tmp_path, "a.zip", data))
    assert archive.problem.reason.codes == (expected_code,)
    assert secret.problem.status is Status.UNREADABLE
    assert secret.problem.reason.codes == (expected_code,)
    assert ("Deflate64" in secret.problem.reason.message) == (value == 9)
    assert other.problem is None


def test_crc_mismatch_is_reported(tmp_path):
    data = build_zip({"a": b"original"}, zipfile.ZIP_STORED).replace(b"original", b"tampered")
    assert read_container(write_file(tmp_path, "a.zip", data))[1]["a"].codes == (
        ReasonCode.CHECKSUM_MISMATCH,
    )


def test_zip_split_into_numbered_segments_is_read(tmp_path):
    data = ARCHIVES["deflate"]
    for index, offset in enumerate(range(0, len(data), 15_000), 1):
        write_file(tmp_path, f"a.zip.{index:03}", data[offset : offset + 15_000])
    assert read_container(tmp_path / "a.zip.001") == (FILES, {})


def test_numbered_complete_archives_are_not_concatenated(tmp_path):
    first, second = (write_file(tmp_path, f"a.00{n}", build_zip({str(n): b"x"})) for n in (1, 2))
    assert containers.find_first_segment(str(second)) is None
    assert read_container(first) == ({"1": b"x"}, {})


def test_nesting_depth_is_limited(tmp_path):
    data = b"deep"
    for _ in range(listing.MAX_NESTING_DEPTH):
        data = build_zip({"z": data})
    assert list(read_container(write_file(tmp_path, "a.zip", data))[0].values()) == [b"deep"]
    deepest = list_all_members(write_file(tmp_path, "b.zip", build_zip({"z": data})))[0]
    assert deepest.problem.status is Status.SKIPPED
    assert deepest.problem.reason.codes == (ReasonCode.LIMIT_EXCEEDED,)
    assert str(listing.MAX_NESTING_DEPTH) in deepest.problem.reason.message


def test_expansion_ratio_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "BASE_EXPANSION_BYTES", 100_000)
    monkeypatch.setattr(listing, "MAX_EXPANSION_RATIO", 1)
    files, reasons = read_container(
        write_file(tmp_path, "a.zip", build_zip({"big": bytes(10**6), "small": b"1"}))
    )
    assert files == {"small": b"1"}
    assert reasons["big"].codes == (ReasonCode.LIMIT_EXCEEDED,)
    for compress in gzip.compress, bz2.compress:
        reason = read_container(write_file(tmp_path, "bomb", compress(bytes(10**6))))[1][""]
        assert reason.codes == (ReasonCode.LIMIT_EXCEEDED,)


def test_member_count_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "BASE_MEMBER_COUNT", 5)
    monkeypatch.setattr(listing, "MIN_HOST_BYTES_PER_MEMBER", 10**6)
    members = list_all_members(
        write_file(tmp_path, "a.zip", build_zip({"in": build_zip(dict.fromkeys("abcdefgh", b""))}))
    )
    assert len(members) == 5
    assert members[-1].problem.reason.codes == (ReasonCode.LIMIT_EXCEEDED,)


def test_overlapping_members_invalidate_the_central_directory(tmp_path):
    data = build_zip({"a": generate_random_bytes(5000)})
    start, end = data.index(b"PK\1\2"), data.index(b"PK\5\6")
    records = data[start:end] * 1000
    data = (
        data[:start]
        + records
        + struct.pack("<4s4x2H2I2x", b"PK\5\6", 1000, 1000, len(records), start)
    )
    *members, host = list_all_members(write_file(tmp_path, "a.zip", data))
    assert len(members) == 1
    assert host.problem.reason.codes == (ReasonCode.CORRUPT_CONTAINER,)


def test_missing_host_file_raises_os_error(tmp_path):
    path = write_file(tmp_path, "a.zip", ARCHIVES["deflate"])
    member = list_all_members(path)[0]
    path.unlink()
    with pytest.raises(FileNotFoundError):
        open_listed_member(path, member)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (build_tar({"a.bin": b"a" * 5000}), True),
        (build_zip({"a.bin": b"a" * 5000}, zipfile.ZIP_STORED), True),
        (build_zip({"a.bin": b"a" * 5000}), False),
        (gzip.compress(build_tar({"a.bin": b"a" * 5000})), False),
        (build_zip({"in.zip": build_zip({"a.bin": b"a" * 5000}, zipfile.ZIP_STORED)}), False),
    ],
    ids=["tar", "stored", "deflated", "tar.gz", "stored in deflated"],
)
def test_member_reports_whether_it_seeks_cheaply(tmp_path, data, expected):
    path = write_file(tmp_path, "archive", data)
    member = next(
        m for m in containers.list_members(str(path), 0, lambda: None) if not m.is_container
    )
    assert open_listed_member(path, member).seeks_cheaply is expected
