"""Reads the linear logical volumes of an LVM2 physical volume.

libvslvm locates and validates the metadata. The segments are mapped here, since libvslvm 20260901
fails on a logical volume that has several, and does not expose their offsets.
"""

import re
from collections.abc import Iterator

import pyvslvm

from sensiscan.evidence.container_types import (
    ByteRange,
    ContainerEntry,
    ContainerError,
    ContainerInput,
    ContainerProblem,
    RemainderOrigin,
    decode_name,
)
from sensiscan.evidence.containers.remainders import build_remainder_entry, find_gaps
from sensiscan.evidence.containers.sources import ExtentSource
from sensiscan.evidence.disk_images.libyal import LibyalSession
from sensiscan.formats.container_signatures import (
    CONTAINER_HEADER_BYTES,
    SECTOR_BYTES,
    RandomAccessSource,
)
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status

_LABEL = re.compile(rb"LVM2 001(.{32})", re.DOTALL)
_EXTENT_SIZE = re.compile(rb"extent_size = (\d{1,18})")
_VOLUME_START = re.compile(rb'^[ \t]*(\S+) \{\s*id = "([^"]*)"', re.MULTILINE)
_DATA_START = re.compile(rb"pe_start = (\d{1,18})")
_SEGMENT = re.compile(rb"segment\d+ \{([^{}]*)\}")
_LINEAR_SEGMENT = re.compile(
    rb'extent_count = (\d{1,18}).*?stripes = \[\s*"([^"]*)", (\d{1,18})\s*\]', re.DOTALL
)
_UNSUPPORTED_PROBLEM = ContainerProblem(
    Status.UNREADABLE,
    ReasonCode.UNSUPPORTED_CONTAINER.describe(
        "a logical volume that is thin, striped, mirrored, a snapshot or on other physical volumes,"
        " which sensiscan cannot open: activate it read-only and scan its device"
    ),
)


class _MetadataRecorder:
    """Keeps the current metadata text as libvslvm reads it."""

    def __init__(self, source: RandomAccessSource) -> None:
        self._source, self.size = source, source.size
        self.text = b""

    def read_at(self, offset: int, length: int) -> bytes:
        data = self._source.read_at(offset, length)
        if not self.text and b"physical_volumes {" in data:
            self.text = data
        return data


class PhysicalVolume:
    def __init__(self, volume: ContainerInput) -> None:
        self._source = volume.source
        session, recorder = (
            LibyalSession("an LVM volume", volume.monitor),
            _MetadataRecorder(volume.source),
        )
        session.open_handle(pyvslvm.handle(), recorder)
        physical_text, _, self._logical_text = recorder.text.partition(b"logical_volumes {")
        label = _LABEL.search(volume.source.read_at(0, CONTAINER_HEADER_BYTES))
        extent_size = _EXTENT_SIZE.search(physical_text)
        for name, identifier, text in _split_volumes(physical_text):
            data_start = _DATA_START.search(text)
            if label and extent_size and data_start and identifier.replace(b"-", b"") == label[1]:
                self._name, self._data_offset = name, int(data_start[1]) * SECTOR_BYTES
                self._extent_bytes = int(extent_size[1]) * SECTOR_BYTES
                return
        raise ContainerError(session.open_reason)

    def list_entries(self) -> Iterator[ContainerEntry]:
        consumed = [(0, self._data_offset)]
        for index, (name, _, text) in enumerate(_split_volumes(self._logical_text)):
            extents = self._map_segments(text)
            consumed += extents
            yield ContainerEntry(
                str(index),
                f"logical volume {decode_name(name)}",
                sum(end - start for start, end in extents),
                problem=None if extents else _UNSUPPORTED_PROBLEM,
                is_volume=True,
            )
        gaps = find_gaps(consumed, self._source.size)
        yield build_remainder_entry(RemainderOrigin.UNPARTITIONED, gaps)

    def open(self, key: str) -> RandomAccessSource:
        *_, text = _split_volumes(self._logical_text)[int(key)]
        return ExtentSource(self._source, self._map_segments(text))

    def _map_segments(self, text: bytes) -> list[ByteRange]:
        """Return no range unless every segment is linear and on this physical volume."""
        extents = []
        for segment_text in _SEGMENT.findall(text):
            segment = _LINEAR_SEGMENT.search(segment_text)
            if not segment or segment[2] != self._name:
                return []
            start = self._data_offset + int(segment[3]) * self._extent_bytes
            extents.append((start, start + int(segment[1]) * self._extent_bytes))
        return extents


def _split_volumes(text: bytes) -> list[tuple[bytes, bytes, bytes]]:
    """Return the name, identifier and text of each section that has an identifier."""
    fields = _VOLUME_START.split(text)
    return list(zip(fields[1::3], fields[2::3], fields[3::3], strict=True))
