"""`prefer_same`: the fewest racks, blocks or other domains that have room for a request."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from scheduler.model.cell import Cell
from scheduler.model.table import Ints, Mask
from scheduler.policy import capacity
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter
from scheduler.policy.scorers.preferences import RoomScorer, Scores
from scheduler.specs.requests import Requirements

MOST_AT_ONCE = 1024  # Instances for which domains are chosen together. The rest follow them.
_PER_LEVEL = 2 * MOST_AT_ONCE  # One more wide domain costs more than all narrower ones.
_NARROWEST_ROOM = 2**24  # In a tie, the room of the narrowest domains outweighs the others'.


class PreferSame(RoomScorer):
    """Prefers a narrowest domain that the request is in, or else the best for its instances."""

    name = "prefer_same"

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return bool(requirements.prefer_same)

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        return (cls(cell, demand, filters),)

    def scores(self, rows: Ints) -> Scores:
        cell, demand = self.cell, self.demand
        own, preferred = cell.groups.own_counts(demand.request), demand.preferred
        # A gang's choice is void once a stronger scorer has put a member elsewhere.
        if preferred is not None and preferred[rows].any() and not own.any(where=~preferred):
            return ~preferred[rows]
        codes = _domains(cell, demand.requirements.prefer_same)
        in_use = np.bincount(codes, own) > 0
        in_use[0] = False
        if (is_in_use := in_use[codes[rows]]).any():
            return ~is_in_use
        # A node that has no room now is a candidate for a booking, or for an eviction.
        slots = np.zeros(self.table.size, np.int64)
        slots[rows] = np.maximum(capacity.slots(cell, demand, self._filters)[rows], 1)
        wanted = max(demand.request.startable, 1)
        return ~best_rows(cell, demand, slots, wanted)[rows]


def best_rows(cell: Cell, demand: Demand, slots: Ints, wanted: int) -> Mask:
    """The rows of the fewest domains whose slots take so many instances, or all that they can.

    Fewer wide domains outweigh fewer narrow ones, and those that the request is in are free. Of
    equal choices, the one with the least room wins. Nodes that lack a label are in no domain.
    """
    labels, own = demand.requirements.prefer_same, cell.groups.own_counts(demand.request)
    levels = [_domains(cell, labels[level:]) for level in range(len(labels))]
    slots = np.where(levels[0] > 0, np.minimum(slots, _NARROWEST_ROOM), 0)
    wanted = min(wanted, int(slots.sum()), MOST_AT_ONCE)
    below: dict[int, _Domain] = {}
    for level, codes in enumerate(levels):
        rooms, in_use = np.bincount(codes, slots), np.bincount(codes, own) > 0
        children: dict[int, list[_Domain]] = {code: [] for code in rooms.nonzero()[0].tolist()}
        rows = np.zeros(len(rooms), np.int64)
        rows[codes[::-1]] = np.arange(len(codes))[::-1]  # The first row of each domain.
        for child in below.values():
            children[codes.item(child.row)].append(child)
        below = {}
        for code in sorted(children, key=rows.item):  # Codes differ after a reload, and rows not.
            # NumPy orders complex numbers by their real part first, so the other breaks ties.
            room = int(rooms[code])
            cost = complex(_PER_LEVEL**level, room * (1 if level else _NARROWEST_ROOM))
            cost = 0j if in_use[code] else cost
            below[code] = _Domain(rows.item(code), min(room, wanted), cost, children[code])
    chosen = _Domain(-1, wanted, 0j, list(below.values())).narrowest(wanted) if wanted else ()
    return np.isin(levels[0], levels[0][list(chosen)])


def _domains(cell: Cell, labels: tuple[str, ...]) -> Ints:
    """A code for each row's domain, which is 0 if it lacks one of the labels."""
    table = cell.table

    def compute() -> Ints:
        is_labelled = table.all_of([table.label(each).read() > 0 for each in labels])
        return np.where(is_labelled, table.domains(labels) + 1, 0)

    return table.for_layout(("domains with all labels", labels), compute)


class _Domain:
    """The least cost of placing each number of instances in one domain, up to its room."""

    def __init__(self, row: int, room: int, cost: complex, children: list["_Domain"]) -> None:
        self.row, self.room = row, room
        # For each child, how many instances it takes of each number for it and those before it.
        self._taken: list[tuple[_Domain, Ints]] = []
        # Only 0 and the numbers after which the cost rises are worth taking. Each has its cost.
        self.sizes, self.costs = np.array([0, room]), np.array([0j, cost])
        if children:
            least = self._combine(children)
            least[1:] += cost
            is_worth = np.append(least[:-1] != least[1:], True)
            is_worth[0] = True
            self.sizes = np.flatnonzero(is_worth)
            self.costs = least[self.sizes]

    def _combine(self, children: list["_Domain"]) -> Scores:
        numbers = np.arange(self.room + 1)
        least = np.where(numbers == 0, 0j, np.inf)
        for child in self._useful(children):
            # Of equal costs the first wins, which is to take nothing, so earlier children do.
            totals = least.take(numbers[:, None] - child.sizes, mode="clip") + child.costs
            best = totals.argmin(axis=1)
            least = totals[numbers, best]
            self._taken.append((child, child.sizes[best]))
        return least

    def _useful(self, children: list["_Domain"]) -> Iterator["_Domain"]:
        """Leaves out a child once enough that are just like it have come before."""
        room_of_alike = Counter[tuple[bytes, bytes]]()
        for child in children:
            key = child.sizes.tobytes(), child.costs.tobytes()
            if room_of_alike[key] < self.room or len(child.sizes) > 2:
                room_of_alike[key] += child.room
                yield child

    def narrowest(self, count: int) -> Iterator[int]:
        """A row of each narrowest domain that the best choice for so many instances uses."""
        if not self._taken:
            yield self.row
        for child, taken in reversed(self._taken):
            if size := taken.item(count):
                yield from child.narrowest(size)
                count = max(count - size, 0)
