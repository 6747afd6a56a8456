"""The scheduling rules as plain loops over lists. They import nothing of Allot.

docs/decisions.md says the same in words. `follow` is given an input and all that the engine did
about it, and fails unless that is exactly what the rules say, event for event.

Where several nodes, items or sets of victims are equally right, it checks the engine's choice and
adopts it. It does the same with the room that is kept for holders, evictors and bookings.

This module has the cycle. Read model.py first, and then the modules in the order of their use here.
"""

from collections import deque
from math import inf

from tests.reference import (
    alternatives,
    bookings,
    ending,
    handover,
    holds,
    inputs,
    moving,
    placing,
    preemption,
    promises,
    room,
    services,
    tenants,
    timers,
)
from tests.reference.model import BOOKING, HOLD, Review
from tests.reference.room import Demand


def follow(cell, now, event, engine):
    """Applies an input, and checks the engine's response against the rules.

    `engine` lists the events that the engine published, and its reservations before each turn.
    """
    cell.now, cell.engine, cell.takers = now, deque(engine), []
    cell.is_upset = (bool(event) and inputs.is_a_loss(cell, event)) or handover.is_late(cell)
    if event:
        inputs.HANDLERS[event["type"]](cell, event)
        bookings.drop_lost(cell)
    while timers.fire_one(cell) or take_turn(cell):
        for request in cell.requests.values():
            if not holds.lacks(cell, request):
                request.since = None
            if not is_on_the_clock(cell, request):
                request.lacks_room_since = inf
    assert not cell.engine, ("the rules publish nothing more", cell.engine[0])
    for request in cell.requests.values():
        request.since = (request.since or now) if holds.lacks(cell, request) else None
        since = min(request.lacks_room_since, now)
        request.lacks_room_since = since if is_on_the_clock(cell, request) else inf
    holds.check_holders(cell)
    promises.check_promises(cell)
    bookings.check_lines(cell)
    bookings.check_notices(cell)


def is_on_the_clock(cell, request):
    """Whether a request has an `after_waiting` to come, and an instance that needs only room."""
    if len(alternatives.counting(request)) == len(request.alternatives):
        return False
    is_due = cell.is_due(request) and (request.is_booking or request.start_at <= cell.now)
    return is_due and bool(request.waiting or moving.unsettled(cell, request))


def take_turn(cell):
    """The first request in the queue that can make progress makes one decision."""
    if cell.engine and isinstance(cell.engine[0], list):
        while cell.engine and isinstance(cell.engine[0], list):
            adopt(cell, cell.engine.popleft())
        return True
    accounts = {each.account for each in cell.requests.values()}
    cell.shares = {each: tenants.share(cell, *each) for each in accounts}
    if cell.is_review and cell.engine:
        promises.give_notice(cell)
        return True
    queue = [r for r in cell.requests.values() if holds.lacks(cell, r) or moving.unsettled(cell, r)]
    ranks = {each: ranks_of(cell, each) for each in queue}
    places = {each: place_in_queue(cell, each, ranks[each]) for each in queue}
    for request in sorted(queue, key=places.get):
        if decide(cell, request):
            own = dict(ranks[request]).get(request.last_taken, -places[request][0])
            cell.takers.append((request.owner, own))
            return True
    return False


def adopt(cell, kept):
    services.bind_quietly(cell, kept)
    cell.is_review = isinstance(kept, Review)
    booked = [one for k in kept if k.kind == BOOKING and k.is_promise for one in k.one_by_one()]
    own = bookings.all_windows(cell)
    assert len(booked) == len(own), ("other windows", booked, own)
    assert all(each in own for each in booked), ("other windows", booked, own)
    promises.check_awaited(cell, kept)
    new = [k for k in kept if kept.count(k) > cell.kept.count(k)]
    for each in [k for k in new if k not in booked]:
        with alternatives.kept_by(cell, each) as request:
            rank = (
                bookings.rank(cell, request) if each.kind == BOOKING else room.rank_of(cell, each)
            )
        cell.takers.append((None, rank))
    cell.kept = list(kept)


def ranks_of(cell, request):
    """The number and the rank of each alternative that counts."""
    is_ahead = request.is_booking and not request.is_open
    rank = bookings.rank if is_ahead else moving.rank
    return alternatives.every(request, lambda: (request.alternative.number, rank(cell, request)))


def place_in_queue(cell, request, ranks):
    """A request's sort key: its rank, its share, its standing and its arrival.

    By standing, requests that await their victims go before holders, and holders before the rest.
    """
    rank = min([each for _, each in ranks], default=request.priority)
    standing = 0 if cell.awaited(request) else 1 if cell.kept_for(request, HOLD) else 2
    return -rank, cell.shares[request.account], standing, request.arrival


def decide(cell, request):
    """Returns whether the request got anything."""
    if request.calls:
        return services.answer(cell, request)
    if request.service:
        return services.keep_up(cell, request)
    if cell.outcomes.get(request.after, "finished") != "finished":
        ending.close(cell, request, "dependency_failed")
        return True
    if not cell.is_due(request) or (request.gang and request.backoff):
        return False
    if request.start_at > cell.now:
        return request.is_booking and bookings.book(cell, request)
    is_in_line = bool(bookings.line_of(cell, request))
    if is_in_line and request.waiting and bookings.start_late(cell, request):
        return True
    return moving.resettle(cell, request) or start(cell, request, is_in_line)


def start(cell, request, is_in_line):
    """Takes free room for the next instance or the gang, and failing that evicts."""
    if not request.waiting or (request.gang and cell.runs_of(request)):
        return False
    if alternatives.first(request, lambda: placing.allocate(cell, Demand.of(cell, request))):
        return True
    if alternatives.first(request, lambda: placing.allocate_beside_awaited(cell, request)):
        return True
    # A booking in line takes other room only if that is free, since it would lose its place.
    return not is_in_line and alternatives.first(request, lambda: preemption.preempt(cell, request))
