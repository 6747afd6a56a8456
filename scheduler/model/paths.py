"""The network path between every node and one target, as arrays."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from scheduler.model.cache import Cache
from scheduler.model.cell import Cell
from scheduler.model.entities import Request
from scheduler.model.table import Floats, Ints
from scheduler.specs.network import BANDWIDTH, RTT, End, Need, Perf, Spot
from scheduler.specs.requests import SERVICE_PREFIX


class Paths(NamedTuple):
    """NaN is unmeasured. Towards many instances, each node's path is to the one that suits it."""

    rtt: Floats
    bandwidth: Floats
    target_exists: bool


class PathFinder:
    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._cache: Cache[tuple[Hashable, Paths, Ints]] = Cache()

    def owner(self, end: End) -> Request | None:
        """The request whose instances `end` stands for."""
        if end.kind in ("node", "site"):
            return None
        return self._cell.requests.get((SERVICE_PREFIX if end.kind == "service" else "") + end.name)

    def paths(self, need: Need) -> Paths:
        return self._current(need)[1]

    def rows_meeting(self, need: Need) -> Ints:
        return self._current(need)[2]

    def _current(self, need: Need) -> tuple[Hashable, Paths, Ints]:
        cell, owner = self._cell, self.owner(need.end)
        version = (cell.links.version, cell.table.layout.end, owner.stamp if owner else 0)
        cached = self._cache.get(need)
        if cached is None or cached[0] != version:
            if need.end.kind in ("request", "service"):
                found = self._to_instances(need, owner)
            else:
                found = self._to_spot(cell.spot(need.end), need.inbound)
            rows = np.flatnonzero(_misses(found.rtt, found.bandwidth, need.perf) == 0)
            cached = self._cache.put(need, (version, found, rows), cell.table.cache_limit // 3)
        return cached

    def _to_instances(self, need: Need, owner: Request | None) -> Paths:
        cell = self._cell
        placed = owner.allocations.values() if owner else ()
        nodes = dict.fromkeys(each.node for each in placed if not each.node.down)
        spots = dict.fromkeys(cell.links.as_measured(node.fingerprint.spot) for node in nodes)
        rtt, bandwidth = np.full((2, cell.table.size), np.nan)
        for spot in spots:
            other = self._to_spot(spot, need.inbound)
            better = _better(other.rtt, other.bandwidth, rtt, bandwidth, need.perf)
            rtt[better], bandwidth[better] = other.rtt[better], other.bandwidth[better]
        rows = [node.row for node in nodes]
        rtt[rows], bandwidth[rows] = 0.0, np.inf
        return Paths(rtt, bandwidth, bool(nodes))

    def _to_spot(self, spot: Spot, inbound: bool) -> Paths:
        return Paths(
            self._measure(RTT, spot, inbound), self._measure(BANDWIDTH, spot, inbound), True
        )

    def _measure(self, metric: str, far: Spot, inbound: bool) -> Floats:
        cell, links = self._cell, self._cell.links

        def measure(near: Spot) -> float:
            return links.measure(metric, far, near) if inbound else links.measure(metric, near, far)

        sites = cell.table.label("node.site")
        codes = sites.read()
        values: Floats = np.array([measure(Spot.of(None, site)) for site in sites.values])[codes]
        keys = links.touching(far.node) | links.touching(far.site)
        for end in {far.node, *[end for key in keys for end in key[1:] if end.kind == "node"]}:
            if end and (node := cell.nodes.get(end.name)):
                values[node.row] = measure(node.fingerprint.spot)
        return values


def _misses(rtt: Floats, bandwidth: Floats, perf: Perf) -> Ints:
    """How many hard needs each row's path misses."""
    count = np.zeros(len(rtt), np.int64)
    if perf.max_rtt_ms is not None:
        count += ~(rtt <= perf.max_rtt_ms)
    if perf.min_bandwidth_mbps is not None:
        count += ~(bandwidth >= perf.min_bandwidth_mbps)
    return count


def _better(rtt: Floats, wide: Floats, best_rtt: Floats, best_wide: Floats, perf: Perf) -> Ints:
    """The rows where the first path misses fewer hard needs, or as few and is nearer."""
    new, old = _misses(rtt, wide, perf), _misses(best_rtt, best_wide, perf)
    nearer = (rtt < best_rtt) | (np.isnan(best_rtt) & ~(np.isnan(rtt) & np.isnan(wide)))
    return np.flatnonzero((new < old) | ((new == old) & nearer))
