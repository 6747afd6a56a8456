"""When a waiter can expect to start, and what it waits for."""

from collections.abc import Sequence
from functools import partial
from math import ceil, inf
from typing import NamedTuple

from scheduler.events.durations import show_time, timestamp
from scheduler.events.outbound import Fix
from scheduler.events.quantities import ONE
from scheduler.explain.advice import Advice
from scheduler.explain.handovers import about_handover, stopping_in
from scheduler.explain.stranding import booking_strands_too_much, may_be_booked
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Request, Waiter
from scheduler.model.instances import BOOKED
from scheduler.model.timeline import BOOKING, EVICTION, Owner, Reservation, Timelines
from scheduler.model.transaction import Transaction
from scheduler.policy import eviction, order, quotas, scopes
from scheduler.policy.demand import Demand
from scheduler.policy.pipeline import Pipeline
from scheduler.search.availability_profile import slots
from scheduler.search.demands import awaited_alternative, demand_of, is_ready_to_start, next_demand
from scheduler.search.earliest_start import EarliestStart
from scheduler.search.hold_plans import HoldPlanner
from scheduler.specs.quotas import Limit
from scheduler.specs.requests import Requirements

MOST_AHEAD = 200  # The most waiters ahead that an estimate allows for.
_NAMED = 3
_NODES_READ = 16


class Estimate(NamedTuple):
    start: float | None  # None if it depends on work with no limit, or could never start.
    is_promised: bool = False
    kept: Sequence[Reservation] = ()  # The room that it would get.
    behind: Sequence[Waiter] = ()  # The waiters ahead that get the same room first.
    left_out: int = 0  # Waiters ahead that it does not allow for.


def promised_start(cell: Cell, waiter: Waiter) -> float | None:
    """The time by which its hold, or its victims' notice, lets it start."""
    kept = cell.timelines.held.get(waiter, ())
    sure = [each.start for each in kept if each.is_sure]
    if not sure or any(each.handover for each in _victims(cell, kept)):
        return None  # Nobody knows when a holder will have stopped.
    return max(min(sure), cell.now)


def estimate(
    tx: Transaction,
    pipeline: Pipeline,
    waiter: Waiter,
    queue: Sequence[Waiter],
    most: int = MOST_AHEAD,
) -> Estimate:
    """Estimates a start, by giving each waiter ahead its earliest room, and then this waiter."""
    cell, supposed = tx.cell, Timelines(tx.cell.tree)
    if (kept := cell.timelines.held.get(waiter)) and kept[0].keeps_node:
        start = promised_start(cell, waiter)
        return Estimate(start, start is not None, kept)
    own = order.fair_position(cell, waiter)
    ahead = [each for each in queue if order.fair_position(cell, each) < own]
    for each in ahead[:most]:
        for reservation in () if each.standing else _first_room(tx, pipeline, each, supposed):
            supposed.add(reservation)
    kept = _first_room(tx, pipeline, waiter, supposed)
    start = kept[0].start if kept and kept[0].is_sure else None
    behind = _served_before(pipeline, waiter, kept, supposed)
    return Estimate(start, False, kept, behind, max(len(ahead) - most, 0))


def _served_before(
    pipeline: Pipeline, waiter: Waiter, kept: Sequence[Reservation], supposed: Timelines
) -> list[Waiter]:
    """The waiters that get the `kept` room first.

    If no room is in sight, they are the waiters that would take any room that it could use.
    """
    cell = pipeline.cell
    if not is_ready_to_start(cell, waiter):
        return []
    wanted = cell.requirements_of(kept[0]) if kept else awaited_alternative(cell, waiter)
    future = EarliestStart(pipeline, Demand(cell.requests[waiter.owner], wanted, waiter), supposed)
    owners = [each for reservation in kept[:_NODES_READ] for each in _limiting(cell, reservation)]
    if not kept and future.at_once() > 0:
        owners = [*map(cell.table.node, future.most.nonzero()[0][:_NODES_READ])]
        owners += [limit for limit, _ in future.limits(1)]
    latest = kept[0].start if kept and kept[0].is_sure else inf
    found = [r for each in owners for r in future.binding(each) if _competes(future, r, each)]
    return list(dict.fromkeys([each.waiter for each in found if each.start <= latest]))


def _competes(future: EarliestStart, holding: Allocation | Reservation, owner: Owner) -> bool:
    wanted = future.requirements.usage
    is_quota = isinstance(owner, Limit)  # Any item counts against that.
    claims = () if is_quota else future.requirements.all_claims
    named = {
        each.resource: set(each.named) for each in claims if each.total == len(each.named) * ONE
    }
    return not wanted or any(
        each.resource in wanted
        and not (each.resource in named and named[each.resource].isdisjoint(each.items))
        for each in holding.grants + holding.pools
    )


def waits_for(cell: Cell, kept: Sequence[Reservation]) -> list[Allocation]:
    """The holders of the `kept` room that end by its start, or with no sure start, never end."""
    found: dict[Allocation, None] = {}
    for each in kept[:_NODES_READ]:
        wanted = {grant.resource for grant in each.grants + each.pools}
        for owner in _limiting(cell, each):
            for other in eviction.holders_of(cell, owner):
                is_due = other.leaves_at <= each.start if each.is_sure else other.leaves_at == inf
                if is_due and not wanted.isdisjoint(
                    [g.resource for g in other.grants + other.pools]
                ):
                    found[other] = None
    return sorted(found, key=lambda each: (-each.leaves_at, each.serial))


class Delay(NamedTuple):
    cause: str
    message: str
    fix: Fix | None = None
    advice: Sequence[Advice] = ()


def about_the_future(
    cell: Cell, pipeline: Pipeline, waiter: Waiter, wanted: Requirements
) -> Delay | None:
    """The reason, if it waits for a time or for its victims."""
    if any(each.victims for each in (cell.timelines.kept_for(waiter, EVICTION))):
        return _about_its_victims(cell, cell.timelines.held[waiter])
    line = cell.timelines.in_line(waiter)
    if found := _about_its_late_window(cell, line):
        return found
    start = waiter.requirements.start_at if isinstance(waiter, Request) else None
    if not isinstance(waiter, Request) or start is None or start <= cell.now:
        return None
    if not waiter.requirements.is_booking:
        return Delay("start_at", f"it may not start before {show_time(start)}")
    future = EarliestStart(pipeline, demand_of(waiter, wanted))
    size = len(waiter.pending) if waiter.is_gang else 1
    if future.at_once() < size:
        return None
    conflict = booking_strands_too_much(future) or _conflict(future, start, size)
    message = f"from {show_time(start)}, {conflict}"
    if line:
        names = _names_with_verb([each.request.id for each in waits_for(cell, line)])
        message += f". It is first in line for that window, and is booked once {names} ended"
    future.minds_its_own = False  # A new `start_at` would also move its booked instances.
    size = min(waiter.body.spec.count, future.at_once())
    opening = future.earliest(start, size)
    if opening and opening.start % 1:  # It should be a time that a person can type.
        opening = future.earliest(ceil(opening.start), size) or opening
    if opening is None or opening.start <= start:  # If it is free, the request's group forbids it.
        hope = "" if opening or line else ". No free window is in sight"
        return Delay("booking_conflict", message + hope)
    if cell.guaranteed and not may_be_booked(cell, future.demand, opening, size):
        return Delay("booking_conflict", message)
    fix = Fix(
        ["start_at"], len(opening.nodes), {"start_at": timestamp(opening.start)}, len(opening.nodes)
    )
    message += f". The first free window starts at {show_time(opening.start)}"
    gained = size - waiter.instances.count(BOOKED)
    advice = Advice(f"set start_at to {timestamp(opening.start)}", fix.fit, gained)
    return Delay("booking_conflict", message, fix, [advice] if gained > 0 else [])


def _about_its_victims(cell: Cell, rooms: Sequence[Reservation]) -> Delay:
    victims = _victims(cell, rooms)
    if victims and all(each.handover for each in victims):
        return Delay("handover", about_handover(victims, is_kept=True))
    names = _names_with_verb([each.request.id for each in victims])
    due = show_time(max(max([each.start for each in rooms]), cell.now))
    once = f"{names} left" if victims else "its items have been cleaned"
    return Delay("awaiting_eviction", f"its room is kept, and is free once {once}, by {due}")


def _about_its_late_window(cell: Cell, line: Sequence[Reservation]) -> Delay | None:
    if stopping := stopping_in(cell, [each for each in line[:_NODES_READ] if each.is_overdue]):
        return Delay("handover", about_handover(stopping, is_kept=True))
    if any(name in cell.items.cleanups for each in line for name in each.victims):
        message = "its room is kept, and is free once its items have been cleaned"
        return Delay("awaiting_eviction", message)
    return None


def _victims(cell: Cell, rooms: Sequence[Reservation]) -> list[Allocation]:
    """The victims of these reservations that have not left yet."""
    names = [name for each in rooms for name in each.victims]
    return list(filter(None, map(cell.allocations.get, names)))


def _first_room(
    tx: Transaction, pipeline: Pipeline, waiter: Waiter, supposed: Timelines
) -> list[Reservation]:
    """The earliest room for the waiter, under whichever alternative could start first."""
    if not is_ready_to_start(tx.cell, waiter):
        return []
    wanted, found = waiter.placeable, []
    for alternative in tx.cell.requests[waiter.owner].alternatives:
        with next_demand(tx, waiter, alternative) as (demand, _):
            if room := HoldPlanner(pipeline, demand, (), supposed).plan(wanted):
                found.append(room)
    return min(found, key=lambda room: room[0].start if room[0].is_sure else inf, default=[])


def _limiting(cell: Cell, reservation: Reservation) -> list[Owner]:
    """The reservation's node and pools, and those of its tenants that have a limit."""
    wanted = cell.requirements_of(reservation)
    limited = {each.tenant for each in (*quotas.limits(cell, wanted), *scopes.of(cell, wanted))}
    return [
        each
        for each in cell.timelines.owners_of(reservation)
        if isinstance(each, Node) or each[0] == "pool" or each[1] in limited
    ]


def _conflict(future: EarliestStart, start: float, size: int) -> str:
    """Says what takes a window: on a pool or quota if one is short, or else on some nodes."""
    cell = future.cell
    for owner, claim in future.limits(size):
        if (
            slots(future.window(future.availability(owner, [claim.resource]), start), [claim])
            < size
        ):
            if isinstance(owner, Limit) and owner.non_preemptible:
                name = owner.part
                return (
                    f"its tenant's guarantee of {name}, and what is guaranteed to nobody, are "
                    "taken by work that is not preemptible"
                )
            what = "the quota" if isinstance(owner, Limit) else f"pool {claim.resource}"
            taken, closed = _taken_by(future, owner, start), _closed_items(future, owner, start)
            return "; ".join(([f"{what} is {taken}"] if taken or not closed else []) + closed)
    parts = []
    for node in map(cell.table.node, future.most.nonzero()[0][:_NODES_READ]):
        if closure := future.closure(node, start):
            what = "a drain" if closure.mode == "draining" else "a cordon"
            parts.append(
                f"{node.id} has {what}" + (f" ({closure.remark})" if closure.remark else "")
            )
        elif taken := _taken_by(future, node, start):
            parts.append(f"{node.id} is {taken}")
        parts += _closed_items(future, node, start)
    return "; ".join(parts[:_NAMED]) or "no arrangement of its instances was found"


def _closed_items(future: EarliestStart, owner: Owner, start: float) -> list[str]:
    return [
        f"{key.resource} {key.item} has a {'drain' if each.mode == 'draining' else 'cordon'}"
        + (f" ({each.remark})" if each.remark else "")
        for key, each in future.item_closures(owner)
        if future.is_closed_by(each, start)
    ][:_NAMED]


def _taken_by(future: EarliestStart, owner: Owner, start: float) -> str:
    end, parts, competes = start + future.length, [], partial(_competes, future, owner=owner)
    for each in [
        r for r in future.binding(owner) if r.start < end and start < r.end and competes(r)
    ][:_NAMED]:
        whose = "its other instances" if each.waiter is future.demand.waiter else each.waiter.id
        until = f" until {show_time(each.end)}" if each.end < inf else ""
        is_booked = each.purpose is BOOKING and each.is_sure
        parts.append(f"{'booked' if is_booked else 'held'} for {whose}{until}")
    evictable = set(future.evictable(owner))
    staying = [
        a
        for a in eviction.holders_of(future.cell, owner)
        if a.leaves_at > start and a not in evictable
    ]
    for other in list(filter(competes, staying))[:_NAMED]:
        until = (
            f" until {show_time(other.leaves_at)}"
            if other.leaves_at < inf
            else ", which has no limit"
        )
        parts.append(f"used by {other.request.id}{until}")
    return " and ".join(list(dict.fromkeys(parts))[:_NAMED])


def _names_with_verb(names: Sequence[str]) -> str:
    """As in "a has", or "a, b, c and 2 more have"."""
    names = list(dict.fromkeys(names)) or ["its victims"]
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return f"{', '.join(names[:_NAMED])}{more} {'has' if len(names) == 1 else 'have'}"
