"""Keeping what an ended allocation held, until its holder confirms that it has stopped."""

from collections.abc import Iterable, Sequence
from math import inf

from msgspec.structs import replace

from scheduler.actions import reserve, syncs
from scheduler.actions.context import Context
from scheduler.model import stopping
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Handover, Node, Placement
from scheduler.model.timers import Timer


def begin(ctx: Context, ended: Allocation, holder: str, *, is_lost: bool) -> None:
    """Keeps the grants of an allocation that was released a moment ago."""
    request, now = ended.request, ctx.tx.now
    if holder == "client":
        tenant, ttl = request.requirements.tenant, request.body.spec.ttl
        terms = Handover(holder, now, tenant, request.tokens, ttl)
    else:
        lost_after = request.requirements.lost_after
        terms = Handover(holder, now, lost_after=None if lost_after == inf else lost_after)
    left = stopping.of(ended, terms)
    if is_lost and holder == "node":
        left.pools = ()  # Its `lost_after` has passed.
    if ended.node.down and holder == "node":
        left.notice, left.leaves_at = None, inf
    ctx.tx.set_stopping(None, left)
    set_timers(ctx, left)


def set_timers(ctx: Context, left: Allocation) -> None:
    if (terms := left.handover) is None:
        return
    if left.notice:
        ctx.timers.at(Timer.OVERDUE, left.id, terms.since + max(ctx.cell.max_grace, 1.0))
    ctx.timers.set(Timer.HOLDER_TTL, left.id, terms.ttl)
    if left.node.down and left.pools and terms.holder == "node":
        ctx.timers.set(Timer.LOST_AFTER, left.id, terms.lost_after)


def confirm(ctx: Context, left: Allocation) -> None:
    """Frees the grants of an allocation whose holder has stopped."""
    for kind in (Timer.OVERDUE, Timer.HOLDER_TTL, Timer.LOST_AFTER):
        ctx.timers.cancel(kind, left.id)
    ctx.tx.set_stopping(left, None)
    reserve.victim_left(ctx, left.id)
    if left.awaits("client") and (cleanup := ctx.cell.items.cleanups.get(left.id)):
        # The node may clean the items only now, and learns that from `assigned`.
        reserve.await_cleanup(ctx.timers, left.id, cleanup)
        syncs.begin(ctx, left.node.id)


def ttl_passed(ctx: Context, allocation_id: str) -> None:
    confirm(ctx, ctx.cell.allocations[allocation_id])


def overdue(ctx: Context, allocation_id: str) -> None:
    """Stops counting on a stopping allocation's room. Its evictors look for other room."""
    left = ctx.cell.allocations[allocation_id]
    ctx.timers.cancel(Timer.OVERDUE, left.id)
    if left.notice:
        ctx.tx.set_stopping(left, replace(left, notice=None, leaves_at=inf))
        reserve.victim_left(ctx, left.id)


def node_went_down(ctx: Context, node: Node) -> None:
    for each in node.stopping:
        overdue(ctx, each.id)
        set_timers(ctx, ctx.cell.allocations[each.id])


def lose(ctx: Context, left: Allocation) -> None:
    """Frees the pool grants of a stopping allocation whose node was down for its `lost_after`."""
    ctx.tx.set_stopping(left, replace(left, pools=()))


def of_client(cell: Cell, name: str, token: str | None) -> list[Allocation]:
    """The stopping allocations of a request that the sender of this token has to confirm."""
    return [
        each
        for each in cell.stopping.get(name, ())
        if each.handover and each.awaits("client") and token in each.handover.tokens
    ]


def in_the_way(
    cell: Cell, ended: Iterable[Allocation], placements: Sequence[tuple[Placement, int]]
) -> list[Allocation]:
    """The `ended` allocations that are still stopping on these placements' nodes or pools."""
    if not cell.stopping:
        return []
    nodes = {each.node for each, _ in placements}
    pools = {grant.resource for each, _ in placements for grant in each.pools}
    return [
        left
        for left in filter(None, [cell.allocations.get(each.id) for each in ended])
        if left.handover and (left.node in nodes or any(g.resource in pools for g in left.pools))
    ]
