"""Joins the `$R` files of a Windows Recycle Bin to the `$I` files that record their origin."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from sensiscan.evidence.container_types import Container, ContainerEntry, ContainerError
from sensiscan.evidence.file_metadata import FileMetadata, parse_filetime

MAX_INDEX_BYTES = 1 << 17
# A recycled directory is renamed too, but its files are not.
_RECYCLED_PATH = re.compile(r"((?:.*/)?\$)([IR])([0-9A-Z]{6}(?:\.[^/]*)?)(/.*)?", re.DOTALL)
_INDEX_HEADER = struct.Struct("<Q8xQ")  # version, deletion time
_PATH_OFFSET_BY_VERSION = {1: 24, 2: 28}


class _IndexRecord(NamedTuple):
    original_path: str
    deletion_time: float | None


def derive_index_path(path: str) -> str | None:
    """Return the path of the `$I` file for a `$R` file, or for a file in a `$R` directory."""
    match = _RECYCLED_PATH.fullmatch(path) if "$R" in path else None
    return f"{match[1]}I{match[3]}" if match and match[2] == "R" else None


def add_recycling(metadata: FileMetadata, path: str, index_data: bytes) -> FileMetadata:
    """`index_data` is the content of `derive_index_path(path)`. It is ignored if invalid."""
    record, match = _parse_index(index_data), _RECYCLED_PATH.fullmatch(path)
    if not record or not match:
        return metadata
    original_path = record.original_path + (match[4] or "").replace("/", "\\")
    return metadata._replace(original_path=original_path, recycled=record.deletion_time)


def list_with_recycling(container: Container) -> Iterator[ContainerEntry]:
    """List `container`, deferring its `$R` files until every `$I` file has been read."""
    indexes: dict[tuple[str, bool], bytes] = {}
    deferred, error = [], None
    try:
        for entry in container.list_entries():
            if "$" in entry.name and (match := _RECYCLED_PATH.fullmatch(entry.name)):
                if match[2] == "R":
                    deferred.append(entry)
                    continue
                if not entry.problem and not entry.caveat and entry.size <= MAX_INDEX_BYTES:
                    with suppress(ContainerError):
                        data = container.open(entry.key).read_at(0, entry.size)
                        if _parse_index(data):
                            indexes[entry.name, entry.is_deleted] = data
            yield entry
    except ContainerError as listing_error:
        error = listing_error
    for entry in deferred:
        name = derive_index_path(entry.name) or ""
        data = indexes.get((name, entry.is_deleted), indexes.get((name, not entry.is_deleted), b""))
        yield entry._replace(metadata=add_recycling(entry.metadata, entry.name, data))
    if error:
        raise error


def _parse_index(data: bytes) -> _IndexRecord | None:
    if len(data) < _INDEX_HEADER.size:
        return None
    version, ticks = _INDEX_HEADER.unpack_from(data)
    if version not in _PATH_OFFSET_BY_VERSION:
        return None
    path = (
        data[_PATH_OFFSET_BY_VERSION[version] :].decode("utf-16-le", "replace").partition("\0")[0]
    )
    return _IndexRecord(path, parse_filetime(ticks)) if path else None
