"""The cell's calendar: bookings, and cordons and drains that have times."""

from msgspec.structs import asdict

from allot.views import state
from allot.views.cordons import cordon
from allot.views.types.calendar import CalendarEntry
from scheduler.model.cell import Cell
from scheduler.model.entities import Request
from scheduler.specs.nodes import CordonState, Subject

Entry = Request | tuple[Subject, CordonState]


def calendar(cell: Cell) -> list[Entry]:
    """Returns granted bookings and timed cordons and drains, by their start."""
    entries: list[Entry] = [
        each
        for each in cell.requests.values()
        if each.requirements.is_booking and (each.allocations or cell.timelines.windows_of(each))
    ]
    return sorted([*entries, *timed_closures(cell)], key=_order)


def timed_closures(
    cell: Cell, *, with_deadlines: bool = False
) -> list[tuple[Subject, CordonState]]:
    """Returns the cordons and drains that were planned ahead or have an end.

    `with_deadlines` adds the drains that have only a deadline.
    """
    nodes = sorted(cell.cordons.keys() | cell.planned.keys())
    subjects: list[Subject] = [*nodes, *cell.items.cordoned]
    return [
        (of, each)
        for of in subjects
        for each in cell.closures(of)
        if each.serial is not None
        or each.until is not None
        or each is not cell.cordon_of(of)
        or (with_deadlines and each.deadline is not None)
    ]


def _order(each: Entry) -> tuple[float, tuple[str, ...]]:
    if isinstance(each, Request):
        return each.requirements.start_at or 0.0, (each.id,)
    of, closure = each
    return closure.start_at or 0.0, (of,) if isinstance(of, str) else of


def entry(cell: Cell, each: Entry, now: float) -> CalendarEntry:
    if not isinstance(each, Request):
        of, closure = each
        status = "planned" if closure.begins > now else "begun"
        return CalendarEntry(**asdict(cordon(closure, of)), status=status)
    request, kept = state.waiter(cell, each), state.by_start(cell.timelines.windows_of(each))
    return CalendarEntry(
        type="booking",
        id=request.id,
        status=request.status,
        tenant=request.tenant,
        count=request.count,
        placed=request.placed,
        booked=request.booked,
        nodes=request.nodes,
        start_at=request.start_at or None,
        ends_at=request.ends_at,
        reservations=state.first_reservations(cell, kept),
        reservations_total=len(kept),
    )
