"""Which waiter gets the next hold."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from operator import attrgetter
from typing import NamedTuple

from scheduler.actions.hold import Hold
from scheduler.actions.hold_news import HoldNews
from scheduler.actions.hold_queue import Group, HoldQueue, seniority
from scheduler.model.cache import LruCache
from scheduler.model.entities import Node, Resolve, Waiter
from scheduler.model.options import EngineOptions
from scheduler.model.table import Mask
from scheduler.model.timeline import Reservation
from scheduler.policy import competition, guarantees, order, sizes
from scheduler.policy.competition import Interest, Rivalry, fits_by_size, may_be_helped
from scheduler.policy.footprints import overlap
from scheduler.policy.shares import NO_SHARE, Share
from scheduler.search.demands import is_ready_to_start
from scheduler.search.planner import Planner
from scheduler.specs.requests import Requirements

_FILING = 2  # In units of the budget.
_OFFERS_KNOWN = 64
_RIVALRIES_KNOWN = 2048
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


class Candidate(NamedTuple):
    waiter: Waiter
    # The alternatives that may hold, each with the nodes on which it competes with no holder of its
    # rank or above.
    options: list[tuple[Requirements, Mask]]
    is_confined: bool  # Whether other holds keep the waiter off any node that it could use.


class HoldCandidates:
    """The waiters that have no hold. After a change, only those it may concern are looked at."""

    def __init__(self, planner: Planner, options: EngineOptions) -> None:
        self._tx, self._cell, self._options = planner.tx, planner.tx.cell, options
        self._pipeline, self._budget = planner.pipeline, planner.budget
        self._queue = HoldQueue()
        self._to_look_at: dict[Group, None] = {}  # Groups whose first waiter may now get a hold.
        self._were_holds_used_up = False  # Whether `max_holds` has refused any waiter.
        self._interests: LruCache[Interest] = LruCache()  # By rivalry.
        self._rivalries: LruCache[Rivalry] = LruCache()  # By requirements and user.
        # A node that offers the same as an earlier node changes no waiter's rivalry.
        self._known_offers: deque[object] = deque(maxlen=_OFFERS_KNOWN)
        self._generation = 0  # See `competition.rivalry`.
        # A group is worked out when its waiter begins to wait, so that no step stalls when many
        # waiters become due together.
        self._groups: dict[Waiter, Group] = {}
        self._stopped: dict[
            str, dict[Resolve, None]
        ] = {}  # Callers of services that may not start.

    @property
    def next_due(self) -> float:
        """When there is next a waiter to look at."""
        return -inf if self._to_look_at else self._queue.next_due

    @property
    def awaits_room(self) -> bool:
        return self._queue.has_confined

    def is_ready(self, waiter: Waiter) -> bool:
        """Whether a waiter lacks only room, and has no booking and no room awaited from victims."""
        cell = self._cell
        is_waiting = waiter.since is not None and waiter not in cell.timelines.booked
        return is_waiting and is_ready_to_start(cell, waiter)

    def follow_waiter(self, waiter: Waiter, *, is_new_body: bool) -> None:
        """Adds or removes a waiter that has no hold, and may have changed."""
        if not self.is_ready(waiter):
            self._drop(waiter)
        elif is_new_body or waiter not in self._queue:
            self._enqueue(waiter)

    def follow(self, news: HoldNews) -> None:
        services = self._cell.services
        for name in [n for n in self._stopped if n not in services or services[n].may_start]:
            for caller in self._stopped.pop(name):
                self.follow_waiter(caller, is_new_body=False)
        if news.has_freed_room:
            self._queue.retry_confined()
        if news.services:
            self._queue.retry_unfit(lambda waiter: waiter.owner in news.services)
        if news.redefined:
            self._follow_definitions(news)
        for tenant in news.entitled:
            self._to_look_at |= dict.fromkeys(self._queue.groups(tenant))

    def look_at_all(self) -> None:
        self._queue.retry_confined()
        self._to_look_at |= dict.fromkeys(self._queue.groups())
        self._were_holds_used_up = False

    def look_past(self, interest: Interest, kept: Sequence[Reservation]) -> None:
        """Looks again at the waiters that a hold may have blocked, once it has moved or ended."""
        if self._were_holds_used_up or not kept or kept[0].keeps_node:
            self.look_at_all()
            return
        self._queue.retry_confined()
        for group in self._queue.groups():
            if any(not interest.limits.isdisjoint(each.limits) for each in group.rivalries):
                self._to_look_at[group] = None

    def in_turn(self, holds: Iterable[Hold]) -> Iterator[Candidate]:
        """Yields the waiters that may hold beside these holds, in order, while the budget lasts.

        The caller must pass each waiter to `remove` or `set_aside`, and stop once it has given a
        hold.
        """
        self._file_those_due()
        if not self._to_look_at:
            return
        tick, refused = count(), set[object]()
        firsts = [(self._queue.first_of(group), group) for group in list(self._to_look_at)]
        line = [(self._turn(each), next(tick), each, group) for each, group in firsts if each]
        self._to_look_at = {group: None for *_, group in line}
        heapify(line)
        holders, earlier = sorted(holds, key=attrgetter("precedence")), list[Hold]()
        while line and self._budget.left > 0:
            turn, _, waiter, group = heappop(line)
            while holders and holders[-1].precedence >= -turn[0]:
                earlier.append(holders.pop())
            if len(earlier) >= self._options.max_holds:  # No later waiter can get a hold either.
                self._to_look_at, self._were_holds_used_up = {}, True
                return
            if group.rivalries in refused:
                del self._to_look_at[group]
                continue
            if not self.is_ready(waiter):
                self._drop(waiter)
            elif found := self._candidate_beside(earlier, waiter, group):
                yield found
            else:
                refused.add(group.rivalries)
                del self._to_look_at[group]
                continue
            if following := self._queue.first_of(group):
                heappush(line, (self._turn(following), next(tick), following, group))
            else:
                del self._to_look_at[group]

    def remove(self, waiter: Waiter) -> None:
        self._queue.remove(waiter)

    def _drop(self, waiter: Waiter) -> None:
        """Takes out a waiter that is not ready. A caller comes back once its service may start."""
        self._queue.remove(waiter)
        self._groups.pop(waiter, None)
        if isinstance(waiter, Resolve) and (name := waiter.query.service) in self._cell.services:
            if waiter.since is None:
                self._stopped.get(name, {}).pop(waiter, None)
            elif not self._cell.services[name].may_start:
                self._stopped.setdefault(name, {})[waiter] = None

    def set_aside(self, waiter: Waiter, *, is_confined: bool) -> None:
        """Sets aside a waiter for which no hold could be planned, until another try may succeed."""
        now = self._tx.now
        profiles = map(self._pipeline.profile, self._cell.requests[waiter.owner].alternatives)
        if all(each.traits.is_confined for each in profiles) and not self._has_needs(waiter):
            self._queue.set_aside(waiter, is_confined=is_confined)
            return
        # The waiter's nodes depend on other work or on links, which change too often to follow.
        pause = min(max(now - (waiter.since or now), _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._tx.edit(waiter).hold_from = now + pause
        self._enqueue(waiter)

    def _has_needs(self, waiter: Waiter) -> bool:
        """Whether a waiter is a caller that only some network paths would serve."""
        if not isinstance(waiter, Resolve):
            return False
        return self._cell.services[waiter.query.service].need_of(waiter.query).perf.is_hard

    def _candidate_beside(
        self, earlier: list[Hold], waiter: Waiter, group: Group
    ) -> Candidate | None:
        alternatives, options = self._cell.requests[waiter.owner].alternatives, []
        is_confined = False
        for wanted, rivalry in zip(alternatives, group.rivalries, strict=True):
            if any(rivalry.limits & each.interest.limits for each in earlier):
                is_confined = True  # A shared limit rules out every node.
                continue
            if (interest := self._interests.get(rivalry)) is None:
                interest = Interest.of(self._pipeline, wanted)
                self._interests.put(rivalry, interest, self._cell.table.cache_limit)
            within = interest.clear_of((each.interest, each.rows) for each in earlier)
            is_confined |= within is not interest.nodes
            if within is not None:
                options.append((wanted, within))
        return Candidate(waiter, options, is_confined) if options else None

    def _follow_definitions(self, news: HoldNews) -> None:
        """Follows new nodes, pools and quotas, which change who could hold, and who competes."""
        cell, nodes = self._cell, [each for each in news.redefined if isinstance(each, Node)]
        new = [each for each in nodes if each.fingerprint.offers not in self._known_offers]
        self._interests, self._rivalries = LruCache(), LruCache()
        self._known_offers.extend([each.fingerprint.offers for each in new])
        is_rescoped = bool(nodes and cell.guaranteed_scopes)
        if new or len(nodes) < len(news.redefined) or is_rescoped:
            self._groups = {}
        if news.has_new_terms or is_rescoped:
            self._queue.file_again(lambda _: True)
        elif len(nodes) < len(news.redefined):
            names = [o[1] for o in news.redefined if isinstance(o, tuple) and o[0] == "tenant"]
            bound = {each for name in names for each in cell.tree.subtree(name)}
            self._queue.file_again(lambda waiter: order.tenant_of(cell, waiter) in bound)
        if new:
            self._generation += 1
            self._queue.split(partial(fits_by_size, self._pipeline, [each.row for each in new]))
        rows = [each.row for each in nodes]
        self._queue.retry_unfit(partial(may_be_helped, self._pipeline, news.redefined, rows))
        self.look_at_all()

    def _enqueue(self, waiter: Waiter) -> None:
        start_at = self._cell.requests[waiter.owner].requirements.start_at or 0.0
        waited_enough = max(waiter.since or 0.0, start_at) + self._options.hold_after
        self._queue.add(waiter, max(waited_enough, waiter.hold_from))
        self._groups[waiter] = self._group_of(waiter)

    def _file_those_due(self) -> None:
        while self._budget.left > 0 and (waiter := self._queue.pop_due(self._tx.now)):
            self._budget.left -= _FILING
            if not self.is_ready(waiter):
                self._drop(waiter)
                continue
            group = self._groups.pop(waiter, None) or self._group_of(waiter)
            if self._queue.file(waiter, group):
                self._to_look_at[group] = None

    def _group_of(self, waiter: Waiter) -> Group:
        cell, request = self._cell, self._cell.requests[waiter.owner]
        alternatives = request.alternatives
        rivalries = tuple(map(self._rivalry_of, alternatives))
        if not cell.fair_quotas:
            return Group(rivalries, "", None)
        wanted, size = request.requirements, request.unplaced if request.is_gang else 1
        asked = [
            (sizes.most(cell, each)[own.resource] * size, own, overlap(cell, each, own.part))
            for each in alternatives
            for own in guarantees.of(cell, each)
        ]
        return Group(rivalries, wanted.tenant, tuple(asked), wanted.user)

    def _rivalry_of(self, wanted: Requirements) -> Rivalry:
        if (found := self._rivalries.get(key := (wanted.key, wanted.user))) is None:
            found = competition.rivalry(self._pipeline, wanted, self._generation)
            self._rivalries.put(key, found, _RIVALRIES_KNOWN)
        return found

    def _turn(self, waiter: Waiter) -> tuple[float, Share, tuple[int, float, int]]:
        """The order in which holds are given: by precedence, then by share, then by seniority."""
        if not self._cell.fair_quotas:
            return -waiter.priority, NO_SHARE, seniority(waiter)
        return *order.fair_position(self._cell, waiter)[:2], seniority(waiter)
