"""The shares of tenants and users, by which a cell that shares fairly orders its queue."""

from scheduler.model import accounting
from scheduler.model.accounts import Account
from scheduler.model.cell import Cell
from scheduler.model.tree import MOST_LEVELS
from scheduler.model.usage import Owner

# The weight in a share of what the tenant holds now. The rest is its past usage. This part orders
# the placements that are made at one moment. A tenant with large jobs is judged just after one of
# them has ended, and so gets about this much more than its fair part.
PRESENT = 1 / 32

# The shares of an account's lineage from the top down, and then its own, padded with zeros to one
# length. So two accounts compare as do the siblings from which they descend.
Share = tuple[float, ...]
NO_SHARE: Share = (0.0,)
_PADDING = (0.0,) * MOST_LEVELS
_NO_PAST: dict[str, float] = {}


def share(cell: Cell, account: Account) -> Share:
    """An account's share. The lower share is served first."""
    if cell.shares.second != int(cell.now):
        _begin_second(cell)
    lineage = cell.tree.lineage(account.tenant)
    known = cell.shares.whole.setdefault(lineage[-1], {})
    if (found := known.get(account)) is None:
        above = [among_siblings(cell, each) for each in reversed(lineage)]
        found = known[account] = *above, *in_tenant(cell, account)
    return found


def in_tenant(cell: Cell, account: Account) -> Share:
    """The last part of an account's share, which orders it within its own tenant."""
    own = among_siblings(cell, account)
    return (own, *_PADDING[len(cell.tree.lineage(account.tenant)) :]) if cell.tree else (own,)


def share_in_queue(cell: Cell, account: Account) -> Share:
    """An account's share if the cell shares fairly, and otherwise NO_SHARE."""
    return share(cell, account) if cell.fair_quotas else NO_SHARE


def lowest(cell: Cell, accounts: list[Account]) -> list[Account]:
    """The accounts with the lowest share. It skips the subtree of a tenant that is not lowest."""
    lineage = cell.tree.lineage
    paths: list[tuple[Owner, ...]] = [(*reversed(lineage(a.tenant)), a) for a in accounts]
    for level in range(max(map(len, paths))):
        owners = [path[level] if level < len(path) else None for path in paths]
        shares = {each: among_siblings(cell, each) if each else 0.0 for each in set(owners)}
        least = min(shares.values())
        paths = [path for path, owner in zip(paths, owners, strict=True) if shares[owner] == least]
    return [path[-1] for path in paths if isinstance(path[-1], Account)]


def among_siblings(cell: Cell, owner: Owner) -> float:
    """The share of an account or a subtree at its own level. Past usage is read once a second."""
    if cell.shares.second != int(cell.now):
        _begin_second(cell)
    known = cell.shares.among_siblings
    if (found := known.get(owner)) is None:
        found = known[owner] = _largest_fraction(cell, owner) / _weight(cell, owner)
    return found


def _begin_second(cell: Cell) -> None:
    cell.shares.clear()
    cell.shares.second = int(cell.now)


def _largest_fraction(cell: Cell, owner: Owner) -> float:
    """The owner's largest fraction of any resource, from its past and its present usage."""
    present = PRESENT if cell.half_life else 1.0
    held, past, largest = accounting.held_by(cell, owner), _NO_PAST, 0.0
    if cell.half_life and (usage := cell.usage.by_owner.get(owner)):
        past = usage.average_at(int(cell.now), cell.half_life)
    for name in held | past:
        amount = held.get(name, 0) * present + past.get(name, 0.0) * (1 - present)
        if (total := cell.total(name)) and amount / total > largest:
            largest = amount / total
    return largest


def _weight(cell: Cell, owner: Owner) -> float:
    """The weight of a tenant or a user.

    A user who competes with child tenants has a weight of 1. Any other user competes only with
    users, and takes the tenant's weight. Two tenants with one user each and equal shares then stay
    equal.
    """
    if isinstance(owner, Account):
        return 1.0 if cell.tree.has_children(owner.tenant) else _weight(cell, owner.tenant)
    quota = cell.quota_of(owner)
    return quota.weight if quota else 1.0
