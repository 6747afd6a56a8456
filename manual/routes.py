"""The page of HTTP routes, from the OpenAPI document and the metrics' own help."""

import json
from collections.abc import Iterator

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from allot.cli.schema import json_schema
from allot.server.status import SchedulerStatus
from allot.views.types.plan import Plan
from allot.web import metrics, openapi
from manual import events
from manual.markdown import blocks, link, names, one_line, table
from manual.sample import sample_cell
from manual.schemas import Linker, Schema, fields_table, literal, type_of


def parts() -> dict[str, str]:
    document = json.loads(openapi.document())
    schemas = msgspec.json.schema_components([Plan])[1] | document["components"]["schemas"]
    of_events = json_schema()["definitions"]

    def link_to(name: str) -> str:
        if name in of_events:
            return link(events.heading_of(name), "events.md")
        generic, _, item = schemas[name]["title"].removesuffix("]").partition("[")
        return f"{link(generic)} of {link(item)}" if item else link(generic)

    operations = {
        f"{method.upper()} {path}": operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    summaries = [(link(name), each["summary"]) for name, each in operations.items()]
    views = {s["title"].partition("[")[0]: s for n, s in schemas.items() if n not in of_events}
    return {
        "about": document["info"]["description"],
        "errors": document["components"]["responses"]["Error"]["description"],
        "summaries": table(("Route", "Gives or does"), summaries),
        "routes": blocks(*(_route(n, each, link_to) for n, each in operations.items())).rstrip(),
        "metrics": table(("Metric", "Type", "Labels", "Meaning"), _metrics()),
        "views": blocks(*(_view(name, views[name], link_to) for name in sorted(views))).rstrip(),
    }


def _route(name: str, operation: Schema, link_to: Linker) -> str:
    parameters = [
        (f"**`{each['name']}`**" if each.get("required") else f"`{each['name']}`", _meaning(each))
        for each in operation.get("parameters", ())
    ]
    answers = [
        f"- {status}: {_answer(response, link_to)}"
        for status, response in operation["responses"].items()
        if status != "default"
    ]
    return blocks(
        f"### {name}",
        f"{operation['summary']}. {operation.get('description', '')}".rstrip(),
        table(("Parameter", "Meaning"), parameters),
        "\n".join(answers),
    )


def _meaning(parameter: Schema) -> str:
    sentences, schema = [parameter["description"]], parameter["schema"]
    if "enum" in schema:
        sentences.append(f"It is one of {names(schema['enum'])}.")
    if "maximum" in schema:
        sentences.append(f"It is from {schema['minimum']:,} to {schema['maximum']:,}.")
    if "default" in schema:
        sentences.append(f"The default is {literal(schema['default'])}.")
    return " ".join(sentences)


def _answer(response: Schema, link_to: Linker) -> str:
    ((media_type, content),) = response["content"].items()
    is_json = media_type == "application/json"
    body = type_of(content["schema"], link_to) if is_json else f"`{media_type}`"
    return f"{body}." if response["description"] == "OK" else f"{body}. {response['description']}"


def _view(name: str, schema: Schema, link_to: Linker) -> str:
    if "[" in schema["title"]:  # Every kind of page shares one entry.
        schema = schema | {"properties": schema["properties"] | {"items": {"type": "list"}}}
    description = one_line(schema.get("description", ""))
    return blocks(f"### {name}", description, fields_table(schema, link_to))


def _metrics() -> Iterator[tuple[str, str, str, str]]:
    """What a leader reports of the sample cell, which has a series in every metric."""
    status = SchedulerStatus().report()
    status.lag, status.unpublished = {"topic:0": 0}, 0
    text = metrics.of_scheduler("sample", status, 0) + metrics.of_cell("sample", sample_cell())
    for family in text_string_to_metric_families(text.decode()):
        labels = [each for each in sorted(family.samples[0].labels) if each not in ("cell", "le")]
        name = f"{family.name}_total" if family.type == "counter" else family.name
        yield f"`{name}`", family.type, names(labels), family.documentation
