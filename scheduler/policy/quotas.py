"""Whether a tenant may hold more. Its own limits bind it, and so do those of its ancestors."""

from collections.abc import Sequence

from scheduler.events.limits import PRIORITY
from scheduler.model.accounting import counted, used
from scheduler.model.accounts import NO_USER
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation
from scheduler.model.tenants import NO_TENANT
from scheduler.policy import guarantees, non_preemptible, reservations, sizes, stranding
from scheduler.policy.demand import Demand
from scheduler.policy.reservations import Step
from scheduler.policy.shortfall import CountShortfall, Shortfall
from scheduler.specs.claims import Claim
from scheduler.specs.quotas import INSTANCES, Limit, Part
from scheduler.specs.requests import Requirements


def set_by_quotas(cell: Cell, tenant: str, user: str) -> Sequence[Limit]:
    """The limits on whole resources, and on INSTANCES, that bind one user's work in a tenant."""
    if not (cell.quotas_with_user_limits or cell.default_quota):
        return cell.tenants.get(tenant, NO_TENANT).limits
    found: list[Limit] = []
    for name in cell.tree.lineage(tenant):
        if quota := cell.quota_of(name):
            found += quota.limits_for(name, user)
    return found


def limits(cell: Cell, requirements: Requirements) -> Sequence[Limit]:
    """The limits that bind these requirements, including those on work that is not preemptible."""
    found = set_by_quotas(cell, requirements.tenant, requirements.user)
    if cell.guaranteed and not requirements.preemptible:
        return [*found, *non_preemptible_limits(cell, requirements)]
    return found


def limits_for(cell: Cell, demand: Demand) -> Sequence[Limit]:
    """`limits` for a search, which must also allow for what the holds that bind it will strand."""
    wanted = demand.requirements
    if not (cell.guaranteed and cell.timelines.held) or wanted.preemptible:
        return limits(cell, wanted)
    by_holds = stranding.by_holds(cell, demand)
    found = set_by_quotas(cell, wanted.tenant, wanted.user)
    return [*found, *non_preemptible_limits(cell, wanted, by_holds)]


def non_preemptible_limits(
    cell: Cell, requirements: Requirements, holds: stranding.ByHolds = stranding.NO_HOLDS
) -> list[Limit]:
    """The limits on work that is not preemptible, for the whole resources that it asks for."""
    found = []
    for name in filter(cell.guaranteed.__contains__, requirements.usage):
        stranded = stranding.later(cell, requirements).get(name, 0) + holds.stranded.get(name, 0)
        room = non_preemptible.room_for(cell, requirements, Part(name), holds.held.get(name))
        amount = room.amount(stranded)
        found.append(non_preemptible.limit_on(requirements.tenant, Part(name), amount))
    return found


def max_priority(cell: Cell, name: str) -> tuple[int, str]:
    """The highest priority that a tenant may use, and the tenant whose quota says so.

    Once any quota has a `max_priority`, a tenant with no quota gets 0 by default, so that a
    mistyped name gains nothing.
    """
    if cell.quotas_with_max_priority and cell.tenants.get(name, NO_TENANT).quota is None:
        default = cell.quota_of(name)
        return (default.max_priority or 0 if default else 0), name
    found = PRIORITY, name
    for each in cell.tree.lineage(name):
        quota = cell.tenants.get(each, NO_TENANT).quota
        if quota and quota.max_priority is not None and quota.max_priority < found[0]:
            found = quota.max_priority, each
    return found


def asked(requirements: Requirements, limit: Limit) -> int:
    """What one instance asks of a limit's resource."""
    resource = limit.part.resource
    return 1 if resource == INSTANCES else requirements.usage.get(resource, 0)


def left(cell: Cell, limit: Limit) -> int:
    """How far a tenant is below a limit or a guarantee. It is negative if the tenant is above."""
    return (
        guarantees.unused(cell, limit) if limit.is_guarantee else limit.amount - used(cell, limit)
    )


def current(cell: Cell, limit: Limit) -> Limit | None:
    """The present version of a limit that was read earlier, or None if it has been lifted."""
    if limit.non_preemptible:
        if limit.part not in cell.root.promised_below:
            return None
        amount = non_preemptible.room(cell, limit.tenant, limit.part).amount()
        return non_preemptible.limit_on(limit.tenant, limit.part, amount)
    tenant = cell.tenants.get(limit.tenant, NO_TENANT)
    whole = set_by_quotas(cell, limit.tenant, limit.user or NO_USER)
    listed = (*whole, *tenant.scoped_limits, *tenant.guarantees)
    same = [each for each in listed if each.form == limit.form]
    return min(same, key=lambda each: each.amount, default=None)


def excess(
    cell: Cell, demand: Demand, instances: int = 1, replaced: Sequence[Allocation] = ()
) -> dict[Limit, int]:
    """By how much the new instances would exceed each limit, now or beside a reservation.

    `replaced` are evicted already. An update that asks for no more than it replaces passes, even if
    the limit has been lowered.
    """
    requirements, over = demand.requirements, {}
    for limit in limits_for(cell, demand):
        if not (wanted := asked(requirements, limit) * instances):
            continue
        grows = not replaced or wanted > sum([counted(cell, limit, each) for each in replaced])
        beyond = used(cell, limit) + wanted - limit.amount if grows else 0
        is_new = grows or reservations.is_longer(cell, demand, replaced[0])
        if is_new and (step := in_the_way(cell, demand, limit, wanted)):
            beyond = max(beyond, step.left.used + wanted - limit.amount)
        if beyond > 0:
            over[limit] = beyond
    if demand.keeps_to_guarantee:
        cover = demand.entitled(cell).cover
        for each in demand.standings(cell):
            if each.tenant == cover:
                over |= {guarantee: n for guarantee, n in each.excess.items() if n > 0}
    return over


def excess_later(
    cell: Cell, demand: Demand, limit: Limit, instances: int
) -> list[tuple[int, float]]:
    """By how much a limit would be exceeded at the starts of reservations, and when."""
    if limit.is_guarantee or demand.replaces:
        return []
    wanted = asked(demand.requirements, limit) * instances
    steps = reservations.bottlenecks(cell, demand, limit, Claim(limit.resource, wanted))
    later = [each for each in steps if each.cause.start > cell.now]
    return [(each.then.used + wanted - limit.amount, each.cause.start) for each in later]


def over_now(cell: Cell, requirements: Requirements, instances: int) -> bool:
    """Whether the new instances would exceed a quota's limit now. It ignores reservations.

    A booking keeps its window when guarantees change, as running work keeps its place.
    """
    bound = set_by_quotas(cell, requirements.tenant, requirements.user)
    return any(0 < asked(requirements, each) * instances > left(cell, each) for each in bound)


def over_non_preemptible_limit(cell: Cell, requirements: Requirements, instances: int) -> bool:
    """Whether the new instances would exceed the limit on work that is not preemptible."""
    bound = non_preemptible_limits(cell, requirements)
    return any(asked(requirements, each) * instances > left(cell, each) for each in bound)


def in_the_way(cell: Cell, demand: Demand, limit: Limit, wanted: int) -> Step | None:
    """What reservations leave of a limit, or None if `wanted` plainly fits beside all of them."""
    if not (kept := cell.timelines.of(limit).reservations):
        return None
    if wanted + guarantees.reserved(cell, limit, kept) <= left(cell, limit):
        return None
    return reservations.in_the_way(cell, demand, limit, Claim(limit.resource, wanted))


def fits_when_empty(cell: Cell, requirements: Requirements, instances: int) -> bool:
    """Whether the quotas would allow this many instances if nothing else ran."""
    return most_when_empty(cell, requirements) >= instances


def most_when_empty(cell: Cell, requirements: Requirements) -> int:
    """How many instances the quotas allow at once."""
    found = 2**62
    for limit in limits(cell, requirements):
        most = limit.amount
        if limit.non_preemptible:
            most = non_preemptible.most_when_empty(cell, limit.tenant, limit.part)
        if each := asked(requirements, limit):
            found = min(found, most // sizes.least(cell, requirements).get(limit.resource, each))
    return found


def shortfall(cell: Cell, limit: Limit, beyond: int, at: float) -> Shortfall:
    """What the work under a limit would have to give up, if the limit is exceeded `at` a time."""

    def held_by(allocation: Allocation) -> int:
        if limit.is_guarantee and allocation.notice:
            return 0  # A guarantee counts work with notice as gone already.
        return counted(cell, limit, allocation) if allocation.leaves_at > at else 0

    return CountShortfall(beyond, held_by)
