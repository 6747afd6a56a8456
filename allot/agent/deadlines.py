"""When an allocation's work gets its notice, and when it must be gone."""

import math
import time

from msgspec.structs import replace

from scheduler.events.durations import parse_time
from scheduler.events.errors import InvalidEvent
from scheduler.events.outbound import Placed


def kill_at(placed: Placed) -> float:
    """Returns the earlier of the eviction's deadline and the time limit, or infinity."""
    return min(_seconds(placed.deadline), _seconds(placed.ends_at))


def notice_at(placed: Placed) -> float:
    """Returns when the notice is due, or infinity. After an `evicting` it is due at once."""
    if _seconds(placed.deadline) < math.inf:
        return -math.inf
    return _seconds(placed.ends_at) - (placed.grace or 0)


def is_notice_due(placed: Placed) -> bool:
    return time.time() >= notice_at(placed)


def is_over_at(placed: Placed, moment: str) -> bool:
    """Whether the allocation's time had run out at a moment on the scheduler's clock."""
    return kill_at(placed) <= _seconds(moment) < math.inf


def with_deadline(placed: Placed, deadline: str | None) -> Placed:
    """Adds a deadline. An eviction is never withdrawn, so the earliest counts."""
    is_earlier = _seconds(deadline) < _seconds(placed.deadline)
    return replace(placed, deadline=deadline) if is_earlier else placed


def with_times_of(placed: Placed, newer: Placed) -> Placed:
    return with_deadline(replace(placed, ends_at=newer.ends_at, grace=newer.grace), newer.deadline)


def _seconds(moment: str | None) -> float:
    try:
        return parse_time(moment, "time") if moment else math.inf
    except InvalidEvent:
        return math.inf  # The scheduler's `released` still ends the work.
