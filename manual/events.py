"""The page of events, from their JSON Schema."""

from collections.abc import Iterable

from allot.cli import descriptions
from allot.cli.schema import json_schema
from allot.cli.schema_types import PUBLISHED
from manual.markdown import blocks, code, link, table
from manual.schemas import Schema, fields_table
from manual.sources import read_toml
from scheduler.events import inbound, outbound

_TYPES = {cls.__name__: str(tag) for tag, cls in (inbound.TYPES | PUBLISHED).items()}
_ENVELOPE = outbound.Published.__struct_fields__


def heading_of(definition: str) -> str:
    """The heading of a schema's definition: an event's `type`, or else the definition's name."""
    return _TYPES.get(definition, definition)


def parts() -> dict[str, str]:
    definitions: dict[str, Schema] = json_schema()["definitions"]
    examples, values = read_toml("manual/text/examples.toml"), descriptions.value_types()

    def section(name: str) -> str:
        heading, schema = heading_of(name), definitions[name]
        example = code(examples[heading], "json") if heading in examples else ""
        fields = fields_table(schema, _link, ("type", *_ENVELOPE))
        is_body = name.removesuffix("Body") != name  # It has the fields of its event.
        return blocks(f"### {heading}", schema["description"], example, "" if is_body else fields)

    def sections(classes: Iterable[type]) -> str:
        return blocks(*(section(cls.__name__) for cls in classes)).rstrip()

    streams = inbound.TYPES_BY_STREAM
    objects = [n for n, each in definitions.items() if "properties" in each and n not in _TYPES]
    envelope = [(f"`{n}`", descriptions.of_field(outbound.Published, n)) for n in _ENVELOPE]
    return {
        **{f"{name}_types": ", ".join(map(link, types)) for name, types in streams.items()},
        **{f"{name}_events": sections(types.values()) for name, types in streams.items()},
        "published_types": ", ".join(link(str(tag)) for tag in PUBLISHED),
        "published_events": sections(PUBLISHED.values()),
        "about_inputs": values["InboundEvent"].description,
        "about_published": values["OutboundEvent"].description,
        "envelope": table(("Field", "Meaning"), envelope),
        "objects": blocks(*map(section, objects)).rstrip(),
        "values": blocks(*(_value(n) for n in values if "oneOf" not in definitions[n])).rstrip(),
    }


def _link(definition: str) -> str:
    return link(heading_of(definition))


def _value(name: str) -> str:
    value = descriptions.value_types()[name]
    rows = [(f"`{word}`", meaning) for word, meaning in value.values.items()]
    return blocks(f"### {name}", value.description, table(("Value", "Meaning"), rows))
