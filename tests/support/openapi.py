"""The OpenAPI document, and a check of an answer against it."""

import json
from functools import cache

from jsonschema import Draft202012Validator

from allot.web import openapi


@cache
def document():
    return json.loads(openapi.document())


def resolved(part):
    if "$ref" not in part:
        return part
    _, _, kind, name = part["$ref"].split("/")
    return document()["components"][kind][name]


def parameters(route):
    return [*map(resolved, document()["paths"][f"/api/{route}"]["get"].get("parameters", []))]


def mismatches(path, answer, status=200, method="get"):
    """What the schema refuses, and the fields that it does not name."""
    responses = document()["paths"][path][method]["responses"]
    response = resolved(responses.get(str(status)) or responses["default"])
    schema = response["content"]["application/json"]["schema"]
    validator = Draft202012Validator(schema | {"components": document()["components"]})
    errors = [f"{each.json_path}: {each.message}" for each in validator.iter_errors(answer)]
    return [*errors, *_undescribed(answer, [schema], path)]


def _parts(schema):
    yield (schema := resolved(schema))
    for each in [*schema.get("allOf", ()), *schema.get("anyOf", ())]:
        yield from _parts(each)


def _undescribed(value, schemas, where):
    parts = [part for each in schemas for part in _parts(each)]
    if isinstance(value, list):
        for each in value:
            yield from _undescribed(each, [p["items"] for p in parts if "items" in p], where)
    elif isinstance(value, dict):
        named = [p["properties"] for p in parts if "properties" in p]
        others = [p["additionalProperties"] for p in parts if "additionalProperties" in p]
        for name, each in value.items():
            own = [properties[name] for properties in named if name in properties] + others
            if named and not own:
                yield f"{where}.{name} is not described"
            yield from _undescribed(each, own, f"{where}.{name}")
