"""The work that has to end, so that a hold or a booking can have its room.

A booking first takes work that came after it or that it may evict. Of that, it takes borrowed work
before covered work, and then work that came after it before older work.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from heapq import nlargest
from math import inf
from operator import attrgetter

from msgspec.structs import replace

from scheduler.model.cell import Cell
from scheduler.model.covers import covering
from scheduler.model.entities import Allocation, Node, Victim
from scheduler.model.timeline import BOOKING, LATENESS, Owner, Reservation
from scheduler.policy import eviction, guarantees
from scheduler.policy.availability import Availability
from scheduler.policy.demand import Demand
from scheduler.policy.guarantees import NO_ENTITLEMENT, Entitlement
from scheduler.policy.shortfall import GrantShortfall, Shortfall
from scheduler.resources.state import ResourceState
from scheduler.search.planner import Planner
from scheduler.search.victims import choose
from scheduler.specs.claims import Grant
from scheduler.specs.quotas import Limit

_MOST_EXACT = 16  # Nodes and pools. On more, victims are chosen greedily.
_WEIGHED = 2048  # How many of the youngest holders of a node, pool or quota are weighed.


def in_the_way_of(planner: Planner, kept: Sequence[Reservation], *, is_due: bool) -> list[Victim]:
    """The least costly victims that free the room in one waiter's reservations.

    Work whose notice ends too late is taken first once the room `is_due`, and last until then.
    """
    cell, first = planner.tx.cell, kept[0]
    evictor, by_owner = _evictor(cell, kept), _by_owner(cell, kept)
    solve = partial(
        choose,
        cost_of=planner.preemptor.estimator().of,
        budget=planner.budget,
        rank=partial(_rank, evictor, first, is_due),
        is_exact=len(by_owner) <= _MOST_EXACT,
    )
    found: list[Victim] = []
    gone: dict[Owner, list[Allocation]] = {}
    # Nodes first, since their victims may free enough of a pool or quota as well.
    for owner, rooms in sorted(by_owner.items(), key=lambda each: isinstance(each[0], tuple)):
        planner.budget.left -= len(cell.timelines.of(owner).reservations) // 8
        if not (shortfalls := list(_shortfalls(cell, owner, rooms, gone.get(owner, ())))):
            continue
        holders = set(eviction.holders_of(cell, owner)).difference(gone.get(owner, ()))
        takeable = filter(partial(_may_end, evictor, rooms[0]), eviction.below(inf, holders))
        candidates = nlargest(_WEIGHED, takeable, key=attrgetter("serial"))
        preferred = [each for each in candidates if is_due or not each.notice]
        chosen = solve(eviction.as_victims(preferred), shortfalls)
        if not chosen and len(preferred) < len(candidates):
            chosen = solve(eviction.as_victims(candidates), shortfalls)
        found += chosen or ()
        for each in eviction.members(*chosen or ()):
            for held in cell.timelines.owners_of(each):
                gone.setdefault(held, []).append(each)
    return found


def _by_owner(
    cell: Cell, kept: Sequence[Reservation]
) -> dict[Node | tuple[str, str], list[Reservation]]:
    """The reservations by the node, pool or tenant that has to be cleared for them.

    A hold clears only the nodes where some work needs notice. It evicts the rest in its own turn.
    """
    found: dict[Node | tuple[str, str], list[Reservation]] = {}
    for each in kept:
        if each.purpose is BOOKING:
            for owner in cell.timelines.owners_of(each):
                found.setdefault(owner, []).append(each)
        elif any(cell.grace_of(other.request) for other in each.node.allocations.unordered()):
            found.setdefault(each.node, []).append(each)
    return found


def _may_end(evictor: eviction.Evictor, room: Reservation, allocation: Allocation) -> bool:
    """Whether this preemptible work is still there when the room is needed, and may be ended."""
    cell = evictor.cell
    if allocation.leaves_at <= _needed_at(cell, room):
        return False
    if room.purpose is BOOKING:
        return room.is_sure or _has_the_right(evictor, room, allocation)
    is_in_time = cell.now + cell.grace_of(allocation.request) <= room.start + LATENESS
    return is_in_time and evictor.may_evict(allocation)


def _has_the_right(evictor: eviction.Evictor, booking: Reservation, other: Allocation) -> bool:
    """Whether the other work is leaving, came after the booking, or may be evicted by it."""
    return bool(other.notice) or other.serial > booking.serial or evictor.may_evict(other)


def _rank(
    evictor: eviction.Evictor, room: Reservation, is_due: bool, victim: Victim
) -> tuple[object, ...]:
    """Lower is ended first. A booking may end work that it could not evict, as a last resort."""
    if room.purpose is not BOOKING:
        return evictor.rank(victim)
    cell, first = evictor.cell, eviction.members(victim)[0]
    is_covered = bool(cell.guaranteed) and covering(cell, first) is not None
    is_owed_notice = is_due and not first.notice and cell.grace_of(first.request) > 0
    is_older = first.serial <= room.serial
    is_last_resort = not _has_the_right(evictor, room, first)
    return is_last_resort, is_covered, is_owed_notice, is_older, evictor.rank(victim)


def _needed_at(cell: Cell, kept: Reservation) -> float:
    """A reservation's start, or now for a booking that is still in line within its window."""
    return kept.start if kept.is_sure else max(kept.start, cell.now)


def _evictor(cell: Cell, kept: Sequence[Reservation]) -> eviction.Evictor:
    """What the waiter may evict. A booking's guarantee was weighed when it was given."""
    waiter, wanted = kept[0].waiter, [cell.requirements_of(each) for each in kept]
    demand = Demand(cell.requests[waiter.owner], wanted[0], waiter)
    if kept[0].purpose is not BOOKING:
        return eviction.Evictor(cell, demand.without_shedding(cell))
    usable, found = [guarantees.of(cell, each) for each in wanted], NO_ENTITLEMENT
    if all(usable):
        # If no guarantee covers the booking any more, the highest one gives it the fewest rights.
        cover = demand.entitled(cell).cover or usable[0][-1].tenant
        found = Entitlement(True, cover, may_reclaim=True)
    return eviction.Evictor(cell, replace(demand, entitlement=found))


def booking_that_needs(cell: Cell, allocation: Allocation) -> Reservation | None:
    """The first booking for which this allocation may have to be ended."""
    ahead = [
        (owner, each)
        for owner in cell.timelines.owners_of(allocation)
        for each in _sharing_with(cell, owner, allocation)
        if each.purpose is BOOKING and each.start < allocation.leaves_at
        if each.is_sure or allocation.serial > each.serial
    ]
    for owner, each in sorted(ahead, key=lambda pair: (pair[1].start, pair[1].waiter.arrival)):
        shortfalls = _shortfalls(cell, owner, [each], ())
        if any(shortfall.freed_by([allocation]) for shortfall in shortfalls):
            return each
    return None


def _sharing_with(cell: Cell, owner: Owner, allocation: Allocation) -> list[Reservation]:
    """An owner's reservations that share a quota or a resource with an allocation."""
    kept = cell.timelines.of(owner).reservations
    if isinstance(owner, tuple) and owner[0] == "tenant":
        return list(kept) if cell.quota_of(owner[1]) else []
    held = {grant.resource for grant in allocation.grants + allocation.pools}
    return [each for each in kept if any(g.resource in held for g in each.grants + each.pools)]


def _shortfalls(
    cell: Cell, owner: Owner, bookings: Sequence[Reservation], gone: Sequence[Allocation]
) -> Iterator[Shortfall]:
    start, timeline = _needed_at(cell, bookings[0]), cell.timelines.of(owner)
    together = [
        each
        for each in timeline.reservations
        if each.purpose is BOOKING and each.is_sure and each.start <= start < each.end
    ]
    together = list(dict.fromkeys([*together, *bookings]))
    for availability in availabilities(cell, owner, bookings, together, gone):
        for name, resource in availability.at([start])[start].resources.items():
            grants = [
                g for each in bookings for g in availability.grants_in(each) if g.resource == name
            ]
            is_enough = partial(is_not_overdrawn, grants)
            if grants and not is_enough(resource):
                held_by = partial(_held_by, cell, availability, owner, name)
                wanted = sum([each.amount for each in grants])
                yield GrantShortfall(resource, wanted, held_by, is_enough)


def availabilities(
    cell: Cell,
    owner: Owner,
    bookings: Sequence[Reservation],
    reserved: Sequence[Reservation],
    gone: Sequence[Allocation],
) -> Iterator[Availability]:
    """The availability of the booked resources of a node or pool, or of each limit of a tenant."""
    if isinstance(owner, tuple) and owner[0] == "tenant":
        if (quota := cell.quota_of(owner[1])) is None:
            return
        users = sorted({cell.requirements_of(each).user for each in bookings})
        whole = [each for user in users for each in quota.limits_for(owner[1], user)]
        for limit in dict.fromkeys([*whole, *quota.scoped_limits]):
            yield Availability(cell, limit, [limit.resource], reserved, gone)
    else:
        names = {grant.resource for each in bookings for grant in each.grants + each.pools}
        yield Availability(cell, owner, sorted(names), reserved, gone)


def is_not_overdrawn(grants: Sequence[Grant], resource: ResourceState) -> bool:
    """Whether a resource can still supply these grants, which are already taken from it."""
    return all(resource.has_room_for(Grant(g.resource, 0, g.items, 0, g.published)) for g in grants)


def _held_by(
    cell: Cell, availability: Availability, owner: Owner, name: str, each: Allocation
) -> Grant | None:
    if not (isinstance(owner, Limit) or owner in set[Owner](cell.timelines.owners_of(each))):
        return None
    return next((grant for grant in availability.grants_in(each) if grant.resource == name), None)
