"""The room that nodes would have after every eviction that a request may make.

It is an upper bound that costs little, so a search that cannot succeed is not begun.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node
from scheduler.model.table import Ints, Mask
from scheduler.policy import eviction
from scheduler.policy.demand import Demand
from scheduler.policy.eviction import Evictor
from scheduler.policy.filter import MANY, Filter
from scheduler.resources.state import NO_ROOM, ResourceState
from scheduler.search.budget import Budget
from scheduler.search.victim_index import AMOUNT, VictimIndex
from scheduler.specs.claims import Claim

_ROUNDING = 1 + 1e-12


class Room:
    def __init__(self, cell: Cell, budget: Budget) -> None:
        self._cell = cell
        self.index = VictimIndex(cell, budget)

    def open_nodes(self, demand: Demand, filters: Sequence[Filter]) -> Mask:
        """The nodes on which an instance could fit."""
        found = self.open_but_for_guarantees(demand, filters)
        for slots in self._within_guarantees(demand) if found.any() else ():
            found &= slots > 0
        return found

    def open_but_for_guarantees(self, demand: Demand, filters: Sequence[Filter]) -> Mask:
        """`open_nodes` as it would be if no guarantee protected anything."""
        level = self._level(demand)
        if level is None:
            masks = [each.mask() for each in filters]
        else:
            masks = [self._room(c, level) >= c.amount for c in demand.requirements.claims]
            masks += [each.mask_after_evictions() for each in filters]
        return self._cell.table.all_of(masks if demand.within is None else [*masks, demand.within])

    def slots(self, demand: Demand, filters: Sequence[Filter]) -> Ints:
        """How many more instances each node could take."""
        level, own = self._level(demand), self._cell.groups.own_counts(demand.request)
        found: Ints = self.open_but_for_guarantees(demand, filters) * np.int64(MANY)
        for slots in self._within_guarantees(demand) if found.any() else ():
            np.minimum(found, slots, out=found)
        if level is not None:
            for claim in demand.requirements.claims:
                np.minimum(found, self._slots(claim, level), out=found)
        for each in filters:
            empty = level is not None and each.evictions_help
            if (allowed := each.slots(empty=empty)) is not None:
                np.minimum(found, allowed - own if empty else allowed, out=found)
        return np.maximum(found, 0)

    def _within_guarantees(self, demand: Demand) -> Iterator[Ints]:
        if self._cell.guaranteed and (evictor := Evictor(self._cell, demand)).could_evict:
            claims, rows = demand.requirements.claims, self._cell.table.present()
            entries = self.index.candidates(evictor, [each.resource for each in claims], rows)
            for claim in claims:
                freed = np.bincount(entries.rows, entries.line(claim.resource, AMOUNT), len(rows))
                room = (self.index.free(claim.resource) + freed) * _ROUNDING
                yield (room / float(claim.least)).clip(0, MANY).astype(np.int64)

    def _level(self, demand: Demand) -> int | None:
        """The highest priority in the cell that the demand may evict."""
        preempts_below = Evictor(self._cell, demand).preempts_below
        return max([each for each in self._cell.preemptible if each < preempts_below], default=None)

    def _room(self, claim: Claim, level: int) -> Ints:
        compute = partial(_after_evictions, claim, level, False)
        table = self._cell.table
        return table.column(("room after", claim.form, level), table.changes, compute, NO_ROOM)

    def _slots(self, claim: Claim, level: int) -> Ints:
        if claim.divides_room:
            return self._room(claim, level) // claim.amount
        compute = partial(_after_evictions, claim, level, True)
        table = self._cell.table
        return table.column(("slots after", claim, level), table.changes, compute, NO_ROOM)


def give_back(resource: ResourceState, allocations: Iterable[Allocation]) -> None:
    """Frees what these allocations hold, in a copy of one of their node's resources."""
    name = resource.name
    for allocation in allocations:
        for grant in allocation.grants:
            if grant.resource == name:
                resource.take(grant, -1)


def _after_evictions(claim: Claim, level: int, in_slots: bool, node: Node) -> int:
    if (resource := node.resources.get(claim.resource)) is None:
        return NO_ROOM
    if victims := eviction.below(level + 1, node.allocations.unordered()):
        give_back(resource := resource.copy(), victims)
    return resource.slots(claim) if in_slots else resource.room(claim)
