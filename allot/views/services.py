"""Services, with their settings, their instances and what they wait for."""

from collections import Counter

from msgspec.structs import asdict

from allot.views import state
from allot.views.links import reserved
from allot.views.types.base import Page
from allot.views.types.services import (
    BriefReason,
    ServiceDetail,
    ServiceInstance,
    ServiceInstanceDetail,
    ServiceSummary,
    ServiceView,
)
from scheduler.explain.services import why_paused
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Resolve, Service, Waiter
from scheduler.specs.network import Endpoint, PathGrant

_PATHS_SHOWN = 20


class Services:
    """Goes through the cell's resolves once, for the views of any number of services."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._avoided: Counter[tuple[str, str]] = Counter()
        self._successors: dict[str, dict[str, Allocation]] = {}
        self._waiting: dict[str, list[Resolve]] = {}
        for each in cell.resolves.values():
            if each.query.avoid:
                self._avoided.update((each.query.service, name) for name in each.query.avoid)
            if not each.answered:
                self._waiting.setdefault(each.query.service, []).append(each)

    def view(self, name: str) -> ServiceView:
        service = self._cell.services[name]
        instances = [self.instance(service, each) for each in service.request.placed()]
        return ServiceView(**asdict(self.summary(service)), instances=instances)

    def summary(self, service: Service) -> ServiceSummary:
        """A service's view, without its instances."""
        spec = service.spec
        callers = self._waiting.get(spec.name, [])
        first = min(callers, key=lambda each: each.arrival, default=None)
        return ServiceSummary(
            name=spec.name,
            image=spec.image,
            tenant=spec.requirements.tenant,
            allocation=spec.allocation,
            perf=spec.perf.given,
            min_instances=spec.min_instances,
            max_instances=spec.written.max_instances,
            callers_per_instance=spec.callers_per_instance,
            replace_on_change=spec.replace_on_change,
            max_unavailable=spec.max_unavailable,
            await_start=spec.await_start,
            idle_ttl=spec.idle_ttl,
            pending=_pending(service.request) if service.wanted else None,
            awaited_successor=next(iter(self._awaited(service)), None),
            unavailable=len(service.unavailable()),
            paused=why_paused(service),
            waiting_resolves=len(callers),
            first_waiting=_pending(first) if first else None,
        )

    def detail(self, service: Service, page: Page[ServiceInstanceDetail]) -> ServiceDetail:
        """A service with one page of its instances."""
        return ServiceDetail(**asdict(self.summary(service)), **asdict(page))

    def instance(self, service: Service, each: Allocation) -> ServiceInstance:
        spec = service.spec
        return ServiceInstance(
            **asdict(state.allocation(self._cell, each)),
            image=each.image,
            resolves=sum(map(len, (each.callers or {}).values())),
            outdated=each.id in service.table.outdated,
            starting=each.id in self._awaited(service) or (spec.await_start and not each.started),
            replaces=each.replaces,
            avoided_by=self._avoided[spec.name, each.id],
            node_down=each.node.down,
        )

    def instance_detail(self, service: Service, instance: Allocation) -> ServiceInstanceDetail:
        """An instance with the bandwidth that its callers reserve on each path, the most first."""
        totals = Counter[tuple[Endpoint, Endpoint]]()
        for each in instance.resolves:
            for path, amount in each.paths:
                totals[path] += amount
        shown = [PathGrant(*each) for each in totals.most_common(_PATHS_SHOWN)]
        return ServiceInstanceDetail(
            **asdict(self.instance(service, instance)),
            awaited_by=sum([not each.answered for each in instance.resolves]),
            callers_reserved=reserved(shown),
            callers_reserved_total=len(totals),
        )

    def _awaited(self, service: Service) -> dict[str, Allocation]:
        """The successors that have yet to start. They are found once, and not for each instance."""
        if (name := service.spec.name) not in self._successors:
            self._successors[name] = {each.id: each for each in service.awaited()}
        return self._successors[name]


def _pending(waiter: Waiter) -> BriefReason | None:
    if (last := waiter.last_pending) is None:
        return None
    return BriefReason(
        id=waiter.id,
        since=last.since,
        cause=last.cause,
        possible=last.possible,
        message=last.message,
    )
