"""When a planned drain or a booking is due to end an allocation before its run limit."""

from math import inf

from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation
from scheduler.search.reservation_victims import booking_that_needs
from scheduler.specs.nodes import Subject


def interrupted_at(cell: Cell, allocation: Allocation) -> float | None:
    """When a drain or a booking will end an allocation. Only preemptible work runs into one."""
    if not allocation.request.requirements.preemptible:
        return None
    subjects: list[Subject] = [allocation.node.id]
    if cell.items.planned:
        subjects += allocation.items
    moments = [
        each.begins
        for subject in subjects
        for each in cell.closures(subject)
        if each.mode == "draining" and each.begins > cell.now
    ]
    if cell.timelines.booked and (booking := booking_that_needs(cell, allocation)):
        moments.append(booking.start)
    return first if (first := min(moments, default=inf)) < allocation.ends_at else None
