"""Parsing `since`, `until` and `at`, which bound a search of history."""

from contextlib import suppress
from datetime import datetime, timedelta
from math import inf

from scheduler.events.durations import parse_duration, parse_time
from scheduler.events.errors import InvalidEvent, quote

Past = datetime | timedelta | str  # A time with a zone, or how long ago, as in "30d".


def read_past(value: Past | None, field: str, now: float) -> float | None:
    """Returns the time in seconds since 1970. Raises InvalidEvent."""
    if value is None:
        return None
    if isinstance(value, timedelta):
        return now - abs(value.total_seconds())
    return parse_past(value.isoformat() if isinstance(value, datetime) else value, field, now)


def parse_past(text: object, field: str, now: float) -> float:
    """Parses RFC 3339, or how long ago. Raises InvalidEvent."""
    if isinstance(text, str) and ":" in text:
        return parse_time(text, field)
    if isinstance(text, str) and text.strip()[-1:].isalpha():  # A bare number is ambiguous.
        with suppress(InvalidEvent):
            return now - parse_duration(text, field)
    cure = 'give how long ago, like "30d", or a time like "2027-01-05T09:00:00Z"'
    raise InvalidEvent(field, f"{quote(text)} is not a time; {cure}")


def window(
    since: Past | None, until: Past | None, at: Past | None, now: float
) -> tuple[float, float]:
    """The first and last moment. `at` stands for both, and an open end is infinite."""
    if at is not None and (since is not None or until is not None):
        raise InvalidEvent("at", "stands for both since and until; give it or them")
    first = read_past(since, "since", now) if at is None else read_past(at, "at", now)
    last = read_past(until, "until", now) if at is None else first
    return -inf if first is None else first, inf if last is None else last
