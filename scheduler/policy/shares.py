"""The shares of tenants and users, by which a cell that shares fairly orders its queue."""

from scheduler.model import accounting
from scheduler.model.accounts import Account
from scheduler.model.cell import Cell
from scheduler.model.tree import MOST_LEVELS

# How much of a share is what the tenant holds now. It orders the placements of one moment. A tenant
# of large jobs is judged just as one has ended, and so gets about this much more than its part.
PRESENT = 1 / 32

# The shares of an account's lineage from the top down, and then its own, padded with zeros to one
# length. So two accounts compare as do the siblings from which they descend.
Share = tuple[float, ...]
NO_SHARE: Share = (0.0,)
_PADDING = (0.0,) * MOST_LEVELS


def share(cell: Cell, account: Account) -> Share:
    """Lower is served first. The past is read once a second."""
    if cell.shares_at != (second := int(cell.now)):
        cell.shares.clear()
        cell.shares_at = second
    if not cell.tree:
        return _cached(cell, account.tenant), _cached(cell, account)
    lineage = cell.tree.lineage(account.tenant)
    found = [_cached(cell, each) for each in reversed(lineage)]
    return *found, _cached(cell, account), *_PADDING[len(lineage) :]


def share_in_queue(cell: Cell, account: Account) -> Share:
    """Its share, in a cell that shares fairly. In any other, it is the same for all."""
    return share(cell, account) if cell.fair_quotas else NO_SHARE


def _cached(cell: Cell, owner: str | Account) -> float:
    if (found := cell.shares.get(owner)) is None:
        found = cell.shares[owner] = among_siblings(cell, owner)
    return found


def among_siblings(cell: Cell, owner: str | Account) -> float:
    """The largest fraction of any resource that an account or a subtree has, over its weight."""
    present = PRESENT if cell.half_life else 1.0
    found = {name: held * present for name, held in accounting.held_by(cell, owner).items()}
    if cell.half_life and (usage := cell.usage.by_owner.get(owner)):
        for name, amount in usage.average_at(int(cell.now), cell.half_life).items():
            found[name] = found.get(name, 0.0) + amount * (1 - present)
    largest = max([n / total for k, n in found.items() if (total := cell.total(k))], default=0.0)
    return largest / _weight(cell, owner)


def _weight(cell: Cell, owner: str | Account) -> float:
    """Beside child tenants, a user has a weight of 1.

    Elsewhere only users compare, so all can have their tenant's weight. Two tenants with one user
    each and equal shares then stay equal.
    """
    if isinstance(owner, Account):
        return 1.0 if cell.tree.has_children(owner.tenant) else _weight(cell, owner.tenant)
    quota = cell.quota_of(owner)
    return quota.weight if quota else 1.0
