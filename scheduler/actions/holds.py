"""Holds: keeping room for requests that have waited long, so that they are not starved.

Holds are reviewed before every turn. All that the review goes by is stored with the cell, so a new
leader keeps the same holds.
"""

from collections import deque
from collections.abc import Sequence
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import count, takewhile
from math import inf
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from scheduler.actions.evictions import Evictions
from scheduler.actions.hold import Hold
from scheduler.actions.hold_queue import Group, HoldQueue, seniority
from scheduler.actions.reserver import Reserver
from scheduler.model.cache import LruCache
from scheduler.model.entities import Allocation, Node, Request, Waiter
from scheduler.model.options import EngineOptions
from scheduler.model.table import Mask
from scheduler.model.timeline import Reservation, owners_of
from scheduler.model.timers import Timers
from scheduler.policy import competition, eviction, order, sizes
from scheduler.policy.competition import Interest, fits_by_size, may_be_helped
from scheduler.queue.wakeups import HoldNews
from scheduler.search.booking_victims import in_the_way_of_a_promise
from scheduler.search.demands import is_ready_to_start, next_demand
from scheduler.search.hold_plans import HoldPlanner
from scheduler.search.planner import Planner

_PLANNING, _FILING = 12, 2  # In units of the budget.
_MOST_DOUBLINGS = 30
_OFFERS_KNOWN = 64
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


class Holds:
    def __init__(
        self,
        planner: Planner,
        reserver: Reserver,
        evictions: Evictions,
        timers: Timers,
        options: EngineOptions,
    ) -> None:
        self._planner, self._pipeline, self._budget = planner, planner.pipeline, planner.budget
        self._reserver, self._evictions = reserver, evictions
        self._timers, self._options = timers, options
        self._tx, self._cell, self._wakeups = planner.tx, planner.tx.cell, reserver.wakeups
        self._holds = {
            each: Hold(planner.tx, planner.pipeline, each) for each in self._cell.timelines.holds
        }
        for waiter in self._holds:
            if not waiter.hold_from:  # Storage format 2 does not have it.
                self._tx.edit(waiter).hold_from = self._cell.now
        self._queue = HoldQueue()
        self._interests: LruCache[Interest] = LruCache()  # By rivalry.
        # A node that offers the same as an earlier one tells no two waiters apart.
        self._known_offers: deque[object] = deque(maxlen=_OFFERS_KNOWN)
        self._generation = 0  # Of rivalries.
        self._to_look_at: dict[Group, None] = {}  # Their first waiter may now get a hold.
        self.next_due = -inf  # When a review is needed, even if nothing changes.

    def review(self) -> bool:
        """Brings the holds up to date, and gives new ones.

        Returns False if the step's budget ran out first. No turn may be taken until it is done.
        """
        while True:
            news = self._wakeups.take_hold_news()
            self._follow(news)
            older: list[Hold] = []
            for hold in [self._holds[each] for each in sorted(self._holds, key=self._age)]:
                self._keep_up(hold, older, has_failed=hold.waiter in news.failed)
                if hold.kept:
                    older.append(hold)
            if not self._wakeups.has_hold_news:
                is_done = self._file_those_due() and self._give_holds()
                if not self._wakeups.has_hold_news:
                    break
        own = [self._next_due(each) for each in self._holds.values()]
        self.next_due = min([self._queue.next_due, *own]) if is_done else -inf
        return is_done

    # Following changes

    def _follow(self, news: HoldNews) -> None:
        for waiter, is_new_body in news.waiters.items():
            self._follow_waiter(waiter, is_new_body=is_new_body)
        for allocation, times in news.placed:
            if hold := self._holds.get(allocation.request):
                self._use_up(hold, allocation, times)
        for hold in self._holds.values():
            _tell(hold, news)
        if news.has_freed_room:
            self._queue.retry_confined()
        if news.redefined:
            self._follow_definitions(news)
        for tenant in news.entitled:
            self._to_look_at |= dict.fromkeys(self._queue.groups(tenant))

    def _follow_definitions(self, news: HoldNews) -> None:
        """Follows new nodes, pools and quotas, which change who could hold, and who competes."""
        cell, nodes = self._cell, [each for each in news.redefined if isinstance(each, Node)]
        new = [each for each in nodes if each.fingerprint.offers not in self._known_offers]
        self._interests = LruCache()
        self._known_offers.extend([each.fingerprint.offers for each in new])
        if news.has_new_terms:
            self._queue.file_again(lambda _: True)
        elif len(nodes) < len(news.redefined):
            self._queue.file_again(lambda w: ("tenant", order.tenant_of(cell, w)) in news.redefined)
        if new:
            self._generation += 1
            self._queue.split(partial(fits_by_size, self._pipeline, [each.row for each in new]))
        rows = [each.row for each in nodes]
        self._queue.retry_unfit(partial(may_be_helped, self._pipeline, news.redefined, rows))
        self._look_at_all()

    def _follow_waiter(self, waiter: Waiter, *, is_new_body: bool) -> None:
        hold, is_ready = self._holds.get(waiter), self._is_ready(waiter)
        if hold and not (is_ready and hold.kept):
            self._end(waiter)
        elif hold and is_new_body:
            self._holds[waiter] = Hold(self._tx, self._pipeline, waiter)
            self._holds[waiter].is_stale = True
            self._look_at_all()
        elif not is_ready:
            self._queue.remove(waiter)
        elif hold is None and (is_new_body or waiter not in self._queue):
            self._enqueue(waiter)

    def _is_ready(self, waiter: Waiter) -> bool:
        """Whether it waits, and only for room that nothing else keeps for it."""
        cell = self._cell
        is_waiting = waiter.since is not None and waiter not in cell.timelines.booked
        return is_waiting and is_ready_to_start(cell, waiter)

    def _enqueue(self, waiter: Waiter) -> None:
        start_at = self._cell.requests[waiter.owner].requirements.start_at or 0.0
        waited_enough = max(waiter.since or 0.0, start_at) + self._options.hold_after
        self._queue.add(waiter, max(waited_enough, waiter.hold_from))

    def _use_up(self, hold: Hold, placed: Allocation, times: int) -> None:
        """Takes the room of so many instances off a hold, starting with that which they got."""
        items, left = {(g.resource, item) for g in placed.grants for item in g.items}, []

        def unlikeness(each: Reservation) -> tuple[bool, bool]:
            own = [(g.resource, item) for g in each.grants for item in g.items]
            return each.node is not placed.node, items.isdisjoint(own)

        taken: dict[Reservation, int] = {}
        for each in sorted(hold.kept, key=unlikeness):
            taken[each] = min(each.count, times)
            times -= taken[each]
        for each in hold.kept:
            if taken[each] < each.count:
                left.append(replace(each, count=each.count - taken[each]) if taken[each] else each)
        waiter = self._tx.edit(hold.waiter)
        waiter.hold_from, waiter.times_given_way = self._tx.now, 0
        if left:
            self._set(hold, left)
        else:
            self._end(waiter)

    # Keeping a hold

    def _keep_up(self, hold: Hold, older: list[Hold], *, has_failed: bool) -> None:
        waiter, kept, now = hold.waiter, hold.kept, self._tx.now
        if not kept[0].is_sure and self._lapses_at(hold) <= self._timers.heard_until:
            self._give_way(waiter)
            return
        if hold.notice_at <= now:
            self._give_notice(hold)
        # A promise whose time has come stands until the waiter has had its turn.
        is_broken = has_failed and kept[0].is_sure and kept[0].start <= now
        is_broken = is_broken and not self._awaits_a_timer(kept)
        hold.is_stale |= (waiter.replan_at or inf) <= now or (has_failed and self._is_due(hold))
        if hold.left_from and not hold.is_stale:
            with next_demand(self._tx, waiter) as (demand, _):
                hold.planner = hold.planner or HoldPlanner(self._pipeline, demand)
                found, hold.left_from = hold.planner.regrant(demand, kept, hold.left_from), {}
            self._set(hold, found or kept)
            hold.is_stale = found is None
        if hold.is_stale or is_broken:
            self._plan_again(hold, older, may_promise_now=kept[0].is_sure and not is_broken)
        if hold.kept and self._is_due(hold):
            self._reserver.queue.retry(waiter)

    def _plan_again(self, hold: Hold, older: list[Hold], *, may_promise_now: bool) -> None:
        waiter, before = hold.waiter, hold.kept
        within = hold.interest.clear_of([(each.interest, each.kept) for each in older])
        within = np.zeros_like(hold.interest.nodes) if within is None else within.copy()
        within[[each.node.row for each in before]] = True
        cause = hold.upset_by or "the work in its way has not ended, or may no longer be evicted"
        found = self._plan(hold, within, may_promise_now=may_promise_now)
        is_kept = (
            found and found[0].is_sure and found[0].start <= max(before[0].start, self._tx.now)
        )
        if before[0].is_sure and not is_kept:
            self._reserver.pending.note_put_off(waiter, cause)
        if not found:
            self._end(waiter)
            return
        if before[0].is_sure and not found[0].is_sure:
            self._tx.edit(waiter).hold_from = self._tx.now
        self._set(hold, found)
        if hold.notice_at <= self._tx.now:
            self._give_notice(hold)

    def _plan(self, hold: Hold, within: Mask, *, may_promise_now: bool) -> list[Reservation]:
        waiter = hold.waiter
        self._budget.left -= _PLANNING
        hold.note_planned()
        # Where shares decide, its next instance has to be the first in turn again.
        wanted = 1 if self._cell.fair_quotas else waiter.placeable
        with next_demand(self._tx, waiter) as (demand, replaced):
            if replaced and self._planner.is_only_longer(demand, replaced[0]):
                return []
            hold.planner = hold.planner or HoldPlanner(self._pipeline, demand)
            return hold.planner.plan(demand, wanted, hold.kept, within, may_promise_now)

    def _set(self, hold: Hold, kept: Sequence[Reservation]) -> None:
        """Sets a hold's reservations, and has the holds and waiters that they bear on looked at."""
        before = hold.kept
        if list(kept) == list(before):
            return
        self._reserver.set(hold.waiter, kept)
        if not before or _footprint(before) != _footprint(kept):
            self._look_at_all()
        owners = {owner for each in (*before, *kept) for owner in owners_of(each, each.tenant)}
        precedence = hold.precedence
        for other in self._holds.values():
            if other.kept and other.precedence < precedence:
                other.note_altered(owners, is_redefined=False)
                self._wakeups.has_hold_news |= other.is_stale

    def _give_notice(self, hold: Hold) -> None:
        """Gives notice to the work that a promise needs gone, as each one's grace begins."""
        kept, now, hold.notice_at = hold.kept, self._tx.now, inf
        if not kept[0].is_sure or (start := kept[0].start) <= now:
            return
        for victim in in_the_way_of_a_promise(self._planner, hold.waiter):
            notice_at = start - self._cell.grace_of(eviction.members(victim)[0].request)
            if notice_at <= now:
                self._evictions.evict(hold.waiter, [victim], start)
            elif notice_at < start:
                hold.notice_at = min(hold.notice_at, notice_at)

    def _is_due(self, hold: Hold) -> bool:
        kept = hold.kept
        has_come = kept[0].is_sure and kept[0].start <= self._timers.heard_until
        return has_come and not self._awaits_a_timer(kept)

    def _awaits_a_timer(self, kept: Sequence[Reservation]) -> bool:
        """Whether these count on the end of work that is due, and whose timer has yet to fire."""
        owners = {owner for each in kept for owner in owners_of(each, each.tenant)}
        timelines, now = self._cell.timelines, self._tx.now
        return any(
            each.leaves_at > self._timers.heard_until
            for owner in owners
            for each in takewhile(lambda a: a.leaves_at <= now, timelines.of(owner).ending)
        )

    def _next_due(self, hold: Hold) -> float:
        due = self._lapses_at(hold)
        if hold.kept[0].is_sure:
            due = inf if hold.kept[0].start <= self._timers.heard_until else hold.kept[0].start
        return min(due, hold.waiter.replan_at or inf, hold.notice_at)

    def _lapses_at(self, hold: Hold) -> float:
        """When a hold that is no promise has lasted its time."""
        return max(hold.waiter.hold_from, hold.kept[0].start) + self._length(hold.waiter)

    def _length(self, waiter: Waiter) -> float:
        """It doubles, so that a hold comes to outlast any work that ends at all."""
        doublings = min(waiter.times_given_way, _MOST_DOUBLINGS)
        return max(self._options.hold_for, 1.0) * (1 << doublings)

    def _give_way(self, waiter: Waiter) -> None:
        """Ends a hold for as long as it has lasted."""
        self._tx.edit(waiter).hold_from = self._tx.now + self._length(waiter)
        waiter.times_given_way += 1
        self._end(waiter)

    def _end(self, waiter: Waiter) -> None:
        """Ends a hold. If its waiter still lacks room, it may get another."""
        del self._holds[waiter]
        if waiter in self._cell.timelines.holds:
            self._reserver.set(waiter, ())
        if self._is_ready(waiter):
            self._enqueue(waiter)
        self._look_at_all()

    # Giving holds

    def _look_at_all(self) -> None:
        self._queue.retry_confined()
        self._to_look_at |= dict.fromkeys(self._queue.groups())

    def _file_those_due(self) -> bool:
        while self._budget.left > 0 and (waiter := self._queue.pop_due(self._tx.now)):
            self._budget.left -= _FILING
            if not self._is_ready(waiter):
                self._queue.remove(waiter)
            elif self._queue.file(waiter, group := self._group_of(waiter)):
                self._to_look_at[group] = None
        return self._queue.next_due > self._tx.now

    def _group_of(self, waiter: Waiter) -> Group:
        cell, rivalry = self._cell, competition.rivalry(self._pipeline, waiter, self._generation)
        if not cell.fair_quotas:
            return Group(rivalry, "", None)
        request = cell.requests[waiter.owner]
        wanted, size = request.requirements, request.unplaced if request.is_gang else 1
        guaranteed = tenant.guaranteed if (tenant := cell.tenants.get(wanted.tenant)) else {}
        asked = [sizes.most(cell, wanted).get(name, 0) * size for name in guaranteed]
        return Group(rivalry, wanted.tenant, tuple(asked))

    def _give_holds(self) -> bool:
        """Gives a hold to the first waiter that competes with no holder of its rank or above."""
        tick, refused = count(), set[competition.Rivalry]()
        firsts = [(self._queue.first_of(group), group) for group in list(self._to_look_at)]
        line = [(self._turn(each), next(tick), each, group) for each, group in firsts if each]
        self._to_look_at = {group: None for *_, group in line}
        heapify(line)
        holders, earlier = sorted(self._holds.values(), key=attrgetter("precedence")), list[Hold]()
        while line and not self._wakeups.has_hold_news:
            if self._budget.left <= 0:
                return False
            turn, _, waiter, group = heappop(line)
            while holders and holders[-1].precedence >= -turn[0]:
                earlier.append(holders.pop())
            if len(earlier) >= self._options.max_holds:  # So it is for all that follow.
                self._to_look_at = {}
                break
            if not self._is_ready(waiter):
                self._queue.remove(waiter)
            elif group.rivalry in refused or not self._try_to_give(waiter, group, earlier):
                refused.add(group.rivalry)
                self._to_look_at.pop(group, None)
                continue
            if following := self._queue.first_of(group):
                heappush(line, (self._turn(following), next(tick), following, group))
            else:
                self._to_look_at.pop(group, None)
        return True

    def _try_to_give(self, waiter: Waiter, group: Group, earlier: list[Hold]) -> bool:
        """Gives a hold, or sets the waiter aside as unfit. Returns False if it has to wait."""
        limits = group.rivalry.limits
        if limits and any(each.interest.limits & limits for each in earlier):
            return False
        if (interest := self._interests.get(group.rivalry)) is None:
            interest = Interest.of(self._pipeline, waiter)
            self._interests.put(group.rivalry, interest, self._cell.table.cache_limit)
        within = interest.clear_of((each.interest, each.kept) for each in earlier)
        if within is None:
            return False
        hold = Hold(self._tx, self._pipeline, waiter)
        if not (found := self._plan(hold, within, may_promise_now=False)):
            could_fit = hold.planner is not None and hold.planner.could_ever_fit
            self._set_aside(hold, is_confined=could_fit or within is not interest.nodes)
            return True
        self._queue.remove(waiter)
        self._tx.edit(waiter).hold_from = self._tx.now
        self._holds[waiter] = hold
        self._set(hold, found)
        lower = [each for each in self._holds.values() if each not in earlier and each is not hold]
        for other in sorted(lower, key=lambda each: self._age(each.waiter), reverse=True):
            clear = other.interest.clear_of([(hold.interest, hold.kept)])
            is_clear = clear is not None and all(
                clear[each.node.row] for each in other.kept if each.keeps_node
            )
            if len(self._holds) > self._options.max_holds or not is_clear:
                if other.kept[0].is_sure:
                    cause = f"some of its room is kept for {waiter.id}, which ranks higher"
                    self._reserver.pending.note_put_off(other.waiter, cause)
                self._end(other.waiter)
        self._wakeups.has_hold_news = True
        return True

    def _set_aside(self, hold: Hold, *, is_confined: bool) -> None:
        """Has a waiter for which no hold could be planned tried again when that may be of use."""
        waiter, now = hold.waiter, self._tx.now
        if (
            isinstance(waiter, Request)
            and self._pipeline.profile(hold.requirements).traits.is_confined
        ):
            self._queue.set_aside(waiter, is_confined=is_confined)
            return
        # Where it may go turns on other work or on links, which change too often to follow.
        pause = min(max(now - (waiter.since or now), _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._tx.edit(waiter).hold_from = now + pause
        self._enqueue(waiter)

    def _turn(self, waiter: Waiter) -> tuple[float, float, tuple[int, float, int]]:
        """The order in which holds are given: by precedence, then by share, then by seniority."""
        if not self._cell.fair_quotas:
            return -waiter.priority, 0.0, seniority(waiter)
        return *order.fair_position(self._cell, waiter)[:2], seniority(waiter)

    def _age(self, waiter: Waiter) -> tuple[float, tuple[int, float, int]]:
        """The order of holders: by precedence, and then by seniority."""
        return -self._holds[waiter].precedence, seniority(waiter)


def _tell(hold: Hold, news: HoldNews) -> None:
    hold.is_stale |= news.has_new_terms
    if news.owners:
        hold.note_altered(news.owners, is_redefined=bool(news.redefined))
    if news.has_new_links:
        hold.note_links_changed()
    for allocation, _ in news.placed:
        if allocation.request is not hold.waiter:
            hold.note_placed(allocation)
    for allocation in news.leaving:
        if not hold.is_stale:
            hold.note_leaving(allocation)


def _footprint(kept: Sequence[Reservation]) -> object:
    """All of a hold that decides which other waiters may have one."""
    return kept[0].is_guaranteed, {each.node for each in kept if each.keeps_node}
