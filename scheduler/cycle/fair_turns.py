"""The turns of a cell that shares fairly, whose order changes with every placement."""

from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from typing import Generic, TypeVar

from scheduler.cycle.turns import Turn, Turns
from scheduler.model.accounts import Account
from scheduler.model.cell import Cell
from scheduler.model.entities import Waiter
from scheduler.policy import guarantees
from scheduler.policy.order import FairPosition, Position, account_of, as_fair
from scheduler.policy.shares import share
from scheduler.specs.quotas import Limit

T = TypeVar("T")
FIRST: FairPosition = (-inf, (), (0.0, 0.0, 0))


class _Lane(Generic[T]):
    """One account's turns."""

    def __init__(self, account: Account) -> None:
        self.account = account
        self.within: Turns[T] = Turns()  # Those not known to be beyond its guarantee.
        self.beyond: Turns[T] = Turns()
        # Of each guarantee, the least unused with which one of the latter could be within it.
        self.least: dict[Limit, float] = {}
        self.place: FairPosition | None = None  # That of its latest entry in the heap.


class FairTurns(Generic[T]):
    """A heap of accounts, each at the place of its first turn.

    Placements only make places later, so those are corrected as they come up. For anything that
    makes one earlier, `reorder` must be called.
    """

    def __init__(self, cell: Cell, waiter_of: Callable[[T], Waiter | None]) -> None:
        self._cell, self._waiter_of = cell, waiter_of
        self._lanes: dict[Account, _Lane[T]] = {}
        self._heap: list[tuple[FairPosition, int, _Lane[T]]] = []  # May hold outdated entries.
        self._loose: list[tuple[FairPosition, int, T]] = []  # Those of no tenant.
        self._tick = count()
        self._ordered_for = self._moment()

    def __bool__(self) -> bool:
        return bool(self._lanes or self._loose)

    def push(self, position: Position, entry: T) -> None:
        cell, waiter = self._cell, self._waiter_of(entry)
        account = account_of(cell, waiter) if waiter else Account("")
        if not (self._lanes or self._loose):
            self._heap, self._ordered_for = [], self._moment()
        lane = self._lanes.get(account) or self._lanes.setdefault(account, _Lane(account))
        may_be_within = account.tenant in cell.guaranteed_tenants
        (lane.within if may_be_within else lane.beyond).push(position, entry)
        place = as_fair(position, may_be_within, share(cell, account))
        if lane.place is None or place < lane.place:
            self._enter(lane, place)

    def push_at(self, place: FairPosition, entry: T) -> None:
        """Adds an entry of no tenant, which comes after a turn that has the same place."""
        heappush(self._loose, (place, next(self._tick), entry))

    def has_rivals_of(self, waiter: Waiter) -> bool:
        """Whether placing one of its instances could put some turn ahead of its next."""
        own = self._lanes.get(account_of(self._cell, waiter))
        if self._loose or len(self._lanes) > (own is not None):
            return True
        return own is not None and (bool(own.within) or guarantees.is_entitled(self._cell, waiter))

    def pop(self) -> Turn[T] | None:
        lane, loose = self._first_lane(), self._loose
        if loose and not (lane and lane.place and lane.place <= loose[0][0]):
            place, tick, entry = heappop(loose)
            return place[2], tick, entry
        if lane is None:
            return None
        turn = (lane.within or lane.beyond).pop()
        if not (lane.within or lane.beyond):
            del self._lanes[lane.account]
            lane.place = None
        return turn

    def catch_up(self) -> None:
        """Places all tenants anew, if their turns are from before a change of time or capacity."""
        if self._ordered_for != (moment := self._moment()):
            self._ordered_for = moment
            self.reorder()

    def reorder(self, tenants: Iterable[str] | None = None) -> None:
        """Has these tenants, or all, placed anew. Entries of no tenant then come first."""
        lanes, lineage = list(self._lanes.values()), self._cell.tree.lineage
        if tenants is None:
            self._heap = []
        else:  # Relatives have shares and guarantees in common.
            tops = {lineage(name)[-1] for name in tenants}
            lanes = [each for each in lanes if lineage(each.account.tenant)[-1] in tops]
        for lane in lanes:
            if any(guarantees.unused(self._cell, g) >= n for g, n in lane.least.items()):
                lane.within.extend(lane.beyond)
                lane.least = {}
            self._enter(lane, self._place_of(lane))
        self._loose = [(FIRST, tick, entry) for _, tick, entry in self._loose]
        heapify(self._loose)

    def drain(self) -> Iterator[Turn[T]]:
        """Removes all, in no order."""
        for lane in self._lanes.values():
            yield from (*lane.within.drain(), *lane.beyond.drain())
        yield from [(FIRST[2], tick, entry) for _, tick, entry in self._loose]
        self._lanes, self._heap, self._loose = {}, [], []

    def _moment(self) -> object:
        return self._cell.now, self._cell.seq, self._cell.table.layout.end

    def _first_lane(self) -> _Lane[T] | None:
        heap = self._heap
        while heap:
            place, _, lane = heap[0]
            if lane.place is not place:
                heappop(heap)
            elif (present := self._place_of(lane)) <= place:
                return lane
            else:
                heappop(heap)
                self._enter(lane, present)
        return None

    def _place_of(self, lane: _Lane[T]) -> FairPosition:
        cell = self._cell
        while lane.within:
            position, _, entry = lane.within.first()
            waiter = self._waiter_of(entry)
            if not (waiter and (request := cell.requests.get(waiter.owner))):
                break
            if (lacking := guarantees.lacking_in_queue(cell, request, waiter)) is None:
                break
            for guarantee, enough in lacking.items():
                lane.least[guarantee] = min(lane.least.get(guarantee, enough), enough)
            lane.within.pop()
            lane.beyond.push(position, entry)
        position = (lane.within or lane.beyond).first()[0]
        return as_fair(position, bool(lane.within), share(cell, lane.account))

    def _enter(self, lane: _Lane[T], place: FairPosition) -> None:
        lane.place = place
        heappush(self._heap, (place, next(self._tick), lane))
