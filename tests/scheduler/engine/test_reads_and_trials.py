"""Two engines get the same events. Reading one, or trying things on it, must never part them."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allot.simulation.plan import plan
from allot.web import api, metrics
from scheduler.model import edits
from scheduler.model.instances import OUTDATED
from scheduler.model.options import EngineOptions
from scheduler.model.transaction import NotReversible, Transaction
from scheduler.policy.pipeline import Pipeline
from scheduler.search.budget import Budget
from scheduler.search.demands import demand_of
from scheduler.search.planner import Planner
from scheduler.store.restore import restore_to_read
from tests.support.cell import allocate, node
from tests.support.chance import NODES, Chance
from tests.support.rig import Rig
from tests.support.state import picture, validate

seeds = st.integers(0, 2**32)
budget = settings(max_examples=settings().max_examples // 8)


def run_side_by_side(seed, disturb):
    random = Random(seed)
    chance = Chance(random, random.choice([0.3, 1, 2.5]))
    quiet, disturbed = (Rig(EngineOptions(hold_after=5)) for _ in range(2))
    events = [*map(chance.node, NODES[:3]), chance.rule(), chance.rule(), chance.links()]
    for _ in range(50):
        assert disturbed.send(*events) == quiet.send(*events)
        before = traces(disturbed.cell)
        disturb(disturbed, chance)
        assert traces(disturbed.cell) == before
        quiet.now = disturbed.now = quiet.now + random.choice([0, 0.5, 1, 1, 12])
        events = [
            chance.event(sorted(quiet.cell.allocations)) for _ in range(random.choice([1, 3]))
        ]
    assert picture(disturbed.cell) == picture(quiet.cell)


def traces(cell):
    """The state, with what is kept only in memory: change logs, stamps and instances' times."""
    logs = (cell.table.changes, cell.table.layout)
    return (
        picture(cell),
        [(log.start, list(log.rows), log.last_gain, list(log.checkpoints)) for log in logs],
        {name: (r.stamp, dict(r.instances.by_index)) for name, r in cell.requests.items()},
    )


def queries(cell):
    """For each route that is about one thing, a query for every such thing."""

    def each(parameter, names):
        return [{parameter: name} for name in names]

    nodes, pools = each("node", cell.nodes), each("pool", cell.pools.resources)
    return {
        "node": each("id", cell.nodes),
        "why": [],  # `read` asks it a varying number of times.
        "tenant": each("name", [*cell.tenants, "nobody"]),
        "pool": each("name", cell.pools.resources),
        "service": each("name", cell.services),
        "instances": nodes + pools + each("request", cell.requests),
        "reservations": nodes + each("request", [*cell.requests, *cell.resolves]),
        "items": nodes + pools,
    }


def read(rig, chance):
    cell, asked = rig.cell, queries(rig.cell)
    metrics.of_cell("c", cell)
    for route, view in api.CELL_ROUTES.items():
        for query in asked.get(route, [{}]):
            view(cell, query)
    for name in [*cell.requests, *cell.resolves] * chance.pick([0, 1, 2]):
        on = {"node": chance.pick(list(cell.nodes))} if cell.nodes else {}
        api.explanation(cell, {"id": name} | on)
    plan(restore_to_read(rig.snapshot())[0], [chance.allocate()], rig.now)


@budget
@given(seeds)
def test_reads_change_no_later_event(seed):
    run_side_by_side(seed, read)


def try_things(tx, planner, chance, depth):
    """Evicts, places and updates at random in nested trials, searching as it goes."""
    cell = tx.cell
    with tx.trial():
        for _ in range(chance.pick([1, 3, 6])):
            victims = chance.random.sample(sorted(cell.allocations), min(len(cell.allocations), 1))
            tx.evict(evicted := [cell.allocations[name] for name in victims])
            tx.reinstate(evicted * chance.pick([0, 0, 1]))
            for request in list(cell.requests.values()):
                update_and_place(tx, planner, request)
            validate(cell)
            if depth:
                before = traces(cell)
                try_things(tx, planner, chance, depth - 1)
                assert traces(cell) == before


def update_and_place(tx, planner, request):
    for index in sorted(request.instances.in_state(OUTDATED)):
        old = request.allocations[index]
        with tx.trial(without=[old]):
            found = planner.in_place(demand_of(request), old)
        if found:
            tx.announce([tx.resize(old, found.placement)])
    if request.pending and (found := planner.plan(demand_of(request))) and not found.victims:
        tx.allocate(request, [min(request.pending)], found.placement)


def trials(rig, chance):
    tx = Transaction(rig.cell)
    tx.begin(rig.now)
    try_things(tx, Planner(tx, Pipeline(rig.cell), Budget()), chance, depth=1)
    assert not tx.commit()


@budget
@given(seeds)
def test_a_trial_that_is_rolled_back_leaves_no_trace(seed):
    run_side_by_side(seed, trials)


def test_why_does_not_change_who_is_evicted_next():
    def victims(ask_why):
        rig = Rig()
        rig.send(node(cpu=100), {"type": "pool", "name": "seat", "resource": 40})
        rig.send(*(allocate(f"r{i}", cpu=1) | {"pools": {"seat": 1}} for i in range(40)))
        for i in range(35 if ask_why else 0):
            api.explanation(rig.cell, {"id": f"r{34 - i}", "node": "n1"})
        published = rig.send(allocate("urgent") | {"pools": {"seat": 1}, "priority": 1})
        return [each["request"] for each in published if each["type"] == "released"]

    assert victims(ask_why=True) == victims(ask_why=False) == ["r39"]


def test_what_cannot_be_rolled_back_is_refused_in_a_trial():
    rig = Rig()
    rig.send(node())
    tx = Transaction(rig.cell)

    with tx.trial(), pytest.raises(NotReversible):
        edits.set_down(tx, rig.cell.nodes["n1"], True)

    assert not rig.cell.nodes["n1"].down
