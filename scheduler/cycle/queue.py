"""The queue. Equivalent waiters form one class, and only the head of a class is tried."""

from collections.abc import Callable, Hashable
from heapq import heapify, heappop, heappush
from itertools import islice

from scheduler.actions.updates import Updates
from scheduler.cycle.fair_turns import FairTurns
from scheduler.cycle.share_watch import ShareWatch
from scheduler.cycle.turns import Turns
from scheduler.cycle.unschedulable import Offer, UnschedulableQueue
from scheduler.cycle.wakeups import Gains, Wakeups
from scheduler.explain.reasons import Reason
from scheduler.model import change_set
from scheduler.model.accounts import Account
from scheduler.model.entities import Request, Resolve, Waiter
from scheduler.policy.guarantees import is_entitled
from scheduler.policy.order import Position, account_of, position, tenant_of
from scheduler.policy.pipeline import Pipeline
from scheduler.search.retry_conditions import NODES, Wait

_MOST_OFFERS = 64  # Open offers. A further offer wakes all its takers at once.
_MOST_MISSED_SUBJECTS = 10_000  # Fired subjects that are remembered for one unfinished turn.


class EquivalenceClass:
    """Waiters that either all fit, or all fail for the same reason."""

    def __init__(self, key: Hashable, account: Account) -> None:
        self.key, self.account = key, account
        self.members: dict[Waiter, Position] = {}  # In the order in which they joined.
        self.reason: Reason | None = None
        self.reason_version: object = None
        self.sizes: dict[Waiter, int] = {}  # How many instances each member waits for.
        self.instances = 0  # The sum of `sizes`.
        self.tried_in = -1  # The queue's `round` when the head was last tried.
        self._heap: list[tuple[Position, Waiter]] = []  # May still list former members.

    def add(self, waiter: Waiter) -> None:
        self.members[waiter] = place = position(waiter)
        self.sizes[waiter] = waiter.placeable
        self.instances += self.sizes[waiter]
        heappush(self._heap, (place, waiter))
        if len(self._heap) > 2 * len(self.members) + 16:
            self._heap = [(place, each) for each, place in self.members.items()]
            heapify(self._heap)

    def head(self) -> tuple[Position, Waiter]:
        """The member that is served first."""
        while self.members.get(self._heap[0][1]) != self._heap[0][0]:
            heappop(self._heap)
        return self._heap[0]


_Entry = Waiter | EquivalenceClass | Offer[EquivalenceClass]


class Queue:
    """Says whose turn is next.

    When the head of a class fails, the class sleeps until a retry condition of the head is met.
    """

    def __init__(self, pipeline: Pipeline, wakeups: Wakeups, updates: Updates) -> None:
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.class_of: dict[Waiter, EquivalenceClass] = {}
        self.untried: dict[Waiter, Position] = {}  # The waiters that are in no class yet.
        # The waiters whose search takes several turns, each with the gains since its search began.
        self.unfinished: dict[Waiter, Gains] = {}
        self.round = 0  # Grows whenever gains are acted on.
        self._has_new_terms = False  # New terms of sharing have every class tried again.
        self._pipeline, self._wakeups, self._updates = pipeline, wakeups, updates
        self._unschedulable: UnschedulableQueue[EquivalenceClass] = UnschedulableQueue(
            pipeline.cell
        )
        self.asleep = self._unschedulable.all
        self._cell, self._contention = pipeline.cell, pipeline.cell.contention
        self.share_watch = ShareWatch(pipeline.cell)
        self._turns = self._new_turns()
        self._offers: dict[Offer[EquivalenceClass], None] = {}
        # For each requeued waiter, the key and the reason of the class that it left.
        self._reasons: dict[Waiter, tuple[Hashable, Reason | None]] = {}

    def __contains__(self, waiter: Waiter) -> bool:
        return waiter in self.untried or waiter in self.class_of

    @property
    def has_work(self) -> bool:
        return bool(self._turns or (self.asleep and self._wakeups.gains))

    def has_new_waiters(self, count: int) -> bool:
        """Whether the last `count` untried waiters are all new, and so have never waited."""
        latest = list(islice(reversed(self.untried), count))
        return len(latest) == count and all(each.since is None for each in latest)

    def listeners(self) -> change_set.Listeners:
        return {
            change_set.Enqueued: lambda change: self._push(change.waiter),
            change_set.Dequeued: lambda change: self.remove(change.waiter),
            change_set.PromiseDue: lambda change: self._retry(change.waiter),
            change_set.PromiseMoved: lambda change: self._retry(change.waiter),
            change_set.Reserved: self._requeue_if_moved,
            change_set.TermsChanged: self._note_new_terms,
        }

    def _requeue_if_moved(self, change: change_set.Reserved) -> None:
        if change.has_new_standing and change.waiter in self:
            self._push(change.waiter)

    def _note_new_terms(self, _: change_set.TermsChanged) -> None:
        self._has_new_terms = True

    def _push(self, waiter: Waiter) -> None:
        if (alike := self.class_of.get(waiter)) is not None:
            self._leave(waiter, alike)
            self._reasons[waiter] = alike.key, alike.reason
        place = position(waiter)
        self._contention.add(waiter)
        if self.untried.get(waiter) != place:
            self.untried[waiter] = place
            self._turns.push(place, waiter)

    def _retry(self, waiter: Waiter) -> None:
        """Wakes a waiter's class, if that class is asleep."""
        if alike := self.class_of.get(waiter):
            self._wake(alike)

    def interrupt(self, waiter: Waiter) -> None:
        """Starts collecting the gains that a waiter misses until its turn continues."""
        self.unfinished.setdefault(waiter, Gains())
        self._wakeups.is_listening = True

    def remove(self, waiter: Waiter) -> None:
        self.untried.pop(waiter, None)
        if self._contention.by_waiter:
            self._contention.remove(waiter)
        if self.unfinished or self._reasons:
            self.unfinished.pop(waiter, None)
            self._reasons.pop(waiter, None)
        if (alike := self.class_of.get(waiter)) is not None:
            self._leave(waiter, alike)

    def block(self, waiter: Waiter, wait: Callable[[Waiter], Wait]) -> EquivalenceClass:
        """Puts a waiter in its class, after a turn that left it waiting.

        If the waiter is the head, the class sleeps until the conditions from `wait` are met.
        """
        key, alike = self._class_key(waiter), self.class_of.get(waiter)
        missed, before = self.unfinished.pop(waiter, None), self._reasons.pop(waiter, None)
        if alike is None or alike.key != key:
            self.remove(waiter)
            if (alike := self.classes.get(key)) is None:
                alike = self.classes[key] = EquivalenceClass(key, account_of(self._cell, waiter))
                self.share_watch.add(alike.account)
                alike.reason = before[1] if before and before[0] == key else None
            self.class_of[waiter] = alike
            alike.add(waiter)
            self._contention.add(waiter)
        place, head = alike.head()
        if head is waiter:
            self._unschedulable.remove(alike)
            self._unschedulable.add(alike, self._with_fair_order(wait(waiter), waiter), place)
            alike.tried_in = self.round
            self._wakeups.is_listening = True
            if missed is not None and missed:
                self._wakeups.gains.extend(missed)
                if len(missed.fired) >= _MOST_MISSED_SUBJECTS:  # Later gains were not kept.
                    self._wake(alike)
        elif alike not in self.asleep:
            self._give_turn(alike)
        self._offer_passed_holds()  # ShareWatch must see the shares at this failure.
        return alike

    def is_hopeless(self, waiter: Waiter) -> bool:
        """Whether an equivalent waiter is ahead of this waiter, and is known to be stuck."""
        if waiter in self.class_of:
            return False
        alike = self.classes.get(self._class_key(waiter))
        return alike is not None and self.is_stuck(alike) and alike.head()[0] < position(waiter)

    def is_stuck(self, alike: EquivalenceClass) -> bool:
        """Whether a class is asleep, and no open offer could still wake it."""
        return alike in self.asleep and (not self._offers or alike.tried_in == self.round)

    def has_rivals(self, waiter: Waiter) -> bool:
        """Whether placing one of a waiter's instances could put another waiter ahead of it."""
        turns, tenant = self._turns, tenant_of(self._cell, waiter)
        if self.asleep and tenant in self._cell.guaranteed_tenants:
            return True  # The placement may push work out of a guarantee, for others to reclaim.
        return isinstance(turns, FairTurns) and turns.has_rivals_of(waiter)

    def reorder(self) -> None:
        """Updates the order for new terms of sharing, and for shares that have changed."""
        if self._has_new_terms:
            self._has_new_terms = False
            before, self._turns = self._turns.drain(), self._new_turns()
            for place, _, entry in before:
                if not isinstance(entry, Offer):
                    self._turns.push(place, entry)
            self._offers = {}
            for alike in list(self.asleep):
                self._wake(alike)
        if isinstance(self._turns, FairTurns):
            self._turns.catch_up()

    def next(self) -> Waiter | None:
        """The first waiter worth trying. The caller must then remove, requeue or block it."""
        wakeups = self._wakeups
        while True:
            self._catch_up()
            if (turn := self._turns.pop()) is None:
                wakeups.is_listening = bool(self.classes or self.unfinished or self._updates)
                return None
            place, _, entry = turn
            if isinstance(entry, Waiter):
                if self.untried.get(entry) == place:
                    del self.untried[entry]
                    return entry
            elif isinstance(entry, Offer):
                self._wake_next_taker(entry)
            elif entry.members and entry not in self.asleep:
                self._give_turn(entry)  # For the next member, unless the class sleeps again.
                if entry.head()[0] <= place:
                    return entry.head()[1]

    def _offer_passed_holds(self) -> None:
        if passed := self.share_watch.newly_passed():
            self._wakeups.offer_kept(passed)

    def _catch_up(self) -> None:
        """Acts on the gains that handlers have recorded."""
        wakeups = self._wakeups
        if self._cell.timelines.holds:
            self._offer_passed_holds()
        if wakeups.changed_covers:
            wakeups.follow_covers()
        if wakeups.shrunk:
            self._follow_shares()
        if wakeups.gains.room or wakeups.gains.fired:
            gains, wakeups.gains = wakeups.gains, Gains()
            self._act_on(gains)

    def _act_on(self, gains: Gains) -> None:
        unschedulable = self._unschedulable
        self.round += 1
        for missed in self.unfinished.values():
            if len(missed.fired) < _MOST_MISSED_SUBJECTS:
                missed.extend(gains)
        for request in self._updates.nodes_gained(gains.room.get(NODES, ())):
            if alike := self.class_of.get(request):
                self._wake(alike)
        for alike in unschedulable.watching(gains.fired):
            self._wake(alike)
        if gains.redefined:
            unschedulable.reopen(list(gains.redefined))
        for source, nodes in gains.room.items():
            for offer in unschedulable.offers(source, list(nodes)):
                self._start_offer(offer)

    def _start_offer(self, offer: Offer[EquivalenceClass]) -> None:
        if len(self._offers) < _MOST_OFFERS:
            self._wake_next_taker(offer)
        else:
            for alike in offer.takers():
                self._wake(alike)

    def _wake_next_taker(self, offer: Offer[EquivalenceClass]) -> None:
        """Wakes an offer's next taker, and queues the offer to come up right after that taker."""
        if (taker := offer.take()) is None:
            self._offers.pop(offer, None)
        else:
            self._wake(taker[0])
            self._offers[offer] = None
            if isinstance(self._turns, FairTurns):
                self._turns.push_at(taker[1], offer)
            else:
                self._turns.push(taker[1][2], offer)

    def _new_turns(self) -> Turns[_Entry] | FairTurns[_Entry]:
        return FairTurns(self._cell, _waiter_of) if self._cell.fair_quotas else Turns()

    def _follow_shares(self) -> None:
        shrunk, self._wakeups.shrunk = self._wakeups.shrunk, set()
        if shrunk and isinstance(self._turns, FairTurns):
            self._turns.reorder(shrunk)

    def _with_fair_order(self, wait: Wait, waiter: Waiter) -> Wait:
        """Gives each retry condition its account and entitlement, which order the offers."""
        if self._cell.fair_quotas:
            account, is_within = account_of(self._cell, waiter), is_entitled(self._cell, waiter)
            # A waiter can come within a guarantee without being woken: when a node enters a scope,
            # or while the waiter waits only for its service.
            is_for_a_service = any(each.source.kind == "start" for each in wait.conditions)
            if self._cell.guaranteed_scopes or is_for_a_service:
                is_within |= account.tenant in self._cell.guaranteed_tenants
            for condition in wait.conditions:
                condition.account = account
                condition.is_entitled |= is_within
        return wait

    def _wake(self, alike: EquivalenceClass) -> None:
        if self._unschedulable.remove(alike):
            self._give_turn(alike)

    def _give_turn(self, alike: EquivalenceClass) -> None:
        self._turns.push(alike.head()[0], alike)

    def _leave(self, waiter: Waiter, alike: EquivalenceClass) -> None:
        del self.class_of[waiter], alike.members[waiter]
        alike.instances -= alike.sizes.pop(waiter)
        if not alike.members:
            del self.classes[alike.key]
            self.share_watch.remove(alike.account)
            self._unschedulable.remove(alike)

    def _class_key(self, waiter: Waiter) -> Hashable:
        """A key that is equal for waiters that no filter can tell apart."""
        if waiter.standing:
            return waiter
        if isinstance(waiter, Resolve) and not waiter.parked:
            return waiter.query, waiter.instance
        if not isinstance(waiter, Request) or waiter.parked or waiter.failures:
            return waiter
        if waiter.is_held_back:
            return waiter
        spec = waiter.body.spec
        traits = self._pipeline.profile(spec.requirements).traits
        # A request that depends on other requests could be in a cycle, and its reason names it.
        if len(waiter.pending) < spec.count or traits.on_others or spec.requirements.start_at:
            return waiter
        group = waiter.group if traits.on_group else None
        return spec.key, waiter.waited, spec.count if spec.gang else 0, group


def _waiter_of(entry: _Entry) -> Waiter | None:
    if isinstance(entry, EquivalenceClass):
        return entry.head()[1] if entry.members else None
    return entry if isinstance(entry, Waiter) else None
