"""Evicting work for a waiter. Every eviction passes through `evict`."""

from collections.abc import Sequence
from itertools import filterfalse

from scheduler.actions import (
    lifecycle,
    reserve,
)
from scheduler.actions.context import Context
from scheduler.model.entities import Allocation, Placement, Victim, Waiter, items_of
from scheduler.policy.eviction import members, reclaimed_among
from scheduler.policy.guarantees import entitlement
from scheduler.specs.requests import Requirements


def make_room(
    ctx: Context,
    waiter: Waiter,
    victims: Sequence[Victim],
    placements: Sequence[tuple[Placement, int]],
    moved: Sequence[Allocation] = (),
    reason: str = "drained",
    replaced: Sequence[Allocation] = (),
) -> bool:
    """Evicts victims for these placements, each for so many instances.

    Returns whether the room is free now, once the caller has ended the `replaced`. If not, it
    is kept until the victims have left and their items are clean. The `moved` instances of its
    own that have a grace, and `replaced` ones whose items it needs cleaned, count as victims.
    """
    cell, evicted = ctx.cell, members(*victims)
    dirty = {each: left for each in (*evicted, *replaced) if (left := cell.to_clean(each))}
    if not (victims or moved or dirty):
        return True
    if moved and cell.grace_of(moved[0].request):
        lifecycle.end_with_notice(ctx, moved, reason)
    request = cell.requests[waiter.owner]
    requirements = request.body.spec.alternative(placements[0][0].alternative)
    is_covered = entitlement(cell, request, waiter, requirements, beside_own=True).is_covered
    has_reclaimed = evict(ctx, waiter, requirements, victims)
    leaving = {each: each.leaves_at for each in (*evicted, *moved) if each.notice}
    wanted = {k for p, _ in placements if dirty for k in items_of(p.node, p.grants, p.pools)}
    for each, left in dirty.items():
        if timeouts := [timeout for key, timeout in left if key in wanted]:
            leaving[each] = leaving.get(each, ctx.tx.now) + max(timeouts)
    if not leaving:
        return True
    if not any(each.notice for each in leaving) and not leaving.keys().isdisjoint(replaced):
        lifecycle.requeue(ctx, replaced, reason)
    names, is_guaranteed = [each.id for each in leaving], is_covered or has_reclaimed
    reserve.keep(ctx, waiter, placements, names, max(leaving.values()), is_guaranteed)
    return False


def evict(
    ctx: Context,
    waiter: Waiter,
    requirements: Requirements,
    victims: Sequence[Victim],
    deadline: float | None = None,
) -> bool:
    """Ends the victims, or gives them notice. Returns whether any of them is reclaimed."""
    reclaimed = reclaimed_among(ctx.cell, waiter, requirements, victims)
    preempted = members(*filterfalse(set(reclaimed).__contains__, victims))
    lifecycle.end_with_notice(ctx, members(*reclaimed), "reclaimed", waiter.owner, deadline)
    lifecycle.end_with_notice(ctx, preempted, "preempted", waiter.owner, deadline)
    return bool(reclaimed)
