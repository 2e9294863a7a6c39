import base64
import random

import pytest

from sensiscan.evidence import containers
from sensiscan.reasons import ReasonCode
from tests.evidence.builders import (
    FatImage,
    build_tar,
    generate_random_bytes,
    read_container,
    read_remainders,
    run_tool,
    write_file,
)

pytestmark = pytest.mark.usefixtures("images_extra")

# Compressible, so that compressed clusters start at odd and even offsets.
CONTENT = base64.b64encode(generate_random_bytes(400_000))
FORMATS = [
    "qcow",
    "qcow2",
    "qcow2 -c",
    "qcow2 -c -o compat=0.10",
    "vpc",
    "vpc -o subformat=fixed",
    "vhdx -o block_size=1M",
    "vmdk",
    "vmdk -o subformat=streamOptimized",
    "vmdk -o subformat=monolithicFlat",
    "vmdk -o subformat=twoGbMaxExtentSparse",
]


@pytest.fixture
def fat_image(tmp_path):
    image = FatImage(tmp_path)
    image.add_file("a", CONTENT)
    return image


def convert_image(image, name, options):
    run_tool("qemu-img", "convert", "-O", *options.split(), image.path, image.directory / name)
    return image.directory / name


@pytest.mark.parametrize("options", FORMATS)
def test_virtual_disk_is_read(fat_image, options):
    path = convert_image(fat_image, "disk.vmdk", options)
    assert read_container(path.rename(path.with_name("renamed"))) == ({"a": CONTENT}, {})


@pytest.mark.parametrize("subformat", ["monolithicFlat", "twoGbMaxExtentSparse"])
def test_vmdk_extents_are_read_only_through_their_descriptor(tmp_path, fat_image, subformat):
    descriptor = convert_image(fat_image, "disk.vmdk", f"vmdk -o subformat={subformat}")
    (extent,) = tmp_path.glob("disk-*")
    assert containers.find_first_segment(str(extent)) == str(descriptor)
    archive = build_tar({f"vm/{path.name}": path.read_bytes() for path in (descriptor, extent)})
    files, reasons = read_container(write_file(tmp_path, "vm.tar", archive))
    assert files == {"vm/disk.vmdk/a": CONTENT}
    assert reasons[f"vm/{extent.name}"].codes == (ReasonCode.LATER_SEGMENT,)
    extent.unlink()
    assert read_container(descriptor)[1][""].codes == (ReasonCode.SEGMENT_MISSING,)


@pytest.mark.parametrize(("kind", "parent_kind"), [("qcow2",) * 2, ("qcow2", "raw"), ("vmdk",) * 2])
def test_differencing_disk_opens_its_parent_only_as_a_sibling(
    tmp_path, fat_image, kind, parent_kind
):
    parent = convert_image(fat_image, "parent", parent_kind)
    fat_image.add_file("b", CONTENT[::-1])
    child = convert_image(fat_image, "child", f"{kind} -B {parent} -F {parent_kind}")
    assert read_container(child) == ({"a": CONTENT, "b": CONTENT[::-1]}, {})
    (tmp_path / "evidence").mkdir()
    child = child.rename(tmp_path / "evidence/child")
    (tmp_path / "evidence/parent").symlink_to(parent)
    files, reasons = read_container(child)
    assert (files, reasons[""].codes) == ({}, (ReasonCode.SEGMENT_MISSING,))
    assert str(parent) in reasons[""].message


def test_zeroed_qcow_cluster_hides_the_backing_file(tmp_path, fat_image):
    child = tmp_path / "child"
    run_tool("qemu-img", "create", "-f", "qcow2", "-b", fat_image.path, "-F", "raw", child)
    run_tool("qemu-io", "-c", "write -z 128k 64k", child)
    assert read_container(child)[0]["a"].count(0) == 1 << 16


def test_circular_parent_and_internal_snapshot_are_reported(tmp_path, fat_image):
    path = convert_image(fat_image, "disk", "qcow2")
    run_tool("qemu-img", "snapshot", "-c", "before", path)
    files, reasons = read_container(path)
    assert (files, reasons[""].codes) == ({"a": CONTENT}, (ReasonCode.UNEXAMINED_DATA,))
    run_tool("qemu-img", "rebase", "-u", "-b", "disk", "-F", "qcow2", path)
    assert read_container(path)[1][""].codes == (ReasonCode.CORRUPT_CONTAINER,)


@pytest.mark.parametrize("options", ["qcow2", "vpc", "vhdx -o block_size=1M", "vmdk"])
def test_truncated_or_corrupt_disk_is_reported_without_raising(tmp_path, fat_image, options):
    original, rng = convert_image(fat_image, "disk", options).read_bytes(), random.Random(0)
    truncated = original[: original.index(CONTENT[:64]) + 100_000]
    assert read_container(write_file(tmp_path, "truncated", truncated))[1]
    for number in range(10):
        data = bytearray(original)
        data[rng.randrange(8, 100)] = rng.randrange(256)
        files, reasons = read_container(write_file(tmp_path, str(number), data))
        assert reasons or files == {"a": CONTENT}


def test_rescan_opens_a_differencing_disk_once_its_parent_is_added(harness, fat_image):
    parent = convert_image(fat_image, "parent", "qcow2")
    child = convert_image(fat_image, "child", f"qcow2 -B {parent} -F qcow2")
    harness.write_file("child", child.read_bytes())
    assert harness.scan()["child"].reason_codes == (ReasonCode.SEGMENT_MISSING,)
    harness.write_file("parent", parent.read_bytes())
    assert harness.scan()["child/a"].size == len(CONTENT)


def test_files_of_a_huge_sparse_disk_are_listed_but_its_free_space_is_over_the_limit(fat_image):
    path = convert_image(fat_image, "disk", "qcow2")
    run_tool("qemu-img", "resize", path, "8T")
    files, reasons = read_container(path)
    assert files == {"a": CONTENT}
    assert reasons["free space"].codes == (ReasonCode.LIMIT_EXCEEDED,)


@pytest.mark.parametrize("options", [each for each in FORMATS[:-2] if "fixed" not in each])
def test_only_appended_data_is_the_remainder_of_a_virtual_disk(fat_image, options):
    path, appended = convert_image(fat_image, "disk", options), generate_random_bytes(8192, 1)
    assert not read_remainders(path)
    data = path.read_bytes()
    footer = data[-1536:] if options == "vpc" or "stream" in options else b""
    path.write_bytes(data + bytes(65536) + appended + footer)
    assert appended in read_remainders(path)["unlisted data"]


def test_discarded_qcow_clusters_are_its_remainder(fat_image):
    path = convert_image(fat_image, "disk", "qcow2")
    run_tool("qemu-io", "-c", "write -z 256k 128k", path)
    assert CONTENT[250_000:260_000] in read_remainders(path)["unlisted data"]
