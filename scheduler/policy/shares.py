"""A tenant's share, by which a cell that shares fairly orders its queue."""

from scheduler.model import accounting
from scheduler.model.cell import Cell
from scheduler.model.tenants import NO_TENANT
from scheduler.model.tree import MOST_LEVELS

# How much of a share is what the tenant holds now. It orders the placements of one moment. A tenant
# of large jobs is judged just as one has ended, and so gets about this much more than its part.
PRESENT = 1 / 32

# The shares of a tenant's lineage, from the top down, padded with zeros to one length. So two
# tenants compare as do the siblings from which they descend.
Share = tuple[float, ...]
NO_SHARE: Share = (0.0,)


def share(cell: Cell, name: str) -> Share:
    """Lower is served first. The past is read once a second."""
    if cell.shares_at != (second := int(cell.now)):
        cell.shares.clear()
        cell.shares_at = second
    if not cell.tree:
        return (_cached(cell, name),)
    found = [_cached(cell, each) for each in reversed(cell.tree.lineage(name))]
    if cell.tree.has_children(name):  # Its own work is like a child with a weight of 1.
        found.append(_largest_fraction(cell, [name], accounting.own_use(cell, name)[0]))
    return (*found, *[0.0] * (MOST_LEVELS - len(found)))


def share_in_queue(cell: Cell, name: str) -> Share:
    """Its share, in a cell that shares fairly. In any other, it is the same for all."""
    return share(cell, name) if cell.fair_quotas else NO_SHARE


def _cached(cell: Cell, name: str) -> float:
    if (found := cell.shares.get(name)) is None:
        found = cell.shares[name] = among_siblings(cell, name)
    return found


def among_siblings(cell: Cell, name: str) -> float:
    """The largest fraction of any resource that a tenant's subtree has, over its weight."""
    tenant = cell.tenants.get(name, NO_TENANT)
    largest = _largest_fraction(cell, cell.tree.subtree(name), tenant.used)
    return largest / tenant.quota.weight if tenant.quota else largest


def _largest_fraction(cell: Cell, names: list[str], held: dict[str, int]) -> float:
    """Of the cell, by these tenants' past use and by what they hold now."""
    present, found = PRESENT if cell.half_life else 1.0, dict[str, float]()
    for name in names if cell.half_life else ():
        if usage := cell.usage.by_tenant.get(name):
            for resource, amount in usage.average_at(int(cell.now), cell.half_life).items():
                found[resource] = found.get(resource, 0.0) + amount * (1 - present)
    for resource, whole in held.items():
        found[resource] = found.get(resource, 0.0) + whole * present
    return max([n / total for k, n in found.items() if (total := cell.total(k))], default=0.0)
