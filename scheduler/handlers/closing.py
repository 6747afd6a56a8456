"""How requests and resolves end: released, expired, timed out, finished or failed."""

from scheduler.actions import allocate, bookings, bulk, handover, lifecycle, reserve
from scheduler.actions.context import Context
from scheduler.actions.together import may_place_gang
from scheduler.events import inbound
from scheduler.events.outbound import Closed
from scheduler.handlers import dependencies, resolves, tokens
from scheduler.model import edits
from scheduler.model.change_set import Dequeued
from scheduler.model.entities import Request, Resolve, Waiter
from scheduler.model.instances import BACKOFF, BOOKED, FAILED, FINISHED, TIMED_OUT
from scheduler.model.timers import Timer


def release(ctx: Context, event: inbound.Release) -> None:
    cell, waiter = ctx.cell, ctx.cell.waiter(event.id)
    # An earlier client of this id may be confirming that it has stopped.
    for each in handover.of_client(cell, event.id, event.token):
        handover.confirm(ctx, each)
    if waiter is None:
        if (closed := cell.closed.get(event.id)) and not closed.tokens:
            tokens.forget(ctx, event.id)
        ctx.tx.publish(Closed(event.id, "released", event.token, 0, 0, ctx.sender))
        return
    if isinstance(waiter, Request):
        tokens.check_owner(waiter, event.token, force=event.force or event.token is None)
        ctx.tx.edit(waiter).has_stopped |= event.token in waiter.tokens
    close(ctx, waiter, "released", event.token)


def renew(ctx: Context, event: inbound.Renew) -> None:
    cell = ctx.cell
    for each in handover.of_client(cell, event.id, event.token):
        handover.set_timers(ctx, each)
    if request := cell.requests.get(event.id):
        tokens.check_owner(request, event.token, force=event.force or event.token is None)
        ttl = None if request.closing else request.body.spec.ttl
        ctx.timers.set(Timer.REQUEST_TTL, event.id, ttl)
    elif resolve := cell.resolves.get(event.id):
        ctx.timers.set(Timer.REQUEST_TTL, event.id, resolve.ttl)
    else:
        closed = cell.closed.get(event.id)
        reason, results = (closed.reason, closed.results) if closed else ("expired", (0, 0))
        ctx.tx.publish(Closed(event.id, reason, event.token, *results, ctx.sender))


def ttl_passed(ctx: Context, name: str) -> None:
    if (request := ctx.cell.requests.get(name)) is None:
        close(ctx, ctx.cell.resolves[name], "expired")
        return
    ctx.tx.edit(request).has_stopped = True
    for each in handover.of_client(ctx.cell, name, request.tokens[0]):
        handover.confirm(ctx, each)
    if request.allocations and ctx.cell.grace_of(request) and request not in ctx.bulk:
        _expire_with_notice(ctx, request)
    else:
        close(ctx, request, "expired")


def _expire_with_notice(ctx: Context, request: Request) -> None:
    """Gives notice to a request's allocations. The request closes when the last has ended."""
    request.results, request.closing = _results(request, "expired", ctx.tx.now), "expired"
    _stop_waiting(ctx, request)
    others = [index for index in request.instances.by_index if index not in request.allocations]
    ctx.tx.move(request, others, None)
    lifecycle.end_with_notice(ctx, request.placed(), "expired")


def close(ctx: Context, waiter: Waiter, reason: str, token: str | None = None) -> None:
    """Discards a request or a resolve, and publishes `closed`.

    A large request takes several steps. The events carry the `token` of the `release`, if it had
    one.
    """
    waiter.token = waiter.token if token is None else token
    if not isinstance(waiter, Request):
        discard(ctx, waiter, reason)
        tenant = waiter.tenant if isinstance(waiter, Resolve) else None
        ctx.tx.publish(Closed(waiter.id, reason, waiter.token, tenant=tenant))
        return
    if waiter.closing and waiter in ctx.bulk:
        return
    results = waiter.results = waiter.results or _results(waiter, reason, ctx.tx.now)
    if len(waiter.allocations) > ctx.options.instances_per_step:
        waiter.closing, waiter.is_announcing = reason, False
        _stop_waiting(ctx, waiter)
        bulk.begin(ctx, waiter)
        return
    discard(ctx, waiter, reason)
    tokens.remember(ctx, waiter, reason, results)
    ctx.tx.publish(Closed(waiter.id, reason, waiter.token, *results, waiter.tenant))
    edits.add_to_history(ctx.tx, waiter, reason, results)
    if ctx.cell.dependents:
        dependencies.closed(ctx, waiter, reason)


def discard(ctx: Context, waiter: Waiter, reason: str) -> None:
    """Frees all that a waiter holds, and removes the waiter from the cell."""
    if isinstance(waiter, Request):
        _discard_request(ctx, waiter, reason)
    elif isinstance(waiter, Resolve):
        resolves.remove(ctx, waiter)
    _stop_waiting(ctx, waiter)


def carry_on(ctx: Context, request: Request) -> None:
    """Closes or requeues a request, once its work that was spread over steps is done."""
    if request.closing:
        close(ctx, request, request.closing)
    else:
        close_if_done(ctx, request)


def close_if_done(ctx: Context, request: Request) -> None:
    """Closes a request that has no instance left to run. Any other request is queued."""
    is_left = request.allocations or request.unplaced or request.instances.count(BOOKED)
    if is_left or request in ctx.bulk:
        ctx.enqueue(request)
    elif request.instances.count(FAILED):
        close(ctx, request, "failed")
    elif request.instances.count(TIMED_OUT):
        close(ctx, request, "timed_out")
    else:
        close(ctx, request, "finished")


def limit_wait(ctx: Context, request: Request) -> None:
    """Starts the timer of `wait`, for the instance that has waited longest."""
    wait = request.body.spec.wait
    # A timer that is already running is for an instance that has waited longer.
    if (
        wait is not None
        and request.pending
        and not _is_exempt_from_wait(ctx, request)
        and not ctx.timers.is_running(Timer.WAIT, request.id)
    ):
        due = min(_waiting_since(request).values()) + wait
        ctx.timers.at(Timer.WAIT, request.id, max(due, ctx.tx.now))


def wait_passed(ctx: Context, name: str) -> None:
    request, timers = ctx.cell.requests[name], ctx.timers
    wait = request.body.spec.wait
    if wait is None or _is_exempt_from_wait(ctx, request):
        return
    limit, waiting = timers.heard_until + 1e-6, _waiting_since(request)
    late = [i for i, since in waiting.items() if since + wait <= limit]
    if not late:
        limit_wait(ctx, request)
        return
    ctx.tx.move(request, list(waiting) if request.is_gang else late, TIMED_OUT)
    if request.allocations and not request.unplaced:
        # No `pending` follows, so this repeat's `done` says that nothing waits any more.
        ctx.tx.announce([request.allocations[min(request.allocations)]])
    close_if_done(ctx, request)


def _is_exempt_from_wait(ctx: Context, request: Request) -> bool:
    """Whether a request is suspended, is before its `start_at`, or has room being freed.

    A gang is also exempt until all its members wait, since the others would then run without them.
    """
    wanted = request.requirements
    if request.body.spec.suspended or (request.is_gang and not may_place_gang(request)):
        return True
    is_early = not wanted.is_booking and (wanted.start_at or 0.0) > ctx.tx.now
    is_overdue = any(each.is_overdue for each in ctx.cell.timelines.in_line(request))
    return is_early or is_overdue or bool(reserve.rooms_for(ctx, request))


def start_at_passed(ctx: Context, name: str) -> None:
    """Starts a request, or closes a booking whose window is over and that has nothing running."""
    request = ctx.cell.requests[name]
    if not (bookings.begin_window(ctx, request) or request.allocations):
        close(
            ctx,
            request,
            "failed" if request.failures or request.instances.count(FAILED) else "timed_out",
        )


def _discard_request(ctx: Context, request: Request, reason: str) -> None:
    for allocation in request.placed():
        lifecycle.end(ctx, allocation, reason, None)
    edits.remove_request(ctx.tx, request)
    ctx.bulk.pop(request, None)


def _stop_waiting(ctx: Context, waiter: Waiter) -> None:
    ctx.tx.record(Dequeued(waiter))
    edits.stop_waiting(ctx.tx, waiter)
    reserve.give_up(ctx, waiter)
    if isinstance(waiter, Request) and waiter.body.spec.requirements.start_at is not None:
        bookings.cancel(ctx, waiter)
        bookings.close(ctx, waiter)
    ctx.timers.cancel(Timer.REQUEST_TTL, waiter.id)
    if isinstance(waiter, Request):
        allocate.forget(ctx, waiter)
        ctx.timers.cancel(Timer.WAIT, waiter.id)
        ctx.timers.cancel(Timer.AFTER_WAITING, waiter.id)
        ctx.timers.cancel(Timer.FORGIVE, waiter.id)
        for index in waiter.instances.in_state(BACKOFF) if waiter.instances.by_state else ():
            ctx.timers.cancel(Timer.RETRY, (waiter.id, index))


def _results(request: Request, reason: str, now: float) -> tuple[int, int]:
    """Counts the finished and the failed instances.

    If the request has failed, its running instances that are out of time count as failed too.
    """
    running = request.allocations.values() if reason == "failed" else ()
    out_of_time = sum([each.is_out_of_time(now) for each in running])
    return request.instances.count(FINISHED), request.instances.count(FAILED) + out_of_time


def _waiting_since(request: Request) -> dict[int, float]:
    """Since when each pending instance has waited, by index.

    Time before `start_at` counts only for a booking, which is then waiting to be booked.
    """
    since, start = request.instances.pending_since(), request.requirements.start_at
    if start is None or request.requirements.is_booking:
        return since
    return {index: max(moment, start) for index, moment in since.items()}
