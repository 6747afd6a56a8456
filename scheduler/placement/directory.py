"""Finding the running instance of a service that is nearest to a caller."""

import math
from collections.abc import Hashable

from scheduler.model.cache import Cache
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Service
from scheduler.specs.network import RTT, Need, Perf, Spot

_CACHED_SERVICES = 1024
_CACHED_ANSWERS = 4096

Nearest = tuple[Allocation | None, float]  # With its round trip, NaN when unmeasured.


class _Listing:
    """A service's instances at one moment: the lowest on each node, and at each distinct spot."""

    def __init__(self, cell: Cell, service: Service, version: Hashable) -> None:
        self.version = version
        self.by_node: dict[str, Allocation] = {}
        self.by_spot: dict[Spot, Allocation] = {}
        self.answers: Cache[Nearest] = Cache()
        for _, instance in sorted(service.request.allocations.items()):
            if not (node := instance.node).down:
                self.by_node.setdefault(node.id, instance)
                self.by_spot.setdefault(cell.links.as_measured(node.fingerprint.spot), instance)


class Directory:
    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._listings: Cache[_Listing] = Cache()

    def nearest(self, service: Service, need: Need) -> Nearest:
        """Among the instances that meet the hard needs."""
        cell, caller = self._cell, need.end
        version = (service.request.stamp, cell.links.version, cell.table.layout.end)
        listing = self._listings.get(service.spec.name)
        if listing is None or listing.version != version:
            listing = _Listing(cell, service, version)
            self._listings.put(service.spec.name, listing, _CACHED_SERVICES)
        if caller.kind == "node" and caller.name in listing.by_node:
            return listing.by_node[caller.name], 0.0
        key = (cell.links.as_measured(cell.spot(caller)), need.perf)
        found = listing.answers.get(key)
        return found or listing.answers.put(key, self._search(listing, *key), _CACHED_ANSWERS)

    def serves(self, need: Need, node: Node) -> bool:
        return self._cell.links.meets(need.perf, self._cell.spot(need.end), node.fingerprint.spot)

    def rtt(self, need: Need, node: Node) -> float:
        return self._cell.links.measure(RTT, self._cell.spot(need.end), node.fingerprint.spot)

    def _search(self, listing: _Listing, caller: Spot, perf: Perf) -> Nearest:
        links = self._cell.links
        usable = [
            (instance, links.measure(RTT, caller, spot))
            for spot, instance in listing.by_spot.items()
            if links.meets(perf, caller, spot)
        ]
        return min(usable, key=_nearness, default=(None, math.nan))


def _nearness(found: tuple[Allocation, float]) -> tuple[float, int]:
    allocation, rtt = found
    return math.inf if math.isnan(rtt) else rtt, allocation.index
