"""Taking up a cell that was loaded: timers start afresh, and whatever waits is tried again."""

from scheduler.engine import closing, exits, nodes
from scheduler.engine.context import Context
from scheduler.engine.timers import Timer
from scheduler.model.entities import Request


def resume(ctx: Context) -> None:
    cell, timers = ctx.cell, ctx.timers
    timers.resume()
    _resume_nodes(ctx)
    for key, reading in cell.links.readings.items():
        timers.set(Timer.LINK_TTL, key, reading.ttl)
    for name in cell.ended:
        timers.start(Timer.FORGET, name, closing.REMEMBERED_FOR)
    for request in cell.requests.values():
        _resume_request(ctx, request)
    for resolve in cell.resolves.values():
        timers.set(Timer.REQUEST_TTL, resolve.id, resolve.ttl)
        if not resolve.answered:
            ctx.queue.push(resolve)
    for service in cell.services.values():
        for instance in service.request.allocations.values():
            if not instance.callers:
                timers.start(Timer.IDLE, instance.id, service.spec.idle_ttl)


def _resume_nodes(ctx: Context) -> None:
    for admission in ctx.cell.admissions.values():
        ctx.timers.set(Timer.DRAIN_DEADLINE, admission.id, admission.deadline)
    for node in ctx.cell.nodes.values():
        if node.down:
            for allocation in node.allocations.values():
                nodes.await_loss(ctx, allocation)
        else:
            ctx.timers.set(Timer.NODE_TTL, node.id, node.fingerprint.ttl)
        if node.mode == "draining":
            nodes.mark_moving(ctx, node)


def _resume_request(ctx: Context, request: Request) -> None:
    ctx.picker.learn(request.placement, request.body.spec.count)
    if (ttl := request.body.spec.ttl) is not None:
        ctx.timers.start(Timer.REQUEST_TTL, request.id, ttl)
    if history := request.history:
        ctx.timers.start(Timer.FORGIVE, request.id, exits.FORGIVEN_AFTER)
        delays = {index: exits.delay_for(history, index) for index in history.delayed}
        longest = max(delays.values(), default=0)
        for index, delay in delays.items():
            ctx.timers.start(
                Timer.RETRY, (request.id, index), longest if request.body.spec.gang else delay
            )
    if request.unplaced or request.since is not None:
        request.waiting = dict.fromkeys(request.waiting, ctx.now)
        ctx.queue.push(request)
