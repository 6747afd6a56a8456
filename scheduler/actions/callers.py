"""A service's callers: putting one on an instance, taking it off, and ending idle instances."""

import math
from collections import Counter
from dataclasses import dataclass, field

from scheduler.actions.allocations import Allocations
from scheduler.events import outbound
from scheduler.model import edits
from scheduler.model.entities import Allocation, Resolve, Service
from scheduler.model.instances import MIGRATING
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction
from scheduler.queue.queue import Queue
from scheduler.specs.catalog import Query
from scheduler.specs.network import Need

_AWAITED_FOR = 10.0  # Seconds more, for an idle successor that has not started.


@dataclass
class Callers:
    tx: Transaction
    queue: Queue
    timers: Timers
    allocations: Allocations
    # How many open resolves avoid each allocation, by their service.
    _avoided: Counter[tuple[str, str]] = field(default_factory=Counter)

    def bind(self, resolve: Resolve, instance: Allocation, need: Need) -> None:
        """Makes it a caller of this instance, with the bandwidth that it needs."""
        if resolve.instance:
            self.allocations.wakeups.caller_left(resolve)
        if not instance.callers:
            self.timers.cancel(Timer.IDLE, instance.id)
        paths = self.tx.cell.paths.grants((need,), instance.node) if need.perf.reserves else ()
        edits.bind(self.tx, resolve, instance, paths)

    def answer(self, resolve: Resolve, service: Service, need: Need, rtt: float) -> None:
        """Publishes the instance that a resolve is bound to, once it may be used."""
        instance = resolve.instance
        if instance is None or (service.spec.await_start and not instance.started):
            return
        self.tx.edit(resolve).answered = True
        self.tx.publish(
            outbound.Resolved(
                resolve.id,
                service.spec.name,
                instance.image,
                instance.id,
                instance.node.id,
                instance.node.fingerprint.address,
                {each.resource: each.published for each in instance.grants},
                None if math.isnan(rtt) else rtt,
                resolve.reused,
                outbound.Requirements(service.spec.allocation, need.perf.given),
                resolve.token,
            )
        )

    def unbind(self, resolve: Resolve) -> None:
        """Takes a resolve off its instance, which may then end."""
        if (instance := resolve.instance) is None:
            return
        self.allocations.wakeups.caller_left(resolve)
        edits.bind(self.tx, resolve, None)
        if instance.state is MIGRATING or instance.request.since is not None:
            self.queue.push(instance.request)  # It no longer has to stay near this caller.
        if not instance.callers:
            self.vacate(instance)

    def vacate(self, instance: Allocation) -> None:
        """Ends an instance with no caller if it is avoided or outdated, and else times it."""
        if (service := instance.request.service) is None:
            return
        is_avoided = (service.spec.name, instance.id) in self._avoided
        is_unwanted = is_avoided or instance.id in service.table.outdated
        if is_unwanted and not instance.is_pinned:
            self.allocations.end(instance, "avoided" if is_avoided else "replaced", None)
        else:
            self.time_if_idle(service, instance)

    def time_if_idle(self, service: Service, instance: Allocation) -> None:
        if not (instance.callers or self.timers.is_running(Timer.IDLE, instance.id)):
            self.timers.start(Timer.IDLE, instance.id, service.spec.idle_ttl)

    def vacate_all(self, service: Service) -> None:
        for instance in service.request.placed():
            if not instance.callers:
                self.vacate(instance)

    def idle_passed(self, allocation_id: str) -> None:
        """Ends an idle instance, unless it is one of `min_instances`, which has no timer."""
        instance = self.tx.cell.allocations[allocation_id]
        if (service := instance.request.service) and service.awaited() is instance:
            self.timers.start(Timer.IDLE, instance.id, _AWAITED_FOR)
        elif service is None or service.spare > 0 or not _counts(service, instance):
            self.allocations.end(instance, "idle", None)

    def count_avoided(self, query: Query, step: int) -> None:
        """Counts what an open resolve avoids, or with a `step` of -1 stops."""
        for name in query.avoid:
            self._avoided[query.service, name] += step
            if not self._avoided[query.service, name]:
                del self._avoided[query.service, name]

    def end_avoided(self, query: Query) -> None:
        """Ends the instances that it avoids and that nobody else calls."""
        for instance in map(self.tx.cell.allocations.get, query.avoid):
            service = instance and instance.request.service
            if instance and service and service.spec.name == query.service and not instance.callers:
                self.vacate(instance)


def _counts(service: Service, instance: Allocation) -> bool:
    """Whether it counts towards `min_instances`."""
    return not instance.notice and instance.id not in service.table.outdated
