"""How requests end: released, expired, timed out, finished or failed."""

from scheduler.engine import allocations, resolves
from scheduler.engine.context import Context
from scheduler.engine.timers import Timer
from scheduler.events import inbound
from scheduler.events.outbound import Closed
from scheduler.model.entities import Ended, Request

REMEMBERED_FOR = 600.0


def release(ctx: Context, event: inbound.Release) -> None:
    waiter = ctx.cell.requests.get(event.id) or ctx.cell.resolves.get(event.id)
    if waiter is None:
        forget(ctx, event.id)
        ctx.publish(Closed(event.id, "released", event.token))
        return
    if event.token is not None:
        waiter.token = event.token
    _close_id(ctx, event.id, "released")


def renew(ctx: Context, event: inbound.Renew) -> None:
    cell = ctx.cell
    if request := cell.requests.get(event.id):
        ctx.timers.set(Timer.REQUEST_TTL, event.id, request.body.spec.ttl)
    elif resolve := cell.resolves.get(event.id):
        ctx.timers.set(Timer.REQUEST_TTL, event.id, resolve.ttl)
    else:
        ended = cell.ended.get(event.id)
        ctx.publish(Closed(event.id, ended.reason if ended else "expired"))


def ttl_passed(ctx: Context, name: str) -> None:
    _close_id(ctx, name, "expired")


def _close_id(ctx: Context, name: str, reason: str) -> None:
    if request := ctx.cell.requests.get(name):
        close(ctx, request, reason)
    else:
        resolves.close(ctx, ctx.cell.resolves[name], reason)


def close(ctx: Context, request: Request, reason: str) -> None:
    discard(ctx, request, reason)
    if reason in ("finished", "failed"):
        ctx.cell.ended[request.id] = Ended(request.body, request.meta, reason)
        ctx.outcome.ended.add(request.id)
        ctx.timers.start(Timer.FORGET, request.id, REMEMBERED_FOR)
    ctx.publish(Closed(request.id, reason, request.token))


def discard(ctx: Context, request: Request, reason: str) -> None:
    """Ends its allocations and removes every trace of it."""
    for allocation in allocations.in_order(request):
        allocations.end(ctx, allocation, reason)
    ctx.queue.remove(request)
    ctx.stop_waiting(request)
    ctx.cell.remove_request(request)
    ctx.outcome.requests.add(request.id)
    ctx.timers.cancel(Timer.REQUEST_TTL, request.id)
    ctx.timers.cancel(Timer.WAIT, request.id)
    if request.history:
        ctx.timers.cancel(Timer.FORGIVE, request.id)
        for index in request.history.delayed:
            ctx.timers.cancel(Timer.RETRY, (request.id, index))


def carry_on(ctx: Context, request: Request, reason: str) -> None:
    """After losing instances for good: close for `reason` if none is left."""
    if request.allocations or request.unplaced:
        ctx.save(request)
        ctx.queue.push(request)
    else:
        close(ctx, request, reason)


def forget(ctx: Context, name: str) -> None:
    if ctx.cell.ended.pop(name, None):
        ctx.outcome.ended.add(name)
        ctx.timers.cancel(Timer.FORGET, name)


def limit_wait(ctx: Context, request: Request) -> None:
    """Times the instance that has waited longest."""
    wait = request.body.spec.wait
    if wait is not None and request.waiting:
        began = max(min(request.waiting.values()), ctx.timers.resumed_at)
        ctx.timers.start(Timer.WAIT, request.id, max(began + wait - ctx.now, 0))


def wait_passed(ctx: Context, name: str) -> None:
    request = ctx.cell.requests[name]
    wait = request.body.spec.wait
    if wait is None:
        return
    limit = ctx.heard_until - wait + 1e-6
    late = [i for i, since in request.waiting.items() if max(since, ctx.timers.resumed_at) <= limit]
    if not late:
        limit_wait(ctx, request)
        return
    for index in list(request.waiting) if request.body.spec.gang else late:
        del request.waiting[index]
        request.remember().dropped.add(index)
    if request.allocations and not request.unplaced:
        # No `pending` follows, so this repeat's `done` is what says that nothing waits any more.
        allocations.announce(ctx, request.allocations[min(request.allocations)])
    carry_on(ctx, request, "timed_out")
