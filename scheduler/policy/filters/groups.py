"""Filters on how a group's instances are spread."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Group, Node, Request
from scheduler.model.table import Ints, Mask
from scheduler.policy.demand import Demand
from scheduler.policy.filters.base import Filter, MaskFilter, Remedy, setting
from scheduler.policy.rules import Dependency, Watches
from scheduler.policy.shortfall import CountShortfall, Shortfall
from scheduler.specs.requests import Level, Requirements

_VALUES_WATCHED = 16


class GroupRoom(NamedTuple):
    """Stands beside claims in a waiter's needs: its room is minus the group's instances."""

    group: Group

    @property
    def form(self) -> Hashable:
        return self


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

    def as_need(self) -> tuple[GroupRoom, int]:
        return GroupRoom(self._request.group), 1 - self._most

    def watches(self) -> Watches:
        return {("left", self._request.group): 0}

    def slots(self, *, empty: bool) -> Ints:
        return np.full(self.table.size, self._most) if empty else self._most - self._counts

    def shortfalls(self, node: Node) -> Sequence[Shortfall]:
        group, excess = self._request.group, int(self._counts[node.row]) + 1 - self._most

        def counts(each: Allocation) -> bool:
            return each.node is node and each.request.group == group

        return [CountShortfall(excess, counts)] if excess > 0 else []

    def complaint(self, rows: Ints) -> str:
        return f"have reached max_per_node {self._most}"

    def suggest(self, node: Node) -> object:
        return int(self._counts[node.row]) + 1

    def advice(self, node: Node) -> str:
        return f"raise max_per_node to {self.suggest(node)}"

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        return setting(self.advice(node), max_per_node=self.suggest(node))


class MaxSkew(MaskFilter):
    """A label's value may not get further ahead of the emptiest value than `max_skew`."""

    depends_on = Dependency.GROUP | Dependency.NODE
    is_shared = True

    def __init__(self, cell: Cell, request: Request, label: str, most: int, counted: Mask) -> None:
        super().__init__(cell)
        self.name = f"spread:{label}"
        self._request, self._label, self._most = request, label, most
        self._codes = cell.table.label(label).read()
        self._counted = counted & (self._codes > 0)
        self._skew = self._skew_after_placing(cell.groups.counts(request.group))

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return any(level.max_skew is not None for level in requirements.spread)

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
        skew = self._skew_after_placing(self.cell.groups.own_counts(self._request))
        return (skew <= self._most) & (self._codes > 0)

    def judge(self) -> Callable[[Node], bool]:
        label, refused = self._label, {None, *[v for v, (_, ok) in self._values.items() if not ok]}
        return lambda node: node.fingerprint.labels.get(label) not in refused

    def watches(self) -> Watches:
        """A value stops counting only when its last node does, so one node of each is watched."""
        nodes: list[Hashable] = [("node", name) for name, _ in self._values.values()]
        others = nodes if len(nodes) < _VALUES_WATCHED else [Dependency.NODE]
        return dict.fromkeys([("group", self._request.group), *others], 0)

    @cached_property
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

    def most(self, slots: Ints, may_evict: bool) -> int:
        """The most instances that nodes with these slots could take within the skew."""
        cell, request, codes, counted = self.cell, self._request, self._codes, self._counted
        running = np.bincount(codes, cell.groups.counts(request.group) * counted)
        kept = (
            np.bincount(codes, cell.groups.own_counts(request) * counted) if may_evict else running
        )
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

    def complaint(self, rows: Ints) -> str:
        if not self._codes[rows].any():
            return f"lack the label {self._label}"
        return f"exceed max_skew {self._most} over {self._label}"

    def suggest(self, node: Node) -> object:
        return int(self._skew[node.row]) if self._codes[node.row] else None

    def advice(self, node: Node) -> str:
        skew = self.suggest(node)
        label = self._label
        return (
            f"raise max_skew of {label} to {skew}" if skew else f"give {node.id} the label {label}"
        )

    def remedy(self, node: Node, demand: Demand) -> Remedy | None:
        def raised(wanted: Requirements) -> Requirements:
            level = Level(self._label, int(self._skew[node.row]))
            return replace(
                wanted,
                spread=tuple(
                    [level if each.label == level.label else each for each in wanted.spread]
                ),
            )

        return Remedy(self.advice(node), raised) if self.suggest(node) else None

    def _skew_after_placing(self, counts: Ints) -> Ints:
        codes = self._codes
        totals = np.bincount(codes, counts * self._counted).astype(np.int64)
        per_row: Ints = totals[codes]
        fewest = per_row[self._counted].min() if self._counted.any() else 0
        return per_row + 1 - fewest
