"""Reads the recording time, device and GPS position from a video's metadata tags."""

import re
from collections.abc import Mapping

# Matched against the key's last component. Apple's `creationdate` has a time zone, so it is first.
_TIME_KEYS = ("creationdate", "creation_time", "date_recorded", "creation_date", "date")
_DEVICE_KEYS = ("make", "manufacturer", "model")
_POSITION_KEY = re.compile("location|xyz|gps", re.IGNORECASE)
_ISO_6709 = re.compile(r"([+-])(\d\d(?:\.\d+)?)([+-])(\d{3}(?:\.\d+)?)(?:[+-][\d.]+)?(?:CRS.*)?/?")


def describe_recording(tags: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return (caption, value) rows. An unrecognised tag is captioned with its key."""
    remaining = {key: value for key, value in tags.items() if value.strip()}
    keys = {key.lower().rpartition(".")[2]: key for key in remaining}
    rows = []
    if time_key := _find_time_key(remaining):
        rows.append(("Recorded", remaining.pop(time_key)))
    if device := [remaining.pop(keys[name]) for name in _DEVICE_KEYS if name in keys]:
        rows.append(("Device", " ".join(dict.fromkeys(device))))
    for key, value in list(remaining.items()):
        if match := _match_position(key, value):
            rows.append(("GPS position", _format_position(match)))
            del remaining[key]
    return [*dict.fromkeys(rows), *((f"Tag {key}", value) for key, value in remaining.items())]


def find_recording_time(tags: Mapping[str, str]) -> str | None:
    """Return the time as the recording device wrote it."""
    key = _find_time_key(tags)
    return key and tags[key].strip()


def find_position(tags: Mapping[str, str]) -> tuple[float, float] | tuple[None, None]:
    """Return the latitude and longitude in decimal degrees."""
    for key, value in tags.items():
        if match := _match_position(key, value):
            return float(match[1] + match[2]), float(match[3] + match[4])
    return None, None


def _find_time_key(tags: Mapping[str, str]) -> str | None:
    keys = {key.lower().rpartition(".")[2]: key for key, value in tags.items() if value.strip()}
    return next((keys[name] for name in _TIME_KEYS if name in keys), None)


def _match_position(key: str, value: str) -> re.Match[str] | None:
    """Match an ISO 6709 position in decimal degrees, as phones write it."""
    match = _ISO_6709.fullmatch(value.strip()) if _POSITION_KEY.search(key) else None
    return match if match and float(match[2]) <= 90 and float(match[4]) <= 180 else None


def _format_position(match: re.Match[str]) -> str:
    latitude, longitude = (re.sub(r"^0+(?=\d)", "", match[group]) for group in (2, 4))
    north_south, east_west = "N" if match[1] == "+" else "S", "E" if match[3] == "+" else "W"
    return f"{latitude}° {north_south}, {longitude}° {east_west}"
