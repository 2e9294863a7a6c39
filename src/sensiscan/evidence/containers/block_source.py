"""Random access to a stream that can only be decompressed sequentially."""

from abc import ABC, abstractmethod
from copy import copy

from cachetools import LRUCache

from sensiscan.evidence.container_types import (
    ContainerError,
    ContainerLimitError,
    ReadMonitor,
    describe_corruption,
)
from sensiscan.reasons import Reason

BLOCK_BYTES = 1 << 18
# The first block is small because, for most archive members, only the header is ever read.
_FIRST_BLOCK_BYTES = 1 << 12
_MAX_CACHED_BLOCKS = 32


def get_block_offset(index: int) -> int:
    return max(0, (index - 1) * BLOCK_BYTES + _FIRST_BLOCK_BYTES)


def get_block_length(index: int) -> int:
    return BLOCK_BYTES if index else _FIRST_BLOCK_BYTES


def describe_decoder_error(detail: object) -> Reason:
    return describe_corruption(f"the compressed data is corrupt ({detail})")


class DecompressedSource(ABC):
    """A decompressed stream, divided into fixed blocks. The first short block ends it."""

    def __init__(self, monitor: ReadMonitor) -> None:
        self._monitor = monitor
        self._cached_blocks: LRUCache[int, bytes] = LRUCache(_MAX_CACHED_BLOCKS)
        self._seen_block_count = 0
        self._size: int | None = None
        self._limit_error: ContainerLimitError | None = None
        self.failure: Reason | None = None
        """Why the stream ended early; set once it has been read that far."""
        self.input_end: int | None = None
        """The offset of the input that follows the stream, if known; set likewise."""

    @abstractmethod
    def _decompress_block(self, index: int) -> bytes:
        """Return block `index`, calling `_record_block` for every block decompressed."""

    @property
    def size(self) -> int:
        while self._size is None:
            if self._limit_error:
                raise self._limit_error
            self._read_block(self._seen_block_count)
        return self._size

    def check_budget(self, end_offset: int, extra_bytes: int = 0) -> None:
        """Raise if reaching `end_offset` would exceed the budget. `size` then raises too."""
        unseen_bytes = max(0, end_offset - get_block_offset(self._seen_block_count))
        try:
            if self._size is None:
                copy(self._monitor).consume_budget(unseen_bytes + extra_bytes)
        except ContainerLimitError as error:
            self._limit_error = error
            raise

    def read_at(self, offset: int, length: int) -> bytes:
        fragments = []
        while length > 0:
            index = (offset + BLOCK_BYTES - _FIRST_BLOCK_BYTES) // BLOCK_BYTES
            start = offset - get_block_offset(index)
            fragment = self._read_block(index)[start : start + length]
            if not fragment:
                if self.failure:
                    raise ContainerError(self.failure)
                break
            fragments.append(fragment)
            offset += len(fragment)
            length -= len(fragment)
        return b"".join(fragments)

    def _read_block(self, index: int) -> bytes:
        if self._size is not None and get_block_offset(index) >= self._size:
            return b""
        if (block := self._cached_blocks.get(index)) is None:
            block = self._cached_blocks[index] = self._decompress_block(index)
        return block

    def _record_block(self, index: int, block: bytes) -> bool:
        """Charge a new block to the decompression budget. Return whether it is the last."""
        self._monitor.heartbeat()
        if index >= self._seen_block_count:
            self._monitor.consume_budget(len(block))
            self._seen_block_count = index + 1
        if is_last := len(block) < get_block_length(index):
            self._size = get_block_offset(index) + len(block)
        return is_last
