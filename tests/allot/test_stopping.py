"""How the views, `plan` and `simulate` treat allocations that are stopping."""

import json
import time

import msgspec
import pytest

from allot.simulation import runs
from allot.simulation.plan import plan
from allot.web import api, metrics
from scheduler.events import outbound
from scheduler.model.options import EngineOptions
from tests.allot.test_history import Past, release
from tests.support import openapi
from tests.support.cell import allocate, node

AGENT = node("gpu-1", gpu=["g0", "g1"]) | {"reports": True, "machine": "m1"}
TRAIN = allocate("train", gpu=2) | {"tenant": "ml", "pools": {"seat": 1}, "token": "t"}


@pytest.fixture
def past(rig, redis_server, capfd):
    """`train` ran for an hour and is stopping, and `next` waits for its room."""
    made = Past(rig, redis_server.url, capfd)
    made.rig.now = time.time() - 3600
    made.send(
        AGENT,
        {"type": "pool", "name": "seat", "resource": ["s1"]},
        {"type": "quota", "tenant": "ml", "guaranteed": {"gpu": 1}},
    )
    made.allocation = made.send(TRAIN)[0]["allocation"]
    made.send(release("train"), allocate("next", gpu=1) | {"tenant": "ml"}, after=3600)
    return made


def ask(past, route, **query):
    answer = json.loads(outbound.encode(api.CELL_ROUTES[route](past.rig.cell, query)))
    assert openapi.mismatches(f"/api/{route}", answer) == []
    return answer


def test_it_is_not_running_work_and_has_no_tenant(past):
    assert past.ask("allocations") == past.ask("snapshot").placed == []
    assert [each.tenant for each in past.ask("quotas")] == ["ml"]
    assert {(e.tenant, e.hours) for e in past.ask("usage").items} == {("ml", 2), ("ml", 1)}
    assert [(e.tenant, e.reason) for e in past.ask("history").allocations] == [("ml", "released")]
    for route, query in (
        ("allocations", {}),
        ("running", {}),
        ("timeline", {"kind": "running"}),
        ("instances", {"node": "gpu-1"}),
        ("instances", {"pool": "seat"}),
    ):
        assert ask(past, route, **query)["items"] == [], route
    assert [each["name"] for each in ask(past, "search", kind="tenant")["items"]] == ["ml"]
    assert ask(past, "quotas")["guarantees"]["gpu"]["borrowed"] == 0
    assert ask(past, "tenant", name="")["used"] == {}
    assert (ask(past, "summary")["allocations"], ask(past, "summary")["stopping"]) == (0, 1)


@pytest.mark.parametrize(
    "command", ["stopping", "nodes gpu-1", "pools", "why train", "why ALLOCATION"]
)
def test_a_command_says_who_has_to_confirm(past, command):
    shown = past.allot(*command.replace("ALLOCATION", past.allocation).split()).out

    (row,) = [line.split() for line in shown.splitlines() if "its node" in line]
    assert row[:3] == [past.allocation, "train/0", "gpu-1"]
    assert "allot confirm" in shown


def test_what_takes_the_room_is_marked_as_stopping(past):
    assert "0 (1 stopping)" in past.allot("nodes").out
    assert "g0: train/0 (stopping)" in past.allot("nodes", "gpu-1").out
    assert "held by train (2, stopping since" in past.allot("why", "next", "--node", "gpu-1").out
    assert "ok: " in past.allot("check").out
    for route, query in (("items", {"node": "gpu-1"}), ("items", {"pool": "seat"})):
        (holder,) = ask(past, route, **query)["items"][0]["holders"]
        assert holder["handover"]["holder"] == "node"
    assert ask(past, "why", id="next", node="gpu-1")["waiting"]["cause"] == "handover"
    for name in ("train", past.allocation):
        assert openapi.mismatches("/api/why", msgspec.to_builtins(past.ask("why", name))) == []
        assert ask(past, "stopping", id=name, node="gpu-1", pool="seat")["total"] == 1
    assert ask(past, "stopping", node="lab")["total"] == 0
    assert ask(past, "node", id="gpu-1")["stopping"] == msgspec.to_builtins(past.ask("stopping"))


def test_an_overdue_one_is_counted_apart(past):
    def counted(overdue):
        labels = f'cell="c",holder="node",overdue="{overdue}"'
        text = metrics.of_cell("c", past.rig.cell).decode()
        assert 'tenant=""' not in text
        assert 'allot_allocations{cell="c"} 0.0' in text
        return f"allot_stopping_allocations{{{labels}}} 1.0" in text

    assert (counted("false"), counted("true")) == (True, False)
    past.rig.wait(601)

    assert (counted("false"), counted("true")) == (False, True)
    assert "its node (overdue)" in past.allot("stopping").out
    assert past.allocation in past.allot("why", "next").out
    past.rig.check()


def test_confirm_sends_nothing_unless_all_are_stopping(past):
    running = past.send(allocate("web", cpu=1))[0]["allocation"]

    assert "still runs" in past.allot("confirm", past.allocation, running, code=1).err
    assert f"{past.allocation} (train/0 on gpu-1)" in past.allot("confirm", "train", code=1).err
    assert "nothing was sent" in past.allot("confirm", "\udcff", code=1).err
    assert f"allocation {running}, fence 2" in past.allot("why", running).out


def test_a_plan_confirms_only_what_it_releases(past):
    def planned(*events):
        found = msgspec.to_builtins(plan(past.rig.stored_cell(), events, past.rig.now).events)
        return [(each["type"], each["request"], each.get("cause")) for each in found]

    urgent = allocate("urgent", gpu=2) | {"tenant": "ml", "priority": 9}
    assert planned(allocate("other", gpu=1)) == [("pending", "other", "handover")]
    past.send({"type": "exited", "allocation": past.allocation})
    past.send({"type": "remove_quota", "tenant": "ml"})

    assert planned(urgent) == [
        ("released", "next", None),
        ("pending", "next", "no_fit"),
        ("placed", "urgent", None),
    ]


@pytest.mark.parametrize("holder", ["node", "client"])
def test_in_a_simulation_released_work_stops_at_once(holder):
    jobs = [allocate(name, gpu=2) | {"run_for": "1h", "holder": holder} for name in "abc"]

    run = runs.run([AGENT, *jobs], EngineOptions(), elapse=2.5 * 3600)

    assert (run.ended, run.placed, run.pending) == (2, 1, 0)


def test_an_update_in_a_file_is_read_as_its_fields_are(past, tmp_path):
    (path := tmp_path / "u.yaml").write_text(
        "{type: update, id: next, set: {count: 2, resources: {gpu: 0, cpu: 0.5}, meta: {v: 1.10}}}"
    )

    events = json.loads(past.allot("plan", str(path), "--json").out)["events"]

    assert [(e["grants"]["cpu"]["amount"], e["meta"]) for e in events] == [(0.5, {"v": "1.10"})] * 2
    path.write_text("{type: update, id: next, set: {count: many}}")
    assert "u.yaml:1: set: count" in past.allot("plan", str(path), code=4).err
