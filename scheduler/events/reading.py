"""Decodes bytes into a typed event. Its errors name the field and the cure."""

import codecs
import re
from typing import Any

import msgspec

from scheduler.events import inbound, limits
from scheduler.events.errors import InvalidEvent, clip, nearest, printable, quote
from scheduler.events.inbound import InboundEvent
from scheduler.events.shapes import conform, describe
from scheduler.events.spaces import ODD_SPACE, odd_space_problem

_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    "config": msgspec.json.Decoder(inbound.ConfigEvent),
    "nodes": msgspec.json.Decoder(inbound.NodeEvent),
    "requests": msgspec.json.Decoder(inbound.RequestEvent),
}
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def read_event(value: bytes | None, stream: str) -> InboundEvent:
    """Decode one record of the topic for `stream`, or raise InvalidEvent."""
    if not value:
        raise InvalidEvent("", 'the record is empty; send one JSON object with a "type"')
    if len(value) > limits.EVENT_BYTES:
        raise InvalidEvent("", f"the event is {len(value):,} bytes; shorten it to 512KiB")
    try:
        event: InboundEvent = _DECODERS[stream].decode(value)
    except _UNREADABLE:
        if value.startswith(codecs.BOM_UTF8) and value[3:4] != value[:1]:
            return read_event(value[3:], stream)
        return _read_loosely(value, stream)
    return event


def _read_loosely(value: bytes, stream: str) -> InboundEvent:
    document = _parse(value)
    if (expected := stream_of(document)) != stream:
        problem = f'"{document["type"]}" belongs on the {expected} topic, not on {stream}'
        raise InvalidEvent("type", problem)
    try:
        event: InboundEvent = _DECODERS[stream].decode(msgspec.json.encode(conform_event(document)))
    except _UNREADABLE as error:
        raise InvalidEvent("", printable(clip(str(error), 200))) from None
    return event


def conform_event(document: Any) -> dict[str, Any]:
    """A copy of an event, with each value in its field's own type. Raises InvalidEvent."""
    stream_of(document)
    fitted: dict[str, Any] = conform(document, inbound.TYPES[document["type"]])
    return fitted


def stream_of(document: object) -> str:
    """The stream that a decoded JSON value belongs on."""
    if not isinstance(document, dict):
        raise InvalidEvent("", f'an event is one object with a "type", not {describe(document)}')
    name = document.get("type")
    if not isinstance(name, str):
        raise InvalidEvent("type", f"is missing or not text; {nearest('', inbound.TYPES)}")
    if name not in inbound.TYPES:
        raise InvalidEvent("type", f"{quote(name)} is unknown; {nearest(name, inbound.TYPES)}")
    return inbound.STREAM_OF[inbound.TYPES[name]]


class _Sender(msgspec.Struct):
    """The fields that tell whose record it is. They are read even if the event is invalid."""

    id: msgspec.Raw = msgspec.Raw()
    token: msgspec.Raw = msgspec.Raw()
    tenant: msgspec.Raw = msgspec.Raw()


def identify(value: bytes | None) -> tuple[str | None, str | None]:
    """The id and token of a bad record, as far as they can be read, so its sender can be told."""
    sender = _sender(value)
    return _name_in(sender.id), _name_in(sender.token)


def names_a_tenant(value: bytes | None) -> bool:
    """Whether a record gives a `tenant`. Once decoded, a missing tenant looks like "default"."""
    return bytes(_sender(value).tenant) not in (b"", b"null")


def _sender(value: bytes | None) -> _Sender:
    try:
        return msgspec.json.decode((value or b"").removeprefix(codecs.BOM_UTF8), type=_Sender)
    except _UNREADABLE:
        return _Sender()


def _name_in(raw: msgspec.Raw) -> str | None:
    try:
        return limits.check_name(str(msgspec.json.decode(raw, type=str | int)), "")
    except (*_UNREADABLE, InvalidEvent):
        return None


def _parse(value: bytes) -> Any:
    try:
        return msgspec.json.decode(value)
    except RecursionError:
        raise InvalidEvent("", "the JSON is nested too deeply; send one flat event") from None
    except UnicodeDecodeError:
        raise InvalidEvent("", "the record is not UTF-8; send it as UTF-8 JSON") from None
    except msgspec.DecodeError as error:
        detail = re.sub(r"^JSON is malformed: ", "", str(error))
        if (at := re.search(r"byte (\d+)", detail)) and (
            space := ODD_SPACE.match(value[int(at[1]) :][:4].decode(errors="replace"))
        ):
            problem = odd_space_problem(space[0], f"at byte {at[1]}")
            raise InvalidEvent("", f"the record {problem}") from None
        problem = f"the record is not valid JSON ({detail}); send one UTF-8 JSON object a record"
        raise InvalidEvent("", problem) from None
