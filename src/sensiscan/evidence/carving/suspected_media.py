"""Recognises a file that is probably media, although the carver finds no frame in it."""

import re

from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.formats.signatures import HEADER_BYTES, has_video_suffix, is_text
from sensiscan.reasons import Reason, ReasonCode

_MAX_TESTED_BYTES = 1 << 24
# Each is long enough to remain improbable under any key: (offset, bytes, description).
_XOR_SIGNATURES = (
    (0, b"\x1a\x45\xdf\xa3", "video (mkv)"),
    (4, b"ftyp", "video or picture (mp4, heic)"),
    (8, b"AVI LIST", "video (avi)"),
    (0, b"FLV\x01", "video (flv)"),
    (0, b"\x30\x26\xb2\x75\x8e\x66", "video (asf)"),
    (0, b"\x00\x00\x01\xba\x44\x00", "video (mpg)"),
    (0, b"\xff\xd8\xff\xe0\x00\x10", "picture (jpg)"),
    (6, b"Exif\0\0", "picture (jpg)"),
    (0, b"\x89PNG\r\n", "picture (png)"),
    (0, b"GIF89a", "picture (gif)"),
)
_DOWNLOAD_SUFFIX = re.compile(
    r"\.(?:part|partial|crdownload|opdownload|download|!ut|!qb|bc!|tmp|temp)$", re.IGNORECASE
)


def explain_suspected_media(source: RandomAccessSource, header: bytes, name: str) -> Reason | None:
    if len(header) < HEADER_BYTES:
        return None
    for offset, magic, description in _XOR_SIGNATURES:
        key = header[offset] ^ magic[0]
        is_match = key and header[offset + 1] ^ key == magic[1] and not is_text(header)
        if is_match and header.startswith(bytes(byte ^ key for byte in magic), offset):
            message = f"probably a {description} that is scrambled by XOR with 0x{key:02x}"
            return ReasonCode.MEDIA_REMNANT.describe(message)
    if has_video_suffix(header, _DOWNLOAD_SUFFIX.sub("", name)):
        message = "named like an unfinished download of a video, but no frame was found in it"
    elif not header.strip(b"\0"):
        message = "zeros and then compressed data: it may be media whose header was never written"
    else:
        return None
    from sensiscan.formats import carving

    kind = carving.classify_remainder(source.read_at, 0, min(source.size, _MAX_TESTED_BYTES))
    is_dense = kind is carving.RemainderKind.DENSE
    return ReasonCode.MEDIA_REMNANT.describe(message) if is_dense else None
