"""Times as a person types and reads them, in the local zone."""

import math
import re
from datetime import UTC, date, datetime, time, timedelta

from allot.client.window import parse_past
from scheduler.events.durations import parse_duration, parse_time, timestamp
from scheduler.events.errors import InvalidEvent, quote

_LOCAL = re.compile(
    r"(?:(today|tomorrow|[0-9]{4}-[0-9]{2}-[0-9]{2})\s+)?([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?"
)
_IN_A_MESSAGE = re.compile(
    r"\b(at|before|by|from|is|until:?) ([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}Z)(?![^\s.,;:)])"
)
_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_PAST_FORMS = '2h, 30d, 15:00, "yesterday 15:00", 2027-01-05 or 2027-01-05T09:00:00Z'
_DAYS = {"today": 0, "tomorrow": 1}
_FORMS = '09:00, "tomorrow 09:00", "2027-01-05 09:00", +2h or 2027-01-05T09:00:00Z'


def read(text: str, name: str, now: float, after: float | None = None) -> float:
    """Reads RFC 3339, a local time, or a duration from now. Raises InvalidEvent.

    A time of day with no day is the next one after `after`, or else after `now`.
    """
    text = text.strip()
    if text.startswith("+"):
        # A whole second, so that a time which is printed can be typed again.
        return math.ceil(now + parse_duration(text[1:], name))
    try:
        if local := _LOCAL.fullmatch(text.lower()):
            return _read_local(local, name, now, now if after is None else after)
        return parse_time(text, name)
    except InvalidEvent as error:
        if local:
            raise
        problem = str(error).removeprefix(f"{name}: ").rpartition("; ")[0]
    except (ValueError, OverflowError) as error:
        problem = f"{quote(text)} is not a time ({error})"
    raise InvalidEvent(name, f"{problem}; write it like {_FORMS}")


def read_past(
    text: str, name: str, now: float, after: float | None = None, utc_days: bool = False
) -> float:
    """Reads RFC 3339, a local time, a day, or how long ago. Raises InvalidEvent.

    A time of day with no day is the first after `after`, or else the last before `now`.
    """
    text, today = text.strip(), date.fromtimestamp(now)
    words = text.lower()
    for word, days in (("today", 0), ("yesterday", 1)):
        words = words.replace(word, str(today - timedelta(days)))
    try:
        if _DAY.fullmatch(words):
            zone = UTC if utc_days and _DAY.fullmatch(text) else None
            return max(datetime.fromisoformat(words).replace(tzinfo=zone).timestamp(), 0.0)
        if not (local := _LOCAL.fullmatch(words)):
            plain = text if ":" in text else words.removeprefix("-").removesuffix("ago")
            return max(parse_past(plain, name, now), 0.0)
        if local[1] or after is not None:
            return _read_local(local, name, now, 0.0 if local[1] else after or 0.0)
        recent = (today, today - timedelta(1))
        moments = [at for day in recent for at in _moments(datetime.combine(day, _clock(local)))]
        return max(at for at in moments if at <= now)
    except (ValueError, OverflowError, InvalidEvent):
        problem = f"{quote(text)} is not a time; write it like {_PAST_FORMS}"
        raise InvalidEvent(name, problem) from None


def _read_local(found: re.Match[str], name: str, now: float, after: float) -> float:
    word, clock = found[1], _clock(found)
    if word is None:
        day = date.fromtimestamp(after)
        if max(_moments(datetime.combine(day, clock))) <= after:
            day += timedelta(1)
    elif word in _DAYS:
        day = date.fromtimestamp(now) + timedelta(_DAYS[word])
    else:
        day = date.fromisoformat(word)
    first, second = _moments(datetime.combine(day, clock))
    if first > second:
        problem = f"there is no {clock:%H:%M} on {day}, as the clocks go forward"
        raise InvalidEvent(name, f"{problem}; give another time")
    return parse_time(timestamp(first if first > after or second <= after else second), name)


def _clock(found: re.Match[str]) -> time:
    return time(int(found[2]), int(found[3]), int(found[4] or 0))


def _moments(local: datetime) -> tuple[float, float]:
    """Returns the two timestamps that a local time may mean.

    They are equal for an ordinary time. The first is earlier if daylight saving repeats the time,
    and later if it skips the time.
    """
    return local.replace(fold=0).timestamp(), local.replace(fold=1).timestamp()


def show(moment: str) -> str:
    """Formats RFC 3339 as "14:20", "tomorrow 09:00:30" or "2027-01-05 09:00"."""
    seconds = datetime.fromisoformat(moment).timestamp()
    local = datetime.fromtimestamp(math.floor(seconds))
    days = (local.date() - date.today()).days
    day = "" if days == 0 else "tomorrow " if days == 1 else f"{local.date()} "
    zone = f" {local.astimezone():%Z}" if len(set(_moments(local))) > 1 else ""
    return f"{day}{local:%H:%M:%S}".removesuffix(":00") + zone


def show_or_dash(moment: str | None) -> str:
    return show(moment) if moment else "-"


def window(start: str, end: str) -> str:
    return f"from {show(start)} to {show(end)}"


def localised(message: str) -> str:
    """A message of the scheduler's, with its times in the local zone."""
    return _IN_A_MESSAGE.sub(_localised, message)


def _localised(found: re.Match[str]) -> str:
    try:
        return f"{found[1]} {show(found[2])}"
    except (ValueError, OverflowError):  # A user's text that only looks like a time.
        return found[0]
