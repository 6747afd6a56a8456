"""Timing how long a request has lacked room, so that its `after_waiting` alternatives count.

Time before `start_at`, waiting for a dependency or at `max_running` does not count. The wait starts
again once the request has placed all that it could, and goes on through a restart. If an update
adds an `after_waiting` when no other is still to pass, the wait starts at that update.
"""

from scheduler.actions import allocate
from scheduler.actions.context import Context
from scheduler.model.change_set import BodyChanged
from scheduler.model.entities import Request
from scheduler.model.timers import Timer


def keep_time(ctx: Context, request: Request) -> None:
    """Starts or stops the wait of a request whose turn is over."""
    since = None
    if _waits_to_come(request) and _lacks_room(request, ctx.tx.now):
        since = ctx.tx.now if request.lacks_room_since is None else request.lacks_room_since
    if since != request.lacks_room_since:
        ctx.tx.edit(request).lacks_room_since = since
    set_timer(ctx, request)


def set_timer(ctx: Context, request: Request) -> None:
    if request.lacks_room_since is not None and (waits := _waits_to_come(request)):
        ctx.timers.at(Timer.AFTER_WAITING, request.id, request.lacks_room_since + min(waits))
    else:
        ctx.timers.cancel(Timer.AFTER_WAITING, request.id)


def time_passed(ctx: Context, name: str) -> None:
    """Lets the alternatives count whose `after_waiting` has passed."""
    request = ctx.cell.requests[name]
    since, now = request.lacks_room_since or 0.0, ctx.timers.heard_until
    over = [wait for wait in _waits_to_come(request) if since + wait <= now]
    if over and _lacks_room(request, ctx.tx.now):
        ctx.tx.edit(request).waited = max(over)
        allocate.forget(ctx, request)
        ctx.tx.record(BodyChanged(request))
        ctx.enqueue(request)
    keep_time(ctx, request)


def _waits_to_come(request: Request) -> list[float]:
    waits = [each.after_waiting for each in request.body.spec.alternatives]
    return [each for each in waits if each > request.waited]


def _lacks_room(request: Request, now: float) -> bool:
    """Whether an instance could be placed, booked, updated or moved, if there were room."""
    wanted = request.requirements
    is_due = wanted.is_booking or (wanted.start_at or 0.0) <= now
    return is_due and bool(request.startable or request.unsettled)
