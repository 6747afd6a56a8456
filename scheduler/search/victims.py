"""Choosing victims: the lowest rank, then the least cost, and none that could be spared."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby
from math import inf
from operator import attrgetter
from typing import Any, NamedTuple

from scheduler.model.entities import Allocation, Request, Victim
from scheduler.model.transaction import Transaction
from scheduler.policy.eviction import PreemptionCost, members, priority_of, size_of
from scheduler.policy.shortfall import Shortfall
from scheduler.search.budget import Budget

# The exact search is exponential, so past either of these the greedy answer stands.
_COMBINATIONS = 2000
_MOST_EXACT = 12
_is_covered = attrgetter("is_covered")

Ranking = Callable[[Victim], Any]  # Victims of a lower rank go first.


class _Candidate(NamedTuple):
    parts: tuple[Any, ...]  # What it frees of each shortfall.
    victim: Victim
    serial: int
    cost: PreemptionCost


class _Tally:
    """The candidates that are taken so far, and whether they are enough."""

    def __init__(self, shortfalls: Sequence[Shortfall]) -> None:
        self.shortfalls = shortfalls

    def freed_by(self, allocations: Sequence[Allocation]) -> tuple[Any, ...]:
        return tuple([each.freed_by(allocations) for each in self.shortfalls])

    def free(self, parts: Sequence[Any], times: int = 1) -> None:
        for shortfall, part in zip(self.shortfalls, parts, strict=True):
            shortfall.free(part, times)

    def take(self, candidate: _Candidate, times: int = 1) -> None:
        self.free(candidate.parts, times)

    @property
    def is_enough(self) -> bool:
        return all(map(_is_covered, self.shortfalls))


def choose(
    victims: Sequence[Victim],
    shortfalls: Sequence[Shortfall],
    cost_of: Callable[[Victim], PreemptionCost],
    budget: Budget,
    rank: Ranking = priority_of,
    *,
    is_exact: bool = True,
) -> list[Victim] | None:
    """The least costly of these victims whose eviction covers every shortfall.

    Victims that have notice already cost nothing. They are in the result if they are needed.
    """
    if not shortfalls:
        return []
    budget.left -= 2 + len(victims) // 2
    tally = _Tally(shortfalls)
    leaving = [each for each in victims if isinstance(each, Allocation) and each.notice]
    if not leaving:
        return _least_costly(victims, tally, cost_of, budget, rank, is_exact) or None
    leaving.sort(key=attrgetter("leaves_at", "serial"), reverse=True)
    parts = {each: tally.freed_by([each]) for each in leaving}
    for freed in parts.values():
        tally.free(freed)
    chosen: list[Victim] = []
    if not tally.is_enough:
        staying = [each for each in victims if each not in parts]
        if not (chosen := _least_costly(staying, tally, cost_of, budget, rank, is_exact)):
            return None
        tally.free(tally.freed_by(members(*chosen)))
    for each, freed in parts.items():
        tally.free(freed, -1)
        if not tally.is_enough:
            tally.free(freed)
            chosen.append(each)
    return chosen or None


def _least_costly(
    victims: Sequence[Victim],
    tally: _Tally,
    cost_of: Callable[[Victim], PreemptionCost],
    budget: Budget,
    rank: Ranking,
    is_exact: bool,
) -> list[Victim]:
    """The least costly victims that are enough, or [] if none are. The tally is left as it was."""
    if not (candidates := _up_to_the_rank_needed(victims, rank, tally, cost_of, budget)):
        return []
    shortfalls = tally.shortfalls
    worths = {
        parts: sum([each.worth(part) for each, part in zip(shortfalls, parts, strict=True)])
        for parts in {c.parts for c in candidates}
    }
    candidates.sort(key=lambda c: (-worths[c.parts] / c.cost.instances, c.cost, -c.serial))
    chosen = _greedy(candidates, tally)
    # No chosen victim can be spared, so a better set needs a candidate that was not chosen.
    if is_exact and len(chosen) <= min(_MOST_EXACT, len(candidates) - 1):
        search = _ExactSearch(candidates, tally)
        chosen = search.best(_cost(chosen) if chosen else (inf,)) or chosen
        budget.left -= search.steps // 8
    return [each.victim for each in chosen]


def _up_to_the_rank_needed(
    victims: Sequence[Victim],
    rank: Ranking,
    tally: _Tally,
    cost_of: Callable[[Victim], PreemptionCost],
    budget: Budget,
) -> list[_Candidate]:
    """The useful victims of the lowest ranks that free enough, or [] if all free too little."""
    useful: list[tuple[tuple[Any, ...], Victim, int]] = []
    is_enough = False
    for _, level in groupby(sorted(victims, key=rank), rank):
        for victim in level:
            owned = list(victim.allocations.values()) if isinstance(victim, Request) else [victim]
            budget.left -= len(owned) // 16
            if any(parts := tally.freed_by(owned)):
                useful.append((parts, victim, max([each.serial for each in owned])))
                tally.free(parts)
        if is_enough := bool(useful) and tally.is_enough:
            break
    for parts, _, _ in useful:
        tally.free(parts, -1)
    return [_Candidate(*each, cost_of(each[1])) for each in useful] if is_enough else []


def _greedy(candidates: list[_Candidate], tally: _Tally) -> list[_Candidate]:
    """Takes candidates in order until they are enough, and then drops those that can be spared."""
    taken: list[_Candidate] = []
    for candidate in candidates:
        if tally.is_enough:
            break
        tally.take(candidate)
        taken.append(candidate)
    needed = []
    for candidate in sorted(taken, key=lambda c: (c.cost, -c.serial), reverse=True):
        tally.take(candidate, -1)
        if not tally.is_enough:
            tally.take(candidate)
            needed.append(candidate)
    for each in needed:
        tally.take(each, -1)
    return needed[::-1]


def _cost(chosen: list[_Candidate]) -> tuple[float, ...]:
    """The cost of a set of victims: its instances first, and then its mean priority."""
    priority, instances, stranded, work = map(sum, zip(*[c.cost for c in chosen], strict=True))
    return instances, priority / len(chosen), stranded, work


class _ExactSearch:
    """Tries all sets of one victim, then of two, and so on. Equal victims are taken in order."""

    def __init__(self, candidates: list[_Candidate], tally: _Tally) -> None:
        kinds: dict[Hashable, list[_Candidate]] = {}
        for each in candidates:
            kinds.setdefault((each.parts, each.cost.instances), []).append(each)
        self.steps = 0
        self._kinds, self._tally = list(kinds.values()), tally
        self._chosen: list[_Candidate] = []
        self._best: list[_Candidate] = []
        self._to_beat: tuple[float, ...] = ()

    def best(self, to_beat: tuple[float, ...]) -> list[_Candidate]:
        """A set that costs less, if one is found."""
        self._to_beat = to_beat
        for victims in range(1, _MOST_EXACT + 1) if len(self._kinds) > 1 else ():
            if victims <= self._to_beat[0]:
                self._extend(0, 0, victims, 0)
        return self._best

    def _extend(self, first_kind: int, used: int, more: int, instances: float) -> None:
        """Adds `more` victims in every way. `used` victims of `first_kind` are taken already."""
        for number in range(first_kind, len(self._kinds)):
            kind, place = self._kinds[number], used if number == first_kind else 0
            if self.steps >= _COMBINATIONS:
                return
            if place == len(kind) or instances + kind[0].cost.instances > self._to_beat[0]:
                continue
            self.steps += 1
            self._chosen.append(candidate := kind[place])
            self._tally.take(candidate)
            if self._tally.is_enough:
                if (cost := _cost(self._chosen)) < self._to_beat:
                    self._best, self._to_beat = list(self._chosen), cost
            elif more > 1:
                self._extend(number, place + 1, more - 1, instances + candidate.cost.instances)
            self._tally.take(self._chosen.pop(), -1)


def in_sparing_order(victims: Iterable[Victim], rank: Ranking) -> list[Victim]:
    """The victims, with the one that is most worth sparing last."""
    return sorted(victims, key=lambda victim: (rank(victim), size_of(victim)))


def spare(
    tx: Transaction,
    victims: list[Victim],
    unsure: list[Victim],
    fits: Callable[[], bool],
    budget: Budget,
    is_needed: Callable[[list[Allocation]], bool] = lambda _: False,
) -> bool:
    """Removes from `victims` each victim without whose eviction the work still `fits`.

    Victims are tried from the end of `unsure`, except those for which the quick test `is_needed` is
    true. Both lists keep the progress if Interrupted is raised. Returns False if the work does not
    fit even with all the victims evicted.
    """
    evicted = {victim: members(victim) for victim in victims}
    with tx.trial(without=members(*victims)):
        if not fits():
            return False
        try:
            while unsure:
                budget.check()
                if is_needed(evicted[victim := unsure.pop()]):
                    continue
                tx.reinstate(evicted[victim])
                budget.left -= 6 + len(evicted[victim])
                if fits():
                    del evicted[victim]
                else:
                    tx.evict(evicted[victim])
        finally:
            victims[:] = evicted
    return True
