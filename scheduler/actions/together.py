"""Placing, updating or moving all of a request's instances in one decision.

That is done for a gang, and for instances with `same` labels that have to leave their domain.
"""

from msgspec.structs import replace

from scheduler.actions import lifecycle, preempt, reserve
from scheduler.actions.context import Context
from scheduler.events import limits
from scheduler.model.entities import Allocation, Request
from scheduler.model.instances import BACKOFF, BOOKED, EVICTING, OUTDATED, PENDING
from scheduler.search.demands import demands_in_place_of_own, demands_of
from scheduler.search.gangs import GangSearch, plan_afresh, plan_in_place
from scheduler.search.retry_conditions import Wait, doubts, wait_for


def serve_gang(ctx: Context, gang: Request, *, may_evict: bool) -> bool:
    """Updates a gang in place if it can, and otherwise places all its members afresh, or none.

    Returns whether the gang has given notice to victims, and now awaits their room.
    """
    if gang.is_broken:
        lifecycle.break_gang(ctx, gang, PENDING)
    if _is_held_up(gang) or not gang.needs_a_turn:
        return False
    has_changed, running = gang.instances.count(PENDING, OUTDATED) > 0, gang.allocations.values()
    may_stay = has_changed and running and all(each.runs_the_latest for each in running)
    is_new_search = gang not in ctx.gang_searches
    if may_stay and is_new_search and _update_in_place(ctx, gang, may_evict=may_evict):
        has_changed = False  # It may still have to leave a draining node, which evicts nobody.
    if gang.needs_a_turn and may_place_gang(gang) and not (may_stay and is_only_longer(ctx, gang)):
        may_evict = may_evict and has_changed and not reserve.rooms_for(ctx, gang)
        return place_afresh(ctx, gang, may_evict=may_evict)
    return False


def place_afresh(ctx: Context, request: Request, *, may_evict: bool) -> bool:
    """Plans all instances as if the running ones were gone, and starts them again if that fits.

    Returns True if the instances cannot start yet, and now await the room of their victims.
    """
    search = ctx.gang_searches.setdefault(request, GangSearch())
    demands = demands_in_place_of_own(ctx.cell, request, may_evict=may_evict)
    plan = plan_afresh(ctx.planner, demands, search)
    del ctx.gang_searches[request]
    ctx.budget.left -= len(request.allocations)
    if plan is None:
        return False
    running, is_move = (
        request.placed(),
        not (request.instances.count(OUTDATED) or request.startable),
    )
    wanted = [(placement, len(indexes)) for indexes, placement in plan.placements]
    if not preempt.make_room(ctx, request, plan.victims, wanted, running, is_move=is_move):
        return True
    ctx.tx.edit(request).attempt += 1
    ids = {old.index: old.id for old in running}
    for indexes, placement in plan.placements:
        lifecycle.place(ctx, request, indexes, placement, ids.get(indexes[0]), announce=False)
    ctx.tx.announce(request.placed())
    return False


def wait(ctx: Context, request: Request) -> Wait:
    """What a request lacks to place all of its instances at once."""
    running = request.placed()
    size, has_changed = len(running) + request.startable, bool(request.unplaced)
    may_evict = has_changed and request.is_gang and not reserve.rooms_for(ctx, request)
    demands = demands_in_place_of_own(ctx.cell, request, may_evict=may_evict)
    demands = [replace(each, instances=size) for each in demands]
    with ctx.tx.trial(without=running):
        wait = Wait.for_any(wait_for(ctx.planner, each, running, size) for each in demands)
    if running:
        ctx.updates.cohorts(request)  # So that room on its own nodes wakes it.
        if has_changed:  # It might be updated in place.
            wait.extend(Wait.for_any(doubts(ctx.planner, each) for each in demands))
    return wait


def may_place_gang(gang: Request) -> bool:
    return not (_is_held_up(gang) or gang.pinned())


def may_move_as_one(request: Request) -> bool:
    """Whether all instances may move together. With `same`, none can leave the domain alone."""
    is_small = len(request.allocations) + request.startable <= limits.GANG_COUNT
    return bool(
        request.requirements.same
        and is_small
        and request.unsettled
        and not request.pinned()
        and not request.instances.count(EVICTING)
        and _may_all_go_out(request)
    )


def is_only_longer(ctx: Context, request: Request) -> bool:
    """Whether an update only lengthens `run_for`, which is no reason to start again."""
    if request.startable or not request.instances.count(OUTDATED):
        return False
    with ctx.tx.trial(without=[first := request.placed()[0]]):
        own = ctx.planner.alternative_of(demands_of(request), first)
        return own is not None and ctx.planner.is_only_longer(own, first)


def _may_all_go_out(request: Request) -> bool:
    most = request.body.spec.max_unavailable
    return most is None or len(request.out.union(request.allocations)) <= most


def _update_in_place(ctx: Context, gang: Request, *, may_evict: bool) -> bool:
    """Updates the running members on their nodes and adds any new ones, or returns False."""
    demands = demands_in_place_of_own(ctx.cell, gang, may_evict=may_evict)
    with ctx.tx.trial(without=[first := gang.placed()[0]]):
        own = ctx.planner.alternative_of(demands, first)
    if own is None or (plan := plan_in_place(ctx.planner, own)) is None:
        return False
    placed: list[Allocation] = []
    for indexes, placement in plan.placements:
        if old := gang.allocations.get(indexes[0]):
            placed.append(lifecycle.resize(ctx, old, placement))
        else:
            placed += lifecycle.place(ctx, gang, indexes, placement, announce=False)
    ctx.tx.edit(gang).attempt = gang.attempt or 1
    ctx.tx.announce(placed)
    return True


def _is_held_up(gang: Request) -> bool:
    """Whether some member has to leave, or to sit out a delay, before the gang can be placed."""
    return gang.is_broken or gang.instances.count(BACKOFF, EVICTING, BOOKED) > 0
