"""The cycle gives the first waiter in the queue a turn, until no waiter can make progress.

A turn makes one decision, and then the cycle starts again from the top of the queue. So a step can
stop between any two turns, and the next step or the next leader decides exactly the same.
"""

from collections.abc import Callable, Container
from typing import Any

from scheduler.actions import after_waiting, allocate, reserve, resolver, service_upkeep
from scheduler.actions.context import Context
from scheduler.actions.holds import Holds
from scheduler.cycle.errors import ServingFailed
from scheduler.cycle.focus import Focus
from scheduler.cycle.pending_events import PendingEvents
from scheduler.cycle.queue import Queue
from scheduler.cycle.wakeups import Wakeups
from scheduler.handlers import closing
from scheduler.model import edits
from scheduler.model.change_set import Change, TurnFailed
from scheduler.model.entities import Request, Resolve, Waiter
from scheduler.search.budget import TURN, Interrupted
from scheduler.search.retry_conditions import Wait

_FAILED_TURN = 14  # What a failed turn costs, in units of the budget.


class Cycle:
    def __init__(self, ctx: Context) -> None:
        self.to_park: Container[str] = ()  # The ids of the requests to park at their turn.
        self.focus, self.holds = Focus(), Holds(ctx)
        self._ctx, self._wakeups = ctx, Wakeups(ctx.cell)
        self.queue = Queue(ctx.pipeline, self._wakeups, ctx.updates)
        self.pending = PendingEvents(ctx, self.queue, self.focus)
        self._listeners: dict[type[Change], list[Callable[[Any], None]]] = {
            kind: [] for kind in Change.__subclasses__()
        }
        parts = self._wakeups, self.queue, self.queue.share_watch, self.holds.news, self.pending
        for part in parts:
            for kind, listener in part.listeners().items():
                self._listeners[kind].append(listener)

    def follow_changes(self) -> None:
        """Passes the transaction's changes on to the queue, the holds and the `pending` events."""
        changes, listeners = self._ctx.tx.change_set, self._listeners
        for change in changes:
            for listener in listeners[type(change)]:
                listener(change)
        changes.clear()

    def review_holds(self) -> bool:
        """Brings the holds up to date. Returns False if the step's budget ran out first."""
        while True:
            self.holds.follow_news()
            self.follow_changes()
            if self.holds.news.is_any:
                continue
            has_given_one = self.holds.give_a_hold()
            self.follow_changes()
            if not has_given_one:
                return self.holds.end_review()

    def take_turn(self) -> bool:
        """Gives the first waiter that is worth trying its turn. Returns whether there was one."""
        if (waiter := self.queue.next()) is None:
            return False
        budget = self._ctx.budget
        self.focus.move_to(owner := waiter.owner)
        budget.begin_turn()
        try:
            self._serve(waiter)
        except Interrupted:
            self.follow_changes()
            self.queue.interrupt(waiter)
            self._ctx.enqueue(waiter)
        except Exception as error:
            raise ServingFailed(owner) from error
        self.follow_changes()
        budget.end_turn()
        self.focus.move_to(None)
        return True

    def _serve(self, waiter: Waiter) -> None:
        """Makes one decision for a waiter, and then removes it, requeues it or puts it to sleep."""
        ctx, queue = self._ctx, self.queue
        if type(waiter) is Request and waiter.unmeetable:
            closing.close(ctx, waiter, "dependency_failed")
            return
        if self.to_park and waiter.owner in self.to_park:
            waiter.parked = True
        may_go_on, version = False, ctx.cell.version
        if not (waiter.parked or (queue.asleep and queue.is_hopeless(waiter))):
            may_go_on = self._act(waiter)
        if waiter.standing and not may_go_on:
            # The waiter's reserved room was taken or was too small, so it may evict again.
            may_go_on = reserve.after_turn(ctx, waiter)
        self.follow_changes()
        if type(waiter) is Request and waiter.lists_alternatives:
            after_waiting.keep_time(ctx, waiter)
        if not waiter.needs_a_turn:
            edits.stop_waiting(ctx.tx, waiter)
            queue.remove(waiter)
        elif may_go_on:
            ctx.enqueue(waiter)
        else:
            self._put_to_sleep(waiter, has_advanced=ctx.cell.version != version)

    def _act(self, waiter: Waiter) -> bool:
        """Returns whether the waiter has got something, and may get more in another turn."""
        ctx = self._ctx
        if isinstance(waiter, Request) and not waiter.service:
            # Under fair sharing, placing one instance may put another waiter ahead.
            may_lose_its_turn = ctx.cell.fair_quotas and len(waiter.pending) > 1
            most = 1 if may_lose_its_turn and self.queue.has_rivals(waiter) else TURN
            return allocate.serve(ctx, waiter, most)
        if isinstance(waiter, Resolve):
            resolver.serve(ctx, waiter)
        elif isinstance(waiter, Request) and waiter.service:
            service_upkeep.serve(ctx, waiter.service)
        return False

    def _put_to_sleep(self, waiter: Waiter, *, has_advanced: bool) -> None:
        ctx = self._ctx
        if not waiter.unplaced:  # It waits only to move its instances.
            edits.stop_waiting(ctx.tx, waiter)
        alike = self.queue.block(waiter, self._retry_conditions)
        if has_advanced and isinstance(waiter, Request):
            # One instance may be another's network target, or may even out its spread.
            self._wakeups.request_moved(waiter, None)
        if waiter.unplaced:
            self.pending.start(waiter, alike)
            ctx.tx.record(TurnFailed(waiter))
            if isinstance(waiter, Request):
                closing.limit_wait(ctx, waiter)

    def _retry_conditions(self, waiter: Waiter) -> Wait:
        """What must change before the waiter is worth another turn."""
        ctx = self._ctx
        ctx.budget.owed += _FAILED_TURN
        if waiter.parked:
            return Wait()
        if isinstance(waiter, Request) and waiter.service:
            return service_upkeep.wait(ctx, waiter.service)
        if isinstance(waiter, Request):
            return allocate.wait(ctx, waiter)
        return resolver.wait(ctx, waiter) if isinstance(waiter, Resolve) else Wait()
