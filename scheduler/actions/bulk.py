"""Ends or announces very many instances of one request, a slice in each step.

A release or a lower `count` ends them, and a repeat or an update announces them. What is left to
do is stored with the request, so a new leader goes on with it.
"""

from scheduler.actions import lifecycle
from scheduler.actions.context import Context
from scheduler.model.entities import Request
from scheduler.model.instances import BACKOFF
from scheduler.model.timers import Timer


def begin(ctx: Context, request: Request) -> bool:
    """Does a request's work now if one step can, and else queues it. Returns whether it is done."""
    ctx.bulk.pop(request, None)
    _drop_the_waiting(ctx, request)
    announced = len(request.allocations) if request.is_announcing else 0
    if request.surplus + announced > ctx.options.instances_per_step:
        ctx.bulk[ctx.tx.edit(request)] = None
        return False
    finish(ctx, request)
    return True


def finish(ctx: Context, request: Request) -> None:
    """Does the rest of a request's work now, however much that is."""
    while request.surplus or request.is_announcing:
        _slice(ctx, request, len(request.instances.by_index))
    ctx.bulk.pop(request, None)


def run(ctx: Context) -> Request | None:
    """Does one slice of the first queued request's work. Returns the request if it is now done."""
    if (request := next(iter(ctx.bulk), None)) is None:
        return None
    _slice(ctx, request, ctx.options.instances_per_step)
    upcoming = ctx.bulk.pop(request, None)
    if request.surplus or request.is_announcing:
        ctx.bulk[request] = upcoming
        return None
    return request


def _slice(ctx: Context, request: Request, most: int) -> None:
    upcoming, running = ctx.bulk.get(request), request.allocations
    if request.surplus:
        _drop_the_waiting(ctx, request)
        # A scale-down takes the highest indexes, and a release goes up from the lowest.
        upcoming = upcoming or sorted(request.instances.by_index, reverse=bool(request.closing))
        for index in _pop(upcoming, min(most, request.surplus)):
            _remove(ctx, request, index)
        upcoming = upcoming if request.surplus else None
    else:
        upcoming = sorted(running, reverse=True) if upcoming is None else upcoming
        ctx.tx.announce([running[index] for index in _pop(upcoming, most) if index in running])
        ctx.tx.edit(request).is_announcing = bool(upcoming)
    if request in ctx.bulk or upcoming:
        ctx.bulk[request] = upcoming


def _drop_the_waiting(ctx: Context, request: Request) -> None:
    if (surplus := request.surplus) and request.pending:
        ctx.tx.move(request, list(request.pending)[-surplus:], None)


def _remove(ctx: Context, request: Request, index: int) -> None:
    if allocation := request.allocations.get(index):
        lifecycle.end(ctx, allocation, request.closing or "scaled_down", None)
    elif instance := request.instances.by_index.get(index):
        if instance.state is BACKOFF:
            ctx.timers.cancel(Timer.RETRY, (request.id, index))
        ctx.tx.move(request, [index], None)


def _pop(indexes: list[int], count: int) -> list[int]:
    return [indexes.pop() for _ in range(min(count, len(indexes)))]
