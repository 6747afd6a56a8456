"""JSON Schemas in words, for the pages of events and of routes."""

import json
from collections.abc import Callable
from typing import Any

from manual.markdown import table

Schema = dict[str, Any]
Linker = Callable[[str], str]  # From the name of a definition to a link.


def type_of(schema: Schema, link_to: Linker) -> str:
    if "$ref" in schema:
        return link_to(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(type_of(each, link_to) for each in schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f"`{each}`" for each in schema["enum"])
    if isinstance(items := schema.get("items"), list):
        return "[" + ", ".join(type_of(each, link_to) for each in items) + "]"
    if items:
        return f"list of {_inner(items, link_to)}"
    if values := schema.get("additionalProperties"):
        return f"map of {_inner(values, link_to)}"
    return "time" if schema.get("format") == "date-time" else str(schema.get("type", "any"))


def _inner(schema: Schema, link_to: Linker) -> str:
    text = type_of(schema, link_to)
    return f"({text})" if " or " in text else text


def fields_table(schema: Schema, link_to: Linker, leave_out: tuple[str, ...] = ()) -> str:
    """The fields of an object, with those that are always there in bold."""
    rows = [
        (
            f"**`{name}`**" if name in schema.get("required", ()) else f"`{name}`",
            type_of(field, link_to),
            _description(field),
        )
        for name, field in schema["properties"].items()
        if name not in leave_out
    ]
    return table(("Field", "Type", "Meaning"), rows)


def _description(field: Schema) -> str:
    described = (each for each in (field, *field.get("anyOf", ())) if "description" in each)
    return str(next(described, {}).get("description", ""))


def literal(value: object) -> str:
    return f"`{json.dumps(value)}`"
