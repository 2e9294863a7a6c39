"""Reads partition tables with The Sleuth Kit."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pytsk3

from sensiscan.evidence.container_types import (
    TRUNCATED_REASON,
    ContainerEntry,
    ContainerError,
    ContainerInput,
    RemainderOrigin,
    describe_corruption,
)
from sensiscan.evidence.containers.error_relay import ErrorRelay
from sensiscan.evidence.containers.remainders import build_remainder_entry, find_gaps
from sensiscan.evidence.containers.sources import SourceSlice
from sensiscan.evidence.file_metadata import FileMetadata
from sensiscan.evidence.registry import FORMAT_MATCHER
from sensiscan.formats.container_signatures import (
    CONTAINER_HEADER_BYTES,
    SECTOR_BYTES,
    RandomAccessSource,
)

# An MBR does not record its sector size. These are tried if `SECTOR_BYTES` misses a volume.
_LARGE_SECTOR_SIZES = (4096, 2048, 1024)
# Detection fails on a disk that has two tables, as hybrid disks do.
_TABLE_TYPES = (pytsk3.TSK_VS_TYPE_DETECT, pytsk3.TSK_VS_TYPE_GPT, pytsk3.TSK_VS_TYPE_DOS)
_INVALID_TABLE_REASON = describe_corruption(
    "a disk image whose partition table is empty or corrupt"
)


class TskImage(pytsk3.Img_Info):  # type: ignore[misc]
    """Presents a source to The Sleuth Kit."""

    def __init__(
        self, source: RandomAccessSource, relay: ErrorRelay, sector_bytes: int = SECTOR_BYTES
    ) -> None:
        self._source = SourceSlice(source, 0, source.size)
        self._relay = relay
        super().__init__(url="", type=pytsk3.TSK_IMG_TYPE_EXTERNAL, sector_size=sector_bytes)

    def get_size(self) -> int:
        return self._source.size

    def read(self, offset: int, size: int) -> bytes:
        return self._relay.read_source(self._source, offset, size)


class _ZeroPaddedSource:
    """Pads a disk with zeros, since The Sleuth Kit rejects the table of a truncated image.

    It also looks for a backup table at the end.
    """

    size = 1 << 50

    def __init__(self, source: RandomAccessSource) -> None:
        self._source = source

    def read_at(self, offset: int, length: int) -> bytes:
        return self._source.read_at(offset, length).ljust(length, b"\0")


class Partition(NamedTuple):
    start: int
    end: int
    number: int

    def build_entry(self) -> ContainerEntry:
        size, metadata = (
            self.end - self.start,
            FileMetadata(first_sector=self.start // SECTOR_BYTES),
        )
        key, name = f"{self.start}:{size}:{self.number}", f"partition {self.number}"
        return ContainerEntry(key, name, size, is_volume=True, metadata=metadata)


class _PartitionSource(SourceSlice):
    def __init__(self, disk: RandomAccessSource, start: int, size: int) -> None:
        super().__init__(disk, start, size)
        self.disk_offset = get_disk_offset(disk) + start


class PartitionedDisk:
    def __init__(self, file: ContainerInput) -> None:
        self._source = file.source

    def list_entries(self) -> Iterator[ContainerEntry]:
        relay = ErrorRelay()
        # A partition at offset 0 is the disk itself, which would be listed without end.
        partitions = [p for p in read_partitions(self._source, relay) if p.start]
        yield from (partition.build_entry() for partition in partitions)
        gaps = find_gaps(((start, end) for start, end, _ in partitions), self._source.size)
        yield build_remainder_entry(RemainderOrigin.UNPARTITIONED, gaps)
        if relay.first_error:
            raise relay.first_error
        if not partitions:
            raise ContainerError(_INVALID_TABLE_REASON)
        if max(partition.end for partition in partitions) > self._source.size:
            raise ContainerError(TRUNCATED_REASON)

    def open(self, key: str) -> RandomAccessSource:
        start, size, _ = map(int, key.split(":"))
        return _PartitionSource(self._source, start, size)


def get_disk_offset(volume: RandomAccessSource) -> int:
    """Return where `volume` starts on its disk; 0 unless it is a partition."""
    return volume.disk_offset if isinstance(volume, _PartitionSource) else 0


def has_known_format(disk: RandomAccessSource, start: int) -> bool:
    """Return whether the header at `start` is that of a file system or another container."""
    try:
        return FORMAT_MATCHER.matches_header(disk.read_at(start, CONTAINER_HEADER_BYTES))
    except ContainerError:
        return False


def read_partitions(disk: RandomAccessSource, relay: ErrorRelay | None = None) -> list[Partition]:
    """Read the table with the sector size at which most partitions have a known format."""

    def count_known(partitions: list[Partition]) -> int:
        return sum(has_known_format(disk, p.start) for p in partitions if p.start)

    candidates = [_read_table(disk, relay or ErrorRelay(), SECTOR_BYTES)]
    if count_known(candidates[0]) < len(candidates[0]):
        for sector_bytes in _LARGE_SECTOR_SIZES:
            with suppress(ContainerError):
                candidates.append(_read_table(disk, ErrorRelay(), sector_bytes))
    return max(candidates, key=count_known)


def _read_table(disk: RandomAccessSource, relay: ErrorRelay, sector_bytes: int) -> list[Partition]:
    image = TskImage(_ZeroPaddedSource(disk), relay, sector_bytes)
    for table_type in _TABLE_TYPES:
        with suppress(ContainerError), relay.translate_errors(_INVALID_TABLE_REASON):
            table = pytsk3.Volume_Info(image, table_type)
            block_bytes = table.info.block_size
            regions = (r for r in table if int(r.flags) & pytsk3.TSK_VS_PART_FLAG_ALLOC)
            return [
                Partition(r.start * block_bytes, (r.start + r.len) * block_bytes, number)
                for number, r in enumerate(regions, 1)
            ]
    raise relay.first_error or ContainerError(_INVALID_TABLE_REASON)
