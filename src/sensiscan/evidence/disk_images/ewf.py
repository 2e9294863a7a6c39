"""Reads Expert Witness Format (E01) disk images with libewf."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

import pyewf
from cachetools import LRUCache

from sensiscan.evidence.container_types import (
    ContainerEntry,
    ContainerError,
    ContainerInput,
    CorruptRangeError,
    describe_corruption,
)
from sensiscan.evidence.containers.error_relay import ErrorRelay
from sensiscan.evidence.containers.segments import generate_ewf_suffixes, open_later_ewf_segments
from sensiscan.evidence.containers.streams import SourceFile
from sensiscan.evidence.file_metadata import Acquisition
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import ReasonCode

_MAX_CACHED_CHUNKS = 64
_FILE_HEADER_BYTES = 16
_V1_SEGMENT_NUMBER, _V2_SEGMENT_NUMBER = slice(9, 11), slice(12, 16)
_DATE_NAMES = {"acquiry_date", "system_date"}
# libewf's numbers for EnCase 4 to 7, LinEn 5 to 7, and Ex01.
_FORMATS_WITH_UTC_DATES = (4, 5, 6, 7, 0x25, 0x26, 0x27, 0x37)
_HASH_NAMES = ("MD5", "SHA1", "SHA256")
_ZERO_FILL_PATTERN = bytes(8)
_OPEN_FAILED_REASON = describe_corruption("the E01 image is corrupt or encrypted")


@dataclass(slots=True)
class _ChunkRead:
    """The state of reading one chunk. libewf's last read for a chunk is its stored form."""

    length: int = 0
    stored: bytes | None = None
    inflated: bytes | None = None


class _EwfSegmentFile(SourceFile):
    """Inflates a compressed chunk once libewf has located it, then stops libewf with a short read.

    The libewf wheels are built without zlib, and their fallback is many times slower. Raising an
    exception would stop libewf too, but the binding leaks the exception and the chunk with it.
    """

    def __init__(self, source: RandomAccessSource, relay: ErrorRelay, chunk: _ChunkRead) -> None:
        super().__init__(source)
        self._relay = relay
        self._chunk = chunk

    def _read_range(self, offset: int, length: int) -> bytes:
        chunk = self._chunk
        chunk.stored = stored = self._relay.read_source(self._source, offset, length)
        # An uncompressed chunk is never shorter, so one containing a zlib stream is not inflated.
        if length < chunk.length and (inflated := _inflate_chunk(stored, chunk.length)):
            chunk.inflated = inflated
            return b""
        return stored


class EwfImage:
    """Both the container and the source of its only entry, the disk."""

    def __init__(self, first: ContainerInput) -> None:
        header = first.source.read_at(0, _FILE_HEADER_BYTES)
        number_field = _V2_SEGMENT_NUMBER if header.startswith(b"EVF2") else _V1_SEGMENT_NUMBER
        if int.from_bytes(header[number_field], "little") != 1:
            message = "a later segment of an E01 image; an earlier one is missing"
            raise ContainerError(ReasonCode.SEGMENT_MISSING.describe(message))
        sources = [first.source, *(source for _, source in open_later_ewf_segments(first))]
        next_suffix = next(islice(generate_ewf_suffixes(first.name), len(sources) - 1, None), "")
        self._incomplete_reason = ReasonCode.SEGMENT_MISSING.describe(
            f"the E01 image is incomplete: segment {len(sources) + 1}"
            f"{next_suffix and f' (.{next_suffix})'} is missing, or an earlier one is corrupt"
        )
        self._relay = ErrorRelay()
        self._chunk = _ChunkRead()
        self._files = [_EwfSegmentFile(source, self._relay, self._chunk) for source in sources]
        self._cached_chunks: LRUCache[int, bytes] = LRUCache(_MAX_CACHED_CHUNKS)
        self._corrupt_offsets: set[int] = set()
        self._handle = pyewf.handle()
        with self._relay.translate_errors(_OPEN_FAILED_REASON):
            self._handle.open_file_objects(self._files)
            self.size: int = self._handle.get_media_size()
            self._chunk_bytes: int = self._handle.get_chunk_size()
        if not self.size or not self._chunk_bytes:
            raise ContainerError(self._incomplete_reason)
        self._zero_chunk = bytes(min(self._chunk_bytes, self.size))

    def list_entries(self) -> Iterator[ContainerEntry]:
        yield ContainerEntry("", "", is_volume=True)
        self.read_at(self.size - 1, 1)  # Raises if the last segment is missing.

    def read_acquisition(self) -> Acquisition:
        details, hashes = {}, {}
        with suppress(OSError):
            details = self._handle.get_header_values()
        with suppress(OSError):  # The hashes are in the last segment, which may be missing.
            hashes = self._handle.get_hash_values()
        for name in details.keys() & _DATE_NAMES:
            with suppress(ValueError, TypeError, OverflowError):
                details[name] = self._convert_date(details[name])
        return Acquisition(
            {name: value for name, value in details.items() if value} | {"size": str(self.size)},
            {name.lower(): hashes[name].lower() for name in _HASH_NAMES if hashes.get(name)},
        )

    def _convert_date(self, text: str) -> str:
        """libewf formats a UTC time in the host's zone. Older formats store a wall clock."""
        date = datetime.strptime(text, "%a %b %d %H:%M:%S %Y")
        is_utc = self._handle.get_format() in _FORMATS_WITH_UTC_DATES
        return f"{date.astimezone(UTC):%Y-%m-%dT%H:%M:%S}Z" if is_utc else date.isoformat()

    def open(self, key: str) -> RandomAccessSource:
        return self

    def read_at(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        if offset >= end:
            return b""
        start = offset - offset % self._chunk_bytes
        data = b"".join(map(self._get_chunk, range(start, end, self._chunk_bytes)))
        return data[offset - start : end - start]

    def _get_chunk(self, offset: int) -> bytes:
        if (data := self._cached_chunks.get(offset)) is None:
            data = self._cached_chunks[offset] = self._read_chunk(offset)
        return data

    def _read_chunk(self, offset: int) -> bytes:
        length, chunk = min(self._chunk_bytes, self.size - offset), self._chunk
        chunk.length, chunk.stored, chunk.inflated = length, None, None
        try:
            with self._relay.translate_errors(self._incomplete_reason):
                data: bytes = self._handle.read_buffer_at_offset(length, offset)
        except ContainerError:
            if chunk.inflated:
                return chunk.inflated
            raise
        if len(data) < length:
            raise ContainerError(self._incomplete_reason)
        # libewf returns zeros for a chunk that fails its checksum, and pyewf does not report it.
        # So accept zeros only if the stored chunk that it has just read encodes zeros.
        is_zero = self._zero_chunk.startswith(data)
        if is_zero and chunk.stored is not None and not _encodes_zeros(chunk.stored, length):
            self._corrupt_offsets.add(offset)
        if offset in self._corrupt_offsets:
            message = f"the E01 image fails its checksum at byte {offset:,} of the disk"
            raise CorruptRangeError(ReasonCode.CHECKSUM_MISMATCH.describe(message))
        return data


def _encodes_zeros(stored: bytes, length: int) -> bool:
    zeros = bytes(length)
    return (
        stored.startswith(zeros)  # Uncompressed, followed by a checksum.
        or stored == _ZERO_FILL_PATTERN
        or _inflate_chunk(stored, length) == zeros
    )


def _inflate_chunk(stored: bytes, length: int) -> bytes | None:
    """Return None unless `stored` is a complete, valid zlib stream of `length` bytes."""
    decoder = zlib.decompressobj()
    try:
        data = decoder.decompress(stored, length + 1)
    except zlib.error:
        return None
    return data if decoder.eof and len(data) == length else None
