"""Making room for a placement: evicting its victims, and ending the instances that it replaces.

Every preemption and reclaim passes through `evict`, and every move through `move_out`.
"""

from collections.abc import Sequence
from itertools import filterfalse

from scheduler.actions import lifecycle, reserve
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
    """Evicts the victims and ends the `replaced`, for placements of so many instances each.

    Returns whether the room is free now. If it is not, it is kept until the work that has notice
    has left, and the items are clean. A move gives the `replaced` their grace. An update does
    not, since it was asked for. The `resized` stay, and the placements are their new grants.
    """
    cell, evicted = ctx.cell, members(*victims)
    dirty = {each: left for each in (*evicted, *replaced) if (left := cell.to_clean(each))}
    reason = reason or ("drained" if any(each.is_drained for each in replaced) else "replaced")
    moved = replaced if is_move and replaced and cell.grace_of(replaced[0].request) else ()
    if not (victims or moved or dirty):
        return move_out(ctx, replaced, reason)
    move_out(ctx, moved, reason, gives_notice=True)
    request = cell.requests[waiter.owner]
    requirements = request.body.spec.alternative(placements[0][0].alternative)
    is_covered, reclaimed = False, list[Victim]()
    if cell.guaranteed:
        with ctx.tx.trial(without=[each for each in (*replaced, *resized) if not each.notice]):
            asked = cell, request, waiter, requirements
            is_covered = entitlement(*asked, beside_own=True, planned=placements).is_covered
            reclaimed = reclaimed_among(cell, waiter, requirements, victims, placements)
    evict(ctx, waiter, victims, reclaimed)
    leaving = {each: each.leaves_at for each in (*evicted, *moved) if each.notice}
    wanted = {k for p, _ in placements if dirty for k in items_of(p.node, p.grants, p.pools)}
    for each, left in dirty.items():
        if timeouts := [timeout for key, timeout in left if key in wanted]:
            leaving[each] = leaving.get(each, ctx.tx.now) + max(timeouts)
    if not leaving:
        return move_out(ctx, replaced, reason)
    if not any(each.notice for each in leaving) and not leaving.keys().isdisjoint(replaced):
        lifecycle.requeue(ctx, replaced, reason)
    names, is_guaranteed = [each.id for each in leaving], is_covered or bool(reclaimed)
    reserve.keep(ctx, waiter, placements, names, max(leaving.values()), is_guaranteed)
    return False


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
