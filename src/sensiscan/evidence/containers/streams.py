"""Adapters between random-access sources and file objects."""

import io
import os
import zlib
from typing import TYPE_CHECKING, BinaryIO

from sensiscan.evidence.container_types import ContainerError, CorruptRangeError
from sensiscan.evidence.containers.sources import SourceSlice
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import Reason, ReasonCode

_RECOVERY_BLOCK_BYTES = 4096

if TYPE_CHECKING:
    _FileBase = io.BytesIO  # Satisfies BinaryIO.
else:
    _FileBase = io.BufferedIOBase


class SourceFile(_FileBase):
    """A source as a read-only file object. It propagates `ContainerError`."""

    def __init__(self, source: RandomAccessSource) -> None:
        self._source = source
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence != os.SEEK_SET:
            offset += self._position if whence == os.SEEK_CUR else self._source.size
        if offset < 0:
            raise ValueError(f"negative seek position {offset}")
        self._position = offset
        return offset

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            size = max(0, self._source.size - self._position)
        data = self._read_range(self._position, size)
        self._position += len(data)
        return data

    def _read_range(self, offset: int, length: int) -> bytes:
        return self._source.read_at(offset, length)


class FileObjectSource:
    """A file object as a source."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self.size = size

    def read_at(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(length)


class ChecksummedSource(SourceSlice):
    """A source with the CRC-32 that its container recorded, for `MemberStream` to verify."""

    def __init__(
        self, source: RandomAccessSource, size: int, expected_crc: int, start: int = 0
    ) -> None:
        super().__init__(source, start, size)
        self._expected_crc = expected_crc

    def verify_checksum(self, crc: int) -> bool:
        return crc == self._expected_crc


class MemberStream(SourceFile):
    """A member's recoverable bytes: a corrupt range reads as zeros, any other error as the end.

    After one sequential read of the whole stream, `damage` is None only if every byte was intact.
    """

    def __init__(self, source: RandomAccessSource, *, seeks_cheaply: bool = False) -> None:
        super().__init__(source)
        self.seeks_cheaply = seeks_cheaply
        """False if reaching an offset requires decompressing everything before it."""
        self.damage: Reason | None = None
        self._checksummed_bytes = self._crc = 0

    def _read_range(self, offset: int, length: int) -> bytes:
        source = self._source
        try:
            data = source.read_at(offset, length)
        except ContainerError as error:
            self.damage = self.damage or error.reason
            return self._recover_range(offset, min(offset + length, source.size))
        if isinstance(source, ChecksummedSource) and offset == self._checksummed_bytes:
            self._crc = zlib.crc32(data, self._crc)
            self._checksummed_bytes += len(data)
            if (
                data
                and self._checksummed_bytes == source.size
                and not source.verify_checksum(self._crc)
            ):
                message = "its bytes do not match the checksum in the archive"
                self.damage = ReasonCode.CHECKSUM_MISMATCH.describe(message)
        return data

    def _recover_range(self, offset: int, end: int) -> bytes:
        blocks = []
        while offset < end:
            length = min(_RECOVERY_BLOCK_BYTES - offset % _RECOVERY_BLOCK_BYTES, end - offset)
            try:
                blocks.append(self._source.read_at(offset, length))
            except CorruptRangeError:
                blocks.append(bytes(length))
            except ContainerError:
                break
            offset += length
        return b"".join(blocks)
