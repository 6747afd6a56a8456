"""The catalog of services.

A service's tenant cannot change while an instance runs. A lower `callers_per_instance` moves no
caller. A caller whose `reserve_mbps` rises past what is left waits again.
"""

from scheduler.actions import callers, reserve, rollouts
from scheduler.actions.context import Context
from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent, quote
from scheduler.handlers import closing, ownership, requests, resolves
from scheduler.handlers.admission import check_items, check_quota, check_tenant
from scheduler.model import edits
from scheduler.model.change_set import BodyChanged
from scheduler.model.entities import Service
from scheduler.model.timers import Timer
from scheduler.specs.catalog import ServiceSpec


def upsert(ctx: Context, spec: ServiceSpec) -> None:
    cell = ctx.cell
    if spec.requirements.is_bulky:
        check_items(cell, spec.requirements, "allocation.")
    service = cell.services.get(spec.name)
    is_moved = service and service.spec.requirements.tenant != spec.requirements.tenant
    kept = service.request if service and not is_moved else None
    if kept is None:
        check_tenant(cell, spec.requirements.tenant, "allocation.")
    check_quota(cell, spec.requirements, kept, "allocation.")
    if service and is_moved:
        if service.request.allocations:
            owner = quote(service.spec.requirements.tenant)
            problem = f"running instances belong to {owner}; send remove_service first"
            raise InvalidEvent("allocation.tenant", problem)
        _discard(ctx, service)
        service = None
    if service is None:
        for resolve in ownership.barred_from(spec, resolves.of_service(ctx, spec.name)):
            closing.close(ctx, resolve, "failed")
        if (request := edits.set_service(ctx.tx, spec).request).needs_a_turn:
            ctx.enqueue(request)
    elif service.spec.written == spec.written:
        return
    else:
        _update(ctx, service, spec)
    _requeue_resolves(ctx, spec.name, spec.requirements.priority)


def remove(ctx: Context, event: inbound.RemoveService) -> None:
    if service := ctx.cell.services.get(event.name):
        _discard(ctx, service)
        _requeue_resolves(ctx, event.name, 0)


def _update(ctx: Context, service: Service, spec: ServiceSpec) -> None:
    before, request = service.spec, service.request
    edits.set_service(ctx.tx, spec)
    rollouts.set_pause(ctx, service, None)
    requests.body_changed(ctx, request, before.requirements)
    for allocation in request.placed() if spec.idle_ttl != before.idle_ttl else ():
        ctx.timers.cancel(Timer.IDLE, allocation.id)
    resolves.follow_service(ctx, service)
    callers.vacate_all(ctx, service)
    rollouts.count_back_in(ctx, service)
    if request.needs_a_turn or request.since is not None:
        ctx.enqueue(request)


def _discard(ctx: Context, service: Service) -> None:
    edits.remove_service(ctx.tx, service)
    closing.discard(ctx, service.request, "released")


def _requeue_resolves(ctx: Context, name: str, priority: int) -> None:
    for resolve in resolves.of_service(ctx, name):
        resolve.priority = priority
        if not resolve.answered:
            ctx.enqueue(resolve)
            reserve.give_up(ctx, resolve)
            ctx.tx.record(BodyChanged(resolve))
