"""The preemptible allocations that hold part of one quota or pool, by priority and size."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Hashable
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from scheduler.specs.quotas import INSTANCES

if TYPE_CHECKING:
    from scheduler.model.entities import Allocation

_serial = attrgetter("serial")


class SizeClass(NamedTuple):
    """Allocations that hold the same amounts. Each gang has classes of its own."""

    amounts: dict[str, int]  # By resource or pool, and 1 of INSTANCES.
    allocations: list[Allocation]  # The oldest first.


class Holders:
    def __init__(self) -> None:
        self.classes: dict[int, dict[Hashable, SizeClass]] = {}  # By priority.
        self.totals: dict[int, dict[str, int]] = {}

    def add(self, allocation: Allocation) -> None:
        spec, key = allocation.request.body.spec, _key(allocation)
        priority = spec.requirements.priority
        if (level := self.classes.get(priority)) is None:
            level, self.totals[priority] = self.classes.setdefault(priority, {}), {}
        if (alike := level.get(key)) is None:
            amounts = {INSTANCES: 1}
            for grant in allocation.grants + allocation.pools:
                amounts[grant.resource] = amounts.get(grant.resource, 0) + grant.amount
            alike = level[key] = SizeClass(amounts, [])
        if alike.allocations and alike.allocations[-1].serial > allocation.serial:
            insort(alike.allocations, allocation, key=_serial)
        else:
            alike.allocations.append(allocation)
        totals = self.totals[priority]
        for name, amount in alike.amounts.items():
            totals[name] = totals.get(name, 0) + amount

    def remove(self, allocation: Allocation) -> None:
        priority, key = allocation.request.priority, _key(allocation)
        level, totals = self.classes[priority], self.totals[priority]
        amounts, allocations = level[key]
        del allocations[bisect_left(allocations, allocation.serial, key=_serial)]
        for name, amount in amounts.items():
            totals[name] -= amount
        if not allocations:
            del level[key]
            if not level:
                del self.classes[priority], self.totals[priority]

    def held_below(self, priority: float, name: str) -> int:
        """How much of a resource, or how many INSTANCES, the holders below a priority have."""
        return sum([held.get(name, 0) for level, held in self.totals.items() if level < priority])


def _key(allocation: Allocation) -> Hashable:
    key: list[object] = [allocation.request.body.spec.gang and allocation.request]
    for grant in allocation.grants + allocation.pools:
        key += grant.resource, grant.amount
    return tuple(key)
