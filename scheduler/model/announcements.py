"""Allocations and bookings as the events that announce them."""

from collections.abc import Iterable
from math import inf

from scheduler.events.durations import timestamp
from scheduler.events.outbound import Booked, Gang, Leader, Peer, Placed, ReservedPath
from scheduler.events.quantities import to_number
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Request
from scheduler.model.instances import PENDING, TIMED_OUT
from scheduler.model.timeline import Reservation

MOST_PEERS = 256  # Each member's `placed` lists all members, so the bytes grow with the square.


def all_as_placed(cell: Cell, allocations: Iterable[Allocation]) -> list[Placed]:
    """`as_placed` for each allocation. The members of a gang share one `Gang` object."""
    gangs: dict[Request, Gang] = {}
    found = []
    for each in allocations:
        found.append(placed := as_placed(cell, each, gangs.get(each.request)))
        if placed.gang:
            gangs[each.request] = placed.gang
    return found


def as_placed(cell: Cell, allocation: Allocation, gang: Gang | None = None) -> Placed:
    request, node = allocation.request, allocation.node
    spec, grants = request.body.spec, {}
    for grant in allocation.grants:
        grants[grant.resource] = grant.published
    placed = Placed(
        request.id,
        allocation.index,
        allocation.id,
        spec.requirements.tenant,
        node.id,
        node.fingerprint.address,
        allocation.meta,
        grants,
        {each.resource: each.published for each in allocation.pools} if allocation.pools else {},
        # An allocation that awaits an update does not answer the new body, so it has no token. An
        # allocation with notice will get no update, so it has the token.
        request.token if allocation.revision == request.revision or allocation.notice else None,
        request.done if request.instances.by_state else 0,
        allocation.replaces,
        (gang or _gang(request)) if spec.gang else None,
        request.service.spec.name if request.service else None,
        allocation.image,
    )
    placed.alternative, placed.fence = allocation.alternative, allocation.fence
    placed.holder, placed.machine = spec.holder, node.fingerprint.machine
    placed.started, placed.command = allocation.started, allocation.command
    placed.site, placed.count = node.fingerprint.site, spec.count
    placed.attempt = (request.attempt or 1) if spec.gang else allocation.attempt
    if allocation.is_borrowed:
        placed.borrowed = True
    if allocation.interrupted_at is not None:
        placed.interrupted_at = timestamp(allocation.interrupted_at)
    if allocation.paths:
        placed.reserved = [
            ReservedPath({to.kind: to.name}, to_number(amount))
            for (_, to), amount in allocation.paths
        ]
    if allocation.leaves_at != inf:
        if allocation.ends_at != inf:
            placed.ends_at = timestamp(allocation.ends_at)
            placed.grace = cell.notice_of_limit(allocation) or None
        placed.deadline = timestamp(allocation.notice.deadline) if allocation.notice else None
    return placed


def as_booked(request: Request, booking: Reservation) -> list[Booked]:
    grants, pools = (
        {g.resource: g.published for g in of} for of in (booking.grants, booking.pools)
    )
    window = timestamp(booking.start), timestamp(booking.end)
    return [
        Booked(
            request.id,
            index,
            booking.node.id,
            grants,
            *window,
            pools,
            request.token,
            booking.alternative,
            request.tenant,
        )
        for index in range(booking.index, booking.index + booking.count)
    ]


def _gang(request: Request) -> Gang:
    first = request.allocations.get(0) or request.allocations[min(request.allocations)]
    grants = {each.resource: each.published for each in first.grants}
    leader = Leader(first.node.id, first.node.fingerprint.address, grants)
    # Members that were added by raising `count`, and never placed, are not in this attempt.
    size = request.body.spec.count - request.instances.count(PENDING, TIMED_OUT)
    return Gang(request.attempt, size, leader, _peers(request, size) if size <= MOST_PEERS else ())


def _peers(request: Request, size: int) -> tuple[Peer | None, ...]:
    members = map(request.allocations.get, range(size))
    return tuple([Peer(m.node.id, m.node.fingerprint.address) if m else None for m in members])
