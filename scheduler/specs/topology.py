"""`prefer_same`: the labels of which a request's instances should span few values."""

from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent
from scheduler.events.limits import check_length, check_name

MOST_LABELS = 4


def parse_prefer_same(event: inbound.Allocate) -> tuple[str, ...]:
    check_length(event.prefer_same, "prefer_same", MOST_LABELS)
    spread = {each.label for each in event.spread}
    for number, label in enumerate(event.prefer_same):
        check_name(label, field := f"prefer_same[{number}]")
        if label in event.prefer_same[:number]:
            raise InvalidEvent(field, "is listed twice; list it once")
        if label in spread:
            raise InvalidEvent(field, "is also in spread, which does the opposite; keep one")
    return tuple(event.prefer_same)
