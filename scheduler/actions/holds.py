"""Holds: keeping room for requests that have waited long, so that they are not starved.

Holds are reviewed before every turn. Everything that the review reads is stored with the cell, so a
new leader keeps the same holds.

A paused hold keeps its turn, so no request that competes with it gets a hold meanwhile. A request
has one hold, for one alternative. That alternative is chosen again when another begins to count.
"""

from collections.abc import Sequence
from math import inf

import numpy as np
from msgspec.structs import replace

from scheduler.actions import make_way
from scheduler.actions.context import Context
from scheduler.actions.hold import Hold
from scheduler.actions.hold_candidates import HoldCandidates
from scheduler.actions.hold_news import HoldNews
from scheduler.actions.hold_queue import seniority
from scheduler.model import edits
from scheduler.model.change_set import PromiseDue, PromiseMoved
from scheduler.model.entities import Allocation, Request, Resolve, Waiter
from scheduler.model.table import Mask
from scheduler.model.timeline import HOLD, PAUSED, Reservation
from scheduler.search.demands import next_demand
from scheduler.search.hold_plans import HoldPlanner, identity, less_what_is_placed

_PLANNING = 12  # In units of the budget.
_Planned = tuple[Hold, list[Reservation]]


class Holds:
    def __init__(self, ctx: Context) -> None:
        self._ctx, self._tx, self._cell = ctx, ctx.tx, ctx.cell
        self._planner, self._pipeline, self._budget = ctx.planner, ctx.pipeline, ctx.budget
        self._options = ctx.options
        self.news = HoldNews(ctx.cell)
        self._holds = {each: self._from_reservations(each) for each in ctx.cell.timelines.holds}
        for waiter in self._holds:
            if not waiter.hold_from:  # Storage format 2 does not have it.
                self._tx.edit(waiter).hold_from = self._cell.now
        self._candidates = HoldCandidates(ctx.planner, ctx.options)
        self.next_due = -inf  # When a review is needed, even if nothing changes.

    def follow_news(self) -> None:
        """Brings the holds up to date with the changes so far."""
        failed = self.news.failed
        self._follow(self.news)
        self.news.clear()
        older: list[Hold] = []
        for waiter in sorted(self._holds, key=self._holder_order):
            if waiter in self._holds:
                self._review(self._holds[waiter], older, has_failed=waiter in failed)
            if waiter in self._holds:
                older.append(self._holds[waiter])

    def end_review(self) -> bool:
        """Ends a review. Returns False if the budget ran out, and no turn may be taken yet."""
        self.news.is_room_awaited = self._candidates.awaits_room
        own = [each.next_due for each in self._holds.values()]
        self.next_due = min([self._candidates.next_due, *own])
        return self._candidates.next_due > self._tx.now

    # Following changes

    def _follow(self, news: HoldNews) -> None:
        # A caller's hold also depends on its service, which may stop starting instances.
        callers = {each: False for each in self._holds if isinstance(each, Resolve)}
        for waiter, is_new_body in (callers | news.waiters).items():
            self._follow_waiter(waiter, is_new_body=is_new_body)
        for placed in news.placed:
            if hold := self._holds.get(placed.first.request):
                self._use_up(hold, placed.first, placed.count)
        for hold in self._holds.values():
            hold.follow(news)
        self._candidates.follow(news)

    def _follow_waiter(self, waiter: Waiter, *, is_new_body: bool) -> None:
        if (hold := self._holds.get(waiter)) is None:
            self._candidates.follow_waiter(waiter, is_new_body=is_new_body)
        elif not (hold.kept and self._candidates.is_ready(waiter)):
            self._end(waiter)
        elif is_new_body:
            hold = self._holds[waiter] = self._from_reservations(waiter)
            hold.is_stale = hold.may_switch = True
            self._candidates.look_at_all()

    def _from_reservations(self, waiter: Waiter) -> Hold:
        wanted = self._cell.requirements_of(self._cell.timelines.holds[waiter][0])
        return Hold(self._ctx, waiter, wanted)

    def _use_up(self, hold: Hold, placed: Allocation, times: int) -> None:
        """Takes the room of the instances that a holder has placed out of its hold."""
        waiter = self._tx.edit(hold.waiter)
        waiter.hold_from, waiter.times_given_way = self._tx.now, 0
        if left := less_what_is_placed(hold.kept, placed, times):
            self._set(hold, left)
        else:
            self._end(waiter)

    # Keeping a hold

    def _review(self, hold: Hold, older: list[Hold], *, has_failed: bool) -> None:
        waiter, kept, now = hold.waiter, hold.kept, self._tx.now
        hold.follow_time()
        if hold.notice_at <= now:
            self._give_notice(hold)
        # A promise whose time has come stands until the waiter has had its turn.
        is_broken = has_failed and kept[0].is_sure and kept[0].start <= now
        is_broken = is_broken and not hold.awaits_a_timer
        if hold.left_from and not hold.is_stale:
            with next_demand(self._tx, waiter, hold.requirements) as (demand, _):
                found = HoldPlanner(self._pipeline, demand, kept).regrant(hold.left_from)
            hold.left_from = {}
            self._set(hold, found or kept)
            hold.is_stale = found is None
        if hold.is_stale or is_broken:
            self._plan_again(hold, older, may_promise_now=kept[0].is_sure and not is_broken)
        if hold.kept and hold.is_due:
            self._tx.record(PromiseDue(waiter))

    def _plan_again(self, hold: Hold, older: list[Hold], *, may_promise_now: bool) -> None:
        waiter, plans = hold.waiter, list[_Planned]()
        cause = hold.upset_by or "the work in its way has not ended, or may no longer be evicted"
        alternatives = self._cell.requests[waiter.owner].alternatives
        for wanted in alternatives if hold.may_switch else [hold.requirements]:
            if wanted == hold.requirements:
                plans.append((hold, self._plan(hold, _within(hold, older), may_promise_now)))
                continue
            new = Hold(self._ctx, waiter, wanted)
            others = [(h.interest, h.rows) for h in self._holds.values() if h is not hold]
            if (within := new.interest.clear_of(others)) is not None:
                plans.append((new, self._plan(new, within)))
        best, found = _best(plans, waiter) or (hold, [])
        if best is not hold:
            self._holds[waiter] = best
            self._candidates.look_at_all()
        self._move(best, found, cause if best is hold else "its alternatives have changed")

    def _move(self, hold: Hold, found: list[Reservation], cause: str) -> None:
        """Gives a hold its new plan, or ends it if there is none."""
        waiter, before = hold.waiter, hold.kept
        is_kept = (
            found and found[0].is_sure and found[0].start <= max(before[0].start, self._tx.now)
        )
        if before[0].is_sure and not is_kept:
            self._tx.record(PromiseMoved(waiter, cause))
        if not found:
            self._end(waiter)
            return
        if found[0].is_sure != before[0].is_sure:
            self._tx.edit(waiter).hold_from = self._tx.now
        elif not found[0].is_sure and found[0].start < before[0].start:
            # It has kept no room idle before its start, so that time does not count.
            began = min(before[0].start, self._tx.now)
            self._tx.edit(waiter).hold_from = max(waiter.hold_from, began)
        self._set(hold, found)
        if hold.notice_at <= self._tx.now:
            self._give_notice(hold)

    def _plan(self, hold: Hold, within: Mask, may_promise_now: bool = False) -> list[Reservation]:
        waiter = hold.waiter
        self._budget.left -= _PLANNING
        hold.note_planned()
        # Where shares decide, its next instance has to be the first in turn again.
        wanted = 1 if self._cell.fair_quotas else waiter.placeable
        with next_demand(self._tx, waiter, hold.requirements) as (demand, replaced):
            if replaced and self._planner.is_only_longer(demand, replaced[0]):
                return []
            planner = HoldPlanner(self._pipeline, demand, hold.kept)
            found = planner.plan(wanted, within, may_promise_now)
            hold.could_ever_fit = bool(found) or planner.could_ever_fit
            return found

    def _set(self, hold: Hold, kept: Sequence[Reservation]) -> None:
        """Sets a hold's reservations, and marks the holds and waiters that they affect."""
        before = hold.kept
        purpose = PAUSED if self._tx.now < hold.waiter.hold_from else HOLD
        kept = [
            each if each.purpose is purpose else replace(each, purpose=purpose) for each in kept
        ]
        same = {identity(each): each for each in before}
        kept = [same.pop(identity(each), each) for each in kept]
        if kept == list(before):
            return
        edits.set_reservations(self._tx, hold.waiter, kept)
        if before and _footprint(before) != _footprint(kept):
            self._candidates.look_past(hold.interest, before)
        if isinstance(hold.waiter, Request) and hold.waiter.unsettled:
            self._ctx.updates.forget(hold.waiter)  # An update in place may pass other holds now.
            self._ctx.enqueue(hold.waiter)
        owners_of = self._cell.timelines.owners_of
        owners = {owner for each in (*before, *kept) for owner in owners_of(each)}
        precedence = hold.precedence
        for other in self._holds.values():
            if other.kept and other.precedence < precedence:
                other.note_altered(owners, is_redefined=False)
                self.news.is_any |= other.is_stale

    def _give_notice(self, hold: Hold) -> None:
        hold.notice_at = make_way.give_notices(self._ctx, hold.waiter, self._tx.now)

    def _end(self, waiter: Waiter) -> None:
        """Ends a hold. If its waiter still lacks room, it may get another."""
        hold = self._holds.pop(waiter)
        self._candidates.look_past(hold.interest, hold.kept)
        if hold.kept:
            edits.set_reservations(self._tx, waiter, ())
        self._candidates.follow_waiter(waiter, is_new_body=False)

    # Giving holds

    def give_a_hold(self) -> bool:
        """Gives a hold to the first candidate for which one can be planned, if there is any."""
        for waiter, options, is_confined in self._candidates.in_turn(self._holds.values()):
            plans = []
            for wanted, within in options:
                hold = Hold(self._ctx, waiter, wanted)
                plans.append((hold, self._plan(hold, within)))
            if best := _best(plans, waiter):
                hold, found = best
                self._candidates.remove(waiter)
                self._tx.edit(waiter).hold_from = self._tx.now
                self._holds[waiter] = hold
                self._set(hold, found)
                self._end_those_outranked_by(hold)
                return True
            could_fit = any(each.could_ever_fit for each, _ in plans)
            self._candidates.set_aside(waiter, is_confined=is_confined or could_fit)
        return False

    def _end_those_outranked_by(self, hold: Hold) -> None:
        """Ends the lower holds that compete with a new hold, and any beyond `max_holds`."""
        lower = [each for each in self._holds.values() if each.precedence < hold.precedence]
        for other in sorted(lower, key=lambda each: self._holder_order(each.waiter), reverse=True):
            clear = other.interest.clear_of([(hold.interest, hold.rows)])
            is_clear = clear is not None and clear[other.rows].all()
            if len(self._holds) > self._options.max_holds or not is_clear:
                if other.kept[0].is_sure:
                    cause = f"some of its room is kept for {hold.waiter.id}, which ranks higher"
                    self._tx.record(PromiseMoved(other.waiter, cause))
                self._end(other.waiter)

    def _holder_order(self, waiter: Waiter) -> tuple[float, tuple[int, float, int]]:
        """The order of holders: by precedence, and then by seniority."""
        return -self._holds[waiter].precedence, seniority(waiter)


def _within(hold: Hold, older: list[Hold]) -> Mask:
    """The nodes that a hold has, and those on which it competes with none of the others."""
    within = hold.interest.clear_of([(each.interest, each.rows) for each in older])
    within = np.zeros_like(hold.interest.nodes) if within is None else within.copy()
    within[[each.node.row for each in hold.kept]] = True
    return within


def _best(plans: list[_Planned], waiter: Waiter) -> _Planned | None:
    """The plan with the earliest promise, out of one plan for each alternative.

    With no promise, the alternatives take turns, so that work which never ends cannot starve them
    all.
    """
    plans = [(hold, kept) for hold, kept in plans if kept]
    if promises := [(hold, kept) for hold, kept in plans if kept[0].is_sure]:
        return min(promises, key=lambda each: each[1][0].start)
    return plans[waiter.times_given_way % len(plans)] if plans else None


def _footprint(kept: Sequence[Reservation]) -> object:
    """The parts of a hold that decide which other waiters may have a hold."""
    return (
        kept[0].is_guaranteed,
        kept[0].alternative,
        {each.node for each in kept if each.keeps_node},
    )
