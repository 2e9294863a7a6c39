"""Reads QCOW disks with libqcow.

libqcow 20260703 misreads version 3: it takes the lowest offset bit of a compressed cluster for the
zero flag, and reads a zeroed cluster from the backing file. So it is shown a version 2 header with
no backing file, and is asked only for the clusters that the file stores.
"""

import io
import struct
from functools import lru_cache, partial

import pyqcow

from sensiscan.evidence.container_types import ContainerError, ContainerInput
from sensiscan.evidence.containers.disk_references import open_parent_disk
from sensiscan.evidence.containers.sources import ConcatenatedSource, SourceSlice, read_exactly
from sensiscan.evidence.containers.streams import FileObjectSource
from sensiscan.evidence.disk_images.block_maps import (
    QCOW_COMPRESSED_FLAG,
    QCOW_OFFSET_MASK,
    QCOW_ZERO_FLAG,
    list_qcow_ranges,
)
from sensiscan.evidence.disk_images.libyal import LibyalSession, LibyalSource, VirtualDisk
from sensiscan.evidence.registry import describe_encryption
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import ReasonCode

_MAGIC = b"QFI\xfb"
# Version, log2 of the cluster size, encryption method, level 1 table offset, snapshot count.
_HEADER = struct.Struct(">4xI12xI8xI4xQ12xI")
_VERSION_2_PREFIX = _MAGIC + struct.pack(">IQI", 2, 0, 0)  # No backing file name.
_TABLE_ENTRY = struct.Struct(">Q")
_MAX_CACHED_TABLES = 16


def open_qcow(file: ContainerInput) -> VirtualDisk:
    error = None
    version, *_, snapshot_count = _HEADER.unpack(read_exactly(file.source, 0, _HEADER.size))
    if version > 1 and snapshot_count:
        message = (
            f"only its current state was read, not its internal snapshots ({snapshot_count}):"
            " export each with qemu-img convert -l"
        )
        error = ContainerError(ReasonCode.UNEXAMINED_DATA.describe(message))
    disk = _open_chain(LibyalSession("a QCOW disk", file.monitor), file, 0)
    return VirtualDisk(disk, partial(list_qcow_ranges, file), error)


def _open_chain(session: LibyalSession, file: ContainerInput, depth: int) -> RandomAccessSource:
    source = file.source
    header = read_exactly(source, 0, _HEADER.size)
    version, cluster_shift, encryption, table_offset, _ = _HEADER.unpack(header)
    if version > 1 and encryption:
        raise ContainerError(describe_encryption("a QCOW disk"))
    handle = session.open_handle(pyqcow.file(), source)  # Rejects unsupported features.
    with session.relay.translate_errors(session.open_reason):
        size, backing_name = handle.get_media_size(), handle.get_backing_filename()
    if version == 1:
        return LibyalSource(session, handle, size)
    backing = None
    if backing_name:
        parent = open_parent_disk(file, backing_name, depth)
        is_qcow = parent.source.read_at(0, len(_MAGIC)) == _MAGIC
        backing = _open_chain(session, parent, depth + 1) if is_qcow else parent.source
    rest = SourceSlice(source, len(_VERSION_2_PREFIX), source.size - len(_VERSION_2_PREFIX))
    prefix = FileObjectSource(io.BytesIO(_VERSION_2_PREFIX), len(_VERSION_2_PREFIX))
    as_version_2 = ConcatenatedSource([prefix, rest])
    stored = LibyalSource(session, session.open_handle(pyqcow.file(), as_version_2), size)
    return _QcowDisk(file, stored, backing, 1 << cluster_shift, table_offset)


class _QcowDisk:
    """Takes each cluster from the file, from the backing file or from zeros."""

    def __init__(
        self,
        file: ContainerInput,
        stored: RandomAccessSource,
        backing: RandomAccessSource | None,
        cluster_bytes: int,
        level_1_offset: int,
    ) -> None:
        self._file, self._stored, self._backing = file, stored, backing
        self._cluster_bytes, self._level_1_offset = cluster_bytes, level_1_offset
        self._get_table = lru_cache(_MAX_CACHED_TABLES)(self._read_level_2_table)
        self.size = stored.size

    def read_at(self, offset: int, length: int) -> bytes:
        self._file.monitor.heartbeat()
        end, fragments = min(offset + length, self.size), []
        while offset < end:
            cluster, skipped_bytes = divmod(offset, self._cluster_bytes)
            length = min(self._cluster_bytes - skipped_bytes, end - offset)
            if (source := self._select_source(cluster)) is None:
                self._file.monitor.consume_budget(length)
            fragments.append(
                (source.read_at(offset, length) if source else b"").ljust(length, b"\0")
            )
            offset += length
        return b"".join(fragments)

    def _select_source(self, cluster: int) -> RandomAccessSource | None:
        table_index, position = divmod(cluster * _TABLE_ENTRY.size, self._cluster_bytes)
        (entry,) = _TABLE_ENTRY.unpack_from(self._get_table(table_index), position)
        if entry & QCOW_COMPRESSED_FLAG:
            return self._stored
        if entry & QCOW_ZERO_FLAG:
            return None
        return self._stored if entry & QCOW_OFFSET_MASK else self._backing

    def _read_level_2_table(self, index: int) -> bytes:
        source, entry_offset = self._file.source, self._level_1_offset + index * _TABLE_ENTRY.size
        (entry,) = _TABLE_ENTRY.unpack(read_exactly(source, entry_offset, _TABLE_ENTRY.size))
        if offset := entry & QCOW_OFFSET_MASK:
            return read_exactly(source, offset, self._cluster_bytes)
        return bytes(self._cluster_bytes)
