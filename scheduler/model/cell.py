"""A whole cell, with the indexes that must move together when an allocation comes or goes.

Once a cell is loaded, only a Transaction changes it.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Iterable
from itertools import count
from math import ceil, inf
from typing import TypeVar

from scheduler.events.quantities import Unit, show, to_decimal
from scheduler.model import accounting
from scheduler.model.accounts import Accounts
from scheduler.model.bandwidth import ReservedBandwidth
from scheduler.model.contention import Contention
from scheduler.model.entities import (
    Allocation,
    AllocationSet,
    ClosedRequest,
    Health,
    Listing,
    Node,
    Pools,
    Request,
    Resolve,
    Service,
    Waiter,
)
from scheduler.model.groups import Groups
from scheduler.model.history import History
from scheduler.model.holders import Holders
from scheduler.model.item_status import ItemStatuses
from scheduler.model.links import Links
from scheduler.model.paths import PathFinder
from scheduler.model.share_cache import ShareCache
from scheduler.model.stranded import StrandedIndex
from scheduler.model.table import NodeTable
from scheduler.model.tenants import Tenant
from scheduler.model.timeline import Reservation, Timelines
from scheduler.model.tree import TenantTree
from scheduler.model.usage import UsageHistory
from scheduler.model.workload import Workload
from scheduler.resources.allocator import set_offer
from scheduler.resources.state import ResourceState
from scheduler.specs.catalog import PoolSpec
from scheduler.specs.network import Endpoint, Location
from scheduler.specs.nodes import CordonState, Fingerprint, ItemKey, NodeSpec, Subject
from scheduler.specs.offers import WITHDRAWN
from scheduler.specs.quotas import Part, QuotaSpec
from scheduler.specs.requests import After, Requirements

K = TypeVar("K")
_UNITS: tuple[Unit, ...] = ("bytes", "metric")


class Cell:
    def __init__(self, epoch: int = 1, incarnation: str = "a") -> None:
        self.epoch = epoch
        # The prefix of allocation ids, so that none is valid in a new Redis.
        self.incarnation = incarnation
        self.strategy = "pack"  # For requests that name none.
        self.queue_order = "arrival"
        self.max_grace = 600.0
        self.half_life = 86_400.0
        self.min_run = 0.0
        self.now = 0.0  # The time of the present step or query.
        self.seq = 0
        self.version = 0  # Grows whenever a reason for waiting may have changed. It is not stored.
        self.arrivals = 0
        self.serial = 0
        self.nodes: dict[str, Node] = {}
        self.suspects: dict[str, Node] = {}
        self.cordons: dict[str, CordonState] = {}  # The cordon or drain in effect, by node.
        # Each node's other cordons, by their start.
        self.planned: dict[str, list[CordonState]] = {}
        self.items = ItemStatuses()
        self.contention = Contention()
        self.workload = Workload()
        self.requests: dict[str, Request] = {}
        self.resolves: dict[str, Resolve] = {}
        self.allocations: dict[str, Allocation] = {}  # By id, in no order.
        self.stopping: dict[str, AllocationSet] = {}  # The stopping allocations, by request id.
        self.closed = OrderedDict[str, ClosedRequest]()  # The oldest first.
        self.history = History()
        # By the id of the request they wait for.
        self.dependents: dict[str, dict[Request, None]] = {}
        self.tenants: dict[str, Tenant] = {}
        self.tree = TenantTree()
        # The top of the tenant tree. Only `promised_below` and `committed` are used.
        self.root = Tenant()
        # Counts the quotas with a guarantee or a weight. One is enough to turn on fair sharing.
        self.fair_quotas = 0
        self.quotas_with_terms = 0  # Counts quotas with `defaults` or `max_run_for`.
        self.quotas_with_user_limits = 0
        self.quotas_with_max_priority = 0
        self.default_quota: QuotaSpec | None = None  # The quota of the tenant "*".
        self.accounts: Accounts | None = None  # Kept while shares or user limits need them.
        # The sum of all guarantees, by resource. No entry is 0.
        self.guaranteed: dict[str, int] = {}
        self.guaranteed_scopes: list[Part] = []  # The parts that scoped guarantees name.
        # The tenants with a guarantee, and those below them.
        self.guaranteed_tenants: set[str] = set()
        self.unbuilt_covers: set[str] = set()  # The tenants whose covers were dropped.
        self.stranded = StrandedIndex()  # It is empty while there are no guarantees.
        self.scoped: set[str] = set()  # The tenants that scoped limits bind.
        self.usage = UsageHistory()
        self.shares = ShareCache()
        self.pools = Pools()
        self.services: dict[str, Service] = {}
        self.links = Links()
        self.bandwidth = ReservedBandwidth(self.links)
        self.timelines = Timelines(self.tree)
        # The stored timers, by kind and subject.
        self.timers: dict[tuple[str, Hashable], float] = {}
        # The unfinished listings, in order. Only the first has begun.
        self.listings: list[Listing] = []
        self.table = NodeTable()
        self.paths = PathFinder(self.table, self.links, self.bandwidth, self.nodes, self.requests)
        self.offered: Counter[str] = Counter()  # How many nodes offer each resource.
        self.offered_as_items: Counter[str] = Counter()  # How many of them offer it as items.
        # How many offer it in each kind of unit.
        self.offered_in: Counter[tuple[str, Unit]] = Counter()
        self.capacity: Counter[str] = Counter()  # The capacity of all nodes together.
        # The capacity of nodes and pools when the queue was last ranked.
        self.scale: dict[str, int] = {}
        # By priority and then tenant. No entry may be empty, so read it with `get`.
        self.preemptible = defaultdict[int, defaultdict[str, AllocationSet]](
            lambda: defaultdict(AllocationSet)
        )
        self.groups = Groups(self.table, self.requests)
        self._stamps = count(1)

    def waiter(self, name: str) -> Waiter | None:
        """The open request or resolve with this id."""
        return self.requests.get(name) or self.resolves.get(name)

    def is_known(self, name: str) -> bool:
        """Whether a tenant has a quota, or is named as a parent in one."""
        tenant = self.tenants.get(name)
        return tenant is not None and (tenant.quota is not None or self.tree.has_children(name))

    def quota_of(self, name: str) -> QuotaSpec | None:
        """A tenant's own quota. A tenant that is not known has the quota of the tenant "*"."""
        return self.tenants[name].quota if self.is_known(name) else self.default_quota

    def quotas_over(self, name: str) -> list[QuotaSpec]:
        """The quotas that bind a tenant: its own, and then its ancestors' quotas."""
        return [quota for each in self.tree.lineage(name) if (quota := self.quota_of(each))]

    @property
    def has_future(self) -> bool:
        """Whether anything may be due to end or begin, so that a start could be foreseen."""
        return bool(self.timelines.by_owner or self.planned or self.cordons or self.items.cordoned)

    def closures(self, subject: Subject) -> list[CordonState]:
        """The cordon or drain that a node or an item is under, and those that are planned."""
        if isinstance(subject, ItemKey):
            return self.items.of(subject).closures
        present = self.cordons.get(subject)
        return [*([present] if present else []), *self.planned.get(subject, ())]

    def cordon_of(self, subject: Subject) -> CordonState | None:
        """The cordon or drain that is in effect on a node or an item."""
        return (
            self.items.of(subject).cordon
            if isinstance(subject, ItemKey)
            else self.cordons.get(subject)
        )

    def resource_of(self, key: ItemKey) -> ResourceState | None:
        provider = self.nodes.get(key.node) if key.node else self.pools
        return provider.resources.get(key.resource) if provider else None

    def holders(self, subject: Subject) -> list[Allocation]:
        """The allocations on a node, or those that hold an item."""
        if not isinstance(subject, ItemKey):
            return list(node.allocations) if (node := self.nodes.get(subject)) else []
        if not subject.node:
            return list(self.pools.by_item.get((subject.resource, subject.item), ()))
        if (resource := self.resource_of(subject)) is None or subject.item not in resource.held:
            return []
        return [each for each in self.holders(subject.node) if subject in each.items]

    def has_draining_item(self, allocation: Allocation) -> bool:
        if allocation.handover:
            return False
        cordons = (self.items.of(key).cordon for key in allocation.items)
        return bool(self.items.cordoned) and any(each and each.moves_work for each in cordons)

    def is_in_use_by_a_client(self, allocation_id: str) -> bool:
        """Whether an allocation has ended, and its client has yet to confirm that it stopped."""
        found = self.allocations.get(allocation_id)
        return found is not None and found.awaits("client")

    def to_clean(self, allocation: Allocation) -> list[tuple[ItemKey, float]]:
        """The items that must be cleaned after an allocation, each with its cleanup timeout."""
        found = []
        for at, grants in ((allocation.node, allocation.grants), (self.pools, allocation.pools)):
            for grant in grants:
                if not grant.items:
                    continue
                timeout = at.resources[grant.resource].offer.cleanup_timeout
                if timeout := timeout or (allocation.lost or {}).get(grant.resource):
                    node = at.id if isinstance(at, Node) else ""
                    found += [(ItemKey(node, grant.resource, i), timeout) for i in grant.items]
        return found

    def unit_of(self, name: str) -> Unit:
        """The kind of unit that a resource is declared in, as an amount."""
        if (pool := self.pools.specs.get(name)) and not pool.offer.items and pool.offer.unit:
            return pool.offer.unit
        return next((unit for unit in _UNITS if self.offered_in[name, unit]), "")

    def show(self, name: str, amount: int) -> str:
        """An amount of a resource, for a person."""
        return show(name, amount, self.unit_of(name))

    def show_at_least(self, name: str, amount: int) -> str:
        """`show`, for an amount that must not be rounded down."""
        shown = self.show(name, amount := ceil(amount))
        return shown if shown != self.show(name, amount - 1) else to_decimal(amount)

    def total(self, name: str) -> int:
        """What all nodes and a pool offer of a resource."""
        pool = self.pools.specs.get(name)
        return self.capacity.get(name, 0) + (pool.offer.capacity if pool else 0)

    def grace_of(self, request: Request) -> float:
        return min(request.body.spec.requirements.grace, self.max_grace)

    def requirements_of(self, reservation: Reservation) -> Requirements:
        """The requirements of the alternative that a reservation is for."""
        return self.requests[reservation.waiter.owner].body.spec.alternative(
            reservation.alternative
        )

    def notice_of_limit(self, allocation: Allocation) -> float:
        """How long before `ends_at` an allocation gets notice.

        That is its grace, or half of `run_for` if the grace is at least `run_for`.
        """
        grace, run_for = self.grace_of(allocation.request), allocation.requirements.run_for
        return run_for / 2 if run_for is not None and grace >= run_for else grace

    def set_node(self, spec: NodeSpec, row: int | None = None) -> Node:
        node = self.nodes.get(spec.fingerprint.id)
        with accounting.relabelling(self, node.allocations.unordered() if node else ()):
            return self._set_node(spec, row)

    def _set_node(self, spec: NodeSpec, row: int | None) -> Node:
        fingerprint = spec.fingerprint
        node = self.nodes.get(fingerprint.id)
        if node is None or node.fingerprint.site != fingerprint.site:
            self._locate(fingerprint.id, fingerprint.location)
        if node is None:
            node = self.nodes[fingerprint.id] = Node(fingerprint.id, fingerprint, spec.written)
            if cordon := self.cordons.get(node.id):
                node.mode, node.is_moving = cordon.mode, cordon.moves_work
            self.table.add(node, row)
        else:
            self._count_offers(node.fingerprint, -1)
            node.fingerprint, node.written = fingerprint, spec.written
            self.table.redefine(node)
        self._count_offers(fingerprint, 1)
        for name in [*node.resources, *fingerprint.offers]:
            set_offer(node, name, fingerprint.offers.get(name, WITHDRAWN))
            if node.id in self.items.by_node:
                self.items.apply(node.id, node.resources[name])
            if node.resources[name].is_obsolete:
                del node.resources[name]
        return node

    def set_health(self, node: Node, health: Health | None) -> None:
        node.health = health
        if health and health.pause:
            self.suspects[node.id] = node
        else:
            self.suspects.pop(node.id, None)

    def remove_node(self, node: Node) -> None:
        del self.nodes[node.id]
        self.suspects.pop(node.id, None)
        self._count_offers(node.fingerprint, -1)
        self.table.remove(node)
        self._locate(node.id, None)

    def _locate(self, node: str, location: Location | None) -> None:
        self.bandwidth.follow(self.links.place(node, location), Endpoint("node", node))

    def set_pool(self, name: str, spec: PoolSpec | None) -> None:
        """Creates or changes a pool. With no spec, it offers nothing more."""
        pools = self.pools
        self.timelines.memo.clear()
        self.shares.clear()
        with accounting.relabelling(
            self, pools.holders.setdefault(name, AllocationSet()).unordered()
        ):
            set_offer(pools, name, spec.offer if spec else WITHDRAWN)
        self.items.apply("", pools.resources[name])
        pools.preemptible.setdefault(name, Holders())
        if spec:
            pools.specs[name] = spec
        else:
            pools.specs.pop(name, None)

    def forget_pool(self, name: str) -> None:
        """Drops a pool that offers nothing and has no holder."""
        del self.pools.resources[name], self.pools.holders[name], self.pools.preemptible[name]

    def add_request(self, request: Request) -> None:
        self.requests[request.id] = request
        if request.body.spec.requirements.group is not None:
            self.groups.add(request)

    def remove_request(self, request: Request) -> None:
        del self.requests[request.id]
        self.groups.remove(request)

    def set_unmet(self, request: Request, unmet: tuple[After, ...]) -> None:
        for each in request.unmet:
            del self.dependents[each.request][request]
            if not self.dependents[each.request]:
                del self.dependents[each.request]
        request.unmet = unmet
        for each in unmet:
            self.dependents.setdefault(each.request, {})[request] = None

    def add_allocations(self, alike: list[Allocation]) -> None:
        """Enters allocations of one request, on one node, with the same grants."""
        first, request = alike[0], alike[0].request
        requirements = request.body.spec.requirements
        by_id, by_index, on_node = self.allocations, request.allocations, first.node.allocations
        preemptible: dict[Allocation, None] = {}
        if requirements.preemptible:
            preemptible = self.preemptible[requirements.priority][requirements.tenant]
        for each in alike:
            by_id[each.id] = by_index[each.index] = each
            on_node[each] = preemptible[each] = None
        for grant in first.pools:
            self.pools.holders[grant.resource].update(added := dict.fromkeys(alike))
            for item in grant.items:
                self.pools.by_item.setdefault((grant.resource, item), AllocationSet()).update(added)
        if first.leaves_at != inf:
            for each in alike:
                self.timelines.add_ending(each)
        if first.handover:
            self.stopping.setdefault(request.id, AllocationSet())[first] = None
        self._count(alike, requirements, 1)
        if first.paths or request.service:
            self._count_networked(alike, 1)
        self.table.changes.rows.append(first.node.row)

    def remove_allocation(self, allocation: Allocation) -> None:
        """Undoes `add_allocations` for one allocation."""
        request = allocation.request
        requirements = request.body.spec.requirements
        del allocation.node.allocations[allocation]
        for grant in allocation.pools:
            del self.pools.holders[grant.resource][allocation]
            for item in grant.items:
                _discard(self.pools.by_item, (grant.resource, item), allocation)
        if requirements.preemptible:
            level = self.preemptible[requirements.priority]
            del level[requirements.tenant][allocation]
            if not level[requirements.tenant]:
                del level[requirements.tenant]
                if not level:
                    del self.preemptible[requirements.priority]
        del self.allocations[allocation.id], request.allocations[allocation.index]
        if allocation.leaves_at != inf:
            self.timelines.remove_ending(allocation)
        if allocation.handover:
            _discard(self.stopping, request.id, allocation)
        self._count([allocation], requirements, -1)
        if allocation.paths or request.service:
            self._count_networked([allocation], -1)
        self.table.changes.record_gain(allocation.node.row)

    def touch(self, allocations: Iterable[Allocation]) -> None:
        """Invalidates what is cached about the nodes of these allocations."""
        self.table.changes.rows += {each.node.row for each in allocations}

    def _count(self, alike: list[Allocation], requirements: Requirements, sign: int) -> None:
        """Adds the allocations' grants to every total. A `sign` of -1 subtracts them."""
        allocation, times = alike[0], sign * len(alike)
        node, request = allocation.node, allocation.request
        for grant in allocation.grants:
            node.resources[grant.resource].take(grant, times)
        for grant in allocation.pools:
            self.pools.resources[grant.resource].take(grant, times)
        accounting.count(self, alike, requirements, sign)
        request.stamp = next(self._stamps)
        if self.timelines.memo:
            self.timelines.memo.clear()
        if self.groups.has_counts:
            self.groups.count(request, node, times)

    def _count_networked(self, alike: list[Allocation], sign: int) -> None:
        for each in alike:
            self.bandwidth.take(each.paths, sign, each)
            if service := each.request.service:
                (service.enter if sign > 0 else service.table.remove)(each)

    def _count_offers(self, fingerprint: Fingerprint, step: int) -> None:
        offers = fingerprint.offers
        self.shares.clear()
        self.timelines.memo.clear()
        for name, offer in offers.items():
            if offer.unit and not offer.items:
                self.offered_in[name, offer.unit] += step
                if not self.offered_in[name, offer.unit]:
                    del self.offered_in[name, offer.unit]
        for counter, amounts in (
            (self.offered, dict.fromkeys(offers, 1)),
            (self.offered_as_items, {name: 1 for name, offer in offers.items() if offer.items}),
            (self.capacity, {name: offer.capacity for name, offer in offers.items()}),
        ):
            for name, amount in amounts.items():
                counter[name] += step * amount
                if not counter[name]:
                    del counter[name]


def _discard(index: dict[K, AllocationSet], key: K, allocation: Allocation) -> None:
    """Takes an allocation out of an index that has no empty entries."""
    del index[key][allocation]
    if not index[key]:
        del index[key]
