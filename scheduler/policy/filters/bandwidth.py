"""The filter on what is left of the link that serves a path."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Self

import numpy as np

from scheduler.events.quantities import ONE
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node
from scheduler.model.links import name_of
from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy import bandwidth
from scheduler.policy.demand import Demand
from scheduler.policy.filter import MANY, Filter, Refusal, Remedy
from scheduler.policy.filters.network import PathFilter, path_dependencies
from scheduler.policy.rules import Dependency, Watches
from scheduler.policy.shortfall import CountShortfall, Shortfall
from scheduler.specs.network import Need
from scheduler.specs.requests import Requirements

_MOST_LINKS = 64  # A waiter that lacks bandwidth on more links is woken by a gain on any link.


class Bandwidth(PathFilter):
    metric = "bandwidth"
    is_shared = True

    def __init__(self, cell: Cell, demand: Demand, need: Need) -> None:
        self.links, self._demand = cell.paths.paths(need).links, demand
        # What the instance's other needs take of the same link.
        self._other_needs: Floats | float = 0.0
        for other in demand.requirements.reserving:
            if other is not need:
                is_shared = cell.paths.paths(other).links == self.links
                self._other_needs = self._other_needs + is_shared * (other.perf.reserves / ONE)
        left = self._left_by_row(bandwidth.left_for(cell, demand))
        for path, amount in demand.brought:
            # The caller keeps this until it moves, so it counts only where the link is the same.
            if key := cell.bandwidth.link_of(path):
                callers_links = cell.paths.paths(demand.requirements.network[-1]).links
                stays = (callers_links == self.links) & (self.links == cell.links.slots[key])
                left = np.round(left + stays * (amount / ONE), 6)
        super().__init__(cell, need, need.perf.least_mbps or 0.0, left)

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return any(need.perf.least_mbps is not None for need in requirements.network)

    @classmethod
    def dependencies(cls, requirements: Requirements) -> Dependency:
        found = path_dependencies(requirements) | Dependency.HOLD
        return found | Dependency.LINKS if requirements.reserving else found

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        needs = demand.requirements.network
        return [cls(cell, demand, need) for need in needs if need.perf.least_mbps is not None]

    @property
    def spans_nodes(self) -> bool:
        is_shared = self.need.perf.reserves or self.cell.bandwidth.resources
        return bool(is_shared) or super().spans_nodes

    @property
    def is_plain(self) -> bool:
        """Whether a node passes exactly when one known link has `limit` left."""
        is_alone = isinstance(self._other_needs, float)
        is_alone &= self.target.is_fixed or not self.cell.bandwidth.resources
        return is_alone and not any(bandwidth.kept_from(self.cell, self._demand))

    def mask(self) -> Mask:
        return self.values >= self.limit

    def mask_when_empty(self) -> Mask:
        return self._left_by_row(self.cell.links.values) >= self.limit

    def short_links(self, rows: Mask | None = None) -> list[int]:
        """The slots of the links of these rows that are wide enough, but have too little left."""
        is_short = self.mask_when_empty() & ~self.mask() & self.table.present()
        slots = np.unique(self.links[is_short if rows is None else is_short & rows])
        return sorted(slots.tolist(), key=self.cell.links.keys.__getitem__)

    def most(self, slots: Ints, *, empty: bool) -> int:
        if not (each := self.need.perf.reserves / ONE) or not self.target.is_fixed:
            return MANY
        left = self._left_by_row(self._left_beside_own_instances()) if empty else self.values
        carried = np.nan_to_num(np.floor((left - self.limit) / each + 1e-9) + 1, posinf=MANY)
        by_link = np.zeros(len(self.cell.links.values))
        np.maximum.at(by_link, self.links, carried)
        on_nodes = np.bincount(self.links, slots, len(by_link))
        return int(np.minimum(by_link, on_nodes).sum())

    def shortfalls(self, node: Node) -> Sequence[Shortfall]:
        key = self.cell.links.keys.get(self.links.item(node.row))
        if key is None or self.values[node.row] >= self.limit:
            return ()
        lacking = max(round((self.limit - self.values.item(node.row)) * ONE), 1)
        return [CountShortfall(lacking, partial(self.cell.bandwidth.held_on, key))]

    def holders(self, demand: Demand, rows: Mask) -> Iterator[Allocation]:
        """The allocations that reserve the short links. Callers keep their bandwidth."""
        for slot in self.short_links(rows):
            holders = self.cell.bandwidth.holders(self.cell.links.keys[slot])
            yield from sorted(holders, key=attrgetter("serial"))

    def closeness(self) -> Floats:
        return np.nan_to_num(np.minimum((self.values + 1) / (self.limit + 1), 1))

    def _measured_refusal(self, rows: Ints) -> Refusal:
        return Refusal(f"have too little bandwidth to {self.target}", self._figures(rows))

    def _figures(self, rows: Ints) -> str:
        rows = rows[np.isfinite(self.values[rows])]  # A path within a node has no link.
        if not len(rows):
            return ""
        row, links = rows[self.values[rows].argmax()], self.cell.links
        slot, left = self.links.item(row), max(self.values.item(row), 0)
        asked, link = f"asked {self.limit:.15g} Mbps", f"the link {name_of(links.keys[slot])}"
        if left == links.values[slot]:
            return f"{asked}, widest {left:.15g} Mbps, on {link}"
        kept = (each for each in bandwidth.kept_from(self.cell, self._demand) if each.slot == slot)
        held = next((f", beside what is held for {each.waiter.id}" for each in kept), "")
        return f"{asked}, {link} has {left:.15g} of {links.values[slot]:.15g} left{held}"

    def _measured_remedy(self, node: Node, demand: Demand) -> Remedy:
        slot, left, links = self.links.item(node.row), self.values.item(node.row), self.cell.links
        if left < 1 / ONE:
            wide = links.values[slot] - left + self.limit
            return Remedy(f"widen the link {name_of(links.keys[slot])} to {wide:.15g} Mbps")
        most, given = math.floor(left * ONE + 1e-6) / ONE, self.need.perf.given
        lower = {n: most for n in ("min_bandwidth_mbps", "reserve_mbps") if given.get(n, 0) > most}
        text = " and ".join(f"set {name} to {most:.15g}" for name in lower)
        return self._relaxing(demand, text, left, **lower)

    def _left_beside_own_instances(self) -> Floats:
        """What each link would have left if only the request's own instances reserved any."""
        links, own = self.cell.links, self._demand.request.allocations.values()
        left = links.values.copy()
        for path, amount in [grant for each in own for grant in each.paths]:
            if key := self.cell.bandwidth.link_of(path):
                left[links.slots[key]] -= amount / ONE
        return left

    def _left_by_row(self, by_slot: Floats) -> Floats:
        """What each row's link has left, less what the instance's other needs take."""
        found: Floats = by_slot[self.links]
        return (
            found
            if isinstance(self._other_needs, float)
            else np.round(found - self._other_needs, 6)
        )


def lacking_links(
    cell: Cell, demand: Demand, *, is_for_one: bool, may_evict: bool
) -> tuple[list[tuple[int, int]], Watches]:
    """The slot of each link that has too little left, with the amount that the demand needs.

    Where amounts cannot say when to try again, there are watches instead.
    """
    links: list[tuple[int, int]] = []
    watches: dict[Hashable, float] = {}
    for each in Bandwidth.for_demand(cell, demand, ()):
        if not (is_for_one and each.is_plain):
            watches |= {Dependency.LINKS: 0, Dependency.PATHS: 0, Dependency.HOLD: 0}
        elif len(short := each.short_links()) > (0 if may_evict else _MOST_LINKS):
            watches[Dependency.LINKS] = 0
        else:
            links += [(slot, round(each.limit * ONE)) for slot in short]
    return links, watches
