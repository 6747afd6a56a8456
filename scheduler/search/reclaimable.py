"""What evictions could free on each node of a cell with guarantees.

The order of victims follows the tenants' shares, which change with every placement. So no verdict
on a node is kept. Instead the work is kept in arrays, and judged all at once for each search.
"""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import numpy as np

from scheduler.model import accounting
from scheduler.model.cache import LruCache
from scheduler.model.cell import Cell
from scheduler.model.cover import Cover
from scheduler.model.entities import Allocation, Node
from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy import eviction
from scheduler.policy.eviction import Evictor
from scheduler.policy.shares import share
from scheduler.resources.resize import grant_of
from scheduler.search.node_facts import NodeFacts
from scheduler.specs.claims import Claim

_RESOURCES_KEPT = 32
_TIER = 2.0**33  # More than any two priorities differ by.
_ROUNDING = 1 + 1e-12
# The columns. The first five are the same for all the victims that an entry sums up.
_ROW, _TENANT, _PRIORITY, _IS_COVERED, _IS_YOUNG, _AMOUNT, _FEWEST, _YIELD, _NEWEST = range(9)
_COLUMNS = 9


class _Holdings:
    """The preemptible work that holds one resource, summed by node, tenant, priority and cover."""

    def __init__(self, cell: Cell, resource: str) -> None:
        self.figures: Floats = np.zeros((_COLUMNS, 0))
        self.tenants: dict[str, int] = {}
        self._cell, self._resource = cell, resource
        self._slots: dict[int, list[int]] = {}  # By row.
        self._spare: list[int] = []
        self._covers: dict[str, tuple[Cover, int, set[Allocation]]] = {}  # As they were last seen.
        self._covered: set[Allocation] = set()  # By any of those.

    def follow_covers(self) -> set[Node]:
        """Returns the nodes whose work has become covered or borrowed since the last call."""
        changed: set[Allocation] = set()
        for name in self._cell.guaranteed_tenants | self._covers.keys():
            cover, seen = accounting.cover_of(self._cell, name), self._covers.get(name)
            if seen and cover is seen[0] and cover.version == seen[1]:
                continue
            covered = set(cover.covered) if cover else set()
            changed |= covered ^ seen[2] if seen else covered
            if cover:
                self._covers[name] = cover, cover.version, covered
            else:
                del self._covers[name]
        self._covered ^= changed
        return {each.node for each in changed if each in each.node.allocations}

    def refresh(self, node: Node) -> tuple[float]:
        """Reads a node's work again. Returns what the node has free."""
        held: dict[tuple[float, ...], dict[object, list[float]]] = {}
        for each in eviction.below(inf, node.allocations.unordered()):
            if not each.notice and (grant := grant_of(each.grants, self._resource)):
                request, victim = each.request, eviction.victim_of(each)
                tenant = self.tenants.setdefault(request.requirements.tenant, len(self.tenants))
                flags = each in self._covered, eviction.is_young(self._cell, each)
                victims = held.setdefault((node.row, tenant, request.priority, *flags), {})
                sums = victims.setdefault(victim, [0, eviction.size_of(victim), 0])
                sums[0], sums[2] = sums[0] + grant.amount, max(sums[2], each.serial)
        entries = []
        for key, victims in held.items():
            amounts, sizes, serials = zip(*victims.values(), strict=True)
            most = max([amount / size for amount, size, _ in victims.values()])
            entries.append((*key, sum(amounts), min(sizes), most, max(serials)))
        self._store(node.row, entries)
        resource = node.resources.get(self._resource)
        return (
            0 if resource is None else inf if resource.offer.kind == "ratio" else resource.free,
        )

    def _store(self, row: int, entries: list[tuple[float, ...]]) -> None:
        for slot in self._slots.pop(row, ()):
            self.figures[_AMOUNT, slot] = 0
            self._spare.append(slot)
        if (more := len(entries) - len(self._spare)) > 0:
            size = self.figures.shape[1]
            added = np.zeros((_COLUMNS, max(more, size // 4, 16)))
            self.figures = np.hstack([self.figures, added])
            self._spare += range(size, self.figures.shape[1])
        self._slots[row] = slots = [self._spare.pop() for _ in entries]
        for slot, entry in zip(slots, entries, strict=True):
            self.figures[:, slot] = entry


class _Evictable(NamedTuple):
    """The entries of one resource that an evictor may take."""

    wanted: float
    free: Floats  # By row.
    rows: Ints
    figures: Floats
    is_reclaimed: Mask
    tenants: list[str]

    def room(self, chosen: Mask | None = None) -> Floats:
        amounts = self.figures[_AMOUNT] if chosen is None else self.figures[_AMOUNT] * chosen
        return (self.free + np.bincount(self.rows, amounts, len(self.free))) * _ROUNDING

    def fewest_evicted(self, chosen: Mask) -> Floats:
        """For each row, at least how many instances must go, of the chosen entries."""
        rows, figures = self.rows[chosen], self.figures[:, chosen]
        smallest, best_yield = np.full(len(self.free), inf), np.zeros(len(self.free))
        np.minimum.at(smallest, rows, figures[_FEWEST])
        np.maximum.at(best_yield, rows, figures[_YIELD])
        found, is_short = np.zeros(len(self.free)), (self.free < self.wanted) & (best_yield > 0)
        by_amount = np.ceil((self.wanted - self.free[is_short]) / best_yield[is_short] / _ROUNDING)
        found[is_short] = np.maximum(by_amount, smallest[is_short])
        return found


class ReclaimableIndex:
    """Upper bounds, which leave aside which items are held, and what must go together."""

    def __init__(self, cell: Cell, facts: NodeFacts) -> None:
        # In units of the budget. A search charges it when it has got further, or it never might.
        self.work = 0
        self._cell, self._facts = cell, facts
        self._holdings: LruCache[_Holdings] = LruCache()

    def slots(self, evictor: Evictor, claim: Claim) -> Ints:
        """How many instances each node could take."""
        room = self._evictable(evictor, claim).room()
        slots: Ints = (room / float(claim.least)).clip(0, 2**31).astype(np.int64)
        return slots

    def in_order(
        self, evictor: Evictor, claims: tuple[Claim, ...], rows: Mask
    ) -> Iterator[tuple[Ints, Floats]]:
        """The rows in groups, those that need only the victims of the lowest ranks first.

        With a group comes a lower bound on the instances that each of its rows has to evict. The
        lowest bounds come first, then the rows that lack the least, then those with the newest
        work.
        """
        parts = [self._evictable(evictor, each) for each in claims]
        ranks = self._ranks(parts)
        levels, left, count = np.unique(np.concatenate([[-inf], *ranks])), rows.copy(), 1
        lacking = sum(
            [(1 - each.free / each.wanted).clip(0) for each in parts], np.zeros(len(rows))
        )
        while left.any():
            level = levels[min(count, len(levels)) - 1]
            fitting, newest, fewest = left.copy(), np.zeros(len(rows)), np.zeros(len(rows))
            for each, own in zip(parts, ranks, strict=True) if count < len(levels) else ():
                fitting &= each.room(own <= level) >= each.wanted
            if len(found := np.flatnonzero(fitting)):
                for each, own in zip(parts, ranks, strict=True):
                    is_taken = (own <= level) & fitting[each.rows]
                    np.maximum.at(newest, each.rows[is_taken], each.figures[_NEWEST, is_taken])
                    np.maximum(fewest, each.fewest_evicted(is_taken), out=fewest)
                found = found[np.lexsort((-newest[found], lacking[found], fewest[found]))]
                yield found, fewest[found]
            self.work += 2
            left &= ~fitting
            count += 1 + count // 8  # Many ranks are passed in ever larger steps.

    def _ranks(self, parts: list[_Evictable]) -> list[Floats]:
        """Numbers in the order of `Evictor.rank`."""
        shares = []
        for each in parts:
            by_number = np.zeros(len(each.tenants))
            numbers = each.figures[_TENANT].astype(np.int64)
            for number in np.unique(numbers[each.is_reclaimed]).tolist():
                by_number[number] = share(self._cell, each.tenants[number])
            shares.append(by_number[numbers])
        known = np.unique(np.concatenate([[0.0], *shares]))
        found = []
        for each, own in zip(parts, shares, strict=True):
            tiers = np.where(each.is_reclaimed, -1.0 - np.searchsorted(known, own), 0.0)
            found.append(tiers * _TIER + each.figures[_PRIORITY])
        return found

    def _evictable(self, evictor: Evictor, claim: Claim) -> _Evictable:
        """`Evictor.may_evict`, for all entries at once."""
        cell, name = self._cell, claim.resource
        holdings = self._holdings.get(name)
        is_new = holdings is None or len(holdings.tenants) > 2 * len(cell.tenants) + 1024
        if holdings is None or is_new:
            holdings = self._holdings.put(name, _Holdings(cell, name), _RESOURCES_KEPT)
        changed = holdings.follow_covers()
        for node in () if is_new else changed:  # A new one reads every node below.
            holdings.refresh(node)
        free = self._facts.read(holdings, holdings.refresh, (0.0,))[0]
        figures = holdings.figures
        self.work += 4 + len(holdings.tenants) // 32 + figures.shape[1] // 2048
        is_own = figures[_TENANT] == holdings.tenants.get(evictor.tenant, -1)
        is_borrowed, is_lower = figures[_IS_COVERED] == 0, figures[_PRIORITY] < evictor.priority
        is_reclaimed = is_borrowed & ~is_own & (figures[_IS_YOUNG] == 0) & evictor.reclaims
        is_outranked = is_lower & (is_borrowed | (is_own & evictor.is_covered))
        kept = np.flatnonzero((is_reclaimed | is_outranked) & (figures[_AMOUNT] > 0))
        figures, tenants = figures[:, kept], list(holdings.tenants)
        rows = figures[_ROW].astype(np.int64)
        return _Evictable(float(claim.least), free, rows, figures, is_reclaimed[kept], tenants)
