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

_DIGITS = 4  # The binary digits that `rounded` keeps of a capacity.
Position = tuple[float, float, int]  # Lower is served first. No two waiters are equal.
FairPosition = tuple[float, Share, Position]
_GUARANTEED = 2**33  # More than any two priorities differ by.
RECLAIMED = 2 * _GUARANTEED  # A precedence above that of any waiter.


def position(waiter: Waiter) -> Position:
    """Orders by priority, then puts evictors and holders first, then by rank and arrival."""
    return -waiter.priority, waiter.standing or waiter.rank, waiter.arrival


def precedence(priority: float, is_entitled: bool) -> float:
    """Higher goes first. Work within a guarantee outranks the rest, and then priority decides."""
    return priority + _GUARANTEED * is_entitled


def fair_position(cell: Cell, waiter: Waiter) -> FairPosition:
    """Orders by precedence, then by share if the cell shares fairly, and then by position.

    It is valid until the tenant's usage changes.
    """
    if not cell.fair_quotas:
        return as_fair(position(waiter), False, NO_SHARE)
    return as_fair(
        position(waiter), is_entitled(cell, waiter), share(cell, account_of(cell, waiter))
    )


def as_fair(place: Position, is_entitled: bool, its_share: Share) -> FairPosition:
    return -precedence(-place[0], is_entitled), its_share, place


def tenant_of(cell: Cell, waiter: Waiter) -> str:
    """The tenant that a waiter's work counts against. It is "" for an unknown service."""
    request = cell.requests.get(waiter.owner)
    return request.body.spec.requirements.tenant if request else ""


def account_of(cell: Cell, waiter: Waiter) -> Account:
    """The tenant and the user that a waiter's work counts against."""
    request = cell.requests.get(waiter.owner)
    return request.account if request else Account("")


def rank(cell: Cell, waiter: Waiter) -> float:
    """The size of a waiter's largest alternative in the order `shortest`, and otherwise 0."""
    if cell.queue_order == "arrival":
        return 0.0
    if not isinstance(waiter, Request):
        return inf
    spec = waiter.body.spec
    return max([_size(cell, each) for each in spec.alternatives]) * spec.count


def _size(cell: Cell, requirements: Requirements) -> float:
    """`run_for` times the largest fraction that one instance takes of any resource of the cell."""
    if requirements.run_for is None:
        return inf
    usage, scale = requirements.usage.items(), cell.scale
    size = max([1e-12, *[amount / scale[name] for name, amount in usage if scale.get(name)]])
    return requirements.run_for * size


def rounded(capacities: Mapping[str, int]) -> dict[str, int]:
    """Capacities rounded down by at most an eighth, so that most node changes do not alter them."""
    dropped = {name: max(n.bit_length() - _DIGITS, 0) for name, n in capacities.items()}
    return {name: n >> dropped[name] << dropped[name] for name, n in capacities.items()}


def rank_again(cell: Cell) -> list[Waiter]:
    """Ranks all waiters again if the rounded capacity has changed. Returns those that moved."""
    totals = Counter(cell.capacity)
    totals.update({name: spec.offer.capacity for name, spec in cell.pools.specs.items()})
    # The key "" keeps the scale from being empty, so that even an empty cell is ranked once.
    if (scale := {"": 0, **rounded(totals)}) == cell.scale:
        return []
    cell.scale, moved = scale, []
    for waiter in (*cell.requests.values(), *cell.resolves.values()):
        if waiter.rank != (new := rank(cell, waiter)):
            waiter.rank = new
            moved.append(waiter)
    return moved


def waiting(cell: Cell) -> list[Waiter]:
    """All requests and resolves that wait, in queue order."""
    everyone: list[Waiter] = [*cell.requests.values(), *cell.resolves.values()]
    return sorted(
        [each for each in everyone if each.since is not None], key=partial(fair_position, cell)
    )
