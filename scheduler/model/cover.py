"""Which instances one tenant's guarantee covers.

The work that lower tenants' guarantees cover counts against the guarantee first. What is left goes
to the other instances in the tenant's subtree: non-preemptible instances first, then those of the
highest priority, and then the oldest. An instance that does not fit whole is skipped. A gang is one
instance. Work that has notice counts as gone, and work that awaits its victims counts as placed.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from math import inf
from operator import add, attrgetter, le, sub
from typing import TYPE_CHECKING, NamedTuple

from scheduler.model.tenants import Placed, held_of

if TYPE_CHECKING:
    from scheduler.model.entities import Allocation, Pools, Waiter
    from scheduler.specs.quotas import Limit
    from scheduler.specs.requests import Requirements

Amounts = tuple[int, ...]  # One for each of the guarantees.
Level = tuple[bool, int]  # A guarantee takes lower levels first.
AwaitedKey = tuple["Waiter", int]  # A waiter, and the number of one of its instances.

_serial = attrgetter("serial")


class Awaited(NamedTuple):
    """An instance, or a whole gang, that is placed as soon as its victims have left."""

    key: AwaitedKey
    level: Level
    amounts: Amounts


def level_of(requirements: Requirements) -> Level:
    return requirements.preemptible, -requirements.priority


class Cover:
    """Tracks which allocations in a tenant's subtree the tenant's guarantee covers.

    A change that cannot be applied in place marks the cover as stale, and the next read fills the
    guarantee again. Each allocation is also passed to the nearest cover above, which is told
    whether a lower guarantee covers the allocation already.
    """

    def __init__(self, guarantees: Sequence[Limit], pools: Pools, above: Cover | None) -> None:
        self.guarantees, self.tenant, self.above = guarantees, guarantees[0].tenant, above
        self.below: list[Cover] = []
        if above:
            above.below.append(self)
        self.version = 0  # Grows whenever `covered` may have changed.
        # `has_pushed_out` is set when running work loses this cover, and `has_taken_in` when
        # non-preemptible work gains it. The cycle's wake-ups read both flags and reset them.
        self.has_pushed_out = self.has_taken_in = False
        # The timelines' `awaited_version` when `set_awaited` was last called.
        self.awaited_version = -1
        self._pools, self._is_scoped = pools, any(each.where for each in guarantees)
        self._names = [each.resource for each in guarantees]
        self._nothing = (0,) * len(guarantees)
        # The work that lower guarantees cover. `_unfilled` is the guarantee less the allocations in
        # `_covered_below`, and an amount in it is negative if they exceed the guarantee.
        self._covered_below: dict[Allocation, Amounts] = {}
        self._awaited_below: set[AwaitedKey] = set()
        self._unfilled = tuple([each.amount for each in guarantees])
        self._stale_below: dict[Cover, None] = {}
        # The allocations that this guarantee could cover and no lower guarantee does.
        self._levels: dict[Level, dict[Allocation, Amounts]] = {}
        self._count = 0
        self._awaited: Sequence[Awaited] = ()
        self._is_stale = False  # If it is set, the next five attributes are out of date.
        self._covered: set[Allocation] = set()
        self._covered_awaited: set[AwaitedKey] = set()
        self._taken: dict[Level, Amounts] = {}
        self._left = self._unfilled
        # No covered instance has a later (level, serial) than this.
        self._last: tuple[Level, float] | None = None

    @property
    def covered(self) -> set[Allocation]:
        """The allocations that this tenant's own guarantee covers, and no lower guarantee does."""
        self.refresh()
        return self._covered

    def uses(self, allocation: Allocation) -> bool:
        """Whether this guarantee covers the allocation, or could cover it if there were room."""
        level = level_of(allocation.request.body.spec.requirements)
        return allocation in self._levels.get(level, ())

    def held(self, resource: str) -> int:
        """A lower bound on how much of a resource is held by work covered here or below."""
        self.refresh()
        found = 0
        for index, guarantee in enumerate(self.guarantees):
            if guarantee.resource == resource:
                awaited = sum([each.amounts[index] for each in self._awaited])
                found = max(found, guarantee.amount - self._left[index] - awaited)
        return found

    def has_room(self, level: Level, amounts: Amounts) -> bool:
        """Whether a new instance would be covered, as the youngest instance on its level."""
        self.refresh()
        left = self._left
        for other, taken in self._taken.items():
            if other > level:
                left = tuple(map(add, left, taken))
        return any(amounts) and _fits(amounts, left)

    def covers_awaited(self, waiter: Waiter) -> bool:
        """Whether the guarantee covers the first instance for which a waiter awaits victims."""
        self.refresh()
        return (waiter, 0) in self._covered_awaited

    def amounts_of(self, instance: Placed) -> Amounts:
        if self._is_scoped:
            return tuple([held_of(each.part, instance, self._pools) for each in self.guarantees])
        amounts = [*self._nothing]
        for grant in instance.grants + instance.pools:
            if grant.resource in self._names:
                amounts[self._names.index(grant.resource)] += grant.amount
        return tuple(amounts)

    def add(self, allocation: Allocation, *, is_covered_below: bool = False) -> None:
        if allocation.notice or allocation.is_supposed:
            return
        amounts, is_covered = self.amounts_of(allocation), is_covered_below
        if is_covered_below:
            self._add_below(allocation, amounts)
        # A gang's member that is outside every scope is still covered with the others.
        elif any(amounts) or (self._is_scoped and allocation.request.body.spec.gang):
            self._add_here(allocation, amounts)
            is_covered = allocation in self._covered
        if self.above:
            self.above.add(allocation, is_covered_below=is_covered)

    def remove(self, allocation: Allocation) -> None:
        if allocation in self._covered_below:
            self._remove_below(allocation)
        else:
            self._remove_here(allocation)
        if self.above:
            self.above.remove(allocation)

    def set_awaited(self, awaited: Sequence[Awaited]) -> None:
        if awaited != self._awaited:
            self._awaited = awaited
            self._set_stale()

    def refresh(self) -> None:
        while self._stale_below:
            next(iter(self._stale_below)).refresh()
        if self._is_stale:
            self._fill()
        if self.above:
            self.above._stale_below.pop(self, None)

    def _set_stale(self) -> None:
        self._is_stale, cover = True, self
        while cover.above:
            cover.above._stale_below[cover] = None
            cover = cover.above

    def _could_cover_more(self) -> bool:
        return len(self._covered) < self._count or bool(self._awaited)

    def _add_below(self, allocation: Allocation, amounts: Amounts) -> None:
        self._covered_below[allocation] = amounts
        self._unfilled = tuple(map(sub, self._unfilled, amounts))
        if not _fits(amounts, self._left):
            self._set_stale()
        self._left = tuple(map(sub, self._left, amounts))

    def _remove_below(self, allocation: Allocation) -> None:
        amounts = self._covered_below.pop(allocation)
        self._unfilled = tuple(map(add, self._unfilled, amounts))
        self._left = tuple(map(add, self._left, amounts))
        if any(amounts) and self._could_cover_more():
            self._set_stale()

    def _add_here(self, allocation: Allocation, amounts: Amounts) -> None:
        spec = allocation.request.body.spec
        level = level_of(spec.requirements)
        self._levels.setdefault(level, {})[allocation] = amounts
        self._count += 1
        place = level, allocation.serial
        if spec.gang or (self._last and place < self._last):
            self._set_stale()
        elif not self._is_stale and _fits(amounts, self._left):
            self._take(place, [allocation], amounts)

    def _remove_here(self, allocation: Allocation) -> None:
        spec = allocation.request.body.spec
        level = level_of(spec.requirements)
        if (amounts := self._levels.get(level, {}).pop(allocation, None)) is None:
            return
        if not self._levels[level]:
            del self._levels[level]
        if spec.gang or (allocation in self._covered and self._could_cover_more()):
            self._set_stale()
        elif allocation in self._covered and not self._is_stale:
            self._covered.remove(allocation)
            self._taken[level] = tuple(map(sub, self._taken[level], amounts))
            self._left = tuple(map(add, self._left, amounts))
            self.version += 1
        self._count -= 1

    def _fill(self) -> None:
        self._is_stale, self.version = False, self.version + 1
        before, awaited_before = self._covered, self._covered_awaited
        self._covered, self._covered_awaited, self._taken, self._last = set(), set(), {}, None
        self._left, awaited = self._unfilled, list[Awaited]()
        for each in self._awaited:
            if each.key in self._awaited_below:
                self._left = tuple(map(sub, self._left, each.amounts))
            elif any(each.amounts):
                awaited.append(each)
        for level in sorted({*self._levels, *[each.level for each in awaited]}):
            if allocations := self._levels.get(level):
                self._fill_level(level, allocations)
            for each in awaited:
                if each.level == level and _fits(each.amounts, self._left):
                    self._take((level, inf), (), each.amounts)
                    self._covered_awaited.add(each.key)
        self.has_pushed_out |= any(map(self.uses, before - self._covered))
        taken_in = self._covered - before
        self.has_taken_in |= not all(each.requirements.preemptible for each in taken_in)
        if self.above:
            self._tell(self.above, before ^ self._covered, awaited_before ^ self._covered_awaited)

    def _tell(self, above: Cover, changed: set[Allocation], awaited: set[AwaitedKey]) -> None:
        """Tells the covers above which work has gained or lost this cover."""
        for each in sorted(filter(self.uses, changed), key=_serial):
            above.remove(each)
            above.add(each, is_covered_below=each in self._covered)
        cover: Cover | None = above
        while cover and awaited:
            cover._awaited_below ^= awaited
            cover._set_stale()
            cover = cover.above

    def _fill_level(self, level: Level, allocations: dict[Allocation, Amounts]) -> None:
        may_be_outside = self._is_scoped and self._nothing in allocations.values()
        if not may_be_outside and _fits(total := total_of(allocations.values()), self._left):
            self._take((level, max(map(_serial, allocations))), allocations, total)
            return
        instances: dict[Hashable, list[Allocation]] = {}
        for each in sorted(allocations, key=_serial):
            instance = each.request if each.request.body.spec.gang else each
            instances.setdefault(instance, []).append(each)
        left = self._left
        taken: list[Allocation] = []
        for members in instances.values():
            amounts = allocations[members[0]]
            if len(members) > 1:
                amounts = total_of([allocations[each] for each in members])
            if _fits(amounts, left) and any(amounts):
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


def total_of(amounts: Iterable[Amounts]) -> Amounts:
    return tuple(map(sum, zip(*amounts, strict=True)))


def _fits(amounts: Amounts, left: Amounts) -> bool:
    """Whether the amounts fit in what is left. Guarantees that they do not use are ignored."""
    if min(left) >= 0:
        return all(map(le, amounts, left))
    return all(amount <= most for amount, most in zip(amounts, left, strict=True) if amount)
