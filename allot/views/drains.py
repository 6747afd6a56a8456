"""Which drain applies to running work, and when that drain will end the work."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from allot.views.types.cordons import StaysFor
from allot.views.values import moment
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation
from scheduler.specs.nodes import CordonState, Subject


class Drain(NamedTuple):
    """A drain of an allocation's node, or of one of its items."""

    subject: Subject
    terms: CordonState
    ends_work_at: float  # It is infinite if the drain lets the allocation stay until it can move.


def drain_of(cell: Cell, allocation: Allocation) -> Drain | None:
    """Returns the drain that will first end an allocation, or else the first drain to begin.

    A drain that begins after the allocation has left does not count.
    """
    subjects: list[Subject] = [allocation.node.id]
    if cell.items.by_node:
        subjects += allocation.items
    drains = [
        Drain(subject, each, _ends_work_at(each, allocation))
        for subject in subjects
        for each in cell.closures(subject)
        if each.mode == "draining" and each.begins < allocation.leaves_at
    ]
    return min(drains, key=lambda each: (each.ends_work_at, each.terms.begins), default=None)


def stays_for(cell: Cell, allocation: Allocation) -> StaysFor | None:
    """Returns why an allocation stays, with no notice, on a node or an item that is draining."""
    items = allocation.items if cell.items.cordoned else []
    cordons = [cell.cordon_of(allocation.node.id), *map(cell.cordon_of, items)]
    if allocation.notice or not any(each and each.mode == "draining" for each in cordons):
        return None
    if not allocation.is_drained:
        return "finish"
    if allocation.is_pinned:
        return "node"
    if (service := allocation.request.service) and allocation.id not in service.out:
        return "room" if len(service.out) < service.spec.max_unavailable else "max_unavailable"
    return "room" if allocation.may_go_out else "max_unavailable"


def drained_at(cell: Cell, allocations: Iterable[Allocation]) -> str | None:
    """Returns when a drain will first end one of these allocations, unless it moves by then."""
    if not (cell.cordons or cell.planned or cell.items.by_node):
        return None
    drains = [drain_of(cell, each) for each in allocations if not each.handover]
    return moment(min([each.ends_work_at for each in drains if each], default=inf))


def _ends_work_at(drain: CordonState, allocation: Allocation) -> float:
    """A drain ends work at its deadline, or at its start if the work came after it was planned."""
    came_later = drain.serial is not None and allocation.serial > drain.serial
    if came_later and not allocation.is_pinned:
        end = drain.begins
    elif drain.deadline is not None:
        end = drain.begins + drain.deadline
    else:
        return inf
    # Notice makes the drain's deadline the allocation's `leaves_at`.
    has_its_notice = allocation.notice is not None and allocation.notice.reason == "drained"
    is_first = end < allocation.leaves_at or (has_its_notice and end == allocation.leaves_at)
    return end if is_first and end < drain.ends else inf
