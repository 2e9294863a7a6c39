"""Computes MD5, SHA-1 and SHA-256 in one read, which the decoder can share."""

import hashlib
import io
from collections import deque
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

_BLOCK_BYTES = 1 << 20
_MAX_BUFFERED_BLOCKS = 16


class FileHashes(NamedTuple):
    md5: str
    sha1: str
    sha256: str


def hash_stream(stream: BinaryIO, heartbeat: Callable[[], None] = lambda: None) -> FileHashes:
    return HashingReader(stream, heartbeat, max_buffered_blocks=0).finish()


class HashingReader:
    """Hashes `stream` sequentially while serving random reads from the latest blocks."""

    def __init__(
        self,
        stream: BinaryIO,
        heartbeat: Callable[[], None],
        max_buffered_blocks: int = _MAX_BUFFERED_BLOCKS,
    ) -> None:
        self._stream, self._heartbeat = stream, heartbeat
        self._digests = [hashlib.new(name, usedforsecurity=False) for name in FileHashes._fields]
        self._blocks: deque[tuple[int, bytes]] = deque(maxlen=max_buffered_blocks)
        self._max_read_ahead_bytes = max_buffered_blocks // 2 * _BLOCK_BYTES
        self.hashed_bytes = self._position = 0
        self.is_at_end = False
        self.on_block: Callable[[], None] = lambda: None
        """Called after each block is hashed, and once more at the end of the stream."""

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence != io.SEEK_SET:
            offset += self._position if whence == io.SEEK_CUR else self._stream.seek(0, whence)
        self._position = offset
        return offset

    def read(self, length: int, /) -> bytes:
        start, end = self._position, self._position + length
        # Do not hash up to a distant offset, such as a trailing index: the caller will seek back.
        if start <= self.hashed_bytes + self._max_read_ahead_bytes:
            while self.hashed_bytes < end and self._hash_next_block():
                pass
        data = self.read_without_hashing(start, length)
        self._position += len(data)
        return data

    def read_without_hashing(self, offset: int, length: int) -> bytes:
        """Read from the buffer, or else from the stream. The position does not change."""
        if self._blocks and self._blocks[0][0] <= offset < self.hashed_bytes:
            return self._read_buffered(offset, offset + length)
        self._stream.seek(offset)
        return self._stream.read(length)

    def read_sequentially(self, offset: int, length: int) -> bytes:
        """Read at an offset that only increases, after hashing everything before it."""
        while self.hashed_bytes < offset and self._hash_next_block():
            pass
        self.seek(offset)
        return self.read(length)

    def finish(self) -> FileHashes:
        """Hash the rest of the stream and return the digests."""
        while self._hash_next_block():
            pass
        return FileHashes(*(digest.hexdigest() for digest in self._digests))

    def _read_buffered(self, start: int, end: int) -> bytes:
        fragments = []
        for offset, block in reversed(self._blocks):
            if offset < end:
                fragments.append(block[max(0, start - offset) : end - offset])
            if offset <= start:
                break
        return b"".join(reversed(fragments))

    def _hash_next_block(self) -> bool:
        """Return False at the end of the stream."""
        if self.is_at_end:
            return False
        self._stream.seek(self.hashed_bytes)
        if not (block := self._stream.read(_BLOCK_BYTES)):
            self.is_at_end = True
            self.on_block()
            return False
        for digest in self._digests:
            digest.update(block)
        self._blocks.append((self.hashed_bytes, block))
        self.hashed_bytes += len(block)
        self._heartbeat()
        self.on_block()
        return True
