"""The bookings that a changed node, pool or quota can no longer meet."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import inf

from scheduler.model.cell import Cell
from scheduler.model.entities import Node, Request, items_of
from scheduler.model.timeline import BOOKING, Owner, Reservation
from scheduler.policy import eviction
from scheduler.policy.availability import Availability
from scheduler.policy.filters.labels import Same
from scheduler.policy.grants import live
from scheduler.policy.pipeline import Pipeline
from scheduler.resources import matching
from scheduler.resources.resize import resize
from scheduler.resources.state import ResourceState
from scheduler.search.reservation_victims import availabilities, is_not_overdrawn
from scheduler.specs.claims import Claim, Grant

Lost = dict[Reservation, int]  # How many of its last instances each reservation loses.


def lost_bookings(pipeline: Pipeline, owner: Owner) -> dict[Request, Lost]:
    """The bookings that a node, pool or quota can no longer meet, even with evictions.

    If several bookings no longer fit together, the latest to arrive are lost.
    """
    cell, lost = pipeline.cell, dict[Request, Lost]()
    kept = []
    for each in [r for r in cell.timelines.of(owner).reservations if r.purpose is BOOKING]:
        if not _is_still_offered(pipeline, owner, each):
            lost.setdefault(cell.requests[each.waiter.id], {})[each] = each.count
        elif each.is_sure:
            kept.append(each)
    if not kept:
        return lost
    evictable = eviction.below(inf, eviction.holders_of(cell, owner))
    for availability in availabilities(cell, owner, kept, kept, evictable):
        for each, count in _overbooked(availability, kept).items():
            own = lost.setdefault(cell.requests[each.waiter.id], {})
            own[each] = max(own.get(each, 0), count)
            if count == each.count:
                kept.remove(each)
    return lost


def _overbooked(availability: Availability, kept: Sequence[Reservation]) -> Lost:
    """The latest booked instances, which must be lost so that the others fit."""
    stocks, found = availability.at([each.start for each in kept]), Lost()
    short = {at: s for at, s in stocks.items() if any(r.free < 0 for r in s.resources.values())}
    for each in sorted(kept, key=lambda r: (r.waiter.arrival, r.index), reverse=True):
        own = [grant for grant in availability.grants_in(each) if not grant.items]
        during = [stock for at, stock in short.items() if each.start <= at < each.end]
        held = [(stock.resources.get(grant.resource), grant) for stock in during for grant in own]
        for count in range(1, each.count + 1):
            if all(not resource or is_not_overdrawn([grant], resource) for resource, grant in held):
                break
            found[each] = count
            for stock in during:
                stock.take(own, -1)
    return found


def _is_still_offered(pipeline: Pipeline, owner: Owner, booking: Reservation) -> bool:
    """Whether a node or pool is still open to the booking, and still offers what was booked."""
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
            or not _is_with_the_others(cell, booking, wanted.same)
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


def _is_with_the_others(cell: Cell, booking: Reservation, same: Sequence[str]) -> bool:
    """Whether a booking's node agrees on the `same` labels with the request's other nodes."""
    kept = cell.timelines.kept_for(booking.waiter) if same else ()
    alike = (each.node for each in kept if each.alternative == booking.alternative)
    other = next((node for node in alike if node is not booking.node), None)
    return all(Same(cell, label, other).passes(booking.node) for label in same)


def _offers(resources: Mapping[str, ResourceState], claim: Claim, grant: Grant) -> bool:
    resource = resources.get(claim.resource)
    if resource is None or bool(grant.items) != bool(resource.offer.items):
        return False
    if not claim.is_simple:
        return grant.is_like(resize(resource.emptied(), claim, grant))
    return resource.emptied().fits(claim) and all(resource.suits(i, claim) for i in grant.items)
