"""Converts a plain document to an event's types, such as 2.0 to a count and 7 to an id.

This is the slow path. An event that has its types right is decoded by msgspec alone.
"""

import math
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from scheduler.events.errors import InvalidEvent, clip, nearest, printable, quote
from scheduler.events.limits import as_text

Options = dict[type, Any]  # The members of a union, by their class in `msgspec.inspect`.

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
    str: (inspect.StrType,),
    int: (inspect.IntType, inspect.FloatType),
    float: (inspect.FloatType,),
    Decimal: (inspect.FloatType,),
    bool: (inspect.BoolType,),
    type(None): (inspect.NoneType,),
}
_type_info = cache(inspect.type_info)


class Numeral(msgspec.Struct, frozen=True):
    """A number in a file, with its spelling. Only the field can tell whether 1.10 is text."""

    text: str
    value: int | float | Decimal

    def __str__(self) -> str:
        return self.text


def conform(document: object, expected: type) -> Any:
    """A copy of `document` with the types of `expected`. Raises InvalidEvent if that fails."""
    return _conform(document, _type_info(expected), "")


def describe(value: object) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    if value is None or isinstance(value, bool):
        return msgspec.json.encode(value).decode()
    return quote(value)


def _conform(value: Any, expected: inspect.Type, path: str) -> Any:
    if isinstance(expected, inspect.Metadata):  # See `inbound.Compared`.
        return _conform(value.text if isinstance(value, Numeral) else value, expected.type, path)
    if isinstance(expected, inspect.AnyType):
        return value
    members = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    options: Options = {type(member): member for member in members}
    if isinstance(value, dict):
        if struct := options.get(inspect.StructType):
            return _fields(value, struct, path)
        if mapping := options.get(inspect.DictType):
            return _entries(value, mapping.value_type, path)
    elif isinstance(value, list):
        if listing := options.get(inspect.ListType):
            return [_conform(v, listing.item_type, f"{path}[{i}]") for i, v in enumerate(value)]
        if inspect.TupleType in options:
            return _range(value, path)
    elif isinstance(value, str) and (literal := options.get(inspect.LiteralType)):
        return _word(value, literal, options, path)
    else:
        with suppress(ValueError, msgspec.ValidationError):
            return _scalar(value, options)
    raise InvalidEvent(path, _mismatch(value, options))


def _word(value: str, literal: Any, options: Options, path: str) -> Any:
    """One of the literal's words, or a number in quotes where a number will do too."""
    if value in literal.values:
        return value
    with suppress(ValueError, msgspec.ValidationError):
        return _scalar(value, options)
    cure = "give a whole number, or " if inspect.IntType in options else ""
    raise InvalidEvent(path, f"{quote(value)} is unknown; {cure}{nearest(value, literal.values)}")


def _scalar(value: Any, options: Options) -> Any:
    takes_text, takes_fraction = inspect.StrType in options, inspect.FloatType in options
    if isinstance(value, Numeral):
        if takes_text and not takes_fraction:
            return value.text
        value = _finite(value.value)
    if any(kind in options for kind in _ACCEPTS.get(type(value), ())):
        return value
    if takes_text:
        # Not a float: whatever wrote the JSON may already have made 3.10 into 3.1.
        if type(value) is int or isinstance(value, date | time):
            return str(msgspec.to_builtins(value))
    elif takes_fraction and isinstance(value, str):
        return _finite(msgspec.convert(value, float, strict=False))
    elif inspect.IntType in options and isinstance(value, str | float | Decimal):
        return msgspec.convert(str(value), int, strict=False)
    raise ValueError(value)


def _finite(number: float | Decimal) -> float | Decimal:
    if not isinstance(number, int) and not math.isfinite(number):
        raise ValueError(number)
    return number


def _range(value: list[Any], path: str) -> list[int]:
    try:
        low, high = (_conform(end, inspect.IntType(), path) for end in value)
    except ValueError:
        raise InvalidEvent(path, "is not a range; give two whole numbers, like [1, 9]") from None
    return [low, high]


def _entries(value: dict[str, Any], expected: inspect.Type, path: str) -> dict[str, Any]:
    if isinstance(expected, inspect.StrType):  # In `meta`, as in labels, true is text.
        value = {key: as_text(v) if isinstance(v, bool) else v for key, v in value.items()}
    return {key: _conform(entry, expected, _join(path, key)) for key, entry in value.items()}


def _fields(value: dict[str, Any], struct: inspect.StructType, path: str) -> dict[str, Any]:
    fields = {field.encode_name: field for field in struct.fields}
    fitted = dict(value)
    for name, entry in value.items():
        if name in fields:
            fitted[name] = _conform(entry, fields[name].type, _join(path, name))
        elif name != struct.tag_field:
            raise InvalidEvent(_join(path, name), f"unknown field; {nearest(str(name), fields)}")
    for name, field in fields.items():
        if field.required and name not in value:
            raise InvalidEvent(_join(path, name), "is required; add it")
    return fitted


def _mismatch(value: object, options: Options) -> str:
    words = dict.fromkeys(_WORDS[kind] for kind in options if kind in _WORDS)
    if "a number" in words:
        words.pop("a whole number", None)
        if isinstance(value, Numeral):
            return f"is {quote(value)}; give a finite number"
    if inspect.StrType in options and isinstance(value, float):
        return f"is the number {quote(value)}, where text is wanted; put it in quotes"
    if literal := options.get(inspect.LiteralType):
        return f"is {describe(value)}; {nearest('', literal.values)}"
    return f"is {describe(value)}; give {' or '.join(words)}"


def _join(path: str, name: object) -> str:
    shown = printable(clip(str(name)))
    return f"{path}.{shown}" if path else shown
