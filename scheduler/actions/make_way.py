"""Giving notice to the work that is in the way of a promised start, a hold's or a booking's."""

from math import inf

from scheduler.actions import lifecycle, preempt
from scheduler.actions.context import Context
from scheduler.model.entities import Waiter
from scheduler.model.timeline import BOOKING
from scheduler.model.timers import Timer
from scheduler.policy.eviction import members, reclaimed_among
from scheduler.search.reservation_victims import in_the_way_of


def give_notices(ctx: Context, waiter: Waiter, now: float) -> float:
    """Gives each victim its notice as late as its grace allows. Returns when the next is due."""
    promised = [each for each in ctx.cell.timelines.kept_for(waiter) if each.is_sure]
    if not promised or (start := promised[0].start) <= now:
        return inf
    is_booking, due = promised[0].purpose is BOOKING, inf
    for victim in in_the_way_of(ctx.planner, promised, is_due=False):
        notice_at = start - ctx.cell.grace_of(members(victim)[0].request)
        if notice_at > now:
            due = min(due, notice_at)
        elif is_booking:
            lifecycle.end_with_notice(ctx, members(victim), "booked", waiter.id, start)
        else:
            wanted = ctx.cell.requirements_of(promised[0])
            reclaimed = reclaimed_among(ctx.cell, waiter, wanted, [victim])
            preempt.evict(ctx, waiter, [victim], reclaimed, start)
    return due if due < start else inf


def for_a_booking(ctx: Context, name: str) -> None:
    """Gives the notices that a booking needs now, and sets the timer for the next."""
    if (due := give_notices(ctx, ctx.cell.requests[name], ctx.timers.heard_until)) < inf:
        ctx.timers.at(Timer.MAKE_WAY, name, due)
