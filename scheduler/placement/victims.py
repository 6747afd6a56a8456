"""Choosing victims: the lowest priority first, then the fewest, and none that could be spared."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import combinations_with_replacement, islice
from typing import Any, NamedTuple, Protocol

from scheduler.model.entities import Allocation, Request
from scheduler.model.stock import Stock
from scheduler.specs.asks import Ask, Grant

_COMBINATIONS = 2000  # The exact search is exponential; past this the greedy answer stands.

Victim = Allocation | Request  # A gang is one victim.


def victim_of(allocation: Allocation) -> Victim:
    return allocation.request if allocation.request.body.spec.gang else allocation


def members(victim: Victim) -> list[Allocation]:
    return list(victim.allocations.values()) if isinstance(victim, Request) else [victim]


def priority_of(victim: Victim) -> int:
    return (victim if isinstance(victim, Request) else victim.request).priority


class Gap(Protocol):
    """Something of which the preemptor finds too little."""

    def part(self, allocations: Sequence[Allocation]) -> Hashable:
        """What evicting these would free of it. False when that is nothing."""

    def worth(self, part: Any) -> float:
        """Roughly how much of the gap that closes, up to 1."""

    def is_closed(self, parts: Iterable[Any]) -> bool: ...


class SumGap:
    def __init__(self, lacking: int, freed_by: Callable[[Allocation], int]) -> None:
        self._lacking, self._freed_by = lacking, freed_by

    def part(self, allocations: Sequence[Allocation]) -> int:
        return sum(map(self._freed_by, allocations))

    def worth(self, part: int) -> float:
        return min(part / self._lacking, 1.0)

    def is_closed(self, parts: Iterable[int]) -> bool:
        return sum(parts) >= self._lacking


class StockGap:
    """Items do not add up: which ones are freed matters."""

    def __init__(
        self,
        stock: Stock,
        ask: Ask,
        grant_in: Callable[[Allocation], Grant | None],
        serves: Callable[[Stock], bool],
    ) -> None:
        self._stock, self._ask, self._grant_in, self._serves = stock, ask, grant_in, serves
        self._grants: dict[Hashable, list[Grant]] = {}

    def part(self, allocations: Sequence[Allocation]) -> Hashable:
        grants = [grant for grant in map(self._grant_in, allocations) if grant]
        key = tuple((grant.amount, grant.items) for grant in grants)
        self._grants[key] = grants
        return key

    def worth(self, part: Hashable) -> float:
        if part and self.is_closed([part]):
            return 1.0
        return min(sum(grant.amount for grant in self._grants[part]) / self._ask.total, 0.9)

    def is_closed(self, parts: Iterable[Hashable]) -> bool:
        stock = self._stock.copy()
        for part in parts:
            for grant in self._grants[part]:
                stock.give(grant)
        return self._serves(stock)


class _Candidate(NamedTuple):
    priority: int
    parts: tuple[Any, ...]
    size: int
    serial: int
    victim: Victim


def choose(allocations: Iterable[Allocation], gaps: Sequence[Gap]) -> list[Victim] | None:
    """The victims, among the owners of `allocations`, whose eviction closes every gap."""

    def suffice(chosen: Sequence[_Candidate]) -> bool:
        return all(gap.is_closed(c.parts[i] for c in chosen) for i, gap in enumerate(gaps))

    candidates = sorted(_candidates(allocations, gaps), key=lambda c: c.priority)
    if not suffice(candidates):
        return None
    if not gaps:
        return []
    levels = sorted({c.priority for c in candidates})
    level = levels[
        bisect_left(levels, True, key=lambda p: suffice([c for c in candidates if c.priority <= p]))
    ]
    worths = {
        parts: sum(gap.worth(part) for gap, part in zip(gaps, parts, strict=True))
        for parts in {c.parts for c in candidates if c.priority <= level}
    }
    eligible = sorted(
        (c for c in candidates if c.priority <= level),
        key=lambda c: (-worths[c.parts], c.priority, c.size, -c.serial),
    )
    chosen = _greedy(eligible, suffice)
    return [c.victim for c in _smaller(eligible, len(chosen), suffice) or chosen]


def _candidates(allocations: Iterable[Allocation], gaps: Sequence[Gap]) -> Iterable[_Candidate]:
    for victim in dict.fromkeys(map(victim_of, allocations)):
        owned = members(victim)
        parts = tuple([gap.part(owned) for gap in gaps])
        if any(parts):
            yield _Candidate(priority_of(victim), parts, len(owned), owned[0].serial, victim)


def _greedy(
    eligible: list[_Candidate], suffice: Callable[[Sequence[_Candidate]], bool]
) -> list[_Candidate]:
    bound = 1
    while not suffice(eligible[:bound]):
        bound *= 2
    count = bisect_left(range(bound), True, bound // 2, key=lambda n: suffice(eligible[:n]))
    chosen = eligible[:count]
    needed: set[Hashable] = set()
    for candidate in sorted(chosen, key=lambda c: c.priority)[::-1]:
        if candidate.parts not in needed:  # If one cannot be spared, neither can its like.
            rest = [other for other in chosen if other is not candidate]
            if suffice(rest):
                chosen = rest
            else:
                needed.add(candidate.parts)
    return chosen


def _smaller(
    eligible: list[_Candidate], than: int, suffice: Callable[[Sequence[_Candidate]], bool]
) -> list[_Candidate] | None:
    """The smallest set that suffices. Victims that free the same are interchangeable."""
    alike: dict[Hashable, list[_Candidate]] = {}
    for candidate in eligible:
        alike.setdefault(candidate.parts, []).append(candidate)
    sizes = range(2, than) if len(alike) > 1 else ()
    mixes = (mix for size in sizes for mix in combinations_with_replacement(alike, size))
    for mix in islice(mixes, _COMBINATIONS):
        chosen = [c for parts, count in Counter(mix).items() for c in alike[parts][:count]]
        if len(chosen) == len(mix) and suffice(chosen):
            return chosen
    return None
