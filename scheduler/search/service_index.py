"""Finding the running instance of a service that should answer a caller."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from scheduler.model.cache import LruCache
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Resolve, Service
from scheduler.model.table import Ints
from scheduler.policy import bandwidth
from scheduler.policy.demand import Demand
from scheduler.specs.network import NOWHERE, RTT, Need

_CACHED_INDEXES = 2**21  # Roughly how many all lists of candidates may have together.
_TIER = 2**32  # Above any count of callers.
_OTHER_DEFINITION, _STARTING = 2**58, 2**59  # Above any tier.
_UNUSABLE = 2**62


class _Candidates(NamedTuple):
    """The instances whose measured paths meet a need."""

    version: Hashable
    indexes: Ints
    tiers: Ints  # Multiples of _TIER, which are equal for those that are equally near.
    links: Ints


class ServiceIndex:
    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._candidates: LruCache[_Candidates] = LruCache()
        self._tiers: LruCache[tuple[Hashable, Ints]] = LruCache()

    def nearest(
        self,
        service: Service,
        resolve: Resolve,
        need: Need,
        is_ready: Callable[[Allocation], bool] | None = None,
    ) -> Allocation | None:
        """The nearest instance that can take a caller, and among equally near ones the least busy.

        Instances that have started come first. Among those, instances of the present definition
        come first, unless its rollout is paused.
        """
        cell, request, table = self._cell, service.request, service.table
        if not request.allocations:
            return None
        found = self._find(service, need)
        if not len(indexes := found.indexes):
            return None
        callers = table.callers[indexes]
        cost = found.tiers + callers
        if service.expects_start:
            cost[~table.is_started[indexes]] += _STARTING
        if table.outdated:
            is_current = table.is_current[indexes]
            cost[is_current if service.is_paused else ~is_current] += _OTHER_DEFINITION
            if service.spec.await_start:  # An outdated instance may never start.
                cost[~(is_current | table.is_started[indexes])] = _UNUSABLE
        if most := service.spec.callers_per_instance:
            cost[callers >= most] = _UNUSABLE
        if (least := need.perf.least_mbps) is not None:
            left = bandwidth.left_for(cell, Demand(request, request.requirements, resolve))
            cost[left[found.links] < least] = _UNUSABLE
        while cost[best := cost.argmin()] < _UNUSABLE:
            instance = request.allocations[indexes.item(best)]
            if instance.id not in resolve.query.avoid and (is_ready is None or is_ready(instance)):
                return instance
            cost[best] = _UNUSABLE
        return None

    def rtt(self, need: Need, node: Node) -> float:
        """The round-trip time from a caller to a node, or NaN if it is unmeasured."""
        links = self._cell.links
        return links.measure(RTT, links.location(need.end), node.fingerprint.location)

    def _find(self, service: Service, need: Need) -> _Candidates:
        cell, request, caller = self._cell, service.request, need.end
        if caller.kind == "node" and caller not in cell.links.numbers:
            node = cell.nodes.get(caller.name)
            if not (node and node.allocations and cell.groups.own_counts(request)[node.row]):
                # All such callers at a site have the same paths.
                need = Need(cell.links.location(caller).site or NOWHERE, need.perf, True)
        version = request.stamp, service.table.version, cell.links.version, cell.table.layout.end
        found = self._candidates.get(key := (request.id, need))
        if found is None or found.version != version:
            found = _Candidates(version, *self._search(service, need))
            self._candidates.put(key, found, _CACHED_INDEXES // (len(found.indexes) + 128))
        return found

    def _search(self, service: Service, need: Need) -> tuple[Ints, Ints, Ints]:
        cell, table = self._cell, self._cell.table
        version = cell.links.version, table.layout.end
        if (found := self._tiers.get(need)) is None or found[0] != version:
            found = self._tiers.put(need, (version, self._rank(need)), table.cache_limit // 4)
        rows = service.table.rows
        tiers = found[1][rows]
        indexes = np.flatnonzero(service.table.is_open & (tiers < _UNUSABLE))
        return indexes, tiers[indexes], cell.paths.paths(need).links[rows[indexes]]

    def _rank(self, need: Need) -> Ints:
        """Each row's tier."""
        cell, table = self._cell, self._cell.table
        is_up = table.column("up", table.layout, lambda node: not node.down, False)
        rows = np.flatnonzero(is_up & cell.paths.meeting(need, cell.links.values))
        nearness, tiers = cell.paths.nearness(need)[rows], np.full(table.size, _UNUSABLE)
        tiers[rows] = np.unique(nearness).searchsorted(nearness) * _TIER
        return tiers
