"""The filter on the places in a group that evictors await."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Self

import numpy as np

from scheduler.model.cell import Cell
from scheduler.model.entities import Group, Node
from scheduler.model.table import Ints, Mask
from scheduler.model.timeline import EVICTION, Reservation
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, MaskFilter, Refusal, Remedy, Retry
from scheduler.policy.reservations import ReservationScope
from scheduler.policy.rules import Dependency
from scheduler.specs.requests import Requirements


class LeavesAwaitedPlaces(MaskFilter):
    """Refuses the nodes on which an instance would keep out an evictor of its own group.

    Otherwise the evictor's `max_per_node` or `max_skew` could be used up while its victims leave.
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
        group, awaited = demand.request.group, list[Reservation]()
        for waiter, rooms in cell.timelines.held.items():
            if rooms[0].purpose is EVICTION and waiter is not demand.waiter:
                request = cell.requests.get(waiter.owner)
                awaited += rooms if request is not None and request.group == group else ()
        if not awaited:
            return ()
        by_node: dict[Node, list[Reservation]] = {}
        for each in filter(ReservationScope.of(cell, demand).is_bound_by, awaited):
            by_node.setdefault(each.node, []).append(each)
        kept = [
            (each, rows)
            for beside in by_node.values()
            for each in beside
            if (rows := _closed_by(cell, group, each, beside)).any()
        ]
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
        return Refusal(f"are held for {self._evictor(rows[0])}", "which is in the same group")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        return Remedy(f"wait until {self._evictor(node.row)} is placed")

    def _evictor(self, row: int) -> str:
        return min([each.waiter.id for each, rows in self._kept if rows[row]])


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
