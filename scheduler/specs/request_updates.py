"""The `update` event, which changes only the fields of a request that it names.

The scheduler merges the update, so that two senders at once cannot lose each other's change.
"""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import msgspec

from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent, nearest, quote
from scheduler.events.limits import check_length
from scheduler.events.reading import read_event
from scheduler.specs.requests import Body, Upsert, check_request_id, check_token, parse_allocate

BY_NAME = ("resources", "pools", "meta")  # Their entries change one by one.
_FIXED = ("id", "token", "create_only", "update_only", "force", "tenant", "user")
_FIELDS = [each for each in inbound.Allocate.__struct_encode_fields__ if each not in _FIXED]


def parse_update(event: inbound.Update) -> inbound.Update:
    check_request_id(event.id)
    check_token(event.token)
    check_length(event.clear, "clear")
    if not (event.set or event.clear):
        raise InvalidEvent("set", "the update changes nothing; give set, clear or both")
    for name in event.set:
        check_field("set", name)
    for each in event.clear:
        name, dot, _ = each.partition(".")
        check_field("clear", name)
        if dot and name not in BY_NAME:
            raise InvalidEvent("clear", f"{name} is cleared as a whole; give {name}")
    return event


def check_field(field: str, name: str) -> None:
    """Raises InvalidEvent for `field`, unless an update can change the field called `name`."""
    if name in _FIXED:
        raise InvalidEvent(field, f"{quote(name)} cannot change; release it, and submit it anew")
    if name not in _FIELDS:
        raise InvalidEvent(field, f"{quote(name)} is not a field; {nearest(name, _FIELDS)}")


def changed(
    fields: Mapping[str, Any], new: Mapping[str, Any], clear: Sequence[str]
) -> dict[str, Any]:
    """A request's fields with `clear` taken out, and then the `new` ones put in."""
    found = {name: dict(value) if name in BY_NAME else value for name, value in fields.items()}
    for each in clear:
        name, dot, entry = each.partition(".")
        if dot:
            found.get(name, {}).pop(entry, None)
        else:
            found.pop(name, None)
    for name, value in new.items():
        is_merged = name in BY_NAME and isinstance(value, dict)
        found[name] = found.get(name, {}) | value if is_merged else value
    return {name: value for name, value in found.items() if value not in (None, {}, [])}


def as_upsert(body: Body, meta: dict[str, str], update: inbound.Update) -> Upsert:
    """The `allocate` that an update amounts to. Raises InvalidEvent."""
    before = msgspec.json.decode(body.written) | {"meta": meta}
    fields = changed(before, update.set, update.clear)
    event = fields | {"type": "allocate", "id": update.id}
    try:
        return parse_allocate(
            cast(inbound.Allocate, read_event(msgspec.json.encode(event), "requests"))
        )
    except InvalidEvent as error:
        raise InvalidEvent("set", f"added to the request, it fails at {error}") from None
