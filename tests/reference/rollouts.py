"""Which of a service's instances are outdated, needed or unavailable, and when a rollout pauses."""

from dataclasses import dataclass


@dataclass
class Out:
    """An instance that a drain has moved. It counts until its successor has started."""

    run: object
    since: float


def is_outdated(run):
    service = run.request.service
    return service.get("replace_on_change", False) and run.image != service["image"]


def outdated(cell, service):
    """The outdated instances that the rollout has yet to end."""
    return [each for each in cell.runs_of(service) if is_outdated(each) and not each.notice]


def has_started(new, old):
    """Whether a successor counts as started.

    Some nodes never send `started`, so it is awaited only with `await_start`, or if the old
    instance sent it.
    """
    return new.started or not (old.request.service.get("await_start") or old.started)


def is_starting(cell, run):
    service = run.request
    olds = [*outdated(cell, service), *[each.run for each in service.drained]]
    is_expected = service.service.get("await_start") or any(each.started for each in olds)
    return bool(is_expected) and not run.started


def serving(cell, old):
    """The instances that count towards the minimum in the place of `old`."""
    return [
        each for each in cell.runs_of(old.request) if not each.notice and has_started(each, old)
    ]


def is_needed(cell, old):
    found = serving(cell, old)
    return old in found and len(found) <= old.request.service["min_instances"]


def successor(cell, old):
    found = [r for r in cell.runs_of(old.request) if r.replaces is old and not is_outdated(r)]
    return max(found, key=lambda each: each.number, default=None)


def unavailable(cell, service):
    """The old instances whose successor has yet to start."""
    olds = [each for each in cell.runs_of(service) if is_outdated(each) and successor(cell, each)]
    replaced = {each for each in olds if not has_started(successor(cell, each), each)}
    return replaced | {each.run for each in service.drained}


def most_unavailable(service):
    return service.service.get("max_unavailable", 1)


def may_take_out(cell, service):
    return len(unavailable(cell, service)) < most_unavailable(service)


def to_replace(cell, service):
    """The outdated instances that the rollout may replace now, those with a successor first."""
    if service.is_paused or not may_take_out(cell, service):
        return []
    olds = [each for each in outdated(cell, service) if each not in unavailable(cell, service)]
    return sorted(olds, key=lambda each: not successor(cell, each))


def count_back_in(cell, service):
    service.drained = [each for each in service.drained if is_out(cell, service, each)]


def is_out(cell, service, out):
    """Whether a drained instance still counts as unavailable.

    With no successor, it counts for as long as it runs, or the minimum or a caller lacks an
    instance.
    """
    old = out.run
    if new := successor(cell, old):
        return not has_started(new, old)
    if old in cell.running or len(serving(cell, old)) < service.service["min_instances"]:
        return True
    waiting = [each for each in cell.requests.values() if each.calls and not each.is_answered]
    return any(each.since is None or each.since >= out.since for each in waiting)


def note_exit(cell, run):
    """A new instance that exits after it has started pauses the rollout."""
    is_new = outdated(cell, run.request) and not is_outdated(run)
    if is_new and not (run.notice or is_starting(cell, run)):
        run.request.is_paused = True
        cell.seen["paused"] += 1
    elif is_new and not run.notice:
        run.request.has_failed_to_start = True
