"""The cycle: the first waiter in the queue has a turn, again and again, until none can go on.

A turn makes one decision, and then the cycle starts again from the top of the queue. So a step can
stop between any two turns, and the next step or the next leader decides exactly the same.
"""

from collections.abc import Container
from dataclasses import dataclass

from scheduler.actions.evictions import Evictions
from scheduler.actions.placer import Placer
from scheduler.actions.service_placer import ServicePlacer
from scheduler.actions.service_upkeep import ServiceUpkeep
from scheduler.handlers.closing import Closing
from scheduler.model.entities import Request, Resolve, Waiter
from scheduler.queue.errors import ServingFailed
from scheduler.queue.focus import Focus
from scheduler.queue.pending_events import PendingEvents
from scheduler.queue.queue import Queue
from scheduler.queue.wakeups import Wakeups
from scheduler.search.budget import Budget, Interrupted
from scheduler.search.retry_conditions import Wait

_FAILED_TURN = 14  # In units of the budget.


@dataclass
class Cycle:
    queue: Queue
    wakeups: Wakeups
    budget: Budget
    placer: Placer
    service_placer: ServicePlacer
    upkeep: ServiceUpkeep
    pending: PendingEvents
    closing: Closing
    evictions: Evictions
    focus: Focus
    to_park: Container[str] = ()  # The requests to set aside at their turn.

    def take_turn(self) -> bool:
        """Gives the first waiter that is worth trying its turn. Returns whether there was one."""
        if (waiter := self.queue.next()) is None:
            return False
        self.focus.move_to(owner := waiter.owner)
        self.budget.begin_turn()
        try:
            self._serve(waiter)
        except Interrupted:
            self.queue.interrupt(waiter)
        except Exception as error:
            raise ServingFailed(owner) from error
        self.budget.end_turn()
        self.focus.move_to(None)
        return True

    def _serve(self, waiter: Waiter) -> None:
        queue, version = self.queue, self.wakeups.version
        if type(waiter) is Request and waiter.unmeetable:
            self.closing.close(waiter, "dependency_failed")
            return
        if self.to_park and waiter.owner in self.to_park:
            waiter.parked = True
        may_go_on = False
        if not (waiter.parked or (queue.asleep and queue.is_hopeless(waiter))):
            may_go_on = self._act(waiter)
        if waiter.standing and not may_go_on:
            # Its room was taken, or was too little, so it may evict again.
            may_go_on = self.evictions.after_turn(waiter)
        if may_go_on and waiter.needs_a_turn:
            queue.push(waiter)
        elif waiter.since is None and not waiter.needs_a_turn:
            queue.remove(waiter)
        else:
            self._after_waiting(waiter, has_advanced=self.wakeups.version != version)

    def _act(self, waiter: Waiter) -> bool:
        """Returns whether the waiter has got something, and may get more in another turn."""
        if isinstance(waiter, Resolve):
            self.service_placer.serve(waiter)
        elif isinstance(waiter, Request) and waiter.service:
            self.upkeep.serve(waiter.service)
        elif isinstance(waiter, Request):
            return self.placer.serve(waiter)
        return False

    def _after_waiting(self, waiter: Waiter, *, has_advanced: bool) -> None:
        if not waiter.unplaced:
            self.pending.stop(waiter)
        if not waiter.needs_a_turn:
            self.queue.remove(waiter)
            return
        alike = self.queue.block(waiter, self._wait)
        if has_advanced and isinstance(waiter, Request):
            # One instance may be the target, or the balance, for another.
            self.wakeups.request_moved(waiter, None)
        if waiter.unplaced:
            self.pending.start(waiter, alike)
            self.wakeups.turn_failed(waiter)
            if isinstance(waiter, Request):
                self.closing.limit_wait(waiter)

    def _wait(self, waiter: Waiter) -> Wait:
        self.budget.owed += _FAILED_TURN
        if waiter.parked:
            return Wait()
        if isinstance(waiter, Request):
            return self.upkeep.wait(waiter.service) if waiter.service else self.placer.wait(waiter)
        return self.service_placer.wait(waiter) if isinstance(waiter, Resolve) else Wait()
