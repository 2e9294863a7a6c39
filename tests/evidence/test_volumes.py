"""LUKS, LVM, XFS and APFS."""

import struct
import zlib

import pytest

from sensiscan.evidence.containers import list_members
from sensiscan.passwords import use_password_file
from sensiscan.reasons import ReasonCode
from tests.evidence.builders import (
    FatImage,
    generate_random_bytes,
    read_container,
    read_remainders,
    run_tool,
    write_file,
)

pytestmark = pytest.mark.usefixtures("images_extra")

CONTENT = generate_random_bytes(100_000)
MIB = 1 << 20


@pytest.fixture
def fat_image(tmp_path):
    image = FatImage(tmp_path)
    image.add_file("a", CONTENT)
    return image


@pytest.mark.parametrize(
    ("version", "password", "options"),
    [
        (1, "sen ha ç", "--pbkdf pbkdf2 --sector-size 512"),
        (1, "ascii", "--pbkdf pbkdf2 --sector-size 512 --cipher aes-cbc-essiv:sha256"),
        (2, "sen ha ç", "--pbkdf pbkdf2 --hash sha1 --key-size 256"),
        (2, "sen ha ç", "--pbkdf argon2id --pbkdf-memory 32 --sector-size 4096"),
    ],
)
def test_luks_is_opened_only_with_its_password(tmp_path, version, password, options):
    path, key_path = tmp_path / "volume", write_file(tmp_path, "key", password.encode())
    run_tool("mkfs.fat", "-S", 4096, "-C", path, 2048)
    run_tool("mcopy", "-i", path, write_file(tmp_path, "a", CONTENT), "::")
    path.write_bytes(path.read_bytes() + bytes(12 * MIB))
    run_tool(
        *("cryptsetup", "reencrypt", "-q", "--encrypt", "--reduce-device-size", "8M"),
        *("--disable-locks", "--force-offline-reencrypt", "--key-file", key_path),
        *("--pbkdf-force-iterations", 1000, *options.split(), path),
    )
    if version == 1:
        run_tool("cryptsetup", "convert", "-q", "--disable-locks", "--type", "luks1", path)
    with use_password_file(write_file(tmp_path, "wrong", b"wrong\n")):
        files, reasons = read_container(path)
    assert (files, reasons[""].codes) == ({}, (ReasonCode.ENCRYPTED,))
    with use_password_file(write_file(tmp_path, "right", f"wrong\n{password}\n".encode())):
        assert read_container(path) == ({"a": CONTENT}, {})


def build_physical_volume(segments):
    """Return the first MiB of an LVM2 volume. `segments` are (first extent, extent count)."""
    text = 'vg {\nid = "aaaaaa-aaaa-aaaa-aaaa-aaaa-aaaa-aaaaaa"\nseqno = 1\nextent_size = 2048\n'
    text += 'physical_volumes {\npv0 {\nid = "bbbbbb-bbbb-bbbb-bbbb-bbbb-bbbb-bbbbbb"\n'
    text += 'device = "/dev/x"\ndev_size = 10240\npe_start = 2048\npe_count = 4\n}\n}\n'
    text += 'logical_volumes {\nroot {\nid = "cccccc-cccc-cccc-cccc-cccc-cccc-cccccc"\n'
    text += f"segment_count = {len(segments)}\n"
    for index, (first_extent, extent_count) in enumerate(segments):
        text += f"segment{index + 1} {{\nstart_extent = {index}\nextent_count = {extent_count}\n"
        text += f'type = "striped"\nstripe_count = 1\nstripes = [\n"pv0", {first_extent}\n]\n}}\n'
    metadata = (text + "}\n}\n}\n\0").encode()

    def compute_checksum(data):
        return struct.pack("<I", zlib.crc32(data, ~0xF597A6CF) ^ 0xFFFFFFFF)

    label = struct.pack(
        "<I8s32s9Q", 32, b"LVM2 001", b"b" * 32, 5 * MIB, MIB, 0, 0, 0, 4096, MIB - 4096, 0, 0
    ).ljust(492, b"\0")
    area = struct.pack("<16sI4Q", b" LVM2 x[5A%r0N*>", 1, 4096, MIB - 4096, 512, len(metadata))
    area = (area + compute_checksum(metadata)).ljust(508, b"\0")
    header = bytes(512) + b"LABELONE" + struct.pack("<Q", 1) + compute_checksum(label) + label
    return (header.ljust(4096, b"\0") + compute_checksum(area) + area + metadata).ljust(MIB, b"\0")


def test_logical_volume_is_joined_from_its_segments(tmp_path, fat_image):
    fat_image.add_file("b", CONTENT * 15)
    volume, unused = fat_image.path.read_bytes(), CONTENT.ljust(2 * MIB, b"\0")
    data = build_physical_volume([(3, 1), (0, 1)]) + volume[MIB:] + unused + volume[:MIB]
    path = write_file(tmp_path, "volume", data)
    files = {"logical volume root/a": CONTENT, "logical volume root/b": CONTENT * 15}
    assert read_container(path) == (files, {})
    assert read_remainders(path) == {"unpartitioned space": unused}


def test_xfs_files_are_read_and_located_in_every_allocation_group(tmp_path):
    content_path, path = write_file(tmp_path, "content", CONTENT), tmp_path / "volume"
    file = f"---644 0 0 {content_path}"
    prototype = f"none\n0 0\nd--755 0 0\na {file}\nd d--755 0 0\nb {file}\nc l--777 0 0 b\n$\n$\n"
    prototype = prototype.replace("\nc l", f"\n\xe9 {file}\nc l")
    prototype_path = write_file(tmp_path, "prototype", prototype.encode("latin-1"))
    run_tool("mkfs.xfs", "-p", prototype_path, "-d", f"file,name={path},size=300m")
    files, reasons = read_container(path)
    assert (files["a"], files["d/b"], list(files.values())) == (CONTENT, CONTENT, [CONTENT] * 3)
    assert {name: reason.codes for name, reason in reasons.items()} == {"d/c": (ReasonCode.LINK,)}
    members = {member.path: member for member in list_members(str(path), 0, lambda: None)}
    with path.open("rb") as volume:
        for name in files:
            volume.seek(offset := members[name].metadata.first_sector * 512)
            assert volume.read(len(CONTENT)) == CONTENT
            assert not any(a <= offset < b for a, b in members["free space"].remainder.extents)


def test_empty_apfs_container_is_opened_and_its_truncation_is_reported(tmp_path):
    path = tmp_path / "container"
    with path.open("wb") as file:
        file.truncate(128 * MIB)
        run_tool("mkapfs", path)
        assert read_container(path) == ({}, {})
        file.truncate(120 * MIB)
    assert read_container(path)[1][""].codes == (ReasonCode.TRUNCATED,)
