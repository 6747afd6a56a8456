"""Serving a request: updating and moving its running instances, and placing those that wait."""

from scheduler.engine import allocations, gangs
from scheduler.engine.context import Context
from scheduler.filters.pipeline import Demand
from scheduler.model.entities import Allocation, Request
from scheduler.placement.demands import demand_of
from scheduler.placement.planner import (
    best_slot,
    deciding_board,
    depends_on_nodes_alone,
    find_slot,
    slot_in_place,
)
from scheduler.placement.preemption import could_preempt, find_victims
from scheduler.placement.victims import Victim

_VICTIMS_PER_PLACEMENT = 16  # Weighing this many takes about as long as a placement.


def serve(ctx: Context, request: Request) -> None:
    demand = demand_of(request)
    if request.stale or request.moving:
        for index in _worth_trying(ctx, demand):
            if ctx.budget <= 0:
                return
            _resettle(ctx, demand, request.allocations[index])
        if demand.placement.same and (request.stale or request.moving):
            gangs.move_together(ctx, request)  # One by one, each is tied to where the rest are.
        request.tried_at = (ctx.rules, ctx.cell.table.changes.end)
    picker = ctx.picker
    board = deciding_board(picker, demand)
    for index in sorted(request.waiting):
        if ctx.budget <= 0:
            return
        slot = best_slot(board) if board else find_slot(picker, demand)
        if slot is None and (victims := find_victims(picker, demand)):
            _evict(ctx, victims, request)
            slot = find_slot(picker, demand)
        if slot is None:
            return
        allocations.announce(ctx, allocations.grant(ctx, request, index, slot))
        ctx.outcome.requests.add(request.id)


def _worth_trying(ctx: Context, demand: Demand) -> list[int]:
    """While no node has room, an instance can only be helped by a change on its own node."""
    request, cell, picker = demand.request, ctx.cell, ctx.picker
    unsettled = request.stale.keys() | request.moving.keys()
    rules, position = request.tried_at
    changed = cell.table.changes.since(position) if rules == ctx.rules else None
    if (
        changed is None
        or not depends_on_nodes_alone(picker, demand)
        or could_preempt(cell, demand)
        or picker.board(demand.placement).best()
    ):
        return sorted(unsettled)
    nodes = filter(None, (cell.table.nodes[row] for row in set(changed)))
    nearby = (each for node in nodes for each in node.allocations.values())
    return sorted(unsettled & {each.index for each in nearby if each.request is request})


def _evict(ctx: Context, victims: list[Victim], request: Request) -> None:
    """The search is charged to the step, so that costly ones cannot hold up the loop."""
    allocations.evict(ctx, victims, request.id)
    ctx.budget -= ctx.picker.effort // _VICTIMS_PER_PLACEMENT
    ctx.picker.effort = 0


def _resettle(ctx: Context, demand: Demand, old: Allocation) -> None:
    request = old.request
    if _update_or_move(ctx, demand, old) or old.index not in request.stale:
        return  # A drain waits for room; it evicts nobody.
    with ctx.cell.without([old]):
        victims = find_victims(ctx.picker, demand, old)
    if victims:
        _evict(ctx, victims, request)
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
