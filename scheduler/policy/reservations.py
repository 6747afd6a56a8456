"""Which reservations bind a demand, and what they leave for it."""

from collections.abc import Hashable, Sequence
from math import inf
from typing import Any, NamedTuple

from msgspec.structs import replace

from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Waiter
from scheduler.model.timeline import BOOKING, EVICTION, HOLD, Owner, Reservation
from scheduler.policy import guarantees, order
from scheduler.policy.availability import Availability, against, least_free
from scheduler.policy.demand import Demand
from scheduler.policy.shares import Share, share_in_queue
from scheduler.resources import allocator
from scheduler.resources.resize import grant_of, grows
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.quotas import Limit
from scheduler.specs.requests import Requirements

_KEPT_PER_NODE = 128
_MOST_BOTTLENECKS = 8  # How many a search for victims weighs, in one pool or limit.
_TO_START = 1.0  # Seconds that work must be able to run before it would get notice.


class ReservationScope(NamedTuple):
    """Decides which reservations bind a waiter. Most waiters of one priority have equal scopes."""

    precedence: float
    own: Waiter | None = None  # The waiter, if any room is kept for it.
    beside_own: bool = False  # Whether the room kept for its own other instances binds it.
    # Holders of equal precedence whose turn comes later. Only their promises bind the waiter.
    passed: frozenset[Waiter] = frozenset()
    lenders: frozenset[Waiter] = frozenset()  # Holders whose nodes it may use until evicted.

    @staticmethod
    def of(cell: Cell, demand: Demand) -> "ReservationScope":
        waiter, timelines = demand.waiter, cell.timelines
        own = order.precedence(waiter.priority, demand.is_within_guarantee(cell))
        kept = timelines.held.get(waiter)
        first = _first_kept_for(cell, demand) if kept else None
        if first and first.purpose is EVICTION and not demand.beside_own:
            own = max(own, precedence(first))
        itself = waiter if kept or waiter in timelines.booked else None
        beside_own = bool(kept) and demand.beside_own
        if not timelines.holds:
            return ReservationScope(own, itself, beside_own)
        behind = _holds_behind(cell, demand) if demand.behind is None else demand.behind
        passed = frozenset([each.waiter for each in behind if precedence(each) == own])
        return ReservationScope(own, itself, beside_own, passed, _lenders(cell, demand))

    def is_bound_by(self, reservation: Reservation) -> bool:
        """A booking binds every waiter. Other room binds those of no higher precedence."""
        other = reservation.waiter
        if reservation.purpose is BOOKING:
            return reservation.is_sure or other is not self.own
        if other is self.own:
            return self.beside_own and reservation.purpose is EVICTION
        if self.passed and other in self.passed and not reservation.is_sure:
            return False
        return precedence(reservation) >= self.precedence


def for_trials(cell: Cell, demand: Demand) -> Demand:
    """A copy of the demand whose rank cannot be changed by placing and evicting in a trial."""
    if not cell.fair_quotas:
        return demand
    return replace(with_present_shares(cell, demand), entitlement=demand.entitled(cell))


def with_present_shares(cell: Cell, demand: Demand) -> Demand:
    """A copy of the demand that passes holds by the present shares, whatever a trial changes."""
    if demand.behind is not None or not cell.fair_quotas:
        return demand
    return replace(demand, behind=_holds_behind(cell, demand))


def _holds_behind(cell: Cell, demand: Demand) -> list[Reservation]:
    """One reservation of each hold that has no promise, and whose turn is after the demand's.

    Such holds may count on the same room, so even holds of equal precedence need an order.
    """
    if not (unsure := [kept[-1] for kept in cell.timelines.holds.values() if not kept[-1].is_sure]):
        return []
    first = _first_kept_for(cell, demand)
    if first and first.is_sure:
        return unsure
    turn = share_in_queue(cell, demand.request.account), demand.waiter.arrival if first else inf
    return [each for each in unsure if turn < (share_of_holder(cell, each), each.waiter.arrival)]


def share_of_holder(cell: Cell, kept: Reservation) -> Share:
    return share_in_queue(cell, order.account_of(cell, kept.waiter))


def _first_kept_for(cell: Cell, demand: Demand) -> Reservation | None:
    """The waiter's first reservation for the demand's alternative. No other raises its rank."""
    for each in cell.timelines.held.get(demand.waiter, ()):
        if each.alternative == demand.requirements.alternative:
            return each
    return None


def _lenders(cell: Cell, demand: Demand) -> frozenset[Waiter]:
    """The holders that could evict the demand's work again, in time for any promise."""
    wanted, found = demand.requirements, []
    if guarantees.of(cell, wanted) or not wanted.preemptible:  # It might not be evictable later.
        return frozenset()
    grace = cell.grace_of(demand.request)
    for holder, kept in cell.timelines.holds.items():
        first = kept[0]
        reclaims = first.is_guaranteed and first.tenant != wanted.tenant and not cell.min_run
        is_in_time = not (first.is_sure and cell.now + grace + _TO_START > first.start)
        if is_in_time and (reclaims or holder.priority > demand.waiter.priority):
            owner = cell.requests.get(holder.owner)
            if owner and owner.requirements.preempt:
                found.append(holder)
    return frozenset(found)


BOOKINGS_ONLY = ReservationScope(inf)


def precedence(kept: Reservation) -> float:
    """The precedence of a holder or an evictor. Room that is being reclaimed outranks all."""
    if not kept.is_guaranteed:
        return kept.waiter.priority
    if kept.purpose is not EVICTION:
        return order.precedence(kept.waiter.priority, True)
    return order.RECLAIMED


def binds_booking(kept: Reservation, priority: int) -> bool:
    """Whether a new booking of this priority must leave a reservation's room alone.

    It must respect every promise, and every booking in line that is overdue or has no lower
    priority.
    """
    if kept.is_sure or kept.purpose is not BOOKING:
        return kept.is_sure
    return kept.is_overdue or kept.waiter.priority >= priority


def binding(cell: Cell, scope: ReservationScope, owner: Owner, name: str) -> list[Reservation]:
    """The reservations of one resource that bind a waiter with this scope."""
    kept = list(filter(scope.is_bound_by, cell.timelines.of(owner).reservations))
    # A holder evicts only for its own sake, so a node is lent by all of its holders or by none.
    may_be_lent = scope.lenders and isinstance(owner, Node)
    if may_be_lent and all(each.waiter in scope.lenders for each in kept if each.purpose is HOLD):
        kept = [each for each in kept if each.purpose is not HOLD]
    return [
        each for each in kept for grant in _grants_of(cell, each, owner) if grant.resource == name
    ]


def _grants_of(cell: Cell, reservation: Reservation, owner: Owner) -> Sequence[Grant]:
    if isinstance(owner, Limit):
        return against(cell, owner, reservation)
    return reservation.pools if isinstance(owner, tuple) else reservation.grants


def ends_at(cell: Cell, demand: Demand) -> float:
    """When the allocation that is searched for would end."""
    if demand.until is not None:
        return demand.until
    return demand.requirements.ends_at(cell.now + demand.lateness)


def uninterrupted_for(cell: Cell, requirements: Requirements) -> float:
    """For how long bookings and planned drains must leave an instance alone.

    Preemptible work can be ended for them, so it needs only the time for its notice.
    """
    whole = requirements.run_for or inf
    return (
        min(whole, min(requirements.grace, cell.max_grace) + _TO_START)
        if requirements.preemptible
        else whole
    )


def uninterrupted_until(cell: Cell, demand: Demand) -> float:
    """`uninterrupted_for` as a time. An update in place is not ended for what it crosses."""
    if demand.until is not None:
        return demand.until
    start = cell.now + demand.lateness
    return min(ends_at(cell, demand), start + uninterrupted_for(cell, demand.requirements))


def is_longer(cell: Cell, demand: Demand, old: Allocation | None) -> bool:
    """Whether the demand would end later than `old`. A move starts its `run_for` again."""
    return old is not None and ends_at(cell, demand) > old.ends_at


class Step(NamedTuple):
    """What is left of a resource for work that is still running when `cause` begins."""

    after: float  # The step applies to work that ends after this time.
    then: ResourceState  # What is free at the start of `cause`.
    ahead: ResourceState  # What is free both then and at the start of every earlier step.
    left: ResourceState  # What is free at all those times, and now as well.
    live: ResourceState
    cause: Reservation

    def room(self, claim: Claim) -> int:
        """The room that reservations leave for a claim, ignoring what is lacking now anyway."""
        left = self.left.room(claim)
        return left if left < self.live.room(claim) else self.ahead.room(claim)


def steps(cell: Cell, scope: ReservationScope, owner: Owner, name: str) -> list[Step]:
    """A step for each start of a reservation that binds the scope, in order. They are cached."""
    if isinstance(owner, Node):
        return steps_on(cell, owner, name, binding(cell, scope, owner, name))
    if (found := cell.timelines.memo.get(key := (scope, owner, name))) is None:
        found = _steps(cell, owner, name, binding(cell, scope, owner, name))
        cell.timelines.memo[key] = found
    return found


def steps_on(cell: Cell, node: Node, name: str, reserved: Sequence[Reservation]) -> list[Step]:
    """`steps` for a node, given the reservations that bind."""
    known = kept_for_node(cell, node)
    found: list[Step] | None = known.get(key := (tuple(reserved), name))
    if found is None:
        found = known[key] = _steps(cell, node, name, reserved)
    return found


def is_plentiful(cell: Cell, node: Node, claim: Claim, awaiting: Waiter | None) -> bool:
    """True if a node's amount has room for a claim now, and beside all its reservations at once.

    The claim may have the room that `awaiting` awaits from its victims.
    """
    resource = node.resources.get(name := claim.resource)
    if resource is None or resource.offer.items:
        return False
    if (left := resource.room(claim) - claim.amount) < 0:
        return False
    timeline, first_start = cell.timelines.of(node), inf
    for each in timeline.reservations:
        is_own = each.waiter is awaiting and each.purpose is EVICTION
        if not is_own and (grant := grant_of(each.grants, name)):
            left -= grant.amount * each.count
            first_start = min(first_start, each.start)
    for ending in timeline.ending:
        if left >= 0 or ending.leaves_at > first_start:
            break
        if (grant := grant_of(ending.grants, name)) and not grant.items:
            left += grant.amount
    return left >= 0


def kept_for_node(cell: Cell, node: Node) -> dict[Hashable, Any]:
    """A cache that is emptied when the node or its reservations change."""
    table = cell.table
    known: dict[Hashable, Any] = table.column("kept", table.changes, lambda _: {}, None)[node.row]
    if len(known) > _KEPT_PER_NODE:
        known.clear()
    return known


def _steps(cell: Cell, owner: Owner, name: str, reserved: Sequence[Reservation]) -> list[Step]:
    if not reserved:
        return []
    availability = Availability(cell, owner, [name], reserved)
    if (live := availability.present.resources.get(name)) is None:
        return []
    stocks, found = availability.at([each.start for each in reserved]), list[Step]()
    firsts = {(each.kept_from, each.start, each.purpose): each for each in reversed(reserved)}
    for (after, start, _), cause in sorted(firsts.items(), key=lambda each: each[0]):
        then = stocks[start].resources[name]
        ahead = least_free([found[-1].ahead, then]) if found else then
        found.append(Step(after, then, ahead, least_free([live, ahead]), live, cause))
    return found


def in_the_way(
    cell: Cell, demand: Demand, owner: Owner, claim: Claim, times: int = 1
) -> Step | None:
    """The last step that a demand would run into, for a claim that it makes `times` times."""
    crossed = _crossed(cell, demand, owner, claim, times)
    return crossed[-1] if crossed else None


def bottlenecks(
    cell: Cell, demand: Demand, owner: Owner, claim: Claim, times: int = 1
) -> list[Step]:
    """The steps at whose start too little is left, and less than at any later step.

    An eviction that frees enough for a later step has freed as much for the earlier ones.
    """
    found: list[Step] = []
    for step in reversed(_crossed(cell, demand, owner, claim, times)):
        is_tighter = not found or step.then.free < found[-1].then.free
        if is_tighter and step.then.slots(claim) < times:
            found.append(step)
    return found[:_MOST_BOTTLENECKS]


def _crossed(cell: Cell, demand: Demand, owner: Owner, claim: Claim, times: int) -> list[Step]:
    """The steps that a demand would run into, in order.

    Preemptible work that finds too little room may run into bookings, but never into a hold.
    """
    if not cell.timelines.of(owner).reservations:
        return []
    until, scope = ends_at(cell, demand), ReservationScope.of(cell, demand)
    crossed = [each for each in steps(cell, scope, owner, claim.resource) if each.after < until]
    if not crossed or (demand.avoids_bookings and crossed[-1].left.slots(claim) >= times):
        return crossed
    if all(each.cause.purpose is BOOKING for each in crossed):
        until = uninterrupted_until(cell, demand)
        crossed = [each for each in crossed if each.after < until]
    return crossed


def usable(
    cell: Cell, demand: Demand, owner: Owner, live: ResourceState, claim: Claim, times: int = 1
) -> ResourceState:
    """The resource without the room that is kept from the demand, or `live` itself if none is."""
    awaiting = None if demand.beside_own else demand.waiter
    if times == 1 and isinstance(owner, Node) and is_plentiful(cell, owner, claim, awaiting):
        return live
    step = in_the_way(cell, demand, owner, claim, times)
    return step.left if step else live


def meet(
    live: ResourceState, left: ResourceState, claim: Claim, old: Grant | None, longer: bool
) -> Grant | None:
    """A grant out of the room that reservations have `left`.

    An update that keeps its old grant passes whatever is reserved, unless it will run for `longer`.
    """
    kept = allocator.meet(live, claim, old) if old and left is not live else None
    if kept and not grows(kept, old):
        return kept if not longer or left.has_room_for(kept) else None
    return allocator.meet(left, claim, old)
