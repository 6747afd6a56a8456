"""Whether a tenant may hold more."""

from collections import Counter
from collections.abc import Sequence

from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Tenant
from scheduler.specs.requests import Placement

INSTANCES = ""  # Stands for `max_instances` among the resources, none of which has this name.


def excess(
    cell: Cell, placement: Placement, instances: int = 1, replaced: Sequence[Allocation] = ()
) -> dict[str, int]:
    """By how much that many more instances would exceed each limit.

    `replaced` are already vacated. A sum that does not grow passes, even over a lowered limit.
    """
    tenant = cell.tenants.get(placement.tenant)
    if tenant is None or tenant.quota is None:
        return {}
    over = {}
    held = usage_of(replaced)
    for name, limit in limits(tenant).items():
        wanted = asked(placement, name) * instances
        if wanted > held[name] and (beyond := used(tenant, name) + wanted - limit) > 0:
            over[name] = beyond
    return over


def limits(tenant: Tenant) -> dict[str, int]:
    quota = tenant.quota
    if quota is None or quota.max_instances is None:
        return quota.limits if quota else {}
    return quota.limits | {INSTANCES: quota.max_instances}


def used(tenant: Tenant, name: str) -> int:
    return tenant.instances if name == INSTANCES else tenant.used.get(name, 0)


def asked(placement: Placement, name: str) -> int:
    return 1 if name == INSTANCES else placement.usage.get(name, 0)


def usage_of(allocations: Sequence[Allocation]) -> Counter[str]:
    usage = Counter({INSTANCES: len(allocations)})
    for allocation in allocations:
        for grant in allocation.grants + allocation.pools:
            usage[grant.resource] += grant.amount
    return usage
