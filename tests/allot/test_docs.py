import json
import re
from functools import cache

import pytest
from jsonschema import Draft7Validator

import allot
from allot.cli.schema import asyncapi
from manual.markdown import anchor
from producers.encoding import encode
from scheduler.events import inbound, outbound
from scheduler.events.reading import conform_event
from scheduler.events.topics import Topics
from tests.support.cell import ROOT

HAND_WRITTEN = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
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


def test_a_placed_always_has_its_fence():
    assert "fence" in DOCUMENT["components"]["schemas"]["Placed"]["required"]


def test_every_type_field_and_export_is_documented():
    schemas = DOCUMENT["components"]["schemas"].values()
    fields = {field for schema in schemas for field in schema.get("properties", ())}
    events, python = (
        (ROOT / f"docs/reference/{name}.md").read_text() for name in ("events", "python")
    )

    assert [n for n in DOCUMENT["components"]["messages"] if f"### {n}\n" not in events] == []
    assert [name for name in fields if f"`{name}`" not in events] == []
    assert [n for n in allot.__all__ if not re.search(rf"(?m)^(### |\| \[?`){n}\b", python)] == []


def prose_of(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


@cache
def anchors_of(page):
    return {anchor(heading) for heading in re.findall(r"(?m)^#+ (.*)", prose_of(page))}


def leads_somewhere(page, link):
    path, _, fragment = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not fragment or fragment in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    links = [each for each in re.findall(r"\]\(([^)]+)\)", prose_of(page)) if "://" not in each]

    assert [each for each in links if not leads_somewhere(page, each)] == []


def test_the_hand_written_manual_has_under_20000_words():
    assert sum(len(page.read_text().split()) for page in HAND_WRITTEN) < 20_000
