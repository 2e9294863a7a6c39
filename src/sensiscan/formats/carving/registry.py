"""The signatures that the carver searches for, each with the parser that validates a hit."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from sensiscan.formats.carving import (
    archives,
    compressed,
    containers,
    encoded_text,
    headerless,
    mp4,
    nal_runs,
    pictures,
    streams,
    tiff,
)
from sensiscan.formats.carving.items import CarvedItem
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.kernels.signature_search import SignatureSet

LengthParser = Callable[[CarvingSource, int], CarvedItem | None]


class CarvingSignature(NamedTuple):
    pattern: bytes
    """8 to 16 bytes; see `SignatureSet`."""
    parse: LengthParser
    offset: int = 0
    """Of the pattern in the file."""
    is_partial: bool = False
    """It marks the inside of a file, so it is ignored within any other item."""


def _create_partial(pattern: bytes, parse: LengthParser, offset: int = 0) -> CarvingSignature:
    return CarvingSignature(pattern, parse, offset, is_partial=True)


_parse_h264 = partial(streams.parse_raw_stream, streams.H264_SYNTAX)
_parse_hevc = partial(streams.parse_raw_stream, streams.HEVC_SYNTAX)
_parse_mpeg2 = partial(streams.parse_raw_stream, streams.MPEG2_SYNTAX)
_parse_mpeg4 = partial(streams.parse_raw_stream, streams.MPEG4_SYNTAX)
RAW_STREAM_PARSERS = (_parse_h264, _parse_hevc, _parse_mpeg2, _parse_mpeg4)
_H264_SPS = rb"[\x27\x47\x67][\x42\x4d\x58\x64\x6e\x7a\xf4\x2c].[\x09-\x3e]"

VIDEO_SIGNATURES = (
    CarvingSignature(rb"ftyp[ -~][ -~][ -~].", mp4.parse_mp4, 4),
    _create_partial(rb"wide....mdat", mp4.parse_mdat, 4),
    _create_partial(rb"mdat....", mp4.parse_mdat, 4),
    _create_partial(rb"moov\0\0\0[\x6c\x78]mvhd", mp4.parse_moov, 4),
    _create_partial(rb"moof\0\0\0\x10mfhd", mp4.parse_fragments, 4),
    _create_partial(rb"vmhd\0\0\0[\0\x01]", headerless.parse_video_track, 4),
    _create_partial(nal_runs.H264_SLICE, nal_runs.parse_nal_run),
    _create_partial(nal_runs.HEVC_SLICE, nal_runs.parse_nal_run),
    CarvingSignature(rb"\x1a\x45\xdf\xa3[\x01\x10\x40\x80-\xff]...", containers.parse_matroska),
    _create_partial(rb"\x1f\x43\xb6\x75....", containers.parse_matroska_clusters),
    _create_partial(headerless.MATROSKA_BLOCK, headerless.parse_matroska_blocks),
    CarvingSignature(rb"RIFF....AVI LIST", containers.parse_avi),
    _create_partial(rb"0[0-3]d[bc]...\0", containers.parse_avi_chunks),
    CarvingSignature(rb"FLV\x01[\0-\x0f]\0\0\0\x09", containers.parse_flv),
    _create_partial(
        rb"\x09[\0-\x07].....\0\0\0\0[\x12\x14\x17\x1c\x22\x24\x27\x2c]",
        containers.parse_flv_tags,
    ),
    CarvingSignature(rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11\xa6\xd9", containers.parse_asf),
    _create_partial(headerless.ASF_PACKET + b"...", headerless.parse_asf_packets),
    CarvingSignature(rb"OggS\0\x02\0\0", containers.parse_ogg),
    _create_partial(rb"OggS\0[\0\x01]..", containers.parse_ogg),
    CarvingSignature(
        rb"\x06\x0e\x2b\x34\x02\x05\x01\x01\x0d\x01\x02\x01\x01\x02", containers.parse_mxf
    ),
    CarvingSignature(rb"\.RMF\0\0\0[\x10\x12]", containers.parse_real_media),
    CarvingSignature(rb"DKIF\0\0\x20\0", containers.parse_ivf),
    # The program association table, and the header of a video packet.
    CarvingSignature(rb"G[\x40\x60]\0[\x10-\x1f]\0\0\xb0.", streams.parse_transport_stream),
    CarvingSignature(
        rb"\0\0\x01[\xe0-\xef]..[\x80-\x8f][\x80-\xff]", streams.parse_transport_stream
    ),
    CarvingSignature(rb"\0\0\x01\xba[\x21-\x2f\x44-\x7f]...", streams.parse_program_stream),
    CarvingSignature(rb"DHAV[\xf0\xf1\xfb-\xfd]...", streams.parse_dahua),
    CarvingSignature(
        rb"\x1f\x07\0[\x3f\xbf][\x68-\x7f\xf8-\xff]..[\x78-\x7f\xf8-\xff]", streams.parse_dv
    ),
    CarvingSignature(rb"\0\0\x01" + _H264_SPS + b".", _parse_h264),
    CarvingSignature(rb"\0\0\x01\x09[\x10\xf0]\0\0[\0\x01][\x01\x27\x67]", _parse_h264),
    _create_partial(rb"\0\0\x01[\x21\x41\x61][\x9a\x9b\xe0-\xe7]...", _parse_h264),
    CarvingSignature(rb"\0\0\x01\x40\x01\x0c.\xff\xff", _parse_hevc),
    CarvingSignature(rb"\0\0\x01\x46\x01[\x10\x50]\0\0\0\x01\x40", _parse_hevc),
    _create_partial(rb"\0\0\x01\x02\x01[\xc0-\xe7]..", _parse_hevc),
    CarvingSignature(rb"\0\0\x01\xb3[\x01-\xff]..[\x11-\xef]", _parse_mpeg2),
    CarvingSignature(rb"\0\0\x01\xb0.\0\0\x01[\xb2\xb5]", _parse_mpeg4),
    _create_partial(rb"\0\0\x01\xb6[\x10-\x7f]...", _parse_mpeg4),
    _create_partial(encoded_text.HEX_MP4_START, partial(encoded_text.parse_hex_video, "mp4")),
    _create_partial(encoded_text.HEX_MATROSKA_START, partial(encoded_text.parse_hex_video, "mkv")),
    _create_partial(encoded_text.UUENCODED_START, encoded_text.parse_uuencoded_video),
)
PICTURE_SIGNATURES = (
    CarvingSignature(rb"\xff\xd8\xff[\xc0-\xc4\xdb\xdd\xe0-\xef\xfe]....", pictures.parse_jpeg),
    CarvingSignature(rb"\x89PNG\r\n\x1a\n\0\0\0", pictures.parse_png),
    _create_partial(rb"IDAT....", headerless.parse_png_chunks, 4),
    _create_partial(rb"\xff\xda\0\x0c\x03......\0\x3f\0", headerless.parse_jpeg_scan),
    CarvingSignature(rb"GIF8[79]a..", pictures.parse_gif),
    _create_partial(headerless.GIF_FRAME, headerless.parse_gif_frames),
    _create_partial(rb"ANMF...\0", headerless.parse_webp_frames),
    CarvingSignature(rb"WEBPVP8[ LX]", pictures.parse_webp, 8),
    CarvingSignature(
        rb"[\x28\x34\x38\x6c\x7c]\0\0\0..\0\0..[\0\xff][\0\xff]\x01\0[\x01-\x20]\0",
        pictures.parse_bmp,
        14,
    ),
    CarvingSignature(rb"II\*\0....", tiff.parse_tiff),
    CarvingSignature(rb"MM\0\*....", tiff.parse_tiff),
)
ARCHIVE_SIGNATURES = (
    CarvingSignature(rb"PK\x03\x04[\x0a-\x3f][\0-\x14]..[\0-\x63]\0", archives.parse_zip),
    CarvingSignature(rb"7z\xbc\xaf\x27\x1c\0.", archives.parse_seven_zip),
    CarvingSignature(rb"Rar!\x1a\x07[\0\x01].", archives.parse_rar),
    CarvingSignature(rb"ustar[\0 ][0 ][0\0]", archives.parse_tar, archives.TAR_MAGIC_OFFSET),
    CarvingSignature(
        rb"\x1f\x8b\x08[\0-\x1f]....[\0\x02\x04][\0-\x13\xff]",
        partial(compressed.parse_compressed_stream, "gz"),
    ),
    CarvingSignature(rb"\xfd7zXZ\0\0.", partial(compressed.parse_compressed_stream, "xz")),
    CarvingSignature(rb"BZh[1-9]1AY&SY", partial(compressed.parse_compressed_stream, "bz2")),
    CarvingSignature(
        rb"\x28\xb5\x2f\xfd[\0\x04\x60\x64\x80\x84\xa0\xa4\xc0\xc4]...", compressed.parse_zstandard
    ),
)
SIGNATURES = VIDEO_SIGNATURES + PICTURE_SIGNATURES + ARCHIVE_SIGNATURES


@cache
def get_signature_set() -> SignatureSet:
    return SignatureSet([signature.pattern for signature in SIGNATURES])
