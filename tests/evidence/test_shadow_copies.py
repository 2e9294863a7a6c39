"""Only Windows creates shadow copies, so these tests assemble a store from two NTFS states."""

import struct

import pytest

from tests.evidence.builders import generate_random_bytes, read_container, run_tool, write_file

pytestmark = pytest.mark.usefixtures("images_extra")

GUID = bytes.fromhex("6b87083876c1484eb7ae04046e6cc752")
BLOCK_BYTES, VOLUME_BYTES = 1 << 14, 8 << 20
KEPT, OLD, NEW = (generate_random_bytes(50_000, seed) for seed in range(3))


def add_shadow_copy(current, snapshot):
    """Return `current` with a store that restores `snapshot`, in free space before its end."""
    volume, first_offset = bytearray(current), VOLUME_BYTES - 64 * BLOCK_BYTES
    catalog, header, block_list, range_list, bitmap, *data_offsets = range(
        first_offset, VOLUME_BYTES - BLOCK_BYTES, BLOCK_BYTES
    )

    def write_block(offset, record_type, content, size=0):
        prefix = struct.pack("<16s2I4Q", GUID, 1, record_type, 0, offset, 0, size)
        block = (prefix.ljust(128, b"\0") + content).ljust(BLOCK_BYTES, b"\0")
        volume[offset : offset + BLOCK_BYTES] = block

    entries = b""
    for start in range(0, first_offset, BLOCK_BYTES):
        if (block := snapshot[start : start + BLOCK_BYTES]) != current[start : start + BLOCK_BYTES]:
            offset = data_offsets.pop(0)
            volume[offset : offset + BLOCK_BYTES] = block
            entries += struct.pack("<3Q8x", start, offset - header, offset)
    identifier = bytes(range(16))
    snapshot_entry = struct.pack("<2Q16s3Q72x", 2, VOLUME_BYTES, identifier, 1, 0, 1 << 57)
    store_entry = struct.pack("<2Q16s3Q", 3, block_list, identifier, header, range_list, bitmap)
    write_block(catalog, 2, snapshot_entry + store_entry)
    write_block(header, 4, b"", size=128)
    write_block(block_list, 3, entries)
    write_block(range_list, 5, b"")
    write_block(bitmap, 6, b"")
    struct.pack_into("<16s2I4Q", volume, 0x1E00, GUID, 1, 1, 0x1E00, 0, 0, catalog)
    return volume


@pytest.mark.parametrize("keeps_times", [False, True])
def test_only_changed_files_are_listed_from_a_shadow_copy(tmp_path, keeps_times):
    path = write_file(tmp_path, "volume", bytes(VOLUME_BYTES))
    run_tool("mkntfs", "-FQ", path)
    for name, data in {"kept": KEPT, "small": b"small", "changed": OLD}.items():
        run_tool("ntfscp", path, write_file(tmp_path, name, data), name)
    snapshot = path.read_bytes()
    if keeps_times:
        path.write_bytes(snapshot.replace(OLD, NEW))
    else:
        run_tool("ntfscp", path, write_file(tmp_path, "new", NEW + NEW), "changed")
    path = write_file(tmp_path, "shadowed", add_shadow_copy(path.read_bytes(), snapshot))
    files, reasons = read_container(path)
    assert (files["kept"], files["changed"][: len(NEW)], reasons) == (KEPT, NEW, {})
    shadow_files = {name: data for name, data in files.items() if name.startswith("shadow")}
    assert shadow_files == {"shadow copy 1/changed": OLD}
