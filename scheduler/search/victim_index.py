"""The preemptible work on every node, as arrays from which a search for victims takes its bounds.

Each entry sums up the work of one kind on one node. An evictor treats all work of a kind alike, so
it judges one example of each kind, and NumPy applies its verdicts to the whole cell.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from math import inf
from operator import truediv
from typing import Any, NamedTuple

import numpy as np

from scheduler.model import covers
from scheduler.model.cache import LruCache
from scheduler.model.cell import Cell
from scheduler.model.change_log import Cursor
from scheduler.model.cover import Cover
from scheduler.model.entities import Allocation, Node, Victim
from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy import eviction, order
from scheduler.policy.eviction import Evictor
from scheduler.search.budget import Budget

_MOST_RESOURCES = 32  # Past this, the index is rebuilt with the resources of one search.
_EVICTORS_KEPT = 256
_SPARE_KINDS = 1024  # How many unused kinds may pile up before the index is rebuilt.
_NODES_PER_UNIT = 2  # How many nodes are indexed for one unit of the budget.

# The lines of `figures`. Of an entry's victims: the fewest instances that one has, the least
# weight of an instance, and the latest birth. For work that has notice, these three are unused.
ROW, KIND, IS_LEAVING, FEWEST, LIGHTEST, NEWEST = range(6)
# Three more follow for each resource: what all its victims hold, the most that one frees for each
# of its instances, and the least that one instance holds.
AMOUNT, YIELD, SMALLEST = range(3)
_COMMON, _FOR_EACH = 6, 3
_NO_KIND = 0


class Candidates(NamedTuple):
    """The entries that one evictor may take or wait for."""

    figures: Floats
    rows: Ints
    resources: Mapping[str, int]  # The first line of `figures` for each resource.

    def line(self, resource: str, figure: int) -> Floats:
        found: Floats = self.figures[self.resources[resource] + figure]
        return found


class VictimIndex:
    def __init__(self, cell: Cell, budget: Budget) -> None:
        self._cell, self._budget = cell, budget
        self._scale: dict[str, int] = {}
        self._scaled_at = -1
        self._start(())

    @property
    def scale(self) -> dict[str, int]:
        """The capacities by which work is weighed."""
        if self._scaled_at != (layout := self._cell.table.layout.end):
            self._scaled_at = layout
            if (scale := order.rounded(self._cell.capacity)) != self._scale:
                self._scale = scale
                self._start(list(self._resources))
        return self._scale

    def candidates(self, evictor: Evictor, resources: Sequence[str], rows: Mask) -> Candidates:
        """The entries on these rows that the evictor may take or wait for."""
        self._catch_up(resources)
        kinds, on = (self._figures[line].astype(np.int64) for line in (KIND, ROW))
        slots = np.flatnonzero(self._verdicts(evictor, kinds)[kinds] & rows[on])
        return Candidates(self._figures.take(slots, axis=1), on[slots], self._resources)

    def examples(self, kinds: Ints) -> list[Allocation]:
        """An allocation of each of these kinds. Some entry must have each kind now."""
        slots = np.zeros(len(self._kinds), np.int64)
        slots[self._figures[KIND].astype(np.int64)] = np.arange(self._figures.shape[1])
        return [self._examples[slot] for slot in slots[kinds].tolist()]

    def free(self, resource: str) -> Floats:
        """What each row has free of a resource, in whatever pieces."""
        table = self._cell.table
        return table.column(("free", resource), table.changes, lambda n: free_on(n, resource), 0.0)

    def _verdicts(self, evictor: Evictor, kinds: Ints) -> Mask:
        """For each kind, whether the evictor may take it. Verdicts never change, and are cached."""
        known = self._judged.get(evictor.key)
        if known is None or known.shape[1] < len(self._kinds):
            known = self._judged.put(
                evictor.key, np.zeros((2, 2 * len(self._kinds)), np.bool_), _EVICTORS_KEPT
            )
            known[0, _NO_KIND] = True
        is_judged, verdicts = known
        if not (is_known := is_judged[kinds]).all():
            new = np.unique(kinds[~is_known])
            verdicts[new] = [evictor.may_count_on(each) for each in self.examples(new)]
            is_judged[new] = True
        found: Mask = verdicts
        return found

    def _start(self, resources: Sequence[str]) -> None:
        self._resources = {name: _COMMON + _FOR_EACH * i for i, name in enumerate(resources)}
        self._figures: Floats = np.zeros((_COMMON + _FOR_EACH * len(resources), 0))
        self._examples: dict[int, Allocation] = {}  # By slot, which is an entry's column.
        self._slots: dict[int, list[int]] = {}  # By row.
        self._spare: list[int] = []
        self._kinds: dict[Hashable, int] = {None: _NO_KIND}
        self._judged: LruCache[Any] = LruCache()
        self._covers: dict[str, tuple[Cover, int, set[Allocation]]] = {}  # As they were last seen.
        self._cursor = Cursor(self._cell.table.changes)
        self._has_guarantees = bool(self._cell.guaranteed)

    def _catch_up(self, resources: Sequence[str]) -> None:
        table, scale = self._cell.table, self.scale
        if not all(each in self._resources for each in resources):
            both = list(dict.fromkeys([*self._resources, *resources]))
            self._start(both if len(both) <= _MOST_RESOURCES else resources)
        elif (
            len(self._kinds) > len(self._examples) + _SPARE_KINDS
            or bool(self._cell.guaranteed) != self._has_guarantees
        ):
            self._start(list(self._resources))
        changed = self._cursor.advance()[0]
        rows = self._follow_covers().union(range(table.size) if changed is None else changed)
        if not rows:
            return
        # A turn's allowance must not depend on what happens to be cached.
        self._budget.owed += len(rows) // _NODES_PER_UNIT
        vacant = [slot for row in rows for slot in self._slots.pop(row, ())]
        for slot in vacant:
            del self._examples[slot]
        self._figures[KIND, vacant] = _NO_KIND
        self._spare += vacant
        nodes = filter(None, map(table.nodes.__getitem__, rows))
        self._store([entry for node in nodes for entry in self._entries(node, scale)])

    def _follow_covers(self) -> set[int]:
        """Returns the rows whose work has got another cover since the last call."""
        changed: set[Allocation] = set()
        for name in self._cell.guaranteed_tenants | self._covers.keys():
            cover, seen = covers.cover_of(self._cell, name), self._covers.get(name)
            if seen and cover is seen[0] and cover.version == seen[1]:
                continue
            covered = set(cover.covered) if cover else set()
            changed |= covered ^ seen[2] if seen else covered
            if cover:
                self._covers[name] = cover, cover.version, covered
            else:
                self._covers.pop(name, None)
        return {each.node.row for each in changed}

    def _kind_of(self, allocation: Allocation) -> int:
        """A number that is equal for the allocations that every evictor judges and ranks alike."""
        cell, wanted = self._cell, allocation.request.body.spec.requirements
        kind: tuple[object, ...] = wanted.priority, wanted.grace, allocation.notice is None
        if self._has_guarantees:
            cover = covers.covering(cell, allocation)
            kind += wanted.tenant, cover, eviction.is_young(cell, allocation)
        return self._kinds.setdefault(kind, len(self._kinds))

    def _entries(
        self, node: Node, scale: Mapping[str, int]
    ) -> list[tuple[Allocation, list[float]]]:
        victims: dict[Victim, list[Allocation]] = {}
        for each in eviction.below(inf, node.allocations.unordered()):
            victims.setdefault(each if each.notice else eviction.victim_of(each), []).append(each)
        kinds: dict[int, dict[Victim, list[Allocation]]] = {}
        for victim, here in victims.items():
            kinds.setdefault(self._kind_of(here[0]), {})[victim] = here
        return [self._entry(kind, alike, scale) for kind, alike in kinds.items()]

    def _entry(
        self, kind: int, victims: dict[Victim, list[Allocation]], scale: Mapping[str, int]
    ) -> tuple[Allocation, list[float]]:
        """An example allocation and the figures, for the victims of one kind on one node."""
        sizes, firsts = list(map(eviction.size_of, victims)), [each[0] for each in victims.values()]
        lightest = min([eviction.weight(each, scale) for each in firsts])
        newest = max(map(eviction.born_at, chain(*victims.values())))
        figures = [firsts[0].node.row, kind, bool(firsts[0].notice), min(sizes), lightest, newest]
        for name in self._resources:
            held = [
                [g.amount for each in here for g in each.grants if g.resource == name] or [0]
                for here in victims.values()
            ]
            totals = list(map(sum, held))
            figures += sum(totals), max(map(truediv, totals, sizes)), min(map(min, held))
        return firsts[0], figures

    def _store(self, entries: list[tuple[Allocation, list[float]]]) -> None:
        if (more := len(entries) - len(self._spare)) > 0:
            lines, size = self._figures.shape
            self._figures = np.hstack([self._figures, np.zeros((lines, max(more, size // 8)))])
            self._spare += range(size, self._figures.shape[1])
        slots = [self._spare.pop() for _ in entries]
        for slot, (example, _) in zip(slots, entries, strict=True):
            self._examples[slot] = example
            self._slots.setdefault(example.node.row, []).append(slot)
        if entries:
            self._figures[:, slots] = np.array([figures for _, figures in entries], float).T


def free_on(node: Node, resource: str) -> float:
    found = node.resources.get(resource)
    return 0 if found is None else inf if found.offer.kind == "ratio" else found.free
