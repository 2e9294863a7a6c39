"""Reads the segments of a split file (.001, .002 or .aa, .ab) as one."""

from collections.abc import Iterator

from sensiscan.evidence.container_types import ContainerEntry, ContainerInput
from sensiscan.evidence.containers.segments import open_later_raw_segments
from sensiscan.evidence.containers.sources import ConcatenatedSource
from sensiscan.formats.container_signatures import RandomAccessSource


class SplitFile:
    def __init__(self, first: ContainerInput) -> None:
        later_sources = (source for _, source in open_later_raw_segments(first))
        self._content = ConcatenatedSource([first.source, *later_sources])

    def list_entries(self) -> Iterator[ContainerEntry]:
        yield ContainerEntry("", "", is_volume=True)

    def open(self, key: str) -> RandomAccessSource:
        return self._content
