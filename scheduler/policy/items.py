"""Which items a demand must not take, and which it should leave to others if it has the choice."""

from scheduler.events.quantities import ONE
from scheduler.model.cell import Cell
from scheduler.policy import reservations
from scheduler.policy.demand import Demand
from scheduler.resources import sized
from scheduler.resources.items import ItemState
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Claim
from scheduler.specs.nodes import CordonState


def planned_drains(cell: Cell, node: str, resource: str) -> dict[str, CordonState]:
    """The next planned drain of each item that has one."""
    found = {}
    for item, status in cell.items.planned_in.get((node, resource), {}).items():
        for each in reversed(status.planned):
            if each.is_planned_drain:
                found[item] = each
    return found


def drained_before(cell: Cell, node: str, resource: ResourceState, until: float) -> int:
    """The set of items that have a drain planned before a time."""
    if not (cell.items.planned and (items := resource.offer.items)):
        return 0
    drains = planned_drains(cell, node, resource.name).items()
    return items.set_of([item for item, drain in drains if drain.begins < until])


def clear_of_drains(
    cell: Cell, demand: Demand, node: str, resource: ResourceState
) -> ResourceState:
    """A resource without the items that would be drained too soon. For a pool, `node` is ""."""
    if not cell.items.planned:
        return resource
    return resource.only(
        ~drained_before(cell, node, resource, reservations.uninterrupted_until(cell, demand))
    )


def considerate(
    cell: Cell, demand: Demand, node: str, resource: ResourceState, claim: Claim
) -> ResourceState:
    """The resource, set to grant last the items that will drain or that other waiters need."""
    if not isinstance(resource, ItemState):
        return resource
    avoided: tuple[int, ...] = ()
    if cell.contention.by_waiter or cell.items.planned:
        needed = [only_for(resource, each) for each in cell.contention.rivals(claim)]
        drained = drained_before(cell, node, resource, reservations.ends_at(cell, demand))
        avoided = tuple(filter(None, [drained, *sorted(needed, key=lambda n: (n.bit_count(), n))]))
    names = resource.items.label_names
    labels = tuple([each for each in cell.workload.group_labels if each in names]) if names else ()
    return resource.on_terms(avoided=avoided, labels=labels) if avoided or labels else resource


def only_for(resource: ItemState, rival: Claim) -> int:
    """The set of items that would suit another waiter's claim for particular items."""
    items = resource.items
    found = items.matching(rival.where) if rival.amount else 0
    if rival.size:
        large = [at for at in items.capacities if sized.share_of(resource, rival, at) <= ONE]
        found &= sum([1 << at for at in large])
    return found | items.set_of(rival.named)
