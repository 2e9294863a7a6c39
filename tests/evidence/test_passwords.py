"""Encrypted zip and 7z archives, and the password file."""

import os
import zipfile

import pytest

import sensiscan
from sensiscan.errors import UsageError
from sensiscan.passwords import get_passwords, use_password_file
from sensiscan.reasons import ReasonCode
from tests.evidence.builders import (
    MEMBER_FILES,
    list_all_members,
    open_listed_member,
    pack_files,
    read_container,
    write_file,
)
from tests.support.scanning import ScanHarness, make_clip

PASSWORD = " correct #horse "
COMMANDS = [
    ("a.zip", ["zip", "-r", "-P", PASSWORD]),
    ("a.zip", ["zip", "-r", "-0", "-P", PASSWORD]),
    ("a.zip", ["7z", "a", f"-p{PASSWORD}", "-mem=ZipCrypto"]),
    ("a.zip", ["7z", "a", f"-p{PASSWORD}", "-mem=AES128", "-mm=Copy"]),
    ("a.zip", ["7z", "a", f"-p{PASSWORD}", "-mem=AES256"]),
    ("a.7z", ["7z", "a", f"-p{PASSWORD}", "-mx=1"]),
    ("a.7z", ["7z", "a", f"-p{PASSWORD}", "-mx=0"]),
    ("a.7z", ["7z", "a", f"-p{PASSWORD}", "-mx=1", "-mhe=on"]),
]


def write_passwords(directory, *passwords):
    return write_file(directory, "passwords.txt", "\r\n".join(passwords).encode("utf-16"))


@pytest.mark.parametrize(("name", "command"), COMMANDS, ids=lambda value: "".join(value))
def test_only_the_right_password_opens_an_archive(tmp_path, name, command):
    pack_files(tmp_path, *command, path := tmp_path / name, ".")
    assert "--password-file" in read_container(path)[1][""].message
    with use_password_file(write_passwords(tmp_path, "wrong")):
        assert read_container(path)[1][""].codes == (ReasonCode.ENCRYPTED,)
    os.utime(path, (0, 0))  # This process must not reuse the archive that it has open.
    with use_password_file(write_passwords(tmp_path, "wrong", "", PASSWORD)):
        assert read_container(path) == (MEMBER_FILES, {})
        member = next(member for member in list_all_members(path) if member.path == "a.bin")
        stream = open_listed_member(path, member)
        for offset in (500_001, 7, 70_000):
            stream.seek(offset)
            assert stream.read(99) == MEMBER_FILES["a.bin"][offset : offset + 99]


def test_wrong_password_that_passes_the_check_byte_is_rejected(tmp_path):
    files = {"a.txt": b"text" * 99}
    pack_files(
        tmp_path, "zip", "-0", "-P", PASSWORD, path := tmp_path / "a.zip", *files, files=files
    )

    def passes_check_byte(password):
        try:
            return archive.open("a.txt", pwd=password.encode())
        except RuntimeError:
            return False

    with zipfile.ZipFile(path) as archive:
        wrong_password = next(filter(passes_check_byte, map(str, range(100_000))))
    with use_password_file(write_passwords(tmp_path, wrong_password, PASSWORD)):
        assert read_container(path) == (files, {})


def test_members_may_have_different_passwords(tmp_path):
    for name, password in zip(MEMBER_FILES, ["one", "two", "thréé"], strict=True):
        pack_files(tmp_path, "zip", "-P", password, tmp_path / "a.zip", name)
    with use_password_file(write_passwords(tmp_path, "thréé", "two", "one")):
        assert read_container(tmp_path / "a.zip") == (MEMBER_FILES, {})


def test_altered_aes_member_fails_its_checksum(tmp_path):
    path = tmp_path / "a.zip"
    pack_files(tmp_path, "7z", "a", f"-p{PASSWORD}", "-mem=AES256", "-mm=Copy", path, "a.bin")
    data = bytearray(path.read_bytes())
    data[5000] ^= 1
    path.write_bytes(data)
    with use_password_file(write_passwords(tmp_path, PASSWORD)):
        assert read_container(path)[1]["a.bin"].codes == (ReasonCode.CHECKSUM_MISMATCH,)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"\n\n", "is empty"),
        (b"a\0b", "NUL bytes"),
        (b"\n".join(b"%d" % number for number in range(1001)), "the limit is 1,000"),
        (None, "cannot be read"),
    ],
    ids=["empty", "binary", "long", "missing"],
)
def test_invalid_password_file_is_refused(tmp_path, content, expected_message):
    path = tmp_path / "missing" if content is None else write_file(tmp_path, "file", content)
    with pytest.raises(UsageError, match=expected_message):
        sensiscan.verify(tmp_path / "case.db", password_file=path)
    assert get_passwords() == ()


def test_passwords_are_not_sent_to_a_cluster_without_tls(tmp_path):
    harness = ScanHarness(tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sensiscan.scan.run._create_pool", lambda _: pytest.fail("it connected"))
        with pytest.raises(UsageError, match="tls://"):
            harness.scan(
                cluster="tcp://head.invalid:8786",
                allow_unencrypted_cluster=True,
                password_file=tmp_path / "unread",
            )


def test_later_scan_with_passwords_opens_what_was_encrypted_and_stores_none(tmp_path):
    harness, clip = ScanHarness(tmp_path), make_clip(moving=True)
    for name, command in (COMMANDS[0], COMMANDS[-1]):
        pack_files(tmp_path, *command, harness.drive / name, ".", files={"v.mp4": clip})
    assert {file.status for file in harness.scan().values()} == {"unreadable"}
    options = {"password_file": write_passwords(tmp_path, PASSWORD), "limits": sensiscan.Limits(1)}
    files = harness.scan(real_workers=True, log_file=tmp_path / "log", **options)
    assert {path: file.status for path, file in files.items()} == {
        **dict.fromkeys(["a.zip", "a.7z"], "not_video"),
        **dict.fromkeys(["a.zip/v.mp4", "a.7z/v.mp4"], "complete"),
    }
    assert sensiscan.verify(harness.case, **options).ok
    assert sensiscan.export(harness.case, tmp_path / "copies", "copies", **options).complete
    differences = sensiscan.verify(harness.case, limits=sensiscan.Limits(1)).differences
    assert all("--password-file" in difference.what for difference in differences)
    assert len(differences) == 2
    for path in (harness.case, tmp_path / "log"):
        assert PASSWORD.strip().encode() not in path.read_bytes()
