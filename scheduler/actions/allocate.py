"""A request's turn: placing the instances that wait, after those that run have been seen to."""

from msgspec.structs import replace

from scheduler.actions import (
    bookings,
    lifecycle,
    move,
    preempt,
    reserve,
)
from scheduler.actions.context import Context
from scheduler.actions.move import why_replaced
from scheduler.actions.reserve import MOST_AWAITED
from scheduler.events import limits
from scheduler.model.entities import Allocation, Request
from scheduler.model.instances import BACKOFF, BOOKED, EVICTING, OUTDATED, PENDING
from scheduler.policy.demand import Demand
from scheduler.search.demands import demands_of
from scheduler.search.gang_members import GangPlan
from scheduler.search.gangs import GangSearch, plan_afresh, plan_in_place
from scheduler.search.planner import Plan
from scheduler.search.retry_conditions import Wait, doubts, wait_for


def serve(ctx: Context, request: Request, most: int) -> bool:
    """Makes one decision for a request, which places up to `most` instances. Raises Interrupted.

    Returns whether it has placed or evicted for instances that are no gang, as more may follow.
    """
    spec = request.body.spec
    if request.unmet:
        return False
    if (start_at := spec.requirements.start_at) is None and not (spec.gang or request.allocations):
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
        _serve_gang(ctx, request, may_evict=may_evict)
        return False
    if request.allocations and (request.unsettled or request.is_rebalancing):
        _see_to_the_running(ctx, request)
        ctx.budget.check()
    return _place_the_next(ctx, request, most, may_evict=may_evict)


def _place_the_next(ctx: Context, request: Request, most: int, *, may_evict: bool) -> bool:
    """Places the first pending instance, with those after it that would get the same."""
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
    """A plan that takes free room, or else evicts for an instance that has no victims yet."""
    rooms = reserve.rooms_for(ctx, request)
    ctx.budget.left -= len(rooms) // 4
    if plan := ctx.planner.plan_first(demands_of(request, may_evict=False), most):
        reserve.use(ctx, request, plan.placement.node, plan.instances)
        return plan
    # Instances that are not yet placed count for no filter, so these would pass wrongly.
    is_relative = any(f.spans_nodes for each in demands for f in ctx.pipeline.filters(each))
    if is_relative or _awaits_enough(ctx, request):
        return None
    within = None
    if request.requirements.max_per_node:
        within = ctx.cell.table.present().copy()
        within[[each.node.row for each in rooms if each.node.row < len(within)]] = False
    return ctx.planner.plan_first(
        [replace(each, within=within, beside_own=True) for each in demands]
    )


def _awaits_enough(ctx: Context, request: Request) -> bool:
    """Whether victims are leaving for as many of its instances as may wait for that."""
    rooms = reserve.rooms_for(ctx, request)
    return bool(rooms) and len(rooms) >= min(request.startable, MOST_AWAITED)


def wait(ctx: Context, request: Request) -> Wait:
    """What a request lacks, whose turn has just left it waiting."""
    if request.unmet:
        return Wait()
    if (request.requirements.start_at or 0.0) > ctx.tx.now:
        return bookings.wait(ctx, request)
    wait = _wait_now(ctx, request)
    if request in ctx.cell.timelines.booked:
        wait.extend(bookings.wait(ctx, request))
    return wait


def _wait_now(ctx: Context, request: Request) -> Wait:
    if request.is_gang:
        return _wait_together(ctx, request) if _may_place_gang(ctx, request) else Wait()
    wait = move.wait(ctx, request) if request.unsettled or request.is_rebalancing else Wait()
    if request.startable:
        for demand in demands_of(request, may_evict=not _awaits_enough(ctx, request)):
            wait.extend(wait_for(ctx.planner, demand, (), 1))
    if _may_move_together(request):
        wait.extend(_wait_together(ctx, request))
    return wait


def forget(ctx: Context, request: Request) -> None:
    """Drops what was kept of its searches, since it has changed or closed."""
    ctx.gang_searches.pop(request, None)
    ctx.updates.forget(request)


def _see_to_the_running(ctx: Context, request: Request) -> None:
    if request.unsettled:
        move.resettle(ctx, request)
    if _may_move_together(request) and not _is_only_longer(ctx, request):
        with ctx.budget.part():
            _replace_all(ctx, request, may_evict=False)
    if not request.unsettled:
        forget(ctx, request)
        if request.is_rebalancing:
            with ctx.budget.part():
                move.rebalance(ctx, request)


def _serve_gang(ctx: Context, request: Request, *, may_evict: bool) -> None:
    """Places, updates or moves all of a gang, or none."""
    if request.is_broken:
        lifecycle.break_gang(ctx, request, PENDING)
    has_changed = bool(request.instances.count(PENDING, OUTDATED))
    if _is_held_up(request) or not request.needs_a_turn:
        return
    running = request.allocations.values()
    may_stay = has_changed and running and all(each.meta == request.meta for each in running)
    is_new_search = request not in ctx.gang_searches
    if may_stay and is_new_search and (plan := _plan_in_place(ctx, request, may_evict)):
        _update_all(ctx, request, plan)
        has_changed = False
    if (
        request.needs_a_turn
        and _may_place_gang(ctx, request)
        and not (may_stay and _is_only_longer(ctx, request))
    ):
        may_evict = may_evict and has_changed and not reserve.rooms_for(ctx, request)
        _replace_all(ctx, request, may_evict=may_evict)
    if not request.needs_a_turn:
        forget(ctx, request)


def _plan_in_place(ctx: Context, request: Request, may_evict: bool) -> GangPlan | None:
    with ctx.tx.trial(without=[first := request.placed()[0]]):
        own = ctx.planner.alternative_of(demands_of(request, may_evict=may_evict), first)
    return plan_in_place(ctx.planner, own) if own else None


def _is_only_longer(ctx: Context, request: Request) -> bool:
    """Whether the change is only a longer limit, for which it does not start again."""
    if request.startable or not request.instances.count(OUTDATED):
        return False
    with ctx.tx.trial(without=[first := request.placed()[0]]):
        own = ctx.planner.alternative_of(demands_of(request), first)
        return own is not None and ctx.planner.is_only_longer(own, first)


def _may_place_gang(ctx: Context, request: Request) -> bool:
    return not (_is_held_up(request) or request.pinned())


def _wait_together(ctx: Context, request: Request) -> Wait:
    running = request.placed()
    size, has_changed = len(running) + request.startable, bool(request.unplaced)
    may_evict = has_changed and request.is_gang and not reserve.rooms_for(ctx, request)
    demands = [replace(each, instances=size) for each in demands_of(request, may_evict=may_evict)]
    with ctx.tx.trial(without=running):
        wait = Wait.for_any(wait_for(ctx.planner, each, running, size) for each in demands)
    if running:
        ctx.updates.cohorts(request)  # So that room on its own nodes wakes it.
        if has_changed:  # It might be updated in place.
            wait.extend(Wait.for_any(doubts(ctx.planner, each) for each in demands))
    return wait


def _update_all(ctx: Context, request: Request, plan: GangPlan) -> None:
    placed: list[Allocation] = []
    for indexes, placement in plan.placements:
        if old := request.allocations.get(indexes[0]):
            placed.append(lifecycle.resize(ctx, old, placement))
        else:
            placed += lifecycle.place(ctx, request, indexes, placement, announce=False)
    ctx.tx.edit(request).attempt = request.attempt or 1
    ctx.tx.announce(placed)


def _replace_all(ctx: Context, request: Request, *, may_evict: bool) -> None:
    demands = demands_of(request, may_evict=may_evict)
    plan = plan_afresh(ctx.planner, demands, ctx.gang_searches.setdefault(request, GangSearch()))
    del ctx.gang_searches[request]
    ctx.budget.left -= len(request.allocations)
    if plan is None:
        return
    running = request.placed()
    moved = [] if request.instances.count(OUTDATED) or request.startable else running
    wanted = [(placement, len(indexes)) for indexes, placement in plan.placements]
    reason, ids = why_replaced(running), {old.index: old.id for old in running}
    if not preempt.make_room(ctx, request, plan.victims, wanted, moved, reason, running):
        if running and not request.allocations:  # Other items may be clean already.
            _replace_all(ctx, request, may_evict=False)
        return
    for old in running:
        lifecycle.end(ctx, old, reason, PENDING)
    ctx.tx.edit(request).attempt += 1
    for indexes, placement in plan.placements:
        lifecycle.place(ctx, request, indexes, placement, ids.get(indexes[0]), announce=False)
    ctx.tx.announce(request.placed())


def _is_held_up(gang: Request) -> bool:
    """Whether some member has to leave, or to sit out a time, before the gang can be placed."""
    return gang.is_broken or gang.instances.count(BACKOFF, EVICTING, BOOKED) > 0


def _may_move_together(request: Request) -> bool:
    """With `same`, no instance can leave the others' domain alone, so all may have to."""
    is_small = len(request.allocations) + request.startable <= limits.GANG_COUNT
    return bool(
        request.requirements.same
        and is_small
        and request.unsettled
        and not request.pinned()
        and not request.instances.count(EVICTING)
    )
