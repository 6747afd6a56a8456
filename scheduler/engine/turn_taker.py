"""One waiter's turn, and where that leaves it: done, asleep, or to go on in the next step."""

from collections.abc import Container
from dataclasses import dataclass

from scheduler.engine.bulk import Bulk
from scheduler.engine.closing import Closing
from scheduler.engine.errors import Overtaken, ServingFailed
from scheduler.engine.evictions import Evictions
from scheduler.engine.focus import Focus
from scheduler.engine.holds import Holds
from scheduler.engine.pending_events import PendingEvents
from scheduler.engine.placer import Placer
from scheduler.engine.queue import Queue
from scheduler.engine.service_placer import ServicePlacer
from scheduler.engine.service_upkeep import ServiceUpkeep
from scheduler.engine.wakeups import Wakeups
from scheduler.model.entities import Request, Resolve, Waiter
from scheduler.model.table import Mask
from scheduler.search.budget import Budget, Interrupted
from scheduler.search.lacks import Wait

FAILED_TURN = 14  # In units of the budget.


@dataclass
class TurnTaker:
    queue: Queue
    wakeups: Wakeups
    budget: Budget
    placer: Placer
    service_placer: ServicePlacer
    upkeep: ServiceUpkeep
    pending: PendingEvents
    holds: Holds
    closing: Closing
    bulk: Bulk
    evictions: Evictions
    focus: Focus
    to_park: Container[str] = ()  # The requests to set aside at their turn.

    def take(self, waiter: Waiter, within: Mask | None) -> None:
        """Gives a waiter its turn. With `within` it is out of order, and has only those rows."""
        queue, budget, version = self.queue, self.budget, self.wakeups.version
        if type(waiter) is Request and (waiter.unmeetable or waiter in self.bulk.requests):
            self._without_a_search(waiter)
            return
        self.focus.move_to(owner := waiter.owner)
        try:
            waiter.parked = waiter.parked or owner in self.to_park
            if waiter.parked or (queue.asleep and queue.is_hopeless(waiter)):
                within = None
            elif type(waiter) is Request and not waiter.service:
                self.placer.serve(waiter, within)
            else:
                self._serve_service(waiter, within)
            if waiter.standing and self.evictions.after_turn(waiter) and waiter.needs_a_turn:
                queue.push(waiter)  # Its room was taken, or was too little, so it may evict again.
            elif waiter.since is None and not waiter.needs_a_turn:
                queue.remove(waiter)
            else:
                self._after_waiting(waiter, within, has_advanced=self.wakeups.version != version)
        except Interrupted:
            budget.left = min(budget.left, 0)
            queue.interrupt(waiter)
        except Overtaken:
            queue.push(waiter)
        except Exception as error:
            raise ServingFailed(owner) from error
        self.focus.move_to(None)
        if self.holds.has_news or self.wakeups.altered:
            self.holds.review()
        budget.left, budget.owed = budget.left - budget.owed, 0

    def _serve_service(self, waiter: Waiter, within: Mask | None) -> None:
        if isinstance(waiter, Resolve):
            self.service_placer.serve(waiter, within)
        elif isinstance(waiter, Request) and waiter.service:
            self.upkeep.serve(waiter.service, within)

    def _without_a_search(self, request: Request) -> None:
        if request in self.bulk.requests:
            self.queue.remove(request)  # It is pushed again afterwards.
        else:
            self.budget.left -= 2
            self.closing.close(request, "dependency_failed")

    def _after_waiting(self, waiter: Waiter, within: Mask | None, *, has_advanced: bool) -> None:
        if not waiter.unplaced:
            self.pending.stop(waiter)
            self.holds.drop(waiter)
        if not waiter.needs_a_turn:
            self.queue.remove(waiter)
        elif within is not None:
            self.queue.push(waiter)  # It has not seen all the room that it may have in its turn.
        else:
            self._keep_waiting(waiter, has_advanced=has_advanced)

    def _keep_waiting(self, waiter: Waiter, *, has_advanced: bool) -> None:
        was_long = waiter in self.queue.unfinished
        self.budget.left -= 1
        alike = self.queue.block(waiter, self._wait)
        # A long search that fails must not come first again and again, and starve the rest.
        alike.is_slow |= was_long and not has_advanced and _is_for_many(waiter)
        if has_advanced and isinstance(waiter, Request):
            # One instance may be the target, or the balance, for another.
            self.wakeups.placed(waiter, None)
        if waiter.unplaced:
            self.pending.start(waiter, alike)
            self.holds.note_waiting(waiter)
            if isinstance(waiter, Request):
                self.closing.limit_wait(waiter)

    def _wait(self, waiter: Waiter) -> Wait:
        lent = self.placer.planner.room.reclaimable
        self.budget.left, lent.work = self.budget.left - FAILED_TURN - lent.work, 0
        if waiter.parked:
            return Wait()
        if isinstance(waiter, Request):
            return self.upkeep.wait(waiter.service) if waiter.service else self.placer.wait(waiter)
        return self.service_placer.wait(waiter) if isinstance(waiter, Resolve) else Wait()


def _is_for_many(waiter: Waiter) -> bool:
    """Whether its search is for many instances at once, and so leaves nothing cached."""
    return isinstance(waiter, Request) and (waiter.is_gang or bool(waiter.unsettled))
