"""What a waiter is waiting for, as a demand that can be planned or explained."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter

from msgspec import structs

from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Request, Resolve, Service, Waiter
from scheduler.model.instances import BACKOFF, BOOKED, EVICTING, MIGRATING, OUTDATED, PENDING
from scheduler.model.timeline import EVICTION
from scheduler.model.transaction import Transaction
from scheduler.policy.demand import Demand
from scheduler.policy.reservations import with_present_shares
from scheduler.specs.network import Need
from scheduler.specs.requests import Requirements


def demand_of(request: Request, requirements: Requirements | None = None) -> Demand:
    """The demand for one alternative of a request, which by default is the first."""
    wanted = requirements or request.body.spec.requirements
    return Demand(request, wanted, request, len(request.pending) or 1)


def demands_of(request: Request, *, may_evict: bool = True) -> list[Demand]:
    """A demand for each alternative that counts now, in order of preference."""
    instances, found = len(request.pending) or 1, []
    for each in request.alternatives:
        found.append(Demand(request, each, request, instances, may_evict=may_evict))
    return found


def demands_in_place_of_own(
    cell: Cell, request: Request, *, may_evict: bool = True
) -> list[Demand]:
    """`demands_of`, for a trial without some running instances. Call it before the trial."""
    return [with_present_shares(cell, each) for each in demands_of(request, may_evict=may_evict)]


def awaited_alternative(cell: Cell, waiter: Waiter) -> Requirements:
    """The alternative that room is kept for, or else the first that counts."""
    if kept := cell.timelines.kept_for(waiter):
        return cell.requirements_of(kept[0])
    request = cell.requests[waiter.owner]
    return next(iter(request.alternatives), request.requirements)


def demand_for_caller(service: Service, need: Need, waiter: Waiter) -> Demand:
    """The demand for an instance of a service that meets one caller's need."""
    own = service.spec.requirements
    return Demand(service.request, structs.replace(own, network=(*own.network, need)), waiter)


def in_turn(service: Service) -> list[Allocation]:
    """The instances to replace: those that have a successor first, and then by index."""
    successors = service.table.successors
    return sorted(service.to_replace(), key=lambda old: (old.id not in successors, old.index))


def demand_for_successor(service: Service, old: Allocation) -> Demand:
    """The demand for an instance to which the first caller of `old` could take its bandwidth."""
    if not (callers := old.resolves):
        return demand_of(service.request)
    first = min(callers, key=attrgetter("arrival"))
    demand = demand_for_caller(service, service.need_of(first.query), service.request)
    return structs.replace(demand, brought=first.paths)


def is_ready_to_start(cell: Cell, waiter: Waiter) -> bool:
    """Whether a waiter lacks only room, and has no victims that are leaving for it."""
    if waiter.parked or cell.timelines.kept_for(waiter, EVICTION):
        return False
    if isinstance(waiter, Resolve):
        service = cell.services.get(waiter.query.service)
        return service is not None and service.may_start and waiter.instance is None
    if not isinstance(waiter, Request) or waiter.service or waiter.closing:
        return False
    if (waiter.requirements.start_at or 0.0) > cell.now or waiter.instances.count(BOOKED):
        return False
    if not waiter.alternatives:
        return False
    if waiter.may_place <= 0 and not waiter.instances.count(OUTDATED):
        return False
    if waiter.awaits_successors and not waiter.startable:
        return False
    is_stopping = waiter.is_gang and waiter.instances.count(BACKOFF, EVICTING)
    return not (is_stopping or waiter.is_broken) and waiter.instances.count(PENDING, OUTDATED) > 0


@contextmanager
def next_demand(
    tx: Transaction, waiter: Waiter, alternative: Requirements | None = None
) -> Iterator[tuple[Demand, list[Allocation]]]:
    """The next demand that must be met, in a trial without the allocations that it would replace.

    The demand's `instances` is how many must be placed together. The demand is for the
    `awaited_alternative`, unless another alternative is given.
    """
    replaced: list[Allocation] = []
    if isinstance(waiter, Request) and (own := waiter.service) and own.wanted > own.missing:
        with tx.trial():
            yield demand_for_successor(own, in_turn(own)[0]), replaced
        return
    if isinstance(waiter, Resolve):
        service = tx.cell.services[waiter.query.service]
        demand = demand_for_caller(service, service.need_of(waiter.query), waiter)
    elif isinstance(waiter, Request):
        wanted = alternative or awaited_alternative(tx.cell, waiter)
        demand, instances = Demand(waiter, wanted, waiter), waiter.instances
        if waiter.is_gang:
            replaced = waiter.placed()
            demand.instances = len(replaced) + instances.count(PENDING, BACKOFF)
        elif waiter.unsettled and not (waiter.startable or (waiter.service and waiter.unplaced)):
            first = (instances.in_state(OUTDATED) or instances.in_state(MIGRATING)).first
            replaced = [waiter.allocations[first]]
    else:
        raise TypeError(waiter)
    if replaced:
        demand = with_present_shares(tx.cell, demand)
    with tx.trial(without=replaced):
        yield demand, replaced
