"""The size limits of events, and the checks that every event shares."""

import re
from collections.abc import Sized

from scheduler.events.errors import InvalidEvent, quote

EVENT_BYTES = 512 * 1024
META_BYTES = 4 * 1024
NAME_BYTES = 255
MESSAGE_LENGTH = 1024  # The most characters in the message of an `exited`.
COUNT = 100_000
PLANNED_CORDONS = 64  # For one node or item.
CORDONED_ITEMS = 100_000
MATCHES = 8
ALTERNATIVES = 8
GANG_COUNT = 10_000
PRIORITY = 2**31 - 1
RESOURCES_PER_REQUEST = 64
ENTRIES_PER_LIST = 64  # Constraints, preferences, taints and the like.
ITEMS_PER_INSTANCE = 1024
ITEMS_PER_RESOURCE = 131_072
RESOURCE_NAMES = 1024

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def check_name(name: str, field: str) -> str:
    if 0 < len(name) <= NAME_BYTES // 4 and name.isprintable():
        return name
    if not name:
        raise InvalidEvent(field, "is empty; give it a name")
    if (size := len(name.encode())) > NAME_BYTES:
        raise InvalidEvent(field, f"is {size} bytes long; shorten it to {NAME_BYTES}")
    if _CONTROL.search(name):
        raise InvalidEvent(field, f"{quote(name)} has a control character; remove it")
    return name


def check_length(entries: Sized, field: str, limit: int = ENTRIES_PER_LIST) -> None:
    if len(entries) > limit:
        raise InvalidEvent(field, f"has {len(entries):,} entries; the limit is {limit:,}")


def check_range(number: int, field: str, low: int, high: int) -> int:
    if not low <= number <= high:
        raise InvalidEvent(field, f"is {quote(number)}; give a number from {low:,} to {high:,}")
    return number


def as_text(value: str | int | bool) -> str:
    """Item ids and label values are text, even when JSON spells them as integers or booleans."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value)
