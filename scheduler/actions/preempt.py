"""Making room for a placement: evicting its victims, and ending the instances that it replaces.

Every preemption and reclaim passes through `evict`, and every move through `move_out`.
"""

from collections.abc import Sequence
from itertools import filterfalse

from scheduler.actions import handover, lifecycle, reserve
from scheduler.actions.context import Context
from scheduler.model.entities import Allocation, Placement, Victim, Waiter, items_of
from scheduler.model.instances import PENDING
from scheduler.policy.eviction import members, reclaimed_among
from scheduler.policy.guarantees import entitlement


def make_room(
    ctx: Context,
    waiter: Waiter,
    victims: Sequence[Victim],
    placements: Sequence[tuple[Placement, int]],
    replaced: Sequence[Allocation] = (),
    *,
    resized: Sequence[Allocation] = (),
    is_move: bool = False,
    reason: str | None = None,
) -> bool:
    """Evicts the victims and ends the `replaced` allocations. Returns whether the room is free.

    Each placement comes with its number of instances. If the room is not free yet, it is kept until
    the work that has notice has left, its holders have stopped, and the items are clean.

    A move gives the `replaced` allocations their grace. An update does not, since the user asked
    for it. The `resized` allocations stay, and the placements are their new grants.
    """
    cell, evicted = ctx.cell, members(*victims)
    dirty = {each: left for each in (*evicted, *replaced) if (left := cell.to_clean(each))}
    reason = reason or ("drained" if any(each.is_drained for each in replaced) else "replaced")
    moved = replaced if is_move and replaced and cell.grace_of(replaced[0].request) else ()
    if not (victims or moved or dirty or any(each.confirmer for each in replaced)):
        return move_out(ctx, replaced, reason)
    move_out(ctx, moved, reason, gives_notice=True)
    is_guaranteed, reclaimed = _standing(ctx, waiter, victims, placements, [*replaced, *resized])
    evict(ctx, waiter, victims, reclaimed)
    leaving = {each: each.leaves_at for each in (*evicted, *moved) if each.notice}
    has_notice = bool(leaving)
    wanted = {k for p, _ in placements if dirty for k in items_of(p.node, p.grants, p.pools)}
    for each, left in dirty.items():
        if timeouts := [timeout for key, timeout in left if key in wanted]:
            leaving[each] = leaving.get(each, ctx.tx.now) + max(timeouts)
    stopping = handover.in_the_way(cell, evicted, placements)
    if not (leaving or stopping):
        move_out(ctx, replaced, reason)
        if not (stopping := handover.in_the_way(cell, replaced, placements)):
            return True
    elif not has_notice and not leaving.keys().isdisjoint(replaced):
        lifecycle.requeue(ctx, replaced, reason)
    names = list(dict.fromkeys([each.id for each in (*leaving, *stopping)]))
    start = max([ctx.tx.now, *leaving.values()])
    reserve.keep(ctx, waiter, placements, names, start, is_guaranteed)
    return False


def _standing(
    ctx: Context,
    waiter: Waiter,
    victims: Sequence[Victim],
    placements: Sequence[tuple[Placement, int]],
    olds: Sequence[Allocation],
) -> tuple[bool, list[Victim]]:
    """Whether a guarantee backs the placements, and which victims are reclaimed for it."""
    cell = ctx.cell
    if not cell.guaranteed:
        return False, []
    request = cell.requests[waiter.owner]
    wanted = request.body.spec.alternative(placements[0][0].alternative)
    with ctx.tx.trial(without=[each for each in olds if not each.notice]):
        entitled = entitlement(cell, request, waiter, wanted, beside_own=True, planned=placements)
        reclaimed = reclaimed_among(cell, waiter, wanted, victims, placements)
    return entitled.is_covered or bool(reclaimed), reclaimed


def move_out(
    ctx: Context, allocations: Sequence[Allocation], reason: str, *, gives_notice: bool = False
) -> bool:
    """Ends instances of one request that are to start elsewhere. Returns whether they are gone."""
    if gives_notice and allocations and ctx.cell.grace_of(allocations[0].request):
        lifecycle.end_with_notice(ctx, allocations, reason)
        return False
    for each in allocations:
        lifecycle.end(ctx, each, reason, PENDING)
    return True


def evict(
    ctx: Context,
    waiter: Waiter,
    victims: Sequence[Victim],
    reclaimed: Sequence[Victim],
    deadline: float | None = None,
) -> None:
    """Ends the victims, or gives them notice. Those that are not `reclaimed` are preempted."""
    preempted = members(*filterfalse(set(reclaimed).__contains__, victims))
    lifecycle.end_with_notice(ctx, members(*reclaimed), "reclaimed", waiter.owner, deadline)
    lifecycle.end_with_notice(ctx, preempted, "preempted", waiter.owner, deadline)
