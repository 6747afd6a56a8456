"""Released allocations whose holder has yet to confirm that it has stopped.

The model keeps them among the allocations, since they still take room. Views keep them apart.
"""

from collections.abc import Iterable
from itertools import chain

from allot.views.types.allocations import HandoverView
from scheduler.events.durations import timestamp
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation


def running(allocations: Iterable[Allocation]) -> list[Allocation]:
    return [each for each in allocations if not each.handover]


def among(allocations: Iterable[Allocation]) -> list[Allocation]:
    """Returns the allocations that are stopping, in the order of their release."""
    found = [(each.handover.since, each.serial, each) for each in allocations if each.handover]
    return [each for *_, each in sorted(found, key=lambda entry: entry[:2])]


def in_cell(cell: Cell) -> list[Allocation]:
    return among(chain.from_iterable(cell.stopping.values()))


def named(cell: Cell, name: str) -> list[Allocation]:
    """Returns what is stopping under a request's id, or under an allocation's id."""
    return among(cell.stopping.get(name) or filter(None, [cell.allocations.get(name)]))


def count(cell: Cell) -> int:
    return sum(map(len, cell.stopping.values()))


def running_count(cell: Cell) -> int:
    return len(cell.allocations) - count(cell)


def handover(each: Allocation) -> HandoverView | None:
    """Returns who has to confirm the stop, and since when, or None if the allocation runs."""
    if (terms := each.handover) is None:
        return None
    return HandoverView(
        allocation=each.id,
        holder=terms.holder,
        since=timestamp(terms.since),
        overdue=each.is_pinned,
    )
