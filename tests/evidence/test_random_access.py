import gzip
import lzma
import os
import random
import tempfile
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.evidence.archives import inflate, spool
from sensiscan.evidence.container_types import ContainerError, ReadMonitor
from sensiscan.evidence.containers import block_source
from sensiscan.evidence.filesystems.extents import ExtentTable
from sensiscan.reasons import ReasonCode
from tests.evidence.builders import generate_random_bytes

DATA = b"".join(generate_random_bytes(3000, seed) + bytes(1000) for seed in range(150))
COMPRESSED_DATA = {"gzip": gzip.compress(DATA, 1), "xz": lzma.compress(DATA, preset=0)}


class CountingSource:
    def __init__(self, data):
        self.data, self.size, self.bytes_read = data, len(data), 0

    def read_at(self, offset, length):
        self.bytes_read += length
        return self.data[offset : offset + length]


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    """Shrink the blocks and caches, so that a small stream exceeds every cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(block_source, "BLOCK_BYTES", 4096)
        patch.setattr(spool, "BLOCK_BYTES", 4096)
        patch.setattr(block_source, "_MAX_CACHED_BLOCKS", 2)
        patch.setattr(inflate, "_MAX_DENSE_CHECKPOINTS", 3)
        patch.setattr(inflate, "_MAX_SPARSE_CHECKPOINTS", 20)
        yield


def open_decompressed(kind, source):
    if kind == "gzip":
        return inflate.DeflateSource(source, inflate.GZIP_WBITS, ReadMonitor())
    return spool.SpooledSource(source, lzma.LZMAFile, ReadMonitor())


@pytest.mark.parametrize("kind", COMPRESSED_DATA)
@given(st.lists(st.tuples(st.integers(0, len(DATA) + 9000), st.integers(0, 20_000)), max_size=8))
def test_random_reads_return_the_original_bytes(kind, reads):
    stream = open_decompressed(kind, CountingSource(COMPRESSED_DATA[kind]))
    for offset, length in reads:
        assert stream.read_at(offset, length) == DATA[offset : offset + length]
    assert stream.size == len(DATA)


@pytest.mark.parametrize("size", [0, 1, 4095, 4096, 4097, 8192])
def test_stream_may_end_on_a_block_boundary(size):
    source = CountingSource(zlib.compress(DATA[:size], wbits=inflate.RAW_WBITS))
    stream = inflate.DeflateSource(source, inflate.RAW_WBITS, ReadMonitor())
    assert (stream.read_at(0, 10**6), stream.size, stream.failure) == (DATA[:size], size, None)


@pytest.mark.parametrize("kind", COMPRESSED_DATA)
def test_reading_members_in_any_order_takes_a_few_passes(kind):
    source = CountingSource(COMPRESSED_DATA[kind])
    stream = open_decompressed(kind, source)
    starts = list(range(0, len(DATA), 30_000))
    random.Random(0).shuffle(starts)
    for start in starts:
        stream.read_at(start + 29_000, 1000)
        stream.read_at(start, 30_000)
    # Starting from zero for each backward seek would take about 20.
    assert source.bytes_read < 6 * source.size


def test_spool_is_unlinked_and_contains_no_plaintext(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    stream = open_decompressed("xz", CountingSource(COMPRESSED_DATA["xz"]))
    assert stream.size == len(DATA)
    spooled = os.pread(stream._spool._file.fileno(), len(DATA), 0)
    assert len(spooled) > len(DATA) / 2
    assert DATA[400_000:400_016] not in spooled
    assert not list(tmp_path.iterdir())


def test_small_spool_restarts_the_decoder_until_the_limit(monkeypatch):
    monkeypatch.setattr(spool, "_compute_spool_capacity", lambda: 4)
    stream = open_decompressed("xz", CountingSource(COMPRESSED_DATA["xz"]))

    def seek_backward():
        for offset in 500_000, 200_000:
            assert stream.read_at(offset, 12_000) == DATA[offset : offset + 12_000]

    for _ in range(spool._MAX_RESTARTS):
        seek_backward()
    with pytest.raises(ContainerError) as raised:
        seek_backward()
    assert raised.value.reason.codes == (ReasonCode.LIMIT_EXCEEDED,)


def test_spool_never_reuses_keystream():
    plaintext = bytes(spool.BLOCK_BYTES)
    counter_blocks = []
    for encrypted_spool in spool._EncryptedSpool(), spool._EncryptedSpool():
        for index in 0, 1, encrypted_spool.capacity:
            encrypted_spool.write_block(index, plaintext)
            assert encrypted_spool.read_block(index) == plaintext
            offset = encrypted_spool._get_offset(index)
            keystream = os.pread(encrypted_spool._file.fileno(), len(plaintext), offset)
            counter_blocks += [keystream[i : i + 16] for i in range(0, len(keystream), 16)]
    assert len(set(counter_blocks)) == len(counter_blocks)


extents = st.lists(st.tuples(st.integers(0, 60), st.integers(1, 9)), max_size=8)


@given(extents, extents)
def test_overlaps_agree_with_sets_of_blocks(deleted, live):
    def build_table(spans):
        table = ExtentTable()
        for inode, (start, length) in enumerate(spans):
            table.add_extents(inode, [(start, start + length)])
        return table

    def collect_blocks(spans):
        return {block for start, length in spans for block in range(start, start + length)}

    assert build_table(live).count_blocks() == len(collect_blocks(live))
    blocks_by_inode = {inode: collect_blocks([span]) for inode, span in enumerate(deleted)}
    assert build_table(deleted).find_overlaps_with(build_table(live)) == {
        inode for inode in blocks_by_inode if blocks_by_inode[inode] & collect_blocks(live)
    }
    assert build_table(deleted).find_internal_overlaps() == {
        inode
        for inode in blocks_by_inode
        if blocks_by_inode[inode] & collect_blocks(deleted[:inode] + deleted[inode + 1 :])
    }
