"""The catalog of services, and the instances that it owns."""

import msgspec

from scheduler.engine import allocations, closing, requests, resolves
from scheduler.engine.context import Context
from scheduler.engine.timers import Timer
from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent, quote
from scheduler.model.entities import Request, Service
from scheduler.placement.demands import caller_need, demand_for_caller
from scheduler.placement.planner import find_slot
from scheduler.specs.catalog import ServiceSpec
from scheduler.specs.requests import SERVICE_PREFIX, Body, RequestSpec


def define(ctx: Context, spec: ServiceSpec) -> None:
    cell = ctx.cell
    if spec.placement.is_bulky:
        requests.check_items(cell, spec.placement, "allocation.")
    service = cell.services.get(spec.name)
    if service and service.spec.placement.tenant != spec.placement.tenant:
        if service.request.allocations:
            owner = quote(service.spec.placement.tenant)
            problem = f"running instances belong to {owner}; send remove_service first"
            raise InvalidEvent("allocation.tenant", problem)
        closing.discard(ctx, service.request, "released")
        service = None
    if service is None:
        cell.arrivals += 1
        owner_id, body = SERVICE_PREFIX + spec.name, body_of(spec)
        request = Request(
            id=owner_id, arrival=cell.arrivals, body=body, meta=spec.meta, service=spec.name
        )
        cell.add_request(request)
        service = cell.services[spec.name] = Service(spec, request)
    elif service.spec == spec:
        return
    else:
        _change(ctx, service, spec)
    ctx.outcome.services.add(spec.name)
    ctx.save(service.request)
    _catalog_changed(ctx, spec.name, spec.placement.priority)


def body_of(spec: ServiceSpec) -> Body:
    return Body(RequestSpec(spec.placement), msgspec.Raw(msgspec.json.encode(spec.allocation)))


def _change(ctx: Context, service: Service, spec: ServiceSpec) -> None:
    before, request = service.spec, service.request
    service.spec, request.meta = spec, spec.meta
    requests.rebody(ctx, request, body_of(spec))
    if request.moving:
        ctx.queue.push(request)
    for allocation in request.allocations.values():
        if spec.idle_ttl != before.idle_ttl and not allocation.callers:
            ctx.timers.start(Timer.IDLE, allocation.id, spec.idle_ttl)
    resolves.recheck(ctx, service, None)


def remove(ctx: Context, event: inbound.RemoveService) -> None:
    if service := ctx.cell.services.pop(event.name, None):
        closing.discard(ctx, service.request, "released")
        ctx.outcome.services.add(event.name)
        _catalog_changed(ctx, event.name, 0)


def _catalog_changed(ctx: Context, name: str, priority: int) -> None:
    for resolve in ctx.cell.resolves.values():
        if resolve.question.service == name:
            resolve.service_priority = priority
            if not resolve.answered:
                ctx.queue.push(resolve)
                ctx.drop_hold(resolve)
    ctx.rules_changed()


def idle_passed(ctx: Context, allocation_id: str) -> None:
    allocations.end(ctx, ctx.cell.allocations[allocation_id], "idle")


def serve(ctx: Context, request: Request) -> None:
    """Moves instances off draining nodes, to where their first caller is still served."""
    service = ctx.cell.services[request.service or ""]
    for old in [request.allocations[index] for index in sorted(request.moving)]:
        if not old.callers:
            allocations.end(ctx, old, "drained")
            continue
        demand = demand_for_caller(
            service, caller_need(service, next(iter(old.callers))), request.order
        )
        with ctx.cell.without([old]):
            slot = find_slot(ctx.picker, demand, old)
        if slot:
            allocations.end(ctx, old, "drained")
            resolves.launch(ctx, service, old.index, slot, replaces=old.id)
