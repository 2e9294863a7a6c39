"""Counts the bytes that a scan reads from the evidence."""

import os
import subprocess
from array import array
from collections.abc import Iterator
from pathlib import Path


class ReadCounter:
    def __init__(self, temporary_directory: Path, evidence: Path) -> None:
        library = temporary_directory / "count_reads.so"
        source = Path(__file__).with_name("count_reads.c")
        if not library.exists():
            subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        self._file = temporary_directory / "bytes-read"
        inodes = sorted(path.stat().st_ino for path in list_files(evidence))
        self._file.write_bytes(array("Q", [0, evidence.stat().st_dev, len(inodes), *inodes]))
        self.prefix = "env", f"LD_PRELOAD={library}", f"COUNTER_FILE={self._file}"
        """The prefix for a command whose reads are to be counted."""

    @property
    def total_bytes(self) -> int:
        return array("Q", self._file.read_bytes())[0]


def list_files(directory: Path) -> Iterator[Path]:
    return (Path(parent, name) for parent, _, names in os.walk(directory) for name in sorted(names))


def warm_page_cache(root: Path) -> int:
    """Read a file or directory into the page cache, and return its size in bytes."""
    size = 0
    for path in list_files(root) if root.is_dir() else [root]:
        with path.open("rb", buffering=0) as file:
            while chunk := file.read(1 << 18):
                size += len(chunk)
    return size
