"""Reports from nodes that work has started or ended, and the retries that follow."""

from dataclasses import dataclass

from scheduler.actions.allocations import Allocations
from scheduler.actions.bookings import Bookings
from scheduler.events import inbound
from scheduler.handlers.closing import Closing
from scheduler.model.entities import Allocation, Failures, Request
from scheduler.model.instances import BACKOFF, FAILED, FINISHED, PENDING
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction
from scheduler.policy.filters.failures import SET_ASIDE_AFTER
from scheduler.queue.queue import Queue
from scheduler.queue.wakeups import Wakeups
from scheduler.search.retry_conditions import Source

FORGIVEN_AFTER = 600.0
_LONGEST_DELAY = 300.0
_NODES_REMEMBERED = 64
_PINNED_CHECKED_EVERY = 5.0


@dataclass
class Exits:
    tx: Transaction
    queue: Queue
    wakeups: Wakeups
    timers: Timers
    allocations: Allocations
    closing: Closing
    bookings: Bookings

    def started(self, event: inbound.Started) -> None:
        allocation = self.tx.cell.allocations.get(event.allocation)
        if allocation is None or allocation.started:
            return
        self.tx.set_started(allocation)
        for resolve in allocation.resolves:
            if not resolve.answered:
                self.queue.push(resolve)
        if (service := allocation.request.service) and service.table.outdated:
            self.queue.push(service.request)

    def exited(self, event: inbound.Exited) -> None:
        allocation = self.tx.cell.allocations.get(event.allocation)
        if allocation is None:
            return
        request = allocation.request
        if request.closing:
            self.allocations.end(allocation, request.closing, None, report=event)
        elif (notice := allocation.notice) and notice.reason != "time_limit":
            self.allocations.requeue([allocation], notice.reason, notice.by, event)
        elif not event.ok and allocation.is_out_of_time(self.tx.now):
            self.out_of_time(allocation, event)
        elif not event.ok:
            self._failed(allocation, event)
        elif request.service:
            self.allocations.end(allocation, "finished", None, report=event)
        else:
            self.allocations.end(allocation, "finished", FINISHED, report=event)
            if request.failures:
                request.failures.by_node.pop(allocation.node.id, None)
            self.closing.close_if_done(request, "finished")

    def end_passed(self, allocation_id: str) -> None:
        """Gives an allocation the notice of its limit, or ends it at its limit or deadline."""
        allocation, heard = self.tx.cell.allocations[allocation_id], self.timers.heard_until
        if allocation.request.closing:
            self.allocations.end(allocation, allocation.request.closing, None)
        elif allocation.leaves_at > heard:
            self.allocations.end_with_notice([allocation], "time_limit", None, allocation.ends_at)
        elif (notice := allocation.notice) is None or notice.reason == "time_limit":
            self.out_of_time(allocation)
        elif allocation.is_pinned and notice.reason != "drained":
            self.timers.at(Timer.END, allocation_id, self.tx.now + _PINNED_CHECKED_EVERY)
        else:
            self.allocations.requeue([allocation], notice.reason, notice.by)

    def out_of_time(self, allocation: Allocation, report: inbound.Exited | None = None) -> None:
        self.allocations.end(allocation, "time_limit", BACKOFF, report=report)
        self._give_up(allocation.request, allocation.index)

    def _give_up(self, request: Request, index: int) -> None:
        """An instance has failed for good. That closes the request, unless it continues."""
        self.tx.move(request, [index], FAILED)
        if request.body.spec.continues:
            if request.failures:
                request.failures.by_instance.pop(index, None)
            self.closing.close_if_done(request, "failed")
        else:
            self.closing.close(request, "failed")

    def delay_passed(self, subject: tuple[str, int]) -> None:
        """Lets a failed instance run again. A gang's members share one delay."""
        request = self.tx.cell.requests[subject[0]]
        ready = list(request.instances.in_state(BACKOFF)) if request.is_gang else [subject[1]]
        for index in ready:
            self.timers.cancel(Timer.RETRY, (request.id, index))
        if request.service:
            self.tx.move(request, ready, None)
            self.wakeups.limit_changed(Source("start", request.service.spec.name))
        else:
            self.tx.move(request, ready, PENDING)
            self.queue.push(request)

    def forgive(self, name: str) -> None:
        """Forgets where a request failed, once it has not done so for a while."""
        request = self.tx.edit(self.tx.cell.requests[name])
        if request.failures and request.body.spec.retries is not None:
            # The counts stay, since `retries` limits them.
            request.failures.by_node = self._not_worth_a_last_try(request, request.failures)
        else:
            request.failures = None
        self.wakeups.fire(("failures", request.id))
        if request.needs_a_turn:
            self.queue.push(request)

    def _not_worth_a_last_try(self, request: Request, failures: Failures) -> dict[str, int]:
        """The nodes that stay set aside, because one more failure would close the request."""
        counts = [n for index, n in failures.by_instance.items() if index in request.pending]
        if max(counts, default=-1) != request.body.spec.retries:
            return {}
        self.timers.start(Timer.FORGIVE, request.id, FORGIVEN_AFTER)
        return {node: n for node, n in failures.by_node.items() if n >= SET_ASIDE_AFTER}

    def _failed(self, failed: Allocation, report: inbound.Exited) -> None:
        request, retries = failed.request, failed.request.body.spec.retries
        so_far = request.failures.by_instance.get(failed.index, 0) if request.failures else 0
        is_last = retries is not None and so_far >= retries
        if request.requirements.is_booking and not is_last:
            self.bookings.keep_for_retry(failed)
        self.allocations.end(failed, "failed", BACKOFF, report=report)
        failures = self.tx.edit(request).failures = request.failures or Failures()
        failures.by_instance[failed.index] = so_far + 1
        failures.by_node[failed.node.id] = failures.by_node.pop(failed.node.id, 0) + 1
        if len(failures.by_node) > _NODES_REMEMBERED:
            del failures.by_node[next(iter(failures.by_node))]
        self.timers.start(Timer.FORGIVE, request.id, FORGIVEN_AFTER)
        self.wakeups.fire(("failures", request.id))
        if request.is_gang:
            self.tx.move(request, list(request.pending), BACKOFF)
            self.allocations.break_gang(request, BACKOFF)
        if is_last:
            self._give_up(request, failed.index)
            return
        self.timers.start(Timer.RETRY, (request.id, failed.index), delay_for(request, failed.index))
        self.queue.push(request)


def delay_for(request: Request, index: int) -> float:
    """How long an instance sits out: 1 s after its first failure, doubling with each."""
    failures = request.failures.by_instance.get(index, 1) if request.failures else 1
    return min(2.0 ** min(failures - 1, 20), _LONGEST_DELAY)
