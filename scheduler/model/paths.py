"""The network path between every node and one target, as arrays."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from scheduler.model.bandwidth import ReservedBandwidth
from scheduler.model.cache import LruCache
from scheduler.model.entities import Node, Request
from scheduler.model.links import PRECEDENCE, UNMEASURED, WITHIN_A_NODE, Links
from scheduler.model.table import Floats, Ints, Mask, NodeTable
from scheduler.specs.network import BANDWIDTH, RTT, Endpoint, Location, Need, PathGrant, Perf
from scheduler.specs.requests import SERVICE_PREFIX


class Paths(NamedTuple):
    """Each row's path to a target, with NaN for unmeasured.

    If the target has several instances, each path leads to the best instance.
    """

    rtt: Floats
    # `links` and `targets` are set only for a need that asks for bandwidth.
    links: Ints  # The slot of the link that serves the path.
    targets: Ints  # The row of the target instance's node.
    target_exists: bool


class _Cached(NamedTuple):
    version: Hashable  # The versions of the links and of the table's layout.
    stamp: int  # The stamp of the target's request.
    targets: dict[Location, int]  # Each target's location, with the row of a node there.
    to_targets: Paths  # Without the paths within a node.
    paths: Paths


class PathFinder:
    def __init__(
        self,
        table: NodeTable,
        links: Links,
        bandwidth: ReservedBandwidth,
        nodes: Mapping[str, Node],
        requests: Mapping[str, Request],
    ) -> None:
        self._table, self._links, self._nodes, self._requests = table, links, nodes, requests
        self._bandwidth, self.location = bandwidth, links.location
        self._cache: LruCache[_Cached] = LruCache()
        self._numbered: dict[int, tuple[Hashable, Ints]] = {}

    def owner(self, end: Endpoint) -> Request | None:
        """The request whose instances `end` stands for."""
        return None if end.is_fixed else self._requests.get(owner_id(end))

    def target_nodes(self, need: Need) -> list[Node]:
        """The nodes that a need's end stands for. Instances on nodes that are down do not count."""
        if need.end.kind == "node":
            return [self._nodes[need.end.name]] if need.end.name in self._nodes else []
        owner = self.owner(need.end)
        nodes = dict.fromkeys([each.node for each in owner.placed()]) if owner else ()
        return [node for node in nodes if not node.down]

    def paths(self, need: Need) -> Paths:
        owner, links = self.owner(need.end), self._links
        # Which instance is the best target depends on what is left of the links.
        reserved = self._bandwidth.version if owner and need.perf.least_mbps is not None else 0
        version = links.version, self._table.layout.end, reserved
        cached, stamp = self._cache.get(need), owner.stamp if owner else 0
        if cached is not None and cached.version != version:
            cached = None
        if cached is None or cached.stamp != stamp:
            cached = _Cached(version, stamp, *self._compute_paths(need, cached))
            self._cache.put(need, cached, self._table.cache_limit // 4)
        return cached.paths

    def meeting(self, need: Need, bandwidth: Floats) -> Mask:
        """The rows whose path meets the hard needs, given each link's `bandwidth` by slot."""
        paths = self.paths(need)
        meeting: Mask = _misses(paths.rtt, bandwidth[paths.links], need.perf) == 0
        return meeting

    def meets(self, need: Need, node: Node) -> bool:
        """Whether one node's path would meet the hard needs with nothing reserved."""
        links, perf = self._links, need.perf
        if not need.end.is_fixed:
            return bool(self.meeting(need, links.values)[node.row])
        far, near = self.location(need.end), node.fingerprint.location
        ends = (far, near) if need.inbound else (near, far)
        if perf.max_rtt_ms is not None and not links.measure(RTT, *ends) <= perf.max_rtt_ms:
            return False
        return perf.least_mbps is None or links.measure(BANDWIDTH, *ends) >= perf.least_mbps

    def nearness(self, need: Need) -> Floats:
        """Each row's round trip from a caller, with unmeasured rows last.

        Of rows with equal round trips, those in the caller's site come first.
        """
        site, rtt = self.location(need.end).site, self.paths(need).rtt
        found: Floats = np.where(np.isnan(rtt), np.inf, rtt)
        if site:
            is_there = self._table.for_layout(site, partial(self._rows_at, site))
            found[is_there] = np.nextafter(found[is_there], -np.inf)
        return found

    def grants(self, needs: Iterable[Need], node: Node) -> tuple[PathGrant, ...]:
        """The bandwidth that these needs reserve from a node. A path within it reserves none."""
        here, found = Endpoint("node", node.id), []
        for need in needs:
            if not (end := need.end).is_fixed:
                end = Endpoint("node", self._table.node(self.paths(need).targets[node.row]).id)
            if need.perf.reserves and end != here:
                found.append(
                    PathGrant((end, here) if need.inbound else (here, end), need.perf.reserves)
                )
        return tuple(found)

    def _compute_paths(
        self, need: Need, before: _Cached | None
    ) -> tuple[dict[Location, int], Paths, Paths]:
        links, size, nodes = self._links, self._table.size, self.target_nodes(need)
        targets = {links.as_measured(n.fingerprint.location): n.row for n in reversed(nodes)}
        if need.end.is_fixed:
            targets = {links.as_measured(self.location(need.end)): 0}
        if before and before.targets.items() <= targets.items():
            added = [each for each in targets if each not in before.targets]
            known = before.to_targets
            rtt, slots, rows = known.rtt.copy(), known.links.copy(), known.targets.copy()
        else:
            added, rtt = list(targets), np.full(size, np.nan)
            slots, rows = np.zeros((2, size), np.int64)
        for far in added:
            other = links.values[self._serving(RTT, far, need.inbound)]
            if need.perf.least_mbps is None:
                np.fmin(rtt, other, out=rtt)
                continue
            bandwidth_slots = self._serving(BANDWIDTH, far, need.inbound)
            better = self._better((other, bandwidth_slots), (rtt, slots), need.perf)
            rtt[better], slots[better] = other[better], bandwidth_slots[better]
            rows[better] = targets[far]
        to_targets = Paths(rtt.copy(), slots.copy(), rows.copy(), bool(targets))
        own = [node.row for node in nodes]
        rtt[own], slots[own], rows[own] = 0.0, WITHIN_A_NODE[BANDWIDTH], own
        return targets, to_targets, Paths(rtt, slots, rows, bool(targets))

    def _better(self, new: tuple[Floats, Ints], old: tuple[Floats, Ints], perf: Perf) -> Ints:
        """The rows where the new path misses fewer hard needs, or as few and is nearer."""
        links = self._links
        misses, before = (
            3 * _misses(rtt, links.left[slots], perf) + _misses(rtt, links.values[slots], perf)
            for rtt, slots in (new, old)
        )
        is_measured = ~np.isnan(new[0]) | (new[1] != UNMEASURED)
        nearer = (new[0] < old[0]) | (np.isnan(old[0]) & is_measured)
        return np.flatnonzero((misses < before) | ((misses == before) & nearer))

    def _serving(self, metric: str, far: Location, inbound: bool) -> Ints:
        """`Links.serving` between `far` and every row, except for paths within a node."""
        links, found = self._links, None
        for source_part, target_part, is_reversed in PRECEDENCE:
            far_part, part = (source_part, target_part) if inbound else (target_part, source_part)
            if (end := far[far_part]) is None:
                continue
            listed = (metric, end, inbound != is_reversed, Location._fields[part])
            if neighbours := links.neighbours.get(listed):
                by_number = np.zeros(links.highest_number + 1, np.int64)
                by_number[np.frombuffer(neighbours.numbers, np.int64)] = neighbours.slots
                slots: Ints = by_number[self._numbers(part)]
                found = slots if found is None else np.where(found == UNMEASURED, slots, found)
        return np.zeros(self._table.size, np.int64) if found is None else found

    def _rows_at(self, site: Endpoint) -> Ints:
        codes = self._table.label("node.site")
        return np.flatnonzero(codes.read() == codes.codes.get(site.name, -1))

    def _numbers(self, part: int) -> Ints:
        """For each row, the number of its node or site in `Links.numbers`, or 0."""
        table, numbers = self._table, self._links.numbers
        version = (self._links.numbers_version, table.layout.end)
        if (found := self._numbered.get(part)) is None or found[0] != version:
            ends = [node.fingerprint.location[part] if node else None for node in table.nodes]
            found = self._numbered[part] = version, np.array([numbers.get(end, 0) for end in ends])
        return found[1]


def owner_id(end: Endpoint) -> str:
    """The id of the request that owns the instances of a request or a service."""
    return (SERVICE_PREFIX if end.kind == "service" else "") + end.name


def _misses(rtt: Floats, bandwidth: Floats, perf: Perf) -> Ints:
    """How many hard needs each row's path misses."""
    count = np.zeros(len(rtt), np.int64)
    if perf.max_rtt_ms is not None:
        count += ~(rtt <= perf.max_rtt_ms)
    if perf.least_mbps is not None:
        count += ~(bandwidth >= perf.least_mbps)
    return count
