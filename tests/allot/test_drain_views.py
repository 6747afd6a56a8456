"""What the views say that a drain does with work, and when, is what the scheduler does."""

import re

import pytest

from allot.cli import listings, why_report
from allot.simulation.plan import plan
from allot.views import listings as views
from allot.views.why import why
from allot.web import metrics
from scheduler.events.durations import timestamp
from tests.allot.test_api import ask
from tests.allot.test_forecasts import stored
from tests.support.cell import allocate, node
from tests.support.rig import START, Rig

PLANNED = {"start_at": timestamp(START + 100)}


@pytest.mark.parametrize("subject", [{}, {"resource": "gpu", "item": "g0"}], ids=["node", "item"])
@pytest.mark.parametrize(
    ("drain", "asked", "seconds"),
    [
        ({"deadline": 50}, {}, 50),
        ({"deadline": 50}, {"grace": 20}, 50),
        ({"deadline": 50, "let_finish": True}, {}, 50),
        (PLANNED | {"deadline": 50}, {}, 150),
        (PLANNED | {"deadline": 50}, {"run_for": 120}, None),
        (PLANNED | {"deadline": 50, "until": timestamp(START + 120)}, {}, None),
        ({}, {}, None),
    ],
)
def test_the_end_by_a_drain_is_foreseen(subject, drain, asked, seconds):
    rig = Rig()
    rig.send(node(gpu=["g0"]), allocate("train", gpu=1) | asked)
    rig.send({"type": "drain", "id": "n1"} | subject | drain)

    [instance] = ask(rig.cell, "instances", request="train")["items"]
    [request] = ask(rig.cell, "running")["items"]
    [span] = ask(rig.cell, "timeline", kind="running")["items"]
    views = instance, request, span, ask(rig.cell, "why", id="train")
    events = rig.wait(200, tick=1)

    ended = [e["time"] for e in events if e["type"] == "released" and e["reason"] == "drained"]
    assert ended == ([timestamp(START + seconds)] if seconds else [])
    assert {each.get("drained_at") for each in views} == {ended[0] if ended else None}
    assert instance["drain"]["type"] == "drain"


def test_work_that_came_after_a_drain_was_planned_ends_at_its_start():
    rig = Rig()
    rig.send(node(cpu=1), {"type": "drain", "id": "n1", "deadline": 50} | PLANNED)
    rig.send(allocate("late", cpu=1) | {"preemptible": True})

    foreseen = ask(rig.cell, "why", id="late")["drained_at"]

    [released] = [each for each in rig.wait(200, tick=1) if each["type"] == "released"]
    assert foreseen == released["time"] == PLANNED["start_at"]


def test_a_drain_with_only_a_deadline_is_on_the_timeline_and_is_no_booking():
    rig = Rig()
    rig.send(node(cpu=1), {"type": "drain", "id": "n1", "deadline": 50})

    [span] = ask(rig.cell, "timeline")["items"]

    assert (span["kind"], span["cordon"]["deadline"]) == ("drain", 50)
    assert ask(rig.cell, "bookings")["items"] == []


def mixed_node():
    rig = Rig()
    rig.send(node(cpu=4), allocate("limited", cpu=1) | {"run_for": "1h"})
    rig.send(allocate("web", cpu=1) | {"count": 2, "max_unavailable": 1})
    rig.send(allocate("tied", cpu=1) | {"constraints": [{"label": "far", "op": "missing"}]})
    rig.send(node("n2", cpu=4) | {"reports": True, "labels": {"far": "yes"}})
    return rig


def test_why_says_what_each_instance_under_a_drain_waits_for():
    rig = mixed_node()
    rig.send({"type": "drain", "id": "n1"})

    cell = stored(rig)
    views = {name: why(cell, each, rig.now) for name, each in cell.requests.items()}
    texts = {name: "\n".join(why_report.why(each)) for name, each in views.items()}

    assert [each.stays_for for each in views["web"].allocations] == [None, "max_unavailable"]
    assert "instance 0 is out, and max_unavailable is 1" in texts["web"]
    assert "under a drain: it stays until it ends" in texts["limited"]
    assert "under a drain: it moves once it fits elsewhere" in texts["tied"]


def test_a_plan_sorts_what_a_drain_leaves_by_what_it_waits_for():
    rig = mixed_node()

    view = plan(stored(rig), [{"type": "drain", "id": "n1"}], rig.now)

    left = view.finishing, view.moving_later, view.cannot_move
    assert [[each.request for each in part] for part in left] == [["limited"], ["web"], ["tied"]]
    assert "These stay until they finish or the deadline passes:" in listings.plan(view)


def test_a_suspect_node_is_shown_in_the_list_and_the_metrics():
    rig = Rig()
    rig.send(node("bad", cpu=3), node("other", memory="1GiB"))
    placed = rig.send(*[allocate(name, cpu=1) | {"retries": 0} for name in "abc"])
    rig.send(*[{"type": "exited", "allocation": each["allocation"], "code": 1} for each in placed])

    assert "ready, suspect" in listings.nodes(views.nodes(rig.cell))[1]
    assert ask(rig.cell, "node", id="bad")["suspect"]["requests"] == ["a", "b", "c"]
    assert re.search(rb"suspect_nodes\S* 1", metrics.of_cell("default", rig.cell))


def test_work_that_runs_into_a_planned_drain_is_told_so():
    rig = Rig()
    rig.send(node(cpu=1), {"type": "drain", "id": "n1"} | PLANNED)

    lines = listings.plan(plan(stored(rig), [allocate("a", cpu=1) | {"run_for": 500}], rig.now))

    assert "but a drain or a booking ends it at" in lines[0]
