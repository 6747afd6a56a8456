"""Cordons and drains, which may begin and end by themselves."""

from collections.abc import Iterator
from math import inf

from msgspec.structs import replace

from scheduler.actions import (
    bookings,
    lifecycle,
)
from scheduler.actions.context import Context
from scheduler.events import limits
from scheduler.events.durations import show_time
from scheduler.events.errors import InvalidEvent
from scheduler.model import edits
from scheduler.model.change_set import (
    LimitChanged,
    NodeChanged,
)
from scheduler.model.entities import Allocation
from scheduler.model.timers import Timer
from scheduler.specs.nodes import CordonState, ItemCordon, ItemKey, Subject


def set_for(ctx: Context, cordon: CordonState, item: ItemKey | None = None) -> None:
    """Cordons, drains or uncordons a node or an item, now or later.

    One that begins now replaces those that have begun. A planned one replaces any with the same
    `start_at`.
    `uncordon` ends those that have begun, and if there are none, those that are planned.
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
    # A drain for a while does not reopen a node that is cordoned for longer.
    is_drain = cordon.mode == "draining"
    longer = [c for c in others if is_drain and c.mode == "cordoned" and c.ends > cordon.ends]
    _apply(ctx, subject, [*dict.fromkeys([*later, *longer]), cordon])


def set_for_item(ctx: Context, command: ItemCordon) -> None:
    cordoned, is_more = ctx.cell.items.cordoned, command.state.mode != "ready"
    if is_more and len(cordoned) >= limits.CORDONED_ITEMS and command.key not in cordoned:
        problem = f"the cell has {len(cordoned):,} cordoned items"
        raise InvalidEvent("item", f"{problem}; uncordon some, or cordon whole nodes")
    set_for(ctx, command.state, command.key)


def close_for_good(ctx: Context, item: ItemKey, reason: str) -> None:
    """Cordons an item, unless it has a cordon with no end already. A drain goes on."""
    others = ctx.cell.closures(item)
    if not any(each.until is None and each.begins <= ctx.tx.now for each in others):
        kept = [c for c in others if c.mode == "draining" or c.begins > ctx.tx.now]
        _apply(ctx, item, [*kept, CordonState(item.node, "cordoned", None, reason=reason)])


def forget(ctx: Context, node: str) -> None:
    """Ends those of a node and its items."""
    _apply(ctx, node, [])
    for key, _ in list(ctx.cell.items.on(node)):
        _apply(ctx, key, [])


def time_passed(ctx: Context, subject: Subject) -> None:
    """Begins and ends what is due, and ends the work whose time is up."""
    _end_work(ctx, subject)
    _apply(ctx, subject, ctx.cell.closures(subject))


def changed(ctx: Context, subject: Subject) -> None:
    """Acts on a node or an item that has opened or closed."""
    cell, name = ctx.cell, subject.node if isinstance(subject, ItemKey) else subject
    if node := cell.nodes.get(name):
        ctx.tx.record(NodeChanged(node))
        bookings.recheck(ctx, node)
    elif isinstance(subject, ItemKey) and not name and cell.resource_of(subject):
        ctx.tx.record(LimitChanged("pool", subject.resource))
        bookings.recheck(ctx, ("pool", subject.resource))


def _apply(ctx: Context, subject: Subject, cordons: list[CordonState]) -> None:
    """Puts the strongest of those that have begun into effect."""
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
    for moment, each in _ends(ctx, subject):
        moments.append(moment if each.notice else moment - cell.grace_of(each.request))
    if moments:
        ctx.timers.at(Timer.CORDON, subject, min(moments))
    else:
        ctx.timers.cancel(Timer.CORDON, subject)


def _end_work(ctx: Context, subject: Subject) -> None:
    cell, heard = ctx.cell, ctx.timers.heard_until
    for moment, each in list(_ends(ctx, subject)):
        if cell.allocations.get(each.id) is not each:
            continue
        if moment <= heard:
            lifecycle.requeue(ctx, [each], "drained")
        elif moment - cell.grace_of(each.request) <= heard:
            lifecycle.end_with_notice(ctx, [each], "drained", None, moment)


def _running(ctx: Context, subject: Subject) -> list[Allocation]:
    return [each for each in ctx.cell.holders(subject) if not each.handover]


def _ends(ctx: Context, subject: Subject) -> Iterator[tuple[float, Allocation]]:
    """Each time at which a drain ends an allocation.

    That is its deadline, and its start for work that came after it was planned.
    """
    for drain in ctx.cell.closures(subject):
        deadline = inf if drain.deadline is None else drain.begins + drain.deadline
        for each in _running(ctx, subject) if drain.mode == "draining" else ():
            is_late = drain.serial is not None and each.serial > drain.serial
            moment = drain.begins if is_late and not each.is_pinned else deadline
            if moment < min(each.leaves_at, drain.ends) and (each.placed_at or 0) < drain.ends:
                yield moment, each
