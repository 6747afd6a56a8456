"""EASY backfilling on one pool of processors, written plainly, as a reference for the engine."""

from collections import deque
from collections.abc import Sequence
from math import inf

from allot.files.jobs import Job
from allot.simulation.schedule import ScheduledJob


def easy(jobs: Sequence[Job], processors: int) -> list[ScheduledJob]:
    """Starts jobs in arrival order.

    A later job may go first if it cannot delay the first waiting job.
    """
    arrivals, waiting = deque(jobs), list[Job]()
    running, schedule = list[ScheduledJob](), list[ScheduledJob]()
    while arrivals or waiting:
        now = min([arrivals[0].submitted if arrivals else inf, *(each.ended for each in running)])
        running = [each for each in running if each.ended > now]
        while arrivals and arrivals[0].submitted <= now:
            waiting.append(arrivals.popleft())
        free = processors - sum(each.job.size for each in running)
        queue, waiting, reserved_at, spare = waiting, [], inf, 0
        for job in queue:
            is_in_the_way = now + job.requested_time > reserved_at
            if job.size <= (min(free, spare) if is_in_the_way else free):
                running.append(ScheduledJob(job, now))
                schedule.append(running[-1])
                free -= job.size
                spare -= job.size * is_in_the_way
            else:
                if not waiting:
                    reserved_at, spare = _reservation(job, running, free)
                waiting.append(job)
    return schedule


def _reservation(job: Job, running: list[ScheduledJob], free: int) -> tuple[float, int]:
    """Returns when the job can start at the latest, and how many processors it leaves then."""
    reserved_at = inf
    for limit, size in sorted((e.started + e.job.requested_time, e.job.size) for e in running):
        if free >= job.size and limit > reserved_at:
            break
        reserved_at, free = limit, free + size
    return reserved_at, free - job.size
