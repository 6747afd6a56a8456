"""Durations in seconds, and times in seconds since 1970."""

import re
from datetime import UTC, datetime
from functools import lru_cache

import msgspec

from scheduler.events.errors import InvalidEvent, quote

_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_NUMBER = r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+"
_PART = re.compile(rf"({_NUMBER})\s?(ms|s|m|h|d)\s?")
_LONGEST_SECONDS = 100 * 365 * 86400
_YEARS = range(1970, 3000)


def parse_duration(value: str | float, field: str) -> float:
    seconds = _seconds_in(value.strip()) if isinstance(value, str) else value
    if seconds is None:
        example = 'give seconds, or text like "500ms", "30s", "5m" or "1h30m"'
        raise InvalidEvent(field, f"{quote(value)} is not a duration; {example}")
    if not 0 <= seconds <= _LONGEST_SECONDS:
        raise InvalidEvent(field, f"{quote(value)} is out of range; give from 0 to 100 years")
    return float(seconds)


def parse_ttl(value: str | float | None, field: str = "ttl") -> float | None:
    if value is None:
        return None
    if (seconds := parse_duration(value, field)) == 0:
        raise InvalidEvent(field, "0 would expire at once; leave it out to never expire")
    return seconds


def parse_time(value: str, field: str) -> float:
    try:
        moment = msgspec.convert(value.strip(), datetime)
    except msgspec.ValidationError:
        moment = None
    if moment is None or moment.tzinfo is None:
        problem = "is not a time" if moment is None else "has no zone"
        cure = 'write it like "2027-01-05T09:00:00Z" or "2027-01-05T10:00:00+01:00"'
        raise InvalidEvent(field, f"{quote(value)} {problem}; {cure}")
    if moment.year not in _YEARS:
        raise InvalidEvent(field, f"{quote(value)} is out of range; give a year from 1970 to 2999")
    return round(moment.timestamp(), 3)


def _seconds_in(text: str) -> float | None:
    if not text or len(text) > 64:
        return None
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if _PART.sub("", text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))


def show_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1 if seconds < 10 else None):g}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    parts = [(days, "d"), (hour, "h"), (minute, "m"), (second, "s")]
    first = next(i for i, (number, _) in enumerate(parts) if number)
    return "".join(f"{number}{unit}" for number, unit in parts[first : first + 2] if number)


def show_time(seconds: float) -> str:
    """A time for a message, to the second."""
    return timestamp(seconds)[:-5] + "Z"


def milliseconds(seconds: float) -> int:
    """A time in whole milliseconds, as it is published."""
    return int(seconds * 1000 + 0.0005)


def timestamp(seconds: float) -> str:
    """A time as RFC 3339 text, in UTC and to the millisecond."""
    minute, thousandths = divmod(milliseconds(seconds), 60_000)
    return f"{_minute(minute)}:{thousandths // 1000:02d}.{thousandths % 1000:03d}Z"


@lru_cache(16)
def _minute(number: int) -> str:
    return datetime.fromtimestamp(60 * number, UTC).isoformat(timespec="minutes")[:-6]
