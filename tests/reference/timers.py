"""What happens as time passes. Timers that are due together fire in the order of this list."""

from functools import partial
from itertools import filterfalse
from math import inf

from tests.reference import alternatives, bookings, closures, ending, handover, services, suspects


def timers(cell):
    """Each timer's moment, its place among those of the same moment, and what it does."""
    for request in cell.requests.values():
        for index, moment in request.backoff.items():
            yield moment, (1, 0), partial(ending.retry, request, index)
    for run in filterfalse(handover.is_stopping, cell.running):
        yield run.idle_until, (2, run.number), partial(services.end_if_spare, cell, run)
        yield ending.next_due(run), (3, run.number), partial(ending.reach_end, cell, run)
    for moment, run in closures.ends_by_drains(cell):
        due = moment if run.notice else max(moment - run.request.grace, cell.now)
        yield due, (5, run.node, run.number), partial(closures.end_for_drain, cell, run, moment)
    for request in cell.requests.values():
        if request.start_at > -inf and not request.is_open:
            yield (
                request.start_at,
                (6, request.arrival),
                partial(bookings.open_window, cell, request),
            )
        elif request.is_booking:
            close = partial(bookings.close_window, cell, request)
            yield request.ends_at(inf), (6, request.arrival), close
        count = partial(alternatives.come_to_count, request)
        yield alternatives.next_due(request), (7, request.arrival), count
    for name, health in cell.health.items():
        yield suspects.proven_at(cell, name), (8, name, 0), partial(suspects.clear, cell, name)
        yield health.opens_at, (8, name, 1), partial(suspects.end_pause, cell, health)


def fire_one(cell):
    """Returns whether any timer was due."""
    due = [each for each in timers(cell) if each[0] <= cell.now]
    if cell.upcoming(type="evicting", reason="booked") and not is_open(cell, cell.engine[0]["by"]):
        # Only the ends of retries' delays and of idle times come before a booking's notice.
        due = [each for each in due if each[1][0] <= 2]
        due.append((cell.now, (3, 0), partial(bookings.give_notice, cell)))
    if due:
        min(due, key=lambda each: each[:2])[2]()
    return bool(due)


def is_open(cell, name):
    return cell.requests[name].is_open


def next_due(cell):
    moments = [each[0] for each in timers(cell)]
    moments += [moment for each in cell.closures for moment in (each.begins, each.ends)]
    return min([each for each in moments if each > cell.now], default=inf)
