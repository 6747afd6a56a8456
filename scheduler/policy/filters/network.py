"""Filters on the network path to a target."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Self

import numpy as np
from msgspec.structs import replace

from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.paths import owner_id
from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy.demand import Demand
from scheduler.policy.filter import MaskFilter, Refusal, Remedy, Retry
from scheduler.policy.rules import Dependency, Watches
from scheduler.specs.network import BANDWIDTH, NOWHERE, RTT, Need, as_falling
from scheduler.specs.requests import Requirements


def path_dependencies(requirements: Requirements) -> Dependency:
    """What the paths to the requirements' network targets depend on."""
    if all(need.end.is_fixed for need in requirements.network):
        return Dependency.PATHS
    return Dependency.PATHS | Dependency.OTHERS


def path_watches(cell: Cell, need: Need) -> Watches:
    """The changes that could let more nodes meet a need, except the redefinition of a node."""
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

    def retry(self, demand: Demand, *, may_evict: bool) -> Retry:
        rows = self.mask_when_empty() if may_evict else self.mask()
        judge = partial(self.cell.paths.meets, self.need)
        return Retry(path_watches(self.cell, self.need), rows, judge)

    @abstractmethod
    def _measured_refusal(self, rows: Ints) -> Refusal:
        """Why these rows fail, given that some of them have a measured path."""

    @abstractmethod
    def _measured_remedy(self, node: Node, demand: Demand) -> Remedy:
        """The remedy for a failing node whose path is measured."""

    def refusal(self, rows: Ints) -> Refusal:
        if self.target == NOWHERE:
            return Refusal("have no path to a caller who gave no from")
        if not self._target_exists:
            return Refusal(f"wait for {self.target} to be placed")
        unmeasured = int(np.isnan(self.values[rows]).sum())
        if unmeasured == len(rows):
            return Refusal(f"have no measured {self.metric} to {self.target}")
        phrase, figures = self._measured_refusal(rows)
        also = f" or, for {unmeasured}, unmeasured" if unmeasured else ""
        return Refusal(phrase + also, figures)

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        if self.target == NOWHERE:
            return Remedy("give the caller's node or site in from")
        if not self._target_exists:
            return Remedy(f"get {self.target} placed")
        if math.isnan(self.values[node.row]):
            return Remedy(f"send links that measure the path between {node.id} and {self.target}")
        return self._measured_remedy(node, demand)

    def _relaxing(self, demand: Demand, text: str, value: float, **limits: float) -> Remedy:
        """The remedy that sets these limits on the filter's network need."""
        relaxed = replace(self.need, perf=replace(self.need.perf, **limits))

        def change(wanted: Requirements) -> Requirements:
            needs = [relaxed if each == self.need else each for each in wanted.network]
            return replace(wanted, network=tuple(needs))

        if len(demand.requirements.network) > 1:
            text += f" for the path to {self.target}"
        return Remedy(text, value, change)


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

    def _measured_refusal(self, rows: Ints) -> Refusal:
        figures = f"limit {self.limit:g} ms, nearest {np.nanmin(self.values[rows]):g} ms"
        return Refusal(f"are too far from {self.target}", figures)

    def _measured_remedy(self, node: Node, demand: Demand) -> Remedy:
        rtt = self.values.item(node.row)
        shown = repr(rtt).removesuffix(".0")
        text = f"set max_rtt_ms to {shown}, as the nearest node with room is {shown} ms away"
        return self._relaxing(demand, text, rtt, max_rtt_ms=rtt)
