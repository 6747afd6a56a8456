"""What has changed that a sleeper could be waiting for. Handlers record it, and the queue acts."""

from collections.abc import Collection, Hashable, Iterable
from math import inf

from msgspec import Struct

from scheduler.model.accounting import cover_of
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Request, Resolve, Waiter
from scheduler.model.links import LinkKey
from scheduler.model.timeline import EVICTION, HOLD, Owner, Reservation, owners_of
from scheduler.policy.rules import Dependency
from scheduler.search.retry_conditions import LENT, NODES, UNGUARANTEED, Source
from scheduler.specs.network import PathGrant, as_falling

_FIRED = (-inf, inf)


class Gains(Struct):
    room: dict[Source, dict[Node, None]] = {}  # Each source that has more, with the nodes that do.
    redefined: dict[Node, None] = {}
    # The subjects of watches, each with the lowest value that it took and the highest that it had.
    fired: dict[Hashable, tuple[float, float]] = {}

    def __bool__(self) -> bool:
        return bool(self.room or self.fired)

    def fire(self, subject: Hashable, now: float = -inf, before: float = inf) -> None:
        lowest, highest = self.fired.get(subject, (now, before))
        self.fired[subject] = min(lowest, now), max(highest, before)

    def extend(self, other: "Gains") -> None:
        for source, nodes in other.room.items():
            self.room.setdefault(source, {}).update(nodes)
        self.redefined |= other.redefined
        for subject, values in other.fired.items():
            self.fire(subject, *values)


class HoldNews(Struct):
    """What has changed since the holds were last reviewed."""

    waiters: dict[Waiter, bool] = {}  # Those that have changed. True means a new body.
    failed: set[Waiter] = set()  # The holders whose turn has left them waiting.
    # Each with how many were placed like it, and whether its request had a hold.
    placed: list[tuple[Allocation, int, bool]] = []
    leaving: list[Allocation] = []
    owners: dict[Owner, None] = {}  # Whose definition or reservations have changed,
    redefined: dict[Owner, None] = {}  # and those of them whose definition has.
    entitled: dict[str, None] = {}  # The tenants that have more room in their guarantee.
    has_new_terms: bool = False  # Of sharing.
    has_new_links: bool = False
    has_freed_room: bool = False  # That was kept for a booking or an evictor.


class Wakeups:
    def __init__(self, cell: Cell) -> None:
        self._cell, self._nodes = cell, cell.nodes
        self.version = 0  # Grows whenever a reason for waiting may have changed.
        self.has_hold_news = False
        self._hold_news = HoldNews()
        self.is_listening = False  # Whether anything waits that these could help.
        self.shrunk: set[str] = set()  # The tenants that hold less, in a cell that shares fairly.
        self.changed_covers: dict[str, None] = {}  # By tenant.
        self.gains = Gains()

    @property
    def hold_news(self) -> HoldNews:
        """Where to record a change that the next review of holds must follow."""
        self.has_hold_news = True
        return self._hold_news

    def take_hold_news(self) -> HoldNews:
        news, self._hold_news, self.has_hold_news = self._hold_news, HoldNews(), False
        return news

    def waiter_changed(self, waiter: Waiter) -> None:
        """It may have begun or ceased to wait for room."""
        self.hold_news.waiters.setdefault(waiter, False)

    def body_changed(self, waiter: Waiter) -> None:
        self.hold_news.waiters[waiter] = True

    def turn_failed(self, waiter: Waiter) -> None:
        self.waiter_changed(waiter)
        if waiter.standing:
            self.hold_news.failed.add(waiter)

    def node_changed(self, node: Node) -> None:
        """The node's fingerprint or status is new."""
        self.hold_news.owners[node] = self.hold_news.redefined[node] = None
        self.version += 1
        if self.is_listening:
            self._reopen(node)
            self._offers_changed()
            subjects = (Dependency.NODE, Dependency.PATHS, ("node", node.id))
            self.gains.fired |= dict.fromkeys(subjects, _FIRED)
            for request in dict.fromkeys([each.request for each in node.allocations]):
                self._moved(request, node)

    def freed(self, allocations: Collection[Allocation]) -> None:
        """These have ended, or may be evicted by more waiters than before."""
        self.version += 1
        if self._cell.fair_quotas:
            self.shrunk.update([each.request.requirements.tenant for each in allocations])
        if self._cell.timelines.holds:
            self.hold_news.leaving += allocations
            for each in allocations:
                self._note_room_in_guarantee(each.request.requirements.tenant)
        for each in allocations:
            if each.request.since is not None:
                self.waiter_changed(each.request)
        if self.is_listening:
            self._offer(allocations)

    def _offer(self, allocations: Collection[Allocation]) -> None:
        room, fired = self.gains.room, self.gains.fired
        for each in allocations:
            request = each.request
            room.setdefault(NODES, {})[each.node] = None
            room[Source("tenant", request.requirements.tenant)] = {}
            for grant in each.pools:
                room[Source("pool", grant.resource)] = {}
            if self._cell.guaranteed and not request.requirements.preemptible:
                room[UNGUARANTEED] = {}
            if self._cell.guaranteed:
                self._cover_changed(request.requirements.tenant)
            if each.paths:
                self._bandwidth_freed(each.paths)
            if request.service:
                room[Source("start", request.service.spec.name)] = {}
            fired[Dependency.ROOM] = fired[Dependency.OTHERS] = _FIRED
            group = request.group
            fired["left", group] = fired["group", group] = fired["request", request.id] = _FIRED

    def caller_left(self, resolve: Resolve) -> None:
        """A resolve is about to give back its place on an instance, and its bandwidth."""
        self.version += 1
        if self.is_listening and (instance := resolve.instance):
            self._bandwidth_freed(resolve.paths)
            if (service := instance.request.service) and service.spec.callers_per_instance:
                source = Source("instance", service.spec.name)
                self.gains.room.setdefault(source, {})[instance.node] = None

    def _bandwidth_freed(self, grants: Iterable[PathGrant]) -> None:
        for key in filter(None, [self._cell.bandwidth.link_of(each.path) for each in grants]):
            self.gains.room[Source("link", str(self._cell.links.slots[key]))] = {}
            self.gains.fired[Dependency.LINKS] = _FIRED

    def placed(self, allocation: Allocation, times: int) -> None:
        if self._cell.timelines.holds:
            self.hold_news.placed.append((allocation, times, allocation.request.standing < 0))
        if self.is_listening:
            self.request_moved(allocation.request, allocation.node)
        self.version += 1

    def request_moved(self, request: Request, node: Node | None) -> None:
        """The request has instances in other places than before."""
        self.version += 1
        if self.is_listening:
            self._moved(request, node)
            if self._cell.guaranteed:
                self._cover_changed(request.requirements.tenant)

    def limit_changed(self, source: Source) -> None:
        """A quota, a pool or a service's leave to start instances is new."""
        owner = source.kind, source.name
        self.hold_news.owners[owner] = self.hold_news.redefined[owner] = None
        self.version += 1
        self.gains.room[source] = {}
        if source.kind == "pool":
            self._offers_changed()

    def reserved(
        self, waiter: Waiter, changed: Iterable[Reservation], gone: Collection[Reservation]
    ) -> None:
        """A waiter's reservations have come or gone. What the `gone` kept is new room."""
        self.fire(Dependency.HOLD)
        holds = self._cell.timelines.holds
        if waiter not in holds:
            self.waiter_changed(waiter)
        for each in changed:
            if holds and not (each.purpose is HOLD and waiter in holds):
                self.hold_news.owners |= dict.fromkeys(owners_of(each, each.tenant))
            if each.purpose is EVICTION:
                self._cover_changed(each.tenant)
                self._note_room_in_guarantee(each.tenant)
        if any(each.purpose is not HOLD for each in gone):
            self.hold_news.has_freed_room = True
        room = self.gains.room
        for each in sorted(gone, key=lambda each: each.node.row):
            if self._nodes.get(each.node.id) is each.node:
                room.setdefault(NODES, {})[each.node] = None
            room[Source("tenant", each.tenant)] = room[UNGUARANTEED] = {}
            if self._cell.fair_quotas:
                self.shrunk.add(each.tenant)
            room |= {Source("pool", grant.resource): {} for grant in each.pools}

    def link_changed(self, key: LinkKey, now: float | None, before: float | None) -> None:
        """What a link has left is new, or with None gone, which uncovers a less specific one."""
        self.fire(Dependency.PATHS)
        metric, source, target = key
        new = -inf if now is None else as_falling(metric, now)
        old = inf if before is None else as_falling(metric, before)
        if new >= old or not self.is_listening:
            return
        if key in self._cell.bandwidth.resources:
            self.gains.fired[Dependency.LINKS] = _FIRED
        # Those who want a path to one end gain the other: a single node, or a whole site.
        for end, other in ((source, target), (target, source)):
            if other.kind == "site":
                self.gains.fire((metric, end), new, old)
            elif node := self._nodes.get(other.name):
                self._reopen(node)

    def fire(self, subject: Hashable) -> None:
        self.version += 1
        self.gains.fired[subject] = _FIRED

    def _cover_changed(self, tenant: str) -> None:
        if tenant in self._cell.guaranteed_tenants:
            self.changed_covers[tenant] = None

    def follow_covers(self) -> None:
        """Even a release can push work out of a guarantee, by making room for a larger instance."""
        tenants, self.changed_covers = self.changed_covers, {}
        for tenant in tenants:
            if (cover := cover_of(self._cell, tenant)) and cover.has_pushed_out:
                cover.has_pushed_out = False
                self.gains.fired[LENT] = _FIRED
                self.gains.room[Source("tenant", tenant)] = {}

    def _note_room_in_guarantee(self, tenant: str) -> None:
        if tenant in self._cell.guaranteed_tenants and self._cell.timelines.holds:
            self.hold_news.entitled[tenant] = None

    def _offers_changed(self) -> None:
        """There may be more that is guaranteed to nobody, and less held within scoped limits."""
        sources = [Source("tenant", name) for name in sorted(self._cell.scoped)]
        self.gains.room |= {each: {} for each in (UNGUARANTEED, *sources)}

    def _reopen(self, node: Node) -> None:
        gains = self.gains
        gains.redefined[node] = gains.room.setdefault(NODES, {})[node] = None
        gains.fired[Dependency.ROOM] = _FIRED
        for each in node.allocations:
            if service := each.request.service:
                gains.room.setdefault(Source("instance", service.spec.name), {})[node] = None

    def _moved(self, request: Request, node: Node | None) -> None:
        gains = self.gains
        fired = gains.fired
        fired["group", request.group] = fired["request", request.id] = _FIRED
        fired[Dependency.OTHERS] = _FIRED
        if request.service and node:
            gains.room.setdefault(Source("instance", request.service.spec.name), {})[node] = None
