"""What each event, field and value means, for `allot schema` and the manual's reference.

The text is in the TOML files in this folder, so that other commands do not load it. A struct's
description is its docstring, followed by its `rules`. An inherited field is described by the
nearest base class that has a description of it.
"""

import inspect
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from msgspec import Struct


class StructText(Struct, forbid_unknown_fields=True):
    rules: str = ""
    fields: dict[str, str] = {}


class ValueType(Struct, forbid_unknown_fields=True):
    """A type that is no struct, and has a name in the schema, such as `Duration` or `Cause`."""

    description: str
    used_by: list[str] = []  # Such as "Node.ttl". Python's types cannot tell these fields apart.
    values: dict[str, str] = {}  # What each word means.
    is_enum: bool = True  # If false, `values` are patterns such as "taint:<name>".


@cache
def structs() -> dict[str, StructText]:
    return msgspec.convert(_read("inbound") | _read("outbound"), dict[str, StructText])


@cache
def value_types() -> dict[str, ValueType]:
    return msgspec.convert(_read("values"), dict[str, ValueType])


def of_struct(cls: type) -> str:
    rules = structs().get(cls.__name__, StructText()).rules
    return _unwrapped(f"{inspect.cleandoc(cls.__doc__ or '')} {rules}")


def of_field(cls: type, field: str) -> str:
    for base in cls.__mro__:
        if text := structs().get(base.__name__, StructText()).fields.get(field):
            return text
    raise LookupError(f"{cls.__name__}.{field} has no description; add one in {__name__}")


def value_type_of(cls: type, field: str) -> str | None:
    """The name of the ValueType that this field uses, if any."""
    names = {f"{base.__name__}.{field}" for base in cls.__mro__}
    return next((name for name, each in value_types().items() if names & {*each.used_by}), None)


def _read(name: str) -> dict[str, Any]:
    found: dict[str, Any] = _all_unwrapped(
        tomllib.loads((files(__name__) / f"{name}.toml").read_text(encoding="utf-8"))
    )
    return found


def _all_unwrapped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _all_unwrapped(each) for key, each in value.items()}
    return _unwrapped(value) if isinstance(value, str) else value


def _unwrapped(text: str) -> str:
    return " ".join(text.split())
