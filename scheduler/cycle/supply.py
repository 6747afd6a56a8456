"""An upper bound on the room that a source has, to compare with retry conditions."""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from itertools import accumulate
from math import ceil, inf
from typing import Any, NamedTuple

from scheduler.events.quantities import ONE
from scheduler.model.cell import Cell
from scheduler.model.covers import covering
from scheduler.model.entities import Allocation, Node, Service
from scheduler.model.holders import Holders
from scheduler.model.timeline import BOOKING, HOLD, Owner
from scheduler.policy import quotas, reservations
from scheduler.policy.filter import GroupRoom
from scheduler.policy.filters.reserved import PLENTY, next_drain_at
from scheduler.policy.filters.resources import room, room_on
from scheduler.policy.guarantees import most_borrowed
from scheduler.policy.non_preemptible import unguaranteed_left
from scheduler.policy.reservations import BOOKINGS_ONLY, ReservationScope
from scheduler.policy.shares import Share
from scheduler.resources.state import NO_ROOM
from scheduler.search.retry_conditions import UNGUARANTEED, Need, Source
from scheduler.search.room import give_back
from scheduler.specs.claims import Claim
from scheduler.specs.quotas import Limit, Part

_MOST_RESERVATIONS = 2048  # With more on one timeline, room is offered as if none were reserved.
_ONE_BY_ONE = 16  # The room of more nodes than this is read from a column.


class Supply(NamedTuple):
    levels: Sequence[int]  # The priorities of the source's preemptible holders, in order.
    # The room for a claim: first with no eviction, and then after evicting up to each level.
    rooms: Callable[[Any], list[int]]
    kept: Sequence["Kept"] = ()
    # The tenants whose guarantees protect some holders, each with its lowest protected priority.
    protected: Mapping[str, float] = {}
    # Like `rooms`, but with the protected holders left in place.
    unprotected: Callable[[Any], list[int]] | None = None


def supply(cell: Cell, source: Source, nodes: Sequence[Node], preempts_below: float) -> Supply:
    """The most room that a source has for waiters that evict below this priority.

    `nodes` are the nodes with new room, for a source that has nodes.
    """
    if source.kind == "nodes":
        found = (
            _of_node(cell, nodes[0], preempts_below) if len(nodes) == 1 else _of_nodes(cell, nodes)
        )

        def or_in_group(rooms: Callable[[Claim], list[int]], need: Claim | GroupRoom) -> list[int]:
            if isinstance(need, Claim):
                return rooms(need)
            fewest = cell.groups.counts(need.group)[[node.row for node in nodes]].min()
            return [-int(fewest)] + [PLENTY] * len(found.levels)

        unprotected = found.unprotected and partial(or_in_group, found.unprotected)
        return found._replace(rooms=partial(or_in_group, found.rooms), unprotected=unprotected)
    if source.kind == "tenant":
        return _of_quota(cell, source.name)
    if source.kind == "pool":
        return _of_pool(cell, source.name)
    if source == UNGUARANTEED:
        return Supply((), lambda c: [ceil(unguaranteed_left(cell, Part(c.resource)))])
    if source.kind == "link":
        return _unless_evicting(cell, lambda _: round(cell.links.left.item(int(source.name)) * ONE))
    service = cell.services.get(source.name)
    if service and source.kind == "instance":
        return Supply((), lambda _: [int(_takes_callers(service, nodes))])
    return Supply((), lambda _: [int(service is None or service.may_start)])


def _takes_callers(service: Service, nodes: Sequence[Node]) -> bool:
    """Whether any instance on these nodes is below `callers_per_instance`."""
    if (most := service.spec.callers_per_instance) is None:
        return True
    own = (
        a for node in nodes for a in node.allocations.unordered() if a.request is service.request
    )
    return any(service.table.callers[each.index] < most for each in own)


class Kept(NamedTuple):
    """Room that is reserved for later, and so is of no use to work that would run too long."""

    precedence: float  # The highest precedence that the reservations are sure to bind.
    is_for_booking: bool  # True for bookings and drains, which preemptible work may run into.
    # For a claim: after how many seconds the room shrinks, and what is left each time.
    steps: Callable[[Any], tuple[list[float], list[int]]]
    share: Share = ()  # The lowest share that they are sure to bind, at that precedence.
    # Work of a lower precedence than this may be evictable, and so may be let on to a held node.
    lowest: float = -inf


def kept_of(cell: Cell, source: Source, nodes: Sequence[Node]) -> list[Kept]:
    """What holds, bookings and planned drains keep of a source's room."""
    if source.kind not in ("nodes", "pool", "tenant") or len(nodes) > 1:
        return []
    owner: Owner = nodes[0] if nodes else (source.kind, source.name)
    reserved, found = cell.timelines.of(owner).reservations, []
    if nodes and (drain := next_drain_at(cell, nodes[0])) < inf:
        found.append(Kept(inf, True, lambda _: ([drain - cell.now], [-PLENTY])))
    if len(reserved) > _MOST_RESERVATIONS or (
        source.kind == "pool" and source.name not in cell.pools.resources
    ):
        return found
    if held := [each for each in reserved if each.purpose is not BOOKING]:
        lowest = min(map(reservations.precedence, held))
        unsure = [
            reservations.share_of_holder(cell, each)
            for each in held
            if cell.fair_quotas and not each.is_sure
        ]
        steps = partial(_steps, cell, ReservationScope(lowest), owner)
        evictors = [
            inf if each.is_guaranteed else each.waiter.priority
            for each in held
            if nodes and each.purpose is HOLD
        ]
        found.append(
            Kept(lowest, False, steps, max(unsure, default=()), max(evictors, default=-inf))
        )
    if len(held) < len(reserved):
        found.append(Kept(inf, True, partial(_steps, cell, BOOKINGS_ONLY, owner)))
    return found


def _steps(
    cell: Cell, scope: ReservationScope, owner: Owner, need: Need
) -> tuple[list[float], list[int]]:
    if isinstance(need, Limit) and not need.is_guarantee and (limit := quotas.current(cell, need)):
        owner, need = limit, Claim(limit.resource, 1)
    if not isinstance(need, Claim):
        return [], []
    found = reservations.steps(cell, scope, owner, need.resource)
    own = [s for s in found if (s.cause.purpose is BOOKING) == (scope == BOOKINGS_ONLY)]
    rooms = [max(min(each.room(need), PLENTY), -PLENTY) for each in own]
    return [each.after - cell.now for each in own], rooms


def _of_node(cell: Cell, node: Node, preempts_below: float) -> Supply:
    by_level: dict[int, list[Allocation]] = {}
    for each in (
        node.allocations.unordered()
        if preempts_below > min(cell.preemptible, default=preempts_below)
        else ()
    ):
        if each.request.priority < preempts_below and each.request.requirements.preemptible:
            by_level.setdefault(each.request.priority, []).append(each)
    levels, protected, staying = sorted(by_level), dict[str, float](), set[Allocation]()
    for each in [a for level in levels for a in by_level[level]] if cell.guaranteed else ():
        # Only tenants below a cover may reclaim from it, so a cover with no children is safe.
        if (cover := covering(cell, each)) and not cell.tree.has_children(cover):
            protected.setdefault(each.request.requirements.tenant, each.request.priority)
            staying.add(each)

    def rooms(claim: Claim, staying: Container[Allocation] = ()) -> list[int]:
        if (resource := node.resources.get(claim.resource)) is None:
            return [NO_ROOM] * (len(levels) + 1)
        found, resource = [resource.room(claim)], resource.copy() if levels else resource
        for level in levels:
            give_back(resource, [each for each in by_level[level] if each not in staying])
            found.append(resource.room(claim))
        return found

    return Supply(
        levels, rooms, (), protected, partial(rooms, staying=staying) if staying else None
    )


def _of_nodes(cell: Cell, nodes: Sequence[Node]) -> Supply:
    def most(claim: Claim) -> int:
        if len(nodes) <= _ONE_BY_ONE:
            return max([room_on(claim, node) for node in nodes])
        return int(room(cell, claim).max())

    return _unless_evicting(cell, most)


def _unless_evicting(cell: Cell, free: Callable[[Claim], int]) -> Supply:
    """The supply of what is `free`, which is plenty for a waiter that may evict anything."""
    levels = [min(cell.preemptible)] if cell.preemptible else []
    return Supply(levels, lambda claim: [free(claim)] + [PLENTY] * len(levels))


def _of_quota(cell: Cell, name: str) -> Supply:
    tenant = cell.tenants.get(name)
    holders = (tenant and tenant.preemptible) or Holders()

    def rooms(need: Limit) -> list[int]:
        room = quotas.left(cell, limit) if (limit := quotas.current(cell, need)) else PLENTY
        if need.non_preemptible:  # No eviction frees any of it.
            return [min(room, PLENTY)] * (len(holders.totals) + 1)
        return _after_each_level(room, holders, need.resource)

    return Supply(sorted(holders.totals), rooms)


def _of_pool(cell: Cell, name: str) -> Supply:
    resource, holders = cell.pools.resources.get(name), cell.pools.preemptible.get(name, Holders())

    def rooms(claim: Claim) -> list[int]:
        if resource is None:
            return [NO_ROOM]
        room = resource.room(claim)
        found = [room, *_after_each_level(max(room, resource.free), holders, name)[1:]]
        return [max(each, 0) for each in found] if resource.deficit and room >= 0 else found

    levels, protected, staying = sorted(holders.totals), dict[str, float](), Counter[int]()
    for tenant_name, tenant in cell.tenants.items() if name in cell.guaranteed else ():
        is_protected = tenant.used.get(name) and not cell.tree.has_children(tenant_name)
        is_protected = is_protected and not (tenant.leaving.get(Part(name)) or name in cell.offered)
        if is_protected and tenant.preemptible and not most_borrowed(cell, tenant_name, name):
            protected[tenant_name] = min(tenant.preemptible.totals, default=inf)
            staying.update(
                {at: held.get(name, 0) for at, held in tenant.preemptible.totals.items()}
            )

    def unprotected(claim: Claim) -> list[int]:
        less = accumulate([staying[level] for level in levels], initial=0)
        return [room - each for room, each in zip(rooms(claim), less, strict=True)]

    is_exact = resource is not None and not (resource.deficit or resource.offer.kind == "ratio")
    return Supply(levels, rooms, (), protected, unprotected if protected and is_exact else None)


def _after_each_level(room: int, holders: Holders, name: str) -> list[int]:
    held = (holders.totals[level].get(name, 0) for level in sorted(holders.totals))
    return [max(min(each, PLENTY), -PLENTY) for each in accumulate(held, initial=room)]
