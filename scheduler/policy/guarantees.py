"""What is within a tenant's guarantee, and what it holds beyond that."""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from functools import partial
from itertools import takewhile
from math import inf
from typing import NamedTuple

from scheduler.events.quantities import to_finest
from scheduler.model import accounting
from scheduler.model.cell import Cell
from scheduler.model.cover import level_of
from scheduler.model.entities import Request, Waiter
from scheduler.model.instances import OUTDATED
from scheduler.model.tenants import Tenant
from scheduler.model.timeline import BOOKING, EVICTION, Reservation
from scheduler.policy import sizes
from scheduler.specs.quotas import NON_PREEMPTIBLE
from scheduler.specs.requests import Requirements

_NOTHING = Fraction(0)


class Entitlement(NamedTuple):
    """What its tenant's guarantee does for a waiting instance."""

    is_within: bool = False  # It fits in the guarantee beside all of the tenant's work.
    is_covered: bool = False  # It would be covered, though it may push lower work out.
    may_reclaim: bool = False  # It is covered, and evicting that lower work would bring it within.


NO_ENTITLEMENT, WITHIN = Entitlement(), Entitlement(True, True, True)


def entitlement(
    cell: Cell,
    request: Request,
    waiter: Waiter,
    requirements: Requirements,
    *,
    beside_own: bool = False,
) -> Entitlement:
    """That of the request's next instance, or of all that a gang or a booking still lacks.

    Room that the waiter awaits from victims is for that instance, unless it is `beside_own`.
    """
    if not (excess := beyond(cell, request, waiter, requirements, beside_own=beside_own)):
        return NO_ENTITLEMENT
    if max(excess.values()) <= 0:
        return WITHIN
    cover = accounting.cover_of(cell, requirements.tenant)
    if cover is None or (requirements.start_at or 0.0) > cell.now:
        return NO_ENTITLEMENT
    wanted = {name: n + unused(cell, requirements.tenant, name) for name, n in excess.items()}
    if not cover.has_room(level_of(request), wanted):
        return NO_ENTITLEMENT
    lower = partial(held_by_lower_work, cell, requirements)
    return Entitlement(False, True, all(lower(name) >= n for name, n in excess.items()))


def held_by_lower_work(cell: Cell, requirements: Requirements, name: str) -> int:
    """How much of a resource its own tenant's preemptible work of a lower priority holds."""
    holders = cell.tenants[requirements.tenant].preemptible
    return holders.held_below(requirements.priority, name) if holders else 0


def is_entitled(cell: Cell, waiter: Waiter) -> bool:
    """Whether what it waits for fits within its tenant's guarantee."""
    request = cell.requests.get(waiter.owner) if cell.guaranteed else None
    return request is not None and max(at_its_turn(cell, request, waiter).values(), default=1) <= 0


def is_entitled_to(cell: Cell, waiter: Waiter, requirements: Requirements) -> bool:
    """`is_entitled`, for one of its alternatives."""
    excess = beyond_in_queue(cell, cell.requests[waiter.owner], waiter, requirements)
    return max(excess.values(), default=1) <= 0


def at_its_turn(cell: Cell, request: Request, waiter: Waiter) -> dict[str, int]:
    """`beyond_in_queue`, for the alternative that fits the guarantee worst.

    So a request ranks as within its guarantee only if it is, whichever alternative it gets.
    """
    if not request.lists_alternatives:
        return beyond_in_queue(cell, request, waiter, request.requirements)
    found = [beyond_in_queue(cell, request, waiter, each) for each in request.alternatives]
    return max(found, key=lambda excess: max(excess.values(), default=inf), default={})


def beyond_in_queue(
    cell: Cell, request: Request, waiter: Waiter, requirements: Requirements
) -> dict[str, int]:
    """As `beyond`, in the queue, where an update still holds the instances that it replaces."""
    excess = beyond(cell, request, waiter, requirements)
    if not (excess and waiter is request and request.instances.count(OUTDATED)):
        return excess
    if request.is_gang:
        replaced = request.placed()
        for name in excess:
            excess[name] += sizes.most(cell, requirements)[name] * len(replaced)
    else:
        first = request.allocations.get(request.instances.in_state(OUTDATED).first)
        replaced = [first] if first and not request.startable else []
    for each in replaced:
        for grant in each.grants + each.pools:
            if grant.resource in excess:
                excess[grant.resource] -= grant.amount
    return excess


def beyond(
    cell: Cell,
    request: Request,
    waiter: Waiter,
    requirements: Requirements,
    *,
    beside_own: bool = False,
) -> dict[str, int]:
    """By how much the tenant would exceed each guarantee that `entitlement` looks at."""
    spec = request.body.spec
    tenant = cell.tenants.get(requirements.tenant)
    if tenant is None or not (guaranteed := tenant.guaranteed):
        return {}
    instances = 1
    later: dict[str, int] = {}
    if requirements.is_booking and (requirements.start_at or 0.0) > cell.now:
        instances, later = len(request.pending), _by_its_window(cell, requirements)
    elif spec.gang:
        instances = spec.count - request.done - len(request.allocations)
    if waiter.standing and not beside_own:
        for name, amount in _sum(cell.timelines.kept_for(waiter, EVICTION)).items():
            later[name] = later.get(name, 0) - amount
    return {
        name: amount * instances + later.get(name, 0) - unused(cell, requirements.tenant, name)
        for name, amount in sizes.most(cell, requirements).items()
        if name in guaranteed
    }


def unused(cell: Cell, name: str, resource: str) -> int:
    """How much of a guarantee the tenant neither holds nor awaits. Work with notice is gone."""
    if (tenant := cell.tenants.get(name)) is None:
        return 0
    awaited = cell.timelines.awaited.get((name, resource), 0)
    staying = tenant.used.get(resource, 0) - tenant.leaving.get(resource, 0)
    return tenant.guaranteed.get(resource, 0) - staying - awaited


def most_borrowed(cell: Cell, name: str, resource: str) -> int:
    """At most how much of a resource the tenant's borrowed work holds."""
    tenant, cover = cell.tenants[name], accounting.cover_of(cell, name)
    staying = tenant.used.get(resource, 0) - tenant.leaving.get(resource, 0)
    return staying - (cover.held(resource) if cover else 0)


def unguaranteed(cell: Cell, resource: str) -> int:
    """The capacity that is guaranteed to nobody."""
    return max(cell.total(resource) - cell.guaranteed.get(resource, 0), 0)


def unguaranteed_left(cell: Cell, name: str | None, resource: str) -> Fraction:
    """What work that is not preemptible leaves of the capacity that is guaranteed to nobody.

    That work takes what it strands, and what it holds above its tenant's guarantee. What the tenant
    of this name holds is left out.
    """
    above = cell.non_preemptible_above[resource]
    if name is not None and (tenant := cell.tenants.get(name)):
        above -= max(
            tenant.usage(NON_PREEMPTIBLE + resource) - tenant.guaranteed.get(resource, 0), 0
        )
    stranded = accounting.stranded(cell).get(resource, _NOTHING)
    return unguaranteed(cell, resource) - above - stranded


def non_preemptible_limit(cell: Cell, name: str, resource: str, later: Fraction | int = 0) -> int:
    """The most that a tenant may hold in work that is not preemptible.

    That is its guarantee, and what is left for it of the capacity that is guaranteed to nobody,
    if other work takes so much more `later`.
    """
    own = tenant.guaranteed.get(resource, 0) if (tenant := cell.tenants.get(name)) else 0
    return own + max(to_finest(unguaranteed_left(cell, name, resource) - later), 0)


def non_preemptible_limit_when_empty(cell: Cell, name: str, resource: str) -> int:
    tenant = cell.tenants.get(name)
    return (tenant.guaranteed.get(resource, 0) if tenant else 0) + unguaranteed(cell, resource)


def non_preemptible_later(cell: Cell, requirements: Requirements, resource: str) -> int:
    """How much more work that is not preemptible others may have above their guarantees, while
    these requirements run. Bookings add to it, and work that ends before their start takes from it.
    """
    start = max(requirements.start_at or 0.0, cell.now)
    if start == cell.now and not cell.timelines.booked:
        return 0
    key = NON_PREEMPTIBLE, requirements.tenant, resource, start, requirements.ends_at(start)
    if (found := cell.timelines.memo.get(key)) is None:
        found = cell.timelines.memo[key] = [_non_preemptible_later(cell, *key[1:])]
    more: int = found[0]
    return more


def _non_preemptible_later(cell: Cell, own: str, resource: str, start: float, end: float) -> int:
    more = Counter[str]()
    for kept in cell.timelines.booked.values():
        if (first := kept[0]).tenant != own and first.start < end and start < first.end:
            more[first.tenant] += _sum(kept)[resource]
    for name, tenant in cell.tenants.items() if start > cell.now else ():
        is_over = tenant.usage(NON_PREEMPTIBLE + resource) + more[name] > tenant.guaranteed.get(
            resource, 0
        )
        ending = cell.timelines.of(("tenant", name)).ending if is_over else []
        for each in takewhile(lambda a: a.leaves_at <= start, ending):
            if not each.request.requirements.preemptible:
                more[name] -= sum(
                    [g.amount for g in each.grants + each.pools if g.resource == resource]
                )
    total = 0
    for name in more.keys() - {own}:
        tenant = cell.tenants.get(name) or Tenant()
        above = tenant.usage(NON_PREEMPTIBLE + resource) - tenant.guaranteed.get(resource, 0)
        total += max(above + more[name], 0) - max(above, 0)
    return total


def _by_its_window(cell: Cell, requirements: Requirements) -> Counter[str]:
    """How much more the tenant will hold at most, in a booking's window, than it does now."""
    start, timeline = (
        requirements.start_at or 0.0,
        cell.timelines.of(("tenant", requirements.tenant)),
    )
    end = requirements.ends_at(start)
    booked = (each for each in timeline.reservations if each.purpose is BOOKING and each.is_sure)
    found = _sum([each for each in booked if each.start < end and start < each.end])
    for each in timeline.ending:
        for grant in each.grants + each.pools if each.leaves_at <= start else ():
            found[grant.resource] -= grant.amount
    return found


def _sum(reservations: Iterable[Reservation]) -> Counter[str]:
    found = Counter[str]()
    for each in reservations:
        for grant in each.grants + each.pools:
            found[grant.resource] += grant.amount * each.count
    return found
