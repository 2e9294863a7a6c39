"""Random access to bzip2 and LZMA data. Their decoders cannot be copied, so output is spooled.

The spool is an unlinked temporary file, which disappears however the process ends. It is encrypted
with AES-256-CTR under a key that exists only in memory, so its freed blocks reveal no evidence.
"""

import io
import lzma
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property

from sensiscan.evidence.archives.concatenated_streams import ConcatenatedStreams
from sensiscan.evidence.container_types import (
    TRUNCATED_REASON,
    ContainerError,
    ContainerLimitError,
    ReadMonitor,
)
from sensiscan.evidence.containers.block_source import (
    BLOCK_BYTES,
    DecompressedSource,
    describe_decoder_error,
    get_block_length,
)
from sensiscan.evidence.containers.streams import SourceFile
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import ReasonCode

_KEY_BYTES = 32
_MAX_MEMORY_BLOCKS = 16
# A seek to before the spooled range restarts the decoder. Unbounded, that takes quadratic time.
_MAX_RESTARTS = 8


def _compute_spool_capacity() -> int:
    """Return a block count that leaves half of the free space, even if every core spools."""
    free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
    return max(1, free_bytes // (2 * (os.cpu_count() or 1)) // BLOCK_BYTES)


class _EncryptedSpool:
    """A ring buffer on disk that holds the latest `capacity` blocks."""

    def __init__(self) -> None:
        self.capacity = _compute_spool_capacity()
        self._key = os.urandom(_KEY_BYTES)
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write_block(self, index: int, block: bytes) -> None:
        ciphertext = self._apply_keystream(index, block)
        if os.pwrite(self._file.fileno(), ciphertext, self._get_offset(index)) < len(block):
            raise OSError("short write")

    def read_block(self, index: int) -> bytes:
        ciphertext = os.pread(self._file.fileno(), BLOCK_BYTES, self._get_offset(index))
        return self._apply_keystream(index, ciphertext)

    def _get_offset(self, index: int) -> int:
        return index % self.capacity * BLOCK_BYTES

    def _apply_keystream(self, index: int, data: bytes) -> bytes:
        """Encrypt or decrypt. `index` is the counter's upper half, so blocks share no keystream."""
        # Imported late: most archives never reach the spool.
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        mode = modes.CTR(index.to_bytes(8) + bytes(8))
        return Cipher(algorithms.AES(self._key), mode).encryptor().update(data)


class SpooledSource(DecompressedSource):
    def __init__(
        self,
        source: RandomAccessSource,
        open_decoder: Callable[[SourceFile], io.BufferedIOBase],
        monitor: ReadMonitor,
    ) -> None:
        super().__init__(monitor)
        self._source, self._open_decoder = source, open_decoder
        self._restart_count = 0
        # The first blocks and the short last one, so that a small stream never touches the disk.
        self._memory_blocks: dict[int, bytes] = {}
        self._reset_decoder()

    @cached_property
    def _spool(self) -> _EncryptedSpool:
        return _EncryptedSpool()

    def _reset_decoder(self) -> None:
        self._decoder = self._open_decoder(SourceFile(self._source))
        self._next_index = 0

    def _decompress_block(self, index: int) -> bytes:
        if index in self._memory_blocks:
            return self._memory_blocks[index]
        if index < self._next_index:
            if index >= self._next_index - self._spool.capacity:
                return self._spool.read_block(index)
            self._restart_count += 1
            if self._restart_count > _MAX_RESTARTS:
                message = "too large for the free space in TMPDIR: unpack it first"
                raise ContainerLimitError(ReasonCode.LIMIT_EXCEEDED.describe(message))
            self._reset_decoder()
        try:
            return self._decompress_until(index)
        except BaseException:
            self._reset_decoder()
            raise

    def _decompress_until(self, index: int) -> bytes:
        while True:
            current = self._next_index
            block = self._read_decoder(get_block_length(current))
            is_last = self._record_block(current, block)
            if is_last or current < _MAX_MEMORY_BLOCKS:
                self._memory_blocks[current] = block
            else:
                try:
                    self._spool.write_block(current, block)
                except OSError as error:
                    message = f"not enough space in TMPDIR to decompress it: {error}"
                    raise ContainerError(ReasonCode.LIMIT_EXCEEDED.describe(message)) from error
            self._next_index += 1
            if is_last or current == index:
                return block if current == index else b""

    def _read_decoder(self, length: int) -> bytes:
        fragments = []
        try:
            while length and (fragment := self._decoder.read1(length)):
                fragments.append(fragment)
                length -= len(fragment)
        except EOFError:
            self.failure = TRUNCATED_REASON
        except ContainerError as error:
            self.failure = error.reason
        except (OSError, lzma.LZMAError) as error:
            # bz2 reports corrupt data as an OSError without an errno.
            if isinstance(error, OSError) and error.errno:
                raise
            self.failure = describe_decoder_error(error)
        if isinstance(self._decoder, ConcatenatedStreams):
            self.input_end = self._decoder.input_end
        return b"".join(fragments)
