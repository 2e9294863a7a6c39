"""Reads a Zstandard file, which is a sequence of compressed frames and skippable frames."""

import re
import struct
import sys
from functools import partial
from typing import BinaryIO

from sensiscan.evidence.archives.compressed import CompressedFile
from sensiscan.evidence.archives.concatenated_streams import ConcatenatedStreams
from sensiscan.evidence.archives.spool import SpooledSource
from sensiscan.evidence.container_types import (
    ByteRange,
    ContainerError,
    ContainerInput,
    ReadMonitor,
)
from sensiscan.evidence.containers.block_source import describe_decoder_error
from sensiscan.formats.container_signatures import RandomAccessSource

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_FRAME_MAGIC = b"\x28\xb5\x2f\xfd"
_SKIPPABLE_MAGIC = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_SKIPPABLE_HEADER = struct.Struct("<4xI")
_MAX_METADATA_BYTES = 64
"""pzstd writes a skippable frame of 4 bytes before each frame."""
_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}  # zstd --long=31


class _ZstandardDecoder(ConcatenatedStreams):
    def __init__(self, skipped_extents: set[ByteRange], file: BinaryIO) -> None:
        super().__init__(partial(zstd.ZstdDecompressor, options=_OPTIONS), _FRAME_MAGIC, file)
        self._skipped_extents = skipped_extents
        self._has_started = False

    def read1(self, size: int = -1, /) -> bytes:
        if not self._has_started:
            self._has_started = True
            if not self._start_next_stream():
                raise ContainerError(describe_decoder_error("no Zstandard frame"))
        try:
            return super().read1(size)
        except zstd.ZstdError as error:
            raise ContainerError(describe_decoder_error(str(error).rpartition(": ")[2])) from error

    def _start_next_stream(self) -> bool:
        while True:
            self._file.seek(self.input_end)
            header = self._file.read(_SKIPPABLE_HEADER.size)
            if len(header) < _SKIPPABLE_HEADER.size or not _SKIPPABLE_MAGIC.match(header):
                return super()._start_next_stream()
            start, (length,) = self._file.tell(), _SKIPPABLE_HEADER.unpack(header)
            self.input_end = start + length
            if length > _MAX_METADATA_BYTES:
                self._skipped_extents.add((start, self.input_end))


def open_zstandard(file: ContainerInput) -> CompressedFile:
    skipped_extents: set[ByteRange] = set()
    content = SpooledSource(file.source, partial(_ZstandardDecoder, skipped_extents), file.monitor)
    return CompressedFile(content, file.name, skipped_extents)


def decompress_zstandard(data: RandomAccessSource, monitor: ReadMonitor) -> RandomAccessSource:
    return SpooledSource(data, partial(_ZstandardDecoder, set()), monitor)
