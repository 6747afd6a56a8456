"""Turns a transaction's changes into gains: the new room and the events that may help a waiter."""

from collections.abc import Collection, Hashable, Iterable
from math import inf

from msgspec import Struct

from scheduler.model import change_set
from scheduler.model.cell import Cell
from scheduler.model.covers import cover_of
from scheduler.model.entities import Allocation, Node, Request
from scheduler.model.timeline import BOOKING, EVICTION, Reservation
from scheduler.policy.rules import Dependency
from scheduler.search.retry_conditions import (
    ENDS_AT_LAST,
    ENDS_EARLY,
    LENT,
    NODES,
    UNGUARANTEED,
    Source,
)
from scheduler.specs.network import PathGrant, as_falling

_FIRED = (-inf, inf)


class Gains(Struct):
    room: dict[Source, dict[Node, None]] = {}  # Each source with new room, and its nodes.
    redefined: dict[Node, None] = {}
    # The watched subjects that have changed, each with its lowest new value and its highest old
    # value.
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


class Wakeups:
    def __init__(self, cell: Cell) -> None:
        self._cell, self._nodes = cell, cell.nodes
        self.is_listening = False  # Whether any waiter exists that a gain could help.
        self.shrunk: set[str] = set()  # Under fair sharing, the tenants that now hold less.
        self.changed_covers: dict[str, None] = {}  # The tenants whose covers have changed.
        self.gains = Gains()

    def listeners(self) -> change_set.Listeners:
        return {
            change_set.Allocated: self._allocated,
            change_set.Freed: self._freed,
            change_set.CallerLeft: self._caller_left,
            change_set.Reserved: self._reserved,
            change_set.BodyChanged: self._body_changed,
            change_set.FailuresChanged: lambda change: self._fire(("failures", change.request.id)),
            change_set.NodeChanged: self._node_changed,
            change_set.LimitChanged: self._limit_changed,
            change_set.LinkChanged: self._link_changed,
        }

    def _node_changed(self, change: change_set.NodeChanged) -> None:
        self._cell.version += 1
        if self.is_listening:
            self._reopen(node := change.node)
            self._capacity_changed()
            subjects = (Dependency.NODE, Dependency.PATHS, ("node", node.id))
            self.gains.fired |= dict.fromkeys(subjects, _FIRED)
            for request in dict.fromkeys([each.request for each in node.allocations]):
                self._fire_for_moved(request, node)

    def _freed(self, change: change_set.Freed) -> None:
        self._cell.version += 1
        if self._cell.fair_quotas:
            self.shrunk.update([each.request.requirements.tenant for each in change.allocations])
        if self.is_listening:
            self._offer_allocations(change.allocations)

    def _body_changed(self, change: change_set.BodyChanged) -> None:
        """A new body may have taken the request's instances out of their group."""
        if before := change.before:
            for subject in ("group", "left"):
                self._fire((subject, (before.tenant, before.group or change.waiter.id)))

    def _offer_allocations(self, allocations: Collection[Allocation]) -> None:
        room, fired = self.gains.room, self.gains.fired
        for each in allocations:
            request = each.request
            room.setdefault(NODES, {})[each.node] = None
            self._offer_quotas(request.requirements.tenant)
            for grant in each.pools:
                room[Source("pool", grant.resource)] = {}
            if self._cell.guaranteed and not request.requirements.preemptible:
                room[UNGUARANTEED] = {}
            if self._cell.guaranteed:
                self._cover_changed(request.requirements.tenant)
            subject = ENDS_AT_LAST if each.ends_at == inf else ENDS_EARLY
            for grant in each.grants:
                self.gains.fire((subject, grant.resource), before=each.ends_at)
            if each.paths:
                self._bandwidth_freed(each.paths)
            if request.service:
                room[Source("start", request.service.spec.name)] = {}
            fired[Dependency.ROOM] = fired[Dependency.OTHERS] = _FIRED
            group = request.group
            fired["left", group] = fired["group", group] = fired["request", request.id] = _FIRED

    def _offer_quotas(self, tenant: str) -> None:
        for each in self._cell.tree.lineage(tenant):
            self.gains.room[Source("tenant", each)] = {}

    def _caller_left(self, change: change_set.CallerLeft) -> None:
        self._cell.version += 1
        if self.is_listening:
            instance = change.instance
            self._bandwidth_freed(change.paths)
            if (service := instance.request.service) and service.spec.callers_per_instance:
                source = Source("instance", service.spec.name)
                self.gains.room.setdefault(source, {})[instance.node] = None

    def _bandwidth_freed(self, grants: Iterable[PathGrant]) -> None:
        for key in filter(None, [self._cell.bandwidth.link_of(each.path) for each in grants]):
            self.gains.room[Source("link", str(self._cell.links.slots[key]))] = {}
            self.gains.fired[Dependency.LINKS] = _FIRED

    def _allocated(self, change: change_set.Allocated) -> None:
        self._cell.version += 1
        if self.is_listening:
            self.request_moved(change.first.request, change.first.node)

    def request_moved(self, request: Request, node: Node | None) -> None:
        """Records that a request's instances are in other places than before."""
        self._cell.version += 1
        if self.is_listening:
            self._fire_for_moved(request, node)
            if self._cell.guaranteed:
                self._cover_changed(request.requirements.tenant)

    def _limit_changed(self, change: change_set.LimitChanged) -> None:
        self._cell.version += 1
        self.gains.room[Source(change.kind, change.name)] = {}
        if change.kind == "pool":
            self._capacity_changed()
        elif change.kind == "tenant":
            self.shrunk.add(change.name)

    def _reserved(self, change: change_set.Reserved) -> None:
        """Offers the room of the reservations that have gone."""
        for each in change.changed:
            if each.purpose is EVICTION:
                self._cover_changed(each.tenant)
        self.offer_kept(change.gone)
        for each in change.gone:
            if self._cell.fair_quotas:
                self.shrunk.add(each.tenant)
            for grant in each.grants if each.is_sure or each.purpose is BOOKING else ():
                self.gains.fire((ENDS_EARLY, grant.resource), before=each.end)

    def offer_kept(self, reservations: Iterable[Reservation]) -> None:
        """Offers the room of reservations that have gone, or that bind fewer waiters now."""
        self._fire(Dependency.HOLD)
        room = self.gains.room
        for each in sorted(reservations, key=lambda each: each.node.row):
            if self._nodes.get(each.node.id) is each.node:
                room.setdefault(NODES, {})[each.node] = None
            self._offer_quotas(each.tenant)
            room[UNGUARANTEED] = {}
            room |= {Source("pool", grant.resource): {} for grant in each.pools}

    def _link_changed(self, change: change_set.LinkChanged) -> None:
        self._fire(Dependency.PATHS)
        key, now, before = change.key, change.now, change.before
        metric, source, target = key
        new = -inf if now is None else as_falling(metric, now)
        old = inf if before is None else as_falling(metric, before)
        if new >= old or not self.is_listening:
            return
        if key in self._cell.bandwidth.resources:
            self.gains.fired[Dependency.LINKS] = _FIRED
        # A waiter that needs a path to one end may now use the other end, a node or a site.
        for end, other in ((source, target), (target, source)):
            if other.kind == "site":
                self.gains.fire((metric, end), new, old)
            elif node := self._nodes.get(other.name):
                self._reopen(node)

    def _fire(self, subject: Hashable) -> None:
        self._cell.version += 1
        self.gains.fired[subject] = _FIRED

    def _cover_changed(self, tenant: str) -> None:
        if tenant in self._cell.guaranteed_tenants:
            for each in self._cell.tree.lineage(tenant):
                self.changed_covers[each] = None

    def follow_covers(self) -> None:
        """Records gains for work that has entered or left a guarantee.

        Even a release can push work out of a guarantee, by making room for a larger instance.
        """
        tenants, self.changed_covers = self.changed_covers, {}
        for tenant in tenants:
            if self._cell.tree.parent(tenant):
                self.gains.fired["cover", tenant] = _FIRED
            if (cover := cover_of(self._cell, tenant)) is None:
                continue
            if cover.has_pushed_out:
                self.gains.fired[LENT] = _FIRED
                self._offer_quotas(tenant)
            if cover.has_taken_in:  # Covered work is not charged for what it strands.
                self.gains.room[UNGUARANTEED] = {}
            cover.has_pushed_out = cover.has_taken_in = False

    def _capacity_changed(self) -> None:
        """New capacity or labels may leave more unguaranteed, and less within scoped limits."""
        cell = self._cell
        names = cell.scoped | cell.guaranteed_tenants if cell.guaranteed_scopes else cell.scoped
        sources = [Source("tenant", name) for name in sorted(names)]
        self.gains.room |= {each: {} for each in (UNGUARANTEED, *sources)}
        if cell.guaranteed_scopes:  # Work may have left the scope that covered it.
            self.gains.fired[LENT] = _FIRED

    def _reopen(self, node: Node) -> None:
        """Offers a node to all waiters again, including those that it could not serve before."""
        gains = self.gains
        gains.redefined[node] = gains.room.setdefault(NODES, {})[node] = None
        gains.fired[Dependency.ROOM] = _FIRED
        for each in node.allocations:
            if service := each.request.service:
                gains.room.setdefault(Source("instance", service.spec.name), {})[node] = None

    def _fire_for_moved(self, request: Request, node: Node | None) -> None:
        gains = self.gains
        fired = gains.fired
        fired["group", request.group] = fired["request", request.id] = _FIRED
        fired[Dependency.OTHERS] = _FIRED
        if request.service and node:
            gains.room.setdefault(Source("instance", request.service.spec.name), {})[node] = None
