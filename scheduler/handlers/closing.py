"""How requests and resolves end: released, expired, timed out, finished or failed."""

from dataclasses import dataclass

from scheduler.actions.allocations import Allocations
from scheduler.actions.bookings import Bookings
from scheduler.actions.bulk import Bulk
from scheduler.actions.evictions import Evictions
from scheduler.actions.placer import Placer
from scheduler.events import inbound
from scheduler.events.outbound import Closed
from scheduler.handlers.dependencies import Dependencies
from scheduler.handlers.resolves import Resolves
from scheduler.model import edits
from scheduler.model.entities import ClosedRequest, Request, Resolve, Waiter
from scheduler.model.instances import BACKOFF, BOOKED, FAILED, FINISHED, TIMED_OUT
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction
from scheduler.queue.pending_events import PendingEvents
from scheduler.queue.queue import Queue

REMEMBERED_FOR = 600.0


@dataclass
class Closing:
    tx: Transaction
    queue: Queue
    timers: Timers
    pending: PendingEvents
    evictions: Evictions
    allocations: Allocations
    resolves: Resolves
    placer: Placer
    bulk: Bulk
    bookings: Bookings
    dependencies: Dependencies

    def __post_init__(self) -> None:
        self.bookings.window_passed = self._window_passed

    def release(self, event: inbound.Release) -> None:
        waiter = self.tx.cell.waiter(event.id)
        if waiter is None:
            self.forget(event.id)
            self.tx.publish(Closed(event.id, "released", event.token, 0, 0))
            return
        if event.token is not None:
            waiter.token = event.token
        self.close(waiter, "released")

    def renew(self, event: inbound.Renew) -> None:
        cell = self.tx.cell
        if request := cell.requests.get(event.id):
            ttl = None if request.closing else request.body.spec.ttl
            self.timers.set(Timer.REQUEST_TTL, event.id, ttl)
        elif resolve := cell.resolves.get(event.id):
            self.timers.set(Timer.REQUEST_TTL, event.id, resolve.ttl)
        else:
            closed = cell.closed.get(event.id)
            reason, results = (closed.reason, closed.results) if closed else ("expired", (0, 0))
            self.tx.publish(Closed(event.id, reason, None, *results))

    def ttl_passed(self, name: str) -> None:
        self.close(self.tx.cell.requests.get(name) or self.tx.cell.resolves[name], "expired")

    def close(self, waiter: Waiter, reason: str) -> None:
        """Discards a request or a resolve, and publishes `closed`. A large one takes some steps."""
        if not isinstance(waiter, Request):
            self.discard(waiter, reason)
            self.tx.publish(Closed(waiter.id, reason, waiter.token))
            return
        if waiter.closing and waiter in self.bulk.requests:
            return
        results = waiter.results = waiter.results or _results(waiter, reason, self.tx.now)
        if len(waiter.allocations) > self.bulk.at_once:
            waiter.closing, waiter.is_announcing = reason, False
            self._stop_waiting(waiter)
            self.bulk.begin(waiter)
            return
        self.discard(waiter, reason)
        if reason in ("finished", "failed"):
            closed = ClosedRequest(waiter.body, waiter.meta, reason, results, waiter.token)
            edits.set_closed(self.tx, waiter.id, closed)
            self.timers.start(Timer.FORGET, waiter.id, REMEMBERED_FOR)
        self.tx.publish(Closed(waiter.id, reason, waiter.token, *results))
        edits.add_to_history(self.tx, waiter, reason, results)
        if self.tx.cell.dependents:
            self.dependencies.closed(waiter, reason)

    def discard(self, waiter: Waiter, reason: str) -> None:
        """Gives back all that it holds, and removes every trace of it."""
        if isinstance(waiter, Request):
            self._discard_request(waiter, reason)
        elif isinstance(waiter, Resolve):
            self.resolves.remove(waiter)
        self._stop_waiting(waiter)

    def carry_on(self, request: Request) -> None:
        """Goes on with a request whose bulk work is done."""
        if request.closing:
            self.close(request, request.closing)
        else:
            self.close_if_done(request, "finished")

    def close_if_done(self, request: Request, reason: str) -> None:
        """Closes a request that has no instance left to run, and queues any other."""
        is_left = request.allocations or request.unplaced or request.instances.count(BOOKED)
        if is_left or request in self.bulk.requests:
            self.queue.push(request)
        elif request.instances.count(FAILED):
            self.close(request, "failed")
        elif request.body.spec.max_running is not None and request.instances.count(TIMED_OUT):
            self.close(request, "timed_out")  # A part of an array is no success.
        else:
            self.close(request, reason)

    def forget(self, name: str) -> None:
        """Forgets a request that finished or failed, so that a repeat runs it again."""
        if name in self.tx.cell.closed:
            edits.set_closed(self.tx, name, None)
            self.timers.cancel(Timer.FORGET, name)

    def limit_wait(self, request: Request) -> None:
        """Times the instance that has waited longest."""
        wait = request.body.spec.wait
        # A timer that runs is for an instance that began earlier than any since.
        if (
            wait is not None
            and request.pending
            and not self._is_spared(request)
            and not self.timers.is_running(Timer.WAIT, request.id)
        ):
            due = self.timers.deadline(min(_waiting_since(request).values()), wait)
            self.timers.start(Timer.WAIT, request.id, max(due - self.tx.now, 0))

    def wait_passed(self, name: str) -> None:
        request, timers = self.tx.cell.requests[name], self.timers
        wait = request.body.spec.wait
        if wait is None or self._is_spared(request):
            return
        limit, waiting = timers.heard_until + 1e-6, _waiting_since(request)
        late = [i for i, since in waiting.items() if timers.deadline(since, wait) <= limit]
        if not late:
            self.limit_wait(request)
            return
        self.pending.flush(request)
        self.tx.move(request, list(waiting) if request.is_gang else late, TIMED_OUT)
        if request.allocations and not request.unplaced:
            # No `pending` follows, so this repeat's `done` says that nothing waits any more.
            self.tx.announce([request.allocations[min(request.allocations)]])
        self.close_if_done(request, "timed_out")

    def _is_spared(self, request: Request) -> bool:
        """Whether its time has not come, or its room is being freed. `wait` then drops nothing."""
        wanted = request.requirements
        is_early = not wanted.is_booking and (wanted.start_at or 0.0) > self.tx.now
        is_overdue = any(each.is_guaranteed for each in self.tx.cell.timelines.in_line(request))
        return is_early or is_overdue or bool(self.evictions.rooms(request))

    def _window_passed(self, request: Request) -> None:
        """Closes a booking that has not run to its end, and has nothing running."""
        if not request.allocations:
            self.close(
                request,
                "failed" if request.failures or request.instances.count(FAILED) else "timed_out",
            )

    def _discard_request(self, request: Request, reason: str) -> None:
        for allocation in request.placed():
            self.allocations.end(allocation, reason, None)
        edits.remove_request(self.tx, request)
        self.bulk.requests.pop(request, None)

    def _stop_waiting(self, waiter: Waiter) -> None:
        self.queue.remove(waiter)
        self.pending.stop(waiter)
        self.evictions.give_up(waiter)
        if isinstance(waiter, Request) and waiter.body.spec.requirements.start_at is not None:
            self.bookings.cancel(waiter)
            self.bookings.close(waiter)
        self.timers.cancel(Timer.REQUEST_TTL, waiter.id)
        if isinstance(waiter, Request):
            self.placer.forget(waiter)
            self.timers.cancel(Timer.WAIT, waiter.id)
            self.timers.cancel(Timer.FORGIVE, waiter.id)
            for index in waiter.instances.in_state(BACKOFF) if waiter.instances.by_state else ():
                self.timers.cancel(Timer.RETRY, (waiter.id, index))


def _results(request: Request, reason: str, now: float) -> tuple[int, int]:
    """How many finished and failed, with those that its failure releases as `time_limit`."""
    running = request.allocations.values() if reason == "failed" else ()
    out_of_time = sum([each.is_out_of_time(now) for each in running])
    return request.instances.count(FINISHED), request.instances.count(FAILED) + out_of_time


def _waiting_since(request: Request) -> dict[int, float]:
    """By index. Time before `start_at` counts only for a booking, which waits to be booked."""
    since, start = request.instances.pending_since(), request.requirements.start_at
    if start is None or request.requirements.is_booking:
        return since
    return {index: max(moment, start) for index, moment in since.items()}
