"""A service's callers: putting one on an instance, taking it off, and ending idle instances."""

import math

from scheduler.actions import (
    lifecycle,
)
from scheduler.actions.context import Context
from scheduler.events import outbound
from scheduler.model import edits
from scheduler.model.entities import Allocation, Resolve, Service
from scheduler.model.instances import MIGRATING
from scheduler.model.timers import Timer
from scheduler.specs.catalog import Query
from scheduler.specs.network import Need

_AWAITED_FOR = 10.0  # Seconds more, for an idle successor that has not started.


def bind(ctx: Context, resolve: Resolve, instance: Allocation, need: Need) -> None:
    """Makes it a caller of this instance, with the bandwidth that it needs."""
    if not instance.callers:
        ctx.timers.cancel(Timer.IDLE, instance.id)
    paths = ctx.cell.paths.grants((need,), instance.node) if need.perf.reserves else ()
    edits.bind(ctx.tx, resolve, instance, paths)


def answer(ctx: Context, resolve: Resolve, service: Service, need: Need, rtt: float) -> None:
    """Publishes the instance that a resolve is bound to, once it may be used."""
    instance = resolve.instance
    if instance is None or (service.spec.await_start and not instance.started):
        return
    ctx.tx.edit(resolve).answered = True
    ctx.tx.publish(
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


def unbind(ctx: Context, resolve: Resolve) -> None:
    """Takes a resolve off its instance, which may then end."""
    if (instance := resolve.instance) is None:
        return
    edits.bind(ctx.tx, resolve, None)
    if instance.state is MIGRATING or instance.request.since is not None:
        ctx.enqueue(instance.request)  # It no longer has to stay near this caller.
    if not instance.callers:
        vacate(ctx, instance)


def vacate(ctx: Context, instance: Allocation) -> None:
    """Ends an instance with no caller if it is avoided or outdated, and else times it."""
    if (service := instance.request.service) is None:
        return
    is_avoided = (service.spec.name, instance.id) in ctx.avoided
    is_unwanted = is_avoided or instance.id in service.table.outdated
    if is_unwanted and not instance.is_pinned:
        lifecycle.end(ctx, instance, "avoided" if is_avoided else "replaced", None)
    else:
        time_if_idle(ctx, service, instance)


def time_if_idle(ctx: Context, service: Service, instance: Allocation) -> None:
    if not (instance.callers or ctx.timers.is_running(Timer.IDLE, instance.id)):
        ctx.timers.start(Timer.IDLE, instance.id, service.spec.idle_ttl)


def vacate_all(ctx: Context, service: Service) -> None:
    for instance in service.request.placed():
        if not instance.callers:
            vacate(ctx, instance)


def idle_passed(ctx: Context, allocation_id: str) -> None:
    """Ends an idle instance, unless it is one of `min_instances`, which has no timer."""
    instance = ctx.cell.allocations[allocation_id]
    if (service := instance.request.service) and service.awaited() is instance:
        ctx.timers.start(Timer.IDLE, instance.id, _AWAITED_FOR)
    elif service is None or is_spare(service, instance):
        lifecycle.end(ctx, instance, "idle", None)


def count_avoided(ctx: Context, query: Query, step: int) -> None:
    """Counts what an open resolve avoids, or with a `step` of -1 stops."""
    for name in query.avoid:
        ctx.avoided[query.service, name] += step
        if not ctx.avoided[query.service, name]:
            del ctx.avoided[query.service, name]


def end_avoided(ctx: Context, query: Query) -> None:
    """Ends the instances that it avoids and that nobody else calls."""
    for instance in map(ctx.cell.allocations.get, query.avoid):
        service = instance and instance.request.service
        if instance and service and service.spec.name == query.service and not instance.callers:
            vacate(ctx, instance)


def is_spare(service: Service, instance: Allocation) -> bool:
    """Whether the service would have its `min_instances` without it."""
    return service.spare > 0 or bool(instance.notice) or instance.id in service.table.outdated
