"""The whole cell at a glance: counts, use by resource, and a heat map of the nodes."""

from collections import Counter

from allot.views import stopping
from allot.views.cordons import closed_counts, cordon
from allot.views.resources import out_of_use
from allot.views.types.overview import ClosedItems, Heatmap, ResourceUse, Summary
from allot.views.values import shown_unit
from scheduler.events.quantities import to_number
from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.policy import order


def summary(cell: Cell) -> Summary:
    queue = order.waiting(cell)
    return Summary(
        epoch=cell.epoch,
        seq=cell.seq,
        strategy=cell.strategy,
        nodes=Counter(node.status for node in cell.nodes.values()),
        requests=len(cell.requests) + len(cell.resolves),
        allocations=stopping.running_count(cell),
        stopping=stopping.count(cell),
        waiting=Counter(each.last_pending.cause for each in queue if each.last_pending),
        resources=resource_use(cell),
    )


def resource_use(cell: Cell) -> dict[str, ResourceUse]:
    """Capacity and use by resource, over nodes that are not down. Ratios are left out."""
    capacity: Counter[str] = Counter()
    free: Counter[str] = Counter()
    for each in cell.nodes.values():
        if not each.down:
            for name, held in each.resources.items():
                if held.offer.kind != "ratio":
                    capacity[name] += held.offer.capacity
                    free[name] += held.free
    closed: Counter[str] = Counter()
    for each in filter(None, map(cell.nodes.get, cell.items.by_node)):
        if not each.down:
            closed.update({name: out_of_use(held) for name, held in each.resources.items()})
    return {
        name: ResourceUse(
            capacity=to_number(total),
            used=to_number(total - free[name]),
            out_of_use=to_number(closed[name]) if closed[name] else None,
            unit=shown_unit(name, cell.unit_of(name)),
        )
        for name, total in sorted(capacity.items())
    }


def heatmap(cell: Cell, resource: str | None) -> Heatmap:
    """Returns every node's status and use, as columns to stay small."""
    nodes = [node for _, node in sorted(cell.nodes.items())]
    return Heatmap(
        ids=[node.id for node in nodes],
        status=[node.status for node in nodes],
        use=[_use(node, resource) for node in nodes],
        cordons=[cordon(c) for c in cell.cordons.values() if c.reason or c.until or c.start_at],
        closed_items=[
            ClosedItems(id=name, counts=counts)
            for name in sorted(cell.items.by_node)
            if name and (counts := closed_counts(cell, name))
        ],
    )


def _use(node: Node, resource: str | None) -> int | None:
    """Returns the percentage in use of one resource, or else of the node's fullest."""
    resources = (s for name, s in node.resources.items() if not resource or name == resource)
    uses = (100 - 100 * s.free // s.offer.capacity for s in resources if s.offer.capacity)
    return max(uses, default=None)
