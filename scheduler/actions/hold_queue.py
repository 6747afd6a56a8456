"""The waiters that could get a hold, in the order in which they should."""

from collections.abc import Callable, Hashable, Iterator
from heapq import heappop, heappush
from itertools import chain, count
from math import inf

from msgspec import Struct

from scheduler.model.entities import Waiter
from scheduler.policy.competition import Rivalry

Seniority = tuple[int, float, int]  # By priority, and then by the time waited.
_Entry = tuple[Seniority, int, Waiter]


class Group(Struct, frozen=True, cache_hash=True):
    """Waiters of which only the most senior can be the next to get a hold."""

    rivalries: tuple[Rivalry, ...]  # One for each alternative that counts.
    tenant: str  # Only in a cell that shares fairly.
    guaranteed: Hashable  # What each waiter asks of the tenant's guarantee.
    user: str = ""  # Only in a cell that shares fairly.


class HoldQueue:
    """Heaps of waiters: one by due time, and one for each group by seniority.

    An entry is dead once its waiter's ticket has changed, and is dropped when it reaches the top.
    """

    def __init__(self) -> None:
        self._tickets: dict[Waiter, int] = {}
        self._counter = count()
        self._unfiled: list[tuple[float, int, Waiter]] = []  # By when they may have a hold.
        self._groups: dict[str, dict[Group, list[_Entry]]] = {}  # By tenant.
        self._unfit: dict[Waiter, None] = {}  # No hold could be planned for these waiters.
        self._confined: dict[Waiter, None] = {}  # These cannot hold beside what is kept for others.
        self._entries = 0  # An upper bound on the live and dead entries together.

    def __contains__(self, waiter: Waiter) -> bool:
        return waiter in self._tickets

    @property
    def next_due(self) -> float:
        return self._unfiled[0][0] if self._unfiled else inf

    @property
    def has_confined(self) -> bool:
        return bool(self._confined)

    def add(self, waiter: Waiter, due: float) -> None:
        self.remove(waiter)
        ticket = self._tickets[waiter] = next(self._counter)
        heappush(self._unfiled, (due, ticket, waiter))
        self._entries += 1
        if self._entries > 2 * len(self._tickets) + 1024:
            self._clear_out()

    def remove(self, waiter: Waiter) -> None:
        self._tickets.pop(waiter, None)
        self._unfit.pop(waiter, None)
        self._confined.pop(waiter, None)

    def set_aside(self, waiter: Waiter, *, is_confined: bool) -> None:
        """Takes a waiter out until `add`, `retry_confined` or `retry_unfit` brings it back."""
        self._tickets.pop(waiter, None)
        (self._confined if is_confined else self._unfit)[waiter] = None

    def retry_confined(self) -> None:
        for waiter in list(self._confined):
            self.add(waiter, 0.0)

    def retry_unfit(self, is_helped: Callable[[Waiter], bool]) -> None:
        for waiter in list(filter(is_helped, self._unfit)):
            self.add(waiter, 0.0)

    def pop_due(self, now: float) -> Waiter | None:
        """A waiter that may have a hold by now. The caller must `file` or `remove` it."""
        while self._unfiled and self._unfiled[0][0] <= now:
            _, ticket, waiter = heappop(self._unfiled)
            if self._tickets.get(waiter) == ticket:
                return waiter
        return None

    def file(self, waiter: Waiter, group: Group) -> bool:
        """Puts a waiter in its group. Returns whether it is now the first of that group."""
        entries = self._groups.setdefault(group.tenant, {}).setdefault(group, [])
        heappush(entries, (seniority(waiter), self._tickets[waiter], waiter))
        return self.first_of(group) is waiter

    def file_again(self, is_concerned: Callable[[Waiter], bool]) -> None:
        """Has the waiters concerned filed again, since their groups may have changed."""
        entries = [each for own in self._groups.values() for each in chain(*own.values())]
        for _, ticket, waiter in entries:
            if self._tickets.get(waiter) == ticket and is_concerned(waiter):
                self.add(waiter, 0.0)

    def split(self, verdict: Callable[[Waiter], Hashable]) -> None:
        """Has each waiter filed again whose verdict differs from the first of its rivalry."""
        firsts: dict[Hashable, Hashable] = {}
        for group in list(self.groups()):
            for _, ticket, waiter in list(self._groups[group.tenant][group]):
                if self._tickets.get(waiter) == ticket:
                    own = verdict(waiter)
                    if firsts.setdefault(group.rivalries, own) != own:
                        self.add(waiter, 0.0)

    def groups(self, tenant: str | None = None) -> Iterator[Group]:
        return (
            chain(*self._groups.values()) if tenant is None else iter(self._groups.get(tenant, ()))
        )

    def first_of(self, group: Group) -> Waiter | None:
        own = self._groups.get(group.tenant, {})
        entries = own.get(group, [])
        while entries and self._tickets.get(entries[0][2]) != entries[0][1]:
            heappop(entries)
        if entries:
            return entries[0][2]
        own.pop(group, None)
        if not own:
            self._groups.pop(group.tenant, None)
        return None

    def _clear_out(self) -> None:
        live = self._tickets.get
        self._unfiled = sorted([each for each in self._unfiled if live(each[2]) == each[1]])
        for own in self._groups.values():
            for entries in own.values():
                entries[:] = sorted([each for each in entries if live(each[2]) == each[1]])
        self._entries = len(self._tickets)


def seniority(waiter: Waiter) -> Seniority:
    return -waiter.priority, waiter.since or 0.0, waiter.arrival
