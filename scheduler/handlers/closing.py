"""How requests and resolves end: released, expired, timed out, finished or failed."""

from scheduler.actions import (
    allocate,
    bookings,
    bulk,
    lifecycle,
    reserve,
)
from scheduler.actions.context import Context
from scheduler.events import inbound
from scheduler.events.outbound import Closed
from scheduler.handlers import (
    dependencies,
    resolves,
)
from scheduler.model import edits
from scheduler.model.change_set import (
    Dequeued,
)
from scheduler.model.entities import ClosedRequest, Request, Resolve, Waiter
from scheduler.model.instances import BACKOFF, BOOKED, FAILED, FINISHED, TIMED_OUT
from scheduler.model.timers import Timer

REMEMBERED_FOR = 600.0


def release(ctx: Context, event: inbound.Release) -> None:
    waiter = ctx.cell.waiter(event.id)
    if waiter is None:
        forget(ctx, event.id)
        ctx.tx.publish(Closed(event.id, "released", event.token, 0, 0))
        return
    if event.token is not None:
        waiter.token = event.token
    close(ctx, waiter, "released")


def renew(ctx: Context, event: inbound.Renew) -> None:
    cell = ctx.cell
    if request := cell.requests.get(event.id):
        ttl = None if request.closing else request.body.spec.ttl
        ctx.timers.set(Timer.REQUEST_TTL, event.id, ttl)
    elif resolve := cell.resolves.get(event.id):
        ctx.timers.set(Timer.REQUEST_TTL, event.id, resolve.ttl)
    else:
        closed = cell.closed.get(event.id)
        reason, results = (closed.reason, closed.results) if closed else ("expired", (0, 0))
        ctx.tx.publish(Closed(event.id, reason, None, *results))


def ttl_passed(ctx: Context, name: str) -> None:
    close(ctx, ctx.cell.requests.get(name) or ctx.cell.resolves[name], "expired")


def close(ctx: Context, waiter: Waiter, reason: str) -> None:
    """Discards a request or a resolve, and publishes `closed`. A large one takes some steps."""
    if not isinstance(waiter, Request):
        discard(ctx, waiter, reason)
        ctx.tx.publish(Closed(waiter.id, reason, waiter.token))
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
    if reason in ("finished", "failed"):
        closed = ClosedRequest(waiter.body, waiter.meta, reason, results, waiter.token, ctx.tx.now)
        edits.set_closed(ctx.tx, waiter.id, closed)
        ctx.timers.at(Timer.FORGET, waiter.id, ctx.tx.now + REMEMBERED_FOR)
    ctx.tx.publish(Closed(waiter.id, reason, waiter.token, *results))
    edits.add_to_history(ctx.tx, waiter, reason, results)
    if ctx.cell.dependents:
        dependencies.closed(ctx, waiter, reason)


def discard(ctx: Context, waiter: Waiter, reason: str) -> None:
    """Gives back all that it holds, and removes every trace of it."""
    if isinstance(waiter, Request):
        _discard_request(ctx, waiter, reason)
    elif isinstance(waiter, Resolve):
        resolves.remove(ctx, waiter)
    _stop_waiting(ctx, waiter)


def carry_on(ctx: Context, request: Request) -> None:
    """Goes on with a request whose bulk work is done."""
    if request.closing:
        close(ctx, request, request.closing)
    else:
        close_if_done(ctx, request, "finished")


def close_if_done(ctx: Context, request: Request, reason: str) -> None:
    """Closes a request that has no instance left to run, and queues any other."""
    is_left = request.allocations or request.unplaced or request.instances.count(BOOKED)
    if is_left or request in ctx.bulk:
        ctx.enqueue(request)
    elif request.instances.count(FAILED):
        close(ctx, request, "failed")
    elif request.body.spec.max_running is not None and request.instances.count(TIMED_OUT):
        close(ctx, request, "timed_out")  # A part of an array is no success.
    else:
        close(ctx, request, reason)


def forget(ctx: Context, name: str) -> None:
    """Forgets a request that finished or failed, so that a repeat runs it again."""
    if name in ctx.cell.closed:
        edits.set_closed(ctx.tx, name, None)
        ctx.timers.cancel(Timer.FORGET, name)


def limit_wait(ctx: Context, request: Request) -> None:
    """Times the instance that has waited longest."""
    wait = request.body.spec.wait
    # A timer that runs is for an instance that began earlier than any since.
    if (
        wait is not None
        and request.pending
        and not _is_spared(ctx, request)
        and not ctx.timers.is_running(Timer.WAIT, request.id)
    ):
        due = min(_waiting_since(request).values()) + wait
        ctx.timers.at(Timer.WAIT, request.id, max(due, ctx.tx.now))


def wait_passed(ctx: Context, name: str) -> None:
    request, timers = ctx.cell.requests[name], ctx.timers
    wait = request.body.spec.wait
    if wait is None or _is_spared(ctx, request):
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
    close_if_done(ctx, request, "timed_out")


def _is_spared(ctx: Context, request: Request) -> bool:
    """Whether its time has not come, or its room is being freed. `wait` then drops nothing."""
    wanted = request.requirements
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
    """How many finished and failed, with those that its failure releases as `time_limit`."""
    running = request.allocations.values() if reason == "failed" else ()
    out_of_time = sum([each.is_out_of_time(now) for each in running])
    return request.instances.count(FINISHED), request.instances.count(FAILED) + out_of_time


def _waiting_since(request: Request) -> dict[int, float]:
    """By index. Time before `start_at` counts only for a booking, which waits to be booked."""
    since, start = request.instances.pending_since(), request.requirements.start_at
    if start is None or request.requirements.is_booking:
        return since
    return {index: max(moment, start) for index, moment in since.items()}
