"""The generated pages are current, and the descriptions beside the code match the code."""

import inspect
import re
import tomllib
from pkgutil import resolve_name

import msgspec
import pytest

from allot.agent import config, environment
from allot.common import kafka_security, settings
from manual import agent, redis_keys
from manual.pages import FOLDER, PAGES, render
from manual.sample import sample_cell
from manual.sources import ROOT, read_toml
from scheduler.events.inbound import Part
from scheduler.events.outbound import Gang, Grant, Leader, Peer, Placed
from scheduler.store import keys, ledgers

REDIS, AGENT = read_toml(redis_keys.DESCRIPTIONS), read_toml(agent.DESCRIPTIONS)


def stems(names):
    return {name.partition(":")[0] for name in names}


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_current(name):
    is_current = (FOLDER / f"{name}.md").read_text(encoding="utf-8") == render(name)

    assert is_current, "run make reference"


def test_every_redis_key_is_described():
    real = {*keys.HASHES, *keys.HISTORY, keys.JOURNAL, keys.DAY_TOTALS, keys.DAY_PARTS, "lease"}
    sets = {name.partition(":")[0]: each["set"] for name, each in REDIS["ledgers"].items()}

    assert stems([*REDIS["hashes"], *REDIS["private"]]) == real
    assert sets == keys.LEDGER_INDEXES


def test_the_described_fields_of_redis_values_exist():
    for key, each in REDIS["hashes"].items():
        if "fields" in each:
            assert {*each["fields"]} <= {*resolve_name(each["struct"]).__struct_fields__}, key


def test_the_described_fields_of_ledgers_are_those_that_are_stored():
    cell, stored = sample_cell(), set()
    for ledger in (("node", "n1"), ("pool", "vlan"), ("tenant", "ml")):
        stored |= stems(ledgers.definition(cell, ledger) | ledgers.totals(cell, ledger))

    # Only a node on which work has failed has `health`, and `rotation` is the scheduler's own.
    assert stems(REDIS["ledger_fields"]) == stored - {"rotation"} | {"health"}


def test_every_setting_of_the_agent_is_described():
    classes = inspect.getmembers(config, inspect.isclass)
    real = {
        name: {*cls.__struct_fields__}
        for name, cls in classes
        if issubclass(cls, Part) and cls.__module__ == config.__name__
    }

    assert {name: {*each["fields"]} for name, each in AGENT["file"].items()} == real


@pytest.mark.parametrize("section", AGENT["file"])
def test_the_agent_reads_each_example_of_its_file(section):
    assert msgspec.convert(tomllib.loads(AGENT["file"][section]["example"]), config.Config)


def test_every_variable_of_a_driver_is_described():
    share = {"name": Grant("dynamic", 1, ("a",), 0.5, {"a": {"label": "x"}}, 2)}
    leader = Leader("n", None, {"port": Grant("dynamic", items=("80",))})
    gang = Gang(1, 1, leader, (Peer("n", None),))
    about = "r", 0, "a-1", "t", "n", None, {}, share, share
    placed = Placed(*about, gang=gang, site="lab", ends_at="2027-01-05T09:00:00.000Z")
    sources = "".join(path.read_text() for path in (ROOT / "allot/agent").glob("*.py"))
    described = {re.sub("[<>]", "", name) for name in AGENT["variables"]}

    of_files = {"ALLOT_PLACED_FILE", "ALLOT_TRACKED_AS"}  # The launcher adds these.
    assert described == environment.of_placement(placed).keys() | of_files
    assert [name for name in of_files if name not in sources] == []


def test_the_inherited_variables_are_those_that_are_described():
    described = re.findall(r"`([A-Z_*]+)`", AGENT["file"]["DriverSection"]["fields"]["inherit"])

    assert {*described} - {"ALLOT_TOKEN"} == {*environment._OF_MACHINE, *environment._OF_USER}


def test_every_variable_of_the_settings_is_described(monkeypatch):
    described, read = read_toml("allot/common/variables.toml"), set()
    monkeypatch.setattr(kafka_security, "_variable", lambda name: read.add(f"ALLOT_{name}"))

    kafka_security.security_options()

    assert {*described["kafka"]} == read
    assert {*described["cell"]} == {*re.findall(r"ALLOT_[A-Z_]+", inspect.getsource(settings))}
