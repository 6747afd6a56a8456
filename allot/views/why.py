"""Why a request waits, or why it went where it did."""

from collections import Counter

import numpy as np
from msgspec.structs import asdict

from allot.views import state
from allot.views.state import View
from scheduler.events.quantities import to_number
from scheduler.explain import wording
from scheduler.explain.histogram import Histogram
from scheduler.explain.reasons import explain
from scheduler.filters.base import Filter
from scheduler.filters.resources import Resource
from scheduler.model.entities import Allocation, Node, Request, Waiter
from scheduler.placement.demands import next_demand
from scheduler.placement.picker import ONLY_FIT, Picker

_MISSES = 3
_HOLDERS = 5
_INSTANCES = 100
_MEANINGS = {
    ONLY_FIT: "it was the only node that fit",
    "pack": "the strategy pack (the fullest node that fit)",
    "spread": "the strategy spread (the emptiest node that fit)",
    "tight": "the strategy tight (the least capacity stranded)",
}


def why(picker: Picker, waiter: Waiter, now: float, node: Node | None = None) -> View:
    view = state.waiter(waiter)
    view.pop("pending", None)
    if waiter.unplaced:
        view["waiting"] = _waiting(picker, waiter, now)
    running = waiter.allocations.values() if isinstance(waiter, Request) else ()
    instance = getattr(waiter, "instance", None)
    shown = [instance] if instance else sorted(running, key=lambda a: a.index)[:_INSTANCES]
    view["allocations"] = [_placed(each) for each in shown]
    if node is not None and waiter.owner in picker.cell.requests:
        view["node"] = {"id": node.id, "filters": _verdicts(picker, waiter, node)}
    return view


def _placed(allocation: Allocation) -> View:
    *ranks, last = allocation.ranked_by.split(", then ")
    ranked_by = ", then ".join([*ranks, _MEANINGS.get(last, last)])
    return state.allocation(allocation) | {"ranked_by": ranked_by}


def _waiting(picker: Picker, waiter: Waiter, now: float) -> View:
    reason, queue = explain(picker, waiter), state.queue(picker.cell)
    hold = picker.cell.hold
    return {
        **{name: getattr(reason, name) for name in ("cause", "possible", "message", "nodes")},
        "blocked": [asdict(row) for row in reason.blocked],
        "fixes": [asdict(fix) for fix in reason.fixes],
        "seconds": round(max(now - (waiter.since or now), 0), 1),
        "position": 1 + sum(each.order < waiter.order for each in queue),
        "queue": len(queue) + (waiter.since is None),
        "holds": sorted(n.id for n in hold.nodes) if hold and hold.waiter is waiter else [],
        "nearest": _nearest_misses(picker, waiter) if reason.fixes else [],
    }


def _nearest_misses(picker: Picker, waiter: Waiter) -> list[View]:
    """The nodes that fail the fewest filters, and by the least. Being full counts less."""
    table = picker.cell.table
    with next_demand(picker.cell, waiter) as (demand, _):
        failures = Histogram(table, picker.filters(demand)).failures
        failing = [entry for entries in failures.values() for entry in entries]
        distance = np.where(table.present(), 0.0, np.inf)
        for each, fails in failing:
            closeness = each.closeness()
            distance += fails * (1 - (0 if closeness is None else closeness / (len(failing) + 1)))
            distance += 1.5 * ~each.mask_when_empty()
        rows = np.argsort(distance, kind="stable")[: min(_MISSES, len(picker.cell.nodes))]
        return [
            {
                "node": table.node(row).id,
                "fails": [_verdict(f, table.node(row)) for f, fails in failing if fails[row]],
            }
            for row in rows
        ]


def _verdicts(picker: Picker, waiter: Waiter, node: Node) -> list[View]:
    """A request that waits for nothing is judged without its own instances on the node."""
    own = [a for a in node.allocations.values() if a.request.id == waiter.owner]
    cell = picker.cell
    with cell.without([] if waiter.unplaced else own), next_demand(cell, waiter) as (demand, _):
        parts = [part for each in picker.filters(demand) for part in each.parts()]
        return [_verdict(each, node) for each in sorted(parts, key=lambda f: f.name)]


def _verdict(test: Filter, node: Node) -> View:
    if test.passes(node):
        return {"filter": test.name, "passes": True}
    return {
        "filter": test.name,
        "passes": False,
        "problem": wording.about_one(test, node),
        "fix": test.advice(node),
        "holders": _holders(test, node) if isinstance(test, Resource) else [],
    }


def _holders(test: Resource, node: Node) -> list[View]:
    ask = test.ask
    amounts: Counter[Request] = Counter()
    for allocation in node.allocations.values():
        for grant in allocation.grants:
            in_the_way = ask.amount or not set(ask.named).isdisjoint(grant.items)
            if grant.resource == ask.resource and in_the_way:
                amounts[allocation.request] += grant.amount
    return [
        {
            "request": request.id,
            "tenant": request.placement.tenant,
            "priority": request.priority,
            "resource": ask.resource,
            "amount": to_number(amount),
        }
        for request, amount in amounts.most_common(_HOLDERS)
    ]
