"""What a waiter is waiting for, as a search that can be run or explained."""

from collections.abc import Iterator
from contextlib import contextmanager

from scheduler.filters.pipeline import Demand
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Request, Resolve, Service, Waiter
from scheduler.specs.catalog import Question
from scheduler.specs.network import Need


def demand_of(request: Request) -> Demand:
    return Demand(request, request.body.spec.placement, request.order, len(request.waiting) or 1)


def caller_need(service: Service, question: Question) -> Need:
    return Need(question.caller, service.spec.perf.overridden_by(question.perf), inbound=True)


def demand_for_caller(service: Service, need: Need, order: int) -> Demand:
    return Demand(service.request, service.spec.placement, order, caller=need)


@contextmanager
def next_demand(cell: Cell, waiter: Waiter) -> Iterator[tuple[Demand, list[Allocation]]]:
    """The next search that must succeed, with the allocations that it would replace vacated.

    `instances` is how many must be placed together.
    """
    replaced: list[Allocation] = []
    if isinstance(waiter, Resolve):
        service = cell.services[waiter.question.service]
        demand = demand_for_caller(service, caller_need(service, waiter.question), waiter.order)
    elif isinstance(waiter, Request):
        demand = Demand(waiter, waiter.placement, waiter.order)
        if waiter.body.spec.gang:
            replaced = list(waiter.allocations.values())
            demand.instances = len(replaced) + len(waiter.waiting) + waiter.delayed
        elif not waiter.waiting and (unsettled := waiter.stale or waiter.moving):
            replaced = [waiter.allocations[min(unsettled)]]
    else:
        raise TypeError(waiter)
    with cell.without(replaced):
        yield demand, replaced
