"""Why borrowed work that is not preemptible waits beside idle nodes."""

from math import ceil, floor

import numpy as np
from msgspec.structs import replace

from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.policy import capacity, non_preemptible, stranding
from scheduler.policy.demand import Demand
from scheduler.policy.filters.stranding import among
from scheduler.policy.pipeline import Pipeline
from scheduler.search.earliest_start import EarliestStart, Opening
from scheduler.specs.quotas import Part


def strands_too_much(pipeline: Pipeline, demand: Demand) -> str:
    """What it would strand, if that keeps it from nodes that have room. Otherwise it is empty."""
    cell = pipeline.cell
    if not cell.guaranteed or demand.requirements.preemptible:
        return ""
    filters = pipeline.filters(replace(demand, may_evict=False))
    own = among(filters)
    others = [each for each in filters if each not in own]
    for empty in (False, True) if own else ():
        slots = capacity.slots(cell, demand, others, empty=empty)
        is_allowed = cell.table.all_of([each.mask() for each in own])
        if slots[is_allowed].sum() < demand.instances <= slots.sum():
            short = next(each for each in own if slots[~each.mask()].any())
            rows = np.flatnonzero((slots > 0) & ~short.mask())
            node = cell.table.node(rows[short.charges[rows].argmin()])
            return _message(cell, demand, short.resource, node, floor(short.left))
    return ""


def booking_strands_too_much(future: EarliestStart) -> str:
    """As `strands_too_much`, for a booking and the nodes that have room in its window."""
    cell, demand, request = future.cell, future.demand, future.demand.request
    if not cell.guaranteed:
        return ""
    start = request.requirements.start_at or 0.0
    budget = stranding.BookingStrandingBudget(cell, demand, start)
    wanted = lacking = len(request.pending) if request.is_gang else 1
    for node in map(cell.table.node, np.flatnonzero(future.bounds() <= start)):
        if not future.closure(node, start):
            room = future.slots_in(future.window(future.on_node(node), start), start)
            lacking -= budget.take(node, min(room, int(future.most[node.row]), lacking))
        if not lacking:
            return ""
    for name, node in budget.lacking.items():
        if name in stranding.would_strand(cell, demand.requirements.claims, node):
            held = demand.requirements.usage.get(name, 0) * wanted
            left = stranding.StrandingBudget(cell, demand.requirements).left(name, held)
            return _message(cell, demand, name, node, max(floor(left), 0))
    return ""


def may_be_booked(cell: Cell, demand: Demand, opening: Opening, size: int) -> bool:
    """Whether `size` instances would strand little enough in another window."""
    budget = stranding.BookingStrandingBudget(cell, demand, opening.start)
    for node, room in opening.nodes.items():
        size -= budget.take(node, min(room, size))
    return not size


def _message(cell: Cell, demand: Demand, name: str, node: Node, left: int) -> str:
    request, wanted = demand.request, demand.requirements
    charge = stranding.would_strand(cell, wanted.claims, node).get(name, 0)
    figures = ceil(charge), left, non_preemptible.unguaranteed(cell, Part(name))
    stranded, free, whole = (cell.show(name, each) for each in figures)
    what = "a booking" if wanted.is_booking else "work that is not preemptible"
    who = "each member" if request.is_gang and request.body.spec.count > 1 else "it"
    return (
        f"{who} would leave {stranded} {name} on {node.id} unusable, and {what} may do that only "
        f"to {name} that is guaranteed to nobody ({free} of {whole} left)"
    )
