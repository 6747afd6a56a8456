"""Working through the queue, in order, until nothing more fits."""

from scheduler.engine import closing, gangs, instances, resolves, services
from scheduler.engine.context import Context
from scheduler.model.entities import Request, Resolve, Waiter


def settle(ctx: Context) -> None:
    queue = ctx.queue
    while ctx.budget > 0 and (waiter := queue.next()) is not None:
        in_line, version = waiter in queue.line_of, ctx.version
        ctx.serving = waiter
        if ctx.to_park and waiter.owner in ctx.to_park:
            waiter.parked = True
        if not (waiter.parked or (queue.asleep and not in_line and queue.is_hopeless(waiter))):
            _serve(ctx, waiter)
        if not (unplaced := waiter.unplaced):
            ctx.stop_waiting(waiter)
        if unplaced or (isinstance(waiter, Request) and waiter.moving):
            _keep(ctx, waiter, ctx.version != version)
        else:
            queue.remove(waiter)
        if ctx.picker.effort:
            ctx.charge_searches()  # Not sooner, or a costly search that fails would never end.
    ctx.serving = None


def _serve(ctx: Context, waiter: Waiter) -> None:
    if isinstance(waiter, Request):
        if waiter.service:
            services.serve(ctx, waiter)
        elif waiter.body.spec.gang:
            gangs.serve(ctx, waiter)
        else:
            instances.serve(ctx, waiter)
    elif isinstance(waiter, Resolve):
        resolves.serve(ctx, waiter)


def _keep(ctx: Context, waiter: Waiter, has_advanced: bool) -> None:
    if ctx.budget <= 0:
        ctx.queue.push(waiter)  # Its turn may have been cut short.
        return
    ctx.queue.block(waiter)
    if has_advanced and isinstance(waiter, Request):
        ctx.queue.placed(waiter)  # One instance may be the target, or the balance, for another.
    if not waiter.unplaced:
        return
    if waiter.since is None:
        waiter.since = ctx.now
        ctx.save(waiter)
    if waiter.told is None or waiter.told.unplaced != waiter.unplaced:
        ctx.to_tell.setdefault(waiter, False)
    if isinstance(waiter, Request):
        closing.limit_wait(ctx, waiter)
