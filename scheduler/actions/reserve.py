"""Keeping room for a waiter while its victims have notice, or its items are being cleaned.

- A request with `max_skew`, `same` or a network need of another request awaits room for only one
  instance at a time.
- The waiter evicts no more for the instances whose room is kept, and its `wait` drops none of them.
  A gang is placed once all its victims are gone.
- The room is for the alternative that evicted. If another fits meanwhile, the waiter takes that,
  and the notices stand.
- An instance whose victims get notice starts late, and must still end before any promise that binds
  it. If it would not, it takes other victims or waits.
"""

from collections.abc import Sequence
from functools import partial

from scheduler.actions.context import Context
from scheduler.model import edits
from scheduler.model.cell import Cell
from scheduler.model.entities import Node, Placement, Request, Waiter, items_of
from scheduler.model.instances import EVICTING, MIGRATING
from scheduler.model.item_status import Cleanup
from scheduler.model.timeline import EVICTION, LATENESS, Reservation
from scheduler.model.timers import Timer, Timers

MOST_AWAITED = 256  # Instances of one request, unless it is a gang. The rest evict afterwards.


def rooms_for(ctx: Context, waiter: Waiter) -> Sequence[Reservation]:
    """The reservations that keep room for a waiter until its victims have left."""
    return ctx.cell.timelines.kept_for(waiter, EVICTION) if waiter.standing else ()


def is_awaited_for(ctx: Context, request: Request) -> bool:
    """Whether room is being made for a request, or for any caller of its service."""
    return any(rooms_for(ctx, w) for w in ctx.cell.timelines.held if w.owner == request.id)


def keep_until_clean(
    ctx: Context, request: Request, placements: Sequence[tuple[Placement, int]], is_guaranteed: bool
) -> None:
    """Keeps room whose items are still being cleaned."""
    cell = ctx.cell
    names = sorted({name for each, _ in placements for name in awaits_cleanup(cell, each)})
    most = max([timeout for name in names for _, timeout in cell.items.cleanups[name].items])
    keep(ctx, request, placements, names, ctx.tx.now + most, is_guaranteed)


def keep(
    ctx: Context,
    waiter: Waiter,
    placements: Sequence[tuple[Placement, int]],
    victims: list[str],
    start: float,
    is_guaranteed: bool,
) -> None:
    """Keeps the room of these placements until the allocations named in `victims` have left."""
    wanted = ctx.cell.requests[waiter.owner].body.spec.alternative(placements[0][0].alternative)
    owner = EVICTION, waiter, wanted.tenant
    window = start, max(wanted.ends_at(start), start) + LATENESS
    rooms = [Reservation(*owner, p.node, p.grants, p.pools, *window, n) for p, n in placements]
    for room in rooms:
        room.is_guaranteed, room.alternative = is_guaranteed, wanted.alternative
    rooms[0].victims = tuple(victims)
    edits.set_reservations(ctx.tx, waiter, [*rooms_for(ctx, waiter), *rooms])
    index_victims(ctx, rooms)
    ctx.budget.has_decided = True


def forget_node(ctx: Context, node: Node) -> None:
    """Gives up the evictors' reservations on a node that is removed."""
    for room in list(ctx.cell.timelines.of(node).reservations):
        if room.purpose is EVICTION and (rooms := rooms_for(ctx, room.waiter)):
            edits.set_reservations(
                ctx.tx, room.waiter, [each for each in rooms if each.node is not node]
            )
            ctx.enqueue(room.waiter)


def use(ctx: Context, request: Request, node: Node, instances: int) -> None:
    """Gives up the reservations that are not needed once `instances` are placed on a node."""
    rooms = sorted(
        rooms_for(ctx, request), key=lambda r: (r.node is not node, not _is_free(ctx, r))
    )
    used = min(instances, sum([each.node is node for each in rooms]))
    wanted = request.placeable + request.instances.count(MIGRATING, EVICTING) - instances
    edits.set_reservations(ctx.tx, request, rooms[max(used, len(rooms) - wanted) :])


def after_turn(ctx: Context, waiter: Waiter) -> bool:
    """Gives up the reservations whose victims have left, since the waiter has had its turn.

    Returns whether there were any.
    """
    rooms = rooms_for(ctx, waiter)
    left: Sequence[Reservation] = [each for each in rooms if not _is_free(ctx, each)]
    if isinstance(waiter, Request) and waiter.is_gang:  # A gang keeps all its room or none.
        is_wanted = waiter.unplaced or waiter.instances.count(EVICTING)
        left = rooms if left and is_wanted else ()
    if len(left) < len(rooms):
        edits.set_reservations(ctx.tx, waiter, left)
    return len(left) < len(rooms)


def give_up(ctx: Context, waiter: Waiter) -> None:
    """Ends a waiter's hold or awaited room, because it has changed or closed. Notices stand."""
    if waiter.standing:
        edits.set_reservations(ctx.tx, waiter, ())


def _is_free(ctx: Context, room: Reservation) -> bool:
    return not any(map(partial(_is_awaited, ctx), room.victims))


def _is_awaited(ctx: Context, victim: str) -> bool:
    if left := ctx.cell.allocations.get(victim):
        return not (left.handover and left.is_pinned)
    return victim in ctx.cell.items.cleanups


def index_victims(ctx: Context, rooms: Sequence[Reservation]) -> None:
    """Records the victims of these reservations, so that their end wakes the waiters."""
    for room in rooms:
        for victim in filter(partial(_is_awaited, ctx), room.victims):
            ctx.awaited.setdefault(victim, {})[room.waiter] = None


def victim_left(ctx: Context, victim: str) -> None:
    """Acts on the end of an allocation that had notice, or of its cleanup."""
    is_dirty = _is_awaited(ctx, victim)
    for waiter in list(ctx.awaited.get(victim, ())) if is_dirty else ctx.awaited.pop(victim, ()):
        if any(r.victims and (is_dirty or _is_free(ctx, r)) for r in rooms_for(ctx, waiter)):
            ctx.enqueue(waiter)
            if isinstance(waiter, Request):
                ctx.updates.forget(waiter)


def await_cleanup(timers: Timers, allocation: str, cleanup: Cleanup) -> None:
    for timeout in {timeout for _, timeout in cleanup.items}:
        timers.start(Timer.CLEANUP, (allocation, timeout), timeout)


def awaits_cleanup(cell: Cell, placement: Placement) -> list[str]:
    """The ended allocations whose cleanup some of a placement's items still await."""
    keys = (
        items_of(placement.node, placement.grants, placement.pools) if cell.items.cleanups else ()
    )
    return [name for key in keys for name in cell.items.of(key).dirty]
