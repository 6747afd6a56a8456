"""`resolve`: answering with the nearest instance of a service, or starting one."""

import math
from itertools import count

from msgspec import structs

from scheduler.engine import allocations
from scheduler.engine.context import Context
from scheduler.engine.timers import Timer
from scheduler.events.errors import InvalidEvent
from scheduler.events.outbound import Closed, Requirements, Resolved
from scheduler.model.entities import Allocation, Resolve, Service
from scheduler.placement.demands import caller_need, demand_for_caller
from scheduler.placement.planner import Slot, find_slot
from scheduler.placement.preemption import find_victims
from scheduler.specs.catalog import Inquiry
from scheduler.specs.network import End, Need


def inquire(ctx: Context, inquiry: Inquiry) -> None:
    cell = ctx.cell
    if inquiry.id in cell.requests:
        raise InvalidEvent("id", "is an open request; release it first, or use another id")
    resolve = cell.resolves.get(inquiry.id)
    if resolve is None:
        cell.arrivals += 1
        resolve = Resolve(id=inquiry.id, arrival=cell.arrivals, question=inquiry.question, ttl=None)
        cell.resolves[resolve.id] = resolve
    elif resolve.question != inquiry.question or (resolve.instance and resolve.instance.node.down):
        _unbind(ctx, resolve)
        ctx.drop_hold(resolve)
        resolve.question, resolve.reused = inquiry.question, True
    service = cell.services.get(inquiry.question.service)
    resolve.service_priority = service.spec.placement.priority if service else 0
    resolve.ttl, resolve.token = inquiry.ttl, inquiry.token
    resolve.answered = resolve.parked = False
    ctx.timers.set(Timer.REQUEST_TTL, resolve.id, resolve.ttl)
    ctx.outcome.resolves.add(resolve.id)
    ctx.queue.push(resolve)
    if resolve.since is not None:
        ctx.to_tell[resolve] = True


def close(ctx: Context, resolve: Resolve, reason: str) -> None:
    _unbind(ctx, resolve)
    ctx.queue.remove(resolve)
    ctx.stop_waiting(resolve)
    ctx.timers.cancel(Timer.REQUEST_TTL, resolve.id)
    del ctx.cell.resolves[resolve.id]
    ctx.outcome.resolves.add(resolve.id)
    ctx.publish(Closed(resolve.id, reason, resolve.token))


def serve(ctx: Context, resolve: Resolve) -> None:
    service = ctx.cell.services.get(resolve.question.service)
    if service is None:
        return
    need = caller_need(service, resolve.question)
    if instance := resolve.instance:
        rtt = ctx.directory.rtt(need, instance.node)
    else:
        instance, rtt = ctx.directory.nearest(service, need)
        if started := _start_if_better(ctx, service, resolve, need, rtt if instance else None):
            instance, rtt, resolve.reused = started, ctx.directory.rtt(need, started.node), False
        if instance is None:
            return
        if not instance.callers:
            ctx.timers.cancel(Timer.IDLE, instance.id)
        bind(resolve, instance)
        ctx.drop_hold(resolve)
        ctx.outcome.resolves.add(resolve.id)
    if instance.started or not service.spec.await_start:
        _answer(ctx, resolve, service, instance, need, rtt)


def _start_if_better(
    ctx: Context, service: Service, resolve: Resolve, need: Need, nearest: float | None
) -> Allocation | None:
    """`nearest` is the round trip to an instance that would do, if there is one."""
    request, preferred = service.request, need.perf.prefer_rtt_ms
    if nearest is not None:
        if preferred is None or nearest <= preferred:
            return None
        limit = min(preferred, math.inf if need.perf.max_rtt_ms is None else need.perf.max_rtt_ms)
        need = structs.replace(need, perf=structs.replace(need.perf, max_rtt_ms=limit))
    if len(request.allocations) >= service.spec.max_instances or request.delayed:
        return None
    demand = demand_for_caller(service, need, resolve.order)
    slot = find_slot(ctx.picker, demand)
    # A mere preference evicts nobody.
    if slot is None and nearest is None and (victims := find_victims(ctx.picker, demand)):
        allocations.evict(ctx, victims, request.id)
        slot = find_slot(ctx.picker, demand)
    if slot is None:
        return None
    return launch(ctx, service, next(i for i in count() if i not in request.allocations), slot)


def launch(
    ctx: Context, service: Service, index: int, slot: Slot, replaces: str | None = None
) -> Allocation:
    instance = allocations.grant(ctx, service.request, index, slot, replaces)
    instance.image = service.spec.image
    ctx.picker.learn(service.spec.placement, 1)
    ctx.timers.start(Timer.IDLE, instance.id, service.spec.idle_ttl)
    allocations.announce(ctx, instance)
    return instance


def _answer(
    ctx: Context, resolve: Resolve, service: Service, instance: Allocation, need: Need, rtt: float
) -> None:
    resolve.answered = True
    ctx.outcome.resolves.add(resolve.id)
    ctx.publish(
        Resolved(
            resolve.id,
            service.spec.name,
            instance.image,
            instance.id,
            instance.node.id,
            instance.node.fingerprint.address,
            {each.resource: each.published for each in instance.grants},
            None if math.isnan(rtt) else rtt,
            resolve.reused,
            Requirements(service.spec.allocation, need.perf.given),
            resolve.token,
        )
    )


def bind(resolve: Resolve, instance: Allocation) -> None:
    resolve.instance = instance
    if instance.callers is None:
        instance.callers = {}
    instance.callers.setdefault(resolve.question, {})[resolve.id] = resolve


def _unbind(ctx: Context, resolve: Resolve) -> None:
    instance, resolve.instance = resolve.instance, None
    if instance is None or instance.callers is None:
        return
    del instance.callers[resolve.question][resolve.id]
    if not instance.callers[resolve.question]:
        del instance.callers[resolve.question]
    if not instance.callers:
        idle_ttl = ctx.cell.services[resolve.question.service].spec.idle_ttl
        ctx.timers.start(Timer.IDLE, instance.id, idle_ttl)
    if instance.index in instance.request.moving:
        ctx.queue.push(instance.request)  # It no longer has to stay near this caller.


def paths_changed(ctx: Context) -> None:
    for service in ctx.cell.services.values():
        recheck(ctx, service, ctx.moved_ends)
    ctx.moved_ends = set()
    ctx.version += 1
    ctx.queue.wake_networked()


def recheck(ctx: Context, service: Service, ends: set[End] | None) -> None:
    """Reopens the resolves whose instance no longer meets their hard needs."""
    for instance in service.request.allocations.values():
        node = instance.node
        affected = ends is None or not ends.isdisjoint(node.fingerprint.spot)
        for question, asking in list((instance.callers or {}).items()):
            if not affected and question.caller not in (ends or ()):
                continue
            if not ctx.directory.serves(caller_need(service, question), node):
                for resolve in list(asking.values()):
                    _unbind(ctx, resolve)
                    allocations.reopen(ctx, resolve)
