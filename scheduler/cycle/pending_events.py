"""When `pending` is published: promptly when it matters, and never as a flood."""

from functools import partial
from heapq import heappop, heappush
from itertools import chain, count
from math import inf

from msgspec.structs import replace

from scheduler.actions.context import Context
from scheduler.cycle.errors import ServingFailed
from scheduler.cycle.focus import Focus
from scheduler.cycle.queue import EquivalenceClass, Queue
from scheduler.events.durations import parse_time, timestamp
from scheduler.events.outbound import Pending
from scheduler.explain.future import promised_start
from scheduler.explain.reasons import Reason, explain
from scheduler.explain.rivals import Rivals, may_come_first, rivals_of
from scheduler.explain.wording import sentences
from scheduler.model import change_set
from scheduler.model.entities import Request, Resolve, Waiter
from scheduler.policy.order import fair_position

_LEAST_GAP = 1.0  # Seconds between two events for one waiter, or two reviews of the queue.
_EVENTS_PER_STEP = 1000
# An explanation costs 1, and 1 more for every so many nodes.
_NODES_PER_EXPLANATION = 5000
_EXPLANATIONS_PER_STEP = 20
_REVIEWS_AT_ONCE = 3
_REVIEW_PAUSE = 0.05
_SORTED_AT_ONCE = 128  # With more classes than this, a message does not say who is ahead.
_LOOKS_PER_STEP = 256  # Classes that a step may look at and find in no need of a review.


class PendingEvents:
    def __init__(self, ctx: Context, queue: Queue, focus: Focus) -> None:
        self._focus, self._is_on = focus, ctx.options.publishes_pending
        self._tx, self._pipeline, self._queue = ctx.tx, ctx.pipeline, queue
        self._latest: list[Waiter] = []  # The waiters that have become due in this step.
        self._due: dict[Waiter, bool] = {}  # True means to publish even if nothing has changed.
        self._deferred: dict[Waiter, bool] = {}  # Like `_due`, for waiters told too recently.
        self._deferred_until: list[tuple[float, int, Waiter]] = []
        self._promise_causes: dict[Waiter, str] = {}  # Why each waiter's promised start has moved.
        self._tick = count()
        self._to_review: list[EquivalenceClass] = []
        self._retried: dict[EquivalenceClass, None] = {}  # These classes are reviewed first.
        self._reviewed_at = self._next_review = 0.0
        self._reviewed_version = -1
        self._explanations = 0.0
        self._sorted: tuple[object, list[Waiter]] = None, []

    @property
    def has_work(self) -> bool:
        return bool(self._due)

    @property
    def next_due(self) -> float:
        review = self._next_review if self._to_review or self._retried else inf
        return min(self._deferred_until[0][0], review) if self._deferred_until else review

    def start(self, waiter: Waiter, alike: EquivalenceClass) -> None:
        """Records that a waiter's turn has failed, and makes its `pending` due if that is news."""
        if waiter.since is None:
            self._tx.edit(waiter).since = self._tx.now
            if self._is_on:
                self._latest.append(waiter)
        if not self._is_on:
            return
        if waiter.last_pending is not None:
            self._retried[alike] = None
        if waiter.last_pending is None or waiter.last_pending.unplaced != waiter.unplaced:
            self._due.setdefault(waiter, False)

    def listeners(self) -> change_set.Listeners:
        return {
            change_set.StoppedWaiting: self._forget,
            change_set.Repeated: self._repeat,
            change_set.Reserved: self._reconsider,
            change_set.PromiseMoved: self._note_promise_moved,
        }

    def _forget(self, change: change_set.StoppedWaiting) -> None:
        self._due.pop(change.waiter, None)
        self._promise_causes.pop(change.waiter, None)

    def _repeat(self, change: change_set.Repeated) -> None:
        if self._is_on and change.waiter.since is not None:
            self._due[change.waiter] = True
            self._latest.append(change.waiter)

    def _reconsider(self, change: change_set.Reserved) -> None:
        """Makes a waiter's `pending` due, since new reservations may change its cause or start."""
        if change.waiter.last_pending is not None:
            self._due.setdefault(change.waiter, False)

    def _note_promise_moved(self, change: change_set.PromiseMoved) -> None:
        """Notes why a promised start has become later, for the waiter's next `pending`."""
        if (last := change.waiter.last_pending) and last.expected_start:
            self._promise_causes.setdefault(change.waiter, change.cause)

    def flush(self, waiter: Waiter) -> None:
        """Publishes one waiter's `pending` now, if it is due."""
        if waiter in self._due:
            self._tell(waiter)

    def publish(self) -> None:
        """Publishes what is due, within the bounds of one step."""
        if not self._is_on:
            return
        self._explanations = 0.0
        while self._deferred_until and self._deferred_until[0][0] <= self._tx.now:
            waiter = heappop(self._deferred_until)[2]
            self._due[waiter] = self._deferred.pop(waiter) or self._due.get(waiter, False)
        self._review()
        told, latest, self._latest = 0, self._latest, []
        # Behind a backlog of explanations, a new event still gets its answer at once.
        first = latest[::-1] if len(self._due) > _EXPLANATIONS_PER_STEP else []
        is_many = len(first) > _EXPLANATIONS_PER_STEP
        for waiter in chain(first[:_REVIEWS_AT_ONCE] if is_many else first, list(self._due)):
            if told >= _EVENTS_PER_STEP or self._explanations >= _EXPLANATIONS_PER_STEP:
                break
            told += waiter in self._due and self._tell(waiter)

    def _tell(self, waiter: Waiter) -> bool:
        """Publishes a waiter's `pending`, unless it must wait. Returns whether it published."""
        alike = self._queue.class_of.get(waiter)
        if waiter.since is None or not waiter.unplaced:
            self._due.pop(waiter, None)
            return False
        if alike is None or not self._queue.is_stuck(alike):
            return False  # The waiter is about to be tried.
        if self._tx.now < (until := waiter.last_pending_at + _LEAST_GAP):
            if waiter not in self._deferred:
                heappush(self._deferred_until, (until, next(self._tick), waiter))
            self._deferred[waiter] = self._due.pop(waiter) or self._deferred.get(waiter, False)
            return False
        promise = promised_start(self._tx.cell, waiter)
        start = None if promise is None else timestamp(promise)
        cause = self._promise_causes.pop(waiter, None)
        if not self._is_news(waiter, alike, start):
            del self._due[waiter]
            return False
        reason = self._reason(alike, in_full=True)
        del self._due[waiter]
        promised = waiter.last_pending and waiter.last_pending.expected_start
        if cause and promised and (start is None or start > promised):
            moved = f"Its promised start has moved, because {cause}"
            reason = replace(reason, details=sentences(moved, reason.details))
        self._send(waiter, reason, start)
        return True

    def _is_news(self, waiter: Waiter, alike: EquivalenceClass, start: str | None) -> bool:
        last = waiter.last_pending
        if last is None or self._due[waiter]:
            return True
        told = last.unplaced, last.token, last.expected_start
        if told != (waiter.unplaced, waiter.token, start):
            return True
        reason = self._reason(alike, in_full=False)
        return (last.cause, last.possible) != (reason.cause, reason.possible)

    def _reason(self, alike: EquivalenceClass, *, in_full: bool) -> Reason:
        """Why a class waits. Without `in_full`, only `cause` and `possible` are sure to be set."""
        before, head = alike.reason, alike.head()[1]
        version = self._tx.cell.version, len(self._queue.classes), len(alike.members)
        if before is not None and alike.reason_version in [(version, True), (version, in_full)]:
            return before
        parts = len(head.body.spec.alternatives) if isinstance(head, Request) else 1
        self._explanations += parts * (1 + len(self._tx.cell.nodes) / _NODES_PER_EXPLANATION)
        self._focus.move_to(head.owner)
        others = (self._heads(), self._rivals(alike)) if in_full else (None, None)
        try:
            reason = explain(self._tx, self._pipeline, head, *others)
        except Exception as error:
            raise ServingFailed(head.owner) from error
        self._focus.move_to(None)
        alike.reason, alike.reason_version = reason, (version, in_full)
        if before is None or (before.cause, before.possible) != (reason.cause, reason.possible):
            for waiter in alike.members:
                self._due.setdefault(waiter, False)
        return reason

    def _rivals(self, alike: EquivalenceClass) -> Rivals:
        """The waiters that could be served before a member of this class."""
        cell, classes, head = self._tx.cell, self._queue.classes, alike.head()[1]
        if len(classes) > _SORTED_AT_ONCE:
            return Rivals(0, True)
        heads = [(each, each.head()[1]) for each in classes.values() if each is not alike]
        ahead = [
            (other, each.instances)
            for each, other in heads
            if len(alike.members) + len(each.members) > 2 or may_come_first(cell, other, head)
        ]
        found = rivals_of(cell, head, ahead)
        return found._replace(alike=found.alike + alike.instances - alike.sizes[head])

    def _heads(self) -> list[Waiter] | None:
        """The heads of all classes in fair order. None without fair sharing, or for too many."""
        cell, classes = self._tx.cell, self._queue.classes
        if not cell.fair_quotas or len(classes) > _SORTED_AT_ONCE:
            return None
        if self._sorted[0] != (moment := (cell.seq, cell.version, len(classes))):
            heads = [each.head()[1] for each in classes.values()]
            self._sorted = moment, sorted(heads, key=partial(fair_position, cell))
        return self._sorted[1]

    def _review(self) -> None:
        """Explains classes again, since a reason can go out of date while its class sleeps."""
        queue, now, version = self._queue, self._tx.now, self._tx.cell.version
        if now < self._next_review:
            return
        is_due = now >= self._reviewed_at + _LEAST_GAP and version != self._reviewed_version
        if is_due and not self._to_review and not queue.has_work:
            self._to_review = list(queue.classes.values())
            self._reviewed_at, self._reviewed_version = now, version
        while (self._retried or self._to_review) and self._explanations < _REVIEWS_AT_ONCE:
            self._next_review = now + _REVIEW_PAUSE
            # Half of the work goes to `_to_review`, so that the round ends however many classes are
            # retried.
            favours_round = self._to_review and self._explanations >= _REVIEWS_AT_ONCE / 2
            alike = (
                self._retried.popitem()[0]
                if self._retried and not favours_round
                else self._to_review.pop()
            )
            if queue.is_stuck(alike) and alike.head()[1].unplaced:
                self._reason(alike, in_full=False)
            else:
                self._explanations += _REVIEWS_AT_ONCE / _LOOKS_PER_STEP
        if len(self._retried) > 2 * len(queue.classes):
            self._retried = {each: None for each in self._retried if each.members}

    def _send(self, waiter: Waiter, reason: Reason, expected_start: str | None) -> None:
        last = waiter.last_pending
        event = Pending(
            waiter.id,
            waiter.unplaced,
            last.since if last else timestamp(waiter.since or self._tx.now),
            reason.cause,
            reason.possible,
            reason.message(
                waiter.placeable, (expected_start and parse_time(expected_start, "")) or None
            ),
            reason.nodes,
            reason.blocked,
            reason.fixes,
            waiter.token,
            expected_start,
            reason.alternative,
            waiter.tenant if isinstance(waiter, Request | Resolve) else None,
        )
        self._tx.set_pending(waiter, event)
