"""The future of a cell: what is due to end, and what is kept for whom.

Each node, pool and tenant has a timeline. A hold, a booking and the room awaited from victims are
all reservations on them.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum, auto
from math import inf
from operator import attrgetter
from typing import Any

from msgspec import Struct

from scheduler.model.entities import Allocation, Node, Request, Waiter
from scheduler.model.tree import TenantTree
from scheduler.specs.claims import Grant
from scheduler.specs.quotas import Limit


class Purpose(StrEnum):
    HOLD = auto()
    EVICTION = auto()  # The room that victims with notice are about to leave.
    BOOKING = auto()
    PAUSED = auto()  # A paused hold binds nobody, but keeps its place among holds.


HOLD, EVICTION, BOOKING, PAUSED = Purpose
AWAITING = -2  # The standing of a waiter whose victims have yet to leave.
_STANDINGS = {EVICTION: AWAITING, HOLD: -1, BOOKING: 0}
# A waiter may start this many seconds after its room is free, and so end as much later.
LATENESS = 1.0
_by_end = attrgetter("leaves_at", "serial")


class Reservation(Struct, eq=False):
    """Grants on one node, and of pools and a quota, that are kept for a waiter."""

    purpose: Purpose
    waiter: Waiter
    tenant: str
    node: Node
    grants: tuple[Grant, ...]
    pools: tuple[Grant, ...]
    start: float
    end: float
    count: int = 1  # Of instances, each with these grants.
    # Whether `start` is a promise. If not, `start` is only the earliest time, since other work must
    # leave first. Such a booking is first in line for its window: its instances wait, and are not
    # BOOKED.
    is_sure: bool = True
    index: int = 0  # The index of a booking's first instance.
    serial: int = 0  # The cell's serial when a booking was given.
    victims: tuple[str, ...] = ()  # The allocations whose end, or whose cleanup, it waits for.
    is_guaranteed: bool = False  # Whether its tenant's guarantee gives it its rank.
    keeps_node: bool = True  # False for a hold that keeps only its part of a quota and of pools.
    alternative: int | None = None  # The alternative that it is for, if its request lists any.
    is_overdue: bool = False  # Whether a booking's promised start has passed.

    @property
    def was_booked(self) -> bool:
        """Whether a booking has been promised this window, and is not merely in line for it."""
        return self.is_sure or self.is_overdue

    @property
    def kept_from(self) -> float:
        """The time by which other work must have ended, unless it leaves enough room."""
        return -inf if self.purpose is EVICTION else self.start


class Timeline(Struct):
    ending: list[Allocation] = []  # The allocations with a time limit or a notice, by `leaves_at`.
    reservations: dict[Reservation, None] = {}


NO_TIMELINE = Timeline()
# A node, ("pool", name) or ("tenant", name). A tenant's timeline includes all the tenants below it,
# and is also that of each of its limits.
Owner = Node | tuple[str, str] | Limit


class Timelines:
    def __init__(self, tree: TenantTree | None = None) -> None:
        self._tree = TenantTree() if tree is None else tree
        self.by_owner: dict[Owner, Timeline] = {}  # No timeline is empty.
        # A waiter's reservations all have one purpose.
        self.held: dict[Waiter, Sequence[Reservation]] = {}  # For holds and evictions.
        self.holds: dict[Waiter, Sequence[Reservation]] = {}  # For holds alone, paused or not.
        self.booked: dict[Waiter, Sequence[Reservation]] = {}
        # The evictors that await room, and may rely on other work to stay where it is.
        self.relying: dict[Waiter, Sequence[Reservation]] = {}
        self.noticed: dict[Allocation, None] = {}  # The allocations with notice, in no order.
        # The room awaited from victims, by subtree and resource.
        self.awaited: dict[tuple[str, str], int] = {}
        self.awaited_version = 0  # Grows whenever awaited room is reserved or given up.
        # Cached results for pools and quotas. Any change empties it.
        self.memo: dict[Hashable, list[Any]] = {}

    def of(self, owner: Owner) -> Timeline:
        if type(owner) is Limit:
            owner = "tenant", owner.tenant
        return self.by_owner.get(owner, NO_TIMELINE)

    def owners_of(self, holding: Allocation | Reservation) -> Iterator[Node | tuple[str, str]]:
        """The owners whose timelines list an allocation or a reservation."""
        if isinstance(holding, Allocation):
            yield holding.node
            tenant = holding.request.body.spec.requirements.tenant
        else:
            if holding.keeps_node:
                yield holding.node
            tenant = holding.tenant
        for each in self._tree.lineage(tenant):
            yield "tenant", each
        for grant in holding.pools:
            yield "pool", grant.resource

    @contextmanager
    def moving(self, tenant: str) -> Iterator[None]:
        """Wraps a change of a tenant's parent, and moves its entries to the new ancestors."""
        timeline = self.of(("tenant", tenant))
        ending, reservations = set(timeline.ending), dict(timeline.reservations)
        self._count_awaited(reservations, -1)
        for name in self._tree.lineage(tenant)[1:] if ending or reservations else ():
            above = self.by_owner["tenant", name]
            above.ending = [each for each in above.ending if each not in ending]
            for each in reservations:
                del above.reservations[each]
            self._prune(("tenant", name))
        yield
        for name in self._tree.lineage(tenant)[1:] if ending or reservations else ():
            above = self._get_or_create(("tenant", name))
            above.ending = sorted([*above.ending, *ending], key=_by_end)
            above.reservations |= reservations
        self._count_awaited(reservations, 1)

    def kept_for(self, waiter: Waiter, purpose: Purpose | None = None) -> Sequence[Reservation]:
        found = self.held.get(waiter) or self.booked.get(waiter) or self.holds.get(waiter, ())
        return found if found and purpose in (None, found[0].purpose) else ()

    def windows_of(self, waiter: Waiter) -> list[Reservation]:
        """The windows that a request has been promised."""
        return [each for each in self.booked.get(waiter, ()) if each.is_sure]

    def in_line(self, waiter: Waiter) -> list[Reservation]:
        """The room for which a booking is first in line."""
        return [each for each in self.booked.get(waiter, ()) if not each.is_sure]

    def add_ending(self, allocation: Allocation) -> None:
        for owner in self.owners_of(allocation):
            insort(self._get_or_create(owner).ending, allocation, key=_by_end)
        if allocation.notice:
            self.noticed[allocation] = None

    def remove_ending(self, allocation: Allocation) -> None:
        for owner in self.owners_of(allocation):
            ending = self.by_owner[owner].ending
            del ending[bisect_left(ending, _by_end(allocation), key=_by_end)]
            self._prune(owner)
        self.noticed.pop(allocation, None)

    def add(self, reservation: Reservation) -> None:
        """Adds a reservation to its timelines, without listing it under its waiter."""
        for owner in self.owners_of(reservation):
            self._get_or_create(owner).reservations[reservation] = None

    def replace(self, waiter: Waiter, reservations: Sequence[Reservation]) -> list[Reservation]:
        """Sets all of a waiter's reservations. Returns those that have come or gone."""
        if reservations and reservations[0].purpose is PAUSED:
            gone = self.replace(waiter, ())
            self.holds[waiter] = reservations
            return gone
        self.memo.clear()
        before = dict.fromkeys([*self.held.pop(waiter, ()), *self.booked.pop(waiter, ())])
        added = [each for each in reservations if before.pop(each, each) is each]
        for each in before:
            for owner in self.owners_of(each):
                del self.by_owner[owner].reservations[each]
                self._prune(owner)
        for each in added:
            self.add(each)
        self._count_awaited(before, -1)
        self._count_awaited(added, 1)
        self.holds.pop(waiter, None)
        if reservations and reservations[0].purpose is HOLD:
            self.holds[waiter] = reservations
        waiter.standing = _STANDINGS[reservations[0].purpose] if reservations else 0
        self.relying.pop(waiter, None)
        if waiter.standing == AWAITING and (
            not isinstance(waiter, Request) or waiter.requirements.relies_on_other_work
        ):
            self.relying[waiter] = reservations
        if reservations:
            (self.held if waiter.standing else self.booked)[waiter] = reservations
        return [*before, *added]

    def _count_awaited(self, reservations: Iterable[Reservation], sign: int) -> None:
        for each in reservations:
            if each.purpose is not EVICTION:
                continue
            self.awaited_version += 1
            for grant in each.grants + each.pools:
                for tenant in self._tree.lineage(each.tenant):
                    key = tenant, grant.resource
                    if total := self.awaited.pop(key, 0) + sign * grant.amount * each.count:
                        self.awaited[key] = total

    def _get_or_create(self, owner: Owner) -> Timeline:
        return self.by_owner.get(owner) or self.by_owner.setdefault(owner, Timeline())

    def _prune(self, owner: Owner) -> None:
        if not ((timeline := self.by_owner[owner]).ending or timeline.reservations):
            del self.by_owner[owner]
