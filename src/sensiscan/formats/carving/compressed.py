"""Finds the end of an embedded gzip, xz, bzip2 or Zstandard stream."""

import bz2
import lzma
import zlib

from sensiscan.formats.carving.archives import create_archive
from sensiscan.formats.carving.items import CarvedItem
from sensiscan.formats.carving.source import CarvingSource

_INPUT_BLOCK_BYTES, _OUTPUT_BLOCK_BYTES, _OUTPUT_BYTES_PER_COST_UNIT = 1 << 12, 1 << 20, 1 << 14
_MAX_OUTPUT_BYTES, _MAX_XZ_MEMORY_BYTES = 1 << 30, 1 << 28
# Chance data can decode without an error for a while, in a stored deflate block for 64 KiB.
_MIN_DAMAGED_BYTES, _MIN_COMPLETE_BYTES = 1 << 18, 128
_GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS


def parse_compressed_stream(
    format_name: str, source: CarvingSource, start: int
) -> CarvedItem | None:
    """Decompress and discard the stream, because nothing else tells where it ends."""
    inflater = zlib.decompressobj(_GZIP_WINDOW_BITS)
    decompressor = (
        lzma.LZMADecompressor(memlimit=_MAX_XZ_MEMORY_BYTES)
        if format_name == "xz"
        else bz2.BZ2Decompressor()
        if format_name == "bz2"
        else inflater
    )
    offset, output_bytes, has_output = start, 0, False
    try:
        while not decompressor.eof:
            if output_bytes > _MAX_OUTPUT_BYTES:
                return create_archive(source, start, source.size, format_name, offset)
            data = inflater.unconsumed_tail
            if not has_output:
                if not (block := source.read_at(offset, _INPUT_BLOCK_BYTES)):
                    break
                data, offset = data + block, offset + len(block)
            length = len(decompressor.decompress(data, _OUTPUT_BLOCK_BYTES))
            output_bytes, has_output = output_bytes + length, length == _OUTPUT_BLOCK_BYTES
            source.cost += length // _OUTPUT_BYTES_PER_COST_UNIT
            source.heartbeat()
    except (zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:  # The source failed, not bz2.
            raise
    if decompressor.eof:
        end = offset - len(decompressor.unused_data)
        is_large = output_bytes >= _MIN_COMPLETE_BYTES
        return create_archive(source, start, end, format_name, None) if is_large else None
    is_plausible = offset - start >= _MIN_DAMAGED_BYTES
    return create_archive(source, start, offset, format_name, start + 1) if is_plausible else None


_ZSTD_MAGIC_BYTES, _ZSTD_BLOCK_HEADER_BYTES, _MAX_ZSTD_BLOCK_BYTES = 4, 3, 1 << 17
_ZSTD_SINGLE_SEGMENT_FLAG, _ZSTD_CHECKSUM_FLAG, _ZSTD_CHECKSUM_BYTES = 0x20, 0x04, 4
_ZSTD_DICTIONARY_ID_BYTES, _ZSTD_CONTENT_SIZE_BYTES = (0, 1, 2, 4), (0, 2, 4, 8)
_ZSTD_REPEATED_BYTE_BLOCK, _ZSTD_RESERVED_BLOCK, _MIN_ZSTD_BYTES = 1, 3, 4096


def parse_zstandard(source: CarvingSource, start: int) -> CarvedItem | None:
    flags = source.read_integer(start + _ZSTD_MAGIC_BYTES, 1)
    is_single_segment = bool(flags & _ZSTD_SINGLE_SEGMENT_FLAG)
    offset = start + _ZSTD_MAGIC_BYTES + 1 + (not is_single_segment)
    offset += _ZSTD_DICTIONARY_ID_BYTES[flags & 3]
    offset += _ZSTD_CONTENT_SIZE_BYTES[flags >> 6] or is_single_segment
    block_count = is_last = 0
    while not is_last:
        header = source.read_integer(offset, _ZSTD_BLOCK_HEADER_BYTES, is_little_endian=True)
        is_last, block_type, size = header & 1, header >> 1 & 3, header >> 3
        if not header or block_type == _ZSTD_RESERVED_BLOCK or size > _MAX_ZSTD_BLOCK_BYTES:
            return None
        offset += _ZSTD_BLOCK_HEADER_BYTES + (
            1 if block_type == _ZSTD_REPEATED_BYTE_BLOCK else size
        )
        block_count += 1
    offset += _ZSTD_CHECKSUM_BYTES if flags & _ZSTD_CHECKSUM_FLAG else 0
    if not start + _MIN_ZSTD_BYTES <= offset <= source.size:
        return None
    # One block with a plausible header can be chance; its stated content size must fit as well.
    if block_count == 1 and not (is_single_segment and flags >> 6 in (1, 2)):
        return None
    return create_archive(source, start, offset, "zst", None)
