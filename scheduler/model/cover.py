"""Which of a tenant's instances its guarantee covers. The others are borrowed.

A guarantee takes the instances that are not preemptible first, then those of the highest priority,
and then the oldest. It skips an instance that does not fit whole. A gang is one instance. Work that
has notice counts as gone, and work that awaits its victims counts as placed.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import inf
from operator import add, attrgetter, le, sub
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from scheduler.model.entities import Allocation, Request
    from scheduler.specs.claims import Grant

Amounts = tuple[int, ...]  # Of each guaranteed resource.
Level = tuple[bool, int]  # A guarantee takes lower levels first.

_serial = attrgetter("serial")


class Awaited(NamedTuple):
    """An instance, or a whole gang, that is placed as soon as its victims have left."""

    level: Level
    amounts: Amounts


def level_of(request: Request) -> Level:
    return request.body.spec.requirements.preemptible, -request.priority


class Cover:
    """Follows a tenant's allocations. It fills the guarantee again only when it has to."""

    def __init__(self, guaranteed: Mapping[str, int]) -> None:
        self.version = 0  # Grows whenever `covered` may have changed.
        self.has_pushed_out = False  # Whether covered work has become borrowed. Readers reset it.
        self.awaited_version = -1  # That of the timelines, when `set_awaited` was last called.
        self._names, self._whole = tuple(guaranteed), tuple(guaranteed.values())
        self._nothing = (0,) * len(guaranteed)
        self._levels: dict[Level, dict[Allocation, Amounts]] = {}  # All that uses the guarantee.
        self._count = 0
        self._awaited: Sequence[Awaited] = ()
        self._is_stale = False  # If so, the five below are out of date.
        self._covered: set[Allocation] = set()
        self._covered_awaited: set[Awaited] = set()
        self._taken: dict[Level, Amounts] = {}
        self._left = self._whole
        self._last: tuple[Level, float] | None = None  # No covered instance comes after this.

    @property
    def covered(self) -> set[Allocation]:
        self.refresh()
        return self._covered

    def uses(self, allocation: Allocation) -> bool:
        """Whether it holds any guaranteed resource, and so could come to be covered."""
        return allocation in self._levels.get(level_of(allocation.request), ())

    def held(self, name: str) -> int:
        """How much of a resource the covered allocations hold. It is 0 if none is guaranteed."""
        if name not in self._names:
            return 0
        self.refresh()
        index = self._names.index(name)
        awaited = sum([each.amounts[index] for each in self._awaited])
        return max(self._whole[index] - self._left[index] - awaited, 0)

    def has_room(self, level: Level, wanted: Mapping[str, int]) -> bool:
        """Whether a new instance would be covered, coming last on its level."""
        self.refresh()
        left = self._whole
        for other, taken in self._taken.items():
            if other <= level:
                left = tuple(map(sub, left, taken))
        amounts = tuple([wanted.get(name, 0) for name in self._names])
        return any(amounts) and _fits(amounts, left)

    def covers_awaited(self, level: Level, wanted: Mapping[str, int]) -> bool:
        """Whether it covers an instance of this level and size that awaits its victims."""
        self.refresh()
        amounts = tuple([wanted.get(name, 0) for name in self._names])
        return any(amounts) and Awaited(level, amounts) in self._covered_awaited

    def amounts_of(self, grants: Iterable[Grant], times: int = 1) -> Amounts:
        amounts = [*self._nothing]
        for grant in grants:
            if grant.resource in self._names:
                amounts[self._names.index(grant.resource)] += grant.amount * times
        return tuple(amounts)

    def add(self, allocation: Allocation) -> None:
        if allocation.notice or allocation.is_supposed:
            return
        if not any(amounts := self.amounts_of(allocation.grants + allocation.pools)):
            return
        level = level_of(allocation.request)
        self._levels.setdefault(level, {})[allocation] = amounts
        self._count += 1
        place = level, allocation.serial
        if allocation.request.body.spec.gang or (self._last and place < self._last):
            self._is_stale = True
        elif not self._is_stale and _fits(amounts, self._left):
            self._take(place, [allocation], amounts)

    def remove(self, allocation: Allocation) -> None:
        level = level_of(allocation.request)
        if (amounts := self._levels.get(level, {}).pop(allocation, None)) is None:
            return
        if not self._levels[level]:
            del self._levels[level]
        could_cover_more = len(self._covered) < self._count or self._awaited
        self._count -= 1
        if allocation.request.body.spec.gang or (allocation in self._covered and could_cover_more):
            self._is_stale = True
        elif allocation in self._covered and not self._is_stale:
            self._covered.remove(allocation)
            self._taken[level] = tuple(map(sub, self._taken[level], amounts))
            self._left = tuple(map(add, self._left, amounts))
            self.version += 1

    def set_awaited(self, awaited: Sequence[Awaited]) -> None:
        if awaited != self._awaited:
            self._awaited, self._is_stale = awaited, True

    def refresh(self) -> None:
        if not self._is_stale:
            return
        self._is_stale, self.version = False, self.version + 1
        before = self._covered
        self._covered, self._taken, self._left, self._last = set(), {}, self._whole, None
        self._covered_awaited = set()
        for level in sorted({*self._levels, *[each.level for each in self._awaited]}):
            if allocations := self._levels.get(level):
                self._fill(level, allocations)
            for each in self._awaited:
                if each.level == level and _fits(each.amounts, self._left):
                    self._take((level, inf), (), each.amounts)
                    self._covered_awaited.add(each)
        self.has_pushed_out |= any(map(self.uses, before - self._covered))

    def _fill(self, level: Level, allocations: dict[Allocation, Amounts]) -> None:
        if _fits(total := _sum(allocations.values()), self._left):
            self._take((level, max(map(_serial, allocations))), allocations, total)
            return
        instances: dict[Hashable, list[Allocation]] = {}
        for each in sorted(allocations, key=_serial):
            instances.setdefault(each.request if each.request.body.spec.gang else each, []).append(
                each
            )
        left = self._left
        taken: list[Allocation] = []
        for members in instances.values():
            amounts = allocations[members[0]]
            if len(members) > 1:
                amounts = _sum([allocations[each] for each in members])
            if _fits(amounts, left):
                left = tuple(map(sub, left, amounts))
                taken += members
        if taken:
            self._take((level, max(map(_serial, taken))), taken, tuple(map(sub, self._left, left)))

    def _take(
        self, place: tuple[Level, float], allocations: Iterable[Allocation], amounts: Amounts
    ) -> None:
        self._covered.update(allocations)
        self._taken[place[0]] = tuple(map(add, self._taken.get(place[0], self._nothing), amounts))
        self._left, self._last = tuple(map(sub, self._left, amounts)), place
        self.version += 1


def _fits(amounts: Amounts, left: Amounts) -> bool:
    return all(map(le, amounts, left))


def _sum(amounts: Iterable[Amounts]) -> Amounts:
    return tuple(map(sum, zip(*amounts, strict=True)))
