"""Whether a tenant may hold more."""

from collections.abc import Sequence

from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation
from scheduler.model.stranded import Stranded
from scheduler.policy import guarantees, reservations, sizes, stranding
from scheduler.policy.availability import Holding, limit_of
from scheduler.policy.demand import Demand
from scheduler.policy.reservations import Step
from scheduler.policy.shortfall import CountShortfall, Shortfall
from scheduler.specs.claims import Claim
from scheduler.specs.quotas import GUARANTEED, INSTANCES, NON_PREEMPTIBLE
from scheduler.specs.requests import Requirements


def limits(cell: Cell, requirements: Requirements) -> dict[str, int]:
    """The limits that bind these requirements, by resource or INSTANCES."""
    tenant = cell.tenants.get(requirements.tenant)
    found = tenant.quota.all_limits if tenant and tenant.quota else {}
    if cell.guaranteed and not requirements.preemptible:
        found = found | non_preemptible_limits(cell, requirements)
    return found


def limits_for(cell: Cell, demand: Demand) -> dict[str, int]:
    """The same for a search, which must also leave what the holds that bind it will strand."""
    found = limits(cell, demand.requirements)
    if cell.guaranteed and cell.timelines.held and not demand.requirements.preemptible:
        found = found | non_preemptible_limits(
            cell, demand.requirements, stranding.by_holds(cell, demand)[0]
        )
    return found


def non_preemptible_limits(
    cell: Cell, requirements: Requirements, by_holds: Stranded | None = None
) -> dict[str, int]:
    """The limits on work that is not preemptible, which keep every guarantee reclaimable."""
    found = {}
    for name in filter(cell.guaranteed.__contains__, requirements.usage):
        stranded = stranding.later(cell, requirements).get(name, 0) + (by_holds or {}).get(name, 0)
        later = guarantees.non_preemptible_later(cell, requirements, name) + stranded
        found[NON_PREEMPTIBLE + name] = guarantees.non_preemptible_limit(
            cell, requirements.tenant, name, later
        )
    return found


def used(cell: Cell, tenant_name: str, name: str) -> int:
    tenant = cell.tenants.get(tenant_name)
    return tenant.usage(name) if tenant else 0


def excess(
    cell: Cell, demand: Demand, instances: int = 1, replaced: Sequence[Allocation] = ()
) -> dict[str, int]:
    """By how much that many more instances would exceed each limit, now or for a reservation.

    `replaced` are already evicted. A sum that does not grow passes, even over a lowered limit.
    """
    requirements, over = demand.requirements, {}
    for name, limit in limits_for(cell, demand).items():
        if not (wanted := asked(requirements, name) * instances):
            continue
        grows = not replaced or wanted > sum([held(each, name) for each in replaced])
        beyond = used(cell, requirements.tenant, name) + wanted - limit if grows else 0
        is_new = grows or reservations.is_longer(demand, replaced[0])
        if is_new and (step := in_the_way(cell, demand, name, wanted)):
            beyond = max(beyond, step.left.used + wanted - limit)
        if beyond > 0:
            over[name] = beyond
    if demand.keeps_to_guarantee:
        above = guarantees.beyond(
            cell, demand.request, demand.waiter, demand.requirements, beside_own=demand.beside_own
        )
        over |= {name: max(n, over.get(name, 0)) for name, n in above.items() if n > 0}
    return over


def excess_later(cell: Cell, demand: Demand, name: str, instances: int) -> tuple[int, float] | None:
    """By how much a limit would be exceeded at the last reservation that is crossed, and when."""
    limit = limits(cell, demand.requirements).get(name)
    wanted = asked(demand.requirements, name) * instances
    if limit is None or demand.replaces or not (step := in_the_way(cell, demand, name, wanted)):
        return None
    beyond = step.then.used + wanted - limit
    return (beyond, step.cause.start) if beyond > 0 and step.cause.start > cell.now else None


def over_now(cell: Cell, requirements: Requirements, instances: int) -> bool:
    """Whether so many more would exceed a limit at once, whatever is reserved.

    A booking keeps its window when guarantees change, as running work keeps its place.
    """
    return any(
        0 < asked(requirements, name) * instances > (headroom(cell, requirements.tenant, name) or 0)
        for name in limits(cell, requirements)
        if not name.startswith(NON_PREEMPTIBLE)
    )


def over_non_preemptible_limit(cell: Cell, requirements: Requirements, instances: int) -> bool:
    """Whether so many more would take more than work that is not preemptible may."""
    return any(
        asked(requirements, name) * instances > limit - used(cell, requirements.tenant, name)
        for name, limit in non_preemptible_limits(cell, requirements).items()
    )


def in_the_way(cell: Cell, demand: Demand, name: str, wanted: int) -> Step | None:
    """What reservations leave of a limit, unless it is plain that `wanted` fits beside them all."""
    owner = ("tenant", demand.requirements.tenant)
    if not (kept := cell.timelines.of(owner).reservations):
        return None
    room = limits(cell, demand.requirements)[name] - used(cell, owner[1], name)
    if wanted + sum([held(r, name) * r.count for r in kept]) <= room:
        return None
    return reservations.in_the_way(cell, demand, owner, Claim(name, wanted))


def fits_when_empty(cell: Cell, requirements: Requirements, instances: int) -> bool:
    """Whether the quota would allow so many instances if the tenant held nothing else."""
    return most_when_empty(cell, requirements) >= instances


def most_when_empty(cell: Cell, requirements: Requirements) -> int:
    """How many instances the quota allows at once."""
    found = 2**62
    for name, most in limits(cell, requirements).items():
        if name.startswith(NON_PREEMPTIBLE):
            most = guarantees.non_preemptible_limit_when_empty(
                cell, requirements.tenant, name[len(NON_PREEMPTIBLE) :]
            )
        if each := asked(requirements, name):
            each = sizes.least(cell, requirements).get(name.removeprefix(NON_PREEMPTIBLE), each)
            found = min(found, most // each)
    return found


def shortfall(requirements: Requirements, name: str, beyond: int, at: float) -> Shortfall:
    """What the tenant's own work would have to give up, of a limit that is exceeded `at` a time."""

    def held_by(allocation: Allocation) -> int:
        is_own = allocation.request.requirements.tenant == requirements.tenant
        return held(allocation, name) if is_own and allocation.leaves_at > at else 0

    return CountShortfall(beyond, held_by)


def headroom(cell: Cell, tenant_name: str, name: str) -> int | None:
    """How far the tenant is below one limit, or None if it has none."""
    if name.startswith(GUARANTEED):
        return guarantees.unused(cell, tenant_name, name.removeprefix(GUARANTEED))
    limit = limit_of(cell, tenant_name, name)
    return None if limit is None else limit - used(cell, tenant_name, name)


def asked(requirements: Requirements, name: str) -> int:
    return 1 if name == INSTANCES else requirements.usage.get(name.removeprefix(NON_PREEMPTIBLE), 0)


def held(allocation: Holding, name: str) -> int:
    if name == INSTANCES:
        return 1
    if name.startswith(NON_PREEMPTIBLE):
        if isinstance(allocation, Allocation) and allocation.request.requirements.preemptible:
            return 0
        name = name.removeprefix(NON_PREEMPTIBLE)
    return sum([g.amount for g in allocation.grants + allocation.pools if g.resource == name])
