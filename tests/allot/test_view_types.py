"""The structs that the client returns, on a cell in Redis with no Kafka."""

import json
import subprocess
import sys
from typing import get_args, get_type_hints

import msgspec
import pytest

import allot
from allot.client.queries import Queries
from tests.allot.test_history import Past, release
from tests.support.cell import allocate, node


@pytest.fixture
def past(rig, redis_server, capfd):
    """A cell with ranges, items, and amounts that have more digits than a float."""
    made = Past(rig, redis_server.url, capfd)
    port = {"kind": "dynamic", "ranges": [[100, 199]]}
    made.send(node("n1", port=port, tape="9000000000000.125"), allocate("done", phone=1))
    made.send(allocate("a", port=1, tape="2000000000000.5"))
    made.send(allocate("heir") | {"after": [{"request": "done"}]})
    made.send(release("done"), {"type": "resolve", "id": "q", "service": "unknown"})
    return made


@pytest.mark.parametrize(
    ("call", "command"),
    [
        ("nodes", "nodes"),
        ("node n1", "nodes n1"),
        ("requests", "requests"),
        ("quotas", "quotas"),
        ("why a", "why a"),
        ("why done", "why done"),
        ("why heir", "why heir"),
    ],
)
def test_a_view_as_builtins_is_what_its_command_prints(past, call, command):
    printed = json.loads(past.allot(*command.split(), "--json").out)

    assert msgspec.to_builtins(past.ask(*call.split())) == printed


def test_a_field_that_is_left_out_differs_from_one_that_is_null(past):
    request, resolve = past.ask("requests")

    assert (request.run_for, resolve.run_for) == (None, msgspec.UNSET)
    assert (request.from_, resolve.from_) == (msgspec.UNSET, None)


def views_in(annotation):
    for each in get_args(annotation):
        yield from views_in(each)
    if getattr(annotation, "__module__", "").startswith("allot.views.types"):
        yield annotation
        for each in get_type_hints(annotation).values():
            yield from views_in(each)


def test_every_view_that_the_client_returns_is_exported():
    calls = [call for name, call in vars(Queries).items() if not name.startswith("_")]
    views = {view for call in calls for view in views_in(get_type_hints(call)["return"])}

    assert allot.Verdict in views
    assert {getattr(allot, view.__name__, None) for view in views} == views


def test_the_types_import_neither_numpy_nor_the_model():
    program = """
import importlib, pkgutil, sys
from allot.views import types
for each in pkgutil.iter_modules(types.__path__, "allot.views.types."):
    importlib.import_module(each.name)
print(sorted({"numpy", "scheduler.model"} & sys.modules.keys()))
"""

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
