"""Serving a request: updating and moving its running instances, and placing those that wait."""

from scheduler.engine import allocations
from scheduler.engine.context import Context
from scheduler.filters.pipeline import Demand
from scheduler.model.entities import Allocation, Request
from scheduler.placement.demands import demand_of
from scheduler.placement.planner import find_slot, slot_in_place
from scheduler.placement.preemption import find_victims


def serve(ctx: Context, request: Request) -> None:
    demand = demand_of(request)
    if request.stale or request.moving:
        for index in sorted(request.stale.keys() | request.moving.keys()):
            if ctx.budget <= 0:
                return
            _resettle(ctx, demand, request.allocations[index])
    picker = ctx.picker
    for index in sorted(request.waiting):
        if ctx.budget <= 0:
            return
        slot = find_slot(picker, demand)
        if slot is None and (victims := find_victims(picker, demand)):
            allocations.evict(ctx, victims, request.id)
            slot = find_slot(picker, demand)
        if slot is None:
            return
        allocations.announce(ctx, allocations.grant(ctx, request, index, slot))
        ctx.outcome.requests.add(request.id)


def _resettle(ctx: Context, demand: Demand, old: Allocation) -> None:
    request = old.request
    if _update_or_move(ctx, demand, old) or old.index not in request.stale:
        return  # A drain waits for room; it evicts nobody.
    with ctx.cell.without([old]):
        victims = find_victims(ctx.picker, demand, old)
    if victims:
        allocations.evict(ctx, victims, request.id)
        _update_or_move(ctx, demand, old)


def _update_or_move(ctx: Context, demand: Demand, old: Allocation) -> bool:
    request, picker = old.request, ctx.picker
    draining = old.index in request.moving
    may_stay = old.index in request.stale and old.meta == request.meta
    with ctx.cell.without([old]):
        here = slot_in_place(picker, demand, old) if may_stay else None
        elsewhere = find_slot(picker, demand, old) if here is None or draining else None
    if elsewhere:
        allocations.end(ctx, old, "drained" if draining else "replaced")
        allocations.announce(ctx, allocations.grant(ctx, request, old.index, elsewhere, old.id))
    elif here:
        allocations.announce(ctx, allocations.update(ctx, old, here))
    return bool(here or elsewhere)
