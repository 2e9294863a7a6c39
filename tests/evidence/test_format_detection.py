import gzip
import pkgutil
import re
import subprocess
import sys

import pytest

from sensiscan.evidence import registry
from sensiscan.evidence.containers import explain_suspected_container, is_container
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status
from tests.evidence.builders import (
    build_zip,
    generate_random_bytes,
    list_all_members,
    read_container,
    write_file,
)


@pytest.mark.parametrize(
    ("magic", "format_name"),
    [
        (b"LZIP\x01", "lzip"),
        (b"MSWIM\0", "WIM"),
        (b"WithoutFreeSpace", "Parallels"),
        (b"encrcdsa", "Apple"),
        (b"\x04\x22\x4d\x18", "LZ4"),
        (bytes(0x8801) + b"NSR02", "UDF"),
        (bytes(0x10040) + b"_BHRfS_M", "Btrfs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_is_named_at_any_depth(tmp_path, magic, format_name):
    data = magic + bytes(5000)
    (host,) = list_all_members(write_file(tmp_path, "notes.txt", data))
    assert (host.chain, host.problem.status) == ((), Status.UNREADABLE)
    reason = host.problem.reason
    is_encrypted = format_name == "Apple"
    assert reason.codes == (
        ReasonCode.ENCRYPTED if is_encrypted else ReasonCode.UNSUPPORTED_CONTAINER,
    )
    assert format_name in reason.message
    zip_path = write_file(tmp_path, "outer", build_zip({"notes.txt": data}))
    assert read_container(zip_path)[1]["notes.txt"] == reason
    assert read_container(write_file(tmp_path, "compressed", gzip.compress(data)))[1][""] == reason


def test_dmg_is_recognised_by_suffix_and_trailer(tmp_path):
    data = generate_random_bytes(5000) + b"koly".ljust(512, b"\0")
    (host,) = list_all_members(write_file(tmp_path, "a.DMG", data))
    assert host.problem.reason.codes == (ReasonCode.UNSUPPORTED_CONTAINER,)
    assert not is_container(data[:4096], str(write_file(tmp_path, "a.bin", data)))


@pytest.mark.parametrize("name", ["a.zip", "a.dd", "a.dmg", "a.001", "a.txt"])
@pytest.mark.parametrize(
    "data", [b"", b"\0\0\0\x18ftypmp42" + generate_random_bytes(5000), bytes(9000)], ids=len
)
def test_file_name_alone_does_not_identify_a_container(tmp_path, name, data):
    assert not is_container(data[:4096], str(write_file(tmp_path, name, data)))


@pytest.mark.parametrize(
    ("header", "name", "size", "expected_code"),
    [
        (b"junk", "disk.E01", 4, ReasonCode.UNRECOGNISED_CONTAINER),
        (b"junk", "disk.002", 10**6, ReasonCode.SEGMENT_MISSING),
        (generate_random_bytes(4096), "taxes.dat", 1 << 20, ReasonCode.UNRECOGNISED_CONTAINER),
        (generate_random_bytes(4096), "taxes.dat", (1 << 20) + 1, None),
        (b"text " * 900, "notes.txt", 1 << 20, None),
        (b"\x7fELF", "libx.so.8.44.100", 10**6, None),
        (b"", "empty.zip", 0, None),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_suspected_containers_have_a_reason(header, name, size, expected_code):
    reason = explain_suspected_container(header, name, size)
    assert (reason and reason.codes) == (expected_code and (expected_code,))


@pytest.mark.corpus
def test_no_corpus_video_is_detected_as_a_container(corpus):
    paths = [path for path in corpus.rglob("*") if path.is_file()]
    assert paths
    for path in paths:
        with path.open("rb") as file:
            assert not is_container(file.read(4096), str(path)), path


@pytest.mark.parametrize("magic", [b"EVF\t\r\n\xff\0", b"\xeb\x52\x90NTFS    "])
def test_missing_extra_is_reported_with_the_install_command(tmp_path, magic):
    script = (
        "import sys; sys.modules.update(pytsk3=None, pyewf=None)\n"
        "from sensiscan.evidence.containers import list_members\n"
        "(host,) = list_members(sys.argv[1], 0, lambda: None)\n"
        "print(*host.problem.reason.codes, host.problem.reason)"
    )
    command = [sys.executable, "-c", script, write_file(tmp_path, "disk", magic + bytes(9000))]
    output = subprocess.check_output(command, text=True)
    assert output.startswith(ReasonCode.MISSING_EXTRA)
    assert ".[images]" in output


def test_every_registered_format_is_valid(images_extra):
    for entry in registry.CONTAINER_FORMATS:
        # A capture group would shift the group numbers that identify the later formats.
        assert re.compile(entry.signature.magic or b"").groups == 0
        if isinstance(entry, registry.ContainerFormat):
            assert callable(pkgutil.resolve_name(f"sensiscan.evidence.{entry.opener}"))
