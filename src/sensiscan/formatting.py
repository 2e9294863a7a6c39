"""Formats numbers, times and untrusted names for display."""

import math
import unicodedata

from sensiscan.types import Segment


def escape_invalid_utf8(text: str) -> str:
    """Replace the bytes of a file name that are not valid UTF-8 with \\xNN."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def escape_unprintable(text: str) -> str:
    """Escape control codes and direction marks, which could alter a terminal or disguise a name."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def escape_for_page(text: str) -> str:
    """Like `escape_unprintable`, but keep no-break and other spaces, which a browser displays."""
    if text.isprintable():
        return text
    return "".join(c if unicodedata.category(c) == "Zs" else escape_unprintable(c) for c in text)


def format_duration(seconds: float) -> str:
    """Format as 1:02 or 1:01:02."""
    minutes, second = divmod(int(seconds), 60)
    hour, minute = divmod(minutes, 60)
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def format_duration_tenths(seconds: float) -> str:
    whole_seconds, tenths = divmod(round(seconds * 10), 10)
    return f"{format_duration(whole_seconds)}.{tenths}"


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_span(span: Segment | tuple[float, float]) -> str:
    """Format a model's `Segment` in whole seconds, and an examiner's span in tenths."""
    if isinstance(span, Segment):
        return f"{format_duration(span.start)}-{format_duration(math.ceil(span.end))}"
    return "-".join(map(format_duration_tenths, span))
