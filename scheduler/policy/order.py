"""The order of the queue."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from math import inf

from scheduler.model.accounts import Account
from scheduler.model.cell import Cell
from scheduler.model.entities import Request, Waiter
from scheduler.policy.guarantees import is_entitled
from scheduler.policy.shares import NO_SHARE, Share, share
from scheduler.specs.requests import Requirements

_DIGITS = 4  # Binary ones, that are kept of a capacity by which work is weighed.
Position = tuple[float, float, int]  # Lower is served first. No two waiters have the same.
FairPosition = tuple[float, Share, Position]
_GUARANTEED = 2**33  # More than any two priorities differ by.
RECLAIMED = 2 * _GUARANTEED  # A precedence above that of any waiter.


def position(waiter: Waiter) -> Position:
    """By priority; then evictors and holders; and then by rank and arrival."""
    return -waiter.priority, waiter.standing or waiter.rank, waiter.arrival


def precedence(priority: float, is_entitled: bool) -> float:
    """Higher goes first: what fits within its tenant's guarantee, and then by priority."""
    return priority + _GUARANTEED * is_entitled


def fair_position(cell: Cell, waiter: Waiter) -> FairPosition:
    """By precedence; then by the tenant's share, in a cell that shares fairly; then by position.

    It holds until the tenant's use changes.
    """
    if not cell.fair_quotas:
        return as_fair(position(waiter), False, NO_SHARE)
    return as_fair(
        position(waiter), is_entitled(cell, waiter), share(cell, account_of(cell, waiter))
    )


def as_fair(place: Position, is_entitled: bool, its_share: Share) -> FairPosition:
    return -precedence(-place[0], is_entitled), its_share, place


def tenant_of(cell: Cell, waiter: Waiter) -> str:
    """Whose use it would add to. A resolve of an unknown service has none."""
    request = cell.requests.get(waiter.owner)
    return request.body.spec.requirements.tenant if request else ""


def account_of(cell: Cell, waiter: Waiter) -> Account:
    """The same, with the user."""
    request = cell.requests.get(waiter.owner)
    return request.account if request else Account("")


def rank(cell: Cell, waiter: Waiter) -> float:
    """0 in the order `arrival`. In `shortest`, the size of its largest alternative."""
    if cell.queue_order == "arrival":
        return 0.0
    if not isinstance(waiter, Request):
        return inf
    spec = waiter.body.spec
    return max([_size(cell, each) for each in spec.alternatives]) * spec.count


def _size(cell: Cell, requirements: Requirements) -> float:
    """`run_for` times the largest share of a resource."""
    if requirements.run_for is None:
        return inf
    usage, scale = requirements.usage.items(), cell.scale
    size = max([1e-12, *[amount / scale[name] for name, amount in usage if scale.get(name)]])
    return requirements.run_for * size


def rounded(capacities: Mapping[str, int]) -> dict[str, int]:
    """Capacities to within an eighth, so that most changes of a node leave them as they are."""
    dropped = {name: max(n.bit_length() - _DIGITS, 0) for name, n in capacities.items()}
    return {name: n >> dropped[name] << dropped[name] for name, n in capacities.items()}


def rank_again(cell: Cell) -> list[Waiter]:
    """Ranks all anew, if the cell's rounded capacity has changed. Returns those that moved."""
    totals = Counter(cell.capacity)
    totals.update({name: spec.offer.capacity for name, spec in cell.pools.specs.items()})
    # It is never empty, so that an empty cell is ranked once.
    if (scale := {"": 0, **rounded(totals)}) == cell.scale:
        return []
    cell.scale, moved = scale, []
    for waiter in (*cell.requests.values(), *cell.resolves.values()):
        if waiter.rank != (new := rank(cell, waiter)):
            waiter.rank = new
            moved.append(waiter)
    return moved


def waiting(cell: Cell) -> list[Waiter]:
    """All that wait, in the order of service."""
    everyone: list[Waiter] = [*cell.requests.values(), *cell.resolves.values()]
    return sorted(
        [each for each in everyone if each.since is not None], key=partial(fair_position, cell)
    )
