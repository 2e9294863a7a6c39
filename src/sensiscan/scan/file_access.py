"""Opens evidence in a worker, and checks that it has not changed since its discovery."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from sensiscan.evidence.containers.streams import FileObjectSource
from sensiscan.evidence.failures import FileChangedError
from sensiscan.evidence.locator import Locator, open_locator
from sensiscan.evidence.walk import compute_stat_signature
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.workers.heartbeat import send_heartbeat

MAX_IN_MEMORY_BYTES = 32 << 20
"""A file up to this size is read in one call, and decoded or searched in memory."""


def buffer_if_small(stream: BinaryIO) -> BinaryIO:
    """Return a small file in memory, unless its container holds fewer bytes than it claims."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    if size <= MAX_IN_MEMORY_BYTES and len(content := stream.read(size)) == size:
        return io.BytesIO(content)
    return stream


def open_as_source(stream: BinaryIO) -> RandomAccessSource:
    return FileObjectSource(stream, stream.seek(0, io.SEEK_END))


@contextmanager
def open_unchanged(locator: Locator, stat_signature: str | None) -> Iterator[BinaryIO]:
    with open_locator(locator, send_heartbeat) as stream:
        yield stream
    require_unchanged(locator.host, stat_signature)


def require_unchanged(host: str, stat_signature: str | None) -> None:
    """Raise if the file changed since its discovery: hashes and scores must be of one content."""
    if stat_signature not in (None, compute_stat_signature(host)):
        raise FileChangedError("it changed during the scan")
