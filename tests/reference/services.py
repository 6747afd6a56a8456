"""Services, and the callers that their instances answer."""

from itertools import count
from math import inf

from tests.reference import ending, handover, moving, placing, preemption, room
from tests.reference.room import Demand


def answer(cell, caller):
    """A caller gets the least busy instance that has a place. Failing that, it starts one."""
    service = caller.calls
    most = service.service.get("callers_per_instance", inf)
    usable = [each for each in cell.runs_of(service) if len(cell.callers_of(each)) < most]
    if usable:
        run = min(usable, key=lambda each: len(cell.callers_of(each)))
    else:
        before = cell.placements
        if not start_one(cell, caller):
            return False
        if cell.placements == before:
            return True  # Its victims have notice.
        run = cell.running[-1]
    caller.instance, run.idle_until = run, inf
    cell.expect("resolved", request=caller.id, allocation=f"a-{run.number}", reused=bool(usable))
    cell.kept = [each for each in cell.kept if each.request != caller.id]
    return True


def may_start(cell, service):
    return len(cell.runs_of(service)) < service.service["max_instances"] and not service.backoff


def missing(cell, service):
    staying = [each for each in cell.runs_of(service) if not each.notice]
    return service.service["min_instances"] - len(staying)


def start_one(cell, waiter):
    """Nobody is evicted for one instance while room is being made for another."""
    service = waiter.owner
    if not may_start(cell, service):
        return False
    taken = [each.index for each in cell.runs_of(service)]
    waiter.waiting = [next(index for index in count() if index not in taken)]
    is_awaited = any(cell.awaited(each) for each in cell.requests.values() if each.owner is service)
    has_acted = placing.allocate(cell, Demand.of(cell, waiter))
    has_acted = has_acted or (not is_awaited and preemption.preempt(cell, waiter))
    if not waiter.waiting:
        time_idle(cell, service, [cell.running[-1]])
    waiter.waiting = []
    return has_acted


def keep_up(cell, service):
    """A service's own turn. It clears what is drained, and then keeps up its minimum."""
    for old in moving.unsettled(cell, service):
        if not cell.callers_of(old):
            ending.release(cell, old, "drained", None)
            return True
        with moving.replacing(cell, service, [old]) as demand:
            if not room.fits(cell, demand):
                continue
        if service.grace:
            ending.evict(cell, [old], "drained", None)
        else:
            ending.release(cell, old, "drained", None)
            if not handover.is_awaited(cell, service, [old]):
                service.waiting = [old.index]
                time_idle(cell, service, placing.place(cell, demand))
        return True
    return missing(cell, service) > 0 and start_one(cell, service)


def time_idle(cell, service, runs):
    """An instance with no caller ends after `idle_ttl`. One more instance may free the minimum."""
    if service.service["min_instances"] and missing(cell, service) == -1:
        runs = cell.runs_of(service)
    for run in runs:
        start_idling(cell, run)


def start_idling(cell, run):
    if run.idle_until == inf and not cell.callers_of(run):
        run.idle_until = cell.now + run.request.service["idle_ttl"]


def end_if_spare(cell, run):
    run.idle_until = inf
    if run.notice or missing(cell, run.request) < 0:
        cell.seen["idle"] += 1
        ending.release(cell, run, "idle", None)
