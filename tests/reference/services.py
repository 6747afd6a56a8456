"""Services, and the callers that their instances answer."""

from itertools import count
from math import inf

from tests.reference import ending, handover, moving, placing, preemption, rollouts, room
from tests.reference.model import AWAITED
from tests.reference.room import Demand


def answer(cell, caller):
    """A caller gets the best instance that has a place. Failing that, it starts one."""
    service, is_new = caller.calls, caller.instance is None
    if is_new:
        if not (run := best_for_a_caller(cell, service)):
            before = cell.placements
            if not start_one(cell, caller):
                return False
            if cell.placements == before:
                return True  # Its victims have notice.
            run, caller.is_reused = cell.running[-1], False
        caller.instance, run.idle_until = run, inf
        cell.kept = [each for each in cell.kept if each.request != caller.id]
    if service.service.get("await_start") and not caller.instance.started:
        return is_new
    publish(cell, caller)
    return True


def bind_quietly(cell, kept):
    """Binds the callers that the engine has bound to a starting instance.

    The engine publishes nothing for that. It shows only when the caller gives up its reservation,
    or when a later caller's turn has failed.
    """
    names = [each.request for each in cell.kept if each not in kept]
    new = [each for each in kept if each not in cell.kept]
    failed = {k.request for k in new if k.kind == AWAITED or not cell.requests[k.request].since}
    if any(cell.requests[name].calls for name in failed):
        names += [name for name in cell.requests if name not in failed]
    for name in dict.fromkeys(names):
        caller = cell.requests.get(name)
        if caller and caller.calls and not caller.instance:
            run = best_for_a_caller(cell, caller.calls)
            if run and caller.calls.service.get("await_start") and not run.started:
                answer(cell, caller)


def publish(cell, caller):
    name, caller.is_answered = f"a-{caller.instance.number}", True
    cell.expect("resolved", request=caller.id, allocation=name, reused=caller.is_reused)
    rollouts.count_back_in(cell, caller.calls)


def best_for_a_caller(cell, service, is_ready=lambda _: True):
    """The best instance for a new caller, or None.

    Started instances come first, then those of the new image (the old image while the rollout is
    paused), and then the least busy.
    """

    def rank(run):
        is_other = rollouts.is_outdated(run) != service.is_paused
        return rollouts.is_starting(cell, run), is_other, len(cell.callers_of(run))

    usable = [
        each for each in cell.runs_of(service) if takes_callers(cell, each) and is_ready(each)
    ]
    return min(usable, key=rank, default=None)


def takes_callers(cell, run):
    terms = run.request.service
    if len(cell.callers_of(run)) >= terms.get("callers_per_instance", inf):
        return False
    if rollouts.is_outdated(run):
        return not run.notice and (run.started or not terms.get("await_start"))
    return not (run.notice and run.notice[0] == "replaced")


def may_start(cell, service, extra=0):
    most = service.service["max_instances"] + extra
    return len(cell.runs_of(service)) < most and not service.backoff


def missing(cell, service):
    staying = [each for each in cell.runs_of(service) if not each.notice]
    return service.service["min_instances"] - len(staying)


def wanted(cell, service):
    return max(missing(cell, service), int(bool(rollouts.to_replace(cell, service))))


def start_one(cell, waiter, old=None):
    """Starts one instance of a service, and returns whether anything happened.

    It evicts nobody while victims are leaving for another instance of the service.
    """
    service = waiter.owner
    if not may_start(cell, service, rollouts.most_unavailable(service) if old else 0):
        return False
    taken = [each.index for each in cell.runs_of(service)]
    waiter.waiting = [next(index for index in count() if index not in taken)]
    is_awaited = any(cell.awaited(each) for each in cell.requests.values() if each.owner is service)
    has_acted = placing.allocate(cell, Demand.of(cell, waiter))
    has_acted = has_acted or (not is_awaited and preemption.preempt(cell, waiter))
    if not waiter.waiting:
        take_in(cell, cell.running[-1], old)
    waiter.waiting = []
    return has_acted


def take_in(cell, run, old):
    """A new instance succeeds `old`, or else the first drained instance that has no successor."""
    service = run.request
    lacking = [each.run for each in service.drained if not rollouts.successor(cell, each.run)]
    run.image, run.replaces = service.service["image"], old or next(iter(lacking), None)
    is_one_spare = service.service["min_instances"] and spare(cell, service) == 1
    for each in cell.runs_of(service) if is_one_spare else [run]:
        start_idling(cell, each)
    rollouts.count_back_in(cell, service)


def keep_up(cell, service):
    """A service's own turn. It clears what is drained, rolls out, and keeps up its minimum."""
    return (
        any(move(cell, service, old) for old in moving.unsettled(cell, service))
        or any(replace(cell, service, old) for old in rollouts.to_replace(cell, service))
        or (missing(cell, service) > 0 and start_one(cell, service))
    )


def move(cell, service, old):
    """Moves or ends a drained instance.

    If its callers or the minimum need the instance, it goes only when `max_unavailable` allows.
    """
    has_callers = bool(cell.callers_of(old))
    if has_callers or rollouts.is_needed(cell, old):
        has_gone_wrong = service.is_paused or service.has_failed_to_start
        is_kept = rollouts.successor(cell, old) or (has_gone_wrong and rollouts.is_outdated(old))
        if is_kept or not rollouts.may_take_out(cell, service):
            cell.seen["held up"] += 1
            return False
        with moving.replacing(cell, service, [old]) as demand:
            if has_callers and not room.fits(cell, demand):
                return False
        service.drained.append(rollouts.Out(old, cell.now))
    if has_callers and service.grace:
        ending.evict(cell, [old], "drained", None)
        return True
    ending.release(cell, old, "drained", None)
    if has_callers and not handover.is_awaited(cell, service, [old]):
        service.waiting = [old.index]
        take_in(cell, *placing.place(cell, demand), old)
    return True


def replace(cell, service, old):
    """Hands an outdated instance's callers over, and starts a successor if the instance stays."""
    has_acted = False
    if rollouts.successor(cell, old) or not cell.callers_of(old):
        has_acted = hand_over(cell, service, old)
    if old not in rollouts.outdated(cell, service):
        return True
    if has_acted and cell.engine and isinstance(cell.engine[0], list):
        return True  # The room that the engine has kept for a successor is adopted first.
    return start_one(cell, service, old) or hand_over(cell, service, old) or has_acted


def hand_over(cell, service, old):
    def is_ready(new):
        return not (new.notice or rollouts.is_outdated(new)) and rollouts.has_started(new, old)

    callers = cell.callers_of(old)
    for caller in callers:
        if new := best_for_a_caller(cell, service, is_ready):
            caller.instance, caller.is_reused, new.idle_until = new, True, inf
            if caller.is_answered:
                publish(cell, caller)
    vacate(cell, old)
    return cell.callers_of(old) != callers or old not in rollouts.outdated(cell, service)


def vacate(cell, run):
    """An outdated instance with no caller ends, after its grace, unless the minimum needs it."""
    service = run.request
    if not rollouts.is_outdated(run):
        start_idling(cell, run)
    elif cell.callers_of(run) or run.notice or service.is_paused or rollouts.is_needed(cell, run):
        return
    elif run.started or not service.service.get("await_start"):
        ending.evict(cell, [run], "replaced", None)
    else:
        ending.release(cell, run, "replaced", None)


def started(cell, run):
    if not rollouts.is_outdated(run):
        run.request.has_failed_to_start = False
    rollouts.count_back_in(cell, run.request)


def change(cell, service, event):
    """Redefines a service, of which histories change only the image.

    Callers leave an outdated instance that has not started, since it may never start.
    """
    service.service, service.is_paused, service.has_failed_to_start = event, False, False
    callers = [each for each in cell.requests.values() if each.calls]
    for caller in callers:
        run = caller.instance
        if run and rollouts.is_outdated(run) and not (run.started or caller.is_answered):
            caller.instance, caller.is_reused = None, True
            vacate(cell, run)
    for run in cell.runs_of(service):
        vacate(cell, run)
    rollouts.count_back_in(cell, service)
    for each in [service, *callers]:
        cell.kept = [kept for kept in cell.kept if kept not in cell.awaited(each)]


def spare(cell, service):
    current = [r for r in cell.runs_of(service) if not (r.notice or rollouts.is_outdated(r))]
    return len(current) - service.service["min_instances"]


def start_idling(cell, run):
    if run.idle_until == inf and not cell.callers_of(run):
        run.idle_until = cell.now + run.request.service["idle_ttl"]


def end_if_spare(cell, run):
    """An instance with no caller ends after `idle_ttl`, unless a move waits for it to start."""
    service, run.idle_until = run.request, inf
    if run in [rollouts.successor(cell, old) for old in rollouts.unavailable(cell, service)]:
        run.idle_until = cell.now + 10
        return
    if run.notice:
        is_spare = run.notice[0] != "replaced"
    else:
        is_spare = spare(cell, service) > 0 and not rollouts.is_outdated(run)
    if is_spare:
        cell.seen["idle"] += 1
        ending.release(cell, run, "idle", None)
