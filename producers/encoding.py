"""An event made ready to send: checked, encoded, and given its stream and key."""

from collections.abc import Mapping
from typing import Any

import msgspec

from scheduler.events import outbound
from scheduler.events.errors import InvalidEvent, clip
from scheduler.events.reading import stream_of
from scheduler.specs.commands import parse, parse_from

_KEY_FIELDS = ("id", "name", "tenant", "allocation", "pool")


class EncodedEvent(msgspec.Struct, frozen=True, gc=False):
    """An event that the scheduler's own parser has accepted."""

    stream: str
    key: bytes
    value: bytes


def encode(event: Mapping[str, Any], tenant: str | None = None) -> EncodedEvent:
    """Validates and encodes an event, and picks its stream and key. Raises InvalidEvent.

    A request is checked for the topic of `tenant`, if there is one.
    """
    document = event if type(event) is dict or not isinstance(event, Mapping) else dict(event)
    stream = stream_of(document)
    try:
        value = outbound.encode(document)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidEvent("", f"the event cannot be written as JSON: {clip(str(error))}") from None
    if tenant and stream == "requests":
        parse_from(value, tenant)
    else:
        parse(value, stream)
    return EncodedEvent(stream, key_of(document) or outbound.encode(document["from"]), value)


def key_of(fields: Mapping[str, Any]) -> bytes | None:
    """What an event is about, which decides its partition. `links` has no such field."""
    for name in _KEY_FIELDS:
        if fields.get(name) is not None:
            return str(fields[name]).encode()
    return None
