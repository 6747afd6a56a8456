"""What events would do to a cell, worked out on a copy of it."""

from collections.abc import Container, Mapping, Sequence
from copy import copy
from math import inf
from typing import Any

from msgspec.structs import asdict

from allot.client.apply_order import as_new_runs, by_dependency
from allot.simulation.fingerprints import node_changes
from allot.simulation.simulator import Simulator
from allot.views import state
from allot.views.cordons import cordon_in_effect, item_status, planned_cordons
from allot.views.forecast import forecast
from allot.views.types.plan import NodeCordons, Plan, PlannedStart, ServiceOutlook
from allot.views.values import declared_unit
from scheduler.events import outbound
from scheduler.events.inbound import TYPES_BY_STREAM
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Service
from scheduler.model.options import EngineOptions
from scheduler.model.transaction import Transaction
from scheduler.policy import order
from scheduler.policy.pipeline import Pipeline
from scheduler.specs.commands import parse
from scheduler.specs.nodes import ItemCordon, ItemKey, Subject
from scheduler.specs.requests import SERVICE_PREFIX

_ASKING = ("allocate", "update", "resolve")
_FORECASTS = 20


def plan(
    cell: Cell, events: Sequence[Mapping[str, Any]], now: float, tenant_topic: str | None = None
) -> Plan:
    """What the events would publish. It changes the cell, so give it a copy. No timer fires.

    The work that the events release confirms at once. What was stopping before stays so.
    """
    simulator = simulator_on(cell, now)
    simulator.send([])  # What the scheduler is about to do anyway is no part of the plan.
    before = {each.id: each.last_pending for each in order.waiting(cell)}
    fingerprints = {name: each.fingerprint for name, each in cell.nodes.items()}
    in_order = sorted(events, key=lambda event: event["type"] in TYPES_BY_STREAM["requests"])
    in_order = as_new_runs([in_order[index] for wave in by_dependency(in_order) for index in wave])
    published = simulator.send(in_order, tenant_topic)
    published += simulator.wait(1.5)  # Past the pause between two `pending` for one request.
    services = {f"{SERVICE_PREFIX}{each['name']}" for each in events if each["type"] == "service"}
    named = {event.get("id") for event in events} | services
    shown = [
        each
        for each in _without_replaced_pending(published)
        if _is_caused_by_plan(each, named, before)
    ]
    closed = _subjects(events)
    subjects = {*closed, *[name for name in named if name in cell.cordons]}
    left = [
        state.allocation(cell, a)
        for request in cell.requests.values()
        for a in request.placed()
        if subjects and _is_under_a_drain(cell, a, subjects)
    ]
    return Plan(
        events=[_without_envelope(each) for each in shown],
        changed_nodes=node_changes(fingerprints, cell),
        cannot_move=[each for each in left if each.stays_for in ("room", "node")],
        finishing=[each for each in left if each.stays_for == "finish"],
        moving_later=[each for each in left if each.stays_for == "max_unavailable"],
        starts=_starts(cell, {e["id"] for e in events if e["type"] in _ASKING} | services, now),
        nodes=[_node_cordons(cell, of) for of in closed if isinstance(of, str)],
        items=[item_status(cell, of) for of in closed if isinstance(of, ItemKey)],
        services=[_outlook(s) for each in sorted(services) if (s := _service(cell, each))],
        units=_units(cell, shown),
    )


def simulator_on(cell: Cell, now: float) -> Simulator:
    """An engine on a copy of a live cell, with the settings of its scheduler."""
    # Existing holds stay. A new hold comes only after a wait, so a plan makes none.
    options = EngineOptions(
        cell.strategy,
        hold_after=inf,
        max_grace=cell.max_grace,
        queue_order=cell.queue_order,
        half_life=cell.half_life,
        min_run=cell.min_run,
    )
    return Simulator(cell, now, options, cell.history.keep)


def _service(cell: Cell, id: str) -> Service | None:
    return cell.services.get(id.removeprefix(SERVICE_PREFIX))


def _outlook(service: Service) -> ServiceOutlook:
    instances, outdated = len(service.request.allocations), len(service.table.outdated)
    return ServiceOutlook(name=service.spec.name, instances=instances, outdated=outdated)


def _node_cordons(cell: Cell, node: str) -> NodeCordons:
    return NodeCordons(
        id=node, cordon=cordon_in_effect(cell, node), planned=planned_cordons(cell, node)
    )


def _subjects(events: Sequence[Mapping[str, Any]]) -> dict[Subject, None]:
    """The nodes and items that the events cordon or drain."""
    found: dict[Subject, None] = {}
    for each in events:
        if each["type"] in ("cordon", "drain"):
            command = parse(outbound.encode(each), "nodes")
            found[command.key if isinstance(command, ItemCordon) else each["id"]] = None
    return found


def _is_under_a_drain(cell: Cell, each: Allocation, closed: Container[Subject]) -> bool:
    """Whether the plan names the allocation's node or one of its items, and that is draining."""
    subjects: list[Subject] = [each.node.id, *each.items]
    cordons = [cell.cordon_of(of) for of in subjects if of in closed]
    return any(cordon and cordon.mode == "draining" for cordon in cordons)


def _units(cell: Cell, events: Sequence[object]) -> dict[str, str]:
    """The kind of unit of each resource that the events grant an amount of."""
    found: dict[str, str] = {}
    for event in events:
        if isinstance(event, outbound.Placed | outbound.Booked | outbound.Resolved):
            pools = getattr(event, "pools", {})
            for at, granted in ((cell.nodes.get(event.node), event.grants), (cell.pools, pools)):
                for name, grant in granted.items():
                    if grant.amount and at and name in at.resources:
                        found[name] = found.get(name) or declared_unit(cell, at.resources[name])
    return found


def _starts(cell: Cell, names: set[str], now: float) -> list[PlannedStart]:
    """Returns forecasts for the first of these requests that would wait."""
    tx, pipeline, queue = Transaction(cell), Pipeline(cell), order.waiting(cell)
    tx.begin(now)
    waiting = [each for each in queue if each.id in names and each.unplaced]
    is_quick = len(waiting) > 1
    return [
        PlannedStart(**asdict(forecast(tx, pipeline, each, queue, is_quick)), id=each.id)
        for each in waiting[:_FORECASTS]
    ]


def _without_replaced_pending(
    published: Sequence[outbound.OutboundEvent],
) -> list[outbound.OutboundEvent]:
    """Leaves out each `pending` that a later answer replaces, as one does after a handover."""
    answers = outbound.Placed | outbound.Resolved | outbound.Pending | outbound.Closed
    last = {each.request: each for each in published if isinstance(each, answers)}
    return [e for e in published if not isinstance(e, outbound.Pending) or last[e.request] is e]


def _is_caused_by_plan(event: object, named: set[Any], before: Mapping[str, Any]) -> bool:
    """Whether the plan caused an event. New figures in another request's old reason are not."""
    if not isinstance(event, outbound.Pending) or event.request in named:
        return True
    last = before.get(event.request)
    return last is None or _gist(last) != _gist(event)


def _gist(event: outbound.Pending) -> object:
    return event.cause, event.possible, event.unplaced, event.expected_start


def _without_envelope(event: outbound.OutboundEvent) -> outbound.OutboundEvent:
    """Clears the fields that a plan cannot know, so that the JSON leaves them out."""
    event = copy(event)
    event.epoch, event.seq, event.time = 0, 0, ""
    if not isinstance(event, outbound.Evicting | outbound.ItemLost | outbound.Assigned):
        event.token = None
    return event
