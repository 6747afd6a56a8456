"""What stands in a booking's way: work that has to end for it, or a loss that ends it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from heapq import nlargest
from math import inf
from operator import attrgetter

from msgspec.structs import replace

from scheduler.model.cell import Cell
from scheduler.model.covers import covering
from scheduler.model.entities import Allocation, Node, Request, Victim, Waiter, items_of
from scheduler.model.tenants import NO_TENANT
from scheduler.model.timeline import BOOKING, LATENESS, Owner, Reservation
from scheduler.policy import eviction, guarantees
from scheduler.policy.availability import Availability
from scheduler.policy.demand import Demand
from scheduler.policy.grants import live
from scheduler.policy.guarantees import NO_ENTITLEMENT, Entitlement
from scheduler.policy.pipeline import Pipeline
from scheduler.policy.shortfall import GrantShortfall, Shortfall
from scheduler.resources import matching
from scheduler.resources.resize import resize
from scheduler.resources.state import ResourceState
from scheduler.search.demands import demand_of
from scheduler.search.planner import Planner
from scheduler.search.victims import Ranking, choose
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.quotas import Limit

_MOST_EXACT = 16  # Nodes and pools. On more, victims are chosen greedily.
_WEIGHED = 2048  # Of the holders of one node, pool or quota, the youngest.

_Tier = tuple[list[list[Allocation]], Ranking]


def in_the_way_of(
    planner: Planner, request: Request, kept: Sequence[Reservation], *, is_due: bool
) -> list[Victim]:
    """The least harmful victims that free this room of a booking.

    Those that came after it go first, then those that it may evict, and then, for a window that
    it was promised, any preemptible work.
    Those whose notice ends too late come first once it `is_due`, and last until then.
    """
    cell, found = planner.tx.cell, dict[Victim, None]()
    by_owner: dict[Node | tuple[str, str], list[Reservation]] = {}
    for booking in kept:
        for owner in cell.timelines.owners_of(booking):
            by_owner.setdefault(owner, []).append(booking)
    gone: dict[Owner, list[Allocation]] = {}
    evictor = _as_booked(cell, request, kept)
    # Nodes first, since their victims may free enough of a pool or quota as well.
    for owner, bookings in sorted(by_owner.items(), key=lambda each: isinstance(each[0], tuple)):
        start, serial = _needed_at(cell, bookings[0]), min([each.serial for each in bookings])
        planner.budget.left -= len(cell.timelines.of(owner).reservations) // 8
        if not (shortfalls := list(_shortfalls(cell, owner, bookings, gone.get(owner, ())))):
            continue
        taken = set(gone.get(owner, ()))
        staying = [
            each
            for each in eviction.below(inf, eviction.holders_of(cell, owner))
            if each.leaves_at > start and each not in taken
        ]
        if not bookings[0].is_sure:
            staying = [a for a in staying if a.notice or a.serial > serial or evictor.may_evict(a)]
        tiers = _tiers(evictor, staying, serial, is_due=is_due)
        for candidates, rank in _tries(cell, tiers, is_due=is_due):
            victims = eviction.as_victims(nlargest(_WEIGHED, candidates, key=attrgetter("serial")))
            cost_of, is_exact = planner.preemptor.estimator().of, len(by_owner) <= _MOST_EXACT
            if chosen := choose(
                victims, shortfalls, cost_of, planner.budget, rank, is_exact=is_exact
            ):
                found |= dict.fromkeys(chosen)
                for each in eviction.members(*chosen):
                    for held in cell.timelines.owners_of(each):
                        gone.setdefault(held, []).append(each)
                break
    return list(found)


def in_the_way_of_a_promise(planner: Planner, waiter: Waiter) -> list[Victim]:
    """The least harmful victims on the nodes of a waiter's promise, where any has a grace."""
    cell, found = planner.tx.cell, dict[Victim, None]()
    first, by_node = cell.timelines.holds[waiter][0], dict[Node, list[Reservation]]()
    for each in cell.timelines.holds[waiter]:
        by_node.setdefault(each.node, []).append(each)
    owner = cell.requests[waiter.owner]
    evictor = eviction.Evictor(cell, Demand(owner, cell.requirements_of(first), waiter))
    longest = first.start - cell.now + LATENESS
    for node, kept in by_node.items() if evictor.could_evict else ():
        staying = [
            each
            for each in node.allocations
            if each.leaves_at > first.start and cell.grace_of(each.request) <= longest
        ]
        if not any(cell.grace_of(each.request) for each in staying):
            continue
        gone = [each for each in eviction.members(*found) if each.node is node]
        victims = [each for each in evictor.victims(staying) if each not in found]
        shortfalls, cost_of = (
            list(_shortfalls(cell, node, kept, gone)),
            planner.preemptor.estimator(),
        )
        chosen = choose(victims, shortfalls, cost_of.of, planner.budget, evictor.rank)
        found |= dict.fromkeys(chosen or ())
    return list(found)


def _needed_at(cell: Cell, kept: Reservation) -> float:
    """Its start, or now for a booking that is still in line within its window."""
    return kept.start if kept.is_sure else max(kept.start, cell.now)


def _tiers(
    evictor: eviction.Evictor, staying: list[Allocation], serial: int, *, is_due: bool
) -> list[_Tier]:
    """The candidates for a booking that was given after the allocation `serial`, in order."""
    cell, tiers = evictor.cell, list[_Tier]()
    anyone = [each for each in staying if is_due or not each.notice]
    later = [each for each in anyone if each.notice or each.serial > serial]
    outranked = list(dict.fromkeys([*later, *eviction.below(evictor.preempts_below, anyone)]))
    if cell.guaranteed:
        above = evictor.covers_above or (None,)
        borrowed = [[a for a in each if covering(cell, a) in above] for each in (later, outranked)]
        tiers.append((borrowed, evictor.rank))
    tiers += [([later, outranked], eviction.priority_of), ([anyone], eviction.priority_of)]
    if len(staying) > len(anyone):
        tiers.append(([staying], eviction.priority_of))
    return tiers


def _tries(
    cell: Cell, tiers: list[_Tier], *, is_due: bool
) -> Iterator[tuple[list[Allocation], Ranking]]:
    """Each tier's lists of candidates. Once it is too late for notice, first those owed none."""
    for lists, rank in tiers:
        for candidates in lists if is_due else ():
            ready = [each for each in candidates if each.notice or not cell.grace_of(each.request)]
            if 0 < len(ready) < len(candidates):
                yield ready, rank
        yield from [(candidates, rank) for candidates in lists]


def _as_booked(cell: Cell, request: Request, kept: Sequence[Reservation]) -> eviction.Evictor:
    """What a booking may evict. Its guarantee was weighed when it was given."""
    wanted = [cell.requirements_of(each) for each in kept] or [request.requirements]
    usable = [guarantees.of(cell, each) for each in wanted]
    demand, found = replace(demand_of(request), requirements=wanted[0]), NO_ENTITLEMENT
    if all(usable):
        # If it has since ceased to be covered, the highest guarantee gives it the fewest rights.
        cover = demand.entitled(cell).cover or usable[0][-1].tenant
        found = Entitlement(True, cover, may_reclaim=True)
    return eviction.Evictor(cell, replace(demand, entitlement=found))


def booking_that_needs(cell: Cell, allocation: Allocation) -> Reservation | None:
    """The first booking for which this allocation may have to be ended."""
    ahead = [
        (owner, each)
        for owner in cell.timelines.owners_of(allocation)
        for each in cell.timelines.of(owner).reservations
        if each.purpose is BOOKING and each.start < allocation.leaves_at
        if each.is_sure or allocation.serial > each.serial
    ]
    for owner, each in sorted(ahead, key=lambda pair: (pair[1].start, pair[1].waiter.arrival)):
        shortfalls = _shortfalls(cell, owner, [each], ())
        if any(shortfall.freed_by([allocation]) for shortfall in shortfalls):
            return each
    return None


def lost_bookings(pipeline: Pipeline, owner: Owner) -> dict[Request, list[Reservation]]:
    """The bookings that a node, pool or quota can no longer meet, even with evictions.

    Of those that no longer fit together, the latest yield.
    """
    cell, lost = pipeline.cell, dict[Request, list[Reservation]]()
    kept = []
    for each in [r for r in cell.timelines.of(owner).reservations if r.purpose is BOOKING]:
        if not _is_still_offered(pipeline, owner, each):
            lost.setdefault(cell.requests[each.waiter.id], []).append(each)
        elif each.is_sure:
            kept.append(each)
    if not kept:
        return lost
    evictable = eviction.below(inf, eviction.holders_of(cell, owner))
    for availability in _availabilities(cell, owner, kept, kept, evictable):
        for each in _overbooked(availability, kept):
            lost.setdefault(cell.requests[each.waiter.id], []).append(each)
            kept.remove(each)
    return lost


def _overbooked(availability: Availability, kept: Sequence[Reservation]) -> list[Reservation]:
    """The latest bookings, without which the others fit."""
    stocks, found = availability.at([each.start for each in kept]), []
    short = {at: s for at, s in stocks.items() if any(r.free < 0 for r in s.resources.values())}
    for each in sorted(kept, key=lambda r: (r.waiter.arrival, r.index), reverse=True):
        own = [grant for grant in availability.grants_in(each) if not grant.items]
        during = [stock for at, stock in short.items() if each.start <= at < each.end]
        held = ((stock.resources.get(grant.resource), grant) for stock in during for grant in own)
        if any(resource and not _is_not_overdrawn([grant], resource) for resource, grant in held):
            found.append(each)
            for stock in during:
                stock.take(own, -each.count)
    return found


def _is_still_offered(pipeline: Pipeline, owner: Owner, booking: Reservation) -> bool:
    """Whether the owner is still open to the booking, and has its kinds and items."""
    cell, node = pipeline.cell, booking.node
    wanted = cell.requirements_of(booking)
    for key in items_of(node, booking.grants, booking.pools) if cell.items.cordoned else ():
        if any(c.begins < booking.end and booking.start < c.ends for c in cell.closures(key)):
            return False
    resources = live(cell, wanted, node)
    if not matching.are_met_by(wanted.matches, booking.grants + booking.pools, resources):
        return False
    if isinstance(owner, Node):
        rules = [each for each in pipeline.profile(wanted).on_node if not each.admits_only]
        if (
            cell.nodes.get(node.id) is not node
            or node.down
            or not all(f.passes(node) for f in rules)
        ):
            return False
        if any(
            each.begins < booking.end and booking.start < each.ends
            for each in cell.closures(node.id)
        ):
            return False
        return all(map(partial(_offers, node.resources), wanted.claims, booking.grants))
    pools = {name: cell.pools.resources[name] for name in cell.pools.specs}
    return all(map(partial(_offers, pools), wanted.pools, booking.pools))


def _offers(resources: Mapping[str, ResourceState], claim: Claim, grant: Grant) -> bool:
    resource = resources.get(claim.resource)
    if resource is None or bool(grant.items) != bool(resource.offer.items):
        return False
    if not claim.is_simple:
        return grant.is_like(resize(resource.emptied(), claim, grant))
    return resource.emptied().fits(claim) and all(resource.suits(i, claim) for i in grant.items)


def _shortfalls(
    cell: Cell, owner: Owner, bookings: Sequence[Reservation], gone: Sequence[Allocation]
) -> Iterator[Shortfall]:
    start, timeline = _needed_at(cell, bookings[0]), cell.timelines.of(owner)
    together = [
        each
        for each in timeline.reservations
        if each.purpose is BOOKING and each.is_sure and each.start <= start < each.end
    ]
    together += [each for each in bookings if each not in together]
    for availability in _availabilities(cell, owner, bookings, together, gone):
        for name, resource in availability.at([start])[start].resources.items():
            grants = [
                g for each in bookings for g in availability.grants_in(each) if g.resource == name
            ]
            is_enough = partial(_is_not_overdrawn, grants)
            if grants and not is_enough(resource):
                held_by = partial(_held_by, cell, availability, owner, name)
                wanted = sum([each.amount for each in grants])
                yield GrantShortfall(resource, wanted, held_by, is_enough)


def _availabilities(
    cell: Cell,
    owner: Owner,
    bookings: Sequence[Reservation],
    reserved: Sequence[Reservation],
    gone: Sequence[Allocation],
) -> Iterator[Availability]:
    """That of the resources which bookings take from a node or a pool, or of a tenant's limits."""
    if isinstance(owner, tuple) and owner[0] == "tenant":
        quota = cell.tenants.get(owner[1], NO_TENANT).quota
        for limit in quota.limits + quota.scoped_limits if quota else ():
            yield Availability(cell, limit, [limit.resource], reserved, gone)
    else:
        names = {grant.resource for each in bookings for grant in each.grants + each.pools}
        yield Availability(cell, owner, sorted(names), reserved, gone)


def _is_not_overdrawn(grants: Sequence[Grant], resource: ResourceState) -> bool:
    """Whether these grants, which are taken already, are within what there is."""
    return all(resource.has_room_for(Grant(g.resource, 0, g.items, 0, g.published)) for g in grants)


def _held_by(
    cell: Cell, availability: Availability, owner: Owner, name: str, each: Allocation
) -> Grant | None:
    if not (isinstance(owner, Limit) or owner in set[Owner](cell.timelines.owners_of(each))):
        return None
    return next((grant for grant in availability.grants_in(each) if grant.resource == name), None)
