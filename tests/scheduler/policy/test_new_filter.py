"""A filter added by the recipe in CONTRIBUTING.md has a say in every kind of search."""

import pytest

from scheduler.handlers.exits import FORGIVEN_AFTER
from scheduler.policy import pipeline
from scheduler.policy.filter import Filter, Refusal
from scheduler.policy.rules import Dependency
from tests.support.cell import allocate, node
from tests.support.rig import Rig


class Closed(Filter):
    name = "closed"

    def passes(self, node):
        return False

    def refusal(self, rows):
        return Refusal("are closed")


class ClosedByNode(Closed):
    depends_on = Dependency.NODE


class ClosedByRoom(Closed):
    depends_on = Dependency.LOCAL


class ClosedByHold(Closed):
    depends_on = Dependency.HOLD


SERVICE = {"type": "service", "name": "s", "allocation": {"resources": {"cpu": 1}}}
GANG = {"gang": True, "count": 2}
SEARCHES = {
    "plain": allocate("new", cpu=1),
    "no resources": allocate("new"),
    "many instances": allocate("new", cpu=0.1) | {"count": 20},
    "tight": allocate("new", cpu=1) | {"strategy": "tight"},
    "preempting": allocate("new", cpu=8) | {"priority": 9},
    "gang": allocate("new", cpu=1) | GANG,
    "preempting gang": allocate("new", cpu=8) | GANG | {"priority": 9},
    "update in place": allocate("one", cpu=0.5),
    "update that moves": allocate("one", cpu=1) | {"meta": {"v": "2"}},
    "gang update": allocate("both", cpu=0.5) | GANG,
    "drain": {"type": "drain", "id": "n1"},
    "resolve": {"type": "resolve", "id": "q2", "service": "other"},
}


def add_filter(monkeypatch, rig, kind):
    monkeypatch.setattr(pipeline, "FILTERS", [*pipeline.FILTERS, kind])
    rig.reload()


def running_cell():
    """A request, a gang and a service's instance on n1, beside an empty n2."""
    rig = Rig()
    rig.send(node("n1", cpu=8), SERVICE, SERVICE | {"name": "other"})
    rig.send(allocate("one", cpu=1), allocate("both", cpu=1) | GANG)
    rig.send({"type": "resolve", "id": "q1", "service": "s"})
    rig.send(node("n2", cpu=8))
    return rig


@pytest.mark.parametrize("event", SEARCHES.values(), ids=SEARCHES)
@pytest.mark.parametrize("kind", [Closed, ClosedByNode, ClosedByRoom, ClosedByHold])
def test_a_filter_that_refuses_every_node_stops_it(monkeypatch, kind, event):
    assert "placed" in {each["type"] for each in running_cell().send(event)}
    rig = running_cell()
    add_filter(monkeypatch, rig, kind)

    published = rig.send(event) + rig.wait(2)

    assert {each["type"] for each in published} == (
        set() if event["type"] == "drain" else {"pending"}
    )
    for pending in published:
        assert all("closed" in row["filters"] for row in pending["blocked"])
        assert "closed" in pending["message"]


class BesideAnother(Filter):
    """Passes a node only once something runs there, which no declared dependency would say."""

    name = "beside"

    @classmethod
    def applies(cls, requirements):
        return requirements.tenant == "shy"

    def passes(self, node):
        return bool(node.allocations)

    def refusal(self, rows):
        return Refusal("are empty")


def test_a_filter_that_declares_nothing_is_asked_again_after_a_placement(monkeypatch):
    rig = Rig()
    add_filter(monkeypatch, rig, BesideAnother)
    (pending,) = rig.send(node(cpu=2), allocate("second", cpu=1) | {"tenant": "shy"})

    published = rig.send(allocate("first", cpu=1))

    assert pending["blocked"] == [{"filters": ["beside"], "nodes": 1}]
    assert [(each["type"], each["request"]) for each in published] == [
        ("placed", "first"),
        ("placed", "second"),
    ]


class NotWhereItFailed(Filter):
    name = "failed"
    depends_on = Dependency.FAILURES

    def __init__(self, cell, failures):
        super().__init__(cell)
        self.failed_on = failures.by_node if failures else {}

    @classmethod
    def for_demand(cls, cell, demand, filters):
        return (cls(cell, demand.request.failures),) if demand.request.failures else ()

    def passes(self, node):
        return node.id not in self.failed_on

    def refusal(self, rows):
        return Refusal("have failed it")


@pytest.mark.parametrize(
    "event", [allocate("a", cpu=1), {"type": "resolve", "id": "q", "service": "s"}]
)
def test_a_filter_on_failures_is_asked_again_once_they_are_forgiven(monkeypatch, event):
    rig = Rig()
    add_filter(monkeypatch, rig, NotWhereItFailed)
    placed, *_ = rig.send(node(cpu=2), SERVICE | {"idle_ttl": 3600}, event)
    rig.send({"type": "exited", "allocation": placed["allocation"], "ok": False})

    assert "placed" not in {each["type"] for each in rig.wait(FORGIVEN_AFTER - 5)}
    assert "placed" in {each["type"] for each in rig.wait(10)}


class AfterTheSecond(Filter):
    """Lets an instance be updated only while another of its request runs."""

    name = "second"
    depends_on = Dependency.INSTANCES

    def __init__(self, cell, demand):
        super().__init__(cell)
        self.demand = demand

    @classmethod
    def for_demand(cls, cell, demand, filters):
        return (cls(cell, demand),)

    def passes(self, node):
        return not self.demand.replaces or bool(self.demand.request.allocations)

    def refusal(self, rows):
        return Refusal("have to wait")


def test_a_filter_on_a_requests_instances_is_asked_again_after_it_places_one(monkeypatch):
    rig = Rig()
    add_filter(monkeypatch, rig, AfterTheSecond)
    rig.send(node(cpu=8), allocate("a", cpu=1))

    published = rig.send(allocate("a", cpu=2) | {"count": 2})

    assert [(each["type"], each.get("index")) for each in published] == [
        ("placed", 1),
        ("placed", 0),
    ]
