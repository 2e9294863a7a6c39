"""7z, RAR, cpio, Zstandard, LZMA and archives in volumes, written by other programs."""

import lzma
import struct
from contextlib import suppress

import pytest
import rars
from hypothesis import given, settings
from hypothesis import strategies as st

from sensiscan.evidence import containers
from sensiscan.evidence.archives import seven_zip
from sensiscan.evidence.containers import listing
from sensiscan.reasons import ReasonCode
from tests.evidence.builders import (
    MEMBER_FILES,
    build_tar,
    build_zip,
    generate_random_bytes,
    list_all_members,
    open_listed_member,
    pack_files,
    read_container,
    read_remainders,
    run_tool,
    write_file,
)

# libarchive rejects the degenerate Huffman tables that the writer's RAR 3 mode gives uniform data.
RAR3_FILES = {"a.bin": bytes(value // 3 for value in generate_random_bytes(250_000))}
HIDDEN = generate_random_bytes(50_000, seed=9)


def create_rar_builder(files=MEMBER_FILES, **options):
    builder = rars.RarBuilder(compression=1, **options)
    for name, data in files.items():
        builder.add_bytes(data, name)
    return builder


def build_cpio(directory, variant):
    names = "\n".join(["sub", *MEMBER_FILES]).encode()
    return pack_files(directory, "cpio", "-o", "-H", variant, input=names).stdout


def get_codes(reasons):
    return {path: reason.codes[0] for path, reason in reasons.items()}


@pytest.mark.parametrize(
    "options",
    [
        *("-ms=on", "-ms=off", "-mhc=off", "-mf=BCJ", "-mf=Delta:2", "-m0=BCJ -m1=LZMA"),
        *(f"-m0={method}" for method in ("Copy", "LZMA", "BZip2", "Deflate", "Deflate64", "PPMd")),
    ],
)
def test_7z_members_are_read(tmp_path, options):
    pack_files(tmp_path, "7z", "a", "-mx=1", *options.split(), tmp_path / "a.7z", ".")
    assert read_container(tmp_path / "a.7z") == (MEMBER_FILES, {})
    assert read_remainders(tmp_path / "a.7z") == {}


def test_solid_7z_is_unpacked_once_in_any_order(tmp_path, monkeypatch):
    files = {f"{index}.bin": bytes([index]) * 1_000_000 for index in range(20)}
    pack_files(tmp_path, "7z", "a", "-mx=1", "-ms=1g", path := tmp_path / "a.7z", ".", files=files)
    members, calls, decode_folder = list_all_members(path), [], seven_zip.decode_folder
    monkeypatch.setattr(seven_zip, "decode_folder", lambda *a: calls.append(a) or decode_folder(*a))
    for member in reversed(members):
        assert open_listed_member(path, member).read() == files[member.path]
    assert len(calls) == 1


def test_solid_block_over_the_expansion_limit_is_not_unpacked(tmp_path, monkeypatch):
    pack_files(tmp_path, "7z", "a", "-mx=1", "-ms=on", path := tmp_path / "a.7z", ".")
    monkeypatch.setattr(listing, "BASE_EXPANSION_BYTES", 10_000)
    monkeypatch.setattr(listing, "MAX_EXPANSION_RATIO", 0)
    files, reasons = read_container(path)
    assert not any(files.values())
    assert set(get_codes(reasons).values()) == {ReasonCode.LIMIT_EXCEEDED}


def test_7z_volumes_are_joined_and_a_missing_one_is_reported(tmp_path):
    pack_files(tmp_path, "7z", "a", "-mx=1", "-v100k", tmp_path / "a.7z", ".")
    assert read_container(tmp_path / "a.7z.001") == (MEMBER_FILES, {})
    (tmp_path / "a.7z.003").unlink()
    assert get_codes(read_container(tmp_path / "a.7z.001")[1]) == {"": ReasonCode.TRUNCATED}


@pytest.mark.parametrize(
    "options",
    [{}, {"solid": True}, {"store": True}, {"format": "rar29"}, {"format": "rar40", "store": True}],
    ids=str,
)
def test_rar_members_are_read(tmp_path, options):
    files = RAR3_FILES if "format" in options else MEMBER_FILES
    path = write_file(tmp_path, "a.rar", create_rar_builder(files, **options).to_bytes())
    assert read_container(path) == (files, {})
    assert read_remainders(path) == {}


@pytest.mark.parametrize(
    "options", [{}, {"solid": True}, {"store": True}, {"format": "rar29"}], ids=str
)
def test_rar_volumes_are_joined_and_a_missing_one_is_reported(tmp_path, options):
    files = RAR3_FILES if "format" in options else MEMBER_FILES
    builder = create_rar_builder(files, volume_size=100_000, **options)
    builder.write_volumes(tmp_path / "a.part1.rar")
    first, *others = sorted(tmp_path.iterdir(), key=lambda path: (path.suffix != ".rar", path))
    assert read_container(first) == (files, {})
    assert {containers.find_first_segment(str(path)) for path in others} == {str(first)}
    others[-1].unlink()
    assert ReasonCode.SEGMENT_MISSING in read_container(first)[1][""].codes


@pytest.mark.parametrize(
    ("options", "expected_code"),
    [
        ({"password": "x"}, ReasonCode.ENCRYPTED),
        ({"password": "x", "encrypt_headers": True}, ReasonCode.ENCRYPTED),
        ({"password": "x", "encrypt_headers": True, "format": "rar40"}, ReasonCode.ENCRYPTED),
        ({"format": "rar29", "solid": True}, ReasonCode.UNSUPPORTED_CONTAINER),
    ],
    ids=str,
)
def test_rar_that_cannot_be_opened_is_reported(tmp_path, options, expected_code):
    files = {"a.txt": b"abc" * 999, "b.txt": b"abcd" * 999}
    path = write_file(tmp_path, "a.rar", create_rar_builder(files, **options).to_bytes())
    assert get_codes(read_container(path)[1])[""] == expected_code


def test_independent_rars_with_volume_names_stay_separate(tmp_path):
    for name in ("a.part1.rar", "a.part2.rar"):
        write_file(tmp_path, name, create_rar_builder(store=True).to_bytes())
    assert containers.find_first_segment(str(tmp_path / "a.part2.rar")) is None


@pytest.mark.parametrize("variant", ["bin", "odc", "newc", "crc", "hpbin"])
def test_cpio_members_are_read(tmp_path, variant):
    path = write_file(tmp_path, "backup", build_cpio(tmp_path, variant))
    assert read_container(path) == (MEMBER_FILES, {})


def test_concatenated_cpio_is_read_and_truncation_is_reported(tmp_path):
    data = build_cpio(tmp_path, "newc")
    assert len(list_all_members(write_file(tmp_path, "twice", data * 2))) == 2 * len(MEMBER_FILES)
    assert "" in read_container(write_file(tmp_path, "half", data[: len(data) // 2]))[1]


@pytest.mark.parametrize("command", ["zstd", "zstd --long=31", "pzstd", "xz --format=lzma"])
def test_compressed_tar_is_read(tmp_path, command):
    data = run_tool(*command.split(), "-c", input=build_tar(MEMBER_FILES)).stdout
    assert read_container(write_file(tmp_path, "backup", data)) == (MEMBER_FILES, {})


@pytest.mark.parametrize("filter_options", [{}, {"lc": 1, "pb": 0, "dict_size": 1 << 16}])
def test_lzma_with_a_declared_size_is_read(tmp_path, filter_options):
    filters = [{"id": lzma.FILTER_LZMA1, **filter_options}]
    data = bytearray(lzma.compress(HIDDEN, lzma.FORMAT_ALONE, filters=filters))
    struct.pack_into("<Q", data, 5, len(HIDDEN))
    assert read_container(write_file(tmp_path, "a.lzma", data)) == ({"a": HIDDEN}, {})


def test_zstandard_frames_are_joined_and_skippable_frames_are_remainders(tmp_path):
    first, second = (run_tool("zstd", "-c", input=text).stdout for text in (b"one", b"two"))
    skippable = struct.pack("<2I", 0x184D2A53, len(HIDDEN)) + HIDDEN
    path = write_file(tmp_path, "a.zst", skippable + first + skippable + second)
    assert read_container(path) == ({"a": b"onetwo"}, {})
    assert read_remainders(path) == {"unlisted data": HIDDEN * 2}


@pytest.fixture(scope="module")
def small_archives(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archives")
    files = {"a.txt": b"abc" * 999, "b.bin": generate_random_bytes(300)}
    pack_files(directory, "7z", "a", "-mhc=off", directory / "a.7z", ".", files=files)
    return {
        "7z": (directory / "a.7z").read_bytes(),
        "rar5": create_rar_builder(files, solid=True).to_bytes(),
        "rar4": create_rar_builder(files, format="rar29").to_bytes(),
        "cpio": pack_files(directory, "cpio", "-o", input=b"a.txt\nb.bin", files=files).stdout,
        "zstd": run_tool("zstd", "-c", input=build_tar(files)).stdout,
        "lzma": lzma.compress(build_tar(files), lzma.FORMAT_ALONE, preset=0),
    }


@pytest.mark.parametrize("name", ["7z", "rar5", "rar4", "cpio", "zstd", "lzma"])
def test_data_after_an_archive_is_a_remainder(tmp_path, small_archives, name):
    path = write_file(tmp_path, "archive", small_archives[name] + HIDDEN)
    assert read_remainders(path)["unlisted data"].endswith(HIDDEN)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_corrupt_archive_raises_only_container_errors(tmp_path_factory, small_archives, data):
    content = bytearray(small_archives[data.draw(st.sampled_from(sorted(small_archives)))])
    content[data.draw(st.integers(30, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    content = content[: data.draw(st.just(len(content)) | st.integers(30, len(content)))]
    path = write_file(tmp_path_factory.mktemp("corrupt"), "archive", content)
    for member in containers.list_members(str(path), 0, lambda: None):
        if member.chain and not member.is_container:
            with suppress(containers.ContainerError):
                assert len(open_listed_member(path, member).read()) <= member.size


@pytest.mark.parametrize(("name", "options"), [("a.zip", "-0"), ("a.ufdr", "-1"), ("a.zip", "-fz")])
def test_zip_volumes_are_read_through_the_last(tmp_path, name, options):
    pack_files(tmp_path, "zip", "-r", options, "-s", "64k", tmp_path / "a.zip", ".")
    path = (tmp_path / "a.zip").rename(tmp_path / name)
    assert read_container(path) == (MEMBER_FILES, {})
    assert read_remainders(path) == {}
    assert containers.find_first_segment(str(tmp_path / "a.z02")) == str(path)
    assert str(tmp_path / "a.z01") in containers.find_later_segments(str(path))


def test_missing_zip_volume_damages_only_its_members(tmp_path):
    pack_files(tmp_path, "zip", "-0", "-s", "64k", tmp_path / "a.zip", *MEMBER_FILES)
    (tmp_path / "a.z02").unlink()
    files, reasons = read_container(tmp_path / "a.zip")
    assert get_codes(reasons) == {
        "a.bin": ReasonCode.CHECKSUM_MISMATCH,
        "": ReasonCode.SEGMENT_MISSING,
    }
    assert files["sub/é.txt"] == MEMBER_FILES["sub/é.txt"]


def test_zip_volumes_inside_a_tar_are_joined(tmp_path):
    pack_files(tmp_path, "zip", "-r", "-s", "64k", tmp_path / "a.zip", ".")
    volumes = {path.name: path.read_bytes() for path in tmp_path.glob("a.z*")}
    files, reasons = read_container(write_file(tmp_path, "all.tar", build_tar(volumes)))
    assert files == {f"a.zip/{name}": data for name, data in MEMBER_FILES.items()}
    assert set(get_codes(reasons).values()) == {ReasonCode.LATER_SEGMENT}


@pytest.mark.parametrize("method", ["Deflate64", "xz"])
def test_rarer_zip_methods_are_read(tmp_path, method):
    pack_files(tmp_path, "7z", "a", "-mx=1", f"-mm={method}", tmp_path / "a.zip", ".")
    assert read_container(tmp_path / "a.zip") == (MEMBER_FILES, {})


@pytest.mark.parametrize(
    "data",
    [
        build_zip({"disk/00000000": b"chunks", "information.turtle": b""}),
        b"\0ntfsclone-image".ljust(5000, b"\1"),
        b"partclone-image\0".ljust(5000, b"\1"),
    ],
    ids=["aff4", "ntfsclone", "partclone"],
)
def test_unsupported_image_is_reported(tmp_path, data):
    reasons = read_container(write_file(tmp_path, "image", data))[1]
    assert get_codes(reasons) == {"": ReasonCode.UNSUPPORTED_CONTAINER}
