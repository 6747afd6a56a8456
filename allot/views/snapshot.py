"""The live state as events, for a consumer that starts late."""

from allot.views import stopping
from allot.views.reading import Copy
from allot.views.types.records import Snapshot
from scheduler.events.durations import timestamp
from scheduler.model.announcements import all_as_placed, as_booked
from scheduler.policy import order


def snapshot(copy: Copy) -> Snapshot:
    """Returns the cell's allocations, bookings and waiting requests as events.

    Each `placed` and `booked` has the snapshot's own number. A `pending` is as published.
    """
    cell = copy.cell
    live = sorted(stopping.running(cell.allocations.values()), key=lambda each: each.serial)
    placed = all_as_placed(cell, live)
    for event, allocation in zip(placed, live, strict=True):
        event.epoch, event.seq = cell.epoch, cell.seq
        event.time = timestamp(allocation.resized_at or allocation.placed_at or cell.now)
    booked = [
        event
        for request in sorted(cell.requests.values(), key=lambda each: each.arrival)
        for booking in cell.timelines.windows_of(request)
        for event in as_booked(request, booking)
    ]
    for each in booked:
        each.epoch, each.seq, each.time = cell.epoch, cell.seq, timestamp(cell.now)
    return Snapshot(
        epoch=cell.epoch if copy.stored.exists else 0,
        seq=cell.seq,
        offset=copy.stored.counter("published_offset"),
        placed=placed,
        booked=booked,
        pending=[each.last_pending for each in order.waiting(cell) if each.last_pending],
    )
