"""Filters on the network path to a target."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Self

import numpy as np
from msgspec.structs import replace

from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.paths import owner_id
from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy.demand import Demand
from scheduler.policy.filters.base import MaskFilter, Remedy
from scheduler.policy.rules import Dependency, Watches
from scheduler.specs.network import BANDWIDTH, NOWHERE, RTT, Need, as_falling
from scheduler.specs.requests import Requirements


def path_dependencies(requirements: Requirements) -> Dependency:
    """What the paths to the requirements' targets change with."""
    if all(need.end.is_fixed for need in requirements.network):
        return Dependency.PATHS
    return Dependency.PATHS | Dependency.OTHERS


def path_watches(cell: Cell, need: Need) -> Watches:
    """The changes that could let more nodes meet a need, but for those to a node's own paths."""
    end, perf = need.end, need.perf
    nodes = cell.paths.target_nodes(need)
    locations = (
        [cell.paths.location(end)] if end.is_fixed else [n.fingerprint.location for n in nodes]
    )
    ends = {part for location in locations for part in location if part}
    watches: dict[Hashable, float] = {}
    for metric, limit in ((RTT, perf.max_rtt_ms), (BANDWIDTH, perf.least_mbps)):
        if limit is not None:
            watches |= dict.fromkeys([(metric, each) for each in ends], as_falling(metric, limit))
    if end.kind != "site":
        watches[("node", end.name) if end.is_fixed else ("request", owner_id(end))] = 0
    return watches


class PathFilter(MaskFilter):
    """A limit on one metric of a path."""

    metric: str

    def __init__(self, cell: Cell, need: Need, limit: float, values: Floats) -> None:
        super().__init__(cell)
        self.name = f"{self.metric}:{need.end.name}"
        self.target, self.limit, self.need, self.values = need.end, limit, need, values
        self._target_exists = cell.paths.paths(need).target_exists

    @classmethod
    def dependencies(cls, requirements: Requirements) -> Dependency:
        return path_dependencies(requirements)

    @property
    def spans_nodes(self) -> bool:
        return not self.target.is_fixed

    @property
    def key(self) -> Hashable:
        return "path", self.need

    def judge(self) -> Callable[[Node], bool]:
        return partial(self.cell.paths.meets, self.need)

    def watches(self) -> Watches:
        return path_watches(self.cell, self.need)

    @abstractmethod
    def _shortcoming(self) -> str: ...

    @abstractmethod
    def _relaxed(self, node: Node) -> str:
        """The advice for a node whose path is measured."""

    def complaint(self, rows: Ints) -> str:
        if self.target == NOWHERE:
            return "have no path to a caller who gave no from"
        if not self._target_exists:
            return f"wait for {self.target} to be placed"
        unmeasured = int(np.isnan(self.values[rows]).sum())
        if unmeasured == len(rows):
            return f"have no measured {self.metric} to {self.target}"
        return self._shortcoming() + (f" or, for {unmeasured}, unmeasured" if unmeasured else "")

    def suggest(self, node: Node) -> object:
        value = float(self.values[node.row])
        return None if math.isnan(value) else value

    def advice(self, node: Node) -> str:
        if self.target == NOWHERE:
            return "give the caller's node or site in from"
        if not self._target_exists:
            return f"get {self.target} placed"
        if math.isnan(self.values[node.row]):
            return f"send links that measure the path between {node.id} and {self.target}"
        return self._relaxed(node)

    def _with(self, node: Node, demand: Demand, **limits: float) -> Remedy:
        """The cure of giving its need these limits."""
        relaxed = replace(self.need, perf=replace(self.need.perf, **limits))

        def change(wanted: Requirements) -> Requirements:
            needs = [relaxed if each == self.need else each for each in wanted.network]
            return replace(wanted, network=tuple(needs))

        which = f" for the path to {self.target}" * (len(demand.requirements.network) > 1)
        return Remedy(self._relaxed(node) + which, change)


class RoundTrip(PathFilter):
    metric = "rtt"

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return any(need.perf.max_rtt_ms is not None for need in requirements.network)

    @classmethod
    def build(cls, cell: Cell, requirements: Requirements) -> Iterable[Self]:
        return [
            cls(cell, need, need.perf.max_rtt_ms, cell.paths.paths(need).rtt)
            for need in requirements.network
            if need.perf.max_rtt_ms is not None
        ]

    def mask(self) -> Mask:
        return self.values <= self.limit

    def closeness(self) -> Floats:
        return np.nan_to_num((self.limit + 1) / (self.values + 1))

    def _shortcoming(self) -> str:
        return f"are too far from {self.target}"

    def detail(self, rows: Ints) -> str:
        values = self.values[rows]
        if np.isnan(values).all():
            return ""
        return f"limit {self.limit:g} ms, nearest {np.nanmin(values):g} ms"

    def remedy(self, node: Node, demand: Demand) -> Remedy | None:
        rtt = self.values.item(node.row)
        return None if math.isnan(rtt) else self._with(node, demand, max_rtt_ms=rtt)

    def _relaxed(self, node: Node) -> str:
        rtt = repr(self.values.item(node.row)).removesuffix(".0")
        return f"set max_rtt_ms to {rtt}, as the nearest node with room is {rtt} ms away"
