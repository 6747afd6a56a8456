"""Reports from nodes that work has started or ended, and the retries that follow."""

from collections.abc import Sequence
from math import inf

from scheduler.actions import bookings, handover, lifecycle, rollouts, suspicion, unavailable
from scheduler.actions.context import Context
from scheduler.events import inbound
from scheduler.handlers import closing
from scheduler.model.change_set import FailuresChanged, LimitChanged
from scheduler.model.entities import Allocation, Failures, Request
from scheduler.model.instances import BACKOFF, FAILED, FINISHED, PENDING
from scheduler.model.timers import Timer
from scheduler.policy.filters.failures import SET_ASIDE_AFTER

FORGIVEN_AFTER = 600.0
_QUICK = 600.0  # A failure is quick if it comes within so many seconds of the start.
_QUICK_RETRIES = 5  # For quick failures in a row, if a request gives no `retries`.
_LONGEST_DELAY = 300.0
_NODES_REMEMBERED = 64
_PINNED_CHECK_INTERVAL = 5.0


def started(ctx: Context, event: inbound.Started) -> None:
    allocation = ctx.cell.allocations.get(event.allocation)
    if allocation is None or allocation.started or allocation.handover:
        return
    ctx.tx.set_started(allocation)
    if allocation.node.health:
        suspicion.set_timer(ctx, allocation.node)
    unavailable.started(ctx, allocation)
    for resolve in allocation.resolves:
        if not resolve.answered:
            ctx.enqueue(resolve)
    if service := allocation.request.service:
        rollouts.note_started(ctx, service, allocation)


def exited(ctx: Context, event: inbound.Exited) -> None:
    allocation = ctx.cell.allocations.get(event.allocation)
    if allocation is None:
        return
    request = allocation.request
    if request.service:
        rollouts.note_exited(ctx, request.service, allocation)
    if allocation.handover:
        handover.confirm(ctx, allocation)
    elif request.closing:
        lifecycle.end(ctx, allocation, request.closing, None, report=event)
    elif (notice := allocation.notice) and notice.reason != "time_limit":
        lifecycle.requeue(ctx, [allocation], notice.reason, notice.by, event)
    elif allocation.notice or (not event.ok and allocation.is_out_of_time(ctx.tx.now)):
        out_of_time(ctx, allocation, event)
    elif not event.ok:
        _failed(ctx, allocation, "failed", event)
        suspicion.failed(ctx, allocation)
    else:
        _finished(ctx, allocation, event)
        suspicion.clear(ctx, allocation.node)


def _finished(ctx: Context, allocation: Allocation, report: inbound.Exited) -> None:
    request = allocation.request
    lifecycle.end(ctx, allocation, "finished", None if request.service else FINISHED, report=report)
    if not request.service:
        if request.failures:
            request.failures.by_node.pop(allocation.node.id, None)
        closing.close_if_done(ctx, request)


def lost(ctx: Context, allocations: Sequence[Allocation]) -> None:
    """Ends the work of a lost node. That counts as a failure for a job that had started."""
    failed = [a for a in allocations if a.started and not (a.request.service or a.request.closing)]
    for each in failed:
        if ctx.cell.allocations.get(each.id) is each:  # Its gang or request may have ended it.
            _failed(ctx, each, "node_lost", None)
    left = [each for each in allocations if ctx.cell.allocations.get(each.id) is each]
    lifecycle.requeue(ctx, left, "node_lost")


def end_passed(ctx: Context, allocation_id: str) -> None:
    """Gives an allocation notice of its time limit, or ends it at its limit or deadline."""
    allocation, heard = ctx.cell.allocations[allocation_id], ctx.timers.heard_until
    if allocation.request.closing:
        lifecycle.end(ctx, allocation, allocation.request.closing, None)
    elif allocation.leaves_at > heard:
        lifecycle.end_with_notice(ctx, [allocation], "time_limit", None, allocation.ends_at)
    elif (notice := allocation.notice) is None or notice.reason == "time_limit":
        out_of_time(ctx, allocation)
    elif allocation.is_pinned and notice.reason != "drained":
        ctx.timers.at(Timer.END, allocation_id, ctx.tx.now + _PINNED_CHECK_INTERVAL)
    else:
        lifecycle.requeue(ctx, [allocation], notice.reason, notice.by)


def out_of_time(ctx: Context, allocation: Allocation, report: inbound.Exited | None = None) -> None:
    """Ends an allocation at its time limit. The instance waits again if its request allows that."""
    request, failure_count = allocation.request, _failure_count(ctx, allocation)
    if not request.body.spec.requeues or failure_count > _retries_of(request):
        lifecycle.end(ctx, allocation, "time_limit", BACKOFF, report=report)
        _give_up(ctx, request, allocation.index)
        return
    # This counts as a retry, but neither the node nor the program is at fault, so there is no
    # delay.
    members = request.placed() if request.is_gang else []
    due = [a for a in members if a is not allocation and a.ends_at <= ctx.tx.now and not a.notice]
    lifecycle.end(ctx, allocation, "time_limit", PENDING, report=report)
    lifecycle.requeue(ctx, due, "time_limit")
    if request.is_gang:
        lifecycle.break_gang(ctx, request, PENDING)
    failures = ctx.tx.edit(request).failures = request.failures or Failures()
    failures.by_instance |= {each.index: failure_count for each in (allocation, *due)}
    ctx.timers.start(Timer.FORGIVE, request.id, FORGIVEN_AFTER)
    ctx.enqueue(request)


def _give_up(ctx: Context, request: Request, index: int) -> None:
    """Fails an instance for good. That closes its request, unless the request continues."""
    ctx.tx.move(request, [index], FAILED)
    if request.attempts:
        request.attempts.pop(index, None)
    if request.body.spec.continues:
        if request.failures:
            request.failures.by_instance.pop(index, None)
        closing.close_if_done(ctx, request)
    else:
        closing.close(ctx, request, "failed")


def delay_passed(ctx: Context, subject: tuple[str, int]) -> None:
    """Lets a failed instance run again. A gang's members share one delay."""
    request = ctx.cell.requests[subject[0]]
    ready = list(request.instances.in_state(BACKOFF)) if request.is_gang else [subject[1]]
    for index in ready:
        ctx.timers.cancel(Timer.RETRY, (request.id, index))
    if request.service:
        ctx.tx.move(request, ready, None)
        ctx.tx.record(LimitChanged("start", request.service.spec.name))
    else:
        ctx.tx.move(request, ready, PENDING)
        ctx.enqueue(request)


def forgive(ctx: Context, name: str) -> None:
    """Forgets on which nodes a request failed, once it has not failed for a while."""
    request = ctx.tx.edit(ctx.cell.requests[name])
    if request.failures and _retries_of(request) < inf:
        # The counts stay, since `retries` limits them.
        request.failures.by_node = _nodes_still_set_aside(ctx, request, request.failures)
    else:
        request.failures = None
    ctx.tx.record(FailuresChanged(request))
    if request.needs_a_turn:
        ctx.enqueue(request)


def _nodes_still_set_aside(ctx: Context, request: Request, failures: Failures) -> dict[str, int]:
    """The nodes that stay set aside, because one more failure would fail an instance for good."""
    counts = [n for index, n in failures.by_instance.items() if index in request.pending]
    if max(counts, default=-1) != _retries_of(request):
        return {}
    ctx.timers.start(Timer.FORGIVE, request.id, FORGIVEN_AFTER)
    return {node: n for node, n in failures.by_node.items() if n >= SET_ASIDE_AFTER}


def _retries_of(request: Request) -> float:
    given = request.body.spec.retries
    return _QUICK_RETRIES if given is None else given


def _failure_count(ctx: Context, failed: Allocation) -> int:
    """How many failures of an instance count against `retries`, including this failure."""
    request = failed.request
    has_run_long = ctx.tx.now - (failed.started_at or failed.placed_at or 0.0) > _QUICK
    if request.body.spec.retries is None and has_run_long:
        return 0  # With no `retries`, only quick failures in a row count.
    return 1 + (request.failures.by_instance.get(failed.index, 0) if request.failures else 0)


def _failed(ctx: Context, failed: Allocation, reason: str, report: inbound.Exited | None) -> None:
    request, failure_count = failed.request, _failure_count(ctx, failed)
    is_last = failure_count > _retries_of(request)
    if request.requirements.is_booking and report and not is_last:
        bookings.keep_for_retry(ctx, failed)
    lifecycle.end(ctx, failed, reason, BACKOFF, report=report)
    failures = ctx.tx.edit(request).failures = request.failures or Failures()
    failures.by_instance[failed.index] = failure_count
    failures.by_node[failed.node.id] = failures.by_node.pop(failed.node.id, 0) + 1
    if len(failures.by_node) > _NODES_REMEMBERED:
        del failures.by_node[next(iter(failures.by_node))]
    ctx.timers.start(Timer.FORGIVE, request.id, FORGIVEN_AFTER)
    ctx.tx.record(FailuresChanged(request))
    if request.is_gang:
        ctx.tx.move(request, list(request.pending), BACKOFF)
        lifecycle.break_gang(ctx, request, BACKOFF)
    if is_last:
        _give_up(ctx, request, failed.index)
        return
    ctx.timers.start(Timer.RETRY, (request.id, failed.index), delay_for(request, failed.index))
    ctx.enqueue(request)


def delay_for(request: Request, index: int) -> float:
    """The delay before a retry: 1 s after the first failure, doubling with each further one."""
    failures = request.failures.by_instance.get(index, 1) if request.failures else 1
    return min(2.0 ** min(max(failures - 1, 0), 20), _LONGEST_DELAY)
