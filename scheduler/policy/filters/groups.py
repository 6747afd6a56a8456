"""Filters on how a group's instances are spread."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Self

import numpy as np
from msgspec.structs import replace

from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Request
from scheduler.model.table import Ints, Mask
from scheduler.policy.demand import Demand
from scheduler.policy.filter import (
    Filter,
    GroupRoom,
    MaskFilter,
    Refusal,
    Remedy,
    Retry,
    setting,
)
from scheduler.policy.rules import Dependency
from scheduler.policy.shortfall import CountShortfall, Shortfall
from scheduler.specs.requests import Level, Requirements

_VALUES_WATCHED = 16


class MaxPerNode(MaskFilter):
    name = "max_per_node"
    depends_on = Dependency.GROUP
    evictions_help = True
    spans_nodes = False

    def __init__(self, cell: Cell, request: Request, most: int) -> None:
        super().__init__(cell)
        self._request, self._most = request, most
        self._counts = cell.groups.counts(request.group)

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return requirements.max_per_node is not None

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        most = demand.requirements.max_per_node
        return () if most is None else (cls(cell, demand.request, most),)

    def mask(self) -> Mask:
        return self._counts < self._most

    def mask_when_empty(self) -> Mask:
        return self.cell.groups.own_counts(self._request) < self._most

    def retry(self, demand: Demand, *, may_evict: bool) -> Retry:
        # Many may wait on one group, and a place in it should wake only the first that fits.
        group, rows = self._request.group, self.mask_when_empty() if may_evict else self.mask()
        need = (GroupRoom(group), 1 - self._most) if demand.requirements.group else None
        return Retry({("left", group): 0}, rows, need=need)

    def slots(self, *, empty: bool) -> Ints:
        return np.full(self.table.size, self._most) if empty else self._most - self._counts

    def shortfalls(self, node: Node) -> Sequence[Shortfall]:
        group, excess = self._request.group, int(self._counts[node.row]) + 1 - self._most

        def counts(each: Allocation) -> bool:
            return each.node is node and each.request.group == group

        return [CountShortfall(excess, counts)] if excess > 0 else []

    def refusal(self, rows: Ints) -> Refusal:
        return Refusal(f"have reached max_per_node {self._most}")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        most = int(self._counts[node.row]) + 1
        return setting(f"raise max_per_node to {most}", most, max_per_node=most)


class MaxSkew(MaskFilter):
    """A label's value may not get further ahead of the emptiest value than `max_skew`."""

    depends_on = Dependency.GROUP | Dependency.NODE
    is_shared = order_matters = True

    def __init__(self, cell: Cell, request: Request, label: str, most: int, counted: Mask) -> None:
        super().__init__(cell)
        self.name = f"spread:{label}"
        self._request, self._label, self._most = request, label, most
        self._codes = cell.table.label(label).read()
        self._counted = counted & (self._codes > 0)
        totals = self._totals(cell.groups.counts(request.group))
        self._fewest = totals[self._counted].min() if self._counted.any() else 0
        self._skew: Ints = totals + 1 - self._fewest

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return requirements.has_max_skew

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        # A node that the request could never use does not count as an empty place.
        counted = cell.table.all_of(f.mask() for f in filters if f.depends_on is Dependency.NODE)
        return [
            cls(cell, demand.request, level.label, level.max_skew, counted)
            for level in demand.requirements.spread
            if level.max_skew is not None
        ]

    def mask(self) -> Mask:
        return (self._skew <= self._most) & (self._codes > 0)

    def mask_when_empty(self) -> Mask:
        """Only a row's own value is emptied, since the group's work elsewhere lowers its skew."""
        skew: Ints = self._totals(self.cell.groups.own_counts(self._request)) + 1 - self._fewest
        return (skew <= self._most) & (self._codes > 0)

    def retry(self, demand: Demand, *, may_evict: bool) -> Retry:
        """A value stops counting only when its last node does, so one node of each is watched."""
        label, values = self._label, self._values()
        refused = {None, *[value for value, (_, passes) in values.items() if not passes]}
        nodes: list[Hashable] = [("node", name) for name, _ in values.values()]
        others = nodes if len(nodes) < _VALUES_WATCHED else [Dependency.NODE]
        return Retry(
            dict.fromkeys([("group", self._request.group), *others], 0),
            self.mask_when_empty(),
            lambda node: node.fingerprint.labels.get(label) not in refused,
        )

    def _values(self) -> dict[str, tuple[str, bool]]:
        """For some of the label's values, the id of a node that has it, and whether that passes."""
        rows = self._counted.nonzero()[0]
        rows = rows[np.unique(self._codes[rows], return_index=True)[1]][:_VALUES_WATCHED]
        nodes = zip(map(self.table.node, rows), self._skew[rows] <= self._most, strict=True)
        return {node.fingerprint.labels[self._label]: (node.id, passes) for node, passes in nodes}

    def excess(self) -> Ints:
        """For each row, by how many instances its label's value is past the limit."""
        excess: Ints = np.maximum(self._skew - 1 - self._most, 0) * self._counted
        return excess

    def total_excess(self) -> int:
        firsts = np.unique(self._codes * self._counted, return_index=True)[1]
        return int(self.excess()[firsts].sum())

    def most(self, slots: Ints, *, empty: bool) -> int:
        cell, request, codes, counted = self.cell, self._request, self._codes, self._counted
        running = np.bincount(codes, cell.groups.counts(request.group) * counted)
        kept = np.bincount(codes, cell.groups.own_counts(request) * counted) if empty else running
        room, values = np.bincount(codes, slots * counted), np.unique(codes[counted])
        highest = (running + room)[values].min(initial=2**40) + self._most
        return int(np.minimum(room, np.maximum(highest - kept, 0))[values].sum())

    def shortfalls(self, node: Node) -> Sequence[Shortfall]:
        group, value = self._request.group, node.fingerprint.labels.get(self._label)
        excess = int(self._skew[node.row]) - self._most

        def counts(each: Allocation) -> bool:
            is_beside = each.node.fingerprint.labels.get(self._label) == value
            return is_beside and each.request.group == group

        return [CountShortfall(excess, counts)] if excess > 0 else []

    def holders(self, demand: Demand, rows: Mask) -> Iterator[Allocation]:
        if (rows & ~self.mask()).any():
            for member in self.cell.groups.members(self._request.group):
                if member.priority < demand.requirements.priority:
                    yield from reversed(member.placed())

    def refusal(self, rows: Ints) -> Refusal:
        if not self._codes[rows].any():
            return Refusal(f"lack the label {self._label}")
        return Refusal(f"exceed max_skew {self._most} over {self._label}")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        label, skew = self._label, int(self._skew[node.row])
        if not self._codes[node.row]:
            return Remedy(f"give {node.id} the label {label}")

        def raised(wanted: Requirements) -> Requirements:
            levels = [Level(label, skew) if each.label == label else each for each in wanted.spread]
            return replace(wanted, spread=tuple(levels))

        return Remedy(f"raise max_skew of {label} to {skew}", skew, raised)

    def _totals(self, counts: Ints) -> Ints:
        """For each row, the sum of `counts` over the nodes with its value of the label."""
        codes = self._codes
        totals = np.bincount(codes, counts * self._counted).astype(np.int64)
        per_row: Ints = totals[codes]
        return per_row
