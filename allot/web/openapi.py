"""The OpenAPI document, generated from the table of routes and the types of their views."""

from functools import cache
from importlib.metadata import version
from types import UnionType
from typing import Any

import msgspec

from allot.views.types.health import Error, Health
from allot.web.routes import ROUTES, STREAM_PARAMETERS, WRITE_PARAMETERS, Parameter, Route
from allot.web.writes import Accepted

Json = dict[str, Any]

_INFO = {
    "title": "Allot",
    "version": version("allot-scheduler"),
    "description": (
        "In Allot's HTTP API, times are RFC 3339 in UTC, and durations are "
        "seconds. Amounts are plain numbers, and a `unit` says that one was declared in `bytes` or "
        "`metric`. Answers may gain fields. The header `Allot-Time` has the server's clock. "
        "An answer has every commit from before `Allot-As-Of`, up to the event `Allot-Epoch` and "
        "`Allot-Seq`."
    ),
}
_ERRORS = (
    "The body's `error` names the field, the problem and the cure. The status is "
    "400 for a bad parameter or event, 401 for a missing or wrong token, 403 outside the token's "
    "role or for a foreign host name, 404 for what does not exist, 408 for a body that is late, "
    "410 for a position that is no longer kept, 413 and 429 beyond a limit, and 503 while Kafka "
    "is away or there is no copy of the cell. After 429, try again in a second."
)
_ABOUT_STREAMS = (
    "The events come in order, with no repeats. A message with only an `id` comes at once, and "
    "after each 3 s of silence. Once you have the response's headers you miss nothing, so open the "
    "stream before you send. When a stream ends, open it again with the last `id`, on any "
    "scheduler of the cell. The reply is 410 if Kafka no longer has the events after that "
    "position, or if the cell has never reached it. Then read `/api/snapshot`, and go on from its "
    "`epoch` and `seq`. A stream ends when its reader is 32 MiB behind or takes nothing for 30 s, "
    "when its token is changed or removed, and when Kafka has not answered for 15 s. A server has "
    "at most 4,000 open streams and calls with `wait`, and 1,000 for one token. At most 8 streams "
    "at once resume from before the latest 32 MiB of events, and another gets 429 after 10 s. An "
    "address has at most 8,000 bytes. A stream that its client has closed counts for up to 3 s "
    "more. A tenant's stream gets 503 until the replica has loaded, because only the replica knows "
    "the tenants below that tenant. `Allot-Epoch` and `Allot-Seq` of any read give a position too."
)
_ABOUT_WRITES = (
    "Nothing is sent unless all the events are valid. Config events go to Kafka first, then node "
    "events, and then requests. There is one receipt for each event, in order, and a later "
    "`rejected` has the same three fields. With `wait`, `answers` has the first published answer "
    "of each event that has one, in the order of the events. `unanswered` has the indexes of the "
    "events whose outcome was not known in time, which the scheduler will still apply. The answer "
    "to an `allocate` or an `update` is its first `placed`, `booked`, `pending` or `closed`, and "
    "to a `resolve` its `resolved`, `pending` or `closed`. A `release` gets `closed`, and so does "
    "a `renew` of an id that is not open. A `sync` gets the first page of `assigned`. Any event "
    "may get `rejected`, and for the others the call returns once they are applied. An answer is "
    "recognized by its id and its `token`, so give a token if several events for one id may be "
    "under way. A body has at most 8 MiB and 10,000 events, and 30 s to arrive. The bodies of "
    "calls under way have at most 128 MiB, and 32 MiB for one token. After a 503, Kafka may have "
    "some of the events, and it is safe to send them again."
)
_ERROR = {"$ref": "#/components/responses/Error"}


@cache
def document() -> bytes:
    """Returns the OpenAPI 3.1 document as JSON, which is also YAML."""
    answers = [each for route in ROUTES.values() for each in _answer_types(route)]
    types = [Error, Health, Accepted, *answers]
    references, schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schema_of = dict(zip(types, references, strict=True))
    for schema in schemas.values():
        for field in schema["properties"].values():
            _forbid_null_if_omitted(field)
    operations = _process_operations(schema_of[Health])
    for name, route in ROUTES.items():
        options = [schema_of[each] for each in _answer_types(route)]
        answer = options[0] if len(options) == 1 else {"anyOf": options}
        operations[f"/api/{name}"] = _api_operation(name, route, answer)
    paths = {path: {"get": operation} for path, operation in operations.items()}
    whole = {
        "openapi": "3.1.0",
        "info": _INFO,
        "security": [{}, {"token": []}],  # The first is for a server with no token.
        "paths": paths | {"/api/events": _event_operations(schema_of[Accepted])},
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Error": _response(_ERRORS, schema_of[Error])},
            "schemas": schemas,
        },
    }
    return msgspec.json.format(msgspec.json.encode(whole), indent=2)


def _answer_types(route: Route) -> tuple[object, ...]:
    """The members of a union are given one by one, since msgspec takes only tagged unions."""
    return route.answer.__args__ if isinstance(route.answer, UnionType) else (route.answer,)


def _forbid_null_if_omitted(field: Json) -> None:
    """Corrects the schema of a field that defaults to None, which is left out and never null."""
    if "default" in field and field["default"] is None:
        del field["default"]
        options = [each for each in field.pop("anyOf") if each != {"type": "null"}]
        field.update(options[0] if len(options) == 1 else {"anyOf": options})


def _process_operations(health: Json) -> dict[str, Json]:
    """The routes about the process itself, by path."""
    metrics = _response("The text format, version 0.0.4.", {"type": "string"}, "text/plain")
    return {
        "/healthz": {
            "operationId": "healthz",
            "summary": "Whether the process runs",
            "security": [],
            "responses": {"200": _response("It runs.", health)},
        },
        "/readyz": {
            "operationId": "readyz",
            "summary": "Whether it is a leader that serves, or a standby that reaches Redis",
            "security": [],
            "responses": {
                "200": _response("It is ready.", health),
                "503": _response("It is not.", health),
            },
        },
        "/metrics": {
            "operationId": "metrics",
            "summary": "Prometheus metrics",
            "responses": {"200": metrics, "default": _ERROR},
        },
    }


def _event_operations(accepted: Json) -> Json:
    event = {"type": "object", "description": "An event, as `allot schema` describes it."}
    text = {"type": "string"}
    bodies = {
        "application/json": {"schema": {"anyOf": [event, {"type": "array", "items": event}]}},
        "application/jsonl": {"schema": text},
    }
    resume = {
        "in": "header",
        "name": "Last-Event-ID",
        "description": "A header that does what `after` does, and wins over it.",
        "schema": text,
    }
    stream = _response(
        "Each `data` is an event, and each `id` a position.", text, "text/event-stream"
    )
    return {
        "get": {
            "operationId": "events",
            "summary": "Published events, as server-sent events",
            "description": _ABOUT_STREAMS,
            "parameters": [*map(_parameter, STREAM_PARAMETERS), resume],
            "responses": {"200": stream, "default": _ERROR},
        },
        "post": {
            "operationId": "send",
            "summary": "Send one event, a list, or JSON Lines",
            "description": _ABOUT_WRITES,
            "security": [{"token": []}],
            "parameters": [*map(_parameter, WRITE_PARAMETERS)],
            "requestBody": {"required": True, "content": bodies},
            "responses": {
                "200": _response("With `wait`: Kafka has them, and these answer them.", accepted),
                "202": _response("Kafka has them.", accepted),
                "default": _ERROR,
            },
        },
    }


def _api_operation(name: str, route: Route, answer: Json) -> Json:
    return {
        "operationId": name,
        "summary": route.summary,
        "description": route.description,
        "parameters": [_parameter(each) for each in route.parameters],
        "responses": {"200": _response("OK", answer), "default": _ERROR},
    }


def _parameter(parameter: Parameter) -> Json:
    return {"in": "query", **parameter._asdict()}


def _response(description: str, schema: Json, media_type: str = "application/json") -> Json:
    return {"description": description, "content": {media_type: {"schema": schema}}}
