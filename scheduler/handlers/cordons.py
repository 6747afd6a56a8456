"""Cordons and drains, which may be planned to begin and end at given times."""

from collections.abc import Iterator
from math import inf

from msgspec.structs import replace

from scheduler.actions import bookings, lifecycle
from scheduler.actions.context import Context
from scheduler.events import limits
from scheduler.events.durations import show_time
from scheduler.events.errors import InvalidEvent
from scheduler.model import edits
from scheduler.model.change_set import LimitChanged, NodeChanged
from scheduler.model.entities import Allocation
from scheduler.model.timers import Timer
from scheduler.specs.nodes import CordonState, ItemCordon, ItemKey, Subject


def set_for(ctx: Context, cordon: CordonState, item: ItemKey | None = None) -> None:
    """Cordons, drains or uncordons a node or an item, now or later.

    A cordon that begins now replaces the cordons that have begun. A planned cordon replaces any
    with the same `start_at`. `uncordon` ends the cordons that have begun, or the planned ones if
    none has begun.
    """
    subject: Subject = item or cordon.id
    now, others = ctx.tx.now, ctx.cell.closures(subject)
    if cordon.ends <= now:
        raise InvalidEvent("until", f"{show_time(cordon.ends)} has passed; give a later time")
    later = [each for each in others if each.begins > now]
    if cordon.mode == "ready":
        _apply(ctx, subject, later if len(later) < len(others) else [])
        return
    if cordon.begins > now:
        same = [each for each in later if each.begins == cordon.begins]
        if len(later) - len(same) >= limits.PLANNED_CORDONS:
            most = f"{limits.PLANNED_CORDONS} cordons and drains planned"
            problem = f"the {'item' if item else 'node'} has {most}"
            raise InvalidEvent("start_at", f"{problem}; plan this one once another is over")
        serial = same[0].serial if same else ctx.cell.serial
        kept = [each for each in others if each not in same]
        _apply(ctx, subject, [*kept, replace(cordon, serial=serial)])
        return
    is_timed = cordon.until is not None or cordon.deadline is not None or cordon.let_finish
    if cordon.start_at is None and is_timed:
        cordon = replace(cordon, start_at=now)
    # A temporary drain must not reopen a node that is cordoned for longer.
    is_drain = cordon.mode == "draining"
    longer = [c for c in others if is_drain and c.mode == "cordoned" and c.ends > cordon.ends]
    _apply(ctx, subject, [*dict.fromkeys([*later, *longer]), cordon])


def set_for_item(ctx: Context, command: ItemCordon) -> None:
    cordoned, is_closing = ctx.cell.items.cordoned, command.state.mode != "ready"
    if is_closing and len(cordoned) >= limits.CORDONED_ITEMS and command.key not in cordoned:
        problem = f"the cell has {len(cordoned):,} cordoned items"
        raise InvalidEvent("item", f"{problem}; uncordon some, or cordon whole nodes")
    set_for(ctx, command.state, command.key)


def close_for_good(ctx: Context, item: ItemKey, reason: str) -> None:
    """Cordons an item with no end, unless it already has such a cordon. A drain continues."""
    others = ctx.cell.closures(item)
    if not any(each.until is None and each.begins <= ctx.tx.now for each in others):
        kept = [c for c in others if c.mode == "draining" or c.begins > ctx.tx.now]
        _apply(ctx, item, [*kept, CordonState(item.node, "cordoned", None, reason=reason)])


def forget(ctx: Context, node: str) -> None:
    """Ends all cordons and drains of a node and of its items."""
    _apply(ctx, node, [])
    for key, _ in list(ctx.cell.items.on(node)):
        _apply(ctx, key, [])


def time_passed(ctx: Context, subject: Subject) -> None:
    """Ends the work whose drain is due, and begins and ends the cordons that are due."""
    _end_work(ctx, subject)
    _apply(ctx, subject, ctx.cell.closures(subject))


def changed(ctx: Context, subject: Subject) -> None:
    """Wakes waiters and checks bookings, after a node or an item has opened or closed."""
    cell, name = ctx.cell, subject.node if isinstance(subject, ItemKey) else subject
    if node := cell.nodes.get(name):
        ctx.tx.record(NodeChanged(node))
        bookings.recheck(ctx, node)
    elif isinstance(subject, ItemKey) and not name and cell.resource_of(subject):
        ctx.tx.record(LimitChanged("pool", subject.resource))
        bookings.recheck(ctx, ("pool", subject.resource))


def _apply(ctx: Context, subject: Subject, cordons: list[CordonState]) -> None:
    """Sets a subject's cordons, puts the strongest that has begun into effect, and sets a timer."""
    cell, now = ctx.cell, ctx.tx.now
    cordons = sorted([each for each in cordons if each.ends > now], key=lambda c: c.begins)
    begun = [each for each in cordons if each.begins <= now]
    strongest = max(begun[::-1], key=lambda c: (c.mode == "draining", c.ends), default=None)
    planned = [each for each in cordons if each is not strongest]
    before = cell.cordon_of(subject)
    if (strongest, planned) != (before, cell.closures(subject)[bool(before) :]):
        edits.set_cordons(ctx.tx, subject, strongest, planned)
        if bool(before and before.moves_work) != bool(strongest and strongest.moves_work):
            ctx.tx.reassess(holders := _running(ctx, subject))
            for allocation in holders:
                ctx.updates.look_again(allocation)
                ctx.enqueue(allocation.request)
        changed(ctx, subject)
    moments = [t for each in cordons for t in (each.begins, each.ends) if now < t < inf]
    for moment, each in _drain_deadlines(ctx, subject):
        moments.append(moment if each.notice else moment - cell.grace_of(each.request))
    if moments:
        ctx.timers.at(Timer.CORDON, subject, min(moments))
    else:
        ctx.timers.cancel(Timer.CORDON, subject)


def _end_work(ctx: Context, subject: Subject) -> None:
    cell, heard = ctx.cell, ctx.timers.heard_until
    for moment, each in list(_drain_deadlines(ctx, subject)):
        if cell.allocations.get(each.id) is not each:
            continue
        if moment <= heard:
            lifecycle.requeue(ctx, [each], "drained")
        elif moment - cell.grace_of(each.request) <= heard:
            lifecycle.end_with_notice(ctx, [each], "drained", None, moment)


def _running(ctx: Context, subject: Subject) -> list[Allocation]:
    return [each for each in ctx.cell.holders(subject) if not each.handover]


def _drain_deadlines(ctx: Context, subject: Subject) -> Iterator[tuple[float, Allocation]]:
    """Each allocation that a drain will end, with the time.

    That time is the drain's deadline, or the drain's start for work that was placed after the drain
    was planned.
    """
    for drain in ctx.cell.closures(subject):
        deadline = inf if drain.deadline is None else drain.begins + drain.deadline
        for each in _running(ctx, subject) if drain.mode == "draining" else ():
            is_late = drain.serial is not None and each.serial > drain.serial
            moment = drain.begins if is_late and not each.is_pinned else deadline
            # Work that is never lost outlasts its notice if its node goes down.
            leaves = each.ends_at if each.request.requirements.lost_after == inf else each.leaves_at
            if moment < min(leaves, drain.ends) and (each.placed_at or 0) < drain.ends:
                yield moment, each
