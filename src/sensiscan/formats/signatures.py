"""Classifies a file by its header bytes and its name. An ambiguous file counts as video."""

import re
import struct
from enum import StrEnum

from sensiscan.formats.integrity import ReadAt

HEADER_BYTES = 4096


class MediaKind(StrEnum):
    VIDEO = "video"
    """Possibly video, by content or by name. Only decoding confirms it."""
    PICTURE = "picture"
    OTHER = "other"


def _compile_alternatives(*patterns: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(patterns), re.DOTALL)


MATROSKA_FILE_ID, MATROSKA_CLUSTER_ID = b"\x1a\x45\xdf\xa3", b"\x1f\x43\xb6\x75"
_MP4_FRAGMENT_BOX_TYPES = (b"styp", b"sidx", b"moof", b"emsg", b"prft")
_MP4_FILE_BOX_TYPES = (b"ftyp", b"mdat", b"wide", b"free", b"skip")
# The flags that follow the chunk's size have the animation bit set.
_ANIMATED_WEBP_PATTERN = (
    rb"RIFF....WEBPVP8X....[\x02\x06\x0a\x0e\x12\x16\x1a\x1e\x22\x26\x2a\x2e\x32\x36\x3a\x3e]"
)
_VIDEO_SIGNATURE = _compile_alternatives(
    rb"....(?:ftyp|styp|moov|moof|mdat|sidx|pnot)",  # MP4, QuickTime
    rb"\0...(?:wide|free|skip|junk|uuid)",  # QuickTime from before ftyp
    rb"\x1a\x45\xdf\xa3|\x1f\x43\xb6\x75",  # Matroska, WebM, and a DASH segment of either
    rb"\0...emsg|\0\0\0.prft",  # DASH segments that start with an event or a time
    rb"(?:RIFF|RF64|ON2 )....(?:AVI|AMV |CDXA|ON2f|4XMV)",
    _ANIMATED_WEBP_PATTERN,
    rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",  # ASF
    rb"\xb7\xd8\x00\x20\x37\x49\xda\x11",  # Windows recorded TV
    rb"\x06\x0e\x2b\x34\x02\x05\x01\x01",  # MXF
    rb"\x1f\x07\x00[\x3f\xbf]",  # DV
    rb"FLV\x01|[FCZ]WS[\x01-\x32]|OggS|\.RM[FP]|\.REC\0|GIF8[79]a|DKIF|YUV4MPEG2|NSV[fs]",
    rb"nut/multimedia|NuppelVideo|MythTVVideo|BIK[b-k]|KB2[a-n]|SMK[24]|BBCD|\x8aMNG",
    rb"\x84\x10\xff\xff\xff\xff|FILM\0\0|THP\0|MVhd|MLVI|....RED[12]|\0\nSMJPEG|aPv1",
    rb"DHAV|DAHUA|IMKH|HXV[ST]|\x11\xd2\xd3\xab\xba\xa9\xcf\x11",  # surveillance recorders
    rb"\x12\x00\x0a",  # raw AV1
    rb"\0\0\0?[\x80-\x83][\x02\x06\x0a\x0e][\x04-\x1f]",  # raw H.263
    rb"\0\0\x02\x80[\x01-\x03]",  # raw DNxHD
    rb"\0{2,64}\x01[\xb0\xb3\xb6\xba\xe0\x0f]",  # MPEG-1, -2, -4, VC-1
    rb"\0\0\x01\0\0\0\x01\x20|\0\0\x01\x20\0[\x84-\xff]",  # MPEG-4 without its sequence header
    rb"\0\0\0?\x01(?:\x09[\x10\x30\x50\xf0]\0|[\x40\x46]\x01|\0[\x79\xa1])",  # H.264, HEVC, VVC
    rb"\0\0\0\x01(?:[\x21\x41\x61\x25\x45\x65][\x88\x9a\x9b\xb8\xe0-\xe7]|[\x02\x26]\x01[\x80-\xff])",
    rb"\xff\xd8\xff\xe0..AVI1",  # Motion JPEG
    rb"\0\0\0\x0cjP  \r\n\x87\n....ftypmj[p2][2s]",  # Motion JPEG 2000
    rb"\0\0\0\0\x01\xbc\0\0..\0\0\0\0\xe1\xe2",  # GXF
    rb"....[\x11\x12\x44]\xaf......[\x08\x0f\x10\x18]\0",  # FLIC
    rb"...\xc5\x04\0\0\0.{12}\x0c\0\0\0",  # VC-1 test stream
    rb"\0\x01[\0-\x0f].\0\x01[\x10-\x1f][^\0]{2}",  # raw H.261
    rb"LUCAM-RECORDER|CI\x2c\0|\.R1M\0|Interplay MVE|FORM....WVQA|DEXA|LPF \0\x01",
    rb"AMV.{40}MP3|\xf5\x46\x7a\xbd\0\0\0\x02|ARMovie\n|TMAV|....icpf",
    rb"(?:\r\n)?--[^\r\n]{1,80}\r?\n(?i:content-type: ?image/jpeg)",  # a saved camera stream
)

# Searched for anywhere in the header bytes: recorders prepend proprietary headers, and recovered
# files start mid-stream. Each group is named after FFmpeg's demuxer for that format.
_START_CODE_SIGNATURE = re.compile(
    rb"\0\0\x01(?:(?P<mpeg>\xba(?:[\x21-\x2f].{7}|[\x44-\x7f].{9,16})\0\0\x01[\xbb-\xef])"
    rb"|(?P<h264>[\x27\x47\x67][\x42\x4d\x58\x64\x6e\x7a\xf4].[\x09-\x3e].{4,200}?\0\0\x01[\x28\x48\x68])"
    rb"|(?P<hevc>\x40\x01\x0c.\xff\xff))",
    re.DOTALL,
)
TS_SYNC_BYTE, TS_PACKET_BYTES = b"G", 188
TS_HAS_ADAPTATION_FIELD, _TS_HAS_PAYLOAD = 0x20, 0x10  # In the last byte of the packet header.
TS_HEADER_BYTES = 4
_TS_STRIDES = (TS_PACKET_BYTES, 192, 204)  # Plain, with a timecode, with error correction.
_MIN_PROBED_TS_PACKETS, _MAX_PROBED_TS_PACKETS = 3, 8
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_APPLICATION_SEGMENT = re.compile(rb"\xff\xd8\xff[\xe0-\xef]")
_MAX_JPEG_ENCODER_NAME_OFFSET = 64

_PNG_SIGNATURE, _PNG_CHUNK_HEADER, _PNG_CRC_BYTES = b"\x89PNG\r\n\x1a\n", struct.Struct(">I4s"), 4
_MAX_PNG_METADATA_CHUNKS = 1000

_FILE_START_SIGNATURE = _compile_alternatives(
    rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI |\x30\x26\xb2\x75\x8e\x66|FLV\x01|OggS\0\x02|GIF8"
)
_ISO_SEQUENCE_BRAND = re.compile(rb"msf1|avis|hev[cxms]")
_ISO_PICTURE_SIGNATURE = re.compile(rb"....ftyp(?:hei[cxms]|mif[12]|avif|crx |jp2 )", re.DOTALL)
_PICTURE_SIGNATURE = _compile_alternatives(
    rb"\xff\xd8\xff|\x89PNG\r\n|II[*+U]\0|MM\0[*+]|IIR[OS]|FUJIFILMCCD|8BPS|RIFF....WEBP|qoif",
    rb"BM....\0\0\0\0|\0\0\0\x0c(?:jP  |JXL )|\xff\x4f\xff\x51|\xff\x0a|v/1\x01|DDS \x7c",
    # ICO, with the plane count of its first image: the $UpCase table of NTFS starts alike.
    rb"\0\0\x01\0[\x01-\x20]\0...[\0\xff][\0\x01]\0|P[1-6]\s+[#\d]",
)
_AUDIO_SIGNATURE = _compile_alternatives(
    rb"ID3|\xff[\xe2-\xfd]|\x0b\x77|(?:RIFF|RF64)....WAVE",
    rb"fLaC|FORM....AIF|#!AMR|caff|MAC |wvpk|\.snd",
)
# AppleDouble files ("._a.mov"), and Recycle Bin index files ("$I1A2B3C.mov").
_SIDECAR_SIGNATURE = _compile_alternatives(
    rb"\0\x05\x16\x07\0\x02\0\0",
    rb"(?:\x01\0{7}.{16}|\x02\0{7}.{18}\0\0)(?:[A-Za-z]\0:|\\\0\\)\0",
)
_CHROMIUM_CACHE_MAGIC = bytes.fromhex("305c72a71b6dfbfc")
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x1a]")

_VIDEO_SUFFIXES = frozenset(
    """264 265 266 3g2 3gp 3gp2 3gpp amv asf av1 avc avi bik braw dav divx dv dvr-ms evo f4v flc
    fli flv g64 g64x gxf h261 h263 h264 h265 h266 hevc ifv insv ismv ivf lrv m1v m2p m2t m2ts
    m2v m4s m4v mj2 mjpeg mjpg mk3d mkv mov mp4 mpe mpeg mpg mpv mxf mxg nsv nut nuv obu ogm ogv
    qt r3d rm rmvb tod trp vc1 vob vro vvc webm wm wmv wtv xvid y4m yuv""".split()  # noqa: SIM905
)
_AMBIGUOUS_SUFFIXES = ("ts", "mts")  # TypeScript uses these too.


def detect_media_kind(header: bytes, name: str, read_at: ReadAt | None = None) -> MediaKind:
    """Classify a file by its first `HEADER_BYTES` bytes and its name; "" ignores the name.

    `read_at` is used only for a PNG whose metadata is longer than `header`.
    """
    if header.startswith(_CHROMIUM_CACHE_MAGIC):
        return MediaKind.OTHER  # Its body is carved, without the key and the HTTP headers.
    if has_video_suffix(header, name) or is_animated_png(header, read_at):
        return MediaKind.VIDEO
    if _ISO_PICTURE_SIGNATURE.match(header):
        ftyp_box = header[: int.from_bytes(header[:4])]
        return MediaKind.VIDEO if _ISO_SEQUENCE_BRAND.search(ftyp_box) else MediaKind.PICTURE
    if _VIDEO_SIGNATURE.match(header):
        return MediaKind.VIDEO
    if _PICTURE_SIGNATURE.match(header):
        return MediaKind.VIDEO if _may_be_motion_jpeg(header) else MediaKind.PICTURE
    return MediaKind.VIDEO if detect_stream_format(header) else MediaKind.OTHER


def is_animated_png(header: bytes, read_at: ReadAt | None) -> bool:
    """An acTL chunk precedes the image data, but may follow any amount of metadata."""
    offset, size = len(_PNG_SIGNATURE), _PNG_CHUNK_HEADER.size
    for _ in range(_MAX_PNG_METADATA_CHUNKS if header.startswith(_PNG_SIGNATURE) else 0):
        chunk_header = header[offset : offset + size]
        if read_at and len(chunk_header) < size:
            chunk_header = read_at(offset, size)
        content_size, tag = _PNG_CHUNK_HEADER.unpack(chunk_header.ljust(size, b"\0"))
        if tag in (b"acTL", b"IDAT") or not tag.isalpha():
            return bool(tag == b"acTL")
        offset += size + content_size + _PNG_CRC_BYTES
    return False


def has_video_suffix(header: bytes, name: str) -> bool:
    _, dot, suffix = name.rpartition(".")
    suffix = suffix.lower() if dot else ""
    return suffix in _VIDEO_SUFFIXES or (suffix in _AMBIGUOUS_SUFFIXES and not is_text(header))


def is_file_start(header: bytes) -> bool:
    """Return whether a self-contained video file starts here, rather than part of a stream."""
    return bool(_FILE_START_SIGNATURE.match(header))


def is_animated_webp(header: bytes) -> bool:
    return bool(re.match(_ANIMATED_WEBP_PATTERN, header, re.DOTALL))


def is_mp4_fragment(header: bytes) -> bool:
    return get_first_box_type(header) in _MP4_FRAGMENT_BOX_TYPES


def is_mp4_start(header: bytes) -> bool:
    return is_mp4_fragment(header) or get_first_box_type(header) in _MP4_FILE_BOX_TYPES


def is_text(header: bytes) -> bool:
    return not _CONTROL_CHARACTER.search(header)


def is_sidecar(header: bytes, size: int) -> bool:
    """Return whether the file only holds metadata of another file, whose suffix it copies."""
    return size <= HEADER_BYTES and bool(_SIDECAR_SIGNATURE.match(header))


def is_audio_format(header: bytes) -> bool:
    return bool(_AUDIO_SIGNATURE.match(header))


def get_first_box_type(header: bytes) -> bytes:
    """Return the four bytes that name the first box, if the file is an MP4 or a HEIF."""
    return header[4:8]


def detect_stream_format(header: bytes) -> str | None:
    """Return FFmpeg's name for a stream in `header` that can be decoded from any offset."""
    if find_transport_layout(header):
        return "mpegts"
    match = _START_CODE_SIGNATURE.search(header)
    return match.lastgroup if match else None


def find_transport_layout(header: bytes) -> tuple[int, int] | None:
    """Return the first sync byte's offset and the packet stride of an MPEG transport stream."""
    for stride in _TS_STRIDES:
        packet_count = min(_MAX_PROBED_TS_PACKETS, len(header) // stride)
        if packet_count < _MIN_PROBED_TS_PACKETS:
            continue
        offset = -1
        while (offset := header.find(TS_SYNC_BYTE, offset + 1, stride)) >= 0:
            is_in_sync = header[offset::stride].startswith(TS_SYNC_BYTE * packet_count)
            if is_in_sync and _has_ts_packet_headers(header[offset:], stride):
                return offset, stride
    return None


def _has_ts_packet_headers(packets: bytes, stride: int) -> bool:
    """Rule out text or flat colour that merely repeats the sync byte."""
    flags = packets[TS_HEADER_BYTES - 1 :: stride][:_MAX_PROBED_TS_PACKETS]
    has_content = all(flag & (TS_HAS_ADAPTATION_FIELD | _TS_HAS_PAYLOAD) for flag in flags)
    return has_content and not is_text(packets)


def _may_be_motion_jpeg(header: bytes) -> bool:
    """Video encoders omit the application segment of a photograph, or write their name in it."""
    return header.startswith(JPEG_START + b"\xff") and (
        not _JPEG_APPLICATION_SEGMENT.match(header)
        or b"Lavc" in header[:_MAX_JPEG_ENCODER_NAME_OFFSET]
        or JPEG_END + JPEG_START in header
    )
