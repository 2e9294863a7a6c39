"""Reads the volumes of an APFS container with libfsapfs."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import pyfsapfs

from sensiscan.evidence.container_types import ContainerEntry, ContainerError, ContainerInput
from sensiscan.evidence.disk_images.libyal import LibyalSession, LibyalSource
from sensiscan.evidence.filesystems.libyal_walker import LibyalWalker
from sensiscan.evidence.registry import describe_missing_password
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.passwords import get_passwords


class ApfsContainer:
    """Its volumes share one free space, so they are listed as directories."""

    def __init__(self, partition: ContainerInput) -> None:
        self._source = partition.source
        self._session = LibyalSession("an APFS container", partition.monitor)
        self._handle = self._session.open_handle(pyfsapfs.container(), partition.source)
        self._volumes: dict[int, Any] = {}

    def list_entries(self) -> Iterator[ContainerEntry]:
        session = self._session
        walker = LibyalWalker(session, self._source, attrgetter("identifier"))
        with session.relay.translate_errors(session.open_reason):
            volume_count, declared_bytes = self._handle.number_of_volumes, self._handle.size
        for index in range(volume_count):
            name = f"volume {index + 1}"
            try:
                volume = self._get_volume(index)
                with session.relay.translate_errors(session.open_reason):
                    if (root := volume.get_root_directory()) is None:
                        raise ContainerError(session.open_reason)
            except ContainerError as error:
                yield ContainerEntry(str(index), name, problem=error.problem, is_volume=True)
            else:
                open_inode = volume.get_file_entry_by_identifier
                yield from walker.list_tree(root, open_inode, f"{name}/", f"{index}:")
        yield from walker.finish_listing(declared_bytes)

    def open(self, key: str) -> RandomAccessSource:
        index, _, inode = map(int, key.split(":"))
        volume = self._get_volume(index)
        with self._session.relay.translate_errors(self._session.read_reason):
            if (file := volume.get_file_entry_by_identifier(inode)) is None:
                raise ContainerError(self._session.read_reason)
            return LibyalSource(self._session, file, file.size)

    def _get_volume(self, index: int) -> Any:
        if index not in self._volumes:
            self._volumes[index] = self._unlock_volume(index)
        return self._volumes[index]

    def _unlock_volume(self, index: int) -> Any:
        for password in (None, *filter(None, get_passwords())):
            self._session.monitor.heartbeat()
            with self._session.relay.translate_errors(self._session.open_reason):
                volume = self._handle.get_volume(index)
                if password:
                    volume.set_password(password)
                    volume.set_recovery_password(password)
                    volume.unlock()
                if not volume.is_locked():
                    return volume
        raise ContainerError(describe_missing_password("APFS"))
