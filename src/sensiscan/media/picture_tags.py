"""Reads a picture's orientation, time, device and GPS position from its EXIF directories."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from sensiscan.media.frame import FrameGeometry

_Tag, _GpsTag = ExifTags.Base, ExifTags.GPS
_GEOMETRY_BY_ORIENTATION = {
    2: FrameGeometry(flip_x=True),
    3: FrameGeometry(flip_x=True, flip_y=True),
    4: FrameGeometry(flip_y=True),
    5: FrameGeometry(transposed=True),
    6: FrameGeometry(transposed=True, flip_x=True),
    7: FrameGeometry(transposed=True, flip_x=True, flip_y=True),
    8: FrameGeometry(transposed=True, flip_y=True),
}
# The names are those of a video's tags where one exists, so that both are displayed alike.
_TEXT_TAGS = {
    "make": _Tag.Make,
    "model": _Tag.Model,
    "serial_number": _Tag.BodySerialNumber,
    "software": _Tag.Software,
}
_TIME_TAGS = {
    "creation_time": (_Tag.DateTimeOriginal, _Tag.OffsetTimeOriginal),
    "digitized_time": (_Tag.DateTimeDigitized, _Tag.OffsetTimeDigitized),
    "modification_time": (_Tag.DateTime, _Tag.OffsetTime),
}
_EXIF_TIME = re.compile(r"(\d{4}):(\d\d):(\d\d) (\d\d:\d\d:\d\d)")
_UTC_OFFSET = re.compile(r"[+-]\d\d:\d\d")
_MAX_TEXT_LENGTH = 256

Directory = Mapping[int, Any]


class ExifDirectories(NamedTuple):
    main: Directory
    """The first directory, merged with the Exif directory that it points to."""
    gps: Directory

    @classmethod
    def from_exif(cls, exif: Image.Exif) -> "ExifDirectories":
        tags = [_Tag.Orientation, *_TEXT_TAGS.values(), *sum(_TIME_TAGS.values(), ())]
        main = {tag: exif[tag] for tag in tags if tag in exif}
        return cls(exif.get_ifd(ExifTags.IFD.Exif) | main, exif.get_ifd(ExifTags.IFD.GPSInfo))

    @property
    def geometry(self) -> FrameGeometry:
        return _GEOMETRY_BY_ORIENTATION.get(self.main.get(_Tag.Orientation, 1), FrameGeometry())

    def build_tags(self) -> dict[str, str]:
        tags = {name: self._format_time(*pair) for name, pair in _TIME_TAGS.items()}
        for name in ("digitized_time", "modification_time"):
            if tags[name][:19] == tags["creation_time"][:19]:
                del tags[name]
        tags |= {name: _decode_text(self.main.get(tag)) for name, tag in _TEXT_TAGS.items()}
        tags["location"] = self._format_position()
        return {name: value for name, value in tags.items() if value}

    def _format_time(self, time_tag: int, offset_tag: int) -> str:
        """Return ISO 8601, which has an offset only if the camera recorded one."""
        text, offset = (_decode_text(self.main.get(tag)) for tag in (time_tag, offset_tag))
        if not text.strip("0: "):
            return ""
        if not (match := _EXIF_TIME.fullmatch(text)):
            return text
        return match.expand(r"\1-\2-\3T\4") + (offset if _UTC_OFFSET.fullmatch(offset) else "")

    def _format_position(self) -> str:
        """Return ISO 6709 in decimal degrees, or "" if the position is incomplete or invalid."""
        text = ""
        for tag, hemisphere_tag, hemispheres, limit, width in (
            (_GpsTag.GPSLatitude, _GpsTag.GPSLatitudeRef, ("N", "S"), 90, 9),
            (_GpsTag.GPSLongitude, _GpsTag.GPSLongitudeRef, ("E", "W"), 180, 10),
        ):
            hemisphere, parts = _decode_text(self.gps.get(hemisphere_tag)), self.gps.get(tag)
            if hemisphere not in hemispheres or not isinstance(parts, tuple):
                return ""
            degrees = sum(float(part) / 60**index for index, part in enumerate(parts[:3]))
            if not 0 <= degrees <= limit:  # Also false for NaN, from a denominator of 0.
                return ""
            text += f"{'+-'[hemispheres.index(hemisphere)]}{degrees:0{width}.6f}"
        return f"{text}/"


def _decode_text(value: object) -> str:
    if isinstance(value, str):
        value = value.encode("latin-1", "replace")  # Pillow's decoding; cameras write UTF-8.
    if not isinstance(value, bytes):
        return ""
    text = value.partition(b"\0")[0][:_MAX_TEXT_LENGTH].strip()
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("latin-1")
