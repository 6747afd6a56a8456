"""A service's callers: putting one on an instance, taking it off, and ending idle instances."""

import math

from scheduler.actions import lifecycle, rollouts
from scheduler.actions.context import Context
from scheduler.events import outbound
from scheduler.model import edits
from scheduler.model.change_set import NodeChanged
from scheduler.model.entities import Allocation, Resolve, Service
from scheduler.model.instances import MIGRATING
from scheduler.model.timers import Timer
from scheduler.specs.catalog import Query
from scheduler.specs.network import Need

_AWAITED_FOR = 10.0  # Extra seconds of idle time for a successor that has not started.


def bind(ctx: Context, resolve: Resolve, instance: Allocation, need: Need) -> None:
    """Makes a resolve a caller of this instance, and reserves the bandwidth that it needs."""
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
            resolve.tenant,
        )
    )
    rollouts.count_back_in(ctx, service)


def is_avoided(ctx: Context, service: Service, instance: Allocation) -> bool:
    """Whether any open resolve avoids this instance."""
    return (service.spec.name, instance.id) in ctx.avoided


def unbind(ctx: Context, resolve: Resolve) -> None:
    """Takes a resolve off its instance, which may then end."""
    if (instance := resolve.instance) is None:
        return
    edits.bind(ctx.tx, resolve, None)
    if instance.state is MIGRATING or instance.request.since is not None:
        ctx.enqueue(instance.request)  # The instance need not stay near this caller now.
    if not instance.callers:
        vacate(ctx, instance)


def vacate(ctx: Context, instance: Allocation) -> None:
    """Ends an instance with no caller if it is avoided or outdated, or starts its idle timer."""
    if (service := instance.request.service) is None:
        return
    if is_avoided(ctx, service, instance) and not instance.is_pinned:
        lifecycle.end(ctx, instance, "avoided", None)
    elif instance.id not in service.table.outdated:
        time_if_idle(ctx, service, instance)
    elif service.is_replaceable(instance) and not (
        service.is_paused or service.is_needed(instance)
    ):
        _retire(ctx, service, instance)


def _retire(ctx: Context, service: Service, old: Allocation) -> None:
    """Ends an outdated instance, after a grace in which the calls under way can finish."""
    has_served = old.started or not service.spec.await_start
    if has_served and ctx.cell.grace_of(old.request):
        lifecycle.end_with_notice(ctx, [old], "replaced")
    else:
        lifecycle.end(ctx, old, "replaced", None)


def time_if_idle(ctx: Context, service: Service, instance: Allocation) -> None:
    if not (instance.callers or ctx.timers.is_running(Timer.IDLE, instance.id)):
        ctx.timers.start(Timer.IDLE, instance.id, service.spec.idle_ttl)


def vacate_all(ctx: Context, service: Service) -> None:
    for instance in service.request.placed():
        if not instance.callers:
            vacate(ctx, instance)


def idle_passed(ctx: Context, allocation_id: str) -> None:
    """Ends an idle instance. One that `min_instances` needs stays, and gets no new timer."""
    instance = ctx.cell.allocations[allocation_id]
    if (service := instance.request.service) and instance in service.awaited():
        ctx.timers.start(Timer.IDLE, instance.id, _AWAITED_FOR)
    elif service is None or is_spare(service, instance):
        lifecycle.end(ctx, instance, "idle", None)


def count_avoided(ctx: Context, query: Query, step: int) -> None:
    """Adds `step`, which is 1 or -1, to the count of each instance that a query avoids."""
    for name in query.avoid:
        ctx.avoided[query.service, name] += step
        if not ctx.avoided[query.service, name]:
            del ctx.avoided[query.service, name]
            if instance := ctx.cell.allocations.get(name):
                ctx.tx.record(NodeChanged(instance.node))  # A caller that waits may now have it.


def end_avoided(ctx: Context, query: Query) -> None:
    """Ends the instances that a query avoids and that nobody else calls."""
    for instance in map(ctx.cell.allocations.get, query.avoid):
        service = instance and instance.request.service
        if instance and service and service.spec.name == query.service and not instance.callers:
            vacate(ctx, instance)


def is_spare(service: Service, instance: Allocation) -> bool:
    """Whether an instance may end for being idle. The rollout ends those that it replaces."""
    if instance.notice:
        return instance.notice.reason != "replaced"
    return service.spare > 0 and instance.id not in service.table.outdated
