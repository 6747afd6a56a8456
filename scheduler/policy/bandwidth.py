"""How much of each link a demand may have, beside what is reserved and what is held for others."""

from collections.abc import Iterator
from typing import NamedTuple

from scheduler.model.cell import Cell
from scheduler.model.entities import Resolve, Waiter
from scheduler.model.table import Floats
from scheduler.policy.demand import Demand
from scheduler.policy.reservations import ReservationScope
from scheduler.specs.network import Need


class Kept(NamedTuple):
    """Bandwidth that is kept for a holder or an evictor. No other work may backfill it."""

    slot: int
    mbps: float
    waiter: Waiter


def kept_from(cell: Cell, demand: Demand) -> Iterator[Kept]:
    """The bandwidth that is kept for the waiters whose reservations bind this demand."""
    for waiter, reservations in cell.timelines.held.items():
        for need in _needs_of(cell, waiter):
            if need.perf.least_mbps is None:
                continue
            scope, slots = ReservationScope.of(cell, demand), cell.paths.paths(need).links
            for each in [r for r in reservations if r.keeps_node and scope.is_bound_by(r)]:
                more = (need.perf.reserve_mbps or 0.0) * (each.count - 1)
                yield Kept(slots.item(each.node.row), need.perf.least_mbps + more, waiter)


def left_for(cell: Cell, demand: Demand) -> Floats:
    """The bandwidth that the demand may have of each link, by slot. Do not change the array."""
    left = cell.links.left
    if cell.timelines.held and (kept := list(kept_from(cell, demand))):
        left = left.copy()
        for each in kept:
            left[each.slot] = round(left.item(each.slot) - each.mbps, 6)
    return left


def _needs_of(cell: Cell, waiter: Waiter) -> tuple[Need, ...]:
    if (request := cell.requests.get(waiter.owner)) is None:
        return ()
    if isinstance(waiter, Resolve) and request.service:
        return *request.requirements.network, request.service.need_of(waiter.query)
    return request.requirements.network
