"""What a node, a pool or a limit will have free over time, as work ends and reservations begin."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from heapq import merge
from itertools import groupby
from math import inf
from operator import attrgetter, itemgetter

from msgspec import Struct

from scheduler.events import outbound
from scheduler.events.quantities import ONE
from scheduler.model import accounting
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node
from scheduler.model.timeline import Owner, Reservation
from scheduler.resources.amounts import AmountState
from scheduler.resources.items import ItemState
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Grant
from scheduler.specs.offers import Offer
from scheduler.specs.quotas import Limit

Holding = Allocation | Reservation
GrantsIn = Callable[[Holding], Sequence[Grant]]
_Change = tuple[float, int, Holding]  # When its grants are taken, and how many times.
_first, _leaves_at = itemgetter(0), attrgetter("leaves_at")
_UNPUBLISHED = outbound.Grant("countable")


class Stock(Struct):
    """Some resources of a node, pool or limit, at one moment or throughout a window."""

    resources: dict[str, ResourceState]

    def copy(self) -> "Stock":
        return Stock({name: each.copy() for name, each in self.resources.items()})

    def take(self, grants: Iterable[Grant], times: int = 1) -> None:
        resources = self.resources
        for grant in grants:
            if resource := resources.get(grant.resource):
                resource.take(grant, times)


class Availability:
    """The stock of one node, pool or limit over time. It is valid until the cell changes.

    The allocations in `without` count as gone already. They still keep any amount or shared item
    that one of the reservations in `promises` needs too.
    """

    def __init__(
        self,
        cell: Cell,
        owner: Owner,
        names: Iterable[str],
        reserved: Sequence[Reservation],
        without: Collection[Allocation] = (),
        promises: Sequence[Reservation] = (),
    ) -> None:
        self.reserved = reserved
        # Each is a resource, a set of its items, and a test of a window's start. The items are
        # left out of the windows that pass the test.
        self.closures: list[tuple[str, int, Callable[[float], bool]]] = []
        self.present, self.grants_in = _present(cell, owner, names)
        self._ending: Sequence[Allocation] = cell.timelines.of(owner).ending
        if without:
            self._leave_out(set(without), [g for each in promises for g in self.grants_in(each)])

    def _leave_out(self, gone: set[Allocation], promised: Sequence[Grant]) -> None:
        held, self.present = self.grants_in, self.present.copy()
        if not promised:
            self._ending = [each for each in self._ending if each not in gone]
            for each in gone:
                self.present.take(held(each), -1)
            return
        shared: dict[Holding, list[Grant]] = {}
        for each in gone:
            shared[each] = [g for g in held(each) if _shares(g, promised)]
            self.present.take([g for g in held(each) if not _shares(g, promised)], -1)
        self.grants_in = lambda each: shared[each] if each in shared else held(each)

    def walk(self, reserved: Sequence[Reservation]) -> Iterator[tuple[float, Stock]]:
        """Yields the present stock, and then the stock after each change.

        The stock is one object, which is changed in place. Items count as cleaned, and as open if
        their cordon has an end.
        """
        stock, grants_in = self._reopened(), self.grants_in
        yield -inf, stock
        changes: Iterable[_Change] = ((each.leaves_at, -1, each) for each in self._ending)
        if reserved:
            changes = merge(changes, sorted(_changes_of(reserved), key=_first), key=_first)
        for moment, together in groupby(changes, _first):
            for _, times, holding in together:
                stock.take(grants_in(holding), times)
            yield moment, stock

    def at(self, moments: Iterable[float]) -> dict[float, Stock]:
        """The stock at each of these moments, in order."""
        if not (wanted := sorted(set(moments))):
            return {}
        first, last = wanted[0], wanted[-1]
        ended = self._ending[: bisect_right(self._ending, last, key=_leaves_at)]
        changes: list[_Change] = [(each.leaves_at, -1, each) for each in ended]
        changes += _changes_of([r for r in self.reserved if r.start <= last and first < r.end])
        changes.sort(key=_first)
        changes.reverse()
        stock, found = self._reopened(), {}
        for moment in wanted:
            while changes and changes[-1][0] <= moment:
                _, times, holding = changes.pop()
                stock.take(self.grants_in(holding), times)
            found[moment] = stock if moment == last else stock.copy()
        return found

    def throughout(self, start: float, end: float) -> Stock:
        """What is free from `start` until `end`, as a new object."""
        starts = [each.start for each in self.reserved if start < each.start < end]
        return self._open_at(start, least(list(self.at([start, *starts]).values())))

    def windows(
        self, start: float, length: Callable[[float], float], also: Sequence[float] = ()
    ) -> Iterator[tuple[float, Stock]]:
        """Yields the start of each window, with the stock that is free throughout it.

        Windows begin at `start`, at each later change, and at the times in `also`. `length` gives a
        window's length from its start.
        """
        peaks = self.at([each.start for each in self.reserved if each.start > start])

        def in_window(begin: float, stock: Stock) -> Stock:
            end = begin + length(begin)
            later = [each for at, each in peaks.items() if begin < at < end]
            return least([stock, *later]) if later else stock

        later = (each for each in self.walk(self.reserved) if each[0] > start)
        for moment, stock in merge(self.at([start, *also]).items(), later, key=_first):
            stock = in_window(moment, stock) if peaks else stock
            yield moment, self._open_at(moment, stock) if self.closures else stock

    def _reopened(self) -> Stock:
        return Stock({name: each.reopened() for name, each in self.present.resources.items()})

    def _open_at(self, start: float, stock: Stock) -> Stock:
        resources = dict(stock.resources)
        for name, items, is_closed in self.closures:
            if is_closed(start):
                resources[name] = resources[name].only(~items)
        return Stock(resources)


def _changes_of(reserved: Sequence[Reservation]) -> list[_Change]:
    starts: list[_Change] = [(each.start, each.count, each) for each in reserved]
    return starts + [(each.end, -each.count, each) for each in reserved if each.end < inf]


def _shares(grant: Grant, others: Sequence[Grant]) -> bool:
    """Whether a grant draws on the same amount, or the same shared item, as one of the others."""
    is_divisible = not grant.items or grant.share < ONE
    return is_divisible and any(
        (g.resource, g.items) == (grant.resource, grant.items) for g in others
    )


def least(stocks: Sequence[Stock]) -> Stock:
    """The stock that is free in every one of these stocks."""
    if len(stocks) == 1:
        return stocks[0]
    names = stocks[0].resources
    return Stock({name: least_free([each.resources[name] for each in stocks]) for name in names})


def least_free(states: Sequence[ResourceState]) -> ResourceState:
    """A resource's state with the highest use that any of these states has, item by item."""
    found = max(states, key=attrgetter("used")).copy()
    for state in states:
        if isinstance(found, ItemState) and isinstance(state, ItemState):
            found.close(found.closed | state.closed)
        for item, share in state.held.items():
            if (more := share - found.held.get(item, 0)) > 0:
                found.take(Grant(found.name, more, (item,), more, _UNPUBLISHED))
    return found


def _present(cell: Cell, owner: Owner, names: Iterable[str]) -> tuple[Stock, GrantsIn]:
    if isinstance(owner, Node):
        resources = owner.resources
        return Stock({n: resources[n] for n in names if n in resources}), attrgetter("grants")
    if not isinstance(owner, Limit):
        return Stock({owner[1]: cell.pools.resources[owner[1]]}), attrgetter("pools")
    stock = Stock({owner.resource: AmountState(owner.resource, _limit(owner.amount))})
    stock.take([_amount(owner.resource, accounting.used(cell, owner))])
    return stock, partial(against, cell, owner)


def against(cell: Cell, limit: Limit, holding: Holding) -> list[Grant]:
    """What one instance uses of a limit, as a list of one grant. With no use, it is empty."""
    amount = accounting.counted(cell, limit, holding)
    return [_amount(limit.resource, amount)] if amount else []


def _amount(name: str, amount: int) -> Grant:
    return Grant(name, amount, (), 0, _UNPUBLISHED)


@lru_cache(256)
def _limit(capacity: int) -> Offer:
    return Offer("countable", capacity)
