"""The filter on the places in a group that evictors await, or that are booked or held."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Self

import numpy as np

from scheduler.model.cell import Cell
from scheduler.model.entities import Group, Node
from scheduler.model.table import Ints, Mask
from scheduler.model.timeline import EVICTION, PAUSED, Reservation
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, MaskFilter, Refusal, Remedy, Retry
from scheduler.policy.reservations import ReservationScope, ends_at
from scheduler.policy.rules import Dependency
from scheduler.specs.requests import Requirements


class LeavesAwaitedPlaces(MaskFilter):
    """Refuses the nodes on which an instance would take a place that is kept in its group.

    Otherwise an evictor's `max_per_node` or `max_skew` could be used up while its victims leave.
    It would then evict again, and victims with different graces would take turns for ever.
    """

    name = "held"
    depends_on = Dependency.HOLD
    admits_only = is_timed = True

    def __init__(self, cell: Cell, kept: list[tuple[Reservation, Mask]]) -> None:
        super().__init__(cell)
        self._kept = kept  # Reservations, each with the rows that it closes to the group.
        self._mask = ~np.logical_or.reduce([rows for _, rows in kept])

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return bool(requirements.group or requirements.max_per_node or requirements.spread)

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        kept = _of_evictors(cell, demand) + _of_bookings_and_holds(cell, demand)
        return (cls(cell, kept),) if kept else ()

    @property
    def key(self) -> Hashable:
        return self.name, self._mask.tobytes()

    def mask(self) -> Mask:
        found: Mask = self._mask
        return found

    def mask_when_empty(self) -> Mask:
        return np.ones(self.table.size, np.bool_)

    def retry(self, demand: Demand, *, may_evict: bool) -> Retry:
        return Retry({Dependency.HOLD: 0, Dependency.NODE: 0, ("left", demand.request.group): 0})

    def refusal(self, rows: Ints) -> Refusal:
        return Refusal(f"are held for {self._waiter(rows[0])}", "which is in the same group")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        return Remedy(f"wait until {self._waiter(node.row)} is placed")

    def _waiter(self, row: int) -> str:
        return min([each.waiter.id for each, rows in self._kept if rows[row]])


def _of_evictors(cell: Cell, demand: Demand) -> list[tuple[Reservation, Mask]]:
    group, awaited = demand.request.group, list[Reservation]()
    for waiter, rooms in cell.timelines.held.items():
        if rooms[0].purpose is EVICTION and waiter is not demand.waiter:
            request = cell.requests.get(waiter.owner)
            awaited += rooms if request is not None and request.group == group else ()
    if not awaited:
        return []
    return [
        (each, rows)
        for beside in _by_node(ReservationScope.of(cell, demand), awaited)
        for each in beside
        if (rows := _closed_by(cell, group, each, beside)).any()
    ]


def _of_bookings_and_holds(cell: Cell, demand: Demand) -> list[tuple[Reservation, Mask]]:
    """The rooms whose `max_per_node` the instance would use up, each with its node's row."""
    group, ahead = demand.request.group, list[Reservation]()
    for waiter, rooms in chain(cell.timelines.booked.items(), cell.timelines.holds.items()):
        request = cell.requests.get(waiter.owner)
        if request is not None and request is not demand.request and request.group == group:
            ahead += [each for each in rooms if each.keeps_node and each.purpose is not PAUSED]
    if not ahead:
        return []
    scope, until, kept = ReservationScope.of(cell, demand), ends_at(cell, demand), []
    for beside in _by_node(scope, [each for each in ahead if each.waiter not in scope.lenders]):
        full = (r for r in beside if r.start < until and _is_full(cell, group, r, beside))
        if room := next(full, None):
            kept.append((room, np.arange(cell.table.size) == room.node.row))
    return kept


def _by_node(scope: ReservationScope, rooms: list[Reservation]) -> Iterable[list[Reservation]]:
    """The rooms that bind a scope, in a list for each node."""
    found: dict[Node, list[Reservation]] = {}
    for each in filter(scope.is_bound_by, rooms):
        found.setdefault(each.node, []).append(each)
    return found.values()


def _is_full(cell: Cell, group: Group, room: Reservation, beside: list[Reservation]) -> bool:
    """Whether a node will be at a waiter's `max_per_node` once that waiter has started there."""
    if (most := cell.requirements_of(room).max_per_node) is None:
        return False
    start, running = room.start, room.node.allocations
    staying = [a for a in running if a.request.group == group and a.leaves_at > start]
    return len(staying) + sum([r.count for r in beside if r.start <= start < r.end]) >= most


def _closed_by(cell: Cell, group: Group, room: Reservation, beside: list[Reservation]) -> Mask:
    """The rows that an evictor's room closes. `beside` has all the group's rooms on its node."""
    wanted, node = cell.requirements_of(room), room.node
    rows = np.zeros(cell.table.size, np.bool_)
    if wanted.max_per_node:
        staying = [a for a in node.allocations if a.request.group == group and not a.notice]
        rows[node.row] = len(staying) + sum([each.count for each in beside]) >= wanted.max_per_node
    for level in wanted.spread:
        if level.max_skew is not None:
            codes = cell.table.label(level.label).read()
            rows |= codes == codes[node.row]
    return rows
