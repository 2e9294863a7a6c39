"""Sector sizes, files that no directory names, and the ranges that are left for carving."""

import struct

import pytest

from sensiscan.evidence.containers.detection import detect_format
from sensiscan.evidence.containers.sources import HostFileSet
from tests.evidence.builders import (
    FatImage,
    generate_random_bytes,
    list_all_members,
    read_container,
    run_tool,
    write_file,
)

pytestmark = pytest.mark.usefixtures("images_extra")

LIVE, DELETED = generate_random_bytes(40_960, 1), generate_random_bytes(40_960, 2)


def read_remainder(path):
    """Return the remainder that the outermost container reports, and its bytes."""
    host, data = HostFileSet().open_input(str(path)), path.read_bytes()
    (remainder,) = (
        e.remainder for e in detect_format(host).open(host).list_entries() if e.remainder
    )
    return remainder, b"".join(data[start:end] for start, end in remainder.extents)


@pytest.mark.parametrize("sector_bytes", [512, 2048, 4096])
def test_mbr_sector_size_is_inferred(tmp_path, sector_bytes):
    volume = tmp_path / "volume"
    run_tool("mkfs.fat", "-S", sector_bytes, "-C", volume, 512)
    run_tool("mcopy", "-i", volume, write_file(tmp_path, "a", LIVE), "::")
    entry = struct.pack("<4xB3xII", 1, 2**20 // sector_bytes, 2**19 // sector_bytes)
    table = (bytes(446) + entry + bytes(48) + b"\x55\xaa").ljust(2**20, b"\0")
    path = write_file(tmp_path, "disk", table + volume.read_bytes() + DELETED)
    assert read_container(path)[0] == {"partition 1/a": LIVE}
    assert read_remainder(path)[1] == table + DELETED


@pytest.mark.parametrize("features", ["extent", "^64bit,^metadata_csum", "meta_bg,^resize_inode"])
@pytest.mark.parametrize("directory", ["/", "/videos"])
def test_ext4_files_behind_a_zeroed_directory_sector_are_listed(tmp_path, features, directory):
    tree, path = tmp_path / "tree", tmp_path / "volume"
    (tree / "videos/inner").mkdir(parents=True)
    write_file(tree, "videos/a", LIVE)
    write_file(tree, "videos/inner/b", DELETED)
    run_tool("mkfs.ext4", "-b", 1024, "-g", 256, "-O", features, "-d", tree, path, "8M")
    assert read_container(path)[0] == {"videos/a": LIVE, "videos/inner/b": DELETED}
    with path.open("r+b") as file:
        file.seek(int(run_tool("debugfs", "-R", f"blocks {directory}", path).stdout) * 1024)
        file.write(bytes(512))
    files = read_container(path)[0]
    assert sorted(files.values()) == sorted([LIVE, DELETED])
    assert any(name.startswith("$OrphanFiles/inode ") and name.endswith("/b") for name in files)
    assert not any(member.is_deleted for member in list_all_members(path) if member.size)


def test_free_space_has_deleted_files_but_no_live_file_or_table(tmp_path):
    image = FatImage(tmp_path)
    image.add_file("live", LIVE)
    image.add_file("deleted", DELETED)
    image.delete_file("deleted")
    remainder, data = read_remainder(image.path)
    assert data.strip(b"\0") == DELETED
    ((start, end, _),) = remainder.listed_extents
    assert image.path.read_bytes()[start:end] == DELETED


def test_blocks_beyond_the_size_of_a_file_are_free_space(tmp_path):
    (tmp_path / "tree").mkdir()
    write_file(tmp_path / "tree", "a", LIVE + DELETED)
    run_tool("mkfs.ext4", "-d", tmp_path / "tree", tmp_path / "volume", "4M")
    run_tool("debugfs", "-w", "-R", f"sif a size {len(LIVE)}", tmp_path / "volume")
    data = read_remainder(tmp_path / "volume")[1]
    assert (LIVE[:1024] in data, DELETED in data) == (False, True)
