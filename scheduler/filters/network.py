"""Filters on the network path to a target."""

import math
from abc import abstractmethod

import numpy as np

from scheduler.filters.base import MaskFilter
from scheduler.model.entities import Node
from scheduler.model.paths import Paths
from scheduler.model.table import Floats, Ints, Mask, Table
from scheduler.specs.network import NOWHERE, End


class PathFilter(MaskFilter):
    metric: str
    field: str

    def __init__(self, table: Table, target: End, paths: Paths, limit: float) -> None:
        super().__init__(table)
        self.name = f"{self.metric}:{target.name}"
        self.target, self.limit = target, limit
        self.values: Floats = getattr(paths, self.metric)
        self._target_exists = paths.target_exists

    @abstractmethod
    def _shortcoming(self) -> str: ...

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
        if self.suggest(node) is None:
            return f"send links that measure the path between {node.id} and {self.target}"
        return f"set {self.field} to {self.values[node.row]:g}"


class RoundTrip(PathFilter):
    metric, field = "rtt", "max_rtt_ms"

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

    def advice(self, node: Node) -> str:
        advice, rtt = super().advice(node), self.suggest(node)
        return (
            advice if rtt is None else f"{advice}, as the nearest node with room is {rtt:g} ms away"
        )


class Bandwidth(PathFilter):
    metric, field = "bandwidth", "min_bandwidth_mbps"

    def mask(self) -> Mask:
        return self.values >= self.limit

    def closeness(self) -> Floats:
        return np.nan_to_num(np.minimum((self.values + 1) / (self.limit + 1), 1))

    def _shortcoming(self) -> str:
        return f"have too little bandwidth to {self.target}"

    def detail(self, rows: Ints) -> str:
        values = self.values[rows]
        if np.isnan(values).all():
            return ""
        return f"asked {self.limit:g} Mbps, widest {np.nanmax(values):g} Mbps"
