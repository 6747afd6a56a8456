"""The cell's calendar: bookings, and cordons and drains that have times."""

from allot.views import state
from allot.views.cordons import cordon
from allot.views.values import View
from scheduler.model.cell import Cell
from scheduler.model.entities import Request
from scheduler.specs.nodes import CordonState, Subject

Entry = Request | tuple[Subject, CordonState]


def calendar(cell: Cell) -> list[Entry]:
    """All that is to come or under way, by its start. A booking that was refused is not in it."""
    entries: list[Entry] = [
        each
        for each in cell.requests.values()
        if each.requirements.is_booking and (each.allocations or cell.timelines.windows_of(each))
    ]
    return sorted([*entries, *timed_closures(cell)], key=_order)


def timed_closures(cell: Cell) -> list[tuple[Subject, CordonState]]:
    """The cordons and drains that were planned ahead, or have an end."""
    nodes = sorted(cell.cordons.keys() | cell.planned.keys())
    subjects: list[Subject] = [*nodes, *cell.items.cordoned]
    return [
        (of, each)
        for of in subjects
        for each in cell.closures(of)
        if each.serial is not None or each.until is not None or each is not cell.cordon_of(of)
    ]


def _order(each: Entry) -> tuple[float, tuple[str, ...]]:
    if isinstance(each, Request):
        return each.requirements.start_at or 0.0, (each.id,)
    of, closure = each
    return closure.start_at or 0.0, (of,) if isinstance(of, str) else of


def entry(cell: Cell, each: Entry, now: float) -> View:
    if not isinstance(each, Request):
        of, closure = each
        return cordon(closure, of) | {"status": "planned" if closure.begins > now else "begun"}
    view = state.waiter(cell, each)
    shown = ("id", "status", "tenant", "count", "placed", "booked", "nodes", "start_at", "ends_at")
    return {"type": "booking"} | {name: view[name] for name in shown} | state.booked(cell, each)
