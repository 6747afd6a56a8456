"""A whole cell, with the indexes that must move together when an allocation comes or goes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from scheduler.model.cache import Cache
from scheduler.model.entities import (
    Allocation,
    Ended,
    Hold,
    Node,
    Pool,
    Request,
    Resolve,
    Service,
    Tenant,
)
from scheduler.model.links import Links
from scheduler.model.stock import Stock
from scheduler.model.table import Ints, Table
from scheduler.specs.catalog import PoolSpec
from scheduler.specs.network import End, Spot
from scheduler.specs.nodes import Admission, Announce, Fingerprint
from scheduler.specs.offers import WITHDRAWN
from scheduler.specs.requests import Placement

_CENSUSES = 64


class Cell:
    def __init__(self, epoch: int = 1, incarnation: str = "a") -> None:
        self.epoch = epoch
        self.incarnation = incarnation  # Starts allocation ids, so that none outlives its Redis.
        self.strategy = "pack"  # For requests that name none.
        self.seq = 0
        self.arrivals = 0
        self.serial = 0
        self.nodes: dict[str, Node] = {}
        self.admissions: dict[str, Admission] = {}
        self.requests: dict[str, Request] = {}
        self.resolves: dict[str, Resolve] = {}
        self.allocations: dict[str, Allocation] = {}
        self.ended: dict[str, Ended] = {}
        self.tenants: dict[str, Tenant] = {}
        self.pools: dict[str, Pool] = {}
        self.services: dict[str, Service] = {}
        self.links = Links()
        self.hold: Hold | None = None
        self.table = Table()
        self.offered: Counter[str] = Counter()  # Nodes that offer each resource,
        self.offered_as_items: Counter[str] = Counter()  # and those that do so as items.
        self.preemptible: dict[int, dict[str, dict[Allocation, None]]] = {}  # By priority, tenant.
        self._groups: dict[tuple[str, str], dict[Request, None]] = {}
        self._censuses: Cache[Ints] = Cache()
        self._stamp = 0

    def set_node(self, announce: Announce) -> Node:
        fingerprint = announce.fingerprint
        node = self.nodes.get(fingerprint.id)
        if node is None:
            node = self.nodes[fingerprint.id] = Node(fingerprint.id, fingerprint, announce.written)
            if admission := self.admissions.get(node.id):
                node.mode = admission.mode
            self.table.add(node)
        else:
            self._count_offers(node.fingerprint, -1)
            node.fingerprint, node.written = fingerprint, announce.written
            self.table.redefine(node)
        self._count_offers(fingerprint, 1)
        _restock(node)
        return node

    def remove_node(self, node: Node) -> None:
        del self.nodes[node.id]
        self._count_offers(node.fingerprint, -1)
        self.table.remove(node)

    def _count_offers(self, fingerprint: Fingerprint, step: int) -> None:
        offers = fingerprint.offers
        for counter, names in (
            (self.offered, offers),
            (self.offered_as_items, [name for name, offer in offers.items() if offer.items]),
        ):
            for name in names:
                counter[name] += step
                if not counter[name]:
                    del counter[name]

    def set_pool(self, name: str, spec: PoolSpec | None) -> Pool:
        offer = spec.offer if spec else WITHDRAWN
        pool = self.pools.setdefault(name, Pool(Stock(("pool", name), name, offer), spec))
        pool.spec = spec
        pool.stock.reoffer(offer)
        return pool

    def spot(self, end: End) -> Spot:
        if end.kind == "site":
            return Spot(None, end if end.name else None)
        node = self.nodes.get(end.name)
        return node.fingerprint.spot if node else Spot(end, None)

    def add_request(self, request: Request) -> None:
        self.requests[request.id] = request
        if request.body.spec.placement.group is not None:
            self._groups.setdefault(request.group, {})[request] = None

    def remove_request(self, request: Request) -> None:
        del self.requests[request.id]
        if request.body.spec.placement.group is not None:
            members = self._groups[request.group]
            del members[request]
            if not members:
                del self._groups[request.group]

    def members(self, group: tuple[str, str]) -> list[Request]:
        """The requests whose instances count together."""
        members = list(self._groups.get(group, ()))
        namesake = self.requests.get(group[1])
        if namesake and namesake.placement.group is None and namesake.group == group:
            members.append(namesake)
        return members

    def census(self, group: tuple[str, str]) -> Ints:
        """How many of the group's instances each node has."""
        counts = self._censuses.get(group)
        if counts is None or len(counts) != self.table.size:
            counts = self._censuses.put(group, self.count_by_node(self.members(group)), _CENSUSES)
        return counts

    def count_by_node(self, requests: Iterable[Request]) -> Ints:
        rows = [each.node.row for request in requests for each in request.allocations.values()]
        return np.bincount(np.array(rows, np.int64), minlength=self.table.size)

    def occupy(self, allocation: Allocation) -> None:
        self.occupy_alike([allocation])

    def occupy_alike(self, alike: list[Allocation]) -> None:
        """For allocations of one request, on one node, with the same grants."""
        first, count = alike[0], len(alike)
        node, request = first.node, first.request
        placement = request.body.spec.placement
        tenant = self.tenants.get(placement.tenant)
        if tenant is None:
            tenant = self.tenants[placement.tenant] = Tenant()
        tenant.instances += count
        used, stocks = tenant.used, node.stocks
        for grant in first.grants:
            stocks[grant.resource].take(grant, count)
            used[grant.resource] = used.get(grant.resource, 0) + grant.amount * count
        for grant in first.pools:
            pool = self.pools[grant.resource]
            pool.stock.take(grant, count)
            pool.holders |= dict.fromkeys(alike)
            used[grant.resource] = used.get(grant.resource, 0) + grant.amount * count
        evictable = self._evictable(placement) if placement.preemptible else {}
        for each in alike:
            self.allocations[each.id] = node.allocations[each.id] = each
            request.allocations[each.index] = each
            evictable[each] = None
        self._moved(first, count)

    def _evictable(self, placement: Placement) -> dict[Allocation, None]:
        try:
            return self.preemptible[placement.priority][placement.tenant]
        except KeyError:
            level = self.preemptible.setdefault(placement.priority, {})
            return level.setdefault(placement.tenant, {})

    def vacate(self, allocation: Allocation) -> None:
        """Undoes `occupy`."""
        node, request = allocation.node, allocation.request
        placement = request.body.spec.placement
        tenant = self.tenants[placement.tenant]
        tenant.instances -= 1
        for grant in allocation.grants:
            node.stocks[grant.resource].give(grant)
            tenant.used[grant.resource] -= grant.amount
        for grant in allocation.pools:
            pool = self.pools[grant.resource]
            pool.stock.give(grant)
            pool.holders.pop(allocation, None)
            tenant.used[grant.resource] -= grant.amount
        if not tenant.instances and tenant.quota is None:
            del self.tenants[placement.tenant]
        del self.allocations[allocation.id], node.allocations[allocation.id]
        del request.allocations[allocation.index]
        if placement.preemptible:
            level = self.preemptible[placement.priority]
            del level[placement.tenant][allocation]
            if not level[placement.tenant]:
                del level[placement.tenant]
                if not level:
                    del self.preemptible[placement.priority]
        self._moved(allocation, -1)
        self.table.last_gain = self.table.changes.end

    def _moved(self, allocation: Allocation, step: int) -> None:
        row = allocation.node.row
        self.table.changes.rows.append(row)
        allocation.request.stamp = self._stamp = self._stamp + 1
        counts = self._censuses.get(allocation.request.group) if self._censuses else None
        if counts is not None and row < len(counts):  # After the table grows, `census` recounts.
            counts[row] += step

    @contextmanager
    def without(self, allocations: Iterable[Allocation]) -> Iterator[None]:
        """The cell as it would be with these allocations gone."""
        gone = list(allocations)
        for allocation in gone:
            self.vacate(allocation)
        try:
            yield
        finally:
            for allocation in gone:
                self.occupy(allocation)


def _restock(node: Node) -> None:
    offers = node.fingerprint.offers
    for name, stock in list(node.stocks.items()):
        if stock.offer is not (offer := offers.get(name, WITHDRAWN)):
            stock.reoffer(offer)
        if stock.is_obsolete:
            del node.stocks[name]
    owner = ("node", node.id)
    for name, offer in offers.items():
        if name not in node.stocks:
            node.stocks[name] = Stock(owner, name, offer)
