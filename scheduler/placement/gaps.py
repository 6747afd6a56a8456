"""What stands between an instance and a place, in terms that evictions can change."""

from collections.abc import Callable

from scheduler.filters.groups import MaxSkew
from scheduler.filters.pipeline import Demand
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node
from scheduler.model.stock import Stock
from scheduler.placement import pools, quotas
from scheduler.placement.keeping import grant_of, regrant
from scheduler.placement.victims import Gap, StockGap, SumGap
from scheduler.specs.asks import Ask, Grant


def on_node(cell: Cell, demand: Demand, node: Node) -> list[Gap]:
    """For a node that would fit if it were empty."""
    gaps = [
        _resource_gap(node, stock, ask)
        for ask in demand.placement.asks
        if (stock := node.stocks[ask.resource]).room(ask) < ask.amount
    ]
    if (most := demand.placement.max_per_node) is not None:
        group = demand.request.group
        if (beyond := int(cell.census(group)[node.row]) + 1 - most) > 0:
            gaps.append(SumGap(beyond, lambda a: a.node is node and a.request.group == group))
    return gaps


def in_skew(demand: Demand, skews: list[MaxSkew], node: Node) -> list[Gap]:
    group = demand.request.group

    def gap(skew: MaxSkew) -> Gap:
        value = node.fingerprint.labels.get(skew.label)

        def counts(each: Allocation) -> bool:
            is_beside = each.node.fingerprint.labels.get(skew.label) == value
            return is_beside and each.request.group == group

        return SumGap(skew.excess(node), counts)

    return [gap(skew) for skew in skews if skew.excess(node) > 0]


def _resource_gap(node: Node, stock: Stock, ask: Ask) -> Gap:
    name = ask.resource

    def grant_in(allocation: Allocation) -> Grant | None:
        return grant_of(allocation.grants, name) if allocation.node is node else None

    if stock.offer.items:
        return StockGap(stock, ask, grant_in, lambda freed: freed.room(ask) >= ask.amount)
    return SumGap(ask.amount - stock.free, _amount_of(grant_in))


def _amount_of(grant_in: Callable[[Allocation], Grant | None]) -> Callable[[Allocation], int]:
    return lambda each: grant.amount if (grant := grant_in(each)) and not grant.items else 0


def in_quota(cell: Cell, demand: Demand, old: Allocation | None) -> list[Gap]:
    tenant = demand.placement.tenant

    def gap(name: str, beyond: int) -> Gap:
        def freed_by(allocation: Allocation) -> int:
            if allocation.request.placement.tenant != tenant:
                return 0
            grants = allocation.grants + allocation.pools
            return (
                1
                if name == quotas.INSTANCES
                else sum(g.amount for g in grants if g.resource == name)
            )

        return SumGap(beyond, freed_by)

    excess = quotas.excess(cell, demand.placement, 1, (old,) if old else ())
    return [gap(name, beyond) for name, beyond in excess.items()]


def in_pool(cell: Cell, demand: Demand, ask: Ask, old: Allocation | None) -> Gap:
    hold = demand.hold_ahead(cell)
    before = grant_of(old.pools, ask.resource) if old else None

    def serves(stock: Stock) -> bool:
        grant = regrant(stock, ask, before)
        return grant is not None and (hold is None or pools.leaves_enough(stock, grant, hold))

    stock = cell.pools[ask.resource].stock
    return StockGap(stock, ask, lambda each: grant_of(each.pools, ask.resource), serves)
