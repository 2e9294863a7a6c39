"""Detects whether a file is a container, a segment of one, or possibly an unrecognised one."""

import os
import re
import zlib
from collections.abc import Iterator

from sensiscan.evidence import registry
from sensiscan.evidence.container_types import ContainerInput, ReadMonitor, SiblingResolver
from sensiscan.evidence.containers import volumes
from sensiscan.evidence.containers.disk_references import derive_descriptor_name, list_extent_names
from sensiscan.evidence.containers.segments import (
    list_first_suffixes,
    open_later_ewf_segments,
    open_later_raw_segments,
)
from sensiscan.evidence.containers.sources import HostFileSet
from sensiscan.formats.container_signatures import (
    CONTAINER_HEADER_BYTES,
    SECTOR_BYTES,
    RandomAccessSource,
)
from sensiscan.reasons import Reason, ReasonCode

_CONTAINER_SUFFIX = re.compile(
    r"\.(?:dd|img|raw|iso|dmg|e01|ex01|l01|ad1|aff4?|vhdx?|vmdk|vdi|qcow2?|hc|tc"
    r"|zip|zipx|z\d\d|ufdr|tar|tgz|gz|bz2|xz|zst|7z|rar|r\d\d)$",
    re.IGNORECASE,
)
_SEGMENT_SUFFIX = re.compile(r"\.\d{3}$")
_LIBRARY_VERSION_SUFFIX = re.compile(r"\.(?:so|\d\d?)\.[1-9]\d\d$")  # libx.so.164, libx.so.8.44.100
_MIN_SUSPECT_BYTES = 1 << 18
_ENTROPY_PREFIX_BYTES, _MIN_DISTINCT_PREFIX_VALUES = 64, 49


def detect_format(candidate: ContainerInput, header: bytes = b"") -> registry.DetectedFormat | None:
    """Match `candidate` against the registry, recognising the first segment of a split file."""
    if isinstance(candidate.source, volumes.VolumeSet):
        return registry.ZIP_FORMAT if candidate.source.is_zip else registry.RAR_FORMAT
    if volumes.may_have_volumes(candidate) and any(
        volumes.list_other_volumes(candidate.name, candidate.open_sibling)
    ):
        return registry.VOLUMES_FORMAT
    header = header or candidate.source.read_at(0, CONTAINER_HEADER_BYTES)
    match_format = registry.FORMAT_MATCHER.match
    detected = match_format(header, candidate.name, candidate.source)
    if detected and detected is not registry.EWF_FORMAT:
        for name, second in open_later_raw_segments(candidate):
            # Numbered files that each start with the same signature are separate containers.
            if match_format(second.read_at(0, CONTAINER_HEADER_BYTES), name, second) is detected:
                break
            return registry.SPLIT_FORMAT
    return detected


def is_container(header: bytes, path: str) -> bool:
    """Return whether a host file is a container, given its first `CONTAINER_HEADER_BYTES`."""
    if any(volumes.list_other_volumes(path, _open_host_sibling)):
        return True
    matcher = registry.FORMAT_MATCHER
    if not matcher.may_match(header, path):
        return False
    return matcher.match(header, path, HostFileSet().open_input(path).source) is not None


def find_first_segment(path: str) -> str | None:
    """Return the path of the first segment if the host file `path` is a later segment."""
    try:
        return resolve_first_segment(path, _open_host_sibling)
    except OSError:
        # It cannot be read through the first segment, so it is reported as a file of its own.
        return None


def find_later_segments(path: str) -> list[str]:
    """Return the host files that are read through `path`; none for an ordinary file."""
    try:
        return list(_resolve_later_segments(path, _open_host_sibling))
    except OSError:
        return []


def resolve_first_segment(name: str, open_sibling: SiblingResolver) -> str | None:
    for main_name in volumes.list_main_names(name):
        if name in volumes.list_other_volumes(main_name, open_sibling):
            return main_name
    if descriptor_name := derive_descriptor_name(name):
        is_listed = name in _resolve_later_segments(descriptor_name, open_sibling)
        return descriptor_name if is_listed else None
    stem, _, suffix = name.rpartition(".")
    for first_name in (f"{stem}.{first_suffix}" for first_suffix in list_first_suffixes(suffix)):
        if first_name != name and name in _resolve_later_segments(first_name, open_sibling):
            return first_name
    return None


def _resolve_later_segments(first_name: str, open_sibling: SiblingResolver) -> Iterator[str]:
    yield from volumes.list_other_volumes(first_name, open_sibling)
    suffix = first_name.rpartition(".")[2]
    may_be_first = suffix == "vmdk" or suffix in list_first_suffixes(suffix)
    if not may_be_first or (source := open_sibling(first_name)) is None:
        return
    first = ContainerInput(source, first_name, open_sibling, ReadMonitor())
    detected = detect_format(first)
    if detected is registry.EWF_FORMAT:
        yield from (name for name, _ in open_later_ewf_segments(first))
    elif detected is registry.VMDK_FORMAT:
        yield from list_extent_names(first)
    elif detected is registry.SPLIT_FORMAT:
        yield from (name for name, _ in open_later_raw_segments(first))


def _open_host_sibling(path: str) -> RandomAccessSource | None:
    # Called for every file with a two-letter suffix; the sibling almost never exists.
    return HostFileSet().open_sibling(path) if os.path.lexists(path) else None


def explain_suspected_container(header: bytes, name: str, size: int) -> Reason | None:
    """Return why a file that is neither video nor a known container may still contain video."""
    if size and (suffix := _CONTAINER_SUFFIX.search(name)):
        return ReasonCode.UNRECOGNISED_CONTAINER.describe(
            f"named {suffix[0]}, but its content is not recognised: corrupt, encrypted or other"
        )
    if size < _MIN_SUSPECT_BYTES:
        return None
    if _SEGMENT_SUFFIX.search(name) and not _LIBRARY_VERSION_SUFFIX.search(name):
        return ReasonCode.SEGMENT_MISSING.describe(
            "named like a segment of a split file, but an earlier segment is missing or unknown"
        )
    if name.lower().endswith((".gpg", ".pgp")):
        return registry.describe_encryption("OpenPGP, by its name")
    if size % SECTOR_BYTES == 0 and len(header) >= CONTAINER_HEADER_BYTES and _is_random(header):
        return ReasonCode.UNRECOGNISED_CONTAINER.describe(
            "whole sectors of high-entropy bytes: it may be an encrypted volume"
        )
    return None


def _is_random(header: bytes) -> bool:
    # Compressed formats have equally high entropy, except in their first bytes.
    has_random_prefix = len(set(header[:_ENTROPY_PREFIX_BYTES])) >= _MIN_DISTINCT_PREFIX_VALUES
    return has_random_prefix and len(zlib.compress(header, level=1)) > len(header)
