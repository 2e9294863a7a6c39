import subprocess
import sys
import zipfile

import pytest

from sensiscan.evidence.locator import Locator, open_locator
from sensiscan.evidence.walk import compute_stat_signature
from tests.evidence.builders import build_tar, build_zip, write_file


def test_host_file_is_opened_but_a_link_is_not(tmp_path):
    path = write_file(tmp_path, "file", b"content")
    with open_locator(Locator(str(path))) as stream:
        assert stream.read() == b"content"
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(OSError, match="not a regular file"):
        open_locator(Locator(str(tmp_path / "link")))


def test_member_keys_of_released_cases_still_resolve(tmp_path):
    inner = build_zip({"a": b"content"}, zipfile.ZIP_STORED)
    path = write_file(tmp_path, "outer.tar", build_tar({"in.zip": inner}))
    members = ("0:512:107/696e2e7a6970", "0:0:7:7:4274335913")
    with open_locator(Locator(str(path), members)) as stream:
        assert (stream.read(), stream.damage) == (b"content", None)


def test_importing_locator_loads_no_container_reader():
    script = "import sys, sensiscan.evidence.locator; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "sensiscan.evidence.containers" not in modules


def test_stat_signature_keeps_the_stored_format(tmp_path):
    path = write_file(tmp_path, "file", b"content")
    result = path.stat()
    assert compute_stat_signature(path) == f"7:{result.st_mtime_ns}:{result.st_ctime_ns}"
    assert f":{result.st_ino}:" in compute_stat_signature(path, include_inode=True)


@pytest.mark.parametrize("include_inode", [False, True])
def test_stat_signature_covers_later_segments(tmp_path, include_inode):
    data = build_zip({"a": b"content"})
    first = write_file(tmp_path, "a.001", data[:70])
    write_file(tmp_path, "a.002", data[70:])
    signature = compute_stat_signature(first, include_inode=include_inode)
    write_file(tmp_path, "a.002", data[70:-1])
    assert compute_stat_signature(first, include_inode=include_inode) != signature
