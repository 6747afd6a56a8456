"""`allocate`: new requests, repeats and updates."""

from dataclasses import dataclass
from itertools import count, filterfalse, islice

from scheduler.actions.allocations import Allocations
from scheduler.actions.bookings import Bookings
from scheduler.actions.bulk import Bulk
from scheduler.actions.evictions import Evictions
from scheduler.actions.placer import Placer
from scheduler.events.durations import show_time
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.outbound import Closed
from scheduler.handlers.admission import check_items, check_quota
from scheduler.handlers.closing import Closing
from scheduler.handlers.dependencies import Dependencies
from scheduler.handlers.nodes import await_loss
from scheduler.model import edits
from scheduler.model.entities import ClosedRequest, Request
from scheduler.model.instances import BACKOFF, BOOKED, FAILED, OUTDATED, PENDING, TIMED_OUT
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction
from scheduler.policy import order
from scheduler.queue.pending_events import PendingEvents
from scheduler.queue.queue import Queue
from scheduler.search.booking_victims import booking_that_needs
from scheduler.search.retry_conditions import UNGUARANTEED
from scheduler.search.selector import NodeSelector
from scheduler.specs.requests import RequestSpec, Requirements, Upsert


@dataclass
class Requests:
    tx: Transaction
    queue: Queue
    timers: Timers
    pending: PendingEvents
    evictions: Evictions
    allocations: Allocations
    closing: Closing
    placer: Placer
    bulk: Bulk
    selector: NodeSelector
    bookings: Bookings
    dependencies: Dependencies

    def upsert(self, command: Upsert) -> None:
        spec = command.body.spec
        if spec.requirements.is_bulky:
            check_items(self.tx.cell, spec.requirements, "")
        request = self.tx.cell.requests.get(command.id)
        if request is None:
            if command.update_only:
                problem = f"{quote(command.id)} is not an open request"
                raise InvalidEvent("update_only", f"{problem}; leave this out to open it")
            self._create(command)
            return
        if command.create_only and (command.token is None or command.token != request.token):
            problem = f"{quote(command.id)} is open with another token"
            raise InvalidEvent("create_only", f"{problem}; wait until it closes, or use another id")
        if spec.requirements.tenant != request.requirements.tenant:
            owner = quote(request.requirements.tenant)
            raise InvalidEvent("tenant", f"the open request belongs to {owner}; release it first")
        if spec != request.body.spec:
            self._check_times(spec.requirements, request)
            check_quota(self.tx.cell, spec.requirements, request, "")
            _check_dependencies(spec, request)
        self.tx.edit(request).token = command.token
        self.timers.set(Timer.REQUEST_TTL, request.id, spec.ttl)
        if request.parked:
            request.parked = False
            self.queue.push(request)
        if spec == request.body.spec and command.meta == request.meta:
            self._answer(request, is_announced=True)
            self.bookings.repeat(request)
        else:
            self._update(request, command)

    def body_changed(self, request: Request, before: Requirements) -> None:
        """Acts on what a request's new body means for its timers and for other waiters."""
        if request.requirements.lost_after != before.lost_after:
            for allocation in request.placed():
                if allocation.node.down:
                    await_loss(self.timers, allocation)
            self.tx.reassess(request.allocations.values())
        if (request.requirements.grace, request.requirements.run_for) != (
            before.grace,
            before.run_for,
        ):
            self.allocations.time(request.placed())
        self.evictions.follow_change(request)
        self.placer.forget(request)
        if _as_a_victim(request.requirements) != _as_a_victim(before):
            self.allocations.expose(request.placed())
            if self.tx.cell.guaranteed and not before.preemptible:
                self.allocations.wakeups.limit_changed(UNGUARANTEED)
            for subject in ("group", "left"):
                self.allocations.wakeups.fire(
                    (subject, (before.tenant, before.group or request.id))
                )

    def _create(self, command: Upsert) -> None:
        tx, cell, spec = self.tx, self.tx.cell, command.body.spec
        if command.id in cell.resolves:
            raise InvalidEvent("id", "is an open resolve; release it first, or use another id")
        closed = cell.closed.get(command.id)
        if closed and _is_a_repeat(command, closed):
            tx.publish(Closed(command.id, closed.reason, command.token, *closed.results))
            return
        if spec.requirements.start_at is not None:
            self._check_times(spec.requirements, None)
        if spec.requirements.tenant in cell.tenants:
            check_quota(cell, spec.requirements, None, "")
        if closed:
            self.closing.forget(command.id)
        request = edits.add_request(tx, command)
        if cell.queue_order != "arrival":
            request.rank = order.rank(cell, request)
        if spec.requirements.start_at is not None:
            self.bookings.open(request)
        if spec.after:
            self.dependencies.judge(request)
        self.selector.learn(spec.requirements, spec.count)
        if spec.ttl is not None:
            self.timers.start(Timer.REQUEST_TTL, request.id, spec.ttl)
        self.queue.arrive(request)

    def _update(self, request: Request, command: Upsert) -> None:
        before, spec = request.body.spec, command.body.spec
        is_revised = spec.requirements.revision_key != before.requirements.revision_key
        is_revised = is_revised or command.meta != request.meta
        self.queue.remove(request)
        since = None if _keeps_its_bookings(before, spec) else self.bookings.take_back(request)
        self.tx.set_body(request, command.body)
        request.rank = order.rank(self.tx.cell, request)
        self.bookings.open(request)
        self.bookings.repeat(request)
        request.meta = command.meta
        self.body_changed(request, before.requirements)
        if spec.after != before.after:
            self.dependencies.judge(request, before.after)
        self._start_afresh(request, is_revised or spec.retries != before.retries)
        self.timers.cancel(Timer.WAIT, request.id)
        if (more := spec.count - len(request.instances.by_index)) > 0:
            vacant = filterfalse(request.instances.by_index.__contains__, count())
            self.tx.move(request, list(islice(vacant, more)), PENDING)
        is_skewed = any(level.max_skew for level in spec.requirements.spread) and not spec.gang
        request.is_rebalancing = is_skewed and (request.is_rebalancing or more < 0)
        request.is_broken &= spec.gang
        if spec.gang != before.gang:
            self.allocations.expose(request.placed())
        request.is_announcing = False
        self.bulk.begin(request)
        if is_revised:
            request.revision += 1
            self.tx.reassess(request.allocations.values())
        # Outdated instances are announced as they are updated, and a gang only when it is whole.
        is_changing = request.instances.count(OUTDATED) or (spec.gang and request.pending)
        if since is not None and spec.requirements.is_booking and not request.surplus:
            self._book_again(request, since)
        self._answer(request, is_announced=not is_changing)
        if request.instances.count(FAILED) and not spec.continues:
            self.closing.close(request, "failed")
        else:
            self.closing.close_if_done(request, "finished")

    def _book_again(self, request: Request, since: int) -> None:
        """Books a changed request at once, before another can take what it had."""
        if (request.requirements.start_at or 0.0) > self.tx.now:
            self.bookings.book(request, since)

    def _check_times(self, wanted: Requirements, request: Request | None) -> None:
        now = self.tx.now
        if wanted.is_booking and (end := wanted.ends_at(now)) <= now:
            raise InvalidEvent(
                "start_at", f"the window ended at {show_time(end)}; give a later one"
            )
        if request and request.allocations and (wanted.start_at or 0.0) > now:
            raise InvalidEvent(
                "start_at", "the request is running; release it first, or use another id"
            )
        is_firmer = request and request.requirements.preemptible and not wanted.preemptible
        for each in (
            request.placed() if request and is_firmer and self.tx.cell.timelines.booked else ()
        ):
            if booking := booking_that_needs(self.tx.cell, each):
                problem = f"it holds what {quote(booking.waiter.id)} has booked"
                raise InvalidEvent("preemptible", f"{problem}; lower run_for first, or release it")

    def _answer(self, request: Request, *, is_announced: bool) -> None:
        """Repeats `placed` if it `is_announced`, and after that `pending` if it waits."""
        if is_announced and request.is_gang and not request.surplus:
            self.tx.announce(request.placed())
        elif is_announced:
            request.is_announcing = True
            if not self.bulk.begin(request):
                self.queue.remove(request)
        self.pending.repeat(request)

    def _start_afresh(self, request: Request, is_other_work: bool) -> None:
        """Gives instances that failed or timed out another go, as a new body may be the cure.

        Those that failed for good get one only if it `is_other_work`, or has other `retries`.
        """
        if is_other_work:
            self.tx.move(request, list(request.instances.in_state(FAILED)), PENDING)
        failed, timed_out = map(request.instances.in_state, (BACKOFF, TIMED_OUT))
        for index in failed:
            self.timers.cancel(Timer.RETRY, (request.id, index))
        self.tx.move(request, [*failed, *timed_out], PENDING)
        if request.failures:
            failures = request.failures
            failures.by_instance.clear()
            failures.by_node = dict.fromkeys(failures.by_node, 1)  # Still a last choice.


def _is_a_repeat(command: Upsert, closed: ClosedRequest) -> bool:
    """With `create_only`, another token is another sender, whose turn it now is."""
    is_same_sender = not command.create_only or (closed.token and closed.token == command.token)
    return bool(is_same_sender) and (closed.body.spec, closed.meta) == (
        command.body.spec,
        command.meta,
    )


def _check_dependencies(spec: RequestSpec, request: Request) -> None:
    has_begun = request.allocations or request.instances.count(BOOKED)
    if has_begun and not set(spec.after) <= set(request.body.spec.after):
        raise InvalidEvent("after", "the request has begun; release it first, or use another id")


def _keeps_its_bookings(before: RequestSpec, after: RequestSpec) -> bool:
    is_alike = after.requirements.revision_key == before.requirements.revision_key
    has_all = after.count == before.count if after.gang else after.count >= before.count
    return is_alike and has_all and after.gang == before.gang


def _as_a_victim(requirements: Requirements) -> object:
    """What other waiters can tell of a request's running instances."""
    return (
        requirements.priority,
        requirements.preemptible,
        requirements.group,
        requirements.lost_after,
    )
