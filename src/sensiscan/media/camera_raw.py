"""Finds the JPEG preview and the EXIF directories of a camera's raw file."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from PIL import ExifTags, Image

from sensiscan.media.picture_tags import ExifDirectories

_Tag = ExifTags.Base
# Canon CR2 and CR3, Olympus, Panasonic and Fujifilm.
_RAW_SIGNATURE = re.compile(
    rb"II\*\0....CR\x02|....ftypcrx |IIR[OS]|MMOR|IIU\0|FUJIFILM", re.DOTALL
)
_TIFF_SIGNATURES = {b"II": b"II*\0", b"MM": b"MM\0*"}
_RAW_SUFFIXES = frozenset(
    "3fr arw cr2 dcr dng erf iiq kdc mef mos nef nrw pef sr2 srf srw".split()  # noqa: SIM905
)
_SENSOR_INTERPRETATIONS = (32803, 34892)  # A colour filter array, and linear raw data.
_JPEG_START = re.compile(rb"\xff\xd8\xff[\xc0\xc4\xdb\xe0-\xef\xfe]")
_DCT_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # Sensor data uses 0xC3, the lossless process.
_START_OF_SCAN, _MAX_SEGMENT_COUNT, _MAX_CANDIDATE_COUNT = 0xDA, 256, 4096
_CR3_HEADER_BYTES = 1 << 20


def is_camera_raw(content: bytes, name: str) -> bool:
    if _RAW_SIGNATURE.match(content):
        return True
    if content[:4] not in _TIFF_SIGNATURES.values():
        return False
    with suppress(Exception):  # Pillow raises many types on a corrupt directory.
        exif = _load_directory(content)
        if (
            _Tag.DNGVersion in exif
            or (_Tag.Make in exif and _Tag.SubIFDs in exif)
            or exif.get(_Tag.PhotometricInterpretation) in _SENSOR_INTERPRETATIONS
        ):
            return True
    return name.rpartition(".")[2].lower() in _RAW_SUFFIXES


def find_preview(content: bytes) -> int | None:
    """Return the offset of the JPEG with the most pixels. Each maker indexes them differently."""
    previews = [
        (math.prod(size), -match.start())
        for match in islice(_JPEG_START.finditer(content), _MAX_CANDIDATE_COUNT)
        for size in _read_jpeg_size(content, match.start())
    ]
    return -max(previews)[1] if previews else None


def _read_jpeg_size(content: bytes, start: int) -> Iterator[tuple[int, int]]:
    """Yield the size if the segments from `start` on lead to a frame header and then a scan."""
    offset, size = start + 2, None
    for _ in range(_MAX_SEGMENT_COUNT):
        header = content[offset : offset + 9].ljust(9, b"\0")
        if header[0] != 0xFF:
            return
        if header[1] in _DCT_FRAME_MARKERS and header[4] == 8:
            size = int.from_bytes(header[7:9]), int.from_bytes(header[5:7])
        elif header[1] == _START_OF_SCAN:
            yield from [size] if size else []
            return
        offset += 2 + int.from_bytes(header[2:4])


def read_raw_directories(content: bytes) -> ExifDirectories:
    """They are empty for Fujifilm's format, which has them only in its preview."""
    if content[:2] in _TIFF_SIGNATURES:
        return ExifDirectories.from_exif(_load_directory(content))
    # A CR3 stores the main, Exif and GPS directories as a TIFF file each, in boxes.
    header = content[:_CR3_HEADER_BYTES]
    main, exif, gps = (
        dict(_load_directory(data)) if (data := header.partition(box_type)[2]) else {}
        for box_type in (b"CMT1", b"CMT2", b"CMT4")
    )
    return ExifDirectories(exif | main, gps)


def _load_directory(content: bytes) -> Image.Exif:
    signature = _TIFF_SIGNATURES[content[:2]]
    exif = Image.Exif()
    exif.load_from_fp(io.BytesIO(content if content[:4] == signature else signature + content[4:]))
    return exif
