"""An event's fields can be given by flag and by argument, and reach the engine or the client."""

import inspect
import os
import shlex

import pytest
from msgspec import structs
from typer.testing import CliRunner

from allot import Client
from allot.cli import app
from allot.client import fields
from scheduler.events import inbound
from scheduler.model.options import EngineOptions


class Called(Exception):
    pass


class Recorder:
    """Stands in for Client, and ends the command at its first call."""

    def __init__(self, *_, **settings):
        self.settings = settings

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    def __getattr__(self, name):
        def call(*_, **given):
            raise Called(given | self.settings)

        return call


@pytest.fixture
def passed_by(monkeypatch):
    def serve(_, options, *__):
        raise Called(options.engine)

    def invoke(line, **variables):
        result = CliRunner().invoke(app, shlex.split(line), env=variables)
        assert isinstance(result.exception, Called), result.output
        return result.exception.args[0]

    for name in [name for name in os.environ if name.startswith("ALLOT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("allot.client.client.Client", Recorder)
    monkeypatch.setattr("allot.server.serve.serve", serve)
    monkeypatch.setattr("allot.common.logs.configure", lambda: None)
    return invoke


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("submit a --run-for 4h --grace 2m", {"run_for": "4h", "grace": "2m"}),
        ("submit a --start-at 2099-01-05T10:00:00+01:00", {"start_at": "2099-01-05T09:00:00.000Z"}),
        ("submit a --max-running 3", {"max_running": 3}),
        ("submit a --on-failure continue", {"on_failure": "continue"}),
        ("submit a --holder client --force", {"holder": "client", "force": True}),
        ("submit a --retries unlimited --token t", {"retries": "unlimited", "token": "t"}),
        ("submit a --retries 0", {"retries": 0}),
        (
            "submit a -n 2 -- ls -n 3 -- '$X y'",
            {"count": 2, "command": ["ls", "-n", "3", "--", "$X y"]},
        ),
        ("submit -- ls --help", {"command": ["ls", "--help"]}),
        ("submit a --grace 0 --suspended", {"grace": "0", "suspended": True}),
        ("submit a --user ci", {"user": "ci"}),
        ("release a --as-user ci", {"user": "ci"}),
        ("release a --token t --force", {"token": "t", "force": True}),
        ("release a", {"token": None, "force": False}),
        ("renew a --token t", {"token": "t"}),
        ("submit a --create-only", {"create_only": True}),
        ("submit a --replace-on-item-loss", {"replace_on_item_loss": True}),
        (
            "submit a --after prep --after x:y:any",
            {"after": [{"request": "prep"}, {"request": "x:y", "on": "any"}]},
        ),
        (
            "submit a --prefer-match gpu,nic:island",
            {"match": [{"resources": ["gpu", "nic"], "label": "island", "required": False}]},
        ),
        (
            "submit a --near site:b --reserve-mbps 50",
            {"network": [{"to": {"site": "b"}, "reserve_mbps": 50}]},
        ),
        ("submit a --tenant-topic ml", {"tenant_topic": "ml"}),
        (
            "resolve s --reserve-mbps 200 --avoid a-1 --avoid a-2",
            {"perf": {"reserve_mbps": 200}, "avoid": ["a-1", "a-2"]},
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_flag_sets_its_field(passed_by, line, expected):
    given = passed_by(line)

    assert {name: given.get(name) for name in expected} == expected


def test_the_tenant_topic_may_come_from_its_variable(passed_by):
    assert passed_by("submit a", ALLOT_TENANT_TOPIC="ml")["tenant_topic"] == "ml"


def test_serve_has_the_documented_defaults(passed_by):
    day = 86_400
    documented = EngineOptions("pack", 30, 3600, 16, 600, "arrival", day, 0, 7 * day)

    assert passed_by("serve") == EngineOptions() == documented


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("hold_after", "1m", 60),
        ("hold_for", "1m", 60),
        ("max_holds", "3", 3),
        ("max_grace", "1m", 60),
        ("queue_order", "shortest", "shortest"),
        ("half_life", "0", 0),
        ("min_run", "1m", 60),
        ("keep_history", "0", 0),
        ("usage_label", "product", "product"),
    ],
)
def test_a_setting_of_serve_has_a_flag_and_a_variable(passed_by, name, text, value):
    expected = structs.replace(EngineOptions(), **{name: value})

    assert passed_by(f"serve --{name.replace('_', '-')} {text}") == expected
    assert passed_by("serve", **{f"ALLOT_{name.upper()}": text}) == expected


@pytest.mark.parametrize(
    ("event", "method", "more", "renamed"),
    [
        (inbound.Allocate, Client.submit, fields.RequestFields, ()),
        (inbound.Quota, Client.set_quota, fields.QuotaFields, ()),
        (inbound.Cordon, Client.cordon, fields.ItemFields, ("id",)),
        (inbound.Drain, Client.drain, fields.ItemFields, ("id",)),
        (inbound.Uncordon, Client.uncordon, fields.ItemFields, ("id",)),
        (inbound.Resolve, Client.resolve, None, ("source", "token")),
        (inbound.Exited, Client.exited, None, ()),
        (inbound.Cleaned, Client.cleaned, None, ()),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_every_field_is_an_argument_of_the_client(event, method, more, renamed):
    arguments = {*inspect.signature(method).parameters, *(more.__annotations__ if more else ())}

    assert set(event.__struct_fields__) - arguments == set(renamed)
