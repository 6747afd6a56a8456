"""Reasons that belong to the whole cell: quotas and pools."""

from collections.abc import Sequence

from scheduler.events.quantities import show
from scheduler.filters.pipeline import Demand
from scheduler.filters.resources import describe_shortage
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation
from scheduler.placement import pools, quotas
from scheduler.specs.asks import Ask


def over_quota(cell: Cell, demand: Demand, replaced: Sequence[Allocation]) -> str:
    """Empty when the quota is not in the way."""
    placement, parts = demand.placement, []
    for name, beyond in quotas.excess(cell, placement, demand.instances, replaced).items():
        tenant = cell.tenants[placement.tenant]
        limit, each = quotas.limits(tenant)[name], quotas.asked(placement, name)
        figures = (quotas.used(tenant, name), each * demand.instances, limit, limit + beyond)
        used, wanted, most, enough = (show(name, n) if name else str(n) for n in figures)
        parts.append(
            f"{name or 'instances'} ({used} in use, {wanted} asked, limit {most}; "
            f"raise the limit to {enough} or release some)"
        )
    return f"tenant {placement.tenant} is at its quota of {' and of '.join(parts)}" if parts else ""


def short_of_pools(cell: Cell, demand: Demand, replaced: Sequence[Allocation]) -> str:
    lacking = pools.lacking(cell, demand, demand.instances, replaced)
    return "; ".join(_short_of(cell, demand, ask) for ask in lacking)


def _short_of(cell: Cell, demand: Demand, ask: Ask) -> str:
    pool, hold = cell.pools.get(ask.resource), demand.hold_ahead(cell)
    if pool is None or pool.spec is None:
        return f"there is no pool {ask.resource}; send a pool event to create it"
    slots = pool.stock.slots(ask)
    if hold and slots >= demand.instances:
        return f"pool {ask.resource} is held for {hold.waiter.id}"
    shortage = (
        f"enough for {slots} of {demand.instances}" if slots else describe_shortage(pool.stock, ask)
    )
    return f"pool {ask.resource} is short (asked {ask}, {shortage}); grow it or release some"


def within_limits_when_empty(cell: Cell, demand: Demand) -> bool:
    """Whether the quota and the pools would do if only the request's own instances counted."""
    placement = demand.placement
    instances = demand.instances + len(demand.request.allocations)
    tenant = cell.tenants.get(placement.tenant)
    limits = quotas.limits(tenant) if tenant else {}
    if any(quotas.asked(placement, name) * instances > most for name, most in limits.items()):
        return False
    return all(
        (pool := cell.pools.get(ask.resource)) and pool.stock.emptied().slots(ask) >= instances
        for ask in placement.pools
    )
