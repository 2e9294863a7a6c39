"""Builds small containers, and reads every member of one."""

import io
import os
import random
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from sensiscan.evidence import containers
from sensiscan.evidence.locator import Locator, open_locator

SAMPLES_DIRECTORY = Path("/usr/share/forensics-samples")
LIVE_VIDEO_PATH = "partition 1/movie1/VID_20191220_170832.mp4"


def generate_random_bytes(size, seed=0):
    return random.Random(seed).randbytes(size)


def build_zip(files, method=zipfile.ZIP_DEFLATED, streamed=False):
    class UnseekableStream(io.BytesIO):
        def seek(self, *_):
            raise OSError

    output = UnseekableStream() if streamed else io.BytesIO()
    with zipfile.ZipFile(output, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name, (2020, 1, 2, 3, 4, 6)), data, method)
    return output.getvalue()


def build_tar(files, tar_format=tarfile.PAX_FORMAT):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tar_format) as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


def write_file(directory, name, data):
    path = directory / name
    path.write_bytes(data)
    return path


def list_all_members(path):
    with path.open("rb") as file:
        assert containers.is_container(file.read(4096), str(path))
    members = containers.list_members(str(path), 4096, lambda: None)
    members = [member._replace(source=containers.EMPTY_SOURCE) for member in members]
    assert len({member.chain for member in members}) == len(members)
    return [member for member in members if not member.remainder]


def read_remainders(path):
    """Return the bytes of each remainder of the outermost container, by its name."""
    data = path.read_bytes()
    return {
        member.path: b"".join(data[start:end] for start, end in member.remainder.extents)
        for member in containers.list_members(str(path), 0, lambda: None)
        if member.remainder and len(member.chain) == 1
    }


def open_listed_member(path, member):
    return open_locator(Locator(str(path), member.chain))


def read_container(path):
    """Return the bytes and the `Reason` of each member, by path. The host file's path is ''."""
    files, reasons = {}, {}
    for member in list_all_members(path):
        reason = member.problem.reason if member.problem else member.caveat
        if not member.problem and not member.is_container:
            with open_listed_member(path, member) as stream:
                files[member.path] = stream.read()
                reason = reason or stream.damage
        if reason:
            reasons[member.path] = reason
    return files, reasons


def require_dependency(is_present, name):
    if not is_present and os.environ.get("CI"):
        pytest.fail(f"needs {name}")
    elif not is_present:
        pytest.skip(f"needs {name}")


def run_tool(*command, **options):
    program = shutil.which(command[0], path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    require_dependency(program, command[0])
    return subprocess.run(
        [program, *map(str, command[1:])], check=True, capture_output=True, **options
    )


def split_image(path, suffixes):
    data, size = path.read_bytes(), 15 << 20
    return {
        f"disk.{suffix}": data[index * size : (index + 1) * size]
        for index, suffix in enumerate(suffixes.split())
    }


class FatImage:
    """A FAT file system without a partition table."""

    def __init__(self, directory):
        self.directory, self.path = directory, directory / "fat.img"
        run_tool("mkfs.fat", "-C", self.path, 2048)
        run_tool("mmd", "-i", self.path, "::new")

    def add_file(self, name, data):
        run_tool("mcopy", "-i", self.path, write_file(self.directory, "file", data), f"::{name}")

    def delete_file(self, name):
        run_tool("mdel", "-i", self.path, f"::{name}")


MEMBER_FILES = {
    "a.bin": generate_random_bytes(150_000) + bytes(300_000) + generate_random_bytes(70_001, 1),
    "empty": b"",
    "sub/é.txt": b"some text " * 3001,
}


def pack_files(directory, *command, files=MEMBER_FILES, **options):
    """Run an archiver in a subdirectory of `directory` that holds `files`."""
    for name, data in files.items():
        (directory / "input" / name).parent.mkdir(parents=True, exist_ok=True)
        write_file(directory / "input", name, data)
    environment = {**os.environ, "LC_ALL": "C.UTF-8"}
    return run_tool(*command, cwd=directory / "input", env=environment, **options)
