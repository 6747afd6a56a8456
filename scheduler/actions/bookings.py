"""Requests with `start_at`: booking their windows, and clearing and starting them.

A changed booking is booked again ahead of any other request, so asking for less keeps its window.
`wait` limits any time for which a booking is pending.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from math import inf

from msgspec.structs import replace

from scheduler.actions import lifecycle
from scheduler.actions.context import Context
from scheduler.actions.reserve import awaits_cleanup
from scheduler.model import edits
from scheduler.model.announcements import as_booked
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Placement, Request, Waiter
from scheduler.model.instances import BACKOFF, BOOKED, PENDING
from scheduler.model.timeline import BOOKING, Owner, Reservation
from scheduler.model.timers import Timer, Timers
from scheduler.policy import quotas, scopes
from scheduler.policy.eviction import members
from scheduler.policy.filters.labels import Same
from scheduler.policy.reservations import binds_booking
from scheduler.search.booking_plans import plan_booking, plan_line
from scheduler.search.demands import demand_of, demands_of
from scheduler.search.lost_bookings import Lost, lost_bookings
from scheduler.search.reservation_victims import in_the_way_of
from scheduler.search.retry_conditions import Wait, wait_for_window


def open(ctx: Context, request: Request) -> None:
    """Sets the timers of a request that is new or changed."""
    close(ctx, request)
    set_timers(ctx.cell, ctx.timers, request)


def close(ctx: Context, request: Request) -> None:
    for kind in (Timer.START, Timer.MAKE_WAY):
        ctx.timers.cancel(kind, request.id)


def book(ctx: Context, request: Request, since: int | None = None) -> None:
    """Books as many pending instances as can have the window, and puts the rest in line.

    Work with a serial above `since` came after the booking, and is no obstacle if it is
    preemptible.
    """
    timelines = ctx.cell.timelines
    line = timelines.in_line(request)
    since = min([each.serial for each in line], default=since)
    while request.pending and (found := plan_booking(ctx.planner, request, since)):
        for each in found:
            ctx.tx.move(request, range(each.index, each.index + each.count), BOOKED)
        edits.set_reservations(ctx.tx, request, [*timelines.windows_of(request), *found])
        _announce(ctx, request, found)
        _push_back_lines(ctx, request, found)
        open(ctx, request)
        for owner in dict.fromkeys([o for each in found for o in timelines.owners_of(each)]):
            # A booking that starts within this window may now be short of room.
            lifecycle.schedule_booking_evictions(ctx, owner, found[0].start, found[0].end)
    shorten_line(ctx, request)
    in_line = sum([each.count for each in timelines.in_line(request)])
    if in_line < len(request.pending):
        line = plan_line(ctx.planner, request, since)
        if sum([each.count for each in line]) > in_line:
            edits.set_reservations(ctx.tx, request, [*timelines.windows_of(request), *line])
            _push_back_lines(ctx, request, line)


def _push_back_lines(ctx: Context, request: Request, taken: Sequence[Reservation]) -> None:
    """Requeues the bookings of a lower priority that were in line for any of the `taken` room."""
    timelines, passed = ctx.cell.timelines, dict[Waiter, None]()
    for owner in dict.fromkeys([o for each in taken for o in timelines.owners_of(each)]):
        for other in timelines.of(owner).reservations:
            overlaps = other.start < taken[0].end and taken[0].start < other.end
            if other.purpose is BOOKING and overlaps and not binds_booking(other, request.priority):
                passed[other.waiter] = None
    for waiter in passed:
        edits.set_reservations(ctx.tx, waiter, timelines.windows_of(waiter))
        ctx.enqueue(waiter)


def keep_for_retry(ctx: Context, failed: Allocation) -> None:
    """Keeps the room of an instance that has failed, or of its gang, for the retry.

    The room is not kept if it is for an earlier revision, or could not be booked any more.
    """
    request, wanted = failed.request, failed.request.requirements
    ended = request.placed() if request.is_gang else [failed]
    if any(each.revision != request.revision for each in ended):
        return
    owner, window = (BOOKING, request, wanted.tenant), (wanted.start_at or 0.0, failed.ends_at)
    rooms = [
        Reservation(*owner, each.node, each.grants, each.pools, *window, is_sure=False)
        for each in ended
    ]
    for room in rooms:
        room.serial, room.is_overdue = ctx.cell.serial, True
        room.alternative = failed.alternative
    edits.set_reservations(ctx.tx, request, [*_reservations_of(ctx, request), *rooms])
    providers: list[Owner] = [room.node for room in rooms]
    providers += [("pool", grant.resource) for room in rooms for grant in room.pools]
    for provider in dict.fromkeys(providers):
        _requeue_lost(ctx, provider)


def start_late(ctx: Context, request: Request) -> bool:
    """Places pending instances in the room that they are in line for, once the window is open.

    Returns whether any instance was placed, or any work was evicted.
    """
    line = ctx.cell.timelines.in_line(request)
    allowed = _allowed(ctx, request, line)
    if request.pending and len(_placeable(ctx, request, allowed)) < len(allowed):
        victims = members(*in_the_way_of(ctx.planner, allowed, is_due=True))
        lifecycle.end_with_notice(ctx, victims, "booked", request.id)
    ready = _startable(ctx, request, line if request.is_gang else _split_line(ctx, request))
    if not request.is_gang or sum([each.count for each in ready]) == len(request.pending):
        _place(ctx, request, ready)
    return ctx.budget.has_decided


def _split_line(ctx: Context, request: Request) -> list[Reservation]:
    """Splits each reservation in line of which only a part is free now. Returns the new line."""
    timelines, line = ctx.cell.timelines, []
    with ctx.tx.trial():
        for each in timelines.in_line(request):
            one, free = replace(each, count=1), 0
            while free < each.count and _place_in_trial(ctx, request, one):
                free += 1
            if 0 < free < each.count:
                line += [replace(each, count=free), replace(each, count=each.count - free)]
            else:
                line.append(each)
    edits.set_reservations(ctx.tx, request, [*timelines.windows_of(request), *line])
    return line


def _allowed(ctx: Context, request: Request, line: Sequence[Reservation]) -> list[Reservation]:
    """The part of a line that is within the limit on work that is not preemptible.

    No eviction cures that limit, so nothing is evicted for the rest.
    """
    cell, found, count = ctx.cell, [], 0
    for each in line:
        wanted = cell.requirements_of(each)
        if each.was_booked or not quotas.over_non_preemptible_limit(
            cell, wanted, count + each.count
        ):
            found.append(each)
            count += each.count
    return [] if request.is_gang and len(found) < len(line) else found


def shorten_line(ctx: Context, request: Request) -> None:
    """Gives up the room in line that no waiting instance needs any more, or could use."""
    kept, wanted = [], request.instances.count(PENDING, BACKOFF)
    on_node = Counter([each.node for each in request.allocations.values()])
    for each in _reservations_of(ctx, request):
        count = each.count
        if not each.is_sure:
            count = min(count, wanted, _places_left(ctx.cell, request, each, on_node[each.node]))
            wanted -= count
        if count:
            kept.append(each if count == each.count else replace(each, count=count))
            on_node[each.node] += count
    edits.set_reservations(ctx.tx, request, kept)


def _places_left(cell: Cell, request: Request, line: Reservation, taken: int) -> int:
    """How many of a line's instances `same` and `max_per_node` allow, with `taken` on its node.

    The request's other instances may have gone to other room since the line was planned.
    """
    wanted = cell.requirements_of(line)
    if wanted.same:
        booked = (each.node for each in cell.timelines.booked[request] if each.is_sure)
        anchor = demand_of(request, wanted).anchor or next(booked, None)
        if not all(Same(cell, label, anchor).passes(line.node) for label in wanted.same):
            return 0
    return line.count if wanted.max_per_node is None else max(wanted.max_per_node - taken, 0)


def take_back(ctx: Context, request: Request) -> int | None:
    """Cancels the bookings of a request that is changing. Returns their `since` for `book`."""
    serial = min([each.serial for each in _reservations_of(ctx, request)], default=None)
    cancel(ctx, request)
    return serial


def wait(ctx: Context, request: Request) -> Wait:
    """What a booking that has no window is waiting for."""
    if not request.requirements.is_booking:
        return Wait()
    return Wait.for_any(wait_for_window(ctx.planner, each) for each in demands_of(request))


def repeat(ctx: Context, request: Request) -> None:
    """Publishes a request's `booked` events again."""
    _announce(ctx, request, ctx.cell.timelines.windows_of(request))


def cancel(ctx: Context, request: Request) -> None:
    """Makes the `lost` booked instances, or else all of them, pending. A gang loses all."""
    if booked := _reservations_of(ctx, request):
        _cancel_part(ctx, request, {each: each.count for each in booked})


def _cancel_part(ctx: Context, request: Request, lost: Lost) -> None:
    """Has so many instances of each reservation wait again."""
    kept = []
    for each in _reservations_of(ctx, request):
        left = each.count - lost.get(each, 0)
        if each.is_sure and left < each.count:
            ctx.tx.move(request, range(each.index + left, each.index + each.count), PENDING)
        if left:
            kept.append(each if left == each.count else replace(each, count=left))
    edits.set_reservations(ctx.tx, request, kept)


def recheck(ctx: Context, owner: Owner) -> None:
    """Requeues the bookings that a changed node, pool or quota can no longer meet."""
    _requeue_lost(ctx, owner)
    lifecycle.schedule_booking_evictions(ctx, owner)  # More work may now block the other bookings.
    if ctx.cell.scoped and not (isinstance(owner, tuple) and owner[0] == "tenant"):
        # New labels may have brought what is booked there under a scoped limit.
        kept = ctx.cell.timelines.of(owner).reservations
        for tenant in sorted({each.tenant for each in kept if each.purpose is BOOKING}):
            if tenant in ctx.cell.scoped:
                recheck_limits(ctx, tenant)


def _requeue_lost(ctx: Context, owner: Owner) -> None:
    for request, lost in lost_bookings(ctx.pipeline, owner).items():
        if request.is_gang:
            cancel(ctx, request)
        else:
            _cancel_part(ctx, request, lost)
        ctx.enqueue(request)


def recheck_limits(ctx: Context, tenant: str) -> None:
    """`recheck`, for the quota of a tenant and for those of its ancestors."""
    for each in ctx.cell.tree.lineage(tenant):
        recheck(ctx, ("tenant", each))


def begin_window(ctx: Context, request: Request) -> bool:
    """Starts a request whose time has come. Returns False if its window is over instead."""
    close(ctx, request)
    if ctx.timers.heard_until >= (end := request.requirements.ends_at(inf)):
        cancel(ctx, request)
        return False
    _start(ctx, request)
    if end < inf:
        ctx.timers.at(Timer.START, request.id, end)
    return True


def _start(ctx: Context, request: Request) -> None:
    """Places what is booked. Whatever cannot start yet stays first in line for its room."""
    booked = ctx.cell.timelines.windows_of(request)
    for each in booked:
        ctx.tx.move(request, range(each.index, each.index + each.count), PENDING)
    if len(_placeable(ctx, request, booked)) < len(booked):
        victims = members(*in_the_way_of(ctx.planner, booked, is_due=True))
        lifecycle.requeue(ctx, victims, "booked", request.id)
    ready = _startable(ctx, request, booked)
    _place(ctx, request, ready if len(ready) == len(booked) or not request.is_gang else [])
    if kept := _reservations_of(ctx, request):
        edits.set_reservations(
            ctx.tx, request, [_overdue(ctx, r) if r.is_sure else r for r in kept]
        )
    if request.needs_a_turn or request.since is not None:
        ctx.enqueue(request)


def _overdue(ctx: Context, booking: Reservation) -> Reservation:
    dirty = sorted(set(awaits_cleanup(ctx.cell, _as_planned(ctx.cell, booking))))
    return replace(booking, is_sure=False, is_overdue=True, victims=tuple(dirty))


def _place(ctx: Context, request: Request, ready: list[Reservation]) -> None:
    if not ready:
        return
    used = set(ready)
    edits.set_reservations(
        ctx.tx, request, [each for each in _reservations_of(ctx, request) if each not in used]
    )
    ctx.tx.edit(request).attempt += request.is_gang
    for each in ready:
        indexes, placement = _indexes_for(request, each), _as_planned(ctx.cell, each)
        lifecycle.place(ctx, request, indexes, placement, announce=not request.is_gang)
    ctx.tx.announce(request.placed() if request.is_gang else ())


def _startable(ctx: Context, request: Request, kept: Sequence[Reservation]) -> list[Reservation]:
    """The reservations whose room is free, and whose items are clean."""
    cell, free = ctx.cell, _placeable(ctx, request, kept)
    return [each for each in free if not awaits_cleanup(cell, _as_planned(cell, each))]


def _placeable(ctx: Context, request: Request, kept: Sequence[Reservation]) -> list[Reservation]:
    """The reservations that could be placed together now."""
    with ctx.tx.trial():
        return [each for each in kept if _place_in_trial(ctx, request, each)]


def _place_in_trial(ctx: Context, request: Request, booking: Reservation) -> bool:
    """Places a reservation's instances in the caller's trial. Returns whether they fit."""
    cell, node = ctx.cell, booking.node
    if len(indexes := _indexes_for(request, booking)) < booking.count:
        return False
    for owner, grants in ((node, booking.grants), (cell.pools, booking.pools)):
        for grant in grants:
            (resource := owner.resources[grant.resource].copy()).take(grant, booking.count - 1)
            if not resource.has_room_for(grant):
                return False
    placement, wanted = _as_planned(cell, booking), cell.requirements_of(booking)
    if quotas.over_now(cell, wanted, booking.count):
        return False
    if not booking.was_booked and quotas.over_non_preemptible_limit(cell, wanted, booking.count):
        return False
    if scopes.over_now(cell, wanted, placement, booking.count):
        return False
    if not booking.was_booked and _would_take_a_window(ctx, request, booking):
        return False
    if not (booking.was_booked or request.is_gang or _keeps_to_max_skew(ctx, request, booking)):
        return False
    ctx.tx.allocate(request, indexes, placement, announce=False)
    return True


def _keeps_to_max_skew(ctx: Context, request: Request, line: Reservation) -> bool:
    """Whether an instance may start in this room now. A line's rooms come free in any order."""
    wanted = ctx.cell.requirements_of(line)
    filters = ctx.pipeline.filters(demand_of(request, wanted)) if wanted.spread else []
    return all(each.passes(line.node) for each in filters if each.order_matters)


def _would_take_a_window(ctx: Context, request: Request, line: Reservation) -> bool:
    """Whether starting in this room now would make some booking lose its window.

    That can happen while the work that the line waits for is still running.
    """
    with ctx.tx.trial():
        indexes, placement = _indexes_for(request, line), _as_planned(ctx.cell, line)
        ctx.tx.allocate(request, indexes, placement, announce=False)
        return any(lost_bookings(ctx.pipeline, o) for o in ctx.cell.timelines.owners_of(line))


def _reservations_of(ctx: Context, request: Request) -> Sequence[Reservation]:
    return ctx.cell.timelines.kept_for(request, BOOKING)


def _announce(ctx: Context, request: Request, bookings: Iterable[Reservation]) -> None:
    for event in [event for each in bookings for event in as_booked(request, each)]:
        ctx.tx.publish(event)


def set_timers(cell: Cell, timers: Timers, request: Request) -> None:
    if (start := request.requirements.start_at) is not None:
        timers.at(Timer.START, request.id, start)
        if request in cell.timelines.booked:
            timers.at(Timer.MAKE_WAY, request.id, start - cell.max_grace)


def _indexes_for(request: Request, booking: Reservation) -> Sequence[int]:
    """The instances that a window was promised to, or else the first that wait."""
    if booking.is_sure:
        return range(booking.index, booking.index + booking.count)
    return list(islice(request.pending, booking.count))


def _as_planned(cell: Cell, booking: Reservation) -> Placement:
    """A booking's placement, with each grant converted to its resource's present kind."""
    grants, pools = (
        tuple([each.as_kind(provider.resources[each.resource].offer.kind) for each in part])
        for provider, part in ((booking.node, booking.grants), (cell.pools, booking.pools))
    )
    return Placement(booking.node, grants, pools, "its booking", alternative=booking.alternative)
