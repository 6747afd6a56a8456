"""The catalog of services."""

from dataclasses import dataclass

from scheduler.actions.allocations import Allocations
from scheduler.actions.evictions import Evictions
from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent, quote
from scheduler.handlers import ownership
from scheduler.handlers.admission import check_items, check_quota
from scheduler.handlers.closing import Closing
from scheduler.handlers.requests import Requests
from scheduler.handlers.resolves import Resolves
from scheduler.model import edits
from scheduler.model.entities import Service
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction
from scheduler.queue.queue import Queue
from scheduler.specs.catalog import ServiceSpec


@dataclass
class Services:
    tx: Transaction
    queue: Queue
    timers: Timers
    evictions: Evictions
    allocations: Allocations
    closing: Closing
    requests: Requests
    resolves: Resolves

    def upsert(self, spec: ServiceSpec) -> None:
        cell = self.tx.cell
        if spec.requirements.is_bulky:
            check_items(cell, spec.requirements, "allocation.")
        service = cell.services.get(spec.name)
        is_moved = service and service.spec.requirements.tenant != spec.requirements.tenant
        kept = service.request if service and not is_moved else None
        check_quota(cell, spec.requirements, kept, "allocation.")
        if service and is_moved:
            if service.request.allocations:
                owner = quote(service.spec.requirements.tenant)
                problem = f"running instances belong to {owner}; send remove_service first"
                raise InvalidEvent("allocation.tenant", problem)
            self._discard(service)
            service = None
        if service is None:
            for resolve in ownership.barred_from(cell, spec):
                self.closing.close(resolve, "failed")
            if (request := edits.set_service(self.tx, spec).request).needs_a_turn:
                self.queue.push(request)
        elif service.spec == spec:
            return
        else:
            self._update(service, spec)
        self._requeue_resolves(spec.name, spec.requirements.priority)

    def remove(self, event: inbound.RemoveService) -> None:
        if service := self.tx.cell.services.get(event.name):
            self._discard(service)
            self._requeue_resolves(event.name, 0)

    def _update(self, service: Service, spec: ServiceSpec) -> None:
        before, request = service.spec, service.request
        edits.set_service(self.tx, spec)
        self.requests.body_changed(request, before.requirements)
        for allocation in request.placed() if spec.idle_ttl != before.idle_ttl else ():
            self.timers.cancel(Timer.IDLE, allocation.id)
        self.resolves.follow_service(service)
        self.resolves.callers.vacate_all(service)
        if request.needs_a_turn or request.since is not None:
            self.queue.push(request)

    def _discard(self, service: Service) -> None:
        edits.remove_service(self.tx, service)
        self.closing.discard(service.request, "released")

    def _requeue_resolves(self, name: str, priority: int) -> None:
        for resolve in self.tx.cell.resolves.values():
            if resolve.query.service == name:
                resolve.priority = priority
                if not resolve.answered:
                    self.queue.push(resolve)
                    self.evictions.give_up(resolve)
                    self.evictions.reserver.wakeups.body_changed(resolve)
