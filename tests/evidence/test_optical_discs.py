import random

import pytest

from sensiscan.evidence import containers
from sensiscan.evidence.locator import Locator, open_locator
from sensiscan.reasons import ReasonCode
from tests.evidence.builders import (
    FatImage,
    generate_random_bytes,
    read_container,
    run_tool,
    write_file,
)

pytestmark = pytest.mark.usefixtures("images_extra")

FIRST, SECOND = generate_random_bytes(9000, 1), generate_random_bytes(70_000, 2)


def write_tree(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_file(directory, name, data)
    return directory


def build_iso(path, files, *options):
    run_tool("genisoimage", *options, "-o", path, write_tree(path.with_suffix(".tree"), files))
    return path


def read_files(path):
    """Return the listed files, after checking that the disc has no problem."""
    files, reasons = read_container(path)
    assert "" not in reasons
    return files


@pytest.mark.parametrize("options", [["-J"], ["-R"], ["-J", "-R"], ["-iso-level", 4]], ids=str)
def test_long_names_are_read_from_every_kind_of_tree(tmp_path, options):
    files = {"Some directory/A long name.mp4": FIRST, "empty": b"", "same": b""}
    files |= {f"many/file number {n}": bytes([n]) for n in range(100)}
    assert read_files(build_iso(tmp_path / "disc", files, *options)) == files


def test_rock_ridge_name_in_a_continuation_area_is_read(tmp_path):
    files = {"é" * 120: FIRST}
    assert read_files(build_iso(tmp_path / "disc", files, "-R")) == files


def test_file_hidden_from_the_joliet_tree_is_listed(tmp_path):
    path = build_iso(
        tmp_path / "disc", {"a.bin": FIRST, "b.bin": SECOND}, "-J", "-hide-joliet", "b*"
    )
    assert read_files(path) == {"a.bin": FIRST, "B.BIN": SECOND}


def test_files_after_an_empty_file_are_listed(tmp_path):
    files = {"a": b"", "b": FIRST}
    tree = write_tree(tmp_path / "tree", files)
    run_tool("bsdtar", "-cf", tmp_path / "disc", "--format", "iso9660", "-C", tree, ".")
    assert read_files(tmp_path / "disc") == files


@pytest.mark.parametrize("has_gap", [True, False])
def test_each_file_of_every_session_is_listed_once(tmp_path, has_gap):
    path = build_iso(tmp_path / "disc", {"a": FIRST, "b": b"old"}, "-J", "-R")
    first = path.read_bytes()
    block = len(first) // 2048 + 500
    options = "-J", "-R", "-C", f"0,{block}", "-M", path
    second = build_iso(tmp_path / "second", {"b": SECOND}, *options).read_bytes()
    first = first.ljust(block * 2048 * has_gap, b"\0")
    path.write_bytes(first + second)
    name = f"session at block {len(first) // 2048}/b"
    assert read_files(path) == {"a": FIRST, "b": b"old", name: SECOND}
    files, reasons = read_container(tmp_path / "second")
    assert (files, reasons["a"].codes) == ({"b": SECOND}, (ReasonCode.SEGMENT_MISSING,))


def test_earlier_sessions_of_a_rewritable_disc_are_listed(tmp_path):
    for data in FIRST, SECOND:
        run_tool(
            "xorriso", "-dev", tmp_path / "disc", "-map", write_file(tmp_path, "a", data), "/a"
        )
    assert read_files(tmp_path / "disc") == {"a": SECOND, "session at block 32/a": FIRST}


def test_partition_written_over_a_disc_image_is_listed_with_it(tmp_path):
    path = build_iso(tmp_path / "stick", {"a": FIRST, "z": bytes(3 << 19)}, "-R")
    fat_image = FatImage(tmp_path)
    fat_image.add_file("b", SECOND)
    path.write_bytes(path.read_bytes()[: 1 << 20] + fat_image.path.read_bytes())
    run_tool("sfdisk", "--wipe", "never", path, input="2048,4096", text=True)
    files, reasons = read_container(path)
    assert not any(files.pop("z"))
    assert files == {"a": FIRST, "partition 1/b": SECOND}
    assert reasons["z"].codes == (ReasonCode.DELETED_OVERWRITTEN,)


@pytest.mark.parametrize("offset_blocks", [0, 16])
def test_bootable_disc_is_not_listed_again_through_its_own_partition(tmp_path, offset_blocks):
    fat_image, path = FatImage(tmp_path), tmp_path / "stick"
    fat_image.add_file("b", SECOND)
    options = "-partition_offset", offset_blocks, "-append_partition", 2, "0x01", fat_image.path
    run_tool("xorrisofs", *options, "-o", path, write_tree(tmp_path / "tree", {"a": FIRST}))
    assert read_files(path) == {"a": FIRST, "partition 2/b": SECOND}


def test_corrupt_discs_are_listed_without_raising(tmp_path):
    path = build_iso(tmp_path / "disc", {"a/b/c": FIRST, "d": FIRST}, "-J", "-R", "-no-pad")
    original, rng, problem_count = path.read_bytes(), random.Random(0), 0
    for number in range(100):
        data = bytearray(original)
        for _ in range(60):
            data[rng.randrange(16, 36) * 2048 + rng.randrange(6, 400)] = rng.randrange(256)
        path = write_file(tmp_path, str(number), data)
        members = containers.list_members(str(path), 4096, lambda: None)
        problem_count += any(member.problem for member in members)
    assert problem_count > 90


def test_key_from_a_format_1_case_still_opens_its_file(tmp_path):
    path = build_iso(tmp_path / "disc", {"a": FIRST}, "-J")
    with open_locator(Locator(str(path), (f"0:1:1:0:{len(FIRST)}",))) as stream:
        assert stream.read() == FIRST
