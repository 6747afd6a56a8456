"""A request's turn: it updates or moves the instances that run, and places those that wait."""

from math import inf

from msgspec.structs import replace

from scheduler.actions import bookings, lifecycle, move, preempt, reserve, together
from scheduler.actions.context import Context
from scheduler.actions.reserve import MOST_AWAITED
from scheduler.model.entities import Request
from scheduler.model.instances import PENDING
from scheduler.model.timers import Timer
from scheduler.policy.demand import Demand
from scheduler.search.demands import demands_of
from scheduler.search.planner import Plan
from scheduler.search.retry_conditions import Wait, wait_for


def serve(ctx: Context, request: Request, most: int) -> bool:
    """Makes one decision for a request, which places up to `most` instances. Raises Interrupted.

    Returns whether the request has placed or evicted, and may get more in its next turn.
    """
    spec = request.body.spec
    start_at = spec.requirements.start_at
    if start_at is not None and (end := spec.requirements.ends_at(inf)) <= ctx.tx.now:
        # The window is over. Its timer closes the request, once nothing of it runs any more.
        ctx.timers.at(Timer.START, request.id, end)
        return False
    if request.is_held_back:
        return False
    if start_at is None and not (spec.gang or request.allocations):
        return _place_the_next(ctx, request, most, may_evict=True)  # The usual case.
    if start_at is not None and start_at > ctx.tx.now:
        if spec.requirements.is_booking:
            bookings.book(ctx, request)
        return False
    if start_at is None or request not in ctx.cell.timelines.booked:
        return _serve_now(ctx, request, most, may_evict=True)
    # A booking in line takes other room only if that is free, since it would lose its place.
    bookings.shorten_line(ctx, request)
    may_go_on = bookings.start_late(ctx, request) or _serve_now(ctx, request, most, may_evict=False)
    bookings.shorten_line(ctx, request)
    return may_go_on


def _serve_now(ctx: Context, request: Request, most: int, *, may_evict: bool) -> bool:
    if request.body.spec.gang:
        awaits_room = together.serve_gang(ctx, request, may_evict=may_evict)
        if not request.needs_a_turn:
            forget(ctx, request)
        return awaits_room
    if request.allocations and (request.unsettled or request.is_rebalancing):
        _update_or_move(ctx, request)
        ctx.budget.check()
    return _place_the_next(ctx, request, most, may_evict=may_evict)


def _place_the_next(ctx: Context, request: Request, most: int, *, may_evict: bool) -> bool:
    """Places the first pending instance, and the next ones that would get the same placement."""
    spec, pending = request.body.spec, request.instances.by_state.get(PENDING)
    if pending is None or (spec.max_running is not None and request.may_place <= 0):
        return False
    demands, first = demands_of(request, may_evict=may_evict), pending.bounds[0]
    most = min(most, pending.bounds[1] - first)
    if spec.max_running is not None:
        most = min(most, request.may_place)
    if request.standing and reserve.rooms_for(ctx, request):
        plan = _while_awaiting(ctx, request, demands, most)
    else:
        plan = ctx.planner.plan_first(demands, most)
    if plan is None:
        return False
    if not plan.victims or _make_room(ctx, request, demands, plan):
        lifecycle.place(ctx, request, range(first, first + plan.instances), plan.placement)
    return bool(request.instances.by_state) and request.needs_a_turn


def _make_room(ctx: Context, request: Request, demands: list[Demand], plan: Plan) -> bool:
    """Evicts, unless a cleanup is about to free enough. Returns whether the room is free."""
    for demand in demands:
        if placement := ctx.planner.once_clean(replace(demand, beside_own=True)):
            is_entitled = demand.entitled(ctx.cell).is_within
            reserve.keep_until_clean(ctx, request, [(placement, 1)], is_entitled)
            return False
    return preempt.make_room(ctx, request, plan.victims, [(plan.placement, 1)])


def _while_awaiting(
    ctx: Context, request: Request, demands: list[Demand], most: int
) -> Plan | None:
    """Plans for a request whose victims have notice and have not left yet.

    The plan takes free room, or else evicts for an instance that has no victims yet.
    """
    rooms = reserve.rooms_for(ctx, request)
    ctx.budget.left -= len(rooms) // 4
    if plan := ctx.planner.plan_first(demands_of(request, may_evict=False), most):
        reserve.use(ctx, request, plan.placement.node, plan.instances)
        return plan
    if _awaits_enough(ctx, request):
        return None
    # A filter such as `max_skew` would not count the instances that await their room.
    if any(f.spans_nodes for each in demands for f in ctx.pipeline.filters(each)):
        return None
    within = None
    if request.requirements.max_per_node:
        within = ctx.cell.table.present().copy()
        within[[each.node.row for each in rooms if each.node.row < len(within)]] = False
    return ctx.planner.plan_first(
        [replace(each, within=within, beside_own=True) for each in demands]
    )


def _awaits_enough(ctx: Context, request: Request) -> bool:
    """Whether a request awaits room for all its pending instances, or for `MOST_AWAITED`."""
    rooms = reserve.rooms_for(ctx, request)
    return bool(rooms) and len(rooms) >= min(request.startable, MOST_AWAITED)


def wait(ctx: Context, request: Request) -> Wait:
    """What a request lacks. Call it right after a turn that left the request waiting."""
    if request.is_held_back:
        return Wait()
    if (request.requirements.start_at or 0.0) > ctx.tx.now:
        return bookings.wait(ctx, request)
    wait = _wait_now(ctx, request)
    if request in ctx.cell.timelines.booked:
        wait.extend(bookings.wait(ctx, request))
    return wait


def _wait_now(ctx: Context, request: Request) -> Wait:
    if request.is_gang:
        return together.wait(ctx, request) if together.may_place_gang(request) else Wait()
    wait = move.wait(ctx, request) if request.unsettled or request.is_rebalancing else Wait()
    if request.startable:
        for demand in _searched_for(ctx, request):
            wait.extend(wait_for(ctx.planner, demand, (), 1))
    if together.may_move_as_one(request):
        wait.extend(together.wait(ctx, request))
    return wait


def _searched_for(ctx: Context, request: Request) -> list[Demand]:
    """The demands that a turn tries for a pending instance. See `_while_awaiting`."""
    if not reserve.rooms_for(ctx, request):
        return demands_of(request)
    beside = [] if _awaits_enough(ctx, request) else demands_of(request)
    free = demands_of(request, may_evict=False)
    return [*free, *[replace(each, beside_own=True) for each in beside]]


def forget(ctx: Context, request: Request) -> None:
    """Drops the progress of a request's unfinished searches, because it has changed or closed."""
    ctx.gang_searches.pop(request, None)
    ctx.updates.forget(request)


def _update_or_move(ctx: Context, request: Request) -> None:
    if request.unsettled:
        move.resettle(ctx, request)
    if together.may_move_as_one(request) and not together.is_only_longer(ctx, request):
        with ctx.budget.part():
            together.place_afresh(ctx, request, may_evict=False)
    if not request.unsettled:
        forget(ctx, request)
        if request.is_rebalancing:
            with ctx.budget.part():
                move.rebalance(ctx, request)
