"""Converts The Sleuth Kit's attributes, which map a file's content to blocks."""

from typing import Any, NamedTuple

import pytsk3

from sensiscan.evidence.container_types import ByteRange, decode_name
from sensiscan.evidence.filesystems.extents import Extent

_MAX_BLOCK_NUMBER = 2**63 - 1
# Almost every file has less slack, and an extent for each would outnumber those of the free space.
_MIN_SLACK_BYTES = 1 << 15


class FileAttribute(NamedTuple):
    """An attribute, in The Sleuth Kit's model. An NTFS file can have several data attributes."""

    type: int
    id: int
    name: str
    size: int
    is_encrypted: bool
    has_unmapped_runs: bool
    extents: list[Extent] | None
    """None if the data is resident, that is, stored in the file's metadata record."""
    slack: list[ByteRange]
    """Allocated to it beyond its size, in bytes of the volume."""


def parse_attribute(attribute: Any, block_bytes: int) -> FileAttribute:
    info = attribute.info
    attribute_type, flags, size = int(info.type), int(info.flags), max(0, info.size)
    extents, has_unmapped_runs, slack = None, False, []
    if flags & pytsk3.TSK_FS_ATTR_NONRES:
        extents = []
        for run in attribute:
            start, end, run_flags = run.addr, run.addr + run.len, int(run.flags)
            has_unmapped_runs |= bool(run_flags & pytsk3.TSK_FS_ATTR_RUN_FLAG_FILLER)
            if not run_flags and start < end <= _MAX_BLOCK_NUMBER:
                extents.append((start, end))
                excess_bytes = (run.offset + run.len) * block_bytes - size
                if excess_bytes >= _MIN_SLACK_BYTES:
                    slack_start = max(start * block_bytes, end * block_bytes - excess_bytes)
                    slack.append((slack_start, end * block_bytes))
    is_ntfs_data = attribute_type == pytsk3.TSK_FS_ATTR_TYPE_NTFS_DATA
    name = decode_name(info.name or b"") if is_ntfs_data else ""
    is_encrypted = bool(flags & pytsk3.TSK_FS_ATTR_ENC)
    return FileAttribute(
        attribute_type, info.id, name, size, is_encrypted, has_unmapped_runs, extents, slack
    )
