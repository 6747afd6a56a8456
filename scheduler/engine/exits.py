"""Reports from nodes that work has started or ended, and the retries that follow."""

from scheduler.engine import allocations, closing
from scheduler.engine.context import Context
from scheduler.engine.timers import Timer
from scheduler.events import inbound
from scheduler.model.entities import Allocation, History

FORGIVEN_AFTER = 600.0
_LONGEST_DELAY = 300.0
_NODES_REMEMBERED = 64


def started(ctx: Context, event: inbound.Started) -> None:
    allocation = ctx.cell.allocations.get(event.allocation)
    if allocation is None or allocation.started:
        return
    allocation.started = True
    ctx.outcome.amended[allocation] = None
    for resolve in allocations.callers_of(allocation):
        if not resolve.answered:
            ctx.queue.push(resolve)


def exited(ctx: Context, event: inbound.Exited) -> None:
    allocation = ctx.cell.allocations.get(event.allocation)
    if allocation is None:
        return
    request = allocation.request
    allocations.end(ctx, allocation, "finished" if event.ok else "failed")
    if not event.ok:
        _retry(ctx, allocation)
    elif not request.service:
        request.remember().finished.add(allocation.index)
        closing.carry_on(ctx, request, "finished")


def delay_for(history: History, index: int) -> float:
    """1 s after the first failure, doubling with each. A gang's members share one delay."""
    return min(2.0 ** min(history.failures.get(index, 1) - 1, 20), _LONGEST_DELAY)


def _retry(ctx: Context, failed: Allocation) -> None:
    request = failed.request
    spec, history = request.body.spec, request.remember()
    history.failures[failed.index] = history.failures.get(failed.index, 0) + 1
    _blame(history, failed.node.id)
    ctx.timers.start(Timer.FORGIVE, request.id, FORGIVEN_AFTER)
    history.delayed.add(failed.index)
    if spec.gang:
        history.delayed |= {*request.allocations, *request.waiting}
        request.waiting.clear()
        for allocation in allocations.in_order(request):
            allocations.end(ctx, allocation, "gang_broken")
    if spec.retries is not None and history.failures[failed.index] > spec.retries:
        closing.close(ctx, request, "failed")
        return
    ctx.timers.start(Timer.RETRY, (request.id, failed.index), delay_for(history, failed.index))
    ctx.save(request)
    ctx.queue.push(request)


def _blame(history: History, node: str) -> None:
    history.failing_nodes[node] = history.failing_nodes.pop(node, 0) + 1
    if len(history.failing_nodes) > _NODES_REMEMBERED:
        del history.failing_nodes[next(iter(history.failing_nodes))]


def delay_passed(ctx: Context, subject: tuple[str, int]) -> None:
    request = ctx.cell.requests[subject[0]]
    history = request.remember()
    ready = set(history.delayed) if request.body.spec.gang else {subject[1]}
    history.delayed -= ready
    for index in ready:
        ctx.timers.cancel(Timer.RETRY, (request.id, index))
    ctx.save(request)
    if request.service:
        ctx.rules_changed()
    else:
        request.waiting |= dict.fromkeys(ready, ctx.now)
        ctx.queue.push(request)


def forgive(ctx: Context, name: str) -> None:
    request = ctx.cell.requests[name]
    history = request.remember()
    history.failing_nodes.clear()
    if request.body.spec.retries is None:  # Then the count only sets the delay.
        history.failures.clear()
    ctx.save(request)
