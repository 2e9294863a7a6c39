"""Reads an ISO 9660 image: every session, and the partitions that share the disk with it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from sensiscan.evidence.container_types import (
    LINK_PROBLEM,
    TRUNCATED_REASON,
    ByteRange,
    Container,
    ContainerEntry,
    ContainerError,
    ContainerInput,
    ContainerProblem,
    RemainderOrigin,
)
from sensiscan.evidence.containers.remainders import build_remainder_entry, find_gaps
from sensiscan.evidence.containers.sources import ConcatenatedSource, SourceSlice
from sensiscan.evidence.disk_images.partitions import (
    Partition,
    PartitionedDisk,
    get_disk_offset,
    has_known_format,
    read_partitions,
)
from sensiscan.evidence.file_metadata import FileMetadata
from sensiscan.evidence.filesystems.iso9660 import (
    BLOCK_BYTES,
    PRIMARY_DESCRIPTOR_MAGIC,
    SYSTEM_AREA_BYTES,
    IsoFile,
    IsoSession,
)
from sensiscan.evidence.filesystems.sleuthkit import FileSystem
from sensiscan.formats.container_signatures import (
    SECTOR_BYTES,
    RandomAccessSource,
    has_udf_descriptor,
)
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status

_FILE_KEY_PREFIX, _PARTITION_KEY_PREFIX = "f", "p"
_SEARCH_BYTES = 1 << 20
_MAX_SESSION_COUNT = 1000
_OVERWRITTEN_REASON = ReasonCode.DELETED_OVERWRITTEN.describe(
    "a partition now occupies some or all of its blocks; only the bytes before them were read"
)
_ABSENT_PROBLEM = ContainerProblem(
    Status.UNREADABLE,
    ReasonCode.SEGMENT_MISSING.describe("its data is in a session that the image does not contain"),
)
_ZISOFS_PROBLEM = ContainerProblem(
    Status.UNREADABLE,
    ReasonCode.UNSUPPORTED_CONTAINER.describe(
        "compressed with zisofs, which sensiscan cannot open: mount the disc"
    ),
)
_UDF_REASON = ReasonCode.UNEXAMINED_DATA.describe(
    "only the disc's ISO 9660 file system was listed; UDF may contain more files"
)


class OpticalDisc:
    def __init__(self, file: ContainerInput) -> None:
        self._file, self._source = file, file.source

    def list_entries(self) -> Iterator[ContainerEntry]:
        return _DiscLister(self._source).list_entries()

    def open(self, key: str) -> RandomAccessSource:
        if key.startswith(_PARTITION_KEY_PREFIX):
            return PartitionedDisk(self._file).open(key.removeprefix(_PARTITION_KEY_PREFIX))
        if not key.startswith(_FILE_KEY_PREFIX):
            return self._format_1_file_system.open(key)
        bounds = list(map(int, key.split(":")[1:]))
        extents = zip(bounds[::2], bounds[1::2], strict=True)
        return ConcatenatedSource([SourceSlice(self._source, a, b - a) for a, b in extents])

    @cached_property
    def _format_1_file_system(self) -> Container:
        """Cases of format 1 address the files of a disc by The Sleuth Kit's inode numbers."""
        return FileSystem(self._file)


class _DiscLister:
    def __init__(self, source: RandomAccessSource) -> None:
        self._source = source
        self._consumed: list[ByteRange] = []
        self._listed_identities: set[tuple[ByteRange, ...] | str] = set()
        self._volumes: list[Partition] = []
        """The partitions that have a format of their own, and so overwrote the disc's files."""
        self._file_count = 0
        self._error: ContainerError | None = None

    def list_entries(self) -> Iterator[ContainerEntry]:
        source, partitions, volume_bytes = self._source, [], 0
        with suppress(ContainerError):  # Most discs have no partition table.
            partitions = [p for p in read_partitions(source) if p.start]
        try:
            first_session = IsoSession(source, 0)
            volume_bytes = first_session.volume_bytes + first_session.shift
            # A bootable disc's table also maps the disc itself, and its boot image file.
            file_starts = _list_file_starts(source) if partitions else set()
            partitions = [p for p in partitions if p.start not in file_starts]
            self._volumes = [p for p in partitions if has_known_format(source, p.start)]
            yield from self._list_session(first_session)
        except ContainerError as error:
            self._error = error
        for partition in partitions:
            is_beside = partition.start > SYSTEM_AREA_BYTES and partition.end > volume_bytes
            if is_beside or partition in self._volumes:
                entry = partition.build_entry()
                self._consumed.append((partition.start, partition.end))
                yield entry._replace(key=_PARTITION_KEY_PREFIX + entry.key)
        try:
            for session in self._find_later_sessions():
                yield from self._list_session(session)
        except ContainerError as error:
            self._error = error.add_context("sessions may be missing from the listing")
        yield build_remainder_entry(
            RemainderOrigin.FREE_SPACE, find_gaps(self._consumed, source.size)
        )
        if any(end > source.size for _, end in self._consumed):
            raise ContainerError(TRUNCATED_REASON)
        if self._error:
            raise self._error
        if has_udf_descriptor(source):
            raise ContainerError(_UDF_REASON)

    def _find_later_sessions(self) -> Iterator[IsoSession]:
        """An image has no table of contents, so search the blocks that nothing has consumed."""
        position = SYSTEM_AREA_BYTES + BLOCK_BYTES
        for _ in range(_MAX_SESSION_COUNT):
            if (offset := self._find_descriptor(position)) is None:
                return
            position = offset + BLOCK_BYTES
            yield IsoSession(self._source, offset - SYSTEM_AREA_BYTES)
        message = f"it has more than {_MAX_SESSION_COUNT} sessions"
        raise ContainerError(ReasonCode.LIMIT_EXCEEDED.describe(message))

    def _find_descriptor(self, position: int) -> int | None:
        for start, end in find_gaps([(0, position), *self._consumed], self._source.size):
            for offset in range(start + -start % BLOCK_BYTES, end, _SEARCH_BYTES):
                data = self._source.read_at(offset, min(_SEARCH_BYTES, end - offset))
                for index in range(0, len(data), BLOCK_BYTES):
                    if data.startswith(PRIMARY_DESCRIPTOR_MAGIC, index):
                        return offset + index
        return None

    def _list_session(self, session: IsoSession) -> Iterator[ContainerEntry]:
        """Yield the files that no earlier session or tree has listed."""
        prefix = f"session at block {session.start // BLOCK_BYTES}/" if session.start else ""
        for tree_index, files in enumerate(session.walk_trees()):
            identities: set[tuple[ByteRange, ...] | str] = set()
            for file in files:
                extents = tuple((a + session.shift, b + session.shift) for a, b in file.extents)
                is_imported = bool(session.shift and extents and extents[0][0] < session.start)
                identity = (file.extents if is_imported else extents) or file.path
                if identity in self._listed_identities or (tree_index and not extents):
                    continue
                identities.add(identity)
                if session.shift < 0 and extents:
                    identities.add(file.extents)  # As a later session refers to it.
                entry = self._build_entry(file, () if is_imported else extents, prefix)
                yield entry._replace(problem=_ABSENT_PROBLEM) if is_imported else entry
            self._listed_identities |= identities
        self._consumed += session.metadata_extents
        self._error = self._error or session.error

    def _build_entry(
        self, file: IsoFile, extents: tuple[ByteRange, ...], prefix: str
    ) -> ContainerEntry:
        intact_extents, caveat = [], None
        for start, end in extents:
            overlaps = [
                max(p.start, start) for p in self._volumes if p.start < end and start < p.end
            ]
            intact_extents.append((start, min(overlaps, default=end)))
            if overlaps:
                caveat = _OVERWRITTEN_REASON
                break
        self._consumed += intact_extents
        self._file_count += 1
        bounds = "".join(f":{start}:{end}" for start, end in intact_extents)
        problem = LINK_PROBLEM if file.is_link else _ZISOFS_PROBLEM if file.is_compressed else None
        return ContainerEntry(
            f"{_FILE_KEY_PREFIX}{self._file_count}{bounds}",
            prefix + file.path,
            sum(end - start for start, end in intact_extents),
            file.mtime,
            problem=problem,
            caveat=caveat,
            metadata=FileMetadata(
                first_sector=self._get_sector(extents[0][0]) if extents else None
            ),
        )

    def _get_sector(self, offset: int) -> int:
        return (get_disk_offset(self._source) + offset) // SECTOR_BYTES


def _list_file_starts(source: RandomAccessSource) -> set[int]:
    trees = IsoSession(source, 0).walk_trees()
    return {start for files in trees for file in files for start, _ in file.extents}
