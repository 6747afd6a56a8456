"""Serving a request: updating and moving its running instances, and placing those that wait."""

from scheduler.engine import allocations, gangs
from scheduler.engine.context import Context
from scheduler.filters.pipeline import Demand
from scheduler.model.entities import Allocation, Request
from scheduler.placement.board import Board
from scheduler.placement.demands import demand_of
from scheduler.placement.planner import deciding_board, find_slot, slot_in_place
from scheduler.placement.preemption import could_preempt, find_victims
from scheduler.placement.victims import Victim


def serve(ctx: Context, request: Request) -> None:
    if request.stale or request.moving:
        _resettle_all(ctx, request)
    if ctx.cell.hold is None and (board := deciding_board(ctx.picker, request)):
        _place_by_board(ctx, request, board)
    if request.waiting:
        _place_by_search(ctx, request)


def _place_by_board(ctx: Context, request: Request, board: Board) -> None:
    """The common case, and so worth a short cut. It leaves preemption to the search."""
    strategy, needs = board.strategy, request.body.spec.placement.network
    indexes = sorted(request.waiting)
    left = len(indexes)
    while left and ctx.budget > 0:
        node, ranked_by = (
            ctx.picker.pick_near(needs[0], board) if needs else (board.best(), strategy.name)
        )
        if node is None:
            return
        run = 1 if left == 1 or needs else min(left, ctx.budget, strategy.run(node))
        first, left = len(indexes) - left, left - run
        slot = (node, strategy.grants(node), (), ranked_by)
        allocations.place(ctx, request, indexes[first : first + run], slot)


def _place_by_search(ctx: Context, request: Request) -> None:
    picker, demand = ctx.picker, demand_of(request)
    for index in sorted(request.waiting):
        if ctx.budget <= 0:
            return
        slot = find_slot(picker, demand)
        if slot is None and (victims := find_victims(picker, demand)):
            _evict(ctx, victims, request)
            slot = find_slot(picker, demand)
        if slot is None:
            return
        allocations.place(ctx, request, [index], slot)


def _resettle_all(ctx: Context, request: Request) -> None:
    demand = demand_of(request)
    for index in _worth_trying(ctx, demand):
        if ctx.budget <= 0:
            return
        _resettle(ctx, demand, request.allocations[index])
    if demand.placement.same and (request.stale or request.moving):
        gangs.move_together(ctx, request)  # One by one, each is tied to where the rest are.
    request.tried_at = (ctx.rules, ctx.cell.table.changes.end)


def _worth_trying(ctx: Context, demand: Demand) -> list[int]:
    """While no node has room, an instance can only be helped by a change on its own node."""
    request, cell, picker = demand.request, ctx.cell, ctx.picker
    unsettled = request.stale.keys() | request.moving.keys()
    rules, position = request.tried_at
    changed = cell.table.changes.since(position) if rules == ctx.rules else None
    if (
        changed is None
        or demand.placement.network
        or (board := deciding_board(picker, request)) is None
        or could_preempt(cell, demand)
        or board.best()
    ):
        return sorted(unsettled)
    nodes = filter(None, (cell.table.nodes[row] for row in set(changed)))
    nearby = (each for node in nodes for each in node.allocations.values())
    return sorted(unsettled & {each.index for each in nearby if each.request is request})


def _evict(ctx: Context, victims: list[Victim], request: Request) -> None:
    allocations.evict(ctx, victims, request.id)
    ctx.charge_searches()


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
