"""From bytes to a typed event, with msgspec's complaints reworded to name the field and cure."""

import codecs
import re
from typing import Any

import msgspec
from msgspec import inspect

from scheduler.events import inbound, limits
from scheduler.events.errors import InvalidEvent, clip, nearest, printable, quote
from scheduler.events.inbound import InboundEvent

_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    "config": msgspec.json.Decoder(inbound.ConfigEvent),
    "nodes": msgspec.json.Decoder(inbound.NodeEvent),
    "requests": msgspec.json.Decoder(inbound.RequestEvent),
}
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_WORDS: dict[type, str] = {
    inspect.StrType: "text",
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number",
    inspect.BoolType: "true or false",
    inspect.ListType: "a list",
    inspect.TupleType: "a pair like [1, 9]",
    inspect.DictType: "an object",
    inspect.StructType: "an object",
    inspect.LiteralType: "text",
}
_ACCEPTS: dict[type, tuple[type, ...]] = {
    str: (inspect.StrType, inspect.LiteralType),
    int: (inspect.IntType, inspect.FloatType),
    float: (inspect.FloatType,),
    bool: (inspect.BoolType,),
    list: (inspect.ListType, inspect.TupleType),
    dict: (inspect.DictType, inspect.StructType),
    type(None): (inspect.NoneType,),
}


def read_event(value: bytes | None, stream: str) -> InboundEvent:
    """Decode one record of the topic for `stream`, or raise InvalidEvent."""
    if not value:
        raise InvalidEvent("", 'the record is empty; send one JSON object with a "type"')
    if len(value) > limits.EVENT_BYTES:
        raise InvalidEvent("", f"the event is {len(value):,} bytes; shorten it to 512KiB")
    try:
        event: InboundEvent = _DECODERS[stream].decode(value)
    except _UNREADABLE as error:
        if value.startswith(codecs.BOM_UTF8) and value[3:4] != value[:1]:
            return read_event(value[3:], stream)
        document = _parse(value)
        expected = stream_of(document)
        if expected != stream:
            problem = f'"{document["type"]}" belongs on the {expected} topic, not on {stream}'
            raise InvalidEvent("type", problem) from None
        check_shape(document, inbound.TYPES[document["type"]])
        raise InvalidEvent("", printable(clip(str(error), 200))) from None
    return event


def stream_of(document: object) -> str:
    """The stream that a decoded JSON value belongs on."""
    if not isinstance(document, dict):
        raise InvalidEvent("", f'an event is one object with a "type", not {_describe(document)}')
    name = document.get("type")
    if not isinstance(name, str):
        raise InvalidEvent("type", f"is missing or not text; {nearest('', inbound.TYPES)}")
    if name not in inbound.TYPES:
        raise InvalidEvent("type", f"{quote(name)} is unknown; {nearest(name, inbound.TYPES)}")
    return inbound.STREAM_OF[inbound.TYPES[name]]


def check_shape(document: object, expected: type) -> None:
    """Raise InvalidEvent for the first place where `document` is not shaped like `expected`."""
    _check(document, inspect.type_info(expected), "")


class _Sender(msgspec.Struct):
    id: msgspec.Raw = msgspec.Raw()
    token: msgspec.Raw = msgspec.Raw()


def identify(value: bytes | None) -> tuple[str | None, str | None]:
    """The id and token of a bad record, as far as they can be read, so its sender can be told."""
    try:
        sender = msgspec.json.decode((value or b"").removeprefix(codecs.BOM_UTF8), type=_Sender)
    except _UNREADABLE:
        return None, None
    return _name_in(sender.id), _name_in(sender.token)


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
        problem = f"the record is not valid JSON ({detail}); send one UTF-8 JSON object a record"
        raise InvalidEvent("", problem) from None


def _check(value: Any, expected: inspect.Type, path: str) -> None:
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    match = next((o for o in options if isinstance(o, _ACCEPTS.get(type(value), ()))), None)
    if match is None:
        raise InvalidEvent(path, _mismatch(value, options))
    if isinstance(match, inspect.StructType):
        _check_fields(value, match, path)
    elif isinstance(match, inspect.DictType):
        for key, entry in value.items():
            _check(entry, match.value_type, _join(path, key))
    elif isinstance(match, inspect.ListType):
        for i, entry in enumerate(value):
            _check(entry, match.item_type, f"{path}[{i}]")
    elif isinstance(match, inspect.TupleType):
        if len(value) != 2 or any(type(entry) is not int for entry in value):
            raise InvalidEvent(path, "is not a range; give two whole numbers, like [1, 9]")
    elif isinstance(match, inspect.LiteralType) and value not in match.values:
        cure = nearest(value, map(str, match.values))
        raise InvalidEvent(path, f"{quote(value)} is unknown; {cure}")


def _check_fields(value: dict[str, Any], struct: inspect.StructType, path: str) -> None:
    fields = {field.encode_name: field for field in struct.fields}
    for name, entry in value.items():
        if name in fields:
            _check(entry, fields[name].type, _join(path, name))
        elif name != struct.tag_field:
            raise InvalidEvent(_join(path, name), f"unknown field; {nearest(str(name), fields)}")
    for name, field in fields.items():
        if field.required and name not in value:
            raise InvalidEvent(_join(path, name), "is required; add it")


def _mismatch(value: object, options: tuple[inspect.Type, ...]) -> str:
    words = dict.fromkeys(_WORDS[type(o)] for o in options if type(o) in _WORDS)
    if "a number" in words:
        words.pop("a whole number", None)
    if "text" in words and isinstance(value, int | float) and not isinstance(value, bool):
        return f"is the number {quote(value)}, where text is wanted; put it in quotes"
    return f"is {_describe(value)}; give {' or '.join(words)}"


def _describe(value: object) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    if value is None or isinstance(value, bool):
        return msgspec.json.encode(value).decode()
    return quote(value)


def _join(path: str, name: object) -> str:
    shown = printable(clip(str(name)))
    return f"{path}.{shown}" if path else shown
