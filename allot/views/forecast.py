"""When a waiter can expect to start, and what it waits for."""

from collections.abc import Sequence
from math import inf

from allot.views import stopping
from allot.views.drains import drained_at
from allot.views.types.why import AwaitedWork, Forecast
from allot.views.values import moment
from scheduler.explain.future import MOST_AHEAD, Estimate, estimate, waits_for
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Request, Waiter
from scheduler.model.transaction import Transaction
from scheduler.policy.pipeline import Pipeline

_LISTED = 10
_QUICK_WORK = 50_000  # Nodes, times the waiters ahead that a quick estimate allows for.


def forecast(
    tx: Transaction, pipeline: Pipeline, waiter: Waiter, queue: Sequence[Waiter], is_quick: bool
) -> Forecast:
    """Forecasts the start of a waiter's next instance."""
    found = estimate_start(tx, pipeline, waiter, queue, is_quick)
    return forecast_of(tx.cell, waiter, found, waits_for(tx.cell, found.kept))


def estimate_start(
    tx: Transaction, pipeline: Pipeline, waiter: Waiter, queue: Sequence[Waiter], is_quick: bool
) -> Estimate:
    """Estimates a start. In a large cell, a quick estimate allows for fewer requests ahead."""
    most = most_ahead_if_quick(tx.cell) if is_quick else MOST_AHEAD
    return estimate(tx, pipeline, waiter, queue, most)


def most_ahead_if_quick(cell: Cell) -> int:
    return min(_QUICK_WORK // max(len(cell.nodes), 1), MOST_AHEAD)


def forecast_of(
    cell: Cell, waiter: Waiter, found: Estimate, holders: Sequence[Allocation]
) -> Forecast:
    """Builds the view of an estimate. `holders` have the room that the waiter would get."""
    in_the_way: dict[Request, list[Allocation]] = {}
    for each in holders:
        if each.request is not waiter or each.leaves_at < inf:
            in_the_way.setdefault(each.request, []).append(each)
    behind = [each.id for each in found.behind]
    return Forecast(
        expected_start=moment(found.start) or _asked_start(waiter),
        promised=found.is_promised,
        waits_for=[_work(cell, each) for each in list(in_the_way.values())[:_LISTED]],
        waits_for_total=len(in_the_way),
        behind=behind[:_LISTED],
        behind_total=len(behind),
        left_out=found.left_out,
    )


def _asked_start(waiter: Waiter) -> str | None:
    pending = waiter.last_pending
    start = waiter.requirements.start_at if isinstance(waiter, Request) else None
    return moment(start) if start and pending and pending.cause == "start_at" else None


def _work(cell: Cell, allocations: Sequence[Allocation]) -> AwaitedWork:
    """Describes one request's allocations by the one that leaves last."""
    last = max(allocations, key=lambda each: each.leaves_at)
    return AwaitedWork(
        request=last.request.id,
        instances=len(allocations),
        node=last.node.id,
        leaves_at=None if last.handover else moment(last.leaves_at),
        drained_at=drained_at(cell, allocations),
        tenant=None if last.handover else last.request.requirements.tenant,
        handover=stopping.handover(last),
    )
