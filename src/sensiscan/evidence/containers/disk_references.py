"""Resolves the files that a virtual disk names: its extents and its parent disk."""

import re
from collections.abc import Iterator

from sensiscan.evidence.container_types import ContainerError, ContainerInput, decode_name
from sensiscan.reasons import ReasonCode

VIRTUAL_DISK_SUFFIX = re.compile(r"vmdk|a?vhdx?|vud|qcow2?|img|raw", re.IGNORECASE)
_MAX_CHAIN_LENGTH = 64
_MAX_DESCRIPTOR_BYTES = 1 << 20
_EXTENT_FILE_NAME = re.compile(r"(.+)-(?:flat|delta|[sf]\d{3,})(\.vmdk)", re.DOTALL)
_EXTENT_LINE = re.compile(rb'^\s*R(?:W|DONLY) +\d+ +(?:VMFS|FLAT|SPARSE|VMFSSPARSE) +"(.+)"', re.M)
_PARENT_LINE = re.compile(rb'^\s*parentFileNameHint *= *"(.+)"', re.M)


def open_referenced_file(disk: ContainerInput, reference: str, role: str) -> ContainerInput:
    """Open the sibling of `disk` that has the file name of `reference`, never another path."""
    name = _build_sibling_name(disk.name, reference)
    if (source := disk.open_sibling(name)) is None:
        message = f"its {role} {reference} is missing: it must be in the same directory"
        raise ContainerError(ReasonCode.SEGMENT_MISSING.describe(message))
    return disk._replace(source=source, name=name)


def open_parent_disk(child: ContainerInput, reference: str, depth: int) -> ContainerInput:
    """`depth` counts the descendants of `child`."""
    if depth >= _MAX_CHAIN_LENGTH:
        message = f"its chain of parent disks is circular or longer than {_MAX_CHAIN_LENGTH}"
        raise ContainerError(ReasonCode.CORRUPT_CONTAINER.describe(message))
    return open_referenced_file(child, reference, "parent disk")


def derive_descriptor_name(extent_name: str) -> str | None:
    """Return the name of the VMDK descriptor that conventionally lists `extent_name`."""
    match = _EXTENT_FILE_NAME.fullmatch(extent_name)
    return match and match[1] + match[2]


def list_extent_names(descriptor: ContainerInput) -> Iterator[str]:
    """Yield the extents of a VMDK descriptor file; none if the disk lacks one, or its parent."""
    if descriptor.source.read_at(0, 1) == b"#":
        text = descriptor.source.read_at(0, _MAX_DESCRIPTOR_BYTES)
        references = _EXTENT_LINE.findall(text)
        names = [_build_sibling_name(descriptor.name, decode_name(r)) for r in references]
        parents = [
            _build_sibling_name(descriptor.name, decode_name(r)) for r in _PARENT_LINE.findall(text)
        ]
        if all(descriptor.open_sibling(name) is not None for name in names + parents):
            yield from (name for name in names if name != descriptor.name)


def _build_sibling_name(name: str, reference: str) -> str:
    directory, separator, _ = name.rpartition("/")
    return directory + separator + re.split(r"[/\\]", reference.replace("\0", ""))[-1]
