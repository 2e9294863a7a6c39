"""Reads a gzip, bzip2, xz or LZMA file as a container with one entry."""

import bz2
import lzma
from collections.abc import Iterable, Iterator
from functools import partial

from sensiscan.evidence.archives.concatenated_streams import ConcatenatedStreams
from sensiscan.evidence.archives.inflate import GZIP_WBITS, DeflateSource
from sensiscan.evidence.archives.spool import SpooledSource
from sensiscan.evidence.container_types import (
    ByteRange,
    ContainerEntry,
    ContainerError,
    ContainerInput,
    RemainderOrigin,
)
from sensiscan.evidence.containers.block_source import DecompressedSource
from sensiscan.evidence.containers.remainders import END_OF_SOURCE, build_remainder_entry
from sensiscan.evidence.registry import FORMAT_MATCHER
from sensiscan.formats.container_signatures import CONTAINER_HEADER_BYTES, RandomAccessSource

_BZIP2_MAGIC, _XZ_MAGIC = b"BZh", b"\xfd7zXZ\0"
_DEFAULT_LZMA_MAGIC = b"\x5d\0\0"


class CompressedFile:
    def __init__(
        self, content: DecompressedSource, name: str, skipped_extents: Iterable[ByteRange] = ()
    ) -> None:
        """The decoder fills `skipped_extents` as it reads."""
        self._content, self._skipped_extents = content, skipped_extents
        stem, _, suffix = name.rpartition("/")[2].rpartition(".")
        self._entry_name = stem or suffix or "content"

    def list_entries(self) -> Iterator[ContainerEntry]:
        content = self._content
        is_layer = FORMAT_MATCHER.match(content.read_at(0, CONTAINER_HEADER_BYTES), "", content)
        if is_layer:
            yield ContainerEntry("", "")
        # This reads to the end, which also verifies the checksum and sets `failure`.
        size = content.size
        if not is_layer:
            yield ContainerEntry("", self._entry_name, size, caveat=content.failure)
        if content.input_end is not None:
            trailer = content.input_end, END_OF_SOURCE
            yield build_remainder_entry(RemainderOrigin.UNLISTED, [trailer, *self._skipped_extents])
        if content.failure:
            raise ContainerError(content.failure)

    def open(self, key: str) -> RandomAccessSource:
        return self._content


def open_gzip(file: ContainerInput) -> CompressedFile:
    return CompressedFile(DeflateSource(file.source, GZIP_WBITS, file.monitor), file.name)


def open_bzip2(file: ContainerInput) -> CompressedFile:
    open_decoder = partial(ConcatenatedStreams, bz2.BZ2Decompressor, _BZIP2_MAGIC)
    return CompressedFile(SpooledSource(file.source, open_decoder, file.monitor), file.name)


def open_lzma(file: ContainerInput) -> CompressedFile:
    create_decompressor = partial(lzma.LZMADecompressor, lzma.FORMAT_ALONE)
    open_decoder = partial(ConcatenatedStreams, create_decompressor, _DEFAULT_LZMA_MAGIC)
    return CompressedFile(SpooledSource(file.source, open_decoder, file.monitor), file.name)


def open_xz(file: ContainerInput) -> CompressedFile:
    open_decoder = partial(ConcatenatedStreams, lzma.LZMADecompressor, _XZ_MAGIC)
    return CompressedFile(SpooledSource(file.source, open_decoder, file.monitor), file.name)
