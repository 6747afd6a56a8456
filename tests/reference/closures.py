"""Cordons and drains, of nodes and of items. moving.py has the moves that a drain asks for."""

from math import inf

from tests.reference import ending
from tests.reference.model import Closure


def cordon(cell, event):
    """Adds a cordon or a drain.

    One that begins now replaces those that have begun, and a planned one replaces any that is
    planned for the same start.
    """
    now, is_drain = cell.now, event["type"] == "drain"
    begins, ends = event.get("start_at", now), event.get("until", inf)
    moves_work = is_drain and not event.get("let_finish")
    deadline = begins + event.get("deadline", inf)
    new = Closure(*subject_of(event), is_drain, begins, ends, deadline, moves_work)
    others = closures_of(cell, new.node, new.item)
    if begins > now:
        replaced = [each for each in others if each.begins == begins]
        new.placements = replaced[0].placements if replaced else cell.placements
    else:
        longer = [each for each in others if is_drain and not each.is_drain and each.ends > ends]
        replaced = [each for each in others if each.begins <= now and each not in longer]
    cell.closures = [each for each in cell.closures if each not in replaced] + [new]


def uncordon(cell, event):
    """Ends the cordons and drains that have begun. If none has, it cancels the planned ones."""
    others = closures_of(cell, *subject_of(event))
    ended = [each for each in others if each.begins <= cell.now] or others
    cell.closures = [each for each in cell.closures if each not in ended]


def subject_of(event):
    return event["id"], f"{event['resource']}/{event['item']}" if "item" in event else None


def closures_of(cell, node, item=None):
    return [c for c in cell.closures if c.node == node and c.item == item and c.ends > cell.now]


def is_closed(cell, node, item=None):
    return any(each.begins <= cell.now for each in closures_of(cell, node, item))


def next_drain(cell, node, item=None):
    drains = [each for each in closures_of(cell, node, item) if each.is_drain]
    return min([each.begins for each in drains if each.begins > cell.now], default=inf)


def finishes(run):
    """Whether a run stays through a drain. A service's instances always move."""
    request = run.request
    if request.on_drain is None:
        return not request.service and (run.ends_at < inf or not request.preemptible)
    return request.on_drain == "finish"


def is_drained(cell, run):
    """Whether a drain asks a run to move. Of several drains, the one that lasts longest counts."""
    for item in [None, *run.grants] if cell.closures and not finishes(run) else ():
        drains = [
            c for c in closures_of(cell, run.node, item) if c.is_drain and c.begins <= cell.now
        ]
        if drains and max(reversed(drains), key=lambda each: (each.ends, each.begins)).moves_work:
            return True
    return False


def ends_by_drains(cell):
    """Yields each moment at which a drain ends a run, with that run.

    A drain ends all work at its deadline. Work that was placed after the drain was planned ends at
    the drain's start.
    """
    for drain in [each for each in cell.closures if each.is_drain and each.ends > cell.now]:
        for run in cell.running:
            if run.node == drain.node and drain.item in (None, *run.grants):
                moment = drain.begins if run.number > drain.placements else drain.deadline
                if moment < min(run.leaves_at, drain.ends):
                    yield moment, run


def end_for_drain(cell, run, moment):
    if moment <= cell.now:
        ending.requeue(cell, [run], "drained", None)
    else:
        ending.evict(cell, [run], "drained", None, moment)
