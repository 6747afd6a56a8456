"""Who else would want the room that a change to the cell makes for one waiter."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from scheduler.model.cell import Cell
from scheduler.model.entities import Request, Waiter
from scheduler.policy.order import position

_MOST_WEIGHED = 64


class Rivals(NamedTuple):
    alike: int = 0  # How many instances of other waiters with equal needs could be served first.
    has_others: bool = False  # Whether a waiter with different needs could take the room first.


ALONE = Rivals()


def rivals_of(cell: Cell, waiter: Waiter, ahead: Iterable[tuple[Waiter, int]]) -> Rivals:
    """A waiter's rivals. `ahead` has those that could be served first, with their instance counts.

    Past 64 different needs, it assumes that one of them competes.
    """
    alike, own = 0, _needs(cell, waiter)
    others: set[object] = set()
    for other, instances in ahead:
        if (needs := _needs(cell, other)) == own:
            alike += instances
        elif needs not in others:
            others.add(needs)
            if len(others) > _MOST_WEIGHED or _compete(cell, waiter, other):
                return Rivals(alike, True)
    return Rivals(alike)


def may_come_first(cell: Cell, other: Waiter, waiter: Waiter) -> bool:
    """Whether `other` is ahead in the queue, or could get ahead by its share or by a hold."""
    if cell.fair_quotas or position(other) < position(waiter):
        return True
    is_service = isinstance(waiter, Request) and waiter.service is not None
    gets_no_hold = is_service or waiter.hold_from > cell.now
    has_waited_longer = (other.since or inf) < (waiter.since or inf)
    is_earlier = has_waited_longer or other.arrival < waiter.arrival
    return other.priority == waiter.priority and (gets_no_hold or is_earlier)


def _needs(cell: Cell, waiter: Waiter) -> object:
    if isinstance(waiter, Request) and not (
        waiter.allocations or waiter.failures or waiter.is_held_back
    ):
        size = waiter.body.spec.count if waiter.is_gang else 0
        is_relative = waiter.requirements.same or waiter.requirements.max_per_node
        return waiter if is_relative else (waiter.body.spec.key, waiter.waited, size)
    return waiter


def _compete(cell: Cell, waiter: Waiter, other: Waiter) -> bool:
    own, theirs = (cell.requests.get(each.owner) for each in (waiter, other))
    if own is None or theirs is None:
        return False
    one, two = own.requirements, theirs.requirements
    is_related = one.tenant == two.tenant or one.network or two.network or own.service
    return bool(is_related) or bool(own.body.spec.resource_names & theirs.body.spec.resource_names)
