"""Random access to deflate and gzip data, through checkpoints of the decoder's state."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from cachetools import LRUCache

from sensiscan.evidence.container_types import TRUNCATED_REASON, ContainerError, ReadMonitor
from sensiscan.evidence.containers.block_source import (
    DecompressedSource,
    describe_decoder_error,
    get_block_length,
)
from sensiscan.formats.container_signatures import SECTOR_BYTES, RandomAccessSource

RAW_WBITS = -zlib.MAX_WBITS
GZIP_WBITS = zlib.MAX_WBITS | 16
_GZIP_MAGIC = b"\x1f\x8b"

_MAX_INPUT_BYTES = 1 << 16
# A checkpoint takes 40 kB. Dense checkpoints are 1 MiB apart and cover the last GiB read; sparse
# ones are spread evenly over the whole stream.
_DENSE_INTERVAL_BLOCKS = 4
_MAX_DENSE_CHECKPOINTS = 1024
_MAX_SPARSE_CHECKPOINTS = 2048
# Several, because a demuxer may read audio and video from distant offsets.
_MAX_CURSORS = 8


@dataclass(slots=True)
class _InflateState:
    decoder: "zlib._Decompress"
    input_offset: int

    def copy(self) -> "_InflateState":
        return _InflateState(self.decoder.copy(), self.input_offset)


class DeflateSource(DecompressedSource):
    def __init__(self, source: RandomAccessSource, wbits: int, monitor: ReadMonitor) -> None:
        super().__init__(monitor)
        self._source = source
        self._wbits = wbits
        self._sparse_interval = _DENSE_INTERVAL_BLOCKS
        # Each maps a block index to the state before that block. A cursor is where a read ended.
        self._sparse: dict[int, _InflateState] = {}
        self._cursors: LRUCache[int, _InflateState] = LRUCache(_MAX_CURSORS)

    @cached_property
    def _dense(self) -> LRUCache[int, _InflateState]:
        return LRUCache(_MAX_DENSE_CHECKPOINTS)

    def _decompress_block(self, index: int) -> bytes:
        current, state = self._restore_nearest_state(index)
        while True:
            if current and current % _DENSE_INTERVAL_BLOCKS == 0:
                self._save_checkpoint(current, state.copy())
            block = self._inflate_block(state, get_block_length(current))
            if self._record_block(current, block):
                return block if current == index else b""
            current += 1
            if current > index:
                self._cursors[current] = state
                return block

    def _restore_nearest_state(self, index: int) -> tuple[int, _InflateState]:
        if index in self._cursors:
            return index, self._cursors.pop(index)
        saved_indexes = chain(self._cursors, self._dense, self._sparse) if index else ()
        nearest = max((saved for saved in saved_indexes if saved <= index), default=0)
        if not nearest:
            return 0, _InflateState(zlib.decompressobj(self._wbits), 0)
        state = self._cursors.get(nearest) or self._dense.get(nearest) or self._sparse[nearest]
        return nearest, state.copy()

    def _save_checkpoint(self, index: int, state: _InflateState) -> None:
        self._dense[index] = state
        if index % self._sparse_interval == 0:
            self._sparse[index] = state
        if len(self._sparse) > _MAX_SPARSE_CHECKPOINTS:
            self._sparse_interval *= 2
            self._sparse = {i: s for i, s in self._sparse.items() if i % self._sparse_interval == 0}

    def _inflate_block(self, state: _InflateState, length: int) -> bytes:
        fragments = []
        try:
            while length and (not state.decoder.eof or self._start_next_stream(state)):
                decoder = state.decoder
                compressed = self._read_input(state.input_offset, length + SECTOR_BYTES)
                fragment = decoder.decompress(compressed, length)
                if not compressed and not fragment and not decoder.eof:
                    raise ContainerError(TRUNCATED_REASON)
                unused = decoder.unused_data if decoder.eof else decoder.unconsumed_tail
                state.input_offset += len(compressed) - len(unused)
                fragments.append(fragment)
                length -= len(fragment)
        except zlib.error as error:
            self.failure = describe_decoder_error(str(error).rpartition(": ")[2])
        except ContainerError as error:
            self.failure = error.reason
        if self.failure:
            self.input_end = state.input_offset
        return b"".join(fragments)

    def _read_input(self, offset: int, length: int) -> bytes:
        try:
            return self._source.read_at(offset, min(length, _MAX_INPUT_BYTES))
        except ContainerError:
            # Retry with one sector, to recover everything before the corrupt offset.
            return self._source.read_at(offset, SECTOR_BYTES)

    def _start_next_stream(self, state: _InflateState) -> bool:
        """Skip zero padding, and start the next concatenated gzip stream if there is one."""
        self.input_end = state.input_offset
        if self._wbits != GZIP_WBITS:
            return False
        while data := self._source.read_at(state.input_offset, _MAX_INPUT_BYTES):
            unpadded = data.lstrip(b"\0")
            state.input_offset += len(data) - len(unpadded)
            if unpadded:
                if self._source.read_at(state.input_offset, len(_GZIP_MAGIC)) != _GZIP_MAGIC:
                    return False
                state.decoder = zlib.decompressobj(GZIP_WBITS)
                return True
        return False
