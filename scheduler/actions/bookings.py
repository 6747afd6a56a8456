"""Requests with `start_at`: booking their windows, and clearing and starting them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from math import inf

from msgspec.structs import replace

from scheduler.actions.allocations import Allocations
from scheduler.actions.evictions import awaits_cleanup
from scheduler.actions.reserver import Reserver
from scheduler.model.announcements import as_booked
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Placement, Request, Waiter
from scheduler.model.instances import BACKOFF, BOOKED, PENDING
from scheduler.model.timeline import BOOKING, Owner, Reservation, owners_of
from scheduler.model.timers import Timer, Timers
from scheduler.policy import quotas, scopes
from scheduler.policy.eviction import members
from scheduler.policy.reservations import binds_booking
from scheduler.queue.queue import Queue
from scheduler.search.booking_plans import plan_booking, plan_line
from scheduler.search.booking_victims import in_the_way_of, lost_bookings
from scheduler.search.demands import demand_of
from scheduler.search.planner import Planner
from scheduler.search.retry_conditions import Wait, wait_for_window

_WOKEN_AT_ONCE = 8  # Requests in conflict.
_LOOKS_A_SECOND = 20  # For all further ones together.


@dataclass
class Bookings:
    planner: Planner
    queue: Queue
    timers: Timers
    allocations: Allocations
    reserver: Reserver
    window_passed: Callable[[Request], None] = lambda _: None

    def __post_init__(self) -> None:
        self._tx, self._cell = self.planner.tx, self.planner.tx.cell
        self._conflicts: dict[Request, int] = {}  # Each with the version of the cell that it tried.

    def open(self, request: Request) -> None:
        """Sets the timers of a request that is new or changed."""
        self.close(request)
        set_timers(self._cell, self.timers, request)

    def close(self, request: Request) -> None:
        for kind in (Timer.START, Timer.MAKE_WAY, Timer.REBOOK):
            self.timers.cancel(kind, request.id)
        self._conflicts.pop(request, None)

    def book(self, request: Request, since: int | None = None) -> None:
        """Books as many of its pending instances as can have the window, and puts the rest in line.

        Work younger than the serial `since` came after it, and is no obstacle if preemptible.
        """
        timelines = self._cell.timelines
        line = timelines.in_line(request)
        since = min([each.serial for each in line], default=since)
        while request.pending and (found := plan_booking(self.planner, request, since)):
            for each in found:
                self._tx.move(request, range(each.index, each.index + each.count), BOOKED)
            self.reserver.set(request, [*timelines.windows_of(request), *found])
            self._announce(request, found)
            self._push_back_lines(request, found)
            self.open(request)
            if not scopes.apply(self._cell, request.requirements):
                break  # Otherwise the rest may be few enough for a scope that all were not.
        self.shorten_line(request)
        in_line = sum([each.count for each in timelines.in_line(request)])
        if in_line < len(request.pending):
            line = plan_line(self.planner, request, since)
            if sum([each.count for each in line]) > in_line:
                self.reserver.set(request, [*timelines.windows_of(request), *line])
                self._push_back_lines(request, line)

    def _push_back_lines(self, request: Request, taken: Sequence[Reservation]) -> None:
        """Has the lower bookings that were in line for any of this room look for room again."""
        timelines, passed = self._cell.timelines, dict[Waiter, None]()
        for owner in dict.fromkeys([o for each in taken for o in owners_of(each, each.tenant)]):
            for other in timelines.of(owner).reservations:
                overlaps = other.start < taken[0].end and taken[0].start < other.end
                if (
                    other.purpose is BOOKING
                    and overlaps
                    and not binds_booking(other, request.priority)
                ):
                    passed[other.waiter] = None
        for waiter in passed:
            self.reserver.set(waiter, timelines.windows_of(waiter))
            self.queue.push(waiter)

    def keep_for_retry(self, failed: Allocation) -> None:
        """Keeps the room of an instance that has failed, or of its gang, for the retry."""
        request, wanted = failed.request, failed.request.requirements
        owner, window = (BOOKING, request, wanted.tenant), (wanted.start_at or 0.0, failed.ends_at)
        rooms = [
            Reservation(*owner, each.node, each.grants, each.pools, *window, is_sure=False)
            for each in (request.placed() if request.is_gang else [failed])
        ]
        for room in rooms:
            room.serial, room.is_guaranteed = self._cell.serial, True
        self.reserver.set(request, [*self._of(request), *rooms])

    def start_late(self, request: Request) -> bool:
        """Places pending instances in the room that they are in line for, once the window is open.

        Returns whether it has placed any.
        """
        line = self._cell.timelines.in_line(request)
        if request.pending and len(self._free(request, line)) < len(line):
            victims = members(*in_the_way_of(self.planner, request, line, is_due=True))
            self.allocations.end_with_notice(victims, "booked", request.id)
        ready = self._ready(request, line)
        if request.is_gang and sum([each.count for each in ready]) != len(request.pending):
            return False
        self._place(request, ready)
        return bool(ready)

    def shorten_line(self, request: Request) -> None:
        """Gives up the room for which no instance is left to wait."""
        kept, wanted = [], request.instances.count(PENDING, BACKOFF)
        for each in self._of(request):
            count = each.count if each.is_sure else min(each.count, wanted)
            wanted -= 0 if each.is_sure else count
            if count:
                kept.append(each if count == each.count else replace(each, count=count))
        self.reserver.set(request, kept)

    def take_back(self, request: Request) -> int | None:
        """Cancels the bookings of a request that is changing. Returns their `since` for `book`."""
        serial = min([each.serial for each in self._of(request)], default=None)
        self.cancel(request)
        return serial

    def wait(self, request: Request) -> Wait:
        """What a booking lacks that has no window. Many conflicts take turns to look again."""
        if not request.requirements.is_booking:
            return Wait()
        self._conflicts[request] = self.reserver.wakeups.version
        if len(self._conflicts) <= _WOKEN_AT_ONCE:
            return wait_for_window(self.planner, demand_of(request))
        self._look_later(request)
        return Wait()

    def look_again(self, name: str) -> None:
        request = self._cell.requests[name]
        if self._conflicts.get(request) == self.reserver.wakeups.version:
            self._look_later(request)
        else:
            self.queue.push(request)

    def _look_later(self, request: Request) -> None:
        self.timers.start(Timer.REBOOK, request.id, len(self._conflicts) / _LOOKS_A_SECOND)

    def repeat(self, request: Request) -> None:
        self._announce(request, self._cell.timelines.windows_of(request))

    def cancel(self, request: Request, lost: Sequence[Reservation] | None = None) -> None:
        """Has some or all of its booked instances wait again. A gang goes with any member."""
        if booked := self._of(request):
            gone = set(booked if lost is None or request.is_gang else lost)
            for each in [each for each in booked if each in gone and each.is_sure]:
                self._tx.move(request, range(each.index, each.index + each.count), PENDING)
            self.reserver.set(request, [each for each in booked if each not in gone])

    def recheck(self, owner: Owner) -> None:
        """Books again those that a changed node, pool or quota no longer serves."""
        for request, lost in lost_bookings(self.planner.pipeline, owner).items():
            self.cancel(request, lost)
            self.queue.push(request)
        self.allocations.schedule_booking_evictions(owner)  # More may now be in the others' way.
        if self._cell.scoped and not (isinstance(owner, tuple) and owner[0] == "tenant"):
            # New labels may have brought what is booked there under a scoped limit.
            kept = self._cell.timelines.of(owner).reservations
            for tenant in sorted({each.tenant for each in kept if each.purpose is BOOKING}):
                if tenant in self._cell.scoped:
                    self.recheck(("tenant", tenant))

    def make_way(self, name: str) -> None:
        """Gives notice to the work that has to end for a booking, as each one's grace begins."""
        request, heard = self._cell.requests[name], self.timers.heard_until
        start = due = request.requirements.start_at or 0.0
        booked = self._cell.timelines.windows_of(request) if heard < start else []
        for each in members(*in_the_way_of(self.planner, request, booked, is_due=False)):
            if (notice_at := start - self._cell.grace_of(each.request)) <= heard:
                self.allocations.end_with_notice([each], "booked", request.id, start)
            else:
                due = min(due, notice_at)
        if due < start:
            self.timers.at(Timer.MAKE_WAY, name, due)

    def time_passed(self, name: str) -> None:
        """Starts a request, or ends its window."""
        self.close(request := self._cell.requests[name])
        if self.timers.heard_until < (end := request.requirements.ends_at(inf)):
            self._start(request)
            if end < inf:
                self.timers.at(Timer.START, name, end)
        else:
            self.cancel(request)
            self.window_passed(request)

    def _start(self, request: Request) -> None:
        """Places what is booked. Whatever cannot start yet stays first in line for its room."""
        booked = self._cell.timelines.windows_of(request)
        for each in booked:
            self._tx.move(request, range(each.index, each.index + each.count), PENDING)
        if len(self._free(request, booked)) < len(booked):
            victims = members(*in_the_way_of(self.planner, request, booked, is_due=True))
            self.allocations.requeue(victims, "booked", request.id)
        ready = self._ready(request, booked)
        self._place(request, ready if len(ready) == len(booked) or not request.is_gang else [])
        if kept := self._of(request):
            self.reserver.set(request, [self._overdue(r) if r.is_sure else r for r in kept])
        if request.needs_a_turn or request.since is not None:
            self.queue.push(request)

    def _overdue(self, booking: Reservation) -> Reservation:
        dirty = sorted(set(awaits_cleanup(self._cell, _as_planned(self._cell, booking))))
        return replace(booking, is_sure=False, is_guaranteed=True, victims=tuple(dirty))

    def _place(self, request: Request, ready: list[Reservation]) -> None:
        if not ready:
            return
        self.reserver.set(request, [each for each in self._of(request) if each not in ready])
        self._tx.edit(request).attempt += request.is_gang
        for each in ready:
            indexes, placement = _indexes_for(request, each), _as_planned(self._cell, each)
            self.allocations.place(request, indexes, placement, announce=not request.is_gang)
        self._tx.announce(request.placed() if request.is_gang else ())

    def _ready(self, request: Request, kept: Sequence[Reservation]) -> list[Reservation]:
        """Those that are free, and whose items are clean."""
        cell, free = self._cell, self._free(request, kept)
        return [each for each in free if not awaits_cleanup(cell, _as_planned(cell, each))]

    def _free(self, request: Request, kept: Sequence[Reservation]) -> list[Reservation]:
        """Those that could be placed together now."""
        with self._tx.trial():
            return [each for each in kept if self._try(request, each)]

    def _try(self, request: Request, booking: Reservation) -> bool:
        cell, node = self._cell, booking.node
        if len(indexes := _indexes_for(request, booking)) < booking.count:
            return False
        for owner, grants in ((node, booking.grants), (cell.pools, booking.pools)):
            for grant in grants:
                (resource := owner.resources[grant.resource].copy()).take(grant, booking.count - 1)
                if not resource.has_room_for(grant):
                    return False
        placement = _as_planned(cell, booking)
        if quotas.over_now(cell, request.requirements, booking.count):
            return False
        if not booking.was_booked and quotas.over_non_preemptible_limit(
            cell, request.requirements, booking.count
        ):
            return False
        if scopes.over_now(cell, request.requirements, placement, booking.count):
            return False
        self._tx.allocate(request, indexes, placement, announce=False)
        return True

    def _of(self, request: Request) -> Sequence[Reservation]:
        return self._cell.timelines.kept_for(request, BOOKING)

    def _announce(self, request: Request, bookings: Iterable[Reservation]) -> None:
        for event in [event for each in bookings for event in as_booked(request, each)]:
            self._tx.publish(event)


def set_timers(cell: Cell, timers: Timers, request: Request) -> None:
    if (start := request.requirements.start_at) is not None:
        timers.at(Timer.START, request.id, start)
        if request in cell.timelines.booked:
            timers.at(Timer.MAKE_WAY, request.id, start - cell.max_grace)


def _indexes_for(request: Request, booking: Reservation) -> Sequence[int]:
    """The instances that a window was promised to, or else the first that wait."""
    if booking.is_sure:
        return range(booking.index, booking.index + booking.count)
    return list(islice(request.pending, booking.count))


def _as_planned(cell: Cell, booking: Reservation) -> Placement:
    """Its placement, under the kinds that the resources have now."""
    grants, pools = (
        tuple([each.as_kind(provider.resources[each.resource].offer.kind) for each in part])
        for provider, part in ((booking.node, booking.grants), (cell.pools, booking.pools))
    )
    return Placement(booking.node, grants, pools, "its booking")
