"""The order of turns under fair sharing, which changes with every placement."""

from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from itertools import count
from math import inf
from typing import Generic, TypeVar

from scheduler.cycle.turns import Turn, Turns
from scheduler.model.accounts import Account
from scheduler.model.cell import Cell
from scheduler.model.entities import Waiter
from scheduler.policy import guarantees, shares
from scheduler.policy.order import FairPosition, Position, account_of, as_fair
from scheduler.specs.quotas import Limit

T = TypeVar("T")
FIRST: FairPosition = (-inf, (), (0.0, 0.0, 0))


class _Branch(Generic[T]):
    """A tenant that has turns in its subtree, or the cell."""

    def __init__(self, tenant: str, parent: "_Branch[T] | None") -> None:
        self.tenant, self.parent = tenant, parent
        # The child tenants and the tenant's own lanes. Some entries may be outdated.
        self.heap: list[tuple[FairPosition, int, _Branch[T] | _Lane[T]]] = []
        self.lanes: dict[Account, _Lane[T]] = {}
        # The place of its latest entry in the parent's heap.
        self.place: FairPosition | None = None


class _Lane(Generic[T]):
    """One account's turns."""

    def __init__(self, account: Account, parent: _Branch[T]) -> None:
        self.account, self.parent = account, parent
        self.within: Turns[T] = Turns()  # Turns that may be within a guarantee.
        self.beyond: Turns[T] = Turns()  # Turns that are known not to be.
        # For each guarantee, how much must be unused before a turn in `beyond` could fit in it.
        self.least_unused: dict[Limit, float] = {}
        self.place: FairPosition | None = None


class FairTurns(Generic[T]):
    """A tree of heaps in the shape of the tenant tree, whose leaves are accounts.

    A place in a tenant's heap includes only the shares below that tenant, so a placement changes
    one entry at each level. A placement only moves entries later, so an entry is corrected when it
    reaches the top of its heap. After a change that moves entries earlier, call `reorder`.
    """

    def __init__(self, cell: Cell, waiter_of: Callable[[T], Waiter | None]) -> None:
        self._cell, self._waiter_of = cell, waiter_of
        self._root: _Branch[T] = _Branch("", None)
        self._branches: dict[str, _Branch[T]] = {}
        self._lanes: dict[Account, _Lane[T]] = {}
        # The lanes with turns in `beyond`, by the tenant whose guarantee is too full for them.
        self._lanes_beyond: dict[str, dict[_Lane[T], None]] = {}
        self._tenantless: list[tuple[FairPosition, int, T]] = []  # Entries of no tenant: offers.
        self._pushed: dict[_Lane[T], None] = {}  # Lanes to place at the next `pop`.
        self._tick = count()
        self._ordered_for = self._moment()

    def __bool__(self) -> bool:
        return bool(self._lanes or self._tenantless)

    def push(self, position: Position, entry: T) -> None:
        cell, waiter = self._cell, self._waiter_of(entry)
        account = account_of(cell, waiter) if waiter else Account("")
        if not (self._lanes or self._tenantless):
            self._ordered_for = self._moment()
        if (lane := self._lanes.get(account)) is None:
            branch = self._branch(account.tenant)
            lane = self._lanes[account] = branch.lanes[account] = _Lane(account, branch)
        may_be_within = account.tenant in cell.guaranteed_tenants
        (lane.within if may_be_within else lane.beyond).push(position, entry)
        self._pushed[lane] = None

    def push_at(self, place: FairPosition, entry: T) -> None:
        """Adds an entry of no tenant. It comes after a turn that has the same place."""
        heappush(self._tenantless, (place, next(self._tick), entry))

    def has_rivals_of(self, waiter: Waiter) -> bool:
        """Whether placing one of a waiter's instances could put another turn ahead of it."""
        own = self._lanes.get(account_of(self._cell, waiter))
        if self._tenantless or len(self._lanes) > (own is not None):
            return True
        return own is not None and (bool(own.within) or guarantees.is_entitled(self._cell, waiter))

    def pop(self) -> Turn[T] | None:
        while self._pushed:
            lane = self._pushed.popitem()[0]
            self._move_earlier(lane, self._earliest_place_of(lane))
        first, tenantless = self._first(self._root), self._tenantless
        if tenantless and not (first and first[0] <= tenantless[0][0]):
            place, tick, entry = heappop(tenantless)
            return place[2], tick, entry
        if first is None:
            return None
        lane = first[1]
        turn = (lane.within or lane.beyond).pop()
        if not (lane.within or lane.beyond):
            del self._lanes[lane.account], lane.parent.lanes[lane.account]
            lane.place, lane.least_unused = None, {}
            if not self._lanes:
                self._clear()
        return turn

    def catch_up(self) -> None:
        """Places all lanes again, if time or capacity has changed since they were placed."""
        if self._ordered_for != (moment := self._moment()):
            self._ordered_for = moment
            self._recheck_guarantees(list(self._lanes_beyond))
            for branch in (self._root, *self._branches.values()):
                branch.heap, branch.place = [], None
            for lane in self._lanes.values():
                self._place_anew(lane)
            self._branches = {name: each for name, each in self._branches.items() if each.place}
            self._put_tenantless_first()

    def reorder(self, tenants: Iterable[str]) -> None:
        """Places tenants again, after they have freed resources. Offers then come first."""
        for name in sorted(tenants):
            lineage = self._cell.tree.lineage(name)
            lanes = self._recheck_guarantees(lineage)
            if own := self._branches.get(name):
                lanes += own.lanes.values()
            for lane in lanes:
                self._place_anew(lane)
            for branch in filter(None, map(self._branches.get, lineage)):
                if branch.heap:
                    self._move_earlier(branch, self._place_in_parent(branch, branch.heap[0][0]))
        self._put_tenantless_first()

    def drain(self) -> Iterator[Turn[T]]:
        """Removes and yields all entries, in no order."""
        for lane in self._lanes.values():
            yield from (*lane.within.drain(), *lane.beyond.drain())
        yield from [(FIRST[2], tick, entry) for _, tick, entry in self._tenantless]
        self._lanes, self._tenantless = {}, []
        self._clear()

    def _clear(self) -> None:
        self._root.heap, self._branches, self._lanes_beyond, self._pushed = [], {}, {}, {}

    def _moment(self) -> object:
        return self._cell.now, self._cell.seq, self._cell.table.layout.end

    def _branch(self, tenant: str) -> _Branch[T]:
        if (found := self._branches.get(tenant)) is None:
            parent = self._cell.tree.parent(tenant)
            above = self._root if parent is None else self._branch(parent)
            found = self._branches[tenant] = _Branch(tenant, above)
        return found

    def _put_tenantless_first(self) -> None:
        self._tenantless = [(FIRST, tick, entry) for _, tick, entry in self._tenantless]
        heapify(self._tenantless)

    def _recheck_guarantees(self, guarantors: Iterable[str]) -> list[_Lane[T]]:
        """Moves turns back to `within`, if these tenants' guarantees may have room for them now.

        Returns the lanes that have changed.
        """
        found = []
        for name in filter(self._lanes_beyond.__contains__, guarantors):
            for lane in list(lanes_beyond := self._lanes_beyond[name]):
                if any(guarantees.unused(self._cell, g) >= n for g, n in lane.least_unused.items()):
                    lane.within.extend(lane.beyond)
                    lane.least_unused = {}
                    found.append(lane)
                if not lane.least_unused:
                    del lanes_beyond[lane]
        return found

    def _first(self, branch: _Branch[T]) -> tuple[FairPosition, _Lane[T]] | None:
        """The first lane below a branch, with its place in that branch's heap."""
        heap = branch.heap
        while heap:
            place, _, child = heap[0]
            if child.place is not place:
                heappop(heap)
                continue
            if isinstance(child, _Lane):
                present, lane = self._place_of(child), child
            elif below := self._first(child):
                present, lane = self._place_in_parent(child, below[0]), below[1]
            else:
                del self._branches[child.tenant]
                child.place = None
                continue
            if place < present:
                child.place = present
                heapreplace(heap, (present, next(self._tick), child))
            if present <= heap[0][0]:
                return present, lane
        return None

    def _place_of(self, lane: _Lane[T]) -> FairPosition:
        """A lane's place, after moving its first turns to `beyond` if no guarantee has room."""
        cell = self._cell
        while lane.within:
            position, _, entry = lane.within.first()
            waiter = self._waiter_of(entry)
            if not (waiter and (request := cell.requests.get(waiter.owner))):
                break
            if (lacking := guarantees.lacking_in_queue(cell, request, waiter)) is None:
                break
            for guarantee, enough in lacking.items():
                lane.least_unused[guarantee] = min(lane.least_unused.get(guarantee, enough), enough)
                self._lanes_beyond.setdefault(guarantee.tenant, {})[lane] = None
            lane.within.pop()
            lane.beyond.push(position, entry)
        return self._earliest_place_of(lane)

    def _earliest_place_of(self, lane: _Lane[T]) -> FairPosition:
        """A lane's place, if no more of its turns prove to be beyond their guarantees."""
        turns = lane.within or lane.beyond
        account_share = shares.in_tenant(self._cell, lane.account)
        return as_fair(turns.first()[0], turns is lane.within, account_share)

    def _place_in_parent(self, branch: _Branch[T], place: FairPosition) -> FairPosition:
        """Converts a place in a branch's heap to a place in its parent's heap."""
        return place[0], (shares.among_siblings(self._cell, branch.tenant), *place[1]), place[2]

    def _place_anew(self, lane: _Lane[T]) -> None:
        lane.place = None
        self._pushed.pop(lane, None)
        self._move_earlier(lane, self._place_of(lane))

    def _move_earlier(self, child: _Branch[T] | _Lane[T], place: FairPosition) -> None:
        """Moves a child to this place if that is earlier, and likewise the branches above it."""
        while (parent := child.parent) and (child.place is None or place < child.place):
            child.place = place
            heappush(parent.heap, (place, next(self._tick), child))
            if parent is not self._root:
                place = self._place_in_parent(parent, place)
            child = parent
