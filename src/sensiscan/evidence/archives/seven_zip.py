"""Reads 7z archives through py7zr. Each solid block is unpacked once, into the encrypted spool."""

import struct
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from cachetools import LRUCache
from py7zr import PasswordRequired, SevenZipFile

from sensiscan.evidence.archives import members
from sensiscan.evidence.archives.chunk_decoder import spool_chunks
from sensiscan.evidence.archives.seven_zip_coders import (
    AES_METHOD,
    COPY_METHOD,
    DecryptedFolder,
    create_stages,
    decode_folder,
)
from sensiscan.evidence.container_types import (
    LINK_PROBLEM,
    TRUNCATED_REASON,
    ContainerEntry,
    ContainerError,
    ContainerInput,
    ContainerProblem,
    RemainderOrigin,
    describe_corruption,
)
from sensiscan.evidence.containers.remainders import build_remainder_entry, find_gaps
from sensiscan.evidence.containers.sources import EMPTY_SOURCE, SourceSlice, read_exactly
from sensiscan.evidence.containers.streams import SourceFile
from sensiscan.evidence.registry import describe_missing_password
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.passwords import get_passwords

_SIGNATURE_HEADER = struct.Struct("<12x2Q4x")  # the offset and the size of the index
_MAX_INDEX_BYTES = 1 << 28
_MAX_OPEN_BLOCKS = 8
_MAX_MTIME_SECONDS = 2**37


class _SolidBlock(NamedTuple):
    folder: Any
    """py7zr's `Folder`."""
    start: int
    end: int


class SevenZipArchive:
    def __init__(self, file: ContainerInput) -> None:
        self._source, self._budget = file.source, file.monitor
        self._monitor = members.create_unbudgeted_monitor(file.monitor)
        self._passwords = list(get_passwords())
        self._open_blocks: LRUCache[int, RandomAccessSource] = LRUCache(_MAX_OPEN_BLOCKS)
        header = read_exactly(self._source, 0, _SIGNATURE_HEADER.size)
        index_offset, index_size = _SIGNATURE_HEADER.unpack(header)
        self._archive_end = len(header) + index_offset + index_size
        if not self._source.read_at(self._archive_end - 1, 1):
            raise ContainerError(TRUNCATED_REASON)
        if index_size > _MAX_INDEX_BYTES:
            raise ContainerError(describe_corruption(f"a 7z index of {index_size:,} bytes"))
        self._archive = self._read_index()
        self._blocks = list(_locate_blocks(self._archive))

    def list_entries(self) -> Iterator[ContainerEntry]:
        return members.raise_for_unopened(self._read_entries())

    def open(self, key: str) -> RandomAccessSource:
        block_index, file_index, offset = map(int, key.split(":"))
        if block_index < 0:
            return EMPTY_SOURCE
        info = self._blocks[block_index].folder.files[file_index]
        content = self._open_block(block_index)
        return members.slice_member(content, offset, info.uncompressed, info.crc32)

    def _read_index(self) -> Any:
        for password in (None, *self._passwords):
            self._monitor.heartbeat()
            try:
                archive = SevenZipFile(SourceFile(self._source), password=password)
            except (ContainerError, MemoryError):
                raise
            except PasswordRequired:
                continue
            except Exception as error:  # py7zr passes on whatever corrupt data causes.
                if isinstance(error, OSError) and error.errno:
                    raise
                if password is None:
                    raise ContainerError(describe_corruption("a corrupt 7z index")) from error
            else:
                self._passwords.sort(key=lambda other: other != password)
                return archive
        raise ContainerError(describe_missing_password("7z, with its file names"))

    def _read_entries(self) -> Iterator[ContainerEntry]:
        for block_index, block in enumerate(self._blocks):
            problem, offset = self._check_block(block_index), 0
            for file_index, info in enumerate(block.folder.files or ()):
                yield _build_entry(f"{block_index}:{file_index}:{offset}", info, problem)
                offset += info.uncompressed
        for file_index, info in enumerate(self._archive.files):
            if info.folder is None and not info.is_directory:
                yield _build_entry(f"-1:{file_index}:0", info, None)
        # py7zr's header size counts the signature header, the index and the packed index.
        index_start = self._archive_end - self._archive.header.size + _SIGNATURE_HEADER.size
        consumed = [(0, _SIGNATURE_HEADER.size), (index_start, self._archive_end)]
        consumed += ((block.start, block.end) for block in self._blocks if block.folder.files)
        gaps = find_gaps(consumed, self._source.size)
        yield build_remainder_entry(RemainderOrigin.UNLISTED, gaps)

    def _check_block(self, index: int) -> ContainerProblem | None:
        try:
            # Reaching a member unpacks all that precede it, so the limit applies to the block.
            members.require_budget(self._budget, self._blocks[index].folder.get_unpack_size())
            self._open_block(index)
        except ContainerError as error:
            return error.problem
        return None

    def _open_block(self, index: int) -> RandomAccessSource:
        if index not in self._open_blocks:
            folder, start, end = self._blocks[index]
            coders = [c for c in folder.coders if c["method"] not in (AES_METHOD, COPY_METHOD)]
            if coders:
                create_stages(coders, folder.get_unpack_size())  # Raises if they are unsupported.
            data = SourceSlice(self._source, start, end - start)
            self._open_blocks[index] = self._decrypt_block(folder, coders, data)
        return self._open_blocks[index]

    def _decrypt_block(
        self, folder: Any, coders: list[Any], data: RandomAccessSource
    ) -> RandomAccessSource:
        def decompress_data(data: RandomAccessSource) -> RandomAccessSource:
            decode = partial(decode_folder, coders, folder.get_unpack_size())
            return spool_chunks(data, decode, self._monitor) if coders else data

        cipher = next((coder for coder in folder.coders if coder["method"] == AES_METHOD), None)
        if not cipher or not folder.files:
            return decompress_data(data)
        first = next(iter(folder.files))
        for password in self._passwords:
            self._monitor.heartbeat()
            content = decompress_data(DecryptedFolder(data, cipher["properties"] or b"", password))
            if members.is_decrypted(content, first.uncompressed, first.crc32, not coders):
                self._passwords.sort(key=lambda other: other != password)
                return content
        raise ContainerError(describe_missing_password("7z"))


def _locate_blocks(archive: Any) -> Iterator[_SolidBlock]:
    if not (streams := archive.header.main_streams):
        return
    base = _SIGNATURE_HEADER.size + streams.packinfo.packpos
    positions, index = streams.packinfo.packpositions, 0
    for folder in streams.unpackinfo.folders:
        if (next_index := index + len(folder.packed_indices)) >= len(positions):
            raise ContainerError(describe_corruption("its 7z index has too few packed streams"))
        yield _SolidBlock(folder, base + positions[index], base + positions[next_index])
        index = next_index


def _build_entry(key: str, info: Any, problem: ContainerProblem | None) -> ContainerEntry:
    if info.is_symlink and info.uncompressed <= members.MAX_LINK_TARGET_BYTES:
        problem = LINK_PROBLEM
    mtime = info.lastwritetime.totimestamp() if info.lastwritetime else None
    mtime = mtime if mtime is None or abs(mtime) < _MAX_MTIME_SECONDS else None
    name = members.normalize_name(info.filename)
    return ContainerEntry(key, name, max(0, info.uncompressed), mtime, problem=problem)
