"""Bookings: which get a window, which lose one, and which work ends so that one can start."""

from dataclasses import replace
from functools import partial
from math import inf

from tests.reference import (
    alternatives,
    closures,
    ending,
    placing,
    room,
    stranding,
    suspects,
    tenants,
)
from tests.reference.model import BOOKING, HOLD, Kept, Run
from tests.reference.room import Demand

# Giving a window


def rank(cell, request):
    return request.priority + tenants.WITHIN_GUARANTEE * bool(guarantors(cell, request))


def guarantors(cell, request):
    """The tenants whose guarantees have room for all the booking's waiting instances together.

    The instances count beside the work that will run, or is booked, during the window.
    """
    start, end = request.start_at, request.ends_at(inf)
    then = [each for each in cell.running if each.leaves_at > start]
    for each in all_windows(cell):
        if each.start < end and start < each.end:
            then.append(Run(cell.requests[each.request], each.index, each.node, each.grants))
    with cell.supposing(running=then):
        return tenants.guarantors(cell, replace(request, gang=True))


def book(cell, request):
    """Books as many instances as possible.

    Evicting, or taking a later alternative, is chosen only if it books more instances.
    """

    def option(may_evict):
        gone = evictable(cell, request) if may_evict else []
        return most(cell, request, gone), request.alternative, gone

    options = alternatives.every(request, partial(option, False))
    options += alternatives.every(request, partial(option, True))
    count, alternative, gone = max(options, key=lambda each: each[0], default=(0, None, []))
    if count < request.size:
        return False
    if goes_one_by_one(cell, request):
        booked = cell.upcoming(type="booked", request=request.id, alternative=alternative.number)
        count = min(count, max(len(booked), 1))
    with alternatives.taking(request, alternative):
        book_windows(cell, request, count, gone)
    request.last_taken = alternative.number
    return True


def goes_one_by_one(cell, request):
    """Whether each instance is booked in a decision of its own.

    That is so when the stranding limit applies, because one instance's node changes what the next
    is charged.
    """
    return stranding.applies(cell, request) and not request.gang


def book_windows(cell, request, count, gone):
    demand = Demand(request, rank(cell, request), request.ends_at(inf))
    since = placements_before(cell, request)
    for index in request.waiting[:count]:
        about = {"request": request.id, "index": index, "alternative": request.alternative.number}
        event = cell.expect("booked", **about)
        assert limits_allow(cell, demand, gone), ("over a limit", event)
        free = free_in_window(cell, demand, event["node"], gone)
        room.check_grants(request, event["grants"], free)
        window = window_on(request, event["node"], event["grants"])
        window.index, window.placements = index, min(since, cell.placements)
        request.windows.append(window)
        request.waiting.remove(index)
        cell.kept = [*cell.kept, window]


def window_on(request, node, grants):
    window = request.start_at, request.ends_at(inf)
    return Kept(
        request.id, BOOKING, node, grants, 1, *window, alternative=request.alternative.number
    )


def most(cell, request, gone, chosen=()):
    """How many of the request's waiting instances could be booked, if the runs in `gone` ended."""
    demand = Demand(request, rank(cell, request), request.ends_at(inf))
    nodes = [each for each in cell.nodes if each not in suspects.paused(cell)]
    return most_beside(cell, demand, list(chosen), nodes, gone)


def most_beside(cell, demand, chosen, nodes, gone):
    request, found = demand.request, len(chosen)
    if len(chosen) == len(request.waiting):
        return found if strands_little(cell, demand, chosen) else 0
    if chosen and not request.gang and not strands_little(cell, demand, chosen):
        return 0
    with cell.supposing(kept=[*cell.kept, *chosen]):
        allowed = nodes if limits_allow(cell, demand, gone) else []
        free = {each: free_in_window(cell, demand, each, gone) for each in allowed}
    for number, node in enumerate(free):
        if (grants := room.choose(request, free[node])) is not None:
            more = [*chosen, window_on(request, node, grants)]
            takes_one = request.gang and node in suspects.suspects(cell)
            rest = nodes if goes_one_by_one(cell, request) else nodes[number + takes_one :]
            found = max(found, most_beside(cell, demand, more, rest, gone))
    return found


def strands_little(cell, demand, windows):
    """Whether the stranding limit allows the last of these new windows, or all of a gang's.

    Work is charged for as long as it runs, even if the booking counts on evicting it.
    """
    new = windows if demand.request.gang else windows[-1:]
    runs = [room.supposed(demand, each.node, each.grants) for each in new]
    return stranding.allows(cell, runs, binding(cell, demand) + windows[: -len(new)])


def placements_before(cell, request):
    """How many placements were made before the booking got in line, or inf if it is not in line."""
    return min([each.placements for each in line_of(cell, request)], default=inf)


def line_of(cell, request):
    return [each for each in cell.kept_for(request, BOOKING) if not each.is_promise]


def evictable(cell, request):
    """The work that a booking can count on evicting when its window comes."""
    since, found = placements_before(cell, request), []
    within = guarantors(cell, request)
    for run in cell.running:
        other = run.request
        if within:
            may_evict = tenants.may_reclaim(cell, request, within[0], run)
        else:
            may_evict = other.priority < request.priority and not tenants.could_cover(cell, run)
        may_evict &= request.preempt
        if other.preemptible and not run.notice and (may_evict or run.number > since):
            found.append(run)
    return found


def binding(cell, demand):
    """The reservations that a booking must respect.

    These are promises, and other bookings in line for a window, unless this booking outranks them.
    """
    found = []
    for each in cell.kept:
        is_first = (
            each.is_guaranteed or cell.requests[each.request].priority >= demand.request.priority
        )
        if room.binds(cell, each, demand) and (
            each.is_promise or (each.kind == BOOKING and is_first)
        ):
            found.append(each)
    return found


def most_in_window(request, key, running, kept, gone=()):
    """The most of a resource or an item that is taken at any moment of the booking's window.

    Work in `gone` does not count, unless it shares an amount or an item with a hold in that window.
    """
    start, end = request.start_at, request.ends_at(inf)
    promises = [
        each for each in kept if each.kind == HOLD and each.start < end and start < each.end
    ]
    if any(room.amount_of(each, key) for each in promises):
        gone = [each for each in gone if "/" in key and each.grants.get(key) == 1]
    running = [each for each in running if each not in gone]
    moments = [start, *[each.start for each in kept if start < each.start < end]]
    return max(room.taken_at(key, running, kept, each) for each in moments)


def limits_allow(cell, demand, gone):
    request = demand.request
    for name, limit, running, kept in room.limits(
        cell, request, cell.running, binding(cell, demand)
    ):
        if most_in_window(request, name, running, kept, gone) + request.asks[name] > limit:
            return False
    return True


def free_in_window(cell, demand, node, gone):
    request = demand.request
    if is_cordoned(cell, request, node) or not request.accepts(cell.nodes[node]):
        return {}
    here = [each for each in cell.running if each.node == node]
    kept = [each for each in binding(cell, demand) if each.node == node]
    return {
        key: capacity - most_in_window(request, key, here, kept, gone)
        for key, capacity in cell.nodes[node]["offers"].items()
        if not is_cordoned(cell, request, node, key)
    }


def is_cordoned(cell, request, node, item=None):
    start, end = request.start_at, request.ends_at(inf)
    return any(c.begins < end and start < c.ends for c in closures.closures_of(cell, node, item))


def check_lines(cell):
    """A booking is in line for all that it could book if the work with no limit had ended."""
    for request in cell.requests.values():
        if request.is_booking and request.waiting and not request.is_open and cell.is_due(request):
            could = max(
                alternatives.every(request, partial(most_in_line, cell, request)), default=0
            )
            in_line = sum(each.count for each in line_of(cell, request))
            assert in_line >= could or could < request.size, ("not in line", request.id)
            cell.seen["in line"] += bool(in_line)


def most_in_line(cell, request):
    unlimited = [each for each in cell.running if each.leaves_at == inf]
    chosen = []
    if goes_one_by_one(cell, request):
        line = [k for k in line_of(cell, request) if k.alternative == request.alternative.number]
        chosen = [window_on(request, one.node, one.grants) for k in line for one in k.one_by_one()]
    return most(cell, request, unlimited + evictable(cell, request), chosen)


# Losing a window


def drop_lost(cell):
    """Drops each window whose node is gone, or whose node or item is cordoned for that time.

    Where windows exceed a limit, it drops the latest.
    """
    for request in cell.requests.values():
        for each in list(request.windows):
            is_closed = any(is_cordoned(cell, request, each.node, k) for k in (None, *each.grants))
            if is_closed or each.node not in cell.nodes:
                drop(cell, request, each)
    firm = [each for each in cell.running if not each.request.preemptible]
    for request in reversed(cell.requests.values()):
        for each in sorted(request.windows, key=lambda each: -each.index):
            with alternatives.kept_by(cell, each):
                limits = room.limits(cell, request, firm, all_windows(cell))
            for name, limit, running, kept in limits:
                if most_in_window(request, name, running, kept) > limit:
                    drop(cell, request, each)


def drop(cell, request, window):
    """Returns a booked instance to the queue. A gang loses all its windows together."""
    for each in [w for w in request.windows if w is window or request.gang]:
        request.windows = [w for w in request.windows if w is not each]
        request.waiting = sorted([*request.waiting, each.index])
        cell.seen["window lost"] += 1


def all_windows(cell):
    return [each for request in cell.requests.values() for each in request.windows]


# Making way


def excess(cell, request, rooms, moment):
    """By how much these reservations of a booking would exceed each resource, item and limit."""
    kept = [each for each in all_windows(cell) if not any(each is own for own in rooms)] + rooms
    found = {}
    for node, key in {(each.node, key) for each in rooms for key in each.grants}:
        if key not in cell.pools:
            here = [each for each in cell.running if each.node == node]
            taken = room.taken_at(key, here, [each for each in kept if each.node == node], moment)
            found[node, key] = taken - cell.nodes[node]["offers"][key]
    for each in rooms:
        with alternatives.kept_by(cell, each):
            limits = room.limits(cell, request, cell.running, kept)
        for number, (name, limit, running, own) in enumerate(limits):
            found[each.alternative, number] = room.taken_at(name, running, own, moment) - limit
    return {key: amount for key, amount in found.items() if amount > 0}


def check_victims(cell, request, rooms, runs, moment):
    """Checks that each victim of a booking is preemptible, and holds something that it lacks."""
    before = excess(cell, request, rooms, moment)
    for run in runs:
        with cell.without(cell.runs_of(run.request) if run.request.gang else [run]):
            is_of_use = excess(cell, request, rooms, moment) != before
        assert run.request.preemptible, ("not preemptible", run.request.id)
        assert is_of_use, ("needless", run.request.id, run.index)


def give_notice(cell):
    """Checks and adopts the engine's next notice for a booking.

    The engine chooses the victim. The notice must come as late as the victim's grace allows.
    """
    event = cell.engine[0]
    request, run = cell.requests[event["by"]], cell.run_of(event)
    assert request.start_at - run.request.grace <= cell.now < request.start_at, event
    check_victims(cell, request, request.windows, [run], request.start_at)
    together = [each for each in cell.runs_of(run.request) if not each.notice]
    victims = together if run.request.gang else [run]
    ending.evict(cell, victims, "booked", request.id, request.start_at)


def check_notices(cell):
    """Every window can be cleared, by ending only work that has notice or is not yet owed any."""
    for request in [each for each in cell.requests.values() if each.windows]:
        start = request.start_at
        gone = [r for r in cell.running if r.request.preemptible]
        gone = [r for r in gone if r.notice or start - r.request.grace > cell.now]
        with cell.without(gone):
            short = excess(cell, request, request.windows, start)
        assert not short, ("its window cannot be cleared in time", request.id, short)


# Starting


def open_window(cell, request):
    """Ends what is still in the way, and places what is booked."""
    request.is_open, windows = True, request.windows
    victims = [
        cell.run_of(e) for e in cell.upcoming(type="released", reason="booked", by=request.id)
    ]
    check_victims(cell, request, windows, victims, cell.now)
    ending.requeue(cell, victims, "booked", request.id)
    assert is_free(cell, request, windows), ("not cleared", request.id)
    request.waiting, request.windows = sorted(request.waiting + [w.index for w in windows]), []
    cell.kept = [each for each in cell.kept if not (each.request == request.id and each.is_promise)]
    runs = [start_in(cell, each, each.index) for each in windows]
    placing.announce(cell, runs)
    cell.seen["started on time"] += len(runs)


def start_late(cell, request):
    """Starts a booking that is still in line during its window, once its room is free."""
    line = [one for each in line_of(cell, request) for one in each.one_by_one()]
    line = [each for n, each in enumerate(line, 1) if is_allowed(cell, request, line[:n])]
    victims = [cell.run_of(e) for e in cell.upcoming(reason="booked", by=request.id)]
    if victims:
        check_victims(cell, request, line, victims, cell.now)
        ending.evict(cell, victims, "booked", request.id)
    free = []
    for each in line:
        if is_free(cell, request, [*free, each]) and leaves_windows(cell, request, [*free, each]):
            free.append(each)
    if len(free) >= request.size:
        places = zip(list(request.waiting), free, strict=False)
        runs = [start_in(cell, each, index) for index, each in places]
        placing.announce(cell, runs)
        cell.seen["started late"] += len(runs)
    return bool(victims) or len(free) >= request.size


def is_allowed(cell, request, line):
    """Whether the stranding limit now allows the last reservation in `line`, beside the others."""
    end = line[-1].end
    runs = [Run(request, -1, None, each.grants, ends_at=end) for each in line]
    others = [
        k
        for k in cell.kept
        if k.kind == BOOKING and cell.requests[k.request].tenant != request.tenant
    ]
    return stranding.was_booked(line[-1]) or stranding.allows(cell, runs, others)


def start_in(cell, kept, index):
    with alternatives.kept_by(cell, kept) as request:
        return placing.start(cell, request, index, kept.node, kept.grants)


def is_free(cell, request, rooms):
    """Whether these reservations can be taken now.

    Another booking that starts now evicts for its own room.
    """
    with cell.supposing(requests={request.id: request}):
        return not (rooms and excess(cell, request, rooms, cell.now))


def leaves_windows(cell, request, line):
    """Whether the later bookings keep their room, beside the work that cannot be evicted."""
    starts = [w.start for w in all_windows(cell) if cell.now < w.start < line[-1].end]
    with cell.without([each for each in cell.running if each.request.preemptible]):
        is_short = any(excess(cell, request, line, each) for each in starts)
    return stranding.was_booked(line[-1]) or not is_short


def close_window(cell, request):
    ending.close(cell, request, "failed" if request.failures else "timed_out")
