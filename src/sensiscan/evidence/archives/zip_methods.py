"""The compression methods of zip members."""

import bz2
import lzma
import struct
from collections.abc import Callable, Iterator
from functools import partial

from sensiscan.evidence.archives.chunk_decoder import read_chunks, spool_chunks
from sensiscan.evidence.archives.inflate import RAW_WBITS, DeflateSource
from sensiscan.evidence.archives.members import build_method_problem
from sensiscan.evidence.archives.spool import SpooledSource
from sensiscan.evidence.container_types import ContainerError, ContainerProblem, ReadMonitor
from sensiscan.evidence.containers.block_source import describe_decoder_error
from sensiscan.evidence.containers.sources import SourceSlice, read_exactly
from sensiscan.formats.container_signatures import RandomAccessSource

STORED, _DEFLATE, _DEFLATE64, _BZIP2, _LZMA, _ZSTANDARD, _XZ, _PPMD = 0, 8, 9, 12, 14, 93, 95, 98
_LZMA_HEADER = struct.Struct("<4xBI")


def find_method_problem(method: int) -> ContainerProblem | None:
    if method in _OPENERS:
        return None
    return build_method_problem("PPMd" if method == _PPMD else f"method {method}")


def decompress_member(
    monitor: ReadMonitor, data: RandomAccessSource, method: int
) -> RandomAccessSource:
    if problem := find_method_problem(method):
        raise ContainerError(problem.reason)
    return _OPENERS[method](data, monitor)


def _open_lzma(data: RandomAccessSource, monitor: ReadMonitor) -> RandomAccessSource:
    properties, dict_size = _LZMA_HEADER.unpack(read_exactly(data, 0, _LZMA_HEADER.size))
    # The LZMA specification packs them as (pb * 5 + lp) * 9 + lc.
    pb, lp, lc = properties // 45, properties // 9 % 5, properties % 9
    if pb > 4 or lc + lp > 4:
        raise ContainerError(describe_decoder_error(f"LZMA properties lc={lc}, lp={lp}, pb={pb}"))
    filters = [{"id": lzma.FILTER_LZMA1, "dict_size": dict_size, "lc": lc, "lp": lp, "pb": pb}]
    open_decoder = partial(lzma.LZMAFile, format=lzma.FORMAT_RAW, filters=filters)
    stream = SourceSlice(data, _LZMA_HEADER.size, data.size - _LZMA_HEADER.size)
    return SpooledSource(stream, open_decoder, monitor)


def _open_zstandard(data: RandomAccessSource, monitor: ReadMonitor) -> RandomAccessSource:
    from sensiscan.evidence.archives.zstandard import decompress_zstandard

    return decompress_zstandard(data, monitor)


def _decode_deflate64(data: RandomAccessSource) -> Iterator[bytes]:
    from inflate64 import Inflater

    inflater = Inflater()
    try:
        yield from map(inflater.inflate, read_chunks(data))
    except ValueError as error:
        raise ContainerError(describe_decoder_error(error)) from error


_OPENERS: dict[int, Callable[[RandomAccessSource, ReadMonitor], RandomAccessSource]] = {
    STORED: lambda data, monitor: data,
    _DEFLATE: lambda data, monitor: DeflateSource(data, RAW_WBITS, monitor),
    _DEFLATE64: lambda data, monitor: spool_chunks(data, _decode_deflate64, monitor),
    _BZIP2: lambda data, monitor: SpooledSource(data, bz2.BZ2File, monitor),
    _LZMA: _open_lzma,
    _ZSTANDARD: _open_zstandard,
    _XZ: lambda data, monitor: SpooledSource(data, lzma.LZMAFile, monitor),
}
