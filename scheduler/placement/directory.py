"""Finding the running instance of a service that is nearest to a caller."""

import math
from collections.abc import Hashable

from scheduler.model.cache import Cache
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Service
from scheduler.model.links import Spot
from scheduler.specs.network import RTT, Need

_CACHED_CALLERS = 16_384

Nearest = tuple[Allocation | None, float]  # With its round trip, NaN when unmeasured.


class Directory:
    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._cache: Cache[tuple[Hashable, Nearest]] = Cache()

    def nearest(self, service: Service, need: Need) -> Nearest:
        """Among the instances that meet the hard needs."""
        cell, key = self._cell, (service.spec.name, need)
        version = (service.request.stamp, cell.links.version, cell.table.layout.end)
        cached = self._cache.get(key)
        if cached is None or cached[0] != version:
            cached = self._cache.put(key, (version, self._search(service, need)), _CACHED_CALLERS)
        return cached[1]

    def serves(self, need: Need, node: Node) -> bool:
        return self._cell.links.meets(need.perf, self._cell.spot(need.end), _spot(node))

    def rtt(self, need: Need, node: Node) -> float:
        return self._cell.links.measure(RTT, self._cell.spot(need.end), _spot(node))

    def _search(self, service: Service, need: Need) -> Nearest:
        usable = [
            (each, self.rtt(need, each.node))
            for each in service.request.allocations.values()
            if not each.node.down and self.serves(need, each.node)
        ]
        return min(usable, key=_nearness, default=(None, math.nan))


def _nearness(found: tuple[Allocation, float]) -> tuple[float, int]:
    allocation, rtt = found
    return math.inf if math.isnan(rtt) else rtt, allocation.index


def _spot(node: Node) -> Spot:
    return Spot.of(node.id, node.fingerprint.site)
