"""Grants from the pools of the whole cell."""

from collections.abc import Sequence

from scheduler.filters.pipeline import Demand
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Hold
from scheduler.model.stock import Stock
from scheduler.placement.keeping import grant_of, grows, regrant
from scheduler.specs.asks import Ask, Grant


def grant_all(cell: Cell, demand: Demand, old: Allocation | None) -> tuple[Grant, ...] | None:
    """One instance's pool grants. `old`, which is vacated, keeps what it can."""
    grants = []
    for ask in demand.placement.pools:
        pool = cell.pools.get(ask.resource)
        grant = _grant(pool.stock, ask, old, demand.hold_ahead(cell)) if pool else None
        if grant is None:
            return None
        grants.append(grant)
    return tuple(grants)


def lacking(
    cell: Cell, demand: Demand, instances: int = 1, replaced: Sequence[Allocation] = ()
) -> list[Ask]:
    """The asks that their pool cannot serve that many times."""
    hold = demand.hold_ahead(cell)
    return [
        ask for ask in demand.placement.pools if not _serves(cell, ask, instances, replaced, hold)
    ]


def _serves(
    cell: Cell, ask: Ask, instances: int, replaced: Sequence[Allocation], hold: Hold | None
) -> bool:
    pool = cell.pools.get(ask.resource)
    if pool is None:
        return False
    if not replaced and not is_held(hold, ask.resource):
        return pool.stock.slots(ask) >= instances
    stock = pool.stock.copy()
    kept = [grant_of(old.pools, ask.resource) for old in replaced]
    for grant in filter(None, kept):
        stock.take(grant)
    for i in range(instances):
        if i < len(kept) and (before := kept[i]):
            stock.give(before)
        granted = _grant(stock, ask, replaced[i] if i < len(kept) else None, hold)
        if granted is None:
            return False
        stock.take(granted)
    return True


def is_held(hold: Hold | None, pool: str) -> bool:
    return hold is not None and any(ask.resource == pool for ask in hold.placement.pools)


def _grant(stock: Stock, ask: Ask, old: Allocation | None, hold: Hold | None) -> Grant | None:
    before = grant_of(old.pools, ask.resource) if old else None
    grant = regrant(stock, ask, before)
    if grant is None or hold is None or not grows(grant, before):
        return grant
    return grant if leaves_enough(stock, grant, hold) else None


def leaves_enough(stock: Stock, grant: Grant, hold: Hold) -> bool:
    """Whether the holder's need can still be met after this grant."""
    wanted = next((ask for ask in hold.placement.pools if ask.resource == grant.resource), None)
    if wanted is None:
        return True
    stock.take(grant)
    enough = stock.slots(wanted) >= hold.instances
    stock.give(grant)
    return enough
