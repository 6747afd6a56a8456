"""When `pending` is published: promptly when it matters, and never as a flood."""

from heapq import heappop, heappush
from itertools import count
from math import inf

from scheduler.engine.context import Context
from scheduler.engine.queue import Line
from scheduler.events.durations import timestamp
from scheduler.events.outbound import Pending
from scheduler.explain.reasons import Reason, explain
from scheduler.model.entities import Waiter

_GAP = 1.0  # Between two notices to one waiter, and between two reviews of the queue.
_FIX_NOTICES_PER_SECOND = 10
_EXPLANATIONS_PER_STEP = 200
_REVIEWS_PER_STEP = 25
_NOTICES_PER_STEP = 2000


class Notices:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._deferred: dict[Waiter, bool] = {}  # Told too recently.
        self._deferred_until: list[tuple[float, int, Waiter]] = []
        self._tick = count()
        self._to_review: list[Line] = []
        self._reviewed_at = 0.0
        self._reviewed_version = -1
        self._old_fixes: dict[Line, list[Waiter]] = {}
        self._allowance = 0.0
        self._allowance_at = 0.0
        self._explanations = 0

    @property
    def has_work(self) -> bool:
        return bool(self._ctx.to_tell or self._to_review)

    @property
    def next_due(self) -> float:
        return self._deferred_until[0][0] if self._deferred_until else inf

    def publish(self) -> None:
        ctx = self._ctx
        self._explanations = 0
        while self._deferred_until and self._deferred_until[0][0] <= ctx.now:
            waiter = heappop(self._deferred_until)[2]
            ctx.to_tell[waiter] = self._deferred.pop(waiter) or ctx.to_tell.get(waiter, False)
        self._review()
        told = 0
        for waiter in list(ctx.to_tell):
            if told >= _NOTICES_PER_STEP or self._explanations >= _EXPLANATIONS_PER_STEP:
                break
            told += self.tell(waiter)
        if self._old_fixes:
            self._refresh_fixes()

    def tell(self, waiter: Waiter) -> bool:
        """Publishes what is due to this waiter, if it can be now."""
        ctx = self._ctx
        line = ctx.queue.line_of.get(waiter)
        if waiter.since is None or not waiter.unplaced:
            ctx.to_tell.pop(waiter, None)
            return False
        if line is None or line not in ctx.queue.asleep:
            return False  # It is about to be tried.
        reason = self._reason(line)
        forced = ctx.to_tell.pop(waiter, False)
        if not (forced or _is_news(waiter, reason)):
            return False
        if ctx.now < waiter.told_at + _GAP:
            if waiter not in self._deferred:
                heappush(self._deferred_until, (waiter.told_at + _GAP, next(self._tick), waiter))
            self._deferred[waiter] = forced or self._deferred.get(waiter, False)
            return False
        self._send(waiter, reason)
        return True

    def _reason(self, line: Line) -> Reason:
        ctx, before = self._ctx, line.reason
        if before is not None and line.reason_version == ctx.version:
            return before
        self._explanations += 1
        ctx.serving = head = line.head()[1]
        reason = line.reason = explain(ctx.picker, head)
        ctx.serving, line.reason_version = None, ctx.version
        if before is None or (before.cause, before.possible) != (reason.cause, reason.possible):
            for waiter in line.members:
                ctx.to_tell.setdefault(waiter, False)
        if before is None or before.fixes != reason.fixes:
            self._old_fixes.setdefault(line, [])
        return reason

    def _review(self) -> None:
        """Reasons go out of date as the cell changes, even for lines that nothing woke."""
        ctx = self._ctx
        is_due = ctx.now >= self._reviewed_at + _GAP and ctx.version != self._reviewed_version
        if is_due and not self._to_review and not ctx.queue.has_work:
            self._to_review = list(ctx.queue.lines.values())
            self._reviewed_at, self._reviewed_version = ctx.now, ctx.version
        while self._to_review and self._explanations < _REVIEWS_PER_STEP:
            line = self._to_review.pop()
            if line in ctx.queue.asleep and line.head()[1].unplaced:
                self._reason(line)

    def _refresh_fixes(self) -> None:
        now = self._ctx.now
        earned = (now - self._allowance_at) * _FIX_NOTICES_PER_SECOND
        self._allowance = min(self._allowance + max(earned, 0), _FIX_NOTICES_PER_SECOND)
        self._allowance_at = now
        for line in list(self._old_fixes) if self._allowance >= 1 else ():
            if self._allowance < 1:
                break
            self._refresh_line(line, self._old_fixes.pop(line))

    def _refresh_line(self, line: Line, behind: list[Waiter]) -> None:
        reason = line.reason
        if reason is None:
            return

        def is_behind(waiter: Waiter) -> bool:
            return waiter.told is not None and waiter.told.fixes != reason.fixes

        behind = behind or [waiter for waiter in reversed(line.members) if is_behind(waiter)]
        if not behind:
            return
        self._old_fixes[line] = behind  # Behind the other lines, so that they take turns.
        while behind and self._allowance >= 1 and line in self._ctx.queue.asleep:
            waiter = behind.pop()
            is_free = self._ctx.now >= waiter.told_at + _GAP
            if is_free and waiter in line.members and is_behind(waiter):
                self._allowance -= 1
                self._send(waiter, reason)
        if not line.members:
            del self._old_fixes[line]

    def _send(self, waiter: Waiter, reason: Reason) -> None:
        ctx = self._ctx
        since = waiter.told.since if waiter.told else timestamp(waiter.since or ctx.now)
        waiter.told_at = ctx.now
        waiter.told = Pending(
            waiter.id,
            waiter.unplaced,
            since,
            reason.cause,
            reason.possible,
            reason.message,
            reason.nodes,
            reason.blocked,
            reason.fixes,
            waiter.token,
        )
        ctx.outcome.told.add(waiter.id)
        ctx.publish(waiter.told)


def _is_news(waiter: Waiter, reason: Reason) -> bool:
    told = waiter.told
    now = (reason.cause, reason.possible, waiter.unplaced, waiter.token)
    return told is None or (told.cause, told.possible, told.unplaced, told.token) != now
