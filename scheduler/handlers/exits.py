"""Reports from nodes that work has started or ended, and the retries that follow."""

from scheduler.actions import (
    bookings,
    lifecycle,
)
from scheduler.actions.context import Context
from scheduler.events import inbound
from scheduler.handlers import (
    closing,
)
from scheduler.model.change_set import (
    FailuresChanged,
    LimitChanged,
)
from scheduler.model.entities import Allocation, Failures, Request
from scheduler.model.instances import BACKOFF, FAILED, FINISHED, PENDING
from scheduler.model.timers import Timer
from scheduler.policy.filters.failures import SET_ASIDE_AFTER

FORGIVEN_AFTER = 600.0
_LONGEST_DELAY = 300.0
_NODES_REMEMBERED = 64
_PINNED_CHECKED_EVERY = 5.0


def started(ctx: Context, event: inbound.Started) -> None:
    allocation = ctx.cell.allocations.get(event.allocation)
    if allocation is None or allocation.started:
        return
    ctx.tx.set_started(allocation)
    for resolve in allocation.resolves:
        if not resolve.answered:
            ctx.enqueue(resolve)
    if (service := allocation.request.service) and service.table.outdated:
        ctx.enqueue(service.request)


def exited(ctx: Context, event: inbound.Exited) -> None:
    allocation = ctx.cell.allocations.get(event.allocation)
    if allocation is None:
        return
    request = allocation.request
    if request.closing:
        lifecycle.end(ctx, allocation, request.closing, None, report=event)
    elif (notice := allocation.notice) and notice.reason != "time_limit":
        lifecycle.requeue(ctx, [allocation], notice.reason, notice.by, event)
    elif not event.ok and allocation.is_out_of_time(ctx.tx.now):
        out_of_time(ctx, allocation, event)
    elif not event.ok:
        _failed(ctx, allocation, event)
    elif request.service:
        lifecycle.end(ctx, allocation, "finished", None, report=event)
    else:
        lifecycle.end(ctx, allocation, "finished", FINISHED, report=event)
        if request.failures:
            request.failures.by_node.pop(allocation.node.id, None)
        closing.close_if_done(ctx, request, "finished")


def end_passed(ctx: Context, allocation_id: str) -> None:
    """Gives an allocation the notice of its limit, or ends it at its limit or deadline."""
    allocation, heard = ctx.cell.allocations[allocation_id], ctx.timers.heard_until
    if allocation.request.closing:
        lifecycle.end(ctx, allocation, allocation.request.closing, None)
    elif allocation.leaves_at > heard:
        lifecycle.end_with_notice(ctx, [allocation], "time_limit", None, allocation.ends_at)
    elif (notice := allocation.notice) is None or notice.reason == "time_limit":
        out_of_time(ctx, allocation)
    elif allocation.is_pinned and notice.reason != "drained":
        ctx.timers.at(Timer.END, allocation_id, ctx.tx.now + _PINNED_CHECKED_EVERY)
    else:
        lifecycle.requeue(ctx, [allocation], notice.reason, notice.by)


def out_of_time(ctx: Context, allocation: Allocation, report: inbound.Exited | None = None) -> None:
    lifecycle.end(ctx, allocation, "time_limit", BACKOFF, report=report)
    _give_up(ctx, allocation.request, allocation.index)


def _give_up(ctx: Context, request: Request, index: int) -> None:
    """An instance has failed for good. That closes the request, unless it continues."""
    ctx.tx.move(request, [index], FAILED)
    if request.body.spec.continues:
        if request.failures:
            request.failures.by_instance.pop(index, None)
        closing.close_if_done(ctx, request, "failed")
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
    """Forgets where a request failed, once it has not done so for a while."""
    request = ctx.tx.edit(ctx.cell.requests[name])
    if request.failures and request.body.spec.retries is not None:
        # The counts stay, since `retries` limits them.
        request.failures.by_node = _not_worth_a_last_try(ctx, request, request.failures)
    else:
        request.failures = None
    ctx.tx.record(FailuresChanged(request))
    if request.needs_a_turn:
        ctx.enqueue(request)


def _not_worth_a_last_try(ctx: Context, request: Request, failures: Failures) -> dict[str, int]:
    """The nodes that stay set aside, because one more failure would close the request."""
    counts = [n for index, n in failures.by_instance.items() if index in request.pending]
    if max(counts, default=-1) != request.body.spec.retries:
        return {}
    ctx.timers.start(Timer.FORGIVE, request.id, FORGIVEN_AFTER)
    return {node: n for node, n in failures.by_node.items() if n >= SET_ASIDE_AFTER}


def _failed(ctx: Context, failed: Allocation, report: inbound.Exited) -> None:
    request, retries = failed.request, failed.request.body.spec.retries
    so_far = request.failures.by_instance.get(failed.index, 0) if request.failures else 0
    is_last = retries is not None and so_far >= retries
    if request.requirements.is_booking and not is_last:
        bookings.keep_for_retry(ctx, failed)
    lifecycle.end(ctx, failed, "failed", BACKOFF, report=report)
    failures = ctx.tx.edit(request).failures = request.failures or Failures()
    failures.by_instance[failed.index] = so_far + 1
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
    """How long an instance sits out: 1 s after its first failure, doubling with each."""
    failures = request.failures.by_instance.get(index, 1) if request.failures else 1
    return min(2.0 ** min(failures - 1, 20), _LONGEST_DELAY)
