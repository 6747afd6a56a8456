"""Filters on the room that is kept on a node for holds, bookings and planned drains."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate
from math import inf
from operator import and_
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from scheduler.events.durations import show_duration, show_time
from scheduler.events.quantities import ONE
from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Floats, Ints, Mask
from scheduler.model.timeline import BOOKING, EVICTION, Reservation
from scheduler.policy import order, quotas, reservations
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, Refusal, Remedy, Retry, setting
from scheduler.policy.reservations import BOOKINGS_ONLY, ReservationScope, Step
from scheduler.policy.rules import Dependency
from scheduler.policy.shortfall import Shortfall, of_claim
from scheduler.specs.claims import Claim
from scheduler.specs.nodes import CordonState
from scheduler.specs.requests import Requirements

PLENTY = 2**63 - 1
_Figure = Literal["rooms", "spares"]


class _RoomOverTime(NamedTuple):
    """What reservations leave of one node for one form of claim."""

    first: float  # Work that ends by this time is not affected.
    times: list[float]  # When each step begins to apply.
    rooms: list[int]  # The room before the first step, and after each step.
    # At the same points, an upper bound on the free amount once work with notice has gone.
    spares: list[int]
    steps: list[Step]

    def until(self, end: float, figure: _Figure = "rooms") -> int:
        values = self.rooms if figure == "rooms" else self.spares
        return values[bisect_left(self.times, end)] if self.first < end else PLENTY


_UNRESERVED = _RoomOverTime(inf, [], [PLENTY], [PLENTY], [])
# For each row: `first`, the time of the last step, and the two figures after that.
_SUMMARY = [("first", float), ("last", float), ("rooms", np.int64), ("spares", np.int64)]
_BLANK = np.array([(inf, inf, PLENTY, PLENTY)], _SUMMARY)[0]


def shorter(demand: Demand, seconds: int) -> Remedy | None:
    """The remedy of a lower `run_for`, unless that would cut running or booked work short."""
    request = demand.request
    if request.allocations or request.service or request.requirements.start_at:
        return None
    return setting(f"lower run_for to {show_duration(seconds)}", seconds, run_for=float(seconds))


class Timed(Filter):
    """Refuses work that would run past some time, so a shorter `run_for` may pass."""

    depends_on = Dependency.HOLD
    admits_only = is_timed = True

    def __init__(self, cell: Cell, until: float) -> None:
        super().__init__(cell)
        self.until = until

    @abstractmethod
    def free_until(self, node: Node) -> float:
        """The time by which work would have to end, on a node that fails."""

    def mask_when_empty(self) -> Mask:
        return np.ones(self.table.size, np.bool_)

    def retry(self, demand: Demand, *, may_evict: bool) -> Retry:
        return Retry({})  # The end of a reservation wakes waiters as new room does.

    def _closeness(self, free_until: Floats) -> Floats:
        seconds: Floats = (free_until - self.cell.now).clip(0, 1e12)
        return seconds / (seconds + 3600)

    def _ending_in_time(self, node: Node, demand: Demand, otherwise: str) -> Remedy:
        """The remedy of the longest `run_for` that passes, or else the hint `otherwise`.

        The `run_for` leaves a second for sending the changed request.
        """
        if (left := self.free_until(node) - self.cell.now - 1) < 1:
            return Remedy(otherwise)
        seconds = int(left - left % (60 if left > 300 else 1))
        hint = Remedy(f"lower run_for to {show_duration(seconds)}", seconds)
        return shorter(demand, seconds) or hint


class NotReserved(Timed):
    """Passes the nodes that have room for an instance beside their reservations."""

    evictions_help = judges_grants = True

    def __init__(
        self, cell: Cell, claims: Sequence[Claim], scope: ReservationScope, until: float
    ) -> None:
        super().__init__(cell, until)
        self._claims, self._scope = claims, scope
        self._rooms: dict[Hashable, Ints] = {}

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return bool(requirements.claims)

    @property
    def key(self) -> Hashable:
        return self.name, self._scope, self.until

    def passes(self, node: Node) -> bool:
        if not self.cell.timelines.of(node).reservations:
            return True
        scarce = self._scarce_on(node)
        return all(self._on(node, each).until(self.until) >= each.amount for each in scarce)

    def mask(self) -> Mask:
        return reduce(and_, [self.room(each) >= each.amount for each in self._claims])

    def slots(self, *, empty: bool) -> Ints | None:
        even = [] if empty else [each for each in self._claims if each.divides_room]
        found = [np.maximum(self.room(each), 0) // each.amount for each in even]
        return np.minimum.reduce(found) if found else None

    def shortfalls(self, node: Node) -> Sequence[Shortfall]:
        return [
            of_claim(step.then, claim, node, step.cause.start)
            for claim, step in self._failures(node)
            if not step.then.fits(claim)
        ]

    def closeness(self) -> Floats:
        return self._closeness(np.minimum.reduce([self._column(c)["first"] for c in self._claims]))

    def free_until(self, node: Node) -> float:
        return self.obstacle(node).after

    def obstacle(self, node: Node) -> Step:
        """The first step that leaves too little, on a node that fails."""
        return min([step for _, step in self._failures(node)], key=lambda step: step.after)

    def _names(self, cause: Callable[[Node], Reservation], rows: Ints) -> str:
        """The waiters whose reservations block the first and the last of these rows."""
        ends = dict.fromkeys([int(rows[0]), int(rows[-1])])
        first, *others = dict.fromkeys([cause(self.table.node(row)).waiter.id for row in ends])
        return f"{first} and {others[0] if len(rows) == 2 else 'others'}" if others else first

    def _scarce_on(self, node: Node) -> list[Claim]:
        """The claims for which the times of the node's reservations may matter."""
        cell, awaiting = self.cell, None if self._scope.beside_own else self._scope.own
        return [c for c in self._claims if not reservations.is_plentiful(cell, node, c, awaiting)]

    def _failures(self, node: Node) -> Iterator[tuple[Claim, Step]]:
        for claim in self._scarce_on(node):
            first, _, rooms, _, steps = self._on(node, claim)
            for step, room in zip(steps, rooms[1:], strict=True) if first < self.until else ():
                if step.after < self.until and room < claim.amount:
                    yield claim, step

    def room(self, claim: Claim, figure: _Figure = "rooms") -> Ints:
        """For each row, the room beside the reservations that the instance would run into."""
        if (room := self._rooms.get(key := (claim.form, figure))) is None:
            column, until, table = self._column(claim), self.until, self.table
            is_crossed = column["first"] < until
            room = self._rooms[key] = np.where(is_crossed, column[figure], PLENTY)
            rows = np.flatnonzero(is_crossed & (column["last"] >= until)).tolist()
            own = self.cell.timelines.kept_for(self._scope.own) if self._scope.own else ()
            for node in {*map(table.node, rows), *[each.node for each in own]}:
                if table.nodes[node.row] is node:
                    room[node.row] = self._on(node, claim).until(until, figure)
        return room

    def _on(self, node: Node, claim: Claim) -> _RoomOverTime:
        return _room_over_time(self.cell, self._scope, claim, node)

    def _column(self, claim: Claim) -> Any:
        """A summary for each row. It ignores the waiter's own room, so all waiters share it."""
        cell, scope = self.cell, self._scope._replace(own=None, beside_own=False)

        def summary(node: Node) -> tuple[float, float, int, int]:
            first, times, rooms, spares, _ = _room_over_time(cell, scope, claim, node)
            return first, times[-1] if times else inf, rooms[-1], spares[-1]

        return self.table.column((scope, claim.form), self.table.changes, summary, _BLANK)


class NotHeld(NotReserved):
    name = "held"

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        if not (held := cell.timelines.held):
            return ()
        scope = ReservationScope.of(cell, demand)
        # A dict is slow to iterate from the front once its oldest entries have been deleted.
        if not any(scope.is_bound_by(each[0]) for each in reversed(held.values())):
            return ()
        return (cls(cell, demand.requirements.claims, scope, reservations.ends_at(cell, demand)),)

    def refusal(self, rows: Ints) -> Refusal:
        kept, figures = self._holder(self.table.node(rows[0])), "this would delay it"
        if kept.purpose is EVICTION:
            figures = "whose victims are leaving" if kept.victims else "for its retry"
        elif kept.is_sure:
            figures = f"this would delay its start at {show_time(max(kept.start, self.cell.now))}"
        return Refusal(f"are held for {self._names(self._holder, rows)}", figures)

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        kept = self._holder(node)
        found = self._ending_in_time(node, demand, f"release {kept.waiter.id}")
        priority = kept.waiter.priority + 1
        rank = order.precedence(priority, demand.entitled(self.cell).is_within)
        is_allowed = priority <= quotas.max_priority(self.cell, demand.requirements.tenant)[0]
        if not found.can_be_tried and is_allowed and rank > reservations.precedence(kept):
            return setting(f"raise priority to {priority}", found.value, priority=priority)
        return found

    def _holder(self, node: Node) -> Reservation:
        if (cause := self.obstacle(node).cause).purpose is not BOOKING:
            return cause
        kept = self.cell.timelines.of(node).reservations
        return next(r for r in kept if r.purpose is not BOOKING and self._scope.is_bound_by(r))


class NotBooked(NotReserved):
    name = "booked"

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        if not cell.timelines.booked:
            return ()
        until = reservations.uninterrupted_until(cell, demand)
        is_in_line = demand.waiter in cell.timelines.booked
        scope = ReservationScope(inf, demand.waiter) if is_in_line else BOOKINGS_ONLY
        return (cls(cell, demand.requirements.claims, scope, until),)

    def refusal(self, rows: Ints) -> Refusal:
        names = self._names(lambda node: self.obstacle(node).cause, rows)
        start = self.free_until(self.table.node(rows[0]))
        return Refusal(f"are booked for {names}", f"from {show_time(start)}")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        end = self.obstacle(node).cause.end
        return self._ending_in_time(node, demand, f"wait until {show_time(end)}")


class NoDrainPlanned(Timed):
    name = "planned_drain"

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        return (cls(cell, reservations.uninterrupted_until(cell, demand)),) if cell.planned else ()

    def passes(self, node: Node) -> bool:
        return self.until <= next_drain_at(self.cell, node)

    def mask(self) -> Mask:
        return self.until <= self._starts()

    def closeness(self) -> Floats:
        return self._closeness(self._starts())

    def free_until(self, node: Node) -> float:
        return next_drain_at(self.cell, node)

    def refusal(self, rows: Ints) -> Refusal:
        node = self.table.node(rows[self._starts()[rows].argmax()])
        drain = _next_drain(self.cell, node)
        return Refusal("have a drain planned", about_drain(node.id, drain) if drain else "")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        return self._ending_in_time(node, demand, f"wait until {node.id} has been drained")

    def _starts(self) -> Floats:
        return self.table.column(
            self.name, self.table.layout, partial(next_drain_at, self.cell), inf
        )


def spare_beside(filters: Sequence[Filter], claim: Claim) -> Floats | float:
    """For each row, a bound on what the filters' reservations leave once notices are over."""
    found = [each.room(claim, "spares") for each in filters if isinstance(each, NotReserved)]
    return np.minimum.reduce(found).astype(float) if found else inf


def about_drain(name: str, drain: CordonState) -> str:
    return f"{name} at {show_time(drain.begins)}" + (f": {drain.reason}" if drain.reason else "")


def next_drain_at(cell: Cell, node: Node) -> float:
    drain = _next_drain(cell, node)
    return drain.begins if drain else inf


def next_drain_end(cell: Cell, node: Node) -> float:
    drain = _next_drain(cell, node)
    return drain.ends if drain else inf


def _next_drain(cell: Cell, node: Node) -> CordonState | None:
    return next((each for each in cell.planned.get(node.id, ()) if each.is_planned_drain), None)


def _room_over_time(cell: Cell, scope: ReservationScope, claim: Claim, node: Node) -> _RoomOverTime:
    """What the reservations that bind a scope leave of a node for a claim.

    The result is cached until the node changes. Scopes with the same reservations share it.
    """
    if not cell.timelines.of(node).reservations:
        return _UNRESERVED
    # Bookings count against a hold's room too, but only where there is a hold.
    is_for_bookings = scope.precedence == inf
    binding = tuple(reservations.binding(cell, scope, node, claim.resource))
    if not any(is_for_bookings or each.purpose is not BOOKING for each in binding):
        return _UNRESERVED
    known = reservations.kept_for_node(cell, node)
    if (found := known.get(key := (binding, is_for_bookings, claim.form))) is None:
        steps = reservations.steps_on(cell, node, claim.resource, binding)
        own = [each.after for each in steps if is_for_bookings or each.cause.purpose is not BOOKING]
        rooms = [PLENTY, *[step.room(claim) for step in steps]]
        times = [step.after for step in steps]
        spares = list(accumulate([_spare(cell, node, s) for s in steps], min, initial=PLENTY))
        found = known[key] = _RoomOverTime(min(own, default=inf), times, rooms, spares, steps)
    result: _RoomOverTime = found
    return result


def _spare(cell: Cell, node: Node, step: Step) -> int:
    """An upper bound on the free amount at a step, once work with notice has gone."""
    then = step.then
    if then.offer.kind == "ratio":
        return PLENTY
    # An item that is both held and reserved takes nothing from the other items.
    spare = then.free + sum([share - ONE for share in then.held.values() if share > ONE])
    for each in cell.timelines.of(node).ending if cell.timelines.noticed else ():
        if each.notice and each.leaves_at > step.cause.start:
            spare += sum([grant.amount for grant in each.grants if grant.resource == then.name])
    return min(spare, PLENTY)
