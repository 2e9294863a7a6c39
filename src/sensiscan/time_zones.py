"""Converts and formats file times, whose zone may be unknown."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache

from sensiscan.errors import UsageError

_EPOCH = datetime(1970, 1, 1)
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])([01]?\d|2[0-3])(?::?([0-5]\d))?")


def normalize_zone_name(text: str) -> str:
    """Validate the value of --timezone. Return a name that starts with a letter."""
    if (zone := _find_zone(text.strip())) is None:
        raise UsageError(
            f"--timezone {text!r} is unknown: give an IANA name such as America/Sao_Paulo, "
            "or an offset such as -03:00"
        )
    return str(zone)


def convert_to_utc(wall_clock: float | None, zone_name: str) -> float | None:
    """Return `wall_clock` unchanged if `zone_name` names no zone."""
    if wall_clock is not None and (zone := _find_zone(zone_name)):
        with suppress(OverflowError, ValueError):
            return (_EPOCH + timedelta(seconds=wall_clock)).replace(tzinfo=zone).timestamp()
    return wall_clock


def format_file_time(timestamp: float | None, zone_name: str | None = None) -> str | None:
    """Format as ISO 8601, with Z or an offset only if the zone is known. None stands for UTC.

    Return None for an out-of-range date from a corrupt file system.
    """
    if timestamp is None:
        return None
    try:
        time = _EPOCH + timedelta(seconds=timestamp)
        if zone_name and (zone := _find_zone(zone_name)):
            time = time.replace(tzinfo=UTC).astimezone(zone)
    except (OverflowError, ValueError):
        return None
    return time.isoformat(timespec="seconds") + ("" if zone_name else "Z")


@cache
def _find_zone(name: str) -> tzinfo | None:
    if match := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    # Imported late, since it is slow to import and most cases have no zone.
    from zoneinfo import ZoneInfo

    with suppress(LookupError, ValueError, OSError):
        # Excludes "local" and "unknown", and "localtime", which depends on the reading machine.
        return ZoneInfo(name) if name[:1].isupper() else None
    return None
