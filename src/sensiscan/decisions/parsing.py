"""Parses the values that the command line, tables and VICS files have in common."""

import re
from datetime import UTC, datetime

from sensiscan.case.decision_recorder import DecisionChange, build_category_change
from sensiscan.case.records import Outcome, Span
from sensiscan.errors import UsageError
from sensiscan.time_parsing import parse_time

_OUTCOMES = {
    **dict.fromkeys(("confirmed", "confirm"), Outcome.CONFIRMED),
    **dict.fromkeys(("rejected", "reject"), Outcome.REJECTED),
    **dict.fromkeys(("undecided", "unreviewed", ""), Outcome.UNDECIDED),
}


def parse_span(text: str) -> Span:
    """Parse START-END, each in seconds, mm:ss or hh:mm:ss."""
    start_text, _, end_text = text.partition("-")
    start, end = parse_time(start_text), parse_time(end_text)
    if start is None or end is None:
        raise UsageError(f"a span is START-END, as in 12.5-19 or 1:05-1:30, not {text!r}")
    return Span(start, end)


def parse_spans(text: str) -> list[Span]:
    return [parse_span(part) for part in text.split(";") if part.strip()]


def parse_outcome(text: str) -> Outcome:
    if (outcome := _OUTCOMES.get(text.strip().casefold())) is None:
        raise UsageError(f"a decision is confirmed, rejected or empty, not {text!r}")
    return outcome


def parse_category(digest: str, text: str) -> DecisionChange:
    if not re.fullmatch(r"[0-9]{1,9}([.,]0)?", text):
        raise UsageError(f"a category is a number from 0 to 9, not {text!r}")
    return build_category_change(digest, int(re.split("[.,]", text)[0]))


def parse_timestamp(text: str) -> str | None:
    """Return the time as the audit log writes it. Without an offset, it is taken as UTC."""
    if not text:
        return None
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).isoformat("T", "seconds")
    except (ValueError, OverflowError):
        raise UsageError(f"a time must be in ISO 8601, not {text!r}") from None
