"""`allot schema`: its descriptions match the structs, and real events pass it."""

import json
import re
from typing import get_args

import pytest
from jsonschema import Draft7Validator
from msgspec import Struct

from allot.cli import descriptions
from allot.cli.schema import json_schema
from allot.cli.schema_types import PUBLISHED
from allot.files.events import read_events
from scheduler.events import inbound, outbound
from tests.support import scenarios
from tests.support.cell import ROOT
from tests.support.rig import Rig

SCHEMA = json_schema()
DEFINITIONS = SCHEMA["definitions"]
STRUCTS = {
    name: cls
    for module in (inbound, outbound)
    for name, cls in vars(module).items()
    if isinstance(cls, type) and issubclass(cls, Struct)
}
VALIDATORS = {
    tag: Draft7Validator({"$ref": f"#/definitions/{cls.__name__}", "definitions": DEFINITIONS})
    for tag, cls in (inbound.TYPES | PUBLISHED).items()
}


def errors_of(event):
    return [error.message for error in VALIDATORS[event["type"]].iter_errors(event)]


def shape_of(value):
    """Equal for events that differ only in values that the schema does not list."""
    if isinstance(value, dict):
        listed = ("type", "reason", "cause", "kind")
        return frozenset((k, v if k in listed else shape_of(v)) for k, v in value.items())
    return frozenset(map(shape_of, value)) if isinstance(value, list) else type(value)


def test_it_is_a_valid_json_schema():
    Draft7Validator.check_schema(SCHEMA)


def test_every_type_and_field_has_a_description():
    for name, schema in DEFINITIONS.items():
        for each in (schema, *schema.get("properties", {}).values()):
            assert re.fullmatch(r"(?s)[A-Z`].+\.", each["description"]), (name, each)


def test_no_description_is_of_a_field_that_is_gone():
    for name, text in descriptions.structs().items():
        assert text.fields.keys() <= set(STRUCTS[name].__struct_encode_fields__), name


def test_a_field_with_no_description_is_named():
    class Zoned(inbound.Node):
        zone: str = ""

    with pytest.raises(LookupError, match=r"Zoned\.zone has no description"):
        descriptions.of_field(Zoned, "zone")


def test_each_value_type_is_used_by_the_fields_that_it_lists():
    for name, value_type in descriptions.value_types().items():
        assert name in DEFINITIONS
        for struct, field in (each.split(".") for each in value_type.used_by):
            owner = DEFINITIONS["Placed" if struct == "Published" else struct]
            assert f'"#/definitions/{name}"' in json.dumps(owner["properties"][field])


@pytest.mark.parametrize("name", ["Kind", "Op", "Strategy"])
def test_the_described_words_are_those_that_the_decoder_reads(name):
    assert DEFINITIONS[name]["enum"] == list(get_args(getattr(inbound, name)))


def test_the_events_in_the_example_files_pass():
    events = [each for path in ROOT.glob("examples/**/*.yaml") for each in read_events([path])]

    assert {"node", "allocate", "quota", "pool", "service"} <= {each["type"] for each in events}
    assert [errors_of(each) for each in events if errors_of(each)] == []


class RecordingRig(Rig):
    def __init__(self, events):
        self.events = events
        super().__init__()

    def send(self, *events):
        published = super().send(*events)
        is_accepted = all(each["type"] != "rejected" for each in published)
        self.events += [*(events if is_accepted else ()), *published]
        return published

    def check(self):
        """The scenarios' own test does that."""


def words_of(lines):
    """The types, fields, reasons and causes that a scenario sends or expects."""
    for line in lines:
        if found := scenarios.LINE.fullmatch(line):
            for word in re.findall(r"(?:reason|cause): \w+|[a-z_]+:", found[5] or "") or [""]:
                yield found[3], word


@pytest.fixture(scope="module")
def played():
    """One event of each shape that the text scenarios send or publish.

    To save time, a scenario is played only if it has a word that no earlier one had.
    """
    events, covered = [], set()
    for lines in sorted((case.values[0] for case in scenarios.cases()), key=len, reverse=True):
        is_large = any(re.match(r"[>+] x\d\d", each) for each in lines)
        if not is_large and (new := set(words_of(lines)) - covered):
            covered |= new
            scenarios.play(RecordingRig(events), [each for each in lines if each[0] != "?"])
    return list({shape_of(each): each for each in events}.values())


def test_the_events_of_the_scenarios_pass(played):
    assert {each["type"] for each in played} == VALIDATORS.keys()
    assert [(each, errors) for each in played if (errors := errors_of(each))] == []


def test_each_event_passes_the_union_of_its_direction_only(played):
    unions = {"InboundEvent": inbound.TYPES, "OutboundEvent": PUBLISHED}
    for event in {each["type"]: each for each in played}.values():
        for name, types in unions.items():
            union = Draft7Validator({"$ref": f"#/definitions/{name}", "definitions": DEFINITIONS})
            assert union.is_valid(event) == (event["type"] in types)


def test_every_filter_in_the_scenarios_is_described(played):
    rows = [row for each in played for row in each.get("blocked", ())]
    seen = {name.partition(":")[0] for row in rows for name in row["filters"]}
    described = {name.partition(":")[0] for name in descriptions.value_types()["Filter"].values}

    assert "resource" in seen
    assert seen <= described
