"""Parses a position in a video, as people write it."""

import re

_NUMBER = r"[0-9]{1,9}(?:[.,][0-9]*)?|[.,][0-9]+"
_COLON_TIME = re.compile(
    r"(?:([0-9]{1,4}):(?=[0-5]?[0-9]:))?([0-9]{1,6}):([0-5]?[0-9](?:[.,][0-9]+)?)"
)
_UNIT_TIME = re.compile(
    rf"(?:({_NUMBER})h)?(?:({_NUMBER})m(?:in)?)?(?:({_NUMBER})(?:s|sec|seconds)?)?"
)
_SCIENTIFIC_NUMBER = re.compile(r"[0-9](?:[.,][0-9]+)?e[+-]0?[0-9]")
_THOUSANDS_WITH_DECIMALS = re.compile(r"[0-9]{1,3}([.,'])[0-9]{3}(?!\1)[.,][0-9]+")
_AMBIGUOUS_UNIT = re.compile(r"[0-9]\s+[0-9]{1,2}(?![0-9])|h\s*[0-9.,]+\s*$")
"""`1 15` is not 115 s, and the 30 in `1h30` is more likely minutes than seconds."""


def parse_time(text: str) -> float | None:
    """Parse 75.5, 75,5, 1:15.5, 0:01:15.5 or 1m15.5s as seconds. Return None for other text."""
    if _AMBIGUOUS_UNIT.search(text.lower()):
        return None
    text = "".join(text.lower().split())
    if _SCIENTIFIC_NUMBER.fullmatch(text):
        return float(text.replace(",", "."))
    if thousands := _THOUSANDS_WITH_DECIMALS.fullmatch(text):
        text = text.replace(thousands[1], "")
    match = _COLON_TIME.fullmatch(text) or _UNIT_TIME.fullmatch(text)
    if not text or not match:
        return None
    hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
    return 3600 * hours + 60 * minutes + seconds
