"""`resolve`: opening and repeating one, and reopening those whose instance no longer serves."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec.structs import replace

from scheduler.actions.allocations import Allocations
from scheduler.actions.callers import Callers
from scheduler.actions.evictions import Evictions
from scheduler.events.errors import InvalidEvent
from scheduler.events.quantities import ONE
from scheduler.model import edits
from scheduler.model.entities import Allocation, Resolve, Service
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction
from scheduler.policy import order
from scheduler.queue.pending_events import PendingEvents
from scheduler.queue.queue import Queue
from scheduler.specs.catalog import Query, ResolveSpec
from scheduler.specs.network import Endpoint


@dataclass
class Resolves:
    tx: Transaction
    queue: Queue
    timers: Timers
    pending: PendingEvents
    evictions: Evictions
    allocations: Allocations
    callers: Callers
    _moved: dict[Endpoint, None] = field(default_factory=dict)
    _by_caller: dict[Endpoint, dict[Resolve, None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for resolve in self.tx.cell.resolves.values():
            self._list(resolve)

    def upsert(self, spec: ResolveSpec) -> None:
        cell = self.tx.cell
        if spec.id in cell.requests:
            raise InvalidEvent("id", "is an open request; release it first, or use another id")
        is_new = spec.id not in cell.resolves
        resolve = cell.resolves.get(spec.id) or edits.add_resolve(self.tx, spec.id, spec.query)
        if is_new:
            resolve.tenant = spec.tenant
            self._list(resolve)
        self.tx.edit(resolve).rank = order.rank(cell, resolve)
        if resolve.query != spec.query or (resolve.instance and resolve.instance.node.down):
            self.callers.unbind(resolve)
            self.evictions.give_up(resolve)
            self._unlist(resolve)
            resolve.query, resolve.reused = spec.query, True
            self._list(resolve)
        if spec.query.avoid:
            self.callers.end_avoided(spec.query)
        service = cell.services.get(spec.query.service)
        resolve.priority = service.spec.requirements.priority if service else 0
        resolve.ttl, resolve.token = spec.ttl, spec.token
        resolve.answered = resolve.parked = False
        self.timers.set(Timer.REQUEST_TTL, resolve.id, resolve.ttl)
        (self.queue.arrive if is_new else self.queue.push)(resolve)
        self.pending.repeat(resolve)

    def remove(self, resolve: Resolve) -> None:
        self.callers.unbind(resolve)
        self._unlist(resolve)
        edits.remove_resolve(self.tx, resolve)

    def note_moved(self, end: Endpoint) -> None:
        """Records that paths to this end have changed, for `follow_paths`."""
        if self._by_caller:
            self._moved[end] = None

    def follow_paths(self) -> None:
        """Acts on all paths that have changed, once for a whole batch."""
        if not self._moved:
            return
        cell, moved, self._moved = self.tx.cell, self._moved, {}
        if any(end.kind == "site" for end in moved):
            for service in cell.services.values():
                self.recheck(service)
            return
        for end in moved:
            for resolve in list(self._by_caller.get(end, ())):
                if resolve.instance:
                    self._recheck(resolve.instance, [resolve.query])
            for each in node.allocations if (node := cell.nodes.get(end.name)) else ():
                self._recheck(each, each.callers or ())

    def recheck(self, service: Service) -> None:
        """Reopens the resolves whose instance no longer meets their hard needs."""
        for instance in service.request.placed():
            self._recheck(instance, instance.callers or ())

    def follow_service(self, service: Service) -> None:
        """Acts on a new definition: on the bandwidth that callers need, and on what is outdated."""
        self.recheck(service)
        bound = [each for instance in service.request.placed() for each in instance.resolves]
        for resolve in sorted(bound, key=attrgetter("arrival")):
            if resolve.instance and not self._may_stay(service, resolve, resolve.instance):
                self._reopen(resolve)

    def _may_stay(self, service: Service, resolve: Resolve, instance: Allocation) -> bool:
        """Gives a caller the bandwidth that it now needs, if its link has that left."""
        cell, need = self.tx.cell, service.need_of(resolve.query)
        if (
            instance.id in service.table.outdated
            and service.spec.await_start
            and not (instance.started or resolve.answered)
        ):
            return False  # It may never start.
        if (paths := cell.paths.grants((need,), instance.node)) == resolve.paths:
            return True
        if paths and (more := paths[0].amount - sum([each.amount for each in resolve.paths])) > 0:
            key = cell.bandwidth.link_of(paths[0].path)
            if round(((key and cell.links.left_of(key)) or 0.0) * ONE) < more:
                return False
        self.callers.bind(resolve, instance, need)
        return True

    def _recheck(self, instance: Allocation, queries: Iterable[Query]) -> None:
        service, callers = instance.request.service, instance.callers
        for query in list(queries):
            if not (service and callers):
                return
            need = service.need_of(query)
            if need.perf.reserves:  # A path that shrinks takes nothing from those who have it.
                need = replace(need, perf=replace(need.perf, reserve_mbps=None))
            if not self.tx.cell.paths.meets(need, instance.node):
                for resolve in list(callers[query].values()):
                    self._reopen(resolve)

    def _reopen(self, resolve: Resolve) -> None:
        self.callers.unbind(resolve)
        self.allocations.reopen(resolve)

    def _list(self, resolve: Resolve) -> None:
        self._by_caller.setdefault(resolve.query.caller, {})[resolve] = None
        self.callers.count_avoided(resolve.query, 1)

    def _unlist(self, resolve: Resolve) -> None:
        listed = self._by_caller[(query := resolve.query).caller]
        del listed[resolve]
        if not listed:
            del self._by_caller[query.caller]
        self.callers.count_avoided(query, -1)
