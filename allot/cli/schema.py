"""The documents that `allot schema` prints."""

from importlib.metadata import version
from typing import Any

from allot.cli.schema_types import PUBLISHED, Schema, definitions
from scheduler.events import inbound
from scheduler.events.topics import Topics

_DESCRIPTION = "The events of one cell, as its scheduler receives and sends them."


def json_schema() -> Schema:
    """One JSON Schema that any event passes, whether it is sent or published."""
    prefix = "#/definitions/"
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "AllotEvent",
        "description": _DESCRIPTION,
        "oneOf": [{"$ref": f"{prefix}InboundEvent"}, {"$ref": f"{prefix}OutboundEvent"}],
        "definitions": definitions(prefix),
    }


def asyncapi(topics: Topics) -> dict[str, Any]:
    """An AsyncAPI 3 document, which has the same schemas and also names the topics."""
    streams: dict[str, dict[str, Any]] = {**inbound.TYPES_BY_STREAM, "placements": PUBLISHED}
    addresses = topics.inputs | {"placements": topics.placements}
    prefix = "#/components/schemas/"
    messages = {
        name: {"name": name, "summary": cls.__doc__, "payload": {"$ref": prefix + cls.__name__}}
        for types in streams.values()
        for name, cls in types.items()
    }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Allot",
            "version": version("allot-scheduler"),
            "description": _DESCRIPTION,
        },
        "defaultContentType": "application/json",
        "channels": {
            stream: {
                "address": addresses[stream],
                "messages": {name: {"$ref": f"#/components/messages/{name}"} for name in names},
            }
            for stream, names in streams.items()
        },
        "operations": {
            stream: {
                "action": "send" if stream == "placements" else "receive",
                "channel": {"$ref": f"#/channels/{stream}"},
            }
            for stream in streams
        },
        "components": {"messages": messages, "schemas": definitions(prefix)},
    }
