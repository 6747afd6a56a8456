import json
import re

import pytest
from jsonschema import Draft7Validator

import allot
from allot.cli.schema import asyncapi
from producers.encoding import encode
from scheduler.events import inbound, outbound
from scheduler.events.reading import conform_event
from scheduler.events.topics import Topics
from tests.support.cell import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)
DOCUMENT = asyncapi(Topics("default"))


def examples():
    for block in re.findall(r"(?s)```json\n(.*?)```", TEXT):
        while block := block.strip():
            event, end = json.JSONDecoder().raw_decode(block)
            block = block[end:]
            yield pytest.param(event, id=event["type"])


def errors_of(event):
    payload = DOCUMENT["components"]["messages"][event["type"]]["payload"]
    schema = {"allOf": [payload], "components": DOCUMENT["components"]}
    return [error.message for error in Draft7Validator(schema).iter_errors(event)]


@pytest.mark.parametrize("event", list(examples()))
def test_each_example_passes_the_real_decoder_and_its_schema(event):
    if event["type"] in inbound.TYPES:
        assert encode(event)
    else:
        event = {"epoch": 1, "seq": 1, "time": "2026-01-05T10:00:00.000Z"} | event
        assert json.loads(outbound.encode(outbound.decode(json.dumps(event).encode()))) == event
    assert errors_of(event) == []


def test_the_schema_refuses_what_the_decoder_refuses():
    assert errors_of({"type": "allocate", "id": "a", "cuont": 1})
    assert errors_of(
        {"type": "node", "id": "a", "resources": {"p": {"kind": "dynamic", "ranges": [[1]]}}}
    )


@pytest.mark.parametrize("value", [2, "2", "2.0", 2.5, "2.5", "two", "", True, None, [2]], ids=repr)
@pytest.mark.parametrize(
    "event",
    [
        '{"type": "allocate", "id": %s}',
        '{"type": "allocate", "id": "a", "count": %s}',
        '{"type": "allocate", "id": "a", "retries": %s}',
        '{"type": "allocate", "id": "a", "gang": %s}',
        '{"type": "allocate", "id": "a", "strategy": %s}',
        '{"type": "allocate", "id": "a", "group": %s}',
        '{"type": "allocate", "id": "a", "tolerations": [%s]}',
        '{"type": "allocate", "id": "a", "meta": {"k": %s}}',
        '{"type": "node", "id": "a", "labels": {"k": %s}}',
        '{"type": "pool", "name": "a", "resource": {"kind": "dynamic", "ranges": [[1, %s]]}}',
        '{"type": "links", "from": {"site": "a"}, "to": [{"site": "b", "rtt_ms": %s}]}',
    ],
)
def test_the_schema_and_the_decoder_agree_on_types(event, value):
    event = json.loads(event % json.dumps(value))

    try:
        conform_event(event)
    except allot.InvalidEvent:
        assert errors_of(event)
    else:
        assert errors_of(event) == []


def test_every_type_field_and_export_is_documented():
    schemas = DOCUMENT["components"]["schemas"].values()
    names = {*DOCUMENT["components"]["messages"], *allot.__all__}
    names |= {field for schema in schemas for field in schema.get("properties", ())}

    assert {name for name in names if not re.search(rf'[`".]{name}[`"(]', TEXT)} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())

    assert [
        each for each in targets if "://" not in each and not (page.parent / each).exists()
    ] == []
