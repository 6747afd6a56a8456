"""Serving a gang: all of it is placed, updated or moved in one step, or none."""

from scheduler.engine import allocations
from scheduler.engine.context import Context
from scheduler.events import limits
from scheduler.model.entities import Request
from scheduler.placement.demands import demand_of
from scheduler.placement.gangs import GangPlan, plan_afresh, plan_in_place


def serve(ctx: Context, request: Request) -> None:
    changed = bool(request.waiting or request.stale)
    if not (changed or request.moving):
        return
    demand, running = demand_of(request), request.allocations.values()
    may_stay = changed and running and all(each.meta == request.meta for each in running)
    if may_stay and (plan := plan_in_place(ctx.picker, demand)):
        _update(ctx, request, plan)
        if not request.moving:
            return
        changed = False
    if plan := plan_afresh(ctx.picker, demand, preempt=changed):
        _replace(ctx, request, plan)


def move_together(ctx: Context, request: Request) -> None:
    """For a request that is no gang, but has to move like one."""
    is_small = len(request.allocations) + len(request.waiting) <= limits.GANG_COUNT
    if is_small and (plan := plan_afresh(ctx.picker, demand_of(request), preempt=False)):
        _replace(ctx, request, plan)


def _update(ctx: Context, request: Request, plan: GangPlan) -> None:
    placed = [
        allocations.update(ctx, old, slot)
        if (old := request.allocations.get(index))
        else allocations.grant(ctx, request, index, slot)
        for index, slot in plan.slots.items()
    ]
    request.attempt = request.attempt or 1
    ctx.save(request)
    for allocation in placed:
        allocations.announce(ctx, allocation)


def _replace(ctx: Context, request: Request, plan: GangPlan) -> None:
    allocations.evict(ctx, plan.victims, request.id)
    reason = "drained" if request.moving else "replaced"
    replaced = {old.index: old.id for old in request.allocations.values()}
    for old in allocations.in_order(request):
        allocations.end(ctx, old, reason)
    request.attempt += 1
    ctx.save(request)
    for index, slot in plan.slots.items():
        allocations.grant(ctx, request, index, slot, replaced.get(index))
    for allocation in allocations.in_order(request):
        allocations.announce(ctx, allocation)
